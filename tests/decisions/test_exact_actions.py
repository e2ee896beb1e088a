import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import partialbayes as pb
from partialbayes import bayes_action, decisions
from partialbayes import losses as L

X = [1.2, -0.4, 2.1, 0.3, -1.5, 0.8]
DEFINITIONS = [
    (L.Squared(), lambda t, a: (t - a) ** 2),
    (L.WeightedSquared(np.sqrt), lambda t, a: t**0.5 * (t - a) ** 2),
    (L.ScaleInvariant(), lambda t, a: ((t - a) / t) ** 2),
    (L.Absolute(), lambda t, a: abs(t - a)),
    (L.Pinball(0.8), lambda t, a: (t - a) * (0.8 - (t < a))),
    (L.Linex(0.5), lambda t, a: math.exp(0.5 * (a - t)) - 0.5 * (a - t) - 1),
    (L.Interval(1), lambda t, a: float(abs(t - a) > 1)),
    (L.TruncatedQuadratic(1), lambda t, a: min((t - a) ** 2, 1)),
]


def two_modes(weights, centres, sds):
    parts = [stats.Normal(mu=m, sigma=s) for m, s in zip(centres, sds, strict=True)]
    return stats.Mixture(parts, weights=weights)


@pytest.mark.parametrize(("loss", "definition"), DEFINITIONS)
def test_each_loss_matches_a_direct_minimisation_of_its_definition(loss, definition):
    def expected(a):
        def integrand(t):
            return definition(t, a) * t**4 * math.exp(-t) / 24

        return integrate.quad(integrand, 0, 80, points=[a - 1, a, a + 1], epsabs=1e-13)[0]

    best = optimize.minimize_scalar(expected, bounds=(2, 8), options={"xatol": 1e-8})
    for form in (loss, definition) if isinstance(loss, L.ScaleInvariant | L.Pinball) else (loss,):
        found = bayes_action(stats.gamma(5), form)
        assert found.action == pytest.approx(best.x, abs=1e-5)
        assert found.expected_loss == pytest.approx(best.fun, rel=1e-8)
        assert (found.status, found.mcse) == ("ok", 0)
    assert loss(2.0, 3.5) == pytest.approx(definition(2.0, 3.5))


def test_the_lectures_estimators():
    known = pb.NormalVariance.from_ding(alpha=3, nu=0.5).posterior(X)["sigma2"]
    assert bayes_action(known).action == pytest.approx(1.099)
    assert bayes_action(known, L.ScaleInvariant()).action == pytest.approx(0.785)
    both = pb.NormalGamma.from_ding(alpha=3, nu=0.5, mu0=2, sigma0_squared=0.7).posterior(X)
    assert bayes_action(both["mu"]).action == pytest.approx(0.5851064, abs=1e-7)
    assert bayes_action(both["precision"], g=lambda p: 1 / p).action == pytest.approx(1.1548511)


@pytest.mark.parametrize(
    ("posterior", "loss", "g"),
    [
        (stats.cauchy(), L.Squared(), None),
        (stats.cauchy(), L.Absolute(), None),
        (stats.cauchy(1e6, 1e-2), L.Pinball(0.3), None),
        (stats.invgamma(2), L.Squared(), None),
        (stats.invgamma(1.5), L.Squared(), None),
        (stats.invgamma(2, scale=1e-8), lambda t, a: (t - a) ** 2, None),
        (stats.gamma(2), L.Squared(), np.reciprocal),
        (stats.gamma(2), L.ScaleInvariant(), None),
        (stats.norm(30), L.ScaleInvariant(), None),
        (stats.norm(1), L.Squared(), np.reciprocal),
        (stats.t(30), L.Linex(0.01), None),
        (stats.t(30), L.Squared(), np.exp),
        (stats.expon(), L.Linex(-1), None),
        (stats.beta(3, 2), L.Squared(), lambda p: p / (1 - p)),
        (stats.pareto(3), L.WeightedSquared(lambda t: t), None),
        (stats.zipf(3), L.Squared(), None),
        (stats.zipf(3), lambda t, a: (t - a) ** 2, None),
        (stats.nbinom(2, 0.5), L.Linex(-1), None),
    ],
)
def test_an_infinite_expected_loss_is_never_a_number(posterior, loss, g):
    found = bayes_action(posterior, loss, g=g)
    assert (found.status, found.expected_loss) == ("infinite", math.inf)
    assert math.isnan(found.action)
    assert "infinite" in repr(found)


def test_a_barely_finite_loss_is_finite_and_right():
    found = bayes_action(stats.gamma(2.01), g=np.reciprocal)
    assert (found.action, found.expected_loss) == pytest.approx(
        stats.invgamma(2.01).stats(), rel=1e-8
    )
    odds = bayes_action(stats.beta(3, 2.5), g=lambda p: p / (1 - p))
    assert odds.expected_loss == pytest.approx(stats.betaprime(3, 2.5).var(), rel=1e-5)
    assert bayes_action(stats.zipf(3.5)).expected_loss == pytest.approx(
        stats.zipf(3.5).var(), rel=1e-6
    )
    assert bayes_action(stats.expon(), L.Linex(-0.99)).action == pytest.approx(math.log(100) / 0.99)


@pytest.mark.parametrize(("groups", "finite"), [(3, [0, 0]), (4, [1, 0]), (5, [1, 1])])
def test_a_hierarchical_mean_has_only_the_moments_that_its_groups_allow(groups, finite):
    mu = pb.HierarchicalNormal().posterior([28, 8, -3, 7, -1][:groups], se=10)["mu"]
    found = [bayes_action(mu, loss).status == "ok" for loss in (L.Absolute(), L.Squared())]
    assert found == finite


@pytest.mark.parametrize("loss", [L.Asymmetric(), lambda t, a: t < a])
def test_the_asymmetric_loss_has_no_one_best_action(loss):
    falling = bayes_action(stats.norm(), loss)
    assert falling.status == "not attained"
    assert np.isnan([falling.action, falling.expected_loss]).all()
    flat = bayes_action(stats.expon(2), loss)
    assert flat.status == "not unique"
    assert flat.minimisers[0] == pytest.approx((-math.inf, 2), abs=1e-6)


def test_the_asymmetric_loss_follows_g_to_the_ends_of_the_support():
    assert bayes_action(stats.expon(), L.Asymmetric(), g=np.log).status == "not attained"
    assert bayes_action(stats.norm(), L.Asymmetric(), g=np.exp).minimisers == ((-math.inf, 0),)


@pytest.mark.parametrize(
    ("posterior", "loss", "minimisers"),
    [
        (stats.uniform(1, 1), L.Interval(0.25), [1.25, 1.75]),
        (stats.beta(2, 2), L.Interval(2), [-1, 2]),
        (stats.binom(5, 0.5), L.Absolute(), [2, 3]),
        (stats.binom(5, 0.5), lambda t, a: abs(t - a), [2, 3]),
        (stats.poisson(3), L.Interval(0.25), [1.75, 2.25, 2.75, 3.25]),
        (stats.rv_histogram(([1, 0, 1], [0, 1, 2, 3])), L.Absolute(), [1, 2]),
        (two_modes([0.5, 0.5], [-4, 4], [1, 1]), L.Interval(0.5), [-4, -4, 4, 4]),
        (two_modes([0.5, 0.5], [-4, 4], [1, 1]), L.TruncatedQuadratic(1), [-4, -4, 4, 4]),
    ],
)
def test_ties_are_listed_not_broken(posterior, loss, minimisers):
    found = bayes_action(posterior, loss)
    assert found.status == "not unique"
    assert math.isnan(found.action)
    assert np.ravel(found.minimisers) == pytest.approx(minimisers, abs=1e-5)


@pytest.mark.parametrize("kind", [L.Interval, L.TruncatedQuadratic])
def test_the_global_optimum_moves_between_modes_with_the_width(kind):
    posterior = two_modes([0.8, 0.2], [0, 500], [1, 0.01])
    assert bayes_action(posterior, kind(0.05)).action == pytest.approx(500, abs=1e-5)
    assert bayes_action(posterior, kind(2)).action == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("width", [1e-4, 5, 60])
def test_an_interval_of_any_width_centres_on_a_normal_mean(width):
    found = bayes_action(stats.norm(3, 1), L.Interval(width))
    assert found.action == pytest.approx(3, abs=1e-4)


@pytest.mark.parametrize("loss", [L.Squared(), L.Absolute(), L.Pinball(0.03), L.Linex(1)])
def test_a_g_that_is_not_monotone_gives_the_transformed_distributions_action(loss):
    through, direct = (
        bayes_action(stats.norm(), loss, g=np.square),
        bayes_action(stats.chi2(1), loss),
    )
    assert (through.action, through.expected_loss) == pytest.approx(
        (direct.action, direct.expected_loss)
    )


def test_g_may_be_an_indicator_or_take_only_numbers():
    assert bayes_action(stats.norm(), g=lambda t: t > 1).action == pytest.approx(special.ndtr(-1))
    assert bayes_action(stats.norm(), L.Absolute(), g=lambda t: t > -1).action == 1
    assert bayes_action(stats.norm(), g=math.exp).action == pytest.approx(math.exp(0.5))


def test_the_weight_is_a_function_of_the_parameter_not_of_g():
    found = bayes_action(stats.gamma(3), L.WeightedSquared(lambda t: t), g=np.square)
    assert found.action == pytest.approx(stats.gamma(3).moment(3) / 3)


def test_a_function_may_forbid_actions_or_act_on_another_scale():
    stein = bayes_action(stats.invgamma(5), lambda t, a: a / t - np.log(a / t) - 1)
    assert stein.action == pytest.approx(0.2)
    logged = bayes_action(stats.lognorm(1, scale=1e6), lambda t, a: (np.log(t) - a) ** 2)
    assert logged.action == pytest.approx(math.log(1e6))


def test_a_loss_of_exact_hits_picks_the_mode():
    for posterior, mode in ((stats.bernoulli(0.3), 0), (stats.poisson(10_000.5), 10_000)):
        assert bayes_action(posterior, lambda t, a: t != a).action == mode


def test_new_style_discrete_and_vector_distributions():
    assert bayes_action(stats.Normal(mu=1, sigma=2), L.Linex(3)).action == pytest.approx(-5)
    assert bayes_action(stats.Binomial(n=10, p=0.3)).expected_loss == pytest.approx(2.1)
    listed = stats.rv_discrete(values=([0.5, 1.5, 4], [0.2, 0.5, 0.3]))
    assert bayes_action(listed).action == pytest.approx(2.05)
    assert bayes_action(stats.poisson(1e7), L.Absolute()).action == 1e7
    for vector in (stats.norm([1, 2], [1, 3]), stats.Normal(mu=[1, 2], sigma=[1, 3])):
        assert bayes_action(vector, L.Absolute()).action == pytest.approx([1, 2])
        assert bayes_action(vector, L.SquaredDistance()).expected_loss == pytest.approx(5)


def test_prediction_uses_the_predictive_not_the_posterior():
    exact = pb.GammaPoisson(shape=3, rate=5).posterior(3, exposure=2)
    found = decisions.bayes_prediction(exact.predictive(exposure=10), L.Pinball(0.9))
    assert found.action == stats.nbinom(6, 7 / 17).ppf(0.9)


@given(st.floats(-1e6, 1e6), st.floats(-4, 4), st.floats(0.3, 30), st.floats(0.02, 0.98))
def test_actions_follow_any_location_and_scale(shift, power, shape, probability):
    scale, loss = 10.0**power, L.Pinball(probability)
    base = bayes_action(stats.gamma(shape + 1), loss)
    moved = bayes_action(stats.gamma(shape + 1, shift, scale), loss)
    assert (moved.action - shift) / scale == pytest.approx(base.action, abs=1e-5)
    assert moved.expected_loss / scale == pytest.approx(base.expected_loss, rel=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bayes_action(stats.norm(0, -1)), "parameters are invalid"),
        (lambda: bayes_action(stats.gamma), "given its parameters"),
        (lambda: bayes_action(stats.multivariate_normal([0, 0])), "univariate"),
        (lambda: bayes_action(stats.norm(), L.Squared), "with brackets"),
        (lambda: bayes_action(stats.norm(), "squared"), "loss must be"),
        (lambda: bayes_action(stats.norm(), g=np.log), "g must be defined"),
        (lambda: bayes_action(stats.norm(), lambda t, a: np.sqrt(t)), "loss is undefined"),
        (lambda: bayes_action(stats.norm(), L.WeightedSquared(lambda t: t)), "weight must not"),
        (lambda: bayes_action(stats.norm([0, 1]), L.SupremumDistance()), "joint"),
        (lambda: bayes_action(pb.NormalVariance(shape=1, rate=1).posterior(X)), "exact\\[name\\]"),
        (lambda: L.Interval(0), "half_width"),
        (lambda: L.Pinball(1), "probability"),
        (lambda: L.Linex(0), "asymmetry"),
        (lambda: L.TruncatedQuadratic(math.nan), "cutoff"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_closed_forms_import_nothing_heavy():
    script = (
        "import sys, partialbayes as pb; from scipy import stats; d = pb.decisions\n"
        "repr(pb.bayes_action(stats.gamma(3), pb.losses.Absolute()))\n"
        "repr(d.minimax(d.NormalSample(), bounds=(-1, 1)))\n"
        "repr(d.empirical_bayes(d.PoissonGroups([1, 9, 30])))\n"
        "assert not {'pymc', 'jax', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
