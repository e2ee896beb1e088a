"""Rows at once give what each gives alone."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import partialbayes as pb
from partialbayes import datasets
from partialbayes.borrowing import RULES


def scan(size, rho=None):
    rng = np.random.default_rng(0)
    return pb.Estimates.from_standard_errors(
        alpha=rng.standard_t(2, size) * 2,
        alpha_se=rng.uniform(0.5, 2, size),
        beta=rng.normal(size=size),
        beta_se=1,
        rho=rng.uniform(-0.99, 0.99, size) if rho is None else rho,
    )


def alone(result, position):
    return result.row(position).table[result.table.columns]


@pytest.mark.parametrize("rho", [0.8, [0.8, -0.8, 0.0, 0.3, 0.8]])
def test_a_few_correlations_are_solved_exactly(rho):
    result = pb.borrow(scan(5, rho), [0, 0.1, 1, 3, np.inf], zeta=2, alpha0=np.arange(5))
    for position in range(5):
        pd.testing.assert_frame_equal(
            result.table.xs(position, level="row"), alone(result, position)
        )
    pd.testing.assert_frame_equal(result.se, result.table["se"].unstack("rule")[list(RULES)])


def test_many_correlations_are_interpolated_within_the_stated_error():
    rho = np.r_[0, 1e-3, 0.99, -0.03, np.random.default_rng(1).uniform(-0.99, 0.99, 40_000)]
    result = pb.borrow(scan(len(rho), rho), 0.5)
    for position in [*range(24), 2**14 - 1, 2**14, len(rho) - 1]:
        ours, exact = result.table.xs(position, level="row"), alone(result, position)
        pd.testing.assert_frame_equal(
            ours.drop("adaptive"), exact.drop("adaptive"), rtol=0, atol=2e-4
        )
        gap = (ours - exact).loc["adaptive"].abs()
        assert gap[["estimate", "lower", "upper", "worst_risk"]].max() < 0.01
        assert gap["se"] < 0.02


def test_rows_of_several_nuisances():
    rng = np.random.default_rng(2)
    root = rng.normal(size=(4, 3, 8))
    estimates = pb.Estimates(rng.normal(size=(4, 2)), rng.normal(size=4), root @ root.mT)
    result = pb.borrow(estimates, [0.5, 2], zeta=1)
    single = pb.Estimates(estimates.alpha[3], estimates.beta[3], root[3] @ root[3].T)
    expected = pb.borrow(single, [0.5, 2], zeta=1).table[result.table.columns]
    pd.testing.assert_frame_equal(result.table.xs(3, level="row"), expected)


def test_stacked_tables_and_labelled_columns():
    cases, controls = (np.stack([datasets.nat2[name]] * 3) for name in ("cases", "controls"))
    found = pb.borrow(pb.Estimates.from_case_control(cases, controls)).estimate
    assert found["mukherjee_chatterjee"].tolist() == pytest.approx([0.396405] * 3, abs=1e-6)
    frame = pd.DataFrame([datasets.hospital.columns, datasets.newspapers.columns], index=["h", "n"])
    result = pb.borrow(pb.Estimates.from_two(**frame))
    assert result.table.loc[("restricted", "h"), "estimate"] == pytest.approx(2379.174, abs=1e-3)
    assert "2 rows" in str(result)


def test_a_million_rows_fit_in_well_under_a_gigabyte():
    tracemalloc.start()
    result = pb.borrow(scan(10**6), 0.5, zeta=1, rules=RULES[:-1])
    assert result.estimate.shape == result.se.shape == (10**6, 9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e8


def test_later_changes_to_the_inputs_do_not_reach_the_result():
    alpha, beta, tau = np.array([[1.0, 2], [3, 4], [1, 1]])
    result = pb.borrow(pb.Estimates(alpha, beta, [[1, 0.5], [0.5, 1]]), tau, rules="partial")
    alpha[:] = beta[:] = tau[:] = 0
    assert result.estimate["partial"].tolist() == [2.75, 3.5]
