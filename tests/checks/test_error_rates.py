"""A small, seeded version of benchmarks/error_rates.py."""

import runpy
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import partialbayes as pb
from partialbayes.plots.checks import ecdf_difference


@pytest.fixture(scope="module")
def rates(root):
    return runpy.run_path(str(root / "benchmarks" / "error_rates.py"))


def chains(coefficient, count, draws):
    noise = np.random.default_rng(1).normal(size=(count, 4, draws))
    noise[..., 1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise)


@pytest.mark.parametrize(("coefficient", "draws"), [(-0.5, 1000), (0, 1000), (0.9, 6000)])
def test_false_alarms_keep_within_a_large_budget(rates, coefficient, draws):
    exact, runs, budget = rates["MENG"].posterior(rates["PAIRS"]), 150, 0.1
    verdicts = Counter(
        pb.compare(
            rates["autoregressive"](seed, coefficient, draws), exact, false_alarm=budget
        ).verdict
        for seed in range(runs)
    )
    assert verdicts["fail"] <= stats.binom.ppf(0.99, runs, budget)
    assert verdicts["inconclusive"] <= 0.05 * runs


@pytest.mark.parametrize("coefficient", [-0.5, 0, 0.7])
def test_each_statistic_is_honest_far_into_its_tail(coefficient):
    """Independent runs, judged as one vector so that 12,000 tests take a moment."""
    x = np.moveaxis(chains(coefficient, 2000, 1000), 0, -1)
    result = pb.compare({"x": x}, {"x": stats.norm()}, false_alarm=0.01)
    assert not result.table.failed.any()
    for _, z in result.table.z.groupby(level="statistic"):
        assert np.sum(z.abs() > stats.norm.isf(0.005)) <= stats.binom.ppf(0.999, len(z), 0.01)


def test_slow_chains_are_inconclusive_and_do_not_fail():
    verdicts = {pb.compare({"x": x}, {"x": stats.norm()}).verdict for x in chains(0.95, 100, 1000)}
    assert verdicts == {"inconclusive"}


@pytest.mark.parametrize("case", ["Meng's full setup", "Normal-Gamma, midges"])
def test_nuts_passes_and_each_fault_fails(rates, case):
    family, data, _ = rates["NUTS_CASES"][case]
    faults = rates["pair_faults" if "Meng" in case else "rate_for_scale"]
    for seed in range(5):
        trace = family.sample(data, seed=seed)
        assert pb.compare(trace, family.posterior(data), false_alarm=1e-4).verdict == "pass"
        for name, wrong, exact in faults(trace.posterior, seed):
            assert pb.compare(wrong, exact).verdict == "fail", name


@pytest.mark.parametrize("statistic", ["centre", "spread"])
def test_the_detectable_error_is_detected_and_a_third_of_it_is_not(statistic):
    runs, exact = chains(0.5, 60, 1000), {"x": stats.norm()}
    size = np.mean([pb.compare({"x": x}, exact).table.detectable["x", statistic] for x in runs])

    def failures(error):
        wrong = runs + error if statistic == "centre" else runs * (1 - error)
        return sum(pb.compare({"x": x}, exact).verdict == "fail" for x in wrong)

    assert failures(size) >= stats.binom.ppf(0.01, len(runs), 0.95)
    assert failures(size / 3) < len(runs) / 4


@pytest.mark.parametrize("coefficient", [-0.5, 0.9])
def test_the_ecdf_band_covers_whole_curves(coefficient):
    curves = [ecdf_difference(x, 0.9) for x in chains(coefficient, 300, 2000)]
    inside = sum(np.all(np.abs(difference) <= band + 1e-12) for _, difference, band in curves)
    # Autocorrelated curves are smoother than a Brownian bridge, so the band errs on the wide side.
    assert stats.binom.ppf(0.001, 300, 0.9) <= inside < 300
