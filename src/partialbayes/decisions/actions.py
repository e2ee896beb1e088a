"""Estimation and prediction: the action with the least posterior expected loss."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.inputs import as_seed
from partialbayes.core.results import Result
from partialbayes.decisions import losses
from partialbayes.decisions.functions import require_function
from partialbayes.decisions.laws import Draws, Law
from partialbayes.decisions.monte_carlo import Average, average
from partialbayes.decisions.optimum import Optimum, Status
from partialbayes.decisions.posteriors import (
    Sample,
    element_names,
    exact_laws,
    is_distribution,
    read_draws,
)
from partialbayes.decisions.vector_losses import VectorLoss, as_vector_loss

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_FEW_EFFECTIVE_DRAWS = 100
_PARTS = {losses.SquaredDistance: losses.Squared(), losses.AbsoluteDistance: losses.Absolute()}


@dataclass(frozen=True, repr=False, eq=False)
class BayesAction(Result):
    """The best action under a loss. Values are numbers, or arrays shaped like the target.

    Attributes
    ----------
    action
        NaN where there is no one best action; ``status`` then says why.
    expected_loss
        The posterior expected loss of the action; one number for a vector distance.
    mcse, expected_loss_mcse
        Monte Carlo standard errors, 0 for an exact posterior.
    pareto_k
        The shape of the tail of the loss over the draws.
    status
        "ok", "infinite", "not attained", "not unique" or, from draws, "heavy tail". For several
        elements it is the first status that is not "ok"; ``table`` has them all.
    minimisers
        The intervals (low, high) of best actions; a list of them for several elements.
    """

    loss: losses.Loss | VectorLoss
    laws: list[Law]
    labels: list[str]
    shape: tuple[int, ...]
    _optima: list[Optimum]
    _errors: list[float]
    _averages: list[Average]
    _total: float | None = None

    def _shaped(self, values: list[float]) -> Any:
        return np.reshape(values, self.shape) if len(values) > 1 else float(values[0])

    @property
    def action(self) -> Any:
        return self._shaped([optimum.action for optimum in self._optima])

    @property
    def expected_loss(self) -> Any:
        each = self._shaped([optimum.expected_loss for optimum in self._optima])
        return each if self._total is None else self._total

    @property
    def mcse(self) -> Any:
        return self._shaped(self._errors)

    @property
    def expected_loss_mcse(self) -> Any:
        return self._shaped([a.mcse for a in self._averages])

    @property
    def pareto_k(self) -> Any:
        return self._shaped([a.pareto_k for a in self._averages])

    @property
    def minimisers(self) -> Any:
        each = [optimum.minimisers for optimum in self._optima]
        return each if len(each) > 1 else each[0]

    @property
    def _statuses(self) -> list[Status]:
        heavy = np.broadcast_to([a.heavy for a in self._averages], len(self._optima))
        return ["heavy tail" if h else o.status for o, h in zip(self._optima, heavy, strict=True)]

    @property
    def status(self) -> Status:
        return next((status for status in self._statuses if status != "ok"), "ok")

    @cached_property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        sampled = isinstance(self.laws[0], Draws)
        names = ["action", "mcse", "expected_loss", "expected_loss_mcse", "pareto_k"]
        names = names if sampled else ["action", "expected_loss"]
        size = len(self.labels)
        columns = {n: np.broadcast_to(np.ravel(getattr(self, n)), size) for n in names}
        index = pd.Index(self.labels, name="element" if self.shape else None)
        return pd.DataFrame({**columns, "status": self._statuses}, index=index)

    def headline(self) -> str:
        law = self.laws[0]
        source = f"{law.target.size:,} draws" if isinstance(law, Draws) else "the exact posterior"
        return f"Bayes action under {self.loss!r}, from {source}"

    def notes(self) -> list[str]:
        named = zip(self.labels, self._optima, strict=True)
        notes = [f"{label}: {o.note}" if label else o.note for label, o in named if o.note][:10]
        if self._total is not None:
            notes.append("The expected loss is that of the whole vector.")
        return notes + self._doubts()

    def _doubts(self) -> list[str]:
        doubts = []
        if heavy := [a.pareto_k for a in self._averages if a.heavy]:
            doubts.append(
                f"The loss has too heavy a tail to average (Pareto k = {max(heavy):.2f}): its "
                "expectation may be infinite, and neither it nor the MCSE can be trusted. Use the "
                "exact posterior, or a loss that grows more slowly."
            )
        if (ess := min(a.ess for a in self._averages)) < _FEW_EFFECTIVE_DRAWS:
            doubts.append(
                f"The draws are worth only {ess:.0f} independent ones, too few to trust the MCSE: "
                "check that the chains agree, and draw more."
            )
        return doubts

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import action_plot

        return action_plot(self)


def bayes_action(
    posterior: Any, loss: Any = None, *, g: Callable[..., Any] | None = None
) -> BayesAction:
    """Find the action that minimises the posterior expected loss.

    Parameters
    ----------
    posterior
        An exact marginal or any SciPy distribution; or draws, as an array (chain, draw, ...), one
        chain, a DataArray, or a whole trace. With a vector distance, a matrix is (draw, element).
    loss
        One of ``pb.losses`` (``Squared()`` by default) or a function ``loss(target, action)``. A
        scalar loss treats each element of a vector alone.
    g
        Maps the parameter to the target. Given a whole trace, it receives the posterior Dataset.
    """
    return _decide(posterior, loss, g)


def bayes_prediction(
    predictive: Any,
    loss: Any = None,
    *,
    simulate: Callable[[Any, np.random.Generator], Any] | None = None,
    g: Callable[..., Any] | None = None,
    seed: int | None = None,
) -> BayesAction:
    """Predict new observations, each with the least expected loss under the posterior predictive.

    Parameters
    ----------
    predictive
        An exact predictive distribution, draws from one, or a trace with a ``predictions`` or
        ``posterior_predictive`` group. With ``simulate``, it is the posterior's draws instead.
    simulate
        ``simulate(theta, rng)`` returns new data for every draw, keeping (chain, draw) in front.
    loss, g
        As in ``bayes_action``, applied to the new data.
    """
    if simulate is not None:
        require_function("simulate", simulate)
        if is_distribution(predictive):
            raise ValueError("simulate needs draws of the parameter, not a distribution")
        rng = np.random.default_rng(as_seed(seed))
        new = read_draws(predictive, lambda theta: simulate(theta, rng))
        predictive = new.target.reshape(*new.target.shape[:2], *new.shape)
    elif groups := getattr(predictive, "children", None):
        name = next((n for n in ("predictions", "posterior_predictive") if n in groups), None)
        if name is None:
            raise ValueError(
                "predictive has no predictions or posterior_predictive group: add one with "
                "pm.sample_posterior_predictive, or pass simulate="
            )
        predictive = groups[name].to_dataset()
    return _decide(predictive, loss, g)


def _decide(posterior: Any, given: Any, g: Callable[..., Any] | None) -> BayesAction:
    loss = losses.as_loss(given)
    with np.errstate(all="ignore"):
        if is_distribution(posterior):
            return _from_distribution(posterior, loss, g)
        sample = read_draws(posterior, g, vector=isinstance(loss, VectorLoss))
        if sample.shape and given is not None and loss is not given:
            loss = as_vector_loss(given, sample.target[0]) or loss
        result = _from_draws(sample, loss)
    for doubt in result._doubts():
        warnings.warn(doubt, SamplingWarning, stacklevel=3)
    return result


def _from_distribution(
    posterior: Any, loss: losses.Loss | VectorLoss, g: Callable[..., Any] | None
) -> BayesAction:
    laws, shape = exact_laws(posterior, g)
    part = loss if isinstance(loss, losses.Loss) else _PARTS.get(type(loss))
    if part is None:
        raise ValueError(f"{loss!r} depends on the joint posterior, not its marginals: pass draws")
    optima = [part.solve(law) for law in laws]
    labels, zeros = element_names([range(length) for length in shape]), [0.0] * len(laws)
    if part is loss:
        return BayesAction(loss, laws, labels, shape, optima, zeros, [Average()] * len(laws))
    total = float(np.mean([optimum.expected_loss for optimum in optima]))
    return BayesAction(loss, laws, labels, shape, optima, zeros, [Average()], total)


def _from_draws(sample: Sample, loss: losses.Loss | VectorLoss) -> BayesAction:
    laws: list[Any] = sample.laws()
    part = loss if isinstance(loss, losses.Loss) else _PARTS.get(type(loss))
    if part is not None:
        optima = [part.solve(law) for law in laws]
        pairs = list(zip(laws, (optimum.action for optimum in optima), strict=True))
        errors = [math.nan if math.isnan(a) else part.mcse(law, a) for law, a in pairs]
        each = (part.evaluate(law.theta, law.target, a) for law, a in pairs)
        if part is loss:
            averages = [
                Average(math.nan) if math.isnan(a) else average(v, part.tail(law, a, v), law.target)
                for v, (law, a) in zip(each, pairs, strict=True)
            ]
            return BayesAction(loss, laws, sample.labels, sample.shape, optima, errors, averages)
        values: Any = sum(each) / len(laws)
    else:
        assert isinstance(loss, VectorLoss)
        action, mcse = loss.solve(sample.target)
        values, errors = loss(sample.target, action), mcse.tolist()
        if not np.isfinite(values).all():
            raise ValueError("loss must be finite at every draw, for actions near their median")
        optima = [Optimum(a, math.nan, minimisers=((a, a),)) for a in action.tolist()]
    whole = [average(values, values, sample.target)], float(values.mean())
    return BayesAction(loss, laws, sample.labels, sample.shape, optima, errors, *whole)
