"""Every family's closed forms, against prior times likelihood."""

import dataclasses
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from families.cases import CASES, COUNTS, MIDGE, PAIRS, TABLE, each_case
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import partialbayes as pb
from partialbayes.core.results import to_plain


def integrate(case, **upper):
    """Return Gauss-Legendre nodes, and their weights times prior times likelihood."""
    x, w = special.roots_legendre(500 if len(case.grid) > 1 else 200)
    axes, weights = [], 1.0
    for name, (low, high) in case.grid.items():
        half = (upper.get(name, high) - low) / 2
        axes.append(low + half * (x + 1))
        weights = np.multiply.outer(weights, half * w)
    nodes = dict(zip(case.grid, np.meshgrid(*axes, indexing="ij"), strict=True))
    return nodes, weights * np.exp(case.log_joint(**nodes))


def test_every_family_has_cases():
    assert {type(case.family) for case in CASES.values()} == set(pb.families.FAMILIES.values())


@each_case(lambda case: case.grid)
def test_marginals_and_evidence_match_quadrature(case):
    exact = case.posterior()
    nodes, mass = integrate(case)
    total = mass.sum()
    if case.proper:
        assert_allclose(exact.log_evidence, np.log(total), rtol=1e-8)
    if "precision" in nodes:
        nodes["sigma2"] = 1 / nodes["precision"]
    for name, x in nodes.items():
        mean = (mass * x).sum() / total
        assert_allclose(exact[name].mean(), mean, rtol=1e-6)
        if name != "sigma2":  # its variance lies too far out for this grid
            assert_allclose(exact[name].var(), (mass * (x - mean) ** 2).sum() / total, rtol=1e-6)
            below = integrate(case, **{name: exact[name].ppf(0.2)})[1].sum()
            assert_allclose(below / total, 0.2, rtol=1e-6)


@each_case()
def test_joint_density_is_prior_times_likelihood_over_the_evidence(case):
    exact = case.posterior()
    gaps = [
        case.log_joint(**{name: point[name] for name in exact.free}) - exact.logpdf(point)
        for point in case.points()
    ]
    assert_allclose(gaps, exact.log_evidence if case.proper else gaps[0], rtol=1e-10)
    if not case.proper:
        with pytest.raises(ValueError, match="prior is improper"):
            case.family.log_evidence(case.data, **case.design)


@each_case()
def test_uniforms_are_the_conditional_cdfs(case):
    """Their Jacobian is triangular, and its determinant is the joint density."""
    exact, point = case.posterior(), case.points(1)[0]
    slopes = []
    for name in exact.free:
        simplex = "category" in exact.dims[name]
        for index in range(np.size(point[name]) - simplex):
            step = np.zeros(np.size(point[name]))
            step[index] = 1e-6
            step[-1] -= 1e-6 * simplex
            low, high = (
                exact.uniforms(point | {name: point[name] + s.reshape(np.shape(point[name]))})
                for s in (-step, step)
            )
            slopes.append([(high[label] - low[label]) / 2e-6 for label in low])
    assert_allclose(np.tril(slopes, -1), 0, atol=1e-8)
    assert_allclose(np.log(np.diag(slopes)).sum(), exact.logpdf(point), atol=1e-5)


@each_case()
def test_exact_draws_follow_the_marginals_and_the_joint(case):
    exact = case.posterior()
    trace = exact.sample(draws=2000, seed=1)
    assert pb.compare(trace, exact, false_alarm=1e-4).verdict == "pass"
    assert trace.identical(exact.sample(draws=2000, seed=1))


@pytest.mark.parametrize("counts", [[0, 9, 0, 0], [9, 0, 0, 3], [0, 0, 0, 9]])
def test_uniforms_survive_chances_that_underflow(counts):
    exact = pb.DirichletMultinomial(concentration=0.001).posterior(counts)
    draws = exact.sample(seed=1).posterior
    assert (draws["p"] == 0).any()
    for uniforms in exact.uniforms(draws).values():
        assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("name", ["meng-full", "anova-reference", "dirichlet", "hierarchical-flat"])
def test_uniforms_expose_shuffled_draws(name):
    exact = CASES[name].posterior()
    draws = {k: v.values for k, v in exact.sample(draws=2000, seed=1).posterior.items()}
    last = draws[exact.free[-1]].reshape(8000, -1)
    np.random.default_rng(0).shuffle(last[:, 0])
    assert pb.compare(draws, exact).verdict == "fail"


@each_case()
@given(st.data())
def test_batches_equal_all_at_once(case, data):
    family, whole = case.family, case.posterior()
    cuts = sorted(data.draw(st.sets(st.integers(1, len(case.data) - 1), min_size=1, max_size=3)))
    first, *rest = (
        family.summarise(case.data[rows], **{k: v[rows] for k, v in case.design.items()})
        for rows in np.split(np.arange(len(case.data)), cuts)
    )
    merged = sum(rest, first)
    for name, value in vars(whole.summary).items():
        if name == "labels":
            assert np.array_equal(merged.labels, value)
        else:
            assert_allclose(getattr(merged, name), value, rtol=1e-12)


@each_case()
def test_update_equals_all_at_once(case):
    first, last = (
        (case.data[rows], {name: column[rows] for name, column in case.design.items()})
        for rows in (slice(None, -2), slice(-2, None))
    )
    updated = case.family.posterior(first[0], **first[1]).update(last[0], **last[1])
    assert list(updated.table.index) == list(case.posterior().table.index)
    assert_allclose(updated.table, case.posterior().table, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "new", "design", "asked"),
    [
        ("meng-full", PAIRS[:1] + 1, {}, {}),
        ("mean", [1.1], {}, {}),
        ("variance", [1.1], {}, {}),
        ("normal-gamma", [1.1], {}, {}),
        ("bernoulli", [1], {}, {}),
        ("binomial", [3], {"trials": 10}, {"trials": 10}),
        ("poisson", [4], {"exposure": 2.5}, {"exposure": 2.5}),
        ("dirichlet", TABLE[:1], {}, {"trials": 6}),
        ("anova", [59.0], {"groups": ["A"]}, {}),
        ("hierarchical-cauchy", [20.0], {"se": 4}, {"se": 4}),
        ("hierarchical-normal", [-9.0], {"se": 4}, {"se": 4}),
    ],
)
def test_predictive_is_the_ratio_of_evidences(name, new, design, asked):
    exact = CASES[name].posterior()
    predictive = exact.predictive(**asked)
    log_density = getattr(predictive, "logpmf", None) or predictive.logpdf
    gain = exact.update(new, **design).log_evidence - exact.log_evidence
    assert_allclose(np.ravel(log_density(new[0]))[0], gain, rtol=1e-9)


@each_case(lambda case: case.proper)
def test_simulated_truth_is_uniform_under_the_posterior(case):
    uniforms = []
    for seed in range(100):
        data, made, truth = case.family.simulate(len(case.data), seed=seed, **case.design)
        uniforms += case.family.posterior(data, **made).uniforms(truth).values()
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-4


@each_case()
def test_simulator_follows_a_given_truth(case):
    truth = case.points(1)[0]
    n, design = 200_000, {k: v if k == "groups" else v[0] for k, v in case.design.items()}
    if "theta" in truth:
        n, design = 8, {"se": 1e-3}
    if case.data is TABLE:
        design = {"categories": ["a", "b", "c"]}
    simulated = case.family.simulate(n, truth=truth, seed=1, **design)
    exact = case.family.posterior(simulated.data, **simulated.design)
    for name, value in truth.items():
        assert_allclose(simulated.truth[name], value)
        if name == "theta" or "theta" not in truth:
            assert np.all(abs(exact[name].mean() - value) < 5 * exact[name].std())
    if not case.proper:
        with pytest.raises(ValueError, match=r"improper.*truth="):
            case.family.simulate(n, **design)


@each_case()
def test_results_print_pickle_and_stay_frozen(case):
    exact = case.posterior()
    assert type(case.family).__name__ in repr(exact)
    assert "<table" in exact._repr_html_()
    assert len(to_plain(exact)["table"]) == len(exact.table)
    assert all(name in case.family.statement() for name in exact.free)
    assert pickle.loads(pickle.dumps(exact)).table.equals(exact.table)
    assert hash(case.family) == hash(dataclasses.replace(case.family))
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(case.family, dataclasses.fields(case.family)[0].name, 1)
    with pytest.raises(TypeError, match="positional"):
        type(case.family)(1)


def test_density_is_zero_outside_the_support():
    assert CASES["normal-gamma"].posterior().logpdf({"mu": 1, "precision": -1}) == -np.inf
    assert CASES["dirichlet"].posterior().logpdf({"p": [0.5, 0.4, 0.3]}) == -np.inf
    point = {"mu": 1, "tau": -1, "theta": np.zeros(8)}
    assert CASES["hierarchical-flat"].posterior().logpdf(point) == -np.inf


def test_moments_that_do_not_exist_are_not_numbers():
    cauchy = pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0).posterior([1, 3])
    assert np.isnan(cauchy.table.loc["mu", "mean"])
    assert cauchy.table.loc["sigma2", "mean"] == np.inf
    assert "does not exist" in repr(cauchy)


@given(
    shift=st.sampled_from([0, 1e9, -1e12]),
    unit=st.sampled_from([2.0**-20, 1, 2.0**30]),
    n=st.sampled_from([2, 9, 70_000]),
)
def test_answers_follow_a_change_of_origin_and_units(shift, unit, n):
    y = np.round(np.random.default_rng(n).normal(size=n) * 1024) / 1024  # exact after the shift
    moved = pb.NormalGamma(mu0=shift * unit, kappa0=0, shape=1, rate=unit**2)
    exact = moved.posterior((y + shift) * unit)
    assert_allclose(exact["precision"].mean() * unit**2, (n + 1) / (2 + n * y.var()), rtol=1e-12)
    assert_allclose(exact["mu"].median() / unit, shift + y.mean(), rtol=1e-15, atol=1e-15)


def test_grouped_and_paired_summaries_keep_their_digits_far_from_zero():
    y, groups = np.round(MIDGE * 1024) / 1024, np.arange(9) % 2
    anova = pb.HeteroscedasticAnova(shape=0, rate=0).summarise(y + 1e9, groups=groups)
    assert_allclose(anova.squares, [5 * y[::2].var(), 4 * y[1::2].var()], rtol=1e-13)
    both = np.column_stack([y, y[::-1]])
    paired = pb.BivariateNormal(rho=0, tau=1).summarise(both + 1e9)
    assert_allclose(paired.squares, 8 * np.cov(both.T), rtol=1e-13)


def test_large_counts_and_many_small_ones_give_the_same_constant():
    family = pb.GammaPoisson(shape=1, rate=1)
    for counts in (np.tile(COUNTS, 50), COUNTS * 1000):
        constant = family.summarise(counts).log_constant
        assert_allclose(constant, stats.poisson.logpmf(counts, 1).sum() + len(counts))


def test_closed_forms_import_no_sampler_or_plotting():
    script = """
import sys, partialbayes as pb
print(pb.HierarchicalNormal().posterior([1, 2, 5, 3], se=1).sample(draws=5))
print(pb.NormalGamma(mu0=0, kappa0=1, shape=1, rate=1).posterior([1, 2]))
assert not {"pymc", "pytensor", "jax", "matplotlib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_ten_million_values_are_summarised_without_a_copy():
    y = np.random.default_rng(0).normal(1e9, 1, 10_000_000)
    tracemalloc.start()
    exact = CASES["normal-gamma-reference"].family.posterior(y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 4
    assert_allclose(1 / exact["precision"].mean(), (y - 1e9).var(ddof=1), rtol=1e-12)
