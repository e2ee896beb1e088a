"""Small models that share one stage one, so that it is compiled once."""

import numpy as np
import pymc as pm
from scipy import stats

X = np.array([0.7, -1.6, 0.2, 1.4, 0.9])
Z = np.array([1.9, 0.8, 1.1, -0.6, 3.4])
SPLIT = {"nuisance": ["alpha"], "trusted": ["x"], "seed": 1, "progress": False}
ALPHA = stats.norm(X.sum() / 9, 1 / 3)  # given x alone


def with_stage_two(add):
    """Return alpha ~ N(0, 0.5) and x ~ N(alpha, 1), then whatever ``add(alpha, x)`` declares."""
    with pm.Model() as model:
        alpha = pm.Normal("alpha", 0.0, 0.5)
        add(alpha, pm.Normal("x", alpha, 1.0, observed=X))
    return model


def meng(z=Z):
    def add(alpha, x):
        beta = pm.Normal("beta", 0.0, 1.0)
        pm.Normal("z", beta + 0.8 * (x - alpha), 0.6, observed=pm.Data("z_data", z))

    return with_stage_two(add)


def variance():
    """Five points with mean alpha and an unknown variance."""

    def add(alpha, x):
        sigma2 = pm.InverseGamma("sigma2", 0.5, 0.5)
        pm.Deterministic("sigma", pm.math.sqrt(sigma2))
        pm.Normal("z", alpha, pm.math.sqrt(sigma2), observed=Z)

    return with_stage_two(add)
