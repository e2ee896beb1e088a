"""A weighted sum of independent Student t variables."""

from typing import Any

import numpy as np
import scipy

from partialbayes.core.inputs import Array
from partialbayes.families.mixtures import NormalMixture

_STEP = 0.05  # between the nodes for the log of the summed variance
_POINTS = np.arange(-3, 5)  # the nodes, about a value, that interpolate there
_NEGLIGIBLE = 1e-17
MIN_DF = 0.5


class StudentSum(NormalMixture):
    """``centre`` plus the sum of ``scales`` times independent t variables with ``dfs``.

    Each t is a normal with an inverse-gamma variance, so the sum is a normal whose variance is
    the sum of those. Convolving the variances needs no oscillating integral, however heavy the
    tails. Probabilities are right to about 1e-9.
    """

    def __init__(self, centre: float, scales: Array, dfs: Array) -> None:
        self._scales, self._dfs = scales, dfs
        terms = (_log_variance(df, scale) for df, scale in zip(dfs, scales, strict=True))
        nodes, weights = next(terms)
        for more, more_weights in terms:
            sums = np.logaddexp.outer(nodes, more).ravel()
            nodes, weights = _regrid(sums, np.outer(weights, more_weights).ravel())
        moments = int(dfs.min() > 1) + int(dfs.min() > 2)
        super().__init__(weights, 0.0, np.exp(nodes / 2), origin=centre, moments=moments)

    def var(self) -> Any:
        if self._moments < 2:
            return super().var()
        return np.sum(self._scales**2 * self._dfs / (self._dfs - 2))

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        rng = np.random.default_rng(random_state)
        terms = zip(self._dfs, self._scales, strict=True)
        return self._origin + sum(scale * rng.standard_t(df, size) for df, scale in terms)


def _log_variance(df: float, scale: float) -> tuple[Array, Array]:
    """Return the trapezoid rule for the log of the variance that mixes normals into a t."""
    shape = df / 2
    low = np.log(scipy.special.gammaincinv(shape, _NEGLIGIBLE) / shape)
    high = np.log(scipy.special.gammainccinv(shape, _NEGLIGIBLE) / shape)
    log_precision = np.arange(low, high, min(0.25, 0.5 / np.sqrt(shape)))
    weights = np.exp(shape * (log_precision - np.expm1(log_precision)))
    return 2 * np.log(scale) - log_precision, weights / weights.sum()


def _regrid(values: Array, weights: Array) -> tuple[Array, Array]:
    """Move weights onto an even grid, so that smooth functions keep their expectations."""
    kept = abs(weights) > _NEGLIGIBLE / 1000
    position, weights = values[kept] / _STEP, weights[kept]
    cell = np.floor(position)
    first = cell.min() + _POINTS[0]
    index = (cell - first).astype(np.intp)
    grid = np.zeros(index.max() + _POINTS[-1] + 1)
    # Lagrange's weights are polynomials in the offset, so only its powers need summing by cell.
    coefficients = np.linalg.inv(np.vander(_POINTS, increasing=True))
    for row in coefficients:
        totals = np.bincount(index, weights, minlength=len(grid))
        grid += np.convolve(totals, row)[-_POINTS[0] :][: len(grid)]
        weights = weights * (position - cell)
    return (first + np.arange(len(grid))) * _STEP, grid / grid.sum()
