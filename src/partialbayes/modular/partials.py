"""Partially Bayes inference: Bayes for the nuisance, maximum likelihood for the targets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.core.inputs import as_level
from partialbayes.core.results import Result
from partialbayes.engine import Settings
from partialbayes.modular.maxima import maximise
from partialbayes.modular.split import Names, Roles, Split
from partialbayes.modular.stages import Stages
from partialbayes.modular.summaries import shown_names, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Partial(Result):
    """Partially Bayes estimates, by variable.

    Attributes
    ----------
    table : DataFrame
        ``estimate`` is the mean of the conditional maxima and ``mcse`` its Monte Carlo error.
        ``se`` squared is the sum of two squares: ``nuisance_sd``, the spread of the maxima, and
        ``conditional_se``, from the mean inverse information. ``lower`` and ``upper`` are
        quantiles of the draws. The nuisance's rows hold its posterior from the trusted data.
    trace : DataTree
        ``posterior`` holds draws that carry both parts, and ``maxima`` the maxima alone.
    """

    table: pd.DataFrame
    trace: xr.DataTree
    targets: tuple[str, ...]
    level: float

    def headline(self) -> str:
        attrs = self.trace.posterior.attrs
        return (
            f"Partially Bayes estimates: {attrs['nuisance']} learnt from {attrs['trusted']} alone, "
            f"and no prior on {', '.join(self.targets)}"
        )

    def notes(self) -> list[str]:
        problems = self.trace.posterior.attrs["problems"]
        return [
            f"lower and upper bound a {100 * self.level:g}% interval. se combines nuisance_sd, the "
            "spread that the nuisance causes, with conditional_se, left if it were known.",
            *[f"These draws should not be trusted: {problems}."] * bool(problems),
        ]

    def plot(self, *, most: int = 6) -> Figure:
        """Draw each target's maxima beside its whole uncertainty, for the first ``most``."""
        from partialbayes.plots.modular import partial_plot

        return partial_plot(self, most=most)


def partial(
    model: Any,
    *,
    nuisance: Names,
    trusted: Names,
    potentials: Roles | None = None,
    level: float = 0.95,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> Partial:
    """Be Bayesian about the nuisance, and use no prior for the other unknowns, the targets.

    At each draw of the nuisance given the trusted data, the remaining likelihood is maximised over
    the targets. Their priors set only their ranges. If a maximum is missing at any draw, the
    average of the maxima does not exist, and a ``ValueError`` counts and explains the failures.

    Parameters
    ----------
    potentials : "prior" or "likelihood", for every Potential outside ``trusted``
    level : the probability of the table's intervals

    The others are as for ``cut``.
    """
    settings = Settings.checked(
        draws=draws,
        tune=tune,
        chains=chains,
        seed=seed,
        target_accept=target_accept,
        cores=cores,
        progress=progress,
    )
    level = as_level(level)
    split = Split.of(model, nuisance, trusted, potentials)
    split.likelihood()  # refuse before sampling
    return partial_from(Stages.begin(split, settings), level)


def partial_from(stages: Stages, level: float) -> Partial:
    """Complete partial inference, given stage one."""
    density = stages.inner_density(stages.split.likelihood(), jacobian=False)
    maxima, variances, draws = maximise(stages, density)
    trace = stages.trace(draws, {}, [], inner_failures=0)
    posterior = trace.posterior.to_dataset()
    maxima = stages.by_chain(stages.outer | maxima)
    maxima = posterior.copy(data={name: maxima[str(name)] for name in posterior}).drop_attrs()
    trace["maxima"] = maxima

    names = shown_names(stages.split, posterior)
    table, bounds = summarise(maxima[names], level), ["lower", "upper"]
    table[bounds] = summarise(posterior[names], level)[bounds]
    within = [variances.get(name, np.zeros(posterior[name].shape[2:])).ravel() for name in names]
    table["nuisance_sd"] = table["se"]
    table["conditional_se"] = np.sqrt(np.concatenate(within))
    table["se"] = np.hypot(table["nuisance_sd"], table["conditional_se"])
    return Partial(table, trace, stages.split.targets, level)
