"""Densities of a model and of its parts, kept while the model stays as it was.

For a small model, deriving a part's graph takes as long as sampling it.
"""

import math
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.type import TensorType

from partialbayes.engine.density import Density, log_density
from partialbayes.engine.fingerprint import fingerprint

_KEPT: weakref.WeakKeyDictionary[Any, tuple[Any, dict[Any, Density]]] = weakref.WeakKeyDictionary()


def part_of(
    model: Any,
    *,
    unknowns: tuple[str, ...] | None = None,
    given: Mapping[str, Any] | None = None,
    terms: tuple[str, ...] | None = None,
    jacobian: bool = True,
) -> Density:
    """Return ``log_density``'s answer, in which the ``given`` variables vary between data sets."""
    state = _state(model)
    if model not in _KEPT or _KEPT[model][0] != state:
        _KEPT[model] = state, {}
    parts, varying = _KEPT[model][1], tuple(given or ())
    key = (unknowns, varying, terms, jacobian)
    if key not in parts:
        parts[key] = log_density(
            model, varying=varying, given=given, unknowns=unknowns, terms=terms, jacobian=jacobian
        )
    return parts[key]


def owners(density: Density) -> np.ndarray:
    """Return the name of the unknown behind each unconstrained coordinate."""
    return np.repeat(density.names, [math.prod(shape) for shape in density.shapes])


def _state(model: Any) -> Any:
    """Return what equals an earlier state only if no variable, datum or initial value changed."""
    initial = list(model.rvs_to_initial_values.values())
    variables = [*model.named_vars.values(), *model.rvs_to_values.values()]
    variables += [value for value in initial if isinstance(value, Variable)]
    arrays = [
        leaf
        for leaf in graph_inputs(variables)
        if isinstance(leaf, Constant | SharedVariable) and isinstance(leaf.type, TensorType)
    ]
    values = [leaf.data if isinstance(leaf, Constant) else leaf.get_value(True) for leaf in arrays]
    values += [value for value in initial if not isinstance(value, Variable)]
    digest = fingerprint([], [], values) or object()
    return digest, variables, list(model.rvs_to_transforms.values())
