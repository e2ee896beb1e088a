"""``compare``: a verdict on draws, given the exact posterior."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from partialbayes.checks import reasons as words
from partialbayes.checks.scores import Variable, joint_scores, node_scores, pair_up
from partialbayes.checks.statistics import (
    MARGINAL,
    PAIRWISE,
    POWER,
    SHARES,
    TABULATED,
    Averages,
    limits,
    marginal_averages,
    pair_averages,
    tabulated_averages,
)
from partialbayes.core.inputs import Array, as_false_alarm
from partialbayes.core.results import Result, Verdict
from partialbayes.core.traces import load_trace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARM = 0.002
_STRAY_SHARE = 0.01  # of the false-alarm budget, for single draws too far out to be real
_MAX_SCORE_ERROR = 0.01  # a numerical answer rougher than this could hide the errors we look for
_FAR_SCORE = 4  # a mean score past this has been bent by clipping
_STEP = 0.05  # in scores, over which a quantile function's slope is taken
_SHARE_WEIGHT = 0.4
_SHOWN_REASONS, _SHOWN_ROWS = 8, 16


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """A verdict on draws.

    Attributes
    ----------
    verdict : "pass", "fail" or "inconclusive"
    table : DataFrame
        One row for each variable and statistic: its ``exact`` value, the draws' ``estimate``,
        ``mcse``, ``z``, the ``limit`` on z, the smallest error ``detectable`` 95 times in 100,
        ``ess``, and whether it ``failed``. For a normal, centre and spread are the mean and sd.
    reasons : list of str
        What is off, or why there is no verdict. Empty on a pass.
    scores : dict
        Each scalar element's normal scores, (chain, draw): standard normal if the draws are right.
    """

    verdict: Verdict
    table: pd.DataFrame
    reasons: list[str]
    trace: xr.DataTree
    exact: Mapping[str, Any]
    false_alarm: float
    variables: list[Variable]
    scores: dict[str, Array]
    remarks: list[str]

    @cached_property
    def moments(self) -> pd.DataFrame:
        """The draws' ordinary means and sds beside the exact ones, which need not exist."""
        columns = [
            (
                variable.constant("mean"),
                variable.draws.mean(axis=(1, 2)),
                variable.constant("std"),
                variable.draws.std(axis=(1, 2)),
            )
            for variable in self.variables
        ]
        return pd.DataFrame(
            np.hstack(columns).T,
            index=pd.Index(list(self.scores), name="variable"),
            columns=["exact", "mean", "exact_sd", "sd"],
        )

    def headline(self) -> str:
        if self.verdict != "pass":
            return f"{self.verdict}: {self.reasons[0]}"
        size = next(iter(self.scores.values())).size
        return f"pass: {size:,} draws agree with the exact posterior in {len(self.table):,} tests"

    def notes(self) -> list[str]:
        notes = [f"{reason}." for reason in self.reasons[1:]] + self.remarks
        if self.verdict == "pass":
            own = self.table.iloc[: len(MARGINAL) * len(self.scores)]
            centres, spreads = (own.xs(name, level="statistic") for name in ("centre", "spread"))
            shift = ((centres.limit + ndtri(POWER)) / np.sqrt(centres.ess)).max()
            stretch = (spreads.detectable / spreads.exact).max()
            notes.append(
                f"A mean off by {shift:.2g} sd, or an sd off by {stretch:.1%}, would have failed "
                f"{POWER:.0%} of the time. Right draws fail at most {100 * self.false_alarm:.2g}% "
                "of the time."
            )
        if len(self.table) > _SHOWN_ROWS:
            notes.append(f"Shown: {_SHOWN_ROWS} of {len(self.table):,} rows; .table has them all.")
        return notes

    def shown_table(self) -> pd.DataFrame:
        """The failures, then centres and spreads, then the rows nearest to failing."""
        table = self.table
        main = table.index.get_level_values("statistic").isin(MARGINAL[:2])
        order = np.lexsort(((table.z / table.limit).abs().fillna(0), main, table.failed))
        return table.iloc[np.sort(order[-_SHOWN_ROWS:])]

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "reasons": self.reasons, "moments": self.moments}

    def plot(self) -> Figure:
        """Draw the exact density over the draws, above the ECDF difference with its band."""
        from partialbayes.plots.checks import comparison_plot

        return comparison_plot(self)


def compare(
    trace: Any, exact: Mapping[str, Any], *, false_alarm: float = FALSE_ALARM
) -> Comparison:
    """Judge draws from any sampler against the exact posterior.

    Parameters
    ----------
    trace : DataTree, Dataset, path of a netCDF file, or dict of (chain, draw, ...) arrays
    exact : a family's posterior, or a dict from names to SciPy distributions
        The dependence between variables is judged too if it has ``uniforms``, as a family's does.
    false_alarm : float
        The most often that right draws may fail, over all the tests together.

    Returns
    -------
    Comparison
        Its verdict is "inconclusive" if the chains are too short, stuck, poorly mixed or often
        divergent, unless they are wrong beyond doubt.
    """
    false_alarm = as_false_alarm(false_alarm)
    trace = load_trace(trace)
    posterior = trace["posterior"].to_dataset()
    variables = pair_up(posterior, exact)
    invalid = [reason for variable in variables for reason in words.invalid_draws(variable)]
    blocks = [variable.scores() for variable in variables]
    labels = [label for variable in variables for label in variable.labels]
    scores = dict(zip(labels, (row for block in blocks for row in block), strict=True))
    joint = {} if invalid else joint_scores(posterior, exact, variables)
    rules = [] if invalid else node_scores(exact, variables)
    rows, averages = _measure(labels, blocks, joint, rules)

    chains, length = blocks[0].shape[1:]
    doubts = words.too_short(chains, length)
    doubts += [reason for variable in variables for reason in words.broken_chains(variable)]
    doubts = doubts or _mixing(rows, averages)
    score_error = getattr(exact, "score_error", 0.0)
    table = _judge(rows, averages, len(labels), false_alarm, score_error, trusted=not doubts)
    _restore_units(table, variables)
    frame = pd.DataFrame(table, _index(rows), copy=False)

    chance = min(1e-12, _STRAY_SHARE * false_alarm / (2 * len(labels) * chains * length))
    strays = [
        words.stray_draws(v, block, chance) for v, block in zip(variables, blocks, strict=True)
    ]
    failures = invalid or _failures(frame, variables, strays)
    divergent, remarks = words.divergences(trace)
    doubts += divergent
    if not score_error <= _MAX_SCORE_ERROR:
        doubts.append(f"the exact answer is itself uncertain, by {score_error:.2g} sd")
    if len(labels) > 1 and not (invalid or joint or rules):
        remarks.append("Only the marginals were judged, not the dependence between them.")
    verdict: Verdict = "fail" if failures else "inconclusive" if doubts else "pass"
    reasons = _first_few(failures) + _first_few(list(dict.fromkeys(doubts)))
    return Comparison(
        verdict, frame, reasons, trace, exact, false_alarm, variables, scores, remarks
    )


def _measure(
    labels: list[str],
    blocks: list[Array],
    joint: dict[str, Array],
    rules: list[tuple[Array, Array]],
) -> tuple[list[tuple[str, str]], Averages]:
    """Return the table's row labels and their statistics: marginals first, then the joint."""
    rows = [(label, statistic) for label in labels for statistic in MARGINAL]
    parts = [marginal_averages(block) for block in blocks]
    coordinates = list(joint)
    for index, label in enumerate(coordinates[1:], start=1):
        given = coordinates[0] if index == 1 else "all earlier"
        rows += [(f"{label} given {given}", statistic) for statistic in MARGINAL[:2]]
    if len(joint) > 1:
        parts.append(marginal_averages(list(joint.values())[1:], shares=False))
    names, pairs = PAIRWISE, pair_averages(coordinates, list(joint.values()))
    if rules:
        names, pairs = TABULATED, tabulated_averages(labels, np.concatenate(blocks), rules)
    for batch, averages in pairs:
        rows += [(f"{second} with {first}", name) for first, second in batch for name in names]
        parts.append(averages)
    return rows, Averages.join(parts)


def _index(rows: list[tuple[str, str]]) -> pd.MultiIndex:
    """As ``MultiIndex.from_tuples``, which would take a tenth of the comparison's time."""
    levels: tuple[dict[str, int], ...] = ({}, {})
    codes = [[seen.setdefault(row[i], len(seen)) for row in rows] for i, seen in enumerate(levels)]
    names = ["variable", "statistic"]
    return pd.MultiIndex(
        [list(seen) for seen in levels], codes, names=names, verify_integrity=False
    )


def _mixing(rows: list[tuple[str, str]], averages: Averages) -> list[str]:
    centres = np.flatnonzero([statistic == "centre" for _, statistic in rows])
    ess = np.minimum(averages.ess[centres], averages.ess[centres + 1])
    r_hat = np.maximum(averages.r_hat[centres], averages.r_hat[centres + 1])
    return list(words.poor_mixing([rows[index][0] for index in centres], ess, r_hat))


def _judge(
    rows: list[tuple[str, str]],
    averages: Averages,
    elements: int,
    false_alarm: float,
    score_error: float,
    *,
    trusted: bool,
) -> dict[str, Any]:
    """Return the table's columns, on the scale of the scores."""
    statistic = np.array([name for _, name in rows])
    spread = statistic == "spread"
    main = (spread | (statistic == "centre")) & (np.arange(len(rows)) < elements * len(MARGINAL))
    budget = (1 - _STRAY_SHARE) * false_alarm
    if trusted:
        limit = limits(averages.degrees, main, budget)
    else:  # any MCSE may be far too small: allow the worst one's noise, and as much again
        worst = averages.degrees[main].min()
        limit = 2 * limits(np.minimum(averages.degrees, worst), main, budget)
    limit += (2 * score_error + averages.slack) * np.sqrt(averages.ess)
    error, mcse = averages.error, averages.mcse
    z, detectable = error / mcse, (limit + ndtri(POWER)) * mcse

    exact = np.array([SHARES.get(name, 0.0) for _, name in rows]) + spread
    ratio = np.sqrt(np.maximum(1 + error, 0))  # spreads were measured as variances
    return {
        "exact": exact,
        "estimate": np.where(spread, ratio, exact + error),
        "mcse": np.where(spread, mcse / (1 + ratio), mcse),
        "z": z,
        "limit": limit,
        "detectable": np.where(spread, 1 - np.sqrt(np.maximum(1 - detectable, 0)), detectable),
        "ess": averages.ess,
        "failed": np.abs(z) > limit,
    }


def _restore_units(table: dict[str, Any], variables: list[Variable]) -> None:
    """Turn the marginal centres and spreads from scores into the variables' own units."""
    start = 0
    for variable in variables:
        centres = start + len(MARGINAL) * np.arange(len(variable.labels))
        spreads, start = centres + 1, centres[-1] + len(MARGINAL)
        median, width = variable.landmarks
        score = np.clip(np.nan_to_num(table["estimate"][centres]), -_FAR_SCORE, _FAR_SCORE)
        low, centre, high = variable.evaluate("ppf", ndtr(np.add.outer([-_STEP, 0, _STEP], score)))
        slope = (high - low) / (2 * _STEP)
        if variable.discrete:  # its quantiles move in jumps
            slope, centre = width, median + width * score
        for column in ("mcse", "detectable"):
            table[column][centres] *= slope
        for column in ("exact", "estimate", "mcse", "detectable"):
            table[column][spreads] *= width
        table["exact"][centres] = median
        table["estimate"][centres] = centre
        for index in np.flatnonzero((np.abs(score) == _FAR_SCORE) | np.isnan(table["z"][centres])):
            with np.errstate(invalid="ignore"):
                low, middle, high = np.quantile(variable.draws[index], ndtr([-1, 0, 1]))
            table["estimate"][[centres[index], spreads[index]]] = middle, (high - low) / 2


def _failures(
    table: pd.DataFrame, variables: list[Variable], strays: list[dict[str, str]]
) -> list[str]:
    """Describe the failures, leaving out those that follow from a plainer one."""
    stray = {label: reason for found in strays for label, reason in found.items()}
    if not stray and not table.failed.to_numpy().any():
        return []
    places = {label: (v, index) for v in variables for index, label in enumerate(v.labels)}
    # Draws wholly outside the posterior have equal scores, hence no z, but their centre says most.
    lost = table.index.isin([(label, "centre") for label in stray]) & table.z.isna()
    failed = table[table.failed | lost]
    # A share leads only if it is a missed tail, or far more telling than the mean and sd.
    missed = (failed.exact < 0.5) & (failed.z < 0)
    shares = failed.index.get_level_values("statistic").isin(SHARES)
    weights = np.where(shares & ~missed, _SHARE_WEIGHT, 1)
    rows = list(failed.iloc[np.argsort(-weights * failed.z.abs().fillna(np.inf))].itertuples())
    found, explained = [], set()
    for row in rows:
        label, statistic = row.Index
        if label in places and not (statistic in SHARES and label in explained):
            found.append(words.marginal_error(row, *places[label]))
            explained.add(label)
    found += [reason for label, reason in stray.items() if label not in explained]
    return found or [words.joint_error(row) for row in rows]


def _first_few(reasons: list[str]) -> list[str]:
    extra = len(reasons) - _SHOWN_REASONS
    return reasons if extra <= 1 else [*reasons[:_SHOWN_REASONS], f"and {extra:,} more like these"]
