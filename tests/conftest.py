import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from partialbayes.cli import main

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def outside_data():
    """Read one of other people's tables, which are not part of the project, or skip."""
    import pandas as pd

    def read(name):
        path = ROOT.parent / "shared" / "data" / name
        if not path.exists():
            pytest.skip(f"{name} is not here")
        return pd.read_csv(path)

    return read


@pytest.fixture
def command(capsys):
    """Run the command line in this process: ``command("run", "--json").json``."""

    def run(*arguments):
        arguments = [str(argument) for argument in arguments]
        capsys.readouterr()
        status = main(arguments)
        out, err = capsys.readouterr()
        parsed = json.loads(out) if "--json" in arguments else None
        return SimpleNamespace(status=status, out=out, err=err, json=parsed)

    return run
