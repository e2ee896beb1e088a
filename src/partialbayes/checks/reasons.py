"""Saying in words what is wrong with draws, or why they cannot be judged."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr

from partialbayes.checks.scores import MAX_SCORE, Variable
from partialbayes.checks.statistics import SHARES, TABULATED
from partialbayes.core.diagnostics import r_hat_limit
from partialbayes.core.inputs import Array
from partialbayes.core.results import format_number

MIN_ESS = 400
_MIN_DRAWS, _MIN_LENGTH = 1000, 100
_MAX_DIVERGENT = 0.001  # share of draws; rarer ones hide less mass than the tails' test resolves
_REGIONS = {
    "below 1%": "below the exact 1% point",
    "below median": "below the exact median",
    "middle half": "between the exact quartiles",
    "above 99%": "above the exact 99% point",
}


def invalid_draws(variable: Variable) -> Iterator[str]:
    """Name the elements that have draws no sampler of this posterior could give."""
    low, high = variable.support
    values = variable.values.reshape(-1, len(variable.labels))
    for bad, words in (
        (~np.isfinite(values), "are NaN or infinite"),
        ((values < low) | (values > high), "lie outside the exact posterior's support"),
        (variable.discrete and (values != np.floor(values)), "are not whole numbers"),
    ):
        if np.any(bad):
            counts = np.sum(bad, axis=0)
            for index in np.flatnonzero(counts):
                yield f"{variable.labels[index]}: {counts[index]:,} of the draws {words}"


def stray_draws(variable: Variable, scores: Array, chance: float) -> dict[str, str]:
    """Name the elements with a draw in a tail that holds less probability than ``chance``."""
    furthest = np.maximum(scores.max(axis=(1, 2)), -scores.min(axis=(1, 2)))
    found = {}
    for index in np.flatnonzero((ndtr(-furthest) < chance) | (furthest == MAX_SCORE)):
        value = variable.draws[index].flat[np.abs(scores[index]).argmax()]
        shown = format_number(value, variable.landmarks[1][index])
        label = variable.labels[index]
        found[label] = f"{label}: a draw of {shown} lies where the exact posterior has no mass"
    return found


def broken_chains(variable: Variable) -> Iterator[str]:
    """Find chains that stand still for a quarter of their length, or that copy each other."""
    chains, length = variable.values.shape[:2]
    if variable.discrete or length < _MIN_LENGTH:
        return
    quarters = variable.values[:, : length - length % 4].reshape(4 * chains, length // 4, -1)
    stuck = (quarters == quarters[:, :1]).all(axis=1)
    for index in np.flatnonzero(stuck.any(axis=0)):
        what = "every chain" if stuck[:, index].all() else f"chain {stuck[:, index].argmax() // 4}"
        yield f"{variable.labels[index]}: {what} is stuck at one value"
    ends = variable.values[:, -_MIN_LENGTH:].reshape(chains, -1)
    if not stuck.any() and len({end.tobytes() for end in ends}) < chains:
        yield "some chains are copies of each other: give each its own seed"


def too_short(chains: int, length: int) -> list[str]:
    if length >= _MIN_LENGTH and chains * length >= _MIN_DRAWS:
        return []
    return [
        f"too few draws ({chains:,} x {length:,}): a verdict needs {_MIN_DRAWS:,} in all, and "
        f"{_MIN_LENGTH} in each chain"
    ]


def poor_mixing(labels: list[str], ess: Array, r_hat: Array) -> Iterator[str]:
    """Name the coordinates, worst first, whose MCSE is too rough to judge by."""
    limit = r_hat_limit(len(labels))
    poor = np.flatnonzero(~((ess >= MIN_ESS) & (r_hat <= limit)))
    for index in poor[np.argsort(ess[poor])]:
        if np.isnan(ess[index]):
            yield f"{labels[index]}: mixing cannot be measured on these draws"
        else:
            yield (
                f"{labels[index]}: the chains have not mixed (ESS {ess[index]:,.0f}, R-hat "
                f"{r_hat[index]:.3f}; a verdict needs {MIN_ESS} and {limit:.4g}): take more "
                "draws, or reparameterise"
            )


def divergences(trace: xr.DataTree) -> tuple[list[str], list[str]]:
    """Return a reason to withhold a pass if divergences are common, or a remark if rare."""
    if "sample_stats" not in trace.children or "diverging" not in trace["sample_stats"].data_vars:
        return [], []
    diverging = np.asarray(trace["sample_stats"]["diverging"])
    count = np.count_nonzero(diverging)
    found = f"{count:,} of {diverging.size:,} transitions diverged"
    if count > _MAX_DIVERGENT * diverging.size:
        return [f"{found}, so a region may be missed: raise target_accept, or reparameterise"], []
    return [], [f"{found}: too few to withhold a verdict."] if count else []


def marginal_error(row: Any, variable: Variable, index: int) -> str:
    """Describe a failed row by the ordinary mean or sd, where those exist and agree with it."""
    label, statistic = row.Index
    if statistic in SHARES:
        return (
            f"{label}: {row.estimate:.2%} of draws lie {_REGIONS[statistic]}, not {row.exact:.0%}"
        )
    draws, direction = variable.draws[index], row.estimate - row.exact
    sd = variable.constant("std")[index]
    if statistic == "spread":
        half_width = np.diff(np.quantile(draws, ndtr([-1, 1])))[0] / 2
        for word, found, exact in (("sd", draws.std(), sd), ("spread", half_width, row.exact)):
            if 0 < exact < np.inf and (found - exact) * direction > 0:
                return f"{label}: {word} is {_ratio(found / exact)} of exact"
        return f"{label}: spread is {_ratio(row.estimate / row.exact)} of exact"
    word, unit, found, exact = "mean", "sd", draws.mean(), variable.constant("mean")[index]
    if not (0 < sd < np.inf and (found - exact) * direction > 0):
        word, unit, found, exact = "centre", "spreads", row.estimate, row.exact
        sd = variable.landmarks[1][index]
    gap = abs(found - exact)
    exact *= abs(exact) > 1e-6 * gap  # a numerical 0 reads better as one
    return (
        f"{label}: {word} is {float(f'{gap / sd:.2g}'):g} {unit} "
        f"{'above' if found > exact else 'below'} exact "
        f"({format_number(found, gap)} against {format_number(exact, gap)})"
    )


def joint_error(row: Any) -> str:
    label, statistic = row.Index
    if statistic in TABULATED:
        return (
            f"{label}: the dependence is wrong (residual {statistic} is {row.estimate:.2g}, not 0)"
        )
    if statistic == "spread":
        return (
            f"{label}: the dependence is wrong (conditional sd is {_ratio(row.estimate)} of exact)"
        )
    return f"{label}: the dependence is wrong (conditional mean is off by {row.estimate:.2g} sd)"


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.1 <= ratio < 1000 else f"{ratio:.2g}"
