"""The distributions that need an integral, against adaptive quadrature."""

import numpy as np
import pytest
from families.cases import CASES, DIET, EFFECT, SE, TIME
from numpy.testing import assert_allclose
from scipy import integrate, stats

import partialbayes as pb

MANY = np.random.default_rng(0).normal(0, 3, 60)
HIERARCHIES = {
    "schools": (pb.HierarchicalNormal(sigma0=5, tau_scale=5), EFFECT, SE),
    "three groups, flat": (pb.HierarchicalNormal(), [1.0, 4.0, -2.0], [1.0, 2.0, 0.5]),
    "one group": (pb.HierarchicalNormal(sigma0=2, tau_scale=1), [3.0], [1.0]),
    "far apart": (pb.HierarchicalNormal(tau_scale=1), [0, 900, -500, 300, 50], [1, 2, 1, 1, 0.1]),
    "two modes": (pb.HierarchicalNormal(sigma0=1, tau_scale=0.1), [8, 9, 7, 8], [2, 2, 2, 2]),
    "many": (pb.HierarchicalNormal(tau_scale=9, tau_prior="half-normal"), MANY, np.ones(60)),
}


def by_linear_algebra(family, y, se, tau):
    """Return tau's unnormalised density, and the mean and sd of (mu, theta[0]) given tau."""
    y, se = np.asarray(y, float), np.asarray(se, float)
    weights = 1 / (se**2 + tau**2)
    precision = weights.sum() + family.sigma0**-2
    mu = (weights @ y + family.mu0 * family.sigma0**-2) / precision
    log_f = stats.norm.logpdf(y, mu, weights**-0.5).sum() - 0.5 * np.log(precision)
    log_f -= 0.5 * ((mu - family.mu0) / family.sigma0) ** 2
    scaled = tau / family.tau_scale
    log_f -= np.log1p(scaled**2) if family.tau_prior == "half-cauchy" else scaled**2 / 2
    # With the other thetas integrated out, (mu, theta[0]) is a two-variable normal model.
    rest, link = weights[1:].sum() + family.sigma0**-2, tau**-2.0
    own = se[0] ** -2
    cov = np.array([[own + link, link], [link, rest + link]]) / (rest * own + link * (rest + own))
    mean = cov @ [weights[1:] @ y[1:] + family.mu0 * family.sigma0**-2, y[0] * own]
    return log_f, mean, np.sqrt(np.diag(cov))


@pytest.mark.parametrize(("family", "y", "se"), HIERARCHIES.values(), ids=HIERARCHIES)
def test_hierarchical_marginals_match_adaptive_quadrature(family, y, se):
    exact = family.posterior(y, se=se)
    tau, q = exact["tau"], np.array([1e-3, 0.3, 0.9])
    points = np.array([exact["mu"].ppf(q), exact["theta"][0].ppf(q)])
    peak = by_linear_algebra(family, y, se, tau.median())[0]

    def integrand(u):
        log_f, mean, sd = by_linear_algebra(family, y, se, np.exp(u))
        below = stats.norm.cdf(points, mean[:, None], sd[:, None]).ravel()
        terms = [1, *below, *(np.exp(u) < tau_points), mean[1], mean[1] ** 2 + sd[1] ** 2]
        moments = np.exp([u, 2 * u]) / tau_points[1] ** np.array([1, 2])
        return np.exp(log_f - peak + u) * np.r_[terms, moments * finite]

    tau_points, finite = tau.ppf(q), np.isfinite([tau.mean(), tau.var()])
    sums = integrate.quad_vec(integrand, -30, 35, points=np.log(tau_points), epsrel=1e-10)[0]
    *below, mean, square, tau_mean, tau_square = sums[1:] / sums[0]
    assert_allclose(below, np.tile(q, 3), atol=1e-8)
    assert_allclose(exact["theta"].mean()[0], mean, atol=1e-7)
    assert_allclose(exact["theta"].var()[0], square - mean**2, rtol=1e-6)
    if finite[0]:
        assert_allclose(tau.mean(), tau_mean * tau_points[1], rtol=1e-7)
    if finite[1]:
        assert_allclose(tau.var() + tau.mean() ** 2, tau_square * tau_points[1] ** 2, rtol=1e-7)


@pytest.mark.parametrize(("groups", "moments"), [(3, 0), (4, 1), (5, 2)])
def test_flat_priors_give_moments_only_with_enough_groups(groups, moments):
    exact = pb.HierarchicalNormal().posterior(EFFECT[:groups], se=SE[:groups])
    finite = np.isfinite(exact.table[["mean", "sd"]]).sum(axis=1)
    assert list(finite) == [moments, moments, *[2] * groups]


def test_hierarchical_answers_follow_a_change_of_origin_and_units():
    plain = CASES["hierarchical-flat"].posterior().table.to_numpy()
    tiny = pb.HierarchicalNormal().posterior(EFFECT * 1e-6, se=SE * 1e-6).table
    assert_allclose(tiny * 1e6, plain, rtol=1e-8)
    far = pb.HierarchicalNormal().posterior(EFFECT + 1e9, se=SE).table
    assert_allclose(far["sd"], plain[:, 1], rtol=1e-10)


def test_predictive_for_the_same_groups_adds_their_errors():
    exact = CASES["hierarchical-flat"].posterior()
    again = exact.predictive(se=SE, new_group=False)
    assert_allclose(again.mean(), exact["theta"].mean())
    assert_allclose(again.var(), exact["theta"].var() + SE**2)


def distributions():
    heavy = pb.HierarchicalNormal().posterior([1, 4, -2], se=[1, 2, 0.5])
    schools = CASES["hierarchical-cauchy"].posterior()
    contrast = CASES["anova-reference"].posterior().contrast([1, -1, 0.5, -0.5])
    return [*heavy.values(), *schools.values(), contrast]


@pytest.mark.parametrize("index", range(7))
def test_numerical_distributions_behave_like_scipys(index):
    dist = distributions()[index]
    shape = np.shape(dist.median())
    q = np.array([1e-9, 0.01, 0.5, 0.8]).reshape(-1, *[1] * len(shape))
    x = dist.ppf(q)
    assert_allclose(dist.cdf(x), np.broadcast_to(q, x.shape), rtol=1e-5)
    assert_allclose(dist.sf(dist.isf(q)), np.broadcast_to(q, x.shape), rtol=1e-5)
    step = 1e-5 * abs(x[1:])
    slope = (dist.cdf(x[1:] + step) - dist.cdf(x[1:] - step)) / (2 * step)
    assert_allclose(np.exp(dist.logpdf(x[1:])), slope, rtol=1e-5)
    for probability, end in enumerate(dist.support()):
        assert np.all(dist.ppf(probability) == end)
        assert_allclose(dist.cdf(end), probability, atol=1e-14)
    assert np.isnan([dist.ppf(1.5), dist.cdf(np.nan), dist.ppf(np.nan)]).all()
    assert np.all(dist.pdf(np.inf) == 0)

    draws = dist.rvs(size=(5000, *shape), random_state=1)
    uniforms = dist.cdf(draws)
    assert stats.kstest(uniforms.reshape(5000, -1)[:, -1], "uniform").pvalue > 1e-4
    assert_allclose(uniforms[:200], dist.cdf(draws[:200]), atol=1e-8)  # too few to interpolate
    draws[:3] = np.reshape([np.nan, np.inf, -np.inf], (3, *[1] * len(shape)))
    assert_allclose(dist.cdf(draws)[:3], dist.cdf(draws[:3]))
    assert_allclose(dist.cdf(np.broadcast_to(x[2], draws.shape)), 0.5)


@pytest.mark.parametrize("sizes", [(4, 6), (2, 2), (2, 5000), (5000, 9000)])
def test_a_difference_of_two_means_is_their_convolution(sizes):
    groups = np.repeat(["a", "b"], sizes)
    y = np.random.default_rng(1).normal(groups == "a", 1 + (groups == "a"))
    contrast = (
        pb.HeteroscedasticAnova(shape=0, rate=0)
        .posterior(y, groups=groups)
        .contrast({"a": 2, "b": -1})
    )
    a, b = (
        stats.t(len(part) - 1, weight * part.mean(), weight * stats.sem(part))
        for weight, part in ((2, y[groups == "a"]), (1, y[groups == "b"]))
    )
    for q in (1e-4, 0.025, 0.6):
        x = contrast.ppf(q)
        below = integrate.tanhsinh(
            lambda u, x=x: a.cdf(x + b.ppf(u)),
            *np.sort([[0, b.cdf(a.median() - x)], [b.cdf(a.median() - x), 1]], axis=0),
        )
        assert_allclose(below.integral.sum(), q, atol=1e-9)


def test_a_sum_of_cauchy_means_is_cauchy():
    y = np.array([0, 1, 5, 9, 2, 2.5, -4, 3])
    exact = pb.HeteroscedasticAnova(shape=0, rate=0).posterior(y, groups=np.repeat(range(4), 2))
    weights = np.array([1, -2, 0.5, 3])
    cauchy = stats.cauchy(weights @ (y[::2] + y[1::2]) / 2, abs(weights) @ (y[1::2] - y[::2]) / 2)
    x = cauchy.ppf([1e-6, 0.01, 0.4, 0.99])
    contrast = exact.contrast(weights)
    assert_allclose(contrast.cdf(x), cauchy.cdf(x), rtol=1e-8)
    assert_allclose(contrast.pdf(x), cauchy.pdf(x), rtol=1e-8)
    assert np.isnan(contrast.mean())


def test_contrast_moments_and_refusals():
    exact = CASES["anova-reference"].posterior()
    contrast, mu = exact.contrast({"B": 1, "A": -1}), exact["mu"]
    assert_allclose(contrast.mean(), TIME[DIET == "B"].mean() - TIME[DIET == "A"].mean())
    assert_allclose(contrast.var(), mu.var()[:2].sum())
    assert_allclose(exact.contrast({"C": 1}).ppf(0.01), mu.ppf(0.01)[2])
    for weights, message in [({"E": 1}, "groups are"), ([1, -1], "4 entries"), ({}, "all be zero")]:
        with pytest.raises(ValueError, match=message):
            exact.contrast(weights)
    vague = pb.HeteroscedasticAnova(shape=0.01, rate=1).posterior([1, 2], groups=["a", "b"])
    with pytest.raises(ValueError, match="degrees of freedom"):
        vague.contrast([1, -1])
