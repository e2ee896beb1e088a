import re
from dataclasses import asdict, replace

import pytest

import partialbayes as pb
from partialbayes import suite
from partialbayes.engine import installed_samplers
from partialbayes.families import FAMILIES
from partialbayes.report import render


@pytest.fixture(scope="module")
def result():
    return suite.run(seed=1)


def test_every_case_passes_and_every_family_has_one(result):
    assert result.verdict == "pass", result
    assert set(FAMILIES) <= {
        o.check.exact.family.name
        for o in result.outcomes
        if hasattr(getattr(o.comparison, "exact", None), "family")
    }
    budget = sum(o.comparison.false_alarm for o in result.outcomes if o.comparison)
    assert budget <= result.false_alarm <= 0.01


def test_exact_answers_round_to_the_published_ones(result):
    assert len(result.published) >= 12
    for row in result.published.itertuples():
        if row.published.startswith(">"):
            assert row.exact > float(row.published[1:])
        else:
            assert f"{row.exact:.{len(row.published.partition('.')[2])}f}" == row.published


def test_a_case_gives_the_same_draws_alone(result):
    alone = suite.run("normal-gamma", seed=1).table
    assert alone["worst_z"].item() == result.table.loc["normal-gamma", "worst_z"].item()


def test_run_writes_one_offline_report(command, tmp_path):
    found = command(
        "run", "--cases", "meng-full", "gamma-poisson", "--seed", 1, "--out", tmp_path, "--json"
    )
    assert (found.status, found.json["verdict"]) == (0, "pass")
    assert [(c["name"], c["verdict"]) for c in found.json["cases"]] == [
        ("meng-full", "pass"),
        ("gamma-poisson", "pass"),
    ]
    page = (tmp_path / "report.html").read_text()
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    assert page.count("<img") == 5
    assert page.index("Verdict") < page.index("Poisson(")


def test_a_wrong_sampler_fails_the_suite_and_the_report_says_how(command, monkeypatch):
    family, counts = pb.GammaPoisson(shape=3, rate=5), [3, 1]

    def judge(settings, false_alarm):
        twice = family.sample(counts * 2, **asdict(settings))
        return pb.compare(twice, family.posterior(counts), false_alarm=false_alarm)

    monkeypatch.setitem(
        suite.CASES, "wrong", replace(suite.CASES["normal-mean"], name="wrong", judge=judge)
    )
    assert command("run", "--cases", "gamma-poisson", "wrong", "--no-report").status == 1
    assert re.search("badge fail.*blackjax: .*lam", render(suite.run("wrong", seed=1)))


def test_too_few_draws_are_inconclusive(command):
    found = command("run", "--cases", "gamma-poisson", "--draws", 50, "--seed", 1, "--no-report")
    assert found.status == 3


def test_every_installed_sampler_is_scored():
    result = suite.run("meng-full", sampler="all", draws=2000, seed=1)
    assert list(result.samplers.index) == installed_samplers()
    assert result.verdict == "pass", result
    assert (result.samplers["ess_per_second"] > 0).all()
    assert "Samplers" in render(result)
