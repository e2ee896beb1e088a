"""Expectations under an exact continuous distribution, with divergence told from convergence."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.decisions import quadrature as q
from partialbayes.decisions.functions import elementwise
from partialbayes.decisions.laws import (
    Integrand,
    Law,
    require_defined,
    require_unit_mass,
    runs_away,
)
from partialbayes.families.mixtures import NormalMixture, Numerical

_TAIL = np.array([1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.03])
_LEVELS = np.concatenate([_TAIL, np.arange(1, 12) / 12, 1 - _TAIL[::-1]])
_MEDIAN, _QUARTILES = 11, [8, 14]
_STEPS = 4  # rungs of a tail's ladder to each doubling
_UNDERFLOW = -690.0
_CANCELLATION = -1e11  # below this, a log density is too coarse to add anything to
_EXACT_MOMENTS = {"norm", "t", "gamma", "invgamma", "beta"}  # SciPy integrates many others


class _Tail(NamedTuple):
    """A ladder of points from the median to an end of the support."""

    points: Array
    log_mass: Array  # the density times the distance that doubles or halves along the ladder
    past_bulk: int

    def probes(self, floor: float) -> Any:
        """Index the last three doublings at which the density is above ``floor``."""
        last = np.flatnonzero(self.log_mass > floor).max(initial=self.past_bulk)
        return max(last, self.past_bulk, 2 * _STEPS) - _STEPS * np.array([2, 1, 0])


class Density(Law):
    """An exact continuous distribution, followed for ``doublings`` beyond its 1e-9 quantiles."""

    def __init__(
        self, distribution: Any, g: Callable[..., Any] | None = None, doublings: int = 300
    ) -> None:
        self.distribution, self.g = distribution, g
        # A family's finite mixture follows a power law into the far tail, but not to its end.
        cut_short = isinstance(distribution, NormalMixture) and not np.isfinite(distribution.var())
        self.doublings = 0 if cut_short else doublings

    def _target(self, theta: Array) -> Array:
        return theta if self.g is None else elementwise("g", self.g, theta)

    def _logpdf(self, theta: Array) -> Array:
        values = np.asarray(self.distribution.logpdf(theta), dtype=np.float64)
        return np.where(values < np.inf, values, -np.inf)

    @cached_property
    def _knots(self) -> Array:
        with warnings.catch_warnings():  # these only place panels, so a rough one will do
            warnings.simplefilter("ignore", RuntimeWarning)
            return np.asarray(self.distribution.ppf(_LEVELS), dtype=np.float64)

    @cached_property
    def _tails(self) -> list[_Tail]:
        knots, tails = self._knots, []
        centre = knots[_MEDIAN]
        step = np.abs(knots[_QUARTILES] - centre).min()
        if not 0 < step < math.inf:
            raise ValueError("a quarter of the distribution lies on one number in double precision")
        ends = self.distribution.support()
        for sign, end, far in ((-1, float(ends[0]), knots[0]), (1, float(ends[1]), knots[-1])):
            if math.isfinite(end):
                # Near an end other than 0, rounding shows in a density that has a pole there.
                start = abs(end - centre)
                pole = min(1e-8 * abs(end), 1e-5 * start) * (abs(end - far) < 1e-11 * start)
                nearest = max(pole, 1e-14 * abs(end), 1e-305)
                stop = max(nearest, min(abs(end - far) or nearest, start) * 0.5**self.doublings)
                points = end - sign * _ladder(start, min(stop, start / 8))
                distance = np.abs(points - end)
            else:
                stop = min(abs(far - centre) * 2.0**self.doublings, 1e300)
                distance = _ladder(step, stop)
                points = centre + sign * distance
            past = min(int(np.sum(sign * points < sign * far)), len(points) - 1)
            tails.append(_Tail(points, self._logpdf(points) + np.log(distance), past))
        return tails

    @cached_property
    def _panels(self) -> tuple[Array, Array]:
        """Edges that resolve the density until it underflows, and its logarithm at their nodes."""
        ends = [tail.points[tail.probes(_UNDERFLOW)[-1]] for tail in self._tails]
        rungs = [tail.points[:: 2 * _STEPS] for tail in self._tails]
        edges = np.unique(np.concatenate([self._knots, ends, *rungs]).clip(*ends))
        lo, hi = edges[:-1], edges[1:]
        done = []
        for remaining in reversed(range(20)):
            logs = self._logpdf(q.panel_nodes(lo, hi))
            mass, error, _, rounding = q.assess(np.exp(logs), lo, hi)
            # The cdf betrays a narrow mode that lies between the nodes.
            missed = np.abs(mass - np.diff(self.distribution.cdf(np.stack([lo, hi])), axis=0)[0])
            rough = (error > 1e-11 + rounding) | (missed > 1e-7 + 1e-3 * mass + rounding)
            rough &= remaining > 0 and rough.sum() < 2000
            done.append((lo[~rough], logs[~rough]))
            if not rough.any():
                break
            lo, hi = q.quarters(lo[rough], hi[rough])
        starts, logs = (np.concatenate(part) for part in zip(*done, strict=True))
        starts, order = np.unique(starts, return_index=True)
        return np.append(starts, edges[-1]), logs[order]

    @cached_property
    def _log_total(self) -> float:
        total = self._integral(lambda _, logs: np.exp(logs), self._panels[0], _UNDERFLOW)
        return require_unit_mass(float(np.log(total)), slack=1e-4)

    def _integral(
        self,
        weighted: Callable[[Array, Array], Array],
        edges: Array,
        floor: float,
        tolerance: float = q.TOLERANCE,
    ) -> float:
        """Integrate ``weighted(theta, log density)`` between the edges, and add the tails."""
        known, known_logs = self._panels

        def integrand(lo: Array, hi: Array, _: Any) -> Array:
            theta = q.panel_nodes(lo, hi)
            index = np.searchsorted(known, lo).clip(max=len(known_logs) - 1)
            logs, new = known_logs[index], (known[index] != lo) | (known[index + 1] != hi)
            if new.any():
                logs[new] = self._logpdf(theta[new])
            return np.where(logs > -np.inf, weighted(theta, logs), 0)[None]

        owner = np.zeros(len(edges) - 1, int)
        total = float(q.integrate(integrand, edges[:-1], edges[1:], owner, tolerance)[0, 0])
        rest = 0.0
        for tail in self._tails:
            probes = tail.probes(floor)
            rest += q.beyond(weighted(tail.points[probes], tail.log_mass[probes]), total)
        return total + rest

    def expect(
        self, f: Integrand, kinks: Sequence[float] = (), tolerance: float = q.TOLERANCE
    ) -> float:
        def weighted(theta: Array, logs: Array) -> Array:
            density = np.exp(logs - self._log_total)
            return np.where(density > 0, f(theta, self._target(theta)) * density, 0)

        edges = self._panels[0]
        cuts = [self._crossings(kink).clip(edges[0], edges[-1]) for kink in kinks]
        if self.g is not None:
            cuts.append(self._graph[2])
        edges = np.unique(np.concatenate([edges, *cuts]))
        return self._integral(weighted, edges, _UNDERFLOW, tolerance)

    def log_expect(self, log_f: Integrand) -> float:
        def height(theta: Array, logs: Array) -> Array:
            return np.where(logs > -np.inf, log_f(theta, self._target(theta)) + logs, -np.inf)

        # exp(log_f) can move all the weight to where the density itself underflows.
        for tail in self._tails:
            probes = tail.probes(-np.inf)
            inner, _, outer = height(tail.points[probes], tail.log_mass[probes])
            if outer - inner > 1e-6 + 1e-12 * abs(tail.log_mass[probes[-1]]):
                return math.inf
        ladders = [tail.points[: tail.probes(_CANCELLATION)[-1] + 1] for tail in self._tails]
        grid = np.unique(np.concatenate([self._panels[0], *ladders]))
        heights = height(grid, self._logpdf(grid))
        best = int(np.nanargmax(heights))
        around = grid.take([best - 1, best + 1], mode="clip")
        summit = q.peak(lambda x: height(x, self._logpdf(x)), around[:1], around[1:], 5)
        top = float(height(summit, self._logpdf(summit))[0])
        ends = [ladder[-1:] for ladder in ladders]
        rungs = [ladder[::_STEPS] for ladder in ladders]
        edges = np.unique(np.concatenate([self._panels[0], summit, *ends, *rungs]))
        tolerance = q.TOLERANCE + 100 * q.EPS * abs(top)
        total = self._integral(
            lambda theta, logs: np.exp(height(theta, logs) - top), edges, _CANCELLATION, tolerance
        )
        return top + float(np.log(total)) - self._log_total

    @cached_property
    def _graph(self) -> tuple[Array, Array, Array]:
        """Points between which g is monotone, its values there, and its turning points."""
        edges = self._panels[0]
        theta = q.panel_nodes(edges[:-1], edges[1:])[:, :-1].ravel()
        target = self._target(theta)
        live = np.exp(self._panels[1][:, :-1]).ravel() > 0
        require_defined(theta[live], target[live])
        slope = np.sign(np.diff(target))
        turn = np.flatnonzero(slope[:-1] * slope[1:] < 0)
        turns = np.empty(0)
        if turn.size:
            sign = slope[turn, None]
            turns = q.peak(lambda x: sign * self._target(x), theta[turn], theta[turn + 2])
        theta = np.union1d(theta, turns)
        return theta, self._target(theta), turns

    def _crossings(self, level: float) -> Array:
        """Return the parameters at which the target passes ``level``."""
        if self.g is None:
            return np.array([level])
        theta, target, _ = self._graph
        above = target > level
        index = np.flatnonzero(above[:-1] != above[1:])
        if not index.size:
            return np.empty(0)
        side = above[index, None]
        return q.boundary(lambda x: (self._target(x) > level) == side, *theta[[index, index + 1]])

    def _quantile(self, probability: float) -> float:
        if self.g is None:
            return float(self.distribution.ppf(probability))
        from scipy.optimize import brentq

        def excess(level: float) -> float:
            return self.expect(lambda _, t: t <= level, [level]) - probability

        values = self.atoms[0]
        low, high = self.rough_quantiles([probability - 0.05, probability + 0.05])
        if probability < 0.1 or excess(low) >= 0:
            low = max(values[0], self.rough_quantiles(probability * 1e-6))
            low = values[0] if excess(low) >= 0 else low
            if excess(low) >= 0:
                return float(low)
        high = high if excess(high) >= 0 else values[-1]
        root = brentq(excess, low, high, xtol=1e-14 * self.scale, maxiter=2000)
        nearest = values[np.abs(values - root).argmin()]  # a step in g puts a point mass there
        return float(nearest if abs(nearest - root) < 1e-12 * self.scale else root)

    def quantiles(self, probability: float) -> tuple[float, float]:
        def around(share: float) -> tuple[float, float]:
            step = share * min(probability, 1 - probability)
            return self._quantile(probability - step), self._quantile(probability + step)

        low, high = around(1e-11)
        if high - low > 1e-9 * abs(high) and high - low > 0.05 * np.ptp(around(1e-3)):
            return low, high
        return (self._quantile(probability),) * 2

    def reaches_zero(self) -> bool:
        first, last = self.distribution.support()
        zeros = self._crossings(0.0)
        return bool(np.any((first < zeros) & (zeros < last) & (self._logpdf(zeros) > -np.inf)))

    @property
    def lowest(self) -> float:
        if self.g is None:
            return float(self.distribution.support()[0])
        ends = [self._target(tail.points[tail.probes(-np.inf)]) for tail in self._tails]
        if any(map(runs_away, ends)):
            return -math.inf
        return float(np.nanmin(np.concatenate([self._graph[1], *ends])))

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        edges, logs = self._panels
        mass = (np.exp(logs) * np.diff(edges)[:, None] * q.WEIGHTS).ravel()
        target = self._target(q.panel_nodes(edges[:-1], edges[1:]).ravel())
        live = (mass > 0) & np.isfinite(target)
        order = np.argsort(target[live])
        if not order.size:
            raise ValueError("g must be finite wherever the parameter may be")
        return target[live][order], mass[live][order] / mass[live].sum()

    def landmarks(self) -> Array:
        edges = self._panels[0]
        bulk = edges[(self._knots[1] <= edges) & (edges <= self._knots[-2])]
        marks = [super().landmarks(), self._target(bulk)]
        if self.g is not None:  # the target's density has a pole where g turns
            marks.append(self._target(self._graph[2]))
        return np.concatenate(marks)

    def moments(self) -> tuple[float, float]:
        own = self.distribution
        name = getattr(getattr(own, "dist", None), "name", None)
        if self.g is None and (name in _EXACT_MOMENTS or isinstance(own, Numerical)):
            return float(own.mean()), float(own.var())
        return super().moments()


def _ladder(start: float, stop: float) -> Array:
    """Distances from ``start`` toward ``stop``, in equal ratios."""
    doublings = math.log2(stop) - math.log2(start)
    rungs = np.arange(int(abs(doublings) * _STEPS) + 1)
    return np.exp2(math.log2(start) + math.copysign(1 / _STEPS, doublings) * rungs)
