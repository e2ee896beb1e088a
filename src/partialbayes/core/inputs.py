"""Checks on arguments. Each raises a ``ValueError`` that names the argument and the cause."""

import math
import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]


def as_array(name: str, values: Any, *, infinite: bool = False) -> Array:
    """Return ``values`` as float64 of any shape, copying only to convert.

    Empty input, text, missing values and (unless ``infinite``) infinities are refused.
    """
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values: remove or fill them")
    try:
        raw = np.asarray(values)
        if raw.dtype.kind not in "biufO":
            raise TypeError(f"got {'text' if raw.dtype.kind in 'US' else raw.dtype}")
        array = raw.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers, none missing ({error})") from None
    if array.size == 0:
        raise ValueError(f"{name} is empty")
    if infinite:
        require(name, array, ~np.isnan(array), "must have no missing values")
    else:
        require(name, array, np.isfinite(array), "must be finite, with no missing values")
    return array


def require(name: str, array: Array, holds: Any, rule: str) -> None:
    """Refuse ``array``, quoting its first bad entry, unless ``holds`` is true throughout."""
    if np.asarray(holds).all():
        return
    index = np.unravel_index(np.argmin(holds), np.shape(holds))
    value = np.broadcast_to(array, np.shape(holds))[index]
    where = f"{name}[{', '.join(map(str, index))}] is" if index else "got"
    raise ValueError(f"{name} {rule}: {where} {value:g}")


def as_vector(name: str, values: Any) -> Array:
    """Return a number, a sequence or an n x 1 column as a one-dimensional array."""
    array = as_array(name, values)
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1):
        raise ValueError(f"{name} must be one column of numbers, but has shape {array.shape}")
    return array.reshape(-1)


def as_counts(name: str, values: Any) -> Array:
    """Return whole, non-negative numbers of any shape, as floats."""
    array = as_array(name, values)
    require(name, array, array >= 0, "must not be negative")
    require(name, array, array == np.floor(array), "must be whole numbers")
    return array


def as_positive(name: str, values: Any) -> Array:
    """Return positive numbers of any shape."""
    array = as_array(name, values)
    require(name, array, array > 0, "must be positive")
    return array


def as_number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
    infinite: bool = False,
) -> float:
    """Return one number within the given bounds."""
    array = as_array(name, value, infinite=infinite)
    if array.size != 1:
        raise ValueError(f"{name} must be one number, but has shape {array.shape}")
    number = float(array.item())
    for bound, words, holds in (
        (above, "above", number.__gt__),
        (at_least, "at least", number.__ge__),
        (below, "below", number.__lt__),
        (at_most, "at most", number.__le__),
    ):
        if bound is not None and not holds(bound):
            raise ValueError(f"{name} must be {words} {bound:g}: got {number:g}")
    return number


def as_integer(name: str, value: Any, *, at_least: int = 1, at_most: int | None = None) -> int:
    """Return one whole number within the given bounds."""
    number = as_number(name, value, at_least=at_least, at_most=at_most)
    if number != math.floor(number):
        raise ValueError(f"{name} must be a whole number: got {number:g}")
    return int(number)


def as_level(level: Any) -> float:
    """Return an interval's probability."""
    return as_number("level", level, above=0, below=1)


def as_false_alarm(false_alarm: Any) -> float:
    """Return the most often that a right answer may fail a check."""
    return as_number("false_alarm", false_alarm, at_least=1e-9, at_most=0.5)


def as_seed(seed: int | None) -> int:
    """Return the seed to use and record: the given one, or a fresh one for ``None``."""
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a non-negative integer or None: got {seed!r}")
    return int(seed)


def spawn_seed(seed: int, *path: int) -> int:
    """Return the seed of an independent stream, fixed by ``seed`` and its place in the work."""
    state = np.random.SeedSequence(seed, spawn_key=path).generate_state(1, np.uint64)
    return int(state[0] >> np.uint64(1))


def as_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    """Return ``value`` if it is among ``choices``."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}: got {value!r}")
    return value


def require_aligned(**columns: Any) -> None:
    """Refuse columns, as the user gave them, whose lengths or row labels differ."""
    lengths = {name: np.shape(column)[:1] or (1,) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, (length,) in lengths.items())
        raise ValueError(f"{' and '.join(columns)} must have the same length, row for row: {found}")
    indexes = [index for index in map(own_index, columns.values()) if index is not None]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise ValueError(
            f"{' and '.join(columns)} have different indexes, so their rows may not belong "
            "together: align them, or pass .to_numpy() to pair them by position"
        )


def own_index(values: Any, axis: int = 0) -> Any:
    """Return the index that pandas or xarray keeps along an axis, or ``None``."""
    if hasattr(type(values), "indexes"):
        return values.indexes.get(values.dims[axis]) if values.ndim else None
    return values.axes[axis] if hasattr(values, "axes") else None


def per_row(name: str, values: Any, data: Any) -> Array:
    """Return a column that accompanies ``data``. A single number stands for every row."""
    column = as_vector(name, values)
    if np.ndim(values):
        require_aligned(data=data, **{name: values})
    return np.broadcast_to(column, np.shape(data)[:1] or (1,))


def require_memory(what: str, size: float, remedy: str) -> None:
    """Refuse at once a request for ``size`` bytes that exceeds half of the machine's memory."""
    if size < 2**28:
        return
    import psutil

    limit = psutil.virtual_memory().total / 2
    if size > limit:
        raise ValueError(
            f"{what} would need {size / 1e9:,.1f} GB, over the limit of {limit / 1e9:.1f} GB "
            f"(half of this machine's memory): {remedy}"
        )
