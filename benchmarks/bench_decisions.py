"""Bayes actions beside ArviZ's MCSE, risk curves beside a loop of quad, and every other call."""

import math

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from harness import Row, race, race_for_results
from scipy import integrate, signal, stats

import partialbayes as pb
from partialbayes import decisions, losses

RNG = np.random.default_rng(0)


def chains(draws, *elements, correlation=0.5):
    """Four simulated AR(1) chains of positive values."""
    noise = RNG.normal(0, 0.1, (4, draws, *elements))
    return np.exp(signal.lfilter([1], [1, -correlation], noise, axis=1))


def action_rows():
    draws, vectors = chains(250_000), chains(250_000, 3)
    scalar = [losses.Squared(), losses.WeightedSquared(np.sqrt), losses.ScaleInvariant()]
    scalar += [losses.Absolute(), losses.Pinball(0.9), losses.Linex(1)]
    vector = [losses.SquaredDistance(), losses.AbsoluteDistance(), losses.SupremumDistance()]
    cases = [(loss, draws, "") for loss in scalar]
    cases += [(loss, vectors, "three elements") for loss in vector]
    cases += [(losses.Squared(), chains(250_000, correlation=0.98), "autocorrelation 0.98")]
    for loss, values, note in cases:
        times = race(lambda x=values, f=loss: pb.bayes_action(x, f), lambda x=values: az.mcse(x))
        work = f"`bayes_action`, {type(loss).__name__}, 1,000,000 draws"
        yield Row(work, "`az.mcse` of the mean", *times, 0.5, note)


def quad_curve(rule, theta, density, **options):
    def risk(t):
        def integrand(x):
            return (rule(x) - t) ** 2 * density(x - t)

        return integrate.quad(integrand, t - 9, t + 9, **options)[0]

    return np.array([risk(t) for t in theta])


def risk_rows():
    theta = np.linspace(-5, 5, 200)
    by_hand = "with a hand-written density", lambda z: math.exp(-z * z / 2) / 2.5066282746310002
    by_scipy = "with `stats.norm.pdf`", stats.norm.pdf
    smooth = "a smooth rule", lambda x: x * x * x / (x * x + 1)
    jumping = "a pretest", lambda x: x * (abs(x) > 1.96)
    for (name, rule), (how, density) in [(smooth, by_scipy), (smooth, by_hand), (jumping, by_hand)]:
        cuts = {"points": (-1.96, 1.96)} if name == "a pretest" else {}
        truth = quad_curve(rule, theta, by_hand[1], epsabs=0, epsrel=1e-13, limit=200, **cuts)
        (ours, found), (theirs, looped) = race_for_results(
            lambda rule=rule: decisions.risk(rule, decisions.NormalSample(), theta),
            lambda rule=rule, density=density: quad_curve(rule, theta, density, limit=200),
            repeats=1 if density is by_scipy[1] else 7,
            warm=density is not by_scipy[1],
        )
        errors = [np.abs(curve - truth).max() for curve in (found.curves["risk"].values, looped)]
        note = "greatest errors: ours {:.0e}, the loop's {:.0e}".format(*errors)
        yield Row(f"`risk` of {name}, 200 points", f"`quad` {how}", ours, theirs, 50, note)


def drawn(result):
    figure = result.plot()
    figure.canvas.draw()
    plt.close(figure)


def calls(times):
    """Name each public call, at ``times`` its usual size."""
    draws, vectors, count = chains(10_000 * times), chains(2500 * times, 8), 70 * times
    size, theta = f"{draws.size:,} draws", np.linspace(0.01, 0.99, 200 * times)
    exact = stats.gamma(np.arange(1.0, 1 + 8 * times))
    normal, binomial = decisions.NormalSample(n=10), decisions.BinomialSample(n=30 * times)
    rules = {"mle": binomial.mle, "bayes": binomial.bayes_rule(a=2, b=2)}
    heavy = decisions.Simulation(lambda t, rng, n: t + rng.standard_t(3, (n, 9)), seed=1)
    groups = decisions.BinomialGroups(RNG.binomial(20, RNG.beta(2, 14, count)), trials=20)
    quiet = {"seed": 1, "progress": False}
    return {
        f"`bayes_action`, Absolute, {8 * times} exact marginals": lambda: pb.bayes_action(
            exact, losses.Absolute()
        ),
        f"`bayes_action`, Interval, {size}": lambda: pb.bayes_action(draws, losses.Interval(0.1)),
        f"`bayes_action`, a function, {size}": lambda: pb.bayes_action(
            draws, lambda t, a: a / t - np.log(a / t)
        ),
        f"`bayes_prediction`, {size}": lambda: decisions.bayes_prediction(
            draws, simulate=lambda t, rng: rng.normal(t), seed=1
        ),
        f"`bayes_test`, {size}": lambda: decisions.bayes_test(draws, (0, 1.1)),
        f"`bayes_choice`, {size}": lambda: decisions.bayes_choice(
            draws, losses.Absolute(), [0.5, 1, 2]
        ),
        f"`bayes_ranking`, 8 items, {10_000 * times:,} draws": lambda: decisions.bayes_ranking(
            vectors, "pairs"
        ),
        f"`risk`, binomial, n = {binomial.n}, {len(theta):,} points": lambda: decisions.risk(
            rules, binomial, theta
        ),
        f"`risk` by simulation, {10 * times} points": lambda: decisions.risk(
            {"mean": np.mean, "median": np.median}, heavy, theta[::20]
        ),
        f"`minimax`, a normal mean within {2 * times} standard errors": lambda: decisions.minimax(
            normal, bounds=(-2 * times * normal.se, 2 * times * normal.se)
        ),
        f"`empirical_bayes`, {count} groups": lambda: decisions.empirical_bayes(groups),
        f"`compare_pooling`, {count} groups, compiled": lambda: decisions.compare_pooling(
            groups, **quiet
        ),
        f"`one_sample`, {100 * times:,} values, compiled": lambda: decisions.one_sample(
            draws[0, : 100 * times], sigma=1, sigma0=1, **quiet
        ),
    }


def rows():
    yield from action_rows()
    yield from risk_rows()
    for times in (1, 10):
        for work, call in calls(times).items():
            ((seconds, result),) = race_for_results(
                lambda call=call: (found := call(), found.table)[0], repeats=1
            )
            plot = race(lambda result=result: drawn(result), repeats=1, warm=False)[0]
            yield Row(work, ours=seconds, note=f"with its table; its plot takes {plot:.2g} s")
