"""Between plain arrays of draws and the ``xarray.DataTree`` that ArviZ takes."""

import functools
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
DEFAULT_DRAWS = 10_000
"""Draws per chain. Four chains of these show a 5% error in an sd, or 0.05 sd in a mean."""

type Dims = Mapping[str, Sequence[str | None]]
type Coords = Mapping[str, Any]


def build_dataset(
    arrays: Mapping[str, Any],
    *,
    leading: Sequence[str] = SAMPLE_DIMS,
    dims: Dims | None = None,
    coords: Coords | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Label arrays whose first axes are ``leading``; other axes get ArviZ's default names."""
    values, layout = {name: np.asarray(array) for name, array in arrays.items()}, []
    for name, array in values.items():
        given = (dims or {}).get(name) or ()
        own = [
            given[axis] if axis < len(given) and given[axis] else f"{name}_dim_{axis}"
            for axis in range(array.ndim - len(leading))
        ]
        layout.append((name, (*leading, *own), array.shape))
    used = {dim for _, own, _ in layout for dim in own}
    labels = {d: np.asarray(v) for d, v in (coords or {}).items() if v is not None and d in used}
    plain = {d: v for d, v in labels.items() if v.dtype.kind in "iU" and v.ndim == 1}
    key = tuple((dim, v.dtype, v.tobytes()) for dim, v in plain.items())
    dataset = _blank(tuple(layout), key).copy(data=values)
    dataset.attrs = dict(attrs or {})
    others = {dim: v for dim, v in labels.items() if dim not in plain}
    return dataset.assign_coords(others) if others else dataset


@functools.lru_cache(maxsize=32)
def _blank(layout: tuple[Any, ...], labels: tuple[Any, ...]) -> xr.Dataset:
    """A dataset to copy, which is four times as quick as building one."""
    blank = xr.Dataset({name: (dims, np.broadcast_to(0.0, shape)) for name, dims, shape in layout})
    coords: dict[Any, Any] = {dim: pd.RangeIndex(size) for dim, size in blank.sizes.items()}
    return blank.assign_coords(coords | {d: np.frombuffer(data, kind) for d, kind, data in labels})


def build_trace(**groups: xr.Dataset) -> xr.DataTree:
    """Join groups such as ``posterior`` and ``sample_stats``, leaving out empty ones."""
    tree = xr.DataTree()  # given its children here, it would copy them
    tree.children = {name: xr.DataTree(group) for name, group in groups.items() if group.data_vars}
    return tree


def load_trace(source: Any) -> xr.DataTree:
    """Return draws as a tree with a ``posterior`` group whose variables start (chain, draw).

    ``source`` is a DataTree, a Dataset, the path of a netCDF file, or a mapping from names to
    arrays of shape (chain, draw, ...). A flat array or a single column is one chain.
    """
    if isinstance(source, str | os.PathLike):
        source = _open(Path(source))
    if isinstance(source, xr.DataTree):
        groups = {name: node.to_dataset() for name, node in source.children.items()}
        groups.setdefault("posterior", source.to_dataset())
    elif isinstance(source, xr.Dataset):
        groups = {"posterior": source}
    elif isinstance(source, Mapping):
        groups = {"posterior": _from_mapping(source)}
    else:
        raise ValueError(
            "trace must be a DataTree, a netCDF file or a dict of (chain, draw) arrays: "
            f"got {type(source).__name__}"
        )
    posterior = groups["posterior"]
    if not posterior.data_vars or not set(SAMPLE_DIMS) <= set(posterior.dims):
        raise ValueError("trace has no posterior draws with dimensions chain and draw")
    groups["posterior"] = posterior.transpose(*SAMPLE_DIMS, ...)
    return build_trace(**groups)


def _from_mapping(source: Mapping[str, Any]) -> xr.Dataset:
    arrays = {}
    for name, values in source.items():
        if isinstance(values, xr.DataArray) and set(SAMPLE_DIMS) <= set(values.dims):
            values = values.transpose(*SAMPLE_DIMS, ...)
        if np.ma.is_masked(values):
            raise ValueError(f"trace[{name!r}] has masked values: remove or fill them")
        array = np.atleast_2d(values)
        arrays[name] = array.T if array.shape[1:] == (1,) else array
    shapes = {name: values.shape[:2] for name, values in arrays.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"trace's variables differ in their numbers of chains and draws: {shapes}")
    return build_dataset(arrays)


def _open(path: Path) -> xr.DataTree:
    if not path.is_file():
        raise ValueError(f"trace: there is no file {path}")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except (OSError, ValueError) as error:
        raise ValueError(f"trace: {path} is not a netCDF-4 file ({error})") from None


def element_labels(name: str, axes: Sequence[Iterable[Any]]) -> list[str]:
    """Name a variable's scalar elements in C order, as ``theta[A]``, given its axes' labels.

    Where an axis repeats a label, each gets its position too.
    """
    if not axes:
        return [name]
    texts = [list(map(str, axis)) for axis in axes]
    distinct = [
        axis if len(set(axis)) == len(axis) else [f"{text} #{i}" for i, text in enumerate(axis)]
        for axis in texts
    ]
    return [f"{name}[{', '.join(index)}]" for index in itertools.product(*distinct)]


def scalar_draws(posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """Split every variable into labelled scalar elements, each of shape (chain, draw)."""
    elements: dict[str, np.ndarray] = {}
    for name, variable in posterior.data_vars.items():
        labels = element_labels(str(name), [variable[dim].values for dim in variable.dims[2:]])
        flat = variable.values.reshape(*variable.shape[:2], -1)
        elements.update(zip(labels, np.moveaxis(flat, -1, 0), strict=True))
    return elements
