"""Calibration's ranks, and estimators' behaviour over a grid."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from partialbayes.core.inputs import as_integer
from partialbayes.plots.style import BLUE, COLOURS, GREY, LINESTYLES, VERMILION, styled
from partialbayes.studies.behaviour import MEASURES
from partialbayes.studies.uniformity import POINTS, band

if TYPE_CHECKING:
    from partialbayes.studies import Calibration, Study

_PANEL = (2.7, 2.2)  # inches
_COLUMNS, _MOST_ROWS, _CURVE_POINTS = 4, 6, 1000
_MARKERS = "osD^vPX"
_AXIS_LABELS = {
    "ecdf": ("fractional rank of the truth", "ECDF − uniform"),
    "coverage": ("central interval (%)", "coverage − nominal"),
}
_UNUSED = ("suspicious_points", "p_value_text", "xlabel", "ylabel", "title")


@styled
def calibration_plot(calibration: Calibration, *, most: int = 4) -> Figure:
    """Draw rank ECDF differences over interval coverage, for the ``most`` worst quantities.

    The bands are the verdict's own limits: a curve that leaves one has failed.
    """
    count, table = calibration.tally.count, calibration.table
    if count < 2:
        raise ValueError("there are no ranks to plot: the replicates failed or did not converge")
    rows = calibration.worst(as_integer("most", most, at_most=24))
    columns = min(len(rows), _COLUMNS)
    lines = -(-len(rows) // columns)
    figure = plt.figure(figsize=(_PANEL[0] * columns, 2 * _PANEL[1] * lines + 0.5))
    grid = figure.add_gridspec(2 * lines, columns)
    ranks = _spread_out(calibration.tally.histogram[rows])
    for offset, test in enumerate(POINTS):
        places = (divmod(index, columns) for index in range(len(rows)))
        panels = [figure.add_subplot(grid[2 * line + offset, column]) for line, column in places]
        curves = _arviz_curves(panels, ranks, coverage=test == "coverage")
        for index, (axes, curve, row) in enumerate(zip(panels, curves, rows, strict=True)):
            failed = table.failed.iloc[row]
            curve.set(color=VERMILION if failed else BLUE, linewidth=1.3)
            x = np.r_[0, POINTS[test], 1]
            low, high = (np.r_[0, e, 1] - x for e in band(test, count, calibration.budget[row]))
            shade = axes.fill_between(x, low, high, color=GREY, alpha=0.25, linewidth=0)
            reach = 1.1 * np.abs(np.r_[curve.get_ydata(), low, high]).max()
            xlabel, ylabel = _AXIS_LABELS[test]
            axes.set(xlabel=xlabel, ylabel="" if index % columns else ylabel, xlim=(0, 1))
            axes.set_ylim(-reach, reach)
            axes.yaxis.set_major_locator(MaxNLocator(4, symmetric=True))
            if test == "ecdf":
                axes.set_title(f"{table.index[row]}{': fails' * int(failed)}")
    shown = f"; the worst {len(rows)} of {len(table):,} quantities" * (len(rows) < len(table))
    label = f"where a right model stays, in {count:,} replicates{shown}"
    figure.legend([shade], [label], loc="outside upper center")
    return figure


def _spread_out(histograms: Any) -> Any:
    """Return evenly spaced quantiles of each histogram, which have its ECDF."""
    shares = (np.arange(_CURVE_POINTS) + 0.5) / _CURVE_POINTS
    edges = np.linspace(0, 1, histograms.shape[1] + 1)
    return [np.interp(shares, np.r_[0, h.cumsum()] / h.sum(), edges) for h in histograms]


def _arviz_curves(panels: list[Axes], ranks: Any, *, coverage: bool) -> list[Any]:
    import arviz_plots

    data = xr.Dataset({"rank": (("panel", "sample"), ranks)}, {"panel": range(len(panels))})
    targets = xr.Dataset({"rank": ("panel", np.array(panels, object))}, data.coords)
    canvas = xr.DataTree.from_dict({"/": xr.Dataset({"figure": panels[0].figure}), "plot": targets})
    collection = arviz_plots.plot_ecdf_pit(
        xr.DataTree.from_dict({"prior_sbc": data}),
        sample_dims=["sample"],
        coverage=coverage,
        plot_collection=arviz_plots.PlotCollection(data, canvas, backend="matplotlib"),
        visuals=dict.fromkeys(_UNUSED, False),
    )
    return list(collection.viz["ecdf_lines"]["rank"].values)


@styled
def study_plot(study: Study, *, along: str | None = None, **select: Any) -> Figure:
    """Draw bias, MSE, coverage and width, each within two Monte Carlo standard errors."""
    try:
        curves = study.curves.sel({name: np.atleast_1d(v) for name, v in select.items()})
    except (KeyError, ValueError):
        raise ValueError(f"the study has no {select}: see the coordinates of .curves") from None
    if along is None:
        along = next((str(d) for d in curves.mse.dims[:-1] if curves.sizes[d] > 1), None)
    else:
        along = study.axis(along)
    others = [dim for dim in curves.mse.dims[:-1] if dim != along]
    places = list(itertools.product(*(curves[dim].values for dim in others)))
    if len(places) > _MOST_ROWS:
        raise ValueError(
            f"the plot would have {len(places)} rows, over the limit of {_MOST_ROWS}: select some, "
            f"as plot({others[0]}={places[0][0]:g})"
        )
    measures = [name for name in MEASURES if np.isfinite(curves[name]).any()] or ["mse"]
    size = (max(_PANEL[0] * len(measures), 5), (_PANEL[1] + 0.2) * len(places) + 0.6)
    figure, grid = plt.subplots(len(places), len(measures), figsize=size, squeeze=False)
    for panels, place in zip(grid, places, strict=True):
        row = curves.sel(dict(zip(others, place, strict=True)))
        title = ", ".join(f"{dim} = {value:g}" for dim, value in zip(others, place, strict=True))
        for axes, measure in zip(panels, measures, strict=True):
            handles = _measure(axes, row, measure, along)
            label = {"mse": "MSE", "width": "interval width"}.get(measure, measure)
            axes.set(ylabel=label, title=title)
            if measure in ("bias", "coverage"):
                ideal = 0 if measure == "bias" else study.level
                axes.axhline(ideal, color=GREY, linewidth=0.8, zorder=0)
            else:
                axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    figure.legend(
        handles,
        curves.estimator.values.tolist(),
        loc="outside upper center",
        ncols=min(len(handles), len(measures) + 1),
        title=f"Estimators of {study.target}, ± 2 Monte Carlo standard errors",
    )
    return figure


def _measure(axes: Axes, row: xr.Dataset, measure: str, along: str | None) -> list[Any]:
    handles: list[Any] = []
    row = row.sortby(along) if along else row
    for index in range(row.sizes["estimator"]):
        mean, error = row[measure].values[..., index], 2 * row[f"{measure}_mcse"].values[..., index]
        colour, marker = COLOURS[index % len(COLOURS)], _MARKERS[index % len(_MARKERS)]
        if along is None:
            handles.append(axes.errorbar(index, mean, error, color=colour, fmt=marker))
            continue
        x, line = row[along].values, LINESTYLES[index % len(LINESTYLES)]
        handles += axes.plot(x, mean, color=colour, linestyle=line, marker=marker, markersize=3)
        axes.fill_between(x, mean - error, mean + error, color=colour, alpha=0.2, linewidth=0)
    if along is None:
        axes.set(xticks=[], xlim=(-0.7, len(handles) - 0.3), xlabel="estimator")
    else:
        axes.set_xlabel("sample size" if along == "n" else f"true {along}")
        if along == "n" and x[-1] >= 20 * x[0]:
            axes.set_xscale("log")
            axes.tick_params(axis="x", which="minor", labelbottom=False)
    return handles


@styled
def recovery_plot(
    study: Study, exact: Mapping[str, Callable[[Any], Any]], break_even: float
) -> Figure:
    """Draw estimators' exact MSE curves through a study's points, along its one axis."""
    along = study.axis(None)
    figure, axes = plt.subplots(figsize=(6.4, 3.4))
    x = study.curves[along].values
    fine = np.linspace(x.min(), x.max(), 200)
    for (name, curve), colour, line, marker in zip(
        exact.items(), COLOURS, LINESTYLES, _MARKERS, strict=False
    ):
        found = study.curves.sel(estimator=name)
        axes.plot(fine, curve(fine), color=colour, linestyle=line, label=f"{name}, exact")
        label = f"{name}, simulated ± 2 MCSE"
        axes.errorbar(x, found.mse, 2 * found.mse_mcse, fmt=marker, color=colour, label=label)
    axes.axvline(break_even, color=GREY, linestyle=":", label="exact break-even")
    axes.set(xlabel=f"true {along}", ylabel=f"MSE of {study.target}", ylim=(0, None))
    figure.legend(loc="outside right upper")
    return figure
