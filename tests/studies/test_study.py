import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import partialbayes as pb
from partialbayes.engine import Settings
from partialbayes.studies import Nuts
from partialbayes.suite import repeated

MENG = pb.BivariateNormal(rho=0.8, tau=0.3)
AT = {"truth": {"alpha": [0.0, 0.9], "beta": 1.0}, "n": 10, "target": "beta"}


def study(*arguments, **options):
    return pb.study(*arguments, **{"seed": 1, "progress": False} | options)


def normal(rng, n, mu):
    return rng.normal(mu, 1, n)


def z_interval(y):
    half = special.ndtri(0.9) / len(y) ** 0.5
    return y.mean(), y.mean() - half, y.mean() + half


@pytest.fixture(scope="module")
def shrunk():
    estimators = {"mean": z_interval, "$x_$": lambda y: y.mean() / 2}
    return study(normal, estimators, truth={"mu": [0, 0.5, 1, 2]}, n=[4, 16], replicates=2000)


def assert_within(curves, name, exact):
    assert (abs(curves[name] - exact) <= 4 * curves[f"{name}_mcse"] + 1e-12).all()


def test_measures_and_their_errors_match_theory(shrunk):
    mean, half = (shrunk.curves.isel(estimator=index) for index in range(2))
    mu, n = mean.mu, mean.n
    assert shrunk.curves.mse.dims == ("mu", "n", "estimator")
    for name, exact in {"bias": 0, "mse": 1 / n, "coverage": 0.8}.items():
        assert_within(mean, name, exact)
    assert_within(mean, "width", 2 * stats.norm.ppf(0.9) / np.sqrt(n))
    assert_within(half, "bias", -mu / 2)
    assert_within(half, "mse", (mu**2 + 1 / n) / 4)
    for name, sd in {"bias": n**-0.5, "mse": 2**0.5 / n, "coverage": 0.4}.items():
        np.testing.assert_allclose(mean[f"{name}_mcse"] / sd * 2000**0.5, 1, rtol=0.17)
    assert half.coverage.isnull().all()


def test_break_even_matches_theory(shrunk):
    found = shrunk.break_even("$x_$", "mean")
    assert list(found.n) == [4, 16]
    assert (abs(found.mu - np.sqrt(3 / found.n)) < 4 * found.mcse).all()
    assert (found.mcse < 0.03).all()
    assert shrunk.break_even("mean", "mean").empty


def test_plots_and_text(shrunk):
    assert len(shrunk.plot().axes) == 8
    figure = shrunk.plot(along="n", mu=1)
    figure.canvas.draw()
    assert [axes.get_xlabel() for axes in figure.axes] == ["sample size"] * 4
    assert len(shrunk.plot(mu=1, n=4).axes) == 4
    assert "2,000 simulated data sets in each of 8 cells" in repr(shrunk)
    with pytest.raises(ValueError, match="has no"):
        shrunk.plot(n=5)


@given(st.integers(2, 40), st.integers(1, 40), st.sampled_from([0.0, 1e9]))
def test_running_totals_match_a_direct_average(replicates, chunk, offset):
    seen = []

    def estimator(y):
        seen.append(y[0] + offset)
        return seen[-1]

    found = study(normal, estimator, truth={"mu": 0}, n=1, replicates=replicates, chunk=chunk)
    values, row = np.array(seen[-replicates:]), found.table.iloc[0]
    assert row.bias == pytest.approx(values.mean())
    assert row.mse == pytest.approx((values**2).mean())
    assert row.bias_mcse == pytest.approx(stats.sem(values), rel=1e-4)


def test_every_form_of_answer_is_read():
    def interval(y):
        return y.mean(), *stats.norm(y.mean(), 0.5).interval(0.8)

    names = ["estimate", "lower", "upper"]
    forms = {
        "in place": lambda y: (interval(y), y.fill(0))[0],
        "list": lambda y: list(interval(y)),
        "distribution": lambda y: stats.norm(y.mean(), 0.5),
        "by name": lambda y: {"mu": interval(y)},
        "series": lambda y: pd.Series({"a": 0, "mu": interval(y), "b": 1}),
        "row": lambda y: pd.Series(interval(y), names),
        "posterior": pb.NormalMean(sigma=1, mu0=0, sigma0=np.inf).posterior,
    }
    found = study(normal, forms, truth={"mu": 1}, n=4, level=0.8, replicates=20).table
    np.testing.assert_allclose(found, found.iloc[[0] * len(forms)], atol=1e-12)


def test_a_simulator_may_give_the_truth_and_vectors_may_vary():
    def simulator(rng, means):
        return {"total": means.sum()}, rng.normal(means, 1e-9)

    found = study(simulator, np.sum, truth={"means": [[1, 2], [3, 4]]}, target="total")
    assert (found.curves.mse < 1e-16).all()
    assert found.replay(1, means=1).truth == 7


def test_failures_are_counted_and_replayed():
    def fragile(y, seed):
        assert np.random.default_rng(seed).normal() != y[0]  # its own stream, not the data's
        return 1 / int(y[0] < 1) if y[0] > -1 else np.nan

    found = study(normal, {"a": np.mean, "b": fragile}, truth={"mu": [0, 1]}, n=1, replicates=300)
    assert found.curves.failed.sel(estimator="a").sum() == 0
    assert len(found.failures) == found.curves.failed.sum() > 100
    assert list(found.curves.bias.sel(estimator="b")) == [1, 0]
    for row in found.failures.itertuples():
        again = found.replay(row.seed, mu=row.mu)
        assert abs(again.data[0]) > 1
        assert isinstance(again.results["b"], ZeroDivisionError) == ("ZeroDiv" in row.reason)
    assert "leave out the failures" in repr(found)
    with pytest.raises(ValueError, match="mu must be one of 0, 1"):
        found.replay(1)


def test_nuts_agrees_with_the_closed_form_on_the_same_data():
    estimators = {
        "exact": MENG.posterior,
        "built": Nuts(MENG.model),
        "given": MENG.model(np.zeros((10, 2))),
        "short": Nuts(MENG.model, summary="median", draws=60),
    }
    found = study(MENG, estimators, **AT, replicates=100)
    exact, built, given, short = (found.curves.sel(estimator=e, drop=True) for e in estimators)
    assert built.equals(given)
    assert_within(found.difference("built", "exact"), "mse", 0)
    assert_within(built, "width", exact.width)
    assert (short.unconverged > 50).all()
    assert (short.failed == 0).all()
    row = found.failures.iloc[-1]
    trace = found.replay(row.seed, alpha=row.alpha).results["short"]
    assert trace.posterior.attrs["problems"] == row.reason


def test_a_cut_and_a_partial_fit_agree_with_their_closed_forms():
    full = replace(MENG, zeta=0.5)
    split = {"nuisance": ["alpha"], "trusted": ["x"], "progress": False}
    estimators = {
        "cut": lambda pairs, seed: pb.cut(full.model(pairs), seed=seed, **split),
        "partial": lambda pairs, seed: pb.partial(full.model(pairs), seed=seed, **split),
        "exact cut": full.sequential,
        "exact partial": full.partial,
    }
    found = study(
        full, estimators, truth={"alpha": 0.5, "beta": 1}, n=10, target="beta", replicates=3
    )
    assert found.failures.empty
    sampled, exact = found.table.iloc[:2], found.table.iloc[2:]
    mcse = 0.26 / np.sqrt(3 * 1000)  # the posterior sd, with a quarter of the draws effective
    np.testing.assert_allclose(sampled.bias, exact.bias, atol=4 * mcse)
    np.testing.assert_allclose(sampled.width, exact.width, atol=4 * 4 * mcse)


def test_a_model_simulates_with_some_truths_fixed_and_the_rest_from_its_prior():
    def partial(data):
        return data["z"].mean() - 0.8 * (1 - 10 / (10 + 1 / 0.09)) * data["x"].mean()

    model = MENG.model(np.zeros((10, 2)))
    found = study(model, partial, truth={"beta": [0, 5]}, replicates=1000)
    assert_within(found.curves, "mse", 0.0663158)  # the Bayes risk is the posterior variance
    with pytest.raises(ValueError, match="flat prior on beta"):
        study(model, partial, truth={"alpha": 0})


def test_data_in_a_container_are_replaced_wherever_the_model_uses_them():
    def build(pairs):
        with pm.Model() as model:
            alpha, beta, x = pm.Normal("alpha", 0, 0.3), pm.Flat("beta"), pm.Data("xs", pairs[:, 0])
            pm.Normal("x", alpha, observed=x)
            pm.Normal("z", beta + 0.8 * (x - alpha), 0.6, observed=pairs[:, 1])
        return model

    estimators = {"exact": MENG.posterior, "built": Nuts(build), "given": build(np.ones((10, 2)))}
    bias = study(MENG, estimators, **AT, replicates=10).curves.bias
    assert abs(bias - bias.sel(estimator="exact")).max() < 4 * 0.26 / np.sqrt(10 * 250)


def test_a_simulator_may_reuse_its_buffer():
    buffer = np.empty(3)

    def reusing(rng, mu):
        return rng.standard_normal(out=buffer)

    assert_within(study(reusing, np.mean, truth={"mu": 0}).curves, "mse", 1 / 3)


def test_a_model_that_looks_at_its_data_is_refused():
    def peeking(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", y.mean()), observed=y)
        return model

    def centring(y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu"), observed=y - y.mean())
        return model

    for build in (peeking, centring):
        with pytest.raises(ValueError, match="only as observed values"):
            study(normal, Nuts(build), truth={"mu": 0}, n=3)
    with pytest.raises(ValueError, match="n varies"):
        study(normal, peeking(np.ones(3)), truth={"mu": 0}, n=[3, 4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": {"mu": [0, np.nan]}}, r"truth\['mu'\] must be finite"),
        ({"truth": {"mu": [1, 1]}}, "must all differ"),
        ({"truth": {"mu": 0, "bias": 1}}, "cannot have the name 'bias'"),
        ({"truth": {"mu": 0, "sd": 1}}, "target must name"),
        ({"truth": {"nu": 0}}, "simulator failed.*TypeError"),
        ({"target": "nu"}, "nu, is not among mu"),
        ({"n": [2, 0]}, "n must be positive"),
        ({"n": 2.5}, "n must be whole"),
        ({"truth": {"mu": range(1000)}, "n": range(1, 1000)}, "over the limit"),
        ({"estimators": {}}, "one or more"),
        ({"estimators": {"a": 3}}, r"estimators\['a'\] must be a function"),
        ({"estimators": lambda y: y[:2]}, "it must return an estimate"),
        ({"estimators": lambda y: (0, 1, -1)}, "not an interval"),
        ({"simulator": "normal"}, "simulator must be"),
    ],
)
def test_bad_input_is_refused(options, message):
    usual = {"simulator": normal, "estimators": np.mean, "truth": {"mu": 0}, "n": 5}
    with pytest.raises(ValueError, match=message):
        study(**usual | options)


def test_closed_forms_import_no_sampler():
    script = (
        "import sys, partialbayes as pb\n"
        "pb.study(lambda rng, mu: rng.normal(mu), float, truth={'mu': 0}, replicates=5).table\n"
        "assert not {'pymc', 'jax', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_suites_case_passes_and_fails_a_wrong_prior():
    settings = Settings.checked(seed=1, progress=False)
    found = repeated.CASES[0].judge(settings, 3e-4)
    assert found.verdict == "pass", found
    assert found.plot().axes
    wrong = replace(MENG, tau=0.5).model(np.zeros((10, 2)))
    assert repeated.recover(wrong, settings, 3e-4).verdict == "fail"


def test_the_suites_exact_curve_is_the_closed_forms_risk():
    nodes, weights = np.polynomial.hermite_e.hermegauss(3)
    factor = np.linalg.cholesky(np.array([[1, 0.8], [0.8, 1]]) / 10)

    def risk(alpha):
        means = [[alpha, 0] + factor @ [a, b] for a in nodes for b in nodes]
        errors = np.array([MENG.posterior([mean] * 10).mean[1] for mean in means])
        return np.outer(weights, weights).ravel() @ errors**2 / (2 * np.pi)

    assert repeated.exact_mse(0.7) == pytest.approx(risk(0.7))
    assert risk(repeated.BREAK_EVEN) == pytest.approx(1 / 10)


def test_a_column_of_truths_and_a_new_style_distribution_read_as_the_usual_ones():
    def run(truths, normal):
        def estimator(y):
            return normal(y.mean(), 0.5)

        options = {"truth": {"mu": truths}, "replicates": 20, "seed": 1, "progress": False}
        return pb.study(lambda rng, mu: rng.normal(mu, 1, 4), estimator, **options).table

    found = run(np.array([[0.5], [3.0]]), lambda mu, sigma: stats.Normal(mu=mu, sigma=sigma))
    pd.testing.assert_frame_equal(found, run([0.5, 3.0], stats.norm))
