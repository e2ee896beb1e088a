"""Finding the directions along which a density never falls, and naming them."""

from collections.abc import Collection

import numpy as np
import pymc as pm

from partialbayes.core.inputs import Array
from partialbayes.engine import Density
from partialbayes.engine.parts import owners

MOST_UNKNOWNS = 500  # beyond this, Hessians cost more than sampling does
_DISTANCES = np.array([3, 30, 300, 3e4, 3e6])
_BEFORE_OVERFLOW = 300  # for coordinates that a transform exponentiates
_LEVEL = 1e-2  # a smaller fall in the log density is none
_WEAKEST = 3
_INVOLVED = 0.05  # of the largest coordinate of a direction


def require_proper(model: pm.Model, density: Density, data: str) -> None:
    """Refuse unknowns with flat priors that ``data``, a description, leave without a posterior."""
    flat = [
        name
        for name in density.names
        if isinstance(model.named_vars[name].owner.op, pm.Flat | pm.HalfFlat)
    ]
    if not flat or density.size > MOST_UNKNOWNS:
        return
    try:
        peak = density.mode(density.start())
    except ValueError:  # JAX lacks a second derivative; the chains' diagnostics remain
        return
    if not peak.found and (reason := level_direction(model, density, peak.point, 0, flat)):
        raise ValueError(
            f"with flat priors, {data} give no proper posterior: {reason}. Use a proper prior, or "
            "remove what the data cannot tell apart"
        )


@np.errstate(all="ignore")
def level_direction(
    model: pm.Model, density: Density, point: Array, dataset: int, among: Collection[str]
) -> str | None:
    """Describe a line from ``point``, within these unknowns, on which the density stays level."""
    names = owners(density)
    chosen = np.isin(names, list(among))
    height, _, hessian = density.derivatives(point, dataset, order=2)
    if not np.isfinite(height):
        return None
    directions = np.zeros((0, density.size))
    for part in (np.eye(chosen.sum()), _weakest(hessian[np.ix_(chosen, chosen)]), point[chosen]):
        rows = np.zeros((len(np.atleast_2d(part)), density.size))
        rows[:, chosen] = part
        directions = np.concatenate([directions, rows[rows.any(axis=1)]])
    directions /= np.abs(directions).max(axis=1, keepdims=True)

    transformed = [model.rvs_to_transforms[model.named_vars[name]] is not None for name in names]
    reach = _BEFORE_OVERFLOW / np.abs(directions * transformed).max(axis=1)
    distances = np.minimum(_DISTANCES, reach[:, None])[:, None] * np.array([[1], [-1]])
    far = point + distances[..., None] * directions[:, None, None]
    heights = density.derivatives(far, dataset, order=1)[0]
    level = ~(heights < height - _LEVEL).any(axis=-1) & ~np.isnan(heights).all(axis=-1)
    if not level.any():
        return None
    best = level.sum(axis=1).argmax()
    moving = _involved(density, directions[best])
    if level[best].all() and _level_at_start(density, directions[best], dataset):
        return f"the data do not identify {moving}, since the likelihood is level along a ridge"
    return (
        f"the maximum in {moving} is at infinity, or on the edge of the allowed range, as with "
        "separated classes, counts that are all zero or a variance of zero"
    )


def least_determined(density: Density, point: Array, dataset: int) -> str:
    """Name the unknowns along the direction of least curvature."""
    return _involved(density, _weakest(density.hessian(point, dataset))[0])


def _level_at_start(density: Density, direction: Array, dataset: int) -> bool:
    """Tell a ridge from the plateau that a climb to infinity ends on."""
    line = density.start(dataset) + np.array([[0], [1], [-1]]) * direction
    return not np.ptp(density.derivatives(line, dataset, order=1)[0]) > _LEVEL


def _involved(density: Density, direction: Array) -> str:
    moving = np.abs(direction) >= _INVOLVED * np.abs(direction).max()
    return " and ".join(dict.fromkeys(owners(density)[moving]))


@np.errstate(all="ignore")
def _weakest(hessian: Array) -> Array:
    """Return as rows the directions of least curvature, whatever the unknowns' units."""
    hessian = np.where(np.isfinite(hessian), hessian, 0)
    scale = np.abs(np.diagonal(hessian)) ** -0.5
    scale[~(scale < 1e100)] = 1
    vectors = np.linalg.eigh(-hessian * scale * scale[:, None]).eigenvectors
    return vectors.T[:_WEAKEST] * scale
