"""Exploring a log density: whether it is quadratic, and where its mass lies."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from partialbayes.checks.quadrature import Hill, NoExactAnswer
from partialbayes.core.inputs import Array, require_memory

if TYPE_CHECKING:
    from partialbayes.engine import Density, Modes

_PRIOR_DRAWS, _DIRECTIONS, _STARTS = 256, 32, 48
_RADII = {1: 4000, 2: 300, 3: 300}  # along each ray; with more unknowns, few
_FEW_RADII = 12
_OVERFLOW = 300.0  # squares of exp(x) overflow soon after
_MAX_HILLS = 32
_FAINT, _FAINT_ROUGH = 30.0, 15.0  # log mass ratios past which a mode, or other summit, is ignored
_VALLEY = 2.0
_STEPS = np.geomspace(1e-14, 1e14, 94)


@dataclass(frozen=True, eq=False)
class Survey:
    """The density along rays from a first summit, and at draws from the prior."""

    density: Density
    summit: Modes
    prior: Array
    rays: Array
    heights: Array

    @classmethod
    def of(cls, model: Any, density: Density, seed: int) -> Self:
        rng, size, start = np.random.default_rng(seed), density.size, density.start()
        what = f"probing a density of {size:,} unknowns"
        require_memory(what, 64.0 * _FEW_RADII * size**2, "use pb.calibrate")
        summit = density.mode(start)
        centre, factor = (summit.point, summit.factor) if summit.found else (start, np.eye(size))
        slanted = rng.normal(size=(_DIRECTIONS if size > 1 else 0, size))
        slanted = slanted / np.linalg.norm(slanted, axis=1, keepdims=True) @ factor.T
        straight = np.diag(1 / np.linalg.norm(np.linalg.inv(factor), axis=0))
        directions = np.concatenate([straight, -straight, slanted])
        radii = np.geomspace(0.3, 1e5, _RADII.get(size, _FEW_RADII))
        rays = centre + directions[:, None] * radii[:, None]
        return cls(density, summit, _prior_draws(model, density, rng), rays, density.logp(rays))

    def is_quadratic(self, bounded: Any) -> bool:
        """Whether the summit's parabola gives the log density at every point surveyed."""
        return self.fits(self.rays, bounded, self.heights) and self.fits(self.prior, bounded)

    @np.errstate(all="ignore")
    def fits(self, points: Array, bounded: Any, heights: Array | None = None) -> bool:
        """Whether the parabola holds at these points, bar those where a transform overflows."""
        if not self.summit.found:
            return False
        heights = self.density.logp(points) if heights is None else heights
        whitened = (points - self.summit.point) @ np.linalg.inv(self.summit.factor).T
        radius = np.linalg.norm(whitened, axis=-1)
        misfit = np.abs(heights - self.summit.logp + radius**2 / 2)
        overflowed = (np.abs(points[..., bounded]) > _OVERFLOW).any(axis=-1)
        return bool(np.all(overflowed | (misfit < 1e-4 * (1 + radius) + 1e-6 * radius**2)))

    @np.errstate(all="ignore")
    def hills(self, draws: Array) -> tuple[list[Hill], Array]:
        """Climb from many places. Return the distinct summits, and a box around the mass."""
        density, inner = self.density, self.heights[:, 1:-1]
        crest = (inner > self.heights[:, :-2]) & (inner >= self.heights[:, 2:])
        ordinary = density.start()[None]
        starts = [
            ordinary,
            _highest(self.rays[:, 1:-1][crest], inner[crest], 2 * _STARTS),
            _highest(self.prior, density.logp(self.prior), _STARTS),
            self.prior[:_STARTS],
        ]
        heights = density.logp(draws)
        draws, heights = draws[np.isfinite(heights)], heights[np.isfinite(heights)]
        if len(draws):
            starts += [draws[:: -(-len(draws) // _STARTS)], draws[draws.argmin(axis=0)]]
            starts.append(draws[draws.argmax(axis=0)])
            # Where the density is unbounded every climb runs away, and only such a point is left.
            ranks = draws.argsort(axis=0).argsort(axis=0)
            ordinary = draws[np.abs(ranks - len(draws) / 2).max(axis=1).argmin()][None]
        modes = density.mode(np.concatenate(starts))
        hills = _distinct(density, modes, np.concatenate([ordinary, modes.point[~modes.found]]))

        corners = [h.centre + np.sqrt(np.diag(h.covariance)) * [[-4], [4]] for h in hills]
        likely = draws[heights > density.logp(hills[0].centre) - 2 * _FAINT]
        if len(likely):
            low, high = np.quantile(likely, [0.002, 0.998], axis=0)
            corners.append(np.array([low, high]) + (high - low) * [[-0.25], [0.25]])
        return hills, np.array([np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))])


def _prior_draws(model: Any, density: Density, rng: np.random.Generator) -> Array:
    """Draw from the prior, which shows narrow and distant modes that a ray would step over."""
    import pymc as pm
    from pytensor.graph.replace import clone_replace
    from pytensor.tensor import constant

    from partialbayes.engine.evaluation import IN_PYTHON

    flat = [rv for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)]
    fixed = density.constrain(density.start())
    try:
        with warnings.catch_warnings(action="ignore"):
            held = {rv: constant(fixed[rv.name]) for rv in flat}
            priors = clone_replace(model.free_RVs, held, rebuild_strict=False)
            values = pm.draw(priors, _PRIOR_DRAWS, random_seed=rng, mode=IN_PYTHON)
    except (NotImplementedError, ValueError, TypeError, OverflowError):
        return np.empty((0, density.size))
    points = density.unconstrain(dict(zip(density.names, values, strict=True)))
    return points[np.isfinite(points).all(axis=1)]


def _highest(points: Array, heights: Array, count: int) -> Array:
    return points[np.argsort(-heights)[:count]]


def _distinct(density: Density, modes: Modes, others: Array) -> list[Hill]:
    """Keep each smooth mode once, then any kink or edge that a valley parts from those kept."""
    points, factors = modes.point[modes.found], modes.factor[modes.found]
    masses = modes.logp[modes.found] + np.linalg.slogdet(factors)[1]
    heights = density.logp(others)
    others, heights = others[np.isfinite(heights)], heights[np.isfinite(heights)]
    widths = _widths(density, others, heights)
    rough_masses = heights + np.log(widths).sum(axis=1)
    best = max(masses.max(initial=-np.inf), rough_masses.max(initial=-np.inf))

    hills: list[Hill] = []
    for index in np.argsort(-masses)[: np.sum(masses > best - _FAINT)]:
        gaps = [np.linalg.solve(factors[index], hill.centre - points[index]) for hill in hills]
        if all(gap @ gap > 0.25 for gap in gaps):
            hills.append(Hill(points[index], factors[index] @ factors[index].T))
    for index in np.argsort(-rough_masses)[: np.sum(rough_masses > best - _FAINT_ROUGH)]:
        paths = [np.linspace(others[index], hill.centre, 33) for hill in hills]
        along = density.logp(np.reshape(paths, (-1, 33, density.size)))
        if np.all(~(along.min(axis=1) > along[:, [0, -1]].min(axis=1) - _VALLEY)):
            hills.append(Hill(others[index], np.diag(widths[index] ** 2)))
    if not hills:
        raise NoExactAnswer("its density was zero or undefined everywhere that the search looked")
    if len(hills) > _MAX_HILLS:
        raise NoExactAnswer(f"it has more than {_MAX_HILLS} modes")
    return hills


def _widths(density: Density, points: Array, heights: Array) -> Array:
    """How far each point can move along each axis, the better way, before the log density falls."""
    moves = np.multiply.outer(np.outer([-1, 1], _STEPS), np.eye(density.size))
    level = density.logp(points[:, None, None, None] + moves) > heights[:, None, None, None] - 0.5
    return np.r_[0, _STEPS][np.cumprod(level, axis=2).sum(axis=2).max(axis=1)]
