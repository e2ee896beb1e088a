"""Checked data, and the sufficient statistics that stand in for them and add up over batches."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy

from partialbayes.core.inputs import Array, as_array, as_vector, require, require_aligned

_BLOCK = 2**15  # rows that stay in cache while they are centred and squared


@dataclass(frozen=True)
class Observations:
    """Checked data: the observed variables, the constants that go with them, and their labels."""

    observed: dict[str, Any]
    constants: dict[str, Any] = field(default_factory=dict)
    labels: Any = None
    dims: dict[str, Any] = field(default_factory=dict)

    def copies(self) -> dict[str, Any]:
        """Return the observed arrays, safe from later changes to the user's own."""
        return {name: np.array(values) for name, values in self.observed.items()}


class Summary:
    """Sufficient statistics. ``a + b`` summarises two batches together."""

    def _merge(self, other: Self) -> Self:
        """Add field to field, as suits totals."""
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    @property
    def coords(self) -> dict[str, Any]:
        """The labels of groups or categories."""
        return {}

    def __add__(self, other: Self) -> Self:
        if type(other) is not type(self):
            raise ValueError(f"cannot add {type(other).__name__} to {type(self).__name__}")
        return self._merge(other)


@dataclass(frozen=True, eq=False)
class Moments(Summary):
    """The number of values, their mean, and their sum of squares about the mean."""

    n: Any
    mean: Any
    squares: Any

    @classmethod
    def of(cls, *columns: Array) -> Self:
        """Summarise in one pass, without losing the spread of values far from zero."""
        with np.errstate(over="ignore", invalid="ignore"):
            # Measuring from one of the values also gives constant data exactly no spread.
            blocks = (
                cls._of_block([column[i : i + _BLOCK] - column[0] for column in columns])
                for i in range(0, len(columns[0]), _BLOCK)
            )
            total = functools.reduce(operator.add, blocks)
        require_finite_squares(total.squares)
        return cls(
            total.n, np.squeeze([column[0] for column in columns]) + total.mean, total.squares
        )

    @classmethod
    def _of_block(cls, columns: list[Array]) -> Self:
        means = [column.sum() / len(column) for column in columns]
        for column, mean in zip(columns, means, strict=True):
            column -= mean
        squares = [[np.einsum("i,i", a, b) for a in columns] for b in columns]
        return cls(len(columns[0]), np.squeeze(means)[()], np.squeeze(squares)[()])

    def _merge(self, other: Self) -> Self:
        return type(self)(*pool(self, other, np.multiply.outer))

    def squares_about(self, centre: Any) -> Any:
        """Return the sum of squares about ``centre``."""
        return self.squares + self.n * (self.mean - centre) ** 2


def pool(a: Moments, b: Moments, product: Any) -> tuple[Any, Any, Any]:
    """Combine two sets of moments (Chan, Golub and LeVeque's update)."""
    n, gap = a.n + b.n, b.mean - a.mean
    return n, a.mean + gap * (b.n / n), a.squares + b.squares + product(gap, gap) * (a.n * b.n / n)


def require_finite_squares(squares: Any) -> None:
    if not np.all(np.isfinite(squares)):
        raise ValueError("data are too large to square in float64: rescale them")


def log_factorials(counts: Array) -> float:
    """Return the sum of ``log(count!)``, by tallying when few counts are distinct."""
    if counts.max() >= counts.size:
        return float(scipy.special.gammaln(counts + 1).sum())
    tally = np.bincount(counts.astype(np.intp).ravel())
    return float(tally @ scipy.special.gammaln(np.arange(1.0, len(tally) + 1)))


def as_positive(name: str, values: Any) -> Array:
    array = as_array(name, values)
    require(name, array, array > 0, "must be positive")
    return array


def per_row(name: str, values: Any, data: Any) -> Array:
    """Return a column that accompanies ``data``. A single number stands for every row."""
    column = as_vector(name, values)
    if np.ndim(values):
        require_aligned(data=data, **{name: values})
    return np.broadcast_to(column, np.shape(data)[:1] or (1,))


def encode_labels(name: str, labels: Any, *, sort: bool) -> tuple[Any, Any]:
    """Return each row's position among the distinct labels, and those labels."""
    import pandas as pd

    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked labels: remove or fill them")
    # NumPy would turn a list's NaN among strings into the text "nan".
    column = np.asarray(labels, dtype=object if isinstance(labels, list | tuple) else None)
    if column.ndim > 2 or column.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must be one column of labels, but has shape {column.shape}")
    column = column.reshape(-1)
    if sort and column.dtype.kind == "U":  # pandas would make a Python string of every row
        distinct = np.unique(column)
        codes = np.searchsorted(distinct, column)
    else:
        codes, distinct = pd.factorize(column, sort=sort)
    if codes.size == 0:
        raise ValueError(f"{name} is empty")
    if codes.min() < 0:
        raise ValueError(f"{name} must have no missing labels: {name}[{codes.argmin()}] is missing")
    distinct = np.array(distinct.tolist()) if distinct.dtype == object else distinct
    if len(set(distinct.tolist())) < len(distinct):
        raise ValueError(f"{name} mixes numbers and text that read alike: use one or the other")
    return codes, distinct


def own_index(values: Any, axis: int = 0) -> Any:
    """Return the index that pandas or xarray keeps along an axis, or ``None``."""
    if hasattr(type(values), "indexes"):
        index = values.indexes.get(values.dims[axis]) if values.ndim else None
    else:
        index = values.axes[axis] if hasattr(values, "axes") else None
    if index is not None and index.nlevels > 1:
        return index.map(lambda parts: ", ".join(map(str, parts)))
    return index


def distinct_labels(name: str, labels: Any, index: Any, size: int) -> Any:
    """Return ``size`` labels: as given, or an ``index`` with text or a name, or else ``None``."""
    if labels is None:
        text = getattr(index, "inferred_type", None) in ("string", "categorical")
        if not (text or getattr(index, "name", None)):  # any other only numbers the rows
            return None
        labels = index
    codes, distinct = encode_labels(name, labels, sort=False)
    if len(codes) != size:
        raise ValueError(f"{name} must have {size} labels, as data has: got {len(codes)}")
    if len(distinct) < size:
        repeated = distinct[np.bincount(codes).argmax()]
        raise ValueError(f"{name} must all differ: {repeated} appears more than once")
    return distinct
