"""Data as people hold them, and refusals that name the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from families.cases import CASES, DIET, PAIRS, TIME, each_case
from numpy.testing import assert_allclose

import partialbayes as pb

FORMS = {
    "list": np.ndarray.tolist,
    "pandas": lambda a: pd.Series(a) if a.ndim == 1 else pd.DataFrame(a),
    "polars": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a, orient="row"),
    "xarray": xr.DataArray,
    "column": lambda a: a.reshape(len(a), -1),
    "strided": lambda a: np.repeat(a, 2, axis=0)[::2],
    "float32": lambda a: a.astype(np.float32) if a.dtype.kind in "if" else a,
    "int8": lambda a: a.astype(np.int8) if a.dtype.kind == "i" else a,
}
MEAN = pb.NormalMean(sigma=1, mu0=0, sigma0=1)
REFERENCE = pb.NormalGamma(mu0=0, kappa0=0, shape=0, rate=0)
BETA, POISSON = pb.BetaBinomial(a=1, b=1), pb.GammaPoisson(shape=1, rate=1)
DIRICHLET, ANOVA = pb.DirichletMultinomial(concentration=1), CASES["anova-reference"].family
HIERARCHY = pb.HierarchicalNormal()


@each_case(lambda case: case.proper)
def test_every_container_gives_the_same_answer(case):
    expected = case.posterior().log_evidence
    for name, form in FORMS.items():
        design = {key: form(column) for key, column in case.design.items()}
        found = case.family.log_evidence(form(case.data), **design)
        assert_allclose(found, expected, rtol=1e-5 if name == "float32" else 1e-14, err_msg=name)


@each_case()
def test_missing_infinite_and_empty_data_are_refused(case):
    for bad in (np.nan, np.inf):
        data = case.data.astype(float)
        data.flat[1] = bad
        with pytest.raises(ValueError, match="data must be finite"):
            case.family.posterior(data, **case.design)
    with pytest.raises(ValueError, match="data is empty"):
        case.family.posterior([], **case.design)


@each_case()
def test_the_posterior_does_not_change_with_the_users_array(case):
    data = case.data.astype(float)
    exact = case.family.posterior(data, **case.design)
    data[:] = 0
    assert exact.table.equals(case.posterior().table)


@pytest.mark.parametrize(
    ("family", "data", "design", "message"),
    [
        (MEAN, PAIRS, {}, "data must be one column"),
        (MEAN, [1e200, -1e200], {}, "data are too large"),
        (MEAN, BETA.summarise([1]), {}, "another family's summary"),
        (BETA, BETA.summarise([1]), {"trials": 2}, "already includes trials"),
        (CASES["meng-full"].family, PAIRS.T, {}, "data must be n x 2"),
        (BETA, [0, 2], {}, "0 or 1, unless trials"),
        (BETA, [0.5], {}, "data must be whole"),
        (BETA, [3], {"trials": 2}, "more successes than trials"),
        (BETA, [1], {"trials": 2.5}, "trials must be whole"),
        (BETA, [1, 1], {"trials": [2, 2, 2]}, "same length"),
        (BETA, pd.Series([1, 0]), {"trials": pd.Series([2, 3], [1, 0])}, "different indexes"),
        (POISSON, [-1], {}, "data must not be negative"),
        (POISSON, [1], {"exposure": 0}, "exposure must be positive"),
        (DIRICHLET, [5], {}, "at least two categories"),
        (DIRICHLET, [5, 1], {"categories": ["a", "a"]}, "categories must all differ"),
        (DIRICHLET, [5, 1], {"categories": ["a"]}, "categories must have 2 labels"),
        (CASES["dirichlet"].family, [5, 1], {}, "concentration has 3 entries"),
        (ANOVA, [1, 2], {}, "groups is needed"),
        (ANOVA, [1, 2], {"groups": ["a", np.nan]}, r"groups\[1\] is missing"),
        (ANOVA, [1, 2], {"groups": ["1", 1]}, "groups mixes numbers and text"),
        (ANOVA, [1, 2], {"groups": ["a"]}, "same length"),
        (HIERARCHY, [1, 2, 3], {}, "se is needed"),
        (HIERARCHY, [1, 2, 3], {"se": [1, 0, 1]}, "se must be positive"),
        (HIERARCHY, [1, 2, 3], {"se": 1, "groups": list("aba")}, "a appears more than once"),
        # Improper posteriors.
        (REFERENCE, [1], {}, "improper.*one value"),
        (REFERENCE, [0.1] * 3, {}, "improper.*do not vary"),
        (pb.NormalVariance(shape=1, rate=0, mu=2), [2, 2], {}, "improper.*equals mu"),
        (pb.BetaBinomial(a=0, b=0), [0, 0], {}, "improper.*no successes"),
        (pb.BetaBinomial(a=1, b=0), [1, 1], {}, "improper.*no failures"),
        (pb.GammaPoisson(shape=0, rate=1), [0], {}, "improper.*no events"),
        (pb.DirichletMultinomial(concentration=0), [1, 0], {}, "improper.*category 1"),
        (ANOVA, [1, 2, 3], {"groups": list("aab")}, "improper.*in group b"),
        (HIERARCHY, [1, 2], {"se": 1}, "improper.*at least 3 groups"),
        (pb.HierarchicalNormal(sigma0=1), [1], {"se": 1}, "improper.*at least 2 groups"),
    ],
)
def test_bad_data_are_refused_before_any_work(family, data, design, message):
    for method in (family.posterior, family.sample):
        with pytest.raises(ValueError, match=message):
            method(data, **design)


@pytest.mark.parametrize(
    ("family", "constants", "name"),
    [
        (pb.BivariateNormal, {"rho": 1, "tau": 1}, "rho"),
        (pb.BivariateNormal, {"rho": 0, "tau": 0}, "tau"),
        (pb.NormalMean, {"sigma": np.inf, "mu0": 0, "sigma0": 1}, "sigma"),
        (pb.NormalVariance, {"shape": -1, "rate": 1}, "shape"),
        (pb.NormalVariance.from_ding, {"alpha": 1, "nu": 0}, "nu"),
        (pb.NormalGamma, {"mu0": np.nan, "kappa0": 1, "shape": 1, "rate": 1}, "mu0"),
        (pb.BetaBinomial, {"a": 1, "b": "2"}, "b"),
        (pb.GammaPoisson, {"shape": 1, "rate": [1, 2]}, "rate"),
        (pb.DirichletMultinomial, {"concentration": [1, -1]}, "concentration"),
        (pb.HeteroscedasticAnova, {"shape": 1, "rate": 1, "kappa0": -1}, "kappa0"),
        (pb.HierarchicalNormal, {"tau_prior": "uniform"}, "tau_prior"),
    ],
)
def test_bad_constants_are_refused_by_name(family, constants, name):
    with pytest.raises(ValueError, match=f"^{name} must"):
        family(**constants)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MEAN.simulate(), "n, the number"),
        (lambda: MEAN.simulate(10**13), "over the limit"),
        (lambda: MEAN.simulate(3, truth={"p": 1}), "truth names"),
        (lambda: BETA.simulate(3, truth={"p": 2}), "must lie in"),
        (lambda: BETA.simulate(3, trials=[1, 2]), "trials must be one number or n = 3"),
        (lambda: DIRICHLET.simulate(3), "categories is needed"),
        (lambda: DIRICHLET.simulate(3, truth={"p": [0.5, 0.6]}), "add up to 1"),
        (lambda: REFERENCE.simulate(3, truth={"mu": 0, "sigma2": 2, "precision": 2}), "1 / sigma2"),
        (lambda: MEAN.posterior([1]).sample(draws=10**12), "over the limit"),
        (lambda: MEAN.posterior([1]).describe(level=95), "level must be below 1"),
        (lambda: MEAN.posterior([1]).uniforms({"p": 1}), "values lacks mu"),
        (lambda: DIRICHLET.posterior([1, 2]).logpdf({"p": [1.0]}), "2 entries on its last axis"),
        (lambda: DIRICHLET.posterior([1, 2]).update([1, 2, 3]), "3 categories, not 2"),
        (lambda: MEAN.model(MEAN.summarise([1])), "observations themselves"),
        (lambda: REFERENCE.model([1]), "improper"),
        (lambda: CASES["hierarchical-normal"].family.log_evidence([1e15], se=1), "disagree so far"),
        (lambda: MEAN.sample([1e9]), "standard deviations from its prior mean"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labelled_counts_are_matched_by_name():
    first = DIRICHLET.posterior(pd.Series({"yes": 5, "no": 1}))
    both = first.update([2, 10], categories=["no", "yes"])
    assert_allclose(both.table.loc[["p[yes]", "p[no]"], "mean"], [0.8, 0.2])
    with pytest.raises(ValueError, match="these are new"):
        first.update([1, 1], categories=["no", "maybe"])


def test_groups_are_sorted_whatever_the_order_of_rows_and_batches():
    late = DIET < "C"
    exact = ANOVA.posterior(TIME[~late], groups=DIET[~late]).update(TIME[late], groups=DIET[late])
    assert list(exact.coords["group"]) == list("ABCD")
    assert_allclose(exact["mu"].mean(), [61, 66, 68, 61])
    category = pd.Categorical(DIET, categories=list("EDCBA"))
    assert ANOVA.posterior(TIME, groups=category).table.equals(exact.table)


@each_case()
def test_a_tables_columns_become_data_and_design(case):
    family = case.family
    columns = {"column": case.data, **case.design}
    if case.data is PAIRS:
        columns = {"x": PAIRS[:, 0], "z": PAIRS[:, 1]}
    required = {column.option for column in family.columns if column.required}
    assert required <= columns.keys() <= {column.option for column in family.columns}
    data, design = family.from_columns(columns)
    assert np.array_equal(data, case.data)
    assert design.keys() == case.design.keys()


def test_tallies_of_numeric_codes_are_matched_by_code_not_by_frequency():
    first, second = (pd.Series(codes).value_counts() for codes in ([0, 1, 1, 1], [0] * 5 + [1]))
    for a, b in ((first, second), (second, first), ([5, 1], first)):
        means = DIRICHLET.posterior(a).update(b).table["mean"]
        assert_allclose(means[["p[0]", "p[1]"]], [7 / 12, 5 / 12])


def test_labels_come_from_xarray_from_several_levels_and_from_a_named_index():
    counts = xr.DataArray([1, 2], coords={"answer": ["no", "yes"]})
    assert DIRICHLET.posterior(counts).labels("p") == ["p[no]", "p[yes]"]
    cells = pd.DataFrame({"sex": list("ffm"), "dose": [1, 1, 2]}).value_counts()
    assert DIRICHLET.posterior(cells).labels("p") == ["p[f, 1]", "p[m, 2]"]
    means = pd.DataFrame({"school": [3, 1, 2], "y": [5, 6, 8]}).groupby("school")["y"].mean()
    assert list(HIERARCHY.posterior(means, se=1).coords["group"]) == [1, 2, 3]


def test_a_labelled_concentration_must_line_up_with_the_counts():
    prior = pb.DirichletMultinomial(concentration=pd.Series({"yes": 9, "no": 1}))
    assert_allclose(prior.posterior(pd.Series({"yes": 1, "no": 1}))["p"].mean(), [10 / 12, 2 / 12])
    with pytest.raises(ValueError, match="concentration and data have different labels"):
        prior.posterior(pd.Series({"no": 1, "yes": 1}))
