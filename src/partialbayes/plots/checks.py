"""Draws against an exact answer: densities, ECDF differences, and the bridge behind an evidence."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr, ndtri

from partialbayes.core.diagnostics import ess_mean
from partialbayes.core.inputs import Array, as_integer, as_number
from partialbayes.plots.style import BLACK, BLUE, GREY, ORANGE, SKY, styled

if TYPE_CHECKING:
    from partialbayes.checks import Comparison, Evidence
    from partialbayes.checks.scores import Variable

_COLUMNS, _BINS, _STEPS, _WALKS = 3, 50, 50, 4000
_PANEL = (3.1, 2.3)  # inches
_VIEW_SHARES = np.array([0.001, 0.1, 0.9, 0.999])
_VIEW = 1.5  # how far past the central 80% interval, in its widths, a heavy tail is shown


class _Element(NamedTuple):
    label: str
    variable: Variable
    place: int
    scores: Array


@styled
def density_plot(comparison: Comparison, *, most: int = 6) -> Figure:
    """Draw each exact density over a histogram of the draws, for the ``most`` worst elements."""
    return _grid(comparison, most, [_density])


@styled
def ecdf_plot(comparison: Comparison, *, most: int = 6, level: float = 0.95) -> Figure:
    """Draw the draws' ECDF minus the exact CDF, for the ``most`` worst elements.

    With probability ``level``, right draws keep one panel's whole curve inside its band, which is
    as wide as their autocorrelation requires.
    """
    level = as_number("level", level, at_least=0.5, at_most=0.999)
    return _grid(comparison, most, [functools.partial(_ecdf, level=level)])


@styled
def comparison_plot(comparison: Comparison, *, most: int = 6) -> Figure:
    """Draw ``density_plot`` and ``ecdf_plot`` together."""
    return _grid(comparison, most, [_density, _ecdf])


@styled
def evidence_plot(evidence: Evidence) -> Figure:
    """Draw the log importance ratios of both samples, which must overlap."""
    figure, axes = plt.subplots(figsize=(6, 3.2))
    samples = [ratios[np.isfinite(ratios)] for ratios in evidence.log_ratios]
    low, high = _view(np.quantile(np.concatenate(samples), _VIEW_SHARES))
    edges = np.linspace(low - 1e-6, high + 1e-6, _BINS + 1)
    looks = zip(samples, ("posterior", "proposal"), (BLUE, ORANGE), ("-", "--"), strict=True)
    for ratios, name, colour, line in looks:
        shares = np.histogram(ratios, edges)[0] / ratios.size
        axes.stairs(shares, edges, color=colour, linestyle=line, lw=1.5, label=f"{name} draws")
    axes.axvline(evidence.estimate, color=BLACK, linewidth=1, label="log evidence")
    axes.set(xlabel="log (prior × likelihood / proposal)", ylabel="share of draws")
    axes.xaxis.set_major_locator(MaxNLocator(6))
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def _grid(
    comparison: Comparison, most: int, painters: list[Callable[[Axes, _Element], None]]
) -> Figure:
    elements = _worst(comparison, as_integer("most", most, at_most=60))
    columns = 2 if len(elements) == 4 else min(len(elements), _COLUMNS)
    rows = -(-len(elements) // columns) * len(painters)
    size = (max(_PANEL[0] * columns, 4.6), _PANEL[1] * rows + 0.5)
    figure = plt.figure(figsize=size)
    grid = figure.add_gridspec(rows, columns)
    entries: dict[str, Any] = {}
    for index, element in enumerate(elements):
        row, column = divmod(index, columns)
        for offset, paint in enumerate(painters):
            axes = figure.add_subplot(grid[row * len(painters) + offset, column])
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.yaxis.set_major_locator(MaxNLocator(4))
            paint(axes, element)
            handles, names = axes.get_legend_handles_labels()
            entries.update(zip(names, handles, strict=True))
    total = len(comparison.scores)
    figure.legend(
        entries.values(),
        entries,
        loc="outside upper center",
        ncols=2 if columns == 1 else 4,
        title=f"The {len(elements)} that fit worst, of {total:,}"
        if len(elements) < total
        else None,
    )
    return figure


def _worst(comparison: Comparison, most: int) -> list[_Element]:
    elements = [
        _Element(label, variable, place, comparison.scores[label])
        for variable in comparison.variables
        for place, label in enumerate(variable.labels)
    ]
    if len(elements) <= most:
        return elements
    table = comparison.table
    misfit = (table.z / table.limit).abs().groupby(level="variable").max().fillna(np.inf)
    order = np.argsort(-misfit[list(comparison.scores)].to_numpy(), kind="stable")
    return [elements[index] for index in np.sort(order[:most])]


def _density(axes: Axes, element: _Element) -> None:
    variable, place = element.variable, element.place
    draws = variable.draws[place].ravel()
    ranges = [_view(variable.evaluate("ppf", _VIEW_SHARES[:, None])[:, place])]
    if np.isfinite(draws).any():
        ranges.append(_view(np.quantile(draws[np.isfinite(draws)], _VIEW_SHARES)))
    low, high = np.min(ranges), np.max(ranges)
    if variable.discrete:
        edges = np.arange(np.floor(low) - 0.5, high + 1, np.ceil((high - low + 1) / _BINS))
        fine = edges
    else:
        edges, fine = np.linspace(low, high, _BINS + 1), np.linspace(low, high, 4 * _BINS + 1)
    heights = np.histogram(draws, edges)[0] / draws.size / np.diff(edges)
    # Differences of the CDF stay finite at a pole, and keep a spike narrower than the grid.
    exact = np.diff(variable.evaluate("cdf", fine[:, None])[:, place]) / np.diff(fine)
    axes.stairs(heights, edges, fill=True, color=SKY, label="draws")
    axes.plot((fine[1:] + fine[:-1]) / 2, exact, color=BLACK, linewidth=1.3, label="exact")
    axes.set(xlabel=element.label, ylabel="probability" if variable.discrete else "density")
    axes.ticklabel_format(scilimits=(-3, 5))


def _view(quantiles: Any) -> tuple[float, float]:
    """Nearly the whole range, unless heavy tails would squeeze the body out of sight."""
    first, low, high, last = quantiles
    margin = _VIEW * (high - low)
    return max(first, low - margin), min(last, high + margin)


def _ecdf(axes: Axes, element: _Element, level: float = 0.95) -> None:
    shares, difference, band = ecdf_difference(element.scores, level)
    label = f"{100 * level:g}% simultaneous band"
    axes.fill_between(shares, -band, band, color=GREY, alpha=0.25, linewidth=0, label=label)
    axes.plot(shares, difference, color=BLUE, linewidth=1.3, label="ECDF difference")
    axes.set(xlabel=f"exact CDF of {element.label}", ylabel="ECDF − exact", xlim=(0, 1))
    axes.set_xticks([0, 0.5, 1])


def ecdf_difference(scores: Array, level: float) -> tuple[Array, Array, Array]:
    """Return a grid of probabilities, the scores' ECDF minus it, and the band's half-width."""
    shares = np.linspace(0, 1, _STEPS + 1)
    counts = np.histogram(ndtr(scores), _STEPS, (0, 1))[0]
    anchors = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    ess = np.nan_to_num(ess_mean(scores < ndtri(anchors)[:, None, None]), nan=scores.size)
    spread = np.sqrt(shares * (1 - shares) / np.interp(shares, anchors, ess))
    return shares, np.r_[0, counts.cumsum()] / scores.size - shares, _band_limit(level) * spread


@functools.cache
def _band_limit(level: float) -> float:
    """The quantile of a standardised Brownian bridge's largest excursion on the grid."""
    walks = np.random.default_rng(0).normal(size=(_WALKS, _STEPS)).cumsum(axis=1)
    shares = np.arange(1, _STEPS) / _STEPS
    bridges = (walks[:, :-1] - shares * walks[:, -1:]) / np.sqrt(_STEPS * shares * (1 - shares))
    return float(np.quantile(np.abs(bridges).max(axis=1), level))
