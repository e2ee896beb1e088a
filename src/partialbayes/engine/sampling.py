"""Fits as the labelled trees that ArviZ takes."""

import functools
import math
import time
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.inputs import require_memory, spawn_seed
from partialbayes.core.progress import progress_bar
from partialbayes.core.traces import (
    DEFAULT_DRAWS,
    SAMPLE_DIMS,
    Coords,
    Dims,
    build_dataset,
)
from partialbayes.engine import splitmix
from partialbayes.engine.chains import STATS
from partialbayes.engine.density import Density, log_density
from partialbayes.engine.evaluation import IN_PYTHON
from partialbayes.engine.fits import Fits, fit, fit_chunks
from partialbayes.engine.graph import require_model
from partialbayes.engine.health import Health
from partialbayes.engine.labels import Labels
from partialbayes.engine.parts import part_of
from partialbayes.engine.peers import sample_by_pymc
from partialbayes.engine.settings import Settings
from partialbayes.engine.workers import fill, threads

_PACKAGE = str(Path(__file__).parent.parent)


def sample(
    model: Any,
    *,
    draws: int = DEFAULT_DRAWS,
    tune: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    sampler: str = "blackjax",
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample a continuous PyMC model by NUTS, and warn if the draws cannot be trusted.

    Parameters
    ----------
    draws : for each chain
    tune : warm-up iterations; by default, as many as the posterior's shape calls for
    seed : the same seed gives the same draws on any number of cores
    sampler : "blackjax" is this package's engine; "pymc", "nutpie" and "numpyro" use ``pm.sample``
    target_accept : by default 0.8, raised for a second or third try if the fit diverges

    Returns
    -------
    A tree whose ``posterior.attrs`` hold the seed, the worst R-hat and ESS, and any ``problems``.
    """
    settings = Settings.checked(
        draws=draws,
        tune=tune,
        chains=chains,
        seed=seed,
        sampler=sampler,
        target_accept=target_accept,
        cores=cores,
        progress=progress,
    )
    require_model(model)
    if sampler != "blackjax":
        return _by_peer(model, settings, Labels.of(model), {}, ())
    return _by_engine(model, part_of(model), settings, Labels.of(model))


def sample_with(
    model: Any,
    settings: Settings,
    *,
    data: Mapping[str, Any],
    observed: Mapping[str, Any],
    constants: Mapping[str, Any],
    dims: Dims,
    coords: Coords,
) -> xr.DataTree:
    """Sample an unchanging model that has one mode, with ``data`` in place of its ``pm.Data``.

    The other arguments label the result. Variables whose names start with _ are left out of it.
    """
    labels = Labels(observed, constants, dims, coords)
    if settings.sampler != "blackjax":
        return _by_peer(model, settings, labels, data, _hidden(model))
    density = _unchanging_density(model).with_data(data)
    return _by_engine(None, density, settings, labels, scouts=np.empty((1, 0, density.size)))


@functools.lru_cache(maxsize=64)
def _unchanging_density(model: Any) -> Density:
    return replace(log_density(model, reduce=False), hidden=_hidden(model))


def _hidden(model: Any) -> set[str]:
    return {name for name in model.named_vars if name.startswith("_")}


def sample_many(
    model: Any,
    *,
    data: Mapping[str, Any],
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 1,
    seed: int | None = None,
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Fit one model to many data sets, compiling it once.

    ``data`` maps the names of observed variables or ``pm.Data`` to arrays whose first axis runs
    over the data sets. Draws have dimensions (chain, draw, dataset, ...), and the ``diagnostics``
    group says which fits converged. Other arguments are as for ``sample``.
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
    if not isinstance(data, Mapping) or not data:
        raise ValueError("data must map names of observed variables or pm.Data to stacked arrays")
    density = log_density(model, varying=tuple(data))
    stack = density.checked_stack(data)
    count = len(next(iter(stack.values())))
    require_room(density, settings, count)
    began, seeds = time.perf_counter(), splitmix.spawn(spawn_seed(settings.seed), count)
    groups: list[dict[str, Any]] = [{}, {}, {}]
    with progress_bar(count, "Fitting", unit="fits", show=progress) as bar:
        for part, fits in fit_chunks(density, stack, seeds, settings, lambda _, fits: fits):
            if not fits.started.all():
                raise ValueError(
                    f"data set {part.start + fits.started.argmin()} is impossible under the model: "
                    "its log density is not finite at the initial point"
                )
            found = (fits.draws, fits.stats, fits.health._asdict())
            for group, arrays in zip(groups, found, strict=True):
                fill(group, count, part, arrays)
            bar.update(part.stop - part.start)
    health = Health(**groups[2])
    problems = ""
    if not health.converged.all():
        problems = (
            f"{count - health.converged.sum()} of {count} fits did not converge (see the "
            f"diagnostics group); at worst, {'; '.join(health.problems(chains, draws))}"
        )
    labels = Labels.of(model).stacked(model, stack)
    posterior, stats = ({n: np.moveaxis(v, 0, 2) for n, v in g.items()} for g in groups[:2])
    table = {name: values for name, values in groups[2].items() if name not in ("mixed", "limit")}
    diagnostics = build_dataset(table | {"converged": health.converged}, leading=["dataset"])
    attrs = attributes(settings, health, began, problems)
    return labels.trace(posterior, stats, attrs, (*SAMPLE_DIMS, "dataset"), diagnostics=diagnostics)


def _by_peer(
    model: Any, settings: Settings, labels: Labels, data: Mapping[str, Any], hidden: Collection[str]
) -> xr.DataTree:
    began, trace = time.perf_counter(), sample_by_pymc(model, settings, data)
    posterior = {n: v.values for n, v in trace.posterior.data_vars.items() if n not in hidden}
    stats = {n: v.values for n, v in trace.sample_stats.data_vars.items() if v.ndim == 2}
    health = Health.of([v[None] for v in posterior.values()], stats["diverging"][None])
    problems = "; ".join(health.problems(settings.chains, settings.draws))
    return labels.trace(posterior, stats, attributes(settings, health, began, problems))


def _by_engine(
    model: Any, density: Density, settings: Settings, labels: Labels, scouts: Any = None
) -> xr.DataTree:
    began, fits = time.perf_counter(), fit_one(model, density, settings, scouts=scouts)
    posterior, stats = ({n: v[0] for n, v in g.items()} for g in (fits.draws, fits.stats))
    problems = "; ".join(fits.health.problems(settings.chains, settings.draws))
    attrs = attributes(settings, fits.health, began, problems)
    return labels.trace(posterior, stats, attrs | {"target_accept": fits.target_accept[0]})


def fit_one(
    model: Any,
    density: Density,
    settings: Settings,
    *,
    scouts: Any = None,
) -> Fits:
    """Fit one data set, with a progress bar, or say why no chain can start.

    The cause is looked for in ``model``, which is None if it does not hold the density's data.
    """
    require_room(density, settings, 1)
    with (
        progress_bar(0, "Sampling", unit="steps", show=settings.progress) as bar,
        threads(settings.cores, bar) as workers,
    ):
        fits = fit(density, [spawn_seed(settings.seed)], settings, workers, scouts)
    if not fits.started[0]:
        raise ValueError(_why_not_started(model))
    return fits


def require_room(density: Density, settings: Settings, datasets: int) -> None:
    """Refuse at once more draws than memory holds."""
    width = sum(map(math.prod, density.output_shapes.values())) + len(STATS)
    numbers = settings.chains * settings.draws * (datasets * width + 3 * density.size)
    remedy = "take fewer draws, or keep large Deterministics out of the model"
    require_memory(f"{settings.chains * settings.draws * datasets:,} draws", 8 * numbers, remedy)


def _why_not_started(model: Any) -> str:
    message = "the log density or its gradient is not finite at or near the initial point"
    bad = ""
    if model is not None:
        try:  # in Python, which alone checks indexes
            logps = model.compile_fn(
                model.logp(sum=False),
                inputs=model.value_vars,
                mode=IN_PYTHON,
                on_unused_input="ignore",
            )(model.initial_point())
        except Exception as error:
            return f"the model cannot be evaluated: {str(error).splitlines()[0]}"
        terms = zip([*model.basic_RVs, *model.potentials], logps, strict=True)
        bad = ", ".join(term.name for term, logp in terms if not np.isfinite(logp).all())
    return f"{message}: check the data and parameters{f' of {bad}' * bool(bad)}, or set initval"


def attributes(settings: Settings, health: Health, began: float, problems: str) -> dict[str, Any]:
    """Record how the fit went, and warn the caller if it went badly."""
    if problems:
        message = f"These draws should not be trusted: {problems}."
        warnings.warn(message, SamplingWarning, skip_file_prefixes=(_PACKAGE,))
    return {
        "inference_library": settings.sampler,
        "seed": str(settings.seed),  # netCDF has no integers beyond 64 bits
        "sampling_time": time.perf_counter() - began,
        "r_hat": health.r_hat.max(),
        "ess_bulk": health.ess_bulk.min(),
        "ess_tail": health.ess_tail.min(),
        "divergences": health.divergences.sum(),
        "problems": problems,
    }
