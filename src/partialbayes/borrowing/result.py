"""``borrow``: every rule's answer in one table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from partialbayes.borrowing import sentences
from partialbayes.borrowing.audit import audit
from partialbayes.borrowing.estimates import Estimates
from partialbayes.borrowing.interpolation import Correlations
from partialbayes.borrowing.prior import Prior
from partialbayes.borrowing.rules import Problem, chosen_rules
from partialbayes.core.inputs import Array, as_integer, as_number, require_memory
from partialbayes.core.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BLOCK = 2**14  # numbers worked on at once, so that intermediate results stay in cache
_ROW_COLUMNS = ("estimate", "se", "lower", "upper", "weight", "worst_risk")
_COLUMNS = (
    *("estimate", "se", "lower", "upper", "width", "weight", "gain", "max_gain", "worst_risk"),
    *("break_even", "worst_coverage", "prior_coverage"),
)


def borrow(
    estimates: Estimates,
    tau: Any = None,
    *,
    zeta: Any = None,
    rules: str | Sequence[str] | None = None,
    alpha0: Any = 0.0,
    beta0: Any = 0.0,
    prior_cov: Any = None,
    level: float = 0.95,
) -> Borrowing:
    """Estimate the target with a prior on the nuisance, and show what that gains and risks.

    Parameters
    ----------
    tau, alpha0 : number or array
        The prior sd and mean of the nuisance; one of each for all, for each nuisance in their
        order, or for each row (of shape (rows, 1) or (rows, k), if there are several nuisances).
        ``tau`` may be 0 or infinite. The data-driven rules need no ``tau``.
    zeta, beta0 : number or array
        The prior sd and mean of the target, for the rules ``sequential`` and ``full``.
    rules : names from ``RULES``
        By default, all that the other arguments allow.
    prior_cov : array (k, k)
        The prior covariance of several nuisances, in place of ``tau``.
    level : float
        The intervals' probability.
    """
    if not isinstance(estimates, Estimates):
        raise ValueError(
            f"estimates must be an Estimates, such as Estimates.from_pairs(x, z): "
            f"got {type(estimates).__name__}"
        )
    prior = Prior.checked(estimates, tau, zeta, alpha0, beta0, prior_cov)
    chosen = chosen_rules(rules, tau=prior.tau, zeta=prior.zeta, nuisances=estimates.nuisances)
    level = as_number("level", level, at_least=0.01, at_most=0.999999)
    return Borrowing(estimates, prior, chosen, level)


@dataclass(frozen=True, repr=False, eq=False)
class Borrowing(Result):
    """Every rule's answer. Each part is computed when first asked for.

    ``table`` has a row for each rule, and these columns:

    - ``estimate``, ``se``, ``lower``, ``upper``; ``width``, the interval's over the MLE's;
    - ``weight``, the MLE's share in the estimate;
    - ``gain``, the relative reduction in mean squared error averaged over the prior, and
      ``max_gain``, that at the prior mean;
    - ``worst_risk``, the greatest mean squared error over the MLE's;
    - ``break_even``, the distance of alpha from its prior mean at which the gain is zero;
    - ``worst_coverage`` over all alpha, and ``prior_coverage``, averaged over the prior.

    With many rows it is indexed by (rule, row), and ``row(i)`` has the columns that it leaves out.
    """

    estimates: Estimates
    prior: Prior
    rules: tuple[str, ...]
    level: float

    @property
    def estimate(self) -> Any:
        """The estimates, by rule: a Series or, for many rows, a DataFrame."""
        return self._by_rule(self._quick[0])

    @property
    def se(self) -> Any:
        """The standard errors, laid out as ``estimate`` is."""
        return self._by_rule(self._quick[1])

    @cached_property
    def conflict(self) -> Any:
        """The chance, under the prior, of an estimate of alpha this far from the prior mean."""
        distance, size, df = (
            self.problem.partial.conflict,
            self.estimates.nuisances,
            self.estimates.df,
        )
        if np.isinf(df):
            return chdtrc(size, distance)[()]
        left = df - size + 1 if self.estimates.wishart else df  # Hotelling's test, or the F test
        return fdtrc(size, left, distance * left / (df * size))[()]

    @cached_property
    def problem(self) -> Problem:
        correlations = Correlations.serving(self.estimates.rho)
        return Problem(self.estimates, self.prior, self.level, correlations)

    @cached_property
    def table(self) -> pd.DataFrame:
        values = self._compute(("estimate", "se", "half_width", None, "weight", "worst_risk"))
        np.add(values[0], values[2], out=values[3])
        half_width = values[2, :, 0].copy()
        np.subtract(values[0], values[2], out=values[2])
        flat = values.reshape(len(values), -1).T
        if self.estimates.many:
            index = pd.MultiIndex.from_product([self._rule_index, self._row_index])
            return pd.DataFrame(flat, index=index, columns=_ROW_COLUMNS, copy=False)
        audits = audit(self.problem, self.rules)
        columns: dict[str, Any] = {name: [float(row[name]) for row in audits] for name in audits[0]}
        columns |= dict(zip(_ROW_COLUMNS, flat.T, strict=True))
        columns["width"] = half_width / (self.problem.quantile() * self.estimates.beta_se)
        columns["prior_coverage"] = np.clip(columns["prior_coverage"], 0, 1)
        return pd.DataFrame({name: columns[name] for name in _COLUMNS}, index=self._rule_index)

    def row(self, position: int) -> Borrowing:
        """Return the full result for one of many rows, by its position from 0."""
        position = as_integer(
            "position", position, at_least=0, at_most=self.estimates.beta.size - 1
        )
        if not self.estimates.many:
            return self
        estimates, prior = self.estimates.take(position), self.prior.take(position)
        return replace(self, estimates=estimates, prior=prior)

    def headline(self) -> str:
        return sentences.headline(self)

    def notes(self) -> list[str]:
        return sentences.many_rows(self) if self.estimates.many else sentences.one_row(self)

    def shown_table(self) -> pd.DataFrame:
        if self.estimates.many:
            return self.table
        hidden = ["gain", "prior_coverage"] if self.prior.tau is None else ["max_gain"]
        shown = self.table.drop(columns=[*hidden, "break_even"])
        return shown.round(dict.fromkeys(shown.columns[4:], 3)) + 0.0  # no "-0"

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "level": self.level, "conflict": self.conflict}

    def plot(self) -> Figure:
        """Draw the rules' intervals, risks, dependence on tau and gains, as far as they apply."""
        from partialbayes.plots.borrowing import borrowing_plot

        return borrowing_plot(self)

    @property
    def _rule_index(self) -> pd.Index:
        return pd.Index(self.rules, name="rule")

    @property
    def _row_index(self) -> pd.Index:
        index = self.estimates.index
        if index is None:
            return pd.RangeIndex(self.estimates.beta.size, name="row")
        return index.to_flat_index().rename(index.name or "row")

    @cached_property
    def _quick(self) -> Array:
        values = self._compute(("estimate", "se"))
        values.flags.writeable = False
        return values

    def _by_rule(self, values: Array) -> Any:
        if not self.estimates.many:
            return pd.Series(values[:, 0], index=self._rule_index)
        return pd.DataFrame(values.T, index=self._row_index, columns=self._rule_index, copy=False)

    def _compute(self, columns: Sequence[str | None]) -> Array:
        """Return an array (column, rule, row), leaving room where a column has no name."""
        shape = (len(columns), len(self.rules), self.estimates.beta.size)
        require_memory("The result", 8.0 * np.prod(shape), "ask for fewer rules or rows at a time")
        values = np.empty(shape)
        step = max(_BLOCK // self.estimates.nuisances**2, 1)
        for start in range(0, shape[2], step):
            rows, problem = slice(start, start + step), self.problem
            if self.estimates.many:
                estimates, prior = self.estimates.take(rows), self.prior.take(rows)
                problem = replace(problem, estimates=estimates, prior=prior)
            for place, rule in enumerate(self.rules):
                answer = problem.answer(rule)
                for out, name in zip(values, columns, strict=True):
                    if name:
                        out[place, rows] = getattr(answer, name)
        return values
