"""``partialbayes run``: the built-in suite and its report."""

from argparse import ArgumentParser, Namespace

from partialbayes import suite
from partialbayes.cli import options
from partialbayes.cli.output import OutputFolder
from partialbayes.core.traces import DEFAULT_DRAWS

_FILES = ("report.html", "verdicts.csv")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cases", nargs="+", metavar="NAME", help=f"only these, of {', '.join(suite.CASES)}"
    )
    options.add_sampling(parser, DEFAULT_DRAWS)
    options.add_sampler(parser, or_all=True)
    options.add_report(parser, " and ".join(_FILES))


def run(args: Namespace) -> suite.Suite:
    folder = None if args.no_report else OutputFolder(args.out, _FILES)
    result = suite.run(
        args.cases, draws=args.draws, chains=args.chains, seed=args.seed, sampler=args.sampler
    )
    if folder:
        from partialbayes.report import render

        folder.write(dict(zip(_FILES, (render(result), result.table), strict=True)))
    return result
