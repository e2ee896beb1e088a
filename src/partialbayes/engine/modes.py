"""Damped Newton ascent from many starts at once, indifferent to the unknowns' units."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array

if TYPE_CHECKING:
    from partialbayes.engine.density import Density

_ITERATIONS = 200
_BACKTRACKS = 40
_SINGULAR = 1e-13  # curvature, with the Hessian's diagonal scaled to one
_ROUNDING = 1e-3  # a climb that stalls with less than this to gain has arrived
_LEAST_DROP = 1e-3  # of the log density one sd from a peak; a normal's is 0.5


class Modes(NamedTuple):
    """Where each climb ended. ``factor @ factor.T`` is the inverse of the negative Hessian.

    ``found`` is false for a ridge, a saddle, a kink or a maximum at infinity.
    """

    point: Array
    logp: Array
    factor: Array
    found: Any


@np.errstate(all="ignore")
def find_modes(density: Density, starts: Array, dataset: Any, tolerance: float) -> Modes:
    """Climb from each row of ``starts``."""
    count, size = starts.shape
    x, logp = starts.copy(), np.full(count, np.nan)
    factors, found = np.tile(np.eye(size), (count, 1, 1)), np.zeros(count, bool)
    live = np.arange(count)
    for _ in range(_ITERATIONS):
        height, gradient, hessian = density.derivatives(x[live], dataset[live], order=2)
        logp[live] = height
        usable = np.isfinite(height + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
        hessian[~usable] = 0
        factor, concave = _inverse_root(-hessian)
        slope = np.vecmat(gradient, factor)
        gain = np.vecdot(slope, slope)
        factors[live], found[live] = factor, usable & concave & (gain < _ROUNDING)
        going = usable & (gain > tolerance)
        live, step = live[going], np.matvec(factor, slope)[going]
        if live.size:
            live = live[_line_search(density, x, dataset, live, step, height[going], gain[going])]
        if not live.size:
            break
    found[live] = False
    peaks = np.flatnonzero(found)
    around = x[peaks, None] + np.concatenate([factors[peaks].mT, -factors[peaks].mT], axis=1)
    heights = density.derivatives(around, dataset[peaks, None], order=1)[0]
    found[peaks] = ~(heights > logp[peaks, None] - _LEAST_DROP).any(axis=1)
    return Modes(x, logp, factors, found)


def _inverse_root(matrix: Array) -> tuple[Array, Any]:
    """Return F with F @ F.T the inverse, eigenvalues made positive; and whether they all were."""
    scale = np.abs(np.diagonal(matrix, axis1=1, axis2=2)) ** -0.5
    scale[~(scale < 1e100)] = 1
    scaled = np.clip(matrix * scale[:, None] * scale[:, :, None], -1e100, 1e100)
    values, vectors = np.linalg.eigh(scaled)
    lengths = np.maximum(np.abs(values), _SINGULAR) ** -0.5
    return scale[:, :, None] * vectors * lengths[:, None], values[:, 0] > _SINGULAR


def _line_search(
    density: Density, x: Array, dataset: Any, rows: Any, step: Array, height: Array, gain: Array
) -> Any:
    """Move these rows of ``x`` uphill along ``step``; return which of them moved."""
    moved, trying, length = np.zeros(len(rows), bool), np.arange(len(rows)), 1.0
    for attempt in range(_BACKTRACKS):
        trial = x[rows[trying]] + length * step[trying]
        reached = density.derivatives(trial, dataset[rows[trying]], order=1)[0]
        better = (reached > height[trying] + 0.1 * length * gain[trying]) & (reached < np.inf)
        x[rows[trying[better]]], moved[trying[better]] = trial[better], True
        trying = trying[~better & (length * gain[trying] > 1e-9)]
        if not trying.size:
            break
        length /= 2 if attempt < 2 else 8
    return moved
