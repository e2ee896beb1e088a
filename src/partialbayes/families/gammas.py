"""A gamma prior on a rate or a precision, as several families need it."""

from typing import Any

import numpy as np
import scipy

from partialbayes.core.inputs import as_number


def ding_gamma(alpha: float, nu: float) -> dict[str, float]:
    """Convert 1 / (2 sigma2) ~ Gamma(alpha, scale nu) to the precision's shape and rate."""
    nu = as_number("nu", nu, above=0, infinite=True)
    return {"shape": as_number("alpha", alpha, at_least=0), "rate": 1 / (2 * nu)}


def improper_gamma(shape: float, rate: float) -> str | None:
    return None if shape and rate else f"{'rate' if shape else 'shape'} is 0"


def log_gamma_integral(shape: Any, rate: Any) -> Any:
    """Return the log of the integral of x^(shape - 1) exp(-rate x)."""
    return scipy.special.gammaln(shape) - shape * np.log(rate)


def variance_marginals(shape: Any, rate: Any) -> dict[str, Any]:
    return {
        "precision": lambda: scipy.stats.gamma(shape, scale=1 / rate),
        "sigma2": lambda: scipy.stats.invgamma(shape, scale=rate),
    }


def gamma_statistics(shape: Any, rate: float, count: Any, exposure: Any) -> dict[str, Any]:
    """Describe a gamma prior and a likelihood x^count exp(-exposure x) for ``gamma_variable``.

    The sampler's origin and unit come from whichever of the two says more.
    """
    return {
        "shape": shape,
        "rate": rate,
        "count": count,
        "exposure": exposure,
        "start": np.maximum(count, shape),
        "unit": 1 / np.maximum(exposure, rate),
    }


def gamma_variable(name: str, given: Any) -> Any:
    """Add a positive variable, with the prior and likelihood of ``gamma_statistics``."""
    import pymc as pm

    from partialbayes.families.graphs import positive

    value, log_value = positive(name, given.start, given.unit)
    pm.Potential(f"{name}_prior", (given.shape - 1) * log_value - given.rate * value)
    pm.Potential(f"{name}_likelihood", given.count * log_value - given.exposure * value)
    return value
