"""What every study does with its replicates: seed them, and account for those that go wrong."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from partialbayes.core.inputs import as_integer

type Columns = dict[str, np.ndarray]

OK, UNCONVERGED, FAILED = "ok", "unconverged", "failed"
CHUNK = 250

_MOST_REPLICATES = 10**9
_MOST_LISTED = 10_000
_CHUNK_NUMBERS = 2**23
_TRIES = 32


def replicate_seeds(seed: int, first: int, count: int) -> np.ndarray:
    """Return the seeds of consecutive replicates: 53 bits each, which even a float can hold."""
    generator = np.random.PCG64(seed)
    generator.advance(first)
    return (generator.random_raw(count) >> 11).astype(np.int64)


def checked_sizes(replicates: Any, chunk: Any) -> tuple[int, int]:
    """Refuse bad numbers of replicates in all and in a chunk."""
    return (
        as_integer("replicates", replicates, at_least=2, at_most=_MOST_REPLICATES),
        as_integer("chunk", chunk, at_most=10**5),
    )


def fitting_chunk(chunk: int, numbers: int) -> int:
    """Shrink a chunk whose data sets, of so many numbers each, would crowd memory."""
    return max(1, min(chunk, _CHUNK_NUMBERS // max(numbers, 1)))


def copied(data: Any) -> Any:
    """Copy a data set, which a simulator may write over or an estimator may sort in place."""
    if isinstance(data, dict):
        return {name: copied(value) for name, value in data.items()}
    if type(data) in (tuple, list):
        return type(data)(map(copied, data))
    return data.copy() if hasattr(data, "copy") else data


def describe_error(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def pilots[T](what: str, attempt: Callable[[int], T]) -> Iterator[T]:
    """Yield the results of ``attempt`` on the seeds 0, 1, ..., skipping those that raise.

    A long run of errors is a fault in ``what``, not bad luck.
    """
    errors = 0
    for seed in itertools.count():
        try:
            found = attempt(seed)
        except Exception as error:
            errors += 1
            if errors == _TRIES:
                message = f"{what} failed {_TRIES} times in a row: {describe_error(error)}"
                raise ValueError(message) from error
        else:
            errors = 0
            yield found


class Failures:
    """The rows whose status is not OK. Only the first are listed, so that memory stays flat."""

    def __init__(self, names: Iterable[str]) -> None:
        self._rows: dict[str, list[Any]] = {name: [] for name in names}

    def add(self, columns: Columns) -> None:
        room = _MOST_LISTED - len(self._rows["status"])
        rows = np.flatnonzero(columns["status"] != OK)[:room]
        for name, listed in self._rows.items():
            listed.extend(columns[name][rows].tolist())

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows)


def failure_note(failed: int, unconverged: int, total: str, failures: pd.DataFrame) -> list[str]:
    """Say how many replicates went wrong, if any did, and how to look into them."""
    if failures.empty:
        return []
    first = failures.iloc[0]
    listed = "them" if len(failures) == failed + unconverged else f"the first {len(failures):,}"
    return [
        f"Of {total}, {failed:,} failed and {unconverged:,} did not converge. .failures lists "
        f"{listed}, and .replay reruns one; the first has seed {first.seed} ({first.reason})."
    ]
