"""Borrowing: a million rows beside bare NumPy, one table, the adaptive rule and the command."""

import io
import itertools
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import Row, process, race
from scipy import stats

import partialbayes as pb
from partialbayes import borrowing

EXAMPLES = Path(__file__).parent.parent / "examples"
TAU, ZETA = 0.5, 1.0
CLOSED_FORM = [rule for rule in borrowing.RULES if rule != "adaptive"]
RNG = np.random.default_rng(1)


def scan(size):
    alpha, beta = RNG.normal(size=(2, size))
    alpha_se, beta_se = RNG.uniform(0.5, 2, size=(2, size))
    rho = RNG.uniform(-0.9, 0.9, size)
    return {"alpha": alpha, "alpha_se": alpha_se, "beta": beta, "beta_se": beta_se, "rho": rho}


def bare_partial(alpha, alpha_se, beta, beta_se, rho):
    keep = alpha_se**2 / (alpha_se**2 + TAU**2)
    return beta - rho * beta_se / alpha_se * keep * alpha, beta_se * np.sqrt(1 - rho**2 * keep)


def bare_all(alpha, alpha_se, beta, beta_se, rho):
    """The closed forms with their shared parts computed once, and no checks."""
    t, share, slope = alpha / alpha_se, rho**2, rho * beta_se
    square, variance = t**2, beta_se**2
    least = variance * (1 - share)
    shrunk, se = bare_partial(alpha, alpha_se, beta, beta_se, rho)
    sequential, full = ZETA**2 / (ZETA**2 + least), ZETA**2 / (ZETA**2 + se**2)
    found = [
        (beta, beta_se),
        (beta - slope * t, np.sqrt(least)),
        (shrunk, se),
        (sequential * shrunk, np.sqrt(sequential * (least + sequential * (se**2 - least)))),
        (full * shrunk, np.sqrt(full) * se),
    ]

    def add(keep, derivative):
        found.append((beta - slope * t * keep, np.sqrt(least + (slope * derivative) ** 2)))

    for x in (square, share * square):
        keep = 1 / (1 + x)
        add(keep, 1 + keep - 2 * keep**2)
    keep = 1 / np.maximum(square, 1)
    add(keep, (square > 1) * (1 + keep))
    add(square <= 1.959964**2, square > 1.959964**2)
    return found


def quick(estimates, rules):
    result = pb.borrow(estimates, TAU, zeta=ZETA, rules=rules)
    return result.estimate, result.se


def peak(work):
    tracemalloc.start()
    work()
    size = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"peak {size / 1e6:.0f} MB"


def alone(work, call, note="", repeats=3):
    return Row(work, ours=race(call, repeats=repeats)[0], note=note)


def million_rows():
    columns = scan(10**6)
    build = lambda: pb.Estimates.from_standard_errors(**columns)  # noqa: E731
    cov = build().cov

    def bare_from_cov():
        alpha_se, beta_se = np.sqrt(cov[:, 0, 0]), np.sqrt(cov[:, 1, 1])
        rho = cov[:, 0, 1] / (alpha_se * beta_se)
        return bare_partial(columns["alpha"], alpha_se, columns["beta"], beta_se, rho)

    for work, ours, theirs in (
        (
            "nine closed-form rules",
            lambda: quick(build(), CLOSED_FORM),
            lambda: bare_all(**columns),
        ),
        ("`partial` alone", lambda: quick(build(), "partial"), lambda: bare_partial(**columns)),
        (
            "`partial` from covariance matrices",
            lambda: quick(pb.Estimates(columns["alpha"], columns["beta"], cov), "partial"),
            bare_from_cov,
        ),
    ):
        note = f"input checks included; {peak(ours)}"
        yield Row(f"A million estimates and se, {work}", "NumPy", *race(ours, theirs), 1 / 3, note)
    table = lambda: pb.borrow(build(), TAU, zeta=ZETA).table  # noqa: E731
    yield alone("A million rows, whole table, ten rules", table, f"warm; {peak(table)}", 1)


def one_table():
    fresh = (0.5 + 0.001 * step for step in itertools.count())
    solve = process(
        "-c",
        "import time; from partialbayes.borrowing import adaptive_rule;"
        "start = time.perf_counter(); adaptive_rule(0.8); print(time.perf_counter() - start)",
    )
    yield Row("`adaptive`, a new correlation", "the limit", float(solve()), 1.0, 1, "cold process")

    def known(rho):
        return pb.borrow(pb.Estimates(0.45, 1.2, [[1, rho], [rho, 1]]), TAU, zeta=ZETA).table

    def pairs(z):
        return pb.borrow(pb.Estimates.from_pairs(pb.datasets.sleep["drug1"], z), TAU).table

    z = pb.datasets.sleep["drug2"]
    for work, call in (("known", lambda: known(0.8)), ("estimated", lambda: pairs(z))):
        (ours,) = race(call)
        yield Row(f"One table, {work} covariance", "the limit", ours, 0.05, 1, "rho solved")
    yield alone("One table, known covariance", lambda: known(next(fresh)), "a new rho each time")
    yield alone("One table, estimated covariance", lambda: pairs(z + next(fresh) * z**2), "new rho")


def commands():
    sleep = str(EXAMPLES / "sleep.csv")
    used = "import pandas, pyarrow, scipy.interpolate, scipy.optimize, scipy.special"
    for arguments, imports in (
        (["--help"], "import argparse, ast, json, lazy_loader, shutil, typing"),
        (["borrow", "pairs", sleep, "--x", "drug1", "--z", "drug2", "--tau", "0.5"], used),
    ):
        loaded = process(
            "-c",
            "import atexit, sys; from partialbayes.cli import main;"
            "atexit.register(lambda: print({'pymc', 'jax', 'matplotlib'} & set(sys.modules)));"
            f"main({arguments})",
        )()
        assert loaded.endswith("set()\n"), loaded
        times = race(process("-m", "partialbayes", *arguments), process("-c", imports), warm=False)
        name = " ".join(arguments[:2])
        yield Row(f"`partialbayes {name}`", "its imports", *times, 1 / 1.5, "no PyMC or JAX")
    with tempfile.TemporaryDirectory() as folder:
        for size in (10**4, 10**5):
            path = f"{folder}/{size}.csv"
            data = pd.DataFrame(scan(size))
            data.to_csv(path, index=False)
            flags = [part for name in data for part in (f"--{name.replace('_', '-')}", name)]
            for source in (
                ["many", path, *flags],
                ["regression", path, "--y", "beta", "--target", "alpha", "--nuisance", "rho"],
            ):
                call = process("-m", "partialbayes", "borrow", *source, "--tau", "0.5")
                (ours,) = race(call, repeats=1, warm=False)
                yield Row(f"`borrow {source[0]}`, {size:,} rows", ours=ours, note="whole process")


def draw(result):
    figure = result.plot()
    figure.savefig(io.BytesIO())
    plt.close(figure)


def everything_else():
    fixed = ["partial", "empirical", "pretest", "adaptive"]
    for size in (1000, 10_000):
        alpha, tau = np.linspace(-2, 2, size), np.geomspace(0.01, 10, size // 10)
        draws, x = RNG.standard_t(3, 40 * size), RNG.normal(size=(100 * size, 2))
        counts = RNG.integers(20, 200, (2, 100 * size, 2, 2))
        many = pb.borrow(pb.Estimates.from_standard_errors(**scan(100 * size)), TAU)
        for work, call, arguments, keywords in (
            (f"`risk`, {size:,} alphas", borrowing.risk, [], {"alpha": alpha, "tau": TAU}),
            (f"`benefit`, {len(tau):,} taus", borrowing.benefit, [], {"tau": tau}),
            (
                f"`partially_bayes_risk`, {len(draws):,} draws",
                borrowing.partially_bayes_risk,
                [draws],
                {"tau": TAU},
            ),
        ):
            bound = partial(call, fixed, *arguments, n=10, rho=0.8, **keywords)
            yield alone(work, bound, "four rules")
        yield alone(f"`from_pairs`, {len(x):,} pairs", partial(pb.Estimates.from_pairs, *x.T))
        tables = partial(pb.Estimates.from_case_control, *counts)
        yield alone(f"`from_case_control`, {len(x):,} tables", tables)
        yield alone(f"`Borrowing.plot`, {len(x):,} rows", partial(draw, many), repeats=1)
    exact = partial(borrowing.partially_bayes_risk, fixed, stats.t(3), rho=0.8, tau=TAU)
    yield alone("`partially_bayes_risk`, a t prior", exact, "four rules")
    yield alone("`safe_priors`", partial(borrowing.safe_priors, 0.8))
    yield alone("`SafePriors.plot`", partial(draw, borrowing.safe_priors(0.8)), repeats=1)
    one = pb.borrow(pb.Estimates.from_two(**pb.datasets.hospital.columns), 100)
    yield alone("`Borrowing.plot`, one row", partial(draw, one), repeats=1)


def rows():
    for part in (million_rows, one_table, commands, everything_else):
        yield from part()
