"""``partialbayes fit``: a family on the user's table, exactly and by NUTS, with a report."""

from argparse import ArgumentParser, Namespace
from dataclasses import MISSING, Field, fields

from partialbayes import suite
from partialbayes.checks.comparison import FALSE_ALARM
from partialbayes.cli import options
from partialbayes.cli.output import OutputFolder
from partialbayes.cli.tables import open_table
from partialbayes.core.results import Result
from partialbayes.core.traces import DEFAULT_DRAWS
from partialbayes.datasets import Dataset
from partialbayes.families import FAMILIES

_FILES = ("report.html", "posterior.csv", "trace.nc")


def configure(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="family", required=True, metavar="FAMILY")
    for name, family in FAMILIES.items():
        summary = (family.__doc__ or "").splitlines()[0].replace("``", "")
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for column in family.columns:
            command.add_argument(
                f"--{column.option}",
                required=column.required,
                metavar="NAME",
                help=f"the column of {column.help}",
            )
        for constant in fields(family):
            _add_constant(command, constant)
        options.add_table(command)
        options.add_sampling(command, DEFAULT_DRAWS)
        options.add_sampler(command, or_all=True)
        options.add_report(command, ", ".join(_FILES))


def _add_constant(parser: ArgumentParser, constant: Field) -> None:
    required = constant.default is MISSING
    parser.add_argument(
        f"--{constant.name.replace('_', '-')}",
        type=str if isinstance(constant.default, str) else float,
        nargs="+" if "tuple" in str(constant.type) else None,
        required=required,
        default=None if required else constant.default,
        help=constant.metadata["help"] + ("" if required else f" (default: {constant.default})"),
    )


def run(args: Namespace) -> Result:
    kind = FAMILIES[args.family]
    family = kind(**{constant.name: getattr(args, constant.name) for constant in fields(kind)})
    wanted = {c: getattr(args, c.option) for c in kind.columns if getattr(args, c.option)}
    table = open_table(args, list(wanted.values()))
    columns = {
        c.option: (table.labels if c.labels else table.numbers)(n) for c, n in wanted.items()
    }
    values, design = kind.from_columns(columns)
    family.posterior(values, **design)  # bad data are refused before anything is made
    folder = None if args.no_report else OutputFolder(args.out, _FILES)

    about = Dataset(f"{len(values):,} rows of {', '.join(wanted.values())}", args.file.name, {})
    case = suite.family_case(kind.name, kind.__name__, family, about, values, **design)
    result = suite.run(
        [case],
        draws=args.draws,
        chains=args.chains,
        seed=args.seed,
        sampler=args.sampler,
        false_alarm=FALSE_ALARM,
    )
    first = result.outcomes[0]
    if folder:
        from partialbayes.report import render

        page = render(result, title=f"{kind.__name__} fit to {args.file.name}")
        folder.write(dict(zip(_FILES, (page, first.table, first.check.trace), strict=True)))
    return first if len(result.outcomes) == 1 else result
