import numpy as np
import pymc as pm
import pytest
from scipy import stats

import partialbayes as pb
from partialbayes.core.traces import load_trace

SHAPE = (4, 10_000)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_a_regression_on_uncentred_years_gets_its_normal_posterior(rng):
    design = np.column_stack([np.ones(70), np.arange(1950.0, 2020), rng.normal(size=(70, 28))])
    y = rng.normal(size=70)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=30), 1, observed=y)
        pm.LogNormal("scale", 1, 2)
    inverse = np.linalg.pinv(design)
    b = (y + rng.normal(size=(4, 2000, 70))) @ inverse.T
    draws = {"b": b, "scale": rng.lognormal(1, 2, b.shape[:2])}

    result = pb.check(model, trace=draws, seed=1)
    assert (result.method, result.verdict) == ("normal", "pass")
    assert result.exact["b"].mean() == pytest.approx(inverse @ y, rel=1e-6)
    assert result.exact["b"].std() == pytest.approx(np.linalg.norm(inverse, axis=1), rel=1e-6)
    assert result.exact["scale"].pdf(2.0) == pytest.approx(stats.lognorm.pdf(2, 2, 0, np.e), 1e-4)
    b[..., 1] = b[::-1, :, 1]
    assert "dependence is wrong" in pb.check(model, trace=draws, seed=1).headline()


def test_a_nearly_normal_posterior_in_many_dimensions_points_to_calibration():
    with pm.Model() as model:
        pm.StudentT("x", nu=1e6, shape=4)
    result = pb.check(model, seed=1)
    assert (result.method, result.verdict, result.trace) == (None, "inconclusive", None)
    assert "pb.calibrate" in repr(result)
    assert result.to_dict()["verdict"] == "inconclusive"
    with pytest.raises(ValueError, match="nothing to plot"):
        result.plot()


def test_draws_that_miss_a_funnels_neck_fail(rng):
    with pm.Model() as model:
        v = pm.Normal("v", 0, 3)
        pm.Normal("x", 0, pm.math.exp(v / 2))

    def judge(v, scale):
        return pb.check(model, trace={"v": v, "x": rng.normal(0, np.exp(scale / 2))}, seed=1)

    v = rng.normal(0, 3, SHAPE)
    assert judge(v, v).verdict == "pass"
    assert "dependence is wrong" in judge(v, v[::-1]).headline()
    v = stats.truncnorm.rvs(-2.4, np.inf, 0, 3, SHAPE, random_state=rng)  # 0.8% of the mass
    assert "below the exact 1% point" in judge(v, v).headline()


def test_a_centred_hierarchy_with_no_mode_is_integrated(rng):
    with pm.Model() as model:
        pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2))
    mu, tau = rng.normal(0, 5, SHAPE), np.abs(rng.normal(0, 2, SHAPE))
    result = pb.check(model, trace={"mu": mu, "tau": tau, "theta": rng.normal(mu, tau)}, seed=1)
    assert (result.method, result.verdict) == ("quadrature", "pass")
    assert result.exact["theta"].std() == pytest.approx(np.hypot(5, 2), rel=1e-3)


@pytest.mark.parametrize(
    ("weight", "far", "sd"), [(0.5, 10, 1), (0.03, 40, 1), (0.1, 500, 0.01), (0.5, 0, 1e-3)]
)
def test_draws_from_one_mode_of_a_mixture_fail(rng, weight, far, sd):
    with pm.Model() as model:
        pm.NormalMixture("x", [1 - weight, weight], np.array([0.0, far]), np.array([1.0, sd]))
    near = rng.normal(size=SHAPE)
    both = np.where(rng.random(SHAPE) < weight, rng.normal(far, sd, SHAPE), near)
    assert pb.check(model, trace={"x": both}, seed=1).verdict == "pass"
    assert pb.check(model, trace={"x": near}, seed=1).verdict == "fail"


def test_a_mode_that_only_the_likelihood_has_is_found_under_a_flat_prior(rng):
    with pm.Model() as model:
        x = pm.Flat("x", shape=2, initval=[1.0, 1.0])
        modes = [-2 * pm.math.sum((x - np.array(c)) ** 2) for c in ([1.0, 2], [-30.0, 17])]
        pm.Potential("likelihood", pm.math.logaddexp(*modes))
    result = pb.check(model, trace={"x": rng.normal([1, 2], 0.5, (*SHAPE, 2))}, seed=1)
    assert result.verdict == "fail"
    assert result.exact["x"].mean() == pytest.approx([-14.5, 9.5], abs=0.05)


def test_a_simplex_is_judged_unconstrained(rng):
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[5, 5, 0])
    p = rng.dirichlet([6, 6, 1], SHAPE)
    result = pb.check(model, trace={"p": p}, seed=1)
    assert result.verdict == "pass"
    assert "unconstrained" in repr(result)
    for wrong in (rng.dirichlet([6, 6, 1.2], SHAPE), 2 * p):
        assert pb.check(model, trace={"p": wrong}, seed=1).verdict == "fail"


def test_bounds_and_walls(rng):
    with pm.Model() as model:
        pm.TruncatedNormal("below", 0, 1, upper=1.0)
        share = pm.Uniform("share", 2, 6)
        pm.Potential("wall", pm.math.switch(share < 5, 0, -np.inf))
    below = stats.truncnorm(-np.inf, 1)
    draws = {"below": below.rvs(SHAPE, random_state=rng), "share": rng.uniform(2, 5, SHAPE)}
    result = pb.check(model, trace=draws, seed=1)
    assert result.verdict == "pass"
    assert result.exact["below"].ppf([0.1, 0.8]) == pytest.approx(below.ppf([0.1, 0.8]), abs=1e-3)
    draws["share"][0, 1] = 5.5
    assert "density is zero" in pb.check(model, trace=draws, seed=1).headline()
    with pytest.raises(ValueError, match="no draws of the model's share"):
        pb.check(model, trace={"below": draws["below"]})
    with pytest.raises(ValueError, match="shape"):
        pb.check(model, trace=draws | {"share": draws["share"][..., None]})


@pytest.mark.parametrize(("error", "verdict"), [(0.0, "fail"), (0.05, "inconclusive")])
def test_the_exact_answers_own_error_counts_in_the_verdict(rng, error, verdict):
    exact = type("Rough", (dict,), {"score_error": error})(x=stats.norm())
    assert pb.compare({"x": rng.normal(0.08, 1, SHAPE)}, exact).verdict == verdict


def test_the_command_samples_or_reads_draws(command, root, tmp_path):
    file = root / "models" / "normal_gamma.py"
    done = command("check", file, "--seed", 1, "--json", "--out", tmp_path / "out")
    assert (done.status, done.json["verdict"], done.json["method"]) == (0, "pass", "quadrature")
    assert {"check.csv", "check.png"} <= {path.name for path in (tmp_path / "out").iterdir()}

    prior = pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005)
    exact = prior.posterior(pb.datasets.midge["length"])
    for row in done.json["moments"]:
        marginal = exact[row["variable"]]
        assert (row["exact"], row["exact_sd"]) == pytest.approx(
            (marginal.mean(), marginal.std()), rel=1e-3
        )
    twice = exact.update(pb.datasets.midge["length"])
    for status, trace in ((1, twice.sample(seed=1)), (3, exact.sample(draws=50, seed=1))):
        load_trace(trace).to_netcdf(tmp_path / f"{status}.nc", engine="h5netcdf")
        assert command("check", file, "--trace", tmp_path / f"{status}.nc").status == status
    assert command("check", file, "--trace", tmp_path / "absent.nc").status == 2
