"""Exact risk on labelled grids, in Meng's setting: n pairs with unit variances, prior means 0.

Every argument is a number, a sequence, which becomes a dimension of its own name, or a DataArray.
For other data take n = 1, and measure alpha and tau in standard errors of alpha's estimate, and
beta and zeta in those of beta's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from partialbayes.borrowing.averaging import AnyPrior
from partialbayes.borrowing.integrals import Shrinker
from partialbayes.borrowing.interpolation import LARGEST_RHO
from partialbayes.borrowing.prior import as_scale
from partialbayes.borrowing.rules import WITH_ZETA, beta_weight, chosen_rules, share_kept
from partialbayes.borrowing.shrinkers import DATA_DRIVEN, depends_on_rho, shrinker, worst_risk
from partialbayes.core.inputs import Array, as_array, require, require_memory

if TYPE_CHECKING:
    import xarray as xr

type Rules = str | Sequence[str] | None
type Columns = dict[str, Any]


def risk(
    rules: Rules,
    *,
    n: Any = 1,
    rho: Any,
    alpha: Any,
    tau: Any = None,
    zeta: Any = None,
    beta: Any = 0.0,
) -> xr.Dataset:
    """Return ``bias``, ``variance``, ``mse`` and ``relative_reduction`` at the true parameters.

    ``rules`` is a name, or several for a dimension ``rule``; ``None`` is all that apply.
    """

    def compute(rule: str, grid: _Grid) -> Columns:
        delta = grid.values["alpha"] / grid.se
        if rule in DATA_DRIVEN:
            bias, error = grid.by_rho(rule, Shrinker.moments, delta)
            bias, mse = grid.rho * bias, 1 + grid.rho**2 * (error - 1)
            variance = mse - bias**2
        else:
            slope, intercept, variance = grid.linear(rule)
            bias = slope * delta + intercept
            mse = variance + bias**2
        return {"bias": bias * grid.se, "variance": variance * grid.se**2, **grid.summary(mse)}

    return _Grid(n=n, rho=rho, tau=tau, zeta=zeta, alpha=alpha, beta=beta).dataset(rules, compute)


def benefit(
    rules: Rules, *, n: Any = 1, rho: Any, tau: Any, zeta: Any = None, beta: Any = 0.0
) -> xr.Dataset:
    """Summarise each rule against the MLE, over all alpha and over alpha ~ N(0, tau^2).

    Returns ``max_reduction`` and ``mean_reduction`` in mean squared error, relative to the MLE's;
    ``break_even``, the least |alpha| beyond which the MLE is better; ``probability``, the prior
    chance that it is not; and ``worst_risk``, over the MLE's and over alpha, at this ``beta``.
    """
    if tau is None:
        raise ValueError("tau is needed: it is the prior over which the benefit is averaged")

    def compute(rule: str, grid: _Grid) -> Columns:
        spread = grid.values["tau"] / grid.se
        summarise = _data_driven_benefit if rule in DATA_DRIVEN else _linear_benefit
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            best, mean, worst, low, high = summarise(rule, grid, spread)
            inside = (low <= 0) & (high >= 0)
            chance = np.nan_to_num(ndtr(high / spread) - ndtr(low / spread))
        return {
            "max_reduction": 1 - best,
            "mean_reduction": 1 - mean,
            "break_even": np.where(inside, np.minimum(-low, high), 0) * grid.se,
            "probability": np.where((spread == 0) | np.isinf(high), inside, chance),
            "worst_risk": worst,
        }

    return _Grid(n=n, rho=rho, tau=tau, zeta=zeta, beta=beta).dataset(rules, compute)


def partially_bayes_risk(
    rules: Rules,
    prior: Any,
    *,
    n: Any = 1,
    rho: Any,
    tau: Any = None,
    zeta: Any = None,
    beta: Any = 0.0,
) -> xr.Dataset:
    """Return ``mse`` and ``relative_reduction``, averaged over any ``prior`` on alpha.

    ``prior`` is a SciPy distribution or an array of draws. It is the truth: ``tau`` and ``zeta``
    are only what the rules assume.
    """
    prior = AnyPrior(prior)

    def averaged(curve: Shrinker, se: Array) -> list[Array]:
        return [np.vectorize(prior.mean_error, otypes=[float])(curve, se)]

    def compute(rule: str, grid: _Grid) -> Columns:
        if rule in DATA_DRIVEN:
            (error,) = grid.by_rho(rule, averaged, grid.se)
            return grid.summary(1 + grid.rho**2 * (error - 1))
        mean, variance = prior.moments
        return grid.summary(grid.linear_mean(rule, mean / grid.se, np.sqrt(variance) / grid.se))

    return _Grid(n=n, rho=rho, tau=tau, zeta=zeta, beta=beta).dataset(rules, compute)


def _linear_benefit(rule: str, grid: _Grid, spread: Array) -> tuple[Array, ...]:
    """Return the least, mean and greatest risk, and the interval of delta that gains."""
    slope, intercept, variance = grid.linear(rule)
    level, constant = slope == 0, variance + intercept**2
    centre, radius = -intercept / slope, np.sqrt((1 - variance) / slope**2)
    everywhere = np.where(constant <= 1, np.inf, np.nan)
    return (
        np.where(level, constant, variance),
        grid.linear_mean(rule, 0.0, spread),
        np.where(level, constant, np.inf),
        np.where(level, -everywhere, centre - radius),
        np.where(level, everywhere, centre + radius),
    )


def _data_driven_benefit(rule: str, grid: _Grid, spread: Array) -> tuple[Array, ...]:
    def summarise(curve: Shrinker, spread: Array) -> list[Array]:
        mean = np.vectorize(lambda one: curve.under_normal_prior(one, 0.0, 1.0)[0])(spread)
        return list(np.broadcast_arrays(curve.error(0.0), mean, curve.break_even))

    best, mean, even = grid.by_rho(rule, summarise, spread)
    share, even = grid.rho**2, np.where(grid.rho == 0, np.inf, even)
    worst = np.vectorize(worst_risk, excluded={1})(np.abs(grid.rho), rule)
    return 1 + share * (best - 1), 1 + share * (mean - 1), worst, -even, even


class _Grid:
    """The arguments as plain arrays that broadcast, with their labels kept aside."""

    def __init__(self, **arguments: Any) -> None:
        import xarray as xr

        given = {name: _labelled(name, v) for name, v in arguments.items() if v is not None}
        try:
            aligned = xr.align(*given.values(), join="exact", copy=False)
            self._coords = xr.merge(
                [a.coords.to_dataset() for a in aligned], compat="equals"
            ).coords
        except ValueError as error:
            raise ValueError(f"the grids of {', '.join(given)} do not line up: {error}") from None
        self._sizes = {dim: size for array in aligned for dim, size in array.sizes.items()}
        self.values = {
            name: array.variable.set_dims(tuple(self._sizes)).values
            for name, array in zip(given, aligned, strict=True)
        }
        self.rho, self.se = self.values["rho"], self.values["n"] ** -0.5

    def dataset(self, rules: Rules, compute: Callable[[str, _Grid], Columns]) -> xr.Dataset:
        import xarray as xr

        names = chosen_rules(rules, tau=self.values.get("tau"), zeta=self.values.get("zeta"))
        shape = tuple(self._sizes.values())
        require_memory(
            "The grid", 8.0 * (10 * len(names) + 8) * math.prod(shape), "use fewer points"
        )
        found = [compute(rule, self) for rule in names]
        variables = {
            name: (
                ("rule", *self._sizes),
                np.stack([np.broadcast_to(f[name], shape) for f in found]),
            )
            for name in found[0]
        }
        dataset = xr.Dataset(variables, coords=self._coords).assign_coords(rule=list(names))
        return dataset.isel(rule=0) if isinstance(rules, str) else dataset

    def summary(self, relative_mse: Array) -> Columns:
        return {"mse": relative_mse * self.se**2, "relative_reduction": 1 - relative_mse}

    def linear(self, rule: str) -> tuple[Array, Array, Array]:
        """Return the bias's slope in delta and its intercept, and the variance, in errors."""
        tau = {"mle": np.inf, "restricted": 0.0}.get(rule, self.values.get("tau"))
        keep, share = share_kept(self.se, tau), self.rho**2
        weight: Any = 1.0
        if rule in WITH_ZETA:
            zeta = self.values["zeta"] / self.se
            weight = beta_weight(rule, zeta, np.sqrt(1 - share), np.sqrt(1 - share * keep))
        variance = weight**2 * (1 - share * keep * (2 - keep))
        return -weight * self.rho * keep, (weight - 1) * self.values["beta"] / self.se, variance

    def linear_mean(self, rule: str, mean: Any, sd: Array) -> Array:
        """Return the risk over the MLE's, averaged over delta with this mean and sd."""
        slope, intercept, variance = self.linear(rule)
        return variance + (slope * mean + intercept) ** 2 + (slope * np.where(slope, sd, 0)) ** 2

    def by_rho(self, rule: str, function: Callable[[Shrinker, Array], Any], values: Array) -> Array:
        """Return ``function``'s arrays, working once for each distinct rule that rho gives."""
        if not depends_on_rho(rule):
            return np.array(function(shrinker(rule, 0.0), values))
        size, values = np.broadcast_arrays(np.abs(self.rho), values)
        order = np.argsort(size, axis=None, kind="stable")
        distinct, starts = np.unique(size.ravel()[order], return_index=True)
        groups = zip(distinct, np.split(values.ravel()[order], starts[1:]), strict=True)
        found = np.hstack([function(shrinker(rule, float(rho)), part) for rho, part in groups])
        return found[:, np.argsort(order)].reshape(-1, *size.shape)


def _labelled(name: str, given: Any) -> xr.DataArray:
    import xarray as xr

    values = as_scale(name, given) if name in ("tau", "zeta") else as_array(name, given)
    if name == "n":
        require(name, values, values > 0, "must be positive")
    if name == "rho":
        require(name, values, np.abs(values) < LARGEST_RHO, "must be strictly between -1 and 1")
    if isinstance(given, xr.DataArray):
        return given.copy(data=values)
    if values.ndim == 0:
        return xr.DataArray(values)
    if values.size != len(values):
        raise ValueError(f"{name} has shape {values.shape}: name its dimensions in a DataArray")
    return xr.DataArray(values.ravel(), coords={name: values.ravel()}, dims=name)
