import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

import partialbayes as pb
from partialbayes import Estimates
from partialbayes.borrowing import (
    adaptive_rule,
    benefit,
    choose_tau,
    partially_bayes_risk,
    risk,
    safe_priors,
)

X, Z = [1, 4, 2, 8, 5, 7], [2, 3, 3, 9, 4, 9]
GOOD = Estimates(0.5, 1, [[1, 0.5], [0.5, 1]])
VECTOR = Estimates([0.5, 1], 1, np.eye(3) + 0.5)
TWO = {"robust": 1, "robust_se": 2, "efficient": 1.5, "efficient_se": 1, "cov": 1}
ROWS = {"alpha": [1, 2], "alpha_se": 1, "beta": [1, 2], "beta_se": 1, "rho": 0.5}
COUNTS = [[5, 6], [7, 8]]
BY_NAME = pd.Series({"a": 1, "b": 2})
NAMED = Estimates.from_standard_errors(**ROWS | {"beta": BY_NAME})


def regression(columns, y=Z, model=sm.OLS, target="a", nuisance="b", **options):
    fit = model(np.array(y), sm.add_constant(pd.DataFrame(columns)), **options).fit()
    return Estimates.from_regression(fit, target=target, nuisance=nuisance)


@pytest.mark.parametrize(
    "form",
    [
        pd.Series,
        pl.Series,
        xr.DataArray,
        tuple,
        lambda v: np.array(v, np.float32),
        lambda v: np.array(v, np.uint8),
        lambda v: np.array(v)[:, None],
        lambda v: pd.DataFrame({"c": v}),
        lambda v: np.repeat(v, 2)[::2],
    ],
)
def test_every_kind_of_column_gives_the_same_answer(form):
    def answers(x, z):
        cov = [[4, 1], [1, 2]]
        columns = {"alpha": x, "alpha_se": z, "beta": z, "beta_se": x, "rho": 0.5}
        return [
            pb.borrow(Estimates.from_pairs(x, z), 1, rules="partial").estimate,
            pb.borrow(Estimates(x, z, cov), x, rules="partial").estimate,
            pb.borrow(Estimates.from_standard_errors(**columns), 1, rules="partial").estimate,
            risk("empirical", rho=0.5, alpha=x)["mse"],
        ]

    for found, expected in zip(answers(form(X), form(Z)), answers(X, Z), strict=True):
        assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Estimates(0, 0, [[1, 1], [1, 1]]), r"\|rho\| = 1.*drop it"),
        (lambda: Estimates(0, 0, [[1, 2], [2, 1]]), "not positive definite.*check"),
        (lambda: Estimates([0, 0], 0, np.eye(3) * 1.6 - 0.6), "not positive definite"),
        (lambda: Estimates([0, 0], [0, 0], [np.eye(2), np.ones((2, 2))]), "row 1"),
        (lambda: Estimates(0, 0, [[0, 0], [0, 1]]), "standard error of 0"),
        (lambda: Estimates(0, 0, [[1, 0.5], [0.2, 1]]), "symmetric"),
        (lambda: Estimates([0, 0], 0, np.eye(3) + np.eye(3, k=-2) / 2), "symmetric"),
        (lambda: Estimates([0, 0], 0, np.eye(2)), "cov must be 3 x 3"),
        (lambda: Estimates([0, 0, 0], [0, 0], np.eye(2)), "same length"),
        (lambda: Estimates(np.nan, 0, np.eye(2)), "alpha must be finite"),
        (lambda: Estimates(0, [], np.eye(2)), "beta is empty"),
        (lambda: Estimates(0, 0, np.eye(2), df=0), "df"),
        (lambda: Estimates(0, 0, np.eye(2), wishart=True), "df must be finite"),
        (lambda: Estimates.from_pairs(X, Z[1:]), "x has 6, z has 5"),
        (lambda: Estimates.from_pairs(pd.Series(X), pd.Series(Z)[::-1]), "indexes"),
        (lambda: Estimates.from_pairs([0.1] * 6, Z), "x has a constant column.*cov"),
        (lambda: Estimates.from_pairs(X, pd.Series([3] * 6, name="w")), r"z \(w\) has a constant"),
        (lambda: Estimates.from_pairs(X, np.multiply(X, -0.3) + 1), r"\|rho\| = 1"),
        (lambda: Estimates.from_pairs(X[:2], Z[:2]), "at least 3 rows"),
        (lambda: Estimates.from_pairs(X, [*Z[1:], None]), "z must"),
        (lambda: Estimates.from_two(**TWO | {"robust_se": 0}), "robust_se.*error of 0"),
        (lambda: Estimates.from_two(**TWO | {"cov": 2}), "not positive definite"),
        (lambda: Estimates.from_standard_errors(**ROWS | {"rho": [0, -1]}), r"rho\[1\]"),
        (lambda: Estimates.from_standard_errors(**ROWS | {"rho": [0] * 3}), "same length"),
        (lambda: Estimates.from_case_control(COUNTS, [[5, 0], [7, 8]]), "empty cell.*correction"),
        (lambda: Estimates.from_case_control([[5, -1], [7, 8]], COUNTS), "cases.*negative"),
        (lambda: Estimates.from_case_control([[5, 1.5], [7, 8]], COUNTS), "cases.*whole"),
        (lambda: Estimates.from_case_control([5, 6, 7, 8], COUNTS), "2 x 2"),
        (lambda: Estimates.from_case_control([COUNTS] * 2, COUNTS), "same number"),
        (
            lambda: Estimates.from_case_control(pd.DataFrame(COUNTS), pd.DataFrame(COUNTS)[[1, 0]]),
            "label their rows or columns differently",
        ),
        (lambda: Estimates.from_regression(sm.OLS(Z, X), target="a", nuisance="b"), r"\.fit\(\)"),
        (lambda: regression({"a": X, "c": Z[::-1]}), "nuisance 'b'.*'const', 'a', 'c'"),
        (lambda: regression({"a": X, "b": Z[::-1]}, nuisance="a"), "not target"),
        (lambda: regression({"a": X, "b": Z[::-1], "c": X}), "'a' is not identified"),
        (
            lambda: regression(
                {"a": X, "b": [1, 0, 0, 0, 0, 0]},
                y=[0, 1, 2, 0, 3, 1],
                model=sm.GLM,
                family=sm.families.Poisson(),
            ),
            "'b' is running off",
        ),
        (lambda: pb.borrow((X, Z), 1), "must be an Estimates"),
        (lambda: pb.borrow(GOOD, -1), "tau must not be negative"),
        (lambda: pb.borrow(GOOD, np.nan), "tau"),
        (lambda: pb.borrow(GOOD, [1, 2]), "tau must be one number"),
        (lambda: pb.borrow(NAMED, BY_NAME[::-1]), "estimates and tau have different"),
        (lambda: pb.borrow(NAMED, 1, zeta=BY_NAME[::-1]), "estimates and zeta have different"),
        (lambda: pb.borrow(GOOD, 1, zeta=-1), "zeta"),
        (lambda: pb.borrow(GOOD, 1, level=95), "level"),
        (lambda: pb.borrow(GOOD, 1, prior_cov=1), "not both"),
        (lambda: pb.borrow(GOOD, rules="partial"), "needs tau"),
        (lambda: pb.borrow(GOOD, 1, rules=["full"]), "needs zeta"),
        (lambda: pb.borrow(GOOD, rules=["stein"]), "rules must be one of mle"),
        (lambda: pb.borrow(GOOD, rules=[]), "rules is empty"),
        (lambda: pb.borrow(GOOD).row(1), "position"),
        (lambda: pb.borrow(VECTOR, rules="adaptive"), "one nuisance"),
        (lambda: pb.borrow(VECTOR, prior_cov=[[1, 2], [2, 1]]), "semi-definite"),
        (lambda: pb.borrow(VECTOR, prior_cov=[[0, 0.5], [0.5, 1]]), "semi-definite"),
        (lambda: pb.borrow(VECTOR, prior_cov=1), "prior_cov must be 2 x 2"),
        (lambda: adaptive_rule(1), "rho"),
        (lambda: choose_tau(-1, se=1), "bound"),
        (lambda: choose_tau(1, se=1, goal="best"), "goal"),
        (lambda: risk("mle", rho=[0.5, 1], alpha=0), r"rho\[1\]"),
        (lambda: risk("mle", n=0, rho=0.5, alpha=0), "n must be positive"),
        (lambda: risk("mle", rho=0.5, alpha=np.eye(2)), "DataArray"),
        (
            lambda: risk("mle", rho=0.5, **dict.fromkeys(["alpha", "tau", "beta"], np.arange(1e4))),
            "GB",
        ),
        (lambda: benefit("pretest", rho=0.5, tau=None), "tau"),
        (lambda: partially_bayes_risk("pretest", stats.norm(0, -1), rho=0.5), "prior must"),
        (lambda: partially_bayes_risk("mle", stats.norm([0, 1]), rho=0.5), "prior must"),
        (lambda: partially_bayes_risk("mle", stats.t, rho=0.5), "prior must"),
        (lambda: partially_bayes_risk("mle", [1, np.inf], rho=0.5), "prior must be finite"),
        (lambda: safe_priors(0), "rho must not be 0"),
        (lambda: safe_priors(0.5, rules="partial"), "rules must be one of empirical"),
    ],
)
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_ways_out_work():
    fixed = Estimates.from_case_control(COUNTS, [[5, 0], [7, 8]], correction=0.5)
    assert fixed.alpha == pytest.approx(np.log(5.5 * 8.5 / (0.5 * 7.5)))
    assert Estimates.from_pairs([1, 1], [2, 2], cov=np.eye(2) * 8).beta_se == 2
    assert pb.borrow(NAMED, BY_NAME, rules="partial").estimate.equals(
        pb.borrow(NAMED, [1, 2], rules="partial").estimate
    )
    assert Estimates.from_case_control(pd.DataFrame(COUNTS), pd.DataFrame(COUNTS)).beta == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0, 1e-300, 1e12])
@pytest.mark.parametrize("rho", [1e-17, 1e-6, -1 + 1e-9])
def test_extremes_stay_finite_and_quiet(alpha, rho):
    result = pb.borrow(Estimates(alpha, 0, [[1, rho], [rho, 1]]), 1, zeta=1)
    assert np.isfinite(result.table.drop(columns=["worst_risk", "break_even"])).all(axis=None)
    assert (result.table["lower"] < result.table["upper"]).all()
    assert "nan" not in str(result)


@pytest.mark.filterwarnings("error")
def test_three_nearly_collinear_pairs():
    table = pb.borrow(Estimates.from_pairs([1, 2, 3], [1, 2.01, 3]), 1).table
    assert table["worst_coverage"].drop(["restricted", "partial"]).min() > 0.949
