"""The risk of rules: their curves, worst cases, Bayes risks, and which dominates which."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from partialbayes.core.inputs import Array, as_vector, require_memory
from partialbayes.core.results import Result
from partialbayes.decisions.experiments import NormalSample, PoissonSample
from partialbayes.decisions.problems import Curves, Problem

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_TIE = 1e-8  # exact risks closer than this, relatively, are equal
_FALSE_ALARM = 0.001
_DOUBLINGS = 20
_MOST_PEAKS = 5


@dataclass(frozen=True, repr=False, eq=False)
class Risk(Result):
    """The risks of some rules over a range of theta.

    Attributes
    ----------
    curves
        ``risk``, ``bias``, ``variance`` and ``mcse`` by rule and theta. Under squared loss the
        risk is bias² + variance. For a vector, the bias is the root mean square of its elements'.
    table
        Each rule's worst risk in the range and where; for a built-in experiment, its supremum
        over the whole parameter space; and the rules that dominate it in the range.
    dominance
        For each ordered pair of rules, the intervals on which the first is better.
    """

    problem: Problem
    theta: Array
    _values: Curves

    @cached_property
    def curves(self) -> xr.Dataset:
        import xarray as xr

        names = ("risk", "bias", "variance", "mcse")
        return xr.Dataset(
            {name: (("rule", "theta"), getattr(self._values, name)) for name in names},
            coords={"rule": list(self.problem.rules), "theta": self.theta},
        )

    def _by_rule(self, columns: dict[str, Any]) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(columns, pd.Index(list(self.problem.rules), name="rule"))

    def bayes_risk(self, prior: Any) -> pd.DataFrame:
        """Average each rule's risk over a prior, a SciPy distribution or an exact marginal.

        Exact squared-error risks also give the mean ``squared_bias``, and ``inward_bias``, which
        is minus the covariance of the bias with the target. For the prior's own Bayes rule that
        equals the Bayes risk: so it is biased, unless its Bayes risk is zero.
        """
        return self._by_rule(self.problem.bayes_risk(prior))

    @cached_property
    def table(self) -> pd.DataFrame:
        rules, values = self.problem.rules, self._values
        columns: dict[str, Any]
        if self.problem.exact:
            risks = [partial(self.problem.risk, name) for name in rules]
            peaks = [highest(f, self.theta, r) for f, r in zip(risks, values.risk, strict=True)]
            columns = dict(zip(("worst_risk", "at"), zip(*peaks, strict=True), strict=True))
        else:
            at = np.arange(len(rules)), values.risk.argmax(axis=1)
            columns = {"worst_risk": values.risk[at], "at": self.theta[at[1]]}
            columns["mcse"] = values.mcse[at]
        if self.problem.space is not None:
            outside = [self._worst_outside(f) for f in risks]
            columns["worst_anywhere"] = np.fmax(columns["worst_risk"], outside)
        if len(rules) > 1:
            pairs = self.dominance.index[self.dominance["dominates"]]
            columns["dominated_by"] = [", ".join(a for a, b in pairs if b == r) for r in rules]
        return self._by_rule(columns)

    def _worst_outside(self, risk: Callable[[Array], Array]) -> float:
        """Follow the risk from the range to each end of the parameter space."""
        experiment, worst = self.problem.experiment, -math.inf
        if isinstance(experiment, NormalSample):
            unit = experiment.se
        else:
            unit = 1 / experiment.exposure if isinstance(experiment, PoissonSample) else 0.0
        ladder = 2 ** np.linspace(0, _DOUBLINGS, 8 * _DOUBLINGS + 1)
        for start, end in zip(self.theta[[0, -1]], experiment.space, strict=True):
            if start == end:
                continue
            if math.isfinite(end):
                points = end + (start - end) / ladder
                body = np.linspace(start, points[-1], 200)
            else:
                step = max(unit, abs(start) * 2.0**-8)
                points = start + math.copysign(step, end) * ladder
                body = np.linspace(start, points[0], 8)
            grid = np.union1d(points, body)
            heights = risk(grid)
            inner, middle, outer = heights[np.searchsorted(grid, points[[-17, -9, -1]])].tolist()
            rise, last_rise = middle - inner, outer - middle
            worst = max(worst, highest(risk, grid, heights)[0])
            if min(rise, last_rise) > 1e-7 * abs(outer):
                # Rises that shrink geometrically add up to a limit; others grow without one.
                ratio = last_rise / rise
                worst = max(
                    worst, outer + last_rise * ratio / (1 - ratio) if ratio < 0.98 else math.inf
                )
        return worst

    @cached_property
    def dominance(self) -> pd.DataFrame:
        import pandas as pd

        names, risk = list(self.problem.rules), self._values.risk
        pairs = list(itertools.permutations(range(len(names)), 2))
        critical = -ndtri(_FALSE_ALARM / max(len(pairs) * len(self.theta), 1))
        better = {}
        for i, j in pairs:
            noise = _TIE * np.minimum(np.abs(risk[i]), np.abs(risk[j]))
            wins = risk[i] + noise + critical * self._values.paired[i, j] < risk[j]
            ends = np.flatnonzero(np.diff(wins, prepend=False, append=False)).reshape(-1, 2)
            edge = partial(self._crossing, names[i], names[j])
            better[i, j] = [(edge(first, first - 1), edge(stop - 1, stop)) for first, stop in ends]
        index = pd.MultiIndex.from_tuples(
            [(names[i], names[j]) for i, j in pairs], names=["rule", "other"]
        )
        dominates = np.array([bool(better[i, j]) and not better[j, i] for i, j in pairs], bool)
        return pd.DataFrame({"dominates": dominates, "better_on": list(better.values())}, index)

    def _crossing(self, rule: str, other: str, inside: int, outside: int) -> float:
        """Return where ``rule`` stops being better, between two points of the grid."""
        from scipy.optimize import brentq

        if not self.problem.exact or not 0 <= outside < len(self.theta):
            return float(self.theta[inside])

        def gain(theta: float) -> float:
            mine, theirs = (self.problem.risk(name, np.array([theta]))[0] for name in (rule, other))
            return float(np.nan_to_num(float(theirs) - float(mine)))

        a, b = self.theta[[inside, outside]]
        return float(b if gain(b) >= 0 else brentq(gain, a, b, xtol=1e-10 * abs(b - a)))

    def headline(self) -> str:
        how = "exact" if self.problem.exact else "simulated"
        first, last = self.theta[[0, -1]]
        return f"Risk under {self.problem.loss!r} for theta from {first:g} to {last:g} ({how})"

    def notes(self) -> list[str]:
        notes = []
        for (rule, other), (dominates, intervals) in self.dominance.iterrows():
            where = ", ".join(f"{lo:.5g} to {hi:.5g}" for lo, hi in intervals[:4])
            if dominates:
                notes.append(f"{rule} dominates {other} in this range.")
            elif intervals:
                notes.append(f"{rule} beats {other} from {where}{', ...' * (len(intervals) > 4)}.")
        if notes and not self.problem.exact:
            notes.append("Differences within the simulation's error count as ties.")
        if heavy := list(itertools.compress(self.problem.rules, self._values.heavy.any(axis=1))):
            notes.append(
                f"The losses of {', '.join(heavy)} have too heavy a tail to average (ArviZ's "
                "Pareto k): the risk may be infinite, and neither it nor its MCSE can be trusted."
            )
        return notes

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import risk_plot

        return risk_plot(self)


def risk(
    rules: Any,
    experiment: Any,
    theta: Any,
    loss: Any = None,
    *,
    g: Callable[..., Any] | None = None,
) -> Risk:
    """Compute the risk of one rule or several on a grid of true parameters.

    Parameters
    ----------
    rules
        A function from the experiment's statistic to an action, or a dict of them by name.
    experiment
        ``NormalSample``, ``VarianceSample``, ``BinomialSample``, ``PoissonSample`` or
        ``Statistic`` for exact risks; ``Simulation`` for anything else.
    theta
        The grid, which is sorted. Peaks and crossings are refined between its points.
    loss, g
        As in ``bayes_action``.
    """
    problem = Problem.checked(rules, experiment, loss, g)
    grid = as_vector("theta", theta)
    problem.require_inside("theta", grid)
    require_memory("the risks", 8 * len(grid) * (len(problem.rules) + 3) ** 2, "use a coarser grid")
    grid = grid.copy() if (grid[1:] > grid[:-1]).all() else np.unique(grid)
    return Risk(problem, grid, problem.curves(grid))


def highest(risk: Callable[[Array], Array], grid: Array, values: Array) -> tuple[float, float]:
    """Return the largest risk and its place, refining the highest peaks between grid points."""
    from scipy.optimize import minimize_scalar

    values = np.where(np.isnan(values), -np.inf, values)
    top = values.max()
    best = float(top), float(grid[np.argmax(values >= top * (1 - math.copysign(1e-12, top)))])
    if not math.isfinite(top) or top - values.min() <= _TIE * abs(top):
        return best
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    peaks = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    for index in peaks[np.argsort(-values[peaks])[:_MOST_PEAKS]]:
        lo, hi = grid.take([index - 1, index + 1], mode="clip")
        found = minimize_scalar(
            lambda share, lo=lo, hi=hi: -risk(np.array([lo + share * (hi - lo)]))[0],
            bounds=(0, 1),
            method="bounded",
        )
        if -found.fun > best[0] + 1e-11 * abs(top):
            best = -float(found.fun), float(lo + found.x * (hi - lo))
    return best
