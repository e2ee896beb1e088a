"""Evaluating a PyTensor graph once, with no compiler."""

from typing import Any

import numpy as np
from pytensor.compile.mode import FAST_COMPILE, Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.link.basic import PerformLinker
from pytensor.tensor.random.type import RandomGeneratorType

IN_PYTHON = Mode(PerformLinker(), FAST_COMPILE.provided_optimizer)
"""PyTensor's own modes all need a writable home folder."""


def is_data(variable: Any) -> bool:
    """Whether an expression depends on constants and ``pm.Data`` alone."""
    return all(
        isinstance(leaf, Constant | SharedVariable)
        and not isinstance(leaf.type, RandomGeneratorType)
        for leaf in graph_inputs([variable])
    )


def value_of(data: Any) -> np.ndarray:
    """Return the present value of an expression of constants and ``pm.Data``."""
    if isinstance(data, SharedVariable):
        return np.asarray(data.get_value(borrow=True))
    return np.asarray(data.data if isinstance(data, Constant) else data.eval(mode=IN_PYTHON))
