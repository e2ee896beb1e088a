"""The estimators of a study. Each turns a chunk of data sets into estimates and intervals."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.distributions import frozen_style
from partialbayes.core.inputs import Array, as_choice, spawn_seed
from partialbayes.studies.replicates import FAILED, OK, UNCONVERGED, copied, describe_error

SUMMARIES: dict[str, Callable[..., Array]] = {"mean": np.mean, "median": np.median}


class Outcomes(NamedTuple):
    """For each data set: (estimate, lower, upper), a status, and the reason if it is not OK."""

    values: Array
    status: np.ndarray
    reasons: np.ndarray

    @classmethod
    def blank(cls, count: int) -> Self:
        texts = (np.full(count, text, object) for text in (FAILED, ""))
        return cls(np.full((count, 3), np.nan), *texts)


@dataclass(frozen=True)
class Nuts:
    """An estimator for ``study``: a posterior summary, from NUTS fits run many at a time.

    Parameters
    ----------
    model : pm.Model, or a function from a data set to one
        Simulated data take the place of its observed variables and ``pm.Data``: a dict by name, an
        array as the only observed variable, or an array's columns as the observed ones in order.
    variable : the scalar variable to summarise; by default, the study's target
    summary : "mean" or "median". The interval is equal-tailed.
    draws, tune, chains, target_accept : for each fit, as in ``sample``
    """

    model: Any
    _: KW_ONLY
    variable: str | None = None
    summary: str = "mean"
    draws: int = 1000
    tune: int | None = None
    chains: int = 1
    target_accept: float | None = None

    def __post_init__(self) -> None:
        as_choice("summary", self.summary, SUMMARIES)


@dataclass(frozen=True)
class Function:
    """A user's function of one data set, which is also given a ``seed`` if it asks for one."""

    function: Callable[..., Any]
    target: str
    level: float
    seeded: bool

    @classmethod
    def of(cls, function: Callable[..., Any], target: str, level: float) -> Self:
        try:
            seeded = "seed" in inspect.signature(function).parameters
        except ValueError:  # some built-in functions have no signature
            seeded = False
        return cls(function, target, level, seeded)

    def replay(self, data: Any, seed: int) -> Any:
        """Return whatever the function does."""
        data = copied(data)
        if self.seeded:
            return self.function(data, seed=spawn_seed(seed, 1) % 2**32)
        return self.function(data)

    def one(self, data: Any, seed: int) -> tuple[tuple[float, float, float], str]:
        """Return the estimate with its interval, and what was wrong with any draws behind it."""
        found = self.replay(data, seed)
        estimate, lower, upper = map(_scalar, _read(found, self.target, self.level))
        if not math.isfinite(estimate):
            raise ValueError(f"the estimate is {estimate}")
        if lower > upper or math.isnan(lower) != math.isnan(upper):
            raise ValueError(f"({lower:g}, {upper:g}) is not an interval (lower, upper)")
        trace = found if isinstance(found, xr.DataTree) else getattr(found, "trace", None)
        problems = ""
        if isinstance(trace, xr.DataTree) and "posterior" in trace:
            problems = trace.posterior.attrs.get("problems", "")
        return (estimate, lower, upper), problems

    def __call__(self, datasets: Sequence[Any], seeds: Any, cores: int | None) -> Outcomes:
        found = Outcomes.blank(len(seeds))
        with warnings.catch_warnings(action="ignore", category=SamplingWarning):  # they are counted
            for row, (data, seed) in enumerate(zip(datasets, seeds.tolist(), strict=True)):
                try:
                    found.values[row], found.reasons[row] = self.one(data, seed)
                    found.status[row] = UNCONVERGED if found.reasons[row] else OK
                except Exception as error:
                    found.reasons[row] = describe_error(error)
        return found


def _scalar(value: Any) -> float:
    if isinstance(value, float):
        return value
    array = np.asarray(value, np.float64)
    if array.size != 1:
        raise ValueError(f"the target must be one number, but has shape {array.shape}")
    return array.item()


def _tails(level: float) -> list[float]:
    return [(1 - level) / 2, (1 + level) / 2]


def central_interval(draws: Array, level: float) -> Array:
    """Take quantiles that a further draw falls between with probability ``level``.

    NumPy's default quantiles lie further in, and would lower every coverage.
    """
    return np.quantile(draws, _tails(level), axis=-1, method="weibull")


def _read(found: Any, target: str, level: float) -> Sequence[Any]:
    """Find an estimate and an interval in what an estimator returned."""
    if isinstance(found, float):
        return found, math.nan, math.nan
    if isinstance(found, xr.DataTree):
        draws = found.posterior[target]
        return draws.mean(("chain", "draw")), *central_interval(np.ravel(draws), level)
    if hasattr(found := frozen_style(found), "ppf"):
        return found.mean(), *found.ppf(_tails(level))
    if hasattr(found, "keys") and "estimate" in found:
        return found["estimate"], found.get("lower", math.nan), found.get("upper", math.nan)
    if hasattr(found, "keys"):
        return _read(found[target], target, level)
    if hasattr(found, "table"):
        return _read(found.table.loc[target], target, level)
    if found is None or np.size(found) not in (1, 3):
        raise ValueError(
            "it must return an estimate, (estimate, lower, upper), a distribution, a posterior or "
            f"a trace: got {type(found).__name__} of shape {np.shape(found)}"
        )
    return (*np.ravel(found), math.nan, math.nan)[:3]
