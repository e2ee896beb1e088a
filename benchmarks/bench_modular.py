"""The cut and partial inference, beside nested NumPyro and a nutpie loop."""

import functools
import itertools
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from harness import Row, process, race, race_for_results
from scipy.special import expit

import partialbayes as pb
from partialbayes.engine.settings import available_cores

FILE = Path(__file__).parent.parent / "models" / "hpv.py"
HPV = runpy.run_path(str(FILE))
SPLIT = {"nuisance": "phi", "trusted": "infected", "seed": 1, "progress": False}
SEEDS = itertools.count(1)  # a cut's cost varies with its pilots' draws
EXPOSURE, OUTER = HPV["WOMAN_YEARS"] / 1000, 4000
# The shortest of 10, 20, 30, 50 and 100 steps at which `accuracy` stays within 3 MCSEs.
ADAPTING_STEPS, BORROWING_STEPS = 50, 20


def accuracy(phi, theta):
    """Return the worst error, in MCSEs, of identities that exact inner draws satisfy.

    Whatever phi is, the conditional score has mean zero and variance equal to the information.
    """
    design = np.stack([np.ones_like(phi), phi], axis=-1)
    rate = EXPOSURE * np.exp(np.matvec(design, theta))
    score = np.vecmat(HPV["CASES"] - rate, design) - theta / 1000
    information = design.mT @ (design * rate[..., None]) + np.eye(2) / 1000
    # Whitening by a matrix that does not depend on theta keeps the identities exact.
    root = np.linalg.inv(np.linalg.cholesky(design.mT @ (design * HPV["CASES"][:, None])))
    white, expected = np.matvec(root, score), np.vecdot(root @ information, root)
    errors = np.column_stack([white, white**2 - expected])
    return np.abs(errors.mean(axis=0) / errors.std(axis=0)).max() * len(phi) ** 0.5


def our_cut(model):
    posterior = pb.cut(model, **SPLIT | {"seed": next(SEEDS)}).posterior
    theta = np.stack([posterior[name].values.ravel() for name in ("theta1", "theta2")], axis=1)
    return posterior["phi"].values.reshape(OUTER, -1), theta


def nested_numpyro(steps, *, adapt):
    """Jit both stages, and give each core its share under ``lax.map``.

    Inner chains start from a pilot fit's last draw. They ``adapt`` a dense mass matrix and a step
    size for ``steps``, as NumPyro does, or else borrow the pilot's, as our cut does. Nothing
    diagnoses them.
    """
    import jax
    import jax.numpy as jnp
    from numpyro.infer.hmc import hmc

    def surveys(logit):
        ones, zeros = HPV["INFECTED"] + 1.0, HPV["SURVEYED"] - HPV["INFECTED"] + 1.0
        return ones @ jax.nn.softplus(-logit) + zeros @ jax.nn.softplus(logit)

    def cancers(phi, theta):
        log_rate = theta[0] + theta[1] * phi
        return EXPOSURE @ jnp.exp(log_rate) - HPV["CASES"] @ log_rate + theta @ theta / 2000

    def chain(potential, key, start, warm_up, length, **options):
        begin, step = hmc(potential, algo="NUTS")
        state = begin(start, warm_up, rng_key=key, **options)
        return jax.lax.scan(lambda state, _: (step(state), state.z), state, length=length)

    @jax.jit
    def stage_one(keys):
        draws = jax.lax.map(lambda key: chain(surveys, key, jnp.zeros(13), 200, 1200)[1], keys)
        return jax.nn.sigmoid(draws[:, 200:]).reshape(-1, 13)

    @jax.jit
    def pilot(key, phi):
        potential = functools.partial(cancers, phi)
        state, _ = chain(potential, key, jnp.zeros(2), 500, 500, dense_mass=True)
        return state.z, state.adapt_state.step_size, state.adapt_state.inverse_mass_matrix

    @jax.jit
    def stage_two(keys, phis, start, step_size, mass):
        borrowed = {"inverse_mass_matrix": mass, "step_size": step_size / 2}
        tuning = {"dense_mass": True} | ({} if adapt else borrowed)

        def last(arguments):
            key, phi = arguments
            potential = functools.partial(cancers, phi)
            return chain(potential, key, start, steps * adapt, steps + 5 * adapt, **tuning)[0].z

        return jax.lax.map(last, (keys, phis))

    def call(function, *arguments):
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, function(*arguments))

    def run():
        keys, cores = (
            np.asarray(jax.random.split(jax.random.PRNGKey(1), OUTER + 5)),
            available_cores(),
        )
        with ThreadPoolExecutor(cores) as pool:
            shares = np.array_split(keys[:4], min(cores, 4))
            phi = np.concatenate(list(pool.map(functools.partial(call, stage_one), shares)))
            tuned = call(pilot, keys[4], phi.mean(axis=0))
            shares = np.array_split(keys[5:], cores), np.array_split(phi, cores)
            theta = pool.map(lambda *share: call(stage_two, *share, *tuned), *shares)
            return phi, np.concatenate(list(theta))

    return run


def nutpie_loop(phis):
    """Return the seconds for each inner fit, compiled once, with one chain on each core."""
    import nutpie

    with pm.Model() as model:
        theta = pm.Normal("theta", 0.0, 1000**0.5, shape=2)
        rate = EXPOSURE * pm.math.exp(theta[0] + theta[1] * pm.Data("phi", phis[0]))
        pm.Poisson("cases", rate, observed=HPV["CASES"])
    compiled = nutpie.compile_pymc_model(model)

    def fit(phi):
        options = {"chains": 1, "tune": 100, "draws": 5, "seed": 1, "save_warmup": False}
        return nutpie.sample(compiled.with_data(phi=phi), progress_bar=False, **options)

    with ThreadPoolExecutor(available_cores()) as pool:
        (seconds,) = race(lambda: list(pool.map(fit, phis)), repeats=1)
    return seconds / len(phis)


def wide_model(targets=50, size=10_000):
    """A simulated logistic regression, with one more coefficient learnt from a trusted sample."""
    rng = np.random.default_rng(1)
    design, covariate = rng.normal(size=(size, targets)), rng.normal(size=size)
    outcome = rng.binomial(1, expit(design @ rng.normal(0, 0.2, targets) + 0.5 * covariate))
    with pm.Model() as model:
        gamma = pm.Normal("gamma", 0.0, 1.0)
        pm.Normal("reference", gamma, 1.0, observed=rng.normal(0.5, 1, 100))
        beta = pm.Normal("beta", 0.0, 1.0, shape=targets)
        pm.Bernoulli("outcome", logit_p=design @ beta + gamma * covariate, observed=outcome)
    return model


def drawn(result):
    figure = result.plot()
    figure.canvas.draw()
    plt.close(figure)


def rows():
    model, work = HPV["model"](), "HPV cut, 4,000 outer draws"
    peers = {
        "nested NumPyro": nested_numpyro(ADAPTING_STEPS, adapt=True),
        "NumPyro hand-tuned from a pilot, undiagnosed": nested_numpyro(
            BORROWING_STEPS, adapt=False
        ),
    }
    (ours, draws), *others = race_for_results(lambda: our_cut(model), *peers.values(), repeats=21)
    for peer, (theirs, their_draws), target in zip(peers, others, (10, None), strict=True):
        errors = f"{accuracy(*draws):.1f} and {accuracy(*their_draws):.1f}"
        yield Row(work, peer, ours, theirs, target, f"warm; worst errors in MCSEs: {errors}")
    theirs = nutpie_loop(draws[0][:100]) * OUTER
    yield Row(
        work, "nutpie `with_data` loop", ours, theirs, 100, "warm; scaled from 100 inner fits"
    )
    (anew,) = race(lambda: our_cut(HPV["model"]()), repeats=3)
    yield Row(f"{work}, building the model anew", ours=anew, note="warm")

    for call in (pb.cut, pb.partial, pb.side_by_side):
        for count in (1000, 10_000):
            run = functools.partial(call, model, draws=count, **SPLIT)
            ((seconds, result),) = race_for_results(run, repeats=1, warm=count == 1000)
            yield Row(f"`{call.__name__}`, HPV, 4 x {count:,}", ours=seconds, note="warm")
            if call is not pb.cut:
                (seconds,) = race(functools.partial(drawn, result), repeats=1, warm=count == 1000)
                yield Row(f"Its plot, 4 x {count:,}", ours=seconds)
    for count in (1000, 10_000):
        command = process("-m", "partialbayes", "cut", str(FILE), "--draws", str(count))
        (seconds,) = race(command, repeats=1, warm=False)
        yield Row(f"`partialbayes cut`, HPV, 4 x {count:,}", ours=seconds, note="disk cache warm")

    model = wide_model()
    for call in (pb.cut, pb.partial):
        began = time.perf_counter()
        call(model, nuisance="gamma", trusted="reference", draws=250, seed=1, progress=False)
        work = f"`{call.__name__}`, 50 targets and 10,000 rows, 1,000 outer draws"
        yield Row(work, ours=time.perf_counter() - began, note="logistic; first call")
