"""Results typed by hand or exported from a spreadsheet, as CSV.

There is either a row per run (`model,variant,run,top1`) or, as in the paper's Table 1, a row per
architecture with a column per run.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from padchannel.analysis.names import BASELINE, PAD_CHANNEL, parse_names, squash
from padchannel.analysis.run import Conditions, Run
from padchannel.analysis.sources import delimited
from padchannel.config import TrainConfig
from padchannel.errors import InputError

_HEADINGS = {
    "model": "model|modelname|arch|architecture|network",
    "variant": "variant|method|padding",
    "pad_channel": "pc|padchannel",
    "status": "status|state",
    "run": "run|runid|runno|runnumber|trial",
    "seed": "seed",
    "top1": "(best)?(val)?(top1(acc|accuracy)?|acc1|acc|accuracy)(percent|pct)?",
}
_RUN_HEADING = r"(run|seed)\d+"
#: Columns that set runs apart, besides the training settings.
_CONDITION_HEADINGS = ("group", "dataset", "recipe", "precision", "learning_rate", "optimizer")
_SUMMARY_LABELS = {"mean", "average", "avg", "median", "std", "stdev", "stddev", "sd", "total"}
_NO_RESULT = {"", "na", "nan", "none", "null", "tbd", "pending", "running", "failed"}
_FINISHED = {"", "finished", "complete", "completed", "done", "ok", "success", "counted"}
_VARIANT_OF_ANSWER = {
    **dict.fromkeys(("true", "yes", "1"), PAD_CHANNEL),
    **dict.fromkeys(("false", "no", "0"), BASELINE),
}


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    roles: dict[str, int]
    run_columns: list[int]
    conditions: dict[str, int]


def read_spreadsheet(path: Path) -> list[Run]:
    titles, rows = delimited.read_rows(path, _names_results)
    header = _parse_header(path, titles)
    runs: list[Run] = []
    first: dict[object, tuple[int, Run]] = {}
    footnote = ""
    for line, cells in rows.items():
        if _SUMMARY_LABELS & {squash(cells[i]) for i in (0, *header.roles.values())}:
            continue
        if _is_prose(cells):
            footnote = "".join(cells)
            continue
        with delimited.blaming(path, line):
            if footnote and runs:
                raise InputError(
                    f"the heading {footnote[:40]!r} above may start another experiment. "
                    "Add a 'group' column, or start that line with #"
                )
            footnote, of_row = "", list(_read_row(path, line, cells, header))
        runs += of_row
        # One run cannot have two accuracies: such rows may be epochs, or different recipes.
        for run in of_row:
            if run.best is not None and (run.identity or run.seed is not None):
                key = run.conditions.key, run.model, run.variant, run.identity, run.seed
                earlier_line, earlier = first.setdefault(key, (line, run))
                if earlier.best != run.best:
                    raise InputError(
                        f"{path}, lines {earlier_line} and {line} give two accuracies for one "
                        f"run of {run.model} ({run.variant}). Keep one, or number the runs apart."
                    )
    if not runs:
        raise InputError(f"{path} has no results under its header.")
    named = header.roles.keys() & {"variant", "pad_channel"}
    if not named and all(run.variant == BASELINE for run in runs):
        raise InputError(
            f"{path} does not say which runs have PadChannel. "
            "Add a 'variant' column, with baseline or pad-channel."
        )
    return runs


def _columns(pattern: str, headings: list[str]) -> list[int]:
    return [column for column, text in enumerate(headings) if re.fullmatch(pattern, text)]


def _names_results(headings: list[str]) -> bool:
    results = _columns(_HEADINGS["top1"], headings) or _columns(_RUN_HEADING, headings)
    return bool(results and _columns(_HEADINGS["model"], headings))


def _parse_header(path: Path, titles: list[str]) -> _Header:
    if not titles:
        raise delimited.NotResultsError(
            f"{path} has no header that names a model and a top1 column. "
            "A CSV of results has the columns model,variant,run,top1."
        )
    headings, roles = [squash(cell) for cell in titles], dict[str, int]()
    for role, pattern in _HEADINGS.items():
        for column in _columns(pattern, headings):
            if roles.setdefault(role, column) != column:
                both = f"{titles[roles[role]]!r} and {titles[column]!r}"
                raise InputError(f"{path}: the columns {both} could both be {role}. Rename one.")
    run_columns = _columns(_RUN_HEADING, headings)
    if "epoch" in headings and not (roles.keys() & {"run", "seed"} or run_columns):
        raise InputError(f"{path}: its rows may be epochs rather than runs. Add a 'run' column.")
    settings = {squash(name): name for name in (*TrainConfig().recipe(), *_CONDITION_HEADINGS)}
    conditions = {settings[text]: i for i, text in enumerate(headings) if text in settings}
    return _Header(headings, roles, run_columns, conditions)


def _read_row(path: Path, line: int, cells: list[str], header: _Header) -> Iterator[Run]:
    if sum(map(bool, cells)) < 2:
        raise InputError("this row is not divided into columns by the header's separator")
    values = {role: cells[column] for role, column in header.roles.items()}
    answer = values.get("pad_channel")
    typed = values.get("variant", _VARIANT_OF_ANSWER.get(squash(answer or ""), answer))
    model, variant = parse_names(values["model"], typed)
    settings = {n: delimited.read_setting(cells[i].lower()) for n, i in header.conditions.items()}

    if header.run_columns:
        results = [
            (header.cells[i], header.cells[i].partition("seed")[2], cells[i])
            for i in header.run_columns
            if squash(cells[i]) not in _NO_RESULT
        ]
    else:
        results = [(values.get("run", ""), values.get("seed", ""), values["top1"])]
    for label, seed, accuracy in results:
        yield Run(
            model,
            variant,
            Conditions(settings, file=path),
            source=f"{path}, line {line}",
            best=_accuracy(accuracy),
            finished=squash(values.get("status", "")) in _FINISHED,
            seed=_seed(seed),
            identity=label or None,
        )


def _is_prose(cells: list[str]) -> bool:
    """Whether a row is one cell of text, and not a result typed with another separator."""
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 and not re.search(r"(^|[,;\t|])\s*[\d.]+%?$", filled[0])


def _accuracy(text: str) -> float | None:
    if squash(text) in _NO_RESULT:
        return None
    value = delimited.read_accuracy(text)
    if 0 < value <= 1 and "%" not in text:
        raise InputError(
            f"{text} could be a fraction or a percentage. Write {value * 100:g}% or {value:g}%"
        )
    return value


def _seed(text: str) -> int | None:
    if text and not re.fullmatch(r"-?\d{1,20}([.,]0*)?", text):
        raise InputError(f"the seed {text[:40]!r} is not a whole number")
    return int(re.split("[.,]", text)[0]) if text else None
