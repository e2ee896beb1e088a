import itertools

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, signal, special, stats

import partialbayes as pb
from partialbayes import bayes_action, decisions
from partialbayes import losses as L
from partialbayes.core.diagnostics import SamplingWarning

pytestmark = pytest.mark.filterwarnings("error")
SCALAR = [L.Squared(), L.WeightedSquared(np.sqrt), L.ScaleInvariant(), L.Absolute()]
SCALAR += [L.Pinball(0.9), L.Linex(1), L.Interval(0.3), L.TruncatedQuadratic(0.4)]
SCALAR += [lambda t, a: np.abs(t - a) ** 1.5]


def chains(*shape, correlation=0.7, seed=0):
    """Standard normal AR(1) chains."""
    noise = np.random.default_rng(seed).normal(size=(shape[0], shape[1] + 50, *shape[2:]))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=1)[:, 50:]


@pytest.mark.parametrize("loss", SCALAR)
def test_draws_find_the_exact_action_within_their_mcse(loss):
    found = bayes_action(np.exp(0.2 * chains(4, 5000)), loss)
    exact, wrong = (bayes_action(stats.lognorm(0.2, scale=s), loss) for s in (1, 1.2))
    assert abs(found.action - exact.action) < 4 * found.mcse < abs(found.action - wrong.action)
    assert abs(found.expected_loss - exact.expected_loss) < 4 * found.expected_loss_mcse


@pytest.mark.parametrize("loss", [*SCALAR[2:3], *SCALAR[4:8]])
def test_the_mcse_is_the_spread_over_repeated_autocorrelated_runs(loss):
    runs = [bayes_action(np.exp(0.2 * chains(2, 1500, seed=s)), loss) for s in range(60)]
    ratio = np.mean([r.mcse for r in runs]) / np.std([r.action for r in runs], ddof=1)
    assert abs(np.log(ratio)) < 4 / np.sqrt(2 * len(runs))  # ignoring autocorrelation gives -0.87


def test_the_mcse_and_pareto_k_are_arvizs():
    x = chains(4, 2000)
    found = bayes_action(x)
    assert found.mcse == pytest.approx(az.mcse(x))
    assert bayes_action(x, L.Pinball(0.8)).mcse == pytest.approx(
        az.mcse(x, method="quantile", prob=0.8)
    )
    loss = (x - x.mean()) ** 2
    efficiency = az.ess(loss, method="mean") / x.size
    assert found.pareto_k == pytest.approx(
        array_stats.pareto_khat(loss, r_eff=efficiency, tail="right")
    )


def test_very_long_chains_have_the_theoretical_mcse():
    x = chains(1, 300_000)
    assert bayes_action(x).mcse == pytest.approx(np.sqrt(1.7 / 0.3 / x.size), rel=0.05)


@pytest.mark.parametrize("posterior", [stats.cauchy(), stats.invgamma(2)])
def test_a_tail_too_heavy_to_average_is_flagged(posterior):
    draws = posterior.rvs((4, 5000), random_state=0)
    with pytest.warns(SamplingWarning, match="Pareto k"):
        assert bayes_action(draws).status == "heavy tail"
    assert bayes_action(draws, L.TruncatedQuadratic(1)).status == "ok"


def test_a_steep_loss_on_a_light_tail_is_not_flagged():
    assert bayes_action(chains(4, 5000), L.Pinball(0.995)).status == "ok"
    sigma2 = stats.invgamma(6).rvs((4, 10_000), random_state=0)
    assert [bayes_action(sigma2, loss).status for loss in SCALAR[:4]] == ["ok"] * 4


def test_chains_that_disagree_are_flagged():
    with pytest.warns(SamplingWarning, match="too few"):
        bayes_action(chains(2, 2000) + np.array([[0], [5]]))


@given(st.lists(st.integers(-40, 40), min_size=10, max_size=30), st.floats(0.1, 20))
def test_window_losses_reach_the_global_optimum_of_any_points(points, width):
    values, counts = np.unique(points, return_counts=True)
    posterior = stats.rv_discrete(values=(values, counts / len(points)))
    grid = np.linspace(-60, 60, 4801)[:, None]
    for loss in (L.Interval(width), L.TruncatedQuadratic(width)):
        found = bayes_action(posterior, loss)
        assert found.expected_loss <= loss(points, grid).mean(axis=1).min() + 1e-9
        assert loss(points, np.mean(found.minimisers[-1])).mean() == pytest.approx(
            found.expected_loss
        )


@pytest.mark.parametrize("kind", [L.Interval, L.TruncatedQuadratic])
def test_two_modes_in_draws(kind):
    z, pick = chains(4, 2000, correlation=0), np.random.default_rng(1).random((4, 2000))
    draws = np.where(pick < 0.3, 10 + 0.05 * z, z)
    assert bayes_action(draws, kind(0.2)).action == pytest.approx(10, abs=0.1)
    assert bayes_action(draws, kind(2)).action == pytest.approx(0, abs=0.3)
    halves = np.random.default_rng(1).permutation(np.r_[z[0] - 5, 5 - z[0]])
    assert bayes_action(halves, kind(1)).mcse > 3


def test_every_container_gives_the_same_action():
    x = np.round(100 * chains(2, 1000))
    labelled = xr.DataArray(x, dims=("chain", "draw"))
    tree = az.from_dict({"posterior": {"x": x}})
    forms = [x.tolist(), x.astype(int), x.astype("f4"), np.repeat(x, 2, 1)[:, ::2], labelled.T]
    forms += [tree, tree.posterior, tree.posterior["x"], {"x": x}]
    expected = bayes_action(x, L.Absolute())
    for form in forms:
        pd.testing.assert_frame_equal(bayes_action(form, L.Absolute()).table, expected.table)
    stacked = labelled.stack(sample=("chain", "draw"))
    for form in (x.ravel(), x.reshape(-1, 1), pd.Series(x.ravel()), stacked):
        assert bayes_action(form).action == pytest.approx(x.mean())


def test_g_of_a_whole_trace_or_of_a_vector():
    a, b = chains(2, 1000, 3), chains(2, 1000, seed=1)
    tree = az.from_dict(
        {"posterior": {"a": a, "b": b}}, dims={"a": ["k"]}, coords={"k": list("xyz")}
    )
    assert bayes_action(tree, g=lambda p: p["a"].sel(k="y") - p["b"]).action == pytest.approx(
        np.mean(a[..., 1] - b)
    )
    assert bayes_action(a, g=lambda t: t[..., 0] * t[..., 2]).action == pytest.approx(
        np.mean(a[..., 0] * a[..., 2])
    )
    assert list(bayes_action(tree.posterior["a"], g=np.abs).table.index) == list("xyz")


def test_the_vector_distances():
    x = np.exp(0.3 * chains(2, 1500, 3)) * [1, 2, 3]
    rows = x.reshape(-1, 3)
    assert bayes_action(x, L.SquaredDistance()).expected_loss == pytest.approx(
        rows.var(axis=0).mean()
    )
    assert bayes_action(rows, L.AbsoluteDistance()).action == pytest.approx(np.median(rows, axis=0))
    best = optimize.minimize(
        lambda a: np.abs(rows - a).max(axis=1).mean(),
        rows.mean(axis=0),
        method="Nelder-Mead",
        options={"xatol": 1e-6, "fatol": 1e-10},
    )
    for loss in (L.SupremumDistance(), lambda t, a: np.abs(t - a).max(axis=-1)):
        found = bayes_action(x, loss)
        assert np.all(np.abs(found.action - best.x) < 0.3 * found.mcse)
        assert found.expected_loss == pytest.approx(best.fun, rel=1e-5)


def test_the_supremum_distance_on_many_draws_is_at_a_minimum():
    rows = np.exp(0.3 * chains(1, 100_000, 2, correlation=0))[0] * [1, 2]
    found = bayes_action(rows, L.SupremumDistance())
    for step in itertools.product([-1, 0, 1], repeat=2):
        moved = np.abs(rows - found.action - step * found.mcse).max(axis=1).mean()
        assert moved >= found.expected_loss - 1e-12


def test_prediction_from_a_simulator_or_a_predictive_group():
    mu, x = 0.5 * chains(4, 2000), np.array([1.0, 2.0])
    found = decisions.bayes_prediction(
        mu, L.Pinball(0.9), simulate=lambda m, rng: rng.normal(m[..., None] * x), seed=1
    )
    exact = special.ndtri(0.9) * np.hypot(1, 0.5 * x)
    assert np.all(np.abs(found.action - exact) < 4 * found.mcse)
    tree = az.from_dict({"posterior": {"mu": mu}, "posterior_predictive": {"y": mu + 7}})
    assert decisions.bayes_prediction(tree).action == pytest.approx(mu.mean() + 7)
    with pytest.raises(ValueError, match="posterior_predictive"):
        decisions.bayes_prediction(az.from_dict({"posterior": {"mu": mu}}))


def test_constant_draws_and_losses_without_an_action():
    for loss in (*SCALAR, L.SupremumDistance()):
        assert bayes_action(np.full(200, 2.0), loss).action == pytest.approx(2)
    assert bayes_action(chains(1, 200), L.ScaleInvariant()).status == "infinite"
    assert bayes_action(chains(1, 200), L.Asymmetric()).status == "not unique"


@pytest.mark.parametrize(
    ("draws", "g", "message"),
    [
        ([], None, "posterior is empty"),
        ([1.0] * 20 + [np.nan], None, "posterior must be finite"),
        ([1, 2, 3], None, "at least 10"),
        (np.ones((500, 3)), None, "more chains than draws"),
        (chains(2, 50), np.log, r"g\(theta\) must be finite"),
        (chains(2, 50, 3), lambda t: t[0], "leading axes"),
        ({"a": chains(2, 50), "b": chains(2, 50)}, None, "holds a, b"),
    ],
)
def test_bad_draws_are_named(draws, g, message):
    with pytest.raises(ValueError, match=message):
        bayes_action(draws, g=g)


@pytest.mark.parametrize(("cost", "action"), [(1, "accept"), (0.4, "reject")])
def test_unequal_costs_move_a_test(cost, action):
    rate = stats.gamma(6, scale=1 / 7)  # asthma deaths: P(rate > 1) = 0.30
    for posterior in (rate, rate.rvs((4, 2000), random_state=0)):
        for null in ((-np.inf, 1), lambda t: t <= 1):
            found = decisions.bayes_test(posterior, null, false_rejection=cost * 0.9)
            assert (found.action, found.status) == (action, "ok")
            assert found.null_probability == pytest.approx(
                rate.cdf(1), abs=1e-8 + 4 * found.mcse / 0.36
            )
            assert (found.null_probability < found.threshold) == (action == "reject")


def test_tests_at_the_edges():
    tiny = decisions.bayes_test(stats.norm(20), (-np.inf, 0))
    assert tiny.null_probability == pytest.approx(special.ndtr(-20), rel=1e-8, abs=0)
    tie = decisions.bayes_test(stats.norm(), (0, np.inf))
    assert (tie.action, tie.status) == (None, "not unique")
    assert decisions.bayes_test(chains(4, 500), (0, np.inf)).status == "too close"
    assert decisions.bayes_test(stats.poisson(2), (0, 0)).null_probability == pytest.approx(
        np.exp(-2)
    )
    with pytest.raises(ValueError, match="probability 0"):
        decisions.bayes_test(stats.norm(), (0, 0))
    with pytest.raises(ValueError, match="false_rejection"):
        decisions.bayes_test(stats.norm(), (0, 1), false_rejection=0)


def test_a_choice_among_named_actions():
    costs = {"wait": lambda t: 10 * t, "insure": lambda t: 3.0}
    found = decisions.bayes_choice(stats.beta(2, 6), lambda t, a: costs[a](t), costs)
    assert (found.action, found.expected_loss) == ("wait", pytest.approx(2.5))
    assert decisions.bayes_choice(stats.cauchy(), L.Squared(), [0, 1]).status == "infinite"


RANK_LOSSES = {
    "squared": lambda r, a: np.mean((r - a) ** 2),
    "absolute": lambda r, a: np.mean(np.abs(r - a)),
    "misplaced": lambda r, a: np.mean(r != a),
    "order": lambda r, a: np.mean((r != a).any(axis=1)),
    "pairs": lambda r, a: np.mean(
        [(r[:, i] < r[:, j]) != (a[i] < a[j]) for i, j in itertools.combinations(range(5), 2)]
    ),
}


@pytest.mark.parametrize("loss", RANK_LOSSES)
@pytest.mark.parametrize("seed", range(3))
def test_rankings_match_a_search_of_all_orders_even_when_majorities_cycle(loss, seed):
    rng = np.random.default_rng(seed)
    voters = np.array([np.roll(np.arange(5), k) for k in range(5)] + [rng.permutation(5)])
    draws = voters[rng.integers(6, size=200)]
    ranks = stats.rankdata(-draws, axis=1) - 1
    least = min(RANK_LOSSES[loss](ranks, np.array(a)) for a in itertools.permutations(range(5)))
    found = decisions.bayes_ranking(draws, loss)
    assert found.expected_loss == pytest.approx(least)
    assert RANK_LOSSES[loss](ranks, np.argsort([int(i) for i in found.action])) == pytest.approx(
        least
    )


def test_ranking_the_diets_and_the_schools():
    diets, schools = pb.datasets.coagulation, pb.datasets.eight_schools
    exact = pb.HeteroscedasticAnova(shape=2, rate=6).posterior(diets["time"], groups=diets["diet"])
    draws = exact.sample(draws=2000, seed=1).posterior["mu"]
    found = decisions.bayes_ranking(draws)
    assert (found.action[:2], [set(p) for p in found.unresolved]) == (["C", "B"], [{"A", "D"}])
    assert decisions.bayes_ranking(draws, largest_first=False).action[-1] == "C"
    exact = pb.HierarchicalNormal().posterior(
        schools["effect"], se=schools["se"], groups=schools["school"]
    )
    table = decisions.bayes_ranking(exact.sample(draws=5000, seed=1).posterior["theta"]).table
    assert (set(table.index[:2]), table.index[-1]) == ({"A", "G"}, "E")
    assert table["p_first"].max() < 0.3


def test_tied_values_favour_nobody():
    table = decisions.bayes_ranking(np.ones((2000, 3))).table
    assert np.all(np.abs(table["expected_rank"] - 2) < 4 * table["mcse"])
