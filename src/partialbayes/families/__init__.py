"""Models whose posterior is known exactly, each with a PyMC model to sample and a simulator."""

from partialbayes.families.anova import HeteroscedasticAnova
from partialbayes.families.base import Column, Family
from partialbayes.families.beta_binomial import BetaBinomial
from partialbayes.families.bivariate_normal import BivariateNormal
from partialbayes.families.dirichlet_multinomial import DirichletMultinomial
from partialbayes.families.gamma_poisson import GammaPoisson
from partialbayes.families.hierarchical_normal import HierarchicalNormal
from partialbayes.families.normal_gamma import NormalGamma
from partialbayes.families.normal_mean import NormalMean
from partialbayes.families.normal_variance import NormalVariance
from partialbayes.families.posterior import Posterior
from partialbayes.families.simulation import Simulated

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
    "Simulated",
]
