"""Cox's partially Bayes regression: a prior on the nuisance coefficients, none on the target.

The data are simulated. beta is the treatment's effect, and gamma holds the effects of two
covariates, believed small. The error sd is taken as known.

A single regression has no separate trusted data, so there is nothing to cut. The flat prior in one
joint model is the partially Bayes answer: sample it, or check it.
"""

import numpy as np
import pymc as pm

ROWS, SIGMA, TAU = 40, 1.0, 0.2

rng = np.random.default_rng(1975)
COVARIATES = rng.normal(size=(ROWS, 2))
TREATMENT = COVARIATES @ [0.7, -0.4] + rng.normal(0, 0.6, ROWS)
Y = 0.5 + TREATMENT + COVARIATES @ [0.15, -0.1] + rng.normal(0, SIGMA, ROWS)


def model():
    with pm.Model(coords={"covariate": ["first", "second"]}) as cox:
        gamma = pm.Normal("gamma", 0.0, TAU, dims="covariate")
        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta")
        pm.Normal("y", intercept + beta * TREATMENT + COVARIATES @ gamma, SIGMA, observed=Y)
    return cox
