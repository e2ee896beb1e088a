"""An exact posterior that was found on the unconstrained space, shown on the model's own scales."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, ndtr, ndtri

from partialbayes.checks.quadrature import Quadrature
from partialbayes.core.inputs import Array

if TYPE_CHECKING:
    from partialbayes.engine import Density

_FAR = 1000.0  # every transform has reached its bounds here
_SCORES = np.linspace(-6, 6, 2401)


@dataclass(frozen=True, eq=False)
class Scale:
    """How one unknown's elements map to its ``columns`` of the unconstrained vector.

    An unknown whose elements do not map one by one, such as a simplex, is judged by its
    unconstrained coordinates, under PyMC's name for them; ``own`` is then false.
    """

    name: str
    own: bool
    shape: tuple[int, ...]
    columns: Any
    low: Array
    high: Array

    @classmethod
    def all_of(cls, model: Any, density: Density) -> list[Self]:
        """Read each unknown's bounds off its transform, and test that they tell the whole of it."""
        probes = np.random.default_rng(0).normal(size=(4, density.size))
        values = density.constrain(np.r_[probes, np.outer([-_FAR, _FAR], np.ones(density.size))])
        scales, start = [], 0
        for name, shape in zip(density.names, density.shapes, strict=True):
            columns = np.arange(start, start := start + math.prod(shape))
            found, free = values[name].reshape(6, -1), np.full(len(columns), np.inf)
            scale = cls(model.rvs_to_values[model[name]].name, False, shape, columns, -free, free)
            if values[name].shape[1:] == shape:
                ends = np.where(
                    (found[4:].T == [-_FAR, _FAR]).all(axis=1), [-free, free], found[4:]
                )
                guess = cls(name, True, shape, columns, *np.sort(ends, axis=0))
                if np.allclose(guess.constrain(probes[:, columns]), found[:4], rtol=1e-12, atol=0):
                    scale = guess
            scales.append(scale)
        return scales

    @property
    def falling(self) -> Any:
        """Which elements fall as their coordinates rise: those bounded above only."""
        return np.isfinite(self.high) & ~np.isfinite(self.low)

    def _cases(self) -> list[Any]:
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        return [below & above, below, above]

    @np.errstate(all="ignore")
    def constrain(self, x: Array) -> Array:
        if not np.isfinite([self.low, self.high]).any():
            return x
        between = self.low * expit(-x) + self.high * expit(x)
        return np.select(self._cases(), [between, self.low + np.exp(x), self.high - np.exp(x)], x)

    @np.errstate(all="ignore")
    def unconstrain(self, values: Array) -> Array:
        if not np.isfinite([self.low, self.high]).any():
            return values
        values = np.clip(values, self.low, self.high)
        up, down = np.log(values - self.low), np.log(self.high - values)
        return np.select(self._cases(), [up - down, up, down], values)


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution on the unconstrained space, with covariance ``factor @ factor.T``."""

    mean: Array
    factor: Array

    def cdf(self, points: Array, columns: Any) -> Array:
        return ndtr((points - self.mean[columns]) / np.linalg.norm(self.factor[columns], axis=1))

    def ppf(self, shares: Array, columns: Any) -> Array:
        return self.mean[columns] + np.linalg.norm(self.factor[columns], axis=1) * ndtri(shares)


@dataclass(frozen=True, eq=False)
class Marginal:
    """One unknown's exact marginals, with the methods of a frozen SciPy distribution."""

    law: Normal | Quadrature
    scale: Scale

    def _rows(self, values: Any) -> tuple[Array, tuple[int, ...]]:
        shape = np.broadcast_shapes(np.shape(values), self.scale.shape)
        rows = np.broadcast_to(np.asarray(values, np.float64), shape)
        return rows.reshape(-1, len(self.scale.columns)), shape

    def cdf(self, values: Any) -> Array:
        rows, shape = self._rows(values)
        shares = self.law.cdf(self.scale.unconstrain(rows), self.scale.columns)
        return np.where(self.scale.falling, 1 - shares, shares).reshape(shape)[()]

    def ppf(self, shares: Any) -> Array:
        rows, shape = self._rows(shares)
        points = self.law.ppf(np.where(self.scale.falling, 1 - rows, rows), self.scale.columns)
        return self.scale.constrain(points).reshape(shape)[()]

    def pdf(self, values: Any) -> Array:
        """The CDF's slope over a short step."""
        shares = self.cdf(values)
        step = 1e-3 * np.minimum(shares, 1 - shares)
        with np.errstate(invalid="ignore", divide="ignore"):
            slope = 2 * step / (self.ppf(shares + step) - self.ppf(shares - step))
        return np.where(step == 0, 0.0, slope)[()]

    def support(self) -> tuple[Array, Array]:
        return self.scale.low.reshape(self.scale.shape), self.scale.high.reshape(self.scale.shape)

    def mean(self) -> Array:
        """The mean; NaN where the tails are too heavy to give one."""
        return self.ppf(0.5) + self._moment(1)

    def std(self) -> Array:
        """The sd; NaN where the tails are too heavy to give one."""
        return np.sqrt(self._moment(2) - self._moment(1) ** 2)

    @np.errstate(all="ignore")
    def _moment(self, order: int) -> Array:
        """A moment about the median, unless the outermost 1e-6 of the mass decides it."""
        scores = _SCORES.reshape(-1, *[1] * len(self.scale.shape))
        weights = np.exp(-(scores**2) / 2)
        terms = (self.ppf(ndtr(scores)) - self.ppf(0.5)) ** order * weights / weights.sum()
        settled = np.abs(terms[np.abs(_SCORES) > 4.75]).sum(axis=0) < 0.02 * np.abs(terms).sum(0)
        return np.where(settled, terms.sum(axis=0), np.nan)[()]


class _Posterior[Law: (Normal, Quadrature)](Mapping[str, Marginal]):
    def __init__(self, law: Law, scales: list[Scale]) -> None:
        self.law: Law = law
        self.scales = {scale.name: scale for scale in scales}

    def __getitem__(self, name: str) -> Marginal:
        return Marginal(self.law, self.scales[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.scales)

    def __len__(self) -> int:
        return len(self.scales)


class NormalPosterior(_Posterior[Normal]):
    """The exact posterior of a model whose log density is quadratic."""

    def __init__(self, law: Normal, scales: list[Scale], labels: list[str]) -> None:
        super().__init__(law, scales)
        self.labels = labels

    def uniforms(self, values: Mapping[str, Array]) -> dict[str, Array]:
        """Push draws through each coordinate's CDF given those before it."""
        parts = []
        for name, scale in self.scales.items():
            leading = values[name].shape[: values[name].ndim - len(scale.shape)]
            parts.append(scale.unconstrain(values[name].reshape(-1, len(scale.columns))))
        # QR keeps the digits that forming the covariance of a narrow ridge would lose.
        lower = np.linalg.qr(self.law.factor.T, mode="r").T
        centred = (np.hstack(parts) - self.law.mean).T
        scores = solve_triangular(
            lower * np.sign(np.diag(lower)), centred, lower=True, check_finite=False
        )
        return dict(zip(self.labels, ndtr(scores).reshape(-1, *leading), strict=True))


class QuadraturePosterior(_Posterior[Quadrature]):
    """A posterior integrated numerically. ``score_error`` is its uncertainty, in sds."""

    @property
    def score_error(self) -> float:
        return self.law.score_error

    @property
    def rules(self) -> Iterator[tuple[dict[str, Array], Array]]:
        """Each pass's nodes and weights, which give the true dependence; none for one unknown."""
        for points, weights in self.law.rules if len(self.law.rules) > 1 else ():
            yield (
                {name: s.constrain(points[:, s.columns]) for name, s in self.scales.items()},
                weights,
            )
