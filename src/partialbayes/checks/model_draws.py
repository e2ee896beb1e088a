"""A trace's draws as points of a model's unconstrained space."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from partialbayes.core.inputs import Array
from partialbayes.core.traces import load_trace

if TYPE_CHECKING:
    from partialbayes.engine import Density


def model_draws(source: Any, model: Any, density: Density) -> tuple[xr.DataTree, Array]:
    """Return the trace, its elements in the model's order, and its points (chain, draw, size)."""
    trace = load_trace(source)
    posterior = trace["posterior"].to_dataset()
    if absent := [name for name in density.names if name not in posterior.data_vars]:
        raise ValueError(
            f"trace has no draws of the model's {', '.join(absent)} "
            f"(it has {', '.join(map(str, posterior.data_vars))})"
        )
    for dim, labels in model.coords.items():
        if labels is not None and dim in posterior.indexes:
            found = list(posterior.indexes[dim])
            if found != list(labels) and set(found) == set(labels):
                posterior = posterior.sel({dim: list(labels)})
    values = {}
    for name in density.names:
        draws, shape = posterior[name], density.output_shapes[name]
        dims = model.named_vars_to_dims.get(name, ())
        if set(dims) == set(draws.dims[2:]):
            posterior[name] = draws = draws.transpose("chain", "draw", *dims)
        if draws.dtype.kind not in "iuf" or draws.shape[2:] != shape or not draws.size:
            raise ValueError(
                f"trace's {name} must hold numbers of shape (chain, draw) + {shape}, as in the "
                f"model: got {draws.dtype} of shape {draws.shape}"
            )
        values[name] = np.asarray(draws.values, np.float64)
    trace["posterior"] = posterior
    return trace, density.unconstrain(values)
