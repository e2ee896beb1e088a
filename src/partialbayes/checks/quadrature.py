"""The posterior of up to three unknowns, by nested adaptive quadrature.

The density is integrated once with each coordinate outermost. Each pass gives one marginal, and
since the passes share no nodes, their disagreement measures the error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from partialbayes.checks.lines import (
    NODES,
    TO_COEFFICIENTS,
    Accuracy,
    Integrals,
    Panels,
    Peaks,
    Rule,
    integrate,
)
from partialbayes.core.inputs import Array
from partialbayes.core.progress import progress_bar

MAX_UNKNOWNS = 3
_MAX_EVALUATIONS = 60_000_000
_OUTER = Accuracy(np.array([-7.5, -4.5, -1.5, 1.5, 4.5, 7.5]), roughness=2e-5, tail=1e-11)
_INNER = Accuracy(np.array([-6.0, -2.0, 2.0, 6.0]), roughness=2e-3, tail=1e-5)
_INNER_OF_TWO = Accuracy(np.arange(-6.0, 7.0), roughness=1e-5, tail=1e-7)  # points are cheap here
_SCAN_POINTS = {1: 1024, 2: 96, 3: 16}
_LINES_AT_ONCE = 2048
_FINE = np.linspace(-1, 1, 129)
_SCORE_PER_MASS = 3  # moving a share p of the mass to a tail shifts the mean score by about 3p


class NoExactAnswer(Exception):
    """The search or the quadrature gave up. The message says why."""


class Hill(NamedTuple):
    """A place with mass, and its rough covariance: where the quadrature starts looking."""

    centre: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Marginal CDFs on fine grids, and each pass's weighted points, on the unconstrained space."""

    grids: list[tuple[Array, Array]]
    rules: list[tuple[Array, Array]]
    log_evidence: float
    score_error: float
    evaluations: int

    def cdf(self, points: Array, columns: Any) -> Array:
        found = [np.interp(points[..., i], *self.grids[c]) for i, c in enumerate(columns)]
        return np.stack(found, axis=-1)

    def ppf(self, shares: Array, columns: Any) -> Array:
        found = [np.interp(shares[..., i], *self.grids[c][::-1]) for i, c in enumerate(columns)]
        return np.stack(found, axis=-1)


def quadrature(
    logp: Callable[[Array], Array], hills: list[Hill], box: Array, *, progress: bool
) -> Quadrature:
    """Integrate ``exp(logp)`` outwards from the hills, scanning between the corners of ``box``."""
    size = len(hills[0].centre)
    with progress_bar(size, "Integrating", unit="passes", show=progress) as bar:
        nest, passes = _Nest(logp, hills, box, lambda: bar.update(0)), []
        for first in range(size):
            passes.append(nest.integrate(np.roll(np.arange(size), -first), np.empty((1, 0))))
            if _improper(passes[-1], np.ptp(box[:, first])):
                raise NoExactAnswer("its density has no finite integral, so it seems improper")
            bar.update()
    totals = np.array([found.log_value[0] for found in passes])
    grids, errors = zip(*map(_tabulate, (p.panels for p in passes), totals), strict=True)
    rules = [
        (np.roll(found.rule.points, first, axis=1), np.exp(found.rule.log_weight - totals[first]))
        for first, found in enumerate(passes)
    ]
    error = _SCORE_PER_MASS * (np.ptp(totals) + max(errors))
    return Quadrature(list(grids), rules, float(totals.mean()), float(error), nest.evaluations)


def _improper(found: Integrals, width: float) -> bool:
    """Whether the mass never ends, or ends only where rounding has destroyed the density."""
    if found.unbounded or not np.isfinite(found.log_value[0]):
        return True
    heaviest = found.panels.log_mass.argmax()
    return found.panels.high[heaviest] - found.panels.low[heaviest] > 1e8 * width


@dataclass
class _Nest:
    logp: Callable[[Array], Array]
    hills: list[Hill]
    box: Array
    tick: Callable[[], object]
    evaluations: int = 0

    def integrate(self, order: Any, fixed: Array) -> Integrals:
        """Integrate out the coordinates that follow each row of ``fixed``, all in ``order``."""

        def integrand(line: Any, position: Array) -> tuple[Array, Rule]:
            points = np.column_stack([fixed[line], position])
            if points.shape[1] == len(order):
                logs = self._evaluate(points[:, np.argsort(order)])
                return logs, Rule(np.arange(len(points)), points, logs)
            values, rules = [], []
            for start in range(0, len(points), _LINES_AT_ONCE):
                inner = self.integrate(order, points[start : start + _LINES_AT_ONCE])
                values.append(inner.log_value)
                rules.append(inner.rule._replace(owner=inner.rule.owner + start))
            return np.concatenate(values), Rule(*map(np.concatenate, zip(*rules, strict=True)))

        inner = _INNER_OF_TWO if len(order) == 2 else _INNER
        accuracy = inner if fixed.shape[1] else _OUTER
        low, high = self.box[:, order[fixed.shape[1]]]
        scan = np.linspace(low, high, _SCAN_POINTS[len(order)])
        return integrate(integrand, len(fixed), self._peaks(order, fixed), scan, accuracy)

    def _evaluate(self, points: Array) -> Array:
        self.evaluations += len(points)
        if self.evaluations > _MAX_EVALUATIONS:
            raise NoExactAnswer(
                f"quadrature did not converge in {_MAX_EVALUATIONS:,} evaluations of its density"
            )
        self.tick()
        logs = self.logp(points)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def _peaks(self, order: Any, fixed: Array) -> Peaks:
        """Each hill's normal conditional for the next coordinate."""
        known, centres, scales = fixed.shape[1], [], []
        for hill in self.hills:
            factor = np.linalg.cholesky(hill.covariance[np.ix_(order, order)])
            slopes = np.linalg.solve(factor[:known, :known].T, factor[known, :known])
            centres.append(
                hill.centre[order[known]] + (fixed - hill.centre[order[:known]]) @ slopes
            )
            scales.append(np.full(len(fixed), factor[known, known]))
        line = np.tile(np.arange(len(fixed)), len(self.hills))
        return Peaks(line, np.concatenate(centres), np.concatenate(scales))


def _tabulate(panels: Panels, total: float) -> tuple[tuple[Array, Array], float]:
    """Return the outermost coordinate's CDF on a fine grid, and a bound on its error."""
    order = np.argsort(panels.low)
    panels = Panels(*(field[order] for field in panels))
    logs = np.maximum(panels.logs - total, -1e4)
    coefficients = logs @ TO_COEFFICIENTS
    smooth = np.abs(coefficients[:, -2:]).sum(axis=1) < 0.05
    curved = coefficients @ legendre.legvander(_FINE, len(NODES) - 1).T
    density = np.array([np.interp(_FINE, NODES, row) for row in np.exp(logs)])
    density[smooth] = np.exp(curved[smooth])
    grid = np.linspace(panels.low, panels.high, len(_FINE), axis=1)
    masses = np.diff(grid) * (density[:, 1:] + density[:, :-1]) / 2
    error = np.abs(masses.sum(axis=1) - np.exp(panels.log_mass - total)).sum()
    error += np.exp(panels.log_roughness - total).sum()
    cdf = np.r_[0, masses.cumsum()]
    return (np.r_[grid[0, 0], grid[:, 1:].ravel()], cdf / cdf[-1]), error
