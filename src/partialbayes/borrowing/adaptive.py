"""Armstrong, Kline and Sun's adaptive rule, solved for any correlation and for every t.

An oracle told that |delta| <= B has risk 1 - rho^2 + rho^2 r(B), where r is the minimax risk of a
bounded normal mean. The rule minimises the worst ratio of its own risk to the oracle's.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import softmax

from partialbayes.borrowing.integrals import Shrinker
from partialbayes.borrowing.interpolation import read_between
from partialbayes.core.inputs import Array, as_array, as_number
from partialbayes.core.least_favourable import LeastFavourable, least_favourable

_BOUNDS = np.r_[np.arange(0.15, 1.06, 0.15), np.arange(1.1, 2.25, 0.1), np.geomspace(2.4, 16, 13)]
_SMALLEST_RHO = 0.01  # below it the rule changes by less than 1e-4, and the problem is flat
_SPACING = 0.25  # of t: the trapezoid rule converges geometrically on these integrands
_ATOMS, _CLOSER = 110, 8

# The rule is tabulated evenly in t / (t + _MIDDLE), so the last entry is its limit at infinity.
_MIDDLE, _CELLS = 6.0, 2048
_FRACTION = np.minimum(np.linspace(0, 1, _CELLS + 1), 1 - 1e-12)
_T = _MIDDLE * _FRACTION / (1 - _FRACTION)


@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveRule:
    """The adaptive rule at one correlation. Calling it gives g(t).

    No rule has a worst regret below ``lower_bound``, so the gap up to ``worst_regret`` bounds
    what the numerical solution gives away.
    """

    rho: float
    lower_bound: float
    tabulated: Array

    def __call__(self, t: Any) -> Array:
        t = as_array("t", t)
        return t - self.shrinker.pull(t)

    def regret(self, delta: Any) -> Array:
        """Return the rule's risk at ``delta`` over that of an oracle told the bound |delta|."""
        delta, share = as_array("delta", delta), self.rho**2
        oracle = bounded_mean_risk(np.abs(delta))
        return (1 - share + share * self.shrinker.error(delta)) / (1 - share + share * oracle)

    @cached_property
    def worst_regret(self) -> float:
        """The greatest regret, over every delta."""
        return float(self.regret(_T[::8]).max())

    @cached_property
    def shrinker(self) -> Shrinker:
        return tabulated_shrinker(self.tabulated[None], 0)

    def __repr__(self) -> str:
        return (
            f"The adaptive rule at |rho| = {self.rho:.4g} has worst regret "
            f"{self.worst_regret:.4f}; no rule's is below {self.lower_bound:.4f}."
        )


def adaptive_rule(rho: float) -> AdaptiveRule:
    """Solve the adaptive rule for estimates of alpha and beta with correlation ``rho``."""
    return _solve(abs(as_number("rho", rho, above=-1, below=1)))


def tabulated_shrinker(tables: Array, position: Any) -> Shrinker:
    """Read the rule at ``position`` among ``tables``, of shape (correlation, pull or slope, t)."""

    def read(part: int, t: Array) -> Array:
        column = _CELLS - _CELLS * _MIDDLE / (np.abs(t) + _MIDDLE)
        return read_between(tables[:, part], position, column)

    return Shrinker(lambda t: np.sign(t) * read(0, t), lambda t: read(1, t), knot=2.0)


def bounded_mean_risk(bound: Array) -> Array:
    """Return the minimax risk of a unit normal mean known to lie within +-``bound``."""
    ratio, margin = _oracle()
    near = np.minimum(bound, _BOUNDS[-1])
    solved = ratio(near) * near**2 / (1 + near**2)
    return np.where(bound > near, 1 - (np.pi / (bound + margin)) ** 2, solved)


@cache
def _oracle() -> tuple[CubicSpline, float]:
    """Return r(B) over the best linear rule's risk, and the c of its tail 1 - pi^2 / (B + c)^2."""
    risks = np.empty_like(_BOUNDS)
    for index, bound in enumerate(_BOUNDS):
        delta = np.linspace(0, bound, int(min(bound / 0.15, 50)) + 2)
        start = np.cos(np.pi / 2 * delta / (bound + 3)) ** 2  # the limit for large bounds
        risks[index] = _solve_folded(delta, start, 1.0, 0.0, 3e-5).lower
    ratios = np.r_[1, risks * (1 + _BOUNDS**-2)]
    spline = CubicSpline(np.r_[0, _BOUNDS], ratios, bc_type=("clamped", "not-a-knot"))
    return spline, np.pi / np.sqrt(1 - risks[-1]) - _BOUNDS[-1]


def _solve_folded(
    delta: Array, start: Array, scale: Any, offset: float, tolerance: float
) -> LeastFavourable:
    """Solve over symmetric priors, given |delta| and |t|; the sign's doubt is a fixed cost."""
    t = np.arange(_SPACING / 2, delta.max() + 7, _SPACING)
    size = delta[:, None]
    folded = np.exp(-0.5 * (t - size) ** 2) + np.exp(-0.5 * (t + size) ** 2)
    probability = folded * _SPACING / np.sqrt(2 * np.pi)
    mean = size * np.tanh(size * t)
    doubt = np.vecdot(probability, size**2 - mean**2)
    return least_favourable(
        probability, mean, scale=scale, offset=offset + doubt, start=start, tolerance=tolerance
    )


@lru_cache(maxsize=512)
def _solve(rho: float) -> AdaptiveRule:
    share = max(rho, _SMALLEST_RHO) ** 2
    floor = (1 - share) / share
    # The prior's tail falls off like exp(-decay * delta). This rough rate only sizes the grid.
    information = -np.log1p(-share)
    decay = np.sqrt(0.45 + information**2 / (information + 2.5))

    def solve(delta: Array, start: Array, tolerance: float) -> LeastFavourable:
        scale = floor + bounded_mean_risk(delta)
        return _solve_folded(delta, start, scale, floor, tolerance * share)

    delta, step = np.linspace(0, 18 + 6 / decay, _ATOMS, retstep=True)
    rough = solve(delta, np.exp(-decay * delta), 1e-3)
    # The rule is sensitive to where the first few atoms lie, so look closely around each.
    around = np.flatnonzero(rough.prior > 0.05 * np.exp(-decay * delta) * rough.prior[0])[1:6]
    cells = np.unique(np.r_[around - 1, around])
    extra = step * (cells[:, None] + np.arange(1, _CLOSER) / _CLOSER).ravel()
    delta = np.r_[delta, extra]
    found = solve(delta, np.r_[rough.prior, np.zeros_like(extra)], 1e-6)

    # Before the grid's end is felt, hand over to the rule that keeps the regret constant; slowly,
    # because the Bayes rule ripples between the prior's atoms.
    first, last = 7 + 2 / decay, 17.0
    pull = _equalising_pull(found.lower, floor)
    t = _T[last > _T]
    tail = np.sin(np.pi / 2 * np.maximum(t - first, 0) / (last - first)) ** 2
    pull[: len(t)] = tail * pull[: len(t)] + (1 - tail) * _bayes_pull(t, delta, found.prior)
    slope = 1 - np.gradient(np.r_[-pull[1], pull], np.r_[-_T[1], _T])[1:]
    lower_bound = 1 + (found.lower - 1) * rho**2 / share
    return AdaptiveRule(rho, lower_bound, np.stack([pull, slope]))


def _bayes_pull(t: Array, delta: Array, prior: Array) -> Array:
    """Return t less the posterior mean, under the symmetric prior with these masses on |delta|."""
    atoms = np.r_[-delta[prior > 0], delta[prior > 0]]
    log_mass = np.tile(np.log(prior[prior > 0]), 2)
    return t - softmax(log_mass - 0.5 * (t[:, None] - atoms) ** 2, axis=1) @ atoms


def _equalising_pull(regret: float, floor: float) -> Array:
    """Solve 1 + pull^2 - 2 pull' = the error that ``regret`` allows, for a slowly varying pull."""
    t = np.maximum(_T, 5)

    def allowed(delta: Array) -> Array:
        return (regret - 1) * floor + regret * bounded_mean_risk(delta) - 1

    pull = np.sqrt(allowed(t))
    return np.sqrt(allowed(t) + 2 * (np.sqrt(allowed(t + 1)) - pull))
