"""``partialbayes sample``: a model file's draws, summarised and diagnosed."""

from __future__ import annotations

import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import partialbayes as pb
from partialbayes.cli import options
from partialbayes.cli.model_files import ModelFile
from partialbayes.cli.output import OutputFolder
from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.results import Result, Verdict
from partialbayes.core.summaries import summary_table
from partialbayes.core.traces import DEFAULT_DRAWS

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_FILES = ("trace.nc", "summary.csv", "chains.png")


@dataclass(frozen=True, repr=False, eq=False)
class Sampled(Result):
    """Draws with no exact answer: their verdict is only that of their diagnostics."""

    trace: xr.DataTree

    @cached_property
    def table(self) -> pd.DataFrame:
        return summary_table(self.trace["posterior"].to_dataset())

    @property
    def verdict(self) -> Verdict:
        return "inconclusive" if self.trace["posterior"].attrs["problems"] else "pass"

    def headline(self) -> str:
        if problems := self.trace["posterior"].attrs["problems"]:
            return f"These draws should not be trusted: {problems}."
        return "No divergences, and R-hat and the effective sample sizes are good."

    def notes(self) -> list[str]:
        posterior = self.trace["posterior"]
        return [
            f"{posterior.sizes['chain']} chains of {posterior.sizes['draw']:,} draws, seed "
            f"{posterior.attrs['seed']}. lower and upper bound the equal-tailed 95% interval."
        ]

    def to_dict(self) -> dict[str, Any]:
        attrs = self.trace["posterior"].attrs
        return super().to_dict() | {"seed": int(attrs["seed"]), "divergences": attrs["divergences"]}

    def plot(self) -> Figure:
        from partialbayes.plots.chains import chains_plot

        return chains_plot(self.trace)


def configure(parser: ArgumentParser) -> None:
    options.add_model_file(parser)
    options.add_sampling(parser, DEFAULT_DRAWS)
    options.add_sampler(parser)
    parser.add_argument("--tune", type=int, help="warm-up iterations (default: as needed)")
    parser.add_argument("--target-accept", type=float, help="(default: 0.8, raised if need be)")
    options.add_output(parser, ", ".join(_FILES))


def run(args: Namespace) -> Sampled:
    folder = OutputFolder(args.out, _FILES) if args.out else None
    model = ModelFile(args.file).model()
    names = ("draws", "tune", "chains", "seed", "sampler", "target_accept")
    with warnings.catch_warnings(action="ignore", category=SamplingWarning):  # the headline says it
        result = Sampled(pb.sample(model, **{name: getattr(args, name) for name in names}))
    if folder:
        folder.write(dict(zip(_FILES, (result.trace, result.table, result.plot()), strict=True)))
    return result
