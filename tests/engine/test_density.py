import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

from partialbayes.engine import log_density, splitmix


def awkward_model():
    """Dependent bounds, a simplex, a Potential, indexing, pm.Data, dims and a Deterministic."""
    rng = np.random.default_rng(0)
    with pm.Model(coords={"group": list("abc")}) as model:
        index = pm.Data("index", rng.integers(3, size=12))
        top = pm.Uniform("top", 0, 5)
        low = pm.Uniform("low", 0, top, initval=0.3)
        share = pm.Dirichlet("share", np.array([1.0, 2, 3]), dims="group")
        rate = pm.Deterministic("rate", top * share, dims="group")
        pm.Poisson("count", rate[index], observed=rng.poisson(1, 12))
        pm.Potential("pull", -(low**2))
    return model


def flat(point, model):
    return np.concatenate([np.ravel(point[value.name]) for value in model.value_vars])


def test_agrees_with_pymc():
    model = awkward_model()
    density, start = log_density(model), model.initial_point()
    np.testing.assert_allclose(density.start(), flat(start, model), atol=1e-7)
    logp, dlogp = (model.compile_fn(f(), mode="FAST_COMPILE") for f in (model.logp, model.dlogp))
    rng = np.random.default_rng(1)
    for _ in range(3):
        point = {name: rng.normal(size=np.shape(value)) for name, value in start.items()}
        x = flat(point, model)
        assert density.logp(x) == pytest.approx(logp(point), rel=1e-12)
        np.testing.assert_allclose(density.gradient(x), dlogp(point), rtol=1e-9)
        steps = 1e-5 * np.eye(len(x))
        slopes = (density.gradient(x + steps) - density.gradient(x - steps)) / 2e-5
        np.testing.assert_allclose(density.hessian(x), slopes, atol=1e-7)
        values = density.constrain(x)
        np.testing.assert_allclose(values["rate"], values["top"] * values["share"])
        np.testing.assert_allclose(density.unconstrain(values), x, atol=1e-12)


def covariance():
    factor, *_ = pm.LKJCholeskyCov("factor", n=3, eta=2.0, sd_dist=pm.Exponential.dist(1.0))
    pm.MvNormal("y", np.zeros(3), chol=factor, observed=np.arange(6.0).reshape(2, 3))


def ordered_mixture():
    means = pm.Normal("m", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), means, 1.0, observed=[-1.0, 0.5, 2])


def recursion():
    shrink = pm.Beta("shrink", 2.0, 2.0)
    path = pytensor.scan(
        lambda x, r: r * x,
        outputs_info=pt.ones(()),
        non_sequences=shrink,
        n_steps=3,
        return_updates=False,
    )
    pm.Normal("y", path, observed=[0.5, 0.2, 0.1])


def imputed_and_truncated():
    sd = pm.HalfNormal("sd")
    pm.Normal("y", 0, sd, observed=np.array([1.0, np.nan, 2]))
    pm.Truncated("z", pm.Exponential.dist(sd), upper=3, observed=[1.0, 2])


def exposure():
    rate = np.array([0.0, 2, 3]) * pt.exp(pm.Normal("log_rate"))
    pm.Poisson("y", rate, observed=[0, 1, 4])


def integer_data():
    pm.ZeroSumNormal("x", sigma=pm.Data("k", 3), shape=4)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize(
    "build", [covariance, ordered_mixture, recursion, imputed_and_truncated, exposure, integer_data]
)
def test_ordinary_features_give_pymcs_density(build):
    with pm.Model() as model:
        build()
    rng = np.random.default_rng(2)
    point = {name: rng.normal(size=v.shape) for name, v in model.initial_point().items()}
    expected = model.compile_logp(mode="FAST_COMPILE")(point)
    density = log_density(model)
    if build is integer_data:  # a change after the graph was taken must not reach its code
        pm.set_data({"k": 5}, model=model)
    assert density.logp(flat(point, model)) == pytest.approx(expected, rel=1e-7)


def regression(y=(1.0, 2, 4), x=(0.0, 1, 2), sd=2.0, link=pt.exp):
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, sd)
        pm.Normal("y", link(slope * np.array(x)), observed=np.array(y))
    return model


def test_only_the_same_computation_shares_compiled_code():
    key = log_density(regression()).key
    assert log_density(regression(y=(5.0, 6, 7), x=(3.0, 2, 1))).key == key
    others = [{"sd": 2.5}, {"link": pt.expm1}, {"y": (1.0, 2), "x": (1.0, 2)}]
    keys = [key, *(log_density(regression(**change)).key for change in others)]
    for order in ([0, 1, 1], [1, 0, 1]):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mean", shape=2)[order], observed=np.ones(3))
        keys.append(log_density(model).key)
    assert len(set(keys)) == len(keys)


def test_shared_code_uses_each_models_own_data():
    for y, x in [((1.0, 2, 4), (0.0, 1, 2)), ((3.0, 2, 1), (3.0, 2, 1))]:
        expected = stats.norm(np.exp(0.3 * np.array(x))).logpdf(y).sum() + stats.norm(0, 2).logpdf(
            0.3
        )
        assert log_density(regression(y, x)).logp([0.3]) == pytest.approx(expected)


def test_a_users_own_operation_is_never_mistaken_for_another():
    for factor in (1.0, 2.0):
        model = regression(link=pytensor.wrap_jax(lambda v, factor=factor: factor * v))
        density = log_density(model)
        expected = stats.norm(factor * np.arange(3)).logpdf([1, 2, 4]).sum()
        assert density.graph.key is None
        assert density.logp([1.0]) == pytest.approx(expected + stats.norm(0, 2).logpdf(1))


def test_part_of_a_model():
    model = awkward_model()
    part = log_density(
        model, unknowns=["low"], given={"top": 2.0}, terms=["low", "pull"], jacobian=False
    )
    assert part.logp([0.0]) == pytest.approx(np.log(1 / 2) - 1)
    with pytest.raises(ValueError, match="also depends on top"):
        log_density(model, unknowns=["low"], terms=["low"])


def test_modes_are_found_and_false_ones_are_not():
    with pm.Model() as model:
        x = pm.Data("x", np.zeros((4, 2)))
        pm.Bernoulli("y", logit_p=x @ pm.Flat("b", shape=2), observed=np.array([0, 1, 1, 1]))
    designs = {
        "peak": [[1e6, 0], [1e6, 0], [0, 1e-6], [0, -1e-6]],
        "ridge": [[1, 1]] * 4,
        "at infinity": [[1, 0], [1, 0], [0, 1], [0, 1]],
    }
    density = log_density(model, varying=["x"]).with_stack({"x": list(designs.values())})
    modes = density.mode(np.array([[1e-6, 1e6], [0.1, 0.1], [0.1, 0.1]]), np.arange(3))
    assert modes.found.tolist() == [True, False, False]
    np.testing.assert_allclose(modes.point[0] * [1e6, 1e-6], 0, atol=1e-5)
    np.testing.assert_allclose(np.diag(modes.factor[0] @ modes.factor[0].T), [2e-12, 2e12])


def test_splitmix_matches_the_reference_stream():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert splitmix.spawn(1234567, 3).tolist() == published


def test_the_samplers_random_numbers_are_independent_normals():
    import jax

    def momenta(iteration):
        key = jax.random.fold_in(jax.random.key(7, impl=splitmix.jax_generator()), iteration)
        return jax.vmap(lambda k: jax.random.normal(k, (2,)))(jax.random.split(key)).ravel()

    with jax.enable_x64(True):
        draws = np.asarray(jax.jit(jax.vmap(momenta))(np.arange(100_000)))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-4
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(8)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(len(draws))
