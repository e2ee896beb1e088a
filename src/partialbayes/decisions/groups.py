"""Data from several groups, whose true values share a conjugate prior.

Each prior is given by its ``mean`` and a ``spread`` that is 0 when the groups are all alike, so
that the boundary is an ordinary point of the search.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from partialbayes.core.inputs import (
    Array,
    as_counts,
    as_positive,
    as_vector,
    per_row,
    require,
    require_aligned,
)
from partialbayes.core.labels import distinct_labels, own_labels

_STIRLING = 1e3


class Groups(ABC):
    """Each group's own ``estimate``, and what the three families need to share strength."""

    quantity: ClassVar[str]
    estimate: Array
    precision: Array
    """What an estimate's precision is proportional to: 1/se², the trials or the exposure."""

    def _label(self, groups: Any, data: Any) -> None:
        if groups is not None:
            require_aligned(data=data, groups=groups)
        found = distinct_labels("groups", groups, own_labels(data), len(self))
        self.labels = np.arange(len(self)) if found is None else found

    def __len__(self) -> int:
        return len(self.estimate)

    def __repr__(self) -> str:
        return f"{type(self).__name__} of {len(self)}"

    @property
    def pooled(self) -> float:
        """The estimate if all the groups are alike."""
        origin = self.estimate[0]
        return float(origin + np.average(self.estimate - origin, weights=self.precision))

    @abstractmethod
    def unit_variance(self, mean: Any) -> Any:
        """Return the sampling variance of an estimate of precision 1."""

    @abstractmethod
    def log_marginal(self, mean: Any, spread: Any) -> Any:
        """Return the log marginal likelihood, up to a constant."""

    @abstractmethod
    def best_mean(self, spread: float) -> float:
        """Return the prior mean that maximises the marginal likelihood at this spread."""

    @abstractmethod
    def spread_for(self, mean: float, variance: float) -> float:
        """Return the spread of the prior with these moments."""

    @abstractmethod
    def hyperparameters(self, mean: Any, spread: Any) -> dict[str, Any]:
        """Return the prior's constants, named as its family names them."""

    @abstractmethod
    def posterior(self, mean: Any, spread: Any) -> Any:
        """Return the groups' posteriors, for a positive spread, as one SciPy distribution."""

    def shrinkage(self, mean: float, spread: float) -> Array:
        """Return the weight of the prior mean in each group's posterior mean."""
        return 1 / (1 + self.precision * spread**2)

    @abstractmethod
    def interval(self, tail: float) -> tuple[Array, Array]:
        """Return each group's exact confidence interval from its own data."""


class NormalGroups(Groups):
    """Estimates with known standard errors. The spread is the prior's sd."""

    quantity = "mean"

    def __init__(self, estimates: Any, *, se: Any, groups: Any = None) -> None:
        self.estimate = as_vector("estimates", estimates).copy()
        self.se = as_positive("se", per_row("se", se, estimates)).copy()
        self.precision = self.se**-2
        self._label(groups, estimates)

    def unit_variance(self, mean: Any) -> Any:
        return 1.0

    def log_marginal(self, mean: Any, spread: Any) -> Any:
        ratio = self.precision * spread**2
        squares = self.precision * (self.estimate - mean) ** 2 / (1 + ratio)
        return -np.sum(np.log1p(ratio) + squares) / 2

    def best_mean(self, spread: float) -> float:
        origin, weights = self.estimate[0], 1 / (self.se**2 + spread**2)
        return float(origin + np.average(self.estimate - origin, weights=weights))

    def spread_for(self, mean: float, variance: float) -> float:
        return math.sqrt(variance)

    def hyperparameters(self, mean: Any, spread: Any) -> dict[str, Any]:
        return {"mu0": mean, "sigma0": spread}

    def posterior(self, mean: Any, spread: Any) -> Any:
        kept = spread**2 / (spread**2 + self.se**2)
        return scipy.stats.norm(mean + kept * (self.estimate - mean), self.se * np.sqrt(kept))

    def interval(self, tail: float) -> tuple[Array, Array]:
        margin = -scipy.special.ndtri(tail) * self.se
        return self.estimate - margin, self.estimate + margin


class CountGroups(Groups):
    """Counts, whose best prior mean has no closed form."""

    counts: Array

    @cached_property
    def tally(self) -> tuple[Array, Array, Array]:
        """The distinct pairs of a count and its size, and how many groups have each."""
        pairs, repeats = np.unique(self.counts + 1j * self.precision, return_counts=True)
        return pairs.real.copy(), pairs.imag.copy(), repeats.astype(float)

    @staticmethod
    @abstractmethod
    def marginal(counts: Any, size: Any, mean: Any, spread: Any, xp: Any) -> Any:
        """Each group's log marginal likelihood, written once for NumPy and for PyTensor."""

    @abstractmethod
    def _score(self, mean: float, spread: float) -> float:
        """Return a positive multiple of the slope of the log marginal likelihood in the mean."""

    def log_marginal(self, mean: Any, spread: Any) -> Any:
        counts, size, repeats = self.tally
        return repeats @ self.marginal(counts, size, mean, max(spread, 1e-100), _NumPy)

    def best_mean(self, spread: float) -> float:
        if spread == 0:
            return self.pooled
        low, high = self._mean_range()
        return scipy.optimize.brentq(self._score, low, high, (spread,), xtol=1e-300, rtol=1e-12)

    @abstractmethod
    def _mean_range(self) -> tuple[float, float]: ...


class BinomialGroups(CountGroups):
    """Successes in so many trials, with a Beta(a, b) prior. The spread is 1/sqrt(a + b)."""

    quantity = "probability"

    def __init__(self, successes: Any, *, trials: Any, groups: Any = None) -> None:
        self.counts = as_counts("successes", as_vector("successes", successes)).copy()
        self.precision = as_counts("trials", per_row("trials", trials, successes)).copy()
        require("trials", self.precision, self.precision > 0, "must be positive")
        require("successes", self.counts, self.counts <= self.precision, "must not exceed trials")
        self.estimate = self.counts / self.precision
        self._label(groups, successes)

    def unit_variance(self, mean: Any) -> Any:
        return mean * (1 - mean)

    @staticmethod
    def marginal(counts: Any, size: Any, mean: Any, spread: Any, xp: Any) -> Any:
        total, failures = spread**-2, size - counts
        alike = counts * xp.log(mean) + failures * xp.log1p(-mean)
        rises = _rise(mean * total, counts, xp) + _rise((1 - mean) * total, failures, xp)
        return alike + rises - _rise(total, size, xp)

    def _score(self, mean: float, spread: float) -> float:
        (counts, size, repeats), total = self.tally, spread**-2
        slopes = _rise_slope(mean * total, counts) - _rise_slope((1 - mean) * total, size - counts)
        return float(repeats @ slopes)

    def _mean_range(self) -> tuple[float, float]:
        margin = 0.25 / self.precision.sum()
        return margin, 1 - max(margin, 1e-15)

    def spread_for(self, mean: float, variance: float) -> float:
        room = mean * (1 - mean) - variance
        return math.sqrt(variance / room) if room > 0 else math.inf

    def hyperparameters(self, mean: Any, spread: Any) -> dict[str, Any]:
        return {"a": mean / spread**2, "b": (1 - mean) / spread**2}

    def posterior(self, mean: Any, spread: Any) -> Any:
        a, b = self.hyperparameters(mean, spread).values()
        return scipy.stats.beta(a + self.counts, b + (self.precision - self.counts))

    def interval(self, tail: float) -> tuple[Array, Array]:
        hits, misses = self.counts, self.precision - self.counts
        lower = scipy.special.betaincinv(hits, misses + 1, tail)
        upper = scipy.special.betainccinv(hits + 1, misses, tail)
        return np.where(hits > 0, lower, 0), np.where(misses > 0, upper, 1)


class PoissonGroups(CountGroups):
    """Counts over some exposure, with a Gamma(shape, rate) prior. The spread is 1/sqrt(shape)."""

    quantity = "rate"

    def __init__(self, counts: Any, *, exposure: Any = 1.0, groups: Any = None) -> None:
        self.counts = as_counts("counts", as_vector("counts", counts)).copy()
        self.precision = as_positive("exposure", per_row("exposure", exposure, counts)).copy()
        self.estimate = self.counts / self.precision
        self._label(groups, counts)

    def unit_variance(self, mean: Any) -> Any:
        return mean

    @staticmethod
    def marginal(counts: Any, size: Any, mean: Any, spread: Any, xp: Any) -> Any:
        shape, expected = spread**-2, mean * size
        alike = counts * xp.log(expected) - (shape + counts) * xp.log1p(expected / shape)
        return alike + _rise(shape, counts, xp)

    def _score(self, mean: float, spread: float) -> float:
        counts, size, repeats = self.tally
        return float(repeats @ ((counts - mean * size) / (1 + mean * size * spread**2)))

    def _mean_range(self) -> tuple[float, float]:
        return self.estimate.min() / 2, self.estimate.max() * 2

    def spread_for(self, mean: float, variance: float) -> float:
        return math.sqrt(variance) / mean

    def hyperparameters(self, mean: Any, spread: Any) -> dict[str, Any]:
        return {"shape": 1 / spread**2, "rate": 1 / (mean * spread**2)}

    def shrinkage(self, mean: float, spread: float) -> Array:
        return 1 / (1 + mean * self.precision * spread**2)

    def posterior(self, mean: Any, spread: Any) -> Any:
        shape, rate = self.hyperparameters(mean, spread).values()
        return scipy.stats.gamma(shape + self.counts, scale=1 / (rate + self.precision))

    def interval(self, tail: float) -> tuple[Array, Array]:
        lower = np.where(self.counts > 0, scipy.special.gammaincinv(self.counts, tail), 0)
        upper = scipy.special.gammainccinv(self.counts + 1, tail)
        return lower / self.precision, upper / self.precision


class _NumPy:
    log, log1p, where, minimum, maximum = np.log, np.log1p, np.where, np.minimum, np.maximum
    gammaln = scipy.special.gammaln


def _rise(x: Any, n: Any, xp: Any) -> Any:
    """log Γ(x + n) − log Γ(x) − n log x, which the plain difference loses as x grows."""
    small, large = xp.minimum(x, _STIRLING), xp.maximum(x, _STIRLING)
    plain = xp.gammaln(small + n) - xp.gammaln(small) - n * xp.log(small)
    series = (large + n - 0.5) * xp.log1p(n / large) - n + (1 / (large + n) - 1 / large) / 12
    return xp.where(x < _STIRLING, plain, series)


def _rise_slope(x: float, n: Array) -> Array:
    """ψ(x + n) − ψ(x), likewise."""
    if x < _STIRLING:
        return scipy.special.digamma(x + n) - scipy.special.digamma(x)
    return np.log1p(n / x) + n / (2 * x * (x + n)) + (x**-2 - (x + n) ** -2) / 12
