"""Cut and partial inference on any PyMC model."""

from partialbayes.modular.cuts import cut
from partialbayes.modular.feedback import SideBySide, side_by_side
from partialbayes.modular.partials import Partial, partial

__all__ = ["Partial", "SideBySide", "cut", "partial", "side_by_side"]
