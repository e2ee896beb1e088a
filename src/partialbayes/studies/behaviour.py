"""What a study found: running totals, and the labelled averages made from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from partialbayes.core.inputs import Array, as_choice, as_integer
from partialbayes.core.results import Result
from partialbayes.studies.grids import Grid
from partialbayes.studies.replicates import FAILED, UNCONVERGED, Columns, failure_note

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURES = ("bias", "mse", "coverage", "width")


class Totals:
    """Means and squared deviations by cell, estimator and measure, merged a chunk at a time.

    After ``MEASURES`` come the differences of squared error from each estimator.
    """

    def __init__(self, grid: Grid, names: list[str]) -> None:
        self.grid, self.names = grid, names
        shape = (grid.size, len(names), len(MEASURES) + len(names))
        self.count, self.mean, self.squares = np.zeros((3, *shape))
        self.lost = {status: np.zeros(shape[:2], np.int64) for status in (FAILED, UNCONVERGED)}

    @np.errstate(all="ignore")
    def add(self, cell: int, columns: Columns) -> None:
        status, truth, estimate, lower, upper = (
            columns[name].reshape(len(self.names), -1)
            for name in ("status", "truth", "estimate", "lower", "upper")
        )
        for name, counts in self.lost.items():
            counts[cell] += (status == name).sum(axis=1)
        error, width = estimate - truth, upper - lower
        covered = np.where(np.isnan(width), np.nan, (lower <= truth) & (truth <= upper))
        own = np.stack([error, error**2, covered, width], axis=1)
        own = np.where((status == FAILED)[:, None], np.nan, own)
        values = np.concatenate([own, own[:, 1:2] - own[None, :, 1]], axis=1)
        known = ~np.isnan(values)
        count = known.sum(axis=2)
        mean = values.sum(axis=2, where=known) / np.maximum(count, 1)
        squares = ((values - mean[..., None]) ** 2).sum(axis=2, where=known)
        before, old = self.count[cell].copy(), self.mean[cell]
        self.count[cell] += count
        share = count / np.maximum(self.count[cell], 1)
        self.squares[cell] += squares + (mean - old) ** 2 * before * share
        self.mean[cell] = old * (1 - share) + mean * share

    @np.errstate(all="ignore")
    def averages(self, measure: int) -> tuple[Array, Array]:
        """Return a measure's mean and its Monte Carlo standard error, by cell and estimator."""
        count, mean, squares = (a[..., measure] for a in (self.count, self.mean, self.squares))
        mcse = np.sqrt(squares / (count * (count - 1)))
        return np.where(count > 0, mean, np.nan), np.where(count > 1, mcse, np.nan)

    def labelled(self, arrays: Mapping[str, Any]) -> xr.Dataset:
        dims, shape = (*self.grid.axes, "estimator"), (*self.grid.shape, len(self.names))
        coords = {**self.grid.coords, "estimator": self.names, **self.grid.fixed}
        return xr.Dataset({name: (dims, a.reshape(shape)) for name, a in arrays.items()}, coords)


@dataclass(frozen=True, repr=False, eq=False)
class Study(Result):
    """How estimators behaved over repeated samples.

    Attributes
    ----------
    curves : xarray.Dataset
        ``bias``, ``mse``, ``coverage`` and ``width``, each with its ``..._mcse``, and the numbers
        of replicates ``failed`` and ``unconverged``, over the grid and ``estimator``. Failed
        replicates are left out of the averages; unconverged ones are kept in.
    table : DataFrame
        The same, for reading.
    failures : DataFrame
        The replicates that failed or did not converge, with their seeds.
    """

    _totals: Totals
    failures: pd.DataFrame
    target: str
    level: float
    replicates: int
    seed: int
    _replay: Callable[[int, Mapping[str, Any]], Any]

    @cached_property
    def curves(self) -> xr.Dataset:
        arrays: dict[str, Any] = {}
        for index, name in enumerate(MEASURES):
            arrays[name], arrays[f"{name}_mcse"] = self._totals.averages(index)
        attrs = {"target": self.target, "level": self.level, "replicates": self.replicates}
        found = self._totals.labelled(arrays | self._totals.lost)
        return found.assign_attrs(attrs, seed=str(self.seed))

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.curves.reset_coords(drop=True).to_dataframe(list(self.curves.mse.dims))

    def difference(self, first: str, second: str) -> xr.Dataset:
        """Return the ``first`` estimator's ``mse`` less the ``second``'s, with its ``mse_mcse``.

        Both saw the same data, so this is known better than either MSE.
        """
        names = self._totals.names
        place = names.index(as_choice("second", second, names))
        mean, mcse = self._totals.averages(len(MEASURES) + place)
        found = self._totals.labelled({"mse": mean, "mse_mcse": mcse})
        return found.sel(estimator=as_choice("first", first, names), drop=True)

    def break_even(self, first: str, second: str, *, along: str | None = None) -> pd.DataFrame:
        """Find where two estimators' MSEs cross, on a cubic spline through the grid's points.

        There is a row for each crossing: the place ``along`` one axis (by default the first), its
        ``mcse``, and the other axes' values. The MCSE leaves out the spline's own error.
        """
        from scipy.interpolate import CubicSpline

        along = self.axis(along)
        if along is None:
            raise ValueError("break_even needs a grid: give truth or n several values")
        gap = self.difference(first, second).sortby(along).transpose(..., along)
        x, others, rows = gap[along].values, gap.mse.dims[:-1], []
        for index in np.ndindex(gap.mse.shape[:-1]):
            mse, mcse = gap.mse.values[index], gap.mse_mcse.values[index]
            known = np.isfinite(mse)
            if known.sum() < 2:
                continue
            spline = CubicSpline(x[known], mse[known])
            place = [gap[dim].values[i] for dim, i in zip(others, index, strict=True)]
            for root in spline.roots(extrapolate=False):
                if np.isfinite(root) and (slope := abs(float(spline(root, 1)))):
                    # Neighbouring cells share their seeds, so their errors do not average out.
                    rows.append([*place, root, np.interp(root, x[known], mcse[known]) / slope])
        return pd.DataFrame(rows, columns=[*others, along, "mcse"])

    def axis(self, along: str | None) -> str | None:
        """Check the name of an axis with several values; for ``None``, return the first, if any."""
        axes = [name for name, values in self._totals.grid.axes.items() if len(values) > 1]
        return next(iter(axes), None) if along is None else as_choice("along", along, axes)

    def replay(self, seed: int, **cell: Any) -> Any:
        """Run one replicate again, as ``replay(seed, alpha=0.5, n=10)``.

        Returns its ``data``, the ``truth``, and ``results``: by estimator, what it returned or the
        exception it raised. A ``Nuts`` gives its trace.
        """
        return self._replay(as_integer("seed", seed, at_least=0, at_most=2**53), cell)

    def headline(self) -> str:
        cells = self._totals.grid.size
        fixed = ", ".join(f"{name} = {value:g}" for name, value in self._totals.grid.fixed.items())
        return (
            f"Estimating {self.target} from {self.replicates:,} simulated data sets"
            f"{f' in each of {cells:,} cells' * (cells > 1)}{f', with {fixed}' * bool(fixed)}"
        )

    def shown_table(self) -> pd.DataFrame:
        quiet = [name for name in (FAILED, UNCONVERGED) if not self.table[name].any()]
        return self.table.drop(columns=quiet).dropna(axis=1, how="all")

    def notes(self) -> list[str]:
        failed, unconverged = (int(self.curves[name].sum()) for name in (FAILED, UNCONVERGED))
        total = f"{self.curves.mse.size * self.replicates:,} estimates"
        notes = failure_note(failed, unconverged, total, self.failures)
        if failed:
            notes.append("The averages leave out the failures, which may flatter an estimator.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"seed": self.seed, "failures": self.failures}

    def plot(self, *, along: str | None = None, **select: Any) -> Figure:
        """Draw each measure ``along`` one axis, with a row for each value of the other axes.

        ``select`` keeps some of those values only, as ``n=10``.
        """
        from partialbayes.plots.studies import study_plot

        return study_plot(self, along=along, **select)
