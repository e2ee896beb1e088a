"""Risk and coverage of a data-driven rule, as integrals over t ~ N(delta, 1).

Everything is in standard errors. A rule estimates delta by g(t) = t - pull(t), and so moves the
MLE of beta by -rho * pull(t). Every pull is odd, so only |rho| and |delta| matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri, roots_legendre

from partialbayes.core.inputs import Array

FAR = 1e6
"""So many standard errors away that every data-driven rule has reached its limit."""

_WINDOW = 7.5  # a normal density has 6e-14 outside this many standard deviations
_BLOCK = 256  # deltas integrated at once, which keeps the nodes in cache
_RULES = {order: roots_legendre(order) for order in (8, 32, 48)}
_SEARCH = np.r_[3 * np.sinh(np.linspace(0, 2.2, 34)), 16, 20, 30, 60, FAR]
_FINE = np.sinh(np.linspace(0, np.arcsinh(4 * FAR), 4000))


@dataclass(frozen=True)
class Shrinker:
    """A data-driven rule: its pull t - g(t), and the slope g'(t).

    Integrals are split at +-``knot``, where g may jump or bend. The pull peaks near ``reach``.
    """

    pull: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    knot: float = 1.5
    reach: float = 1.0

    def moments(self, delta: Any) -> tuple[Array, Array]:
        """Return the bias of g(t) for delta, and its mean squared error."""
        flat = np.ravel(delta)
        bias, error = np.empty((2, flat.size))
        for start in range(0, flat.size, _BLOCK):
            block = flat[start : start + _BLOCK]
            noise, weights, owner = self._nodes(block, -_WINDOW, _WINDOW, 48)
            pull = self.pull(noise + block[owner, None])
            # Written as the excess over the MLE's error, this is exact where the pull vanishes.
            for out, values in ((bias, -pull), (error, pull * (pull - 2 * noise))):
                out[start : start + _BLOCK] = np.bincount(owner, np.vecdot(weights, values))
        return bias.reshape(np.shape(delta)), 1 + error.reshape(np.shape(delta))

    def error(self, delta: Any) -> Array:
        """Return E(g(t) - delta)^2, which is 1 for the MLE."""
        return self.moments(delta)[1]

    @cached_property
    def worst_error(self) -> float:
        return self.maximise(self.error)[1]

    @cached_property
    def break_even(self) -> float:
        """The |delta| below which the rule beats the MLE, and above which it does not."""
        return brentq(lambda delta: float(self.error(delta)) - 1, 0, 4, xtol=1e-9)

    def miss(self, delta: Array, rho: float, critical: float) -> Array:
        """Return the chance that the estimate is over ``critical`` MLE errors from beta."""
        signed = np.concatenate([delta, -delta])  # a miss below is a miss above, mirrored
        residual = np.sqrt(1 - rho**2)
        # Given t the chance climbs from 0 to 1 within a window, which is narrow if rho is near 1.
        edges = signed + (critical + _WINDOW * residual * np.array([[-1], [1]])) / rho
        low, high = np.clip(np.interp(edges, *self._inverse) - signed, -_WINDOW, _WINDOW)
        noise, weights, owner = self._nodes(signed, low, high, 32)
        error = rho * (noise - self.pull(noise + signed[owner, None]))
        inside = np.vecdot(weights, ndtr((error - critical) / residual))
        return (np.bincount(owner, inside, signed.size) + ndtr(-high)).reshape(2, -1).sum(axis=0)

    def worst_miss(self, rho: float, critical: float) -> tuple[float, float]:
        """Return the delta at which the interval misses most, and how often it does there."""
        # With little noise of beta's own to smooth them, the peaks are narrow.
        return self.maximise(lambda delta: self.miss(delta, rho, critical), 1 if rho < 0.98 else 8)

    def critical_value(self, rho: float, level: float) -> float:
        """Return the least c for which estimate +- c se(MLE) covers at ``level`` for any delta."""
        normal = normal_quantile(level)

        def surplus(critical: float) -> float:
            missed = max(self.worst_miss(rho, critical)[1], 1e-15)
            return -ndtri(missed / 2) - normal  # on this scale it is nearly linear

        # Moving the MLE's interval by the greatest pull cannot cost more than that much width.
        widest = normal + rho * np.max(np.abs(self.pull(_FINE * self.reach))) + 1e-3
        return brentq(surplus, 0.999 * normal, widest, xtol=1e-7)

    def under_normal_prior(self, spread: float, rho: float, critical: float) -> tuple[float, float]:
        """Return the mean of ``error``, and the coverage, for delta ~ N(0, spread^2)."""
        sd = np.hypot(1, min(spread, FAR * self.reach))
        keep = sd**-2
        edges = np.r_[np.linspace(0, _WINDOW * sd, 65), self.knot, _FINE[::40] * self.reach]
        edges = np.unique(np.minimum(edges, _WINDOW * sd))
        t, weights = _gauss(edges[:-1], edges[1:], 8)
        weights = 2 * weights * _density(t / sd) / sd
        offset = keep * t - self.pull(t)  # from the posterior mean of delta, given t
        rest = np.sqrt(1 - rho**2 * keep)
        covered = ndtr((critical - rho * offset) / rest) - ndtr((-critical - rho * offset) / rest)
        return float(np.vdot(weights, offset**2) + 1 - keep), float(np.vdot(weights, covered))

    def maximise(self, function: Callable[[Array], Array], density: int = 1) -> tuple[float, float]:
        """Return where a function of delta >= 0 is greatest, and its value there."""
        steps = np.arange(len(_SEARCH))
        grid = np.interp(np.arange(density * steps[-1] + 1) / density, steps, _SEARCH) * self.reach
        for zoom in range(12):
            values = function(grid)
            best = int(np.argmax(values))
            if zoom == 0 and best == len(grid) - 1:
                break
            if zoom > 0 and 0 < best < len(grid) - 1:
                before, peak, after = values[best - 1 : best + 2]
                bend = 2 * peak - before - after
                if bend <= 1e-3 * abs(peak):  # flat enough for a parabola to finish
                    return grid[best], float(peak + (after - before) ** 2 / (8 * bend + 1e-300))
            elif zoom > 1:
                break
            grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 13)
        return grid[best], float(values[best])

    @cached_property
    def _inverse(self) -> tuple[Array, Array]:
        """Points (g(t), t) in order, with both sides of a jump."""
        t = np.sort(np.r_[_FINE * self.reach, self.knot * (1 + np.array([-1e-12, 1e-12]))])
        g = np.maximum.accumulate(t - self.pull(t))
        return np.r_[-g[::-1], g], np.r_[-t[::-1], t]

    def _nodes(self, delta: Array, low: Any, high: Any, order: int) -> tuple[Array, Array, Any]:
        """Return panels of t - delta in (low, high), their normal weights and delta's index."""
        edges = np.empty((len(delta), 4))
        edges[:, 0], edges[:, 3] = low, high
        knots = np.array([-self.knot, self.knot]) - delta[:, None]
        edges[:, 1:3] = np.clip(knots, edges[:, :1], edges[:, 3:])
        owner, panel = np.nonzero(edges[:, 1:] > edges[:, :-1])
        noise, weights = _gauss(edges[owner, panel], edges[owner, panel + 1], order)
        return noise, weights * _density(noise), owner


def normal_quantile(level: float) -> float:
    """Return the half-width of the central ``level`` of a standard normal."""
    return float(-ndtri((1 - level) / 2))


def _gauss(low: Array, high: Array, order: int) -> tuple[Array, Array]:
    nodes, weights = _RULES[order]
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (nodes + 1), half * weights


def _density(x: Array) -> Array:
    return np.exp(-0.5 * x * x) / np.sqrt(2 * np.pi)
