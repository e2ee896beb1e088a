"""The one reader of users' tables: CSV, TSV, Excel and Parquet.

The header is the row that names the wanted columns, which also settles the separator and the
sheet. Rows are numbered as the user's editor numbers them.
"""

import csv
import io
import itertools
import sys
import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from partialbayes.cli.cells import parse_numbers, possible_marks, require_filled
from partialbayes.core.inputs import Array, require_memory

_SEPARATORS = (",", ";", "\t", "|")
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_HEADER_WITHIN = 100
_BYTES_PER_BYTE = 12  # peak memory of parsing, for each byte of the file
_SUMMARY_WORDS = {"total", "totals", "grand total", "sum", "mean", "average"}

type Rows = list[list[str]]


@dataclass(frozen=True)
class Table:
    """The wanted columns, indexed by row number. ``marks`` are the possible decimal marks."""

    cells: Mapping[str, pd.Series]
    marks: Sequence[str]
    point_is_decimal: bool = True

    def numbers(self, name: str) -> Array:
        """Return a column of finite numbers, or say which row is not one."""
        return parse_numbers(name, self.cells[name], self.marks, self.point_is_decimal)

    def labels(self, name: str) -> np.ndarray:
        """Return a column as text."""
        require_filled(name, self.cells[name])
        return self.cells[name].astype(str).to_numpy(dtype=str)


def open_table(args: Namespace, columns: Sequence[str]) -> Table:
    """Read ``columns`` of the file named by the options of ``options.add_table``."""
    path: Path = args.file
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    require_memory(f"Reading {path}", _BYTES_PER_BYTE * path.stat().st_size, "keep fewer columns")
    separator = None
    if path.suffix.lower() in {".parquet", ".pq"}:
        cells = _read_parquet(path, columns)
    elif path.suffix.lower() in _WORKBOOKS:
        cells = _read_workbook(path, columns, args.sheet, args.decimal)
    else:
        cells, separator = _read_text(path, columns, args.encoding)
    if any(column.empty for column in cells.values()):
        raise ValueError(f"{path} has no rows below its header")
    if args.decimal:
        return Table(cells, [args.decimal])
    return Table(cells, possible_marks(cells.values(), separator != ";"), separator != ";")


def _read_parquet(path: Path, columns: Sequence[str]) -> dict[str, pd.Series]:
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path)
    except ValueError as error:
        raise ValueError(f"{path} is not a Parquet file ({error})") from None
    header = file.schema_arrow.names
    _find_header(path, {"": [header]}, columns)
    cells = {}
    for name in columns:
        column = file.read([header[_position(header, name)]]).column(0).to_pandas()
        column.index = pd.RangeIndex(1, len(column) + 1)
        cells[name] = column if column.dtype.kind in "biuf" else _text(column)
    return cells


def _read_workbook(
    path: Path, columns: Sequence[str], sheet: str | None, decimal: str | None
) -> dict[str, pd.Series]:
    from python_calamine import CalamineError

    try:
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook that can be read ({error})") from None
    if sheet is not None:
        names = [name for name in book if _fold(name) == _fold(sheet)]
        if not names:
            raise ValueError(f"{path} has no sheet {sheet!r}; its sheets are {_listed(book)}")
        book = {names[0]: book[names[0]]}
    tops = {
        name: frame.head(_HEADER_WITHIN).map(str).values.tolist() for name, frame in book.items()
    }
    found = _find_header(path, tops, columns)
    if len(found) > 1:
        raise ValueError(f"sheets {_listed(found)} of {path} all fit: choose one with --sheet")
    ((name, row),) = found.items()
    body = book[name].iloc[row + 1 :].set_axis(range(row + 2, len(book[name]) + 1))
    cells = _select(body, tops[name][row], columns)
    for column, texts in cells.items():  # a cell that holds a number has no decimal mark
        stored = body.loc[texts.index, _position(tops[name][row], column)]
        numeric = stored.map(type).isin([int, float])
        if numeric.all():
            cells[column] = stored.infer_objects()
        elif numeric.any() and decimal == ",":
            cells[column] = texts.mask(numeric, texts.str.replace(".", ","))
    return cells


def _read_text(
    path: Path, columns: Sequence[str], encoding: str
) -> tuple[dict[str, pd.Series], str]:
    try:
        text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}): save it as UTF-8, "
            "or give its --encoding, such as cp1252 or utf-16"
        ) from None
    lines = list(itertools.islice(io.StringIO(text[: 2**24]), _HEADER_WITHIN))
    try:
        tops = {
            mark: [
                next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines
            ]
            for mark in _SEPARATORS
        }
        found = _find_header(path, tops, columns)
        separator, row = max(found.items(), key=lambda item: len(tops[item[0]][item[1]]))
        header = tops[separator][row]
        below = text[sum(map(len, lines[: row + 1])) :]
        if len(header) == 1:  # a comma may be a decimal mark, and "" is a missing value
            cells = _text(pd.Series(below.split("\n"), dtype=str)).str.rstrip(",;")
            body = cells.str.strip('"').mask(cells == '""', "NA").to_frame(0)
        else:
            body = _parse(below, separator, len(header), row + 1)
    except (csv.Error, pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise ValueError(
            f"{path} is not a regular table: look for an unclosed quote, or for a separator "
            f"inside a value, such as a decimal comma between commas ({error})"
        ) from None
    body.index = pd.RangeIndex(row + 2, row + 2 + len(body))
    return _select(body, header, columns), separator


def _parse(text: str, separator: str, width: int, skipped: int) -> pd.DataFrame:
    """Split rows into cells, with one spare column to catch rows longer than the header."""
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return pd.read_csv(
            io.BytesIO(((separator * width + "\n") * skipped + text).encode()),
            sep=separator,
            names=range(width + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).iloc[skipped:]


def _select(body: pd.DataFrame, header: list[str], columns: Sequence[str]) -> dict[str, pd.Series]:
    """Take the wanted columns of the rows that hold anything at all."""
    body = pd.DataFrame({position: _text(body[position]) for position in body})
    filled = body != ""
    overflow = filled.iloc[:, len(header) :].any(axis=1)
    if overflow.any():
        raise ValueError(
            f"row {overflow.idxmax()} has more cells than the header's {len(header)}: look for a "
            "separator inside a value, such as a decimal comma between commas"
        )
    body = body[filled.any(axis=1)]
    if len(body) > 1:
        for cell in body.iloc[-1]:
            word = _fold(cell).rstrip(":")
            if word in _SUMMARY_WORDS and not (body.iloc[:-1] == cell).any(axis=None):
                raise ValueError(
                    f"row {body.index[-1]} ({cell!r}) looks like a summary of the rows above it: "
                    "delete it or, if it is data, rename it"
                )
        if empty := body.index[-1] - body.index[0] + 1 - len(body):
            print(f"Skipped {empty} empty row(s) between the data.", file=sys.stderr)
    return {name: body[_position(header, name)] for name in columns}


def _find_header(
    path: Path, readings: Mapping[str, Rows], columns: Sequence[str]
) -> dict[str, int]:
    """For each reading of the file that has them, find the row that names all ``columns``."""
    wanted = {_fold(name) for name in columns}
    found, likeliest, best = {}, [], (0, 0)
    for reading, rows in readings.items():
        widest = 0
        for index, row in enumerate(rows):
            names = [cell.strip() for cell in row if cell.strip()]
            matches = len(wanted & set(map(_fold, names)))
            if matches == len(wanted) and len(names) > widest:
                found[reading], widest = index, len(names)
            score = (matches, sum(any(c.isalpha() for c in name) for name in names))
            if score > best:
                likeliest, best = names, score
    if found:
        return found
    if not likeliest:
        raise ValueError(f"{path} has no header row: it must name {_listed(columns)}")
    missing = [name for name in columns if _fold(name) not in set(map(_fold, likeliest))]
    raise ValueError(
        f"{path} has no column {_listed(missing)}; its columns are {_listed(likeliest)}"
    )


def _position(header: Sequence[str], name: str) -> int:
    exact = [i for i, cell in enumerate(header) if cell.strip() == name.strip()]
    matches = exact or [i for i, cell in enumerate(header) if _fold(cell) == _fold(name)]
    if len(matches) > 1:
        places = " and ".join(str(i + 1) for i in matches)
        raise ValueError(f"columns {places} are both named {name!r}: rename one")
    return matches[0]


def _fold(name: str) -> str:
    """Reduce a name to what its writer would call the same: no case, accents or extra spaces."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return " ".join(
        "".join(c for c in letters if unicodedata.category(c) not in ("Mn", "Cf")).split()
    )


def _text(column: pd.Series) -> pd.Series:
    return column.astype(str).fillna("").str.strip()


def _listed(names: Any) -> str:
    names = list(names)
    return ", ".join(map(repr, names[:40])) + (f" and {len(names) - 40} more" * (len(names) > 40))
