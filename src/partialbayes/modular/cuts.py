"""The cut distribution: the nuisance from trusted data, then the targets given the nuisance."""

from typing import Any

import xarray as xr

from partialbayes.core.inputs import Array, as_integer
from partialbayes.engine import Settings
from partialbayes.modular.identification import require_proper
from partialbayes.modular.inner import draw_inner
from partialbayes.modular.split import Names, Roles, Split
from partialbayes.modular.stages import Stages


def cut(
    model: Any,
    *,
    nuisance: Names,
    trusted: Names,
    potentials: Roles | None = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    target_accept: float | None = None,
    inner_steps: int | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample a model so that its untrusted data cannot influence the nuisance.

    Stage one samples the nuisance given the trusted data alone. At each of its draws, an inner NUTS
    chain samples the other unknowns, the targets, and its last draw is kept.

    Parameters
    ----------
    nuisance : names of free variables
    trusted : names of observed variables or Potentials
    potentials : "prior" or "likelihood", for Potentials outside ``trusted``
        Needed for one that involves only the nuisance: a prior joins stage one, and a likelihood
        is untrusted.
    draws, tune, chains, seed, target_accept, cores : as for ``sample``
    inner_steps : the least length of an inner chain; pilot fits may call for more

    Returns
    -------
    A tree of all the variables. ``sample_stats`` holds stage one's statistics and
    ``inner_converged``; ``posterior.attrs`` hold ``inner_failures`` and any ``problems``.
    """
    settings = Settings.checked(
        draws=draws,
        tune=tune,
        chains=chains,
        seed=seed,
        target_accept=target_accept,
        cores=cores,
        progress=progress,
    )
    least = 0 if inner_steps is None else as_integer("inner_steps", inner_steps, at_most=10**5)
    stages = Stages.begin(Split.of(model, nuisance, trusted, potentials), settings)
    return cut_from(stages, least)[0]


def cut_from(stages: Stages, least_steps: int = 0) -> tuple[xr.DataTree, Array]:
    """Complete a cut, given stage one. Also return the targets' unconstrained draws."""
    density = stages.inner_density(stages.split.second, jacobian=True)
    require_proper(stages.split.model, density, "the untrusted data")
    positions, stats, problems = draw_inner(stages, density, least_steps)
    failures = int((~stats["inner_converged"]).sum())
    draws = stages.constrained(density, positions)
    return stages.trace(draws, stats, problems, inner_failures=failures), positions
