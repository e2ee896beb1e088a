"""How a store knows its models and functions again.

A *probe* is a few numbers that something computes, which any release reproduces. A *digest* also
covers code, graphs and random draws, so it sees far more, but holds only for the same software.
"""

import dataclasses
import functools
import hashlib
import sys
import types
from collections.abc import Collection, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

_BITS = 30  # of a computed number: other processors may round its last bits otherwise
_MOST_PROBED = 64  # numbers


@functools.cache
def software() -> str:
    """Digest Python's version, the libraries' and this package's source."""
    source = [file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = ("numpy", "scipy", "pymc", "pytensor", "jax", "blackjax")
    return digest(sys.version, [version(name) for name in libraries], source)


def probe(value: Any) -> list[float]:
    """Reduce each numeric array within ``value`` to a weighted sum."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [number for item in items for number in probe(item)][:_MOST_PROBED]
    array = np.ravel(value) if isinstance(value, float | int) or hasattr(value, "shape") else None
    if array is None or array.dtype.kind not in "biuf":
        return []
    return [float(array @ (2 + np.sin(np.arange(array.size))))]


def model_probe(model: Any, varying: Collection[str] = ()) -> list[float]:
    """Return a model's log density at fixed points, or nothing if the engine cannot evaluate it."""
    from partialbayes.engine import log_density

    try:
        density = log_density(model, varying=tuple(varying))
        points = np.sin(np.arange(1, 4 * density.size + 1)).reshape(4, -1)
        return density.derivatives(points, order=1)[0].tolist()
    except (ValueError, NotImplementedError):
        return []


def digest(*values: Any) -> str:
    """Digest numbers, text, functions and containers of them. Other objects count by type."""
    return hashlib.sha256(repr(_describe(values)).encode()).hexdigest()[:32]


def density_digest(density: Any) -> str:
    """Digest what a model computes from the data that vary."""
    graph = density.graph
    fixed = [
        hashlib.sha256(value.tobytes()).hexdigest()
        for name, value in graph.data.items()
        if name not in density.varying
    ]
    if graph.key is not None:
        return digest(graph.names, graph.key, fixed)
    points = density.start() + np.random.default_rng(0).normal(size=(16, density.size))
    return digest(graph.names, density.logp(points), fixed)


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, str | bytes | int):
        return value
    if isinstance(value, Mapping):
        return _describe(list(value.items()))
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(_describe(item)) for item in value)
    if isinstance(value, float) or hasattr(value, "__array__"):
        return _array(np.asarray(value))
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, value.keywords))
    if isinstance(value, types.MethodType):
        return _describe((value.__func__, value.__self__))
    if isinstance(value, types.CodeType):
        return _describe((value.co_code, value.co_consts, value.co_names))
    if isinstance(value, types.FunctionType):
        return _describe((value.__code__, value.__defaults__, value.__kwdefaults__, _floats(value)))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__qualname__, _describe(fields)
    return getattr(value, "__qualname__", type(value).__qualname__)


def _array(array: np.ndarray) -> Any:
    if array.dtype.kind not in "biuf":
        return _describe(array.tolist()) if array.ndim else type(array.item()).__qualname__
    mantissa, exponent = np.frexp(array.astype(np.float64))
    rounded = np.ldexp(np.round(mantissa * 2.0**_BITS), exponent - _BITS) + 0.0
    rounded = np.where(np.isnan(rounded), np.nan, rounded)  # one of NaN's many bit patterns
    return array.shape, hashlib.sha256(rounded.tobytes()).hexdigest()


def _floats(function: types.FunctionType) -> list[float]:
    """Return the floats that a function takes from outside: a threshold, but not a counter."""
    outside = [function.__globals__.get(name) for name in function.__code__.co_names]
    outside += [cell.cell_contents for cell in function.__closure__ or ()]
    return [value for value in outside if isinstance(value, float)]
