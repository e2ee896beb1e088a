"""How often the whole suite passes: ``python benchmarks/suite_alarms.py [SEEDS]``."""

import sys
from collections import Counter

import partialbayes as pb

if __name__ == "__main__":
    verdicts = Counter()
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 100):
        result = pb.suite.run(seed=seed, progress=False)
        verdicts[result.verdict] += 1
        if result.verdict != "pass":
            print(f"seed {seed}: {result.notes()[0]}", flush=True)
    print(dict(verdicts))
