"""Pictures of what borrowing gains and risks."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from partialbayes.borrowing import DATA_DRIVEN, Borrowing, SafePriors, risk
from partialbayes.borrowing.rules import WITH_TAU, WITH_ZETA, share_kept
from partialbayes.core.inputs import as_number
from partialbayes.plots import style
from partialbayes.plots.rows import label_rows

_LOOKS: dict[str, tuple[str, Any]] = {
    "mle": (style.BLACK, "-"),
    "restricted": (style.GREY, "--"),
    "partial": (style.BLUE, "-"),
    "sequential": (style.BLUE, "--"),
    "full": (style.BLUE, ":"),
    "empirical": (style.ORANGE, "-"),
    "marginal_ml": (style.GREEN, "--"),
    "mukherjee_chatterjee": (style.PURPLE, "-."),
    "pretest": (style.SKY, ":"),
    "adaptive": (style.VERMILION, (0, (5, 1))),
}
_SHOWN_POINTS = 2000
_RISK = "mean squared error / the MLE's"


@style.styled
def borrowing_plot(result: Borrowing) -> Figure:
    """Draw every panel that applies to the result."""
    if result.estimates.many:
        return _panels(result, _shifts, _conflicts)
    if result.estimates.nuisances > 1:
        return _panels(result, _forest, _against_tau)
    return _panels(result, _forest, _risk, _against_tau, _own_gain)


@style.styled
def forest_plot(result: Borrowing) -> Figure:
    """Draw each rule's estimate and interval."""
    return _panels(_one_row(result), _forest)


@style.styled
def risk_plot(result: Borrowing) -> Figure:
    """Draw each rule's risk against alpha, with the break-even and alpha's estimate."""
    if result.estimates.nuisances > 1:
        raise ValueError("result has several nuisances, so there is no one alpha to plot against")
    return _panels(_one_row(result), _risk)


@style.styled
def tau_plot(result: Borrowing) -> Figure:
    """Draw the partial estimate and its interval against tau."""
    return _panels(_one_row(result), _against_tau)


@style.styled
def gain_plot(rho: float) -> Figure:
    """Draw the partial rule's gain over the data's weight w and alpha / tau."""
    return _panels(as_number("rho", rho, above=-1, below=1), _gain)


@style.styled
def safe_priors_plot(result: SafePriors) -> Figure:
    """Draw each rule's partially Bayes risk against the scale of each prior."""
    count = result.risk.sizes["prior"]
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(max(3.3 * columns, 6), 2.8 * rows + 0.7))
    for place, by_rule in enumerate(result.risk, 1):
        axes = figure.add_subplot(rows, columns, place, sharey=next(iter(figure.axes), None))
        axes.axhline(1, color=style.BLACK, linewidth=0.8)
        for curve in by_rule:
            axes.semilogx(curve["scale"], curve, **_look(curve["rule"].item()))
        axes.set(title=by_rule["prior"].item(), xlabel="prior scale / se(alpha)")
    figure.supylabel("partially Bayes risk / the MLE's", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns + 2)
    return figure


def _one_row(result: Borrowing) -> Borrowing:
    if result.estimates.many:
        raise ValueError("result has many rows: choose one with result.row(i)")
    return result


def _panels(subject: Any, *draws: Callable[[Axes, Any], None]) -> Figure:
    columns = min(len(draws), 2)
    rows = len(draws) // columns
    figure, grid = plt.subplots(
        rows, columns, figsize=(1 + 5.2 * columns, 4.2 * rows), squeeze=False
    )
    for axes, draw in zip(grid.flat, draws, strict=True):
        draw(axes, subject)
    return figure


def _look(rule: str) -> dict[str, Any]:
    colour, dashes = _LOOKS[rule]
    return {"color": colour, "linestyle": dashes, "label": rule}


def _legend(axes: Axes, columns: int) -> None:
    tight = {"fontsize": "small", "columnspacing": 0.8, "handletextpad": 0.4, "borderaxespad": 0}
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=columns, **tight)


def _label(text: str) -> str:
    return textwrap.fill(text, 48, max_lines=2, placeholder="…")


def _forest(axes: Axes, result: Borrowing) -> None:
    for place, (rule, row) in enumerate(result.table.iterrows()):
        colour = _LOOKS[str(rule)][0]
        axes.plot([row["lower"], row["upper"]], [place, place], color=colour, linewidth=2)
        axes.plot(row["estimate"], place, "o", color=colour)
    axes.axvline(float(result.estimates.beta), color=style.GREY, linewidth=0.8, zorder=0)
    label_rows(axes, result.rules)
    axes.set_xlabel(_label(f"{result.estimates.names[1]}, with {100 * result.level:g}% intervals"))
    axes.locator_params(axis="x", nbins=6)


def _risk(axes: Axes, result: Borrowing) -> None:
    estimates, prior, t = result.estimates, result.prior, float(result.problem.t)
    se, centre = float(estimates.alpha_se), float(prior.alpha0)
    rules = [rule for rule in result.rules if rule not in WITH_ZETA] or ["mle"]
    lead = next(rule for rule in ("partial", "adaptive", *rules[::-1]) if rule in rules)
    even = result.table["break_even"].get(lead, np.inf) / se
    reach = max(6, 1.15 * abs(t), 1.3 * even if even < 1e3 else 0)
    delta = np.union1d(np.linspace(-reach, reach, 201), np.linspace(-6, 6, 121))
    tau = None if prior.tau is None else prior.tau / se
    curves = risk(rules, rho=estimates.rho, alpha=delta, tau=tau)["mse"]
    for rule, curve in zip(rules, curves.values, strict=True):
        axes.plot(centre + se * delta, curve, **_look(rule))
    if even < 1e3:
        marks = centre + se * even * np.array([-1, 1])
        label = f"{lead} breaks even"
        axes.plot(marks, [1, 1], "D", color=_LOOKS[lead][0], mec="white", label=label)
    top = 1.1 * max([1.4, *(result.table.loc[r, "worst_risk"] for r in rules if r in DATA_DRIVEN)])
    observed = float(estimates.alpha)
    axes.axvspan(observed - se, observed + se, color="0.92", zorder=0, label="estimate ± se")
    axes.axvline(observed, color=style.GREY, linewidth=0.8, zorder=0)
    axes.set(ylim=(0, top), xlabel=_label(f"true value of {estimates.names[0]}"), ylabel=_RISK)
    axes.locator_params(axis="x", nbins=6)
    _legend(axes, 3)


def _against_tau(axes: Axes, result: Borrowing) -> None:
    estimates, prior, single = result.estimates, result.prior, result.estimates.nuisances == 1
    tau = np.zeros(()) if prior.tau is None else prior.tau
    given = bool(np.all((tau > 0) & np.isfinite(tau)))
    unit = tau if given and not single else estimates.alpha_se
    own = float(np.ravel(tau / unit)[0]) if given else 1.0
    steps = np.geomspace(min(0.03, own / 2), max(30, own * 2), 80)
    x = steps * unit if single else steps
    answers = [
        replace(result.problem, prior=prior.with_tau(step * unit)).answer("partial")
        for step in steps
    ]
    centre, half = np.array([(a.estimate, a.half_width) for a in answers]).T
    label = f"{100 * result.level:g}% interval"
    axes.fill_between(x, centre - half, centre + half, color=style.BLUE, alpha=0.15, label=label)
    axes.semilogx(x, centre, **_look("partial"))
    for rule in ("mle", "restricted"):
        axes.axhline(float(result.problem.answer(rule).estimate), linewidth=0.8, **_look(rule))
    if given:
        chosen = result.problem.answer("partial").estimate
        axes.plot(own * unit if single else own, chosen, "o", color=style.BLUE, label="your tau")
    several = "multiple of the prior's sds" if given else "prior sds, in standard errors"
    axes.set(
        xlabel="tau, the prior sd of alpha" if single else several,
        ylabel=_label(estimates.names[1]),
    )
    _legend(axes, 3)


def _gain(axes: Axes, rho: float) -> None:
    import xarray as xr

    weight = xr.DataArray(np.linspace(0.002, 0.998, 120), dims="w")
    ratio = xr.DataArray(np.linspace(0, 4, 120), dims="ratio")
    tau = np.sqrt(weight / (1 - weight))
    gain = risk("partial", rho=rho, tau=tau, alpha=ratio * tau)["relative_reduction"]
    gain, most = gain.transpose("ratio", "w"), max(rho**2, 1e-4)
    filled = axes.contourf(
        weight,
        ratio,
        gain,
        levels=plt.MaxNLocator(10, symmetric=True).tick_values(-most, most),
        cmap="PuOr_r",
        norm=TwoSlopeNorm(0),
        extend="min",
    )
    axes.plot(weight, np.sqrt(1 + 1 / weight), color=style.BLACK, label="break-even")
    label = f"partial's gain in MSE at rho = {rho:.2g}"
    axes.figure.colorbar(filled, ax=axes, label=label, format=PercentFormatter(1))
    axes.set(xlim=(0, 1), ylim=(0, 4), xlabel="w, the weight on the data", ylabel="|alpha| / tau")
    _legend(axes, 2)


def _own_gain(axes: Axes, result: Borrowing) -> None:
    estimates, tau = result.estimates, result.prior.tau
    _gain(axes, float(estimates.rho))
    if tau is not None and set(WITH_TAU) & set(result.rules):
        weight = 1 - float(share_kept(estimates.alpha_se, tau))
        axes.axvline(weight, color=style.BLACK, gapcolor="white", linestyle="--", label="your w")
        _legend(axes, 2)


def _shifts(axes: Axes, result: Borrowing) -> None:
    estimates, t = result.estimates, result.problem.t
    single = estimates.nuisances == 1
    x = t * np.sign(estimates.rho) if single else result.problem.restricted.shift
    rows = np.argsort(x)
    if len(rows) > 3 * _SHOWN_POINTS:  # thin the crowded middle, and keep both tails whole
        low, middle, high = np.split(rows, [_SHOWN_POINTS, -_SHOWN_POINTS])
        rows = np.r_[low, middle[:: len(middle) // _SHOWN_POINTS], high]
    shown = [rule for rule in ("partial", "adaptive") if rule in result.rules] or result.rules[-1:]
    for rule, marker in zip(shown, ".x", strict=False):
        shift = (result.estimate[rule].to_numpy() - estimates.beta) / estimates.beta_se
        axes.plot(x[rows], shift[rows], marker, color=_LOOKS[rule][0], ms=3, alpha=0.6, label=rule)
    along = "alpha's distance from its prior mean, in se, signed as rho"
    axes.set(
        xlabel=along if single else "the MLE less restricted, in its se",
        ylabel="the estimate less the MLE, in its se",
    )
    _legend(axes, 2)


def _conflicts(axes: Axes, result: Borrowing) -> None:
    counts, edges = np.histogram(result.conflict, bins=20, range=(0, 1))
    axes.stairs(counts, edges, fill=True, color=style.SKY, label="the rows")
    axes.axhline(counts.mean(), color=style.BLACK, linestyle="--", label="if the prior is right")
    axes.set(xlabel="p-value of the conflict with the prior", ylabel="rows")
    _legend(axes, 2)
