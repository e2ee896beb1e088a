"""Exact risk against published constants, SciPy's quadrature and simulation."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import partialbayes as pb
from partialbayes.borrowing import (
    DATA_DRIVEN,
    RULES,
    benefit,
    partially_bayes_risk,
    risk,
    safe_priors,
)

SETTING = {"n": 10, "rho": -0.8, "tau": 0.3, "zeta": 0.5}
COV = np.array([[1, -0.8], [-0.8, 1]]) / 10
CONSTANTS = {
    "empirical": (0.467039, 1.251773, 1.449441, 3.369084),
    "marginal_ml": (0.333262, 1.491139, 1.169562, 2.018985),
    "pretest": (0.279100, 2.464276, 0.836149, 1.0),
}


@pytest.fixture(scope="module")
def safety():
    return safe_priors(0.8)


@pytest.mark.parametrize("rule", CONSTANTS)
def test_known_constants(rule, safety):
    found = benefit(rule, rho=0.8, tau=1)
    at_zero, worst = 1 - found["max_reduction"] / 0.64, 1 + (found["worst_risk"] - 1) / 0.64
    assert [at_zero, worst, found["break_even"]] == pytest.approx(CONSTANTS[rule][:3], abs=5e-6)
    limit = CONSTANTS[rule][3]
    assert safety.table.loc[("normal", rule), "worse_from"] == pytest.approx(limit, abs=2e-4)
    assert benefit(rule, rho=0.8, tau=limit)["mean_reduction"] == pytest.approx(0, abs=1e-6)


def test_bias_variance_and_mse_match_simulation():
    size = 200_000
    alpha, beta = np.random.default_rng(0).multivariate_normal([0.5, 0.4], COV, size).T
    errors = pb.borrow(pb.Estimates(alpha, beta, COV), 0.3, zeta=0.5).estimate - 0.4
    exact = risk(None, alpha=0.5, beta=0.4, **SETTING).to_dataframe()
    assert tuple(exact.index) == RULES
    spread = (errors - errors.mean()) ** 2
    for name, values in (("bias", errors), ("variance", spread), ("mse", errors**2)):
        assert (abs(values.mean() - exact[name]) < 4 * values.sem()).all()
    assert exact["relative_reduction"].to_numpy() == pytest.approx(1 - 10 * exact["mse"].to_numpy())


def test_summaries_match_a_fine_grid_of_the_risk():
    alpha = np.linspace(-4, 4, 8001)
    gain = risk(None, alpha=alpha, beta=0.4, **SETTING)["relative_reduction"]
    found = benefit(None, beta=0.4, **SETTING)
    prior = xr.DataArray(stats.norm.pdf(alpha, 0, 0.3), dims="alpha")
    xr.testing.assert_allclose(found["max_reduction"], gain.max("alpha"), atol=1e-5)
    xr.testing.assert_allclose(
        found["mean_reduction"], gain.weighted(prior).mean("alpha"), atol=1e-6
    )
    xr.testing.assert_allclose(
        found["probability"], (gain >= 0).weighted(prior).mean("alpha"), atol=2e-3
    )
    first_loss = abs(gain["alpha"]).where(gain < 0, np.inf).min("alpha")
    xr.testing.assert_allclose(found["break_even"], first_loss, atol=1e-3)


def test_the_table_agrees_with_the_grids():
    table = pb.borrow(pb.Estimates(0.1, 0.2, COV), 0.3, zeta=0.5).table
    grid = benefit(None, **SETTING).to_dataframe()
    for ours, theirs in (("max_gain", "max_reduction"), ("worst_risk", "worst_risk")):
        assert table[ours].to_numpy() == pytest.approx(grid[theirs].to_numpy())
    beta = np.linspace(-4, 4, 81)
    over_beta = benefit(None, beta=beta, **SETTING)["mean_reduction"]
    expected = over_beta.weighted(xr.DataArray(stats.norm.pdf(beta, 0, 0.5), dims="beta")).mean(
        "beta"
    )
    assert table["gain"].to_numpy() == pytest.approx(expected.values)
    even = table["break_even"].dropna()
    assert even.to_numpy() == pytest.approx(grid.loc[even.index, "break_even"].to_numpy())


@given(n=st.integers(1, 1000), rho=st.floats(0.01, 0.99), tau=st.floats(0.001, 100))
def test_mengs_claims(n, rho, tau):
    found, w = benefit("partial", n=n, rho=rho, tau=tau), n / (n + tau**-2)
    assert found["break_even"] == pytest.approx(np.sqrt(2 * tau**2 + 1 / n), rel=1e-4)
    assert found["max_reduction"] == pytest.approx(rho**2 * (1 - w**2))
    assert found["mean_reduction"] == pytest.approx(rho**2 * (1 - w))
    assert found["probability"] > (0.9544 if w <= 1 / 3 else 0.8426)


def test_limits_on_the_grid():
    found = benefit(None, rho=[0, 0.8], tau=[0, np.inf])
    assert not found.to_dataarray().isnull().any()
    for neutral in (found.sel(rho=0), found.sel(rule="partial", tau=np.inf)):
        assert (neutral["mean_reduction"] == 0).all()
        assert (neutral["probability"] == 1).all()
        assert np.isinf(neutral["break_even"]).all()
    assert (found["probability"].sel(tau=0) == 1).all()


def test_arguments_broadcast_by_name():
    rho = xr.DataArray([0.8, -0.3, -0.8], coords={"study": list("abc")})
    tau = xr.DataArray([0.1, 0.2, 0.3], coords={"study": list("abc")})
    grid = risk(["partial", "adaptive"], n=[5, 20], rho=rho, tau=tau, alpha=[-1, 0, 0.5, 2])
    assert dict(grid.sizes) == {"rule": 2, "n": 2, "study": 3, "alpha": 4}
    for rule in ("partial", "adaptive"):
        one = risk(rule, n=20, rho=-0.3, tau=0.2, alpha=0.5).to_dataarray().values
        assert grid.sel(
            rule=rule, n=20, study="b", alpha=0.5
        ).to_dataarray().values == pytest.approx(one)
    with pytest.raises(ValueError, match="line up"):
        risk("partial", rho=rho, tau=tau.assign_coords(study=list("abd")), alpha=0)


@pytest.mark.parametrize(
    "prior",
    [stats.t(3, 0.2, 0.5), stats.laplace(0, 0.4), stats.norm(0.6, 1e-3), stats.cauchy(0, 30)],
    ids=["t", "laplace", "narrow", "cauchy"],
)
def test_partially_bayes_risk_matches_quadrature(prior):
    rules = ["pretest", "adaptive", "mle", "full"]
    found = partially_bayes_risk(rules, prior, beta=0.4, **SETTING)["mse"].values
    alpha = prior.median() + prior.ppf(0.75) * 1e-4 * np.sinh(np.linspace(-24, 24, 4801))
    curves = risk(rules, alpha=alpha, beta=0.4, **SETTING)["mse"].values
    expected = integrate.simpson(curves * prior.pdf(alpha), x=alpha)
    if np.isnan(prior.var()):
        expected[-1] = np.inf
    assert found == pytest.approx(expected, rel=2e-5)


def test_draws_discrete_and_new_style_priors():
    points = [-0.5, 0, 0, 0, 2]
    expected = risk(None, alpha=points, **SETTING)["mse"].mean("alpha").values
    discrete = stats.rv_discrete(values=([-0.5, 0, 2], [0.2, 0.6, 0.2]))
    for prior in (points, np.tile(points, (4, 10)), discrete):
        found = partially_bayes_risk(None, prior, **SETTING)["mse"].values
        assert found == pytest.approx(expected, rel=1e-5)
    new = partially_bayes_risk(None, stats.Normal(mu=0, sigma=0.3), **SETTING)["relative_reduction"]
    assert new.values == pytest.approx(benefit(None, **SETTING)["mean_reduction"].values, abs=1e-5)


def test_the_map_of_safe_priors(safety):
    for rule in DATA_DRIVEN:
        for name, family in (("t (3 df)", stats.t(3).dist), ("Laplace", stats.laplace)):
            scale = safety.table.loc[(name, rule), "worse_from"]
            prior = family(*[3] * name.startswith("t"), scale=scale)
            found = partially_bayes_risk(rule, prior, rho=0.8)["relative_reduction"]
            assert found == pytest.approx(0, abs=2e-5)
    ends = safety.table.loc[("spike (10%) and slab", "pretest"), ["worse_from", "worse_to"]]
    mean = benefit("pretest", rho=0.8, tau=[0, *ends])["mean_reduction"].values
    assert 0.1 * mean[0] + 0.9 * mean[1:] == pytest.approx(0, abs=2e-5)
    assert np.isinf(safety.table.loc[("spike (50%) and slab", "empirical"), "worse_from"])
    assert "worse_from" in str(safety)
