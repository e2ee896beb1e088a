"""Calibration beside simuk, and every public call of studies at two sizes."""

import logging
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from harness import Row, process, race

import partialbayes as pb

REPLICATES, PEER_REPLICATES = 1000, 6
MODEL_FILE = str(Path(__file__).parent.parent / "models" / "normal_gamma.py")
MENG = pb.BivariateNormal(rho=0.8, tau=0.3)
QUIET = {"seed": 1, "progress": False}


def normal_model():
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0.0, 2.0), pm.HalfNormal("sigma", 1.0)
        pm.Normal("y", mu, sigma, observed=np.zeros(20))
    return model


def by_simuk(sampler):
    import simuk

    def run():
        options = {"draws": 1000, "tune": 400, "chains": 1, "nuts_sampler": sampler, "quiet": True}
        with warnings.catch_warnings(action="ignore"):
            simuk.SBC(
                normal_model(),
                num_simulations=PEER_REPLICATES,
                sample_kwargs=options,
                seed=1,
                progress_bar=False,
            ).run_simulations()

    return run


def beside_simuk():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    samplers = ("nutpie", "pymc")
    ours, *theirs = race(
        lambda: pb.calibrate(normal_model(), replicates=REPLICATES, **QUIET).table,
        *map(by_simuk, samplers),
        repeats=3,
    )
    best, sampler = min(zip(theirs, samplers, strict=True))
    return Row(
        "`calibrate`, per replicate: 2 parameters, 1 x 1,000 draws",
        f"simuk with its faster sampler ({sampler})",
        ours / REPLICATES,
        best / PEER_REPLICATES,
        target=200,
        note=f"warm; set-up, simulation and tests included; simuk timed on {PEER_REPLICATES}",
    )


def meng_study(estimator, replicates):
    truth = {"alpha": [0.0, 0.3, 0.6, 0.9], "beta": 0.0}
    options = {"truth": truth, "n": 10, "target": "beta", "replicates": replicates}
    return pb.study(MENG, estimator, **options, **QUIET)


def timed(work, call, note="warm", warm=False):
    return Row(work, ours=race(call, repeats=1, warm=warm)[0], note=note)


def drawn(result):
    figure = result.plot()
    figure.canvas.draw()
    plt.close(figure)


def at_size(count):
    def calibrate(**options):
        return pb.calibrate(normal_model(), replicates=count, **QUIET, **options)

    size, first = f"{count:,} replicates", count == REPLICATES
    with tempfile.TemporaryDirectory() as store:
        yield timed(f"`calibrate` into a store, {size}", lambda: calibrate(store=store))
        yield timed(f"`calibrate` from a finished store, {size}", lambda: calibrate(store=store))
        found = calibrate(store=store)
    yield timed(f"`Calibration.plot`, {size}", lambda: drawn(found), warm=first)
    estimators = {
        "a function": lambda pairs: pairs[:, 1].mean(),
        "an exact posterior": MENG.posterior,
        "NUTS": pb.studies.Nuts(MENG.model),
    }
    for name, estimator in estimators.items():
        yield timed(
            f"`study` of {name}, {size} over 4 cells",
            lambda estimator=estimator: meng_study(estimator, count // 4),
            warm=first,
        )
    found = meng_study(estimators["a function"], count // 4)
    yield timed(f"`Study.plot`, {size}", lambda: drawn(found))
    command = ("-m", "partialbayes", "calibrate", MODEL_FILE, "--seed=1", f"--replicates={count}")
    note = "whole process, disk cache warm"
    yield timed(f"`partialbayes calibrate`, {size}", process(*command), note, warm=first)


def rows():
    yield beside_simuk()
    for count in (REPLICATES, 10 * REPLICATES):
        yield from at_size(count)
