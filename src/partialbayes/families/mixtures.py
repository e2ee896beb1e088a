"""Distributions that SciPy lacks, computed numerically behind its frozen interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from partialbayes.core.inputs import Array

_BLOCK = 2**16  # evaluations of a component held in memory at once
_DIRECT = 1000  # fewer points than this are cheaper to evaluate than to interpolate
_TOLERANCE = 1e-8  # of a first interpolant; the one returned is twice as fine
_TAIL = 1e-4  # smaller tail areas are evaluated, to keep their relative accuracy


class Numerical(ABC):
    """The methods of a frozen SciPy distribution that follow from the others."""

    @abstractmethod
    def mean(self) -> Any: ...

    @abstractmethod
    def var(self) -> Any: ...

    @abstractmethod
    def pdf(self, x: Any) -> Any: ...

    @abstractmethod
    def _area(self, x: Any, side: int) -> Any:
        """Return the area below (``side=1``) or above (``side=-1``) ``x``."""

    @abstractmethod
    def _quantile(self, q: Array, side: int) -> Any:
        """Invert ``_area``."""

    def cdf(self, x: Any) -> Any:
        return self._area(np.asarray(x, dtype=float), 1)

    def sf(self, x: Any) -> Any:
        return self._area(np.asarray(x, dtype=float), -1)

    def ppf(self, q: Any) -> Any:
        return self._quantile(np.asarray(q, dtype=float), 1)

    def isf(self, q: Any) -> Any:
        return self._quantile(np.asarray(q, dtype=float), -1)

    def logpdf(self, x: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.log(self.pdf(x))

    def std(self) -> Any:
        return np.sqrt(self.var())

    def median(self) -> Any:
        return self.ppf(0.5)

    def interval(self, confidence: Any) -> tuple[Any, Any]:
        tail = (1 - np.asarray(confidence)) / 2
        return self.ppf(tail), self.isf(tail)


class NormalMixture(Numerical):
    """A mixture of normals, or a vector of mixtures that share their ``weights``.

    ``means`` and ``sds`` have the components on their last axis; ``means`` are measured from
    ``origin``. If the mixture is a quadrature of a law with fewer than two moments, ``moments``
    says how many it has.
    """

    def __init__(
        self, weights: Array, means: Any, sds: Array, *, origin: float = 0.0, moments: int = 2
    ) -> None:
        self._shape = sds.shape[:-1]
        self._weights, self._origin, self._moments = weights, origin, moments
        self._sds = np.atleast_2d(sds)
        self._means = np.broadcast_to(means, self._sds.shape)
        self._centres = self._means @ weights

    def __getitem__(self, index: Any) -> "NormalMixture":
        """Return some of a vector's mixtures."""
        rows = self._rows[index]
        return NormalMixture(
            self._weights,
            self._means[rows],
            self._sds[rows],
            origin=self._origin,
            moments=self._moments,
        )

    def support(self) -> tuple[float, float]:
        return -np.inf, np.inf

    def mean(self) -> Any:
        mean = self._origin + self._centres.reshape(self._shape)
        return mean * (1 if self._moments else np.nan)

    def var(self) -> Any:
        if self._moments < 2:
            return np.full(self._shape, np.inf if self._moments else np.nan)[()]
        squares = self._sds**2 + (self._means - self._centres[:, None]) ** 2
        return (squares @ self._weights).reshape(self._shape)[()]

    def rvs(self, size: Any = None, random_state: Any = None) -> Any:
        rng = np.random.default_rng(random_state)
        size = self._shape if size is None else size
        component = rng.choice(len(self._weights), size, p=self._weights)
        return self._origin + rng.normal(
            self._means[self._rows, component], self._sds[self._rows, component]
        )

    def pdf(self, x: Any) -> Any:
        x, rows = np.broadcast_arrays(np.asarray(x, dtype=float) - self._origin, self._rows)
        return self._sum(x, rows, 0)[()]

    @property
    def _rows(self) -> Any:
        return np.arange(len(self._sds)).reshape(self._shape)

    def _sum(self, x: Array, rows: Any, side: Any) -> Array:
        """Return the area on one ``side`` of each ``x``, or for ``side=0`` the density."""
        density = np.ndim(side) == 0 and side == 0
        flat, rows, side = (np.broadcast_to(a, x.shape).ravel() for a in (x, rows, side))
        total = np.empty(x.size)
        step = max(1, _BLOCK // len(self._weights))
        for start in range(0, x.size, step):
            part = slice(start, start + step)
            sds = self._sds[rows[part]]
            with np.errstate(over="ignore", under="ignore"):
                z = (flat[part, None] - self._means[rows[part]]) / sds
                if density:
                    terms = np.exp(-0.5 * z * z) / (np.sqrt(2 * np.pi) * sds)
                else:
                    terms = scipy.special.ndtr(z * side[part, None])
                total[part] = terms @ self._weights
        return total.clip(0, np.inf if density else 1).reshape(x.shape)

    def _area(self, x: Array, side: int) -> Any:
        x, rows = np.broadcast_arrays(x - self._origin, self._rows)
        count = len(self._sds)
        if x.size < _DIRECT * count:
            return self._sum(x, rows, side)[()]
        columns = [
            _interpolated(
                lambda at, row=row: self._sum(at, row, side),
                lambda at, row=row: side * self._sum(at, row, 0),
                column,
            )
            for row, column in enumerate(np.ascontiguousarray(x.reshape(-1, count).T))
        ]
        return np.transpose(columns).reshape(x.shape)

    def _quantile(self, q: Array, side: int) -> Any:
        from scipy.optimize.elementwise import find_root

        q, rows = np.broadcast_arrays(q, self._rows)
        sides, tail = np.where(q > 0.5, -side, side), np.minimum(q, 1 - q)
        inside = tail > 0
        # Solving for asinh(x) brackets heavy tails as cheaply as light ones.
        centres, units = self._centres, self._sds.min(axis=1)
        reach = (abs(self._means - centres[:, None]) + 40 * self._sds).max(axis=1)
        limit = np.arcsinh(reach / units)[rows[inside]]

        def excess(t: Array, row: Any, side: Any, target: Array) -> Array:
            area = self._sum(centres[row] + units[row] * np.sinh(t), row, side)
            return scipy.special.ndtri(area).clip(-40, 40) - target

        arguments = rows[inside], sides[inside], scipy.special.ndtri(tail[inside])
        t = np.where(tail == 0, -sides * np.inf, np.nan)
        if inside.any():
            tolerances = {"xatol": 1e-13, "fatol": 1e-13}
            t[inside] = find_root(excess, (-limit, limit), args=arguments, tolerances=tolerances).x
        return self._origin + (centres[rows] + units[rows] * np.sinh(t))


def _interpolated(area: Callable[..., Array], slope: Callable[..., Array], x: Array) -> Array:
    """Evaluate a tail area at many points, by cubics on knots that are split until they fit."""
    finite = np.isfinite(x)
    ordered = np.sort(x[finite])
    knots = np.unique(np.r_[ordered[:: max(1, len(ordered) // 32)], ordered[-1:]])
    if len(knots) < 2:
        distinct, where = np.unique(x, return_inverse=True)
        return area(distinct)[where]
    table = np.array([knots, area(knots), slope(knots)])
    found, left, right = [table], table[:, :-1], table[:, 1:]
    while left.size:
        at = (left[0] + right[0]) / 2
        middle = np.array([at, area(at), slope(at)])
        found.append(middle)
        width = right[0] - left[0]
        value = (left[1] + right[1]) / 2 + width * (left[2] - right[2]) / 8
        # The slope is checked too, since symmetry can make the value right by accident.
        rise = 1.5 * (right[1] - left[1]) - width * (left[2] + right[2]) / 4
        error = np.maximum(abs(value - middle[1]), abs(rise - width * middle[2]) / 8)
        split = (error > _TOLERANCE) & (left[0] < at) & (at < right[0])
        left, right = (
            np.hstack([left[:, split], middle[:, split]]),
            np.hstack([middle[:, split], right[:, split]]),
        )
    table = np.hstack(found)
    table = table[:, np.unique(table[0], return_index=True)[1]]
    result = scipy.interpolate.CubicHermiteSpline(*table)(x)
    direct = ~(finite & (result > _TAIL) & (result < 1 - _TAIL))
    result[direct] = area(x[direct])
    return result
