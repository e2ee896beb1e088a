"""``calibrate``: simulation-based calibration (Talts et al. 2018), with a verdict."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from partialbayes.core.inputs import Array, as_false_alarm, as_integer, as_level
from partialbayes.core.results import Result, Verdict
from partialbayes.studies import replicates as shared
from partialbayes.studies.runs import require_client, run_job
from partialbayes.studies.store import open_store
from partialbayes.studies.uniformity import BINS, TESTS, Tally

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARM = 0.005

_FEWEST = 100  # ranked replicates for a pass
_MOST_LOST = 0.05
_POWER = 0.95
_SHOWN_ROWS, _SHOWN_REASONS = 16, 6


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """A verdict on a model and its sampler together.

    Attributes
    ----------
    verdict : "pass", "fail" or "inconclusive"
    table : DataFrame
        A row for each ranked quantity. ``shift`` is how far the posterior sits above the truth and
        ``spread`` is how widely the truth scatters about it, both in posterior sds: ideally 0 and
        1. ``coverage`` is that of the central ``level`` interval. ``p_value`` is corrected for all
        the tests made, and a row has ``failed`` if it is below ``false_alarm``.
    reasons : list of str
        What is off, or why there is no verdict. Empty on a pass.
    counts : dict
        How many replicates were "ok", "unconverged" and "failed". Only the first are ranked.
    failures : DataFrame
        The others, with their seeds.
    """

    tally: Tally
    labels: dict[str, list[str]]
    counts: dict[str, int]
    failures: pd.DataFrame
    seed: int
    false_alarm: float
    remarks: list[str]
    _replay: Callable[[int], xr.DataTree]

    @cached_property
    def budget(self) -> Array:
        """Each row's chance of a false alarm in one test. Variables share alike, whatever size."""
        sizes = [len(labels) for labels in self.labels.values()]
        return self.false_alarm / (len(TESTS) * len(sizes) * np.repeat(sizes, sizes))

    @cached_property
    def _p_values(self) -> Array:
        if self.tally.count < 2:
            return np.full((len(self.budget), len(TESTS)), np.nan)
        return self.tally.p_values() * (self.false_alarm / self.budget)[:, None]

    @cached_property
    def table(self) -> pd.DataFrame:
        tally, p_value = self.tally, np.minimum(self._p_values.min(axis=1), 1)
        with np.errstate(all="ignore"):
            columns = {
                "shift": tally.shift,
                "spread": tally.spread,
                "coverage": tally.covered / tally.count,
                "p_value": p_value,
                "failed": p_value < self.false_alarm,
            }
        names = [label for labels in self.labels.values() for label in labels]
        return pd.DataFrame(columns, index=pd.Index(names, name="quantity"))

    @cached_property
    def histogram(self) -> xr.DataArray:
        """The number of replicates in each of 200 equal bins of the truth's fractional rank."""
        coords = {"quantity": list(self.table.index), "rank": (np.arange(BINS) + 0.5) / BINS}
        return xr.DataArray(self.tally.histogram, coords, name="replicates")

    @property
    def verdict(self) -> Verdict:
        if self.table.failed.any():
            return "fail"
        return "inconclusive" if self.reasons else "pass"

    @cached_property
    def reasons(self) -> list[str]:
        failed = np.flatnonzero(self.table.failed)
        if failed.size:
            worst = failed[np.argsort(self.table.p_value.to_numpy()[failed], kind="stable")]
            return [self._fault(row) for row in worst[:_SHOWN_REASONS]]
        total, ranked = sum(self.counts.values()), self.tally.count
        if total - ranked > _MOST_LOST * total:
            return [
                f"only {ranked:,} of {total:,} replicates could be ranked, and a pass needs "
                f"{1 - _MOST_LOST:.0%}: raise draws, reparameterise, or narrow the prior"
            ]
        if ranked < _FEWEST:
            return [f"{ranked} replicates are too few to show a fault: a pass needs {_FEWEST}"]
        return []

    def _fault(self, index: int) -> str:
        row, failed = self.table.iloc[index], self._p_values[index] < self.false_alarm
        faults = []
        if failed[TESTS.index("shift")]:
            side = "high" if row["shift"] > 0 else "low"
            faults.append(f"sits {abs(row['shift']):.2g} sd too {side}")
        if failed[TESTS.index("spread")]:
            faults.append(f"is too {'narrow' if row['spread'] > 1 else 'wide'}")
        return (
            f"the posterior of {row.name} {' and '.join(faults) or 'has the wrong shape'}; its "
            f"{100 * self.tally.level:g}% intervals hold the truth {row.coverage:.1%} of the time"
        )

    def headline(self) -> str:
        if self.reasons:
            return f"{self.verdict}: {self.reasons[0]}"
        return (
            f"pass: the ranks of {len(self.table):,} quantities are uniform over "
            f"{self.tally.count:,} simulated data sets"
        )

    def notes(self) -> list[str]:
        notes = [f"Also, {reason}." for reason in self.reasons[1:]]
        if self.verdict == "pass":
            error = (ndtri(_POWER) - ndtri(self.budget.min() / 2)) / np.sqrt(self.tally.count)
            notes.append(
                f"A posterior off by {error:.2g} sd, or too narrow by {error / np.sqrt(2):.0%}, "
                f"would have failed about {_POWER:.0%} of the time. A right model fails at most "
                f"{100 * self.false_alarm:.2g}% of the time."
            )
        failed, unconverged = self.counts[shared.FAILED], self.counts[shared.UNCONVERGED]
        total = f"{sum(self.counts.values()):,} replicates"
        notes += shared.failure_note(failed, unconverged, total, self.failures)
        if len(self.table) > _SHOWN_ROWS:
            notes.append(f"Shown: the worst {_SHOWN_ROWS} of {len(self.table):,} rows in .table.")
        return notes + self.remarks

    def worst(self, most: int) -> Any:
        """Return the positions, in order, of the ``most`` rows that fit worst."""
        return np.sort(np.argsort(self._p_values.min(axis=1), kind="stable")[:most])

    def shown_table(self) -> pd.DataFrame:
        return self.table.iloc[self.worst(_SHOWN_ROWS)]

    def to_dict(self) -> dict[str, Any]:
        names = ("reasons", "seed", "counts", "failures")
        return super().to_dict() | {name: getattr(self, name) for name in names}

    def replay(self, seed: int) -> xr.DataTree:
        """Run one replicate again from its seed, giving its ``posterior``, data and ``truth``.

        If its simulation raised an error, that is raised again.
        """
        return self._replay(as_integer("seed", seed, at_least=0, at_most=2**53))

    def plot(self, *, most: int = 4) -> Figure:
        """Draw rank ECDF differences and interval coverage, for the ``most`` worst quantities."""
        from partialbayes.plots.studies import calibration_plot

        return calibration_plot(self, most=most)


def calibrate(
    model: Any,
    *,
    replicates: int = 1000,
    simulator: Any = None,
    quantities: Mapping[str, Callable[..., Any]] | None = None,
    level: float = 0.95,
    false_alarm: float = FALSE_ALARM,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 1,
    seed: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    chunk: int = shared.CHUNK,
) -> Calibration:
    """Fit a model to many simulated data sets, and test that the truth ranks uniformly.

    Parameters
    ----------
    model : pm.Model
        Its unknowns must be continuous. Only the shapes of its observations matter.
    simulator : pm.Model or function, optional
        What the model was meant to be; by default, the model itself. A function takes a NumPy
        generator and returns two dicts by the model's names: the true values, and the data.
    quantities : dict of functions, optional
        More to rank. Each names as arguments the parameters and data it needs. Parameters arrive
        with a first axis of draws, and so must the result.
    level : the probability of the intervals whose coverage is reported
    false_alarm : the most often that a right model may fail
    draws, tune, chains, target_accept : for each fit, as in ``sample``
    seed : the same seed gives the same result on any cores or cluster
    store : a folder that keeps finished chunks, so that the same call resumes
    client : a ``dask.distributed.Client`` to run the chunks on
    chunk : replicates in a chunk, which is the most that an interruption loses
    """
    from partialbayes.engine import Settings
    from partialbayes.engine.labels import Labels
    from partialbayes.studies.preparation import prepare
    from partialbayes.studies.trials import RANK

    replicates, chunk = shared.checked_sizes(replicates, chunk)
    level = as_level(level)
    false_alarm = as_false_alarm(false_alarm)
    require_client(client)
    folder, seed = open_store(store, seed)
    settings = Settings.checked(
        draws=as_integer("draws", draws, at_least=100),
        tune=tune,
        chains=chains,
        seed=seed,
        target_accept=target_accept,
        cores=cores,
    )
    trials, identify, remarks = prepare(model, simulator, quantities, settings, replicates, chunk)
    if folder:
        names = ("seed", "draws", "tune", "chains", "target_accept")
        sizes = {"replicates": replicates, "chunk": trials.chunk}
        options = {name: getattr(settings, name) for name in names}
        folder.claim({"kind": "calibrate", **sizes, **options}, *identify())

    tally = Tally(len(trials.elements), level)
    counts = Counter(dict.fromkeys((shared.OK, shared.UNCONVERGED, shared.FAILED), 0))
    failures = shared.Failures(("replicate", "seed", "status", "reason"))

    def consume(part: int, columns: shared.Columns) -> None:
        ranks = np.column_stack([columns[RANK + label] for label in trials.elements])
        tally.add(ranks[columns["status"] == shared.OK])
        counts.update(columns["status"])
        failures.add(columns)

    run_job(trials, consume, cores=settings.cores, progress=progress, store=folder, client=client)
    replay = partial(trials.replay, labels=Labels.of(model))
    return Calibration(
        tally, trials.labels, dict(counts), failures.table(), seed, false_alarm, remarks, replay
    )
