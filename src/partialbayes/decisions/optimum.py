"""Minimising an expected loss over the real line, and saying what kind of minimum it has."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.decisions.quadrature import TOLERANCE

type Status = Literal["ok", "infinite", "not attained", "not unique", "heavy tail", "too close"]
type Objective = Callable[[float, float], float]
"""The expected loss of an action, to a relative tolerance."""

_SCAN_TOLERANCE = 1e-6
_MOST_BASINS = 8
_TIE = 1e-9


class Optimum(NamedTuple):
    """The best action. It is NaN unless there is exactly one; ``minimisers`` lists intervals."""

    action: float
    expected_loss: float
    status: Status = "ok"
    note: str = ""
    minimisers: tuple[tuple[float, float], ...] = ()


def infinite(why: str = "") -> Optimum:
    """Every action has infinite expected loss."""
    note = f"The expected loss is infinite, so no action is best. {why}"
    return Optimum(math.nan, math.inf, "infinite", note.strip())


def unattained(direction: float) -> Optimum:
    """The expected loss keeps falling as the action runs off."""
    note = f"No action is best: the expected loss keeps falling toward {direction * math.inf:g}."
    return Optimum(math.nan, math.nan, "not attained", note)


def attained(intervals: Sequence[tuple[float, float]], expected_loss: float) -> Optimum:
    """The minimum is reached on these closed intervals, which may be single points."""
    if not math.isfinite(expected_loss):
        return infinite()
    found = tuple(sorted((float(lo), float(hi)) for lo, hi in intervals))
    if len(found) == 1 and found[0][0] == found[0][1]:
        return Optimum(found[0][0], expected_loss, minimisers=found)
    shown = [f"{lo:.7g}" if lo == hi else f"any from {lo:.7g} to {hi:.7g}" for lo, hi in found]
    more = f", and {len(shown) - 5} more" if len(shown) > 5 else ""
    note = f"Several actions are equally good: {', '.join(shown[:5])}{more}."
    return Optimum(math.nan, expected_loss, "not unique", note, found)


def search(objective: Objective, candidates: Array, scale: float) -> Optimum:
    """Scan the candidates, then descend into each of the best basins and compare them.

    ``scale`` is the length over which the objective changes. An undefined objective marks an
    action as not allowed.
    """
    grid = np.unique(candidates[np.isfinite(candidates)])

    def cost(action: float, tolerance: float = TOLERANCE) -> float:
        value = objective(action, tolerance)
        return math.inf if math.isnan(value) else value

    scan = np.array([objective(action, _SCAN_TOLERANCE) for action in grid])
    if np.isnan(scan).all():
        raise ValueError("loss is undefined (nan) for every action, somewhere in the posterior")
    scan[np.isnan(scan)] = np.inf
    # Of candidates that all but coincide keep the best, so that its neighbours bracket a basin.
    cluster = np.cumsum(np.diff(grid, prepend=-np.inf) > 1e-6 * scale)
    kept = np.lexsort([np.abs(grid), scan, cluster])[np.diff(cluster, prepend=0) > 0]
    grid, scan = grid[kept], scan[kept]
    if scan.min() == np.inf:
        return infinite()
    if scan.min() == -np.inf:
        return Optimum(math.nan, -math.inf, "infinite", "The expected loss is minus infinity.")
    padded = np.concatenate([[np.inf], scan, [np.inf]])
    basins = np.flatnonzero((scan < padded[:-2]) & (scan <= padded[2:]))
    basins = basins[np.argsort(scan[basins], kind="stable")[:_MOST_BASINS]]
    minima = sorted(_descend(cost, grid, int(index), scale) for index in basins)
    least = minima[0][0]
    variation = np.ptp(scan[np.isfinite(scan)])
    slack = _TIE * min(abs(least), variation) + 1e-15 * abs(least)

    intervals: list[tuple[float, float]] = []
    for value, action in minima:
        near = 1e-3 * scale
        if value <= least + slack and not any(a - near <= action <= b + near for a, b in intervals):
            lo, hi = (_flat_end(cost, action, least + slack, near, end) for end in grid[[0, -1]])
            # A plateau ends abruptly; a shallow basin goes on rising just as gently.
            gentle = lo < hi < lo + 1e300 and least + 1e3 * slack > min(
                cost(2 * lo - hi) if lo < action else math.inf,
                cost(2 * hi - lo) if hi > action else math.inf,
            )
            intervals.append((action, action) if gentle else (lo, hi))
    for direction, end in ((-1, grid[0]), (1, grid[-1])):
        if cost(end + direction * (abs(end) + scale)) < least - slack:
            return unattained(direction)
    return attained(intervals, least)


def _descend(
    cost: Callable[[float], float], grid: Array, index: int, scale: float
) -> tuple[float, float]:
    from scipy.optimize import minimize_scalar

    value, action = cost(grid[index]), float(grid[index])
    lo, hi = grid.take([index - 1, index + 1], mode="clip")
    # Brent's precision is relative to the offset, so a second, narrow pass sharpens a kink.
    for _ in range(2):
        centre = action
        found = minimize_scalar(
            lambda offset, centre=centre: cost(centre + offset),
            bounds=(lo - centre, hi - centre),
            method="bounded",
            options={"xatol": 1e-9 * min(scale, hi - lo) + 1e-16 * abs(centre)},
        )
        if found.fun < value - 1e-15 * abs(value):
            value, action = float(found.fun), centre + float(found.x)
        if abs(action - centre) < scale:
            break
        lo, hi = action - 1e-6 * abs(action - centre), action + 1e-6 * abs(action - centre)
    plain = round(action, 6 - math.floor(math.log10(scale))) + 0.0
    return value, plain if cost(plain) <= value + 1e-15 * abs(value) else action


def _flat_end(
    cost: Callable[[float], float], action: float, ceiling: float, step: float, limit: float
) -> float:
    """Return how far toward ``limit`` the cost stays under ``ceiling``: infinity if all the way."""
    direction = math.copysign(1, limit - action) if limit != action else math.copysign(1, limit)
    inside, outside = action, action + direction * max(step, 1e-12 * abs(action))
    while cost(outside) <= ceiling:
        if direction * (outside - limit) > 0:
            return direction * math.inf
        inside, outside = outside, action + 4 * (outside - action)
    if inside == action:
        return action
    while abs(outside - inside) > 1e-6 * step + 1e-15 * abs(inside):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if cost(middle) <= ceiling else (inside, middle)
    return inside
