"""McCullagh's partially Bayes logistic regression, with a trusted sample for the nuisance.

The data are simulated. gamma, a covariate's log odds ratio, is learnt from a separate sample of
untreated people, which has its own baseline. beta, the treatment's log odds ratio, is estimated
from the study with no prior.
"""

import numpy as np
import pymc as pm
from scipy.special import expit

NUISANCE, TRUSTED = ["baseline", "gamma"], ["reference"]

rng = np.random.default_rng(1990)
REFERENCE_COVARIATE = rng.normal(size=300)
REFERENCE = rng.binomial(1, expit(-0.2 + 0.8 * REFERENCE_COVARIATE))
COVARIATE = rng.normal(size=150)
TREATED = rng.binomial(1, expit(1.5 * COVARIATE)).astype(float)
OUTCOME = rng.binomial(1, expit(-0.5 + TREATED + 0.8 * COVARIATE))


def model():
    with pm.Model() as logistic:
        baseline = pm.Normal("baseline", 0.0, 2.5)
        gamma = pm.Normal("gamma", 0.0, 1.0)
        log_odds = baseline + gamma * REFERENCE_COVARIATE
        pm.Bernoulli("reference", logit_p=log_odds, observed=REFERENCE)

        intercept = pm.Flat("intercept")
        beta = pm.Flat("beta")
        log_odds = intercept + beta * TREATED + gamma * COVARIATE
        pm.Bernoulli("outcome", logit_p=log_odds, observed=OUTCOME)
    return logistic
