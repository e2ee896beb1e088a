"""Risk by simulation, for data that no one statistic with a known distribution sums up."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array, as_integer, as_seed, require_memory
from partialbayes.decisions.functions import require_function

_PROBES = 16


@dataclass(frozen=True)
class Simulation:
    """Data from ``simulate(theta, rng, size)``, which returns ``size`` data sets along axis 0.

    Rules receive one data set. Every rule sees the same data, and every theta the same random
    numbers, so that curves are smooth and differences are far more precise than risks.
    """

    simulate: Callable[[float, np.random.Generator, int], Any]
    _: KW_ONLY
    replicates: int = 10_000
    seed: int | None = None

    def __post_init__(self) -> None:
        require_function("simulate", self.simulate)
        replicates = as_integer("replicates", self.replicates, at_least=10)
        object.__setattr__(self, "replicates", replicates)
        object.__setattr__(self, "seed", as_seed(self.seed))
        require_memory("the simulated data", 64 * replicates, "use fewer replicates")

    def _draw(self, theta: float, rng: np.random.Generator, size: int) -> Any:
        data = np.asarray(self.simulate(theta, rng, size))
        if data.shape[:1] != (size,):
            raise ValueError(
                f"simulate must return size = {size} data sets along its first axis: "
                f"got shape {data.shape}"
            )
        require_memory("the simulated data", data.nbytes / size * self.replicates, "use fewer")
        return data

    def at(self, theta: float) -> Any:
        """Return all the replicates at one theta."""
        self._draw(theta, np.random.default_rng(self.seed), 1)
        return self._draw(theta, np.random.default_rng(self.seed), self.replicates)

    def under(self, quantile: Callable[[Array], Any]) -> tuple[Array, Any]:
        """Return a theta from a prior for every replicate, and a data set for each."""
        rng = np.random.default_rng(self.seed)
        theta = np.asarray(quantile(rng.random(self.replicates)), dtype=float)
        return theta, np.concatenate([self._draw(value, rng, 1) for value in theta])


def apply_rule(rule: Callable[..., Any], data: Any) -> Array:
    """Apply a rule to each data set: all at once if that gives what one at a time does.

    A rule that returns a vector could pool the whole stack in a test and still match the probes,
    as ``x * (np.sum(x**2) > 9)`` does, so it must take ``axis`` to be given the stack.
    """
    last = np.linspace(0, len(data) - 1, _PROBES).astype(int)
    singles = np.array([rule(data[index].copy()) for index in last], dtype=float)
    for options in ({}, {"axis": -1})[singles.ndim > 1 :]:
        try:
            together = np.asarray(rule(data.copy(), **options), dtype=float)
        except (TypeError, ValueError, IndexError):
            continue
        fits = together.shape == (len(data), *singles.shape[1:])
        if fits and np.allclose(together[last], singles, rtol=1e-10, atol=0, equal_nan=True):
            return together
    return np.array([rule(one) for one in data.copy()], dtype=float)
