"""The tests. Each returns None where the runs cannot support it. docs/analysis.md explains them."""

import bisect
import math
import statistics
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from scipy import stats

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 10_000
#: A spread below this many points is floating-point noise, and testing against it is meaningless.
_NOISE = 1e-9

Values = Sequence[float]
#: Each run's score, and for each image the sum over the runs of its score and of that squared.
ByImage = tuple[Values, Any, Any]


class Test(NamedTuple):
    """A difference's one-sided p-value (that it is above zero) and two-sided 95% interval."""

    p_value: float
    low: float
    high: float


def stdev(values: Values) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def student_test(variant: Values, baseline: Values) -> Test | None:
    """The paper's test: Student's t, with pooled variance."""
    return _t_test(stats.ttest_ind, variant, baseline) if _pooled_stdev(variant, baseline) else None


def welch_test(ours: Values, theirs: Values) -> Test | None:
    welch = partial(stats.ttest_ind, equal_var=False)
    return _t_test(welch, ours, theirs) if _pooled_stdev(ours, theirs) else None


def one_sample_test(values: Values) -> Test | None:
    """Given the differences within pairs, this is the paired test."""
    return _t_test(stats.ttest_1samp, values, 0) if (stdev(values) or 0) >= _NOISE else None


def seeds_and_images_test(variant: ByImage, baseline: ByImage) -> Test | None:
    """Seeds and test images are both random samples, and both sides share the images."""
    (after, *_), (before, sums, _) = variant, baseline
    if min(len(after), len(before), len(sums)) < 2:
        return None
    images, parts, noise = len(sums), [], 0.0
    for runs, total, squares in (variant, baseline):
        parts.append((statistics.variance(runs) / len(runs), len(runs) - 1))
        # What is left of each score after its run's mean and its image's mean.
        within_images = (squares - total**2 / len(runs)).sum()
        residual = within_images - images * (len(runs) - 1) * statistics.variance(runs)
        noise += residual / (len(runs) - 1) / (images - 1) / len(runs)
    # The runs' variance already holds that noise, so the images add only what exceeds it.
    by_image = variant[1] / len(after) - sums / len(before)
    parts.append((max(0, by_image.var(ddof=1) - noise) / images, images - 1))
    variance = sum(part for part, _ in parts)
    if variance < _NOISE**2:
        return None
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    gain = stats.t(freedom, by_image.mean(), math.sqrt(variance))
    return Test(float(gain.cdf(0)), *map(float, gain.interval(1 - ALPHA)))


def variance_drop_p(variant: Values, baseline: Values) -> float | None:
    """The one-sided F-test that the variant's variance is the smaller."""
    after, before = stdev(variant), stdev(baseline)
    if after is None or before is None or min(after, before) < _NOISE:
        return None
    return float(stats.f.cdf((after / before) ** 2, len(variant) - 1, len(baseline) - 1))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(ranked):
        floor = adjusted[index] = max(floor, min(1.0, (len(ranked) - rank) * p))
    return adjusted


def seeds_needed(variant: Values, baseline: Values) -> int | None:
    """Runs per side for the paper's test to detect the observed gain; MAX_SEEDS + 1 if more."""
    spread, gain = (
        _pooled_stdev(variant, baseline),
        statistics.fmean(variant) - statistics.fmean(baseline),
    )
    if spread is None or gain < _NOISE:
        return None

    def enough(runs: int) -> bool:
        freedom, shift = 2 * runs - 2, gain / spread * math.sqrt(runs / 2)
        # Far past any threshold, where scipy's noncentral t can give NaN.
        return shift > 20 or stats.nct.sf(stats.t.isf(ALPHA, freedom), freedom, shift) >= POWER

    return bisect.bisect_left(range(MAX_SEEDS + 1), True, lo=2, key=enough)


def _pooled_stdev(first: Values, second: Values) -> float | None:
    if min(len(first), len(second)) < 2:
        return None
    squares = sum(statistics.variance(each) * (len(each) - 1) for each in (first, second))
    spread = math.sqrt(squares / (len(first) + len(second) - 2))
    return spread if spread >= _NOISE else None


def _t_test(test: Callable[..., Any], *samples: object) -> Test:
    with warnings.catch_warnings(action="ignore"):  # about one side whose runs are all equal
        result = test(*samples)
    return Test(
        float(stats.t.sf(result.statistic, result.df)), *map(float, result.confidence_interval())
    )
