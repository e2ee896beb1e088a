"""Simulating a PyMC model forwards, one replicate from each seed.

The draws come from NumPy's generators, through PyTensor's interpreter. That needs no compiling,
and shares no code with the density that the fits use, which is what calibration puts to the test.
"""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.transforms import Interval, _default_transform
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, graph_replace, node_rewriter
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import graph_inputs
from pytensor.link.basic import PerformLinker
from pytensor.tensor.random.type import RandomType

from partialbayes.engine.fingerprint import fingerprint

_LOCK = threading.RLock()  # a PyTensor function has one set of buffers
_MODE = Mode(
    PerformLinker(allow_gc=False),
    RewriteDatabaseQuery(include=["minimum_compile", "merge", "py_only", "random_make_inplace"]),
)
_SUPPORT_TRIES = 50


class Forward:
    """Draws of all a model's variables.

    The free variables in ``fixed``, which holds an example of each, are given at each call.
    """

    def __init__(self, model: Any, fixed: Mapping[str, Any], *, role: str, remedy: str) -> None:
        drawn = [rv for rv in model.free_RVs if rv.name not in fixed]
        flat = [rv.name for rv in drawn if isinstance(rv.owner.op, FlatRV | HalfFlatRV)]
        faults = [f"a flat prior on {', '.join(flat)}"] if flat else []
        faults += [f"the Potential {potential.name}" for potential in model.potentials]
        if faults := faults or _restricted(model, drawn, fixed):
            raise ValueError(
                f"{role} cannot be simulated, since it has {' and '.join(faults)}: {remedy}"
            )
        variables = [*model.free_RVs, *model.deterministics, *model.observed_RVs]
        self.names = [variable.name for variable in variables]
        self.observed = [rv.name for rv in model.observed_RVs]
        self._program = _Program([model[name] for name in fixed], variables)

    @property
    def key(self) -> str | None:
        """A digest of the simulation, where one can be made."""
        return fingerprint(self._program.inputs, self._program.outputs, self.names)

    def __call__(
        self, rng: np.random.Generator, fixed: Iterable[Any] = ()
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the unknowns with the Deterministics, and the observations."""
        truth = dict(zip(self.names, self._program(rng, fixed), strict=True))
        return truth, {name: truth.pop(name) for name in self.observed}


class _Program:
    """Expressions as a function of a generator, so that the model's own are left alone."""

    def __init__(self, fixed: list[Any], outputs: list[Any]) -> None:
        given = {variable: variable.type() for variable in fixed}
        outputs = graph_replace(outputs, given, strict=False) if given else outputs
        outputs = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
        leaves = list(graph_inputs(outputs))
        streams = {leaf: leaf.type() for leaf in leaves if isinstance(leaf.type, RandomType)}
        frozen = {
            leaf: leaf.type.make_constant(leaf.get_value())
            for leaf in leaves
            if hasattr(leaf, "get_value") and leaf not in streams
        }
        self.inputs = [*streams.values(), *given.values()]
        self.outputs = graph_replace(outputs, streams | frozen, strict=False)
        self._streams, self._function = len(streams), None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_function": None}

    def __call__(self, rng: np.random.Generator, fixed: Iterable[Any]) -> list[Any]:
        with _LOCK, np.errstate(all="ignore"):
            if self._function is None:
                self._function = self._compile()
            return self._function(*rng.spawn(self._streams), *fixed)

    def _compile(self) -> Any:
        graph = FunctionGraph(self.inputs, self.outputs)
        in2out(_inline).rewrite(graph)
        inputs = [pytensor.In(x, mutable=isinstance(x.type, RandomType)) for x in graph.inputs]
        return pytensor.function(
            inputs, graph.outputs, mode=_MODE, on_unused_input="ignore", allow_input_downcast=True
        )


@node_rewriter([OpFromGraph])
def _inline(fgraph: Any, node: Any) -> Any:
    """An inner graph would be compiled by Numba, which takes seconds."""
    return inline_ofg_node(node)


def _restricted(model: Any, drawn: list[Any], fixed: Mapping[str, Any]) -> list[str]:
    """Name the transforms, such as ``ordered``, that narrow a prior but not the draws from it."""
    faults = []
    for rv in drawn:
        transform = model.rvs_to_transforms[rv]
        usual = type(_default_transform(rv.owner.op, rv))
        if transform is None or (type(transform) is usual and usual is not Interval):
            continue
        back = transform.backward(transform.forward(rv, *rv.owner.inputs), *rv.owner.inputs)
        program, rng = (
            _Program([model[name] for name in fixed], [rv, back]),
            np.random.default_rng(0),
        )
        if not all(np.allclose(*program(rng, fixed.values())) for _ in range(_SUPPORT_TRIES)):
            faults.append(f"a transform that restricts the prior on {rv.name}")
    return faults
