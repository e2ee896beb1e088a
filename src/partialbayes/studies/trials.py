"""Calibration's replicates: simulate a truth and its data, fit them, and rank the truth."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from partialbayes.core.diagnostics import ess_bulk
from partialbayes.core.inputs import Array, as_array
from partialbayes.core.traces import build_dataset
from partialbayes.engine import Density, Fits, Settings, fit_chunks, splitmix
from partialbayes.engine.labels import Labels
from partialbayes.studies.ranks import fractional_ranks, strides
from partialbayes.studies.refits import fit_outcomes, refit
from partialbayes.studies.replicates import FAILED, OK, Columns, describe_error, replicate_seeds
from partialbayes.studies.runs import Report

type Values = dict[str, Any]
type Simulator = Callable[[np.random.Generator], tuple[Values, Values]]

RANK = "rank:"  # starts the name of each quantity's column

_TIE_STREAM = 2**53  # added to a replicate's seed, it is no replicate's seed


class Simulated(NamedTuple):
    parameters: Values
    data: Values


@dataclass(frozen=True)
class Source:
    """A simulator's checked output: the arrays that ``example`` has, in the same shapes."""

    simulator: Simulator
    example: Simulated

    def __call__(self, seed: int) -> Simulated:
        truth, data = self.simulator(np.random.default_rng(seed))
        found = truth | data
        return Simulated(
            *({n: _like(n, found[n], old) for n, old in group.items()} for group in self.example)
        )


def _like(name: str, value: Any, example: Any) -> Array:
    array = as_array(f"the simulated {name}", value)
    if array.shape != np.shape(example):
        raise ValueError(f"the simulated {name} has shape {array.shape}, not {np.shape(example)}")
    return np.array(value) if np.asarray(value).dtype.kind in "iu" else array.copy()


def stacked(rows: list[Values]) -> Values:
    """Join dicts of arrays along a new first axis."""
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@dataclass(frozen=True)
class Trials:
    """A job whose rows hold each replicate's outcome and fractional ranks; see ``prepare``."""

    source: Source
    density: Density
    feeds: dict[str, str]
    ranked: tuple[str, ...]
    quantities: dict[str, Callable[[Values, Values], Array]]
    labels: dict[str, list[str]]
    settings: Settings
    rows: int
    chunk: int

    @property
    def parts(self) -> int:
        return -(-self.rows // self.chunk)

    @functools.cached_property
    def elements(self) -> list[str]:
        """The labels of all the scalars that are ranked."""
        return [label for labels in self.labels.values() for label in labels]

    def run(self, part: int, cores: int | None, report: Report) -> Columns:
        first = part * self.chunk
        seeds = replicate_seeds(self.settings.seed, first, min(self.chunk, self.rows - first))
        status, reasons = (np.full(len(seeds), text, object) for text in (FAILED, ""))
        ranks = np.full((len(seeds), len(self.elements)), np.nan)
        kept = np.zeros(len(seeds), np.int64)
        simulated = {}
        for row, seed in enumerate(seeds.tolist()):
            try:
                simulated[row] = self.source(seed)
            except Exception as error:
                reasons[row] = describe_error(error)
        if simulated:
            rows = np.array(list(simulated))
            truth, data = (stacked(list(group)) for group in zip(*simulated.values(), strict=True))
            settings = replace(self.settings, cores=cores or self.settings.cores)
            chunks = fit_chunks(
                self.density, self._stack(data), seeds[rows], settings, lambda _, fits: fits
            )
            for place, fits in chunks:
                here = rows[place]
                status[here], reasons[here] = fit_outcomes(fits)
                own = ({n: v[place] for n, v in group.items()} for group in (truth, data))
                ranks[here], kept[here] = self._rank(fits, seeds[here], *own)
                report(len(here))
        undefined = np.isnan(ranks).any(axis=1) & (status == OK)
        status[undefined], reasons[undefined] = FAILED, "a ranked quantity is NaN"
        return {
            "replicate": first + np.arange(len(seeds)),
            "seed": seeds,
            "status": status,
            "reason": reasons,
            "draws_kept": kept,
            **{RANK + label: row for label, row in zip(self.elements, ranks.T, strict=True)},
        }

    def _stack(self, data: Values) -> Values:
        return self.density.checked_stack({slot: data[name] for slot, name in self.feeds.items()})

    def _rank(self, fits: Fits, seeds: Any, truth: Values, data: Values) -> tuple[Array, Any]:
        count, chains, draws = fits.positions.shape[:3]
        # The truth goes through each function as one more draw, so both are rounded alike.
        points = {
            name: np.concatenate(
                [fits.draws[name].reshape(count, -1, *value.shape[1:]), value[:, None]], axis=1
            )
            for name, value in truth.items()
        }
        with np.errstate(all="ignore"):
            derived = [function(points, data) for function in self.quantities.values()]
        arrays = [*(points[name] for name in self.ranked), *derived]
        values = np.concatenate([a.reshape(count, chains * draws + 1, -1) for a in arrays], axis=2)
        sampled = values[:, :-1].reshape(count, chains, draws, -1)
        width = sum(len(self.labels[name]) for name in self.quantities)
        own_ess = ess_bulk(np.nan_to_num(np.moveaxis(sampled[..., -width:], 3, 1))).min(axis=1)
        ess = np.min([own_ess, fits.health.ess_bulk, fits.health.ess_tail], axis=0)
        stride = strides(ess, chains, draws)
        uniforms = splitmix.uniforms(seeds + _TIE_STREAM, values.shape[2])
        ranks = fractional_ranks(values[:, -1], sampled, stride, uniforms)
        ranks[np.isnan(values).any(axis=(1, 2))] = np.nan
        return ranks, chains * -(-draws // stride)

    def replay(self, seed: int, labels: Labels) -> xr.DataTree:
        """Simulate and fit one replicate again."""
        truth, data = self.source(seed)
        stack = self._stack(stacked([data]))
        group = build_dataset(truth, leading=(), dims=labels.dims, coords=labels.coords)
        return refit(self.density, stack, seed, self.settings, labels, data, truth=group)
