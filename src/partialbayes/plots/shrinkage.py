"""Plots of how far each group is pulled toward the others."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from partialbayes.plots.rows import label_rows, rows_height
from partialbayes.plots.style import COLOURS, GREY, styled

if TYPE_CHECKING:
    from partialbayes.decisions import OneSample, Pooling

_MARKERS = "os^"
_MOST_INTERVALS = 20


def _draw_paths(axes: Axes, estimates: Mapping[str, Any], quantity: str) -> None:
    values = np.array(list(estimates.values()))
    places = np.arange(len(values))
    path = np.vstack([values, np.full(values.shape[1], np.nan)]).T.ravel()
    axes.plot(np.resize([*places, np.nan], path.size), path, color=GREY, linewidth=0.6, alpha=0.6)
    for place, row in enumerate(values):
        axes.plot(np.full(len(row), place), row, _MARKERS[place], color=COLOURS[place], ms=4)
    axes.set_xticks(places, [name.replace(" ", "\n") for name in estimates])
    axes.set(xlim=(-0.3, len(values) - 0.7), xlabel="method", ylabel=f"estimated {quantity}")


@styled
def shrinkage_plot(estimates: Mapping[str, Any], quantity: str) -> Figure:
    """Join each group's estimates under the several methods."""
    figure, axes = plt.subplots(figsize=(4.8, 4))
    _draw_paths(axes, estimates, quantity)
    return figure


@styled
def pooling_plot(result: Pooling) -> Figure:
    """Draw the shrinkage, and the intervals of up to 20 groups spread through the range."""
    table, quantity = result.intervals, result.empirical.groups.quantity
    methods = table.columns.unique(0)
    count = min(len(table), _MOST_INTERVALS)
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.8, rows_height(round(1.4 * count))))
    _draw_paths(left, {method: table[method, "estimate"] for method in methods}, quantity)
    order = np.argsort(-table["no pooling", "estimate"].to_numpy(), kind="stable")
    shown = table.iloc[order[np.linspace(0, len(table) - 1, count).round().astype(int)]]
    for i, method in enumerate(methods):
        places, part = np.arange(count) + 0.25 * (i - 1), shown[method]
        right.hlines(places, part["lower"], part["upper"], color=COLOURS[i], linewidth=1.2)
        right.plot(part["estimate"], places, _MARKERS[i], color=COLOURS[i], ms=4, label=method)
    label_rows(right, shown.index)
    right.set_xlabel(f"{quantity}, with its {100 * result.empirical.level:g}% interval")
    right.set_ylabel("group" if count == len(table) else f"group ({count} of {len(table)})")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


@styled
def one_sample_plot(result: OneSample) -> Figure:
    """Draw the three estimates, each with one sd either side."""
    table = result.table
    figure, axes = plt.subplots(figsize=(6.4, 2.4))
    axes.errorbar(table["estimate"], np.arange(len(table)), xerr=table["sd"], fmt="o", capsize=3)
    label_rows(axes, table.index)
    axes.set(xlabel="estimate of μ, ± one sd", ylabel="method")
    return figure
