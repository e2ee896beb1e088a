"""Successes in trials, with a beta prior on the chance of success."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from partialbayes.core.inputs import as_counts, as_vector, per_row, require
from partialbayes.families.base import Column, Family, constant, improper_posterior
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth, design_column, sample_size
from partialbayes.families.summaries import Observations, Summary, log_factorials


@dataclass(frozen=True, eq=False)
class Tally(Summary):
    """Total successes and failures, and the sum of the log binomial coefficients."""

    successes: float
    failures: float
    log_ways: float


@dataclass(frozen=True, kw_only=True)
class BetaBinomial(Family):
    """Zeros and ones, or successes with ``trials=``, and a beta prior on their chance ``p``.

    Parameters
    ----------
    a, b : float
        The prior's worth in successes and in failures. Either may be 0, which is improper.
    """

    a: float = constant("the beta prior's worth in successes", at_least=0)
    b: float = constant("the beta prior's worth in failures", at_least=0)

    name = "beta-binomial"
    variables: ClassVar = {"p": ()}
    columns = (
        Column("column", "zeros and ones, or numbers of successes"),
        Column("trials", "the numbers of trials", required=False),
    )
    _summary_type = Tally

    def statement(self) -> str:
        improper = ", improper" if self._improper() else ""
        return f"y ~ Binomial(trials, p)\np ~ Beta({self.a:g}, {self.b:g}){improper}"

    def _read(self, data: Any, *, trials: Any = None) -> Observations:
        y = as_counts("data", as_vector("data", data))
        if trials is None:
            require("data", y, y <= 1, "must be 0 or 1, unless trials is given")
            return Observations({"y": y})
        trials = as_counts("trials", per_row("trials", trials, data))
        require("data", y, y <= trials, "must not have more successes than trials")
        require("trials", trials, trials <= 2**53, "must be at most 2**53")
        return Observations({"y": y}, {"trials": trials.astype(np.int64)})

    def _summarise(self, observations: Observations) -> Tally:
        y, trials = observations.observed["y"], observations.constants.get("trials")
        successes = y.sum()
        if trials is None:
            return Tally(successes, len(y) - successes, 0.0)
        log_ways = log_factorials(trials) - log_factorials(y) - log_factorials(trials - y)
        return Tally(successes, trials.sum(dtype=float) - successes, log_ways)

    def _improper(self) -> str | None:
        return None if self.a and self.b else f"{'b' if self.a else 'a'} is 0"

    def _require_proper(self, summary: Tally) -> None:
        for total, name, kind in zip(
            self._update(summary), "ab", ("successes", "failures"), strict=True
        ):
            if total == 0:
                raise improper_posterior(f"{name} is 0 and there are no {kind}. Use {name} > 0")

    def _update(self, summary: Tally) -> tuple[float, float]:
        return self.a + summary.successes, self.b + summary.failures

    def _joint(self, summary: Tally) -> Joint:
        return Joint({"p": lambda: scipy.stats.beta(*self._update(summary))}, ("p",))

    def _log_evidence(self, summary: Tally) -> float:
        log_beta = scipy.special.betaln
        return summary.log_ways + log_beta(*self._update(summary)) - log_beta(self.a, self.b)

    def _predictive(self, posterior: Any, *, trials: Any = 1) -> Any:
        trials = as_counts("trials", trials).astype(np.int64)[()]
        return scipy.stats.betabinom(trials, *self._update(posterior.summary))

    def _simulate(
        self, rng: np.random.Generator, truth: Truth, n: Any, *, trials: Any = None
    ) -> tuple[Any, dict]:
        p = truth.choose(
            "p", lambda: rng.beta(self.a, self.b), proper=not self._improper(), within=(0, 1)
        )
        if trials is None:
            return rng.binomial(1, p, sample_size(n)), {}
        trials = as_counts("trials", design_column("trials", trials, n)).astype(np.int64)
        return rng.binomial(trials, p), {"trials": trials}

    def _model(self, y: Any, trials: Any = None) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double

        a, b = double(self.a), double(self.b)
        if self._improper():
            p = pm.Uniform("p")
            pm.Potential("p_prior", (a - 1) * pm.math.log(p) + (b - 1) * pm.math.log1p(-p))
        else:
            p = pm.Beta("p", a, b)
        if trials is None:
            pm.Bernoulli("y", p, observed=y)
        else:
            pm.Binomial("y", trials, p, observed=y)

    def _statistics(self, summary: Tally) -> dict[str, Any]:
        outcomes = [(self.a, summary.successes), (self.b, summary.failures)]
        flipped = max(outcomes[0]) > max(outcomes[1])
        rare, common = reversed(outcomes) if flipped else outcomes
        return {
            "flipped": flipped,
            "rare_prior": rare[0],
            "rare_count": rare[1],
            "common_prior": common[0],
            "common_count": common[1],
            "start": max(rare),
            "unit": 1 / max(common),
        }

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        from partialbayes.families.graphs import positive

        # The rarer outcome's chance is 1 - exp(-hazard). On the log odds, NUTS would diverge
        # whenever that outcome has hardly been seen.
        hazard, log_hazard = positive("p", given.start, given.unit)
        floored = pt.maximum(hazard, 1e-100)
        log_rare, log_common = log_hazard + pt.log(-pt.expm1(-floored) / floored), -hazard
        pm.Deterministic("p", pt.switch(given.flipped, pt.exp(-hazard), -pt.expm1(-hazard)))
        pm.Potential("jacobian", log_common)
        for term, rare, common in (
            ("prior", given.rare_prior - 1, given.common_prior - 1),
            ("likelihood", given.rare_count, given.common_count),
        ):
            pm.Potential(term, rare * log_rare + common * log_common)
