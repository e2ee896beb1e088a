"""A row for each family and kind of prior. Every row inherits the tests that all families share.

``log_joint`` is prior times likelihood, observation by observation, from SciPy's densities.
``grid`` gives each free coordinate's range for quadrature, where there are at most two.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import stats

import partialbayes as pb

MIDGE = pb.datasets.midge["length"]
PAIRS = np.column_stack([pb.datasets.sleep["drug1"], pb.datasets.sleep["drug2"]])
TIME, DIET = pb.datasets.coagulation["time"], pb.datasets.coagulation["diet"]
EFFECT, SE, SCHOOL = (pb.datasets.eight_schools[name] for name in ("effect", "se", "school"))
COUNTS, TRIALS = np.array([3, 0, 7, 2]), np.array([5, 4, 9, 2])
EXPOSURE = np.array([2.0, 0.5, 3.5, 1.25])
TABLE = np.array([[4, 0, 2], [1, 3, 5], [2, 2, 0], [0, 1, 1]])


@dataclass(frozen=True)
class Case:
    family: pb.families.Family
    data: np.ndarray
    log_joint: Callable
    grid: dict = field(default_factory=dict)
    design: dict = field(default_factory=dict)
    proper: bool = True

    def posterior(self):
        return self.family.posterior(self.data, **self.design)

    def points(self, count=5):
        draws = self.posterior().sample(draws=count, chains=1, seed=1).posterior
        return [{name: draws[name].values[0, i] for name in draws} for i in range(count)]


def normal(y, mean, sd):
    """Sum over observations, for parameters of any shape."""
    return stats.norm.logpdf(y, np.expand_dims(mean, -1), np.expand_dims(sd, -1)).sum(-1)


def binomial(p, y, trials):
    return stats.binom.logpmf(y, trials, np.expand_dims(p, -1)).sum(-1)


def poisson(lam, exposure):
    return stats.poisson.logpmf(COUNTS, exposure * np.expand_dims(lam, -1)).sum(-1)


def pairs(alpha, beta):
    errors = PAIRS - np.stack([alpha, beta], -1)[..., None, :]
    cov = [[1.8**2, -0.6 * 1.8 * 2], [-0.6 * 1.8 * 2, 4]]
    return stats.multivariate_normal([0, 0], cov).logpdf(errors).sum(-1)


def diets(mu, sigma2):
    index = np.searchsorted(list("ABCD"), DIET)
    return stats.norm.logpdf(TIME, mu[index], np.sqrt(sigma2[index])).sum()


def schools(mu, tau, theta):
    return normal(theta, mu, tau) + stats.norm.logpdf(EFFECT, theta, SE).sum()


def table(p):
    return stats.multinomial.logpmf(TABLE, TABLE.sum(1), p).sum()


MENG = {"rho": -0.6, "sd_x": 1.8, "sd_z": 2, "tau": 0.5, "alpha0": 0.2}
NORMAL_GAMMA_GRID = {"precision": (1e-9, 900), "mu": (-2, 5.6)}
CASES = {
    "meng-full": Case(
        pb.BivariateNormal(**MENG, zeta=0.7, beta0=-1),
        PAIRS,
        lambda alpha, beta: (
            pairs(alpha, beta)
            + stats.norm.logpdf(alpha, 0.2, 0.5)
            + stats.norm.logpdf(beta, -1, 0.7)
        ),
        {"alpha": (-4, 5), "beta": (-4, 6)},
    ),
    "meng-partial": Case(
        pb.BivariateNormal(**MENG),
        PAIRS,
        lambda alpha, beta: pairs(alpha, beta) + stats.norm.logpdf(alpha, 0.2, 0.5),
        {"alpha": (-4, 5), "beta": (-3, 8)},
        proper=False,
    ),
    "mean": Case(
        pb.NormalMean(sigma=0.3, mu0=1, sigma0=0.5),
        MIDGE,
        lambda mu: normal(MIDGE, mu, 0.3) + stats.norm.logpdf(mu, 1, 0.5),
        {"mu": (0, 3)},
    ),
    "mean-strong-prior": Case(
        pb.NormalMean(sigma=3, mu0=1, sigma0=0.125),
        MIDGE,
        lambda mu: normal(MIDGE, mu, 3) + stats.norm.logpdf(mu, 1, 0.125),
        {"mu": (-1, 3)},
    ),
    "mean-flat": Case(
        pb.NormalMean(sigma=0.3, mu0=1, sigma0=np.inf),
        MIDGE,
        lambda mu: normal(MIDGE, mu, 0.3),
        {"mu": (0, 3)},
        proper=False,
    ),
    "variance": Case(
        pb.NormalVariance(shape=3, rate=0.5, mu=1.5),
        MIDGE,
        lambda precision: (
            normal(MIDGE, 1.5, precision**-0.5) + stats.gamma.logpdf(precision, 3, scale=2)
        ),
        {"precision": (1e-9, 60)},
    ),
    "variance-reference": Case(
        pb.NormalVariance(shape=0, rate=0),
        MIDGE,
        lambda precision: normal(MIDGE, 0, precision**-0.5) - np.log(precision),
        {"precision": (1e-9, 4)},
        proper=False,
    ),
    "normal-gamma": Case(
        pb.NormalGamma(mu0=1.9, kappa0=2, shape=2.5, rate=0.005),
        MIDGE,
        lambda precision, mu: (
            normal(MIDGE, mu, precision**-0.5)
            + stats.norm.logpdf(mu, 1.9, (2 * precision) ** -0.5)
            + stats.gamma.logpdf(precision, 2.5, scale=200)
        ),
        NORMAL_GAMMA_GRID,
    ),
    "normal-gamma-strong-prior": Case(
        pb.NormalGamma(mu0=1.5, kappa0=30, shape=4, rate=0.25),
        MIDGE,
        lambda precision, mu: (
            normal(MIDGE, mu, precision**-0.5)
            + stats.norm.logpdf(mu, 1.5, (30 * precision) ** -0.5)
            + stats.gamma.logpdf(precision, 4, scale=4)
        ),
        NORMAL_GAMMA_GRID | {"precision": (1e-9, 120)},
    ),
    "normal-gamma-reference": Case(
        pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0),
        MIDGE,
        lambda precision, mu: normal(MIDGE, mu, precision**-0.5) - np.log(precision),
        NORMAL_GAMMA_GRID,
        proper=False,
    ),
    "bernoulli": Case(
        pb.BetaBinomial(a=100, b=100),
        COUNTS % 2,
        lambda p: binomial(p, COUNTS % 2, 1) + stats.beta.logpdf(p, 100, 100),
        {"p": (0, 1)},
    ),
    "binomial": Case(
        pb.BetaBinomial(a=0.5, b=2),
        COUNTS,
        lambda p: binomial(p, COUNTS, TRIALS) + stats.beta.logpdf(p, 0.5, 2),
        {"p": (0, 1)},
        {"trials": TRIALS},
    ),
    "binomial-haldane": Case(
        pb.BetaBinomial(a=0, b=0),
        COUNTS,
        lambda p: binomial(p, COUNTS, TRIALS) - np.log(p * (1 - p)),
        {"p": (0, 1)},
        {"trials": TRIALS},
        proper=False,
    ),
    "poisson": Case(
        pb.GammaPoisson(shape=3, rate=5),
        COUNTS,
        lambda lam: poisson(lam, EXPOSURE) + stats.gamma.logpdf(lam, 3, scale=0.2),
        {"lam": (0, 8)},
        {"exposure": EXPOSURE},
    ),
    "poisson-jeffreys": Case(
        pb.GammaPoisson(shape=0.5, rate=0),
        COUNTS,
        lambda lam: poisson(lam, np.ones(4)) - 0.5 * np.log(lam),
        {"lam": (0, 20)},
        proper=False,
    ),
    "dirichlet": Case(
        pb.DirichletMultinomial(concentration=[0.5, 2, 1]),
        TABLE,
        lambda p: table(p) + stats.dirichlet.logpdf(p, [0.5, 2, 1]),
    ),
    "dirichlet-haldane": Case(
        pb.DirichletMultinomial(concentration=0),
        TABLE,
        lambda p: table(p) - np.log(p).sum(),
        proper=False,
    ),
    "anova": Case(
        pb.HeteroscedasticAnova(shape=2, rate=6, mu0=64, kappa0=0.5),
        TIME,
        lambda sigma2, mu: (
            diets(mu, sigma2)
            + stats.norm.logpdf(mu, 64, np.sqrt(2 * sigma2)).sum()
            + stats.invgamma.logpdf(sigma2, 2, scale=6).sum()
        ),
        design={"groups": DIET},
    ),
    "anova-reference": Case(
        pb.HeteroscedasticAnova(shape=0, rate=0),
        TIME,
        lambda sigma2, mu: diets(mu, sigma2) - np.log(sigma2).sum(),
        design={"groups": DIET},
        proper=False,
    ),
    "hierarchical-flat": Case(
        pb.HierarchicalNormal(), EFFECT, schools, design={"se": SE, "groups": SCHOOL}, proper=False
    ),
    "hierarchical-cauchy": Case(
        pb.HierarchicalNormal(sigma0=5, tau_scale=5),
        EFFECT,
        lambda mu, tau, theta: (
            schools(mu, tau, theta)
            + stats.norm.logpdf(mu, 0, 5)
            + stats.halfcauchy.logpdf(tau, scale=5)
        ),
        design={"se": SE},
    ),
    "hierarchical-normal": Case(
        pb.HierarchicalNormal(mu0=3, sigma0=20, tau_scale=4, tau_prior="half-normal"),
        EFFECT,
        lambda mu, tau, theta: (
            schools(mu, tau, theta)
            + stats.norm.logpdf(mu, 3, 20)
            + stats.halfnorm.logpdf(tau, scale=4)
        ),
        design={"se": SE},
    ),
}


def each_case(keep=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if keep(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)
