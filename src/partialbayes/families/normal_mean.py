"""Normal values with a known sd and an unknown mean."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from partialbayes.families.base import Family, constant, normal_text
from partialbayes.families.locations import (
    location,
    location_statistics,
    log_residuals,
    normal_logpdf,
    normal_update,
)
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth, sample_size
from partialbayes.families.summaries import Moments


@dataclass(frozen=True, kw_only=True)
class NormalMean(Family):
    """Normal values with known sd ``sigma``, and a normal prior on their mean ``mu``.

    Parameters
    ----------
    sigma : float
        The sd of one value.
    mu0, sigma0 : float
        The prior's mean and sd. ``sigma0=inf`` is a flat prior.
    """

    sigma: float = constant("the known sd of one value", above=0)
    mu0: float = constant("the prior mean of mu")
    sigma0: float = constant("the prior sd of mu; inf is flat", above=0, infinite=True)

    name = "normal-mean"
    variables: ClassVar = {"mu": ()}

    def statement(self) -> str:
        return f"y ~ Normal(mean mu, sd {self.sigma:g})\nmu ~ {normal_text(self.mu0, self.sigma0)}"

    def _improper(self) -> str | None:
        return "sigma0 is infinite" if math.isinf(self.sigma0) else None

    def _se(self, summary: Moments) -> float:
        return self.sigma / math.sqrt(summary.n)

    def _update(self, summary: Moments) -> tuple[float, float]:
        return normal_update(summary.mean, self._se(summary), self.mu0, self.sigma0)

    def _joint(self, summary: Moments) -> Joint:
        return Joint({"mu": lambda: scipy.stats.norm(*self._update(summary))}, ("mu",))

    def _log_evidence(self, summary: Moments) -> float:
        se = self._se(summary)
        return normal_logpdf(summary.mean, self.mu0, math.hypot(se, self.sigma0)) + log_residuals(
            summary.n, summary.squares, self.sigma
        )

    def _predictive(self, posterior: Any) -> Any:
        mean, sd = self._update(posterior.summary)
        return scipy.stats.norm(mean, math.hypot(sd, self.sigma))

    def _simulate(self, rng: np.random.Generator, truth: Truth, n: Any) -> tuple[Any, dict]:
        mu = truth.normal("mu", rng, self.mu0, self.sigma0)
        return rng.normal(mu, self.sigma, sample_size(n)), {}

    def _model(self, y: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double, normal_prior

        pm.Normal("y", normal_prior("mu", self.mu0, self.sigma0), double(self.sigma), observed=y)

    def _statistics(self, summary: Moments) -> dict[str, Any]:
        se = self._se(summary)
        return {"se": se, **location_statistics("mu", summary.mean, se, self.mu0, self.sigma0)}

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        pm.Potential("likelihood", -0.5 * (location("mu", given) / given.se) ** 2)
