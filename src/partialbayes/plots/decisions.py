"""Plots of actions, choices, rankings, risks and minimax rules."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from partialbayes.decisions.density import Density
from partialbayes.decisions.laws import Discrete, Law
from partialbayes.decisions.losses import Asymmetric, Loss
from partialbayes.plots.rows import MOST_LABELS, label_rows, rows_height
from partialbayes.plots.style import BLACK, BLUE, COLOURS, GREY, LINESTYLES, SKY, VERMILION, styled

if TYPE_CHECKING:
    from partialbayes.decisions import BayesAction, Choice, Minimax, Ranking, Risk


@styled
def action_plot(result: BayesAction) -> Figure:
    """Draw the posterior over the expected loss of each action; for a vector, each action."""
    with np.errstate(all="ignore"):
        if len(result.laws) > 1 or not isinstance(result.loss, Loss):
            return _elements_plot(result)
        law = result.laws[0]
        marks = [end for ends in result.minimisers for end in ends if np.isfinite(end)]
        low, high = law.rough_quantiles([0.002, 0.998])
        lower, upper = law.rough_quantiles([0.05, 0.95])  # keeps a heavy tail from flattening all
        ends = [max(low, 2 * lower - upper), min(high, 2 * upper - lower), *marks]
        margin = 0.05 * (np.ptp(ends) or 1)
        grid = np.linspace(min(ends) - margin, max(ends) + margin, 121)
        grid = np.union1d(grid, marks[:20])
        expected = np.array([result.loss.expected(law, action, 1e-5) for action in grid])
        figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(6.4, 4.8))
        _draw_law(top, law, grid)
    if result.status == "infinite":
        bottom.text(0.5, 0.5, "infinite", ha="center", transform=bottom.transAxes)
        bottom.set_yticks([])
    else:
        bottom.plot(grid, expected, color=BLUE)
    for axes, (lo, hi) in itertools.product((top, bottom), result.minimisers[:20]):
        lo, hi = np.clip([lo, hi], grid[0], grid[-1])
        axes.axvspan(lo, hi, color=VERMILION, alpha=1 if lo == hi else 0.25, linestyle="--")
    found = f"action {result.action:.5g}" if np.isfinite(result.action) else result.status
    top.set_title(f"{result.loss!r}: {found}{' (heavy tail)' * (result.status == 'heavy tail')}")
    bottom.set(xlabel="target, or action", ylabel="expected loss", xlim=grid[[0, -1]])
    return figure


def _draw_law(axes: Axes, law: Law, grid: Any) -> None:
    values, masses = law.atoms
    if isinstance(law, Discrete):
        shown = (grid[0] <= values) & (values <= grid[-1])
        axes.vlines(values[shown], 0, masses[shown], color=SKY, linewidth=3)
    elif isinstance(law, Density) and law.g is None:
        axes.fill_between(grid, np.exp(law.distribution.logpdf(grid)), color=SKY)
    else:
        edges = np.linspace(grid[0], grid[-1], 61)
        if isinstance(law, Density):
            below = [Asymmetric().expected(law, edge, 1e-5) for edge in edges]
        else:
            below = list(np.searchsorted(values, edges) / len(values))
        axes.stairs(np.diff(below) / np.diff(edges), edges, fill=True, color=SKY)
    axes.set_ylabel("posterior " + ("probability" if isinstance(law, Discrete) else "density"))
    axes.set_ylim(bottom=0)


def _elements_plot(result: BayesAction) -> Figure:
    places = np.arange(len(result.laws))
    figure, axes = plt.subplots(figsize=(6.4, rows_height(len(places))))
    ends = np.transpose([law.rough_quantiles([0.025, 0.975]) for law in result.laws])
    axes.hlines(places, *ends, color=SKY, linewidth=3, label="central 95% of the posterior")
    axes.plot(np.ravel(result.action), places, "o", color=VERMILION, label="action", markersize=5)
    label_rows(axes, result.labels)
    axes.set(xlabel="target, or action", ylabel="element", title=repr(result.loss))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@styled
def choice_plot(result: Choice) -> Figure:
    """Draw each action's expected loss."""
    table = result.table
    figure, axes = plt.subplots(figsize=(6.4, rows_height(len(table))))
    values = table["expected_loss"].to_numpy()
    colours = np.where(values == result.expected_loss, BLUE, GREY)
    lengths = np.where(np.isfinite(values), values, 0)
    bars = axes.barh(np.arange(len(table)), lengths, height=0.6, color=colours)
    if len(table) <= MOST_LABELS:
        axes.bar_label(bars, [f"{value:.4g}" for value in values], padding=3)
    label_rows(axes, table.index)
    axes.margins(x=0.15)
    axes.set(
        xlabel="expected loss", ylabel="action", title=result.headline().replace(", and", ",\nand")
    )
    return figure


@styled
def ranking_plot(result: Ranking) -> Figure:
    """Draw each item's probability of each rank, with the items in their best order."""
    chances = result.probabilities.to_numpy()
    count = len(chances)
    figure, axes = plt.subplots(figsize=(6.4, rows_height(count) + 0.6))
    extent = (0.5, count + 0.5, count - 0.5, -0.5)
    image = axes.imshow(chances, cmap="Blues", vmin=0, aspect="auto", extent=extent)
    if count <= 10:
        for (row, column), chance in np.ndenumerate(chances):
            colour = "white" if chance > 0.6 * chances.max() else BLACK
            axes.text(column + 1, row, f"{chance:.2f}", ha="center", va="center", color=colour)
    label_rows(axes, result.action)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="rank", ylabel="item, in the best order")
    figure.colorbar(image, label="posterior probability")
    return figure


@styled
def risk_plot(result: Risk) -> Figure:
    """Draw each rule's risk, bias and variance; simulated risks have bands of two MCSEs."""
    figure, panels = plt.subplots(1, 3, figsize=(9.6, 3.6), sharex=True, width_ratios=[3, 2, 2])
    for axes, name in zip(panels, ("risk", "bias", "variance"), strict=True):
        lines = _draw_curves(axes, result, name)
    panels[0].set_title(repr(result.problem.loss))
    figure.legend(lines, result.problem.rules, loc="outside lower center", ncols=4)
    return figure


def _draw_curves(axes: Axes, result: Risk, name: str) -> list[Any]:
    lines, theta, curves = [], result.theta, result.curves
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(LINESTYLES))
    for values, mcse, (colour, dashes) in zip(
        curves[name].values, curves["mcse"].values, styles, strict=False
    ):
        marker = "o" if len(theta) == 1 else ""
        lines += axes.plot(theta, values, color=colour, linestyle=dashes, marker=marker)
        if name == "risk" and not result.problem.exact:
            axes.fill_between(theta, values - 2 * mcse, values + 2 * mcse, color=colour, alpha=0.2)
    # Beside the errors' own size, a bias that is only rounding or noise looks like the zero it is.
    variances = curves["variance"].values
    reach = 0.2 * np.sqrt(variances[np.isfinite(variances)].max(initial=0)) * (name == "bias")
    axes.update_datalim([(theta[0], -reach), (theta[0], reach)])
    axes.autoscale_view()
    axes.set(xlabel="θ", ylabel=name)
    return lines


@styled
def minimax_plot(result: Minimax) -> Figure:
    """Draw the rule's risk against the lower bound, and the prior or priors that give the bound."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.6))
    lines = _draw_curves(left, result.risk, "risk")
    lines.append(left.axhline(result.lower, color=BLACK, linestyle=":", linewidth=1))
    names = [*result.risk.problem.rules, "lower bound on any rule's worst risk"]
    figure.legend(lines, names, loc="outside lower center", ncols=3)
    if result.prior is None:
        right.semilogx(result.table.index, result.table["bayes_risk"], "o-", color=BLUE)
        right.axhline(result.upper, color=BLACK, linestyle=":", linewidth=1)
        right.set_xticks(result.table.index, [f"{sd:.3g}" for sd in result.table.index])
        right.minorticks_off()
        right.set(xlabel="sd of a normal prior", ylabel="Bayes risk")
        return figure
    if hasattr(result.prior, "xk"):
        right.vlines(result.table.index, 0, result.table["probability"], color=BLUE, linewidth=2)
    else:
        theta = result.risk.theta[1:-1]
        right.plot(theta, result.prior.pdf(theta), color=BLUE)
    right.set(xlabel="θ", ylabel="least favourable prior", ylim=(0, None))
    return figure


@styled
def action_check_plot(table: Any) -> Figure:
    """Draw how many MCSEs each action from draws is from its closed form, within its limits."""
    places = np.arange(len(table))
    figure, axes = plt.subplots(figsize=(6.4, rows_height(len(table))))
    axes.hlines(places, -table["limit"], table["limit"], color=SKY, linewidth=3, label="allowed")
    axes.plot(table["z"], places, "o", color=VERMILION, label="found")
    label_rows(axes, table.index)
    axes.set(xlabel="(from draws − closed form) / MCSE", ylabel="action")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
