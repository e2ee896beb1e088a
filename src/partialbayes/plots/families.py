"""Plots of exact posteriors."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from partialbayes.core.traces import load_trace
from partialbayes.families import Posterior
from partialbayes.plots.rows import label_rows
from partialbayes.plots.style import BLUE, COLOURS, GREY, LINESTYLES, styled

_LEVEL = 0.95
_NAMED_ROWS = 30  # more groups than this are ranked, not named
_LARGEST = 1e50
_SHOWN_DRAWS = 300


@styled
def posterior_plot(posterior: Posterior) -> Figure:
    """Draw each scalar's density, and the intervals of each variable that has groups."""
    rows = max((len(labels) for labels in posterior.coords.values()), default=0)
    rows = rows if rows <= _NAMED_ROWS else _NAMED_ROWS // 2
    size = (max(4.8, 3.3 * len(posterior)), max(3.1, 1.2 + 0.2 * rows))
    figure, panels = plt.subplots(1, len(posterior), figsize=size, squeeze=False)
    for axes, name in zip(panels[0], posterior, strict=True):
        axes.set_xlabel(name)
        ends = posterior.table.loc[posterior.labels(name), ["lower", "upper"]]
        if not (ends.abs() < _LARGEST).all(axis=None):
            axes.text(0.5, 0.5, "too spread out to draw", ha="center")
            axes.set(xticks=[], yticks=[])
            continue
        (_intervals if posterior.dims[name] else _density)(axes, posterior, name)
        if axes.get_xscale() == "linear":
            axes.locator_params(axis="x", nbins=4)
            axes.ticklabel_format(axis="x", scilimits=(-3, 5))
        else:
            axes.locator_params(axis="x", numticks=5)
    figure.suptitle(f"Exact posterior: medians and {_LEVEL:.0%} intervals", fontsize="medium")
    return figure


def _density(axes: Axes, posterior: Posterior, name: str) -> None:
    marginal = posterior[name]
    median, lower, upper = posterior.table.loc[name, ["median", "lower", "upper"]]
    # A heavy tail is cut short, and points placed by quantile resolve a narrow peak.
    quantiles = marginal.ppf(np.linspace(0.001, 0.999, 60))
    logged = name == "sigma2" and 30 * median < upper and quantiles[-1] < np.inf
    if logged:
        x = np.geomspace(quantiles[0], quantiles[-1], 300)
        axes.set_xscale("log")
    else:
        margin = (upper - lower) * 0.4
        left, right = max(quantiles[0], lower - margin), min(quantiles[-1], upper + margin)
        x = np.r_[np.linspace(left, right, 300), quantiles.clip(left, right)]
    x = np.sort(np.r_[x, lower, upper])

    def height(x: Any) -> Any:
        return marginal.pdf(x) * (x if logged else 1)

    density = height(x)
    axes.plot(x, density, color=BLUE)
    axes.fill_between(x, density, where=(lower <= x) & (x <= upper), color=BLUE, alpha=0.2, lw=0)
    axes.vlines(median, 0, height(median), color=BLUE, linestyle="--", linewidth=1)
    top = min(density.max(), 1.5 * height(quantiles[10:-10]).max())  # a pole is cut short
    axes.set_ylim(0, 1.05 * top if 0 < top < np.inf else None)
    axes.set_ylabel("density of the logarithm" if logged else "density")


def _intervals(axes: Axes, posterior: Posterior, name: str) -> None:
    (dim,) = posterior.dims[name]
    table = posterior.table.loc[posterior.labels(name)]
    named = len(table) <= _NAMED_ROWS
    table = table if named else table.sort_values("median", ascending=False)
    rows = np.arange(len(table)) + (not named)
    axes.hlines(rows, table.lower, table.upper, color=BLUE, linewidth=2 if named else 0.5)
    axes.plot(table["median"], rows, "o", color="black", markersize=4 if named else 1)
    axes.set(ylabel=dim if named else f"{dim}, ranked by median", ylim=(len(table) + 0.6, 0.4))
    if named:
        label_rows(axes, posterior.coords[dim])
    if name == "sigma2" and table.upper.max() > 100 * table.lower.min():
        axes.set_xscale("log")


@styled
def setups_plot(setups: Mapping[str, Any], traces: Mapping[str, Any] | None = None) -> Figure:
    """Draw the contours of Meng's setups together, beside their densities for the target.

    Parameters
    ----------
    setups : dict
        From ``BivariateNormal.setups``.
    traces : dict, optional
        Draws for any of the setups, under the same names, to show beneath the exact curves.
    """
    if unknown := [name for name in traces or () if name not in setups]:
        raise ValueError(f"traces names {unknown}, but the setups are {list(setups)}")
    figure, (joint, target) = plt.subplots(
        1, 2, figsize=(7.6, 4.2), sharey=True, width_ratios=(2.4, 1)
    )
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = np.array([np.cos(angle), np.sin(angle)])
    ends = np.array([exact["beta"].interval(0.999) for exact in setups.values()])
    beta = np.linspace(ends.min(), ends.max(), 400)
    for index, (name, exact) in enumerate(setups.items()):
        colour = COLOURS[index % len(COLOURS)]
        line = {"color": colour, "linestyle": LINESTYLES[index % len(LINESTYLES)]}
        for mass, width in ((0.5, 1.0), (_LEVEL, 1.8)):
            ring = np.sqrt(-2 * np.log1p(-mass)) * np.linalg.cholesky(exact.cov) @ circle
            joint.plot(*(exact.mean[:, None] + ring), linewidth=width, **line)
        joint.plot(*exact.mean, "o", color=colour, markersize=5, markeredgecolor="white", zorder=3)
        target.plot(exact["beta"].pdf(beta), beta, label=name, linewidth=1.8, **line)
        if traces and name in traces:
            draws = load_trace(traces[name])["posterior"]
            alphas, betas = (np.ravel(draws[variable]) for variable in ("alpha", "beta"))
            shown = slice(None, None, max(1, len(betas) // _SHOWN_DRAWS))
            joint.plot(alphas[shown], betas[shown], ".", color=colour, alpha=0.3, ms=3, mew=0)
            target.hist(betas, 40, density=True, orientation="horizontal", color=colour, alpha=0.2)
    joint.plot(*exact.summary.mean, "x", color=GREY, markersize=8, mew=2, label="sample means")
    joint.set(xlabel="alpha (nuisance)", ylabel="beta (target)", title="50% and 95% regions")
    target.set(xlabel="density", title="Marginal of beta", xlim=(0, None))
    figure.legend(loc="outside lower center", ncols=len(setups) + 1)
    return figure
