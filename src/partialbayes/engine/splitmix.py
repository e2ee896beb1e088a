"""SplitMix64 (Steele, Lea and Flood 2014), on NumPy or JAX arrays alike.

On a small model, JAX's default generator is over half the cost of a NUTS step. This one lets any
draw be computed from its seed and position alone, so draws do not depend on how work is divided.
"""

import math
from typing import Any

import numpy as np

_U = np.uint64


def output(seed: Any, position: Any) -> Any:
    """Return the 64 bits at ``position``, from 0, in the stream that ``seed`` starts."""
    z = seed + _U(0x9E3779B97F4A7C15) * (position.astype(_U) + _U(1))
    z = (z ^ (z >> _U(30))) * _U(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> _U(27))) * _U(0x94D049BB133111EB)
    return z ^ (z >> _U(31))


def spawn(seeds: Any, count: int) -> Any:
    """Return ``count`` new seeds for each of ``seeds``, along a new last axis."""
    return output(np.asarray(seeds, _U)[..., None], np.arange(count))


def uniforms(seeds: Any, count: int) -> Any:
    """Return ``count`` numbers inside (0, 1) for each of ``seeds``, along a new last axis."""
    return ((spawn(seeds, count) >> _U(12)) + 0.5) * 2.0**-52


def jax_generator() -> Any:
    """Return the generator as the ``impl`` of ``jax.random.key``."""
    import jax.numpy as jnp
    from jax.extend.random import define_prng_impl

    def join(key: Any) -> Any:
        return key[0].astype(_U) << _U(32) | key[1].astype(_U)

    def halve(bits: Any) -> Any:
        return jnp.stack([(bits >> _U(32)).astype(np.uint32), bits.astype(np.uint32)], axis=-1)

    def stream(key: Any, shape: tuple[int, ...]) -> Any:
        return output(join(key), np.arange(math.prod(shape)).reshape(shape))

    return define_prng_impl(
        key_shape=(2,),
        seed=lambda seed: halve(seed.astype(_U)),
        split=lambda key, shape: halve(stream(key, shape)),
        random_bits=lambda key, width, shape: stream(key, shape).astype(f"uint{width}"),
        fold_in=lambda key, position: halve(output(join(key), jnp.asarray(position))),
        name="splitmix64",
    )
