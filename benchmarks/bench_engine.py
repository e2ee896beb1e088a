"""The engine beside NumPyro and nutpie, in seconds for 1,000 effective draws (the worst bulk ESS).

Every contestant is compiled before it is timed, works in float64 and has all the cores. Ours also
builds the model's graph, diagnoses the draws and labels them on every call; the peers do not.
"""

import itertools
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import nutpie
import pymc as pm
import untuned_models
from harness import Row, race_for_results
from numpyro.distributions import HalfNormal, Normal
from numpyro.infer import MCMC, NUTS
from pymc.sampling.jax import get_jaxified_logp

import partialbayes as pb
from partialbayes.core.diagnostics import ess_bulk
from partialbayes.engine.settings import available_cores

CORES = available_cores()
TUNE = 400
NUTPIE = {"draws": 1000, "tune": TUNE, "progress_bar": False, "save_warmup": False}


def on_all_cores(function, items):
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(function, items))


def cost(seconds, draws):
    """``draws`` maps names to (dataset, chain, draw, ...); each fit counts by its worst element."""
    columns = [np.moveaxis(np.reshape(v, (*v.shape[:3], -1)), 3, 0) for v in draws.values()]
    return 1000 * seconds / ess_bulk(np.concatenate(columns)).min(axis=0).sum()


def many_rows():
    ys = np.random.default_rng(1).normal(1, 2, size=(2000, 30))
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", 0, 10), pm.HalfNormal("sd", 10)
        pm.Normal("obs", mu, sd, observed=pm.Data("y", ys[0]))

    def ours():
        posterior = pb.sample_many(model, data={"y": ys}, seed=1, progress=False).posterior
        return {name: np.moveaxis(posterior[name].values, 2, 0) for name in ("mu", "sd")}

    def numpyro_model(y):
        mu, sd = numpyro.sample("mu", Normal(0, 10)), numpyro.sample("sd", HalfNormal(10))
        numpyro.sample("y", Normal(mu, sd), obs=y)

    def numpyro_fit(key_and_data):
        mcmc = MCMC(NUTS(numpyro_model), num_warmup=TUNE, num_samples=1000, progress_bar=False)
        mcmc.run(*key_and_data)
        return mcmc.get_samples(group_by_chain=True)

    mapped = jax.jit(lambda batch: jax.lax.map(numpyro_fit, batch))
    keys = jax.random.split(jax.random.key(1), len(ys))
    batches = [(keys[i : i + 250], ys[i : i + 250]) for i in range(0, len(ys), 250)]

    def by_numpyro():
        parts = on_all_cores(lambda batch: jax.device_get(mapped(batch)), batches)
        return {name: np.concatenate([part[name] for part in parts]) for name in ("mu", "sd")}

    compiled = nutpie.compile_pymc_model(model)

    def nutpie_fit(index):
        trace = nutpie.sample(compiled.with_data(y=ys[index]), chains=1, seed=index, **NUTPIE)
        return trace.posterior

    def by_nutpie():
        fits = on_all_cores(nutpie_fit, range(100))
        return {name: np.stack([fit[name].values for fit in fits]) for name in ("mu", "sd")}

    found = race_for_results(ours, by_numpyro, by_nutpie, repeats=3)
    own, *peers = (cost(*result) for result in found)
    work = "`sample_many`, 2,000 data sets of 30 values, per 1,000 effective draws"
    yield Row(work, "NumPyro, jitted `lax.map`", own, peers[0], 2, "warm")
    yield Row(work, "nutpie, `with_data`", own, peers[1], 20, "warm; nutpie on 100 of the sets")


def untuned_row(title, model):
    names = [rv.name for rv in model.free_RVs]
    compiled, start = nutpie.compile_pymc_model(model), list(model.initial_point().values())
    seeds = itertools.count(1)

    def free_draws(trace):
        return {name: trace.posterior[name].values[None] for name in names}

    def by_nutpie(adaptation):
        options = {"chains": 4, "cores": CORES, "adaptation": adaptation, **NUTPIE}
        return lambda: free_draws(nutpie.sample(compiled, seed=next(seeds), **options))

    potential = get_jaxified_logp(model, negative_logp=False)

    @jax.jit
    def chain(key):
        kernel = NUTS(potential_fn=potential, dense_mass=sum(map(np.size, start)) <= 50)
        mcmc = MCMC(kernel, num_warmup=TUNE, num_samples=1000, progress_bar=False)
        mcmc.run(key, init_params=start)
        return mcmc.get_samples()

    def by_numpyro():
        keys = jax.random.split(jax.random.key(next(seeds)), 4)
        chains = on_all_cores(lambda key: jax.device_get(chain(key)), keys)
        return dict(enumerate(np.stack(parts)[None] for parts in zip(*chains, strict=True)))

    peers = {"nutpie": by_nutpie("diag")}
    if sum(map(np.size, start)) <= 200:  # beyond that, these two take minutes
        peers |= {"nutpie, low-rank": by_nutpie("low_rank"), "NumPyro, jitted": by_numpyro}
    # A peer that is far behind after two runs is not run again.
    trials = race_for_results(*peers.values(), repeats=1)
    best = min(zip((cost(*trial) for trial in trials), peers, strict=True))[1]
    found = race_for_results(
        lambda: free_draws(pb.sample(model, draws=1000, seed=next(seeds), progress=False)),
        peers[best],
        repeats=3,
    )
    work = f"`sample`, {title}, 4 x 1,000, per 1,000 effective draws"
    return Row(work, best, *(cost(*result) for result in found), note="warm; the fastest peer")


def rows():
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    yield from many_rows()
    for title, build in untuned_models.MODELS.items():
        yield untuned_row(title, build(np.random.default_rng(2)))
