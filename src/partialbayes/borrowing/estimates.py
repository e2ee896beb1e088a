"""Estimates of a nuisance and a target with their covariance, and the ways to come by them."""

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from partialbayes.borrowing import regression
from partialbayes.borrowing.interpolation import LARGEST_RHO
from partialbayes.core.inputs import (
    Array,
    as_array,
    as_counts,
    as_number,
    as_vector,
    require,
    require_aligned,
)

_ROUNDING = 1e-6  # an asymmetry this small, in correlation, is float32's or a printout's
_CHECK_UNITS = "check that it holds variances and covariances, ordered (alpha..., beta)"


class Estimates:
    """Jointly normal estimates of a nuisance ``alpha`` and a target ``beta``.

    Parameters
    ----------
    alpha : number or array
        One nuisance estimate, or k of them. With many rows, (rows,) or (rows, k).
    beta : number or array (rows,)
        The target's estimate, with no prior used.
    cov : array (k + 1, k + 1) or (rows, k + 1, k + 1)
        Their covariance, ordered (alpha..., beta).
    df : float
        If ``cov`` is a known matrix times an estimated variance, as in least squares, that
        variance's degrees of freedom.
    wishart : bool
        Whether all of ``cov`` is estimated on ``df`` degrees of freedom, as a sample covariance
        of n pairs, divided by n, is on n - 1.

    Attributes
    ----------
    alpha, alpha_se, rho : arrays (rows,), or (rows, k) for several nuisances
        ``rho`` is each nuisance estimate's correlation with the target's. There is no axis of
        rows for a single ``beta``.
    beta, beta_se : arrays (rows,)
    """

    alpha: Array
    beta: Array
    alpha_se: Array
    beta_se: Array
    rho: Array
    within: Array | None = None
    """The correlations among several nuisance estimates."""
    df: float = math.inf
    wishart: bool = False
    names: tuple[str, str] = ("alpha", "beta")
    index: pd.Index | None = None

    def __init__(
        self, alpha: Any, beta: Any, cov: Any, *, df: float = math.inf, wishart: bool = False
    ) -> None:
        self.df = as_number("df", df, at_least=1, infinite=True)
        self.index = _index(beta)
        self.beta = _column("beta", beta).copy()
        if self.many:
            require_aligned(alpha=alpha, beta=beta)
        alpha = as_array("alpha", alpha)
        if alpha.ndim > 2 or (not self.many and alpha.size not in (1, *alpha.shape)):
            raise ValueError(f"alpha must be one row of numbers for each beta: got {alpha.shape}")
        size, self.wishart = alpha.size // self.beta.size, bool(wishart)
        if wishart and not size + 1 <= self.df < math.inf:
            raise ValueError(f"df must be finite and at least {size + 1} with wishart: got {df}")
        self.alpha = alpha.reshape(self.beta.shape + (size,) * (size > 1)).copy()
        cov, square = as_array("cov", cov), (size + 1, size + 1)
        if cov.shape not in (square, (self.beta.size, *square)):
            raise ValueError(
                f"cov must be {size + 1} x {size + 1} for {size} alpha and one beta, or one such "
                f"matrix for each row: got shape {cov.shape}"
            )
        se, correlation = _standardise("cov", cov if self.many else cov.reshape(square))
        self.beta_se = np.broadcast_to(se[..., -1], self.beta.shape)
        nuisance = slice(size) if size > 1 else 0
        self.alpha_se = np.broadcast_to(se[..., nuisance], self.alpha.shape)
        self.rho = np.broadcast_to(correlation[..., nuisance, -1], self.alpha.shape)
        if size > 1:
            self.within = np.broadcast_to(correlation[..., :-1], (*self.alpha.shape, size))

    @classmethod
    def from_standard_errors(
        cls, *, alpha: Any, alpha_se: Any, beta: Any, beta_se: Any, rho: Any
    ) -> Self:
        """One nuisance, given by standard errors and a correlation. Each may be a column."""
        given = _columns(alpha=alpha, alpha_se=alpha_se, beta=beta, beta_se=beta_se, rho=rho)
        _require_positive(alpha_se=given[1], beta_se=given[3])
        rule = "must be strictly between -1 and 1; at |rho| = 1 beta is a function of alpha"
        require("rho", given[4], (given[4] > -LARGEST_RHO) & (given[4] < LARGEST_RHO), rule)
        return cls._scalar(*(column.copy() for column in given), index=_index(beta))

    @classmethod
    def from_two(
        cls, *, robust: Any, robust_se: Any, efficient: Any, efficient_se: Any, cov: Any
    ) -> Self:
        """A robust estimate of beta and an efficient one, whose bias is the nuisance.

        ``cov`` is the covariance of the two. It equals ``efficient_se ** 2`` if the efficient one
        is the best there is when unbiased. Each argument may be a column.
        """
        index = _index(robust)
        robust, robust_se, efficient, efficient_se, cov = _columns(
            robust=robust,
            robust_se=robust_se,
            efficient=efficient,
            efficient_se=efficient_se,
            cov=cov,
        )
        _require_positive(robust_se=robust_se, efficient_se=efficient_se)
        between = cov / robust_se / efficient_se
        rule = (
            "must be smaller in size than robust_se * efficient_se, or the covariance is not "
            "positive definite (|rho| >= 1): give the covariance, not the correlation"
        )
        require("cov", cov, np.abs(between) < LARGEST_RHO, rule)
        along = between * efficient_se - robust_se
        alpha_se = np.sqrt(along**2 + (1 - between**2) * efficient_se**2)
        rho = along / alpha_se
        rule = "is so small beside robust_se that |rho| = 1: check its units"
        require("efficient_se", efficient_se, np.abs(rho) < LARGEST_RHO, rule)
        found = cls._scalar(
            efficient - robust, alpha_se, robust.copy(), robust_se.copy(), rho, index=index
        )
        found.names = ("the efficient estimate's bias", "the target")
        return found

    @classmethod
    def from_pairs(cls, x: Any, z: Any, cov: Any = None) -> Self:
        """Paired measurements, where x has mean alpha and z has mean beta.

        ``x`` may have several columns. ``cov`` is one pair's covariance if it is known; otherwise
        it is estimated, and the intervals allow for that.
        """
        require_aligned(x=x, z=z)
        names = (_name(x, "x"), _name(z, "z"))
        z, x = as_vector("z", z), as_array("x", x)
        if x.ndim > 2:
            raise ValueError(f"x must be one or more columns of numbers: got shape {x.shape}")
        data = np.vstack([x.reshape(len(z), -1).T, z])
        size, n = data.shape
        estimated = cov is None
        if estimated:
            cov = _sample_covariance(data, names)
        means = data.mean(axis=1)
        df = n - 1 if estimated else math.inf
        found = cls(means[:-1], means[-1], as_array("cov", cov) / n, df=df, wishart=estimated)
        found.names = (f"the mean{'s' * (size > 2)} of {names[0]}", f"the mean of {names[1]}")
        return found

    @classmethod
    def from_case_control(cls, cases: Any, controls: Any, *, correction: float = 0.0) -> Self:
        """Counts by [gene][environment], 2 x 2 or (rows, 2, 2), among cases and among controls.

        The target is the interaction's log odds ratio. The nuisance is the log odds ratio of gene
        and environment among controls. ``correction`` is added to every cell.
        """
        correction = as_number("correction", correction, at_least=0)
        labelled = isinstance(cases, pd.DataFrame) and isinstance(controls, pd.DataFrame)
        if labelled and list(map(list, cases.axes)) != list(map(list, controls.axes)):
            raise ValueError(
                "cases and controls label their rows or columns differently, so their cells may "
                "not correspond: align them, or pass .to_numpy() to pair them by position"
            )
        fits = []
        for name, given in (("cases", cases), ("controls", controls)):
            counts = as_counts(name, given) + correction
            if counts.shape[-2:] != (2, 2) or counts.ndim > 3:
                raise ValueError(f"{name} must be 2 x 2 counts, [g][e]: got shape {counts.shape}")
            rule = (
                "has an empty cell, so its odds ratio has no estimate; add a half to every cell "
                "with correction=0.5, or merge levels"
            )
            require(name, counts, counts > 0, rule)
            a, b, c, d = np.moveaxis(counts.reshape(*counts.shape[:-2], 4), -1, 0)
            fits.append((np.log(a * d / (b * c)), 1 / a + 1 / b + 1 / c + 1 / d))
        (case_only, case_variance), (alpha, variance) = fits
        if case_only.shape != alpha.shape:
            raise ValueError("cases and controls must hold the same number of 2 x 2 tables")
        alpha_se, beta_se = np.sqrt(variance), np.sqrt(variance + case_variance)
        found = cls._scalar(alpha, alpha_se, case_only - alpha, beta_se, -alpha_se / beta_se)
        found.names = ("the gene-environment log odds ratio in controls", "the interaction")
        return found

    @classmethod
    def from_regression(cls, fit: Any, *, target: str, nuisance: str | Sequence[str]) -> Self:
        """Coefficients of a fitted statsmodels regression or GLM, by name.

        Coefficients named in neither stay in the model with no prior. The intervals use t where
        the fit's own do.
        """
        nuisance = [nuisance] if isinstance(nuisance, str | int) else list(nuisance)
        values, cov, df = regression.coefficients(fit, target, nuisance)
        found = cls(values[:-1], values[-1], cov, df=df)
        listed = ", ".join(map(str, nuisance))
        plural = "s" * (len(nuisance) > 1)
        found.names = (f"the coefficient{plural} of {listed}", f"the coefficient of {target}")
        return found

    @classmethod
    def _scalar(cls, *columns: Array, index: pd.Index | None = None) -> Self:
        names = ("alpha", "alpha_se", "beta", "beta_se", "rho")
        parts = dict(zip(names, np.broadcast_arrays(*columns), strict=True))
        return object.__new__(cls).unchecked(**parts, index=index)

    @property
    def many(self) -> bool:
        """Whether there is an axis of rows."""
        return self.beta.ndim > 0

    @property
    def nuisances(self) -> int:
        return 1 if self.within is None else self.alpha.shape[-1]

    @property
    def cov(self) -> Array:
        """The covariance, ordered (alpha..., beta)."""
        shape, size = (*self.beta.shape, self.nuisances), self.nuisances + 1
        cov = np.ones((*self.beta.shape, size, size))
        cov[..., :-1, -1] = cov[..., -1, :-1] = self.rho.reshape(shape)
        if self.within is not None:
            cov[..., :-1, :-1] = self.within
        se = np.concatenate([self.alpha_se.reshape(shape), self.beta_se[..., None]], axis=-1)
        return cov * se[..., None] * se[..., None, :]

    def require_same_rows(self, ndim: int, **given: Any) -> None:
        """Refuse pandas values for each row, which have ``ndim`` axes, in another order."""
        for name, values in given.items():
            if self.index is not None and np.ndim(values) >= ndim and _index(values) is not None:
                require_aligned(estimates=self.index.to_series(), **{name: values})

    def take(self, rows: Any) -> Self:
        """Return the row at a position, or the rows in a slice, without their labels."""
        parts = {n: p[rows, ...] for n, p in vars(self).items() if isinstance(p, np.ndarray)}
        return self.unchecked(**parts, index=None)

    def unchecked(self, **attributes: Any) -> Self:
        """Return a copy with other attributes, which the caller vouches for."""
        found = copy.copy(self)
        vars(found).update(attributes)
        return found

    def __repr__(self) -> str:
        if self.many:
            return f"Estimates({self.beta.size:,} rows of {self.nuisances} alpha and one beta)"
        cov = self.cov.tolist()
        return f"Estimates(alpha={self.alpha.tolist()}, beta={self.beta}, {cov=}, df={self.df})"


def _standardise(name: str, cov: Array) -> tuple[Array, Array]:
    """Return the standard deviations, and the correlations of all but the last with all."""
    variance = np.diagonal(cov, axis1=-2, axis2=-1)
    # Working entry by entry, with the rows last, is several times faster for many small matrices.
    entries, se = np.moveaxis(cov, (-2, -1), (0, 1)), np.moveaxis(variance, -1, 0).copy()
    if se.min() <= 0:
        rule = "must be positive, as a standard error of 0 leaves nothing to weigh; " + _CHECK_UNITS
        require(f"{name}'s diagonal", variance, variance > 0, rule)
    np.sqrt(se, out=se)
    wanted = slice(1, None) if len(se) == 2 else slice(None)
    scale = se[:-1, None] * se[wanted]
    upper, lower = entries[:-1, wanted], entries.swapaxes(0, 1)[:-1, wanted]
    if not np.array_equal(upper, lower) and (np.abs(upper - lower) > _ROUNDING * scale).any():
        raise ValueError(f"{name} must be symmetric: {_CHECK_UNITS}")
    correlation = np.moveaxis(np.divide(upper, scale, out=scale), (0, 1), (-2, -1))
    if len(se) == 2:
        least = 1 - np.abs(correlation[..., 0, 0])
    else:
        last = np.insert(correlation[..., None, :, -1], len(se) - 1, 1, axis=-1)
        least = np.linalg.eigvalsh(np.concatenate([correlation, last], axis=-2))[..., 0]
    if least.min() <= 1 - LARGEST_RHO:
        where = f" in row {least.argmin()}" if least.ndim else ""
        if least.min() < LARGEST_RHO - 1:
            raise ValueError(
                f"{name} is not positive definite{where}, as it implies a correlation beyond 1: "
                + _CHECK_UNITS
            )
        raise ValueError(
            f"{name} is singular{where} (|rho| = 1), so not positive definite: one quantity is a "
            "linear function of the others; drop it, or put the prior on the target itself"
        )
    return np.moveaxis(se, 0, -1), correlation


def _sample_covariance(data: Array, names: tuple[str, str]) -> Array:
    size, n = data.shape
    if n <= size:
        raise ValueError(
            f"estimating the covariance takes at least {size + 1} rows of x and z, but there are "
            f"{n}: give the known one as cov"
        )
    for row in np.flatnonzero(np.ptp(data, axis=1) == 0):
        role, name = ("z", names[1]) if row == size - 1 else ("x", names[0])
        label = role if name == role else f"{role} ({name})"
        raise ValueError(
            f"{label} has a constant column, so its standard error would be 0: check the column, "
            "or give the known covariance as cov"
        )
    cov = np.cov(data)
    _standardise("the sample covariance of x and z", cov)
    return cov


def _column(name: str, values: Any) -> Array:
    return as_vector(name, values) if np.ndim(values) else as_array(name, values)


def _columns(**given: Any) -> list[Array]:
    """Return numbers and columns of one length."""
    columns = [_column(name, values) for name, values in given.items()]
    require_aligned(**{name: values for name, values in given.items() if np.ndim(values)})
    return columns


def _require_positive(**errors: Array) -> None:
    for name, se in errors.items():
        rule = "must be positive, as a standard error of 0 leaves nothing to weigh; fix or drop it"
        require(name, se, se > 0, rule)


def _index(column: Any) -> pd.Index | None:
    return column.index if isinstance(column, pd.Series | pd.DataFrame) else None


def _name(column: Any, default: str) -> str:
    if hasattr(column, "columns"):
        return ", ".join(map(str, column.columns))
    return str(getattr(column, "name", None) or default)
