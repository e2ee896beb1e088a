"""One look for all plots, applied without touching the user's Matplotlib settings."""

import functools
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogFormatterMathtext

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#767676"
COLOURS = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, BLACK, GREY)
LINESTYLES = ("-", "--", "-.", ":")

_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's "$x_$" stays text; write Greek letters as themselves
    "text.usetex": False,
}


def styled[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in the project's style, and return a figure that a notebook shows exactly once."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        plt.draw_if_interactive()  # starts the backend, whose settings the context would undo
        with mpl.rc_context(_SETTINGS):
            figure = draw(*args, **kwargs)
            for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
                if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
                    axis.set_major_formatter("{x:g}")
                    axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))
                axis.get_ticklabels()  # ticks are made lazily: make them under these settings
        if "inline" in mpl.get_backend():
            plt.close(figure)
        return figure

    return wrapper
