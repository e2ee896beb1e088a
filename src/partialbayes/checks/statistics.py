"""Averages of normal scores whose true values are known, each with its Monte Carlo error."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import k0e, k1e, ndtri, stdtrit

from partialbayes.core.diagnostics import block_means, ess_mean
from partialbayes.core.inputs import Array

SHARES = {"below 1%": 0.01, "below median": 0.5, "middle half": 0.5, "above 99%": 0.01}
MARGINAL = ("centre", "spread", *SHARES)
PAIRWISE: tuple[str, ...] = ("correlation", "spread by level", "level by spread")
TABULATED = (*PAIRWISE, "scatter")
POWER = 0.95

_BLOCKS = 500  # per chain
_CHUNK = 2**15  # numbers handled at once, so that they stay in the processor's cache
_ALL_PAIRS = 25  # coordinates; past it each meets a fixed number of others, so cost stays linear
_ESS_PER_DEGREE = 8  # an MCSE is as noisy as an sd estimated from ESS / 8 independent values
_KNOWN = np.array([(0, 1), (1, 2), *((p, p * (1 - p)) for p in SHARES.values())])  # mean, variance
_TAIL, _QUARTILE = ndtri(0.99), ndtri(0.75)
_MEAN_SIZE = (k0e(0.25) + k1e(0.25)) / math.sqrt(8 * math.pi)  # of sqrt(1 + z²), z standard normal
_SD_SIZE = math.sqrt(2 - _MEAN_SIZE**2)


class Averages(NamedTuple):
    """Statistics of the scores. Every field has one entry for each."""

    error: Array
    """The average minus its true value."""
    sd: Array
    """Of one term: the larger of the true and the observed value. Either alone gives too many
    false alarms in one direction when the terms are skewed."""
    ess: Array
    degrees: Array
    """Degrees of freedom of the MCSE."""
    r_hat: Array
    slack: Array
    """How far a true value found by quadrature may be off, in units of ``sd``."""

    @property
    def mcse(self) -> Array:
        return self.sd / np.sqrt(self.ess)

    @classmethod
    def join(cls, parts: Sequence["Averages"]) -> "Averages":
        """Lay the parts' statistics end to end."""
        fields = zip(*parts, strict=True)
        return cls(*(np.concatenate([np.ravel(part) for part in field]) for field in fields))


def marginal_averages(scores: Any, *, shares: bool = True) -> Averages:
    """Average (element, chain, draw) scores into (element, statistic), in ``MARGINAL``'s order."""
    step = _batch_size(scores[0])
    parts = [
        _marginal(np.asarray(scores[i : i + step]), shares) for i in range(0, len(scores), step)
    ]
    return Averages(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _batch_size(scores: Array) -> int:
    return max(1, _CHUNK // scores.size)


def _marginal(scores: Array, shares: bool) -> Averages:
    terms: list[Any] = [scores, (scores - scores.mean(axis=(1, 2), keepdims=True)) ** 2]
    if shares:
        terms += [scores < -_TAIL, scores < 0, np.abs(scores) < _QUARTILE, scores > _TAIL]
    stacked = np.stack(terms, axis=1, dtype=np.float64).reshape(-1, *scores.shape[1:])
    known = np.tile(_KNOWN[: len(terms)].T, len(scores))
    found = Averages(*(field.reshape(len(scores), -1) for field in _average(stacked, *known)))
    # Centring on the draws' own mean takes that mean's variance off the expected square.
    found.error[:, 1] += np.nan_to_num(1 / found.ess[:, 0])
    # Chains that chance kept out of a tail cannot show how long they would stay in it.
    found.ess[:, 2:] = np.fmin(found.ess[:, 2:], found.ess[:, 1:2])
    found.degrees[:, 2:] = np.where(
        found.degrees[:, 2:], found.degrees[:, 2:], found.degrees[:, 1:2]
    )
    return found


def pair_averages(
    labels: Sequence[str], scores: Sequence[Array]
) -> Iterator[tuple[list[tuple[str, str]], Averages]]:
    """Yield batches of pairs' labels, and their ``PAIRWISE`` statistics, all 0 if independent."""
    pairs = _pairs(list(zip(labels, scores, strict=True)))
    while scores and (batch := list(itertools.islice(pairs, _batch_size(scores[0])))):
        terms = np.concatenate([_products(a, b) for (_, a), (_, b) in batch])
        yield [(first, second) for (first, _), (second, _) in batch], _average(terms, 0, 1)


def tabulated_averages(
    labels: Sequence[str], scores: Array, rules: Sequence[tuple[Array, Array]]
) -> Iterator[tuple[list[tuple[str, str]], Averages]]:
    """Yield ``TABULATED`` statistics of marginal scores, whose true values come from quadrature.

    Each rule is the scores of its nodes, (coordinate, node), and their weights. The scores are
    decorrelated first, so that a narrow ridge is judged across as well as along.
    """
    covariance = np.mean([(nodes * weights) @ nodes.T for nodes, weights in rules], axis=0)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))

    def terms(points: Array, pair: tuple[int, int]) -> Array:
        a, b = np.tensordot(whiten[list(pair)], points, 1)
        return np.concatenate([_products(a, b), _size(b)[None]])

    for pair in itertools.combinations(range(len(labels)), 2):
        at_nodes = ((terms(nodes, pair), weights) for nodes, weights in rules)
        means, squares = np.stack([(t @ w, t**2 @ w) for t, w in at_nodes], axis=1)
        expected = means.mean(axis=0)
        found = _average(terms(scores, pair), expected, squares.mean(axis=0) - expected**2)
        slack = np.ptp(means, 0) / found.sd
        yield [(labels[pair[0]], labels[pair[1]])], found._replace(slack=slack)


def _products(a: Array, b: Array) -> Array:
    return np.stack([a * b, a * _size(b), _size(a) * b])


def _pairs(
    coordinates: list[tuple[str, Array]],
) -> Iterator[tuple[tuple[str, Array], tuple[str, Array]]]:
    if len(coordinates) <= _ALL_PAIRS:
        yield from itertools.combinations(coordinates, 2)
        return
    total = np.zeros(coordinates[0][1].shape)
    for count, (previous, current) in enumerate(itertools.pairwise(coordinates), start=1):
        total += previous[1]
        yield previous, current
        if count > 1:
            yield ("all earlier", total / math.sqrt(count)), current


def _size(scores: Array) -> Array:
    """A standardised size: lighter-tailed than the square, and smooth enough for quadrature."""
    return (np.sqrt(1 + scores**2) - _MEAN_SIZE) / _SD_SIZE


def _average(terms: Array, expected: Array | float, variance: Array | float) -> Averages:
    count, chains, length = terms.shape
    total, flat = chains * length, terms.reshape(count, -1)
    width = -(-length // _BLOCKS)
    kept = length - length % width
    blocks = block_means(terms, width)
    mean = (blocks.sum(axis=(1, 2)) * width + terms[..., kept:].sum(axis=(1, 2))) / total
    observed = np.maximum(np.vecdot(flat, flat) / total - mean**2, 0)
    block_ess = ess_mean(blocks)
    half = blocks.shape[-1] // 2
    with np.errstate(divide="ignore", invalid="ignore"):
        block_variance = blocks.var(axis=(1, 2))
        ess = np.minimum(block_ess * observed / block_variance, total * math.log10(total))
        ess[(observed < 1e-12) | (block_variance == 0)] = np.nan
        halves = blocks[..., : 2 * half].reshape(count, 2 * chains, half).sum(axis=-1) / half
        within = observed - halves.var(axis=1)
        r_hat = np.sqrt(1 - 2 / max(length, 2) + halves.var(axis=1, ddof=1) / np.abs(within))
    degrees = np.where(np.isnan(ess), 0, np.minimum(block_ess, blocks[0].size) / _ESS_PER_DEGREE)
    sd = np.sqrt(np.maximum(observed, variance))
    return Averages(mean - expected, sd, ess, degrees, r_hat, np.zeros(count))


def limits(degrees: Array, main: Any, false_alarm: float) -> Array:
    """Return the |z| past which each statistic fails.

    Bonferroni's bound holds however the statistics depend on each other. The ``main`` ones,
    centres and spreads, share half the budget, so that their power survives the many others.
    """
    budget = false_alarm / 2 / np.where(main, main.sum(), (~main).sum())
    return -stdtrit(np.fmax(degrees, 1), budget / 2)
