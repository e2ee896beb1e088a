"""Choosing among a few actions, of which a test with unequal costs is the simplest case."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.inputs import Array, as_array, as_number
from partialbayes.core.results import Result
from partialbayes.decisions.functions import elementwise, require_function
from partialbayes.decisions.laws import Draws, Law
from partialbayes.decisions.monte_carlo import CLOSE, average
from partialbayes.decisions.optimum import Status
from partialbayes.decisions.posteriors import scalar_law

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_NOTES = {
    "infinite": "No action has a finite least expected loss.",
    "not unique": "Several actions are equally good.",
    "too close": "The best two actions differ by less than the draws can resolve: draw more.",
    "heavy tail": "A loss has too heavy a tail to average (pareto_k): its mean may be infinite.",
}


@dataclass(frozen=True, repr=False, eq=False)
class Choice(Result):
    """The best of a list of actions: ``None`` if there is no one best, as ``status`` explains."""

    action: Any
    expected_loss: float
    mcse: float
    status: Status
    table: pd.DataFrame

    def headline(self) -> str:
        return f"Best action: {'none' if self.action is None else self.action}"

    def notes(self) -> list[str]:
        return [_NOTES[self.status]] if self.status in _NOTES else []

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import choice_plot

        return choice_plot(self)


@dataclass(frozen=True, repr=False, eq=False)
class BayesTest(Choice):
    """The choice between "accept" and "reject", which falls below ``threshold``."""

    null_probability: float
    threshold: float

    def headline(self) -> str:
        verdict = f"{self.action.capitalize()} the null" if self.action else "A tie"
        return (
            f"{verdict}: its probability is {self.null_probability:.4g}, "
            f"and these costs reject below {self.threshold:.4g}"
        )


def bayes_choice(
    posterior: Any,
    loss: Callable[[Any, Any], Any],
    actions: Iterable[Any],
    *,
    g: Callable[..., Any] | None = None,
) -> Choice:
    """Choose among ``actions``, numbers or not, by ``loss(target, action)``.

    ``posterior`` and ``g`` are as in ``bayes_action``, and give one number.
    """
    require_function("loss", loss)
    actions = list(actions)
    if not actions:
        raise ValueError("actions is empty")

    def cost(target: Array, action: Any) -> Array:
        return elementwise("loss", lambda t: loss(t, action), target)

    with np.errstate(all="ignore"):
        return _choose(scalar_law(posterior, g), cost, actions, kinks=())


def bayes_test(
    posterior: Any,
    null: Any,
    *,
    false_rejection: float = 1.0,
    false_acceptance: float = 1.0,
    g: Callable[..., Any] | None = None,
) -> BayesTest:
    """Accept or reject a null hypothesis, whichever has the smaller expected cost.

    Parameters
    ----------
    posterior, g
        As in ``bayes_action``, giving one number.
    null
        A closed interval ``(low, high)``, either end of which may be infinite, or a function that
        is true where the null holds.
    false_rejection, false_acceptance
        The costs of rejecting a true null and of accepting a false one.
    """
    costs = {
        "accept": as_number("false_acceptance", false_acceptance, above=0),
        "reject": as_number("false_rejection", false_rejection, above=0),
    }
    with np.errstate(all="ignore"):
        law = scalar_law(posterior, g)
        holds, kinks = _null_region(null, law)

        def cost(target: Array, action: str) -> Array:
            return costs[action] * (holds(target) == (action == "reject"))

        choice = _choose(law, cost, list(costs), kinks)
    return BayesTest(
        **vars(choice),
        null_probability=float(choice.table["expected_loss"]["reject"]) / costs["reject"],
        threshold=costs["accept"] / sum(costs.values()),
    )


def _null_region(null: Any, law: Law) -> tuple[Callable[[Array], Any], list[float]]:
    if callable(null):
        return lambda target: elementwise("null", null, target) != 0, []
    ends = as_array("null", null, infinite=True)
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise ValueError(f"null must be an interval (low, high) or a function: got {null!r}")
    low, high = ends.tolist()
    if low == high and law.expect(lambda _, t: t == low) == 0:
        raise ValueError(
            "null is one point of probability 0, as every point of a continuous posterior is: "
            "give the interval of values that are as good as it"
        )
    return lambda target: (low <= target) & (target <= high), ends[np.isfinite(ends)].tolist()


def _choose(
    law: Law, cost: Callable[[Array, Any], Array], actions: list[Any], kinks: Sequence[float]
) -> Choice:
    import pandas as pd

    def expected(action: Any) -> float:
        value = law.expect(lambda _, target: cost(target, action), kinks)
        if math.isnan(value):
            raise ValueError(f"loss has no expectation for the action {action!r}")
        return value

    values = np.array([expected(action) for action in actions])
    columns: dict[str, Any] = {"expected_loss": values}
    best, *others = np.argsort(values, kind="stable")
    status: Status = "ok" if math.isfinite(values[best]) else "infinite"
    margin = values[others[0]] - values[best] if others else math.inf
    mcse = 0.0
    if isinstance(law, Draws):
        each = (cost(law.target, action) for action in actions)
        averages = [average(losses, losses, law.target) for losses in each]
        columns |= {"mcse": [a.mcse for a in averages], "pareto_k": [a.pareto_k for a in averages]}
        mcse = averages[best].mcse
        if status == "ok" and any(a.heavy for a in averages):
            status = "heavy tail"
        elif math.isfinite(margin):
            paired = cost(law.target, actions[others[0]]) - cost(law.target, actions[best])
            status = "too close" if margin <= CLOSE * mcse_mean(paired) else status
    elif status == "ok" and margin <= 1e-9 * abs(values[best]):
        status = "not unique"
    index = pd.Index(actions, name="action", tupleize_cols=False)
    table = pd.DataFrame(columns, index=index).dropna(axis=1, how="all")
    action = None if status in ("infinite", "not unique") else actions[best]
    return Choice(action, float(values[best]), mcse, status, table)
