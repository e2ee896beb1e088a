"""Meng's open question, numerically: under which priors is a data-driven rule no worse?

The partially Bayes risk over the MLE's is 1 + rho^2 (E - 1), where E is the prior mean of
E(g(t) - delta)^2. So the rule is no worse, for every beta, exactly when E <= 1.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, stdtr

from partialbayes.borrowing.averaging import mean_error_from_cdf
from partialbayes.borrowing.integrals import FAR
from partialbayes.borrowing.shrinkers import DATA_DRIVEN, shrinker
from partialbayes.core.inputs import Array, as_choice, as_number
from partialbayes.core.results import Result

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

type Cdf = Callable[[Array], Array]

_SCALES = np.geomspace(0.1, 100, 61)
_EDGES = np.sinh(np.linspace(-1, 1, 8000) * np.arcsinh(FAR))  # an even count: 0 is a cell's middle


def _spike_and_slab(spike: float) -> Cdf:
    return lambda x: spike * (x >= 0) + (1 - spike) * ndtr(x)


SHAPES: Mapping[str, Cdf] = {
    "normal": ndtr,
    "t (3 df)": lambda x: stdtr(3, x),
    "Laplace": lambda x: 0.5 - 0.5 * np.sign(x) * np.expm1(-np.abs(x)),
    "spike (10%) and slab": _spike_and_slab(0.1),
    "spike (50%) and slab": _spike_and_slab(0.5),
}


@dataclass(frozen=True, repr=False, eq=False)
class SafePriors(Result):
    """Where each data-driven rule is no worse than the MLE.

    ``table`` gives, by prior and rule, the scales between which the rule is worse (infinite if it
    never is, or never recovers, up to 100) and its greatest risk. ``risk`` holds the partially
    Bayes risk over the MLE's, by prior, rule and scale.
    """

    table: pd.DataFrame
    risk: xr.DataArray
    rho: float

    def headline(self) -> str:
        return f"Where each rule's partially Bayes risk exceeds the MLE's, at rho = {self.rho:g}"

    def notes(self) -> list[str]:
        return [
            f"Scales are in standard errors of alpha's estimate, searched from {_SCALES[0]:g} to "
            f"{_SCALES[-1]:g}. The limits depend on rho only for mukherjee_chatterjee and adaptive."
        ]

    def plot(self) -> Figure:
        """Draw each rule's risk against the prior's scale."""
        from partialbayes.plots.borrowing import safe_priors_plot

        return safe_priors_plot(self)


def safe_priors(
    rho: float, *, rules: str | Sequence[str] = DATA_DRIVEN, shapes: Mapping[str, Cdf] = SHAPES
) -> SafePriors:
    """Map the priors under which each data-driven rule is no worse than the MLE.

    Parameters
    ----------
    shapes : mapping from a name to a vectorised CDF, such as ``scipy.stats.cauchy().cdf``
        Each is stretched by every scale. By default normal, t, Laplace, and a spike at 0 with a
        normal slab.
    """
    import xarray as xr

    rho = as_number("rho", rho, above=-1, below=1)
    if abs(rho) < 1e-6:
        raise ValueError("rho must not be 0: then every rule is the MLE, under any prior")
    rules = [
        as_choice("rules", r, DATA_DRIVEN) for r in ([rules] if isinstance(rules, str) else rules)
    ]
    if not (
        rules and isinstance(shapes, Mapping) and shapes and all(map(callable, shapes.values()))
    ):
        raise ValueError("rules must name a rule, and shapes must map names to CDFs")
    errors = []
    for shape in shapes.values():
        cdf = shape(_EDGES / _SCALES[:, None])
        errors.append([mean_error_from_cdf(shrinker(r, abs(rho)), _EDGES, cdf) for r in rules])
    coords = {"prior": list(shapes), "rule": rules, "scale": _SCALES}
    risk = xr.DataArray(1 + rho**2 * (np.array(errors) - 1), coords=coords, dims=list(coords))
    rows = [(*_unsafe(curve), curve.max()) for curve in risk.values.reshape(-1, len(_SCALES))]
    index = pd.MultiIndex.from_product([list(shapes), rules], names=["prior", "rule"])
    table = pd.DataFrame(rows, index=index, columns=["worse_from", "worse_to", "worst_risk"])
    return SafePriors(table, risk, rho)


def _unsafe(risk: Array) -> tuple[float, float]:
    crossings = np.exp(CubicSpline(np.log(_SCALES), risk).solve(1, extrapolate=False))
    edges = np.r_[[0.0] * int(risk[0] > 1), crossings, [np.inf] * int(risk[-1] > 1)]
    return (edges[0], edges[-1]) if edges.size else (np.inf, np.inf)
