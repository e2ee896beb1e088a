"""Minimax rules for one parameter, with the least favourable prior that proves them so."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from partialbayes.core.distributions import frozen_style, is_discrete
from partialbayes.core.inputs import Array, as_number, as_vector
from partialbayes.core.results import Result
from partialbayes.decisions import losses
from partialbayes.decisions import quadrature as q
from partialbayes.decisions.experiments import BinomialSample, NormalSample, Rule
from partialbayes.decisions.functions import elementwise, vectorised
from partialbayes.decisions.problems import Problem
from partialbayes.decisions.risks import Risk, highest

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_WIDEST = 110  # standard errors between the bounds; the solver's cost grows as their cube
_MOST_OUTCOMES = 20_000
_MOST_ROUNDS = 6
_SCORES = np.array([-8, -5, -2.5, 0, 2.5, 5, 8])


@dataclass(frozen=True, repr=False, eq=False)
class Minimax(Result):
    """A rule, and bounds on the least worst-case risk that any rule can have.

    Attributes
    ----------
    rule
        A function of the experiment's statistic.
    prior
        The least favourable prior, as a SciPy distribution; ``None`` if it exists only as a limit.
    lower, upper
        The prior's Bayes risk, which no rule's worst risk is below; and this rule's worst risk.
    risk
        The rule's risk curve, beside the MLE's.
    """

    rule: Rule
    prior: Any
    lower: float
    upper: float
    table: pd.DataFrame
    risk: Risk
    _note: str

    @property
    def gap(self) -> float:
        """The most by which any rule's worst risk can be less than this one's."""
        return max(self.upper - self.lower, 0.0)

    def headline(self) -> str:
        return f"The minimax risk is from {self.lower:.7g} to {self.upper:.7g} (gap {self.gap:.1g})"

    def notes(self) -> list[str]:
        return [self._note]

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import minimax_plot

        return minimax_plot(self)


def minimax(
    experiment: Any,
    loss: Any = None,
    *,
    bounds: Any = None,
    g: Callable[..., Any] | None = None,
    tolerance: float = 1e-5,
) -> Minimax:
    """Find the rule whose worst risk is least, and a prior that certifies it.

    Parameters
    ----------
    experiment
        Any but a ``Simulation``. A ``Statistic`` must take an array of thetas.
    loss, g
        Squared loss, weighted or scale-invariant if wanted, for the target g(theta).
    bounds
        The range (low, high) of theta. Without it, a normal mean is unbounded (and any loss of
        the error alone will do), and a probability runs from 0 to 1.
    tolerance
        The gap to aim for, as a share of the risk. The gap reached is always reported.
    """
    problem = Problem.checked(lambda x: x, experiment, loss, g)
    tolerance = as_number("tolerance", tolerance, above=0, below=1)
    if not problem.exact:
        raise ValueError("experiment must have a known likelihood, which a Simulation lacks")
    if bounds is None and g is None and isinstance(experiment, NormalSample):
        return _limit_of_bayes_rules(problem)
    if not isinstance(problem.loss, losses.Squared | losses.WeightedSquared):
        raise ValueError("loss must be Squared, WeightedSquared or ScaleInvariant")
    if bounds is None and isinstance(experiment, BinomialSample):
        if g is None and isinstance(problem.loss, losses.Squared):
            return _equaliser(problem)
        bounds = experiment.space
    ends = np.empty(0) if bounds is None else as_vector("bounds", bounds)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"bounds must be (low, high), finite and in order: got {bounds!r}")
    problem.require_inside("bounds", ends)
    with np.errstate(all="ignore"):
        return _on_a_grid(problem, ends, tolerance)


def _posed(problem: Problem, rule: Rule) -> Problem:
    rules = {"minimax": rule}
    if problem.g is None and hasattr(problem.experiment, "mle"):
        rules["mle"] = problem.experiment.mle
    return Problem(rules, problem.experiment, problem.loss, problem.g)


def _certified(
    posed: Problem, theta: Array, prior: Any, lower: float, table: dict[str, Any], note: str
) -> Minimax:
    import pandas as pd

    risk = Risk(posed, theta, posed.curves(theta))
    curve = risk.curves["risk"].values[0]
    upper, _ = highest(lambda t: posed.risk("minimax", t), theta, curve)
    frame = pd.DataFrame(table).set_index(next(iter(table)))
    return Minimax(posed.rules["minimax"], prior, min(lower, upper), upper, frame, risk, note)


def _bayes_risk(problem: Problem, rule: Rule, prior: Any) -> float:
    alone = Problem({"rule": rule}, problem.experiment, problem.loss, None)
    return float(alone.bayes_risk(prior, split=False)["bayes_risk"][0])


def _limit_of_bayes_rules(problem: Problem) -> Minimax:
    """The flat prior's rule has one risk everywhere, which ever wider priors' Bayes risks reach."""
    experiment = problem.experiment
    widths = experiment.se * np.geomspace(1, 1e4, 5)
    *rules, limit = (
        experiment.bayes_rule(mu0=0, sigma0=width, loss=problem.loss) for width in [*widths, np.inf]
    )
    table = {
        "prior_sd": widths,
        "weight_of_mean": [(rule(experiment.se) - rule(0)) / experiment.se for rule in rules],
        "bayes_risk": [
            _bayes_risk(problem, rule, scipy.stats.norm(0, width))
            for rule, width in zip(rules, widths, strict=True)
        ],
    }
    shift = f" {limit(0.0):+.6g}" if limit(0.0) else ""
    note = (
        "No prior is least favourable, but these normal priors come ever closer, and their Bayes "
        f"rules tend to the minimax rule: the sample mean{shift}."
    )
    theta = experiment.se * np.linspace(-5, 5, 101)
    return _certified(_posed(problem, limit), theta, None, table["bayes_risk"][-1], table, note)


def _equaliser(problem: Problem) -> Minimax:
    """Under Beta(sqrt(n)/2, sqrt(n)/2) the Bayes rule's risk is constant."""
    half = math.sqrt(problem.experiment.n) / 2
    rule, prior = problem.experiment.bayes_rule(a=half, b=half), scipy.stats.beta(half, half)
    note = (
        f"The rule is (successes + {half:.6g}) / (n + {2 * half:.6g}), the mean under this prior."
    )
    table = {"prior": ["Beta"], "a": [half], "b": [half]}
    lower = _bayes_risk(problem, rule, prior)
    return _certified(_posed(problem, rule), np.linspace(0, 1, 201), prior, lower, table, note)


def _on_a_grid(problem: Problem, ends: Array, tolerance: float) -> Minimax:
    """Solve on a grid, then add the points between at which the risk peaks, and repeat.

    Both bounds come from the risk's own quadrature, so they hold however rough the grid is.
    """
    from partialbayes.core.least_favourable import least_favourable

    theta = _even_grid(problem.experiment, ends)
    fine = np.interp(np.arange(3 * len(theta) - 2) / 3, np.arange(len(theta)), theta)
    points, widths = _sample_points(problem.experiment, theta)
    start = np.ones(len(theta))
    for _ in range(_MOST_ROUNDS):
        target = theta if problem.g is None else elementwise("g", problem.g, theta)
        weight = np.ones(len(theta))
        if isinstance(problem.loss, losses.WeightedSquared):
            weight = problem.loss.weights(theta, target)
        if not (np.isfinite(target).all() and np.isfinite(weight).all() and weight.min() > 0):
            raise ValueError("bounds must keep g finite, and the loss's weight finite and positive")
        chances = np.exp(_log_likelihood(problem.experiment, theta)(points)).T * widths
        found = least_favourable(
            chances, target - target.mean(), scale=1 / weight, start=start, tolerance=tolerance / 10
        )
        held = found.prior > 0
        rule = _posterior_mean(problem.experiment, theta[held], target[held], found.prior[held])
        posed = _posed(problem, rule)
        support, mass = theta[held], found.prior[held] / weight[held]
        mass /= mass.sum()
        lower = float(mass @ posed.risk("minimax", support))
        peaks, worst = _peaks(posed, fine)
        new = np.setdiff1d(peaks, theta)
        if worst - lower <= tolerance * worst or not new.size:
            break
        theta, order = np.unique(np.concatenate([theta, new]), return_index=True)
        start = np.concatenate([found.prior + 1e-3 / len(theta), np.zeros(len(new))])[order]
    table = _merged(support[mass >= 1e-6], mass[mass >= 1e-6], fine[::3])
    note = (
        "The rule is the Bayes rule under this least favourable prior (near points shown as one)."
    )
    prior = scipy.stats.rv_discrete(values=(support, mass))
    return _certified(posed, np.union1d(fine, peaks), prior, lower, table, note)


def _merged(support: Array, mass: Array, grid: Array) -> dict[str, Any]:
    """Tabulate a prior, joining the points within a grid step that stand for one between them."""
    places, starts = np.interp(support, grid, np.arange(len(grid))), [0]
    for index, place in enumerate(places):
        if place - places[starts[-1]] > 1.01:
            starts.append(index)
    total = np.add.reduceat(mass, starts)
    digits = 4 - math.floor(math.log10(np.diff(grid).min()))
    theta = np.round(np.add.reduceat(mass * support, starts) / total, digits) + 0.0
    return {"theta": theta, "probability": total}


def _peaks(posed: Problem, grid: Array) -> tuple[Array, float]:
    """Return the risk's local maxima, placed by parabolas, and the greatest risk."""
    risk = posed.risk("minimax", grid)
    at = 1 + np.flatnonzero((risk[1:-1] > risk[:-2]) & (risk[1:-1] >= risk[2:]))
    left, right = ((risk[i] - risk[at]) / (grid[i] - grid[at]) for i in (at - 1, at + 1))
    peaks = (grid[at] + grid[at - 1] + left / (left - right) * (grid[at + 1] - grid[at - 1])) / 2
    return peaks, max(risk.max(), posed.risk("minimax", peaks).max()) if at.size else risk.max()


def _even_grid(experiment: Any, ends: Array) -> Array:
    """Space thetas evenly by how well the data tell them apart."""
    shares = np.sin(np.linspace(0, np.pi / 2, 1001)) ** 2
    theta = ends[0] + np.ptp(ends) * shares
    theta = np.union1d(theta, np.geomspace(ends[0], ends[1], 200) if ends[0] > 0 else ends).clip(
        *ends
    )
    statistic = frozen_style(experiment.distribution(theta))
    lower, upper = (np.broadcast_to(statistic.ppf(p), theta.shape) for p in (0.16, 0.84))
    spread = np.maximum(upper - lower, float(is_discrete(statistic))) / 2
    steps = np.abs(np.diff(lower + upper)) / (spread[1:] + spread[:-1])
    if not steps.sum() <= _WIDEST:
        raise ValueError(
            f"bounds are about {steps.sum():.0f} standard errors apart, and the limit is {_WIDEST}"
        )
    length = np.concatenate([[0], np.cumsum(steps + 12 / len(steps))])
    return np.interp(np.linspace(0, length[-1], int(4 * length[-1])), length, theta)


def _sample_points(experiment: Any, theta: Array) -> tuple[Array, Array]:
    """Return values of the statistic, and quadrature weights, that serve every theta."""
    statistic = frozen_style(experiment.distribution(theta))
    knots = statistic.ppf(scipy.special.ndtr(_SCORES)[:, None])
    if is_discrete(statistic):
        first, last = knots.min(), knots.max()
        if not last - first < _MOST_OUTCOMES:
            raise ValueError(f"bounds allow more than {_MOST_OUTCOMES:,} values of the statistic")
        return np.arange(first, last + 1), np.ones(int(last - first) + 1)
    edges = [knots.min()]
    while edges[-1] < knots.max():  # each panel passes at most one knot of any theta
        second = np.sum(knots <= edges[-1], axis=0) + 1
        live = np.flatnonzero(second < len(knots))
        edges.append(knots[second[live], live].min(initial=knots.max()))
    lo, hi = np.array(edges[:-1]), np.array(edges[1:])
    return q.panel_nodes(lo, hi).ravel(), np.outer(hi - lo, q.WEIGHTS).ravel()


def _log_likelihood(experiment: Any, theta: Array) -> Callable[[Array], Array]:
    """Return a function from values of the statistic to an array (value, theta)."""
    statistic = frozen_style(experiment.distribution(theta))
    density = statistic.logpmf if is_discrete(statistic) else statistic.logpdf
    return lambda x: np.maximum(density(x[:, None]), -1e300)


def _posterior_mean(experiment: Any, theta: Array, target: Array, mass: Array) -> Rule:
    likelihood, centre = _log_likelihood(experiment, theta), target.mean()

    @vectorised
    def rule(statistic: Any) -> Any:
        values, index = np.unique(np.asarray(statistic, dtype=float), return_inverse=True)
        means = [
            scipy.special.softmax(likelihood(block) + np.log(mass), axis=1) @ (target - centre)
            for block in np.array_split(values, 1 + len(values) * len(theta) // 2**16)
        ]
        return centre + np.concatenate(means)[index]

    return rule
