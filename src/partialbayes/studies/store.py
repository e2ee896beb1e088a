"""A folder of finished chunks: a JSON manifest, and a Parquet file for each chunk."""

import json
import math
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from partialbayes import __version__
from partialbayes.core.files import atomic_path
from partialbayes.core.inputs import as_seed
from partialbayes.core.results import to_plain
from partialbayes.studies.identity import digest, software
from partialbayes.studies.replicates import Columns

FORMAT, FORMAT_VERSION = "partialbayes replicates", 1

_MANIFEST = "_manifest.json"  # Parquet readers skip names that start with "_" or "."
_SECTIONS = ("id", "software", "settings", "probes", "digests")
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
            name, version = manifest["format"], manifest["format_version"]
        except (OSError, ValueError, KeyError, TypeError):
            name = None
        if name != FORMAT:
            raise ValueError(f"store {self.path} holds other files: choose an empty folder")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"store {self.path} has format version {version}, but this partialbayes reads "
                f"version {FORMAT_VERSION}: {_REMEDY}"
            )
        if not all(key in manifest for key in _SECTIONS):
            raise ValueError(f"{self.path / _MANIFEST} is incomplete: {_REMEDY}")
        return dict(manifest)

    def claim(
        self, settings: Mapping[str, Any], probes: Mapping[str, Any], digests: Mapping[str, str]
    ) -> None:
        """Record what this run is, or refuse a store that some other run began."""
        run = to_plain({"settings": settings, "probes": probes, "digests": digests})
        if self._recorded is None:
            self._recorded = {"format": FORMAT, "format_version": FORMAT_VERSION, "id": digest(run)}
            self._recorded |= {"partialbayes": __version__, "software": software(), **run}
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                with atomic_path(self.path / _MANIFEST) as file:
                    file.write_text(json.dumps(self._recorded, indent=1))
            except OSError as error:
                raise ValueError(f"cannot write to store {self.path}: {error.strerror}") from None
        elif settings["kind"] != self._recorded["settings"].get("kind"):
            raise ValueError(f"store {self.path} was not made by {settings['kind']}: {_REMEDY}")
        elif changed := _differences(self._recorded, run):
            raise ValueError(
                f"store {self.path} was made by a call that differs in {', '.join(changed)}: "
                f"repeat that call, {_REMEDY}"
            )
        identity = self._recorded["id"].encode()
        self._stamp = {b"format_version": b"%d" % FORMAT_VERSION, b"id": identity}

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


def _differences(recorded: Mapping[str, Any], run: Mapping[str, Any]) -> list[str]:
    """Name what differs, among the things recorded: a later release may record more."""
    tests = {"settings": operator.eq, "probes": _close}
    if recorded["software"] == software():
        tests["digests"] = operator.eq
    names = (
        name
        for section, same in tests.items()
        for name, old in recorded[section].items()
        if not same(old, run[section].get(name))
    )
    return list(dict.fromkeys(names))


def _close(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_close, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-7)
    return bool(old == new)


def open_store(path: Any, seed: int | None) -> tuple[Store | None, int]:
    """Return the store, if one is asked for, and the seed: for ``None``, the store's own."""
    store = None if path is None else Store(path)
    if seed is None and store and store._recorded:
        seed = store._recorded["settings"].get("seed")
    return store, as_seed(seed)
