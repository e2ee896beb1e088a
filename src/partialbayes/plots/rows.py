"""Plots with a named row for each item."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

MOST_LABELS = 40

_LONGEST = 30


def label_rows(axes: Axes, labels: Any) -> None:
    """Name rows 0, 1, ... from the top down, thinning the names if they would overlap."""
    places = np.arange(0, len(labels), 1 + (len(labels) - 1) // MOST_LABELS)
    names = (str(labels[place]) for place in places)
    axes.set_yticks(places, [s if len(s) <= _LONGEST else f"{s[: _LONGEST - 1]}…" for s in names])
    axes.set_ylim(len(labels) - 0.5, -0.5)


def rows_height(count: int) -> float:
    """Return the height of a figure with so many labelled rows."""
    return max(1.6 + 0.22 * min(count, MOST_LABELS), 3.0)
