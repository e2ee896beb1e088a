"""The distribution of the target g(theta), as the losses need it: draws, or exact point masses."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import logsumexp

from partialbayes.core.inputs import Array
from partialbayes.decisions.functions import elementwise
from partialbayes.decisions.quadrature import TOLERANCE, beyond

type Integrand = Callable[[Any, Array], Any]
"""A function of the parameter and the target, in that order."""

_MOST_ATOMS = 2**22
_MOST_PEAKS = 10  # the most probable values, which a loss of exact hits would pick
_TAIL_STEPS = 256  # points to each doubling of the distance, where a discrete tail is thinned


class Law(ABC):
    """What is known about a scalar target."""

    @abstractmethod
    def expect(
        self, f: Integrand, kinks: Sequence[float] = (), tolerance: float = TOLERANCE
    ) -> float:
        """Return E f, not finite if it diverges. ``kinks`` are targets where f is not smooth."""

    @abstractmethod
    def log_expect(self, log_f: Integrand) -> float:
        """Return log E exp(log_f), without overflow."""

    @abstractmethod
    def quantiles(self, probability: float) -> tuple[float, float]:
        """Return the least and the greatest quantile, which differ where the cdf is flat."""

    @abstractmethod
    def reaches_zero(self) -> bool:
        """Say whether the target has mass or density at zero."""

    @property
    @abstractmethod
    def lowest(self) -> float:
        """The lower end of the target's support."""

    @property
    @abstractmethod
    def atoms(self) -> tuple[Array, Array]:
        """Ascending targets and their probabilities; for a density, its quadrature nodes."""

    def rough_quantiles(self, probabilities: Any) -> Any:
        """Return quantiles good enough to place a grid."""
        values, masses = self.atoms
        return values[np.searchsorted(np.cumsum(masses), probabilities).clip(max=len(values) - 1)]

    @cached_property
    def scale(self) -> float:
        """A positive measure of the target's spread."""
        low, lower, upper, high = self.rough_quantiles([1e-6, 0.25, 0.75, 1 - 1e-6])
        return float(upper - lower or high - low or 1.0)

    def landmarks(self) -> Array:
        """Return targets close enough together to show each mode."""
        tail = np.geomspace(1e-6, 1e-2, 5)
        return self.rough_quantiles(np.concatenate([tail, np.linspace(0.02, 0.98, 49), 1 - tail]))

    def moments(self) -> tuple[float, float]:
        """Return the target's mean and variance."""
        centre = float(self.rough_quantiles(0.5))
        mean = centre + self.expect(lambda _, t: t - centre)
        return mean, self.expect(lambda _, t: (t - mean) ** 2) if math.isfinite(mean) else math.inf


class Draws(Law):
    """Draws of the target, shaped (chain, draw), with those of the parameter."""

    def __init__(self, theta: Any, target: Array) -> None:
        self.theta, self.target = theta, target

    def expect(
        self, f: Integrand, kinks: Sequence[float] = (), tolerance: float = TOLERANCE
    ) -> float:
        return float(np.mean(f(self.theta, self.target)))

    def log_expect(self, log_f: Integrand) -> float:
        values = log_f(self.theta, self.target)
        top = values.max()
        return float(top + np.log(np.mean(np.exp(values - top))))

    def quantiles(self, probability: float) -> tuple[float, float]:
        # Any point between two order statistics estimates the posterior's one quantile.
        place = probability * self.target.size
        low, high = self.order_statistics([math.ceil(place - 1e-9) - 1, math.floor(place + 1e-9)])
        return (low + high) / 2, (low + high) / 2

    def landmarks(self) -> Array:
        values, counts = np.unique(self.ordered, return_counts=True)
        tied = counts > 1
        commonest = values[tied][np.argsort(counts[tied])[-_MOST_PEAKS:]]
        return np.concatenate([super().landmarks(), commonest])

    def order_statistics(self, ranks: Sequence[int]) -> list[float]:
        """Return the draws of the given ranks, counted from 0."""
        return self.ordered.take(ranks, mode="clip").tolist()

    @cached_property
    def ordered(self) -> Array:
        return np.sort(self.target, axis=None)

    def reaches_zero(self) -> bool:
        return bool(self.target.min() <= 0 <= self.target.max())

    @property
    def lowest(self) -> float:
        return float(self.target.min())

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        return self.ordered, np.full(self.target.size, 1 / self.target.size)

    def moments(self) -> tuple[float, float]:
        return float(self.target.mean()), float(self.target.var())


class Discrete(Law):
    """An exact discrete distribution: its bulk term by term, and long tails thinned."""

    def __init__(self, distribution: Any, g: Callable[..., Any] | None = None) -> None:
        self.tails: list[Any] = []
        listed = getattr(distribution, "dist", distribution)
        if hasattr(listed, "xk"):
            self.theta = listed.xk + (distribution.support()[0] - listed.xk[0])
            self.log_mass = np.log(listed.pk)
        else:
            self.theta, self.log_mass = self._lattice(distribution)
        self.theta = self.theta.astype(np.float64)
        self.log_mass -= require_unit_mass(logsumexp(self.log_mass), slack=1e-2)
        self.possible, self.mass = self.log_mass > -np.inf, np.exp(self.log_mass)
        self.target = self.theta if g is None else elementwise("g", g, self.theta)
        require_defined(self.theta[self.mass > 0], self.target[self.mass > 0])

    def _lattice(self, distribution: Any) -> tuple[Array, Array]:
        lower, centre, upper = distribution.ppf(np.array([0.25, 0.5, 0.75]))
        first, last = (float(end) for end in distribution.support())
        reach = last - first if last - first < 2**21 else max(2**14, 20 * (upper - lower))
        below, above = min(reach, centre - first), min(reach, last - centre)
        if below + above > _MOST_ATOMS:
            raise ValueError(
                f"the distribution spreads over more than {_MOST_ATOMS:,} values: "
                "pass draws from it, or a continuous approximation"
            )
        points = [centre + np.arange(-round(below), round(above) + 1)]
        widths = [np.ones(len(points[0]))]
        distance = (reach + 0.5) * 2 ** (np.arange(10 * _TAIL_STEPS + 1) / _TAIL_STEPS)
        for sign, end in ((-1, first), (1, last)):
            if abs(end - centre) > reach:
                points.append(centre + sign * np.round(distance))
                widths.append(distance * math.log(2) / _TAIL_STEPS)
                widths[-1][0] /= 2
                self.tails.append(sum(map(len, points)) - 1 - _TAIL_STEPS * np.array([2, 1, 0]))
        theta = np.concatenate(points)
        return theta, distribution.logpmf(theta) + np.log(np.concatenate(widths))

    def _sum(self, terms: Array) -> float:
        size, density = np.abs(terms).sum(), _TAIL_STEPS / math.log(2)
        return float(terms.sum() + sum(beyond(terms[i] * density, size) for i in self.tails))

    def expect(
        self, f: Integrand, kinks: Sequence[float] = (), tolerance: float = TOLERANCE
    ) -> float:
        terms, live = np.zeros(len(self.mass)), self.mass > 0
        terms[live] = f(self.theta[live], self.target[live]) * self.mass[live]
        return self._sum(terms)

    def log_expect(self, log_f: Integrand) -> float:
        logs = np.where(self.possible, log_f(self.theta, self.target) + self.log_mass, -np.inf)
        top = float(np.nanmax(logs))
        if top == math.inf or any(logs[probes[-1]] == top for probes in self.tails):
            return math.inf
        return top + math.log(self._sum(np.exp(logs - top)))

    def landmarks(self) -> Array:
        values, masses = self.atoms
        return np.concatenate([super().landmarks(), values[np.argsort(masses)[-_MOST_PEAKS:]]])

    def quantiles(self, probability: float) -> tuple[float, float]:
        low, high = self.rough_quantiles(probability * np.array([1 - 1e-12, 1 + 1e-12]))
        return float(low), float(high)

    def reaches_zero(self) -> bool:
        return bool(np.any(self.target[self.possible] == 0))

    @property
    def lowest(self) -> float:
        falling = any(runs_away(self.target[i]) for i in self.tails if self.possible[i].all())
        return -math.inf if falling else float(np.nanmin(self.target[self.possible]))

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        values, index = np.unique(self.target[self.mass > 0], return_inverse=True)
        return values, np.bincount(index, self.mass[self.mass > 0])


def runs_away(probes: Array) -> bool:
    """Say whether the target, at three doublings of the distance, falls without limit."""
    inner, middle, outer = probes
    return bool(outer == -np.inf or outer - middle <= 0.999 * (middle - inner) < 0)


def require_unit_mass(log_mass: float, slack: float) -> float:
    """Refuse a distribution whose mass the quadrature cannot account for."""
    if not abs(log_mass) < slack:
        raise ValueError(
            f"the distribution's probabilities add up to {np.exp(log_mass):.6g}, not 1: it is "
            "improper, or too concentrated or too spread out for double precision"
        )
    return log_mass


def require_defined(theta: Array, target: Array) -> None:
    """Refuse a g that is undefined where the parameter may be."""
    undefined = np.isnan(target)
    if undefined.any():
        where = theta[undefined][np.abs(theta[undefined]).argmin()]
        raise ValueError(f"g must be defined wherever the parameter may be: g({where:g}) is nan")
