"""A folder of finished chunks: a JSON manifest, and a Parquet file for each chunk."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partialbayes import __version__
from partialbayes.core.files import atomic_path
from partialbayes.core.inputs import as_seed
from partialbayes.core.results import to_plain
from partialbayes.studies.identity import digest
from partialbayes.studies.replicates import Columns

FORMAT, FORMAT_VERSION = "partialbayes replicates", 1

_MANIFEST = "_manifest.json"  # Parquet readers skip names that start with "_" or "."
_REMEDY = "choose another store, or delete this one"


class Store:
    """Make it before the work, so that a wrong folder is refused early; then ``claim`` it."""

    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"store must be the path of a folder: got {type(path).__name__}")
        self.path = Path(path)
        self._recorded = self._read_manifest()
        self._stamp: dict[bytes, bytes] = {}

    def _read_manifest(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        if not self.path.is_dir():
            raise ValueError(f"store must be a folder, but {self.path} is a file")
        if all(file.name.startswith(".") for file in self.path.iterdir()):
            return None
        try:
            manifest = json.loads((self.path / _MANIFEST).read_text())
            name, version, run = (manifest[key] for key in ("format", "format_version", "run"))
        except (OSError, ValueError, KeyError, TypeError):
            name = None
        if name != FORMAT:
            raise ValueError(f"store {self.path} holds other files: choose an empty folder")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"store {self.path} has format version {version}, but this partialbayes reads "
                f"version {FORMAT_VERSION}: {_REMEDY}"
            )
        return dict(run)

    def claim(self, run: Mapping[str, Any]) -> None:
        """Record what this run is, or refuse a store that some other run began."""
        run = to_plain({"partialbayes": __version__, **run})
        if self._recorded is None:
            manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, "run": run}
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                with atomic_path(self.path / _MANIFEST) as file:
                    file.write_text(json.dumps(manifest, indent=1))
            except OSError as error:
                raise ValueError(f"cannot write to store {self.path}: {error.strerror}") from None
        elif run["kind"] != self._recorded.get("kind"):
            raise ValueError(f"store {self.path} was not made by {run['kind']}: {_REMEDY}")
        elif changed := [key for key in run if run[key] != self._recorded.get(key)]:
            raise ValueError(
                f"store {self.path} was made by a call that differs in {', '.join(changed)}: "
                f"repeat that call, {_REMEDY}"
            )
        self._stamp = {b"format_version": b"%d" % FORMAT_VERSION, b"run": digest(run).encode()}

    def _file(self, part: int) -> Path:
        return self.path / f"chunk-{part:09d}.parquet"

    def read(self, part: int) -> Columns | None:
        """Return a finished chunk. One that is missing or damaged has to be computed again."""
        import pyarrow as pa
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(self._file(part), page_checksum_verification=True) as file:
                table = file.read(use_threads=False)
        except (OSError, pa.ArrowException):
            return None
        if table.schema.metadata != self._stamp | {b"chunk": b"%d" % part}:
            raise ValueError(f"{self._file(part)} does not belong in this store: {_REMEDY}")
        return {name: table[name].to_numpy() for name in table.column_names}

    def write(self, part: int, columns: Columns) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        table = pa.table(columns, metadata=self._stamp | {b"chunk": b"%d" % part})
        with atomic_path(self._file(part)) as file:
            parquet.write_table(table, file, write_page_checksum=True)


def open_store(path: Any, seed: int | None) -> tuple[Store | None, int]:
    """Return the store, if one is asked for, and the seed: for ``None``, the store's own."""
    store = None if path is None else Store(path)
    if seed is None and store and store._recorded:
        seed = store._recorded.get("seed")
    return store, as_seed(seed)
