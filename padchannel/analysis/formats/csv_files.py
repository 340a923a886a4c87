"""CSV: the tables as they are shown, and the unrounded numbers behind them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from padchannel.analysis import statistics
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
    *("status", "source", "provenance"),
)
_SIGNED_NUMBER = re.compile(r"[+-][\d.,]*%?( to [+-][\d.]+)?")


def table_csv(table: Table) -> str:
    return _csv([cell.translate(AS_ASCII) for cell in row] for row in (table.header, *table.rows))


def accuracy_csv(report: Report) -> str:
    rows = []
    for section in report.sections:
        for sample in section.samples:
            row: dict[str, object] = {
                "group": section.group.name,
                "model": sample.model,
                "variant": sample.variant,
                "n": len(sample.runs),
                "mean": sample.mean,
                "stdev": sample.stdev,
                "last_mean": statistics.mean(sample.last) if sample.last else None,
                "incomplete_runs": sum(not run.complete for run in sample.runs),
            }
            if versus := section.comparisons.get((sample.model, sample.variant)):
                row |= {
                    "mean_diff": versus.gain,
                    "stdev_diff": versus.stdev_diff,
                    "p_value": versus.test and versus.test.p_value,
                    "ci_low": versus.test and versus.test.low,
                    "ci_high": versus.test and versus.test.high,
                    "holm_p": versus.holm_p,
                    "variance_p": versus.variance_p,
                    "pairs": versus.pairs,
                    "paired_p": versus.paired_test and versus.paired_test.p_value,
                    "seeds_needed": versus.seeds_needed,
                    "last_diff": versus.last_gain,
                    "last_p": versus.last_test and versus.last_test.p_value,
                }
            rows.append([row.get(column) for column in ACCURACY_COLUMNS])
    return _csv([ACCURACY_COLUMNS, *rows])


def runs_csv(report: Report) -> str:
    return _csv([RUN_COLUMNS, *run_rows(report)])


def run_rows(report: Report) -> Iterator[list[object]]:
    """Every run that was read, counted or not, and where it came from."""

    def row(group: str, run: Run, status: str) -> list[object]:
        results = [run.best, run.best_epoch, run.last, len(run.curve) or None]
        return [
            group,
            run.model,
            run.variant,
            run.seed,
            *results,
            status,
            run.source,
            run.provenance,
        ]

    for section in report.sections:
        for run in (run for sample in section.samples for run in sample.runs):
            yield row(section.group.name, run, "counted" if run.complete else "counted, incomplete")
    for each in report.left_out:
        yield row("", each.run, f"left out: {each.reason}")


def _csv(rows: Iterable[Sequence[object]]) -> str:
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
