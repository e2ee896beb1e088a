"""Running cases under one budget for false alarms."""

from __future__ import annotations

import time
import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.inputs import as_choice, as_false_alarm, spawn_seed
from partialbayes.core.progress import progress_bar
from partialbayes.core.results import Result, Verdict, overall_verdict
from partialbayes.core.traces import DEFAULT_DRAWS
from partialbayes.suite.case import Case, Outcome, five_figures
from partialbayes.suite.cases import CASES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Settings


@dataclass(frozen=True, repr=False, eq=False)
class Suite(Result):
    """Every case's outcome under every sampler that ran it."""

    outcomes: Sequence[Outcome]
    settings: Settings
    false_alarm: float

    @property
    def verdict(self) -> Verdict:
        return overall_verdict(outcome.verdict for outcome in self.outcomes)

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = [{"case": o.case.name, "sampler": o.sampler, **o.scores()} for o in self.outcomes]
        return pd.DataFrame(rows).set_index(["case", "sampler"])

    @cached_property
    def samplers(self) -> pd.DataFrame:
        """Each sampler's verdicts and median ESS per second, on the cases that all of them ran."""
        table = self.table[[outcome.case.any_sampler for outcome in self.outcomes]]
        return table.groupby("sampler", sort=False).agg(
            verdict=("verdict", overall_verdict),
            passed=("verdict", lambda verdicts: f"{sum(verdicts == 'pass')} of {len(verdicts)}"),
            ess_per_second=("ess_per_second", "median"),
        )

    @cached_property
    def published(self) -> pd.DataFrame:
        """The published figures beside the exact ones and the first sampler's."""
        tables = {o.case.name: o.published for o in reversed(self.outcomes) if o.case.published}
        return (
            pd.concat(dict(reversed(tables.items())), names=["case"]) if tables else pd.DataFrame()
        )

    def headline(self) -> str:
        passed = sum(outcome.verdict == "pass" for outcome in self.outcomes)
        return f"{self.verdict}: {passed} of {len(self.outcomes)} fits agree with the exact answer"

    def further_tables(self) -> dict[str, pd.DataFrame]:
        shown = five_figures(self.published)
        tables = {"Samplers": self.samplers} if len(self.samplers) > 1 else {}
        return tables | ({"Published figures": shown} if len(shown) else {})

    def notes(self) -> list[str]:
        settings = self.settings
        return [
            *(
                f"{o.case.name}, {o.sampler}: {o.headline()}."
                for o in self.outcomes
                if o.verdict != "pass"
            ),
            f"{settings.chains} chains of {settings.draws:,} draws, seed {settings.seed}. Right "
            f"samplers fail this whole table at most {100 * self.false_alarm:g}% of the time.",
            "The worst z is the largest error in Monte Carlo standard errors, and ESS the smallest "
            "bulk effective sample size. Seconds include compiling and checking.",
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "seed": self.settings.seed,
            "false_alarm": self.false_alarm,
            "cases": list(self.outcomes),
            "samplers": self.samplers,
        }

    def plot(self) -> Figure:
        """Draw every case's ESS per second under each sampler."""
        from partialbayes.plots.suite import speed_plot

        return speed_plot(self.table)


def run(
    cases: Iterable[str | Case] | None = None,
    *,
    draws: int = DEFAULT_DRAWS,
    chains: int = 4,
    seed: int | None = None,
    sampler: str = "blackjax",
    false_alarm: float = 0.005,
    cores: int | None = None,
    progress: bool = True,
) -> Suite:
    """Sample the built-in cases, or those given, and judge each against its exact answer.

    ``sampler="all"`` runs every installed NUTS. ``false_alarm`` is shared equally among all the
    fits, so it bounds how often the whole suite fails when every sampler is right.
    """
    cases = [cases] if isinstance(cases, str) else CASES if cases is None else cases
    chosen = [c if isinstance(c, Case) else CASES[as_choice("case", c, CASES)] for c in cases]
    false_alarm = as_false_alarm(false_alarm)

    from partialbayes import engine

    as_choice("sampler", sampler, [*engine.SAMPLERS, "all"])
    samplers = engine.installed_samplers() if sampler == "all" else [sampler]
    settings = engine.Settings.checked(
        draws=draws, chains=chains, seed=seed, sampler=samplers[0], cores=cores, progress=progress
    )
    work = [(c, s) for c in chosen for s in samplers if c.any_sampler or s == "blackjax"]
    if not work:
        raise ValueError(f"sampler {sampler!r} can run none of these cases")
    outcomes = []
    with progress_bar(len(work), "Cases", unit="fits", show=progress and len(work) > 1) as bar:
        for case, name in work:
            own_seed = spawn_seed(settings.seed, zlib.crc32(f"{case.name} {name}".encode()))
            own = replace(settings, sampler=name, seed=own_seed, progress=progress and bar.disable)
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=SamplingWarning):
                check = case.judge(own, false_alarm / len(work))  # its verdict covers bad fits
            outcomes.append(Outcome(case, name, check, time.perf_counter() - began))
            bar.update()
    return Suite(outcomes, settings, false_alarm)
