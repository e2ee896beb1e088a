"""Empirical Bayes: the prior that the groups share, estimated from the groups themselves."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

from partialbayes.core.inputs import Array, as_choice, as_level
from partialbayes.core.results import Result
from partialbayes.decisions.groups import BinomialGroups, CountGroups, Groups, NormalGroups

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class EmpiricalBayes(Result):
    """A fitted prior, with its ``mean`` and ``spread``, and each group's posterior under it."""

    groups: Groups
    method: str
    mean: float
    spread: float
    level: float

    @property
    def boundary(self) -> bool:
        """Whether the fitted prior is one point, so that the groups are pooled completely."""
        return self.spread == 0

    @property
    def prior(self) -> dict[str, float]:
        """The prior's constants: mu0 and sigma0, a and b, or shape and rate."""
        with np.errstate(all="ignore"):
            found = self.groups.hyperparameters(np.float64(self.mean), np.float64(self.spread))
        return {name: float(value) for name, value in found.items()}

    @property
    def posterior(self) -> Any:
        """The groups' posteriors as one SciPy distribution, ready for ``bayes_action``."""
        if not 0 < self.spread < math.inf:
            raise ValueError(f"there is no posterior density. {self.notes()[0]}")
        return self.groups.posterior(self.mean, self.spread)

    def apply(self, groups: Groups) -> EmpiricalBayes:
        """Use this prior for other groups, as when it was fitted to historical data."""
        if type(groups) is not type(self.groups):
            raise ValueError(f"groups must be {type(self.groups).__name__}, as the prior's were")
        return replace(self, groups=groups)

    @cached_property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        raw, shrinkage = self.groups.estimate, self.groups.shrinkage(self.mean, self.spread)
        columns = {"raw": raw, "estimate": self.mean + (1 - shrinkage) * (raw - self.mean)}
        sd = lower = upper = np.full(len(raw), np.nan)
        if 0 < self.spread < math.inf:
            posterior, tail = self.posterior, (1 - self.level) / 2
            sd, lower, upper = posterior.std(), posterior.ppf(tail), posterior.isf(tail)
        columns |= {"sd": sd, "lower": lower, "upper": upper, "shrinkage": shrinkage}
        return pd.DataFrame(columns, index=pd.Index(self.groups.labels, name="group"))

    def headline(self) -> str:
        constants = ", ".join(f"{name} = {value:.5g}" for name, value in self.prior.items())
        prior = f"the point {self.mean:.5g}" if self.boundary else constants
        return f"Empirical Bayes ({self.method}): the prior is {prior}"

    def notes(self) -> list[str]:
        if self.boundary:
            return [
                "The groups differ no more than chance would make them, so the fitted prior has no "
                "spread and they are pooled. That does not prove them equal, and no sd or interval "
                "is given: hierarchical_bayes gives honest ones."
            ]
        if math.isinf(self.spread):
            return ["The fitted prior has all its mass at 0 and 1, so nothing is shrunk."]
        return [
            f"The sds and {100 * self.level:g}% intervals treat the fitted prior as known, so with "
            "few groups they are too narrow: hierarchical_bayes allows for that."
        ]

    def plot(self) -> Figure:
        from partialbayes.plots.shrinkage import shrinkage_plot

        estimates = {"no pooling": self.table["raw"], "empirical Bayes": self.table["estimate"]}
        return shrinkage_plot(estimates, self.groups.quantity)


def empirical_bayes(
    groups: Groups, method: str = "marginal_ml", *, level: float = 0.95
) -> EmpiricalBayes:
    """Fit the groups' common prior, and shrink each group toward its mean.

    Parameters
    ----------
    groups
        ``NormalGroups``, ``BinomialGroups`` or ``PoissonGroups``.
    method
        "marginal_ml" maximises the marginal likelihood. "moments" matches the variance between
        the groups, less their sampling variance. "raw_moments" does not subtract that, so it
        shrinks too little. "james_stein" is Efron and Morris's rule, for four or more normal
        groups with one standard error.
    """
    require_groups(groups)
    fit = _METHODS[as_choice("method", method, _METHODS)]
    level = as_level(level)
    if isinstance(groups, BinomialGroups) and groups.precision.max() == 1:
        raise ValueError("trials: with one trial each, the data say nothing of how groups differ")
    alike = np.ptp(groups.estimate) == 0 and method != "james_stein"
    with np.errstate(all="ignore"):
        mean, spread = (groups.pooled, 0.0) if alike else fit(groups)
    return EmpiricalBayes(groups, method, float(mean), float(spread), level)


def require_groups(groups: Any) -> None:
    """Refuse anything but one of the three kinds of groups."""
    if not isinstance(groups, Groups):
        raise ValueError(
            "groups must be NormalGroups, BinomialGroups or PoissonGroups: "
            f"got {type(groups).__name__}"
        )


def _marginal_ml(groups: Groups) -> tuple[float, float]:
    """Scan the profile likelihood, which can have a peak at 0 and another inside."""
    if isinstance(groups, BinomialGroups) and np.isin(groups.estimate, [0, 1]).all():
        return groups.estimate.mean(), math.inf

    def profile(spread: float) -> float:
        return float(groups.log_marginal(groups.best_mean(spread), spread))

    noise = groups.unit_variance(groups.pooled) / groups.precision.max()
    least = groups.spread_for(groups.pooled, 1e-6 * noise)
    most = 30.0 * len(groups) if isinstance(groups, CountGroups) else np.ptp(groups.estimate)
    most = max(most, 10 * least)
    grid = np.append(0, np.geomspace(least, most, 2 + int(3 * math.log(most / least))))
    values: Array = np.array([profile(spread) for spread in grid])
    best = int(values.argmax())
    found = scipy.optimize.minimize_scalar(
        lambda spread: -profile(spread),
        bounds=grid.take([best - 1, best + 1], mode="clip"),
        method="bounded",
        options={"xatol": 1e-6 * least},
    )
    spread = found.x if -found.fun > values[0] + 1e-10 + 1e-15 * abs(values[0]) else 0.0
    return groups.best_mean(spread), spread


def _moments(groups: Groups) -> tuple[float, float]:
    """Match the precision-weighted sum of squares (DerSimonian and Laird; Kleinman)."""
    weights, mean, degrees = groups.precision, groups.pooled, len(groups) - 1
    squares = weights @ (groups.estimate - mean) ** 2
    slope = weights.sum() - weights @ weights / weights.sum()
    if isinstance(groups, BinomialGroups):  # spread lowers the mean of p(1 - p)
        slope -= degrees
    excess = squares - degrees * groups.unit_variance(mean)
    if excess <= 0:
        return mean, 0.0
    spread = groups.spread_for(mean, excess / slope) if slope > 0 else math.inf
    return groups.best_mean(spread) if isinstance(groups, NormalGroups) else mean, spread


def _raw_moments(groups: Groups) -> tuple[float, float]:
    mean = groups.estimate.mean()
    return mean, groups.spread_for(mean, groups.estimate.var(ddof=1))


def _james_stein(groups: Groups) -> tuple[float, float]:
    if (
        not isinstance(groups, NormalGroups)
        or len(groups) < 4
        or not np.allclose(groups.se / groups.se[0], 1)
    ):
        raise ValueError('method="james_stein" needs four or more NormalGroups with one se')
    total = np.sum((groups.estimate - groups.pooled) ** 2) / (len(groups) - 3)
    return groups.pooled, math.sqrt(max(total - groups.se[0] ** 2, 0))


_METHODS = {
    "marginal_ml": _marginal_ml,
    "moments": _moments,
    "raw_moments": _raw_moments,
    "james_stein": _james_stein,
}
