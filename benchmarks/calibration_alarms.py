"""How often ``calibrate`` fails a right model, and whether its memory grows.

    python benchmarks/calibration_alarms.py [REPLICATES]

Separate runs would need a million fits to see a rate of 0.5%. So one long run is stored, and runs
of 1,000 are drawn from its ranks with replacement and given the same verdict. That errs a little
on the high side, since the pool's own noise is added to every run's.
"""

import resource
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pandas as pd
from bench_studies import normal_model

import partialbayes as pb
from partialbayes.studies.uniformity import Tally

SIZE, RESAMPLES = 1000, 10_000


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def stored_run(replicates, store):
    found = pb.calibrate(normal_model(), replicates=replicates, seed=1, store=store)
    print(f"{found.headline()}; {found.counts}; peak memory {peak_megabytes():.0f} MB", flush=True)
    return found


def fails(found, ranks):
    tally = Tally(ranks.shape[1], found.tally.level)
    tally.add(ranks)
    return replace(found, tally=tally).verdict == "fail"


def main(replicates=100_000):
    with tempfile.TemporaryDirectory() as short, tempfile.TemporaryDirectory() as long:
        stored_run(SIZE, short)
        found = stored_run(replicates, long)
        pool = pd.read_parquet(long).query("status == 'ok'").filter(like="rank:").to_numpy()
    print(found.table)
    separate = [fails(found, ranks) for ranks in np.array_split(pool, replicates // SIZE)]
    print(f"{sum(separate)} of {len(separate)} separate runs of {SIZE:,} failed")
    rng = np.random.default_rng(1)
    rate = np.mean([fails(found, rng.choice(pool, SIZE)) for _ in range(RESAMPLES)])
    error = np.sqrt(rate * (1 - rate) / RESAMPLES)
    print(f"{rate:.2%} (MCSE {error:.2%}) of {RESAMPLES:,} resampled runs failed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
