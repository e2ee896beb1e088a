import json

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import partialbayes as pb
from partialbayes import bayes_action
from partialbayes import decisions as d
from partialbayes import losses as L
from partialbayes.core.results import to_plain
from partialbayes.decisions.laws import Draws
from partialbayes.suite import actions

NAMES = ["<script>", "$x_$", "=1+1"]
DRAWS = np.random.default_rng(0).normal(size=(2, 300, 3))
UNIT = d.NormalSample()
RESULTS = {
    "density": lambda: bayes_action(stats.gamma(3), L.Interval(1)),
    "through g": lambda: bayes_action(stats.norm(), g=np.exp),
    "infinite": lambda: bayes_action(stats.cauchy()),
    "tied": lambda: bayes_action(stats.binom(5, 0.5), L.Absolute()),
    "draws": lambda: bayes_action(DRAWS[..., 0], L.Asymmetric()),
    "vector": lambda: bayes_action(DRAWS, L.AbsoluteDistance()),
    "test": lambda: d.bayes_test(stats.norm(), (0, 1)),
    "choice": lambda: d.bayes_choice(DRAWS[..., 0], lambda t, a: len(a) + t, NAMES),
    "ranking": lambda: d.bayes_ranking(DRAWS, labels=NAMES),
    "risk": lambda: d.risk(dict.fromkeys(NAMES, np.tanh), UNIT, [0, 1]),
    "limit": lambda: d.minimax(UNIT),
    "bounded": lambda: d.minimax(UNIT, bounds=(0, 1)),
    "empirical": lambda: d.empirical_bayes(d.PoissonGroups([1, 9, 30], groups=NAMES)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RESULTS)
def test_results_print_convert_and_plot(name):
    result = RESULTS[name]()
    assert result.headline() in repr(result)
    assert "<script>" not in result._repr_html_()
    json.dumps(to_plain(result), allow_nan=False)
    figure = result.plot()
    figure.canvas.draw()
    assert all(axes.get_ylabel() for axes in figure.axes)
    plt.close(figure)


def test_the_suites_check_passes_exact_draws_and_fails_the_estimator_as_scanned():
    family = pb.NormalVariance.from_ding(alpha=3, nu=0.5)
    trace = family.posterior([1.2, -0.4, 2.1, 0.3, -1.5, 0.8]).sample(seed=1)
    for answer, verdict in ((1.099, "pass"), (1.099 * 1.02, "fail"), (2.198, "fail")):
        check = actions.check_actions(trace, [("sigma2", L.Squared(), answer)], 0.001)
        assert check.verdict == verdict
    trace.posterior.attrs["problems"] = "divergences"
    check = actions.check_actions(trace, [("sigma2", L.Squared(), 1.099)], 0.001)
    assert check.verdict == "inconclusive"


def test_the_interval_actions_error_is_its_spread_over_repeated_draws():
    posterior, loss = stats.gamma(6, scale=1 / 7), L.Interval(0.3)
    exact, scores = bayes_action(posterior, loss).action, []
    for seed in range(300):
        draws = posterior.rvs((4, 1000), random_state=seed)
        found = loss.solve(Draws(draws, draws)).action
        scores.append((found - exact) / actions._interval_error(draws, posterior.pdf, exact, 0.3))
    assert np.sqrt(np.mean(np.square(scores))) == pytest.approx(1, abs=4 / np.sqrt(2 * 300))


def test_the_suites_check_fails_an_interval_action_a_quarter_of_an_sd_off():
    trace = pb.NormalMean(sigma=1, mu0=0, sigma0=np.inf).posterior([0.0]).sample(seed=1)
    for centre, verdict in ((0, "pass"), (0.25, "fail")):
        answer = "mu", L.Interval(1), centre, stats.norm(centre).pdf
        assert actions.check_actions(trace, [answer], 0.001).verdict == verdict
