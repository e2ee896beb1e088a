"""HPV prevalence and cervical cancer in thirteen populations: the classic model to cut.

Surveys measure each population's prevalence, phi, and are trusted. The Poisson regression of cancer
cases on phi fits badly, so in the full posterior it drags phi away from the surveys. The data are
from Maucort-Boulch, Franceschi and Plummer (2008); the model is Plummer's (2015).
"""

import numpy as np
import pymc as pm

NUISANCE, TRUSTED = ["phi"], ["infected"]

INFECTED = np.array([7, 6, 10, 10, 1, 1, 10, 4, 35, 0, 10, 8, 4])
SURVEYED = np.array([111, 71, 162, 188, 145, 215, 166, 37, 173, 143, 229, 696, 93])
CASES = np.array([16, 215, 362, 97, 76, 62, 710, 56, 133, 28, 62, 413, 194])
# fmt: off
WOMAN_YEARS = np.array([26983, 250930, 829348, 157775, 150467, 352445, 553066, 26751, 75815,
                        150302, 354993, 3683043, 507218])
# fmt: on


def model():
    with pm.Model(coords={"population": range(1, 14)}) as hpv:
        phi = pm.Uniform("phi", 0.0, 1.0, dims="population")
        pm.Binomial("infected", n=SURVEYED, p=phi, observed=INFECTED, dims="population")

        theta1 = pm.Normal("theta1", 0.0, np.sqrt(1000))
        theta2 = pm.Normal("theta2", 0.0, np.sqrt(1000))
        rate = WOMAN_YEARS / 1000 * pm.math.exp(theta1 + theta2 * phi)
        pm.Poisson("cases", rate, observed=CASES, dims="population")
    return hpv
