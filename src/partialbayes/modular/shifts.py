"""How far the targets' posterior moves from one outer draw to another."""

from typing import Any

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.engine import Density, whitening

_ITERATIONS = 25
_CLOSE = 1.0  # distance in sds at which a shift has arrived


@np.errstate(all="ignore")
def shifts(density: Density, lent: whitening.Whitening, origins: Array, gradients: Array) -> Array:
    """Return the move from each origin to where the log density has the gradient it had there.

    This follows the posterior without needing a mode or a Hessian. It climbs the log density less
    that linear part, in whitened coordinates, with Barzilai and Borwein's step lengths.
    """

    def survey(moves: Array) -> tuple[Array, Array, Array]:
        logp, gradient = density.derivatives(origins + moves, live, order=1)
        slopes = gradient - gradients
        return logp - _dot(gradients, moves), slopes, lent.covariance_times(slopes)

    live: Any = np.arange(len(origins))
    lengths: Any = np.ones(len(origins))
    found, moves = np.zeros_like(origins), np.zeros_like(origins)
    heights, slopes, ways = survey(moves)
    for _ in range(_ITERATIONS):
        squares = _dot(slopes, ways)
        kept = np.flatnonzero(squares > _CLOSE**2)
        if not kept.size:
            break
        if kept.size < live.size:
            state: tuple[Any, ...] = (
                live,
                origins,
                gradients,
                moves,
                heights,
                slopes,
                ways,
                lengths,
                squares,
            )
            live, origins, gradients, moves, heights, slopes, ways, lengths, squares = (
                array.take(kept, axis=0) for array in state
            )
            lent = whitening.rows_of(lent, kept)
        trial = moves + lengths[:, None] * ways
        reached, new_slopes, new_ways = survey(trial)
        secant = lengths * squares / _dot(ways, slopes - new_slopes)
        secant = np.where(secant > 0, np.minimum(secant, 4 * lengths), lengths)
        better = (reached > heights) & np.isfinite(reached + _dot(new_slopes, new_ways))
        lengths, back = np.where(better, secant, lengths / 4), np.flatnonzero(~better)
        for new, old in (
            (trial, moves),
            (reached, heights),
            (new_slopes, slopes),
            (new_ways, ways),
        ):
            new[back] = old[back]
        moves, heights, slopes, ways = trial, reached, new_slopes, new_ways
        found[live] = moves
    return found


def _dot(left: Array, right: Array) -> Any:
    return np.einsum("ij,ij->i", left, right)  # on short rows, thrice as quick as np.vecdot
