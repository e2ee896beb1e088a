"""Extra climbs, which keep chains out of modes that hold no mass.

In the HPV model most starts lead to a mode with exp(-80) of the main one's mass. Four chains often
all reach it, and then no diagnostic can tell.
"""

import weakref
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.engine import splitmix
from partialbayes.engine.density import Density
from partialbayes.engine.modes import Modes
from partialbayes.engine.whitening import DENSE_UP_TO

_MOST, _FEWEST, _FEW = 24, 4, 2
_OWN_STREAM = np.array([2**40])  # a position that no chain's seed has
_SEVERAL: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_WORK = 2**22  # numbers read by one Hessian of each scout
_TOLERANCE = 1e-3  # of the log density at a mode
_NEGLIGIBLE, _WORTH_VISITING = 9, 4.6  # log mass below the largest mode's, by Laplace's method


def scattered(density: Density, seeds: Any, most: int = _MOST) -> Array:
    """Return as many jittered starts as are cheap, of shape (dataset, scout, size).

    ``seeds`` is one for all the data sets, or one for each.
    """
    count = min(max(_WORK // (density.size * density.work), _FEWEST), most)
    noise = splitmix.uniforms(splitmix.spawn(seeds, count), density.size)
    return density.start(np.arange(density.datasets))[:, None] + 2 * noise - 1


def default_scouts(density: Density, seeds: Any) -> Array:
    """Return each data set's scouts.

    For a small model, all of them cost as much as the fit. So where data vary, each set gets two,
    unless the model shows several modes on its own data.
    """
    few = density.varying and density.size <= DENSE_UP_TO and not _has_several_modes(density)
    return scattered(
        density, splitmix.output(np.asarray(seeds, np.uint64), _OWN_STREAM), _FEW if few else _MOST
    )


def _has_several_modes(density: Density) -> bool:
    if density.graph not in _SEVERAL:
        own = density.with_stack({name: density.graph.data[name][None] for name in density.varying})
        try:
            modes = own.mode(scattered(own, 0)[0], tolerance=_TOLERANCE)
            _SEVERAL[density.graph] = not modes.found.all() or np.ptp(modes.logp) > 0.01
        except ValueError:  # JAX lacks a second derivative
            _SEVERAL[density.graph] = False
    return _SEVERAL[density.graph]


def scouted_modes(density: Density, starts: Array, scouts: Array) -> tuple[Modes, Modes | None]:
    """Return a mode for each chain: the one above its start, unless another dwarfs it.

    ``starts`` holds each data set's chains in turn. If they all share one of several modes that
    matter, the last is sent to another, so that R-hat shows it. A lone chain cannot be, so each
    data set's two largest modes are returned too, ``found`` where its one chain must visit both.
    Without scouts, the model is taken to have one mode.
    """
    homes = np.arange(len(scouts))
    starts = starts.reshape(len(scouts), -1, density.size)
    chains = starts.shape[1]
    starts = np.hstack([starts, scouts])
    modes = density.mode(starts, homes[:, None], tolerance=_TOLERANCE)
    if not scouts.size and modes.found.all():
        return Modes(*(part.reshape(-1, *part.shape[2:]) for part in modes)), None
    mass = np.where(modes.found, modes.logp + np.linalg.slogdet(modes.factor).logabsdet, -np.inf)
    best, any_found = mass.argmax(axis=1), modes.found.any(axis=1)
    with np.errstate(invalid="ignore", over="ignore"):
        below = mass[homes, best, None] - mass
        gaps = np.where(modes.found, below, modes.logp[homes, best, None] - modes.logp)
        factors = np.where(
            any_found[:, None, None], modes.factor[homes, best], np.eye(density.size)
        )
        offsets = np.linalg.solve(factors, (modes.point - modes.point[homes, best, None]).mT)
        elsewhere = np.linalg.norm(offsets, axis=1) > 1
    dwarfed = any_found[:, None] & (gaps[:, :chains] > _NEGLIGIBLE)
    chosen = np.where(dwarfed, best[:, None], np.arange(chains))

    away = np.take_along_axis(elsewhere, chosen, axis=1)
    lost = any_found & away.all(axis=1)
    chosen[lost, 0] = best[lost]
    rivals = elsewhere & (below < _WORTH_VISITING)
    unvisited = rivals.any(axis=1) & (~away.any(axis=1) | (chains == 1))
    rival = np.where(rivals, mass, -np.inf).argmax(axis=1)
    pair = np.column_stack([best, rival])
    if chains > 1:
        chosen[unvisited, -1], unvisited = rival[unvisited], np.zeros_like(unvisited)
    return (
        Modes(*(part[homes[:, None], chosen].reshape(-1, *part.shape[2:]) for part in modes)),
        Modes(*(part[homes[:, None], pair] for part in modes))._replace(found=unvisited),
    )


def missed(rivals: Modes | None, datasets: Any, positions: Array) -> Any:
    """Return the rows of ``positions`` (dataset, chain, draw, size) that miss one of two modes."""
    if rivals is None:
        return []
    rows = np.flatnonzero(rivals.found[datasets])
    offsets = positions[rows, :1] - rivals.point[datasets[rows], :, None]
    distances = np.square(np.linalg.solve(rivals.factor[datasets[rows]], offsets.mT)).sum(axis=2)
    return rows[~(distances.min(axis=2) < 2 * positions.shape[-1]).all(axis=1)]
