"""The bias and mean squared error of a rule for a normal mean, at many thetas at once.

The line is cut into cells two standard errors wide. The rule is resolved once in each cell, jumps
and all, and reduced to weights at the cell's nodes that integrate it against any polynomial. A
normal density is a polynomial there to rounding, so each theta then costs one dot product.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.decisions import quadrature as q

_NEIGHBOURS = np.arange(-5, 6)
_GAPS = q.NODES[:, None] - q.NODES + np.eye(len(q.NODES))
_BARYCENTRIC = 1 / _GAPS.prod(axis=1)
_BLOCK = 512


def normal_errors(rule: Callable[[Array], Array], se: float, theta: Array, target: Array) -> Array:
    """Return the mean squared error and the bias; NaN where a pole or the far tails matter."""
    found, home = np.empty((2, len(theta))), np.floor(theta / (2 * se))
    for start in range(0, len(theta), _BLOCK):
        block = slice(start, start + _BLOCK)
        homes, which = np.unique(home[block], return_inverse=True)
        cells = np.unique(homes[:, None] + _NEIGHBOURS)
        centres, weights = _cell_weights(rule, 2 * se * cells, 2 * se * (cells + 1))
        near = np.searchsorted(cells, homes)[:, None] + _NEIGHBOURS

        # exp(-(a + b - c)²/2) splits into factors of two indexes each: neighbour, node and theta.
        a, b, c = 2.0 * _NEIGHBOURS[:, None], 2 * q.NODES, theta[block] / se - 2 * home[block]
        fixed = np.exp(-((a + b) ** 2) / 2) * (2 / np.sqrt(2 * np.pi))
        by_node, by_cell = np.exp(c[:, None] * b), np.exp(a * c - c * c / 2)
        stacks = weights[near] * fixed[:, None]
        sums = np.matvec(stacks.reshape(len(homes), -1, len(b))[which], by_node)
        first, second = sums.T.reshape(len(a), 2, -1).swapaxes(0, 1) * by_cell
        mass = (fixed * q.WEIGHTS) @ by_node.T * by_cell
        offset = centres[near.T][:, which] - target[block]

        squares = second + offset * (2 * first + offset * mass)
        total = squares.sum(axis=0)
        sound = (squares[0] + squares[-1] <= 1e-10 * total) & np.isfinite(total)
        sound &= np.abs(home[block]) < 1e12
        found[:, block] = np.where(sound, [total, (first + offset * mass).sum(axis=0)], np.nan)
    return found


def _cell_weights(rule: Callable[[Array], Array], lo: Array, hi: Array) -> tuple[Array, Array]:
    """Return a value of the rule in each cell, and weights (cell, power, node) for the rest."""
    plain = rule(q.panel_nodes(lo, hi))
    centres, width = plain[:, len(q.NODES) // 2], hi - lo
    floor = 1e-4 * np.abs(centres)  # lets a rule that is flat up to rounding converge
    starts = lo

    def powers(left: Array, right: Array, cell: Any) -> Array:
        values = plain if left is starts else rule(q.panel_nodes(left, right))
        rest = values - (centres - floor)[cell, None]
        return np.array([rest, rest * rest])

    totals, rounds = q.refine(powers, lo, hi, np.arange(len(lo)), 1e-9)
    *panels, rough = (np.concatenate(part) for part in zip(*rounds, strict=True))
    left, right, cell, values = (part[~rough] for part in panels)
    rest = values - floor[cell, None]
    share = ((right - left) / width[cell])[:, None]
    terms = np.stack([rest, rest * rest], axis=1) * (share * q.WEIGHTS)[:, None]
    if (split := share[:, 0] < 1).any():
        places = ((left - lo[cell]) / width[cell])[split, None] + share[split] * q.NODES
        basis = _BARYCENTRIC / (places[..., None] - q.NODES + 1e-30)
        terms[split] = terms[split] @ (basis / basis.sum(axis=-1, keepdims=True))
    order = np.argsort(cell, kind="stable")
    weights = np.add.reduceat(terms[order], np.searchsorted(cell[order], np.arange(len(lo))))
    weights[~np.isfinite(totals[1])] = np.nan
    return centres, weights
