"""``log_evidence``: the marginal likelihood, by Kong et al.'s (2003) likelihood estimate.

With posterior draws and one proposal, it is Meng and Wong's optimal bridge estimate.
"""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import expit

from partialbayes.checks import reasons as words
from partialbayes.checks.model_draws import model_draws
from partialbayes.core.diagnostics import SamplingWarning, convergence, ess_mean, mcse_mean
from partialbayes.core.inputs import Array, as_seed, spawn_seed
from partialbayes.core.results import Result, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from partialbayes.engine import Density

_MIN_OVERLAP = 25  # effective draws in the region both samples share; fewer and the MCSE is void
_MAX_MISMATCH = 5.0


@dataclass(frozen=True, repr=False, eq=False)
class Evidence(Result):
    """A log marginal likelihood.

    Attributes
    ----------
    estimate, mcse : float
    log_ratios : log (prior x likelihood / proposal) at the posterior's draws and the proposal's
    problems : why the draws, and so the estimate, should not be trusted
    """

    estimate: float
    mcse: float
    log_ratios: tuple[Array, Array]
    problems: list[str]
    seed: int

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame({"estimate": self.estimate, "mcse": self.mcse}, ["log evidence"])

    def headline(self) -> str:
        return f"log evidence {format_number(self.estimate, self.mcse)} ± {self.mcse:.2g} (MCSE)"

    def notes(self) -> list[str]:
        return [f"Do not trust it: {problem}." for problem in self.problems]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"seed": self.seed}

    def plot(self) -> Figure:
        """Draw the two samples' log importance ratios, which must overlap."""
        from partialbayes.plots.checks import evidence_plot

        return evidence_plot(self)


def log_evidence(
    model: Any, trace: Any = None, *, seed: int | None = None, assume_normalised: bool = False
) -> Evidence:
    """Estimate the log marginal likelihood of a PyMC model with proper priors.

    Parameters
    ----------
    trace : posterior draws, in any form that ``compare`` takes; sampled if not given
        They must cover the posterior: a mode they miss is left out of the estimate.
    assume_normalised : bool
        Vouch that Potentials and custom densities carry their constants, so that the prior
        integrates to 1. Without it they are refused, as that cannot be told from the model.
    """
    from partialbayes import engine

    seed = as_seed(seed)
    density = engine.log_density(model)
    _require_proper(model, assume_normalised)
    trace, points = model_draws(
        engine.sample(model, seed=seed) if trace is None else trace, model, density
    )
    chains, length, size = points.shape
    if short := words.too_short(chains, length):
        raise ValueError(f"trace has {short[0]}")
    if not np.isfinite(points).all():
        raise ValueError("trace has draws that are NaN, or outside or on the edge of the support")

    # A proposal fitted to the draws it is then weighed against would bias the estimate.
    fitting, points = points[:, : length // 2], points[:, length // 2 :]
    centre, whiten = _fit_proposal(fitting)
    normals = np.random.default_rng(spawn_seed(seed, 1)).normal(size=points.shape)
    proposals = centre + normals @ np.linalg.inv(whiten)
    constant = np.linalg.slogdet(whiten)[1] - size / 2 * math.log(2 * math.pi)
    at_draws, at_proposals = (
        density.logp(x) + np.vecdot(z, z) / 2 - constant
        for x, z in ((points, (points - centre) @ whiten), (proposals, normals))
    )
    if not np.isfinite(at_draws).all():
        raise ValueError("trace has draws where the model's density is zero: is it this model's?")
    in_one_turn = (np.abs(proposals[..., _angles(model, density)]) <= math.pi).all(axis=-1)
    at_proposals = np.where(in_one_turn & np.isfinite(at_proposals), at_proposals, -np.inf).ravel()
    estimate, mcse = bridge(at_draws, at_proposals)

    # Chains in different modes can have the same log ratios, so each coordinate is looked at too.
    found, slowest = convergence(at_draws), ess_mean(np.moveaxis(points, -1, 0)).min()
    ess = 2 * np.minimum(found.ess_bulk, slowest)  # of both halves
    problems = words.divergences(trace)[0]
    problems += words.poor_mixing(["trace"], ess[None], found.r_hat[None])
    if _mismatch(at_draws - estimate, at_proposals - estimate) > _MAX_MISMATCH:
        problems.append("the draws do not follow this model's posterior: judge them with pb.check")
    for problem in problems:
        warnings.warn(f"the evidence is unreliable: {problem}", SamplingWarning, stacklevel=2)
    return Evidence(estimate, mcse, (at_draws.ravel(), at_proposals), problems, seed)


def bridge(at_draws: Array, at_proposals: Array) -> tuple[float, float]:
    """Solve Kong et al.'s likelihood equation, given log ratios (chain, draw) and (proposal,).

    The MCSE is Frühwirth-Schnatter's, with the chains' autocorrelation.
    """
    from scipy.optimize import brentq

    effective = min(float(ess_mean(at_draws)), at_draws.size)
    odds = math.log(effective / at_proposals.size)

    def shares(value: float) -> tuple[Array, Array]:
        """Each point's probability of having come from the other sample."""
        return expit(value - odds - at_draws), expit(at_proposals + odds - value)

    def balance(value: float) -> float:
        ours, theirs = shares(value)
        return effective * ours.mean() - theirs.sum()

    low, high = at_draws.min() - 50, max(at_draws.max(), at_proposals.max()) + 50
    estimate = brentq(balance, low, high, xtol=1e-12) if balance(low) < 0 else low
    ours, theirs = shares(estimate)
    if theirs.sum() < _MIN_OVERLAP:
        raise ValueError(
            "trace and a normal proposal overlap too little to estimate the evidence: take more "
            "draws, or reparameterise the model to be nearer to normal"
        )
    errors = mcse_mean(ours) / ours.mean(), theirs.std() / math.sqrt(theirs.size) / theirs.mean()
    return float(estimate), math.hypot(*errors)


def _angles(model: Any, density: Density) -> Any:
    """Mark the circular coordinates: their density repeats, and only one turn counts."""
    transforms = (model.rvs_to_transforms[model[name]] for name in density.names)
    circular = [getattr(transform, "name", None) == "circular" for transform in transforms]
    return np.repeat(circular, [math.prod(shape) for shape in density.shapes])


def _fit_proposal(points: Array) -> tuple[Array, Array]:
    """Return a normal's centre and the matrix that whitens it.

    Its axes and their lengths come from different draws, which keeps it wide enough when there are
    many unknowns for the number of draws.
    """
    centre, scale = points.mean(axis=(0, 1)), points.std(axis=(0, 1))
    if not np.ptp(points, axis=(0, 1)).all():
        raise ValueError("trace has constant draws: the chains are stuck")
    first, second = (
        part.reshape(-1, len(centre))
        for part in np.array_split((points - centre) / scale, 2, axis=1)
    )
    axes = np.linalg.eigh(first.T @ first)[1]
    return centre, axes / scale[:, None] / np.sqrt(((second @ axes) ** 2).mean(axis=0))


def _mismatch(at_draws: Array, at_proposals: Array) -> float:
    """Return a |z| that is large unless the draws come from the model's posterior.

    Given normalised log ratios, both samples can be reweighted to the same distribution, so their
    weighted means of the ratio must agree.
    """
    ours, theirs = expit(at_draws), expit(at_proposals)
    means, errors = [], []
    for values, weights in ((ours, 1 - ours), (theirs, theirs)):
        means.append(np.average(values, weights=weights))
        errors.append(mcse_mean(weights * (values - means[-1])) / weights.mean())
    return abs(means[0] - means[1]) / math.hypot(*errors)


def _require_proper(model: Any, assume_normalised: bool) -> None:
    import pymc as pm
    from pymc.distributions.custom import CustomDistRV
    from pymc.distributions.transforms import _default_transform
    from pytensor.graph.traversal import ancestors

    for rv in model.basic_RVs:
        others = [other for other in model.basic_RVs if other is not rv]
        parts = [v.owner.op for v in ancestors([rv], others) if v.owner and v not in others]
        if any(isinstance(op, pm.Flat | pm.HalfFlat | pm.ICAR) for op in parts):
            raise ValueError(
                f"the prior of {rv.name} is improper, so the model has no marginal likelihood: "
                "give it a proper prior"
            )
    unknown = [f"the Potential {potential.name}" for potential in model.potentials]
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        if isinstance(rv.owner.op, CustomDistRV):
            unknown.append(f"the custom prior of {rv.name}")
        elif transform and type(transform) is not type(_default_transform(rv.owner.op, rv)):
            unknown.append(f"the {transform.name} transform of {rv.name}, which may cut its prior")
    if unknown and not assume_normalised:
        raise ValueError(
            f"the prior may be improper or unnormalised, because of {', '.join(unknown)}: if it "
            "integrates to 1 and the likelihood has all its constants, pass assume_normalised=True"
        )
