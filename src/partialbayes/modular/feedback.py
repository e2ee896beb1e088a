"""Partial, cut and full inference side by side, and how far untrusted data pull the nuisance."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.core.inputs import Array, as_level
from partialbayes.core.results import Result, Verdict
from partialbayes.core.traces import scalar_draws
from partialbayes.engine import Settings
from partialbayes.engine.labels import Labels
from partialbayes.engine.parts import owners, part_of
from partialbayes.engine.sampling import attributes, fit_one
from partialbayes.engine.scouts import scattered
from partialbayes.modular.cuts import cut_from
from partialbayes.modular.partials import partial_from
from partialbayes.modular.split import Names, Roles, Split
from partialbayes.modular.stages import Stages
from partialbayes.modular.summaries import shown_names, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LONGER = 4  # the full posterior's draws are cheaper than the cut's, and more correlated
_DRAWS_PER_VALUE = 20  # that a covariance needs before it is inverted


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Result):
    """One model's answers under three ways of treating its untrusted data.

    Attributes
    ----------
    table : DataFrame
        By variable and method; ``se`` is the posterior sd for "cut" and "full".
    pull : DataFrame
        For each nuisance value, its mean and sd from the trusted data and from all the data.
        ``pull`` is the move in the mean over the trusted sd, and ``mcse`` that ratio's error.
    distance : float
        The whole nuisance's move: its Mahalanobis length on the unconstrained scale, over the root
        of its dimension. NaN with under 20 draws for each value.
    traces : dict
        The draws, by method. "partial" is absent if the likelihood has no maximum.
    """

    table: pd.DataFrame
    pull: pd.DataFrame
    distance: float
    traces: dict[str, xr.DataTree]
    targets: tuple[str, ...]
    level: float
    remarks: list[str]

    @property
    def verdict(self) -> Verdict:
        """Whether all the fits converged. It says nothing about the pull."""
        troubled = any(trace.posterior.attrs["problems"] for trace in self.traces.values())
        return "inconclusive" if troubled else "pass"

    def headline(self) -> str:
        name = self.pull["pull"].fillna(0).abs().idxmax()
        return (
            f"The untrusted data pull {name} by {self.pull['pull'][name]:+.2f} sds from where the "
            f"trusted data put it{', the most of any nuisance value' * (len(self.pull) > 1)}"
        )

    def shown_table(self) -> pd.DataFrame:
        targets = self.traces["cut"].posterior.to_dataset()[list(self.targets)]
        return self.table.loc[list(scalar_draws(targets))]

    def further_tables(self) -> dict[str, pd.DataFrame]:
        return {"The nuisance, from the trusted data alone and in the full posterior": self.pull}

    def notes(self) -> list[str]:
        joint = f"Jointly, the nuisance moves by {self.distance:.2f} sds per dimension. "
        return [
            "partial and cut learn the nuisance from the trusted data alone, and full from all the "
            f"data. partial ignores the targets' priors. Intervals are {100 * self.level:g}%.",
            joint
            * (len(self.pull) > 1 and math.isfinite(self.distance))
            + "Over data that the whole model generates, a pull's root mean square is at most 1: "
            "one far above that shows that the model's two parts conflict.",
            *self.remarks,
        ]

    def to_dict(self) -> dict[str, Any]:
        attrs = self.traces["cut"].posterior.attrs
        fit = {"seed": int(attrs["seed"]), "inner_failures": attrs["inner_failures"]}
        return super().to_dict() | {"pull": self.pull, "distance": self.distance, **fit}

    def plot(self, *, most: int = 6) -> Figure:
        """Draw the first ``most`` targets under each method, and the pull on the nuisance."""
        from partialbayes.plots.modular import side_by_side_plot

        return side_by_side_plot(self, most=most)


def side_by_side(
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
) -> SideBySide:
    """Run ``partial``, ``cut`` and the full posterior, and measure what the cut keeps out.

    The arguments are those of ``partial``. It and the cut share one stage one, and equal separate
    calls with the same seed. The full posterior gets four times the ``draws``.
    Where ``partial`` would refuse, a note gives its reason.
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
    stages = Stages.begin(split, settings)
    cut, inner = cut_from(stages)
    traces, tables, remarks = {}, {}, []
    try:
        found = partial_from(stages, level)
        traces["partial"], tables["partial"] = found.trace, found.table
    except ValueError as error:
        remarks.append(f"There is no partial answer: {error}.")
    full, positions = _full(stages, inner)
    for method, trace in {"cut": cut, "full": full}.items():
        posterior = trace.posterior.to_dataset()
        traces[method] = trace
        tables[method] = summarise(posterior[shown_names(split, posterior)], level)
        if problems := posterior.attrs["problems"]:
            remarks.append(f"The {method} draws should not be trusted: {problems}.")

    rows = pd.MultiIndex.from_product([tables["cut"].index, tables], names=["variable", "method"])
    table = pd.concat(tables, join="inner").swaplevel().reindex(rows)
    others = list(scalar_draws(posterior[list(split.nuisance)]))
    alone, joint = (tables[method].loc[others] for method in ("cut", "full"))
    distance = _distance(stages.positions, positions)
    return SideBySide(table, _pull(alone, joint), distance, traces, split.targets, level, remarks)


def _full(stages: Stages, inner: Array) -> tuple[xr.DataTree, Array]:
    """Sample the whole model; return its trace, and the nuisance's unconstrained draws.

    Parts that conflict often give it several modes, so the cut's draws join the search for them.
    """
    model, began = stages.split.model, time.perf_counter()
    settings = replace(stages.settings, draws=_LONGER * stages.settings.draws)
    density = part_of(model)
    scouts = np.tile(scattered(density, stages.seed(6)), (1, 2, 1))
    chosen = np.isin(owners(density), stages.split.nuisance)
    rows = np.linspace(0, stages.count - 1, scouts.shape[1] // 2).astype(int)
    scouts[0, : len(rows)][:, chosen] = stages.positions[rows]
    scouts[0, : len(rows)][:, ~chosen] = inner[rows]
    fits = fit_one(model, density, replace(settings, seed=stages.seed(4)), scouts=scouts)
    found = fits.health.problems(settings.chains, settings.draws)
    problems = "; ".join(f"in the full posterior, {problem}" for problem in found)
    draws, stats = density.constrain(fits.positions[0]), {n: v[0] for n, v in fits.stats.items()}
    trace = Labels.of(model).trace(draws, stats, attributes(settings, fits.health, began, problems))
    return trace, fits.positions.reshape(-1, density.size)[:, chosen]


def _pull(alone: pd.DataFrame, joint: pd.DataFrame) -> pd.DataFrame:
    table = {
        "trusted": alone["estimate"],
        "trusted_sd": alone["se"],
        "full": joint["estimate"],
        "full_sd": joint["se"],
        "pull": (pull := (joint["estimate"] - alone["estimate"]) / alone["se"]),
        # The sd's own error, as for normal draws, matters once the pull is large.
        "mcse": np.hypot(alone["mcse"] * np.sqrt(1 + pull**2 / 2), joint["mcse"]) / alone["se"],
    }
    return pd.DataFrame(table)


def _distance(alone: Array, joint: Array) -> float:
    count, size = alone.shape
    spread = alone.std(axis=0)
    if count < _DRAWS_PER_VALUE * size or not (spread > 0).all():
        return math.nan
    move = (joint.mean(axis=0) - alone.mean(axis=0)) / spread
    correlation = np.atleast_2d(np.corrcoef(alone.T))
    return math.sqrt(move @ np.linalg.lstsq(correlation, move)[0] / size)
