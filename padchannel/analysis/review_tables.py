"""Tables that the paper does not have: what a reviewer would ask, and the published result."""

from collections.abc import Sequence

from padchannel.analysis import published, statistics
from padchannel.analysis.comparison import Comparisons, Sample, split_samples
from padchannel.analysis.curves import Race
from padchannel.analysis.run import Conditions
from padchannel.analysis.table import DASH, Table, change, interval, number, percent, probability


def statistics_table(comparisons: Comparisons) -> Table:
    rows = [
        [
            each.sample.title,
            change(each.gain),
            interval(each.test),
            probability(each.test),
            probability(each.holm_p, 3),
            probability(each.variance_p, 3),
            number(each.pairs or None),
            probability(each.paired_test),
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
            sample = curve.sample
            versus = comparisons.get((sample.model, sample.variant))
            rows.append(
                [
                    sample.title,
                    percent(sample.mean),
                    percent(statistics.mean(sample.last)),
                    change(versus.last_gain if versus else None),
                    probability(versus.last_test if versus else None),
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


def published_table(samples: Sequence[Sample], conditions: Conditions) -> Table | None:
    rate = published.paper_learning_rate(conditions)
    if rate is None:
        return None
    theirs = {
        (each.model, each.variant): each for each in split_samples(published.published_runs())
    }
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
        for ours in split_samples(run for each in samples for run in each.runs if run.complete)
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


def _seeds(needed: int | None) -> str:
    if needed is None:
        return DASH
    return f">{statistics.MAX_SEEDS:,}" if needed > statistics.MAX_SEEDS else f"{needed:,}"
