"""Partially Bayes rules for any estimates: what a prior on the nuisance gains, and risks."""

from partialbayes.borrowing.adaptive import AdaptiveRule, adaptive_rule
from partialbayes.borrowing.estimates import Estimates
from partialbayes.borrowing.grids import benefit, partially_bayes_risk, risk
from partialbayes.borrowing.prior import choose_tau
from partialbayes.borrowing.result import Borrowing, borrow
from partialbayes.borrowing.rules import RULES
from partialbayes.borrowing.safety import SafePriors, safe_priors
from partialbayes.borrowing.shrinkers import DATA_DRIVEN

__all__ = [
    "DATA_DRIVEN",
    "RULES",
    "AdaptiveRule",
    "Borrowing",
    "Estimates",
    "SafePriors",
    "adaptive_rule",
    "benefit",
    "borrow",
    "choose_tau",
    "partially_bayes_risk",
    "risk",
    "safe_priors",
]
