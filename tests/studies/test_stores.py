import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri
from studies.simulated import assert_same_calibration, normal_model, normal_simulator

import partialbayes as pb


def normal(rng, n, mu):
    return rng.normal(mu, 1, n)


def study(store, **options):
    usual = {"simulator": normal, "estimators": np.mean, "truth": {"mu": [0, 1]}, "n": 3}
    sizes = {"replicates": 40, "chunk": 10, "seed": 1, "progress": False}
    return pb.study(store=store, **usual | sizes | options)


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


STALLING = """
import os, sys, time
import partialbayes as pb
from studies.simulated import normal_model, normal_simulator

def simulator(rng):
    if os.path.exists(os.environ["STALL"]):
        time.sleep(600)
    return normal_simulator(rng)

def run(store):
    options = {"replicates": 100, "chunk": 20, "seed": 1, "progress": False}
    return pb.calibrate(normal_model(), simulator=simulator, store=store, **options)

if __name__ == "__main__":
    run(sys.argv[1])
"""


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_a_stopped_process_resumes_to_the_unbroken_result(stop, tmp_path, root, monkeypatch):
    store, script = tmp_path / "store", {"__name__": "script"}
    monkeypatch.setenv("STALL", str(tmp_path / "never"))
    exec(STALLING, script)
    unbroken = script["run"](None)

    second = store / "chunk-000000001.parquet"
    environment = os.environ | {"STALL": str(second), "PYTHONPATH": str(root / "tests")}
    with subprocess.Popen([sys.executable, "-c", STALLING, store], env=environment) as process:
        try:
            while not second.exists() and process.poll() is None:
                time.sleep(0.02)
            process.send_signal(getattr(signal, stop))
            assert process.wait(60) == -getattr(signal, stop)
        finally:
            process.kill()
    before = contents(store)
    assert len(pd.read_parquet(store)) == 40
    assert_same_calibration(script["run"](store), unbroken)
    assert before.items() < contents(store).items()


def test_the_store_is_plain_parquet_with_a_version(tmp_path):
    found = study(tmp_path)
    assert json.loads((tmp_path / "_manifest.json").read_text())["format_version"] == 1
    rows = pd.read_parquet(tmp_path)
    errors = (rows.estimate - rows.truth).groupby(rows.mu)
    np.testing.assert_allclose(errors.mean(), found.table.bias)
    np.testing.assert_allclose(errors.sem(), found.table.bias_mcse)


def test_a_finished_store_is_read_and_lends_its_seed(tmp_path):
    first, before = study(tmp_path, seed=None), contents(tmp_path)
    assert study(tmp_path, seed=None, cores=1).curves.identical(first.curves)
    assert contents(tmp_path) == before


def test_damaged_and_half_written_chunks_are_computed_again(tmp_path):
    first = study(tmp_path)
    cut, flipped, gone = sorted(tmp_path.glob("chunk*"))[:3]
    cut.write_bytes(cut.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[content.index(pd.read_parquet(flipped).estimate[0].tobytes()) + 6] ^= 1
    flipped.write_bytes(content)
    gone.rename(tmp_path / f".partial-0-{gone.name}")
    assert study(tmp_path).curves.identical(first.curves)


def pretest(threshold):
    return lambda y: y.mean() * (y.mean() < threshold)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"seed": 2}, "seed"),
        ({"replicates": 50}, "replicates"),
        ({"level": 0.9}, "level"),
        ({"n": 4}, "fixed values"),
        ({"truth": {"mu": [0, 2]}}, "grid"),
        ({"estimators": np.median}, "estimators"),
        ({"estimators": pretest(8.0)}, "estimators"),  # it differs only on rare data
        ({"simulator": lambda rng, n, mu: rng.normal(mu, 2, n)}, "simulator"),
    ],
)
def test_another_study_is_refused(options, named, tmp_path):
    study(tmp_path, estimators=pretest(9.0))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=f"differs in .*{named}"):
        study(tmp_path, **{"estimators": pretest(9.0)} | options)
    assert contents(tmp_path) == before


def test_another_calibration_is_refused(tmp_path):
    usual = {"model": normal_model(), "replicates": 10, "progress": False, "store": tmp_path}
    usual["simulator"] = normal_model()
    first, before = pb.calibrate(**usual), contents(tmp_path)
    assert_same_calibration(pb.calibrate(**usual | {"model": normal_model()}), first)
    for named, options in {
        "model": {"model": normal_model(rate=2 + 1e-12)},
        "simulator": {"simulator": normal_model(rate=2.5)},
        "draws": {"draws": 500},
        "quantities": {"quantities": {"q": lambda mu: mu**2}},
    }.items():
        with pytest.raises(ValueError, match=f"differs in {named}:"):
            pb.calibrate(**usual | options)
    with pytest.raises(ValueError, match="not made by study"):
        study(tmp_path)
    assert contents(tmp_path) == before


def first_calibration(store, rate=2.0):
    options = {"replicates": 4, "chunk": 2, "draws": 1000, "seed": 1, "progress": False}
    return pb.calibrate(normal_model(rate), simulator=normal_simulator, store=store, **options)


def first_study(store, rho=0.8):
    meng = pb.BivariateNormal(rho=0.8, tau=0.3)
    estimators = {
        "exact": pb.BivariateNormal(rho=rho, tau=0.3).posterior,
        "nuts": pb.studies.Nuts(meng.model, draws=1000),
    }
    at = {"truth": {"alpha": [0, 1], "beta": 0}, "n": 10, "target": "beta", "replicates": 3}
    return study(store, simulator=meng, estimators=estimators, **at)


def test_stores_from_the_first_release_open_whole(tmp_path, root):
    """Never remake these files: they stand for what users have stored."""
    old = shutil.copytree(root / "tests/studies/format-1", tmp_path / "old")
    calibrated, studied = old / "calibrate", old / "study"
    before = contents(calibrated), contents(studied)
    ranks, rows = pd.read_parquet(calibrated)["rank:mu"], pd.read_parquet(studied)
    assert first_calibration(calibrated).table["shift"]["mu"] == pytest.approx(-ndtri(ranks).mean())
    expected = rows.groupby(["alpha", "estimator"]).estimate.mean()
    np.testing.assert_allclose(first_study(studied).table.bias, expected)
    with pytest.raises(ValueError, match="differs in model:"):
        first_calibration(calibrated, rate=2.1)
    with pytest.raises(ValueError, match="differs in estimators:"):
        first_study(studied, rho=0.7)
    assert (contents(calibrated), contents(studied)) == before
    (calibrated / "chunk-000000001.parquet").unlink()
    assert first_calibration(calibrated).counts["ok"] == 4


def test_foreign_folders_chunks_and_versions_are_refused(tmp_path):
    mine, other = tmp_path / "mine", tmp_path / "other"
    study(mine), study(other, seed=2)
    manifest = mine / "_manifest.json"
    for store, message in {tmp_path: "holds other files", manifest: "is a file", 3: "path"}.items():
        with pytest.raises(ValueError, match=message):
            study(store)
    next(other.glob("*0.parquet")).replace(next(mine.glob("*0.parquet")))
    with pytest.raises(ValueError, match="does not belong"):
        study(mine)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        study(mine)


def test_memory_does_not_grow_with_replicates():
    def peak(replicates):
        tracemalloc.start()
        try:
            study(None, truth={"mu": 0}, replicates=replicates, chunk=100, estimators=max)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < peak(500) + 8 * 10_000


def test_a_cluster_that_loses_a_worker_gives_the_local_result(tmp_path):
    distributed = pytest.importorskip("distributed")
    here, note, simulate = os.getpid(), tmp_path / "killed", normal_simulator
    calls = []

    def dying(rng):
        """Kill the first worker to get part-way through its second chunk."""
        if os.getpid() != here:
            calls.append(None)
            if len(calls) == 30 and not note.exists():
                note.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return simulate(rng)

    options = {"replicates": 160, "chunk": 20, "seed": 1, "progress": False}
    local = pb.calibrate(normal_model(), simulator=dying, **options)
    pairs = {"simulator": normal_model(), "estimators": normal_model(), "n": None}
    with (
        distributed.LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=2,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health pages, too
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        store = tmp_path / "store"
        found = pb.calibrate(normal_model(), simulator=dying, client=client, store=store, **options)
        assert note.exists()
        assert_same_calibration(found, local)
        assert pd.read_parquet(store).replicate.tolist() == list(range(160))
        next(store.glob("*3.parquet")).unlink()
        found = pb.calibrate(normal_model(), simulator=dying, client=client, store=store, **options)
        assert_same_calibration(found, local)
        assert study(None, client=client, **pairs).curves.identical(study(None, **pairs).curves)
