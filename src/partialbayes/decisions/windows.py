"""Exact global optima of the two window losses on point masses, by one sweep of the line."""

import numpy as np

from partialbayes.core.inputs import Array


def _running(terms: Array, centre: int) -> Array:
    """Cumulative sums taken outward from ``centre``, so that outliers cost the bulk no digits."""
    below = -np.cumsum(terms[:centre][::-1])[::-1]
    return np.concatenate([below, [0.0], np.cumsum(terms[centre:])])


def fullest_windows(values: Array, masses: Array, half_width: float) -> list[tuple[float, float]]:
    """Return the ranges of midpoints whose window holds the most mass. ``values`` ascend."""
    reach = values + 2 * half_width
    stop = np.searchsorted(values, reach + 4 * np.spacing(np.abs(reach)), side="right")
    total = _running(masses, 0)
    held = total[stop] - total[:-1]
    best = np.flatnonzero(held >= held.max() - min(1e-12, held.max() * 1e-9))
    merged: list[tuple[float, float]] = []
    for lo, hi in zip(values[stop[best] - 1] - half_width, values[best] + half_width, strict=True):
        if abs(hi - lo) <= 1e-12 * half_width or hi < lo:
            lo = hi = (lo + hi) / 2
        if merged and lo <= merged[-1][1] + 1e-12 * half_width:
            lo = merged.pop()[0]
        merged.append((lo, hi))
    return merged


def best_trimmed_means(values: Array, masses: Array, cutoff: float) -> Array:
    """Return the actions that minimise the truncated quadratic loss. ``values`` ascend.

    The best action is the mean of the points within ``cutoff`` of it. Those points are one of 2n
    runs, and charging a run its own variance and the rest cutoff² never undercuts the minimum.
    """
    centre = int(np.searchsorted(np.cumsum(masses), 0.5))
    offsets = values - values[centre]
    mass, first, second = (_running(masses * offsets**power, centre) for power in range(3))
    index = np.arange(len(values))
    starts = np.concatenate([index + 1, np.searchsorted(offsets, offsets - 2 * cutoff)])
    stops = np.concatenate([np.searchsorted(offsets, offsets + 2 * cutoff), index + 1])
    held = mass[stops] - mass[starts]
    means = (first[stops] - first[starts]) / held
    spread = second[stops] - second[starts] - held * means**2
    outside = (mass[-1] - mass[stops]) + (mass[starts] - mass[0])
    cost = np.where(held > 1e-9, np.maximum(spread, 0) + outside * cutoff**2, np.inf)
    best = np.sort(means[cost <= np.nanmin(cost) * (1 + 1e-11)])
    distinct = np.diff(best, prepend=-np.inf) > 1e-4 * cutoff
    return values[centre] + best[distinct]
