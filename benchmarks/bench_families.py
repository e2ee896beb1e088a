"""The families: refits beside ``pm.sample`` and nutpie, and the cost of each closed form."""

import io
import itertools
import tracemalloc
from functools import partial

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import nutpie
import pymc as pm
from harness import Row, race, race_for_results

import partialbayes as pb
from partialbayes.engine.settings import available_cores
from partialbayes.plots.families import setups_plot

PRIOR = pb.NormalGamma(mu0=0, kappa0=1, shape=2, rate=2)
FIT = {"draws": 1000, "chains": 4, "cores": min(4, available_cores())}


def user_model(y):
    with pm.Model() as model:
        precision = pm.Gamma("precision", 2.0, 2.0)
        mu = pm.Normal("mu", 0.0, tau=precision)
        pm.Deterministic("sigma2", 1 / precision)
        pm.Normal("y", mu, tau=precision, observed=pm.Data("values", y))
    return model


def refitting(fit, n):
    """A contestant that fits another data set at each call; the sets are made beforehand."""
    sets = itertools.cycle(enumerate(np.random.default_rng(0).normal(1, 2, (4, n))))
    return lambda: fit(*next(sets))


def ours(seed, y):
    return PRIOR.sample(y, seed=seed, progress=False, **FIT)


def refit_row(work, peer, fit, n, target, **options):
    """Compare seconds for 1,000 effective draws of the worst-mixing variable."""
    results = race_for_results(refitting(ours, n), refitting(fit, n), **options)
    costs = []
    for seconds, trace in results:
        ess = az.ess(trace, var_names=["mu", "precision"])
        costs.append(seconds * 1000 / min(float(value) for value in ess.data_vars.values()))
    whole = " and ".join(f"{1000 * seconds:,.0f} ms" for seconds, _ in results)
    return Row(work, peer, *costs, target, f"per 1,000 ESS, warm; whole fits take {whole}")


def refits():
    def plain(seed, y):
        return pm.sample(
            model=user_model(y), nuts_sampler="nutpie", random_seed=seed, quiet=True, **FIT
        )

    compiled = nutpie.compile_pymc_model(user_model(np.zeros(50)))

    def swapped(seed, y):
        return nutpie.sample(
            compiled.with_data(values=y), seed=seed, progress_bar=False, save_warmup=False, **FIT
        )

    work, peer = "Refit a family, 4 x 1,000, n = {:,}".format, "`pm.sample` with nutpie"
    yield refit_row(work(50), "nutpie, compiled once, `with_data`", swapped, 50, 2, repeats=15)
    yield refit_row(work(50), peer, plain, 50, 20, repeats=3)
    yield refit_row(work(100_000), peer, plain, 100_000, 200, repeats=5)


def ten_million():
    y = np.random.default_rng(0).normal(1e9, 1, 10_000_000)
    for work, call in (("posterior", PRIOR.posterior), ("sample, 4 x 1,000", partial(ours, 1))):
        seconds, one_pass = race(partial(call, y), y.var)
        tracemalloc.start()
        call(y)
        peak = tracemalloc.get_traced_memory()[1] + y.nbytes
        tracemalloc.stop()
        note = f"arrays peak at {peak / 1e6:.0f} MB with the data (limit 1,000)"
        yield Row(
            f"`NormalGamma` {work}, n = 10 million", "`y.var()`", seconds, one_pass, None, note
        )


def examples(scale):
    """Each family, with simulated data of a usual size times ``scale``."""
    n, k = 1000 * scale, 10 * scale
    for family, size, design, words in [
        (pb.BivariateNormal(rho=0.8, tau=0.5, zeta=1), n, {}, "pairs"),
        (pb.NormalMean(sigma=1, mu0=0, sigma0=1), n, {}, "values"),
        (pb.NormalVariance(shape=2, rate=2), n, {}, "values"),
        (PRIOR, n, {}, "values"),
        (pb.BetaBinomial(a=1, b=1), n, {"trials": 5}, "counts"),
        (pb.GammaPoisson(shape=2, rate=1), n, {"exposure": 2}, "counts"),
        (pb.DirichletMultinomial(concentration=1), n, {"categories": np.arange(k)}, "categories"),
        (pb.HeteroscedasticAnova(shape=2, rate=2, kappa0=1), n, {"groups": np.arange(k)}, "groups"),
        (pb.HierarchicalNormal(sigma0=5, tau_scale=2), k, {"se": 1}, "groups"),
    ]:
        data, design, _ = family.simulate(size, seed=1, **design)
        yield family, data, design, f"{k if words in ('categories', 'groups') else n:,} {words}"


def drawn(plot):
    figure = plot()
    figure.savefig(io.BytesIO())
    plt.close(figure)


def calls(family, data, design):
    """What to time for one family. Every call starts from the data, so nothing is cached."""
    exact = partial(family.posterior, data, **design)
    found = {
        "posterior, table and evidence": lambda: (exact().table, exact().log_evidence),
        "sample, 4 x 1,000": lambda: family.sample(data, seed=1, progress=False, **FIT, **design),
    }
    if isinstance(family, pb.BivariateNormal):
        found["setups plot"] = lambda: drawn(lambda: setups_plot(family.setups(data)))
    if isinstance(family, pb.HeteroscedasticAnova):
        every = np.resize([1, -1], len(exact().coords["group"]))
        found["contrast of all groups"] = lambda: exact().contrast(every).interval(0.95)
    if family is PRIOR:
        found["update and predictive"] = lambda: exact().update(data).predictive()
        found["simulate"] = lambda: family.simulate(len(data), seed=1)
        found["model"] = lambda: family.model(data)
    if family is PRIOR or isinstance(family, pb.HierarchicalNormal):
        draws = exact().sample(seed=1).posterior
        name = list(family.variables)[-1]
        found["40,000 exact draws"] = lambda: exact().sample(seed=1)
        found["uniforms of 40,000 draws"] = lambda: exact().uniforms(draws)
        found[f"CDF of 40,000 draws of {name}"] = lambda: exact()[name].cdf(draws[name].values)
        found["plot"] = lambda: drawn(exact().plot)
    return found


def rows():
    yield from refits()
    yield from ten_million()
    for scale in (1, 10):
        for family, data, design, size in examples(scale):
            for work, call in calls(family, data, design).items():
                (seconds,) = race(call, repeats=3 if scale == 1 else 1)
                yield Row(f"`{type(family).__name__}` {work}, {size}", ours=seconds, note="warm")
