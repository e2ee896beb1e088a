"""Tables of draws, with a row for each scalar element."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.inputs import Array
from partialbayes.core.traces import element_labels
from partialbayes.modular.split import Split


def shown_names(split: Split, posterior: xr.Dataset) -> list[str]:
    """Order a trace's variables: the targets, the nuisance, and then the Deterministics."""
    names = dict.fromkeys([*split.targets, *split.nuisance, *map(str, posterior)])
    return [name for name in names if name in posterior]


def labels(posterior: xr.Dataset) -> list[str]:
    """Name the scalar elements of all the variables."""
    return [
        label
        for name, variable in posterior.items()
        for label in element_labels(str(name), [variable[dim].values for dim in variable.dims[2:]])
    ]


def columns(arrays: Iterable[Any], *, leading: int = 2) -> Array:
    """Join the variables' elements along a new first axis, keeping their ``leading`` axes."""
    flat = [np.reshape(np.asarray(array), (*array.shape[:leading], -1)) for array in arrays]
    return np.concatenate([np.moveaxis(array, -1, 0) for array in flat], dtype=np.float64)


def summarise(
    posterior: xr.Dataset, level: float, *, quantiles_of: xr.Dataset | None = None
) -> pd.DataFrame:
    """Return each element's mean, sd, equal-tailed interval, and the mean's Monte Carlo error."""
    draws = columns(posterior.values())
    spread = draws if quantiles_of is None else columns(quantiles_of.values())
    lower, upper = np.quantile(spread, [(1 - level) / 2, (1 + level) / 2], axis=(1, 2))
    table = {
        "estimate": draws.mean(axis=(1, 2)),
        "se": draws.std(axis=(1, 2)),
        "lower": lower,
        "upper": upper,
        "mcse": mcse_mean(draws) if draws[0].size > 1 else np.nan,
    }
    return pd.DataFrame(table, index=pd.Index(labels(posterior), name="variable"))
