"""Draws pushed through the exact CDFs and then the normal quantile function.

Right draws have standard normal scores whatever the posterior, so every moment exists and is known.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from partialbayes.core.distributions import frozen_style
from partialbayes.core.inputs import Array, require_memory
from partialbayes.core.traces import element_labels

MAX_SCORE = 8.2  # a CDF cannot tell a larger one from 1
_MAX_JOINT_SCORE = 5.0  # conditional CDFs lose digits to cancellation before marginal ones do


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable's draws, shaped (chain, draw, ...), beside its exact distribution.

    Methods return one column or row for each scalar element, in the order of ``labels``.
    """

    name: str
    labels: list[str]
    values: Array
    distribution: Any

    @property
    def draws(self) -> Array:
        """The draws as (element, chain, draw)."""
        return np.moveaxis(self.values.reshape(*self.values.shape[:2], -1), -1, 0)

    def evaluate(self, method: str, points: Any) -> Array:
        """Call the distribution's ``method`` on points shaped (point, element)."""
        flat = (len(points), len(self.labels))
        shaped = np.broadcast_to(points, flat).reshape(len(points), *self.values.shape[2:])
        with np.errstate(all="ignore"):
            return np.asarray(getattr(self.distribution, method)(shaped), float).reshape(flat)

    def constant(self, method: str) -> Array:
        """Return what the distribution's ``method`` gives, or NaN if it has none."""
        with np.errstate(all="ignore"):
            value = getattr(self.distribution, method, lambda: np.nan)()
        return np.broadcast_to(value, self.values.shape[2:]).astype(float).reshape(-1)

    @cached_property
    def landmarks(self) -> tuple[Array, Array]:
        """The exact median, and half the central 68% interval: a normal's mean and sd."""
        low, median, high = self.evaluate("ppf", ndtr([[-1.0], [0.0], [1.0]]))
        if not np.isfinite(high - low).all():
            raise ValueError(f"exact[{self.name!r}] has no quantiles: check its parameters")
        return median, np.where(high > low, high - low, 1) / 2  # an atom may hold all three

    @cached_property
    def support(self) -> tuple[Array, Array]:
        ends = getattr(self.distribution, "support", lambda: (-np.inf, np.inf))()
        low, high = (np.broadcast_to(end, self.values.shape[2:]).reshape(-1) for end in ends)
        return low.astype(float), high.astype(float)

    @cached_property
    def discrete(self) -> bool:
        return hasattr(self.distribution, "pmf") and bool(
            self.evaluate("pmf", self.landmarks[0][None]).any()
        )

    def scores(self) -> Array:
        """Return the normal scores as (element, chain, draw); NaN where a draw is not finite."""
        rng = np.random.default_rng(0)  # spreads atoms of probability; fixed, so verdicts repeat
        scores = np.empty(self.draws.shape)
        for index, chain in enumerate(self.values):
            points = chain.reshape(len(chain), -1)
            below = self.evaluate("cdf", points)
            if self.discrete:
                below -= rng.random(below.shape) * self.evaluate("pmf", points)
            elif below.min() == 0 or below.max() == 1:
                self._spread_ends(points, below, rng)
            below[~np.isfinite(points)] = np.nan
            scores[:, index] = to_scores(below, MAX_SCORE).T
        return scores

    def _spread_ends(self, points: Array, below: Array, rng: np.random.Generator) -> None:
        """Give a draw that rounded to an end of the support the mass that rounds there."""
        low, high = self.support
        inner = [np.nextafter(low, high) + np.finfo(float).tiny, np.nextafter(high, low)]
        first, last = self.evaluate("cdf", np.array(inner))
        share = rng.random(below.shape)
        np.copyto(below, share * first, where=points == low)
        np.copyto(below, 1 - share * (1 - last), where=points == high)


def to_scores(probabilities: Any, limit: float) -> Array:
    return np.clip(ndtri(np.clip(probabilities, 0, 1)), -limit, limit)


def pair_up(posterior: xr.Dataset, exact: Any) -> list[Variable]:
    """Pair the exact distributions with their draws, matching elements by their labels."""
    if not isinstance(exact, Mapping) or not exact:
        raise ValueError(
            "exact must be a family's posterior, or a dict from names to SciPy distributions"
        )
    names = [name for name in exact if name in posterior.data_vars]
    if not names or (len(names) < len(exact) and not hasattr(exact, "uniforms")):
        raise _missing(posterior, exact)
    size = sum(posterior[name].size for name in names)
    require_memory("comparing these draws", 24 * size, "use fewer draws or variables")
    return [_pair(name, posterior[name], exact) for name in names]


def _pair(name: str, draws: xr.DataArray, exact: Mapping[str, Any]) -> Variable:
    distribution = frozen_style(exact[name])
    if not (hasattr(distribution, "ppf") and hasattr(distribution, "cdf")):
        raise ValueError(f"exact[{name!r}] must be a distribution, with cdf and ppf")
    if draws.dtype.kind not in "biuf" or draws.size == 0 or draws.dims[:2] != ("chain", "draw"):
        raise ValueError(f"trace's {name} must hold numbers, with dimensions chain and draw")
    own = getattr(exact, "dims", {}).get(name) or ()
    for dim, theirs in zip(draws.dims[2:], own, strict=False):
        labels, found = list(getattr(exact, "coords", {}).get(theirs, ())), list(draws[dim].values)
        unlabelled = dim != theirs and found == list(range(len(found)))
        if not unlabelled and labels != found and set(labels) == set(found):
            draws = draws.sel({dim: labels})
    try:
        shape, expected = draws.shape[2:], np.shape(distribution.ppf(0.5))
    except TypeError:
        raise ValueError(f"exact[{name!r}] needs its parameters, as in stats.t(3)") from None
    if expected != shape[len(shape) - len(expected) :]:
        raise ValueError(
            f"trace's {name} has shape {shape} in each draw, but exact[{name!r}] has {expected}: "
            "arrays of draws must be (chain, draw, ...)"
        )
    return Variable(
        name, labels_of(draws), np.asarray(draws.values, dtype=np.float64), distribution
    )


def labels_of(draws: xr.DataArray) -> list[str]:
    """Name the scalar elements of (chain, draw, ...) draws."""
    return element_labels(str(draws.name), [list(draws[dim].values) for dim in draws.dims[2:]])


def joint_scores(posterior: xr.Dataset, exact: Any, variables: list[Variable]) -> dict[str, Array]:
    """Return each free coordinate's scores given those before it; none without ``uniforms``."""
    if not hasattr(exact, "uniforms"):
        return {}
    try:
        with np.errstate(all="ignore"):
            uniforms = exact.uniforms({variable.name: variable.values for variable in variables})
    except (KeyError, ValueError):
        if len(variables) == len(exact):
            raise
        raise _missing(posterior, exact) from None
    return {label: to_scores(uniforms.pop(label), _MAX_JOINT_SCORE) for label in list(uniforms)}


def node_scores(exact: Any, variables: list[Variable]) -> list[tuple[Array, Array]]:
    """Return the marginal scores and weights of each quadrature rule that ``exact`` has."""
    rules = []
    for values, weights in getattr(exact, "rules", ()):
        below = [v.evaluate("cdf", values[v.name].reshape(len(weights), -1)) for v in variables]
        rules.append((to_scores(np.hstack(below).T, MAX_SCORE), weights))
    return rules


def _missing(posterior: xr.Dataset, exact: Mapping[str, Any]) -> ValueError:
    absent = ", ".join(str(name) for name in exact if name not in posterior.data_vars)
    return ValueError(
        f"trace has no draws of {absent} (it has {', '.join(map(str, posterior.data_vars))}): "
        'to judge some variables only, or under other names, pass {"name": exact["name"]}'
    )
