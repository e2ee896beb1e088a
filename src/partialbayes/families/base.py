"""What all families share. A family supplies the mathematics; this class supplies the interface."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from partialbayes.core.inputs import as_number, as_seed, as_vector
from partialbayes.core.traces import DEFAULT_DRAWS
from partialbayes.families.posterior import Joint, Posterior
from partialbayes.families.simulation import Simulated, Truth
from partialbayes.families.summaries import Moments, Observations, Summary

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


class Column(NamedTuple):
    """A column of a table that a family reads, chosen on the command line by ``--option``."""

    option: str
    help: str
    labels: bool = False
    required: bool = True


def constant(
    help: str, default: Any = MISSING, *, check: Callable[..., Any] = as_number, **rules: Any
) -> Any:
    """Declare a constant of a family, validated by ``check(name, value, **rules)``."""
    metadata = {"help": help, "check": functools.partial(check, **rules)}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """A prior and a likelihood whose posterior is known exactly.

    Every method takes ``data``, and the family's design as keywords (``trials=``, ``groups=``).
    Except for ``model``, a summary from ``summarise`` may stand in for both.
    """

    name: ClassVar[str]
    variables: ClassVar[dict[str, tuple[str, ...]]]
    """Each variable's dimensions."""
    columns: ClassVar[tuple[Column, ...]] = (Column("column", "the values"),)
    _summary_type: ClassVar[type[Summary]] = Moments

    def __post_init__(self) -> None:
        for item in fields(self):
            value = item.metadata["check"](item.name, getattr(self, item.name))
            object.__setattr__(self, item.name, value)

    @abstractmethod
    def statement(self) -> str:
        """State the model in plain text, one distribution to a line."""

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Turn a table's columns, keyed by ``Column.option``, into ``data`` and the design."""
        design = dict(columns)
        return design.pop("column"), design

    def summarise(self, data: Any, **design: Any) -> Any:
        """Reduce data to sufficient statistics. Those of several batches add up with ``+``."""
        if not isinstance(data, Summary):
            return self._summarise(self._read(data, **design))
        if type(data) is not self._summary_type:
            raise ValueError(f"data is another family's summary, not one for {self.name}")
        if design:
            raise ValueError(f"data is a summary, which already includes {', '.join(design)}")
        return data

    def posterior(self, data: Any, **design: Any) -> Posterior:
        """Return the exact posterior."""
        return Posterior(self, self.summarise(data, **design))

    def log_evidence(self, data: Any, **design: Any) -> float:
        """Return the log marginal likelihood of ``model(data)``. It needs a proper prior."""
        return self.posterior(data, **design).log_evidence

    def model(self, data: Any, **design: Any) -> pm.Model:
        """Return the PyMC model, observation by observation."""
        if isinstance(data, Summary):
            raise ValueError("data must be the observations themselves: a model needs them all")
        observations = self._read(data, **design)
        summary = self._summarise(observations)
        self._require_proper(summary)

        import pymc as pm

        with pm.Model(coords=summary.coords, model=None) as model:
            known = {
                name: pm.Data(name, np.array(values), dims=observations.dims.get(name))
                for name, values in observations.constants.items()
            }
            self._model(**observations.copies(), **known)
        return model

    def sample(
        self,
        data: Any,
        *,
        draws: int = DEFAULT_DRAWS,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        sampler: str = "blackjax",
        target_accept: float | None = None,
        cores: int | None = None,
        progress: bool = True,
        **design: Any,
    ) -> xr.DataTree:
        """Sample the posterior by NUTS, with the options of ``partialbayes.sample``.

        The sampler runs on prior times likelihood, written in the sufficient statistics. So its
        cost does not grow with the data, and it is compiled once for every data set and prior.
        """
        if isinstance(data, Summary):
            observations, summary = Observations({}), self.summarise(data, **design)
        else:
            observations = self._read(data, **design)
            summary = self._summarise(observations)
        self._require_proper(summary)

        from partialbayes import engine

        settings = engine.Settings.checked(
            draws=draws,
            tune=tune,
            chains=chains,
            seed=seed,
            sampler=sampler,
            target_accept=target_accept,
            cores=cores,
            progress=progress,
        )
        model, values = self._sampled(summary)
        return engine.sample_with(
            model,
            settings,
            data=values,
            observed=observations.copies(),
            constants={name: np.array(value) for name, value in observations.constants.items()},
            dims=self.variables | observations.dims,
            coords=summary.coords,
        )

    def simulate(
        self,
        n: int | None = None,
        *,
        truth: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **design: Any,
    ) -> Simulated:
        """Simulate ``n`` observations. Parameters not fixed in ``truth`` come from the prior."""
        if unknown := [name for name in truth or () if name not in self.variables]:
            raise ValueError(f"truth names {unknown}, but there are {', '.join(self.variables)}")
        chosen = Truth(truth or {})
        data, design = self._simulate(np.random.default_rng(as_seed(seed)), chosen, n, **design)
        return Simulated(data, design, {name: chosen.values[name] for name in self.variables})

    def _sampled(self, summary: Any) -> tuple[pm.Model, dict[str, Any]]:
        """Return the model over sufficient statistics, and the values of its ``pm.Data``."""
        values = {k: np.asarray(v, dtype=float) for k, v in self._statistics(summary).items()}
        shapes = tuple((name, value.shape) for name, value in values.items())
        model = _summary_model(self._summary_model, shapes)
        return model, {f"_{name}": value for name, value in values.items()}

    def _read(self, data: Any) -> Observations:
        """Check the data and the design."""
        return Observations({"y": as_vector("data", data)})

    def _summarise(self, observations: Observations) -> Any:
        return Moments.of(observations.observed["y"])

    def _require_proper(self, summary: Any) -> None:  # noqa: B027 (many posteriors always are)
        """Refuse, with ``improper_posterior``, data that leave the posterior improper."""

    @abstractmethod
    def _improper(self) -> str | None:
        """Say why the prior is improper, if it is."""

    @abstractmethod
    def _joint(self, summary: Any) -> Joint:
        """Return the exact posterior."""

    @abstractmethod
    def _log_evidence(self, summary: Any) -> float: ...

    @abstractmethod
    def _predictive(self, posterior: Any) -> Any: ...

    @abstractmethod
    def _simulate(self, rng: np.random.Generator, truth: Truth, n: Any) -> tuple[Any, dict]:
        """Return data and their design."""

    @abstractmethod
    def _model(self, *args: Any, **kwargs: Any) -> None:
        """Add to the open PyMC model, given the observed and constant arrays by name."""

    @abstractmethod
    def _statistics(self, summary: Any) -> dict[str, Any]:
        """Return the numbers that ``_summary_model`` takes."""

    @staticmethod
    @abstractmethod
    def _summary_model(given: Any) -> None:
        """Add prior times likelihood to the open model. ``given`` holds ``_statistics``."""


@functools.lru_cache(maxsize=64)
def _summary_model(build: Callable[[Any], None], shapes: tuple[tuple[str, Any], ...]) -> pm.Model:
    from types import SimpleNamespace

    import pymc as pm

    with pm.Model(model=None) as model:
        given = {name: pm.Data(f"_{name}", np.ones(shape), shape=shape) for name, shape in shapes}
        build(SimpleNamespace(**given))
    return model


def improper_posterior(reason: str) -> ValueError:
    return ValueError(f"the posterior is improper: {reason}")


def normal_text(mean: float, sd: float) -> str:
    return "flat" if np.isinf(sd) else f"Normal(mean {mean:.15g}, sd {sd:g})"


def gamma_text(shape: float, rate: float) -> str:
    return f"Gamma(shape {shape:g}, rate {rate:g})" + ("" if shape and rate else ", improper")
