"""Normal values with an unknown mean and an unknown variance."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from partialbayes.core.inputs import as_number
from partialbayes.families.base import Family, constant, gamma_text, improper_posterior
from partialbayes.families.gammas import (
    ding_gamma,
    gamma_statistics,
    gamma_variable,
    improper_gamma,
    log_gamma_integral,
    variance_marginals,
)
from partialbayes.families.locations import normal_update
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth, sample_size
from partialbayes.families.summaries import Moments


@dataclass(frozen=True, kw_only=True)
class NormalGammaPrior(Family):
    """The Normal-Gamma model, for one sample or, elementwise, for several groups."""

    mu0: float = constant("the prior mean of mu")
    kappa0: float = constant("the prior's worth in observations of mu; 0 is flat", at_least=0)
    shape: float = constant("the shape of the gamma prior on the precision", at_least=0)
    rate: float = constant("the rate of the gamma prior on the precision", at_least=0)

    def statement(self) -> str:
        by = "[group]" if self.variables["mu"] else ""
        normal = f"Normal(mean {self.mu0:.15g}, variance sigma2{by} / {self.kappa0:g})"
        return (
            f"y ~ Normal(mean mu{by}, variance sigma2{by})\n"
            f"mu{by} ~ {normal if self.kappa0 else 'flat'}\n"
            f"precision{by} = 1 / sigma2{by} ~ {gamma_text(self.shape, self.rate)}"
        )

    def _improper(self) -> str | None:
        if not self.kappa0:
            return "kappa0 is 0, a flat prior on mu. Give kappa0 and mu0"
        return improper_gamma(self.shape, self.rate)

    def _require_proper(self, summary: Moments) -> None:
        if self.shape and self.rate:
            return
        _, _, shape, rate = self._update(summary)
        for empty, reason in (
            (shape == 0, "shape and kappa0 are 0 and there is one value{}. Use a positive shape"),
            (rate == 0, "rate is 0 and the values{} do not vary. Use a positive rate"),
        ):
            if np.any(empty):
                groups = summary.coords.get("group")
                where = "" if groups is None else f" in group {groups[np.argmax(empty)]}"
                raise improper_posterior(reason.format(where))

    def _update(self, summary: Moments) -> tuple[Any, Any, Any, Any]:
        """Return the posterior's counterparts of mu0, kappa0, shape and rate."""
        n, kappa = summary.n, self.kappa0 + summary.n
        if not self.kappa0:
            return summary.mean, kappa, self.shape + (n - 1) / 2, self.rate + summary.squares / 2
        mean, _ = normal_update(summary.mean, n**-0.5, self.mu0, self.kappa0**-0.5)
        squares = summary.squares + self.kappa0 * n / kappa * (summary.mean - self.mu0) ** 2
        return mean, kappa, self.shape + n / 2, self.rate + squares / 2

    def _student(self, summary: Moments, *, new: bool = False) -> tuple[Any, Any, Any]:
        """Return the degrees of freedom, centre and scale of mu, or of a ``new`` value."""
        mean, kappa, shape, rate = self._update(summary)
        return 2 * shape, mean, np.sqrt(rate / shape * (1 / kappa + new))

    def _joint(self, summary: Moments) -> Joint:
        mean, kappa, shape, rate = self._update(summary)
        marginals = variance_marginals(shape, rate)
        marginals["mu"] = lambda: scipy.stats.t(*self._student(summary))
        spread, power = ("precision", -1) if "precision" in self.variables else ("sigma2", 1)
        return Joint(
            marginals,
            (spread, "mu"),
            {"mu": lambda given: scipy.stats.norm(mean, np.sqrt(given[spread] ** power / kappa))},
            {"sigma2": lambda given: given[spread] ** power},
        )

    def _log_evidence(self, summary: Moments) -> float:
        _, kappa, shape, rate = self._update(summary)
        return np.sum(
            log_gamma_integral(shape, rate)
            - log_gamma_integral(self.shape, self.rate)
            + 0.5 * (np.log(self.kappa0 / kappa) - summary.n * math.log(2 * math.pi))
        )

    def _predictive(self, posterior: Any) -> Any:
        return scipy.stats.t(*self._student(posterior.summary, new=True))

    def _choose(self, rng: np.random.Generator, truth: Truth, size: int | None) -> tuple[Any, Any]:
        """Return a simulation's mean and sd."""
        sd = np.sqrt(truth.variance(rng, self.shape, self.rate, size))
        prior_sd = sd / math.sqrt(self.kappa0) if self.kappa0 else math.inf
        return truth.normal("mu", rng, self.mu0, prior_sd, size), sd

    def _mean_prior(self, sigma2: Any, dims: str | None = None) -> Any:
        import pymc as pm

        from partialbayes.families.graphs import double

        if not self.kappa0:
            return pm.Flat("mu", dims=dims)
        return pm.Normal("mu", double(self.mu0), (sigma2 / double(self.kappa0)) ** 0.5, dims=dims)

    def _statistics(self, summary: Moments) -> dict[str, Any]:
        n = summary.n
        # The mean is measured from the sample's or the prior's, whichever is worth more values,
        # in units of its sd there. That removes the funnel, and adds a Jacobian of sd.
        origin = np.where(n >= self.kappa0, summary.mean, self.mu0)
        count = (n + bool(self.kappa0) - 1) / 2
        statistics = gamma_statistics(self.shape, self.rate, count, summary.squares / 2)
        conflict = np.minimum(n, self.kappa0) * (summary.mean - self.mu0) ** 2 / 2
        return statistics | {
            "unit": 1 / np.maximum(np.maximum(summary.squares / 2, conflict), self.rate),
            "n": n,
            "kappa0": self.kappa0,
            "origin": origin,
            "worth": np.maximum(n, self.kappa0),
            "mean": summary.mean - origin,
            "mu0": self.mu0 - origin,
        }

    @staticmethod
    def _mean_and_precision(given: Any) -> Any:
        """Add ``mu`` and the precision to the summary model, and return the precision."""
        import pymc as pm

        from partialbayes.families.graphs import free

        precision = gamma_variable("precision", given)
        offset = free("mu", given.n) / (given.worth * precision) ** 0.5
        pm.Deterministic("mu", given.origin + offset)
        pm.Potential("mu_prior", -0.5 * given.kappa0 * precision * (offset - given.mu0) ** 2)
        pm.Potential("mu_likelihood", -0.5 * given.n * precision * (given.mean - offset) ** 2)
        return precision


@dataclass(frozen=True, kw_only=True)
class NormalGamma(NormalGammaPrior):
    """Normal values, with a gamma prior on their ``precision`` and a normal one on ``mu``.

    Parameters
    ----------
    mu0, kappa0 : float
        Given ``sigma2``, the prior on ``mu`` has mean ``mu0`` and variance ``sigma2 / kappa0``.
        ``kappa0=0`` is a flat prior.
    shape, rate : float
        Of the prior on ``precision = 1 / sigma2``. Either may be 0, which is improper.
    """

    name = "normal-gamma"
    variables: ClassVar = {"mu": (), "precision": (), "sigma2": ()}

    @classmethod
    def from_ding(cls, *, alpha: float, nu: float, mu0: float, sigma0_squared: float) -> Self:
        """Use Ding's parameters.

        With ``t = 1 / (2 sigma2)``, they are ``t ~ Gamma(alpha, scale nu)`` and, given ``t``,
        ``mu ~ Normal(mu0, variance sigma0_squared / t)``.
        """
        variance = as_number("sigma0_squared", sigma0_squared, above=0, infinite=True)
        return cls(mu0=mu0, kappa0=1 / (2 * variance), **ding_gamma(alpha, nu))

    def _simulate(self, rng: np.random.Generator, truth: Truth, n: Any) -> tuple[Any, dict]:
        return rng.normal(*self._choose(rng, truth, None), sample_size(n)), {}

    def _model(self, y: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import gamma_prior

        sigma2 = pm.Deterministic("sigma2", 1 / gamma_prior("precision", self.shape, self.rate))
        pm.Normal("y", self._mean_prior(sigma2), sigma2**0.5, observed=y)

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        precision = pm.Deterministic("precision", NormalGammaPrior._mean_and_precision(given))
        pm.Deterministic("sigma2", 1 / precision)
