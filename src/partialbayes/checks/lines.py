"""Adaptive quadrature along many lines at once, on the log scale.

SciPy's routines adapt one subdivision for all integrands. A funnel needs one for each line, with
the density still evaluated in large batches.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array
from partialbayes.core.lobatto import lobatto

NODES, TO_COEFFICIENTS = lobatto(8)
_WEIGHTS = 2 * TO_COEFFICIENTS[:, 0]

_CLIMBS, _ROUNDS = 16, 60
_ENDLESS_ROUNDS, _ENDLESS_SHARE = 12, 0.01  # this share still to come, 1e11 sds out, is no tail
_UNRESOLVED = 0.05  # a panel's roughness, as a share of its line's integral
_NEGLIGIBLE = 30.0  # log of the ratio of masses past which a peak gets no panels of its own
_LIGHT = 23.0  # the same, for a node to be left out of the rule


class Rule(NamedTuple):
    """Weighted points, each belonging to one of many integrals."""

    owner: Any
    points: Array
    log_weight: Array


type Integrand = Callable[[Any, Array], tuple[Array, Rule]]
"""From lines and positions on them to log values, and the rule of the inner integral at each."""


class Peaks(NamedTuple):
    """Guesses at where lines have their mass. A line may have several."""

    line: Any
    centre: Array
    scale: Array


class Accuracy(NamedTuple):
    """The first panels' edges in sds, and the share of an integral allowed as a panel's roughness
    (about a hundred times its error) and as a tail left out."""

    edges: Array
    roughness: float
    tail: float


class Panels(NamedTuple):
    line: Any
    low: Array
    high: Array
    logs: Array
    log_mass: Array
    log_roughness: Array


class Integrals(NamedTuple):
    log_value: Array
    rule: Rule
    panels: Panels
    unbounded: bool
    """Whether some line's mass went on as far as it was followed."""


@np.errstate(all="ignore")
def integrate(
    integrand: Integrand, lines: int, peaks: Peaks, scan: Array, accuracy: Accuracy
) -> Integrals:
    """Integrate over each whole line, halving rough panels and adding more until the tails end.

    Peaks that were not guessed are looked for at the evenly spaced positions ``scan``.
    """
    peaks = _climb(integrand, _scan(integrand, peaks, lines, scan), lines)
    edges = (peaks.centre[:, None] + peaks.scale[:, None] * accuracy.edges).ravel()
    owners = np.repeat(peaks.line, len(accuracy.edges))
    order = np.lexsort((edges, owners))
    edges, owners = edges[order], owners[order]
    inside = owners[1:] == owners[:-1]
    new = owners[1:][inside], edges[:-1][inside], edges[1:][inside]
    ends, anchors = _extremes(owners, edges, lines), _extremes(peaks.line, peaks.centre, lines)
    end_logs, endless = np.full((2, lines), -np.inf), np.zeros(lines, bool)

    panels, rule = _evaluate(integrand, *new)
    rules, live, fresh = [rule], np.ones(len(panels.line), bool), panels
    for round_ in range(_ROUNDS):
        for side, edge in ((0, fresh.low), (-1, fresh.high)):
            outermost = edge == ends[side, fresh.line]
            end_logs[side, fresh.line[outermost]] = fresh.logs[outermost, side]
        total = _log_sums(panels.line[live], panels.log_mass[live], lines)
        noise = 1e-13 * np.abs(total)  # a log density of -1e12 has no digits left to refine
        rough = panels.log_roughness > (total + np.log(accuracy.roughness + noise))[panels.line]
        split = live & rough & (panels.high - panels.low > 1e-14 * np.abs(panels.high))
        reach = ends - anchors
        beyond = np.exp(end_logs - total) * np.abs(reach)
        endless |= (round_ >= _ENDLESS_ROUNDS) & (beyond > _ENDLESS_SHARE).any(axis=0)
        extend = (beyond > accuracy.tail + noise) & ~endless
        if not (split.any() or extend.any()) or round_ == _ROUNDS - 1:
            break
        further = ends + reach * min(2**round_, 7)
        line, low, high = panels.line[split], panels.low[split], panels.high[split]
        middle = (low + high) / 2
        fresh, rule = _evaluate(
            integrand,
            np.concatenate([line, line, extend.nonzero()[1]]),
            np.concatenate([low, middle, np.minimum(ends, further)[extend]]),
            np.concatenate([middle, high, np.maximum(ends, further)[extend]]),
        )
        ends = np.where(extend, further, ends)
        rules.append(rule._replace(owner=rule.owner + len(live)))
        live = np.concatenate([live & ~split, np.ones(len(fresh.line), bool)])
        panels = Panels(*map(np.concatenate, zip(panels, fresh, strict=True)))

    # A peak narrower than float64 resolves would count at its height times the spacing of floats.
    unresolved = live & (panels.log_roughness > total[panels.line] + np.log(_UNRESOLVED))
    total[panels.line[unresolved]] = -np.inf
    live &= total[panels.line] > -np.inf
    panel, points, log_weight = map(np.concatenate, zip(*rules, strict=True))
    kept = live[panel] & (log_weight > total[panels.line[panel]] - _LIGHT)
    rule = Rule(panels.line[panel[kept]], points[kept], log_weight[kept])
    return Integrals(total, rule, Panels(*(field[live] for field in panels)), bool(endless.any()))


def _evaluate(integrand: Integrand, line: Any, low: Array, high: Array) -> tuple[Panels, Rule]:
    """Return the panels, and their rule with each point owned by its panel."""
    half = (high - low) / 2
    positions = low[:, None] + half[:, None] * (NODES + 1)
    logs, inner = integrand(np.repeat(line, len(NODES)), positions.ravel())
    logs = logs.reshape(positions.shape)
    top = logs.max(axis=1)
    values = np.exp(logs - np.where(top > -np.inf, top, 0)[:, None])
    mass = top + np.log(half * (values @ _WEIGHTS))
    roughness = top + np.log(half * np.abs(values @ TO_COEFFICIENTS[:, -2:]).sum(axis=1))
    log_weight = (np.log(half)[:, None] + np.log(_WEIGHTS)).ravel()[inner.owner] + inner.log_weight
    rule = Rule(inner.owner // len(NODES), inner.points, log_weight)
    return Panels(line, low, high, logs, mass, roughness), rule


def _scan(integrand: Integrand, peaks: Peaks, lines: int, scan: Array) -> Peaks:
    """Add the scan's local maxima, other than those next to a guess."""
    logs = integrand(np.repeat(np.arange(lines), len(scan)), np.tile(scan, lines))[0]
    padded = np.pad(logs.reshape(lines, -1), ((0, 0), (1, 1)), constant_values=-np.inf)
    found = (padded[:, 1:-1] > padded[:, :-2]) & (padded[:, 1:-1] >= padded[:, 2:])
    found[peaks.line, np.searchsorted((scan[1:] + scan[:-1]) / 2, peaks.centre)] = False
    line, place = found.nonzero()
    more = line, scan[place], np.full(len(line), (scan[1] - scan[0]) / 4)
    return Peaks(*map(np.concatenate, zip(peaks, more, strict=True)))


def _climb(integrand: Integrand, peaks: Peaks, lines: int) -> Peaks:
    """Move the guesses to nearby peaks by fitting parabolas, and drop repeats and specks."""
    centre, scale, summit = peaks.centre.copy(), peaks.scale.copy(), peaks.centre.copy()
    height, active = np.full(len(centre), -np.inf), np.arange(len(centre))
    for attempt in range(_CLIMBS):
        at, width = centre[active], scale[active]
        positions = at[:, None] + width[:, None] * [-1, 0, 1]
        logs = integrand(np.repeat(peaks.line[active], 3), positions.ravel())[0].reshape(-1, 3)
        top = logs.max(axis=1)
        overshot, higher = top < height[active] - 1, top > height[active]
        height[active[higher]] = top[higher]
        summit[active[higher]] = positions[higher, logs[higher].argmax(axis=1)]

        bend = 2 * logs[:, 1] - logs[:, 0] - logs[:, 2]
        concave = np.isfinite(bend) & (bend > 1e-12 * (1 + np.abs(top))) & ~overshot
        walled = np.isfinite(logs[:, 1]) & ~np.isfinite(bend)
        factor = np.where(concave, np.clip(bend**-0.5, 1e-4, 30), np.where(walled, 1 / 8, 8))
        factor **= 1 if attempt < 4 else 0.7  # a wall on one side makes full steps oscillate
        step = (logs[:, 2] - logs[:, 0]) / (2 * bend)
        far = concave & (np.abs(step) > 100)
        centre[active] = np.where(concave, at + width * np.clip(step, -100, 100), summit[active])
        width = np.where(
            overshot, np.abs(at - summit[active]) / 8, width * np.where(far, 30, factor)
        )
        scale[active] = np.maximum(width, 1e-15 * np.abs(centre[active]))
        active = active[~(concave & (np.abs(np.log(bend)) < 1) & (np.abs(step) < 0.7))]
        if not active.size:
            break
    centre[active] = summit[active]

    order = np.lexsort((centre, peaks.line))
    line, centre, scale = peaks.line[order], centre[order], scale[order]
    mass = height[order] + np.log(scale)
    kept = mass >= _extremes(line, mass, lines)[1, line] - _NEGLIGIBLE
    line, centre, scale = line[kept], centre[kept], scale[kept]
    alike = (np.diff(centre) < np.minimum(scale[1:], scale[:-1])) & (np.diff(line) == 0)
    kept = ~np.r_[False, alike & (np.abs(np.diff(np.log(scale))) < 1)]
    return Peaks(line[kept], centre[kept], scale[kept])


def _extremes(line: Any, values: Array, lines: int) -> Array:
    """Each line's least and greatest value."""
    found = np.repeat([[np.inf], [-np.inf]], lines, axis=1)
    np.minimum.at(found[0], line, values)
    np.maximum.at(found[1], line, values)
    return found


def _log_sums(line: Any, logs: Array, lines: int) -> Array:
    top = _extremes(line, logs, lines)[1]
    top[top == -np.inf] = 0
    return top + np.log(np.bincount(line, np.exp(logs - top[line]), lines))
