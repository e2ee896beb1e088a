"""Setting up a calibration: checking the model against its simulator, and what to rank."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from partialbayes.core.inputs import Array, as_array, require_memory
from partialbayes.core.traces import element_labels
from partialbayes.engine import Density, Settings
from partialbayes.engine.graph import require_continuous, require_model
from partialbayes.studies import quantities as test
from partialbayes.studies.forward import Forward
from partialbayes.studies.identity import density_digest, digest, model_probe, probe
from partialbayes.studies.ranks import ROUNDING
from partialbayes.studies.refits import data_feeds, fed_density
from partialbayes.studies.replicates import fitting_chunk, pilots
from partialbayes.studies.trials import Simulated, Simulator, Source, Trials, Values, stacked

_PILOTS = 200
_IGNORED = "_ignored_data"


class Prepared(NamedTuple):
    """The job, its probes and digests for a store, and what to tell the user of its set-up."""

    trials: Trials
    identify: Callable[[], tuple[Values, Values]]
    remarks: list[str]


def prepare(
    model: Any, simulator: Any, functions: Any, settings: Settings, replicates: int, chunk: int
) -> Prepared:
    """Check the model against its simulator, and settle what is ranked, on pilot simulations."""
    require_model(model)
    require_continuous(model.free_RVs)
    if not isinstance(functions := {} if functions is None else functions, Mapping):
        raise ValueError("quantities must be a dict from names to functions")
    draw = _simulator(model, simulator)
    truth, data = next(pilots("the simulator", functools.partial(_example, model, draw)))
    found = truth | data
    if data and not model.observed_RVs and not any(v.name in found for v in model.data_vars):
        # A model that ignores all the data is still fitted once for each set, and must fail.
        model, name = model.copy(), next(iter(data))
        pm.Data(_IGNORED, np.asarray(data[name], float), model=model)
        feeds = {_IGNORED: name}
    else:
        feeds = data_feeds(model, found, everywhere=not isinstance(draw, Forward))
    density, _ = fed_density(model, feeds, found)
    data = {name: found[name] for name in (*feeds.values(), *data)}
    parameters = _parameters(density, {n: v for n, v in truth.items() if n not in data})
    source = Source(draw, Simulated(parameters, data))
    numbers = sum(np.size(value) for group in source.example for value in group.values())
    width = density.size + sum(map(math.prod, density.output_shapes.values()))
    size = 8.0 * settings.chains * settings.draws * width * (2 * settings.cores + 6)
    require_memory("the fits", size, "take fewer draws, or leave out large Deterministics")

    pilot, summaries = [], []
    for one in itertools.islice(pilots("the simulator", source), _PILOTS):
        pilot.append({n: v for n, v in one.parameters.items() if _is_small(n, v, density)})
        with np.errstate(all="ignore"):
            summaries.append(test.summarise({name: v[None] for name, v in one.data.items()}))
    blocks, sizes = (np.vstack(group) for group in zip(*summaries, strict=True))
    ranked = _ranked(stacked(pilot), density)
    quantities: dict[str, Callable[[Values, Values], Array]] = {}
    remarks = []
    if likelihood := _likelihood(model, simulator, feeds, source.example):
        quantities[test.LIKELIHOOD] = likelihood
    if missing := [name for name in density.names if name not in parameters]:
        unranked = ", ".join([*missing, *([] if likelihood else [f"the {test.LIKELIHOOD}"])])
        remarks.append(f"Not ranked, since the simulator gives no true value: {unranked}.")
    if not isinstance(draw, Forward) and (
        unused := [n for n in truth if n not in parameters | data]
    ):
        remarks.append(f"The simulator gives {', '.join(unused)}, which the model does not have.")
    with np.errstate(all="ignore"):
        quantities[test.DISTANCE] = test.Distance.learn(ranked, blocks, sizes)

    labels = {name: _labels(model, name, values.shape[1:]) for name, values in ranked.items()}
    labels |= {name: [name] for name in quantities}
    tried = {}
    for name, function in functions.items():
        quantities[name] = test.UserQuantity.of(name, function, list(parameters), list(data))
        tried[name] = _try_out(quantities[name], source)
        if name in labels:
            raise ValueError(f"quantities names {name}, which is already ranked: rename it")
        labels[name] = _labels(model, name, tried[name].shape[2:])
    chunk = fitting_chunk(chunk, numbers)
    trials = Trials(
        source, density, feeds, tuple(ranked), quantities, labels, settings, replicates, chunk
    )

    def identify() -> tuple[Values, Values]:
        if isinstance(draw, Forward):
            known_by, output = draw.key, [] if simulator is None else model_probe(simulator)
        else:
            known_by, output = simulator, probe([truth, data])
        digests = {
            "model": density_digest(density),
            "simulator": digest(known_by, ranked, blocks[:8]),
            "quantities": digest(functions, tried),
        }
        probes = {"model": model_probe(model, feeds), "simulator": output}
        return probes | {"quantities": trials.elements}, digests

    return Prepared(trials, identify, remarks)


def _simulator(model: Any, simulator: Any) -> Simulator:
    if simulator is None:
        if not model.observed_RVs and not model.potentials:
            raise ValueError("the model has no observed variable, so there are no data to simulate")
        return Forward(model, {}, role="the model", remedy="give a simulator, or a proper prior")
    if isinstance(simulator, pm.Model):
        return Forward(simulator, {}, role="simulator", remedy="write it as a function instead")
    if not callable(simulator):
        kind = type(simulator).__name__
        raise ValueError(f"simulator must be a pm.Model or a function of a generator: got {kind}")
    return functools.partial(_call, simulator)


def _call(simulator: Callable[..., Any], rng: np.random.Generator) -> tuple[Values, Values]:
    match simulator(rng):
        case Mapping() as values:
            return dict(values), {}
        case (Mapping() as truth, Mapping() as data):
            return dict(truth), dict(data)
        case other:
            raise ValueError(
                "it must return a dict of true values and a dict of data, or one dict of both: "
                f"got {type(other).__name__}"
            )


def _example(model: Any, draw: Simulator, seed: int) -> tuple[Values, Values]:
    """Simulate once, and raise unless the data are finite, which under a vague prior is chance."""
    truth, data = draw(np.random.default_rng(seed))
    for variable in (*model.observed_RVs, *model.data_vars):
        as_array(f"the simulated {variable.name}", (truth | data).get(variable.name, 0))
    return truth, data


def _parameters(density: Density, truth: Values) -> Values:
    """Keep the true values of what the fits report."""
    shapes = density.output_shapes
    parameters = {name: truth[name] for name in shapes if name in truth}
    for name, value in parameters.items():
        if np.shape(value) != shapes[name]:
            raise ValueError(
                f"the simulator gives {name} with shape {np.shape(value)}, but the model's has "
                f"shape {shapes[name]}"
            )
    if not any(_is_small(name, value, density) for name, value in parameters.items()):
        raise ValueError(
            f"the simulator gives no true value for any of {', '.join(density.names)}: "
            f"besides the data, it gives {', '.join(truth) or 'nothing'}"
        )
    return parameters


def _is_small(name: str, value: Any, density: Density) -> bool:
    """A Deterministic with more elements than there are unknowns, such as a fitted line, is not."""
    return name in density.names or np.size(value) <= density.size


def _ranked(pilot: Values, density: Density) -> Values:
    """Leave out Deterministics that vary only by rounding, such as a zero sum."""
    noise = ROUNDING * max(np.median(np.abs(values)) for values in pilot.values())
    return {
        name: values
        for name, values in pilot.items()
        if name in density.names or np.ptp(values, axis=0).max() > noise
    } or pilot


def _likelihood(model: Any, simulator: Any, feeds: Values, example: Simulated) -> Any:
    """Prefer the simulator's likelihood: a model that ignores data has none worth ranking."""
    candidates = [(model, feeds)]
    if isinstance(simulator, pm.Model):
        candidates.insert(0, (simulator, {name: name for name in example.data}))
    for candidate, slots in candidates:
        with contextlib.suppress(ValueError, NotImplementedError):
            return test.Likelihood.of(candidate, slots, *example)
    return None


def _try_out(quantity: Callable[[Values, Values], Array], source: Source) -> Array:
    """Try a function on a few data sets, with 13 true values standing in for draws."""
    some = list(itertools.islice(pilots("the simulator", source), 13))
    draws = stacked([one.parameters for one in some])
    with np.errstate(all="ignore"):
        return quantity(stacked([draws] * 4), stacked([one.data for one in some[:4]]))


def _labels(model: Any, name: str, shape: tuple[int, ...]) -> list[str]:
    dims = model.named_vars_to_dims.get(name) or [None] * len(shape)
    axes = [model.coords.get(dim) or range(size) for dim, size in zip(dims, shape, strict=True)]
    labels = element_labels(name, axes)
    if len(set(labels)) == math.prod(shape):
        return labels
    return element_labels(name, [range(size) for size in shape])
