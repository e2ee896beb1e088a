import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import partialbayes as pb
from partialbayes.core.diagnostics import mcse_mean
from partialbayes.decisions import (
    BinomialGroups,
    NormalGroups,
    PoissonGroups,
    compare_pooling,
    empirical_bayes,
    hierarchical_bayes,
    one_sample,
)

HPV, SCHOOLS = pb.datasets.hpv, pb.datasets.eight_schools
YEARS = HPV["woman_years"] / 1000
EFFECTS, SE = 3.0 * SCHOOLS["effect"], SCHOOLS["se"]
INFECTED = BinomialGroups(HPV["infected"], trials=HPV["surveyed"])
CASES = PoissonGroups(HPV["cases"], exposure=YEARS)


def betabinom(a, b):
    return stats.betabinom.logpmf(HPV["infected"], HPV["surveyed"], a, b).sum(axis=-1)


def nbinom(shape, rate):
    return stats.nbinom.logpmf(HPV["cases"], shape, rate / (rate + YEARS)).sum(axis=-1)


def normal(mu0, sigma0):
    return stats.norm.logpdf(EFFECTS, mu0, np.hypot(SE, sigma0)).sum()


@pytest.mark.parametrize(
    ("groups", "marginal"),
    [(NormalGroups(EFFECTS, se=SE), normal), (INFECTED, betabinom), (CASES, nbinom)],
)
def test_marginal_likelihood_fits_match_scipy(groups, marginal):
    best = optimize.minimize(
        lambda x: -marginal(*np.exp(x)), [2, 2], method="Nelder-Mead", options={"xatol": 1e-7}
    )
    found = empirical_bayes(groups)
    assert list(found.prior.values()) == pytest.approx(np.exp(best.x), rel=1e-5)
    assert found.table["estimate"].to_numpy() == pytest.approx(
        pb.bayes_action(found.posterior).action
    )


@pytest.mark.parametrize("method", ["moments", "marginal_ml"])
def test_fits_recover_a_simulated_prior(method):
    def fits(seed, count=1500):
        rng = np.random.default_rng(seed)
        size = rng.integers(2, 9, count)
        for groups in (
            NormalGroups(rng.normal(rng.normal(5, 2, count), size / 3), se=size / 3),
            BinomialGroups(rng.binomial(size, rng.beta(1, 3, count)), trials=size),
            PoissonGroups(rng.poisson(size * rng.gamma(2, 1 / 4, count)), exposure=size),
        ):
            yield from empirical_bayes(groups, method).prior.values()

    found = np.array([list(fits(seed)) for seed in range(20)])
    assert np.all(abs(found.mean(axis=0) - [5, 2, 1, 3, 2, 4]) < 4 * stats.sem(found))


@pytest.mark.parametrize("method", ["moments", "marginal_ml"])
@pytest.mark.parametrize(
    ("groups", "pooled"),
    [
        (NormalGroups(SCHOOLS["effect"], se=SE), 7.7),
        (BinomialGroups([5, 6, 4, 5], trials=20), 0.25),
        (BinomialGroups([0, 0, 0], trials=20), 0),
        (BinomialGroups([10**8 + 5, 10**8 - 5], trials=10**9), 0.1),
        (PoissonGroups([10, 21, 29], exposure=[1, 2, 3]), 10),
        (PoissonGroups([0, 0]), 0),
        (NormalGroups([3], se=1), 3),
    ],
)
def test_the_boundary_pools_and_claims_no_certainty(groups, pooled, method):
    found = empirical_bayes(groups, method)
    assert found.boundary
    assert found.table["estimate"].to_numpy() == pytest.approx(pooled, rel=0.002)
    assert found.table[["sd", "lower", "upper"]].isna().all(axis=None)
    with pytest.raises(ValueError, match="pooled"):
        _ = found.posterior


def test_all_or_nothing_groups_are_not_shrunk():
    found = empirical_bayes(BinomialGroups([0, 8, 0, 8], trials=8))
    assert list(found.table["estimate"]) == [0, 1, 0, 1]


def test_the_higher_of_two_peaks_wins():
    y, se = np.array([0, 0, 0, 40, -40, 35]), np.array([0.1, 0.1, 0.1, 5, 5, 5])
    found = empirical_bayes(NormalGroups(y, se=se))
    assert found.spread > 20


@given(st.floats(-1e6, 1e6), st.floats(-3, 6), st.sampled_from(["moments", "marginal_ml"]))
def test_fits_follow_the_units(shift, power, method):
    unit = 10.0**power
    base = empirical_bayes(NormalGroups(EFFECTS, se=SE), method)
    moved = empirical_bayes(NormalGroups(shift + unit * EFFECTS, se=unit * SE), method)
    assert moved.spread / unit == pytest.approx(base.spread, rel=1e-5)


def test_efron_and_morris(outside_data):
    players = outside_data("efron_morris.csv")
    average = players["hits_first45"] / 45
    se = np.sqrt(average.mean() * (1 - average.mean()) / 45)
    found = empirical_bayes(NormalGroups(average, se=se, groups=players["name"]), "james_stein")
    assert (found.mean, 1 - found.table["shrinkage"].iloc[0]) == pytest.approx(
        (0.265, 0.212), abs=5e-4
    )
    errors = found.table[["raw", "estimate"]].to_numpy() - players[["avg_rest"]].to_numpy()
    assert np.sum(errors[:, 0] ** 2) > 3 * np.sum(errors[:, 1] ** 2)


def test_rat_tumours(outside_data):
    earlier = outside_data("rat_tumours.csv").query("current == 0")
    fit = empirical_bayes(BinomialGroups(earlier["tumours"], trials=earlier["rats"]), "raw_moments")
    assert fit.prior == pytest.approx({"a": 1.356, "b": 8.615}, abs=5e-4)
    current = fit.apply(BinomialGroups(4, trials=14)).table.iloc[0]
    assert (current["estimate"], current["sd"]) == pytest.approx((0.223, 0.083), abs=5e-4)


@pytest.mark.parametrize("groups", [INFECTED, CASES])
def test_hierarchical_counts_match_quadrature_over_the_hyperprior(groups):
    u, v = (
        x.reshape(-1, 1) for x in np.meshgrid(np.linspace(-5, 3, 120), np.linspace(-4, 1.5, 80))
    )
    spread = np.exp(v)
    if groups is INFECTED:
        mean = special.expit(u)
        a, b = mean / spread**2, (1 - mean) / spread**2
        logs = betabinom(a, b) + np.log(mean * (1 - mean) * spread)[:, 0]
        means = (a + HPV["infected"]) / (a + b + HPV["surveyed"])
    else:
        a, b = spread**-2, spread**-2 / np.exp(u)
        prior = stats.norm.logpdf(u, np.log(groups.pooled), 2.5) + v - np.log1p(spread**2)
        logs, means = nbinom(a, b) + prior[:, 0], (a + HPV["cases"]) / (b + YEARS)
    found, weights = compare_pooling(groups, seed=1, draws=1000), special.softmax(logs)
    assert np.all(abs(found.table["hierarchical"] - weights @ means) < 4 * found.table["mcse"])
    draws = found.trace.posterior["spread"].values
    assert abs(draws.mean() - weights @ spread) < 4 * mcse_mean(draws)
    assert abs(draws.mean() - found.empirical.spread) > 4 * mcse_mean(draws)


def test_no_pooling_has_exact_confidence_intervals():
    lower, upper = INFECTED.interval(0.025)
    for i in (0, 9):
        expected = stats.binomtest(HPV["infected"][i], HPV["surveyed"][i]).proportion_ci()
        assert (lower[i], upper[i]) == pytest.approx(tuple(expected))
    lower, upper = CASES.interval(0.025)
    assert stats.poisson.cdf(HPV["cases"], upper * YEARS) == pytest.approx(0.025)
    assert stats.poisson.sf(HPV["cases"] - 1, lower * YEARS) == pytest.approx(0.025)


def test_eight_schools_three_ways():
    groups = NormalGroups(pd.Series(SCHOOLS["effect"], SCHOOLS["school"]), se=SE)
    found = compare_pooling(groups, seed=1)
    exact = pb.HierarchicalNormal().posterior(SCHOOLS["effect"], se=SE)["theta"]
    assert list(found.table.index) == list("ABCDEFGH")
    assert np.all(abs(found.table["hierarchical"] - exact.mean()) < 4 * found.table["mcse"])
    assert found.plot().axes[1].get_ylabel() == "group"


def test_one_sample_gives_its_mean_both_ways():
    found = one_sample([1.2, -0.4, 2.1, 0.3, -1.5, 0.8], sigma=2, sigma0=0.5, seed=1)
    mean, posterior = 2.5 / 6, found.trace.posterior
    assert found.table["estimate"]["empirical Bayes"] == pytest.approx(mean)
    exact = {"mu": stats.norm(mean, (4 / 6) ** 0.5), "mu0": stats.norm(mean, (0.25 + 4 / 6) ** 0.5)}
    assert pb.compare(found.trace, exact).verdict == "pass"
    assert found.table["estimate"]["hierarchical Bayes"] == pytest.approx(
        float(posterior["mu"].mean())
    )
    assert found.moment_variance < 0
    assert found.plot().axes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NormalGroups([1, np.nan], se=1), "estimates must be finite"),
        (lambda: NormalGroups([1, 2], se=[1, 0]), "se must be positive"),
        (lambda: NormalGroups([1, 2], se=[1, 2, 3]), "same length"),
        (lambda: NormalGroups([1, 2], se=1, groups=["a", "a"]), "groups must all differ"),
        (lambda: BinomialGroups([3, 1], trials=2), "successes must not exceed"),
        (lambda: BinomialGroups([0.5], trials=2), "successes must be whole"),
        (lambda: PoissonGroups([-1, 2]), "counts must not be negative"),
        (lambda: empirical_bayes([1, 2]), "groups must be"),
        (lambda: empirical_bayes(CASES, "ml"), "method must be"),
        (lambda: empirical_bayes(CASES, "james_stein"), "NormalGroups with one se"),
        (lambda: empirical_bayes(BinomialGroups([0, 1, 1], trials=1)), "one trial each"),
        (lambda: empirical_bayes(CASES).apply(INFECTED), "PoissonGroups"),
        (lambda: hierarchical_bayes(PoissonGroups([0, 0])), "all zero"),
        (lambda: hierarchical_bayes(CASES, draws=10**9), "GB"),
        (lambda: hierarchical_bayes(NormalGroups([1, 2], se=1)), "improper"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_groups_take_their_names_from_xarray_as_from_pandas():
    counts = xr.DataArray([1, 9, 30], {"ward": ["c", "a", "b"]})
    for data in (counts, counts.to_series()):
        assert list(empirical_bayes(PoissonGroups(data)).table.index) == ["c", "a", "b"]
