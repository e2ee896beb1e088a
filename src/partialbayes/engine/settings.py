"""The options of a fit, checked once."""

import importlib.util
import os
from dataclasses import dataclass
from typing import Self

from partialbayes.core.inputs import as_choice, as_integer, as_number, as_seed
from partialbayes.core.traces import DEFAULT_DRAWS

SAMPLERS = ("blackjax", "pymc", "nutpie", "numpyro")


def installed_samplers() -> list[str]:
    """Return the names that ``sampler=`` can take here."""
    return [name for name in SAMPLERS if importlib.util.find_spec(name)]


def available_cores() -> int:
    """Return the number of cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to sample; see ``sample`` for the meanings. Build it with ``checked``."""

    draws: int
    tune: int | None
    chains: int
    seed: int
    sampler: str
    target_accept: float | None
    cores: int
    progress: bool

    @classmethod
    def checked(
        cls,
        *,
        draws: int = DEFAULT_DRAWS,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        sampler: str = "blackjax",
        target_accept: float | None = None,
        cores: int | None = None,
        progress: bool = True,
    ) -> Self:
        """Refuse bad options, and settle the seed and the cores."""
        if as_choice("sampler", sampler, SAMPLERS) != "blackjax" and (
            sampler not in installed_samplers()
        ):
            raise ValueError(f"sampler {sampler!r} is not installed: pip install {sampler}")
        if target_accept is not None:
            target_accept = as_number("target_accept", target_accept, above=0, below=1)
        return cls(
            draws=as_integer("draws", draws, at_most=10**9),
            tune=None if tune is None else as_integer("tune", tune, at_least=0, at_most=10**6),
            chains=as_integer("chains", chains, at_most=10**5),
            seed=as_seed(seed),
            sampler=sampler,
            target_accept=target_accept,
            cores=available_cores() if cores is None else as_integer("cores", cores),
            progress=bool(progress),
        )
