import numpy as np
import pytest
from scipy import integrate, stats

from partialbayes.borrowing.adaptive import bounded_mean_risk
from partialbayes.core.least_favourable import least_favourable


def binomial(n):
    p = np.linspace(0, 1, 101)
    return stats.binom.pmf(np.arange(n + 1), n, p[:, None]), p


@pytest.mark.parametrize("n", [1, 5, 30])
def test_binomial_gives_the_textbook_rule(n):
    found = least_favourable(*binomial(n), tolerance=1e-9)
    value = 1 / (4 * (1 + np.sqrt(n)) ** 2)
    assert found.lower <= value * (1 + 1e-12)
    assert found.lower == pytest.approx(value, rel=1e-7)
    assert found.upper == pytest.approx(value, rel=1e-7)
    expected = (np.arange(n + 1) + np.sqrt(n) / 2) / (n + np.sqrt(n))
    assert found.rule == pytest.approx(expected, abs=1e-4)


def test_scaled_risk_makes_the_sample_proportion_minimax():
    probability, p = (part[1:-1] for part in binomial(4))
    found = least_favourable(probability, p, scale=p * (1 - p))
    assert 0.97 / 4 < found.lower <= 1 / 4
    assert found.rule == pytest.approx(np.arange(5) / 4, abs=0.02)


def test_a_loose_tolerance_still_brackets_the_value():
    found = least_favourable(*binomial(30), tolerance=0.9)
    assert found.lower < 1 / (4 * (1 + np.sqrt(30)) ** 2) < found.upper
    assert found.prior.sum() == pytest.approx(1)


@pytest.mark.parametrize("bound", [0.02, 0.5, 1.0])
def test_small_bounds_give_the_two_point_prior(bound):
    def loss(t):
        return (bound * np.tanh(bound * t) - bound) ** 2 * stats.norm.pdf(t - bound)

    expected = integrate.quad(loss, -10, 10)[0]
    assert bounded_mean_risk(np.array(bound)) == pytest.approx(expected, rel=1e-3)


def test_bounded_mean_matches_the_published_grid(outside_data):
    table = outside_data("aks_bounded_normal_mean_risk.csv")
    ours = bounded_mean_risk(table["bound"].to_numpy())
    assert ours == pytest.approx(table["minimax_risk"].to_numpy(), abs=1.2e-3)


def test_the_tail_formula_matches_a_direct_unfolded_solution():
    theta, t = np.linspace(-25, 25, 201), np.arange(-32, 32, 0.4)
    direct = least_favourable(0.4 * stats.norm.pdf(t - theta[:, None]), theta)
    assert bounded_mean_risk(np.array(25.0)) == pytest.approx(direct.lower, abs=5e-5)
