"""The posterior of a between-group sd, by quadrature of its unnormalised density."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from partialbayes.core.inputs import Array
from partialbayes.families.mixtures import Numerical

_STEP = 0.125
_DROP = 36.0  # in log density: exp(-36) is float64's resolution
_AGREEMENT = 1e-6  # of two interleaved rules; their average is right to about its square
_LARGEST = 1e10  # log density whose rounding is still below that
_FINER = 8  # knots of the CDF for each node of the quadrature


class Spread(Numerical):
    """A distribution on the positive numbers whose density is a smooth function of ``tau ** 2``.

    With ``tau = unit * sinh(u)`` the density is even in ``u`` and decays exponentially, so the
    trapezoid rule converges geometrically, whether the mass is piled at zero or far from it.

    Parameters
    ----------
    log_kernel
        The log density, up to a constant, of a vector of values.
    unit, reach
        The smallest and largest scales in the problem.
    tail
        Beyond ``reach`` the density falls as ``tau ** -tail``.
    """

    def __init__(
        self, log_kernel: Callable[[Array], Array], *, unit: float, reach: float, tail: float
    ) -> None:
        self._log_kernel, self._unit = log_kernel, unit
        self.moments = int(min(2, tail - 2))
        decay = min(tail - 1 - self.moments, 8)
        u = np.arange(0, math.asinh(reach / unit) + 3 + _DROP / decay, _STEP)
        while True:
            log_f = self._log_in_u(u)
            if not abs(log_f.max()) < _LARGEST:
                raise ValueError(
                    "data and the prior disagree so far that float64 cannot hold the posterior of "
                    "tau: check mu0, sigma0, tau_scale and the units"
                )
            # Keep the nodes that matter to the mass or to the highest moment.
            log_moment = log_f + self.moments * np.log(np.cosh(u))
            kept = np.flatnonzero(
                (log_f > log_f.max() - _DROP) | (log_moment > log_moment.max() - _DROP)
            )
            span = slice(max(kept[0] - 1, 0), kept[-1] + 2)
            u, log_f = u[span], log_f[span]
            f = np.exp(log_f - log_f.max()) * np.where(u == 0, 0.5, 1)
            if len(u) > 32 and (abs(f[::2].sum() / f.sum() - 0.5) < _AGREEMENT or len(u) > 4000):
                break
            u = np.linspace(u[0], u[-1], 2 * len(u) - 1)
        self._u = u
        self.nodes, self.weights = unit * np.sinh(u), f / f.sum()
        self.log_integral = log_f.max() + math.log(f.sum() * (u[1] - u[0]))

    def _log_in_u(self, u: Array) -> Array:
        return self._log_kernel(self._unit * np.sinh(u)) + np.log(self._unit * np.cosh(u))

    @cached_property
    def _fine(self) -> tuple[Array, Array]:
        u = np.linspace(self._u[0], self._u[-1], _FINER * len(self._u))
        return u, np.exp(self._log_in_u(u) - self.log_integral)

    @cached_property
    def _areas(self) -> dict[int, Any]:
        """Splines for the area from each end, in ``side * u``, so that both tails keep digits."""
        u, f = self._fine
        spline = scipy.interpolate.make_interp_spline
        return {s: spline((s * u)[::s], f[::s], k=5).antiderivative() for s in (1, -1)}

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf

    def mean(self) -> Any:
        if self.moments < 1:
            return np.inf
        # tau is odd in u, which the trapezoid rule does not forgive at zero.
        u, f = self._fine
        spline = scipy.interpolate.make_interp_spline(u, f * np.sinh(u), k=5)
        return self._unit * float(spline.integrate(u[0], u[-1]))

    def var(self) -> Any:
        return self.weights @ self.nodes**2 - self.mean() ** 2 if self.moments == 2 else np.inf

    def logpdf(self, x: Any) -> Any:
        x = np.asarray(x, dtype=float)
        inside = (x >= 0) & (x < np.inf)
        result = np.where(np.isnan(x), np.nan, -np.inf)
        result[inside] = self._log_kernel(x[inside]) - self.log_integral
        return result[()]

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self.ppf(np.random.default_rng(random_state).random(size))

    def _area(self, x: Array, side: int) -> Any:
        ends = self._u[[0, -1]]
        area = self._areas[side]
        at = side * np.arcsinh(x / self._unit).clip(*ends)
        return (area(at) / area(max(side * ends))).clip(0, 1)[()]

    def _quantile(self, q: Array, side: int) -> Any:
        sides, tail = np.where(q > 0.5, -side, side), np.minimum(q, 1 - q)
        u = np.where(tail == 0, np.where(sides == 1, 0, np.inf), np.nan)
        for end, area in self._areas.items():
            chosen = (sides == end) & (tail > 0)
            knots = (end * self._fine[0])[::end]
            areas = np.maximum.accumulate(area(knots))
            target = tail[chosen] * areas[-1]
            cell = np.searchsorted(areas, target).clip(1, len(knots) - 1)
            at = np.interp(target, areas, knots)
            for _ in range(3):  # Newton's steps, kept within the bracketing knots
                step = (area(at) - target) / np.maximum(area(at, 1), 1e-300)
                at = (at - step).clip(knots[cell - 1], knots[cell])
            u[chosen] = end * at
        return (self._unit * np.sinh(u))[()]
