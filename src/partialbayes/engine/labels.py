"""What turns a fit's arrays into a tree: the model's data, dimensions and coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph.traversal import graph_inputs

from partialbayes.core.traces import SAMPLE_DIMS, Coords, Dims, build_dataset, build_trace


@dataclass(frozen=True)
class Labels:
    """The groups ``observed_data`` and ``constant_data``, and every variable's dimensions."""

    observed: Mapping[str, Any]
    constants: Mapping[str, Any]
    dims: Dims
    coords: Coords

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(
            find_observations(model), find_constants(model), model.named_vars_to_dims, model.coords
        )

    def stacked(self, model: Any, stack: Mapping[str, np.ndarray]) -> Self:
        """Put stacks of data sets in place of the model's own data."""
        observed, constants, dims = dict(self.observed), dict(self.constants), dict(self.dims)

        def sources(rv: Any) -> Any:
            return graph_inputs([model.rvs_to_values[rv]])

        for name, values in stack.items():
            users = [rv for rv in model.observed_RVs if model[name] in (rv, *sources(rv))]
            for rv in users:  # their own values are those of one data set only
                observed.pop(rv.name, None)
            name = next((rv.name for rv in users if model.rvs_to_values[rv] is model[name]), name)
            own = self.dims.get(name) or [f"{name}_dim_{axis}" for axis in range(values.ndim - 1)]
            (observed if users else constants)[name], dims[name] = values, ("dataset", *own)
        return replace(self, observed=observed, constants=constants, dims=dims)

    def trace(
        self,
        posterior: Mapping[str, Any],
        stats: Mapping[str, Any],
        attrs: Mapping[str, Any],
        leading: Sequence[str] = SAMPLE_DIMS,
        **groups: xr.Dataset,
    ) -> xr.DataTree:
        """Label draws and the sampler's statistics, whose first axes are ``leading``."""
        dims, coords = self.dims, self.coords
        return build_trace(
            posterior=build_dataset(
                posterior, leading=leading, dims=dims, coords=coords, attrs=attrs
            ),
            sample_stats=build_dataset(stats, leading=leading, attrs=attrs),
            observed_data=build_dataset(self.observed, leading=(), dims=dims, coords=coords),
            constant_data=build_dataset(self.constants, leading=(), dims=dims, coords=coords),
            **groups,
        )
