"""One case of the suite, and what comes of running it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from partialbayes.checks import Comparison, compare
from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.results import Result, Verdict
from partialbayes.core.traces import scalar_draws
from partialbayes.datasets import Dataset
from partialbayes.families import Family, Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Settings


class Published(NamedTuple):
    """A figure from the literature, as printed, and how to find ours.

    ``exact`` takes the exact posterior, and ``estimate`` the draws by variable.
    """

    quantity: str
    printed: str
    exact: Callable[[Any], float]
    estimate: Callable[[Mapping[str, Any]], float]


def five_figures(published: pd.DataFrame) -> pd.DataFrame:
    """Show our figures to at least as many digits as any published one has."""
    return published.map(lambda cell: cell if isinstance(cell, str) else f"{cell:#.5g}")


@dataclass(frozen=True, kw_only=True)
class Case:
    """A question with a known answer.

    ``judge(settings, false_alarm)`` samples, and returns a result with a ``verdict`` that is "fail"
    at most that often when the sampler is right. Unless ``any_sampler``, only the engine runs it.
    """

    name: str
    title: str
    statement: str
    data: Dataset
    judge: Callable[[Settings, float], Any]
    any_sampler: bool = True
    published: Sequence[Published] = ()


def family_case(
    name: str,
    title: str,
    family: Family,
    data: Dataset,
    values: Any,
    *,
    published: Sequence[Published] = (),
    **design: Any,
) -> Case:
    """Return the case that judges a family's draws for ``values`` against its posterior."""

    def judge(settings: Settings, false_alarm: float) -> Comparison:
        exact = family.posterior(values, **design)
        trace = family.sample(values, **design, **asdict(settings))
        return compare(trace, exact, false_alarm=false_alarm)

    statement = family.statement()
    return Case(
        name=name, title=title, statement=statement, data=data, judge=judge, published=published
    )


@dataclass(frozen=True, repr=False, eq=False)
class Outcome(Result):
    """A case as one sampler ran it. ``check`` is the full judgement."""

    case: Case
    sampler: str
    check: Any
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return self.check.verdict

    @property
    def comparison(self) -> Comparison | None:
        """The judgement, if it is one of draws against an exact posterior."""
        return self.check if isinstance(self.check, Comparison) else None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The exact answer beside the sampler's."""
        if not (self.comparison and isinstance(self.comparison.exact, Posterior)):
            return self.check.shown_table()
        exact = self.comparison.exact.table
        draws = scalar_draws(self.comparison.trace["posterior"].to_dataset())
        exact = exact[exact.index.isin(draws)]
        stacked = np.stack([draws[label] for label in exact.index])
        averages = np.where(np.isfinite(exact["sd"]), 1, np.nan)  # else an MCSE means nothing
        columns = {
            "exact": exact["mean"],
            "estimate": averages * stacked.mean(axis=(1, 2)),
            "mcse": averages * mcse_mean(stacked),
        }
        return pd.DataFrame(columns).join(exact[["sd", "median", "lower", "upper"]])

    @cached_property
    def published(self) -> pd.DataFrame:
        """Each published figure beside the exact and the sampled one."""
        rows = []
        for figure in self.case.published:
            draws = {name: v.values for name, v in self.check.trace["posterior"].data_vars.items()}
            ours = float(figure.exact(self.check.exact)), float(figure.estimate(draws))
            rows.append((figure.quantity, figure.printed, *ours))
        columns = ["quantity", "published", "exact", "estimate"]
        return pd.DataFrame(rows, columns=columns).set_index("quantity")

    def scores(self) -> dict[str, Any]:
        """Return this outcome's row of the verdict table."""
        tests = self.check.table
        ess = math.nan
        if self.comparison:
            ess = self.comparison.trace["posterior"].attrs.get("ess_bulk", math.nan)
        return {
            "verdict": self.verdict,
            "worst_z": tests["z"].abs().max(),
            "ess": ess,
            "seconds": self.seconds,
            "ess_per_second": ess / self.seconds,
        }

    def headline(self) -> str:
        return self.check.headline()

    def notes(self) -> list[str]:
        notes = [note for note in self.check.notes() if not note.startswith("Shown:")]
        if "median" not in self.table:
            return notes
        legend = (
            "exact is the posterior mean, and estimate the draws' mean. The sd, the median and the "
            "95% interval from lower to upper are exact."
        )
        if self.table["mcse"].isna().any():
            legend += " Where a tail is too heavy for an sd, the draws' mean is left blank."
        return [legend, *notes]

    def to_dict(self) -> dict[str, Any]:
        identity = {"name": self.case.name, "sampler": self.sampler}
        return identity | self.scores() | super().to_dict() | {"published": self.published}

    def plot(self) -> Figure:
        return self.check.plot()
