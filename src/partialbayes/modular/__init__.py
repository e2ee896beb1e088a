"""Cut and partial inference on any PyMC model."""

from partialbayes.modular.cuts import cut
from partialbayes.modular.partials import Partial, partial

__all__ = ["Partial", "cut", "partial"]
