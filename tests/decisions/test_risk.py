import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from partialbayes import bayes_action
from partialbayes import losses as L
from partialbayes.decisions import (
    BinomialSample,
    NormalSample,
    PoissonSample,
    Simulation,
    Statistic,
    VarianceSample,
    minimax,
    risk,
)

pytestmark = pytest.mark.filterwarnings("error")
UNIT = NormalSample()
CUT = 1.959964
RULES = {
    "mle": UNIT.mle,
    "empirical": lambda t: t**3 / (t**2 + 1),
    "marginal_ml": lambda t: t * max(0, 1 - 1 / t**2) if t else 0.0,
    "pretest": lambda t: t * (abs(t) > CUT),
}


def values(result, name="risk"):
    return result.curves[name].values


@pytest.mark.parametrize("loss", [L.Squared(), L.Absolute(), L.Linex(1), L.Asymmetric()])
def test_curves_match_quad_through_jumps_and_kinks(loss):
    theta, rule = [-30, -2.5, 0.3, 1.9], RULES["pretest"]
    found = risk(rule, UNIT, theta, loss)

    def mean(f, t):
        def integrand(x):
            return f(t, rule(x)) * math.exp(-((x - t) ** 2) / 2) / math.sqrt(2 * math.pi)

        return integrate.quad(integrand, t - 12, t + 12, points=[-CUT, CUT, t], epsabs=1e-13)[0]

    bias = np.array([mean(lambda t, a: a - t, t) for t in theta])
    assert values(found)[0] == pytest.approx([mean(loss, t) for t in theta], rel=1e-7)
    assert values(found, "bias")[0] == pytest.approx(bias, abs=1e-8)
    assert values(found, "variance")[0] + bias**2 == pytest.approx(
        [mean(L.Squared(), t) for t in theta]
    )


def test_worst_risks_and_crossings_are_found_between_grid_points():
    found = risk(RULES, UNIT, np.linspace(0, 6, 13))
    assert values(found)[1:, 0] == pytest.approx([0.467039, 0.333262, 0.279100], abs=1e-6)
    for column in ("worst_risk", "worst_anywhere"):
        assert list(found.table[column]) == pytest.approx(
            [1, 1.251773, 1.491139, 2.464276], abs=1e-6
        )
    better = found.dominance.xs("mle", level="other")["better_on"]
    assert [spans[0][1] for spans in better] == pytest.approx(
        [1.449441, 1.169562, 0.836149], abs=1e-6
    )
    assert not found.dominance["dominates"].any()


def test_the_worst_case_is_followed_outside_the_range():
    rules = {"bayes": UNIT.bayes_rule(mu0=0, sigma0=30), "pretest": RULES["pretest"]}
    rules["soft"] = lambda t: np.sign(t) * np.maximum(np.abs(t) - 1, 0)
    table = risk(rules, UNIT, [-0.5, 0.5]).table
    assert list(table["worst_anywhere"]) == pytest.approx([math.inf, 2.464276, 2], abs=1e-5)
    counts = PoissonSample(exposure=3)
    assert risk(counts.mle, counts, [1, 2]).table["worst_anywhere"].item() == math.inf
    relative = risk(counts.mle, counts, [1, 2], L.WeightedSquared(np.reciprocal))
    assert relative.table["worst_anywhere"].item() == pytest.approx(1 / 3)


def test_dividing_by_n_plus_two_dominates_the_usual_variance():
    sample = VarianceSample(n=6)
    rules = {"mle": sample.mle, "best": sample.bayes_rule(shape=0, rate=0, loss=L.ScaleInvariant())}
    found = risk(rules, sample, [1e-6, 1, 1e6], L.ScaleInvariant())
    assert values(found) == pytest.approx(np.repeat([[2 / 6], [2 / 8]], 3, axis=1), rel=1e-9)
    assert list(found.table["dominated_by"]) == ["best", ""]


def test_an_infinite_risk_is_infinite():
    assert values(risk(np.reciprocal, UNIT, 1)).item() == math.inf
    for n, expected in ((4, math.inf), (5, 1 / 3 - 2 / 3 + 1)):
        found = risk(np.reciprocal, VarianceSample(n=n), 1, g=np.reciprocal)
        assert values(found).item() == pytest.approx(expected)
    assert values(risk(lambda x: x, Statistic(stats.cauchy), 0)).item() == math.inf


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1e4))
def test_sums_over_counts_match_scipy(n, p, rate):
    p, k = round(p, 12), np.arange(20_000)
    found = risk(lambda x: np.sqrt(x / n), BinomialSample(n=n), p, L.Absolute(), g=np.sqrt)
    assert values(found).item() == pytest.approx(
        stats.binom.pmf(k, n, p) @ abs(np.sqrt(k / n) - p**0.5)
    )
    found = risk(np.floor, PoissonSample(), rate, L.Absolute())
    assert values(found).item() == pytest.approx(stats.poisson.pmf(k, rate) @ abs(k - rate))


@given(st.floats(-1e6, 1e6), st.floats(-3, 3), st.floats(0, 1))
def test_a_linear_rule_far_from_zero(centre, power, kept):
    sample, theta = NormalSample(n=4, sigma=2 * 10**power), centre + 10**power * np.arange(-9.0, 9)
    found = risk(lambda x: centre + kept * (x - centre), sample, theta)
    expected = (kept * sample.se) ** 2 + ((1 - kept) * (theta - centre)) ** 2
    assert values(found)[0] == pytest.approx(expected, rel=1e-5, abs=1e-9 * sample.se**2)


def test_any_statistic_with_a_known_distribution():
    largest = Statistic(lambda t: stats.beta(5, 1, scale=t))  # of five uniforms on (0, theta)
    found = risk({"max": lambda x: x, "best": lambda x: 7 / 6 * x}, largest, [1, 2])
    assert values(found)[:, 1] == pytest.approx([4 / 21, 4 / 36])
    assert list(found.table["dominated_by"]) == ["best", ""]


@pytest.mark.parametrize(
    ("sample", "constants", "prior", "least"),
    [
        (NormalSample(n=4, sigma=2), {"mu0": 3, "sigma0": 2}, stats.norm(3, 2), 0.8),
        (BinomialSample(n=10), {"a": 0.5, "b": 2}, stats.beta(0.5, 2), 1 / (2.5 * 3.5 * 12.5)),
        (PoissonSample(exposure=2), {"shape": 3, "rate": 5}, stats.gamma(3, scale=0.2), 3 / 35),
        (VarianceSample(n=4), {"shape": 5, "rate": 2}, stats.invgamma(5, scale=2), 1 / 18),
    ],
)
def test_a_bayes_estimator_is_biased_unless_its_bayes_risk_is_zero(sample, constants, prior, least):
    rules = {"bayes": sample.bayes_rule(**constants), "mle": sample.mle}
    table = risk(rules, sample, 0.5).bayes_risk(prior)
    assert list(table.loc["bayes", ["bayes_risk", "inward_bias"]]) == pytest.approx([least] * 2)
    assert table.loc["bayes", "squared_bias"] > 0
    assert list(table.loc["mle", ["squared_bias", "inward_bias"]]) == pytest.approx(
        [0, 0], abs=1e-12
    )
    assert table.loc["mle", "bayes_risk"] > least


def test_the_sample_mean_is_bayes_only_under_a_prior_on_zero_and_one():
    sample, prior = BinomialSample(n=5), stats.bernoulli(0.3)
    assert not risk(sample.mle, sample, 0.5).bayes_risk(prior).to_numpy().any()


def test_bayes_risk_under_other_priors():
    found = risk({"e": RULES["empirical"], "half": lambda t: t / 2}, UNIT, 0)
    assert found.bayes_risk(stats.norm(0, 3.369084))["bayes_risk"]["e"] == pytest.approx(1)
    assert found.bayes_risk(stats.t(2))["bayes_risk"]["half"] == math.inf
    assert found.bayes_risk(stats.t(3))["bayes_risk"]["half"] == pytest.approx(1)


@pytest.mark.parametrize("loss", [L.Absolute(), L.Linex(2), L.Pinball(0.8)])
def test_built_in_rules_take_the_bayes_action(loss):
    found = BinomialSample(n=9).bayes_rule(a=2, b=3, loss=loss)([4, 0])
    assert found == pytest.approx(bayes_action(stats.beta([6, 2], [8, 12]), loss).action)
    found = UNIT.bayes_rule(mu0=1, sigma0=1, loss=loss)(4)
    assert found == pytest.approx(bayes_action(stats.norm(2.5, 0.5**0.5), loss).action)


def normal_data(theta, rng, size):
    return theta + rng.normal(size=(size, 5))


def test_simulation_agrees_with_quadrature_and_shares_its_random_numbers():
    rules = {"mean": np.mean, "same": lambda x: sum(x) / 5, "shrunk": lambda x: 0.8 * x.mean()}
    found = risk(rules, Simulation(normal_data, replicates=2000, seed=1), [0, 1, 3])
    exact = risk(lambda m: 0.8 * m, NormalSample(n=5), [0, 1, 3])
    assert np.all(abs(values(found)[2] - values(exact)[0]) < 4 * values(found, "mcse")[2])
    assert np.ptp(values(found)[:2]) < 1e-12
    assert found.dominance["better_on"]["shrunk", "mean"] == [(0, 1)]
    assert not found.dominance["dominates"].any()
    row = found.bayes_risk(stats.norm(0, 2)).loc["shrunk"]
    assert abs(row["bayes_risk"] - (0.64 / 5 + 0.04 * 4)) < 4 * row["mcse"]


def test_james_stein_dominates_under_squared_distance():
    rules = {"mle": lambda x: x, "stein": lambda x: (1 - 3 / np.sum(x * x)) * x}
    sample = Simulation(normal_data, replicates=3000, seed=1)
    found = risk(rules, sample, [0, 1, 2], L.SquaredDistance(), g=lambda t: np.full(5, t))
    assert list(found.table["dominated_by"]) == ["stein", ""]
    assert abs(values(found)[1, 0] - 2 / 5) < 4 * values(found, "mcse")[1, 0]


def test_the_sample_mean_is_the_limit_of_bayes_rules():
    found = minimax(NormalSample(n=9, sigma=6))
    assert (found.rule(1.7), found.prior, found.upper) == (1.7, None, pytest.approx(4))
    assert found.table["bayes_risk"].is_monotonic_increasing
    assert found.table["weight_of_mean"].iloc[[0, -1]].tolist() == pytest.approx([0.5, 1])
    assert 0 < found.gap < 1e-7


@pytest.mark.parametrize("n", [1, 7, 25])
def test_the_solver_recovers_the_binomial_rule(n):
    root, x = math.sqrt(n), np.arange(n + 1)
    solved, known = (minimax(BinomialSample(n=n), bounds=b, tolerance=1e-8) for b in ((0, 1), None))
    for found in (solved, known):
        assert found.rule(x) == pytest.approx((x + root / 2) / (n + root), abs=1e-4)
        assert (found.lower, found.upper) == pytest.approx(
            [1 / (4 * (1 + root) ** 2)] * 2, rel=1e-6
        )
    assert known.prior.args == (root / 2, root / 2)
    assert solved.prior.moment(2) == pytest.approx(known.prior.moment(2), abs=1e-4)


def test_a_weighted_loss_makes_the_share_of_successes_nearly_minimax():
    loss = L.WeightedSquared(lambda p: 1 / (p * (1 - p)))
    found = minimax(BinomialSample(n=4), loss, bounds=(1e-5, 1 - 1e-5))
    assert (found.lower, found.upper) == pytest.approx([0.25, 0.25], rel=1e-3)


def test_a_tightly_bounded_mean_has_a_two_point_prior():
    found = minimax(NormalSample(n=4, sigma=6), bounds=(97, 103))
    z = np.array([-40, -1, 0.3, 2])
    assert found.rule(100 + 3 * z) == pytest.approx(100 + 3 * np.tanh(z), abs=1e-4)
    assert found.table["probability"].to_dict() == pytest.approx({97: 0.5, 103: 0.5}, abs=1e-5)


def test_the_bounded_normal_means_published_risks(outside_data):
    for bound, published in outside_data("aks_bounded_normal_mean_risk.csv").to_numpy()[
        [0, *range(9, 90, 10)]
    ]:
        found = minimax(UNIT, bounds=(-bound, bound))
        assert found.upper == pytest.approx(published, abs=1e-3)
        assert found.gap < 2e-5 * found.upper


def test_the_certificate_holds_by_an_independent_sum():
    found = minimax(PoissonSample(), bounds=(0, 6), g=np.sqrt)
    x, support = np.arange(60), found.prior.xk[:, None]
    joint = found.prior.pk[:, None] * stats.poisson.pmf(x, support)
    best = (joint * np.sqrt(support)).sum(axis=0) / joint.sum(axis=0)
    assert np.sum(joint * (best - np.sqrt(support)) ** 2) == pytest.approx(found.lower)
    theta = np.linspace(0, 6, 3001)[:, None]
    curve = np.sum(stats.poisson.pmf(x, theta) * (found.rule(x) - np.sqrt(theta)) ** 2, axis=1)
    assert curve.max() == pytest.approx(found.upper)
    assert found.gap < 1e-4 * found.upper


def test_a_loose_tolerance_shows_in_the_gap():
    rough = minimax(VarianceSample(n=6), L.ScaleInvariant(), bounds=(1, 10), tolerance=0.9)
    tight = minimax(VarianceSample(n=6), L.ScaleInvariant(), bounds=(1, 10))
    assert rough.lower < tight.lower <= tight.upper < rough.upper
    assert tight.upper < 2 / 8  # the minimax risk without the bounds


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: risk([np.mean], UNIT, 0), "rules must be"),
        (lambda: risk(np.sqrt, UNIT, 0), "must be defined for all data"),
        (lambda: risk(abs, "normal", 0), "experiment must be"),
        (lambda: risk(abs, BinomialSample(n=3), [0, 2]), r"theta\[1\] is 2"),
        (lambda: risk(abs, VarianceSample(n=3), 0), "theta must be above"),
        (lambda: risk(abs, UNIT, 0, L.SupremumDistance()), "Simulation"),
        (lambda: risk(abs, BinomialSample(n=3), 0).bayes_risk(stats.norm()), "prior must lie"),
        (lambda: risk(abs, Simulation(lambda t, rng, size: t), 0), "first axis"),
        (lambda: risk(abs, Simulation(normal_data), 0), "returns shape"),
        (lambda: Simulation(normal_data, replicates=10**12), "GB"),
        (lambda: NormalSample(n=2.5), "n must be"),
        (lambda: VarianceSample(n=2).bayes_rule(shape=1, rate=1), "infinite"),
        (lambda: UNIT.bayes_rule(mu0=0, sigma0=1, loss=L.ScaleInvariant()), "shift"),
        (lambda: minimax(PoissonSample()), "bounds must be"),
        (lambda: minimax(UNIT, bounds=(-500, 500)), "limit is 110"),
        (lambda: minimax(UNIT, L.Absolute(), bounds=(0, 1)), "loss must be"),
        (lambda: minimax(BinomialSample(n=3), L.ScaleInvariant()), "weight finite"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_rule_that_tests_a_whole_vector_sees_one_data_set_at_a_time():
    def pretest(x):
        return x * (np.sum(x**2) > 9)

    def by_row(x, axis=-1):
        return x * (np.sum(x**2, axis=axis, keepdims=True) > 9)

    vectors = Simulation(lambda t, rng, size: rng.normal(t, 1, (size, 3)), replicates=2000, seed=1)
    found = risk({"a": pretest, "b": by_row}, vectors, [2.5, 3], g=lambda t: np.full(3, t))
    np.testing.assert_allclose(*found.curves["risk"].values)


def test_a_rule_written_for_one_number_may_pool_an_array_without_harm():
    def soft(x):
        return np.sign(x) * np.max([abs(x) - 1, 0 * x])

    exact = 2 * integrate.quad(lambda x: (x - 1) ** 2 * stats.norm.pdf(x), 1, np.inf)[0]
    assert risk(soft, NormalSample(), [0]).curves["risk"].item() == pytest.approx(exact)


def test_a_risk_that_is_infinite_everywhere_is_tabulated_quietly():
    found = risk(special.logit, BinomialSample(n=1), [0.5], g=special.logit)
    assert found.table["worst_anywhere"].item() == math.inf


def test_a_simulated_risk_that_may_be_infinite_is_flagged():
    cauchy = Simulation(lambda t, rng, size: t + rng.standard_cauchy((size, 15)), seed=1)
    found = risk({"mean": np.mean, "median": np.median}, cauchy, [0])
    assert "The losses of mean have too heavy a tail" in found.notes()[-1]
    assert list(found.bayes_risk(stats.norm())["heavy_tail"]) == [True, False]
