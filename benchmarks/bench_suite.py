"""Whole processes: the suite beside a plain PyMC script, and the commands that sample."""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import Row, process, race

ROOT = Path(__file__).parent.parent
SCRIPT = str(ROOT / "benchmarks" / "plain_suite.py")
SCRIPTED = (
    "meng-full meng-partial normal-mean normal-variance normal-gamma beta-binomial "
    "beta-binomial-informed gamma-poisson dirichlet-multinomial heteroscedastic-anova "
    "hierarchical-normal complete-pooling"
)


def command(line, env=None):
    return process("-m", "partialbayes", *line.split(), "--seed", "1", env=env)


def rows():
    with tempfile.TemporaryDirectory() as folder:

        def caches(name):
            path = f"{folder}/{name}"
            return os.environ | {
                "PARTIALBAYES_CACHE": path,
                "PYTENSOR_FLAGS": f"base_compiledir={path}",
            }

        ours = [
            command(f"run --no-report --cases {SCRIPTED}", caches("some")),
            command("run --no-report", caches("all")),
        ]
        peers = {name: process(SCRIPT, name, env=caches(name)) for name in ("nutpie", "pymc")}
        cold = race(*ours, *peers.values(), repeats=1, warm=False)
        trial = race(*peers.values(), repeats=1, warm=False)
        fastest_cold, fastest_warm = (min(zip(t, peers, strict=True)) for t in (cold[2:], trial))
        *warm, peer = race(*ours, peers[fastest_warm[1]], repeats=3, warm=False)
        works = ("`run --no-report`, the script's 12 cases", "`run --no-report`, every case")
        for work, own_warm, own_cold in zip(works, warm, cold[:2], strict=True):
            script = "`pm.sample` ({}) and `az.summary`, 12 cases"
            yield Row(work, script.format(fastest_warm[1]), own_warm, peer, 2, "warm")
            yield Row(
                work, script.format(fastest_cold[1]), own_cold, fastest_cold[0], 1, "cold; one run"
            )

        lines = {"`run`, with its report": "run"}
        for size in (100_000, 1_000_000):
            values = np.random.default_rng(size).normal(size=size)
            np.savetxt(f"{folder}/{size}.csv", values, "%.6f", header="y", comments="")
            lines[f"`fit normal-gamma`, {size:,} rows, with its report"] = (
                f"fit normal-gamma {folder}/{size}.csv --column y "
                "--mu0 0 --kappa0 1 --shape 2 --rate 2"
            )
        for draws in (10_000, 100_000):
            lines[f"`sample models/meng_full.py`, 4 x {draws:,}, with its files"] = (
                f"sample {ROOT}/models/meng_full.py --draws {draws}"
            )
        for work, line in lines.items():
            (seconds,) = race(command(f"{line} --out {folder}/out", caches("all")), repeats=1)
            yield Row(work, ours=seconds, note="warm; whole process")
