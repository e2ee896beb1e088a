"""Models whose posterior is known exactly, each with a PyMC model to sample and a simulator."""

from .anova import HeteroscedasticAnova
from .base import Column, Family
from .beta_binomial import BetaBinomial
from .bivariate_normal import BivariateNormal
from .dirichlet_multinomial import DirichletMultinomial
from .gamma_poisson import GammaPoisson
from .hierarchical_normal import HierarchicalNormal
from .normal_gamma import NormalGamma
from .normal_mean import NormalMean
from .normal_variance import NormalVariance
from .posterior import Posterior
from .simulation import Simulation

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        BivariateNormal,
        NormalMean,
        NormalVariance,
        NormalGamma,
        BetaBinomial,
        GammaPoisson,
        DirichletMultinomial,
        HeteroscedasticAnova,
        HierarchicalNormal,
    )
}
"""The families, by the names that ``partialbayes fit`` knows them by."""

__all__ = [
    "FAMILIES",
    "BetaBinomial",
    "BivariateNormal",
    "Column",
    "DirichletMultinomial",
    "Family",
    "GammaPoisson",
    "HeteroscedasticAnova",
    "HierarchicalNormal",
    "NormalGamma",
    "NormalMean",
    "NormalVariance",
    "Posterior",
    "Simulation",
]
