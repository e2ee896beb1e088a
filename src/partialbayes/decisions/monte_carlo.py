"""How far an action from draws may be from the posterior's own, and whether a loss has a mean."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtr

from partialbayes.core.diagnostics import block_means, ess_mean, mcse_mean
from partialbayes.core.inputs import Array
from partialbayes.decisions.laws import Draws

CLOSE = 3.0
"""Two actions whose losses differ by fewer Monte Carlo errors than this are too close to call."""

_REPLICATES = 400
_BLOCKS = 2**15
_LONGEST_TAIL = 10_000


class Average(NamedTuple):
    """What the draws say of an expected loss, apart from its value."""

    mcse: float = 0.0
    pareto_k: float = math.nan
    heavy: bool = False
    ess: float = math.inf


def mean_error(values: Any) -> float:
    """ArviZ's MCSE of the mean of draws shaped (chain, draw), very long chains in blocks."""
    width = values.shape[1] // _BLOCKS
    return float(mcse_mean(block_means(values, width) if width > 1 else values))


def _effective_size(values: Any, mcse: float) -> float:
    return float(values.var(ddof=1)) / mcse**2 if mcse**2 > 0 else values.size


def average(losses: Array, tail: Array | None, target: Array) -> Average:
    """Judge the mean of losses shaped (chain, draw), by ArviZ's limit on the Pareto k of ``tail``.

    Chains can agree on a symmetric loss while far apart, so the ``target`` is diagnosed too.
    """
    if math.isnan(mcse := mean_error(losses)):
        return Average(math.nan)
    ess, size = _effective_size(losses, mcse), losses.size
    limit, k = min(max(1 - 1 / math.log10(size), 0.5), 0.7), math.nan
    if tail is not None:
        length = int(min(3 * size / math.sqrt(min(ess, size)), size / 5, _LONGEST_TAIL))
        k = _pareto_k(tail, length)
        # A tail that only starts out heavy, as a steep loss on a light posterior does, is no harm.
        if k > limit and length >= 200 and (farther := _pareto_k(tail, length // 4)) < 0.5:
            k = farther
    thinned = target[:, :: 1 + target.shape[1] // 4096]
    return Average(
        mcse, k, k > limit, min(ess, ess_mean(np.moveaxis(thinned, (0, 1), (-2, -1))).min())
    )


def is_heavy(losses: Array) -> bool:
    """Whether independent losses have too heavy a tail to average."""
    squares, chain = (losses - losses.mean()) ** 2, losses[None]
    # Where no one loss stands out, the fit would cost more than the simulation and find nothing.
    return bool(squares.max() > 0.05 * squares.sum() and average(chain, chain, chain).heavy)


def quantile_mcse(draws: Draws, probability: float, quantile: float) -> float:
    """ArviZ's MCSE of a quantile: half the gap between two order statistics."""
    below, size = draws.target <= quantile, draws.target.size
    ess = _effective_size(below, mean_error(below))
    shares = betaincinv(ess * probability + 1, ess * (1 - probability) + 1, ndtr([-1, 1]))
    ranks = [math.floor(shares[0] * size - 1), math.ceil(shares[1] * size - 1)]
    low, high = draws.order_statistics(ranks)
    return (high - low) / 2


def batch_starts(size: int, ess: float, most: int) -> Any:
    """Cut draws, chain after chain, into batches far longer than their autocorrelation time."""
    return np.linspace(0, size, int(np.clip(ess / 25, 4, most)) + 1).astype(int)


def resampled_mcse(draws: Draws, loss: Callable[[float], Array], action: float) -> float:
    """Return the spread of the best action as batches of draws are reweighted at random.

    This needs no derivative, so it serves losses with jumps, whose actions converge more slowly
    than a mean, and it grows to the distance between two modes when the draws cannot choose.
    """
    ess = float(ess_mean(draws.target.clip(*draws.rough_quantiles([0.05, 0.95]))))
    edges = batch_starts(draws.target.size, ess, most=100)
    steps = max(draws.scale, 1e-3 * abs(action)) * np.geomspace(1e-3 / math.sqrt(ess), 4, 48)
    grid = np.concatenate([[action], action - steps, action + steps, draws.landmarks()])
    sums = np.stack([np.add.reduceat(loss(a).ravel(), edges[:-1]) for a in grid], axis=1)
    allowed = np.isfinite(sums).all(axis=0)
    grid, curves = grid[allowed], sums[:, allowed] / np.diff(edges)[:, None]
    mean, count = sums[:, allowed].sum(axis=0) / edges[-1], len(curves)
    weights = np.random.default_rng(0).standard_normal((_REPLICATES, count))
    noise = weights @ (curves - mean) / math.sqrt(count * (count - 1))
    return float(np.sqrt(np.mean((grid[np.argmin(mean + noise, axis=1)] - action) ** 2)))


def _pareto_k(values: Array, tail: int) -> float:
    """ArviZ's Pareto k of the ``tail`` largest values; NaN if they are too few or too tied."""
    size = values.size
    if tail < 5:
        return math.nan
    # ArviZ sorts all that it is given, and fits the top fifth if the efficiency is negligible.
    top = np.partition(values, size - 5 * tail, axis=None)[size - 5 * tail :]
    if len(np.unique(np.sort(top)[-tail:])) < 5:
        return math.nan
    from arviz_stats.base import array_stats

    return float(array_stats.pareto_khat(top[None], r_eff=1e-12, tail="right"))
