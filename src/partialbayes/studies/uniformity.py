"""Whether fractional ranks are uniform, from running totals that do not grow with their number.

Each quantity takes four tests, all exact: the mean of its ranks' normal scores, their variance,
their ECDF at fixed points, and the coverage of central intervals. The chance of a false alarm is
shared out among them by Bonferroni's rule, which holds whatever their dependence.
"""

from typing import Any

import numpy as np
from scipy.special import bdtr, bdtrc, chdtr, chdtrc, ndtr, ndtri

from partialbayes.core.inputs import Array

BINS = 200
TESTS = ("shift", "spread", "ecdf", "coverage")
POINTS = {
    "ecdf": np.r_[2, 5, 10:191:10, 195, 198] / BINS,
    "coverage": np.r_[20:181:20, 190, 196, 198] / BINS,
}


class Tally:
    """A histogram of each quantity's ranks, and the sums of their normal scores."""

    def __init__(self, quantities: int, level: float) -> None:
        self.level, self.count = level, 0
        self.histogram = np.zeros((quantities, BINS), np.int64)
        self.covered, self._sums, self._squares = np.zeros((3, quantities))

    def add(self, ranks: Array) -> None:
        """Count ranks of shape (replicate, quantity)."""
        np.add.at(self.histogram, (np.arange(ranks.shape[1]), (ranks * BINS).astype(int)), 1)
        scores = ndtri(ranks)
        self.count += len(ranks)
        self.covered += (np.abs(2 * ranks - 1) < self.level).sum(axis=0)
        self._sums += scores.sum(axis=0)
        self._squares += (scores**2).sum(axis=0)

    @property
    def shift(self) -> Array:
        """How far the posterior sits above the truth, on average, in its own sds."""
        return -self._sums / self.count

    @property
    def spread(self) -> Array:
        """The sd of the truth about the posterior's centre, in the posterior's sds."""
        return np.sqrt(np.maximum(self._squares - self.count * self.shift**2, 0) / (self.count - 1))

    def below(self, test: str) -> Any:
        """Count the ranks under each of the ECDF's points, or inside each central interval."""
        cumulative = np.pad(self.histogram.cumsum(axis=1), [(0, 0), (1, 0)])
        edges = np.rint(POINTS[test] * BINS).astype(int)
        if test == "ecdf":
            return cumulative[:, edges]
        return cumulative[:, (BINS + edges) // 2] - cumulative[:, (BINS - edges) // 2]

    def p_values(self) -> Array:
        """Return two-sided p-values (quantity, test), each corrected for its number of points."""
        n = self.count
        squares = (n - 1) * self.spread**2
        tails = [
            ndtr(-np.abs(self.shift) * np.sqrt(n)),
            np.minimum(chdtr(n - 1, squares), chdtrc(n - 1, squares)),
        ]
        for test, shares in POINTS.items():
            counts = self.below(test)
            tail = np.minimum(bdtr(counts, n, shares), bdtrc(counts - 1, n, shares))
            tails.append(tail.min(axis=1) * len(shares))
        return 2 * np.column_stack(tails)


def band(test: str, count: int, false_alarm: float) -> tuple[Array, Array]:
    """Return the least and greatest shares at ``POINTS[test]`` that pass a test at this rate."""
    from scipy.stats import binom

    tail, shares = false_alarm / (2 * len(POINTS[test])), POINTS[test]
    return binom.ppf(tail, count, shares) / count, binom.isf(tail, count, shares) / count
