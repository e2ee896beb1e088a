"""Calling a user's function on arrays, whether or not it was written for them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array


def require_function(name: str, function: Any) -> None:
    """Refuse what cannot be called."""
    if not callable(function):
        raise ValueError(f"{name} must be a function: got {type(function).__name__}")


def vectorised[F](function: F) -> F:
    """Mark a function that is known to treat each element alone, so that it need not be probed."""
    vars(function)["vectorised"] = True
    return function


def _matches(function: Callable[..., Any], result: Array, *arguments: Any) -> bool:
    """Try a few values alone: ``x * np.max([x, -x])`` takes an array, but pools all of it."""
    if hasattr(function, "vectorised") or not result.size:
        return True
    full = [np.asarray(a) for a in arguments]
    flat = [(a if a.shape == result.shape else np.broadcast_to(a, result.shape)).flat for a in full]
    for index in (0, result.size // 3, result.size * 5 // 7):
        try:
            alone = float(function(*[a[index] for a in flat]))
        except Exception:  # written for arrays only
            return True
        if not (math.isclose(alone, result.item(index), rel_tol=1e-6) or math.isnan(alone)):
            return False
    return True


def elementwise(name: str, function: Callable[..., Any], values: Array, *others: Any) -> Array:
    """Return one number for each of ``values``, looping if ``function`` takes only numbers."""
    try:
        result = np.asarray(function(values, *others), dtype=np.float64)
        if result.shape == np.shape(values) and _matches(function, result, values, *others):
            return result
    except (TypeError, ValueError):
        pass

    def one(*numbers: Any) -> float:
        try:
            answer = function(*numbers)
        except ArithmeticError:  # the math module raises where NumPy gives inf or nan
            return math.inf
        except ValueError:
            return math.nan
        if np.size(answer) != 1 or np.asarray(answer).dtype.kind not in "biuf":
            raise ValueError(f"{name} must return one number for each value: got {answer!r}")
        return float(np.asarray(answer).item())

    return np.vectorize(one, otypes=[np.float64])(values, *others)
