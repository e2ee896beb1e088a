"""``partialbayes check``: a model file's draws against an exact answer found for it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from partialbayes.checks import Check, check
from partialbayes.cli import options
from partialbayes.cli.model_files import ModelFile
from partialbayes.cli.output import OutputFolder
from partialbayes.core.traces import DEFAULT_DRAWS

_FILES = ("check.csv", "check.png")


def configure(parser: ArgumentParser) -> None:
    options.add_model_file(parser)
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="judge the draws in this netCDF file instead"
    )
    options.add_sampling(parser, DEFAULT_DRAWS)
    options.add_sampler(parser)
    options.add_output(parser, " and ".join(_FILES))


def run(args: Namespace) -> Check:
    folder = OutputFolder(args.out, _FILES) if args.out else None
    result = check(
        ModelFile(args.file).model(),
        trace=args.trace,
        draws=args.draws,
        chains=args.chains,
        seed=args.seed,
        sampler=args.sampler,
    )
    if folder and result.comparison:
        folder.write(dict(zip(_FILES, (result.table, result.plot()), strict=True)))
    return result
