"""The likelihood's maximum over the targets at each outer draw, and the information there."""

import functools
import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from partialbayes.core.inputs import Array
from partialbayes.engine import Density, Modes, splitmix
from partialbayes.modular.identification import MOST_UNKNOWNS, least_determined, level_direction
from partialbayes.modular.stages import Stages

type Variables = dict[str, Array]

_WIDTHS = np.array([0, 0.5, 1, 1, 2, 2, 3, 3])  # of the search's starts about the initial point
_TOLERANCE = 1e-12  # a maximum is then within about a millionth of its se
_APART = 0.1  # in standard errors: nearer maxima are the same one
_TIE = 1e-6  # in log likelihood
_STEP = 1e-3  # in standard errors, for the delta method's central differences


def maximise(stages: Stages, density: Density) -> tuple[Variables, Variables, Variables]:
    """Return the targets and Deterministics at the maxima, their mean variances, and draws.

    Variances come from the inverse information by the delta method. Draws are normal about the
    maxima on the unconstrained scale, so that they respect the targets' ranges.
    """
    if density.size > MOST_UNKNOWNS:
        raise ValueError(
            f"partial inference inverts the information at every draw, for up to {MOST_UNKNOWNS} "
            f"target values, and this model has {density.size}: use cut"
        )
    seeds = splitmix.spawn(stages.seed(3), stages.count)
    starts = _peaks(stages, density, seeds)
    width = sum(map(math.prod, density.output_shapes.values()))
    found = stages.each(
        density,
        np.arange(stages.count),
        functools.partial(_climb, starts, seeds),
        numbers=4 * density.size * (2 * len(starts) * density.size + width),
        description="Maximising",
    )
    if (failed := np.flatnonzero(~found["found"])).size:
        count = f"{failed.size} of {stages.count} draws"
        raise _failure(stages, density, failed[0], found["point"][failed[0]], count)
    maxima, draws = (stages.constrained(density, found[name]) for name in ("point", "draw"))
    return maxima, {name: found["variance", name].mean(axis=0) for name in maxima}, draws


def _peaks(stages: Stages, density: Density, seeds: Any) -> Array:
    """Search widely at a few outer draws; return the distinct peaks at the one that has most."""
    rows = stages.spread_rows(density)
    modes = _search(stages.at(density, rows), np.arange(len(rows)), seeds[rows])
    best, found = _highest(modes)
    if not found.found.any():
        where = f"any of the {len(rows)} draws tried"
        raise _failure(stages, density, rows[0], found.point[0], where)
    peaks: list[list[int]] = []
    for row, height in enumerate(modes.logp):
        peaks.append([best[row]] * bool(found.found[row]))
        for start in np.flatnonzero(modes.found[row] & found.found[row]):
            offsets = modes.point[row, peaks[-1]] - modes.point[row, start]
            if _apart(offsets, modes.factor[row, start]).all():
                if found.logp[row] - height[start] < _TIE:
                    names = least_determined(stages.at(density, rows), found.point[row], row)
                    raise ValueError(
                        f"the data do not identify {names}: the likelihood has several equal "
                        "maxima. Constrain the targets so that one remains"
                    )
                peaks[-1].append(int(start))
    row = int(np.argmax([len(starts) for starts in peaks]))
    return modes.point[row, peaks[row]]


def _apart(offsets: Array, factor: Array) -> Any:
    return np.linalg.norm(np.linalg.solve(factor, offsets.T), axis=0) > _APART


def _search(density: Density, datasets: Any, seeds: Any) -> Modes:
    """Climb from scattered starts, along the second axis."""
    noise = 2 * splitmix.uniforms(splitmix.spawn(seeds, len(_WIDTHS)), density.size) - 1
    starts = density.start(datasets)[:, None] + _WIDTHS[:, None] * noise
    return density.mode(starts, datasets[:, None], tolerance=_TOLERANCE)


def _highest(modes: Modes) -> tuple[Any, Modes]:
    """Choose each row's highest climb. It is no maximum if one that found no peak went higher."""
    heights = np.where(np.isnan(modes.logp), -np.inf, modes.logp) + _TIE * modes.found
    best = heights.argmax(axis=1)
    return best, Modes(*(part[np.arange(len(best)), best] for part in modes))


@np.errstate(all="ignore")
def _climb(starts: Array, seeds: Any, density: Density, rows: Any) -> dict[Any, Any]:
    """Maximise at one chunk of outer draws, searching widely wherever the pilots' peaks mislead."""
    datasets = np.arange(len(rows))
    starts = np.broadcast_to(starts, (len(rows), *starts.shape))
    _, modes = _highest(density.mode(starts, datasets[:, None], tolerance=_TOLERANCE))
    if (lost := np.flatnonzero(~modes.found)).size:
        _, again = _highest(_search(density, lost, seeds[rows[lost]]))
        higher = ~(again.logp < modes.logp[lost] - _TIE)
        for part, new in zip(modes, again, strict=True):
            part[lost[higher]] = new[higher]

    noise = ndtri(
        splitmix.uniforms(splitmix.output(seeds[rows], rows + len(_WIDTHS)), density.size)
    )
    found: dict[Any, Any] = {"found": modes.found, "point": modes.point}
    found["draw"] = modes.point + np.matvec(modes.factor, noise)
    steps = np.stack([_STEP * modes.factor.mT, -_STEP * modes.factor.mT])
    for name, values in density.constrain(modes.point[:, None] + steps, datasets[:, None]).items():
        slopes = np.subtract(*values, dtype=np.float64) / (2 * _STEP)
        found["variance", name] = np.square(slopes).sum(axis=1)
    return found


def _failure(stages: Stages, density: Density, row: int, point: Array, where: str) -> ValueError:
    density = stages.at(density, [row])
    if not np.isfinite(density.derivatives(point, order=1)[0]):
        reason = "it is not finite near the initial point, so check the data or set initval"
    else:
        reason = level_direction(stages.split.model, density, point, 0, density.names) or (
            f"the data do not identify {least_determined(density, point, 0)}, or the likelihood "
            "has a kink there and so no information"
        )
    return ValueError(
        f"the likelihood has no single smooth maximum over the targets at {where}: {reason}. "
        "With a proper prior on the targets, cut still applies"
    )
