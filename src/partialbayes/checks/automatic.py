"""``check``: a verdict on a model's draws, against an exact answer that it finds itself."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.checks.comparison import FALSE_ALARM, Comparison, compare
from partialbayes.checks.found import Normal, NormalPosterior, QuadraturePosterior, Scale
from partialbayes.checks.model_draws import constrained, model_draws
from partialbayes.checks.quadrature import MAX_UNKNOWNS, NoExactAnswer, quadrature
from partialbayes.checks.scores import labels_of
from partialbayes.checks.search import Survey
from partialbayes.core.inputs import Array, as_false_alarm, as_seed, spawn_seed
from partialbayes.core.results import Result, Verdict
from partialbayes.core.traces import DEFAULT_DRAWS, SAMPLE_DIMS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Density

_WITNESSES = 2000  # draws at which the density is looked at


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """A verdict on a model's draws. ``table`` and ``reasons`` are as in ``Comparison``.

    Attributes
    ----------
    method : "normal", "quadrature", or None if no exact answer was found
    comparison : Comparison, or None if no exact answer was found
    trace : the draws, or None if none were given and there was no point in sampling
    """

    method: Literal["normal", "quadrature"] | None
    comparison: Comparison | None
    trace: xr.DataTree | None
    reasons: list[str]
    remarks: list[str]
    seed: int

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict if self.comparison else "inconclusive"

    @property
    def table(self) -> pd.DataFrame:
        return self.comparison.table if self.comparison else pd.DataFrame()

    @property
    def exact(self) -> Mapping[str, Any] | None:
        """The posterior that was found, as distributions by name."""
        return self.comparison.exact if self.comparison else None

    def headline(self) -> str:
        return self.comparison.headline() if self.comparison else f"inconclusive: {self.reasons[0]}"

    def notes(self) -> list[str]:
        return (self.comparison.notes() if self.comparison else []) + self.remarks

    def shown_table(self) -> pd.DataFrame:
        return self.comparison.shown_table() if self.comparison else self.table

    def to_dict(self) -> dict[str, Any]:
        own = {"method": self.method, "reasons": self.reasons, "seed": self.seed}
        return (self.comparison.to_dict() if self.comparison else {}) | super().to_dict() | own

    def plot(self) -> Figure:
        """Draw the comparison."""
        if not self.comparison:
            raise ValueError(f"there is nothing to plot: {self.reasons[0]}")
        return self.comparison.plot()


def check(
    model: Any,
    *,
    trace: Any = None,
    false_alarm: float = FALSE_ALARM,
    draws: int = DEFAULT_DRAWS,
    tune: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    sampler: str = "blackjax",
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> Check:
    """Sample a PyMC model, or take its ``trace``, and judge the draws against the exact posterior.

    That is the normal posterior if the log density is quadratic, and otherwise comes from
    quadrature, for up to three unknowns. For other models the verdict is "inconclusive". The search
    can miss a narrow mode that lies far from the prior's mass, the draws and the other modes.

    ``trace`` and ``false_alarm`` are as in ``compare``, and the other options as in ``sample``.
    """
    from partialbayes import engine

    false_alarm, seed = as_false_alarm(false_alarm), as_seed(seed)
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "seed": seed}
    options |= {"sampler": sampler, "target_accept": target_accept, "cores": cores}
    engine.Settings.checked(**options)
    density = engine.log_density(model)
    if trace is not None:
        trace, points = model_draws(trace, model, density)
    scales = Scale.all_of(model, density)
    bounded = np.concatenate([np.isfinite(s.low) | np.isfinite(s.high) for s in scales])
    survey = Survey.of(model, density, spawn_seed(seed, 0))
    quadratic = survey.is_quadratic(bounded)
    try:
        _require_method(quadratic, density.size)
        if trace is None:
            fit = engine.sample(model, progress=progress, **options)
            trace, points = model_draws(fit, model, density)
        witnesses = _thinned(points)
        quadratic = quadratic and survey.fits(witnesses, bounded)
        _require_method(quadratic, density.size)
        judged = _with_coordinates(trace, points, scales, density)
        exact, remark = (
            _normal(survey, scales, judged)
            if quadratic
            else _integrated(survey, scales, witnesses, progress)
        )
    except NoExactAnswer as error:
        reason = (
            f"no exact answer for this model: {error}. Calibration needs none: use "
            "pb.calibrate(model), or partialbayes calibrate"
        )
        return Check(None, None, trace, [reason], [], seed)
    remarks = [remark]
    if renamed := [scale.name for scale in scales if not scale.own]:
        remarks.append(f"{', '.join(renamed)}: judged on PyMC's unconstrained scale.")
    comparison = compare(judged, exact, false_alarm=false_alarm)
    if not quadratic:  # a Potential's wall is in no marginal's support
        comparison = _without_impossible(comparison, points, density)
    method: Any = "normal" if quadratic else "quadrature"
    return Check(method, comparison, trace, comparison.reasons, remarks, seed)


def _require_method(quadratic: bool, size: int) -> None:
    if not quadratic and size > MAX_UNKNOWNS:
        raise NoExactAnswer(
            f"its posterior is not normal, and its {size:,} unknowns are too many for quadrature "
            f"(at most {MAX_UNKNOWNS})"
        )


def _thinned(points: Array) -> Array:
    """Some of the valid draws, with the extremes if quadrature may need them."""
    points = points[np.isfinite(points).all(axis=-1)]
    chosen = points[:: len(points) // _WITNESSES + 1]
    if len(points) and points.shape[1] <= MAX_UNKNOWNS:
        return np.concatenate(
            [chosen, points[points.argmin(axis=0)], points[points.argmax(axis=0)]]
        )
    return chosen


def _normal(survey: Survey, scales: list[Scale], trace: xr.DataTree) -> tuple[Any, str]:
    posterior = trace["posterior"].to_dataset()
    labels = [label for scale in scales for label in labels_of(posterior[scale.name])]
    exact = NormalPosterior(Normal(survey.summit.point, survey.summit.factor), scales, labels)
    return exact, "The exact posterior is normal: the log density was quadratic wherever probed."


def _integrated(
    survey: Survey, scales: list[Scale], draws: Array, progress: bool
) -> tuple[Any, str]:
    hills, box = survey.hills(draws)
    law = quadrature(survey.density.logp, hills, box, progress=progress)
    return QuadraturePosterior(law, scales), (
        f"The exact posterior comes from quadrature, good to about {law.score_error:.1g} sd, which "
        "the verdict allows for. Its search can miss a narrow mode far from the prior's mass, the "
        "draws and the other modes."
    )


def _without_impossible(comparison: Comparison, points: Array, density: Density) -> Comparison:
    count = np.sum(density.logp(points[np.isfinite(points).all(axis=-1)]) == -np.inf)
    if not count:
        return comparison
    reason = f"{count:,} of the draws lie where the model's density is zero"
    return replace(comparison, verdict="fail", reasons=[reason, *comparison.reasons])


def _with_coordinates(
    trace: xr.DataTree, points: Array, scales: list[Scale], density: Density
) -> xr.DataTree:
    """Add the unconstrained draws of the unknowns that are judged by them."""
    if all(scale.own for scale in scales):
        return trace
    trace, posterior = trace.copy(), trace["posterior"].to_dataset()
    # A transform can map impossible values, such as shares that do not sum to 1, to valid points.
    back = constrained(density, points, density.names)
    for name, scale in zip(density.names, scales, strict=True):
        if not scale.own:
            given = posterior[name].values.reshape(*points.shape[:2], -1)
            returned = back[name].reshape(given.shape)
            valid = np.abs(returned - given) <= 1e-5 * np.abs(given).max(axis=-1, keepdims=True)
            values = np.where(valid.all(axis=-1, keepdims=True), points[..., scale.columns], np.nan)
            dims = [f"{scale.name}_dim_{axis}" for axis in range(len(scale.shape))]
            posterior[scale.name] = (
                (*SAMPLE_DIMS, *dims),
                values.reshape(*given.shape[:2], *scale.shape),
            )
    trace["posterior"] = posterior
    return trace
