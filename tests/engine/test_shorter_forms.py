"""The engine's quicker forms of a density, against PyMC's own and SciPy."""

import functools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import partialbayes as pb
from partialbayes.engine import log_density

ROWS = 400
RNG = np.random.default_rng(0)
X, SE = RNG.normal(size=(ROWS, 3)), RNG.uniform(0.5, 2, ROWS)
GROUP = RNG.choice([0, 1, 2, 4, 5], ROWS)  # one group is empty
GROUP[0] = 6  # and one has fewer rows than coefficients
OTHER, FLAG = RNG.integers(-2, 2, ROWS), (GROUP < 2) * 1.0
Y = RNG.normal(X[:, 0] + GROUP)

SHORTENED = {
    "mean alone": lambda a, b, u, s: (a, s),
    "scale alone": lambda a, b, u, s: (0.5, s),
    "regression": lambda a, b, u, s: (a - X @ b / s + X[:, 0], 2.0),
    "pm.Data, transposed": lambda a, b, u, s: (pt.dot(b, pm.Data("x", X.T)), 1 / s),
    "known errors": lambda a, b, u, s: (-(b[0] * X[:, 1]) + a * X[:, 1], SE),
    "weights": lambda a, b, u, s: (pm.Deterministic("line", a + X @ b), s / SE),
    "groups": lambda a, b, u, s: ((a + s * u[0])[GROUP], s),
    "varying slopes": lambda a, b, u, s: (u[0, GROUP] + a * (u[1][GROUP] * X[:, 0]) + X @ b, s),
    "collinear in groups": lambda a, b, u, s: (u[0][GROUP] + FLAG * pt.exp(u[1][GROUP]), s * SE),
    "infinite where unused": lambda a, b, u, s: (
        u[0][GROUP] / pm.Data("sizes", np.bincount(GROUP))[GROUP],
        s,
    ),
    "no empty group": lambda a, b, u, s: (b[GROUP % 3], s),
    "crossed": lambda a, b, u, s: (u[0][pm.Data("g", GROUP)] * b[OTHER] + a * X[:, 0], s),
}
LEFT_ALONE = {
    "curved": lambda a, b, u, s: (pt.exp(0.1 * X @ b), s),
    "product": lambda a, b, u, s: ((X @ b) * u[0][GROUP], s),
    "quotient": lambda a, b, u, s: (a / (9 + X @ b), s),
    "sum of scales": lambda a, b, u, s: (a, s + SE),
    "scale by group": lambda a, b, u, s: (a, pt.exp(u[0][GROUP])),
    "many Euler steps": lambda a, b, u, s: (
        functools.reduce(lambda y, _: y + 0.01 * a * y, range(25), X @ b),
        s,
    ),
    "a group for each row": lambda a, b, u, s: (pt.tile(b, ROWS)[np.arange(ROWS)], s),
}


def model_of(parameters, y=Y):
    with pm.Model(coords={"column": range(3)}) as model:
        unknowns = pm.Flat("a"), pm.Flat("b", dims="column"), pm.Flat("u", shape=(2, 7))
        pm.Normal("y", *parameters(*unknowns, pm.HalfFlat("s")), observed=y)
    return model


@pytest.mark.parametrize("name", SHORTENED | LEFT_ALONE)
def test_a_normal_likelihood_is_pymcs(name):
    model = model_of((SHORTENED | LEFT_ALONE)[name])
    density = log_density(model)
    assert ("y" not in density.graph.data) == (name in SHORTENED)
    rng = np.random.default_rng(1)
    point = {key: rng.normal(size=value.shape) for key, value in model.initial_point().items()}
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    x = np.concatenate([np.ravel(value) for value in point.values()])
    assert density.logp(x) == pytest.approx(expected, rel=1e-9)  # PyMC rounds its constants


@given(seed=st.integers(0, 1000), shift=st.sampled_from([0, 1e9]), power=st.integers(-6, 6))
def test_other_data_share_the_code_and_keep_their_precision(seed, shift, power):
    rng, scale = np.random.default_rng(seed), 10.0**power
    means = (shift + rng.normal(size=7)) * scale
    y = rng.normal(means[GROUP], scale)
    density, example = (
        log_density(model_of(lambda a, b, u, s: (u[0][GROUP], s), values)) for values in (y, Y)
    )
    assert density.key == example.key
    x = np.concatenate([np.zeros(4), means, np.zeros(7), [np.log(scale)]])
    expected = stats.norm(means[GROUP], scale).logpdf(y).sum() + np.log(scale)
    rounding = ROWS * np.finfo(float).eps * (shift + 100)  # that of the data themselves
    assert density.logp(x) == pytest.approx(expected, abs=rounding)


def test_many_rows_cost_a_few_numbers():
    x, y = np.random.default_rng(0).normal(size=(2, 50_000))
    density = log_density(model_of(lambda a, b, u, s: (a + b[0] * x, s), y))
    assert sum(array.size for array in density.graph.data.values()) < 20
    expected = stats.norm(0.5 + 0.5 * x, np.exp(0.5)).logpdf(y).sum() + 0.5
    assert density.logp(np.full(density.size, 0.5)) == pytest.approx(expected, rel=1e-12)


def test_changed_and_varying_data_reach_the_fit():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1.0, observed=pm.Data("values", Y))
    for values in (Y, Y + 1):
        pm.set_data({"values": values}, model=model)
        exact = {"mu": stats.norm(values.mean(), ROWS**-0.5)}
        assert pb.compare(pb.sample(model, seed=1), exact).verdict == "pass"
    many = pb.sample_many(model, data={"values": [Y, Y + 1]}, chains=4, seed=1)
    assert pb.compare(many.posterior.isel(dataset=1), exact).verdict == "pass"
    assert pb.compare(many.posterior.isel(dataset=0), exact).verdict == "fail"


def test_a_cut_regression_follows_its_nuisance():
    with pm.Model() as model:
        offset = pm.Flat("offset")
        pm.Normal("reference", offset, 1.0, observed=[0.0, 1])
        pm.Normal("y", offset + pm.Flat("slope") * SE, 1.0, observed=Y)
    trace = pb.cut(model, nuisance="offset", trusted="reference", draws=2500, seed=1)
    mean, variance = SE @ (Y - 0.5) / (SE @ SE), 1 / (SE @ SE)
    inherited = (SE.sum() * variance) ** 2 / 2
    for spread, verdict in ((variance + inherited, "pass"), (variance, "fail")):
        assert pb.compare(trace, {"slope": stats.norm(mean, spread**0.5)}).verdict == verdict


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        (lambda a, b, u, s: (b[GROUP], s), "out of bounds"),
        (lambda a, b, u, s: (b[GROUP % 4 + (X[:, 0] > 0)], s), "out of bounds"),
        (lambda a, b, u, s: (a, -s), "parameters of y"),
        (lambda a, b, u, s: (a, SE * FLAG), "parameters of y"),
    ],
)
def test_a_faulty_model_is_still_refused(parameters, words):
    with pytest.raises(ValueError, match=words):
        pb.sample(model_of(parameters), seed=1)


def test_special_functions_and_their_derivatives():
    with pm.Model() as model:
        x, y = pm.Flat("x"), pm.Flat("y")
        pm.Potential("f", pt.gammaln(x) + pt.softplus(y) + 2 * pt.softplus(-y))
    sizes = np.concatenate([np.geomspace(1e-100, 1e100, 41), np.arange(0.25, 20, 0.25)])
    xs = np.concatenate([sizes, -np.arange(0.15, 30, 0.7)])
    ys = np.resize([0, 1e-9, -0.5, 3, -40, 800], len(xs))
    value, slope, curve = log_density(model).derivatives(np.column_stack([xs, ys]), order=2)
    p, trigamma = special.expit(ys), special.zeta(2, np.where(xs > 0, xs, 1 - xs))
    trigamma = np.where(xs > 0, trigamma, (np.pi / np.sin(np.pi * xs)) ** 2 - trigamma)
    for found, expected in [
        (value, special.gammaln(xs) + np.logaddexp(0, ys) + 2 * np.logaddexp(0, -ys)),
        (slope, np.column_stack([special.digamma(xs), 3 * p - 2])),
        (curve[:, 0, 0], trigamma),
        (curve[:, 1, 1], 3 * p * (1 - p)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-13)
    assert np.isposinf(log_density(model).logp([[0, 0], [-3, 0], [np.inf, 0]])).all()
