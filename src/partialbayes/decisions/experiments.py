"""Sampling models: how the data, or their sufficient statistic, vary when theta is the truth."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy
from scipy import special

from partialbayes.core.inputs import Array, as_integer, as_number
from partialbayes.decisions import losses
from partialbayes.decisions import quadrature as q
from partialbayes.decisions.actions import bayes_action
from partialbayes.decisions.functions import require_function, vectorised
from partialbayes.decisions.posteriors import exact_laws

type Rule = Callable[[Any], Any]
type Parts = Callable[[Array, Any], list[Array]]
"""Maps statistics x, and the index of the theta that each belongs to, to what is averaged."""

_CHUNK = 2**18


class Experiment(ABC):
    """A model for one statistic, over which expectations are sums or integrals."""

    space: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    """The ends of the parameter space."""
    closed: ClassVar[bool] = True
    """Whether its finite ends belong to it."""

    @abstractmethod
    def distribution(self, theta: Any) -> Any:
        """Return the SciPy distribution of the statistic."""

    def averages(self, theta: Array, parts: Parts) -> Array:
        """Return the expectation of each part, shaped (part, theta)."""
        return np.stack([self._careful(theta, i, parts) for i in range(len(theta))], axis=1)

    def _careful(self, theta: Array, index: int, parts: Parts) -> Array:
        """Follow the statistic's tails to their ends, so that an infinite risk is found."""
        law = exact_laws(self.distribution(theta[index]), name="distribution(theta)")[0][0]

        def mean(part: int) -> float:
            return law.expect(lambda x, _: parts(x, np.full(x.shape, index))[part])

        count = len(parts(law.rough_quantiles([0.5]), np.array([index])))
        return np.array([mean(part) for part in range(count)])


@dataclass(frozen=True)
class Statistic(Experiment):
    """A statistic of known distribution, as ``Statistic(lambda theta: stats.expon(0, theta))``."""

    of_theta: Callable[[float], Any]

    def __post_init__(self) -> None:
        require_function("of_theta", self.of_theta)

    def distribution(self, theta: Any) -> Any:
        return self.of_theta(theta)


class _Pivotal(Experiment):
    """The statistic is a function of theta and a pivot z, whose density is free of theta."""

    @property
    @abstractmethod
    def _edges(self) -> Array: ...

    @abstractmethod
    def _density(self, z: Array) -> Array: ...

    @abstractmethod
    def _statistic(self, theta: Array, z: Array) -> Array: ...

    def _rounding(self, theta: Array) -> Any:
        return 0.0

    def averages(self, theta: Array, parts: Parts) -> Array:
        step = _CHUNK // 256
        blocks = [np.arange(i, min(i + step, len(theta))) for i in range(0, len(theta), step)]
        return np.concatenate([self._block(theta, block, parts) for block in blocks], axis=1)

    def _block(self, theta: Array, block: Any, parts: Parts) -> Array:
        def weighted(z: Array, density: Array, index: Any) -> Array:
            values = parts(self._statistic(theta[index], z), index)
            out = np.empty((len(values), *values[0].shape))
            for row, value in zip(out, values, strict=True):
                np.multiply(value, density, out=row)
            return out

        def integrand(lo: Array, hi: Array, owner: Any) -> Array:
            if lo is starts:  # every theta begins with the same panels
                z = q.panel_nodes(edges[:-1], edges[1:]).ravel()
                values = weighted(z, self._density(z), block[:, None])
                return values.reshape(len(values), len(lo), -1)
            z = q.panel_nodes(lo, hi)
            return weighted(z, self._density(z), block[owner, None])

        edges, count = self._edges, len(block)
        starts, stops = np.tile(edges[:-1], count), np.tile(edges[1:], count)
        owner = np.repeat(np.arange(count), len(edges) - 1)
        found = q.integrate(integrand, starts, stops, owner, 1e-9 + self._rounding(theta[block]))
        ends = edges[[0, -1]]
        rim = np.abs(weighted(ends, self._density(ends), block[:, None])[0]).max(axis=1)
        for i in np.flatnonzero(rim * np.ptp(ends) > 1e-8 * np.abs(found[0])):
            found[:, i] = self._careful(theta, block[i], parts)
        return found


@dataclass(frozen=True, kw_only=True)
class NormalSample(_Pivotal):
    """``n`` values from N(theta, sigma²). Rules receive their mean."""

    n: int = 1
    sigma: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_integer("n", self.n))
        object.__setattr__(self, "sigma", as_number("sigma", self.sigma, above=0))

    @property
    def se(self) -> float:
        """The standard error of the mean."""
        return self.sigma / math.sqrt(self.n)

    def distribution(self, theta: Any) -> Any:
        return scipy.stats.norm(theta, self.se)

    def mle(self, mean: Any) -> Any:
        """The sample mean."""
        return mean

    def bayes_rule(self, *, mu0: float, sigma0: float, loss: Any = None) -> Rule:
        """Return the Bayes rule under the prior N(mu0, sigma0²), flat if sigma0 is infinite."""
        mu0, sigma0 = as_number("mu0", mu0), as_number("sigma0", sigma0, above=0, infinite=True)
        kept = 1 / (1 + (self.se / sigma0) ** 2)
        offset = _equivariant_action(scipy.stats.norm(0, self.se * math.sqrt(kept)), loss, "shift")
        return _named(lambda mean: kept * mean + ((1 - kept) * mu0 + offset))

    @property
    def _edges(self) -> Array:
        return np.array([-9.0, -5, -2.2, 0, 2.2, 5, 9])

    def _density(self, z: Array) -> Array:
        return np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)

    def _statistic(self, theta: Array, z: Array) -> Array:
        return theta + self.se * z

    def _rounding(self, theta: Array) -> Any:
        return 64 * q.EPS * np.abs(theta) / self.se


@dataclass(frozen=True, kw_only=True)
class VarianceSample(_Pivotal):
    """``n`` normal values of known mean and variance theta. Rules receive their sum of squares.

    For an unknown mean, take the squares about the sample mean, and ``n`` one smaller.
    """

    n: int
    space = (0.0, math.inf)
    closed = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_integer("n", self.n))

    def distribution(self, theta: Any) -> Any:
        return scipy.stats.chi2(self.n, scale=theta)

    def mle(self, squares: Any) -> Any:
        """The mean square."""
        return squares / self.n

    def bayes_rule(self, *, shape: float, rate: float, loss: Any = None) -> Rule:
        """Return the Bayes rule when the precision has the prior Gamma(shape, rate)."""
        shape, rate = as_number("shape", shape, at_least=0), as_number("rate", rate, at_least=0)
        factor = _equivariant_action(scipy.stats.invgamma(shape + self.n / 2), loss, "scale")
        return _named(lambda squares: factor * (rate + squares / 2))

    @property
    def _edges(self) -> Array:  # the pivot is log(squares / (n theta))
        half, tails = self.n / 2, np.array([1e-18, 1e-12, 1e-7, 1e-4, 0.01, 0.2])
        lower, upper = special.gammaincinv(half, tails), special.gammainccinv(half, tails)
        return np.log(np.concatenate([lower, upper[::-1]]) / half)

    def _density(self, z: Array) -> Array:
        edges, half = self._edges, self.n / 2
        nodes = q.panel_nodes(edges[:-1], edges[1:])
        total = np.exp(half * (nodes - np.expm1(nodes))) @ q.WEIGHTS @ np.diff(edges)
        return np.exp(half * (z - np.expm1(z))) / total

    def _statistic(self, theta: Array, z: Array) -> Array:
        return theta * (self.n * np.exp(z))


class _Counted(Experiment):
    """The statistic is a count, and expectations are sums over all but 1e-30 of its mass."""

    @abstractmethod
    def _spread(self, theta: Array) -> tuple[Array, Array, float]:
        """Return the count's mean, its variance and its largest value."""

    @abstractmethod
    def _log_ratio(self, count: Array, theta: Array) -> Array:
        """Return log P(count) − log P(count − 1)."""

    def outcomes(self, theta: Array) -> tuple[Array, Array]:
        """Return the least and the greatest count worth summing over."""
        mean, variance, most = self._spread(theta)
        reach = (12 * np.sqrt(variance) + 40) * (variance > 0)
        return np.floor(np.maximum(mean - reach, 0)), np.ceil(np.minimum(mean + reach, most))

    def averages(self, theta: Array, parts: Parts) -> Array:
        first, last = self.outcomes(theta)
        widths = last - first + 1
        if widths.max() > 2**23:
            raise ValueError("theta gives counts too large to sum over: use NormalSample")
        order = np.argsort(widths)
        cuts = np.flatnonzero(np.diff(np.cumsum(widths[order]) // _CHUNK, prepend=-1))
        found = []
        for start, stop in itertools.pairwise([*cuts, len(order)]):
            index = order[start:stop, None]
            counts = first[index] + np.arange(widths[index].max())
            possible, counts = counts <= last[index], np.minimum(counts, last[index])
            # Ratios of neighbours keep their digits where differences of log factorials do not.
            steps = self._log_ratio(counts, theta[index])
            steps[:, 0] = 0
            logs = np.cumsum(np.where(possible, steps, -np.inf), axis=1)
            mass = np.exp(logs - logs.max(axis=1, keepdims=True))
            mass /= mass.sum(axis=1, keepdims=True)
            found.append([np.sum(mass * v, axis=1, where=possible) for v in parts(counts, index)])
        return np.concatenate(found, axis=1)[:, np.argsort(order)]


@dataclass(frozen=True, kw_only=True)
class BinomialSample(_Counted):
    """``n`` trials, each a success with probability theta. Rules receive the successes."""

    n: int
    space = (0.0, 1.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", as_integer("n", self.n))

    def distribution(self, theta: Any) -> Any:
        return scipy.stats.binom(self.n, theta)

    def mle(self, successes: Any) -> Any:
        """The share of successes."""
        return successes / self.n

    def bayes_rule(self, *, a: float, b: float, loss: Any = None) -> Rule:
        """Return the Bayes rule under the prior Beta(a, b)."""
        a, b = as_number("a", a, above=0), as_number("b", b, above=0)
        return _rule_by_count(lambda x: scipy.stats.beta(a + x, b + self.n - x), loss)

    def _spread(self, theta: Array) -> tuple[Array, Array, float]:
        return self.n * theta, self.n * theta * (1 - theta), self.n

    def _log_ratio(self, count: Array, theta: Array) -> Array:
        return np.log((self.n - count + 1) / count) + special.logit(theta)


@dataclass(frozen=True, kw_only=True)
class PoissonSample(_Counted):
    """A count with mean theta × ``exposure``, such as a total. Rules receive the count."""

    exposure: float = 1.0
    space = (0.0, math.inf)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exposure", as_number("exposure", self.exposure, above=0))

    def distribution(self, theta: Any) -> Any:
        return scipy.stats.poisson(self.exposure * theta)

    def mle(self, count: Any) -> Any:
        """The observed rate."""
        return count / self.exposure

    def bayes_rule(self, *, shape: float, rate: float, loss: Any = None) -> Rule:
        """Return the Bayes rule under the prior Gamma(shape, rate)."""
        shape, rate = as_number("shape", shape, above=0), as_number("rate", rate, at_least=0)
        scale = 1 / (rate + self.exposure)
        return _rule_by_count(lambda x: scipy.stats.gamma(shape + x, scale=scale), loss)

    def _spread(self, theta: Array) -> tuple[Array, Array, float]:
        return self.exposure * theta, self.exposure * theta, math.inf

    def _log_ratio(self, count: Array, theta: Array) -> Array:
        return np.log(self.exposure * theta / count)


def _named(rule: Rule) -> Rule:
    rule.__name__ = "bayes"
    return vectorised(rule)


def _action(posterior: Any, loss: Any) -> float:
    found = bayes_action(posterior, loss)
    if found.status != "ok":
        raise ValueError(f"loss and this prior give no Bayes rule. {' '.join(found.notes())}")
    return found.action


def _equivariant_action(posterior: Any, loss: Any, change: str) -> float:
    """Return the action for a standard posterior, of which every other is a shift or a scaling."""
    if change not in getattr(losses.as_loss(loss), "equivariant", ()):
        raise ValueError(
            f"loss must be one whose best action follows a {change} of theta; for another, write "
            "the rule as a function that calls bayes_action"
        )
    return _action(posterior, loss)


def _rule_by_count(posterior: Callable[[Any], Any], loss: Any) -> Rule:
    loss = losses.as_loss(loss)
    once = functools.cache(lambda count: _action(posterior(count), loss))

    def rule(count: Any) -> Any:
        counts, index = np.unique(count, return_inverse=True)
        if isinstance(loss, losses.Squared):
            return posterior(counts).mean()[index]
        if isinstance(loss, losses.Absolute | losses.Pinball):
            return posterior(counts).ppf(loss.probability)[index]
        return np.array([once(x) for x in counts])[index]

    rule(0)
    return _named(rule)
