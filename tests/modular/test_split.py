import numpy as np
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st
from modular.pairs import SPLIT, Z, meng, variance, with_stage_two
from scipy import stats

import partialbayes as pb
from partialbayes.modular.split import Split


@pytest.mark.parametrize("method", [pb.cut, pb.partial, pb.side_by_side])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nuisance": ["alfa"]}, "'alfa', which is not in the model.*alpha, sigma2"),
        ({"nuisance": ["x"]}, "'x', which is observed"),
        ({"nuisance": ["sigma"]}, "a Deterministic"),
        ({"nuisance": []}, "nuisance must name"),
        ({"nuisance": None}, "nuisance must hold"),
        ({"nuisance": ["alpha", "sigma2"]}, "no target"),
        ({"trusted": ["alpha"]}, "a free variable.*x, z"),
        ({"trusted": []}, "trusted must name"),
        ({"trusted": ["x", "z"]}, "trusted term z depends on the target sigma2"),
        ({"potentials": {"x": "prior"}}, "potentials names 'x'"),
        ({"potentials": ["x"]}, "potentials must map"),
        ({"draws": 0}, "draws"),
    ],
)
def test_bad_arguments_are_explained(method, options, words):
    with pytest.raises(ValueError, match=words):
        method(variance(), **SPLIT | options)


def test_stage_one_must_stand_alone():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        alpha = pm.Normal("alpha", mu)
        z = pm.Normal("z", alpha + pm.Normal("beta"), observed=1.0)
        pm.Normal("x", alpha + z, observed=1.0)
        pm.Normal("noise", observed=1.0)
    for nuisance, trusted, words in [
        ("alpha", "x", "prior of the nuisance alpha depends on the target mu"),
        (["alpha", "mu"], "x", "depends on the untrusted data z"),
        (["alpha", "mu"], "noise", "do not depend on the nuisance"),
    ]:
        with pytest.raises(ValueError, match=words):
            pb.cut(model, nuisance=nuisance, trusted=trusted)
    with pytest.raises(ValueError, match=r"must be a pm\.Model"):
        pb.cut(meng, **SPLIT)
    with pytest.raises(ValueError, match="no data depend on the targets"):
        pb.cut(with_stage_two(lambda alpha, x: pm.Normal("beta")), **SPLIT)


def test_a_target_known_only_through_a_prior_is_refused_by_partial():
    def add(alpha, x):
        pm.Normal("z", alpha + pm.Normal("beta", pm.Normal("mu")), observed=Z)

    with pytest.raises(ValueError, match="likelihood does not involve mu"):
        pb.partial(with_stage_two(add), **SPLIT)


def test_potentials_are_placed_or_refused_by_name():
    model = meng()
    with model:
        pm.Potential("near", -(model["alpha"] ** 2))
        pm.Potential("penalty", -(model["beta"] ** 2))
    with pytest.raises(ValueError, match="Potential near involves only the nuisance"):
        pb.cut(model, **SPLIT)
    with pytest.raises(ValueError, match="Potential penalty may be one"):
        pb.partial(model, **SPLIT | {"trusted": ["x", "near"]})
    with pytest.raises(ValueError, match="penalty depends on the target beta"):
        pb.cut(model, **SPLIT | {"trusted": ["x", "near", "penalty"]})
    for role in ("prior", "likelihood"):
        split = Split.of(model, "alpha", "x", {"near": role, "penalty": role})
        assert ("near" in split.first) == (role == "prior")
        assert ("penalty" in split.likelihood()) == (role == "likelihood")
        assert split.second == ("beta", "z", "penalty")


@given(st.lists(st.sets(st.sampled_from("abc"), min_size=1), min_size=2, max_size=4), st.data())
def test_any_split_is_refused_or_keeps_the_targets_out_of_stage_one(means, data):
    with pm.Model() as model:
        free = {name: pm.Normal(name) for name in "abc"}
        for index, names in enumerate(means):
            pm.Normal(f"y{index}", sum(free[name] for name in sorted(names)), observed=0.0)
    nuisance = means[0] | data.draw(st.sets(st.sampled_from("abc"), max_size=1))
    nuisance -= data.draw(st.sets(st.sampled_from("abc"), max_size=1))
    informed = {f"y{index}" for index, names in enumerate(means) if names - nuisance}
    if means[0] <= nuisance and informed:
        split = Split.of(model, nuisance, "y0", None)
        assert set(split.first) == nuisance | {"y0"}
        assert set(split.second) == informed | set("abc") - nuisance
    else:
        with pytest.raises(ValueError, match=r"nuisance|target"):
            Split.of(model, nuisance, "y0", None)


def test_a_model_with_every_feature_is_cut_and_left_untouched(tmp_path):
    with pm.Model("study", coords={"kind": ["a", "b", "$x_$"]}) as model:
        share = pm.Dirichlet("share", np.ones(3), dims="kind", initval=[0.2, 0.3, 0.5])
        pm.Multinomial("counts", 20, share, observed=pm.Data("seen", [3, 7, 10]), dims="kind")
        pm.Potential("more", 4 * pm.math.log(share[0]))
        offset = pm.Flat("offset", dims="kind", initval=[1.0, 1.0, 1.0])
        mean = pm.Deterministic("mean", offset + pm.Data("gain", 5.0) * share, dims="kind")
        pm.Normal("y", mean, 0.5, observed=[1.0, 2.0, 3.0], dims="kind")
    before = (model.str_repr(), dict(model.named_vars), repr(model.rvs_to_initial_values))
    trace = pb.cut(model, nuisance=share, trusted=["counts", "study::more"], seed=1)
    assert before == (model.str_repr(), model.named_vars, repr(model.rvs_to_initial_values))

    counts = np.array([8, 8, 11])
    exact = {
        "study::share": stats.beta(counts, 27 - counts),
        "study::mean": stats.norm([1, 2, 3], 0.5),
    }
    assert pb.compare(trace, exact).verdict == "pass"
    assert trace.posterior["study::offset"].dims == ("chain", "draw", "kind")
    assert list(trace.posterior["kind"].values) == ["a", "b", "$x_$"]
    assert {"observed_data", "constant_data"} <= set(trace.children)
    trace.to_netcdf(tmp_path / "cut.nc", engine="h5netcdf")
