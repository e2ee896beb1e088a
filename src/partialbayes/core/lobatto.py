"""Lobatto's rule, which includes a panel's ends, so that a jump next to one cannot hide."""

import numpy as np
from numpy.polynomial import legendre

from partialbayes.core.inputs import Array


def lobatto(degree: int, inset: float = 0.0) -> tuple[Array, Array]:
    """Return nodes on [-1, 1], the outer two ``inset``, and a matrix (node, Legendre coefficient).

    Its first column holds the weights that average over the panel.
    """
    nodes = np.r_[inset - 1, legendre.Legendre.basis(degree).deriv().roots().real, 1 - inset]
    return nodes, np.asarray(np.linalg.inv(legendre.legvander(nodes, degree)).T, np.float64)
