"""Meng's partial setup: a prior on the nuisance, alpha, and none on the target, beta.

The data are the extra hours that ten patients slept under two drugs (Cushny and Peebles, in
Student 1908). Drug 1's effect, alpha, is believed small; drug 2's, beta, is wanted. The sds and the
correlation are taken as known, at about their sample values.

Writing x, then z given x, lets the model be cut: with alpha as the nuisance and x as the trusted
data, that reaches the same answer in two stages.
"""

import numpy as np
import pymc as pm

NUISANCE, TRUSTED = ["alpha"], ["x"]

X = np.array([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])
Z = np.array([1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4])
SD_X, SD_Z, RHO = 1.8, 2.0, 0.8
TAU = 0.5


def model():
    with pm.Model() as partial:
        alpha = pm.Normal("alpha", 0.0, TAU)
        beta = pm.Flat("beta")
        x = pm.Normal("x", alpha, SD_X, observed=X)
        z_given_x = beta + RHO * SD_Z / SD_X * (x - alpha)
        pm.Normal("z", z_given_x, SD_Z * np.sqrt(1 - RHO**2), observed=Z)
    return partial
