"""Normal likelihoods in their sufficient statistics, so that a gradient need not read every row.

Where the mean is linear, the likelihood depends on the rows only through a sum of squares, which no
rotation of them changes. A QR factorisation, taken group by group, leaves a few rows that matter.
"""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Variable
from scipy import sparse

from partialbayes.core.inputs import Array
from partialbayes.engine.evaluation import is_data, value_of
from partialbayes.engine.linear import NotLinearError, Term, at_rows, terms_of

_FEWEST_ROWS = 100
_AT_ONCE = 2**13  # rows factorised, which are copied twice
_LEAST_SAVING = 2  # the factor by which the numbers read must fall


@np.errstate(all="ignore")
def reduced_logp(observed: Variable, mean: Variable, sd: Variable) -> Variable | None:
    """Return the summed log density of a normal vector, or None if no shorter form is known."""
    if not is_data(observed) or (rows := len(values := value_of(observed))) < _FEWEST_ROWS:
        return None
    try:
        terms, spread = terms_of(mean, rows), terms_of(sd, rows)
    except (NotLinearError, IndexError, ValueError):  # the plain form will name what is wrong
        return None
    (weights, scale, by_group), *others = spread
    if others or by_group or weights.shape[1] > 1:
        return None
    offset = sum(term.columns for term in terms if term.coefficient is None) - values[:, None]
    shared = [term for term in terms if term.coefficient is not None and not term.indexes]
    grouped = [term for term in terms if term.indexes]
    group, count, indexes = _groups(grouped, rows)
    table = np.hstack([*(term.columns for term in (*grouped, *shared)), offset])
    if _LEAST_SAVING * (count * len(grouped) + table.shape[1]) > rows:
        return None
    table /= weights
    constant = np.log(weights).sum() + rows * np.log(2 * np.pi) / 2
    scale = pt.ones(()) if scale is None else scale[0]

    coefficients = pt.concatenate([*(term.coefficient for term in shared), pt.ones(1)])
    effects = [at_rows(term.coefficient, indexes) for term in grouped]
    squares, finite = pt.zeros(()), np.isfinite(constant)
    while effects:
        block, table = _eliminate(table, group, count)
        own, common = _data(block[: len(effects)]), _data(block[len(effects) :])
        parts = [own[place] * effect for place, effect in enumerate(effects)]
        squares += pt.square(pt.add(coefficients @ common, *parts) / scale).sum()
        effects, finite = effects[1:], finite & np.isfinite(block).all()
    rest = table[:0]
    for first in range(0, rows, _AT_ONCE):
        rest = np.linalg.qr(np.vstack([rest, table[first : first + _AT_ONCE]]), mode="r")
    if not (finite and np.isfinite(rest).all()):
        return None
    squares += pt.square(_data(rest) @ coefficients / scale).sum()
    logp = -squares / 2 - _data(rows) * pt.log(scale) - _data(constant)
    return check_parameters(logp, scale > 0, msg="sigma > 0")


def _data(values: Any) -> Any:
    """Hold numbers that compiled code takes as arguments, so that it serves other data too."""
    return pytensor.shared(np.array(values, np.float64, order="C"))


def _groups(terms: list[Term], rows: int) -> tuple[Any, int, dict[Variable, Variable]]:
    """Return each row's group, their number, and for each index a vector of its value by group."""
    values = {index: value_of(index).astype(np.int64) for term in terms for index in term.indexes}
    group = next(iter(values.values()), np.zeros(rows, np.int64))
    same = all(np.array_equal(index, group) for index in values.values())
    if same and 0 <= group.min() <= group.max() < rows:  # empty groups stay, and so do the shapes
        used = np.bincount(group) > 0
        own = np.where(used, np.arange(len(used)), group[0])  # an unused effect may not be finite
        hold = pt.constant if used.all() else pytensor.shared  # a constant range needs no look-up
        return group, len(used), dict.fromkeys(values, hold(own))
    group = np.zeros(rows, np.int64)
    for index in values.values():
        codes = np.unique(index, return_inverse=True)[1]
        _, first, group = np.unique(group * rows + codes, return_index=True, return_inverse=True)
    return group, len(first), {index: pytensor.shared(v[first]) for index, v in values.items()}


def _eliminate(table: Array, group: Any, count: int) -> tuple[Array, Array]:
    """Split off each group's part along the first column, as (column, group); return the rest too.

    This is a step of Gram and Schmidt's method, done twice, which removes its rounding error.
    """
    lengths = np.sqrt(np.bincount(group, np.square(table[:, 0]), count))
    units = table[:, 0] / np.where(lengths > 0, lengths, 1)[group]
    axes = sparse.csr_array((units, group, np.arange(len(group) + 1)), shape=(len(group), count))
    rest, along = table[:, 1:], 0
    for _ in range(2):
        part = axes.T @ rest
        rest, along = rest - axes @ part, along + part
    return np.column_stack([lengths, along]).T, rest
