"""The three statements of each model (SciPy's, PyMC's and the sampler's) have one density."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from families.cases import MIDGE, PAIRS, each_case
from numpy.testing import assert_allclose
from pymc.model.transform.conditioning import remove_value_transforms

import partialbayes as pb
from partialbayes import engine
from partialbayes.cli.model_files import ModelFile


def log_densities(model, points):
    """Return the model's log density in the variables' own units."""
    model = remove_value_transforms(model)
    logp = model.compile_logp(mode="FAST_COMPILE")
    found = []
    for point in points:
        jacobian = 0
        if "theta_standard" in model.named_vars:
            point = point | {"theta_standard": (point["theta"] - point["mu"]) / point["tau"]}
            jacobian = -len(point["theta"]) * np.log(point["tau"])
        found.append(logp({rv.name: point[rv.name] for rv in model.free_RVs}) + jacobian)
    return np.array(found)


@each_case()
def test_model_is_prior_times_likelihood(case):
    points, free = case.points(), case.posterior().free
    model = case.family.model(case.data, **case.design)
    expected = [case.log_joint(**{name: point[name] for name in free}) for point in points]
    gaps = log_densities(model, points) - expected
    assert_allclose(gaps, 0 if case.proper else gaps[0], atol=1e-9)
    assert set(case.family.variables) <= set(model.named_vars)
    observed = [model.rvs_to_values[rv].data for rv in model.observed_RVs]
    assert_allclose(np.stack(observed, -1).reshape(case.data.shape), case.data)


@each_case()
def test_summary_model_has_the_same_density(case):
    model, data = case.family._sampled(case.family.summarise(case.data, **case.design))
    density, exact = engine.log_density(model, reduce=False).with_data(data), case.posterior()

    def coordinates(x):
        values = density.constrain(x)
        if "category" in exact.coords:  # the sampler's extra coordinate: the rates' sum
            total = (np.logaddexp(0, x + data["_start"] ** 0.5) ** 2).sum(-1)
            return np.column_stack([values["p"][:, :-1], total])
        return np.column_stack([values[name] for name in exact.free])

    gaps = []
    for x in np.random.default_rng(0).normal(size=(4, density.size)):
        steps = 1e-5 * np.eye(density.size)
        jacobian = (coordinates(x + steps) - coordinates(x - steps)) / 2e-5
        found = density.logp(x) - np.linalg.slogdet(jacobian)[1]
        if "category" in exact.coords:  # that sum is an independent gamma variable
            total = coordinates(x[None])[0, -1]
            found -= (data["_shape"].sum() + case.data.sum() - 1) * np.log(total) - total
        values = density.constrain(x)
        gaps.append(found - case.log_joint(**{name: values[name] for name in exact.free}))
    assert_allclose(gaps, gaps[0], atol=1e-6)


MENG = {"rho": 0.8, "tau": 0.5, "sd_x": 1.8, "sd_z": 2}


@pytest.mark.parametrize(
    ("file", "family", "data"),
    [
        ("meng_full", pb.BivariateNormal(**MENG, zeta=1), PAIRS),
        ("meng_partial", pb.BivariateNormal(**MENG), PAIRS),
        ("normal_gamma", pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005), MIDGE),
        ("beta_binomial", pb.BetaBinomial(a=1, b=1), np.arange(980) < 437),
    ],
)
def test_model_files_have_their_familys_density(root, file, family, data):
    draws = family.posterior(data).sample(draws=5, chains=1, seed=1).posterior
    points = [{name: draws[name].values[0, i] for name in draws} for i in range(5)]
    written = ModelFile(root / "models" / f"{file}.py").model()
    gaps = log_densities(written, points) - log_densities(family.model(data), points)
    assert_allclose(gaps, gaps[0], atol=1e-6)


@each_case(lambda case: case.proper)
def test_models_predict_and_give_pointwise_likelihoods(case):
    model, quick = case.family.model(case.data, **case.design), {"mode": "FAST_COMPILE"}
    prior = pm.sample_prior_predictive(3, model, random_seed=1, compile_kwargs=quick)
    trace = xr.DataTree.from_dict({"posterior": prior["prior"].to_dataset()})
    pm.compute_log_likelihood(trace, model=model, progressbar=False, compile_kwargs=quick)
    for name, observed in prior["observed_data"].items():
        assert prior["prior_predictive"][name].shape == (1, 3, *observed.shape)
        assert trace["log_likelihood"][name].shape == (1, 3, len(case.data))
        assert np.isfinite(trace["log_likelihood"][name]).all()
