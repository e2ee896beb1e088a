"""A normal estimate of a location under a normal or flat prior, as several families need it."""

import math
from typing import Any

import numpy as np

_MAX_CONFLICT = 1e6


def normal_update(estimate: Any, se: Any, mean: Any, sd: Any) -> tuple[Any, Any]:
    """Return the posterior mean and sd from a normal estimate and a normal or flat prior."""
    # Stepping from the more precise of the two keeps its digits.
    ratio = (np.minimum(se, sd) / np.maximum(se, sd)) ** 2
    step = (mean - estimate) * (ratio / (1 + ratio))
    centre = np.where(se < sd, estimate + step, mean - step)
    return centre[()], np.minimum(se, sd) / np.sqrt(1 + ratio)


def normal_logpdf(x: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


def location_statistics(name: str, estimate: float, se: float, mean: float, sd: float) -> dict:
    """Measure a location from, and in units of, the more precise of its estimate and its prior."""
    conflict = abs(estimate - mean) / math.hypot(se, sd)
    if conflict > _MAX_CONFLICT:
        raise ValueError(
            f"the data put {name} {conflict:.2g} standard deviations from its prior mean. Beyond "
            f"{_MAX_CONFLICT:g}, rounding in the log density defeats any sampler: check the "
            "prior's mean and units, or draw from the exact posterior, with .posterior().sample()"
        )
    origin, unit = (estimate, se) if se <= sd else (mean, sd)
    return {
        f"{name}_origin": origin,
        f"{name}_unit": unit,
        f"{name}_estimate": estimate - origin,
        f"{name}_prior_mean": mean - origin,
        f"{name}_prior_weight": 1 / sd,
    }


def location(name: str, given: Any) -> Any:
    """Add a location and its prior, from ``location_statistics``; return estimate minus it."""
    import pymc as pm

    from partialbayes.families.graphs import free

    origin, unit, estimate, mean, weight = (
        getattr(given, f"{name}_{part}")
        for part in ("origin", "unit", "estimate", "prior_mean", "prior_weight")
    )
    offset = unit * free(name, unit)
    pm.Deterministic(name, origin + offset)
    pm.Potential(f"{name}_prior", -0.5 * (weight * (offset - mean)) ** 2)
    return estimate - offset


def log_residuals(n: float, squares: float, sd: float) -> float:
    """Return the log likelihood of normal values less that of their mean, which is free of mu."""
    return -0.5 * (squares / sd**2 + (n - 1) * math.log(2 * math.pi * sd**2) + math.log(n))
