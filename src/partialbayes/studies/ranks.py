"""Where each true value falls among its posterior's draws."""

from typing import Any

import numpy as np

from partialbayes.core.inputs import Array

ROUNDING = 1e-12  # relative: the simulator and the fit round one constant differently

# Draws one autocorrelation time apart are still correlated by about 0.14; two apart, by 0.02.
_TIMES_APART = 2


def strides(ess: Array, chains: int, draws: int) -> Any:
    """Return how far apart each fit's draws must be to count as independent."""
    times = chains * draws / np.nan_to_num(ess, nan=1.0)
    return np.clip(np.ceil(_TIMES_APART * times), 1, draws).astype(int)


def fractional_ranks(truth: Array, draws: Array, stride: Any, uniforms: Array) -> Array:
    """Rank truths (replicate, quantity) among thinned draws (replicate, chain, draw, quantity).

    One uniform both breaks ties and spreads the rank over its share of (0, 1). The result is then
    exactly uniform for independent draws of the truth's own distribution, however many are kept.
    """
    found = np.empty(truth.shape)
    margin = np.where(np.isfinite(truth), ROUNDING * np.abs(truth), 0)
    low, high = truth - margin, truth + margin
    for step in np.unique(stride):
        rows = np.flatnonzero(stride == step)
        kept = draws[rows, :, ::step].reshape(len(rows), -1, truth.shape[1])
        kept = np.ascontiguousarray(kept.transpose(0, 2, 1))
        below = np.count_nonzero(kept < low[rows, :, None], axis=2)
        above = np.count_nonzero(kept > high[rows, :, None], axis=2)
        places = kept.shape[2] + 1
        found[rows] = (below + uniforms[rows] * (places - below - above)) / places
    return np.clip(found, 2.0**-53, 1 - 2.0**-53)
