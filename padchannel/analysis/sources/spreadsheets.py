"""Results typed by hand or exported from a spreadsheet, as CSV.

There is either a row per run (`model,variant,run,top1`) or, as in the paper's Table 1, a row per
architecture with a column per run.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from padchannel.analysis.names import BASELINE, PAD_CHANNEL, parse_names, squash
from padchannel.analysis.run import Conditions, Run
from padchannel.config import TrainConfig
from padchannel.errors import InputError

MAX_BYTES = 16 * 2**20
MAX_TITLE_ROWS = 50
SEPARATORS = ",;\t|"

_HEADINGS = {
    "model": "model|modelname|arch|architecture|network",
    "variant": "variant|method|padding",
    "pad_channel": "pc|padchannel",
    "status": "status|state",
    "run": "run|runid|runno|runnumber|trial",
    "seed": "seed",
    "top1": "(best)?(val)?(top1(acc|accuracy)?|acc1|acc|accuracy)(percent|pct)?",
}
_RUN_HEADING = re.compile(r"(run|seed)(\d+)")
#: Columns that set runs apart, besides the training settings.
_CONDITION_HEADINGS = ("group", "dataset", "recipe", "precision", "learning_rate", "optimizer")
_SUMMARY_LABELS = {"mean", "average", "avg", "median", "std", "stdev", "stddev", "sd", "total"}
_NO_RESULT = {"", "na", "nan", "none", "null", "tbd", "pending", "running", "failed"}
_FINISHED = {"", "finished", "complete", "completed", "done", "ok", "success", "counted"}
_VARIANT_OF_ANSWER = {
    **dict.fromkeys(("true", "yes", "1"), PAD_CHANNEL),
    **dict.fromkeys(("false", "no", "0"), BASELINE),
}
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class NotResultsError(InputError):
    """The file is of another kind, rather than a faulty table of results."""


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    roles: dict[str, int]
    run_columns: list[int]
    conditions: dict[str, int]


@dataclass(frozen=True)
class _Entry:
    run: Run
    line: int
    label: str
    accuracy: str


def read_spreadsheet(path: Path) -> list[Run]:
    if path.stat().st_size > MAX_BYTES:
        raise NotResultsError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a CSV.")
    # Only names and numbers matter, so a title in another encoding does no harm.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    start, separator, header = _find_header(path, lines)
    rows = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    entries: list[_Entry] = []
    footnote = ""
    try:
        for row in rows:
            # A spreadsheet's leading apostrophe only says that the cell is text.
            cells = [cell.strip().removeprefix("'") for cell in row]
            if _is_remark(cells, header):
                continue
            if _is_prose(cells):
                footnote = "".join(cells)
                continue
            if footnote and entries:
                raise InputError(
                    f"the heading {footnote[:40]!r} above may start another experiment. "
                    "Add a 'group' column, or start that line with #"
                )
            footnote = ""
            entries += _read_row(path, start + 1 + rows.line_num, cells, header)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}, line {start + 1 + rows.line_num}: {error}.") from None
    if not entries:
        raise InputError(f"{path} has no results under its header.")
    _refuse_unnamed_variants(path, entries, header)
    _refuse_fractions(path, entries)
    _refuse_contradictions(path, entries)
    return [entry.run for entry in entries]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, _Header]:
    for number, line in enumerate(lines[:MAX_TITLE_ROWS]):
        for separator in SEPARATORS:
            text = line[: csv.field_size_limit()]
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            if header := _parse_header(path, cells):
                return number, separator, header
    raise NotResultsError(
        f"{path} has no header that names a model and a top1 column. "
        "A CSV of results has the columns model,variant,run,top1."
    )


def _parse_header(path: Path, cells: list[str]) -> _Header | None:
    headings = [squash(cell) for cell in cells]
    found = {
        role: [column for column, text in enumerate(headings) if re.fullmatch(pattern, text)]
        for role, pattern in _HEADINGS.items()
    }
    run_columns = [column for column, text in enumerate(headings) if _RUN_HEADING.fullmatch(text)]
    if not found["model"] or not (found["top1"] or run_columns):
        return None
    for role, columns in found.items():
        if len(columns) > 1:
            both = " and ".join(repr(cells[column]) for column in columns[:2])
            raise InputError(f"{path}: the columns {both} could both be {role}. Rename one.")
    if "epoch" in headings and not (found["run"] or found["seed"] or run_columns):
        raise InputError(f"{path}: its rows may be epochs rather than runs. Add a 'run' column.")
    settings = {squash(name): name for name in (*TrainConfig().recipe(), *_CONDITION_HEADINGS)}
    return _Header(
        cells=headings,
        roles={role: columns[0] for role, columns in found.items() if columns},
        run_columns=run_columns,
        conditions={settings[text]: i for i, text in enumerate(headings) if text in settings},
    )


def _read_row(path: Path, line: int, cells: list[str], header: _Header) -> Iterator[_Entry]:
    cells += [""] * (len(header.cells) - len(cells))
    named_width = max(column for column, text in enumerate(header.cells) if text) + 1
    if any(cell[:1].isdigit() for cell in cells[named_width:]):
        raise InputError(
            "there are more values than headings. If the numbers have decimal commas, "
            "quote them or separate the columns with semicolons"
        )
    if sum(map(bool, cells)) < 2:
        raise InputError("this row is not divided into columns by the header's separator")
    values = {role: cells[column] for role, column in header.roles.items()}
    answer = values.get("pad_channel")
    typed = values.get("variant", _VARIANT_OF_ANSWER.get(squash(answer or ""), answer))
    model, variant = parse_names(values["model"], typed)
    finished = squash(values.get("status", "")) in _FINISHED
    settings = {name: _setting(cells[column]) for name, column in header.conditions.items()}
    run = Run(model, variant, Conditions(settings, file=path), f"{path}, line {line}", best=None)

    if header.run_columns:
        results = [
            (header.cells[i], header.cells[i].partition("seed")[2], cells[i])
            for i in header.run_columns
            if squash(cells[i]) not in _NO_RESULT
        ]
    else:
        results = [(values.get("run", ""), values.get("seed", ""), values["top1"])]
    for label, seed, accuracy in results:
        result = replace(
            run,
            best=_accuracy(accuracy),
            finished=finished,
            seed=_seed(seed),
            identity=label or None,
        )
        yield _Entry(result, line, label, accuracy)


def _is_remark(cells: list[str], header: _Header) -> bool:
    """Whether a row is empty, a comment, the header again, or a mean of other rows."""
    filled = [cell for cell in cells if cell]
    headings = [squash(cell) for cell in cells]
    labels = {headings[i] for i in (0, *header.roles.values()) if i < len(cells)}
    return (
        not filled
        or filled[0].startswith("#")
        or headings == header.cells
        or not _SUMMARY_LABELS.isdisjoint(labels)
    )


def _is_prose(cells: list[str]) -> bool:
    """Whether a row is one cell of text, and not a result typed with another separator."""
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and not re.search(r"(^|[,;\t|])\s*[\d.]+%?$", filled[0])


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _setting(text: str) -> object:
    number = _number(text)
    if number is None:
        return text.lower()
    return int(number) if number.is_integer() else number


def _accuracy(text: str) -> float | None:
    if squash(text) in _NO_RESULT:
        return None
    value = _number(text.removesuffix("%").strip())
    if value is None or value > 100:
        raise InputError(f"{text[:40]!r} is not an accuracy between 0 and 100, such as 76.286")
    return value


def _seed(text: str) -> int | None:
    if text and not re.fullmatch(r"-?\d{1,20}([.,]0*)?", text):
        raise InputError(f"the seed {text[:40]!r} is not a whole number")
    return int(re.split("[.,]", text)[0]) if text else None


def _refuse_unnamed_variants(path: Path, entries: list[_Entry], header: _Header) -> None:
    named = header.roles.keys() & {"variant", "pad_channel"}
    if not named and all(entry.run.variant == BASELINE for entry in entries):
        raise InputError(
            f"{path} does not say which runs have PadChannel. "
            "Add a 'variant' column, with baseline or pad-channel."
        )


def _refuse_fractions(path: Path, entries: list[_Entry]) -> None:
    for entry in entries:
        if entry.run.best is not None and 0 < entry.run.best <= 1 and "%" not in entry.accuracy:
            raise InputError(
                f"{path}, line {entry.line}: {entry.accuracy} could be a fraction or a percentage. "
                f"Write {entry.run.best * 100:g}% or {entry.run.best:g}%."
            )


def _refuse_contradictions(path: Path, entries: list[_Entry]) -> None:
    """One run cannot have two accuracies: such rows may be epochs, or different recipes."""
    first: dict[object, _Entry] = {}
    for entry in entries:
        run = entry.run
        if run.best is not None and (entry.label or run.seed is not None):
            key = run.conditions.key, run.model, run.variant, entry.label, run.seed
            earlier = first.setdefault(key, entry)
            if earlier.run.best != run.best:
                raise InputError(
                    f"{path}, lines {earlier.line} and {entry.line} give two accuracies for one "
                    f"run of {run.model} ({run.variant}). Keep one, or number the runs apart."
                )
