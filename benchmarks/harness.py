"""Timing beside a peer. A benchmark module defines ``rows()``, which yields ``Row``s."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """Our cost and a peer's for equal work, in seconds. ``target`` is the least speed-up wanted.

    "At most three times the peer's time" is a target of 1/3.
    """

    work: str
    peer: str = ""
    ours: float = float("nan")
    theirs: float = float("nan")
    target: float | None = None
    note: str = ""

    def markdown(self) -> str:
        if not self.peer:
            return f"| {self.work} | {seconds(self.ours)} | | | | | {self.note} |"
        ratio = self.theirs / self.ours
        target = ""
        if self.target is not None:
            target = f"{self.target:.3g}: {'met' if ratio >= self.target else '**missed**'}"
        shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
        cells = [self.work, seconds(self.ours), self.peer, seconds(self.theirs), shown, target]
        return f"| {' | '.join(cells)} | {self.note} |"


HEADER = "| Work | Ours | Peer | Peer's | Speed-up | Target | Note |\n" + "|---" * 7 + "|"


def seconds(value: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value / 1e-6:.3g} µs"


def race(*contestants: Callable[[], object], repeats: int = 5, warm: bool = True) -> list[float]:
    """Return each one's median seconds over interleaved runs, after an untimed one if ``warm``."""
    return [time for time, _ in race_for_results(*contestants, repeats=repeats, warm=warm)]


def race_for_results(
    *contestants: Callable[[], object], repeats: int = 5, warm: bool = True
) -> list[tuple[float, object]]:
    """As ``race``, with each contestant's last result, to count effective samples or accuracy."""
    results = [contestant() if warm else None for contestant in contestants]
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(repeats):
        for index, contestant in enumerate(contestants):
            start = time.perf_counter()
            results[index] = contestant()
            times[index].append(time.perf_counter() - start)
    return [(statistics.median(t), result) for t, result in zip(times, results, strict=True)]


def process(*arguments: str, env: dict[str, str] | None = None) -> Callable[[], str]:
    """A contestant that runs Python with ``arguments`` as a whole process."""
    return lambda: (
        subprocess.run(
            [sys.executable, *arguments], check=True, capture_output=True, text=True, env=env
        ).stdout
    )
