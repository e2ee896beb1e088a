"""Bayes actions from NUTS draws, each beside its closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy

from partialbayes import datasets, decisions, families
from partialbayes.core.diagnostics import ess_bulk
from partialbayes.core.results import Result, Verdict
from partialbayes.decisions import losses
from partialbayes.suite.case import Case

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Settings

type Answers = Iterable[tuple[Any, ...]]
"""Each is a variable, a loss, and the best action by a formula in the data and the prior. With an
``Interval`` comes the variable's exact density."""

_ENOUGH_DRAWS = 1000
# An MCSE from batches is itself noisy, which gives z the tails of a t with so many degrees.
_DEGREES: dict[type, int] = {losses.SupremumDistance: 15, losses.TruncatedQuadratic: 30}
_MANY_DEGREES = 100
_CHERNOFF_SD = 0.5134  # of where two-sided Brownian motion less t² peaks; its tails are light

_SIX = datasets.Dataset(
    "Six values on which to check the estimators of Ding's lectures",
    "Made up for this check",
    {"x": (1.2, -0.4, 2.1, 0.3, -1.5, 0.8)},
)
_ALPHA, _NU, _MU0, _SIGMA0_SQUARED = 3, 0.5, 2, 0.7


@dataclass(frozen=True, repr=False, eq=False)
class ActionCheck(Result):
    """Actions from draws, their closed forms, and the ``limit`` on their standardised gap."""

    table: pd.DataFrame
    trusted: bool

    @property
    def failed(self) -> list[str]:
        return list(self.table.index[~(self.table["z"].abs() <= self.table["limit"])])

    @property
    def verdict(self) -> Verdict:
        if not self.trusted:
            return "inconclusive"
        return "fail" if self.failed else "pass"

    def headline(self) -> str:
        findings = {
            "pass": f"all {len(self.table)} actions agree with their closed forms",
            "fail": f"the action is off for {'; '.join(self.failed)}",
            "inconclusive": "the draws are too few or too poor for their MCSEs to be trusted",
        }
        return f"{self.verdict}: {findings[self.verdict]}"

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import action_check_plot

        return action_check_plot(self.table)


def check_actions(trace: Any, answers: Answers, false_alarm: float) -> ActionCheck:
    """Judge the actions from a trace, sharing ``false_alarm`` equally among them."""
    rows, posterior = {}, trace.posterior
    trusted = not posterior.attrs.get("problems")
    trusted &= posterior.attrs.get("ess_bulk", math.inf) >= _ENOUGH_DRAWS
    for variable, loss, exact, *density in answers:
        found = decisions.bayes_action(posterior[variable], loss)
        trusted &= found.status == "ok"
        degrees = _DEGREES.get(type(loss), _MANY_DEGREES)
        mcse = found.mcse
        if density:
            mcse = _interval_error(posterior[variable].values, density[0], exact, loss.half_width)
        values = np.column_stack([exact, found.action, mcse]).tolist()
        for label, row in zip(found.labels, values, strict=True):
            name = f"{variable}[{label}]" if label else variable
            rows[f"{name}, {type(loss).__name__}"] = [*row, degrees]
    columns = ["exact", "estimate", "mcse", "limit"]
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="action"), columns)
    table.insert(3, "z", (table["estimate"] - table["exact"]) / table["mcse"])
    table["limit"] = -scipy.special.stdtrit(table["limit"], false_alarm / (2 * len(table)))
    return ActionCheck(table, bool(trusted))


def _interval_error(draws: Any, density: Any, centre: float, half_width: float) -> float:
    """Return the sd of the fullest window's midpoint, which falls as a cube root (Chernoff 1964).

    An estimate of it from the draws is too noisy to judge by, so it comes from the exact density.
    """
    ends, step = centre + half_width * np.array([-1, 1]), 1e-5 * half_width
    left, right = (density(ends + step) - density(ends - step)) / (2 * step)
    repeats = np.unique(draws, return_counts=True)[1]
    size = min(float(ess_bulk(draws)), draws.size**2 / (repeats @ repeats))
    return _CHERNOFF_SD * (4 * density(ends).sum() / (size * (left - right) ** 2)) ** (1 / 3)


def _variance_estimators(total: float) -> Answers:
    """Ding's two estimators, and the one between them, from the sum of squares with 1/nu added."""
    count = len(_SIX["x"]) + 2 * _ALPHA
    yield "sigma2", losses.Squared(), total / (count - 2)
    yield "sigma2", losses.ScaleInvariant(), total / (count + 2)
    yield "sigma2", losses.WeightedSquared(np.reciprocal), total / count
    yield "sigma2", losses.Absolute(), total / scipy.special.chdtri(count, 0.5)


def _known_mean() -> Answers:
    return _variance_estimators(_SIX["x"] @ _SIX["x"] + 1 / _NU)


def _unknown_mean() -> Answers:
    x, kappa0 = _SIX["x"], 1 / (2 * _SIGMA0_SQUARED)
    weight, degrees = len(x) + kappa0, len(x) + 2 * _ALPHA
    centre = (x.sum() + kappa0 * _MU0) / weight
    total = x @ x + 1 / _NU + kappa0 * _MU0**2 - weight * centre**2
    yield from _variance_estimators(total)
    scale = math.sqrt(total / degrees / weight)
    yield "mu", losses.Squared(), centre
    yield "mu", losses.Interval(0.4), centre, scipy.stats.t(degrees, centre, scale).pdf
    yield "mu", losses.TruncatedQuadratic(0.6), centre
    yield "mu", losses.Pinball(0.9), centre + scale * scipy.special.stdtrit(degrees, 0.9)


def _skewed() -> Answers:
    shape, rate = 3 + datasets.asthma["deaths"], 5 + datasets.asthma["exposure"]
    yield "lam", losses.Linex(2), shape / 2 * math.log1p(2 / rate)
    density = scipy.stats.gamma(shape, scale=1 / rate).pdf
    yield "lam", losses.Interval(0.3), 0.3 / math.tanh(0.3 * rate / (shape - 1)), density
    yield "lam", losses.Pinball(0.25), scipy.special.gammaincinv(shape, 0.25) / rate


def _vector() -> Answers:
    """The diets' means are independent and symmetric, so every distance picks their centres."""
    means = pd.Series(datasets.coagulation["time"]).groupby(datasets.coagulation["diet"]).mean()
    for loss in (losses.SquaredDistance(), losses.AbsoluteDistance(), losses.SupremumDistance()):
        yield "mu", loss, means.to_numpy()


def _case(
    name: str,
    title: str,
    answers: Callable[[], Answers],
    family: families.Family,
    data: datasets.Dataset,
    column: str,
    **design: Any,
) -> Case:
    def judge(settings: Settings, false_alarm: float) -> ActionCheck:
        trace = family.sample(data[column], **design, **asdict(settings))
        return check_actions(trace, answers(), false_alarm)

    statement = f"{family.statement()}\nEach action minimises its loss over the draws."
    return Case(
        name=f"actions-{name}",
        title=f"Bayes actions: {title}",
        statement=statement,
        data=data,
        judge=judge,
    )


CASES = [
    _case(
        "known-mean",
        "a variance, with the mean known",
        _known_mean,
        families.NormalVariance.from_ding(alpha=_ALPHA, nu=_NU),
        _SIX,
        "x",
    ),
    _case(
        "normal-gamma",
        "a mean and a variance",
        _unknown_mean,
        families.NormalGamma.from_ding(
            alpha=_ALPHA, nu=_NU, mu0=_MU0, sigma0_squared=_SIGMA0_SQUARED
        ),
        _SIX,
        "x",
    ),
    _case(
        "skewed",
        "a rate whose posterior is skewed",
        _skewed,
        families.GammaPoisson(shape=3, rate=5),
        datasets.asthma,
        "deaths",
        exposure=datasets.asthma["exposure"],
    ),
    _case(
        "vector",
        "four diets' means under the three distances",
        _vector,
        families.HeteroscedasticAnova(shape=2, rate=6),
        datasets.coagulation,
        "time",
        groups=datasets.coagulation["diet"],
    ),
]
