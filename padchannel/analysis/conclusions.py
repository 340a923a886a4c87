"""One plain sentence per model on what its runs support."""

from collections import defaultdict
from collections.abc import Sequence

from padchannel.analysis.comparison import Arm, Comparison, comparisons
from padchannel.analysis.names import BASELINE, listed, model_title, variant_title
from padchannel.analysis.statistics import ALPHA
from padchannel.analysis.table import interval


def conclusion(arms: Sequence[Arm]) -> str:
    compared = comparisons(arms)
    # Variants with the same outcome share a clause.
    outcomes = defaultdict(list)
    for each in compared:
        outcomes[_outcome(each)].append(_estimate(each, brief=len(compared) > 1))
    clauses = [outcome.format(listed(estimates)) for outcome, estimates in outcomes.items()]
    if not compared:
        which = "only" if arms[0].variant == BASELINE else "no"
        clauses.append(f"there are {which} baseline runs, so nothing can be compared")

    tested = {each.arm.variant: p for each in compared if (p := each.variance_p) is not None}
    if steadier := [variant_title(variant) for variant, p in tested.items() if p < ALPHA]:
        clauses.append(f"the variance is lower with {listed(steadier)}, by an uncorrected test")
    elif tested:
        clauses.append("there is no significant drop in variance")

    complete = not any(arm.incomplete_runs for arm in arms)
    caveat = "" if complete else " (provisional, as incomplete runs are counted)"
    return f"{model_title(arms[0].model)}: {'; '.join(clauses)}{caveat}."


def _outcome(comparison: Comparison) -> str:
    test, paired = comparison.test, comparison.paired_p
    if min(len(comparison.arm.runs), len(comparison.baseline.runs)) < 2:
        return "a single run cannot tell the effect of {} from chance"
    if test is None or comparison.holm_p is None:
        return "runs that do not vary allow no test of {}"
    if comparison.holm_p < ALPHA and test.low > 0:
        return "the runs support a gain from {}"
    if comparison.holm_p < ALPHA:
        return "a gain from {} passes the one-sided tests, but its interval holds zero"
    if test.p_value < ALPHA:
        return "a gain from {} passes the paper's test but not Holm's correction"
    if test.high < 0:
        return "the runs show a loss from {}"
    if paired is not None and paired < ALPHA:
        return "only the uncorrected paired test finds a gain from {}"
    return "the runs do not establish a gain from {}"


def _estimate(comparison: Comparison, brief: bool) -> str:
    bounds = f", 95% interval {interval(comparison.test)}" if comparison.test and not brief else ""
    return f"{variant_title(comparison.arm.variant)} ({comparison.mean_diff:+.3f} points{bounds})"
