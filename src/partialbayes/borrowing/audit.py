"""For one row: what each rule gains if the prior is right, and how often its interval covers."""

import math

import numpy as np
from scipy.special import erf

from partialbayes.borrowing.integrals import FAR, normal_quantile
from partialbayes.borrowing.resampling import Replicates
from partialbayes.borrowing.rules import WITH_ZETA, PriorRule, Problem
from partialbayes.borrowing.shrinkers import DATA_DRIVEN, NEGLIGIBLE_RHO, critical_value, shrinker

# With an estimated covariance the worst alpha is near the worst for a known one, or far away.
_AROUND_WORST = np.array([1, 0.6, 0.85, 1.15, 1.4, 1e4])


def audit(problem: Problem, rules: tuple[str, ...]) -> list[dict[str, float]]:
    """Return each rule's gains, break-even and coverages, taking the covariance to be right."""
    replicates = Replicates(problem)
    return [
        (_data_driven if rule in DATA_DRIVEN else _with_prior)(problem, rule, replicates)
        for rule in rules
    ]


def _like_the_mle(problem: Problem) -> dict[str, float]:
    given = math.nan if problem.prior.tau is None else 1.0
    return {
        "gain": 0 * given,
        "max_gain": 0.0,
        "break_even": math.inf,
        "worst_coverage": problem.level,
        "prior_coverage": problem.level * given,
    }


def _with_prior(problem: Problem, rule: str, replicates: Replicates) -> dict[str, float]:
    estimates, prior, answer = problem.estimates, problem.prior, PriorRule(problem, rule)
    found = _like_the_mle(problem)
    if answer.worst_risk == 1:
        return found
    adjustment = answer.adjustment
    noise = float(adjustment.variance_of(adjustment.pull))
    saved = 2 * float(adjustment.explained) - noise
    unit = float(estimates.alpha_se) if estimates.nuisances == 1 else 1.0
    found["max_gain"] = 1 - float(answer.beta_weight) ** 2 * (1 - saved)
    found["worst_coverage"] = 0.0
    if answer.beta_weight < 1 and rule in WITH_ZETA:
        found["break_even"] = math.nan  # it depends on beta
    elif noise > 0:
        found["break_even"] = unit * math.sqrt(saved / noise)
        if estimates.wishart:  # the interval widens with the bias, so a weak slope still covers
            far = np.array([FAR / math.sqrt(noise)])
            single = estimates.nuisances == 1
            found["worst_coverage"] = replicates.change_at_worst(rule, far) if single else math.nan
    if prior.tau is None:
        return found
    # A credible interval's variance is its rule's mean squared error under the same priors.
    claimed = error = float(answer.se / estimates.beta_se) ** 2
    if rule == "restricted":
        spread = np.ravel(adjustment.pull * np.where(adjustment.pull == 0, 0, prior.tau))
        spread = spread / estimates.alpha_se
        error += float(spread @ prior.within @ spread) if np.abs(spread).max() < 1e100 else math.inf
    found["gain"] = 1 - error
    reach = normal_quantile(problem.level) * math.sqrt(claimed / error) if error else math.inf
    found["prior_coverage"] = erf(reach / math.sqrt(2)) + replicates.change_over_prior(rule)
    return found


def _data_driven(problem: Problem, rule: str, replicates: Replicates) -> dict[str, float]:
    estimates, tau, found = problem.estimates, problem.prior.tau, _like_the_mle(problem)
    rho = abs(float(estimates.rho))
    curve, critical = shrinker(rule, rho), critical_value(rho, rule, problem.level)
    if rho >= NEGLIGIBLE_RHO:
        found["max_gain"] = rho**2 * (1 - float(curve.error(0.0)))
        found["break_even"] = curve.break_even * float(estimates.alpha_se)
        if tau is not None:
            spread = float(tau) / float(estimates.alpha_se)
            error, found["prior_coverage"] = curve.under_normal_prior(spread, rho, critical)
            found["gain"] = rho**2 * (1 - error)
    if np.isfinite(estimates.df):
        worst = curve.worst_miss(max(rho, NEGLIGIBLE_RHO), critical)[0]
        # A small correlation is typically estimated at 1 / sqrt(df), where a rule may act up most.
        delta = np.r_[worst * _AROUND_WORST, math.sqrt(estimates.df)]
        found["worst_coverage"] += replicates.change_at_worst(rule, delta)
        found["prior_coverage"] += replicates.change_over_prior(rule)
    return found
