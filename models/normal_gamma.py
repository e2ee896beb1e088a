"""A normal sample with unknown mean and variance, under the conjugate Normal-Gamma prior.

The data are the wing lengths of nine midges, in millimetres (Grogan and Wirth 1981); the prior is
Hoff's (2009).
"""

import numpy as np
import pymc as pm

Y = np.array([1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08])
MU0, KAPPA0, SHAPE, RATE = 1.9, 1.0, 0.5, 0.005


def model():
    with pm.Model() as normal_gamma:
        precision = pm.Gamma("precision", alpha=SHAPE, beta=RATE)  # PyMC's beta is a rate
        pm.Deterministic("sigma2", 1 / precision)
        mu = pm.Normal("mu", MU0, tau=KAPPA0 * precision)
        pm.Normal("y", mu, tau=precision, observed=Y)
    return normal_gamma
