"""NUTS on each family's summary model, judged against the exact posterior."""

import arviz as az
import numpy as np
import pytest
from families.cases import CASES, DIET, EFFECT, MIDGE, PAIRS, SE, TIME, each_case

import partialbayes as pb
from partialbayes.families import Family

pytestmark = pytest.mark.filterwarnings("error::partialbayes.core.diagnostics.SamplingWarning")

NOISE = np.random.default_rng(0).normal(size=50)
REFERENCE = pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0)
UNIT = pb.NormalGamma(mu0=0, kappa0=1, shape=2, rate=2)
VAGUE = pb.NormalGamma(mu0=0, kappa0=0.01, shape=0.5, rate=0.5)
ANOVA, HIERARCHY = pb.HeteroscedasticAnova(shape=0, rate=0), pb.HierarchicalNormal()
HARD = {
    "rho 0.999": (pb.BivariateNormal(rho=0.999, tau=0.3, zeta=0.5), PAIRS, {}),
    "rho -0.999999": (pb.BivariateNormal(rho=-0.999999, tau=1), PAIRS, {}),
    "no successes": (pb.BetaBinomial(a=0.5, b=0.5), 0, {"trials": 1000}),
    "no failures": (pb.BetaBinomial(a=0.5, b=0.5), np.ones(1000), {}),
    "a billion trials": (pb.BetaBinomial(a=100, b=100), 3 * 10**8, {"trials": 10**9}),
    "no events": (pb.GammaPoisson(shape=0.5, rate=0), 0, {"exposure": 1e6}),
    "no events, strong prior": (pb.GammaPoisson(shape=0.5, rate=100), 0, {}),
    "no events, vague prior": (pb.GammaPoisson(shape=0.001, rate=0.001), np.zeros(5), {}),
    "no successes, vague prior": (pb.BetaBinomial(a=0.01, b=0.01), np.zeros(5), {}),
    "empty categories, sparse prior": (pb.DirichletMultinomial(concentration=0.05), [0, 9, 0], {}),
    "empty categories": (pb.DirichletMultinomial(concentration=0.5), [0, 10**6, 0], {}),
    "one value": (VAGUE, [3.0], {}),
    "one value, strong prior": (pb.NormalGamma(mu0=0, kappa0=1e4, shape=1, rate=1), [30.0], {}),
    "one value, known mean": (pb.NormalVariance(shape=0, rate=0), [3.0], {}),
    "one pair": (pb.BivariateNormal(rho=0.8, tau=0.3), PAIRS[:1], {}),
    "Cauchy mean": (REFERENCE, [1.0, 2.0], {}),
    "near 1e9": (REFERENCE, 1e9 + NOISE, {}),
    "near 1e9, prior at 0": (UNIT, 1e9 + NOISE, {}),
    "near 1e9, known sd": (pb.NormalMean(sigma=1, mu0=0, sigma0=1e6), 1e9 + NOISE, {}),
    "near 1e9, pairs": (pb.BivariateNormal(rho=0.8, tau=1, alpha0=1e9), 1e9 + PAIRS, {}),
    "near 1e9, groups": (ANOVA, 1e9 + TIME, {"groups": DIET}),
    "near 1e9, hierarchy": (HIERARCHY, 1e9 + EFFECT, {"se": SE}),
    "units of 1e-6": (REFERENCE, 1e-6 * NOISE, {}),
    "units of 1e-6, unit prior": (UNIT, 1e-6 * NOISE, {}),
    "units of 1e-6, hierarchy": (HIERARCHY, 1e-6 * EFFECT, {"se": 1e-6 * SE}),
    "groups far apart": (HIERARCHY, EFFECT, {"se": SE / 1e4}),
    "groups far from the prior": (CASES["hierarchical-cauchy"].family, 1e9 + EFFECT, {"se": SE}),
    "groups alike": (HIERARCHY, EFFECT / 1e4, {"se": SE}),
}


def judge(family, data, design):
    trace = family.sample(data, draws=2500, seed=1, **design)
    check = pb.compare(trace, family.posterior(data, **design), false_alarm=1e-4)
    assert check.verdict == "pass", check.reasons
    return trace


@each_case()
def test_sampler_agrees_with_the_exact_posterior(case):
    trace = judge(case.family, case.data, case.design)
    assert set(trace.posterior) == set(case.family.variables)
    assert list(az.summary(trace, kind="stats").index.sort_values()) == sorted(
        case.posterior().table.index
    )
    observed = np.stack([column.values for column in trace.observed_data.values()], -1)
    assert np.array_equal(observed.reshape(case.data.shape), case.data)


@pytest.mark.parametrize(("family", "data", "design"), HARD.values(), ids=HARD)
def test_sampler_stays_right_on_hard_posteriors(family, data, design):
    judge(family, data, design)


def test_a_thousand_categories():
    family = pb.DirichletMultinomial(concentration=1)
    counts = family.simulate(50_000, categories=np.arange(1000), seed=1).data
    trace = family.sample(counts, draws=1000, seed=1, progress=False)
    assert pb.compare(trace, family.posterior(counts), false_alarm=1e-4).verdict == "pass"


def test_the_check_notices_another_prior():
    trace = UNIT.sample(MIDGE, draws=2500, seed=1)
    other = pb.NormalGamma(mu0=0, kappa0=1, shape=2, rate=0.5)
    assert pb.compare(trace, other.posterior(MIDGE)).verdict == "fail"


@each_case(lambda case: case.proper)
def test_sampling_never_consults_the_exact_posterior(case, monkeypatch):
    for method in ("_joint", "_update", "_given_tau", "_require_proper"):
        if hasattr(case.family, method):
            replacement = Family._require_proper if method == "_require_proper" else None
            monkeypatch.setattr(type(case.family), method, replacement)
    case.family.sample(case.data, draws=1000, seed=1, **case.design)


def test_a_summary_stands_in_for_the_data():
    family = CASES["normal-gamma"].family
    direct, summarised = (
        family.sample(data, draws=1000, seed=1) for data in (MIDGE, family.summarise(MIDGE))
    )
    assert direct.posterior.equals(summarised.posterior)
