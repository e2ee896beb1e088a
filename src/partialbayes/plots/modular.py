"""Partial, cut and full answers for a model's targets, and the pull on its nuisance."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter1d

from partialbayes.core.inputs import Array, as_integer
from partialbayes.core.traces import scalar_draws
from partialbayes.plots.rows import label_rows
from partialbayes.plots.style import BLUE, GREY, ORANGE, VERMILION, styled

if TYPE_CHECKING:
    import pandas as pd

    from partialbayes.modular import Partial, SideBySide

_LOOKS: dict[str, dict[str, Any]] = {
    "partial": {"color": ORANGE, "linestyle": "-", "linewidth": 3.5},
    "cut": {"color": BLUE, "linestyle": "--"},
    "full": {"color": VERMILION, "linestyle": "-."},
    "maxima alone": {"color": GREY, "linestyle": ":"},
}
_COLUMNS, _BINS, _PULLS = 3, 400, 30
_PANEL = (3.3, 2.4)  # inches


@styled
def partial_plot(result: Partial, *, most: int = 6) -> Figure:
    """Draw the first ``most`` targets' whole uncertainty, and the spread of their maxima alone."""
    groups = {"partial": result.trace["posterior"], "maxima alone": result.trace["maxima"]}
    panels = _panels(groups, result.targets, most)
    figure = plt.figure(figsize=_size(len(panels)))
    _densities(figure, panels)
    return figure


@styled
def side_by_side_plot(result: SideBySide, *, most: int = 6) -> Figure:
    """Draw the first ``most`` targets under each method, above the 30 largest pulls."""
    groups = {method: trace["posterior"] for method, trace in result.traces.items()}
    panels = _panels(groups, result.targets, most)
    pull = result.pull[result.pull["pull"].abs().rank(method="first", ascending=False) <= _PULLS]
    (width, height), below = _size(len(panels)), 1.2 + 0.18 * len(pull)
    figure = plt.figure(figsize=(max(width, 6.6), height + below))
    grid = figure.add_gridspec(2, height_ratios=[height, below])
    _densities(figure.add_subfigure(grid[0]), panels)
    _pulls(figure.add_subfigure(grid[1]).subplots(), pull)
    return figure


def _size(panels: int) -> tuple[float, float]:
    width = max(_PANEL[0] * min(panels, _COLUMNS), 4.5)
    return width, _PANEL[1] * -(-panels // _COLUMNS) + 0.3


def _panels(groups: Mapping[str, Any], names: Sequence[str], most: int) -> dict[str, Any]:
    """Return each element's draws, by the name of their group."""
    draws = {key: scalar_draws(node.to_dataset()[list(names)]) for key, node in groups.items()}
    shown = itertools.islice(next(iter(draws.values())), as_integer("most", most))
    return {label: {key: found[label] for key, found in draws.items()} for label in shown}


def _densities(figure: FigureBase, panels: Mapping[str, Mapping[str, Array]]) -> None:
    columns = min(len(panels), _COLUMNS)
    for place, (label, groups) in enumerate(panels.items()):
        axes = figure.add_subplot(-(-len(panels) // columns), columns, place + 1)
        for name, draws in groups.items():
            _density(axes, draws[np.isfinite(draws)], name)
        axes.set(xlabel=label, ylabel="density" if place % columns == 0 else "", yticks=[])
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)


def _density(axes: Axes, draws: Array, name: str) -> None:
    """Smooth a fine histogram, reflecting at its ends so that no mass leaves the draws' range."""
    low, first, third, high = np.quantile(draws, [0.001, 0.25, 0.75, 0.999])
    if third - first <= 1e-12 * abs(first):
        axes.axvline(first, label=name, **_LOOKS[name])
        return
    low, high = max(low, first - 6 * (third - first)), min(high, third + 6 * (third - first))
    counts, edges = np.histogram(draws - low, _BINS, (0, high - low))
    bandwidth = 0.8 * (third - first) * draws.size**-0.2
    heights = gaussian_filter1d(counts / (draws.size * edges[1]), bandwidth / edges[1])
    axes.plot(low + edges[1:] - edges[1] / 2, heights, label=name, **_LOOKS[name])


def _pulls(axes: Axes, pull: pd.DataFrame) -> None:
    places = np.arange(len(pull))
    axes.axvspan(-1, 1, color=BLUE, alpha=0.15, linewidth=0, label="trusted data alone, ± 1 sd")
    axes.axvline(0, color=BLUE, linewidth=0.8)
    spread = pull["full_sd"] / pull["trusted_sd"]
    axes.errorbar(
        pull["pull"], places, xerr=spread, fmt="o", color=VERMILION, ms=4, label="full, ± 1 sd"
    )
    label_rows(axes, pull.index)
    axes.set(xlabel="pull, in sds from the trusted data alone", ylabel="nuisance")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
