"""Loading a user's model file."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class ModelFile:
    """A Python file that defines ``model()``. ``names`` holds all that it defines."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        self.path = path
        with self._running():
            self.names = runpy.run_path(str(path))

    def model(self) -> Any:
        """Build the file's ``pm.Model``."""
        import pymc as pm

        if not callable(self.names.get("model")) or isinstance(self.names["model"], pm.Model):
            raise ValueError(f"{self.path} must define a function model() that returns a pm.Model")
        with self._running():
            model = self.names["model"]()
        if not isinstance(model, pm.Model):
            found = type(model).__name__
            raise ValueError(f"model() in {self.path} must return a pm.Model, not {found}")
        return model

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Let the file import its neighbours, and report its errors with their line."""
        folder = str(self.path.resolve().parent)
        sys.path.append(folder)
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            where = f"{self.path}, line {lines[-1]}" if lines else str(self.path)
            raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(folder)
