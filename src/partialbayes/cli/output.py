"""An output folder that never loses a user's files nor shows a half-written one."""

from __future__ import annotations

import hashlib
import json
import sys
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partialbayes.core.files import atomic_path

if TYPE_CHECKING:
    import pandas as pd

_RECORD = ".partialbayes.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class OutputFolder:
    """A folder that will receive ``names``. Make it before the work, so that it refuses early.

    A file is replaced only if its digest shows it to be an earlier result, unchanged since.
    """

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise ValueError(f"cannot write to the folder {path}: {error.strerror}") from None
        self._refuse_foreign(names)

    def write(self, contents: Mapping[str, Any]) -> None:
        """Save tables (.csv), figures (.png), traces (.nc) and text, each by its file's name.

        All are written before any takes its place.
        """
        self._refuse_foreign(contents)
        with ExitStack() as stack:
            digests = self._digests()
            for name, content in contents.items():
                temporary = stack.enter_context(atomic_path(self.path / name))
                _save(content, temporary)
                files = (temporary, self.path / name)
                digests[name] = [_digest(file) for file in files if file.exists()]
            with atomic_path(self.path / _RECORD) as record:
                record.write_text(json.dumps({"format_version": 1, "sha256": digests}))
        print("Wrote", ", ".join(str(self.path / name) for name in contents), file=sys.stderr)

    def _digests(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads((self.path / _RECORD).read_text())["sha256"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        digests = self._digests()
        for name in names:
            file = self.path / name
            if file.exists() and not (file.is_file() and _digest(file) in digests.get(name, ())):
                raise ValueError(
                    f"{file} exists and is not an unchanged result of partialbayes: "
                    "move it, or choose another --out"
                )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _save(content: Any, path: Path) -> None:
    match path.suffix:
        case ".csv":
            _as_spreadsheet_text(content).to_csv(path, index=False, encoding="utf-8-sig")
        case ".png":
            content.savefig(path, dpi=130)
        case ".nc":
            content.to_netcdf(path, engine="h5netcdf")
        case _:
            path.write_text(content, encoding="utf-8")


def _as_spreadsheet_text(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def guard(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    table = table.reset_index(drop=all(name is None for name in table.index.names))
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].map(guard)
    return table.rename(columns=guard)
