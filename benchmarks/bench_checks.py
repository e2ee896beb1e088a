"""``compare`` beside ArviZ's summary, and the cost of the other checks and their plots."""

import io
import warnings
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from harness import Row, process, race

import partialbayes as pb
from partialbayes.plots.checks import density_plot, ecdf_plot

MIDGE = pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005)
MODEL_FILE = Path(__file__).parent.parent / "models" / "normal_gamma.py"


def alone(work, call, repeats=3, note="warm"):
    return Row(work, ours=race(call, repeats=repeats)[0], note=note)


def against_summary(work, exact, draws, repeats):
    trace = exact.sample(draws=draws, seed=1)
    times = race(lambda: pb.compare(trace, exact), lambda: az.summary(trace), repeats=repeats)
    return Row(work, "`az.summary`", *times, note="warm; the peer diagnoses but gives no verdict")


def regression(rows, columns, logistic):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, columns))
    with pm.Model() as model:
        line = design @ pm.Normal("b", 0, 2, shape=columns)
        if logistic:
            pm.Bernoulli("y", logit_p=line, observed=rng.random(rows) < 0.5)
        else:
            pm.Normal("y", line, 1, observed=rng.normal(size=rows))
    return model


def rendered(figure):
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def rows():
    warnings.simplefilter("ignore")
    exact = MIDGE.posterior(pb.datasets.midge["length"])
    for draws in (10_000, 100_000):
        yield against_summary(f"`compare`, Normal-Gamma, 4 x {draws:,}", exact, draws, 3)
        result = pb.compare(exact.sample(draws=draws, seed=1), exact)
        for plot in (density_plot, ecdf_plot):
            work = f"`{plot.__name__}`, 3 variables, 4 x {draws:,}"
            yield alone(work, lambda p=plot, r=result: rendered(p(r)), note="warm; as a PNG")
    for size in (100, 1000):
        exact = pb.DirichletMultinomial(concentration=1).posterior(np.arange(size) % 7)
        yield against_summary(f"`compare`, {size:,} categories, 4 x 1,000", exact, 1000, 1)

    for name, cases in {
        "normal": [(200, 5, False), (200, 50, False)],
        "quadrature": [(100, 2, True), (1000, 2, True), (100, 3, True)],
    }.items():
        for size, columns, logistic in cases:
            model = regression(size, columns, logistic)
            trace = pb.sample(model, seed=1, progress=False)
            what = f"{columns} coefficients, {size:,} rows, given 4 x 10,000 draws"
            for work, call in (
                (
                    f"`check` ({name})",
                    lambda m=model, t=trace: pb.check(m, trace=t, progress=False),
                ),
                ("`log_evidence`", lambda m=model, t=trace: pb.log_evidence(m, t, seed=1)),
            ):
                yield alone(f"{work}, {what}", call, repeats=1)
    for draws in (10_000, 100_000):
        command = process(
            "-m", "partialbayes", "check", str(MODEL_FILE), "--seed=1", f"--draws={draws}"
        )
        work = f"`partialbayes check`, Normal-Gamma, 4 x {draws:,}"
        yield alone(work, command, repeats=1, note="whole process, disk cache warm")
