"""The ``partialbayes`` command.

Each subcommand is the module of the same name, with ``configure(parser)`` and ``run(args)``,
which returns a ``Result``. Only the chosen one is imported.
"""

import argparse
import contextlib
import importlib
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from partialbayes import __version__

COMMANDS = {
    "run": "sample the built-in cases and judge them against their exact posteriors",
    "fit": "fit a family to your table, exactly and by NUTS, and compare the two",
    "borrow": "what a prior on a nuisance parameter gains for your target, and what it risks",
    "sample": "sample a PyMC model file",
    "check": "sample a PyMC model file and judge the draws against an exact answer",
    "cut": "partial, cut and full inference side by side, for a PyMC model file",
    "calibrate": "simulation-based calibration of a PyMC model file",
}
_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_BAD_INPUT, _CRASHED, _INTERRUPTED = 2, 70, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._negative_number_matcher = re.compile(r"-\.?\d|-inf")  # argparse misses -1e-3

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 if done or passed, 1 failed, 2 bad input, 3 inconclusive."""
    argv = sys.argv[1:] if argv is None else list(argv)
    try:
        args = _parser(argv[0] if argv else None).parse_args(argv)
        with contextlib.redirect_stdout(sys.stderr):  # a model file may print
            result = args.run(args)
            from partialbayes.core.results import to_plain

            text = json.dumps(to_plain(result), allow_nan=False) if args.json else str(result)
    except (ValueError, OSError) as error:
        message = " ".join(str(error).split())
        print(f"partialbayes: {message}", file=sys.stderr)
        if "--json" in argv:
            print(json.dumps({"error": message}))
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("partialbayes: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:  # Python's own status, 1, would read as a failed check
        sys.excepthook(type(error), error, error.__traceback__)
        return _CRASHED
    print(text)
    return _STATUS[getattr(result, "verdict", "pass")]


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="partialbayes",
        description="Partially Bayes estimates and sampler checks, on PyMC.",
        epilog="Exit status: 0 done or passed, 1 a check failed, 2 bad input, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser
