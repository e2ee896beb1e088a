"""A digest of what a PyTensor graph computes, so that compiled code is reused without tracing.

A false match would give another model's answer. So only operations from PyTensor and PyMC that
declare what defines them are described; with any other, there is no digest.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasMultipleInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from pytensor.scalar.basic import ScalarOp
from pytensor.scan.op import Scan, ScanInfo
from pytensor.tensor.random.type import RandomType


class _OpaqueError(Exception):
    pass


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], extra: Any) -> str | None:
    """Digest ``outputs`` as functions of ``inputs``; other leaves count by their values."""
    try:
        return _digest((_graph(inputs, outputs), _describe(extra)))
    except _OpaqueError:
        return None


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _graph(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[str]:
    seen = {leaf: _digest((index, _describe(leaf.type))) for index, leaf in enumerate(inputs)}

    def name(variable: Variable) -> str:
        if variable not in seen:
            if isinstance(variable.type, RandomType):
                value = None
            elif isinstance(variable, Constant):
                value = variable.data
            elif isinstance(variable, SharedVariable):
                value = variable.get_value(borrow=True)
            else:
                raise _OpaqueError
            seen[variable] = _digest(_describe((variable.type, value)))
        return seen[variable]

    for node in toposort(outputs, blockers=inputs):
        call = (_describe(node.op), [name(variable) for variable in node.inputs])
        for index, variable in enumerate(node.outputs):
            seen[variable] = _digest((call, index, _describe(variable.type)))
    return [name(variable) for variable in outputs]


def _describe(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float | np.dtype):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "O":
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, slice):
        return "slice", _describe((value.start, value.stop, value.step))
    if isinstance(value, Mapping):
        return "mapping", _describe(list(value.items()))
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    kind = value if isinstance(value, type) else type(value)
    if not kind.__module__.startswith(("pytensor.", "pymc.", "builtins")):
        raise _OpaqueError
    described: list[Any] = [kind.__module__, kind.__qualname__]
    if value is kind:
        return described
    if isinstance(value, Type | ScanInfo):
        return [*described, repr(value), getattr(value, "shape", None)]
    if isinstance(value, OpFromGraph | Scan):
        described.append(_graph(value.fgraph.inputs, value.fgraph.outputs))
        described.append(_describe(getattr(value, "info", None)))
    elif isinstance(value, HasMultipleInnerGraph) or not (
        isinstance(value, ScalarOp) or (isinstance(value, Op) and hasattr(value, "__props__"))
    ):
        raise _OpaqueError
    return described + [_describe(getattr(value, p)) for p in getattr(value, "__props__", ())]
