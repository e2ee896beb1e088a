import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.compile.ops import wrap_py
from scipy import stats
from scipy.signal import lfilter
from threadpoolctl import threadpool_info, threadpool_limits

import partialbayes as pb
from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.summaries import summary_table
from partialbayes.engine import whitening
from partialbayes.engine.health import Health
from partialbayes.engine.workers import threads

Y = np.random.default_rng(0).normal(size=(9, 6))


def reference_model(y=Y[0]):
    """A flat prior on the mean and on the log sd, so that the posterior is in any textbook."""
    with pm.Model(coords={"patient": list("abcdef")}) as model:
        weight = pm.Data("weight", np.ones(6), dims="patient")
        mu, log_sd = pm.Flat("mu"), pm.Flat("log_sd")
        pm.Deterministic("sigma2", pt.exp(2 * log_sd))
        pm.Normal("y", mu * weight, pt.exp(log_sd), observed=y, dims="patient")
    return model


def textbook(y):
    return {
        "mu": stats.t(5, y.mean(), stats.sem(y)),
        "sigma2": stats.invgamma(5 / 2, scale=5 * y.var(ddof=1) / 2),
    }


@pytest.fixture(scope="module")
def trace():
    return pb.sample(reference_model(), seed=1)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (1e9, 1), (0, 1e-6), (-1e4, 1e8)])
def test_right_in_any_units(shift, scale):
    y = shift + scale * Y[0]
    trace = pb.sample(reference_model(y), seed=2)
    assert pb.compare(trace, textbook(y)).verdict == "pass"
    assert pb.compare(trace, textbook(y + 0.1 * scale)).verdict == "fail"


def test_result_is_labelled_and_works_with_arviz(trace, tmp_path):
    assert set(trace.children) == {"posterior", "sample_stats", "observed_data", "constant_data"}
    assert trace.observed_data["y"].sel(patient="b") == Y[0, 1]
    theirs = az.summary(trace, round_to="none", ci_prob=0.95)
    ours = summary_table(trace.posterior.to_dataset()).loc[theirs.index]
    np.testing.assert_allclose(
        ours[["mean", "sd", "lower", "upper", "mcse", "r_hat", "ess_bulk"]],
        theirs[["mean", "sd", "eti95_lb", "eti95_ub", "mcse_mean", "r_hat", "ess_bulk"]],
    )
    assert trace.posterior.attrs["problems"] == ""
    az.plot_energy(trace)
    az.plot_trace(trace)
    trace.to_netcdf(tmp_path / "trace.nc")
    xr.testing.assert_identical(az.from_netcdf(tmp_path / "trace.nc").load(), trace)


def test_lp_is_the_models_log_density(trace):
    draw = trace.posterior.isel(chain=1, draw=7)
    expected = stats.norm(draw["mu"], np.exp(draw["log_sd"])).logpdf(Y[0]).sum()
    assert trace.sample_stats["lp"][1, 7] == pytest.approx(expected)


def test_same_seed_same_draws_on_any_cores(trace):
    for cores in (1, 3):
        again = pb.sample(reference_model(), seed=1, cores=cores)
        xr.testing.assert_equal(again, trace)
    assert not np.array_equal(*trace.posterior["mu"][:2])
    other = pb.sample(reference_model(), seed=2**100)
    assert not np.array_equal(other.posterior["mu"], trace.posterior["mu"])


def test_many_data_sets_each_get_their_own_posterior(tmp_path):
    ys = Y * 10.0 ** np.arange(-4, 5)[:, None]
    options = {"data": {"y": ys}, "draws": 5000, "chains": 2, "seed": 3}
    many = pb.sample_many(reference_model(), **options)
    assert many.posterior["mu"].dims == ("chain", "draw", "dataset")
    assert many.observed_data["y"].dims == ("dataset", "patient")
    assert many.diagnostics["converged"].all()
    for index, y in enumerate(ys):
        draws = many.posterior.to_dataset().isel(dataset=index)
        assert pb.compare(draws, textbook(y), false_alarm=2e-4).verdict == "pass"
    xr.testing.assert_equal(pb.sample_many(reference_model(), cores=1, **options), many)
    first = pb.sample_many(reference_model(), **options | {"data": {"y": ys[:1]}})
    np.testing.assert_array_equal(first.posterior["mu"], many.posterior["mu"][..., :1])
    many.to_netcdf(tmp_path / "many.nc")
    xr.testing.assert_identical(xr.open_datatree(tmp_path / "many.nc").load(), many)


def test_one_bad_fit_among_many_is_counted():
    weights = np.array([np.ones(6), np.zeros(6)])  # with no weight, mu is not identified
    with pytest.warns(pb.SamplingWarning, match="1 of 2 fits did not converge"):
        many = pb.sample_many(reference_model(), data={"weight": weights}, seed=1)
    assert many.diagnostics["converged"].values.tolist() == [True, False]
    assert many.constant_data["weight"].dims == ("dataset", "patient")


def test_many_correlated_unknowns_on_unequal_scales():
    size = 80
    sds = np.logspace(-3, 3, size)
    with pm.Model() as model:
        x = pm.Normal("x", 0, sds, shape=size)
        pm.Normal("total", (x / sds).sum(), 0.1, observed=8.0)
    trace = pb.sample(model, draws=2500, seed=1)
    total = size + 0.1**2
    exact = {"x": stats.norm(8 / total * sds, np.sqrt(1 - 1 / total) * sds)}
    assert pb.compare(trace, exact).verdict == "pass"
    assert trace.sample_stats["n_steps"].mean() < 32  # a diagonal metric needs hundreds


def test_a_large_hierarchy_is_right_and_the_same_on_any_cores():
    groups, size = 600, 10
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(1, 0.5, (groups, 1)), size=(groups, size))
    with pm.Model() as model:
        theta = pm.Deterministic("theta", pm.Flat("mu") + 0.5 * pm.Normal("z", shape=groups))
        pm.Normal("y", theta[np.repeat(np.arange(groups), size)], 1.0, observed=y.ravel())
    spread, shrink = 0.5**2 + 1 / size, 1 / (1 + size * 0.5**2)
    variance = (1 - shrink) / size + shrink**2 * spread / groups
    exact = {
        "mu": stats.norm(y.mean(), np.sqrt(spread / groups)),
        "theta": stats.norm(shrink * y.mean() + (1 - shrink) * y.mean(axis=1), np.sqrt(variance)),
    }
    trace = pb.sample(model, draws=1000, seed=1)
    assert pb.compare(trace, exact).verdict == "pass"
    assert (
        pb.compare(trace, {"mu": stats.norm(y.mean(), (groups * size) ** -0.5)}).verdict == "fail"
    )
    xr.testing.assert_equal(pb.sample(model, draws=1000, seed=1, cores=1), trace)


def test_a_few_draws_find_one_stiff_direction_among_a_thousand():
    rng, size, count = np.random.default_rng(0), 1000, 100
    sds, direction = np.logspace(-2, 2, size), np.full(size, size**-0.5)
    z = rng.normal(size=(1, count, size))
    along = (z @ direction)[..., None] * direction
    draws, gradients = (z - 0.9 * along) * sds, -(z + 9 * along) / sds
    found = whitening.diagonal(np.zeros((1, size)), np.ones((1, size))).refitted(draws, gradients)
    root = found.offsets(np.eye(size)[None])[0] / sds
    errors = np.linalg.svd(root + 9 * np.outer(root @ direction, direction), compute_uv=False)
    assert errors.max() / errors.min() < 2  # of 10 with the best diagonal map


def test_chance_r_hats_among_many_variables_raise_no_alarm():
    draws = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(1, 4, 1000, 3000)), 2)
    diverging = np.zeros((1, 4, 1000), bool)
    health = Health.of([draws], diverging)
    assert health.r_hat > 1.01
    assert health.problems(4, 1000) == []
    draws[0, 0, :, 1234] += 0.6
    assert "R-hat" in Health.of([draws], diverging).problems(4, 1000)[0]


def test_the_users_blas_threads_come_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(3):
        first, second = threads(2), threads(2)
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)  # jobs in two threads may end in either order
        assert counts() == {1}
        second.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
        assert counts() == {3}


def schools(centred):
    data = pb.datasets.eight_schools
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, data["se"], observed=data["effect"])
    return model


def test_eight_schools_reference(outside_data):
    reference = outside_data("eight_schools_noncentered_reference.csv")
    posterior = pb.sample(schools(centred=False), seed=1).posterior
    named = {f"theta[{j + 1}]": posterior["theta"][..., j] for j in range(8)}
    for row in reference.itertuples():
        draws = named.get(row[1], posterior.get(row[1])).values
        error = np.hypot(mcse_mean(draws), row.sd / np.sqrt(10_000))  # its draws are thinned
        assert abs(draws.mean() - row.mean) < 4 * error < row.sd / 10


def test_a_funnel_says_so():
    with pytest.warns(pb.SamplingWarning, match="diverged") as caught:
        trace = pb.sample(schools(centred=True), draws=2000, seed=1, target_accept=0.8)
    assert caught[0].filename == __file__
    assert trace.posterior.attrs["divergences"] == trace.sample_stats["diverging"].sum() > 0


def test_chains_in_different_modes_say_so():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x") ** 2, 0.01, observed=1.0)
    with pytest.warns(pb.SamplingWarning, match="chains disagree"):
        pb.sample(model, draws=500, chains=2, seed=1)
    with pytest.warns(pb.SamplingWarning, match="several modes"):
        pb.sample(model, chains=1, seed=1)


@pytest.mark.parametrize(("draws", "words"), [(40, "effective sample size"), (2, "too few")])
def test_a_short_run_says_so(draws, words):
    with pytest.warns(pb.SamplingWarning, match=words):
        pb.sample(reference_model(), draws=draws, tune=50, seed=1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"draws": 0}, "draws must be at least 1"),
        ({"chains": 1.5}, "chains must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"sampler": "gibbs"}, "sampler must be one of"),
        ({"target_accept": 1}, "target_accept must be below 1"),
        ({"draws": 10**9, "chains": 1000}, "over the limit of"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        pb.sample(reference_model(), **options)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"Y": Y}, "observed variables and pm.Data are y, weight"),
        ({"y": Y[0]}, "first axis of data sets"),
        ({"y": Y * np.nan}, r"data\['y'\] must be finite"),
        ({"y": Y, "weight": Y[:2]}, "equally many"),
        ({}, "data must map"),
    ],
)
def test_bad_stacks(data, words):
    with pytest.raises(ValueError, match=words):
        pb.sample_many(reference_model(), data=data)


def counts_model(counts=(1, 2), index=(0, 1)):
    with pm.Model() as model:
        rate = pm.Exponential("rate", 1, shape=2)
        pm.Poisson("y", rate[pm.Data("index", np.array(index))], observed=np.array(counts))
    return model


def test_data_the_model_cannot_have_produced():
    with pytest.raises(ValueError, match=r"not finite .* of y"):
        pb.sample(counts_model(counts=(1, -2)))
    with pytest.raises(ValueError, match="out of bounds"):  # JAX alone would clamp the index
        pb.sample(counts_model(index=(1, 2)))
    with pytest.raises(ValueError, match="whole numbers"):
        pb.sample_many(counts_model(), data={"y": [[1, 2.5]]})


def test_models_it_cannot_run_say_what_to_use():
    with pm.Model() as model:
        pm.Poisson("k", 3)
    with pytest.raises(ValueError, match=r"discrete unknowns k.*pm\.sample"):
        pb.sample(model)
    with pm.Model() as model:
        black_box = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(np.sin)
        pm.Normal("y", black_box(pm.Normal("x")), observed=1.0)
    with pytest.raises(ValueError, match=r'JAX cannot run this model.*sampler="pymc"'):
        pb.sample(model)
    with pytest.raises(ValueError, match=r"must be a pm\.Model"):
        pb.sample(reference_model)


def test_no_fit_among_many_settles_in_a_mode_without_mass():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 10)
        pm.Normal("y", pt.stack([(x - 0.5) ** 2, x]), [0.01, 0.1], observed=np.array([1, 1.5]))
    # Three starts in four climb to x = -0.5, which has exp(-200) of the mass at x = 1.5.
    many = pb.sample_many(model, data={"y": np.tile([1, 1.5], (40, 1))}, seed=1)
    assert np.abs(many.posterior["x"] - 1.5).max() < 0.05
