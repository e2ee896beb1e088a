import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import partialbayes as pb
from partialbayes.core.results import to_plain
from partialbayes.core.traces import build_dataset, build_trace

SHAPE = (4, 10_000)
NORMAL = {"x": stats.norm()}
GAMMA = pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005).posterior([1.6, 1.7, 2.1])


def normals(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_the_table_matches_ordinary_moments_and_arviz():
    from arviz_stats.base import array_stats
    from scipy.signal import lfilter

    x = 5 + 2 * lfilter([0.8], [1, -0.6], normals())
    table = pb.compare({"x": x}, {"x": stats.norm(5, 2)}).table.loc["x"]
    assert list(table.exact[:2]) == pytest.approx([5, 2])
    assert list(table.estimate[:2]) == pytest.approx([x.mean(), x.std()], rel=1e-4)
    # Two estimates of one MCSE, each with a relative sd of about 4%.
    theirs = [float(array_stats.mcse(x, method=method)) for method in ("mean", "sd")]
    assert list(table.mcse[:2]) == pytest.approx(theirs, rel=0.15)
    assert list(table.z) == pytest.approx(list((table.estimate - table.exact) / table.mcse))


@pytest.mark.parametrize(
    "exact",
    [
        stats.cauchy(),
        stats.invgamma(0.7),
        stats.beta(0.5, 1000.5),
        stats.beta(0.01, 0.01),  # a third of the draws round to 1
        stats.norm(1e9, 1),
        stats.norm(0, 1e-12),
        stats.poisson(0.4),
    ],
)
def test_right_draws_pass(exact):
    result = pb.compare({"x": exact.rvs(SHAPE, random_state=1)}, {"x": exact})
    assert (result.verdict, result.reasons) == ("pass", [])
    json.dumps(to_plain(result), allow_nan=False)


@pytest.mark.parametrize(
    ("wrong", "exact", "words"),
    [
        (stats.norm(0, 0.71), stats.Normal(), "x: sd is 0.71 of exact"),
        (stats.norm(-0.3), stats.norm(), "sd below exact (-0."),
        (stats.norm(50), stats.norm(), "x: mean is 50 sd above exact"),
        (stats.gamma(3, scale=100), stats.gamma(3, scale=0.01), "sd above exact"),
        (stats.cauchy(0, 0.5), stats.cauchy(), "x: spread is 0.5"),
        (stats.cauchy(1), stats.cauchy(), "x: centre is"),
        (stats.truncnorm(-2.3, np.inf), stats.norm(), "0.00% of draws lie below the exact 1%"),
        (stats.logistic(0, 3**0.5 / np.pi), stats.norm(), "between the exact quartiles"),
        (stats.poisson(3.1), stats.poisson(3), "x: mean is"),
    ],
)
def test_a_failure_says_what_is_off(wrong, exact, words):
    result = pb.compare({"x": wrong.rvs(SHAPE, random_state=1)}, {"x": exact})
    assert result.verdict == "fail"
    assert words in " ".join(result.reasons)


@pytest.mark.parametrize(
    ("value", "words"), [(np.nan, "NaN"), (np.inf, "NaN"), (-1e-9, "support"), (90, "no mass")]
)
def test_one_impossible_draw_fails(value, words):
    x = stats.expon.rvs(size=SHAPE, random_state=1)
    x[2, 17] = value
    result = pb.compare({"x": x}, {"x": stats.expon()})
    assert result.verdict == "fail"
    assert words in result.headline()


def _stuck(x, chains, start=0):
    x[chains, start:] = 0.3
    return x


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (np.zeros(SHAPE), "every chain is stuck"),
        (_stuck(normals(), 1), "chain 1 is stuck"),
        (_stuck(normals((100, 400)), 7, 300), "chain 7 is stuck"),
        (normals()[[0, 0, 1, 2]], "copies"),
        (normals((4, 100)), "too few"),
        (normals((2500, 2)), "too few"),
        (normals((1, 1)), "too few"),
        (np.sort(normals()), "not mixed"),
        (np.repeat(normals((4, 50)), 200, axis=1), "not mixed"),
        (normals() + [[0.2], [-0.2], [0.2], [-0.2]], "not mixed"),  # noqa: RUF005
    ],
)
def test_unusable_chains_are_inconclusive(x, words):
    result = pb.compare({"x": x}, NORMAL)
    assert result.verdict == "inconclusive"
    assert words in result.headline()
    assert words in repr(result)


def test_a_gross_error_fails_even_in_short_chains():
    assert pb.compare({"x": normals((4, 100)) + 3}, NORMAL).verdict == "fail"


@pytest.mark.parametrize(("count", "verdict"), [(3, "pass"), (100, "inconclusive")])
def test_divergences_are_reported_and_many_withhold_a_pass(count, verdict):
    diverging = np.arange(40_000).reshape(SHAPE) < count
    trace = build_trace(
        posterior=build_dataset({"x": normals()}),
        sample_stats=build_dataset({"diverging": diverging}),
    )
    result = pb.compare(trace, NORMAL)
    assert result.verdict == verdict
    assert f"{count} of 40,000 transitions diverged" in repr(result)


def test_dependence_without_correlation_is_judged():
    draws = {name: v.values for name, v in GAMMA.sample(seed=1).posterior.items()}
    del draws["sigma2"]  # derived, so not needed
    assert pb.compare(draws, GAMMA).verdict == "pass"
    draws["mu"] = draws["mu"][::-1]
    assert "the dependence is wrong" in pb.compare(draws, GAMMA).headline()
    marginals = pb.compare(draws, {name: GAMMA[name] for name in draws})
    assert marginals.verdict == "pass"
    assert "Only the marginals" in repr(marginals)


def test_a_thousand_categories_take_a_linear_number_of_tests():
    exact = pb.DirichletMultinomial(concentration=1).posterior(np.arange(1000) % 7)
    p = exact.sample(draws=500, seed=1).posterior["p"].values
    result = pb.compare({"p": p}, exact)
    assert result.verdict == "pass"
    assert len(result.table) < 15 * 1000
    assert len(repr(result).splitlines()) < 30


def test_vector_elements_are_matched_by_label_and_named():
    exact = pb.HeteroscedasticAnova(shape=2, rate=2).posterior(
        [1, 2, 3, 11, 12, 14], groups=list("aaabbb")
    )
    posterior = exact.sample(draws=2000, seed=1).posterior.to_dataset().isel(group=[1, 0])
    assert pb.compare(posterior, exact).verdict == "pass"
    posterior["mu"].loc[{"group": "b"}] += 0.3
    assert pb.compare(posterior, exact).reasons[0].startswith("mu[b]: mean is")


def test_plain_arrays_are_paired_by_position_even_with_numbered_categories():
    exact = pb.DirichletMultinomial(concentration=1).posterior([5, 20, 60], categories=[2, 0, 1])
    draws = exact.sample(draws=2000, seed=1).posterior.to_dataset()
    assert pb.compare({"p": draws["p"].values}, exact).verdict == "pass"
    assert pb.compare(draws.sortby("category"), exact).verdict == "pass"


def test_a_column_is_one_chain_and_repeated_labels_stay_apart():
    assert pb.compare({"x": normals((5000, 1))}, NORMAL).verdict == "pass"
    twins = build_dataset({"x": normals((2, 500, 2))}, coords={"x_dim_0": ["a", "a"]})
    assert len(pb.compare(twins, NORMAL).moments) == 2


def test_every_form_of_draws_gives_the_same_table(tmp_path):
    x = normals((2, 1001))
    dataset = xr.Dataset({"x": (("draw", "chain"), x.T)})
    xr.DataTree.from_dict({"posterior": dataset}).to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    expected = pb.compare({"x": x}, NORMAL).table.z.to_numpy()
    for source in (dataset, tmp_path / "x.nc", str(tmp_path / "x.nc"), {"x": x.tolist()}):
        assert pb.compare(source, NORMAL).table.z.to_numpy() == pytest.approx(expected)
    assert pb.compare({"x": x.ravel().astype(np.float32)}, NORMAL).verdict == "pass"


@given(st.floats(-1e3, 1e3), st.floats(0.01, 3))
def test_a_change_of_variable_leaves_z_alone(shift, scale):
    x = normals((2, 500))
    moved = pb.compare({"x": shift + np.exp(scale * x)}, {"x": stats.lognorm(scale, shift)})
    assert moved.table.z.values == pytest.approx(pb.compare({"x": x}, NORMAL).table.z, abs=1e-4)


@pytest.mark.parametrize(
    ("draws", "exact", "options", "words"),
    [
        ({"y": normals()}, NORMAL, {}, "no draws of x"),
        ({"x": normals()}, NORMAL | {"y": stats.norm()}, {}, "no draws of y"),
        ({"mu": normals()}, GAMMA, {}, "no draws of precision"),
        ({"x": normals()}, {"x": stats.norm([0, 1])}, {}, "shape"),
        ({"x": normals()}, {"x": stats.norm(0, -1)}, {}, "check its parameters"),
        ({"x": normals()}, {"x": stats.t}, {}, "needs its parameters"),
        ({"x": normals()}, {"x": 3.0}, {}, "must be a distribution"),
        ({"x": normals()}, stats.norm(), {}, "exact must be"),
        ({"x": [["a"]]}, NORMAL, {}, "must hold numbers"),
        ({"x": np.empty((4, 0))}, NORMAL, {}, "must hold numbers"),
        ({"x": normals()}, NORMAL, {"false_alarm": 0}, "false_alarm"),
    ],
)
def test_bad_input_is_named(draws, exact, options, words):
    with pytest.raises(ValueError, match=words):
        pb.compare(draws, exact, **options)


def test_comparing_loads_no_sampler_or_plotting_library():
    code = (
        "import sys, partialbayes as pb; e = pb.BetaBinomial(a=1, b=1).posterior([1, 0]);"
        "repr(pb.compare(e.sample(draws=300), e));"
        "assert not {'pymc', 'jax', 'arviz', 'arviz_stats', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
