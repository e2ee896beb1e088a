"""What all results share: a headline, a table and notes, shown alike everywhere."""

from __future__ import annotations

import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

type Verdict = Literal["pass", "fail", "inconclusive"]

_SHOWN_ROWS = 80


def overall_verdict(verdicts: Iterable[Verdict]) -> Verdict:
    """One failure fails the whole; it passes only if every part does."""
    found = set(verdicts)
    if "fail" in found:
        return "fail"
    return "pass" if found == {"pass"} else "inconclusive"


class Result(ABC):
    """An answer that prints in a terminal and in Jupyter, converts to JSON and plots.

    Subclasses are ``@dataclass(frozen=True, repr=False, eq=False)`` and provide ``table``, as a
    field or a cached property. Those that judge something also provide ``verdict``.
    """

    if TYPE_CHECKING:
        table: Any

    @abstractmethod
    def headline(self) -> str:
        """Say in one line what this is, or what was found."""

    def notes(self) -> list[str]:
        """Return the plain sentences that follow the table."""
        return []

    @abstractmethod
    def plot(self) -> Figure:
        """Draw the result."""

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data; ``to_plain`` makes it valid JSON."""
        verdict = {"verdict": self.verdict} if hasattr(self, "verdict") else {}
        return {**verdict, "headline": self.headline(), "table": self.table, "notes": self.notes()}

    def shown_table(self) -> pd.DataFrame:
        """Return the part of ``table`` worth printing."""
        return self.table

    def further_tables(self) -> dict[str, pd.DataFrame]:
        """Return tables to print after the first, by their titles."""
        return {}

    def __repr__(self) -> str:
        further = [f"{title}\n{_table_text(t)}" for title, t in self.further_tables().items()]
        notes = "\n".join(textwrap.fill(note, 100) for note in self.notes())
        parts = (self.headline(), _table_text(self.shown_table()), *further, notes)
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        tables = {self.headline(): self.shown_table(), **self.further_tables()}
        body = "".join(
            f"<p><strong>{html.escape(title)}</strong></p>{table_html(table)}"
            for title, table in tables.items()
        )
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes())
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}{notes}</div>'


def _table_text(table: pd.DataFrame) -> str:
    if table.empty:
        return ""
    return table.to_string(formatters=_formatters(table), max_rows=_SHOWN_ROWS, na_rep="")


def table_html(table: pd.DataFrame) -> str:
    """Render a table with its text escaped."""
    if table.empty:
        return ""
    return table.to_html(formatters=_formatters(table), max_rows=_SHOWN_ROWS, border=0, na_rep="")


def format_number(value: float, resolution: float = math.inf) -> str:
    """Show four significant figures, or as many more as it takes to see ``resolution``."""
    if math.isnan(value):
        return ""
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    digits = max(4, math.floor(math.log10(abs(value))) + 1) if abs(value) < 1e7 else 4
    if 0 < resolution < math.inf:
        digits = max(digits, math.floor(math.log10(abs(value) / resolution)) + 2)
    return f"{value:.{min(digits, 15)}g}"


def _formatters(table: pd.DataFrame) -> dict[str, Any]:
    """Format each number to the precision of its row's uncertainty: 1e9 +- 1 keeps its digits."""
    floats = [name for name in table.columns if table[name].dtype.kind == "f"]
    spread = next((name for name in ("mcse", "se", "sd") if name in floats), None)
    if len(table) > 2 * _SHOWN_ROWS:
        table = table.iloc[np.r_[:_SHOWN_ROWS, -_SHOWN_ROWS:0]]

    def formatter(name: str) -> Any:
        located = spread is not None and name in _LOCATIONS
        resolution = dict(zip(table[name], table[spread], strict=True)) if located else {}
        return lambda value: format_number(value, resolution.get(value, math.inf))

    return {name: formatter(name) for name in floats}


_LOCATIONS = {"estimate", "exact", "mean", "median", "lower", "upper", "action", "published"}


def to_plain(value: Any) -> Any:
    """Convert to what strict JSON holds: tables to rows, NaN to None, infinity to "inf"."""
    if isinstance(value, Result):
        return to_plain(value.to_dict())
    if hasattr(value, "columns"):
        named = any(name is not None for name in value.index.names)
        return to_plain((value.reset_index() if named else value).to_dict("records"))
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(value.tolist())
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
