"""Hierarchical Bayes by NUTS, beside no pooling and empirical Bayes."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.inputs import as_number, as_vector, require_memory, spawn_seed
from partialbayes.core.results import Result
from partialbayes.decisions.empirical import EmpiricalBayes, empirical_bayes, require_groups
from partialbayes.decisions.groups import BinomialGroups, CountGroups, Groups, NormalGroups

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_DRAWS = 2500  # every draw holds every group, and no verdict hangs on a 5% error in an sd
_WIDEST_BETA = 10.0  # a + b of at least 0.01 keeps the posterior proper for any data
_LOG_MEAN_SD = 2.5


@dataclass(frozen=True, repr=False, eq=False)
class Pooling(Result):
    """Each group's estimate with no pooling, by empirical Bayes and by hierarchical Bayes.

    ``intervals`` has the estimates with their lower and upper limits, by method. Those with no
    pooling are exact confidence intervals.
    """

    empirical: EmpiricalBayes
    trace: xr.DataTree

    @functools.cached_property
    def intervals(self) -> pd.DataFrame:
        import pandas as pd

        fit, tail = self.empirical, (1 - self.empirical.level) / 2
        draws, names = self.trace.posterior["theta"].values, ["estimate", "lower", "upper"]
        methods = {
            "no pooling": [fit.groups.estimate, *fit.groups.interval(tail)],
            "empirical Bayes": fit.table[names].to_numpy().T,
            "hierarchical Bayes": [
                draws.mean((0, 1)),
                *np.quantile(draws, [tail, 1 - tail], (0, 1)),
            ],
        }
        columns = {
            (m, n): v for m, parts in methods.items() for n, v in zip(names, parts, strict=True)
        }
        return pd.DataFrame(columns, index=fit.table.index)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        import pandas as pd

        draws, fit = self.trace.posterior["theta"].values, self.empirical.table
        columns = {
            "no_pooling": fit["raw"],
            "empirical": fit["estimate"],
            "hierarchical": draws.mean((0, 1)),
            "empirical_sd": fit["sd"],
            "hierarchical_sd": draws.std((0, 1), ddof=1),
            "mcse": mcse_mean(np.moveaxis(draws, -1, 0)),
        }
        return pd.DataFrame(columns)

    def headline(self) -> str:
        return f"Three estimates of each group's {self.empirical.groups.quantity}"

    def notes(self) -> list[str]:
        notes = [f"{self.empirical.headline()}.", *self.empirical.notes()]
        if problems := self.trace.posterior.attrs.get("problems"):
            notes.append(f"The draws should not be trusted: {problems}.")
        return notes

    def plot(self) -> Figure:
        from partialbayes.plots.shrinkage import pooling_plot

        return pooling_plot(self)


def compare_pooling(
    groups: Groups, method: str = "marginal_ml", *, level: float = 0.95, **options: Any
) -> Pooling:
    """Put no pooling, ``empirical_bayes`` and ``hierarchical_bayes(**options)`` side by side."""
    return Pooling(
        empirical_bayes(groups, method, level=level), hierarchical_bayes(groups, **options)
    )


def hierarchical_bayes(
    groups: Groups,
    *,
    prior: Any = None,
    draws: int = _DRAWS,
    tune: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    sampler: str = "blackjax",
    target_accept: float | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Sample the groups' true values ``theta`` and their prior's constants, under a hyperprior.

    - Normal: ``prior``, a ``HierarchicalNormal``; by default flat on the mean and on the sd.
    - Binomial: uniform on a/(a + b), and on 1/sqrt(a + b) up to 10.
    - Poisson: half-Cauchy(1) on 1/sqrt(shape), and on the log of the mean a normal with sd 2.5,
      centred on the pooled rate so that the unit of exposure does not matter.

    For counts NUTS runs with theta integrated out, which leaves no funnel, and theta is then drawn
    from its conjugate posterior. The other options are those of ``partialbayes.sample``.
    """
    from partialbayes.families import HierarchicalNormal

    require_groups(groups)
    options: dict[str, Any] = {"draws": draws, "tune": tune, "chains": chains, "seed": seed}
    options |= {"sampler": sampler, "target_accept": target_accept}
    options |= {"cores": cores, "progress": progress}
    if not isinstance(groups, NormalGroups):
        if prior is not None:
            raise ValueError("prior is for NormalGroups: for counts, write the model and sample it")
        assert isinstance(groups, CountGroups)
        return _sample_counts(groups, options)
    if not isinstance(prior, HierarchicalNormal | None):
        raise ValueError(f"prior must be a HierarchicalNormal: got {type(prior).__name__}")
    family = prior or HierarchicalNormal()
    return family.sample(groups.estimate, se=groups.se, groups=groups.labels, **options)


def _sample_counts(groups: CountGroups, options: dict[str, Any]) -> xr.DataTree:
    from partialbayes import engine

    settings = engine.Settings.checked(**options)
    size = settings.chains * settings.draws * len(groups)
    require_memory(f"{size:,} draws of theta", 32 * size, "take fewer draws")
    if not groups.counts.any() and not isinstance(groups, BinomialGroups):
        raise ValueError("counts are all zero, which leaves the rates without a scale")
    sizes = "trials" if isinstance(groups, BinomialGroups) else "exposure"
    # Padding with groups of no weight lets data sets of similar size share one compiled model.
    counts, amounts, repeats = groups.tally
    padding = (0, -len(counts) % 16)
    data = {"_counts": np.pad(counts, padding, "edge"), "_size": np.pad(amounts, padding, "edge")}
    trace = engine.sample_with(
        _count_model(type(groups), len(data["_size"])),
        settings,
        data=data | {"_repeats": np.pad(repeats, padding)},
        observed={"y": groups.counts.copy()},
        constants={sizes: groups.precision.copy()},
        dims={"y": ("group",), sizes: ("group",)},
        coords={"group": groups.labels},
    )
    posterior = trace["posterior"].to_dataset()
    mean, spread = (posterior[name].values[..., None] for name in ("mean", "spread"))
    rng = np.random.default_rng(spawn_seed(settings.seed, 1))
    theta = groups.posterior(mean, spread).rvs((*mean.shape[:2], len(groups)), random_state=rng)
    trace["posterior"] = posterior.assign(
        theta=(("chain", "draw", "group"), theta),
        **groups.hyperparameters(posterior["mean"], posterior["spread"]),
    ).assign_coords(group=groups.labels)
    return trace


@functools.lru_cache(maxsize=32)
def _count_model(kind: type[CountGroups], count: int) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    with pm.Model(model=None) as model:
        names = "_counts", "_size", "_repeats"
        counts, size, repeats = (pm.Data(name, np.ones(count), shape=count) for name in names)
        if issubclass(kind, BinomialGroups):
            mean, spread = pm.Uniform("mean"), pm.Uniform("spread", 0.0, _WIDEST_BETA)
        else:
            ratio = pt.exp(pm.Normal("_log_ratio", 0.0, _LOG_MEAN_SD))
            mean = pm.Deterministic(
                "mean", (repeats * counts).sum() / (repeats * size).sum() * ratio
            )
            spread = pm.HalfCauchy("spread", 1.0)
        pm.Potential("likelihood", (repeats * kind.marginal(counts, size, mean, spread, pt)).sum())
    return model


@dataclass(frozen=True, repr=False, eq=False)
class OneSample(Result):
    """Both ways of learning a normal mean's prior from the one sample; ``trace`` is by NUTS."""

    table: pd.DataFrame
    moment_variance: float
    trace: xr.DataTree

    def headline(self) -> str:
        return "One sample has nobody to borrow from: every route gives the sample mean"

    def notes(self) -> list[str]:
        return [
            f"The sample's variance less sigma² is {self.moment_variance:.4g}. That is no estimate "
            "of sigma0²: all the values share one mean, so it centres near 0 whatever sigma0 is."
        ]

    def plot(self) -> Figure:
        from partialbayes.plots.shrinkage import one_sample_plot

        return one_sample_plot(self)


def one_sample(values: Any, *, sigma: float, sigma0: float, **options: Any) -> OneSample:
    """Estimate mu from N(mu, sigma²) values when mu ~ N(mu0, sigma0²) and mu0 is unknown.

    Empirical Bayes fits mu0 to the sample. Hierarchical Bayes gives it a flat prior, and runs
    NUTS with the ``options`` of ``partialbayes.sample``.
    """
    import pandas as pd

    x = as_vector("values", values)
    se = as_number("sigma", sigma, above=0) / math.sqrt(len(x))
    sigma0 = as_number("sigma0", sigma0, above=0)
    group = NormalGroups(x.mean(), se=se)
    mu0 = group.best_mean(sigma0)
    fitted = group.posterior(mu0, sigma0)

    from partialbayes import engine

    trace = engine.sample(_one_sample_model(x.mean(), se, sigma0), **options)
    mu = trace.posterior["mu"].values
    rows = {
        "sample mean": [x.mean(), se, 0.0, math.nan],
        "empirical Bayes": [fitted.mean()[0], fitted.std()[0], 0.0, mu0],
        "hierarchical Bayes": [mu.mean(), mu.std(), mcse_mean(mu), trace.posterior["mu0"].mean()],
    }
    index = pd.Index(rows, name="method")
    table = pd.DataFrame(rows.values(), index, ["estimate", "sd", "mcse", "mu0"], dtype=float)
    return OneSample(table, float(x.var() - se**2 * len(x)), trace)


def _one_sample_model(mean: float, se: float, sigma0: float) -> Any:
    import pymc as pm

    with pm.Model(model=None) as model:
        centre, unit, spread = (
            pm.Data(name, np.float64(value))
            for name, value in {"mean": mean, "se": se, "sigma0": sigma0}.items()
        )
        # A flat prior on mu0 is flat on mu too, given their difference.
        mu = pm.Deterministic("mu", centre + unit * pm.Flat("mu_in_se"))
        pm.Deterministic("mu0", mu - spread * pm.Normal("gap_in_sigma0"))
        pm.Potential("likelihood", pm.logp(pm.Normal.dist(mu, unit), centre))
    return model
