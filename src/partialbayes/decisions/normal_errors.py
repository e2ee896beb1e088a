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

_TOLERANCE = 1e-9
_BLOCK = 512
_REACH = 5  # cells on each side of a theta's own
_SHARED = 16  # thetas within so many cells are all summed over one run of cells
_BARYCENTRIC = 1 / (q.NODES[:, None] - q.NODES + np.eye(len(q.NODES))).prod(axis=1)

# In standard errors from an origin, a cell starts at A, a node is at A + B and theta is at c.
# exp(-(A + B - c)²/2) is the product of _FIXED, exp(B c) and exp(-(A - c)²/2).
_STEPS = np.arange(-_REACH, _SHARED + _REACH + 1.0)
_A, _B = 2 * _STEPS[:, None], 2 * q.NODES
_FIXED = np.exp(-_A * _B - _B**2 / 2) * (2 / np.sqrt(2 * np.pi))


def _transfer(lo: Array, hi: Array) -> Array:
    """Map values on panels of the unit cell to weights at its nodes: (panel, node, node)."""
    basis = _BARYCENTRIC / (q.panel_nodes(lo, hi)[..., None] - q.NODES + 1e-30)
    return basis * (np.outer(hi - lo, q.WEIGHTS) / basis.sum(axis=-1))[..., None]


_QUARTERS = q.quarters(np.zeros(1), np.ones(1))
_PLACES = q.panel_nodes(*_QUARTERS).ravel()
_FROM_QUARTERS = _transfer(*_QUARTERS).reshape(len(_PLACES), -1)


def normal_errors(rule: Callable[[Array], Array], se: float, theta: Array, target: Array) -> Array:
    """Return the mean squared error and the bias; NaN where a pole or the far tails matter."""
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(theta), _BLOCK))
    return np.concatenate([_errors(rule, se, theta[b], target[b]) for b in blocks], axis=1)


def _errors(rule: Callable[[Array], Array], se: float, theta: Array, target: Array) -> Array:
    """Arrays are (origin, cell, theta): there is one origin for all thetas, or one for each."""
    home = np.floor(theta / (2 * se))
    origin, span = home.min(keepdims=True), home.max() - home.min()
    near: Any = np.newaxis
    if span <= _SHARED:
        run = slice(int(span) + 2 * _REACH + 1)
        cells = origin + _STEPS[run]
    else:
        origin, run = home, slice(2 * _REACH + 1)
        cells, near = np.unique(origin[:, None] + _STEPS[run], return_inverse=True)
    centres, weights = _cell_weights(rule, cells, 2 * se)

    c = (theta / se - 2 * origin).reshape(len(origin), 1, -1)
    by_node, by_cell = np.exp(_B[:, None] * c), np.exp(-0.5 * (_A[run] - c) ** 2)
    first, second = sums = weights[:, near] * _FIXED[run] @ by_node
    sums *= by_cell
    offset = centres[near][..., None] - target.reshape(c.shape)
    errors = first + offset * (q.WEIGHTS * _FIXED[run] @ by_node * by_cell)
    squares = second + offset * (first + errors)
    total = squares.sum(axis=1)
    sound = (squares[:, 0] + squares[:, -1] <= 1e-10 * total) & np.isfinite(total)
    sound &= np.abs(origin[:, None]) < 1e12
    return np.where(sound, [total, errors.sum(axis=1)], np.nan).reshape(2, -1)


def _cell_weights(
    rule: Callable[[Array], Array], cells: Array, width: float
) -> tuple[Array, Array]:
    """Return a value of the rule in each cell, and weights (power, cell, node) for the rest."""
    values = rule((cells[:, None] + _PLACES) * width)
    centres = values[:, len(_PLACES) // 2] * (1 - 1e-4)  # lets a flat rule's rounding converge
    powers = _powers(values - centres[:, None])
    weights = powers @ _FROM_QUARTERS
    error = q.roughness(powers).reshape(2, len(cells), -1).sum(axis=2)
    smooth = (error <= _TOLERANCE * np.abs(weights).sum(axis=2)).all(axis=0)
    if not smooth.all():
        lo = cells[~smooth] * width
        weights[:, ~smooth] = _refined(rule, lo, lo + width, centres[~smooth])
    return centres, weights


def _powers(rest: Array) -> Array:
    return np.array([rest, rest * rest])


def _refined(rule: Callable[[Array], Array], lo: Array, hi: Array, centres: Array) -> Array:
    """Return the weights of cells in which the rule jumps, bends sharply or has a pole."""

    def integrand(left: Array, right: Array, cell: Any) -> Array:
        return _powers(rule(q.panel_nodes(left, right)) - centres[cell, None])

    totals, rounds = q.refine(
        integrand, *q.quarters(lo, hi), np.arange(4 * len(lo)) // 4, _TOLERANCE
    )
    *panels, rough = (np.concatenate(part) for part in zip(*rounds, strict=True))
    left, right, cell, rest = (part[~rough] for part in panels)
    transfer = _transfer(*((edge - lo[cell]) / (hi - lo)[cell] for edge in (left, right)))
    weights = np.zeros((2, len(lo), len(q.NODES)))
    np.add.at(weights.swapaxes(0, 1), cell, _powers(rest).swapaxes(0, 1) @ transfer)
    weights[:, ~np.isfinite(totals[1])] = np.nan
    return weights
