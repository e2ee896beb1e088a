"""Estimates with known standard errors, whose true values share a normal distribution."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from partialbayes.core.inputs import (
    Array,
    as_choice,
    as_positive,
    as_vector,
    per_row,
    require,
    require_aligned,
    require_memory,
)
from partialbayes.core.labels import distinct_labels, own_labels
from partialbayes.families.base import Column, Family, constant, improper_posterior, normal_text
from partialbayes.families.locations import normal_logpdf, normal_update
from partialbayes.families.mixtures import NormalMixture
from partialbayes.families.posterior import Joint, Values
from partialbayes.families.simulation import Truth, design_column
from partialbayes.families.spread import Spread
from partialbayes.families.summaries import Observations, Summary

_BLOCK = 2**16  # pairs of a tau and a group held in memory at once


@dataclass(frozen=True, eq=False)
class GroupEstimates(Summary):
    """Each group's estimate and standard error. A later batch brings further groups."""

    y: Array
    se: Array
    labels: Any

    @property
    def coords(self) -> dict[str, Any]:
        return {"group": np.arange(len(self.y)) if self.labels is None else self.labels}

    @functools.cached_property
    def origin(self) -> float:
        """A value amid the estimates; measuring from it keeps the digits of their differences."""
        return float(self.y[self.se.argmin()])

    def _merge(self, other: Self) -> Self:
        y, labels = np.r_[self.y, other.y], None
        if (self.labels is None) != (other.labels is None):
            raise ValueError("groups must be given for every batch, or for none")
        if self.labels is not None:
            both = [*self.labels.tolist(), *other.labels.tolist()]
            labels = distinct_labels("groups", both, None, len(y))
        return type(self)(y, np.r_[self.se, other.se], labels)


@dataclass(frozen=True, kw_only=True)
class HierarchicalNormal(Family):
    """One estimate for each group, with ``se=``, of true values ``theta ~ Normal(mu, tau)``.

    ``groups=`` names the groups. The defaults are flat priors on ``mu`` and ``tau``, which need
    at least three groups. The posterior is exact up to one numerical integral, over ``tau``.

    Parameters
    ----------
    mu0, sigma0 : float
        The mean and sd of the normal prior on ``mu``; ``sigma0=inf`` is flat.
    tau_scale : float
        The scale of the prior on ``tau``; ``inf`` is flat.
    tau_prior : {"half-cauchy", "half-normal"}
        The shape of that prior.
    """

    mu0: float = constant("the prior mean of mu", 0.0)
    sigma0: float = constant("the prior sd of mu; inf is flat", math.inf, above=0, infinite=True)
    tau_scale: float = constant(
        "the scale of the prior on tau; inf is flat", math.inf, above=0, infinite=True
    )
    tau_prior: str = constant(
        "the prior on tau: half-cauchy or half-normal",
        "half-cauchy",
        check=as_choice,
        choices=("half-cauchy", "half-normal"),
    )

    name = "hierarchical-normal"
    variables: ClassVar = {"mu": (), "tau": (), "theta": ("group",)}
    columns = (
        Column("column", "each group's estimate"),
        Column("se", "their standard errors"),
        Column("groups", "the groups' names", labels=True, required=False),
    )
    _summary_type = GroupEstimates

    def statement(self) -> str:
        tau = f"{self.tau_prior.title()}(scale {self.tau_scale:g})"
        return (
            "y[group] ~ Normal(mean theta[group], sd se[group])\n"
            "theta[group] ~ Normal(mean mu, sd tau)\n"
            f"mu ~ {normal_text(self.mu0, self.sigma0)}\n"
            f"tau ~ {'flat' if math.isinf(self.tau_scale) else tau}"
        )

    @property
    def _cauchy(self) -> bool:
        return self.tau_prior == "half-cauchy"

    def _read(self, data: Any, *, se: Any = None, groups: Any = None) -> Observations:
        y = as_vector("data", data)
        se = as_positive("se", per_row("se", _needed(se), data))
        labels = distinct_labels("groups", groups, own_labels(data), len(y))
        if groups is not None:
            require_aligned(data=data, groups=groups)
        return Observations({"y": y}, {"se": se}, labels, {"y": ("group",), "se": ("group",)})

    def _summarise(self, observations: Observations) -> GroupEstimates:
        y, se = observations.observed["y"], observations.constants["se"]
        return GroupEstimates(y.copy(), se.copy(), observations.labels)

    def _improper(self) -> str | None:
        flat = [name for name in ("sigma0", "tau_scale") if math.isinf(getattr(self, name))]
        return f"{flat[0]} is infinite" if flat else None

    def _tail(self, summary: GroupEstimates) -> float:
        """Return the power of 1 / tau at which its posterior density falls."""
        prior = 0 if math.isinf(self.tau_scale) else 2 if self._cauchy else math.inf
        return len(summary.y) - math.isinf(self.sigma0) + prior

    def _require_proper(self, summary: GroupEstimates) -> None:
        if self._tail(summary) <= 1:
            raise improper_posterior(
                f"a flat prior on tau needs at least {2 + math.isinf(self.sigma0)} groups, not "
                f"{len(summary.y)}. Use a finite tau_scale"
            )

    def _given_tau(self, summary: GroupEstimates, tau: Array) -> Array:
        """Return mu's mean (from the origin) and sd, and the log marginal likelihood, given tau."""
        y, mu0 = summary.y - summary.origin, self.mu0 - summary.origin
        result = np.empty((3, tau.size))
        step = max(1, _BLOCK // len(y))
        for start in range(0, tau.size, step):
            weights = 1 / (tau.reshape(-1, 1)[start : start + step] ** 2 + summary.se**2)
            total = weights.sum(axis=1)
            pooled, se = weights @ y / total, total**-0.5
            terms = np.log(weights / (2 * math.pi)) - weights * (y - pooled[:, None]) ** 2
            log_m = 0.5 * (terms.sum(axis=1) + np.log(2 * math.pi / total))
            if math.isfinite(self.sigma0):
                log_m += normal_logpdf(pooled, mu0, np.hypot(se, self.sigma0))
            result[:, start : start + step] = *normal_update(pooled, se, mu0, self.sigma0), log_m
        return result.reshape(3, *tau.shape)

    def _log_tau_prior(self, tau: Array) -> Any:
        if math.isinf(self.tau_scale):
            return 0.0
        if self._cauchy:
            return math.log(2 / math.pi / self.tau_scale) - np.log1p((tau / self.tau_scale) ** 2)
        return math.log(2) + normal_logpdf(tau, 0, self.tau_scale)

    def _spread(self, summary: GroupEstimates) -> Spread:
        scales = [summary.se.max(), np.ptp(summary.y), self.sigma0, self.tau_scale]
        if math.isfinite(self.sigma0):
            scales.append(abs(summary.origin - self.mu0))
        return Spread(
            lambda tau: self._given_tau(summary, tau)[2] + self._log_tau_prior(tau),
            unit=min(summary.se.min(), self.tau_scale),
            reach=max(filter(math.isfinite, scales)),
            tail=self._tail(summary),
        )

    def _mixture(
        self, summary: GroupEstimates, spread: Spread, of: str, noise: Any = 0.0
    ) -> NormalMixture:
        """Integrate tau out of "mu", "theta" or a "new" group's theta, plus normal ``noise``."""
        tau = spread.nodes
        mean, sd, _ = self._given_tau(summary, tau)
        moments = spread.moments if of == "new" or math.isinf(self.sigma0) else 2
        if of == "new":
            sd = np.hypot(sd, tau)
        if of == "theta":
            what = f"the marginals of {len(summary.y):,} groups"
            require_memory(what, 48.0 * len(summary.y) * len(tau), "use fewer groups")
            y, se = (summary.y - summary.origin)[:, None], summary.se[:, None]
            mean, own_sd = normal_update(y, se, mean, tau)
            sd, moments = np.hypot(own_sd, sd * se**2 / (se**2 + tau**2)), 2
        sd = np.hypot(sd, np.asarray(noise)[..., None])
        return NormalMixture(spread.weights, mean, sd, origin=summary.origin, moments=moments)

    def _joint(self, summary: GroupEstimates) -> Joint:
        spread = functools.cache(lambda: self._spread(summary))

        def mu_given(values: Values) -> Any:
            mean, sd, _ = self._given_tau(summary, values["tau"])
            return scipy.stats.norm(summary.origin + mean, sd)

        def theta_given(values: Values) -> Any:
            mu, tau = values["mu"][..., None], values["tau"][..., None]
            return scipy.stats.norm(*normal_update(summary.y, summary.se, mu, tau))

        marginals: dict[str, Any] = {
            "mu": lambda: self._mixture(summary, spread(), "mu"),
            "tau": spread,
            "theta": lambda: self._mixture(summary, spread(), "theta"),
        }
        return Joint(marginals, ("tau", "mu", "theta"), {"mu": mu_given, "theta": theta_given})

    def _log_evidence(self, summary: GroupEstimates) -> float:
        return self._spread(summary).log_integral

    def _predictive(self, posterior: Any, *, se: Any = None, new_group: bool = True) -> Any:
        summary = posterior.summary
        if se is None:
            raise ValueError("se is needed: the new estimate's standard error, or 0 for its theta")
        noise = as_vector("se", se)
        require("se", noise, noise >= 0, "must not be negative")
        if not new_group and len(noise) not in (1, len(summary.y)):
            raise ValueError(f"se must be one number, or one for each of {len(summary.y)} groups")
        noise = noise if np.ndim(se) else noise[0]
        return self._mixture(summary, posterior["tau"], "new" if new_group else "theta", noise)

    def _simulate(
        self, rng: np.random.Generator, truth: Truth, n: Any, *, se: Any = None
    ) -> tuple[Any, dict]:
        se = as_positive("se", design_column("se", _needed(se), n))
        mu = truth.normal("mu", rng, self.mu0, self.sigma0)
        standard = rng.standard_cauchy if self._cauchy else rng.standard_normal
        tau = truth.choose(
            "tau",
            lambda: self.tau_scale * abs(standard()),
            proper=math.isfinite(self.tau_scale),
            within=(0, np.inf),
        )
        return rng.normal(truth.normal("theta", rng, mu, tau, len(se)), se), {"se": se}

    def _model(self, y: Any, se: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double, normal_prior

        mu = normal_prior("mu", self.mu0, self.sigma0)
        if math.isinf(self.tau_scale):
            tau = pm.HalfFlat("tau")
        else:
            tau = (pm.HalfCauchy if self._cauchy else pm.HalfNormal)("tau", double(self.tau_scale))
        standard = pm.Normal("theta_standard", dims="group")
        theta = pm.Deterministic("theta", mu + tau * standard, dims="group")
        pm.Normal("y", theta, se, observed=y, dims="group")

    def _statistics(self, summary: GroupEstimates) -> dict[str, Any]:
        y, se = summary.y - summary.origin, summary.se
        return {
            "origin": summary.origin,
            "y": y,
            "se": se,
            "mu0": self.mu0 - summary.origin,
            "mu_weight": 1 / self.sigma0,
            "unit": min(max(y.std(), se.min()), self.tau_scale),
            "cauchy_weight": self._cauchy / self.tau_scale,
            "normal_weight": (not self._cauchy) / self.tau_scale,
        }

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        from partialbayes.families.graphs import free

        # Centred coordinates make a funnel when tau is small, and non-centred ones when it is
        # large. So theta is measured from mu in taus at one end, and from y in ses at the other.
        # The blend is not the posterior's own shrinkage, which the sampler has to find.
        log_tau = free("tau", given.unit)
        tau = given.unit * pt.exp(log_tau)
        reach, blend = 1 / (1 / (tau + given.se.min()) + given.mu_weight), 1 / (tau + given.se)
        mu = reach * (given.mu_weight * given.mu0 + free("mu", given.unit))
        standard = blend * (given.y - mu + given.se * free("theta", given.y))
        theta = mu + tau * standard
        pm.Deterministic("mu", given.origin + mu)
        pm.Deterministic("tau", tau)
        pm.Deterministic("theta", given.origin + theta)
        pm.Potential("jacobian", log_tau + pt.log(reach) + pt.log(blend).sum())
        pm.Potential("mu_prior", -0.5 * (given.mu_weight * (mu - given.mu0)) ** 2)
        cauchy, normal = given.cauchy_weight * tau, given.normal_weight * tau
        pm.Potential("tau_prior", -pt.log1p(cauchy**2) - 0.5 * normal**2)
        pm.Potential("theta_prior", -0.5 * standard**2)
        pm.Potential("likelihood", -0.5 * ((given.y - theta) / given.se) ** 2)


def _needed(se: Any) -> Any:
    if se is None:
        raise ValueError("se is needed: the standard error of each estimate")
    return se
