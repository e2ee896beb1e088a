import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, special, stats

from partialbayes.core.diagnostics import ess_bulk
from partialbayes.studies.quantities import Distance, summarise
from partialbayes.studies.ranks import fractional_ranks, strides
from partialbayes.studies.replicates import replicate_seeds
from partialbayes.studies.uniformity import POINTS, TESTS, Tally, band


def p_values(ranks):
    tally = Tally(ranks.shape[1], 0.95)
    for chunk in np.array_split(ranks, 3):
        tally.add(chunk)
    return tally.p_values()


@given(st.integers(0, 2**70), st.integers(0, 50), st.integers(1, 50))
def test_a_replicates_seed_does_not_depend_on_its_chunk(seed, first, count):
    whole = replicate_seeds(seed, 0, first + count)
    assert (replicate_seeds(seed, first, count) == whole[first:]).all()
    assert (whole.astype(float).astype(int) == whole).all()


@pytest.mark.parametrize("values", [1, 2, 5, 10**9])
def test_ranks_are_uniform_however_many_ties_and_draws(values):
    rng = np.random.default_rng(1)
    draws = rng.integers(values, size=(20_000, 2, 6, 1)).astype(float)
    truth, uniforms = rng.integers(values, size=(20_000, 1)), rng.random((20_000, 1))
    ranks = fractional_ranks(truth, draws, rng.integers(1, 7, 20_000), uniforms)
    assert stats.kstest(ranks[:, 0], "uniform").pvalue > 1e-3


def test_thinning_removes_the_false_alarms_of_autocorrelation():
    rng, count = np.random.default_rng(1), 3000
    noise = rng.normal(size=(count, 1, 1200)) * np.sqrt(1 - 0.97**2)
    draws = signal.lfilter([1], [1, -0.97], noise)[..., 600:]
    truth, uniforms = rng.normal(size=(count, 1)), rng.random((count, 1))
    thinned, whole = (
        p_values(fractional_ranks(truth, draws[..., None], stride, uniforms)).min()
        for stride in (strides(ess_bulk(draws), 1, 600), np.ones(count, int))
    )
    assert whole < 1e-10
    assert thinned > 0.005 / len(TESTS)


def test_each_test_keeps_its_rate_on_uniform_ranks():
    runs, rate = 4000, 0.02
    alarms = (p_values(np.random.default_rng(1).random((300, runs))) < rate).mean(axis=0)
    margin = 4 * np.sqrt(rate / runs)
    assert (alarms < rate + margin).all()
    assert (alarms[:2] > rate - margin).all()


def test_p_values_match_scipys():
    ranks = np.random.default_rng(1).beta(1.2, 1.1, (400, 1))
    scores = special.ndtri(ranks[:, 0])
    squares = stats.chi2(399).cdf(399 * scores.var(ddof=1))
    expected = [2 * stats.norm.sf(abs(scores.sum()) / 20), 2 * min(squares, 1 - squares)]
    for values, points in zip((ranks, abs(2 * ranks - 1)), POINTS.values(), strict=True):
        tails = [
            stats.binomtest(int((values < p).sum()), 400, p, side).pvalue
            for p in points
            for side in ("less", "greater")
        ]
        expected.append(len(tails) * min(tails))
    np.testing.assert_allclose(p_values(ranks)[0], expected, rtol=1e-8)


def test_the_plotted_band_is_the_tests_limit():
    tally = Tally(500, 0.95)
    tally.add(np.random.default_rng(1).beta(1.1, 1.1, (300, 500)))
    for test in POINTS:
        low, high = band(test, 300, 0.2)
        shares = tally.below(test) / 300
        outside = ((shares < low) | (shares > high)).any(axis=1)
        assert 0 < outside.mean() < 1
        assert (outside == (tally.p_values()[:, TESTS.index(test)] < 0.2)).all()


def test_the_distance_ignores_elements_that_vary_only_by_rounding():
    rng = np.random.default_rng(1)
    theta = np.column_stack([rng.normal(size=200), 1 + 2e-16 * rng.integers(-1, 2, 200)])
    data = {"y": rng.normal(theta[:, :1], 1, (200, 5))}
    distance = Distance.learn({"theta": theta}, *summarise(data))
    points = theta[:, None] + [[0, 0], [0, 1e-15]]
    np.testing.assert_allclose(*distance({"theta": points}, data).T)


def test_a_wrong_shape_with_the_right_mean_and_sd_fails():
    scores = np.random.default_rng(1).laplace(size=(1000, 1))
    found = p_values(special.ndtr((scores - scores.mean()) / scores.std()))[0]
    assert found[:2].min() > 0.5
    assert found.min() < 0.005 / len(TESTS)
