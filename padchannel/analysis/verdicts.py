"""One plain sentence per model on what its runs support."""

from collections.abc import Mapping, Sequence

from padchannel.analysis.comparison import Comparison, Sample
from padchannel.analysis.names import BASELINE, model_title, variant_title
from padchannel.analysis.statistics import ALPHA


def verdict(samples: Sequence[Sample], comparisons: Mapping[tuple[str, str], Comparison]) -> str:
    model = samples[0].model
    clauses = [
        _clause(comparison)
        for sample in samples
        if (comparison := comparisons.get((model, sample.variant)))
    ]
    if not clauses:
        missing = "only" if samples[0].variant == BASELINE else "no"
        clauses = [f"there are {missing} baseline runs, so nothing can be compared"]
    caveat = ""
    if not all(run.complete for sample in samples for run in sample.runs):
        caveat = " (provisional: incomplete runs are counted)"
    return f"{model_title(model)}: {'; '.join(clauses)}{caveat}."


def _clause(comparison: Comparison) -> str:
    name, gain, test = variant_title(comparison.sample.variant), comparison.gain, comparison.test
    if test is None or comparison.holm_p is None:
        single = min(len(comparison.sample.runs), len(comparison.baseline.runs)) < 2
        cause = "a single run cannot" if single else "runs that do not vary cannot"
        return f"{name} differs by {gain:+.3f} points, but {cause} tell that from chance"

    estimate = f"{gain:+.3f} points, 95% interval {test.low:+.3f} to {test.high:+.3f}"
    if comparison.holm_p < ALPHA:
        corrected = "" if comparison.holm_p == test.p_value else ", also after Holm's correction"
        finding = f"the runs support a gain from {name} ({estimate}){corrected}"
    elif test.p_value < ALPHA:
        finding = f"the gain from {name} ({estimate}) passes alone but not Holm's correction"
    elif test.high < 0:
        finding = f"the runs show a loss from {name} ({estimate})"
    elif comparison.paired_test and comparison.paired_test.p_value < ALPHA:
        finding = f"only the paired test, uncorrected, finds a gain from {name} ({estimate})"
    else:
        finding = f"the runs do not establish a gain from {name} ({estimate})"

    if comparison.variance_p is None:
        return finding
    if comparison.variance_p < ALPHA:
        return f"{finding}, with a lower variance (uncorrected p = {comparison.variance_p:.3f})"
    return f"{finding}, with no significant drop in variance"
