"""``partialbayes cut``: a model file's partial, cut and full answers, side by side."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

import partialbayes as pb
from partialbayes.cli import options
from partialbayes.cli.model_files import ModelFile
from partialbayes.cli.output import OutputFolder
from partialbayes.core.diagnostics import SamplingWarning

if TYPE_CHECKING:
    from partialbayes.modular import SideBySide

_FILES = ("cut.csv", "pull.csv", "cut.png", "cut.nc")
_SIDES = {"nuisance": "free variables", "trusted": "observed variables or Potentials"}


def configure(parser: ArgumentParser) -> None:
    options.add_model_file(parser)
    for side, kind in _SIDES.items():
        parser.add_argument(
            f"--{side}",
            nargs="+",
            action="extend",
            metavar="NAME",
            help=f"{kind} (default: the file's {side.upper()})",
        )
    parser.add_argument("--level", type=float, default=0.95, help="of intervals (default: 0.95)")
    options.add_sampling(parser, 1000)
    options.add_output(parser, ", ".join(_FILES))


def run(args: Namespace) -> SideBySide:
    folder = OutputFolder(args.out, _FILES) if args.out else None
    file = ModelFile(args.file)
    model = file.model()
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):  # the notes say it
        result = pb.side_by_side(
            model,
            nuisance=_names(args, file, "nuisance", model.free_RVs),
            trusted=_names(args, file, "trusted", model.observed_RVs + model.potentials),
            potentials=file.names.get("POTENTIALS"),
            level=args.level,
            draws=args.draws,
            chains=args.chains,
            seed=args.seed,
        )
    if folder:
        contents = (result.table, result.pull, result.plot(), result.traces["cut"])
        folder.write(dict(zip(_FILES, contents, strict=True)))
    return result


def _names(args: Namespace, file: ModelFile, side: str, variables: Any) -> Any:
    if given := getattr(args, side):
        return [name for word in given for name in word.split(",") if name]
    if side.upper() not in file.names:
        raise ValueError(
            f"give --{side}, or set {side.upper()} in {file.path}: the model's {_SIDES[side]} are "
            f"{', '.join(variable.name for variable in variables) or 'none'}"
        )
    return file.names[side.upper()]
