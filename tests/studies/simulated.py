"""One model for most tests. Its faults are set through pm.Data, so it is compiled once."""

import numpy as np
import pymc as pm

N, SHAPE, RATE = 20, 3.0, 2.0


def normal_model(rate=RATE, used=N):
    """A normal sample, of which the first ``used`` values are tied to the unknowns."""
    with pm.Model() as model:
        precision = pm.Gamma("precision", SHAPE, pm.Data("rate", rate))
        mu = pm.Normal("mu", 0.0, 5.0)
        tied = pm.Data("tied", 1.0 * (np.arange(N) < used))
        pm.Normal("y", tied * mu, tau=tied * precision + (1 - tied) * 0.01, observed=np.zeros(N))
    return model


def normal_simulator(rng):
    precision, mu = rng.gamma(SHAPE, 1 / RATE), rng.normal(0, 5)
    return {"precision": precision, "mu": mu}, {"y": rng.normal(mu, precision**-0.5, N)}


def assert_same_calibration(first, second):
    assert first.table.equals(second.table)
    assert first.histogram.equals(second.histogram)
    assert first.failures.equals(second.failures)
