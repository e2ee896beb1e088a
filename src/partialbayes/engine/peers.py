"""Other NUTS implementations, through ``pm.sample``."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pymc as pm
import xarray as xr
from pymc.exceptions import SamplingError

from partialbayes.core.inputs import spawn_seed
from partialbayes.engine.graph import require_continuous
from partialbayes.engine.settings import Settings


def sample_by_pymc(model: Any, settings: Settings, data: Mapping[str, Any]) -> xr.DataTree:
    """Sample with ``settings.sampler``, after setting ``data`` on a copy of the model."""
    require_continuous(model.free_RVs)
    if data:
        model = model.copy()
        pm.set_data(dict(data), model=model)
    options: dict[str, Any] = {}
    if settings.target_accept is not None:
        options["target_accept"] = settings.target_accept
    # PyMC's own workers are processes: forking beside JAX's threads can deadlock, and spawning
    # would run the caller's script again.
    options["cores"] = 1 if settings.sampler == "pymc" else settings.cores
    try:
        with _quiet():
            trace = pm.sample(
                model=model,
                draws=settings.draws,
                tune=settings.tune,
                chains=settings.chains,
                random_seed=spawn_seed(settings.seed) % 2**32,
                nuts_sampler=settings.sampler,
                progressbar=False,
                quiet=True,
                compute_convergence_checks=False,
                **options,
            )
    except SamplingError as error:
        raise ValueError(f"the model cannot be sampled: {error}") from None
    if trace.posterior.sizes["draw"] < settings.draws:  # they return what they have on Ctrl-C
        raise KeyboardInterrupt
    return trace


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
