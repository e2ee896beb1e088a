"""How estimating the covariance changes an interval's coverage.

The whole procedure is repeated at evenly spread quasi-random points of the sampling distribution,
with the covariance estimated and with it known. The difference is good to about 0.002.
"""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import gammaincinv, ndtr, ndtri

from partialbayes.borrowing.integrals import FAR
from partialbayes.borrowing.interpolation import LARGEST_RHO, Correlations
from partialbayes.borrowing.rules import WITH_ZETA, Problem
from partialbayes.core.inputs import Array

MOST_NUISANCES = 10
_POINTS = 4096
_COARSE = 0.5  # between solved correlations: enough for the third decimal of a coverage
_PRIMES = [p for p in range(2, 450) if all(p % q for q in range(2, math.isqrt(p) + 1))]


class Replicates:
    """Repetitions of one row's study, in standard errors, with alpha = beta = 0 the truth."""

    def __init__(self, problem: Problem) -> None:
        estimates, prior = problem.estimates, problem.prior
        # Turn every correlation positive, so that no column's sign moves the last digits.
        sign = np.where(estimates.rho < 0, -1.0, 1.0)
        turn = np.outer(sign, sign)
        within = None if estimates.within is None else estimates.within * turn
        self._size = estimates.nuisances
        self._problem = replace(
            problem,
            estimates=estimates.unchecked(rho=estimates.rho * sign, within=within),
            prior=replace(prior, within=prior.within * turn),
        )

    def change_at_worst(self, rule: str, delta: Array) -> float:
        """Return the change in the least coverage over ``delta``, whose first was the worst."""
        estimated = self._coverage(self._estimated, rule, -delta[:, None]).min()
        return float(estimated - self._coverage(self._known, rule, -delta[0]))

    def change_over_prior(self, rule: str) -> float:
        """Return the change in the coverage averaged over the priors."""
        estimates, prior = self._problem.estimates, self._problem.prior
        if np.isinf(estimates.df):
            return 0.0
        if prior.tau is None or self._size > MOST_NUISANCES:
            return math.nan
        values, vectors = np.linalg.eigh(prior.within)
        normal = self._points[1] @ (vectors * np.sqrt(np.maximum(values, 0))).T
        alpha0 = (normal * np.minimum(prior.tau / estimates.alpha_se, FAR)).squeeze()
        estimated, known = (self._coverage(p, rule, alpha0) for p in (self._estimated, self._known))
        return float(estimated - known)

    def _coverage(self, problem: Problem, rule: str, alpha0: Array) -> Array:
        """Beta's own error, and its prior's, are normal and enter linearly: no points are spent."""
        answer = replace(problem, prior=replace(problem.prior, alpha0=alpha0)).answer(rule)
        sd = answer.beta_weight * self._root[-1, -1]
        if rule in WITH_ZETA and problem.prior.zeta is not None:
            sd = np.hypot(sd, (1 - answer.beta_weight) * np.minimum(problem.prior.zeta, 1e100))
        error, half_width = answer.estimate, answer.half_width
        sd = np.maximum(sd, 1e-300)
        return np.mean(ndtr((half_width - error) / sd) - ndtr((-half_width - error) / sd), axis=-1)

    @cached_property
    def _points(self) -> tuple[Array, Array, Array]:
        estimates = self._problem.estimates
        return _points(self._size, estimates.df, estimates.wishart)

    @cached_property
    def _root(self) -> Array:
        estimates = self._problem.estimates
        ones = {"alpha_se": np.ones_like(estimates.alpha_se), "beta_se": np.ones(())}
        return np.linalg.cholesky(estimates.unchecked(**ones).cov)

    @cached_property
    def _known(self) -> Problem:
        estimates, prior = self._problem.estimates, self._problem.prior
        errors = self._points[0] @ self._root[:, :-1].T
        known = estimates.unchecked(
            alpha=errors[:, :-1].squeeze(),
            beta=errors[:, -1],
            alpha_se=np.ones_like(estimates.alpha_se),
            beta_se=np.ones(()),
            df=math.inf,
            wishart=False,
        )
        standard = replace(
            prior,
            tau=None if prior.tau is None else prior.tau / estimates.alpha_se,
            beta0=np.zeros(()),
            zeta=None if prior.zeta is None else prior.zeta / estimates.beta_se,
        )
        return replace(self._problem, estimates=known, prior=standard)

    @cached_property
    def _estimated(self) -> Problem:
        given, root = self._problem.estimates, self._root @ self._points[2]
        se = np.sqrt(np.vecdot(root, root))
        root /= se[..., None]
        rho = np.matvec(root[:, :-1], root[:, -1]).squeeze().clip(-LARGEST_RHO, LARGEST_RHO)
        estimates = self._known.estimates.unchecked(
            alpha_se=se[:, :-1].squeeze(),
            beta_se=se[:, -1],
            rho=rho if given.wishart else given.rho,
            within=None if given.within is None else root[:, :-1] @ root[:, :-1].mT,
            df=given.df,
            wishart=given.wishart,
        )
        if not given.wishart:
            return replace(self._known, estimates=estimates)
        least, most = np.quantile(np.abs(rho), [0.01, 0.97])
        usual = Correlations.spanning(least, most, _COARSE)
        return replace(self._known, estimates=estimates, correlations=usual)


@lru_cache(maxsize=8)
def _points(size: int, df: float, wishart: bool) -> tuple[Array, Array, Array]:
    """Return normal points for alpha's estimate and prior, and roots of estimated identities."""
    count = 2 * size + (size + 1) * (size + 2) // 2
    steps = np.r_[1 / _POINTS, np.sqrt(_PRIMES[: count - 1])]  # Richtmyer's sequence
    uniform = (np.arange(0.5, _POINTS)[:, None] * steps) % 1
    noise, diagonal, prior, below = np.split(uniform, [size, 2 * size + 1, 3 * size + 1], axis=1)
    identity = np.eye(size + 1)
    if wishart:  # Bartlett's decomposition
        chi = np.sqrt(2 * gammaincinv((df - np.arange(size + 1)) / 2, diagonal))
        root = chi[:, None] * identity
        root[:, *np.tril_indices(size + 1, -1)] = ndtri(below)
    else:
        root = np.sqrt(2 * gammaincinv(df / 2, diagonal[:, :1, None])) * identity
    return ndtri(noise), ndtri(prior), root / np.sqrt(df)
