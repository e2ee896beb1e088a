"""Averaging a rule's error over any prior on alpha: a distribution, or draws from one."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from partialbayes.borrowing.integrals import FAR, Shrinker
from partialbayes.core.distributions import frozen_style
from partialbayes.core.inputs import Array, as_array

_EDGES = np.sinh(np.linspace(-1, 1, 6001) * np.arcsinh(FAR))
_QUANTILES = ndtr(np.linspace(-6, 6, 1201))


class AnyPrior:
    """A SciPy distribution, frozen or new-style, or an array of draws of any shape."""

    def __init__(self, prior: Any) -> None:
        self._prior = frozen_style(prior)
        self._draws = None if hasattr(prior, "cdf") else as_array("prior", prior).ravel()

    @cached_property
    def moments(self) -> tuple[float, float]:
        """The mean and variance; 0 and infinity if there is no variance."""
        if self._draws is not None:
            return self._draws.mean(), self._draws.var()
        self._quantiles  # noqa: B018 - refuses what is not one valid distribution
        variance = self._prior.var()
        return (self._prior.mean(), variance) if np.isfinite(variance) else (0.0, np.inf)

    def mean_error(self, curve: Shrinker, se: float) -> float:
        """Return the mean of ``curve.error`` at delta = alpha / se."""
        if self._draws is not None:
            return float(error_at(curve, self._draws / se).mean())
        # Cells are small both where the error bends and where the prior has its mass. A cell just
        # below each quantile holds any atom there.
        quantiles = self._quantiles
        below = np.nextafter(quantiles, -np.inf) - 1e-9 * se
        edges = np.unique(np.r_[_EDGES * se, quantiles, below])
        return float(mean_error_from_cdf(curve, edges / se, self._prior.cdf(edges)))

    @cached_property
    def _quantiles(self) -> Array:
        try:
            median = self._prior.ppf(0.5)
        except (AttributeError, TypeError):
            median = np.nan
        if np.size(median) != 1 or not np.isfinite(median):
            raise ValueError(
                "prior must be draws, or one univariate distribution with valid parameters, "
                "such as scipy.stats.t(3, scale=0.5)"
            )
        return self._prior.ppf(_QUANTILES)


def mean_error_from_cdf(curve: Shrinker, edges: Array, cdf: Array) -> Array:
    """Sum the error over cells of delta; ``cdf`` holds priors along its leading axes."""
    middles = np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]]
    return np.diff(cdf, prepend=0, append=1) @ error_at(curve, middles)


def error_at(curve: Shrinker, delta: Array) -> Array:
    """Return ``curve.error`` from a spline, which costs the same for any number of points."""
    return _spline(curve)(np.arcsinh(np.minimum(np.abs(delta), FAR * curve.reach)))


@lru_cache(maxsize=64)
def _spline(curve: Shrinker) -> CubicSpline:
    x = np.r_[np.arange(0, 4, 0.0125), np.arange(4, np.arcsinh(FAR * curve.reach) + 0.1, 0.04)]
    return CubicSpline(x, curve.error(np.sinh(x)), bc_type=("clamped", "not-a-knot"))
