"""A trace's draws as points of a model's unconstrained space."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from partialbayes.core.inputs import Array
from partialbayes.core.traces import load_trace

if TYPE_CHECKING:
    from partialbayes.engine import Density

_BATCH = 256  # draws of each chain


def model_draws(source: Any, model: Any, density: Density) -> tuple[xr.DataTree, Array]:
    """Return the trace, its elements in the model's order, and its points (chain, draw, size)."""
    trace = load_trace(source).copy()
    posterior = trace["posterior"].to_dataset()
    for dim, labels in model.coords.items():
        if labels is not None and dim in posterior.indexes:
            found = list(posterior.indexes[dim])
            if found != list(labels) and set(found) == set(labels):
                posterior = posterior.sel({dim: list(labels)})
    values = {}
    absent = [name for name in density.names if name not in posterior.data_vars]
    for name in density.output_shapes if absent else density.names:
        if name not in posterior.data_vars:
            continue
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
    for name in absent:
        recovered = _recover(name, values, density) if len(absent) == 1 else None
        if recovered is None:
            raise ValueError(
                f"trace has no draws of the model's {', '.join(absent)} "
                f"(it has {', '.join(map(str, posterior.data_vars))})"
            )
        source, values[name] = recovered
        posterior[name] = posterior[source].dims, values[name]
    trace["posterior"] = posterior
    return trace, density.unconstrain(values)


def constrained(density: Density, points: Array, names: Sequence[str]) -> dict[str, Array]:
    """Return some outputs at (chain, draw) points, never holding all draws of the others."""
    batches = np.array_split(points, -(-points.shape[1] // _BATCH), axis=1)
    parts = [[found[name] for name in names] for found in map(density.constrain, batches)]
    return {name: np.concatenate([p[i] for p in parts], axis=1) for i, name in enumerate(names)}


@np.errstate(all="ignore")
def _recover(name: str, values: dict[str, Array], density: Density) -> tuple[str, Array] | None:
    """Solve for a non-centred unknown, from the Deterministic that shifts and scales it."""
    shape = density.output_shapes[name]
    for source, given in values.items():
        if source in density.names or given.shape[2:] != shape:
            continue

        def rebuilt(guess: Any, source: str = source, given: Array = given) -> Array:
            points = density.unconstrain(values | {name: np.broadcast_to(guess, given.shape)})
            return constrained(density, points, [source])[source]

        zero, one, far = rebuilt(0.0), rebuilt(1.0), rebuilt(-3.0)
        solved = (given - zero) / (one - zero)
        tolerance = 1e-6 * np.abs(one - zero) + 1e-14 * np.abs(zero)
        errors = far - zero + 3 * (one - zero), rebuilt(solved) - given
        if np.all(np.abs(errors) <= tolerance):
            return source, solved
    return None
