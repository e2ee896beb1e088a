"""Fitting a user's model to simulated data."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.traversal import graph_inputs

from partialbayes.engine import Density, Fits, Settings, fit, log_density
from partialbayes.engine.evaluation import value_of
from partialbayes.engine.labels import Labels
from partialbayes.studies.replicates import FAILED, OK, UNCONVERGED


def data_feeds(model: Any, data: Mapping[str, Any], *, everywhere: bool) -> dict[str, str]:
    """Map a model's observed variables and ``pm.Data`` to the simulated arrays that fill them.

    A ``pm.Data`` that is observed may also serve as a covariate. It is filled ``everywhere``, or
    left as a fixed covariate, which is what a model's own simulation takes it for.
    """
    feeds = {variable.name: variable.name for variable in model.data_vars if variable.name in data}
    for rv in model.observed_RVs:
        value = model.rvs_to_values[rv]
        sources = [leaf for leaf in graph_inputs([value]) if leaf in model.data_vars]
        if rv.name in data:
            slots = _slots(rv.name, value, sources, np.asarray(data[rv.name]), everywhere)
            feeds = dict.fromkeys(slots, rv.name) | feeds
        elif not any(leaf.name in feeds for leaf in sources):
            raise ValueError(
                f"the simulator gives no {rv.name}, which the model observes: "
                f"it gives {', '.join(data) or 'nothing'}"
            )
    if not feeds:
        raise ValueError("the model has no observed variable or pm.Data for simulated data to fill")
    return feeds


def _slots(name: str, value: Any, sources: list[Any], new: Any, everywhere: bool) -> list[str]:
    if len(sources) != 1 or (held := value_of(sources[0])).shape != new.shape:
        return [name]
    observed = value_of(value)
    if observed.shape != new.shape:  # the likelihood reads only a part of its pm.Data
        return [sources[0].name]
    fills = everywhere and np.array_equal(observed, held)
    return (
        [name, sources[0].name]
        if fills and np.can_cast(new.dtype, held.dtype, "same_kind")
        else [name]
    )


def fed_density(
    model: Any, feeds: Mapping[str, str], data: Mapping[str, Any]
) -> tuple[Density, bool]:
    """Return the density for data sets like ``data``, and whether the model already held these.

    The engine tries a model on its own data, which may be mere zeros, so ``data`` take their place.
    """
    density = log_density(model, varying=tuple(feeds))
    own = density.graph.data
    for slot, name in feeds.items():
        if (shape := np.shape(data[name])) != own[slot].shape:
            raise ValueError(
                f"the simulator gives {name} with shape {shape}, but the model's {slot} has "
                f"shape {own[slot].shape}"
            )
    stack = density.checked_stack({slot: np.asarray(data[n])[None] for slot, n in feeds.items()})
    example = {slot: np.asarray(values[0]) for slot, values in stack.items()}
    held = all(np.array_equal(own[slot], values) for slot, values in example.items())
    return replace(density, graph=replace(density.graph, data=own | example)).with_stack(
        stack
    ), held


def fit_outcomes(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """Return the status of each of the engine's fits, and the reason where it is not OK."""
    health = fits.health
    status, reasons = (np.full(len(fits.started), text, object) for text in (OK, ""))
    for row in np.flatnonzero(~health.converged | ~fits.started):
        if fits.started[row]:
            status[row] = UNCONVERGED
            reasons[row] = (
                f"{health.divergences[row]} divergences, R-hat {health.r_hat[row]:.3f}, "
                f"ESS {min(health.ess_bulk[row], health.ess_tail[row]):.0f}"
            )
        else:
            status[row], reasons[row] = FAILED, "the model finds these data impossible"
    return status, reasons


def refit(
    density: Density,
    stack: Mapping[str, Any],
    seed: int,
    settings: Settings,
    labels: Labels,
    data: Mapping[str, Any],
    **groups: Any,
) -> xr.DataTree:
    """Fit a stack of one data set just as it was fitted in its chunk, and label the draws."""
    fits = fit(density.with_stack(stack), [seed], settings)
    status, reasons = fit_outcomes(fits)
    constants = {name: v for name, v in labels.constants.items() if name not in stack}
    draws, stats = ({name: v[0] for name, v in group.items()} for group in (fits.draws, fits.stats))
    attrs = {"seed": str(seed), "status": status[0], "problems": reasons[0]}
    return replace(labels, observed=data, constants=constants).trace(draws, stats, attrs, **groups)
