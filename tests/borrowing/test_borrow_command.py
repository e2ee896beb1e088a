import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import partialbayes as pb
from partialbayes import datasets
from partialbayes.borrowing import safe_priors
from partialbayes.plots import borrowing as plots

PAIRS = "pairs examples/sleep.csv --x drug1 --z drug2"
DOSES = "regression examples/simulated_doses.csv --target dose --nuisance age"
SCAN = (
    "many examples/simulated_scan.csv --alpha dependence --alpha-se dependence_se "
    "--beta interaction --beta-se interaction_se"
)
SLEEP = pb.Estimates.from_pairs(datasets.sleep["drug1"], datasets.sleep["drug2"])


@pytest.fixture
def borrow(command, root, monkeypatch):
    monkeypatch.chdir(root)
    return lambda line, *more: command("borrow", *line.split(), *more)


@pytest.fixture
def estimates(borrow):
    def run(line):
        done = borrow(line, "--json")
        assert done.status == 0, done.err
        return pd.DataFrame(done.json["table"]).set_index("rule")["estimate"]

    return run


def test_pairs(borrow, estimates):
    expected = pb.borrow(SLEEP, 0.5, zeta=2, alpha0=-0.1, beta0=1).estimate
    for spread in ("--tau 0.5", "--bound 0.5", "--prior-cov 0.25"):
        found = estimates(f"{PAIRS} {spread} --zeta 2 --alpha0 -1e-1 --beta0 1")
        assert found.to_dict() == pytest.approx(expected.to_dict())
    assert estimates(f"{PAIRS} --cov 4 2 2 4")["restricted"] == pytest.approx(2.33 - 0.75 / 2)
    text = borrow(f"{PAIRS} --tau 0.5 --level 0.9 --rules mle partial").out
    assert all(words in text for words in ("mean of drug2", "90%", "break-even", "conflict"))


def test_numbers_on_the_command_line(estimates):
    two = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in datasets.hospital.columns.items())
    assert estimates(f"two {two}")["restricted"] == pytest.approx(2379.174, abs=1e-3)
    counts = estimates("case-control --cases 175 68 201 111 --controls 224 33 253 31")
    assert counts["mukherjee_chatterjee"] == pytest.approx(0.396405, abs=1e-6)
    plain = estimates("estimates --alpha 0.45 --beta 1.2 --cov 0.1 0.08 0.08 0.1 --tau 0.3")
    assert plain["partial"] == pytest.approx(1.0105263)
    several = estimates("estimates --alpha 1 2 --beta 1 --cov 1 0 .5 0 1 .5 .5 .5 1 --tau 1 inf")
    assert several["partial"] == pytest.approx(0.75)


def test_regression(estimates, root):
    data = pd.read_csv(root / "examples" / "simulated_doses.csv")
    reduced = sm.OLS(data["score"], sm.add_constant(data["dose"])).fit().params["dose"]
    assert estimates(f"{DOSES} --y score")["restricted"] == pytest.approx(reduced)
    logit = sm.Logit(data["improved"], sm.add_constant(data[["dose", "age"]])).fit(disp=0)
    found = estimates(f"{DOSES} --y improved --family binomial --rules mle")
    assert found["mle"] == pytest.approx(logit.params["dose"])


def test_many_rows_keep_their_labels_as_text(borrow, tmp_path):
    frame = pd.DataFrame([datasets.hospital.columns] * 2).assign(name=["=1+1", "<b>"])
    frame.to_csv(tmp_path / "in.csv", index=False)
    flags = [part for c in datasets.hospital.columns for part in (f"--{c.replace('_', '-')}", c)]
    done = borrow("many", tmp_path / "in.csv", *flags, "--label", "name", "--out", tmp_path)
    assert done.status == 0
    saved = pd.read_csv(tmp_path / "borrow.csv").set_index(["rule", "name"])
    assert saved.loc[("restricted", "'=1+1"), "estimate"] == pytest.approx(2379.174, abs=1e-3)
    assert (tmp_path / "borrow.png").stat().st_size > 0
    assert len(borrow(f"{SCAN} --rho rho --rules mle --json").json["table"]) == 40


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "SOURCE"),
        (f"{PAIRS} --tau -1", "tau"),
        (f"{PAIRS} --tau 1 --bound 1", "not allowed"),
        (f"{PAIRS} --cov 1 2 3", "2 x 2"),
        (f"{PAIRS} --z drug3", "'drug1', 'drug2'"),
        (f"{PAIRS} --z drug1", "one role"),
        (SCAN, "--rho"),
        (f"{DOSES} --y score --family binomial", "0 or 1"),
        (f"{DOSES} --y score --family poisson", "counts"),
        ("case-control --cases 1 0 1 1 --controls 1 1 1 1", "empty cell"),
    ],
)
def test_bad_input_is_one_line_and_status_2(borrow, line, message):
    done = borrow(line)
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


def test_separation_and_a_missing_statsmodels(borrow, tmp_path, monkeypatch):
    x = np.arange(12)
    pd.DataFrame({"y": 1 * (x > 5), "a": x, "b": x % 5}).to_csv(tmp_path / "in.csv")
    line = f"regression {tmp_path / 'in.csv'} --y y --target a --nuisance b --family binomial"
    assert "perfectly" in borrow(line).err
    monkeypatch.setitem(sys.modules, "statsmodels.genmod", None)
    assert "pip install statsmodels" in borrow(line).err


def test_the_command_imports_nothing_heavy(root):
    code = (
        f"import sys; from partialbayes.cli import main; main({['borrow', *PAIRS.split()]});"
        "heavy = {'pymc', 'jax', 'matplotlib', 'xarray', 'statsmodels', 'scipy.stats'};"
        "sys.exit(str(heavy & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert done.stderr == "set()\n"


@pytest.mark.filterwarnings("error")
def test_plots_are_labelled_and_keep_names_as_text():
    x, z = pd.Series(datasets.sleep["drug1"], name="$x_$"), datasets.sleep["drug2"]
    result = pb.borrow(pb.Estimates.from_pairs(x, z), 0.5, zeta=1)
    several = pb.borrow(pb.Estimates([1, 2], 1, np.eye(3) + 0.5), [0, np.inf])
    uncorrelated = pb.borrow(pb.Estimates(1, 1, np.eye(2)), np.inf, zeta=1, rules="full")
    figures = [result.plot(), several.plot(), uncorrelated.plot(), plots.gain_plot(0.5)]
    figures += [draw(result) for draw in (plots.forest_plot, plots.tau_plot, plots.risk_plot)]
    marks = {line.get_label(): line.get_xdata() for line in figures[-1].axes[0].lines}
    even = np.sqrt(2 * 0.5**2 + x.var() / 10)
    assert marks["partial breaks even"] == pytest.approx([-even, even])
    assert "$x_$" in figures[-1].axes[0].get_xlabel()
    figures[-1].savefig(io.BytesIO(), dpi=30)
    for figure in [*figures, safe_priors(0.8, rules="pretest").plot()]:
        assert all(axes.get_xlabel() or axes.get_ylabel() for axes in figure.axes)
        plt.close(figure)
    with pytest.raises(ValueError, match="several nuisances"):
        plots.risk_plot(several)
    with pytest.raises(ValueError, match="many rows"):
        plots.forest_plot(pb.borrow(pb.Estimates([1, 2], [1, 2], np.eye(2))))
