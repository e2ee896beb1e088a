"""Minimax rules under squared loss, as Bayes rules against a least favourable prior.

The Bayes risk is concave in the prior, with the risk function as its gradient and a Gram matrix
as minus its Hessian. So each Newton step over priors is a non-negative least-squares problem,
which SciPy solves. The answer carries its own proof: no rule's worst risk is below the prior's
Bayes risk, and the rule found attains its own worst risk.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import nnls

from partialbayes.core.inputs import Array

_MAX_STEPS = 200
_RIDGE = 1e-9  # neighbouring grid points are nearly collinear
_MAX_LOSS = 0.8  # the quadratic model fails once a sample point loses most of its probability
_TINY = 1e-300


@dataclass(frozen=True)
class LeastFavourable:
    """A prior on the grid, its Bayes rule at the sample points, and bounds on the minimax value.

    ``risk`` is the rule's (risk + offset) / scale on the grid and ``upper`` its maximum. ``lower``
    holds for any parameter set that contains the grid; ``upper`` only for the grid itself.
    """

    prior: Array
    rule: Array
    risk: Array
    lower: float
    upper: float


def least_favourable(
    probability: Array,
    theta: Array,
    *,
    scale: Any = 1.0,
    offset: Any = 0.0,
    start: Array | None = None,
    tolerance: float = 1e-6,
) -> LeastFavourable:
    """Find the rule that minimises the greatest (risk + offset) / scale over a grid.

    Parameters
    ----------
    probability : array (grid, sample)
        The chance of each sample point: the likelihood times any quadrature weight.
    theta : array (grid,) or (grid, sample)
        What is estimated, at each grid point.
    scale, offset : number or array (grid,)
        ``scale`` is positive, and ``offset`` not negative.
    start : array (grid,), optional
        A first guess of the prior, in any units. Uniform by default.
    tolerance : float
        Stop once ``upper - lower`` is this fraction of ``upper``. If rounding prevents that, the
        tightest answer found is returned: its bounds still hold.
    """
    size = len(probability)
    theta = theta.reshape(size, -1)
    scale, offset = np.broadcast_to(scale, size), np.broadcast_to(offset, size)
    moment = probability * theta

    def judge(prior: Array) -> LeastFavourable:
        prior = prior / prior.sum()
        rule = prior @ moment / np.maximum(prior @ probability, _TINY)
        risk = (np.einsum("ij,ij->i", probability, (rule - theta) ** 2) + offset) / scale
        lower = np.average(risk, weights=prior * scale)
        return LeastFavourable(prior, rule, risk, float(lower), float(risk.max()))

    best = current = judge(np.ones(size) if start is None else start)
    for _ in range(_MAX_STEPS):
        if best.upper - best.lower <= tolerance * best.upper:
            break
        marginal = np.maximum(current.prior @ probability, _TINY)
        step = _newton_step(current, probability * (theta - current.rule), marginal, scale)
        length = _MAX_LOSS / max(_MAX_LOSS, np.max(-(step @ probability) / marginal))
        while (trial := judge(current.prior + length * step)).lower < current.lower * (1 - 1e-14):
            length /= 2
            if length < 1e-6:
                return best
        current = trial
        best = min(best, current, key=lambda found: found.upper - found.lower)
    return best


def _newton_step(current: LeastFavourable, pull: Array, marginal: Array, scale: Array) -> Array:
    """Maximise the quadratic model of the Bayes risk, less a penalty that fixes the total mass."""
    mass = np.sqrt(current.lower / (current.prior @ scale)) * scale
    gram = np.vstack([(pull / np.sqrt(marginal)).T, mass])
    norms = np.linalg.norm(gram, axis=0)
    gram /= norms
    now = current.prior * norms
    gradient = (current.risk - current.lower) * scale / norms
    ridge = np.sqrt(_RIDGE)
    matrix = np.vstack([gram, ridge * np.eye(len(now))])
    wanted = np.concatenate([gram @ now, ridge * now + gradient / (2 * ridge)])
    return nnls(matrix, wanted, maxiter=50 * len(now))[0] / norms - current.prior
