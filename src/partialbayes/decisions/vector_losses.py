"""Losses that judge a vector of estimates as a whole, along the last axis."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from partialbayes.core.diagnostics import ess_mean
from partialbayes.core.inputs import Array
from partialbayes.decisions.monte_carlo import batch_starts

_PILOT = 20_000


class VectorLoss(ABC):
    """A loss for a vector. Subclasses need only ``__call__``."""

    @abstractmethod
    def __call__(self, target: Any, action: Any) -> Array:
        """Return one loss for each vector along the last axis."""

    def minimise(self, rows: Array, start: Array) -> Array:
        """Return the action with the least mean loss over ``rows``, shaped (draw, element)."""
        from scipy.optimize import minimize

        scale = rows.std(axis=0) + 1e-12 * np.abs(start) + 1e-300
        base = float(np.mean(self(rows, start)))
        found = minimize(
            lambda step: (
                np.nan_to_num(np.mean(self(rows, start + scale * step)), nan=np.inf) - base
            ),
            np.zeros(len(start)),
            method="Powell",
            options={"xtol": 1e-6, "ftol": 1e-8},
        )
        return start + scale * found.x

    def solve(self, draws: Array) -> tuple[Array, Array]:
        """Return the best action for draws (chain, draw, element), and its MCSE from batches."""
        rows = draws.reshape(-1, draws.shape[-1])
        pilot = rows[:: max(len(rows) // _PILOT, 1)]
        action = self.minimise(rows, self.minimise(pilot, np.median(pilot, axis=0)))
        # The error of a smooth problem falls as 1/sqrt(n), so some of the draws can measure it.
        some = draws[:, : max(2 * _PILOT // len(draws), _PILOT // 2)]
        ess = float(ess_mean(np.moveaxis(some, -1, 0)).min())
        used = some.reshape(-1, draws.shape[-1])
        edges = itertools.pairwise(batch_starts(len(used), ess, most=24))
        batches = np.array([self.minimise(used[lo:hi], action) for lo, hi in edges])
        return action, batches.std(axis=0, ddof=1) * math.sqrt(len(used) / len(rows) / len(batches))


@dataclass(frozen=True)
class SquaredDistance(VectorLoss):
    """The mean of the squared errors. The best action is the vector of means."""

    def __call__(self, target: Any, action: Any) -> Array:
        return np.square(np.subtract(target, action, dtype=float)).mean(axis=-1)


@dataclass(frozen=True)
class AbsoluteDistance(VectorLoss):
    """The mean of the absolute errors. The best action is the vector of medians."""

    def __call__(self, target: Any, action: Any) -> Array:
        return np.abs(np.subtract(target, action, dtype=float)).mean(axis=-1)


@dataclass(frozen=True)
class SupremumDistance(VectorLoss):
    """The largest absolute error. Its best action depends on the joint posterior."""

    def __call__(self, target: Any, action: Any) -> Array:
        target, action = np.broadcast_arrays(target, action)
        worst, error = np.zeros(target.shape[:-1]), np.empty(target.shape[:-1])
        for index in range(target.shape[-1]):  # NumPy reduces a short last axis slowly
            np.subtract(target[..., index], action[..., index], out=error, dtype=float)
            np.maximum(worst, np.abs(error, out=error), out=worst)
        return worst[()]

    def minimise(self, rows: Array, start: Array) -> Array:
        """Search a box around ``start``, and move the box while the answer is on its edge."""
        scale = float(np.mean(self(rows[:_PILOT], start)))
        # Many draws have been through a pilot, whose answer is already this close.
        radius = 2 / math.sqrt(_PILOT) if len(rows) > 4 * _PILOT else 1.0
        while scale > 0:
            step = _supremum_step(rows, start, scale, radius)
            start = start + scale * step
            if np.abs(step).max() < 0.999 * radius:
                break
            radius *= 2
        return start


def _supremum_step(rows: Array, start: Array, scale: float, radius: float) -> Array:
    from scipy.optimize import minimize

    def pull(errors: Array, worst: Array) -> Array:
        signs = (errors == -worst).view(np.int8) - (errors == worst).view(np.int8)
        return signs.sum(axis=1, dtype=np.int32)

    # A draw whose worst element stays the worst throughout the box adds only a constant slope.
    slope, contested = np.zeros(len(start)), []
    for block in np.array_split(rows, 1 + rows.size // 2**15):
        errors = np.subtract(block.T, start[:, None], order="C")
        sizes = np.abs(errors)
        worst = sizes.max(axis=0)
        rivals = (sizes >= worst - 2 * radius * scale).sum(axis=0, dtype=np.int32)
        close = (rivals > 1) | (worst < radius * scale)
        slope += pull(errors, np.where(close, np.inf, worst))
        contested.append(errors.compress(close, axis=1) / scale)
    columns = np.concatenate(contested, axis=1)

    def objective(step: Array) -> tuple[float, Array]:
        errors = columns - step[:, None]
        worst = np.abs(errors).max(axis=0)
        return (worst.sum() + slope @ step) / len(rows), (slope + pull(errors, worst)) / len(rows)

    # A gradient far below its own Monte Carlo error is as good as zero.
    options = {"gtol": 0.05 / math.sqrt(rows.size), "ftol": 1e-13}
    box = [(-radius, radius)] * len(start)
    return minimize(
        objective, 0 * slope, jac=True, method="L-BFGS-B", bounds=box, options=options
    ).x


@dataclass(frozen=True, repr=False)
class VectorFunction(VectorLoss):
    """A user's function of a whole vector, written for one vector or for a stack of them."""

    function: Callable[..., Any]
    stacked: bool

    def __call__(self, target: Any, action: Any) -> Array:
        if self.stacked:
            return np.asarray(self.function(target, action), dtype=float)
        return np.vectorize(self.function, [float], signature="(k),(k)->()")(target, action)

    def __repr__(self) -> str:
        return "the given loss"


def as_vector_loss(function: Callable[..., Any], rows: Array) -> VectorLoss | None:
    """Return ``function`` as a vector loss if it gives one number for a vector, else ``None``."""
    probe = rows[np.arange(rows.shape[1] + 1) % len(rows)]
    try:
        singles = np.array([function(row, probe[-1]) for row in probe], dtype=float)
    except (TypeError, ValueError, IndexError):
        singles = None
    if singles is not None and singles.ndim > 1:
        return None
    try:
        together = np.asarray(function(probe, probe[-1]), dtype=float)
    except (TypeError, ValueError, IndexError):
        together = np.empty(0)
    if together.shape == (len(probe),) and (singles is None or np.allclose(singles, together)):
        return VectorFunction(lambda t, a: _over_rows(function, t, a), stacked=True)
    return None if singles is None else VectorFunction(function, stacked=False)


def _over_rows(function: Callable[..., Any], target: Array, action: Array) -> Array:
    return np.reshape(function(target.reshape(-1, target.shape[-1]), action), target.shape[:-1])
