"""A study's grid of true values and sample sizes, and the simulator that runs over it."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from partialbayes.core.inputs import as_array, as_counts, as_number, require
from partialbayes.families.base import Family
from partialbayes.studies.replicates import copied

type Cell = dict[str, Any]

RESERVED = frozenset(
    "estimator replicate seed status reason truth estimate lower upper failed unconverged "  # noqa: SIM905
    "bias mse coverage width".split()
)


@dataclass(frozen=True)
class Grid:
    """Every combination of the values along ``axes``, each with the ``fixed`` values too."""

    axes: dict[str, np.ndarray]
    fixed: dict[str, Any]

    @classmethod
    def of(cls, truth: Any, n: Any) -> Self:
        if not isinstance(truth := {} if truth is None else truth, Mapping):
            raise ValueError("truth must be a dict from names to a value or a list of values")
        values: dict[str, np.ndarray] = {}
        for name, given in truth.items():
            if not isinstance(name, str) or name in RESERVED or name == "n":
                raise ValueError(f"truth cannot have the name {name!r}: the result needs it")
            values[name] = as_array(f"truth[{name!r}]", given)
            if np.asarray(given).dtype.kind in "iu":
                values[name] = np.asarray(given, np.int64)
            if values[name].shape[1:] == (1,):
                values[name] = values[name][:, 0]
        if n is not None:
            sizes = as_counts("n", n)
            require("n", sizes, (sizes >= 1) & (sizes < 2**53), "must be positive")
            values["n"] = sizes.astype(np.int64).reshape(-1 if sizes.ndim else ())
        axes = {name: array for name, array in values.items() if array.ndim}
        for name, array in axes.items():
            if len(np.unique(array, axis=0)) < len(array):
                raise ValueError(f"the values of {name} must all differ")
        return cls(axes, {name: array.item() for name, array in values.items() if not array.ndim})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def coords(self) -> dict[str, np.ndarray]:
        """Each axis's labels: its values, or their positions if they are vectors."""
        return {name: v if v.ndim == 1 else np.arange(len(v)) for name, v in self.axes.items()}

    def labels(self, index: int) -> Cell:
        """Return a cell's place along each axis."""
        places = np.unravel_index(index, self.shape)
        return {name: v[i].item() for (name, v), i in zip(self.coords.items(), places, strict=True)}

    def cell(self, index: int) -> Cell:
        """Return a cell's true values and ``n``."""
        labels = self.labels(index)
        vectors = {name: v[labels[name]] for name, v in self.axes.items() if v.ndim > 1}
        return self.fixed | labels | vectors

    def find(self, labels: Mapping[str, Any]) -> int:
        """Invert ``labels``. An axis of one value may be left out."""
        if strangers := [name for name in labels if name not in self.axes | self.fixed]:
            raise ValueError(f"the grid has no {strangers[0]}: it has {', '.join(self.axes)}")
        index = 0
        for name, values in self.coords.items():
            wanted = labels.get(name, values[0] if len(values) == 1 else math.nan)
            distance = np.abs(values - wanted)
            if not distance.min() <= 1e-9 * np.abs(values).max():
                raise ValueError(f"{name} must be one of {', '.join(f'{v:g}' for v in values)}")
            index = index * len(values) + int(distance.argmin())
        return index


@dataclass(frozen=True)
class Sampler:
    """A data set and the target's true value, from a seed and a cell."""

    draw: Callable[[int, Cell], tuple[Any, Mapping[str, Any]]]
    target: str
    known_by: Any

    @classmethod
    def of(cls, simulator: Any, grid: Grid, target: Any) -> Self:
        cell = grid.cell(0)
        if target is None and len(names := [name for name in cell if name != "n"]) == 1:
            target = names[0]
        if not isinstance(target, str):
            raise ValueError(f"target must name the quantity that is estimated: got {target!r}")
        if isinstance(simulator, Family):
            return cls(functools.partial(_from_family, simulator), target, simulator)
        if is_model(simulator):
            forward = _forward(simulator, cell)
            return cls(functools.partial(_from_model, forward), target, forward.key)
        if not callable(simulator):
            kind = type(simulator).__name__
            raise ValueError(f"simulator must be a function, a family or a pm.Model: got {kind}")
        return cls(functools.partial(_from_function, simulator), target, simulator)

    def __call__(self, seed: int, cell: Cell) -> tuple[Any, float]:
        data, truth = self.draw(seed, cell)
        if self.target not in truth:
            raise ValueError(f"the target, {self.target}, is not among {', '.join(truth)}")
        value = truth[self.target]
        plain = isinstance(value, float) and math.isfinite(value)
        return copied(data), value if plain else as_number(f"the true {self.target}", value)


def is_model(value: Any) -> bool:
    """Whether this is a PyMC model, without importing PyMC for a study that has none."""
    return "pymc" in sys.modules and isinstance(value, sys.modules["pymc"].Model)


def _from_family(family: Family, seed: int, cell: Cell) -> tuple[Any, Mapping[str, Any]]:
    truth = {name: value for name, value in cell.items() if name != "n"}
    found = family.simulate(cell.get("n"), truth=truth, seed=seed)
    return found.data, found.truth


def _from_function(function: Any, seed: int, cell: Cell) -> tuple[Any, Mapping[str, Any]]:
    match function(np.random.default_rng(seed), **cell):
        case (Mapping() as truth, data):
            return data, {**cell, **truth}
        case data:
            return data, cell


def _forward(model: Any, cell: Cell) -> Any:
    from partialbayes.studies.forward import Forward

    if "n" in cell:
        raise ValueError("n cannot change the size of a pm.Model: make simulator a function")
    free = [rv.name for rv in model.free_RVs]
    if strangers := [name for name in cell if name not in free]:
        raise ValueError(f"truth names {strangers[0]}, but the simulator has {', '.join(free)}")
    if not model.observed_RVs:
        raise ValueError("simulator has no observed variable, so there are no data to simulate")
    remedy = "give true values in truth, or make simulator a function"
    return Forward(model, cell, role="simulator", remedy=remedy)


def _from_model(forward: Any, seed: int, cell: Cell) -> tuple[Any, Mapping[str, Any]]:
    truth, data = forward(np.random.default_rng(seed), cell.values())
    return data, truth
