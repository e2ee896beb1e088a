"""Figures from the literature, and the worked checks of Meng's and Ding's formulas."""

import numpy as np
import pytest
from families.cases import CASES, EFFECT, MENG, MIDGE, PAIRS, SE
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import partialbayes as pb

DING = np.array([1.2, -0.4, 2.1, 0.3, -1.5, 0.8])


@pytest.mark.parametrize(
    ("a", "b", "published"), [(1, 1, [0.446, 0.415, 0.477]), (97, 103, [0.453, 0.424, 0.481])]
)
def test_placenta_previa(a, b, published):
    p = pb.BetaBinomial(a=a, b=b).posterior(437, trials=980)["p"]
    assert_allclose(p.ppf([0.5, 0.025, 0.975]), published, atol=5e-4)


def test_midges():
    table = pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005).posterior(MIDGE).table
    assert_allclose(table.loc["mu", ["mean", "lower", "upper"]], [1.814, 1.7268, 1.9012], atol=5e-5)


def test_asthma():
    lam = pb.GammaPoisson(shape=3, rate=5).posterior(3, exposure=2)["lam"]
    assert_allclose([lam.mean(), lam.sf(1)], [6 / 7, 0.30], atol=5e-3)


def test_poll():
    exact = pb.DirichletMultinomial(concentration=1).posterior([727, 583, 137])
    oracle = stats.dirichlet([728, 584, 138])
    assert_allclose([exact["p"].mean(), exact["p"].var()], [oracle.mean(), oracle.var()])
    p = exact.sample(seed=1).posterior["p"].values
    assert (p[..., 0] > p[..., 1]).mean() > 0.999


def test_eight_schools_pool_when_tau_is_tiny():
    mu = pb.HierarchicalNormal(tau_scale=1e-6, tau_prior="half-normal").posterior(EFFECT, se=SE)[
        "mu"
    ]
    assert_allclose([mu.mean(), mu.std()], [7.7, 4.1], atol=0.05)


def test_eight_schools_match_the_reference_draws(outside_data):
    reference = outside_data("eight_schools_noncentered_reference.csv").set_index("parameter")
    exact = CASES["hierarchical-cauchy"].posterior()
    reference = reference.loc[["mu", "tau", *reference.index[:8]]]
    assert np.all(abs(exact.table["mean"].values - reference["mean"]) < 4 * reference["sd"] / 100)
    for column, q in {"q05": 0.05, "q50": 0.5, "q95": 0.95}.items():
        points = np.split(reference[column].values, [1, 2])
        below = np.concatenate([exact[k].cdf(x) for k, x in zip(exact, points, strict=True)])
        assert_allclose(below, q, atol=4 * np.sqrt(q * (1 - q) / 10_000))


def test_newcomb(outside_data):
    y = outside_data("newcomb.csv").iloc[:, -1]
    mu = pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0).posterior(y)["mu"]
    assert_allclose(mu.interval(0.95), [23.571, 28.854], atol=5e-4)


def test_dings_parameters_give_the_worked_estimates():
    known = pb.NormalVariance.from_ding(alpha=3, nu=0.5).posterior(DING)
    assert_allclose(known["sigma2"].mean(), 1.099)
    assert_allclose(known["precision"].moment(1) / known["precision"].moment(2), 0.785)
    both = pb.NormalGamma.from_ding(alpha=3, nu=0.5, mu0=2, sigma0_squared=0.7).posterior(DING)
    assert_allclose([both["mu"].mean(), both["sigma2"].mean()], [0.5851064, 1.1548511], atol=5e-8)


def test_mengs_setups_give_the_worked_estimates():
    setups = pb.BivariateNormal(rho=0.8, tau=0.3, zeta=0.5).setups(np.tile([0.45, 1.2], (10, 1)))
    worked = {
        "partial": [1.0105263, 0.0663158],
        "sequential": [0.8833272, 0.0546327],
        "full": [0.7986689, 0.0524126],
    }
    for name, exact in setups.items():
        assert_allclose([exact["beta"].mean(), exact["beta"].var()], worked[name], atol=5e-8)
        assert_allclose([exact.mean[1], exact.cov[1, 1]], worked[name], atol=5e-8)


def test_sequential_is_alpha_from_x_then_beta_given_alpha():
    case = CASES["meng-full"]
    cut = case.family.sequential(PAIRS[:4]).update(PAIRS[4:])
    alone = pb.NormalMean(sigma=1.8, mu0=0.2, sigma0=0.5).posterior(PAIRS[:, 0])["mu"]
    for alpha, beta in [(0.1, 1.0), (0.9, 2.0)]:
        total = integrate.quad(lambda b, a=alpha: np.exp(case.log_joint(a, b) + 60), -6, 8)[0]
        expected = alone.logpdf(alpha) + case.log_joint(alpha, beta) + 60 - np.log(total)
        assert_allclose(cut.logpdf({"alpha": alpha, "beta": beta}), expected, rtol=1e-7)
    with pytest.raises(ValueError, match="cut has no marginal likelihood"):
        _ = cut.log_evidence


@given(
    rho=st.floats(-0.999, 0.999),
    tau=st.floats(0.01, 100) | st.just(np.inf),
    zeta=st.floats(0.01, 100) | st.just(np.inf),
)
def test_simultaneous_is_full_and_two_stages_are_partial(rho, tau, zeta):
    family = pb.BivariateNormal(**MENG | {"rho": rho, "tau": tau}, zeta=zeta, beta0=1)
    solution = list(family.simultaneous(PAIRS).values())
    assert_allclose(solution, family.posterior(PAIRS).mean, atol=1e-10)
    assert_allclose(family.two_stage(PAIRS).mean, family.partial(PAIRS).mean)
    assert_allclose(family.two_stage(PAIRS).cov, family.partial(PAIRS).cov)


def test_sequential_is_not_full():
    family = CASES["meng-full"].family
    assert abs(family.sequential(PAIRS).mean[1] - family.simultaneous(PAIRS)["beta"]) > 0.1
