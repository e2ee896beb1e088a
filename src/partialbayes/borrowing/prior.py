"""The normal prior on the nuisance, and the optional one on the target."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from partialbayes.borrowing.estimates import Estimates
from partialbayes.borrowing.integrals import normal_quantile
from partialbayes.core.inputs import Array, as_array, as_choice, as_level, as_number, require


@dataclass(frozen=True, eq=False)
class Prior:
    """alpha ~ N(alpha0, tau^2) and beta ~ N(beta0, zeta^2), shaped as the estimates are.

    ``within`` holds the prior correlations among several nuisances.
    """

    alpha0: Array
    tau: Array | None
    within: Array
    beta0: Array
    zeta: Array | None

    @classmethod
    def checked(
        cls, estimates: Estimates, tau: Any, zeta: Any, alpha0: Any, beta0: Any, prior_cov: Any
    ) -> Self:
        size, within = estimates.nuisances, np.eye(estimates.nuisances)
        if prior_cov is not None:
            if tau is not None:
                raise ValueError("give tau or prior_cov, not both")
            cov = np.atleast_2d(as_array("prior_cov", prior_cov))
            if cov.shape != (size, size):
                raise ValueError(f"prior_cov must be {size} x {size}: got shape {cov.shape}")
            tau, within = _split(cov)
        alpha, beta = estimates.alpha, estimates.beta
        estimates.require_same_rows(alpha.ndim, alpha0=alpha0, tau=tau)
        estimates.require_same_rows(beta.ndim, beta0=beta0, zeta=zeta)
        return cls(
            _shaped("alpha0", as_array("alpha0", alpha0), alpha),
            None if tau is None else _shaped("tau", as_scale("tau", tau), alpha),
            within,
            _shaped("beta0", as_array("beta0", beta0), beta),
            None if zeta is None else _shaped("zeta", as_scale("zeta", zeta), beta),
        )

    def take(self, rows: Any) -> Self:
        """Return the prior of the row at a position, or of the rows in a slice."""
        parts = {name: part for name, part in vars(self).items() if name != "within"}
        return replace(self, **{n: p[rows, ...] for n, p in parts.items() if p is not None})

    def with_tau(self, tau: Any) -> Self:
        return replace(self, tau=np.broadcast_to(tau, self.alpha0.shape))


def as_scale(name: str, value: Any) -> Array:
    """Return prior standard deviations, which may be 0 or infinite."""
    scale = as_array(name, value, infinite=True)
    require(name, scale, scale >= 0, "must not be negative")
    return scale


def choose_tau(bound: float, *, se: float, goal: str = "minimax", level: float = 0.95) -> float:
    """Turn "alpha is within ``bound`` of its prior mean" into a tau for the partial rule.

    Parameters
    ----------
    se : float
        The standard error of alpha's estimate: ``Estimates.alpha_se``, or 1 / sqrt(n).
    goal : {"minimax", "no_harm", "probable"}
        ``minimax`` makes the worst risk within the bound least. ``no_harm`` is the smallest tau,
        so the greatest gain at the prior mean, that is nowhere worse than the MLE within the
        bound. ``probable`` only gives the bound prior probability ``level``.
    """
    bound = as_number("bound", bound, at_least=0, infinite=True)
    se = as_number("se", se, above=0)
    level = as_level(level)
    goals = {
        "minimax": bound,
        "no_harm": np.sqrt(max(bound - se, 0) * (bound + se) / 2),
        "probable": bound / normal_quantile(level),
    }
    return float(goals[as_choice("goal", goal, goals)])


def _shaped(name: str, values: Array, like: Array) -> Array:
    if values.size in (1, like.size) and (like.ndim < 2 or values.size == 1):
        values = values.squeeze()
    try:
        return np.broadcast_to(values.copy(), like.shape)
    except ValueError:
        raise ValueError(
            f"{name} must be one number, or one for each estimate (shape {like.shape}): "
            f"got shape {values.shape}"
        ) from None


def _split(cov: Array) -> tuple[Array, Array]:
    """Return standard deviations and correlations. A prior may be singular: it may be certain."""
    variance = np.diag(cov)
    require("prior_cov's diagonal", variance, variance >= 0, "must not be negative")
    unit = np.sqrt(np.where(variance > 0, variance, 1))
    within = cov / unit / unit[:, None]
    symmetric = np.abs(within - within.T).max() <= 1e-6
    if not symmetric or cov[variance == 0].any() or np.linalg.eigvalsh(within)[0] < -1e-6:
        raise ValueError("prior_cov must be symmetric and positive semi-definite")
    return np.sqrt(variance), within
