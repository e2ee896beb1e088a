"""Rules, an experiment and a loss: the risk at any theta, and averaged over a prior."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import Array, require
from partialbayes.decisions import losses
from partialbayes.decisions.experiments import Experiment, NormalSample, Rule, Statistic
from partialbayes.decisions.functions import elementwise, require_function
from partialbayes.decisions.laws import Law
from partialbayes.decisions.monte_carlo import is_heavy
from partialbayes.decisions.normal_errors import normal_errors
from partialbayes.decisions.posteriors import exact_laws
from partialbayes.decisions.simulation import Simulation, apply_rule
from partialbayes.decisions.vector_losses import VectorLoss

_PRIOR_DOUBLINGS = 4  # past its 1e-9 quantiles; much farther, theta's rounding hides the noise


class Curves(NamedTuple):
    """Arrays shaped (rule, theta); ``paired`` is the MCSE of differences, (rule, rule, theta)."""

    risk: Array
    bias: Array
    variance: Array
    mcse: Array
    paired: Array
    heavy: Any


@dataclass(frozen=True)
class Problem:
    """What it takes to evaluate risks."""

    rules: dict[str, Rule]
    experiment: Any
    loss: losses.Loss | VectorLoss
    g: Callable[..., Any] | None

    @classmethod
    def checked(cls, rules: Any, experiment: Any, loss: Any, g: Any) -> "Problem":
        """Check the arguments, and name the rules."""
        if not isinstance(experiment, Experiment | Simulation):
            raise ValueError(
                "experiment must be a NormalSample, VarianceSample, BinomialSample, PoissonSample, "
                f"Statistic or Simulation: got {type(experiment).__name__}"
            )
        if callable(rules):
            rules = {getattr(rules, "__name__", "rule").replace("<lambda>", "rule"): rules}
        if not isinstance(rules, Mapping) or not rules:
            raise ValueError("rules must be a function, or a dict from names to functions")
        for name, rule in rules.items():
            require_function(f"rules[{name!r}]", rule)
        if g is not None:
            require_function("g", g)
        loss = losses.as_loss(loss)
        if isinstance(loss, VectorLoss) and isinstance(experiment, Experiment):
            raise ValueError(f"loss: {loss!r} judges a vector, which needs a Simulation")
        return cls({str(name): rule for name, rule in rules.items()}, experiment, loss, g)

    @property
    def exact(self) -> bool:
        """Whether risks are sums or integrals, free of Monte Carlo error."""
        return isinstance(self.experiment, Experiment)

    @property
    def space(self) -> tuple[float, float] | None:
        """The parameter space, where the experiment knows it."""
        return (
            None if isinstance(self.experiment, Simulation | Statistic) else self.experiment.space
        )

    def require_inside(self, name: str, theta: Array) -> None:
        """Refuse parameters outside the parameter space."""
        if self.space is not None:
            (lo, hi), closed = self.space, self.experiment.closed
            inside = (theta >= lo if closed else theta > lo) & (theta <= hi)
            require(
                name, theta, inside, f"must be {'from' if closed else 'above'} {lo:g} to {hi:g}"
            )

    def _averages(self, name: str, theta: Array, split: bool) -> Array:
        """Return the risk and, if ``split``, the mean error and the mean squared error."""

        def rule(x: Array) -> Array:
            action = elementwise("rule", self.rules[name], x)
            if math.isnan(action.min()):
                where = x[np.isnan(action)][0]
                raise ValueError(f"rule {name!r} must be defined for all data: nan at {where:g}")
            return action

        def errors(x: Array, index: Any) -> list[Array]:
            error = rule(x) - target[left[index]]
            return [error * error, error]

        def costs(x: Array, index: Any) -> list[Array]:
            assert isinstance(self.loss, losses.Loss)
            action, truth = rule(x), target[index]
            parameter, truth, _ = np.broadcast_arrays(theta[index], truth, x)
            cost = self.loss.evaluate(parameter, truth, action)
            return [cost, action - truth, (action - truth) ** 2] if split else [cost]

        with np.errstate(all="ignore"):
            target = theta if self.g is None else elementwise("g", self.g, theta)
            if not isinstance(self.loss, losses.Squared):
                return self.experiment.averages(theta, costs)
            if isinstance(self.experiment, NormalSample):
                found = normal_errors(rule, self.experiment.se, theta, target)
            else:
                found = np.full((2, len(theta)), np.nan)
            if (left := np.isnan(found[0]).nonzero()[0]).size:
                found[:, left] = self.experiment.averages(theta[left], errors)
        return found[[0, 1, 0]]

    def risk(self, name: str, theta: Array) -> Array:
        """Return one rule's exact risk at parameters of any shape."""
        return self._averages(name, theta.ravel(), split=False)[0].reshape(theta.shape)

    def curves(self, theta: Array) -> Curves:
        """Return every rule's risk, bias and variance."""
        with np.errstate(all="ignore"):
            if not self.exact:
                points = [self._simulated(np.array([t]), self.experiment.at(t)) for t in theta]
                return Curves(*(np.stack(part, axis=-1) for part in zip(*points, strict=True)))
            found = [self._averages(name, theta, split=True) for name in self.rules]
            risk, bias, square = np.array(found).swapaxes(0, 1)
            variance = np.where(np.isinf(square), np.inf, np.maximum(square - bias**2, 0))
        paired = np.zeros((len(risk), *risk.shape))
        return Curves(risk, bias, variance, paired[0], paired, paired[0] > 0)

    def _simulated(self, theta: Array, data: Any) -> Curves:
        """Average over data sets, given the one theta of them all or that of each."""
        target = theta if self.g is None else np.array([self.g(t) for t in theta], dtype=float)
        costs, errors = [], []
        for name, rule in self.rules.items():
            action = apply_rule(rule, data)
            if np.isnan(action).any():
                raise ValueError(f"rule {name!r} must be defined for all data: it gave nan")
            if action.shape[1:] != target.shape[1:]:
                raise ValueError(
                    f"rule {name!r} returns shape {action.shape[1:]} for a target of shape "
                    f"{target.shape[1:]}: g(theta) must give what the rule estimates"
                )
            truth = np.broadcast_to(target, action.shape)
            if isinstance(self.loss, VectorLoss):
                cost = self.loss(truth.reshape(len(data), -1), action.reshape(len(data), -1))
            else:
                each = np.broadcast_to(theta.reshape(-1, *[1] * (action.ndim - 1)), action.shape)
                cost = self.loss.evaluate(each, truth, action)
            costs.append(cost.reshape(len(data), -1).mean(axis=1))
            errors.append((action - truth).reshape(len(data), -1))
        cost, error, root = np.array(costs), np.array(errors), math.sqrt(len(data))
        means = error.mean(axis=1)
        return Curves(
            cost.mean(axis=1),
            means[:, 0] if means.shape[1] == 1 else np.sqrt(np.mean(means**2, axis=1)),
            error.var(axis=1).mean(axis=1),
            cost.std(axis=1, ddof=1) / root,
            np.stack([(cost - other).std(axis=1, ddof=1) / root for other in cost]),
            np.array([is_heavy(row) for row in cost]),
        )

    def _prior(self, prior: Any) -> Law:
        laws = exact_laws(prior, name="prior", doublings=_PRIOR_DOUBLINGS)[0]
        if len(laws) > 1:
            raise ValueError("prior must be the distribution of one number")
        first, last = prior.support()
        if self.space is not None and not self.space[0] <= first <= last <= self.space[1]:
            raise ValueError(
                f"prior must lie within the parameter space, {self.space[0]:g} to "
                f"{self.space[1]:g}: its support is {first:g} to {last:g}"
            )
        return laws[0]

    def bayes_risk(self, prior: Any, split: bool = True) -> dict[str, Array]:
        """Return columns, by rule, of averages over the prior."""
        with np.errstate(all="ignore"):
            law = self._prior(prior)
            if not self.exact:
                quantile = prior.ppf if hasattr(prior, "ppf") else prior.icdf
                found = self._simulated(*self.experiment.under(quantile))
                return {"bayes_risk": found.risk, "mcse": found.mcse, "heavy_tail": found.heavy}
            rows = [self._prior_means(name, law, split) for name in self.rules]
        return {column: np.array([row[column] for row in rows]) for column in rows[0]}

    def _prior_means(self, name: str, law: Law, split: bool) -> dict[str, float]:
        def mean(f: Callable[[Array, Array], Array], split: bool = True) -> float:
            def integrand(theta: Array, _: Array) -> Array:
                flat = theta.ravel()
                target = flat if self.g is None else elementwise("g", self.g, flat)
                return f(self._averages(name, flat, split), target).reshape(theta.shape)

            return law.expect(integrand, tolerance=1e-7)

        risk = mean(lambda found, _: found[0], split=False)
        if not (split and isinstance(self.loss, losses.Squared)):
            return {"bayes_risk": risk}

        def bias(found: Array) -> Array:
            return np.where(found[1] ** 2 > 1e-16 * found[2], found[1], 0)  # the rest is rounding

        centre = law.expect(lambda t, _: t if self.g is None else elementwise("g", self.g, t))
        inward = mean(lambda found, target: bias(found) * (centre - target))
        return {
            "bayes_risk": risk,
            "squared_bias": mean(lambda found, _: bias(found) ** 2),
            "inward_bias": 0.0 if abs(inward) < 1e-12 * risk else inward,
        }
