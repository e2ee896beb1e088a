"""The chance of a success, under a beta prior.

The data are 980 births with placenta previa, of which 437 were girls (Gelman et al., Bayesian Data
Analysis, 3rd edition, table 2.1). Only the totals are published, so the girls are listed first.
"""

import numpy as np
import pymc as pm

Y = np.repeat([1, 0], [437, 980 - 437])
A, B = 1.0, 1.0


def model():
    with pm.Model() as beta_binomial:
        p = pm.Beta("p", A, B)
        pm.Bernoulli("y", p, observed=Y)
    return beta_binomial
