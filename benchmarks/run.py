"""Run every benchmark, or those named, each in its own process, and print one table.

python benchmarks/run.py [NAME ...]
"""

import compileall
import importlib
import importlib.util
import multiprocessing
import sys
from pathlib import Path

from harness import HEADER


def report(name: str) -> None:
    for row in importlib.import_module(f"bench_{name}").rows():
        print(row.markdown(), flush=True)


def main() -> int:
    found = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    compileall.compile_dir(Path(importlib.util.find_spec("partialbayes").origin).parent, quiet=2)
    print(HEADER, flush=True)
    status = 0
    for name in sys.argv[1:] or found:
        worker = multiprocessing.get_context("spawn").Process(target=report, args=(name,))
        worker.start()
        worker.join()
        status = status or worker.exitcode
    return status


if __name__ == "__main__":
    sys.exit(main())
