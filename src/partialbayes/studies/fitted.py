"""A study's NUTS estimator, fitted to a whole chunk of data sets at once."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr

from partialbayes.core.inputs import as_choice
from partialbayes.engine import Density, Fits, Settings, fit_chunks
from partialbayes.engine.graph import require_model
from partialbayes.engine.labels import Labels
from partialbayes.studies.estimators import SUMMARIES, Nuts, Outcomes, central_interval
from partialbayes.studies.identity import density_digest, model_probe
from partialbayes.studies.refits import data_feeds, fed_density, fit_outcomes, refit
from partialbayes.studies.replicates import FAILED, copied, describe_error


@dataclass(frozen=True)
class Fitted:
    """``Nuts``, bound to the model of one cell of the grid."""

    density: Density
    labels: Labels
    probe: Callable[[], list[float]]
    built: bool
    feeds: dict[str, str]
    observed: list[str]
    variable: str
    summary: str
    level: float
    settings: Settings

    @classmethod
    def of(cls, nuts: Nuts, examples: Sequence[Any], target: str, level: float) -> Self:
        """Build the model on one example. On the second, only its data may differ."""
        names = ("draws", "tune", "chains", "target_accept")
        settings = Settings.checked(seed=0, **{name: getattr(nuts, name) for name in names})
        built = callable(nuts.model) and not isinstance(nuts.model, pm.Model)
        digests = set()
        for example in examples[: 1 + built]:
            model = nuts.model(copied(example)) if built else nuts.model
            require_model(model)
            observed = [rv.name for rv in model.observed_RVs]
            data = _named(example, observed)
            feeds = data_feeds(model, data, everywhere=True)
            density, held = fed_density(model, feeds, data)
            digests.add(density_digest(density))
            if len(digests) > 1 or (built and not held):
                raise ValueError(
                    "its model must use the data only as observed values or pm.Data, unchanged and "
                    "under their own names. For any other model, give a function that calls sample"
                )
        variable = nuts.variable or target
        scalars = [name for name, shape in density.output_shapes.items() if shape == ()]
        as_choice("the variable to summarise", variable, scalars)
        labels, probe = Labels.of(model), functools.partial(model_probe, model, feeds)
        return cls(
            density, labels, probe, built, feeds, observed, variable, nuts.summary, level, settings
        )

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"probe": list}  # a cluster's workers have no use for the model

    def _stack(self, data: Any) -> dict[str, np.ndarray]:
        named = _named(data, self.observed)
        one = {slot: np.asarray(named[name])[None] for slot, name in self.feeds.items()}
        return self.density.checked_stack(one)

    def replay(self, data: Any, seed: int) -> xr.DataTree:
        """Return the fit's draws."""
        named = _named(data, self.observed)
        used = {name: named[name] for name in self.feeds.values()}
        return refit(self.density, self._stack(data), seed, self.settings, self.labels, used)

    def __call__(self, datasets: Sequence[Any], seeds: Any, cores: int | None) -> Outcomes:
        found, stacks = Outcomes.blank(len(seeds)), {}
        for row, data in enumerate(datasets):
            try:
                stacks[row] = self._stack(data)
            except (ValueError, KeyError) as error:
                found.reasons[row] = describe_error(error)
        if not stacks:
            return found

        def reduce(_: Density, fits: Fits) -> tuple[Any, ...]:
            draws = fits.draws[self.variable].reshape(len(fits.started), -1)
            ends = central_interval(draws, self.level)
            values = np.column_stack([SUMMARIES[self.summary](draws, axis=1), *ends])
            return values, *fit_outcomes(fits)

        rows = np.array(list(stacks))
        stack = {
            slot: np.concatenate([one[slot] for one in stacks.values()]) for slot in self.feeds
        }
        settings = replace(self.settings, cores=cores or self.settings.cores)
        for place, results in fit_chunks(self.density, stack, seeds[rows], settings, reduce):
            for array, values in zip(found, results, strict=True):
                array[rows[place]] = values
        undefined = ~np.isfinite(found.values[:, 0]) & (found.status != FAILED)
        found.status[undefined], found.reasons[undefined] = FAILED, "the estimate is not finite"
        return found


def _named(data: Any, observed: Sequence[str]) -> Mapping[str, Any]:
    """Give a data set the names of a model's observed variables, if it has none of its own."""
    if hasattr(data, "keys") and not hasattr(data, "dtype"):
        return {name: data[name] for name in data}
    array = np.asarray(data)
    if len(observed) == 1:
        return {observed[0]: array}
    if array.shape[-1:] != (len(observed),):
        raise ValueError(
            f"the model observes {', '.join(observed) or 'nothing'}, so the simulator must return "
            f"a dict by name, or an array with a column for each: got shape {array.shape}"
        )
    return dict(zip(observed, np.moveaxis(array, -1, 0), strict=True))
