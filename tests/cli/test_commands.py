import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import partialbayes as pb
from partialbayes.families import FAMILIES

MIDGE = ("--column", "length", "--mu0", 1.9, "--kappa0", 1, "--shape", 0.5, "--rate", 0.005)


def test_fit_matches_the_published_interval_and_saves_its_draws(command, root, tmp_path):
    found = command(
        "fit", "normal-gamma", root / "examples/midge.csv", *MIDGE,
        "--seed", 1, "--out", tmp_path, "--json",
    )  # fmt: skip
    assert (found.status, found.json["verdict"]) == (0, "pass")
    mu = found.json["table"][0]
    assert [mu["lower"], mu["upper"]] == pytest.approx([1.7268, 1.9012], abs=5e-5)
    saved = pd.read_csv(tmp_path / "posterior.csv", index_col=0)
    draws = xr.open_datatree(tmp_path / "trace.nc").posterior["mu"]
    assert saved.loc["mu", "estimate"] == pytest.approx(float(draws.mean()))


FITS = {
    "bivariate-normal": "--x y --z se --rho 0.5 --tau 1",
    "normal-mean": "--column y --sigma 1 --mu0 0 --sigma0 inf",
    "normal-variance": "--column y --shape 2 --rate 2",
    "normal-gamma": "--column y --mu0 -1e-3 --kappa0 1 --shape 2 --rate 2",
    "beta-binomial": "--column y --trials n --a 1 --b 1",
    "gamma-poisson": "--column y --exposure se --shape 1 --rate 1",
    "dirichlet-multinomial": "--column y --categories name --concentration 1 2 3 4 5 6 7 8",
    "heteroscedastic-anova": "--column y --groups group --shape 2 --rate 2",
    "hierarchical-normal": "--column y --se se --groups name --tau-scale 5",
}


@pytest.fixture
def table(tmp_path):
    columns = {"y": [3, 5, 2, 7, 4, 9, 6, 1], "n": 12, "se": np.arange(8) + 2.0}
    groups = ["<script>", "$x_$", "=1+1", "é"] * 2
    frame = pd.DataFrame(columns | {"name": list("abcdefgh"), "group": groups})
    frame.to_csv(tmp_path / "<b>.csv", index=False)
    return tmp_path / "<b>.csv"


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_fits_a_table(command, table, family):
    found = command("fit", family, table, *FITS[family].split(), "--seed", 1, "--no-report")
    assert (found.status, found.out[:5]) == (0, "pass:"), found.err


def test_users_text_stays_text_in_the_report(command, table, tmp_path):
    family = "heteroscedastic-anova"
    found = command("fit", family, table, *FITS[family].split(), "--seed", 1, "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert found.status == 0
    assert "mu[&lt;script&gt;]" in page
    assert "mu[$x_$]" in page
    assert not re.search("<script|<b>", page)


@pytest.mark.parametrize("name", ["meng_full", "meng_partial", "normal_gamma", "beta_binomial"])
def test_sample_runs_the_model_files(command, root, name):
    found = command("sample", root / f"models/{name}.py", "--seed", 1, "--json")
    assert (found.status, found.json["divergences"]) == (0, 0)
    assert all(row["r_hat"] < 1.01 for row in found.json["table"])


def test_sample_saves_draws_that_compare_reads(command, root, tmp_path):
    command("sample", root / "models/meng_full.py", "--seed", 1, "--out", tmp_path)
    setups = pb.suite.meng.FULL.setups(pb.suite.meng.PAIRS)
    assert pb.compare(tmp_path / "trace.nc", setups["full"]).verdict == "pass"
    assert pb.compare(tmp_path / "trace.nc", setups["sequential"]).verdict == "fail"


def test_a_bad_fit_is_inconclusive(command, root):
    found = command("sample", root / "models/meng_full.py", "--draws", 20, "--seed", 1)
    assert found.status == 3
    assert "should not be trusted" in found.out


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", "must define a function model()"),
        ("def model():\n    print('hello')\n    return 1 / 0", "line 3: ZeroDivisionError"),
        ("def model(): return 1", "must return a pm.Model, not int"),
    ],
)
def test_bad_model_files(command, tmp_path, source, words):
    (tmp_path / "model.py").write_text(source)
    found = command("sample", tmp_path / "model.py", "--json")
    assert found.status == 2
    assert words in found.json["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --cases nothing", "case must be one of meng-full"),
        ("run --sampler gibbs", "sampler must be one of"),
        ("run --draws many", "invalid int value"),
        ("fit normal-variance none.csv --column y --shape 1 --rate 1", "there is no file"),
        ("fit normal-variance none.csv --column y --shape -1 --rate 1", "shape must be at least"),
        ("frobnicate", "invalid choice"),
    ],
)
def test_bad_input_is_one_line_and_status_2(command, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    found = command(*arguments.split())
    assert (found.status, found.out, found.err.count("\n")) == (2, "", 1)
    assert words in found.err


def test_importing_changes_no_setting_and_closed_forms_stay_light():
    script = """
import logging, os, sys, warnings
import numpy as np, pandas as pd, scipy.stats, xarray

def settings():
    return dict(os.environ), list(warnings.filters), np.geterr(), logging.root.handlers[:]

before = settings()
import partialbayes as pb
posterior = pb.BetaBinomial(a=1, b=1).posterior([0, 1, 1])
pb.compare(posterior.sample(draws=500, seed=1), posterior)
pb.bayes_action(posterior["p"], pb.losses.Absolute())
str(pb.borrow(pb.Estimates(alpha=1, beta=1, cov=[[1, 0.5], [0.5, 1]]), tau=1))
assert settings() == before
print(sorted({"pymc", "pytensor", "jax", "matplotlib"} & set(sys.modules)))
"""
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert found.stdout == "[]\n", found.stderr


def test_a_home_that_cannot_be_written_is_no_obstacle(root, tmp_path):
    (tmp_path / "home").touch()
    environment = os.environ | {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": ""}
    line = ["calibrate", root / "models/beta_binomial.py", "--replicates", "200", "--seed", "1"]
    found = subprocess.run(
        [sys.executable, "-m", "partialbayes", *line], env=environment, capture_output=True
    )
    assert found.returncode == 0, found.stderr
