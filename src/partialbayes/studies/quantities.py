"""Functions of parameters and data together, whose ranks show what the parameters' cannot.

A fit that ignores the data returns the prior, under which every parameter's rank is uniform.
Any fixed function of parameters and data has uniform ranks under a right fit, so a poor choice
here loses power but raises no false alarm.

Each quantity maps parameters of shape (replicate, point, ...) and data of shape (replicate, ...)
to an array (replicate, point, ...).
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.engine import Density, log_density
from partialbayes.studies.ranks import ROUNDING
from partialbayes.studies.replicates import describe_error

type Values = Mapping[str, Any]

LIKELIHOOD, DISTANCE = "log likelihood", "distance from estimate"

_BLOCKS, _COMPONENTS = 512, 30


@dataclass(frozen=True)
class Likelihood:
    """The log likelihood under some model, whose slots are filled from the data ``feeds`` name."""

    density: Density
    feeds: Mapping[str, str]

    @classmethod
    def of(cls, model: Any, feeds: Mapping[str, str], known: Collection[str], data: Values) -> Self:
        """Raise ``ValueError`` if it depends on more than the ``known`` parameters and the data."""
        given = {rv.name: data[rv.name] for rv in model.free_RVs if rv.name in feeds}
        terms = [*given, *(term.name for term in (*model.observed_RVs, *model.potentials))]
        density = log_density(
            model, varying=tuple(feeds), given=given, unknowns=known, terms=terms, jacobian=False
        )
        for kind in ("constrain", "logp"):
            density.program(kind)
        return cls(density, feeds)

    def __call__(self, parameters: Values, data: Values) -> Array:
        found, each = [], self.density.capacity
        for first in range(0, len(parameters[self.density.names[0]]), each):
            rows = slice(first, first + each)
            chunk = self.density.with_stack({s: data[name][rows] for s, name in self.feeds.items()})
            dataset = np.arange(chunk.datasets)[:, None]
            points = chunk.unconstrain({n: parameters[n][rows] for n in chunk.names}, dataset)
            found.append(chunk.logp(points, dataset))
        values = np.concatenate(found)
        return np.where(np.isnan(values), -np.inf, values)  # outside the model's support


def summarise(data: Values) -> tuple[Array, Array]:
    """Reduce stacked data sets to means of blocks, and to positive statistics of each variable."""
    blocks, sizes = [], []
    for values in data.values():
        flat = np.asarray(values, np.float64).reshape(len(values), -1)
        starts = np.arange(0, flat.shape[1], -(-flat.shape[1] // _BLOCKS))
        blocks.append(np.add.reduceat(flat, starts, axis=1))
        sizes += [np.abs(flat).mean(axis=1), flat.std(axis=1)]
    return np.hstack(blocks), np.column_stack(sizes)


@dataclass(frozen=True)
class Distance:
    """How far parameters lie from a regression's estimate of them, learnt on pilot simulations.

    It needs no likelihood, so it shows a fit that wastes data whatever the simulator is.
    """

    positive: dict[str, Any]
    floor: Array
    axes: Array
    slopes: Array
    scale: Array

    @classmethod
    def learn(cls, parameters: Values, blocks: Array, sizes: Array) -> Self:
        """Regress pilot parameters on the principal components and log sizes of their data."""
        positive = {name: (values > 0).all(axis=0) for name, values in parameters.items()}
        floor = np.where(sizes > 0, sizes, max(sizes.max(), 1)).min(axis=0)
        spread = blocks.std(axis=0)
        weights = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        standard = np.nan_to_num((blocks - blocks.mean(axis=0)) * weights)
        axes = (np.linalg.svd(standard, full_matrices=False).Vh[:_COMPONENTS] * weights).T
        features = _features(blocks, sizes, axes, floor)
        targets = _coordinates({name: v[:, None] for name, v in parameters.items()}, positive)[:, 0]
        slopes = np.linalg.lstsq(features, targets, rcond=1e-10)[0]
        scale = np.median(np.abs(targets - features @ slopes), axis=0)
        flat = (values.reshape(len(values), -1) for values in parameters.values())
        constant = np.hstack([np.ptp(v, axis=0) <= ROUNDING * np.abs(v).max() for v in flat])
        return cls(positive, floor, axes, slopes, np.where(constant | (scale == 0), np.inf, scale))

    def __call__(self, parameters: Values, data: Values) -> Array:
        estimates = _features(*summarise(data), self.axes, self.floor) @ self.slopes
        errors = (_coordinates(parameters, self.positive) - estimates[:, None]) / self.scale
        return np.einsum("rpk,rpk->rp", errors, errors)


def _features(blocks: Array, sizes: Array, axes: Array, floor: Array) -> Array:
    found = np.column_stack([np.ones(len(sizes)), blocks @ axes, np.log(sizes + floor)])
    return np.where(np.isfinite(found), found, 0)


def _coordinates(parameters: Values, positive: Values) -> Array:
    """Put the parameters side by side, the positive ones as logarithms."""
    columns = []
    for name, logged in positive.items():
        values = parameters[name]
        if logged.any():
            values = np.where(logged, np.log(np.maximum(values, np.finfo(float).tiny)), values)
        columns.append(values.reshape(*values.shape[:2], -1))
    return np.concatenate(columns, axis=2)


@dataclass(frozen=True)
class UserQuantity:
    """A function that names its arguments, called once for each replicate."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[str, ...]

    @classmethod
    def of(cls, name: Any, function: Any, parameters: Sequence[str], data: Sequence[str]) -> Self:
        label, known = f"quantities[{name!r}]", [*parameters, *data]
        if not isinstance(name, str) or not callable(function):
            raise ValueError(f"quantities must map names to functions: {label} is {function!r}")
        asked = inspect.signature(function).parameters.values()
        if any(argument.kind is argument.VAR_KEYWORD for argument in asked):
            return cls(name, function, tuple(known))
        for argument in asked:
            if argument.name not in known and argument.default is argument.empty:
                raise ValueError(
                    f"{label} asks for {argument.name}, but there are {', '.join(known)}"
                )
        return cls(name, function, tuple(a.name for a in asked if a.name in known))

    def __call__(self, parameters: Values, data: Values) -> Array:
        count, points = next(iter(parameters.values())).shape[:2]
        label, values = f"quantities[{self.name!r}]", {**parameters, **data}
        try:
            found = np.array(
                [self.function(**{a: values[a][i] for a in self.arguments}) for i in range(count)],
                np.float64,
            )
        except Exception as error:
            raise ValueError(f"{label} failed: {describe_error(error)}") from error
        if found.shape[1:2] != (points,):
            raise ValueError(
                f"{label} must return a value for each draw, along the parameters' first axis: "
                f"it gave shape {found.shape[1:]} for {points} draws"
            )
        return found
