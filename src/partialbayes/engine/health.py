"""Whether each fit's draws can be trusted, and the words for when they cannot."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from partialbayes.core.diagnostics import convergence, r_hat_limit
from partialbayes.core.inputs import Array
from partialbayes.engine.workers import ALONE, Workers

_ESS_PER_CHAIN = 100
_BLOCK = 2**17  # the most draws diagnosed together, so that they stay in the processor's cache


class Health(NamedTuple):
    """For each data set, the worst diagnostics over its variables."""

    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    divergences: Any
    limit: Array  # of R-hat
    mixed: Any

    @classmethod
    def of(cls, variables: Sequence[Array], diverging: Any, workers: Workers = ALONE) -> Self:
        """Diagnose variables of shape (dataset, chain, draw, ...)."""
        count, chains, draws = diverging.shape
        joined = np.concatenate([v.reshape(count, chains, draws, -1) for v in variables], axis=3)
        width = joined.shape[3]
        rows = np.arange(count * width)
        blocks = min(-(-joined.size // _BLOCK), len(rows))
        if joined.size > _BLOCK // 4:  # worth sharing
            blocks = min(-(-blocks // workers.count) * workers.count, len(rows))
        found = workers.map(
            lambda block: convergence(joined[block // width, :, :, block % width]),
            np.array_split(rows, blocks),
        )
        r_hat, bulk, tail = np.concatenate(list(found), axis=1).reshape(3, count, -1)
        r_hat = np.fmax.reduce(r_hat, axis=1)  # an element may be constant, but not all
        bulk, tail = bulk.min(axis=1), tail.min(axis=1)
        limit = np.full(count, r_hat_limit(width, chains * draws))
        health = cls(r_hat, bulk, tail, diverging.sum(axis=(1, 2)), limit, None)
        return health._replace(mixed=(r_hat <= limit) & health.has_enough(chains))

    def has_enough(self, chains: int) -> Any:
        """Whether each fit's effective sample sizes suffice for its diagnostics to be trusted."""
        return np.minimum(self.ess_bulk, self.ess_tail) >= _ESS_PER_CHAIN * chains

    @property
    def converged(self) -> Any:
        """Whether each fit mixed, with no divergence."""
        return self.mixed & (self.divergences == 0)

    def problems(self, chains: int, draws: int) -> list[str]:
        """Say what is wrong with the worst of the fits, and what to try."""
        found = []
        if divergences := int(self.divergences.max()):
            found.append(
                f"{divergences} of {chains * draws} draws diverged, so part of the posterior may "
                "be missed: reparameterise the model, or raise target_accept"
            )
        r_hat, ess = self.r_hat.max(), np.minimum(self.ess_bulk, self.ess_tail).min()
        if np.isnan(r_hat + ess):
            return [*found, "the draws are constant, not finite or too few to be diagnosed"]
        if r_hat > (limit := self.limit.max()):
            found.append(
                f"R-hat reaches {r_hat:.3f}, above {limit:.4g}, so the chains disagree: draw "
                "more, or look for several modes or an improper posterior"
            )
        if not self.has_enough(chains).all():
            found.append(
                f"the effective sample size falls to {ess:.0f}, below {_ESS_PER_CHAIN} a chain: "
                "draw more"
            )
        return found
