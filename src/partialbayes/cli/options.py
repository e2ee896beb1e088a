"""Options that several commands share, so that each is spelt and explained once."""

from argparse import ArgumentParser
from pathlib import Path


def add_output(parser: ArgumentParser, files: str, default: str | None = None) -> None:
    """Add ``--json`` and ``--out``; ``files`` says what the folder receives."""
    parser.add_argument("--json", action="store_true", help="print one JSON object, nothing else")
    suffix = f" (default: {default})" if default else ""
    parser.add_argument(
        "--out", type=Path, default=default, metavar="DIR", help=f"folder for {files}{suffix}"
    )


def add_report(parser: ArgumentParser, files: str) -> None:
    """Add the options of a command that writes a report unless told not to."""
    add_output(parser, files, "partialbayes-results")
    parser.add_argument("--no-report", action="store_true", help="only print; write no files")


def add_sampler(parser: ArgumentParser, *, or_all: bool = False) -> None:
    others = (
        "pymc, nutpie, numpyro, or all that are installed" if or_all else "pymc, nutpie, numpyro"
    )
    parser.add_argument("--sampler", default="blackjax", help=f"blackjax (the default), {others}")


def add_seed(parser: ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, help="the same seed gives the same draws")


def add_sampling(parser: ArgumentParser, draws: int, chains: int = 4) -> None:
    """Add ``--draws``, ``--chains`` and ``--seed``."""
    parser.add_argument("--draws", type=int, default=draws, help=f"per chain (default: {draws})")
    parser.add_argument("--chains", type=int, default=chains, help=f"(default: {chains})")
    add_seed(parser)


def add_table(parser: ArgumentParser) -> None:
    """Add the data file and the options that settle how to read it; see ``tables.open_table``."""
    parser.add_argument("file", type=Path, help="a CSV, TSV, Excel or Parquet table")
    parser.add_argument("--sheet", help="the sheet to read, in a workbook with several")
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark")
    parser.add_argument("--encoding", default="utf-8-sig", help="of a text file (default: UTF-8)")


def add_model_file(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a Python file whose model() returns a pm.Model")
