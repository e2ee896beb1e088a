"""Every rule's estimate, standard error and interval, for any number of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from partialbayes.borrowing.estimates import Estimates
from partialbayes.borrowing.integrals import normal_quantile
from partialbayes.borrowing.interpolation import Correlations, read_between
from partialbayes.borrowing.prior import Prior
from partialbayes.borrowing.shrinkers import DATA_DRIVEN, critical_value, row_shrinker, worst_risk
from partialbayes.core.inputs import Array, as_choice

WITH_ZETA = ("sequential", "full")
WITH_TAU = ("partial", *WITH_ZETA)
RULES = ("mle", "restricted", *WITH_TAU, *DATA_DRIVEN)


def chosen_rules(rules: Any, *, tau: Any, zeta: Any, nuisances: int = 1) -> tuple[str, ...]:
    """Return the rules asked for or, for ``None``, all that the inputs allow."""

    def obstacle(rule: str) -> str:
        if rule in WITH_TAU and tau is None:
            return "needs tau, the prior sd of alpha"
        if rule in WITH_ZETA and zeta is None:
            return "needs zeta, the prior sd of beta"
        if rule in DATA_DRIVEN and nuisances > 1:
            return f"is defined for one nuisance, not {nuisances}: give tau and use partial"
        return ""

    if rules is None:
        return tuple(rule for rule in RULES if not obstacle(rule))
    names = [rules] if isinstance(rules, str) or not np.iterable(rules) else list(rules)
    if not names:
        raise ValueError("rules is empty")
    for rule in names:
        if obstacle(as_choice("rules", rule, RULES)):
            raise ValueError(f"the rule {rule} {obstacle(rule)}")
    return tuple(dict.fromkeys(map(str, names)))


def share_kept(noise: Any, spread: Any) -> Array:
    """Return noise^2 / (noise^2 + spread^2), the prior mean's weight, for any spread up to inf."""
    with np.errstate(over="ignore"):
        return 1 / (1 + (spread / noise) ** 2)


def beta_weight(rule: str, zeta: Any, restricted_sd: Any, partial_sd: Any) -> Array:
    """Return the weight that the partial estimate keeps against the prior mean of beta."""
    return 1 - share_kept(restricted_sd if rule == "sequential" else partial_sd, zeta)


class Adjustment:
    """The partial estimate is the MLE less ``pull`` . t, all in standard errors.

    ``t`` is the nuisance's estimate less its prior mean.
    """

    def __init__(self, estimates: Estimates, t: Array, tau: Any, prior_within: Array) -> None:
        self._within, self._t, self._rho = estimates.within, t, estimates.rho
        if self._within is None:
            self._precision = share_kept(estimates.alpha_se, tau)
        else:
            spread = tau / estimates.alpha_se
            known = spread < 1e100  # a flat prior takes its nuisance out of the adjustment
            spread, both = np.where(known, spread, 0), known[..., None] & known[..., None, :]
            total = self._within + prior_within * spread[..., None] * spread[..., None, :]
            self._precision = both * np.linalg.inv(np.where(both, total, np.eye(len(prior_within))))
        self.pull = self._times(self._precision, self._rho)

    @cached_property
    def shift(self) -> Array:
        return self._dot(self.pull, self._t)

    @cached_property
    def explained(self) -> Array:
        """The share of the MLE's variance that is saved, on average over the prior."""
        return self._dot(self.pull, self._rho)

    @cached_property
    def weight(self) -> Array:
        """The data's weight in the nuisance's posterior mean; for several, its average."""
        if self._within is None:
            return 1 - self._precision
        return 1 - np.sum(self._within * self._precision, axis=(-2, -1)) / self._t.shape[-1]

    @property
    def conflict(self) -> Array:
        """The squared distance of the nuisance's estimate from what the prior predicts."""
        return self._dot(self._t, self._times(self._precision, self._t))

    @property
    def leverage(self) -> Array:
        """The squared distance over which the slope of beta on alpha is relied upon."""
        return self.variance_of(self._times(self._precision, self._t))

    def variance_of(self, weights: Array) -> Array:
        """Return the sampling variance of ``weights`` . t."""
        mixed = weights if self._within is None else np.matvec(self._within, weights)
        return self._dot(weights, mixed)

    def _times(self, matrix: Array, vector: Array) -> Array:
        return matrix * vector if self._within is None else np.matvec(matrix, vector)

    def _dot(self, left: Array, right: Array) -> Array:
        return left * right if self._within is None else np.vecdot(left, right)


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows of estimates with their prior, and what all rules share in answering them."""

    estimates: Estimates
    prior: Prior
    level: float
    correlations: Correlations

    def answer(self, rule: str) -> PriorRule | DataDrivenRule:
        return DataDrivenRule(self, rule) if rule in DATA_DRIVEN else PriorRule(self, rule)

    @cached_property
    def t(self) -> Array:
        return (self.estimates.alpha - self.prior.alpha0) / self.estimates.alpha_se

    @cached_property
    def restricted(self) -> Adjustment:
        return self.adjustment(0.0)

    @cached_property
    def partial(self) -> Adjustment:
        """The adjustment under the prior, which is certainty if no tau was given."""
        return self.restricted if self.prior.tau is None else self.adjustment(self.prior.tau)

    @cached_property
    def position(self) -> Any:
        return self.correlations.position(self.estimates.rho)

    def adjustment(self, tau: Any) -> Adjustment:
        return Adjustment(self.estimates, self.t, tau, self.prior.within)

    def quantile(self, *, slopes: bool = False) -> float:
        """Return the MLE's critical value, or that left after estimating the slopes as well."""
        estimates = self.estimates
        if np.isinf(estimates.df):
            return normal_quantile(self.level)
        df = estimates.df - (estimates.nuisances if slopes and estimates.wishart else 0)
        return float(-stdtrit(df, (1 - self.level) / 2))


class PriorRule:
    """A rule whose weights the prior fixes: the MLE and the restricted estimate are its limits."""

    def __init__(self, problem: Problem, rule: str) -> None:
        self.problem, self.rule, self._se = problem, rule, problem.estimates.beta_se

    @cached_property
    def adjustment(self) -> Adjustment:
        if self.rule == "mle":
            return self.problem.adjustment(np.inf)
        return self.problem.restricted if self.rule == "restricted" else self.problem.partial

    @cached_property
    def beta_weight(self) -> Any:
        """How far the estimate follows the MLE of beta, when that alone moves."""
        if self.rule not in WITH_ZETA:
            return 1.0
        problem = self.problem
        sds = (self._se * np.sqrt(1 - a.explained) for a in (problem.restricted, problem.partial))
        return beta_weight(self.rule, problem.prior.zeta, *sds)

    @cached_property
    def estimate(self) -> Array:
        if self.rule == "mle":
            return self.problem.estimates.beta
        partial = self.problem.estimates.beta - self._se * self.adjustment.shift
        if self.rule not in WITH_ZETA:
            return partial
        return partial + (1 - self.beta_weight) * (self.problem.prior.beta0 - partial)

    @cached_property
    def se(self) -> Array:
        if self.rule == "mle":
            return self._se
        return self._se * np.sqrt(self._with_beta_prior(1 - self.adjustment.explained))

    @property
    def weight(self) -> Array:
        return self.adjustment.weight * self.beta_weight

    @property
    def half_width(self) -> Array:
        problem, estimates = self.problem, self.problem.estimates
        if not estimates.wishart:
            return problem.quantile() * self.se
        # As in a regression's interval at a new point, allow for the error in the slopes and for
        # the degrees of freedom they cost. This is exact at tau = 0 and at infinity.
        weight, size = self.adjustment.weight, estimates.nuisances
        residual = (1 - problem.restricted.explained) / (estimates.df - size)
        extra = residual * (self.adjustment.leverage + size * (1 - weight))
        variance = self._with_beta_prior(1 - self.adjustment.explained + extra)
        quantile = weight * problem.quantile() + (1 - weight) * problem.quantile(slopes=True)
        return quantile * self._se * np.sqrt(variance)

    @property
    def worst_risk(self) -> Array:
        return np.where((self.adjustment.explained > 0) | (self.beta_weight < 1), np.inf, 1.0)

    def _with_beta_prior(self, variance: Array) -> Array:
        """From the partial estimate's mean squared error under the priors, to this rule's."""
        if self.rule not in WITH_ZETA:
            return variance
        basis = self.problem.restricted if self.rule == "sequential" else self.problem.partial
        weight = self.beta_weight
        return weight * (weight * variance + (1 - weight) * (1 - basis.explained))


class DataDrivenRule:
    """A rule that sets its own weight from how far alpha's estimate is from the prior mean."""

    beta_weight = 1.0

    def __init__(self, problem: Problem, rule: str) -> None:
        self.problem, self.rule = problem, rule
        self._rho, self._se = problem.estimates.rho, problem.estimates.beta_se
        self._shrinker = row_shrinker(rule, self._rho, problem.correlations)
        self._pull = self._shrinker.pull(problem.t)

    @cached_property
    def estimate(self) -> Array:
        return self.problem.estimates.beta - self._se * self._rho * self._pull

    @property
    def se(self) -> Array:
        slope = self._shrinker.slope(self.problem.t)
        return self._se * np.sqrt(1 + self._rho**2 * (slope * slope - 1))

    @property
    def weight(self) -> Array:
        t = self.problem.t
        if np.abs(t).min() > 1e-9:
            return 1 - self._pull / t
        t = np.maximum(np.abs(t), 1e-9)
        return 1 - self._shrinker.pull(t) / t

    @property
    def half_width(self) -> Array:
        problem, level = self.problem, self.problem.level
        known = self._by_correlation(normal_quantile(level), critical_value, self.rule, level)
        # Widened as the MLE's is when the covariance is estimated, which errs on the safe side.
        return known * (problem.quantile() / normal_quantile(level)) * self._se

    @property
    def worst_risk(self) -> Array:
        return self._by_correlation(1.0, worst_risk, self.rule)

    def _by_correlation(self, uncorrelated: float, solve: Any, *arguments: Any) -> Array:
        table = self.problem.correlations.table(solve, *arguments)
        return np.where(self._rho == 0, uncorrelated, read_between(table, self.problem.position))
