"""The suite's families as a plain PyMC script: ``python plain_suite.py SAMPLER``."""

import sys

import arviz as az
import numpy as np
import pymc as pm

from partialbayes import datasets as data


def meng(flat):
    alpha, beta = pm.Normal("alpha", 0, 0.5), pm.Flat("beta") if flat else pm.Normal("beta")
    x = pm.Normal("x", alpha, 1.8, observed=data.sleep["drug1"])
    pm.Normal("z", beta + 0.8 * 2 / 1.8 * (x - alpha), 1.2, observed=data.sleep["drug2"])


def normal_mean():
    pm.Normal("y", pm.Normal("mu", 0, 2), 1.2, observed=data.sleep["drug2"] - data.sleep["drug1"])


def normal_variance():
    pm.Normal("y", 0, tau=pm.Gamma("precision", 3, 1), observed=data.sleep["drug1"])


def normal_gamma():
    precision = pm.Gamma("precision", 0.5, 0.005)
    mu = pm.Normal("mu", 1.9, tau=precision)
    pm.Normal("y", mu, tau=precision, observed=data.midge["length"])


def beta_binomial(a, b):
    pm.Binomial("y", 980, pm.Beta("p", a, b), observed=437)


def gamma_poisson():
    pm.Poisson("y", 2 * pm.Gamma("lam", 3, 5), observed=3)


def dirichlet():
    pm.Multinomial("y", 1447, pm.Dirichlet("p", np.ones(3)), observed=data.poll["count"])


def anova():
    diet = np.unique(data.coagulation["diet"], return_inverse=True)[1]
    mu, precision = pm.Flat("mu", shape=4), pm.Gamma("precision", 2, 6, shape=4)
    pm.Normal("y", mu[diet], tau=precision[diet], observed=data.coagulation["time"])


def schools(pooled):
    tau = pm.HalfNormal("tau", 0.01) if pooled else pm.HalfFlat("tau")
    theta = pm.Deterministic("theta", pm.Flat("mu") + tau * pm.Normal("z", shape=8))
    pm.Normal("y", theta, data.eight_schools["se"], observed=data.eight_schools["effect"])


if __name__ == "__main__":
    for build, *arguments in [
        (meng, False),
        (meng, True),
        (normal_mean,),
        (normal_variance,),
        (normal_gamma,),
        (beta_binomial, 1.0, 1.0),
        (beta_binomial, 97.0, 103.0),
        (gamma_poisson,),
        (dirichlet,),
        (anova,),
        (schools, False),
        (schools, True),
    ]:
        with pm.Model():
            build(*arguments)
            trace = pm.sample(
                10_000,
                chains=4,
                nuts_sampler=sys.argv[1],
                random_seed=1,
                progressbar=False,
                compute_convergence_checks=False,
            )
        print(az.summary(trace))
