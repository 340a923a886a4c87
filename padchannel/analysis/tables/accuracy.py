"""The tables of accuracy: the paper's Table 1, and what a reviewer would ask beside it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from padchannel.analysis import statistics
from padchannel.analysis.comparison import Arm
from padchannel.analysis.names import PAD_CHANNEL
from padchannel.analysis.table import DASH, Table, change, interval, number, percent, probability

MAX_RUN_COLUMNS = 10
INCOMPLETE = "†"


def _seeds(needed: int | None) -> str:
    too_many = needed and needed > statistics.MAX_SEEDS
    return f">{statistics.MAX_SEEDS:,}" if too_many else number(needed, ",")


#: By its heading, the figure of an arm that a column shows, and how.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Runs": ("n", str),
    "Best": ("mean", percent),
    "Mean": ("mean", percent),
    "Mean diff": ("mean_diff", change),
    "Gain": ("mean_diff", change),
    "Stdev": ("stdev", percent),
    "Stdev diff": ("stdev_diff", change),
    "95% interval": ("test", interval),
    "p": ("p_value", probability),
    "Holm p": ("holm_p", partial(probability, digits=3)),
    "Variance p": ("variance_p", partial(probability, digits=3)),
    "Pairs": ("pairs", lambda pairs: number(pairs or None)),
    "Paired p": ("paired_p", probability),
    "Seeds needed": ("seeds_needed", _seeds),
    "Last": ("last_mean", percent),
    "Last diff": ("last_diff", change),
    "Last p": ("last_p", probability),
    "Top-5": ("top5_mean", percent),
    "Top-5 gain": ("top5_diff", change),
    "Its 95% interval": ("top5_test", interval),
}


def cells(arm: Arm, headings: Iterable[str]) -> list[str]:
    figures, texts = arm.figures(), []
    for heading in headings:
        name, show = _COLUMNS[heading]
        mark = INCOMPLETE if heading == "Mean" and arm.incomplete_runs else ""
        texts.append(show(figures.get(name)) + mark)
    return texts


def accuracy_table(arms: Sequence[Arm]) -> Table:
    most, conditions = max(arm.n for arm in arms), arms[0].runs[0].conditions
    runs = [f"Run {index + 1}" for index in range(most) if most <= MAX_RUN_COLUMNS]
    summary = ["Mean", "Mean diff", "Stdev", "Stdev diff", "p"]
    if not runs:
        summary.insert(0, "Runs")
    rows = []
    for arm in arms:
        bests = [percent(run.best) + ("" if run.complete else INCOMPLETE) for run in arm.runs]
        rows.append([arm.title, *(bests + [DASH] * most)[: len(runs)], *cells(arm, summary)])

    notes = ["Differences are from the baseline; p is from a one-sided Student's t-test."]
    if any(arm.variant == PAD_CHANNEL for arm in arms):
        notes.append("PC is PadChannel.")
    if any(arm.incomplete_runs for arm in arms):
        notes.append(f"{INCOMPLETE} Includes a run that is partial, or not known to have finished.")
    title = f"Table 1. {conditions.measure}"
    if conditions.first_epochs:
        title += f" in the first {conditions.first_epochs} epochs"
    header = ["Architecture", *runs, *summary]
    return Table("table1", title, header, rows, notes, divide_at=header.index("Mean"))


def top5_table(arms: Sequence[Arm]) -> Table:
    headings = ["Top-5", "Top-5 gain", "Its 95% interval"]
    rows = [[arm.title, *cells(arm, headings)] for arm in arms if arm.top5]
    note = "Means over runs, each at the epoch of its best top-1."
    return Table("top5", "Top-5 accuracy", ["Architecture", *headings], rows, [note])


def statistics_table(arms: Sequence[Arm]) -> Table:
    headings = ["Gain", "95% interval", "p", "Holm p", "Variance p"]
    headings += ["Pairs", "Paired p", "Seeds needed"]
    rows = [[arm.title, *cells(arm, headings)] for arm in arms if arm.versus]
    note = (
        "All p-values are one-sided. Holm p is corrected for the tests in this table. Variance p "
        "is an F-test of a drop. Pairs are runs with the same recorded seed. Seeds needed is the "
        f"number of runs a side that would detect a gain of this size {statistics.POWER:.0%} of "
        "the time."
    )
    header = ["Architecture", *headings]
    title = "Further tests of each gain"
    return Table("statistics", title, header, rows, [note], divide_at=header.index("Pairs"))


def epochs_table(arms: Sequence[Arm], levels: Mapping[str, float]) -> Table:
    headings, rows = ["Best", "Last", "Last diff", "Last p"], []
    for arm in (arm for arm in arms if arm.last):
        level = levels[arm.model]
        reached = number(arm.curve().first_reaching(level))
        rows.append([arm.title, *cells(arm, headings), f"{level:g}%", reached])
    header = ["Architecture", *headings, "Level", "Reached at"]
    note = "Means over runs. The mean curve first reaches the level at that epoch, counted from 0."
    return Table("epochs", "Best and last epoch, and speed of convergence", header, rows, [note])


def groups_table(groups: Mapping[str, Sequence[Arm]]) -> Table:
    headings = ["Runs", "Mean", "Stdev", "Gain", "95% interval", "p"]
    rows = [
        [f"{name}: {arm.title}", *cells(arm, headings)] for name in groups for arm in groups[name]
    ]
    note = "Top-1 accuracy. Each gain is over the baseline of its own group."
    return Table("groups", "Across the groups", ["Group and architecture", *headings], rows, [note])
