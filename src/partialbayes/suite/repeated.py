"""Meng's exact MSE curve and its break-even, recovered from NUTS fits to simulated pairs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import chndtr, ndtri

import partialbayes as pb
from partialbayes.core.results import Result, Verdict
from partialbayes.datasets import Dataset
from partialbayes.families import BivariateNormal
from partialbayes.suite.case import Case

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Settings
    from partialbayes.studies import Study

FAMILY, N = BivariateNormal(rho=0.8, tau=0.3), 10
ALPHAS, REPLICATES, DRAWS = (0.0, 0.5, 1.0), 300, 500
BREAK_EVEN = math.sqrt(2 * FAMILY.tau**2 + 1 / N)

_WEIGHT = N / (N + FAMILY.tau**-2)
_VARIANCE = (1 - (1 - _WEIGHT**2) * FAMILY.rho**2) / N
_MOST_LOST = 0.1
_SKEW_ALLOWANCE = 10  # the break-even's z has heavier tails than a normal: five times, at 4 sds


def exact_mse(alpha: Any) -> Any:
    """Return the partially Bayes estimate's MSE at a true ``alpha``."""
    return _VARIANCE + ((1 - _WEIGHT) * FAMILY.rho * np.asarray(alpha)) ** 2


@dataclass(frozen=True, repr=False, eq=False)
class Recovery(Result):
    """A study of the estimators "partial" and "mle", judged against the exact curve."""

    study: Study
    false_alarm: float

    @cached_property
    def table(self) -> pd.DataFrame:
        curve = self.study.curves.sel(estimator="partial")
        alphas, count = curve.alpha.values, self.study.replicates - curve.failed.values
        exact, mse = exact_mse(alphas), curve.mse.values
        # The errors are normal, so the sum of their squares is a noncentral chi-square.
        z = ndtri(chndtr(count * mse / _VARIANCE, count, count * (exact / _VARIANCE - 1)))
        crossings = self.study.break_even("partial", "mle").to_numpy()
        place, mcse = crossings[0] if len(crossings) else (math.inf, math.nan)
        shares = np.r_[np.ones(len(alphas)), 1 / _SKEW_ALLOWANCE] / (len(alphas) + 1)
        columns = {
            "exact": np.r_[exact, BREAK_EVEN],
            "estimate": np.r_[mse, place],
            "mcse": np.r_[curve.mse_mcse, mcse],
            "z": np.r_[z, (place - BREAK_EVEN) / mcse],
            "limit": -ndtri(self.false_alarm * shares / 2),
        }
        names = [*(f"MSE at alpha = {alpha:g}" for alpha in alphas), "break-even alpha"]
        return pd.DataFrame(columns, pd.Index(names, name="quantity"))

    @property
    def _wrong(self) -> list[str]:
        return list(self.table.index[~(self.table.z.abs() <= self.table.limit)])

    @property
    def _fits(self) -> int:
        return self.study.replicates * self.study.curves.sizes["alpha"]

    @property
    def verdict(self) -> Verdict:
        if self._wrong:
            return "fail"
        return "inconclusive" if len(self.study.failures) > _MOST_LOST * self._fits else "pass"

    def headline(self) -> str:
        said = {
            "pass": f"{self._fits:,} fits recover the exact MSE curve and its break-even",
            "fail": f"the fits miss the exact {', '.join(self._wrong)}",
            "inconclusive": f"too many of the {self._fits:,} fits did not converge",
        }
        return f"{self.verdict}: {said[self.verdict]}"

    def notes(self) -> list[str]:
        return [
            "Up to the break-even, the prior on alpha lowers the MSE of the estimate of beta below "
            "that of the mean of z. The same simulated noise is used at every alpha.",
            *self.study.notes(),
        ]

    def plot(self) -> Figure:
        from partialbayes.plots.studies import recovery_plot

        exact = {"partial": exact_mse, "mle": lambda alpha: np.full_like(alpha, 1 / N)}
        return recovery_plot(self.study, exact, BREAK_EVEN)


def recover(model: Any, settings: Settings, false_alarm: float) -> Recovery:
    """Judge the posterior mean of ``beta`` under ``model``, which should be ``FAMILY``'s."""
    found = pb.study(
        FAMILY,
        {"partial": pb.studies.Nuts(model, draws=DRAWS), "mle": lambda pairs: pairs[:, 1].mean()},
        truth={"alpha": ALPHAS, "beta": 0.0},
        n=N,
        target="beta",
        replicates=REPLICATES,
        seed=settings.seed,
        cores=settings.cores,
        progress=settings.progress,
        chunk=REPLICATES,
    )
    return Recovery(found, false_alarm)


CASES = [
    Case(
        name="meng-mse",
        title="Meng, partial: the exact MSE curve and its break-even, from NUTS fits alone",
        statement=f"{FAMILY.statement()}\nEach data set's estimate of beta is the mean of {DRAWS} "
        "draws.\nIt beats the mean of z while |alpha| < sqrt(2 tau^2 + 1/n).",
        data=Dataset(f"{REPLICATES} sets of {N} pairs at each true alpha", "simulated", {}),
        judge=lambda *options: recover(FAMILY.model(np.zeros((N, 2))), *options),
        any_sampler=False,
    )
]
