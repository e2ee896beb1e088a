"""A job's chunks in order, each read from a store, computed here or computed on a Dask cluster."""

import collections
import functools
import pickle
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from partialbayes.core.progress import progress_bar
from partialbayes.studies.replicates import Columns
from partialbayes.studies.store import Store

type Report = Callable[[int], Any]

_AHEAD = 4  # chunks submitted for each of the cluster's threads


class Job(Protocol):
    """Work whose chunks give the same rows wherever and whenever they are run."""

    @property
    def parts(self) -> int: ...

    @property
    def rows(self) -> int: ...

    def run(self, part: int, cores: int | None, report: Report) -> Columns: ...


def require_client(client: Any) -> None:
    """Refuse anything but ``None`` or a Dask client."""
    if client is not None and not all(hasattr(client, name) for name in ("submit", "nthreads")):
        raise ValueError(f"client must be a dask.distributed.Client: got {type(client).__name__}")


def run_job(
    job: Job,
    consume: Callable[[int, Columns], Any],
    *,
    cores: int | None,
    progress: bool,
    store: Store | None,
    client: Any,
) -> None:
    """Hand each chunk to ``consume``, always in the same order, so that sums come out the same."""
    stored = ((part, store.read(part) if store else None) for part in range(job.parts))
    with progress_bar(job.rows, "Simulating", unit="fits", show=progress) as bar:
        done, pending = 0, collections.deque[tuple[int, Any]]()
        try:
            for part, found in stored if client is None else _ahead(job, stored, client, pending):
                if not isinstance(found, dict):
                    found = job.run(part, cores, bar.update) if found is None else found.result()
                    if store:
                        store.write(part, found)
                consume(part, found)
                done += len(found["seed"])
                bar.update(done - bar.n)
        finally:
            if futures := [found for _, found in pending if not isinstance(found, dict)]:
                client.cancel(futures)


def _ahead(
    job: Job, stored: Iterator[tuple[int, Any]], client: Any, pending: collections.deque[Any]
) -> Iterator[tuple[int, Any]]:
    """Put a future in each gap, submitted a few chunks before it is needed."""
    import cloudpickle

    # Unlike scattered data, a task's result is made again if the worker holding it dies.
    packed = client.submit(bytes, cloudpickle.dumps(job), pure=False)
    window = 0
    for part, found in stored:
        if found is None:
            found = client.submit(_run_packed, packed, part, pure=False, priority=-part)
            window = _AHEAD * max(sum(client.nthreads().values()), 1)
        pending.append((part, found))
        while len(pending) > window:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def _run_packed(packed: bytes, part: int) -> Columns:
    return _unpack(packed).run(part, 1, lambda rows: None)


_unpack = functools.lru_cache(maxsize=2)(pickle.loads)
