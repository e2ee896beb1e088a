"""From a PyMC model to a compiled density, and on to one or many NUTS fits."""

from partialbayes.engine.density import Density, log_density
from partialbayes.engine.fits import Fits, fit, fit_chunks
from partialbayes.engine.modes import Modes
from partialbayes.engine.sampling import sample, sample_many, sample_with
from partialbayes.engine.settings import SAMPLERS, Settings, installed_samplers

__all__ = [
    "SAMPLERS",
    "Density",
    "Fits",
    "Modes",
    "Settings",
    "fit",
    "fit_chunks",
    "installed_samplers",
    "log_density",
    "sample",
    "sample_many",
    "sample_with",
]
