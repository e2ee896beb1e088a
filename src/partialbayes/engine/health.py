"""Whether each fit's draws can be trusted, and the words for when they cannot."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from partialbayes.core.diagnostics import convergence
from partialbayes.core.inputs import Array

_ESS_PER_CHAIN = 100
_BLOCK = 2**15  # draws diagnosed together, so that they stay in the processor's cache


class Health(NamedTuple):
    """For each data set, the worst diagnostics over its variables."""

    r_hat: Array
    ess_bulk: Array
    ess_tail: Array
    divergences: Any
    mixed: Any

    @classmethod
    def of(
        cls, variables: Sequence[Array], diverging: Any, map: Callable[..., Iterable[Any]] = map
    ) -> Self:
        """Diagnose variables of shape (dataset, chain, draw, ...)."""
        count, chains, draws = diverging.shape
        columns = [np.moveaxis(v.reshape(count, chains, draws, -1), 3, 1) for v in variables]
        rows = np.concatenate(columns, axis=1).reshape(-1, chains, draws)
        each = max(1, _BLOCK // (chains * draws))
        blocks = map(convergence, [rows[i : i + each] for i in range(0, len(rows), each)])
        r_hat, bulk, tail = np.concatenate(list(blocks), axis=1).reshape(3, count, -1)
        r_hat = np.fmax.reduce(r_hat, axis=1)  # an element may be constant, but not all
        bulk, tail = bulk.min(axis=1), tail.min(axis=1)
        health = cls(r_hat, bulk, tail, diverging.sum(axis=(1, 2)), None)
        mixed = (r_hat <= r_hat_limit(chains * draws)) & health.has_enough(chains)
        return health._replace(mixed=mixed)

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
        if r_hat > (limit := r_hat_limit(chains * draws)):
            found.append(
                f"R-hat reaches {r_hat:.3f}, above {limit:.3g}, so the chains disagree: draw "
                "more, or look for several modes or an improper posterior"
            )
        if not self.has_enough(chains).all():
            found.append(
                f"the effective sample size falls to {ess:.0f}, below {_ESS_PER_CHAIN} a chain: "
                "draw more"
            )
        return found


def r_hat_limit(total_draws: int) -> float:
    """Return 1.01, or up to 1.05 for runs so short that good chains exceed 1.01 by chance."""
    return 1 + min(max(40 / total_draws, 0.01), 0.05)
