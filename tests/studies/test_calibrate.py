import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from studies.simulated import RATE, N, assert_same_calibration, normal_model, normal_simulator

import partialbayes as pb
from partialbayes.studies.forward import Forward
from partialbayes.studies.refits import data_feeds


def calibrate(model, **options):
    return pb.calibrate(model, **{"seed": 1, "progress": False} | options)


@pytest.fixture(scope="module")
def right():
    quantities = {
        "residuals": lambda mu, y: y[:2] - mu[:, None],
        "<b>$x_$": lambda mu: mu > 0,
        "constant": lambda **values: 0 * values["mu"],
    }
    return calibrate(normal_model(), quantities=quantities)


def test_a_right_model_passes_with_ties_and_vectors(right):
    assert right.verdict == "pass", right
    assert list(right.table.index) == [
        *("precision", "mu", "log likelihood", "distance from estimate"),
        *("residuals[0]", "residuals[1]", "<b>$x_$", "constant"),
    ]
    assert np.abs(right.table.coverage - 0.95).max() < 4 * np.sqrt(0.95 * 0.05 / 1000)
    assert (right.histogram.sum("rank") == right.counts["ok"]).all()
    assert "<b>" not in right._repr_html_()


def test_plots_keep_labels_as_text_and_draw_the_ranks(right):
    figure = right.plot(most=8)
    figure.canvas.draw()
    titled = {axes.get_title(): axes for axes in figure.axes}
    assert len(figure.axes) == 16
    assert "<b>$x_$" in titled
    x, y = titled["mu"].lines[-1].get_data()
    below_half = right.histogram.sel(quantity="mu", rank=slice(0, 0.5)).sum() / right.counts["ok"]
    assert np.interp(0.5, x, y) == pytest.approx(below_half.item() - 0.5, abs=0.003)


FAULTS = {"ignores data": {"used": 0}, "half": {"used": N // 2}, "scale": {"rate": 1 / RATE}}


@pytest.mark.parametrize("as_model", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_fail(fault, as_model):
    simulator = normal_model() if as_model else normal_simulator
    found = calibrate(normal_model(**FAULTS[fault]), simulator=simulator)
    assert found.verdict == "fail"
    assert found.table.p_value.min() < 1e-10
    if fault == "scale":
        assert "precision sits" in found.headline()
        assert "too high" in found.headline()
    else:  # the parameters' own ranks cannot show it
        assert not found.table.failed[["mu", "precision"]].any()
        assert found.table.failed["distance from estimate"]
        assert found.table.failed["log likelihood"] == as_model


def test_a_model_that_forgets_to_observe_fails():
    with pm.Model() as model:
        pm.Normal("mu", 0.0, 5.0)
    found = calibrate(model, simulator=normal_simulator, replicates=100)
    assert found.verdict == "fail"
    assert not model.data_vars


def test_a_right_function_passes_and_may_return_one_dict():
    def flat(rng):
        truth, data = normal_simulator(rng)
        return truth | data | {"muu": 0}

    found = calibrate(normal_model(), simulator=flat, replicates=300)
    assert found.verdict == "pass", found
    assert "muu" in found.notes()[-1]


def test_what_the_simulator_leaves_out_is_said():
    def partial(rng):
        truth, data = normal_simulator(rng)
        return {"mu": truth["mu"]}, data

    found = calibrate(normal_model(), simulator=partial, replicates=20)
    assert list(found.table.index) == ["mu", "distance from estimate"]
    assert "precision, the log likelihood" in found.notes()[-1]
    assert found.verdict == "inconclusive"


def test_cores_and_chunks_change_nothing(tmp_path):
    one = calibrate(normal_model(), replicates=60, cores=1, store=tmp_path / "a")
    assert_same_calibration(one, calibrate(normal_model(), replicates=60, cores=3))
    calibrate(normal_model(), replicates=30, chunk=7, store=tmp_path / "b")
    rows = pd.read_parquet(tmp_path / "a")
    assert rows[:30].equals(pd.read_parquet(tmp_path / "b"))
    assert not one.table.equals(calibrate(normal_model(), replicates=60, seed=2).table)

    for row in rows[:5].to_dict(
        "records"
    ):  # the stored rank is that of the replayed, thinned draws
        trace = one.replay(row["seed"])
        draws, kept = trace.posterior["mu"].values[0], row["draws_kept"]
        stride = next(s for s in range(1, 100) if len(draws[::s]) == kept)
        assert (
            int(row["rank:mu"] * (kept + 1)) == (draws[::stride] < trace.truth["mu"].item()).sum()
        )
        assert kept <= az.ess(draws[None]) / 2 + 1


def test_failed_replicates_are_counted_and_replayed():
    def flaky(rng):
        truth, data = normal_simulator(rng)
        if truth["mu"] > 7:
            raise RuntimeError("too big")
        return truth, {"y": data["y"] * (np.nan if truth["mu"] < -9 else 1)}

    found = calibrate(normal_model(), simulator=flaky, replicates=200)
    assert found.verdict == "inconclusive"
    assert sum(found.counts.values()) == 200
    assert len(found.failures) == 200 - found.counts["ok"] > 10
    for row in found.failures[found.failures.status == "failed"].itertuples():
        with pytest.raises((RuntimeError, ValueError), match=r"too big|y must be finite") as error:
            found.replay(row.seed)
        assert str(error.value) in row.reason


def test_unconverged_fits_are_counted_and_replayed():
    found = calibrate(normal_model(), replicates=40, draws=100)
    assert found.counts["unconverged"] > 20
    assert found.verdict == "inconclusive"
    first = found.failures.iloc[0]
    assert found.replay(first.seed).posterior.attrs["problems"] == first.reason
    assert str(first.seed) in repr(found)


def test_a_flat_prior_and_a_potential_need_a_simulator():
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        mu, y = pm.Flat("mu", dims="side"), pm.Data("y", np.zeros(2))
        pm.Potential("prior", -0.5 * mu**2)
        pm.Potential("likelihood", -0.5 * (y - mu) ** 2)
        pm.Deterministic("zero", (mu - mu.mean()).sum())
    with pytest.raises(ValueError, match="flat prior on mu and the Potential prior and the Pot"):
        calibrate(model)

    with pm.Model() as meant:  # its y is not observed: the model's pm.Data says that it is data
        mu = pm.Normal("mu", shape=2)
        pm.Deterministic("zero", (mu - mu.mean()).sum())
        pm.Normal("y", mu)
    found = calibrate(model, simulator=meant, replicates=300)
    assert found.verdict == "pass", found
    assert list(found.table.index[:3]) == ["mu[left]", "mu[right]", "log likelihood"]


def test_a_right_covariance_model_passes():
    with pm.Model() as model:  # its correlations have a diagonal of 1, up to rounding
        sds = pm.LogNormal.dist(0, 0.5, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2.0, sd_dist=sds)
        pm.MvNormal("y", pm.Normal("mu", shape=2), chol=chol, observed=np.zeros((10, 2)))
    found = calibrate(model, replicates=200)
    assert "cov_corr[0, 1]" in found.table.index
    assert found.verdict == "pass", found


def test_a_transform_that_restricts_the_prior_is_refused():
    with pm.Model() as model:
        mu = pm.Normal("mu", [-1, 1], transform=pm.distributions.transforms.ordered)
        pm.Normal("y", mu, observed=np.zeros(2))
    with pytest.raises(ValueError, match="transform that restricts the prior on mu"):
        calibrate(model)


def test_a_likelihood_on_part_of_its_data_is_fed_the_whole():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("all", np.zeros(20))[:10])
    assert data_feeds(model, {"y": np.zeros(20)}, everywhere=False) == {"all": "y"}
    assert data_feeds(model, {"y": np.zeros(10)}, everywhere=True) == {"y": "y"}


def test_forward_draws_are_independent_and_leave_the_model_alone():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.HalfStudentT("b", 30, 1)
        k = pm.Categorical("k", [0.1, 0.2, 0.7])
        pm.Normal("y", a + 0 * b * k, observed=0.0)
    state = a.owner.inputs[0].get_value().bit_generator.state
    forward = Forward(model, {}, role="model", remedy="")
    rows = [forward(np.random.default_rng(seed)) for seed in range(2000)]
    found = pd.DataFrame([truth | data for truth, data in rows]).astype(float)
    limit = 4 / np.sqrt(len(found))
    assert abs(found.a.corr(found.y - found.a)) < limit
    assert abs(found.a.abs().corr(found.b)) < limit
    assert abs((found.k == 2).mean() - 0.7) < limit * np.sqrt(0.21)
    assert a.owner.inputs[0].get_value().bit_generator.state == state


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"replicates": 0}, "replicates"),
        ({"draws": 10}, "draws"),
        ({"draws": 10**9}, "limit"),
        ({"level": 95}, "level"),
        ({"client": "localhost"}, "client must be"),
        ({"simulator": 3}, "simulator must be"),
        ({"simulator": lambda rng: 1 / 0}, "simulator failed.*ZeroDivisionError"),
        ({"simulator": lambda rng: [1]}, "must return a dict"),
        ({"simulator": lambda rng: {"mu": 1}}, "gives no y"),
        ({"simulator": lambda rng: {"y": np.ones(N)}}, "no true value"),
        ({"simulator": lambda rng: {"mu": 1, "y": np.ones(3)}}, r"y with shape \(3,\)"),
        ({"simulator": lambda rng: {"mu": [1, 2], "y": np.ones(N)}}, "mu with shape"),
        ({"quantities": [abs]}, "quantities must be"),
        ({"quantities": {"q": lambda nu: nu}}, "asks for nu, but there are precision, mu, y"),
        ({"quantities": {"q": lambda mu: mu.sum()}}, "a value for each draw"),
        ({"quantities": {"q": lambda mu, y: mu - y}}, r"quantities\['q'\] failed"),
        ({"quantities": {"mu": lambda mu: mu}}, "already ranked"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        calibrate(normal_model(), **options)


def test_the_command(command, tmp_path, root):
    source = (root / "tests/studies/simulated.py").read_text()
    right, wrong = tmp_path / "right.py", tmp_path / "wrong.py"
    right.write_text(f"{source}\nmodel = normal_model\nquantities = {{'=1+1': lambda mu: mu**2}}")
    wrong.write_text(f"{source}\nmodel = lambda: normal_model(used=0)")
    options = ("--replicates", 120, "--seed", 1, "--json")
    found = command("calibrate", right, *options, "--out", tmp_path / "out")
    assert (found.status, found.json["verdict"], found.json["seed"]) == (0, "pass", 1)
    assert "'=1+1" in (tmp_path / "out/calibration.csv").read_text()
    assert {"failures.csv", "calibration.png"} < {p.name for p in (tmp_path / "out").iterdir()}
    assert command("calibrate", wrong, "--simulator", right, *options).status == 1
    wrong.write_text(f"{wrong.read_text()}\nsimulator = normal_simulator")
    assert command("calibrate", wrong, *options).status == 1
    assert command("calibrate", right, "--replicates", 10).status == 3
    found = command("calibrate", root / "models/meng_partial.py")
    assert found.status == 2
    assert "flat prior on beta" in found.err
