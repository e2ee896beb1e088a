import runpy

import numpy as np
import pandas as pd
import pytest
from modular.pairs import ALPHA, SPLIT, X, Z, meng
from scipy import stats

import partialbayes as pb
from partialbayes.core.diagnostics import mcse_mean
from partialbayes.datasets import hpv
from partialbayes.modular import maxima, side_by_side

pytestmark = pytest.mark.filterwarnings("error::partialbayes.core.diagnostics.SamplingWarning")

# Means and sds by quadrature, and half a unit in their last place.
FIGURES = {
    "cut": {"theta1": (-1.708, 0.140, 5e-4), "theta2": (13.69, 2.52, 5e-3)},
    "full": {"theta1": (-2.354, 0.091, 5e-4), "theta2": (24.10, 2.77, 5e-3)},
}


@pytest.fixture(scope="module")
def model(root):
    return runpy.run_path(root / "models" / "hpv.py")["model"]()


@pytest.fixture(scope="module")
def result(model):
    return side_by_side(model, nuisance="phi", trusted="infected", draws=2500, seed=1)


def matches(draws, mean, sd, rounding):
    squares = (draws - draws.mean()) ** 2
    return (
        abs(draws.mean() - mean) < 4 * mcse_mean(draws) + rounding
        and abs(draws.std() - sd) < 4 * mcse_mean(squares) / (2 * sd) + rounding
    )


@pytest.mark.parametrize("name", ["theta1", "theta2"])
@pytest.mark.parametrize(("method", "other"), [("cut", "full"), ("full", "cut")])
def test_hpv_matches_the_quadrature(result, name, method, other):
    draws = result.traces[method].posterior[name].values
    assert matches(draws, *FIGURES[method][name])
    assert not matches(draws, *FIGURES[other][name])
    assert result.table.loc[(name, method), "estimate"] == pytest.approx(draws.mean())


def test_hpv_prevalences_are_those_of_the_surveys(result):
    surveys = stats.beta(1 + hpv["infected"], 1 + hpv["surveyed"] - hpv["infected"])
    assert pb.compare(result.traces["cut"], {"phi": surveys}).verdict == "pass"
    assert result.pull["pull"].abs().max() > 4
    assert "phi[5]" in result.headline()


def test_the_full_posterior_avoids_its_spurious_mode(model):
    """Most starts climb to a mode near theta2 = -130, which holds no mass."""
    for seed in range(12):
        assert pb.sample(model, draws=2000, seed=seed).posterior["theta2"].min() > 0


def test_the_pull_matches_mengs_closed_forms():
    result = side_by_side(meng(Z + 10), draws=5000, **SPLIT)
    full = pb.BivariateNormal(rho=0.8, tau=0.5, zeta=1).posterior(np.column_stack([X, Z + 10]))
    pull, mcse = result.pull.loc["alpha", ["pull", "mcse"]]
    assert abs(pull - (full["alpha"].mean() - ALPHA.mean()) / ALPHA.std()) < 4 * mcse < abs(pull)
    assert result.distance == pytest.approx(abs(pull), rel=1e-3)
    alone = pb.partial(meng(Z + 10), draws=5000, **SPLIT).table
    assert result.table.loc[("beta", "partial"), "se"] == alone.loc["beta", "se"]


def test_a_missing_partial_answer_is_a_note(monkeypatch):
    monkeypatch.setattr(maxima, "MOST_UNKNOWNS", 0)
    result = side_by_side(meng(), **SPLIT)
    assert list(result.table.loc["beta"].index) == ["cut", "full"]
    assert "no partial answer" in result.notes()[-1]
    assert len(result.plot().axes) == 2


def test_the_command_uses_the_files_split(command, root, tmp_path):
    done = command("cut", root / "models" / "hpv.py", "--seed", 1, "--json", "--out", tmp_path)
    assert done.status == 0
    assert [row["method"] for row in done.json["table"][:3]] == ["partial", "cut", "full"]
    assert len(done.json["pull"]) == len(pd.read_csv(tmp_path / "pull.csv")) == 13
    assert {"cut.csv", "cut.png", "cut.nc"} < {file.name for file in tmp_path.iterdir()}
    printed = command("cut", root / "models" / "hpv.py", "--seed", 1).out
    assert all(word in printed for word in ("theta2", "partial", "phi[13]", "pull"))


def test_the_command_is_inconclusive_on_too_few_draws(command, root):
    done = command("cut", root / "models" / "hpv.py", "--seed", 1, "--draws", 20)
    assert done.status == 3
    assert "should not be trusted" in done.out


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("hpv.py", ["--trusted", "infected,cases"], "depends on the target theta1, theta2"),
        ("hpv.py", ["--nuisance", "psi"], "phi, theta1, theta2"),
        ("hpv.py", ["--level", "95"], "level"),
        ("cox_linear.py", [], "give --nuisance"),
    ],
)
def test_the_command_explains_bad_input(command, root, file, options, words):
    done = command("cut", root / "models" / file, *options)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert words in done.err
