"""Pieces of PyMC models that several families use. Importing this imports PyMC."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def double(value: Any) -> Any:
    """Keep a constant in float64: PyTensor would store 0.5 as float32 and 100 as int8."""
    return pt.constant(np.asarray(value, dtype=np.float64))


def normal_prior(name: str, mean: Any, sd: float, **kwargs: Any) -> Any:
    """A normal prior, or a flat one for an infinite ``sd``."""
    if np.isinf(sd):
        return pm.Flat(name, **kwargs)
    return pm.Normal(name, double(mean), double(sd), **kwargs)


def gamma_prior(
    name: str, shape: float, rate: float, *, inverse: bool = False, **kwargs: Any
) -> Any:
    """A gamma prior on the variable or its ``inverse``, improper if ``shape`` or ``rate`` is 0."""
    if shape and rate:
        distribution = pm.InverseGamma if inverse else pm.Gamma
        return distribution(name, alpha=double(shape), beta=double(rate), **kwargs)
    value = pm.HalfFlat(name, **kwargs)
    power = -1 if inverse else 1
    pm.Potential(
        f"{name}_prior", double(power * shape - 1) * pt.log(value) - double(rate) * value**power
    )
    return value


def free(name: str, like: Any) -> Any:
    """An unconstrained coordinate for the sampler, with the shape of ``like``."""
    return pm.Flat(f"_{name}_free", shape=like.type.shape)


def positive(name: str, start: Any, unit: Any) -> tuple[Any, Any]:
    """Return a flat positive variable near ``start * unit``, and its log less ``log(unit)``.

    The sampler sees its logarithm below ``unit`` and its square root above. On a plain log scale a
    gamma density ends in a wall of unbounded curvature, where NUTS diverges if the shape is small.
    """
    x = free(name, start) + pt.sqrt(start)
    # A shape far below 1/2 spreads the logarithm over hundreds of units: draw that tail in.
    stretch = pt.maximum(0.5 / start - 1, 0)
    left = -x - pt.log1p(stretch)
    u = x - stretch * pt.softplus(left)
    root = pt.softplus(u)
    far = u < -30  # there softplus(u) is exp(u), which may underflow
    log_root = pt.switch(far, u, pt.log(pt.switch(far, 1.0, root)))
    pm.Potential(f"{name}_jacobian", log_root + u - root + pt.log1p(stretch * pt.sigmoid(left)))
    return unit * root**2, 2 * log_root
