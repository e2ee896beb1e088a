"""Estimates against published figures, quadrature and other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import partialbayes as pb
from partialbayes import datasets
from partialbayes.borrowing import DATA_DRIVEN, RULES, adaptive_rule, choose_tau, risk

MENG = pb.Estimates(alpha=0.45, beta=1.2, cov=np.array([[1, 0.8], [0.8, 1]]) / 10)
SLEEP = datasets.sleep["drug1"], datasets.sleep["drug2"]


def standard(t, rho):
    return pb.Estimates.from_standard_errors(
        alpha=t, alpha_se=1, beta=np.zeros(np.shape(t)), beta_se=1, rho=rho
    )


def test_mengs_worked_example():
    table = pb.borrow(MENG, tau=0.3, zeta=0.5).table
    assert tuple(table.index) == RULES
    rows = table.loc[["partial", "sequential", "full"]]
    assert rows["estimate"].tolist() == pytest.approx([1.0105263, 0.8833272, 0.7986689], abs=1e-7)
    assert (rows["se"] ** 2).tolist() == pytest.approx([0.0663158, 0.0546327, 0.0524126], abs=1e-7)
    assert np.isinf(table.loc["restricted":"full", "worst_risk"]).all()


@pytest.mark.parametrize(("rule", "zeta"), [("partial", np.inf), ("full", 0.7)])
def test_two_nuisances_match_quadrature_of_prior_times_likelihood(rule, zeta):
    cov = np.array([[0.3, 0.1, 0.15], [0.1, 0.5, -0.2], [0.15, -0.2, 0.4]])
    prior = np.array([[0.4, -0.2], [-0.2, 0.3]])
    grid = np.stack(np.meshgrid(*[np.linspace(-5, 5, 61)] * 3), axis=-1)
    density = stats.multivariate_normal([0.6, -0.4, 1.0], cov).pdf(grid)
    density *= stats.multivariate_normal([0.1, 0.2], prior).pdf(grid[..., :2])
    density *= np.exp(-0.5 * ((grid[..., 2] + 0.3) / zeta) ** 2)
    mean = np.average(grid[..., 2], weights=density)
    sd = np.sqrt(np.average((grid[..., 2] - mean) ** 2, weights=density))
    estimates = pb.Estimates([0.6, -0.4], 1.0, cov)
    table = pb.borrow(estimates, prior_cov=prior, alpha0=[0.1, 0.2], zeta=zeta, beta0=-0.3).table
    assert table.loc[rule, ["estimate", "se"]].tolist() == pytest.approx([mean, sd], abs=1e-7)
    assert not set(DATA_DRIVEN) & set(table.index)
    assert estimates.cov == pytest.approx(cov)


def test_a_flat_prior_on_one_nuisance_leaves_the_others_problem():
    cov = np.array([[0.3, 0.1, 0.15], [0.1, 0.5, -0.2], [0.15, -0.2, 0.4]])
    both = pb.borrow(pb.Estimates([0.6, -0.4], 1.0, cov), [np.inf, 0.5], rules="partial").table
    one = pb.borrow(pb.Estimates(-0.4, 1.0, cov[1:, 1:]), 0.5, rules="partial").table
    same = ["estimate", "se", "gain", "max_gain"]
    pd.testing.assert_frame_equal(both[same], one[same])
    assert both["break_even"].item() == pytest.approx(one["break_even"].item() / np.sqrt(0.5))


def test_nat2():
    table = pb.borrow(pb.Estimates.from_case_control(**datasets.nat2.columns)).table
    found = table.loc[["mle", "restricted", "mukherjee_chatterjee"], ["estimate", "se"]].to_numpy()
    expected = [[0.535767, 0.324626], [0.351504, 0.185484], [0.396405, 0.247008]]
    assert found == pytest.approx(np.array(expected), abs=1e-6)


def test_hospital_spending():
    estimates = pb.Estimates.from_two(**datasets.hospital.columns)
    table = pb.borrow(estimates).table
    assert table.loc["restricted", "estimate"] == pytest.approx(2379.174, abs=1e-3)
    assert table.loc["empirical", "estimate"] == pytest.approx(2283.568, abs=1e-3)
    assert table.loc["empirical", "worst_risk"] == pytest.approx(1.06915, abs=1e-5)
    assert table.loc["adaptive", "estimate"] == pytest.approx(2302.29, abs=0.25)  # 0.001 se
    assert adaptive_rule(estimates.rho).worst_regret == pytest.approx(1.146, abs=1e-3)


def test_newspapers():
    estimates = pb.Estimates.from_two(**datasets.newspapers.columns)
    found = pb.borrow(estimates).estimate
    assert found[["restricted", "adaptive"]].tolist() == pytest.approx([0.0024, 0.0036], abs=5e-5)
    assert adaptive_rule(estimates.rho).worst_regret == pytest.approx(1.44, abs=5e-3)


@pytest.mark.parametrize("rho", [0.005, 0.3, 0.77, 0.97, 0.999, 1 - 1e-9])
def test_adaptive_is_near_its_lower_bound_at_every_delta(rho):
    rule = adaptive_rule(-rho)
    regret = rule.regret(np.r_[np.arange(0, 40, 0.1), 100, 1e4, 1e8])
    assert rule.lower_bound * (1 - 1e-4) <= regret.max() <= rule.lower_bound * 1.005
    assert rule.worst_regret == pytest.approx(regret.max(), rel=1e-3)
    far = np.array([50, 1e3, 1e9])
    limit = np.sqrt(rule.lower_bound - 1) / rho  # the bias that uses up the regret allowed
    assert far - rule(far) == pytest.approx(limit, rel=0.01)
    assert rule(-far) == pytest.approx(-rule(far))


def test_the_wrong_correlations_rule_fails_that_bound():
    delta = np.arange(0, 20, 0.1)
    right, wrong = adaptive_rule(0.77), adaptive_rule(0.7)
    ratio = (1 - 0.77**2 + 0.77**2 * wrong.shrinker.error(delta)) / (
        1 - 0.77**2 + 0.77**2 * right.shrinker.error(delta)
    )
    assert (ratio * right.regret(delta)).max() > 1.005 * right.lower_bound


def test_marginal_ml_is_partial_at_the_most_likely_tau():
    def cost(tau):
        return -stats.norm.logpdf(0.45, scale=np.sqrt(0.1 + tau**2))

    tau = optimize.minimize_scalar(cost, bounds=(0, 3), options={"xatol": 1e-10}).x
    assert pb.borrow(MENG).estimate["marginal_ml"] == pytest.approx(
        pb.borrow(MENG, tau).estimate["partial"]
    )
    assert pb.borrow(MENG).estimate["empirical"] == pytest.approx(
        pb.borrow(MENG, 0.45).estimate["partial"]
    )


def test_standard_errors_are_the_delta_methods_and_weights_mix_the_extremes():
    t, step = np.array([-3.1, -0.4, 0.0, 1.3, 2.5, 30.0]), 1e-3
    low, here, high = (pb.borrow(standard(t + s, -0.7), 0.6) for s in (-step, 0, step))
    for rule in DATA_DRIVEN:
        slope = (high.estimate[rule] - low.estimate[rule]).to_numpy() / (2 * step)
        expected = np.sqrt(1 + slope**2 + 2 * -0.7 * slope)
        assert here.se[rule].to_numpy() == pytest.approx(expected, abs=2e-3)
    for rule in here.rules:
        mixed = (1 - here.table.loc[rule, "weight"]) * here.estimate["restricted"]
        assert here.estimate[rule].to_numpy() == pytest.approx(mixed.to_numpy())


def test_pairs_give_the_t_interval_and_the_regression_interval_at_the_extremes():
    x, z = SLEEP
    result = pb.borrow(pb.Estimates.from_pairs(x, z), np.inf, alpha0=0.2)
    ends = result.table[["lower", "upper"]]
    for rule in ("mle", "partial"):
        assert ends.loc[rule].tolist() == pytest.approx(
            stats.ttest_1samp(z, 0).confidence_interval()
        )
    fit = sm.OLS(z, sm.add_constant(x - 0.2)).fit()
    assert ends.loc["restricted"].tolist() == pytest.approx(fit.conf_int()[0])
    conflict = pb.borrow(pb.Estimates.from_pairs(x, z), alpha0=0.2).conflict
    assert conflict == pytest.approx(stats.ttest_1samp(x, 0.2).pvalue)


def test_two_columns_of_pairs_give_the_regression_interval_and_hotellings_test():
    rng = np.random.default_rng(0)
    x = rng.normal(0.4, size=(12, 2))
    z = x @ [1, -0.5] + rng.normal(size=12)
    result = pb.borrow(pb.Estimates.from_pairs(x, z))
    expected = sm.OLS(z, sm.add_constant(x)).fit().conf_int()[0]
    assert result.table.loc["restricted", ["lower", "upper"]].tolist() == pytest.approx(expected)
    assert result.conflict == pytest.approx(sm.OLS(np.ones(12), x).fit().f_test(np.eye(2)).pvalue)


@pytest.fixture(scope="module")
def design():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["x1", "x2", "x3"])
    frame["x1"] += frame["x2"] - frame["x3"]
    return sm.add_constant(frame), 0.5 * frame["x1"] + 0.05 * frame["x2"], rng


def test_least_squares_matches_refitting_with_the_prior_as_data(design):
    x, mean, rng = design
    y = mean + rng.normal(size=len(x))
    fit = sm.OLS(y, x).fit()
    result = pb.borrow(pb.Estimates.from_regression(fit, target="x1", nuisance=["x2", "x3"]), 0.1)
    table = result.table
    assert table.loc["mle", ["lower", "upper"]].tolist() == pytest.approx(
        fit.conf_int().loc["x1"].tolist()
    )
    dropped = sm.OLS(y, x[["const", "x1"]]).fit().params["x1"]
    assert table.loc["restricted", "estimate"] == pytest.approx(dropped)
    padded = sm.OLS(np.r_[y, 0, 0], np.r_[x, np.eye(4)[2:] * np.sqrt(fit.scale) / 0.1]).fit()
    assert table.loc["partial", "estimate"] == pytest.approx(padded.params[1])
    se = np.sqrt(padded.normalized_cov_params[1, 1] * fit.scale)
    assert table.loc["partial", "se"] == pytest.approx(se)
    test = fit.f_test("x2 = 0, x3 = 0").pvalue
    assert pb.borrow(result.estimates).conflict == pytest.approx(test)


def test_a_glm_on_plain_arrays_matches_dropping_the_nuisance_to_first_order(design):
    x, mean, rng = design
    y, family = rng.poisson(np.exp(mean)), sm.families.Poisson()
    fit = sm.GLM(y, x.to_numpy(), family=family).fit()
    estimates = pb.Estimates.from_regression(fit, target="x1", nuisance="x2")
    dropped = sm.GLM(y, x.drop(columns="x2"), family=family).fit()
    result = pb.borrow(estimates)
    assert estimates.df == np.inf
    assert result.estimate["restricted"] == pytest.approx(
        dropped.params["x1"], abs=0.05 * fit.bse[1]
    )


def test_galtons_slope(outside_data):
    data = outside_data("galton.csv")
    estimates = pb.Estimates.from_pairs(data["parent"], data["child"])
    found = pb.borrow(estimates, alpha0=70, rules="restricted").estimate.item()
    assert found == pytest.approx(23.94153 + 0.64629 * 70, abs=1e-3)


def test_limits():
    columns = ["estimate", "se", "lower", "upper", "weight", "gain", "worst_risk", "break_even"]
    for estimates in (MENG, pb.Estimates.from_pairs(*SLEEP)):
        for tau, limit in ((0, "restricted"), (np.inf, "mle"), (1e300, "mle")):
            table = pb.borrow(estimates, tau, zeta=np.inf).table
            for rule in ("partial", "sequential", "full"):
                assert table.loc[rule, columns].tolist() == pytest.approx(
                    table.loc[limit, columns].tolist()
                )
            assert not table.isna().any(axis=None)
        certain = pb.borrow(estimates, 0.3, zeta=0, beta0=2, rules="full").table
        assert certain[["estimate", "se", "prior_coverage"]].squeeze().tolist() == pytest.approx(
            [2, 0, 1]
        )


def test_no_correlation_gives_the_mle():
    result = pb.borrow(pb.Estimates(0.45, 1.2, np.diag([0.1, 0.2])), 0.3)
    table = result.table.drop(columns="weight")
    for rule in result.rules:
        assert table.loc[rule].tolist() == pytest.approx(table.loc["mle"].tolist())
    assert "uncorrelated" in str(result)


@given(
    scales=st.tuples(*[st.sampled_from([1e-30, -0.01, 1.0, 7.0, -1e30])] * 2),
    shifts=st.tuples(*[st.floats(-1e5, 1e5)] * 2),
    known=st.booleans(),
)
def test_shifting_and_rescaling_do_only_that(scales, shifts, known):
    def table(a, b, x0, z0):
        cov = np.array([[3 * a * a, 2 * a * b], [2 * a * b, 4 * b * b]]) if known else None
        estimates = pb.Estimates.from_pairs(a * (SLEEP[0] + x0), b * (SLEEP[1] + z0), cov)
        rules = ["restricted", "partial", "sequential", "full", "pretest", "adaptive"]
        priors = {"alpha0": a * x0, "zeta": 2 * abs(b), "beta0": b * z0}
        found = pb.borrow(estimates, 0.5 * abs(a), rules=rules, **priors).table
        ends = np.sort(found[["lower", "upper"]].to_numpy() / b - z0, axis=1)
        found[["lower", "upper"]], found["estimate"] = ends, found["estimate"] / b - z0
        return found.assign(se=found["se"] / abs(b), break_even=found["break_even"] / abs(a))

    moved, plain = table(*scales, *shifts), table(1, 1, 0, 0)
    pd.testing.assert_frame_equal(moved, plain, rtol=0, atol=1e-5)


def test_choosing_tau_from_a_bound():
    def worst(tau):
        return risk("partial", n=10, rho=0.8, tau=tau, alpha=np.linspace(0, 0.6, 31))["mse"].max(
            "alpha"
        )

    taus = np.linspace(0, 2, 2001)
    curve = worst(taus).values
    assert choose_tau(0.6, se=0.1**0.5) == pytest.approx(taus[curve.argmin()], abs=1e-3)
    harmless = choose_tau(0.6, se=0.1**0.5, goal="no_harm")
    assert harmless == pytest.approx(taus[curve <= 0.1][0], abs=1e-3)
    assert choose_tau(0.1, se=1, goal="no_harm") == 0
    likely = choose_tau(0.6, se=1, goal="probable", level=0.9)
    assert stats.norm(0, likely).interval(0.9)[1] == pytest.approx(0.6)


def test_the_printed_result_ends_with_gain_break_even_and_conflict():
    gain, even, conflict = pb.borrow(MENG, 0.3).notes()[-3:]
    assert "49.6%" in gain
    assert "33.7%" in gain
    assert "0.5292" in even
    assert "do not conflict" in conflict
    clash = pb.borrow(MENG, 0.3, alpha0=3)
    assert clash.conflict == pytest.approx(2 * stats.norm(3, np.sqrt(0.19)).cdf(0.45))
    assert "The data conflict" in clash.notes()[-1]
    for rule in RULES:
        assert rule in pb.borrow(MENG, 0.3, zeta=1, rules=rule)._repr_html_()
