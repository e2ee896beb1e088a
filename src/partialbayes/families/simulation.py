"""Simulated data, and the parameters behind them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.inputs import as_array, as_integer, as_vector, require, require_memory


class Simulated(NamedTuple):
    """Simulated data: ``family.posterior(data, **design)`` should recover ``truth``."""

    data: Any
    design: dict[str, Any]
    truth: dict[str, Any]


class Truth:
    """The parameters of one simulation: those the user gave, and the rest from the prior."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(given)
        self.values: dict[str, Any] = {}

    def choose(
        self,
        name: str,
        draw: Callable[[], Any],
        *,
        proper: bool = True,
        size: int | None = None,
        within: tuple[float, float] = (-np.inf, np.inf),
    ) -> Any:
        """Return the given value of ``name``, or else ``draw()`` from its prior."""
        if name in self.given:
            label = f"truth[{name!r}]"
            value: Any = as_array(label, self.given[name])
            if value.size not in (1, size):
                raise ValueError(f"{label} must hold {size or 1} number(s): got {value.size}")
            low, high = within
            require(label, value, (low <= value) & (value <= high), f"must lie in [{low}, {high}]")
            value = value.item() if size is None else np.resize(value, size)
        elif proper:
            value = draw()
        else:
            raise ValueError(
                f"the prior on {name} is improper, so {name} cannot be drawn from it: "
                f"give its value, as truth={{{name!r}: ...}}"
            )
        self.values[name] = value
        return value

    def normal(self, name: str, rng: Any, mean: Any, sd: Any, size: int | None = None) -> Any:
        """Choose a parameter with a normal prior, or a flat one for an infinite ``sd``."""
        proper = bool(np.all(np.isfinite(sd)))
        return self.choose(name, lambda: rng.normal(mean, sd, size), proper=proper, size=size)

    def variance(self, rng: Any, shape: float, rate: float, size: int | None = None) -> Any:
        """Choose ``sigma2``, which may be given as ``precision``, under a gamma prior on that."""
        if {"precision", "sigma2"} <= self.given.keys():
            variance = self.choose("sigma2", float, size=size)
            if not np.allclose(variance * self.choose("precision", float, size=size), 1):
                raise ValueError("truth gives a precision that is not 1 / sigma2")
        name, power = ("precision", 1) if "precision" in self.given else ("sigma2", -1)
        with np.errstate(divide="ignore", over="ignore"):
            value = self.choose(
                name,
                lambda: rate / np.asarray(rng.gamma(shape, size=size))[()],
                proper=shape > 0 and rate > 0,
                size=size,
                within=(np.finfo(float).tiny, np.inf),
            )
        if not np.all(np.isfinite(value)):
            raise ValueError("the prior is so vague that sigma2 overflowed: give it in truth")
        self.values |= {"precision": value**power, "sigma2": value**-power}
        return self.values["sigma2"]


def sample_size(n: Any) -> int:
    """Check the number of observations to simulate."""
    if n is None:
        raise ValueError("n, the number of observations to simulate, is needed")
    n = as_integer("n", n)
    require_memory(f"n = {n:,} observations", 32.0 * n, "lower n")
    return n


def design_column(name: str, values: Any, n: int | None) -> Any:
    """Return a value for each of ``n`` rows; a column of several values sets ``n`` itself."""
    column = as_vector(name, values)
    n = len(column) if n is None else sample_size(n)
    if len(column) not in (1, n):
        raise ValueError(f"{name} must be one number or n = {n} numbers: got {len(column)}")
    return np.resize(column, n)
