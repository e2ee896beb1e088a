"""Meng's pairs: correlated normal values, with a nuisance mean and a target mean."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy

from partialbayes.core.inputs import Array, as_array
from partialbayes.families.base import Column, Family, constant, normal_text
from partialbayes.families.locations import (
    location,
    location_statistics,
    log_residuals,
    normal_logpdf,
    normal_update,
)
from partialbayes.families.posterior import Joint, Posterior
from partialbayes.families.simulation import Truth, sample_size
from partialbayes.families.summaries import Moments, Observations


class PairMoments(Moments):
    """The number of pairs, their two means, and their 2 x 2 sums of squares and products."""


@dataclass(frozen=True)
class _Chain:
    """A bivariate normal, as alpha and then beta given alpha."""

    alpha: float
    alpha_sd: float
    beta: float
    slope: float
    residual_sd: float

    @property
    def factor(self) -> Array:
        """The covariance's Cholesky factor."""
        return np.array([[self.alpha_sd, 0], [self.slope * self.alpha_sd, self.residual_sd]])

    def joint(self) -> Joint:
        def beta_given(values: Mapping[str, Any]) -> Any:
            mean = self.beta + self.slope * (values["alpha"] - self.alpha)
            return scipy.stats.norm(mean, self.residual_sd)

        marginals = {
            "alpha": lambda: scipy.stats.norm(self.alpha, self.alpha_sd),
            "beta": lambda: scipy.stats.norm(self.beta, math.hypot(*self.factor[1])),
        }
        return Joint(marginals, ("alpha", "beta"), {"beta": beta_given})


@dataclass(frozen=True, repr=False, eq=False)
class PairPosterior(Posterior):
    """The joint normal posterior of ``alpha`` and ``beta``."""

    family: "BivariateNormal"
    summary: PairMoments

    @cached_property
    def _chain(self) -> _Chain:
        return self.family._update(self.summary, feedback=True)

    @property
    def mean(self) -> Array:
        """The mean of (alpha, beta)."""
        return np.array([self._chain.alpha, self._chain.beta])

    @property
    def cov(self) -> Array:
        """The covariance of (alpha, beta)."""
        return self._chain.factor @ self._chain.factor.T


class CutPosterior(PairPosterior):
    """``alpha`` from x alone, then ``beta`` given ``alpha``: z says nothing about ``alpha``."""

    @cached_property
    def _chain(self) -> _Chain:
        return self.family._update(self.summary, feedback=False)

    @cached_property
    def _joint(self) -> Joint:
        return self._chain.joint()

    @property
    def log_evidence(self) -> float:
        raise ValueError("a cut has no marginal likelihood: it is not one model's posterior")

    def headline(self) -> str:
        return f"Exact sequential (cut) distribution of {self.family!r}"


@dataclass(frozen=True, kw_only=True)
class BivariateNormal(Family):
    """Pairs (x, z) with means ``alpha`` (the nuisance) and ``beta`` (the target).

    The data are an n x 2 array. ``model`` writes them as ``x``, then ``z`` given ``x``, so that
    ``cut`` and ``partial`` can split it with ``nuisance=["alpha"], trusted=["x"]``.

    Parameters
    ----------
    rho : float
        The known correlation within a pair.
    tau, zeta : float
        The prior sds of ``alpha`` and ``beta``; ``inf`` is a flat prior. The default, no prior
        on ``beta``, is Meng's partial setup.
    sd_x, sd_z : float
        The known sds of one x and one z.
    alpha0, beta0 : float
        The prior means.
    """

    rho: float = constant("the known correlation within a pair", above=-1, below=1)
    tau: float = constant("the prior sd of alpha; inf is flat", above=0, infinite=True)
    zeta: float = constant("the prior sd of beta; inf is flat", math.inf, above=0, infinite=True)
    sd_x: float = constant("the known sd of one x", 1.0, above=0)
    sd_z: float = constant("the known sd of one z", 1.0, above=0)
    alpha0: float = constant("the prior mean of alpha", 0.0)
    beta0: float = constant("the prior mean of beta", 0.0)

    name = "bivariate-normal"
    variables: ClassVar = {"alpha": (), "beta": ()}
    columns = (
        Column("x", "the values whose mean is alpha, the nuisance"),
        Column("z", "the values whose mean is beta, the target"),
    )
    _summary_type = PairMoments

    def statement(self) -> str:
        return (
            f"(x, z) ~ Normal(means alpha and beta, sds {self.sd_x:g} and {self.sd_z:g}, "
            f"correlation {self.rho:g})\nalpha ~ {normal_text(self.alpha0, self.tau)}\n"
            f"beta ~ {normal_text(self.beta0, self.zeta)}"
        )

    @classmethod
    def from_columns(cls, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return np.column_stack([columns["x"], columns["z"]]), {}

    def posterior(self, data: Any) -> PairPosterior:  # type: ignore[override]
        """Return the exact posterior: Meng's full setup, if ``zeta`` is finite."""
        return PairPosterior(self, self.summarise(data))

    def partial(self, data: Any) -> PairPosterior:
        """Return the posterior with the prior on ``alpha`` only, as one joint model."""
        return replace(self, zeta=math.inf).posterior(data)

    def two_stage(self, data: Any) -> PairPosterior:
        """Return ``alpha`` from x alone, then ``beta`` given ``alpha`` with no prior.

        This equals ``partial``, and is the distribution that ``partialbayes.partial`` draws from.
        """
        return replace(self, zeta=math.inf).sequential(data)

    def sequential(self, data: Any) -> PairPosterior:
        """Return ``alpha`` from x alone, then ``beta`` given ``alpha`` under its prior.

        This is the distribution that ``partialbayes.cut`` draws from.
        """
        return CutPosterior(self, self.summarise(data))

    def setups(self, data: Any) -> dict[str, PairPosterior]:
        """Return Meng's full, partial and sequential setups, by name."""
        summary = self.summarise(data)
        return {
            "full": self.posterior(summary),
            "partial": self.partial(summary),
            "sequential": self.sequential(summary),
        }

    def simultaneous(self, data: Any) -> dict[str, float]:
        """Solve together ``alpha = E(alpha | beta, data)`` and ``beta = E(beta | alpha, data)``.

        The solution is the mean of the full posterior.
        """
        summary = self.summarise(data)
        sds, prior_sds = np.array([self.sd_x, self.sd_z]), np.array([self.tau, self.zeta])
        # In sds from the sample means, each conditional mean is an average of rho times the
        # other unknown and of its own prior mean.
        odds = (sds / prior_sds) ** 2 * (1 - self.rho**2) / summary.n
        prior = (np.array([self.alpha0, self.beta0]) - summary.mean) / sds
        pull = self.rho / (1 + odds)
        solution = np.linalg.solve([[1, -pull[0]], [-pull[1], 1]], prior * odds / (1 + odds))
        return dict(zip(self.variables, (summary.mean + sds * solution).tolist(), strict=True))

    def _read(self, data: Any) -> Observations:
        pairs = as_array("data", data)
        if pairs.ndim != 2 or pairs.shape[1] != 2:
            raise ValueError(f"data must be n x 2, a row per pair (x, z): got shape {pairs.shape}")
        return Observations({"x": pairs[:, 0], "z": pairs[:, 1]})

    def _summarise(self, observations: Observations) -> PairMoments:
        return PairMoments.of(*observations.observed.values())

    @property
    def _slope(self) -> float:
        return self.rho * self.sd_z / self.sd_x

    @property
    def _residual_sd(self) -> float:
        return self.sd_z * math.sqrt((1 - self.rho) * (1 + self.rho))

    def _errors(self, summary: PairMoments) -> tuple[float, float]:
        """Return the standard errors of the mean of x, and of the mean of z given x."""
        return self.sd_x / math.sqrt(summary.n), self._residual_sd / math.sqrt(summary.n)

    def _improper(self) -> str | None:
        flat = [name for name in ("tau", "zeta") if math.isinf(getattr(self, name))]
        return f"{flat[0]} is infinite" if flat else None

    def _update(self, summary: PairMoments, *, feedback: bool) -> _Chain:
        (x, z), (x_se, z_se) = summary.mean, self._errors(summary)
        alpha, alpha_sd = normal_update(x, x_se, self.alpha0, self.tau)
        if feedback and math.isfinite(self.zeta):
            # Through beta's prior, the mean of z is one more measurement of alpha.
            noise = math.hypot(self.zeta, z_se)
            total = math.hypot(noise, self._slope * alpha_sd)
            surprise = z - self.beta0 + self._slope * (alpha - x)
            alpha -= self._slope * (alpha_sd / total) ** 2 * surprise
            alpha_sd *= noise / total
        beta, sd = normal_update(z + self._slope * (alpha - x), z_se, self.beta0, self.zeta)
        return _Chain(alpha, alpha_sd, beta, self._slope * (sd / z_se) ** 2, sd)

    def _joint(self, summary: PairMoments) -> Joint:
        return self._update(summary, feedback=True).joint()

    def _log_evidence(self, summary: PairMoments) -> float:
        (x, z), (x_se, z_se) = summary.mean, self._errors(summary)
        alpha, alpha_sd = normal_update(x, x_se, self.alpha0, self.tau)
        z_sd = math.hypot(self.zeta, z_se, self._slope * alpha_sd)
        residual = np.array([-self._slope, 1])
        return (
            normal_logpdf(x, self.alpha0, math.hypot(x_se, self.tau))
            + normal_logpdf(z, self.beta0 + self._slope * (x - alpha), z_sd)
            + log_residuals(summary.n, summary.squares[0, 0], self.sd_x)
            + log_residuals(summary.n, residual @ summary.squares @ residual, self._residual_sd)
        )

    def _predictive(self, posterior: Any) -> Any:
        noise = _Chain(0, self.sd_x, 0, self._slope, self._residual_sd).factor
        factor = np.linalg.cholesky(posterior.cov + noise @ noise.T)
        cov = scipy.stats.Covariance.from_cholesky(factor)
        return scipy.stats.multivariate_normal(posterior.mean, cov)

    def _simulate(self, rng: np.random.Generator, truth: Truth, n: Any) -> tuple[Any, dict]:
        alpha = truth.normal("alpha", rng, self.alpha0, self.tau)
        beta = truth.normal("beta", rng, self.beta0, self.zeta)
        noise = rng.normal(0, self.sd_x, sample_size(n))
        z = rng.normal(beta + self._slope * noise, self._residual_sd)
        return np.column_stack([alpha + noise, z]), {}

    def _model(self, x: Any, z: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double, normal_prior

        alpha = normal_prior("alpha", self.alpha0, self.tau)
        beta = normal_prior("beta", self.beta0, self.zeta)
        x = pm.Normal("x", alpha, double(self.sd_x), observed=x)
        mean = beta + double(self._slope) * (x - alpha)
        pm.Normal("z", mean, double(self._residual_sd), observed=z)

    def _statistics(self, summary: PairMoments) -> dict[str, Any]:
        (x, z), (x_se, z_se) = summary.mean, self._errors(summary)
        return {
            "x_se": x_se,
            "z_se": z_se,
            "slope": self._slope,
            **location_statistics("alpha", x, x_se, self.alpha0, self.tau),
            **location_statistics("beta", z, self.sd_z / summary.n**0.5, self.beta0, self.zeta),
        }

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        x_error, z_error = location("alpha", given), location("beta", given)
        pm.Potential("x", -0.5 * (x_error / given.x_se) ** 2)
        pm.Potential("z", -0.5 * ((z_error - given.slope * x_error) / given.z_se) ** 2)
