import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.signal import lfilter

import partialbayes as pb
from partialbayes.core.diagnostics import SamplingWarning

Y = [1.2, -0.4, 2.1, 0.3, -1.5, 0.8]
NORMAL = pb.NormalMean(sigma=1, mu0=0, sigma0=2)
CASES = [
    (pb.BivariateNormal(rho=0.8, tau=0.3, zeta=0.5), np.reshape(Y, (3, 2)), {}),
    (NORMAL, Y, {}),
    (pb.NormalVariance(shape=3, rate=1), Y, {}),
    (pb.NormalGamma(mu0=2, kappa0=0.7, shape=3, rate=1), Y, {}),
    (pb.BetaBinomial(a=0.5, b=0.5), [0], {"trials": 1000}),
    (pb.GammaPoisson(shape=3, rate=5), [3, 0], {"exposure": [2, 1]}),
    (pb.DirichletMultinomial(concentration=1.5), np.arange(60) % 5, {}),
    (pb.HeteroscedasticAnova(shape=2, rate=2, kappa0=1), Y, {"groups": list("aaabbb")}),
    (pb.HierarchicalNormal(sigma0=5, tau_scale=2), Y, {"se": np.ones(6)}),
]


@pytest.mark.parametrize(("family", "data", "design"), CASES, ids=[c[0].name for c in CASES])
def test_it_agrees_with_every_closed_form(family, data, design):
    exact = family.posterior(data, **design)
    found = pb.log_evidence(family.model(data, **design), exact.sample(draws=4000, seed=1), seed=1)
    assert abs(found.estimate - exact.log_evidence) < 4 * found.mcse < 0.1
    assert not found.problems


def test_the_mcse_allows_for_autocorrelation():
    family, data, design = CASES[4]
    exact, model = family.posterior(data, **design), family.model(data, **design)
    noise = np.random.default_rng(1).normal(size=(60, 4, 2200))
    runs = exact["p"].ppf(stats.norm.cdf(lfilter([0.8], [1, -0.6], noise)[..., 200:]))
    found = [pb.log_evidence(model, {"p": p}, seed=seed) for seed, p in enumerate(runs)]
    z = np.array([(each.estimate - exact.log_evidence) / each.mcse for each in found])
    assert abs(z.mean()) < 3.3 / np.sqrt(len(z))
    assert stats.chi2.ppf(0.001, len(z)) < z @ z < stats.chi2.ppf(0.999, len(z))


def test_it_samples_if_it_must_and_plots():
    found = pb.log_evidence(NORMAL.model(Y), seed=1)
    truth = stats.multivariate_normal(cov=np.eye(6) + 4).logpdf(Y)
    assert abs(found.estimate - truth) < 4 * found.mcse
    assert found.estimate == pb.log_evidence(NORMAL.model(Y), seed=1).estimate
    assert found.plot().axes[0].get_xlabel()
    assert "log evidence" in repr(found)


def test_draws_of_another_posterior_are_noticed():
    with pytest.warns(SamplingWarning, match="do not follow"):
        found = pb.log_evidence(NORMAL.model(Y), NORMAL.posterior(Y * 2).sample(seed=1), seed=1)
    assert "Do not trust" in repr(found)


@pytest.mark.parametrize(
    ("mu", "words"),
    [
        (np.ones((4, 50)), "too few"),
        (np.ones((4, 500)), "stuck"),
        (np.full((4, 500), np.nan), "NaN"),
    ],
)
def test_unusable_draws_are_refused(mu, words):
    with pytest.raises(ValueError, match=words):
        pb.log_evidence(NORMAL.model(Y), {"mu": mu})


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.Flat("x"),
        lambda: pm.HalfFlat("x"),
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2),
        lambda: pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered),
        lambda: pm.Potential("tilt", pm.Normal("x")),
        lambda: pm.CustomDist("x", logp=lambda x: -(x**2)),
    ],
)
def test_improper_and_unnormalised_priors_are_refused(prior):
    with pm.Model() as model:
        prior()
    with pytest.raises(ValueError, match="improper"):
        pb.log_evidence(model)


def test_a_potential_counts_once_vouched_for():
    with pm.Model() as model:
        pm.Potential("y", pm.logp(pm.Normal.dist(pm.Normal("mu", 0, 2)), np.array(Y)))
    exact = NORMAL.posterior(Y)
    found = pb.log_evidence(model, exact.sample(seed=1), seed=1, assume_normalised=True)
    assert abs(found.estimate - exact.log_evidence) < 4 * found.mcse


def test_chains_in_different_modes_are_noticed():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], np.array([-4.0, 4.0]), 1.0)
    x = np.random.default_rng(1).normal([[-4], [4], [-4], [4]], 1, (4, 2000))
    with pytest.warns(SamplingWarning, match="not mixed"):
        pb.log_evidence(model, {"x": x}, seed=1)


def test_an_angle_counts_for_one_turn_only():
    with pm.Model() as model:
        pm.VonMises("x", mu=2.5, kappa=1.0)
    x = np.random.default_rng(1).vonmises(2.5, 1, (4, 2000))
    found = pb.log_evidence(model, {"x": x}, seed=1)  # with no data, the evidence is 1
    assert abs(found.estimate) < 4 * found.mcse < 0.1
    assert not found.problems
    assert found.to_dict()["seed"] == 1
