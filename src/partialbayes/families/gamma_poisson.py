"""Counts of events, with a gamma prior on their rate."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from partialbayes.core.inputs import as_counts, as_positive, as_vector, per_row
from partialbayes.families.base import Column, Family, constant, gamma_text, improper_posterior
from partialbayes.families.gammas import (
    gamma_statistics,
    gamma_variable,
    improper_gamma,
    log_gamma_integral,
)
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth, design_column, sample_size
from partialbayes.families.summaries import Observations, Summary, log_factorials


@dataclass(frozen=True, eq=False)
class Events(Summary):
    """Total events and exposure, and the part of the log likelihood that is free of the rate."""

    events: float
    exposure: float
    log_constant: float


@dataclass(frozen=True, kw_only=True)
class GammaPoisson(Family):
    """Poisson counts, with optional ``exposure=``, and a gamma prior on their rate ``lam``.

    Parameters
    ----------
    shape, rate : float
        The prior's worth in events and in exposure. Either may be 0, which is improper.
    """

    shape: float = constant("the gamma prior's shape: its worth in events", at_least=0)
    rate: float = constant("the gamma prior's rate: its worth in exposure", at_least=0)

    name = "gamma-poisson"
    variables: ClassVar = {"lam": ()}
    columns = (
        Column("column", "the counts"),
        Column("exposure", "each count's exposure", required=False),
    )
    _summary_type = Events

    def statement(self) -> str:
        return f"y ~ Poisson(exposure * lam)\nlam ~ {gamma_text(self.shape, self.rate)}"

    def _read(self, data: Any, *, exposure: Any = None) -> Observations:
        y = as_counts("data", as_vector("data", data))
        if exposure is None:
            return Observations({"y": y})
        exposure = as_positive("exposure", per_row("exposure", exposure, data))
        return Observations({"y": y}, {"exposure": exposure})

    def _summarise(self, observations: Observations) -> Events:
        y, exposure = observations.observed["y"], observations.constants.get("exposure")
        if exposure is None:
            return Events(y.sum(), len(y), -log_factorials(y))
        return Events(y.sum(), exposure.sum(), y @ np.log(exposure) - log_factorials(y))

    def _improper(self) -> str | None:
        return improper_gamma(self.shape, self.rate)

    def _require_proper(self, summary: Events) -> None:
        if self.shape == 0 and summary.events == 0:
            raise improper_posterior("shape is 0 and there are no events. Use a positive shape")

    def _update(self, summary: Events) -> tuple[float, float]:
        return self.shape + summary.events, self.rate + summary.exposure

    def _joint(self, summary: Events) -> Joint:
        shape, rate = self._update(summary)
        return Joint({"lam": lambda: scipy.stats.gamma(shape, scale=1 / rate)}, ("lam",))

    def _log_evidence(self, summary: Events) -> float:
        prior = log_gamma_integral(self.shape, self.rate)
        return summary.log_constant + log_gamma_integral(*self._update(summary)) - prior

    def _predictive(self, posterior: Any, *, exposure: Any = 1.0) -> Any:
        shape, rate = self._update(posterior.summary)
        return scipy.stats.nbinom(shape, rate / (rate + as_positive("exposure", exposure)))

    def _simulate(
        self, rng: np.random.Generator, truth: Truth, n: Any, *, exposure: Any = None
    ) -> tuple[Any, dict]:
        lam = truth.choose(
            "lam",
            lambda: rng.gamma(self.shape) / self.rate,
            proper=not self._improper(),
            within=(0, np.inf),
        )
        if exposure is None:
            return rng.poisson(lam, sample_size(n)), {}
        exposure = as_positive("exposure", design_column("exposure", exposure, n))
        return rng.poisson(lam * exposure), {"exposure": exposure}

    def _model(self, y: Any, exposure: Any = 1) -> None:
        import pymc as pm

        from partialbayes.families.graphs import gamma_prior

        pm.Poisson("y", exposure * gamma_prior("lam", self.shape, self.rate), observed=y)

    def _statistics(self, summary: Events) -> dict[str, Any]:
        return gamma_statistics(self.shape, self.rate, summary.events, summary.exposure)

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        pm.Deterministic("lam", gamma_variable("lam", given))
