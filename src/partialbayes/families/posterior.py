"""An exact posterior: its marginals, its joint distribution, and what follows from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from partialbayes.core.inputs import Array, as_integer, as_level, as_seed, require_memory
from partialbayes.core.results import Result
from partialbayes.core.traces import DEFAULT_DRAWS, build_dataset, build_trace, element_labels

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

    from partialbayes.families.base import Family
    from partialbayes.families.summaries import Summary

type Values = Mapping[str, Any]


@dataclass(frozen=True)
class Joint:
    """A joint distribution, as recipes for frozen distributions that are built only when needed.

    ``order`` lists the free variables. Each has a distribution in ``conditionals``, given those
    before it, or else is independent of them. ``derived`` computes the other variables.
    """

    marginals: dict[str, Callable[[], Any]]
    order: tuple[str, ...]
    conditionals: dict[str, Callable[[Values], Any]] = field(default_factory=dict)
    derived: dict[str, Callable[[Values], Any]] = field(default_factory=dict)


@dataclass(frozen=True, repr=False, eq=False)
class Posterior(Result, Mapping[str, Any]):
    """The exact posterior of a family.

    ``posterior["mu"]`` is a marginal, with the methods of a frozen SciPy distribution. A variable
    with groups or categories broadcasts over the last axis, in the order of ``coords``.
    """

    family: Family
    summary: Summary
    _marginals: dict[str, Any] = field(default_factory=dict, init=False)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        self.family._require_proper(self.summary)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.family, self.summary)

    @cached_property
    def _joint(self) -> Joint:
        return self.family._joint(self.summary)

    def __getitem__(self, name: str) -> Any:
        if name not in self._marginals:
            if name not in self:
                raise KeyError(f"no variable {name!r}: there are {', '.join(self)}")
            self._marginals[name] = self._joint.marginals[name]()
        return self._marginals[name]

    def __contains__(self, name: object) -> bool:
        return name in self.family.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.family.variables)

    def __len__(self) -> int:
        return len(self.family.variables)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each variable."""
        return dict(self.family.variables)

    @property
    def coords(self) -> dict[str, Any]:
        """The labels along each dimension."""
        return self.summary.coords

    @property
    def free(self) -> tuple[str, ...]:
        """The variables that the joint density is over, in the order of conditioning."""
        return self._joint.order

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data so far. It needs a proper prior."""
        if reason := self.family._improper():
            raise ValueError(
                f"the marginal likelihood is undefined, since the prior is improper: {reason}"
            )
        return float(self.family._log_evidence(self.summary))

    def labels(self, name: str) -> list[str]:
        """Name the scalar elements of a variable, as ``theta[A]``."""
        return element_labels(name, [self.coords[dim] for dim in self.dims[name]])

    def update(self, data: Any, **design: Any) -> Self:
        """Return the posterior after a further batch of data."""
        return replace(self, summary=self.summary + self.family.summarise(data, **design))

    def predictive(self, **design: Any) -> Any:
        """Return the distribution of a new observation, such as one with ``trials=10``."""
        return self.family._predictive(self, **design)

    def uniforms(self, values: Values) -> dict[str, Array]:
        """Push draws through the conditional CDFs in turn (Rosenblatt's transform).

        Draws of this posterior become independent uniforms, one array for each free coordinate.
        """
        values = self._checked(values)
        uniforms: dict[str, Array] = {}
        with np.errstate(invalid="ignore", divide="ignore"):
            for name in self.free:
                u = self._conditional(name, values).cdf(values[name])
                columns = np.moveaxis(u, -1, 0) if self.dims[name] else [u]
                # A simplex has one free coordinate fewer than it has labels.
                uniforms.update(zip(self.labels(name), columns, strict=False))
        return uniforms

    def logpdf(self, values: Values) -> Any:
        """Return the joint log density of the variables in ``free``."""
        values = self._checked(values)
        total: Any = 0.0
        with np.errstate(invalid="ignore", divide="ignore"):
            for name in self.free:
                term = self._conditional(name, values).logpdf(values[name])
                term = term.sum(-1) if self.dims[name] else term
                total = np.where(np.isneginf(total), -np.inf, total + term)
        return total[()]

    def sample(
        self, *, draws: int = DEFAULT_DRAWS, chains: int = 4, seed: int | None = None
    ) -> xr.DataTree:
        """Return independent exact draws, laid out as a sampler's are."""
        size = (as_integer("chains", chains), as_integer("draws", draws))
        width = sum(math.prod(self._shape(name)) for name in self)
        require_memory(f"{math.prod(size):,} draws", 24.0 * math.prod(size) * width, "lower draws")
        seed = as_seed(seed)
        rng = np.random.default_rng(seed)
        values: dict[str, Any] = {}
        for name in self.free:
            distribution = self._conditional(name, values)
            values[name] = distribution.rvs(size=size + self._shape(name), random_state=rng)
        values |= {name: derive(values) for name, derive in self._joint.derived.items()}
        arrays = {name: values[name] for name in self}
        attrs = {"inference_library": "exact", "seed": str(seed)}
        return build_trace(
            posterior=build_dataset(arrays, dims=self.dims, coords=self.coords, attrs=attrs)
        )

    def describe(self, *, level: float = 0.95) -> pd.DataFrame:
        """Tabulate each variable's mean, sd, median and equal-tailed interval."""
        import pandas as pd

        tail = (1 - as_level(level)) / 2
        blocks = []
        for marginal in self.values():
            mean = np.asarray(marginal.mean())
            # SciPy calls a Cauchy's mean infinite, but it has none.
            mean = np.where(np.isinf(mean) & np.isinf(marginal.support()[0]), np.nan, mean)
            with np.errstate(divide="ignore", over="ignore"):  # past float64, a quantile is inf
                quantiles = marginal.ppf([[0.5], [tail], [1 - tail]])
            blocks.append(np.column_stack([mean, marginal.std(), *quantiles]))
        index = pd.Index([label for name in self for label in self.labels(name)], name="variable")
        columns = ["mean", "sd", "median", "lower", "upper"]
        return pd.DataFrame(np.concatenate(blocks), index=index, columns=columns)

    @cached_property
    def table(self) -> pd.DataFrame:
        """``describe()``, with 95% intervals."""
        return self.describe()

    def headline(self) -> str:
        return f"Exact posterior of {self.family!r}"

    def notes(self) -> list[str]:
        notes = ["lower and upper bound the equal-tailed 95% interval."]
        if not np.isfinite(self.table[["mean", "sd"]].to_numpy()).all():
            notes.append("A mean or sd that is blank or inf does not exist: the tail is too heavy.")
        return notes

    def plot(self) -> Figure:
        """Draw each variable's marginal density."""
        from partialbayes.plots.families import posterior_plot

        return posterior_plot(self)

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.coords[dim]) for dim in self.dims[name])

    def _conditional(self, name: str, values: Values) -> Any:
        conditional = self._joint.conditionals.get(name)
        return conditional(values) if conditional else self[name]

    def _checked(self, values: Values) -> dict[str, Array]:
        if missing := [name for name in self.free if name not in values]:
            raise ValueError(f"values lacks {', '.join(missing)}")
        arrays = {name: np.asarray(values[name], dtype=float) for name in self.free}
        for name, array in arrays.items():
            if (shape := self._shape(name)) and array.shape[-1:] != shape:
                raise ValueError(
                    f"values[{name!r}] must have {shape[0]} entries on its last axis, "
                    f"but has shape {array.shape}"
                )
        return arrays
