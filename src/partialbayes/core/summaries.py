"""The table that describes draws."""

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.core.diagnostics import convergence, mcse_mean
from partialbayes.core.traces import scalar_draws

_BLOCK = 2**18  # draws summarised at once


def summary_table(posterior: xr.Dataset, *, level: float = 0.95) -> pd.DataFrame:
    """Tabulate each element's mean, sd, equal-tailed interval and diagnostics, unrounded."""
    elements = scalar_draws(posterior)
    draws = list(elements.values())
    each = max(1, _BLOCK // draws[0].size)
    blocks = []
    for first in range(0, len(draws), each):
        block = np.stack(draws[first : first + each], dtype=float)
        flat = block.reshape(len(block), -1)
        with np.errstate(invalid="ignore"):
            bounds = np.quantile(flat, [(1 - level) / 2, (1 + level) / 2], axis=1)
            spread = flat.std(axis=1, ddof=min(1, flat.shape[1] - 1))
        blocks.append([flat.mean(axis=1), spread, mcse_mean(block), *bounds, *convergence(block)])
    return pd.DataFrame(
        np.concatenate(blocks, axis=1).T,
        index=pd.Index(list(elements), name="variable"),
        columns=["mean", "sd", "mcse", "lower", "upper", "r_hat", "ess_bulk", "ess_tail"],
    )
