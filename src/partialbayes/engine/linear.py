"""Reading a vector expression as fixed columns of data times coefficients that depend on unknowns.

A coefficient is either one number for all rows, or one for each group of rows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, _matmul
from pytensor.tensor.subtensor import AdvancedSubtensor

from partialbayes.engine.evaluation import is_data, value_of

_LONGEST = 250  # operations and operands


class NotLinearError(Exception):
    """The expression has some other form."""


class Term(NamedTuple):
    """``columns``, of shape (row, column), times a ``coefficient``, which is None for data alone.

    With ``indexes``, there is one column, and the coefficient has a value for each row that depends
    on the row only through them. Without, it has a value for each column.
    """

    columns: np.ndarray
    coefficient: Any = None
    indexes: tuple[Variable, ...] = ()


def terms_of(vector: Variable, rows: int) -> list[Term]:
    """Return terms that add up to a vector, which has this many rows or broadcasts to them."""
    sizes: dict[Variable, int] = {}  # written out, so that a part used twice counts twice
    for node in toposort([vector]):
        for output in node.outputs:
            opened = isinstance(node.op, Elemwise | ViewOp) and not all(output.type.broadcastable)
            sizes[output] = 1 + opened * sum(sizes.get(part, 1) for part in node.inputs)
    if sizes.get(vector, 1) > _LONGEST:
        raise NotLinearError
    return list(_terms(vector, np.ones((rows, 1)), ()))


def _terms(vector: Any, weights: np.ndarray, factors: tuple[Any, ...]) -> Iterator[Term]:
    """Yield the terms of ``vector`` times a column of ``weights`` and some single ``factors``."""
    if vector.dtype != "float64" and not is_data(vector):
        raise NotLinearError
    node = vector.owner
    if is_data(vector):
        yield Term(weights * _column(vector, len(weights)), pt.mul(*factors) if factors else None)
    elif (indexes := _indexes(vector, len(weights))) is not None:
        yield Term(weights, pt.mul(vector, *factors), indexes)
    elif node is None:
        raise NotLinearError
    elif isinstance(node.op, ViewOp):
        yield from _terms(node.inputs[0], weights, factors)
    elif node.op in (pt.add, pt.sub, pt.neg):
        for place, part in enumerate(node.inputs):
            negated = node.op == pt.neg or (node.op == pt.sub and place == 1)
            yield from _terms(part, -weights if negated else weights, factors)
    elif node.op in (pt.mul, pt.true_div):
        rest: list[Variable] = []
        for place, part in enumerate(node.inputs):
            divides = node.op == pt.true_div and place == 1
            if is_data(part):
                weights = weights * _column(part, len(weights)) ** (-1 if divides else 1)
            elif _indexes(part, len(weights)) == ():
                factors = (*factors, 1 / part if divides else part)
            elif divides or rest:
                raise NotLinearError
            else:
                rest.append(part)
        yield from _terms(rest[0] if rest else pt.ones(1), weights, factors)
    else:
        matrix, coefficients = _product(node, len(weights))
        yield Term(weights * matrix, pt.mul(coefficients, *factors))


def _column(data: Variable, rows: int) -> np.ndarray:
    values = np.asarray(value_of(data), np.float64)
    if values.shape != (rows,) and not all(data.type.broadcastable):
        raise NotLinearError
    return values.reshape(-1, 1)


def _indexes(vector: Any, rows: int) -> tuple[Variable, ...] | None:
    """Return the index vectors, of data, through which alone a vector varies by row, if it does."""
    node = vector.owner
    if all(vector.type.broadcastable):
        return ()
    if node is None:
        return None
    if isinstance(node.op, Elemwise | ViewOp):
        parts = [_indexes(part, rows) for part in node.inputs]
        return None if None in parts else tuple(index for part in parts for index in part or ())
    if not isinstance(node.op, AdvancedSubtensor):
        return None
    indexes = tuple(index for index in node.inputs[1:] if getattr(index, "ndim", 0))
    usable = (
        index.ndim == 1
        and np.dtype(index.dtype).kind in "iu"
        and is_data(index)
        and len(value_of(index)) == rows
        for index in indexes
    )
    return indexes if indexes and all(usable) else None


def _product(node: Any, rows: int) -> tuple[np.ndarray, Variable]:
    """Read ``matrix @ coefficients``, or the same the other way round, with a matrix of data."""
    inner = node.inputs[0].owner if isinstance(node.op, DimShuffle) else None
    if inner is None or not (isinstance(inner.op, Dot) or inner.op == _matmul):
        raise NotLinearError
    left, right = inner.inputs
    if left.ndim != 2:
        raise NotLinearError
    if node.op.new_order == (1,):
        left, right = right.T, left.T
    if not is_data(left) or len(matrix := value_of(left)) != rows:
        raise NotLinearError
    return matrix, pt.specify_shape(right[:, 0], matrix.shape[1:])


def at_rows(coefficient: Any, indexes: dict[Variable, Variable]) -> Variable:
    """Return a coefficient that varies by row, with other vectors in place of its indexes."""
    node = coefficient.owner
    if all(coefficient.type.broadcastable):
        return coefficient
    if isinstance(node.op, AdvancedSubtensor):
        return node.op(node.inputs[0], *(indexes.get(index, index) for index in node.inputs[1:]))
    inputs = [at_rows(part, indexes) for part in node.inputs]
    return node.op.make_node(*inputs).outputs[coefficient.index]
