"""How often ``compare`` fails right draws, and how often it catches wrong ones.

python benchmarks/error_rates.py [--runs 2000] [ar] [nuts]

Every run has its own seed. Faults are planted in the first fifth of the runs, up to 200.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
from scipy.signal import lfilter

import partialbayes as pb
from partialbayes import datasets
from partialbayes.core.diagnostics import SamplingWarning
from partialbayes.core.traces import DEFAULT_DRAWS

SUITE_BUDGET = 1e-4  # about one case's share of the suite's false alarms
PAIRS = np.column_stack([datasets.sleep["drug1"], datasets.sleep["drug2"]])
MENG = pb.BivariateNormal(rho=0.8, tau=0.5, zeta=1, sd_x=1.8, sd_z=2)
MIDGE = pb.NormalGamma(mu0=1.9, kappa0=1, shape=0.5, rate=0.005), datasets.midge["length"]
NUTS_CASES = {
    "Meng's full setup": (MENG, PAIRS, {}),
    "Normal-Gamma, no variance": (pb.NormalGamma(mu0=0, kappa0=1, shape=0.5, rate=1), [1.3], {}),
    "Normal-Gamma, midges": (*MIDGE, {}),
    "0 successes in 1,000": (pb.BetaBinomial(a=0.5, b=0.5), 0, {"trials": 1000}),
}


def autoregressive(seed, coefficient, draws):
    """Stationary AR(1) chains whose distribution is exactly the posterior of Meng's full setup."""
    noise = np.random.default_rng(seed).normal(size=(4, draws, 2))
    noise[:, 1:] *= np.sqrt(1 - coefficient**2)
    exact = MENG.posterior(PAIRS)
    values = lfilter([1], [1, -coefficient], noise, axis=1) @ np.linalg.cholesky(exact.cov).T
    return {name: values[..., i] + exact[name].mean() for i, name in enumerate(("alpha", "beta"))}


def pair_faults(draws, seed):
    """Yield each fault's name, with the draws and the exact answer that show it."""
    exact, beta = MENG.posterior(PAIRS), np.asarray(draws["beta"])
    mean, sd = exact["beta"].mean(), exact["beta"].std()
    for name, wrong in {
        "sd 5% too small": mean + 0.95 * (beta - mean),
        "mean off by 0.05 sd": beta + 0.05 * sd,
        "one of the pair shuffled": np.random.default_rng(seed).permuted(beta, axis=1),
    }.items():
        yield name, {"alpha": np.asarray(draws["alpha"]), "beta": wrong}, exact
        # Without the joint, whose narrow conditional would make the fault easier to see.
        if "shuffled" not in name:
            yield f"{name}, marginal alone", {"beta": wrong}, {"beta": exact["beta"]}
    yield "data used twice", draws, exact.update(PAIRS)


def rate_for_scale(draws, _):
    family, data = MIDGE
    wrong = pb.NormalGamma(mu0=family.mu0, kappa0=1, shape=family.shape, rate=1 / family.rate)
    yield "rate taken for scale", draws, wrong.posterior(data)


def measure(name, sample, exact, runs, faults=None):
    """Print the verdicts on right draws, and then the share of each fault that failed."""
    right, caught, planted = Counter(), Counter(), min(runs // 5, 200) if faults else 0
    for seed in range(runs):
        draws = sample(seed)
        right[verdict := pb.compare(draws, exact).verdict] += 1
        if verdict == "fail":  # a smaller budget can fail only what the default fails
            right["strict"] += pb.compare(draws, exact, false_alarm=SUITE_BUDGET).verdict == "fail"
        if seed < planted:
            for fault, wrong, answer in faults(getattr(draws, "posterior", draws), seed):
                caught[fault] += pb.compare(wrong, answer).verdict == "fail"
    shares = [f"{right[key] / runs:.2%}" for key in ("pass", "inconclusive", "fail", "strict")]
    print(f"| {name} | {runs:,} | {' | '.join(shares)} |", flush=True)
    return [
        f"| {name} | {fault} | {planted:,} | {n / planted:.1%} |" for fault, n in caught.items()
    ]


def autoregressive_rates(runs):
    for draws in (1000, DEFAULT_DRAWS):
        for coefficient in (-0.5, 0, 0.9):
            yield from measure(
                f"AR(1) {coefficient}, 4 x {draws:,}",
                lambda seed, c=coefficient, n=draws: autoregressive(seed, c, n),
                MENG.posterior(PAIRS),
                runs,
                pair_faults if draws == DEFAULT_DRAWS else None,
            )


def nuts_rates(runs):
    """The cases share the runs."""
    faults = {"Meng's full setup": pair_faults, "Normal-Gamma, midges": rate_for_scale}
    for name, (family, data, design) in NUTS_CASES.items():
        yield from measure(
            f"NUTS: {name}",
            lambda seed, f=family, y=data, d=design: f.sample(y, seed=seed, progress=False, **d),
            family.posterior(data, **design),
            runs // len(NUTS_CASES),
            faults.get(name),
        )


def main():
    sources = {"ar": autoregressive_rates, "nuts": nuts_rates}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("sources", nargs="*", choices=list(sources))
    args = parser.parse_args()
    warnings.simplefilter("ignore", SamplingWarning)
    print(f"| Right draws | Runs | Pass | Inconclusive | Fail | Fail at {SUITE_BUDGET:.2%} |")
    print("|---" * 6 + "|")
    power = [row for name in args.sources or sources for row in sources[name](args.runs)]
    print("\n| Draws | Fault | Runs | Failed |", "|---" * 4 + "|", *power, sep="\n")


if __name__ == "__main__":
    main()
