import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import chi2

from partialbayes.core import diagnostics


def chains(seed, shape, coefficient=0.0):
    return lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=shape))


@given(
    seed=st.integers(0, 1000),
    count=st.integers(2, 4),
    length=st.sampled_from([8, 9, 15, 101, 400, 1000]),
    coefficient=st.sampled_from([-0.7, 0, 0.5, 0.9, 0.995]),
    decimals=st.sampled_from([1, 12]),
)
def test_equal_to_arviz(seed, count, length, coefficient, decimals):
    draws = chains(seed, (2, 3, count, length), coefficient).round(decimals)
    draws[0, 0, 0] += 2
    for ours, theirs in [
        (diagnostics.rhat(draws), array_stats.rhat(draws)),
        (diagnostics.ess_bulk(draws), array_stats.ess(draws, method="bulk")),
        (diagnostics.convergence(draws).ess_bulk, array_stats.ess(draws, method="bulk")),
        (
            diagnostics.convergence(draws).ess_tail,
            array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        ),
        (diagnostics.ess_mean(draws), array_stats.ess(draws, method="mean")),
        (diagnostics.mcse_mean(draws), array_stats.mcse(draws, method="mean")),
    ]:
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


def test_one_drifting_chain_is_caught_by_splitting():
    steady = chains(1, (1, 1000))
    noise = np.sqrt(1 + chi2.isf(1e-6, 1) / 500)  # R-hat squared is about 1 + chi2(1) / n
    assert diagnostics.rhat(steady) < noise
    assert diagnostics.rhat(steady + np.linspace(0, 2, 1000)) > 1.1


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-20)])
def test_units_do_not_matter(shift, scale):
    draws = chains(2, (4, 500), 0.8)
    assert diagnostics.ess_mean(shift + scale * draws) == pytest.approx(
        diagnostics.ess_mean(draws), rel=1e-5
    )


def test_bad_rows_give_nan_and_leave_the_others():
    draws = chains(3, (3, 2, 100))
    draws[0, 0, 5], draws[1] = np.nan, 0.1
    found = diagnostics.convergence(draws)
    assert np.isnan(found.r_hat[:2]).all()
    assert found.r_hat[2] == diagnostics.rhat(draws[2])
    assert np.isnan(diagnostics.ess_mean(draws[..., :3])).all()
