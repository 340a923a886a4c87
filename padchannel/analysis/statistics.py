"""The tests. Each returns None where the runs cannot support it. docs/analysis.md explains them."""

import bisect
import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import Any, NamedTuple

from scipy import special  # the distributions of scipy.stats, without its second of importing

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 10_000
#: A variance below this is floating-point noise, and testing against it is meaningless.
_NOISE = 1e-18

Values = Sequence[float]
#: A variant's values, then its baseline's.
Sides = tuple[Values, Values]
#: Each run's score, and for each image the sum over the runs of its score and of that squared.
ByImage = tuple[Values, Any, Any]


class Variance(NamedTuple):
    size: float
    freedom: float


class Test(NamedTuple):
    """An estimate, its two-sided 95% interval, and the one-sided p that it is above zero."""

    value: float
    low: float
    high: float
    p_value: float
    variance: Variance = Variance(0, math.inf)


def stdev(values: Values) -> float | None:
    return math.sqrt(variance(values)) if len(values) > 1 else None


def student_test(variant: Values, baseline: Values) -> Test | None:
    """The paper's test: Student's t, with pooled variance."""
    sides = variant, baseline
    if min(map(len, sides)) < 2:
        return None
    freedom = len(variant) + len(baseline) - 2
    pooled = sum(variance(each) * (len(each) - 1) for each in sides) / freedom
    of_difference = Variance(pooled / len(variant) + pooled / len(baseline), freedom)
    return _t_test(fmean(variant) - fmean(baseline), of_difference)


def welch_test(ours: Values, theirs: Values) -> Test | None:
    if min(len(ours), len(theirs)) < 2:
        return None
    return _t_test(fmean(ours) - fmean(theirs), _of_mean(ours), _of_mean(theirs))


def one_sample_test(values: Values) -> Test | None:
    """Given the differences within pairs, this is the paired test."""
    return _t_test(fmean(values), _of_mean(values)) if len(values) > 1 else None


def mean_gain(*models: Sides) -> float:
    return fmean(fmean(variant) - fmean(baseline) for variant, baseline in models)


def gain_test(*models: Sides) -> Test | None:
    """The mean of the models' gains. For one model, this is the paper's test."""
    return weighted_sum([student_test(*sides) for sides in models], [1 / len(models)] * len(models))


def weighted_sum(tests: Sequence[Test | None], weights: Values) -> Test | None:
    """Of independent estimates."""
    terms = [(test, weight) for test, weight in zip(tests, weights, strict=True) if test]
    if len(terms) < len(tests):
        return None
    parts = [Variance(w**2 * test.variance.size, test.variance.freedom) for test, w in terms]
    return _t_test(sum(weight * test.value for test, weight in terms), *parts)


def spread_test(*models: Sides) -> Test | None:
    """The percentage by which the standard deviation drops: an F-test of the summed variances."""
    if not all(len(each) > 1 and variance(each) > _NOISE for sides in models for each in sides):
        return None
    after, before = (
        _added([Variance(variance(each), len(each) - 1) for each in side])
        for side in zip(*models, strict=True)
    )
    ratio, freedoms = after.size / before.size, (after.freedom, before.freedom)
    quantiles = special.fdtri(*freedoms, [ALPHA / 2, 1 - ALPHA / 2])
    drop, low, high = (100 - 100 * math.sqrt(each) for each in (ratio, *(ratio / quantiles)))
    return Test(drop, low, high, float(special.fdtr(*freedoms, ratio)))


def seeds_and_images_test(variant: ByImage, baseline: ByImage) -> Test | None:
    """Seeds and test images are both random samples, and both sides share the images."""
    (after, *_), (before, sums, _) = variant, baseline
    if min(len(after), len(before), len(sums)) < 2:
        return None
    images, noise = len(sums), 0.0
    for runs, total, squares in (variant, baseline):
        # What is left of each score after its run's mean and its image's mean.
        within_images = (squares - total**2 / len(runs)).sum()
        residual = within_images - images * (len(runs) - 1) * variance(runs)
        noise += residual / (len(runs) - 1) / (images - 1) / len(runs)
    # The runs' variance already holds that noise, so the images add only what exceeds it.
    by_image = variant[1] / len(after) - sums / len(before)
    of_images = Variance(max(0, by_image.var(ddof=1) - noise) / images, images - 1)
    return _t_test(by_image.mean(), _of_mean(after), _of_mean(before), of_images)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    ranked = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    floor = 0.0
    for rank, (p, index) in enumerate(ranked):
        floor = adjusted[index] = max(floor, min(1.0, (len(ranked) - rank) * p))
    return adjusted


def seeds_needed(variant: Values, baseline: Values) -> int | None:
    """Runs per side for the paper's test to detect the observed gain; MAX_SEEDS + 1 if more."""
    test = student_test(variant, baseline)
    if test is None or test.value < math.sqrt(_NOISE):
        return None
    of_one_run = test.variance.size / (1 / len(variant) + 1 / len(baseline))

    def enough(runs: int) -> bool:
        freedom, shift = 2 * runs - 2, test.value / math.sqrt(2 * of_one_run / runs)
        missed = special.nctdtr(freedom, shift, special.stdtrit(freedom, 1 - ALPHA))
        return not missed > 1 - POWER  # far past the threshold, scipy can give NaN

    return bisect.bisect_left(range(MAX_SEEDS + 1), True, lo=2, key=enough)


def _of_mean(values: Values) -> Variance:
    return Variance(variance(values) / len(values), len(values) - 1)


def _added(parts: Sequence[Variance]) -> Variance:
    """With Satterthwaite's degrees of freedom."""
    total = sum(part.size for part in parts)
    return Variance(total, total**2 / sum(part.size**2 / part.freedom for part in parts))


def _t_test(value: float, *parts: Variance) -> Test | None:
    if sum(part.size for part in parts) < _NOISE:
        return None
    size, freedom = total = _added(parts)
    margin = float(special.stdtrit(freedom, 1 - ALPHA / 2)) * math.sqrt(size)
    p_value = float(special.stdtr(freedom, -value / math.sqrt(size)))
    return Test(value, value - margin, value + margin, p_value, total)
