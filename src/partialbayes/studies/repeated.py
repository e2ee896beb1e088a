"""``study``: how estimators behave over repeated samples, on a grid of truths and sample sizes."""

import functools
import itertools
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.inputs import as_integer, as_level, require_memory
from partialbayes.studies import replicates as shared
from partialbayes.studies.behaviour import Study, Totals
from partialbayes.studies.estimators import Function, Nuts, Outcomes
from partialbayes.studies.grids import Grid, Sampler, is_model
from partialbayes.studies.identity import density_digest, digest, model_probe, probe
from partialbayes.studies.runs import Report, require_client, run_job
from partialbayes.studies.store import open_store

_PROBES = 8
_MOST_CELLS = 10**5


class Replicate(NamedTuple):
    """One simulated data set, the target's true value, and what each estimator made of it."""

    data: Any
    truth: float
    results: dict[str, Any]


@dataclass(frozen=True)
class Samples:
    """A job with a row for each cell, estimator and replicate. Each estimator has one per cell."""

    grid: Grid
    sampler: Sampler
    estimators: dict[str, list[Any]]
    replicates: int
    chunk: int
    seed: int

    @property
    def parts(self) -> int:
        return self.grid.size * -(-self.replicates // self.chunk)

    @property
    def rows(self) -> int:
        return self.grid.size * len(self.estimators) * self.replicates

    def place(self, part: int) -> tuple[int, int]:
        """Return a chunk's cell and its first replicate."""
        index, block = divmod(part, self.parts // self.grid.size)
        return index, block * self.chunk

    def run(self, part: int, cores: int | None, report: Report) -> shared.Columns:
        index, first = self.place(part)
        count, cell = min(self.chunk, self.replicates - first), self.grid.cell(index)
        seeds = shared.replicate_seeds(self.seed, first, count)
        truth, errors, datasets = np.full(count, np.nan), np.full(count, "", object), {}
        for row, seed in enumerate(seeds.tolist()):
            try:
                datasets[row], truth[row] = self.sampler(seed, cell)
            except Exception as error:
                errors[row] = f"the simulator raised {shared.describe_error(error)}"
        rows, outcomes = np.array(list(datasets), int), []
        for bound in self.estimators.values():
            outcomes.append(whole := Outcomes.blank(count)._replace(reasons=errors.copy()))
            found = bound[index](list(datasets.values()), seeds[rows], cores)
            for array, values in zip(whole, found, strict=True):
                array[rows] = values
            report(count)
        values, status, reasons = map(np.concatenate, zip(*outcomes, strict=True))
        each = {"replicate": first + np.arange(count), "seed": seeds, "truth": truth}
        return {
            **{name: np.full(len(status), v) for name, v in self.grid.labels(index).items()},
            "estimator": np.repeat(np.array(list(self.estimators), object), count),
            **{name: np.tile(column, len(outcomes)) for name, column in each.items()},
            **dict(zip(("estimate", "lower", "upper"), values.T, strict=True)),
            "status": status,
            "reason": reasons,
        }

    def replay(self, seed: int, labels: Mapping[str, Any]) -> Replicate:
        index = self.grid.find(labels)
        data, truth = self.sampler(seed, self.grid.cell(index))
        results = {}
        for name, bound in self.estimators.items():
            try:
                results[name] = bound[index].replay(data, seed)
            except Exception as error:
                results[name] = error
        return Replicate(data, truth, results)


def study(
    simulator: Any,
    estimators: Any,
    *,
    truth: Mapping[str, Any] | None = None,
    n: Any = None,
    target: str | None = None,
    replicates: int = 1000,
    level: float = 0.95,
    seed: int | None = None,
    cores: int | None = None,
    progress: bool = True,
    store: str | os.PathLike[str] | None = None,
    client: Any = None,
    chunk: int = shared.CHUNK,
) -> Study:
    """Measure estimators' bias, MSE, coverage and interval width by simulation.

    Parameters
    ----------
    simulator : function, family or pm.Model
        A function is called as ``simulator(rng, n=n, **truth)`` and returns a data set; or a dict
        of further true values, and the data set. A family or model draws what ``truth`` leaves out
        from its prior.
    estimators : dict by name, or one estimator
        Each is a ``Nuts``, a pm.Model (for its posterior mean), or a function of one data set. That
        may return a number, (estimate, lower, upper), a SciPy distribution, an exact posterior, a
        trace such as a cut's, or a table's row. If it has an argument ``seed``, it is given one.
    truth : dict of true values, each one value or a list; all combinations are run
    n : the sample size, or a list of them
    target : the name of the scalar that is estimated; by default, the only one in ``truth``
    replicates : in each cell. Cells use the same seeds, so curves are smooth.
    level : the probability of intervals taken from distributions and draws
    seed, cores, progress, store, client, chunk : as for ``calibrate``
    """
    replicates, chunk = shared.checked_sizes(replicates, chunk)
    level = as_level(level)
    cores = None if cores is None else as_integer("cores", cores)
    require_client(client)
    folder, seed = open_store(store, seed)
    if not isinstance(estimators, Mapping):
        estimators = {"estimate": estimators}
    if not estimators or not all(isinstance(name, str) for name in estimators):
        raise ValueError("estimators must be a dict from one or more names to estimators")
    grid = Grid.of(truth, n)
    if grid.size > _MOST_CELLS:
        raise ValueError(f"truth and n make {grid.size:,} cells, over the limit of {_MOST_CELLS:,}")
    room = 50.0 * grid.size * len(estimators) * (len(estimators) + 4)
    require_memory("the totals", room, "use fewer cells or estimators")
    sampler = Sampler.of(simulator, grid, target)

    def example(attempt: int) -> tuple[Any, float]:
        """Go round the cells from the last, which has the largest n."""
        return sampler(attempt, grid.cell((-1 - attempt * 7919) % grid.size))

    examples = list(itertools.islice(shared.pilots("the simulator", example), _PROBES))
    chunk = shared.fitting_chunk(chunk, max(_numbers(data) for data, _ in examples))
    bound = {name: _bind(name, e, grid, sampler, level) for name, e in estimators.items()}
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):
        for name, (first, *_) in bound.items():
            if isinstance(first, Function):
                attempt = functools.partial(_attempt, first, example)
                next(shared.pilots(f"estimators[{name!r}]", attempt))
    if folder:
        settings = {"kind": "study", "replicates": replicates, "chunk": chunk, "seed": seed}
        settings |= {"target": sampler.target, "level": level, "fixed values": grid.fixed}
        settings |= {
            "grid": list(grid.axes.items()),
            "estimators": list(map(_options, estimators.items())),
        }
        folder.claim(settings, *_identify(simulator, sampler, bound, examples))

    samples = Samples(grid, sampler, bound, replicates, chunk, seed)
    totals = Totals(grid, list(bound))
    failures = shared.Failures((*grid.axes, "estimator", "replicate", "seed", "status", "reason"))

    def consume(part: int, columns: shared.Columns) -> None:
        totals.add(samples.place(part)[0], columns)
        failures.add(columns)

    run_job(samples, consume, cores=cores, progress=progress, store=folder, client=client)
    return Study(totals, failures.table(), sampler.target, level, replicates, seed, samples.replay)


def _attempt(function: Function, example: Any, seed: int) -> Any:
    return function.one(example(seed)[0], seed)


def _numbers(data: Any) -> int:
    if isinstance(data, Mapping | tuple):
        return sum(map(_numbers, data.values() if isinstance(data, Mapping) else data))
    return int(getattr(data, "size", len(data) if isinstance(data, list) else 1))


def _bind(name: str, estimator: Any, grid: Grid, sampler: Sampler, level: float) -> list[Any]:
    """Return the estimator for each cell."""
    label = f"estimators[{name!r}]"
    if is_model(estimator):
        estimator = Nuts(estimator)
    if not isinstance(estimator, Nuts):
        if not callable(estimator):
            kind = type(estimator).__name__
            raise ValueError(f"{label} must be a function, a Nuts or a pm.Model: got {kind}")
        return [Function.of(estimator, sampler.target, level)] * grid.size

    from partialbayes.studies.fitted import Fitted

    def fitted(index: int) -> Fitted:
        attempt = functools.partial(sampler, cell=grid.cell(index))
        two = [data for data, _ in itertools.islice(shared.pilots("the simulator", attempt), 2)]
        try:
            return Fitted.of(estimator, two, sampler.target, level)
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from error

    if not is_model(estimator.model):
        return [fitted(index) for index in range(grid.size)]
    if len(grid.axes.get("n", ())) > 1:
        raise ValueError(
            f"{label} is a model of one sample size, but n varies: give Nuts a function that "
            "builds the model from a data set"
        )
    return [fitted(0)] * grid.size


def _options(item: tuple[str, Any]) -> list[Any]:
    name, estimator = item
    nuts = Nuts(estimator) if is_model(estimator) else estimator
    fields = ("variable", "summary", "draws", "tune", "chains", "target_accept")
    return [name, *(getattr(nuts, field) for field in fields if isinstance(nuts, Nuts))]


def _identify(
    simulator: Any, sampler: Sampler, bound: dict[str, list[Any]], examples: list[Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return probes and digests. No probe rests on PyMC's draws, which other releases may alter."""
    from_pymc, probes, digests = is_model(simulator), [], []
    for cells in bound.values():
        first = cells[0]
        if isinstance(first, Function):
            values = first([data for data, _ in examples], np.arange(len(examples)), None).values
            probes.append([] if from_pymc or first.seeded else values.tolist())
            digests.append(digest(first.function, values))
        else:
            probes.append([] if from_pymc and first.built else first.probe())
            digests.append(digest([density_digest(cell.density) for cell in cells]))
    output = model_probe(simulator) if from_pymc else probe(examples)
    return (
        {"simulator": output, "estimators": probes},
        {"simulator": digest(sampler.known_by, examples), "estimators": digest(digests)},
    )
