"""CSV: the tables as they are shown, and the unrounded numbers behind them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from padchannel.analysis.report import Report
from padchannel.analysis.run import Run
from padchannel.analysis.table import AS_ASCII, Table

ACCURACY_COLUMNS = (
    *("group", "model", "variant", "n", "mean", "stdev", "mean_diff", "stdev_diff", "p_value"),
    *("ci_low", "ci_high", "holm_p", "variance_p", "pairs", "paired_p", "seeds_needed"),
    *("last_mean", "last_diff", "last_p", "incomplete_runs"),
)
RUN_COLUMNS = (
    *("group", "model", "variant", "seed", "best_top1", "best_epoch", "last_top1", "epochs"),
    *("status", "source", "provenance", "top5", "epoch_seconds", "hours"),
)
_SIGNED_NUMBER = re.compile(r"[+-][\d.,]*%?( to [+-][\d.]+)?")


def table_csv(table: Table) -> str:
    return as_csv([cell.translate(AS_ASCII) for cell in row] for row in (table.header, *table.rows))


def unrounded(report: Report) -> dict[str, str]:
    """The files that cover every group, by their names."""
    accuracy: list[Sequence[object]] = [ACCURACY_COLUMNS]
    repeat = [("group", "item", "value")]
    for section in report.sections:
        group, facts = section.group.name, section.facts | {"Commands": "\n".join(section.commands)}
        accuracy += [[group, *map(arm.figures().get, ACCURACY_COLUMNS[1:])] for arm in section.arms]
        repeat += [(group, item, value) for item, value in facts.items()]
    return {
        "accuracy.csv": as_csv(accuracy),
        "runs.csv": as_csv([RUN_COLUMNS, *run_rows(report)]),
        "repeat.csv": as_csv(repeat),
    }


def run_rows(report: Report) -> Iterator[list[Any]]:
    """Every run that was read, counted or not, and where it came from."""

    def row(group: str, run: Run, status: str) -> list[object]:
        names = [group, run.model, run.variant, run.seed]
        results = [run.best, run.best_epoch, run.last, len(run.curve) or None]
        others = [run.top5, run.epoch_seconds, run.hours]
        return [*names, *results, status, run.source, run.provenance, *others]

    for section in report.sections:
        for run in (run for arm in section.arms for run in arm.runs):
            yield row(section.group.name, run, "counted" if run.complete else "counted, incomplete")
    for each in report.left_out:
        yield row("", each.run, f"left out: {each.reason}")


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("=", "+", "-", "@")):
        return cell
    if signed := _SIGNED_NUMBER.fullmatch(cell):
        return f"[{cell.replace(' to', ',')}]" if signed[1] else cell
    return f"'{cell}"
