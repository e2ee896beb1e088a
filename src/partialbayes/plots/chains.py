"""How the chains behaved: trace, rank and energy plots in one figure.

ArviZ's rank plot takes twenty seconds at the default number of draws, so these are drawn here.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr

from partialbayes.core.diagnostics import normal_scores, rhat
from partialbayes.core.inputs import Array
from partialbayes.core.traces import scalar_draws
from partialbayes.plots.style import BLACK, COLOURS, GREY, LINESTYLES, styled

_POINTS, _RANK_BINS, _MOST_CHAINS, _EXAMINED = 400, 12, 8, 60


@styled
def chains_plot(trace: xr.DataTree, *, most: int = 3) -> Figure:
    """Draw traces and rank histograms of the ``most`` worst-mixed elements, and the energies."""
    elements = list(scalar_draws(trace["posterior"].to_dataset()).items())
    draws = dict(elements[:_EXAMINED])
    labels, title = list(draws), None
    if len(labels) > most:
        worst = np.argsort(-np.nan_to_num(rhat(np.stack(list(draws.values())))))[:most]
        among = f"{'the first ' * (len(elements) > _EXAMINED)}{len(labels)}"
        title = f"The {most} with the highest R-hat, of {among}"
        labels = [labels[index] for index in np.sort(worst)]
    has_energy = "sample_stats" in trace and "energy" in trace["sample_stats"]
    columns = len(labels) + has_energy
    figure = plt.figure(figsize=(max(2.5 * columns, 6), 4.4))
    grid = figure.add_gridspec(2, columns)
    for column, label in enumerate(labels):
        _trace(figure.add_subplot(grid[0, column]), draws[label], label)
        _ranks(figure.add_subplot(grid[1, column]), draws[label], label)
    if has_energy:
        _energy(figure.add_subplot(grid[:, -1]), np.asarray(trace["sample_stats/energy"]))
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(2, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    handles, names = figure.axes[1].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside upper center", ncols=5, title=title)
    return figure


def _trace(axes: Axes, draws: Array, label: str) -> None:
    step = -(-draws.shape[1] // _POINTS)
    axes.plot(np.arange(0, draws.shape[1], step), draws[:_MOST_CHAINS, ::step].T, lw=0.5, alpha=0.7)
    axes.set(xlabel="draw" if step == 1 else f"draw (1 in {step} shown)", ylabel=label)


def _ranks(axes: Axes, draws: Array, label: str) -> None:
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    for chain, ranks in enumerate(ndtr(normal_scores(draws))[:_MOST_CHAINS]):
        heights = np.histogram(ranks, _RANK_BINS, (0, 1))[0] * _RANK_BINS / ranks.size
        line = LINESTYLES[chain % len(LINESTYLES)]
        axes.stairs(
            heights, edges, baseline=None, label=f"chain {chain}", ls=line, color=COLOURS[chain]
        )
    axes.axhline(1, color=GREY, linewidth=0.6, zorder=0)
    low, high = axes.get_ylim()
    axes.set(xlabel=f"rank of {label}", ylabel="share / even share")
    axes.set_ylim(min(low, 0.5), max(high, 1.5))


def _energy(axes: Axes, energy: Array) -> None:
    levels, changes = energy - energy.mean(), np.diff(energy)
    low, high = np.quantile(np.append(levels, changes), [0.002, 0.998])
    edges = np.linspace(low, high, 41)
    heights = [np.histogram(v, edges)[0] / v.size / np.diff(edges) for v in (levels, changes)]
    axes.stairs(heights[0], edges, fill=True, color=GREY, alpha=0.35, label="about its mean")
    axes.stairs(heights[1], edges, color=BLACK, label="change in a step")
    fraction = (np.square(changes).mean(axis=1) / energy.var(axis=1)).min()
    axes.set(xlabel=f"energy (E-BFMI {fraction:.2f})", ylabel="density")
    axes.set_ylim(0, 1.3 * np.max(heights))
    axes.legend(loc="upper right", fontsize="small")
