"""The tables of accuracy: the paper's Table 1, and what a reviewer would ask beside it."""

from collections.abc import Sequence

from padchannel.analysis import published, statistics
from padchannel.analysis.comparison import Arm, Comparisons, Race, split_arms
from padchannel.analysis.names import PAD_CHANNEL
from padchannel.analysis.run import Conditions
from padchannel.analysis.table import DASH, Table, change, interval, number, percent, probability

MAX_RUN_COLUMNS = 10
INCOMPLETE = "†"


def accuracy_table(arms: Sequence[Arm], comparisons: Comparisons) -> Table:
    most = max(len(arm.runs) for arm in arms)
    each_run = most <= MAX_RUN_COLUMNS
    run_header = [f"Run {index + 1}" for index in range(most)] if each_run else ["Runs"]
    rows = []
    for arm in arms:
        runs = [percent(run.best) + ("" if run.complete else INCOMPLETE) for run in arm.runs]
        runs = runs + [DASH] * (most - len(runs)) if each_run else [str(len(runs))]
        mark = "" if arm.complete else INCOMPLETE
        versus = comparisons.get((arm.model, arm.variant))
        summary = [
            percent(arm.mean) + mark,
            change(versus.mean_diff if versus else None),
            percent(arm.stdev),
            change(versus.stdev_diff if versus else None),
            probability(versus.p_value if versus else None),
        ]
        rows.append([arm.title, *runs, *summary])

    notes = ["Differences are from the baseline; p is from a one-sided Student's t-test."]
    if any(arm.variant == PAD_CHANNEL for arm in arms):
        notes.append("PC is PadChannel.")
    if not all(arm.complete for arm in arms):
        notes.append(f"{INCOMPLETE} Includes an unfinished run, or one with a partial history.")
    return Table(
        "table1",
        f"Table 1. {arms[0].runs[0].conditions.measure}",
        ["Architecture", *run_header, "Mean", "Mean diff", "Stdev", "Stdev diff", "p"],
        rows,
        notes,
        divide_at=1 + len(run_header),
    )


def statistics_table(comparisons: Comparisons) -> Table:
    rows = [
        [
            each.arm.title,
            change(each.mean_diff),
            interval(each.test),
            probability(each.p_value),
            probability(each.holm_p, 3),
            probability(each.variance_p, 3),
            number(each.pairs or None),
            probability(each.paired_p),
            _seeds(each.seeds_needed),
        ]
        for each in comparisons.values()
    ]
    header = ["Architecture", "Gain", "95% interval", "p", "Holm p", "Variance p"]
    note = (
        "All p-values are one-sided. Holm p is corrected for the tests in this table. Variance p "
        "is an F-test of a drop. Pairs are runs with the same recorded seed. Seeds needed is the "
        f"number of runs a side that would detect a gain of this size {statistics.POWER:.0%} of "
        "the time."
    )
    return Table(
        "statistics",
        "Further tests of each gain",
        [*header, "Pairs", "Paired p", "Seeds needed"],
        rows,
        [note],
        divide_at=len(header),
    )


def epochs_table(races: Sequence[Race], comparisons: Comparisons) -> Table:
    rows = []
    for race in races:
        for curve in race.curves:
            arm = curve.arm
            versus = comparisons.get((arm.model, arm.variant))
            rows.append(
                [
                    arm.title,
                    percent(arm.mean),
                    percent(arm.last_mean),
                    change(versus.last_diff if versus else None),
                    probability(versus.last_p if versus else None),
                    f"{race.level:g}%",
                    number(curve.first_reaching(race.level)),
                ]
            )
    return Table(
        "epochs",
        "Best and last epoch, and speed of convergence",
        ["Architecture", "Best", "Last", "Last diff", "Last p", "Level", "Reached at"],
        rows,
        ["Means over runs. The mean curve first reaches the level at that epoch, counted from 0."],
    )


def published_table(arms: Sequence[Arm], conditions: Conditions) -> Table | None:
    rate = published.paper_learning_rate(conditions)
    if rate is None:
        return None
    theirs = {(each.model, each.variant): each for each in split_arms(published.published_runs())}
    # Only whole runs are a reproduction, whatever else the user asked to have counted.
    rows = [
        [
            ours.title,
            str(len(ours.runs)),
            percent(ours.mean),
            percent(paper.mean),
            change(ours.mean - paper.mean),
            interval(statistics.welch_test(ours.best, paper.best)),
        ]
        for ours in split_arms(run for each in arms for run in each.runs if run.complete)
        if (paper := theirs.get((ours.model, ours.variant)))
    ]
    if not rows:
        return None
    return Table(
        "versus-published",
        f"Beside the published result, at learning rate {rate} ({published.LEARNING_RATES[rate]})",
        ["Architecture", "Runs", "Ours", "Published", "Diff", "95% interval"],
        rows,
        ["Mean best top-1. Published is Kim's Table 1, of five runs. The interval is Welch's."],
    )


def group_row(group: str, arm: Arm, comparisons: Comparisons) -> list[str]:
    cells = [
        f"{group}: {arm.title}",
        str(len(arm.runs)),
        percent(arm.mean) + INCOMPLETE * (not arm.complete),
        percent(arm.stdev),
    ]
    if versus := comparisons.get((arm.model, arm.variant)):
        return [
            *cells,
            change(versus.mean_diff),
            interval(versus.test),
            probability(versus.p_value),
        ]
    return [*cells, DASH, DASH, DASH]


def _seeds(needed: int | None) -> str:
    if needed is None:
        return DASH
    return f">{statistics.MAX_SEEDS:,}" if needed > statistics.MAX_SEEDS else f"{needed:,}"
