import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from padchannel.analysis import statistics

ACCURACY = st.integers(60_000, 80_000).map(lambda n: n / 1000)
SAMPLE = st.lists(ACCURACY, min_size=2, max_size=8, unique=True)


def assert_same(test, scipy_test, *samples, **options):
    one_sided = scipy_test(*samples, alternative="greater", **options)
    interval = scipy_test(*samples, **options).confidence_interval()
    assert (test.p_value, test.low, test.high) == pytest.approx((one_sided.pvalue, *interval))


@given(SAMPLE, SAMPLE)
def test_the_t_tests_are_scipys(first, second):
    assert_same(statistics.student_test(first, second), stats.ttest_ind, first, second)
    welch = statistics.welch_test(first, second)
    assert_same(welch, stats.ttest_ind, first, second, equal_var=False)


@given(st.lists(st.tuples(ACCURACY, ACCURACY), min_size=2, max_size=8))
def test_the_paired_test_is_scipys(pairs):
    differences = [after - before for after, before in pairs]
    assume(np.ptp(differences) > 1e-4)
    assert_same(statistics.one_sample_test(differences), stats.ttest_rel, *zip(*pairs, strict=True))


def test_holm():
    adjusted = statistics.holm([0.01, None, 0.04, 0.03, 0.005, 0.9])
    assert adjusted == pytest.approx([0.04, None, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize(("effect", "runs"), [(0.2, 310), (0.5, 51), (0.8, 21), (50, 2)])
def test_seeds_needed_for_standard_effect_sizes(effect, runs):
    assert statistics.seeds_needed([effect - 1, effect, effect + 1], [-1, 0, 1]) == runs


def test_seeds_needed_have_the_stated_power_in_simulation():
    runs = statistics.seeds_needed([0.5, 1.5, 2.5], [-1, 0, 1])

    def power(runs):
        after, before = np.random.default_rng(0).normal(size=(2, runs, 20_000))
        return np.mean(stats.ttest_ind(after + 1.5, before, alternative="greater").pvalue < 0.05)

    assert power(runs - 1) < statistics.POWER <= power(runs)


def test_no_number_of_seeds_detects_a_loss():
    assert statistics.seeds_needed([1, 2], [2, 3]) is None
    assert statistics.seeds_needed([1.0001, 2.0001], [1, 2]) > statistics.MAX_SEEDS


@pytest.mark.parametrize(
    "method",
    [
        statistics.student_test,
        statistics.welch_test,
        lambda *sides: statistics.spread_test(sides),
        statistics.seeds_needed,
    ],
)
@pytest.mark.parametrize("samples", [([71.1], [70.1, 70.3]), ([71.1] * 3, [70.1] * 3)])
def test_no_statistic_without_variance(method, samples):
    assert method(*samples) is None


def test_rounding_noise_is_not_variance():
    differences = [70.2 - 70.1, 60.4 - 60.3, 10.8 - 10.7]
    assert len(set(differences)) > 1
    assert statistics.one_sample_test(differences) is None
