"""Normal values with a known mean and an unknown variance."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from partialbayes.families.base import Family, constant, gamma_text, improper_posterior
from partialbayes.families.gammas import (
    ding_gamma,
    gamma_statistics,
    gamma_variable,
    improper_gamma,
    log_gamma_integral,
    variance_marginals,
)
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth, sample_size
from partialbayes.families.summaries import Moments


@dataclass(frozen=True, kw_only=True)
class NormalVariance(Family):
    """Normal values with known mean ``mu``, and a gamma prior on their ``precision``.

    Parameters
    ----------
    shape, rate : float
        Of the prior on ``precision = 1 / sigma2``. Either may be 0, which is improper.
    mu : float
        The known mean.
    """

    shape: float = constant("the shape of the gamma prior on the precision", at_least=0)
    rate: float = constant("the rate of the gamma prior on the precision", at_least=0)
    mu: float = constant("the known mean", 0.0)

    name = "normal-variance"
    variables: ClassVar = {"precision": (), "sigma2": ()}

    @classmethod
    def from_ding(cls, *, alpha: float, nu: float, mu: float = 0.0) -> Self:
        """Use Ding's parameters: ``1 / (2 sigma2) ~ Gamma(alpha, scale nu)``."""
        return cls(mu=mu, **ding_gamma(alpha, nu))

    def statement(self) -> str:
        return (
            f"y ~ Normal(mean {self.mu:.15g}, variance sigma2)\n"
            f"precision = 1 / sigma2 ~ {gamma_text(self.shape, self.rate)}"
        )

    def _improper(self) -> str | None:
        return improper_gamma(self.shape, self.rate)

    def _require_proper(self, summary: Moments) -> None:
        if self.rate == 0 and summary.squares_about(self.mu) == 0:
            raise improper_posterior("rate is 0 and every value equals mu. Use a positive rate")

    def _update(self, summary: Moments) -> tuple[float, float]:
        return self.shape + summary.n / 2, self.rate + summary.squares_about(self.mu) / 2

    def _joint(self, summary: Moments) -> Joint:
        return Joint(
            variance_marginals(*self._update(summary)),
            ("precision",),
            derived={"sigma2": lambda values: 1 / values["precision"]},
        )

    def _log_evidence(self, summary: Moments) -> float:
        return (
            log_gamma_integral(*self._update(summary))
            - log_gamma_integral(self.shape, self.rate)
            - summary.n / 2 * math.log(2 * math.pi)
        )

    def _predictive(self, posterior: Any) -> Any:
        shape, rate = self._update(posterior.summary)
        return scipy.stats.t(2 * shape, self.mu, math.sqrt(rate / shape))

    def _simulate(self, rng: np.random.Generator, truth: Truth, n: Any) -> tuple[Any, dict]:
        sigma2 = truth.variance(rng, self.shape, self.rate)
        return rng.normal(self.mu, math.sqrt(sigma2), sample_size(n)), {}

    def _model(self, y: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double, gamma_prior

        sigma2 = pm.Deterministic("sigma2", 1 / gamma_prior("precision", self.shape, self.rate))
        pm.Normal("y", double(self.mu), sigma2**0.5, observed=y)

    def _statistics(self, summary: Moments) -> dict[str, Any]:
        squares = summary.squares_about(self.mu)
        return gamma_statistics(self.shape, self.rate, summary.n / 2, squares / 2)

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        precision = pm.Deterministic("precision", gamma_variable("precision", given))
        pm.Deterministic("sigma2", 1 / precision)
