"""``partialbayes calibrate``: simulation-based calibration of a model file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from partialbayes.cli import options
from partialbayes.cli.model_files import ModelFile
from partialbayes.cli.output import OutputFolder
from partialbayes.studies import Calibration, calibrate

_FILES = ("calibration.csv", "failures.csv", "calibration.png")


def configure(parser: ArgumentParser) -> None:
    options.add_model_file(parser)
    parser.epilog = "The file may also define simulator(rng), and a dict of quantities to rank."
    parser.add_argument("--replicates", type=int, default=1000, help="(default: 1000)")
    parser.add_argument(
        "--simulator", type=Path, metavar="FILE", help="simulate from this model file instead"
    )
    options.add_sampling(parser, draws=1000, chains=1)
    parser.add_argument(
        "--store", type=Path, metavar="DIR", help="keep finished work here, and resume from it"
    )
    options.add_output(parser, ", ".join(_FILES))


def run(args: Namespace) -> Calibration:
    if args.out and args.store and args.out.resolve().is_relative_to(args.store.resolve()):
        raise ValueError("--out must lie outside --store, which holds nothing but its chunks")
    folder = OutputFolder(args.out, _FILES) if args.out else None
    file = ModelFile(args.file)
    source = ModelFile(args.simulator) if args.simulator else file
    simulator = source.names.get("simulator")
    result = calibrate(
        file.model(),
        replicates=args.replicates,
        simulator=source.model() if args.simulator and simulator is None else simulator,
        quantities=file.names.get("quantities"),
        draws=args.draws,
        chains=args.chains,
        seed=args.seed,
        store=args.store,
    )
    if folder:
        figure = [result.plot()] if result.tally.count > 1 else []
        folder.write(dict(zip(_FILES, (result.table, result.failures, *figure), strict=False)))
    return result
