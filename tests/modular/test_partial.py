import json
import runpy

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from modular.pairs import SPLIT, X, Z, meng, variance, with_stage_two

import partialbayes as pb
from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.results import to_plain

pytestmark = pytest.mark.filterwarnings("error::partialbayes.core.diagnostics.SamplingWarning")


def test_meng_partial_drops_the_targets_prior():
    family, pairs = pb.BivariateNormal(rho=0.8, tau=0.5, zeta=1), np.column_stack([X, Z])
    result, exact = pb.partial(meng(), draws=5000, **SPLIT), family.partial(pairs)
    assert pb.compare(result.trace, exact).verdict == "pass"
    assert pb.compare(result.trace, family.sequential(pairs)).verdict == "fail"
    beta = result.table.loc["beta"]
    assert abs(beta["estimate"] - exact["beta"].mean()) < 4 * beta["mcse"]
    assert abs(beta["se"] - exact["beta"].std()) < 4 * beta["mcse"]
    assert beta["conditional_se"] == pytest.approx(0.6 / 5**0.5)
    assert pb.compare(result.trace["maxima"].dataset, exact).verdict == "fail"

    assert "no prior on beta" in repr(result)
    assert json.dumps(to_plain(result), allow_nan=False)
    assert [axes.get_xlabel() for axes in result.plot().axes] == ["beta"]


def test_a_constrained_target_is_maximised_without_a_jacobian():
    result = pb.partial(variance(), **SPLIT)
    mle = np.square(Z - result.trace.posterior["alpha"].values[..., None]).mean(axis=-1)
    np.testing.assert_allclose(result.trace["maxima"]["sigma2"], mle, rtol=1e-5)
    inverse_information = {"sigma2": 2 * mle**2 / 5, "sigma": mle / 10}
    for name, maxima in {"sigma2": mle, "sigma": mle**0.5}.items():
        se = np.sqrt(maxima.var(ddof=1) + inverse_information[name].mean())
        row = result.table.loc[name]
        assert (row["estimate"], row["se"]) == pytest.approx((maxima.mean(), se), rel=1e-5)
    assert result.trace.posterior["sigma2"].min() > 0


def test_mccullagh_matches_a_statsmodels_refit_at_each_draw(root):
    file = runpy.run_path(root / "models" / "mccullagh_logistic.py")
    split = {"nuisance": file["NUISANCE"], "trusted": file["TRUSTED"]}
    result = pb.partial(file["model"](), draws=300, chains=1, seed=1, **split)
    design = sm.add_constant(file["TREATED"])
    fits = [
        sm.Logit(file["OUTCOME"], design, offset=gamma * file["COVARIATE"]).fit(disp=False)
        for gamma in result.trace.posterior["gamma"].values[0]
    ]
    maxima, errors = np.array([(fit.params, fit.bse) for fit in fits]).swapaxes(0, 1)
    np.testing.assert_allclose(result.trace["maxima"]["beta"][0], maxima[:, 1], atol=1e-5)
    table = result.table.loc[["intercept", "beta"]]
    np.testing.assert_allclose(table["estimate"], maxima.mean(axis=0), atol=1e-5)
    variances = maxima.var(axis=0, ddof=1) + np.square(errors).mean(axis=0)
    np.testing.assert_allclose(table["se"], np.sqrt(variances), rtol=1e-5)


def test_cox_sampled_jointly_matches_borrow(root):
    file = runpy.run_path(root / "models" / "cox_linear.py")
    design = pd.DataFrame(file["COVARIATES"], columns=["a", "b"]).assign(t=file["TREATMENT"], c=1)
    known = {"cov_type": "fixed scale", "cov_kwds": {"scale": file["SIGMA"] ** 2}, "use_t": False}
    fit = sm.OLS(file["Y"], design).fit(**known)
    estimates = pb.Estimates.from_regression(fit, target="t", nuisance=["a", "b"])
    table = pb.borrow(estimates, tau=file["TAU"], rules=["mle", "partial"]).table
    beta = pb.sample(file["model"](), seed=1, progress=False).posterior["beta"].values
    for rule, matches in (("partial", True), ("mle", False)):
        estimate, se = table.loc[rule, ["estimate", "se"]]
        squares = (beta - beta.mean()) ** 2
        assert (abs(beta.mean() - estimate) < 4 * mcse_mean(beta)) == matches
        assert (abs(squares.mean() - se**2) < 4 * mcse_mean(squares)) == matches


def logistic(outcomes, covariate):
    def add(alpha, x):
        a, b = pm.Flat("a"), pm.Flat("b")
        log_odds = alpha + a + b * pm.Data("covariate", np.array(covariate, float))
        pm.Bernoulli("z", logit_p=log_odds, observed=outcomes)

    return with_stage_two(add)


@pytest.mark.parametrize("method", [pb.partial, pb.cut])
@pytest.mark.parametrize(
    ("outcomes", "covariate", "words"),
    [
        ([0, 1, 0, 1, 1], [2, 2, 2, 2, 2], "do not identify a and b"),
        ([0, 1, 0, 1, 1], [0, 0, 0, 0, 0], "do not identify b"),
        ([0, 0, 1, 1, 1], [1, 2, 3, 4, 5], "maximum in a and b is at infinity"),
        ([0, 1, 0, 1, 1], [0, 0, 0, 1, 1], "maximum in b is at infinity"),
        ([0, 1, 0, 1, 1], [1, 1, 1, 2, 2], "maximum in a and b is at infinity"),
    ],
)
def test_a_missing_maximum_is_explained(method, outcomes, covariate, words):
    with pytest.raises(ValueError, match=words):
        method(logistic(outcomes, covariate), **SPLIT)


def test_maxima_missing_at_some_draws_are_counted():
    def add(alpha, x):
        pm.Normal("z", alpha + pm.HalfNormal("gain"), 1.0, observed=Z - Z.mean() + 0.8)

    outside = (pb.cut(meng(), **SPLIT).posterior["alpha"] > 0.8).sum().item()
    with pytest.raises(ValueError, match=r"of 4000 draws: .* gain .* edge") as caught:
        pb.partial(with_stage_two(add), **SPLIT)
    count = int(str(caught.value).split(" of 4000")[0].split()[-1])
    assert outside <= count < 1.5 * outside  # a maximum just inside the edge has no normal shape


def quartic(tilt):
    def add(alpha, x):
        beta = pm.Flat("beta")
        pm.Normal("z", beta**2, 1.0, observed=Z)
        pm.Potential("tilt", (pm.Data("slope", tilt) * alpha) * beta)

    return with_stage_two(add)


def test_the_highest_of_several_maxima_is_taken_at_each_draw():
    options = SPLIT | {"potentials": {"tilt": "likelihood"}}
    maxima = pb.partial(quartic(1.0), **options).trace["maxima"]
    np.testing.assert_array_equal(np.sign(maxima["beta"]), np.sign(maxima["alpha"]))
    with pytest.raises(ValueError, match=r"do not identify beta.*equal maxima"):
        pb.partial(quartic(0.0), **options)
