"""The paper's Tables 1, 2 and 3, in its layout."""

from collections.abc import Callable, Sequence

from padchannel.analysis.comparison import Comparisons, Sample
from padchannel.analysis.costs import CostChange, Costs
from padchannel.analysis.names import BASELINE, PAD_CHANNEL, architecture_title, model_title
from padchannel.analysis.table import DASH, Table, change, number, percent, probability

MAX_RUN_COLUMNS = 10
INCOMPLETE = "†"


def accuracy_table(samples: Sequence[Sample], comparisons: Comparisons) -> Table:
    most = max(len(sample.runs) for sample in samples)
    each_run = most <= MAX_RUN_COLUMNS
    run_header = [f"Run {index + 1}" for index in range(most)] if each_run else ["Runs"]
    rows = []
    for sample in samples:
        runs = [percent(run.best) + ("" if run.complete else INCOMPLETE) for run in sample.runs]
        runs = runs + [DASH] * (most - len(runs)) if each_run else [str(len(runs))]
        mark = "" if sample.complete else INCOMPLETE
        versus = comparisons.get((sample.model, sample.variant))
        summary = [
            percent(sample.mean) + mark,
            change(versus.gain if versus else None),
            percent(sample.stdev),
            change(versus.stdev_diff if versus else None),
            probability(versus.test if versus else None),
        ]
        rows.append([sample.title, *runs, *summary])

    notes = ["Differences are from the baseline; p is from a one-sided Student's t-test."]
    if any(sample.variant == PAD_CHANNEL for sample in samples):
        notes.append("PC is PadChannel.")
    if not all(sample.complete for sample in samples):
        notes.append(f"{INCOMPLETE} Includes an unfinished run, or one with a partial history.")
    return Table(
        "table1",
        "Table 1. Best single-crop top-1 validation accuracy",
        ["Architecture", *run_header, "Mean", "Mean diff", "Stdev", "Stdev diff", "p"],
        rows,
        notes,
        divide_at=1 + len(run_header),
    )


def cost_tables(costs: Costs) -> list[Table]:
    if not costs.changes:
        return []
    # The paper has one variant, and names it in the header. With others, each row names its own.
    as_in_paper = all(each.variant in (BASELINE, PAD_CHANNEL) for each in costs.changes)
    sides = ["w/o PC", "w/ PC"] if as_in_paper else ["Baseline", "Variant"]

    def rows(cells: Callable[[CostChange], list[str]]) -> list[list[str]]:
        return [
            [
                model_title(each.model)
                if as_in_paper
                else architecture_title(each.model, each.variant),
                *cells(each),
            ]
            for each in costs.changes
        ]

    header = ["Architecture", *sides, "Diff", "% Diff"]
    exact_header = [f"{quantity} {side}" for quantity in ("Params", "MACs") for side in sides]
    notes = [f"For {costs.basis}."]
    return [
        Table("table2", "Table 2. Parameters", header, rows(_parameters), notes),
        Table("table3", "Table 3. GMACs for one image", header, rows(_macs), notes),
        Table(
            "exact-costs",
            "Exact counts of parameters and MACs",
            ["Architecture", *exact_header],
            rows(_exact),
            divide_at=3,
        ),
    ]


def _parameters(cost: CostChange) -> list[str]:
    before = cost.before.parameters
    if cost.after is None:
        return [f"{before / 1e6:.1f}M", DASH, DASH, DASH]
    after = cost.after.parameters
    millions = [f"{count / 1e6:.1f}M" for count in (before, after)]
    return [*millions, f"{after - before:+,}", _relative(before, after)]


def _macs(cost: CostChange) -> list[str]:
    before = cost.before.macs / 1e9
    digits = 2 if before >= 1 else 4  # Two decimals would show nothing of a small model.
    if cost.after is None:
        return [f"{before:.{digits}f}", DASH, DASH, DASH]
    after = cost.after.macs / 1e9
    amounts = [f"{before:.{digits}f}", f"{after:.{digits}f}", f"{after - before:+.{digits}f}"]
    return [*amounts, _relative(before, after)]


def _exact(cost: CostChange) -> list[str]:
    before, after = cost.before, cost.after
    parameters, macs = (after.parameters, after.macs) if after else (None, None)
    return [number(count, ",") for count in (before.parameters, parameters, before.macs, macs)]


def _relative(before: float, after: float) -> str:
    growth = 100 * (after - before) / before
    return f"{growth:+.4f}%" if 0 < abs(growth) < 0.001 else change(growth)
