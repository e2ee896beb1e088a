"""Adaptive quadrature for many integrals at once, and the test of a tail for divergence.

``scipy.integrate.quad`` calls its integrand one point at a time, and answers a divergent integral
with a finite number; ``quad_vec`` and ``cubature`` make every integral pay for the others' kinks.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.core.lobatto import lobatto

TOLERANCE = 1e-10
EPS = float(np.finfo(float).eps)

_ORDER = 20
_QUARTERS = np.linspace(0, 1, 5)
_MOST_ROUNDS = 26
_MOST_PANELS = 20_000


type Integrand = Callable[[Array, Array, Any], Array]


class Round(NamedTuple):
    """Panels, the first part's values on them, and which of them were split further."""

    lo: Array
    hi: Array
    owner: Any
    values: Array
    rough: Any


# The end nodes lie just inside the edges, so that a jump declared as an edge costs nothing.
_NODES, _TO_COEFFICIENTS = lobatto(_ORDER - 1, inset=2e-9)
NODES, WEIGHTS = (_NODES + 1) / 2, _TO_COEFFICIENTS[:, 0].copy()
_HIGHEST = _TO_COEFFICIENTS[:, -2:].copy()


def panel_nodes(lo: Array, hi: Array) -> Array:
    """Return the nodes of each panel, shaped (panel, node)."""
    return lo[:, None] + (hi - lo)[:, None] * NODES


def quarters(lo: Array, hi: Array) -> tuple[Array, Array]:
    """Cut every panel in four."""
    edges = lo[:, None] + (hi - lo)[:, None] * _QUARTERS
    edges[:, -1] = hi
    return edges[:, :-1].ravel(), edges[:, 1:].ravel()


def roughness(values: Array) -> Array:
    """Return the size of the two highest Legendre coefficients on each panel, flattened."""
    highest = np.abs(values.reshape(-1, _ORDER) @ _HIGHEST)
    return highest[:, 0] + highest[:, 1]


def assess(values: Array, lo: Array, hi: Array) -> tuple[Array, Array, Array, Array]:
    """Return each panel's integral, its error, that of |values|, and what rounding alone causes."""
    flat, shape, width = values.reshape(-1, _ORDER), values.shape[:-1], hi - lo
    error = roughness(flat).reshape(shape) * width
    height = (np.abs(flat) @ WEIGHTS).reshape(shape)
    rounding = 64 * EPS * np.maximum(np.abs(lo), np.abs(hi)) * height
    return (flat @ WEIGHTS).reshape(shape) * width, error, height * width, rounding


def integrate(
    integrand: Integrand, lo: Array, hi: Array, owner: Any, tolerance: Any = TOLERANCE
) -> Array:
    """Integrate over panels, each of which belongs to the integral numbered by ``owner``.

    ``integrand(lo, hi, owner)`` gives values shaped (part, panel, node) at ``panel_nodes``; the
    result is shaped (part, integral). A pole that cannot be integrated gives an infinity.
    """
    return refine(integrand, lo, hi, owner, tolerance)[0]


def refine(
    integrand: Integrand, lo: Array, hi: Array, owner: Any, tolerance: Any = TOLERANCE
) -> tuple[Array, list[Round]]:
    """Return what ``integrate`` does, and the rounds of subdivision that led to it."""
    count = int(owner.max()) + 1
    kept, rounds = np.zeros(1), []  # the integrals, their errors and those of the absolute values

    def totals(parts: Array) -> Array:
        rows = parts.size // len(owner)
        bins = (owner + count * np.arange(rows)[:, None]).ravel()
        return np.bincount(bins, parts.ravel(), rows * count).reshape(*parts.shape[:-1], count)

    for remaining in reversed(range(_MOST_ROUNDS)):
        values = integrand(lo, hi, owner)
        *sums, rounding = assess(values, lo, hi)
        scale = kept[-1] + totals(sums[2])
        rough = (sums[1] > (tolerance * scale)[:, owner] + rounding).any(axis=0) & (remaining > 0)
        if (many := int(np.count_nonzero(rough))) > _MOST_PANELS + 100 * count:
            if np.any(totals(sums[1] * rough) > 1e-5 * scale):
                raise ValueError("the loss, rule or g jumps or oscillates too often to integrate")
            rough[:], many = False, 0
        kept = kept + totals(np.where(rough, 0, sums))
        rounds.append(Round(lo, hi, owner, values[0], rough))
        if not many:
            break
        lo, hi = quarters(lo[rough], hi[rough])
        owner = np.repeat(owner[rough], 4)
    total, doubt, size = kept
    return np.where(doubt > 2e-3 * size, np.copysign(np.inf, total), total), rounds


def beyond(probes: Array, total: float) -> float:
    """Return what a tail adds past its last point: infinite if the integral diverges there.

    ``probes`` holds the integrand times the distance from the centre (or to a finite end of the
    support) at the last three doublings (or halvings) of that distance. A power law makes them a
    geometric sequence.
    """
    inner, middle, outer = probes
    near, far = middle / inner, outer / middle
    if not (abs(outer) > 1e-15 * abs(total) or abs(far - near) < 1e-6):
        return 0.0
    if math.isinf(outer) or not (near > 0 and far > 0 and math.isfinite(near)):
        return float(outer)
    if far < 1 - np.clip(2 * abs(far - near), 1e-7, 1e-2):
        return float(-outer / np.log2(far))
    return math.copysign(math.inf, outer) if near > 0.9 else float(outer)


def boundary(holds: Callable[[Array], Any], inside: Array, outside: Array) -> Array:
    """Return, for each pair, the last point from ``inside`` to ``outside`` where ``holds``."""
    steps, rows = np.linspace(0, 1, 33), np.arange(len(inside))
    for _ in range(11):
        points = inside[:, None] + (outside - inside)[:, None] * steps
        fails = ~holds(points)
        fails[:, 0], fails[:, -1] = False, True
        first = fails.argmax(axis=1)
        inside, outside = points[rows, first - 1], points[rows, first]
    return inside


def peak(function: Callable[[Array], Array], lo: Array, hi: Array, rounds: int = 8) -> Array:
    """Return where ``function``, given points shaped (bracket, point), is largest in each."""
    steps, rows = np.linspace(0, 1, 33), np.arange(len(lo))
    for _ in range(rounds):
        points = lo[:, None] + (hi - lo)[:, None] * steps
        values = function(points)
        best = np.where(np.isnan(values), -np.inf, values).argmax(axis=1)
        lo, hi = points[rows, np.maximum(best - 1, 0)], points[rows, np.minimum(best + 1, 32)]
    return points[rows, best]
