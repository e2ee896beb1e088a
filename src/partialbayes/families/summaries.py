"""Checked data, and the sufficient statistics that stand in for them and add up over batches."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy

from partialbayes.core.inputs import Array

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
