"""The rules that let the data choose how far to trust the prior mean of alpha."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from partialbayes.borrowing.adaptive import adaptive_rule, tabulated_shrinker
from partialbayes.borrowing.integrals import Shrinker, normal_quantile
from partialbayes.borrowing.interpolation import Correlations
from partialbayes.core.inputs import Array

_PRETEST = normal_quantile(0.95)
NEGLIGIBLE_RHO = 1e-12


def _ridge(rho: Any, reach: float = 1.0) -> Shrinker:
    """g(t) = t^3 / (t^2 + 1 / rho^2)."""

    def keep(t: Array) -> Array:
        return 1 / (1 + (rho * t) ** 2)

    def slope(t: Array) -> Array:
        kept = keep(t)
        return 1 - kept * (2 * kept - 1)

    return Shrinker(lambda t: t * keep(t), slope, reach=reach)


_FIXED = {
    "empirical": _ridge(1.0),
    "marginal_ml": Shrinker(
        lambda t: t / np.maximum(t * t, 1.0),
        lambda t: np.where(np.abs(t) > 1, 1 + 1 / np.maximum(t * t, 1.0), 0.0),
        knot=1.0,
    ),
    "pretest": Shrinker(
        lambda t: t * (np.abs(t) <= _PRETEST),
        lambda t: np.where(np.abs(t) > _PRETEST, 1.0, 0.0),
        _PRETEST,
    ),
}
_BY_RHO: dict[str, Callable[[float], Shrinker]] = {
    "mukherjee_chatterjee": lambda rho: _ridge(rho, 1 / max(rho, NEGLIGIBLE_RHO)),
    "adaptive": lambda rho: adaptive_rule(rho).shrinker,
}
DATA_DRIVEN = ("empirical", "marginal_ml", "mukherjee_chatterjee", "pretest", "adaptive")


@lru_cache(maxsize=512)
def shrinker(rule: str, rho: float) -> Shrinker:
    """Return the rule at one correlation, given as |rho|."""
    return _FIXED[rule] if rule in _FIXED else _BY_RHO[rule](rho)


def depends_on_rho(rule: str) -> bool:
    return rule in _BY_RHO


def row_shrinker(rule: str, rho: Array, correlations: Correlations) -> Shrinker:
    """Return the rule for rows that each have their own correlation."""
    if rule == "adaptive":
        return tabulated_shrinker(correlations.table(_tabulated), correlations.position(rho))
    return _FIXED[rule] if rule in _FIXED else _ridge(rho)


@lru_cache(maxsize=4096)
def critical_value(rho: float, rule: str, level: float) -> float:
    """Return the least c for which estimate +- c se(MLE) covers at ``level`` for every alpha."""
    if rho < NEGLIGIBLE_RHO:
        return normal_quantile(level)
    return shrinker(rule, rho).critical_value(rho, level)


@lru_cache(maxsize=4096)
def worst_risk(rho: float, rule: str) -> float:
    """Return the greatest mean squared error over the MLE's."""
    return 1.0 if rho < NEGLIGIBLE_RHO else 1 + rho**2 * (shrinker(rule, rho).worst_error - 1)


def _tabulated(rho: float) -> Array:
    return adaptive_rule(rho).tabulated
