"""What is costly to solve for one correlation, read off between solved ones for many."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy.interpolate import CubicSpline

from partialbayes.core.inputs import Array

LARGEST_RHO = 1 - 1e-10
"""Beyond this, 1 - rho^2 is mostly the rounding error of the covariance."""

_SOLVED_EXACTLY = 16  # as many distinct correlations cost less to solve than to interpolate
_SMALLEST_RHO = 1e-4  # stands for the limit from above: one rule's interval jumps at rho = 0
_SPACING, _REFINEMENT = 0.0625, 16


class Correlations:
    """The values of |rho| at which to solve: those needed, or nodes ``z`` = atanh |rho|."""

    def __init__(self, nodes: Array, z: Array | None = None) -> None:
        self._nodes, self._z = nodes, z
        self._tables: dict[Any, Array] = {}

    @classmethod
    def serving(cls, rho: Array) -> Self:
        """Solve a few correlations as they are, and interpolate for many."""
        low, high = rho.min(), rho.max()
        if low == high:
            return cls(np.abs([low]))
        if rho.size <= 1000 and len(distinct := np.unique(np.abs(rho))) <= _SOLVED_EXACTLY:
            return cls(distinct)
        return cls.spanning(max(low, -high, 0), max(high, -low), _SPACING)

    @classmethod
    def spanning(cls, least: float, most: float, spacing: float) -> Self:
        """Solve at multiples of ``spacing`` in Fisher's z, to be joined by a cubic spline."""
        first = max(int(np.arctanh(least) / spacing - 0.5), 0)
        z = spacing * np.arange(first, max(np.arctanh(most) / spacing + 1, first + 4))
        return cls(np.maximum(np.tanh(z), _SMALLEST_RHO), z)

    def table(self, solve: Callable[..., Any], *arguments: Any) -> Array:
        """Return ``solve(rho, *arguments)`` along a first axis that ``position`` indexes."""
        key = (solve, *arguments)
        if key not in self._tables:
            table = np.array([solve(float(rho), *arguments) for rho in self._nodes])
            if self._z is not None:
                start = "clamped" if self._z[0] == 0 else "not-a-knot"  # all are even in rho
                fine = np.linspace(self._z[0], self._z[-1], _REFINEMENT * (len(self._z) - 1) + 1)
                table = CubicSpline(self._z, table, bc_type=(start, "not-a-knot"))(fine)
            self._tables[key] = table
        return self._tables[key]

    def position(self, rho: Array) -> Any:
        """Return where each correlation falls along a table's first axis."""
        if self._z is None:
            return np.searchsorted(self._nodes, np.abs(rho)) if len(self._nodes) > 1 else 0
        z = np.clip(np.arctanh(np.abs(rho)), self._z[0], self._z[-1])
        return (z - self._z[0]) * (_REFINEMENT / (self._z[1] - self._z[0]))


def read_between(table: Array, *position: Any) -> Array:
    """Interpolate linearly at fractional indices; an integer index is taken as it is."""
    for axis, index in enumerate(position):
        if np.asarray(index).dtype.kind == "f":
            cell = np.minimum(index.astype(np.intp), table.shape[axis] - 2)
            low, high = (
                read_between(table, *position[:axis], edge, *position[axis + 1 :])
                for edge in (cell, cell + 1)
            )
            return low + (index - cell) * (high - low)
    return table[position]
