"""The names of groups and categories, as users give them."""

from typing import Any

import numpy as np

from partialbayes.core.inputs import own_index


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


def own_labels(values: Any, axis: int = 0) -> Any:
    """Return ``own_index``, with the parts of each label of a MultiIndex joined."""
    index = own_index(values, axis)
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
