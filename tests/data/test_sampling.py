import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from padchannel.data import sampling


@given(st.integers(1, 3000), st.integers(-(2**63), 2**64), st.integers(0, 1000))
def test_an_epoch_is_a_permutation(count, seed, epoch):
    assert sorted(sampling.shuffled(count, seed, epoch)) == list(range(count))


def test_every_permutation_is_as_likely():
    orders = [sampling.shuffled(4, 0, epoch) for epoch in range(4800)]
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


@given(st.integers(0, 50), st.integers(1, 50), st.integers(1, 8))
def test_draws_depend_on_position_alone(start, length, step):
    everything = sampling.draws(3, 1, range(100))
    part = sampling.draws(3, 1, range(start, start + length, step))
    assert np.array_equal(part, everything[start : start + length : step])


def test_seeds_and_epochs_share_no_draws():
    draws = [sampling.draws(seed, epoch, range(10)) for seed in (0, 1) for epoch in (0, 1)]
    assert len(np.unique(draws)) == np.size(draws)


def test_the_sequence_is_fixed_so_that_stored_runs_resume_exactly():
    assert sampling.shuffled(8, 1, 2).tolist() == [4, 2, 0, 6, 1, 5, 7, 3]
    assert sampling.draws(1, 2, range(5, 6))[0, 3] == 0.8522010866033288
