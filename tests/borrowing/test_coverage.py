"""Intervals cover as stated, and the table says truly how often."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import ndtr

import partialbayes as pb
from partialbayes.borrowing import DATA_DRIVEN, RULES

REPLICATES = 40_000
MCSE = np.sqrt(0.95 * 0.05 / REPLICATES)
DELTAS = [0, 1, 1.5, 2, 2.5, 3, 4, 7, 50]


def unit(rho):
    return np.array([[1, rho], [rho, 1]])


def covered(estimates, **options):
    table = pb.borrow(estimates, **options).table
    return ((table["lower"] <= 0) & (table["upper"] >= 0)).groupby("rule", sort=False).mean()


def samples_of_pairs(cov, n, seed):
    """Means and their estimated covariances, from raw normal pairs whose true means are 0."""
    rng = np.random.default_rng(seed)
    data = rng.multivariate_normal(np.zeros(len(cov)), n * cov, (REPLICATES, n))
    means = data.mean(axis=1)
    centred = data - means[:, None]
    estimated = {"df": n - 1, "wishart": True}
    covs = centred.mT @ centred / (n - 1) / n
    stacked = pb.Estimates(means[:, :-1], means[:, -1], covs, **estimated)
    first = pb.borrow(pb.Estimates.from_pairs(data[0, :, :-1], data[0, :, -1]), 1, rules="partial")
    again = pb.borrow(stacked.take(0), 1, rules="partial")
    assert again.table.to_numpy() == pytest.approx(first.table.to_numpy(), nan_ok=True)
    return stacked, pb.Estimates(np.zeros(len(cov) - 1), 0, cov, **estimated)


@pytest.mark.parametrize(
    ("rule", "rho", "g"),
    [
        ("empirical", 0.8, lambda t: t**3 / (t**2 + 1)),
        ("pretest", 0.8, lambda t: t * (abs(t) > 1.959964)),
        ("marginal_ml", 0.99, lambda t: t - 1 / t if abs(t) > 1 else 0),
        ("mukherjee_chatterjee", 0.2, lambda t: t**3 / (t**2 + 25)),
    ],
)
def test_the_constant_is_the_smallest_that_covers(rule, rho, g):
    critical = pb.borrow(pb.Estimates(0, 0, unit(rho)), rules=rule).table["upper"].item()

    def coverage(delta):
        def given(t):
            ends = (np.array([-critical, critical]) - rho * (g(t) - delta)) / np.sqrt(1 - rho**2)
            return np.diff(ndtr(ends))[0] * np.exp(-0.5 * (t - delta) ** 2) / np.sqrt(2 * np.pi)

        return integrate.quad(given, delta - 8, delta + 8, points=[-1.959964, -1, 1, 1.959964])[0]

    start = min(np.arange(0.5, 8, 0.5), key=coverage)
    least = optimize.minimize_scalar(coverage, bounds=(start - 0.5, start + 0.5)).fun
    assert least == pytest.approx(0.95, abs=1e-5)


def test_widths_beside_the_mles():
    width = pb.borrow(pb.Estimates(0, 0, unit(0.8))).table["width"]
    assert width[["mle", "empirical", "pretest"]].tolist() == pytest.approx(
        [1, 1.08, 1.37], abs=0.01
    )


def test_known_covariance_by_simulation_and_the_naive_interval_fails():
    rng = np.random.default_rng(1)
    alpha, beta = rng.multivariate_normal([0, 0], unit(-0.8), REPLICATES).T
    estimates = pb.Estimates(alpha, beta, unit(-0.8))
    rates = [covered(estimates, alpha0=delta, rules=DATA_DRIVEN) for delta in DELTAS]
    assert np.min(rates, axis=0) == pytest.approx(0.95, abs=4 * MCSE)
    naive = pb.borrow(estimates, alpha0=1.5, rules=DATA_DRIVEN)
    assert ((naive.estimate.abs() < 1.96 * naive.se).mean() < 0.95 - 4 * MCSE).all()

    priors = {"tau": 1.3, "zeta": 0.8}
    alpha0, beta0 = rng.normal(0, [1.3, 0.8], (REPLICATES, 2)).T
    rates = covered(estimates, alpha0=alpha0, beta0=beta0, **priors)
    stated = pb.borrow(estimates.take(0), **priors).table["prior_coverage"]
    assert (abs(rates - stated) < 4 * np.sqrt(stated * (1 - stated) / REPLICATES)).all()


@pytest.mark.parametrize("rho", [0.02, 0.5, 0.9])
def test_ten_pairs_with_an_estimated_covariance(rho):
    estimates, truth = samples_of_pairs(unit(rho), 10, seed=2)
    rates = [covered(estimates, alpha0=d, rules=["mle", *DATA_DRIVEN]) for d in DELTAS]
    worst = np.minimum.reduce(rates)
    assert worst.min() >= 0.95 - 3 * MCSE
    stated = pb.borrow(truth).table.loc[rates[0].index, "worst_coverage"]
    assert stated.min() >= 0.95
    assert np.asarray(worst) == pytest.approx(stated.to_numpy(), abs=4 * MCSE)
    assert covered(estimates, rules="restricted").item() == pytest.approx(0.95, abs=4 * MCSE)

    for tau, zeta in ((0.4, 0.5), (2.0, 3.0)):
        alpha0, beta0 = np.random.default_rng(3).normal(0, [tau, zeta], (REPLICATES, 2)).T
        rates = covered(estimates, tau=tau, zeta=zeta, alpha0=alpha0, beta0=beta0)
        assert rates.drop("restricted").min() >= 0.95 - 3 * MCSE
        stated = pb.borrow(truth, tau, zeta=zeta).table["prior_coverage"]
        assert tuple(stated.index) == RULES
        assert (abs(rates - stated) < 4 * np.sqrt(stated * (1 - stated) / REPLICATES)).all()


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_other_levels_at_ten_pairs(level):
    estimates, _ = samples_of_pairs(unit(0.5), 10, seed=7)
    rates = [covered(estimates, alpha0=d, level=level, rules=DATA_DRIVEN) for d in DELTAS]
    assert np.min(rates) >= level - 3 * np.sqrt(level * (1 - level) / REPLICATES)


def test_far_from_the_prior_an_interval_covers_only_if_its_slope_is_not_significant():
    estimates, truth = samples_of_pairs(unit(0.6), 10, seed=8)
    rules = ["restricted", "partial"]
    rates = covered(estimates, tau=1, alpha0=1e4, rules=rules)
    stated = pb.borrow(truth, 1, rules=rules).table["worst_coverage"]
    assert rates.to_numpy() == pytest.approx(stated.to_numpy(), abs=4 * 0.5 / np.sqrt(REPLICATES))


def test_treating_an_estimated_covariance_as_known_fails():
    estimates, _ = samples_of_pairs(unit(0.5), 10, seed=2)
    careless = pb.Estimates(estimates.alpha, estimates.beta, estimates.cov)
    assert covered(careless, alpha0=2, rules=DATA_DRIVEN).max() < 0.95 - 4 * MCSE


def test_two_nuisances_in_ten_rows():
    cov = np.array([[1, 0.3, 0.6], [0.3, 1, -0.3], [0.6, -0.3, 1]])
    estimates, truth = samples_of_pairs(cov, 10, seed=4)
    prior = np.array([[1.0, 0.3], [0.3, 0.25]])
    alpha0 = np.random.default_rng(5).multivariate_normal([0, 0], prior, REPLICATES)
    rates = covered(estimates, prior_cov=prior, alpha0=alpha0)
    stated = pb.borrow(truth, prior_cov=prior).table["prior_coverage"]
    assert rates["partial"] >= 0.95 - 3 * MCSE
    assert (abs(rates - stated) < 4 * np.sqrt(stated * (1 - stated) / REPLICATES)).all()


def test_least_squares_with_six_residual_degrees_of_freedom():
    rng = np.random.default_rng(6)
    alpha, beta = rng.multivariate_normal([0, 0], unit(0.8), REPLICATES).T
    scale = stats.chi2.rvs(6, size=REPLICATES, random_state=rng) / 6
    estimates = pb.Estimates(alpha, beta, scale[:, None, None] * unit(0.8), df=6)
    rates = [covered(estimates, alpha0=d, rules=DATA_DRIVEN) for d in DELTAS]
    stated = pb.borrow(pb.Estimates(0, 0, unit(0.8), df=6)).table["worst_coverage"]
    assert stated[list(DATA_DRIVEN)].min() >= 0.95
    assert np.min(rates, axis=0) == pytest.approx(stated[rates[0].index].to_numpy(), abs=4 * MCSE)
