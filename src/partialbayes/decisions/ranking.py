"""Ranking: the ordering of several quantities with the least posterior expected loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from partialbayes.core.diagnostics import mcse_mean
from partialbayes.core.inputs import Array, as_choice, require_memory
from partialbayes.core.results import Result
from partialbayes.decisions.monte_carlo import CLOSE
from partialbayes.decisions.optimum import Status
from partialbayes.decisions.posteriors import is_distribution, read_draws

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_IN_A_CYCLE = 20
_BY_ITEM: dict[str, Callable[[Any], Any]] = {
    "squared": np.square,
    "absolute": np.abs,
    "misplaced": lambda error: error != 0,
}
_MEANINGS = {
    "squared": "the mean squared error of the ranks",
    "absolute": "the mean absolute error of the ranks",
    "misplaced": "the share of items in the wrong place",
    "pairs": "the share of pairs in the wrong order",
    "order": "1 unless the whole order is right",
}


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Result):
    """The best ordering. ``action`` lists the labels from first to last.

    ``probabilities`` holds each item's posterior probability of each rank, and ``unresolved`` the
    neighbours whose order is within Monte Carlo error.
    """

    action: list[str]
    loss: str
    expected_loss: float
    mcse: float
    unresolved: list[tuple[str, str]]
    table: pd.DataFrame
    probabilities: pd.DataFrame

    @property
    def status(self) -> Status:
        return "too close" if self.unresolved else "ok"

    def headline(self) -> str:
        return f"Best ranking: {', '.join(self.action[:12])}{', ...' * (len(self.action) > 12)}"

    def notes(self) -> list[str]:
        notes = [
            f"The loss is {_MEANINGS[self.loss]}; its expectation is {self.expected_loss:.4g} "
            f"(MCSE {self.mcse:.2g})."
        ]
        if self.unresolved:
            pairs = "; ".join(" and ".join(pair) for pair in self.unresolved[:10])
            notes.append(f"Swapping these costs less than the draws can resolve: {pairs}.")
        return notes

    def plot(self) -> Figure:
        from partialbayes.plots.decisions import ranking_plot

        return ranking_plot(self)


def bayes_ranking(
    draws: Any,
    loss: str = "squared",
    *,
    g: Callable[..., Any] | None = None,
    labels: Sequence[Any] | None = None,
    largest_first: bool = True,
) -> Ranking:
    """Rank the elements of a vector from its joint draws, exactly minimising the mean loss.

    Parameters
    ----------
    draws, g
        As in ``bayes_action``; a matrix is (draw, element).
    loss
        "squared" or "absolute" error of the ranks, the share of items "misplaced", the share of
        "pairs" in the wrong order (Kendall's distance), or 0-1 loss on the whole "order".
    """
    import pandas as pd

    loss = as_choice("loss", loss, _MEANINGS)
    if is_distribution(draws):
        raise ValueError("draws: ranks depend on the joint posterior, so pass draws, not marginals")
    sample = read_draws(draws, g, vector=True)
    names = sample.labels if labels is None else [str(label) for label in labels]
    count = sample.target.shape[-1]
    if count < 2:
        raise ValueError("draws must hold at least two quantities to rank")
    if len(names) != count:
        raise ValueError(f"labels must name the {count} quantities: got {len(names)}")
    require_memory("ranking", 32 * (sample.target.size + count**2), "rank fewer items or draws")

    ranks = _ranks(-sample.target if largest_first else sample.target)
    rows, places = ranks.reshape(count, -1), np.arange(count)
    chances = np.stack([np.bincount(row, minlength=count) for row in rows]) / rows.shape[1]
    order = _best_order(loss, rows, chances)
    ranks, chances, names = ranks[order], chances[order], [names[item] for item in order]

    losses = _losses(loss, ranks)
    swaps = _swap_costs(loss, ranks)
    close = swaps.mean(axis=(1, 2)) <= CLOSE * mcse_mean(swaps)
    columns = {
        "rank": places + 1,
        "expected_rank": chances @ (places + 1),
        "mcse": mcse_mean(ranks),
        "p_rank": chances.diagonal(),
        "p_first": chances[:, 0],
    }
    index = pd.Index(names, name="item")
    return Ranking(
        names,
        loss,
        float(losses.mean()),
        float(mcse_mean(losses)),
        [(names[i], names[i + 1]) for i in np.flatnonzero(close)],
        pd.DataFrame(columns, index=index),
        pd.DataFrame(chances, index=index, columns=pd.Index(places + 1, name="rank")),
    )


def _ranks(values: Array) -> Any:
    """Return ranks from 0, shaped (item, chain, draw). Tied values take their places at random."""
    order = np.argsort(values)
    if np.any(np.diff(np.take_along_axis(values, order, -1)) == 0):
        order = np.lexsort([np.random.default_rng(0).random(values.shape), values])
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(values.shape[-1]), -1)
    return np.ascontiguousarray(np.moveaxis(ranks, -1, 0))


def _best_order(loss: str, rows: Any, chances: Array) -> Any:
    places = np.arange(len(rows))
    if loss == "squared":
        return np.argsort(chances @ places, kind="stable")
    if loss == "order":
        seen, counts = np.unique(rows, axis=1, return_counts=True)
        if counts.max() < 10:
            raise ValueError('loss="order" needs an order that recurs: draw more, or use another')
        return np.argsort(seen[:, counts.argmax()])
    if loss == "pairs":
        return _kemeny(np.stack([np.mean(row < rows, axis=1) for row in rows]))
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment((chances @ _BY_ITEM[loss](places[:, None] - places)).T)[1]


def _kemeny(ahead: Array) -> Any:
    """Minimise the expected number of wrong pairs, given ``ahead[i, j]`` = P(i is ahead of j).

    Wherever all the items so far beat all the rest by a majority, the best order breaks there.
    That leaves only the cycles of majorities, each searched over its subsets.
    """
    beats = (ahead > 0.5) | np.triu(ahead == 0.5)
    order = np.argsort(-beats.sum(axis=1), kind="stable")
    sizes = np.arange(1, len(order) + 1)
    unbeaten = np.cumsum(beats.sum(axis=1)[order]) == np.cumsum(len(order) - sizes)
    cycles = np.split(order, sizes[unbeaten][:-1])
    return np.concatenate([cycle[_search_subsets(ahead[np.ix_(cycle, cycle)])] for cycle in cycles])


def _search_subsets(ahead: Array) -> list[int]:
    count = len(ahead)
    if count > _MOST_IN_A_CYCLE:
        raise ValueError(
            f'loss="pairs" is limited to {_MOST_IN_A_CYCLE} items whose majorities form a cycle, '
            f'and there are {count}: draw more, or use loss="squared"'
        )
    subsets = np.arange(2**count)
    sizes, bits = np.bitwise_count(subsets), 1 << np.arange(count)
    least, last = np.zeros(len(subsets)), np.zeros(len(subsets), int)
    for size in range(1, count + 1):
        layer = subsets[sizes == size]
        member = (layer[:, None] & bits) > 0
        cost = np.where(member, least[layer[:, None] & ~bits] + member @ ahead.T, np.inf)
        least[layer], last[layer] = cost.min(axis=1), cost.argmin(axis=1)
    order, left = [], len(subsets) - 1
    while left:
        order.append(int(last[left]))
        left ^= 1 << order[-1]
    return order[::-1]


def _losses(loss: str, ranks: Any) -> Array:
    """Return each draw's loss for the action that puts the items in the order given."""
    count = len(ranks)
    if loss == "pairs":
        wrong = sum(np.sum(ranks[i + 1 :] < ranks[i], axis=0) for i in range(count - 1))
        return np.asarray(wrong) / (count * (count - 1) / 2)
    errors = ranks - np.arange(count)[:, None, None]
    return errors.any(axis=0) * 1.0 if loss == "order" else _BY_ITEM[loss](errors).mean(axis=0)


def _swap_costs(loss: str, ranks: Any) -> Array:
    """Return, up to a factor, each draw's extra loss if an item trades places with the next."""
    if loss == "pairs":
        return np.sign(ranks[1:] - ranks[:-1]).astype(float)
    errors = ranks - np.arange(len(ranks))[:, None, None]
    cost = _BY_ITEM["misplaced" if loss == "order" else loss]
    extra = (
        1.0 * cost(errors[:-1] - 1) + cost(errors[1:] + 1) - cost(errors[:-1]) - cost(errors[1:])
    )
    if loss == "order":
        wrong = np.count_nonzero(errors, axis=0)
        return 1.0 * (wrong + extra > 0) - (wrong > 0)
    return extra
