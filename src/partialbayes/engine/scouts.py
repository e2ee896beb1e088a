"""Extra climbs, which keep chains out of modes that hold no mass.

In the HPV model most starts lead to a mode with exp(-80) of the main one's mass. Four chains often
all reach it, and then no diagnostic can tell.
"""

from typing import Any

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.engine import splitmix
from partialbayes.engine.density import Density
from partialbayes.engine.modes import Modes

_MOST, _FEWEST = 24, 4
_WORK = 2**22  # numbers read by one Hessian of each scout
_NEGLIGIBLE, _WORTH_VISITING = 9, 4.6  # log mass below the largest mode's, by Laplace's method


def scattered(density: Density, seed: int) -> Array:
    """Return as many jittered starts as are cheap, of shape (dataset, scout, size)."""
    work = density.size * (density.size + sum(a.size for a in density.graph.data.values()))
    count = min(max(_WORK // work, _FEWEST), _MOST)
    noise = splitmix.uniforms(splitmix.spawn(seed, count), density.size)
    return density.start(np.arange(density.datasets))[:, None] + 2 * noise - 1


def scouted_modes(
    density: Density, starts: Array, dataset: Any, scouts: Array, tolerance: float
) -> Modes:
    """Return a mode for each chain: the one above its start, unless another dwarfs it.

    If the chains all share one of several modes that matter, the last is sent to another, so that
    R-hat shows it.
    """
    homes = np.concatenate([dataset, np.repeat(np.arange(len(scouts)), scouts.shape[1])])
    starts = np.concatenate([starts, scouts.reshape(-1, density.size)])
    modes = density.mode(starts, homes, tolerance=tolerance)
    mass = np.where(modes.found, modes.logp + np.linalg.slogdet(modes.factor).logabsdet, -np.inf)
    chosen = np.arange(len(dataset))
    for home in np.unique(homes[modes.found]):
        pool, chains = np.flatnonzero(homes == home), np.flatnonzero(dataset == home)
        best = pool[mass[pool].argmax()]
        gaps = np.where(modes.found, mass[best] - mass, modes.logp[best] - modes.logp)
        chosen[chains[gaps[chains] > _NEGLIGIBLE]] = best

        offsets = np.linalg.solve(modes.factor[best], (modes.point - modes.point[best]).T)
        elsewhere = np.linalg.norm(offsets, axis=0) > 1
        rivals = pool[elsewhere[pool] & (mass[best] - mass[pool] < _WORTH_VISITING)]
        if elsewhere[chosen[chains]].all():
            chosen[chains[0]] = best
        elif rivals.size and len(chains) > 1 and not elsewhere[chosen[chains]].any():
            chosen[chains[-1]] = rivals[mass[rivals].argmax()]
    return Modes(*(part[chosen] for part in modes))
