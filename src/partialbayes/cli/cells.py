"""From a column's cells to numbers, whichever decimal mark they use, without guessing."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from partialbayes.core.inputs import Array

_NO_LABEL = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL")
_MISSING = (*_NO_LABEL, "na", "null", "None")
_OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'’"
_NUMBER = {
    mark: rf"[-+−]?(([1-9][0-9]{{0,2}}([{other}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    rf"({re.escape(mark)}[0-9]*)?|{re.escape(mark)}[0-9]+)([eE][-+−]?[0-9]+)?"
    for mark, other in _OTHER.items()
}


def possible_marks(columns: Iterable[pd.Series], point_is_decimal: bool) -> list[str]:
    """Return the decimal marks under which the most cells of these columns are numbers.

    Unless semicolons separate them, one 1,5 does not make its neighbour 1.234 a thousand.
    """
    texts = [column for column in columns if not _is_numeric(column)]
    counts = {
        mark: sum(int(column.str.fullmatch(pattern).sum()) for column in texts)
        for mark, pattern in _NUMBER.items()
    }
    marks = [mark for mark, count in counts.items() if count == max(counts.values())]
    if marks == [","] and point_is_decimal:
        doubtful = any(column.str.fullmatch(r"[-+−]?[1-9]\d{0,2}\.\d{3}").any() for column in texts)
        return [",", "."] if doubtful else marks
    return marks


def require_filled(name: str, cells: pd.Series, missing: Sequence[str] = _NO_LABEL) -> None:
    """Refuse a column with missing values, which are never dropped for the user."""
    absent = cells.isna() if _is_numeric(cells) else cells.isin(missing)
    if absent.any():
        named = missing is _NO_LABEL and cells[absent.idxmax()] == "NA"
        raise ValueError(
            f"column {name!r} has {absent.sum()} missing value(s), the first in row "
            f"{absent.idxmax()}: fill them in or delete their rows"
            + "; if NA is a name, spell it out"
            * named
        )


def parse_numbers(
    name: str, cells: pd.Series, marks: Sequence[str], point_is_decimal: bool
) -> Array:
    """Read ``cells`` as finite numbers. If both marks fit, they must give the same numbers.

    With ``point_is_decimal``, 1.234 is not in doubt; 1,234 always is.
    """
    require_filled(name, cells, _MISSING)
    if not _is_numeric(cells):
        _refuse(name, cells, ~cells.str.fullmatch(_NUMBER[marks[0]]), "is not a number")
        if len(marks) > 1:
            doubtful = cells.str.contains("," if point_is_decimal and marks[0] == "." else "[.,]")
            advice = (
                "could hold a decimal mark or a thousands mark: give --decimal . or --decimal ,"
            )
            _refuse(name, cells, doubtful, advice)
        plain = cells.str.replace(f"[{_OTHER[marks[0]]}{_SPACES}]", "", regex=True)
        plain = plain.str.replace(",", ".").str.replace("−", "-")
        values = plain.astype("float64[pyarrow]").to_numpy(np.float64)
    else:
        values = cells.to_numpy(np.float64)
    _refuse(name, cells, pd.Series(~np.isfinite(values), cells.index), "is not finite")
    return values


def _is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


def _refuse(name: str, cells: pd.Series, bad: pd.Series, reason: str) -> None:
    if bad.any():
        row = bad.idxmax()
        raise ValueError(f"column {name!r}, row {row}: {str(cells[row])[:60]!r} {reason}")
