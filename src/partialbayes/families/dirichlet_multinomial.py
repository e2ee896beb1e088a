"""Counts in categories, with a Dirichlet prior on their chances."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from partialbayes.core.inputs import Array, as_counts, as_integer, as_vector, require
from partialbayes.core.labels import distinct_labels, own_labels
from partialbayes.families.base import Column, Family, constant, improper_posterior
from partialbayes.families.gammas import gamma_statistics, gamma_variable
from partialbayes.families.posterior import Joint
from partialbayes.families.simulation import Truth
from partialbayes.families.summaries import Observations, Summary, log_factorials

_SIMPLEX_TOLERANCE = 1e-6
_TINY = np.finfo(float).tiny


@dataclass(frozen=True, eq=False)
class Counts(Summary):
    """Total counts by category, and the sum of the log multinomial coefficients."""

    counts: Array
    log_ways: float
    labels: Any

    @property
    def coords(self) -> dict[str, Any]:
        return {"category": np.arange(len(self.counts)) if self.labels is None else self.labels}

    def _merge(self, other: Self) -> Self:
        counts, labels = other.counts, self.coords["category"]
        if len(counts) != len(self.counts):
            raise ValueError(f"data has {len(counts)} categories, not {len(self.counts)} as before")
        if other.labels is None:
            labels = self.labels
        elif self.labels is None and set(other.labels.tolist()) != set(labels.tolist()):
            labels = other.labels  # the first names to arrive
        else:
            by_label = dict(zip(other.labels.tolist(), counts, strict=True))
            if new := by_label.keys() - set(labels.tolist()):
                raise ValueError(f"categories must be as before, but these are new: {sorted(new)}")
            counts = np.array([by_label[label] for label in labels.tolist()])
        return type(self)(self.counts + counts, self.log_ways + other.log_ways, labels)


def _tail_sums(values: Array) -> Array:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def _log_beta(concentration: Array) -> float:
    gammaln = scipy.special.gammaln
    return gammaln(concentration).sum() - gammaln(concentration.sum())


@dataclass(frozen=True)
class _Sticks:
    """A Dirichlet, as the independent beta shares that each category takes of what is left."""

    concentration: Array

    def cdf(self, p: Array) -> Array:
        # The later categories' share is 1 less the earlier chances. On the simplex, adding it up
        # avoids cancellation; off it, that alone would hide that the draws are wrong.
        sums = _tail_sums(p)
        missing = np.where(abs(1 - sums[..., :1]) < _SIMPLEX_TOLERANCE, 0, 1 - sums[..., :1])
        own, later = p[..., :-1], sums[..., 1:] + missing
        a, b = self.concentration[:-1], _tail_sums(self.concentration)[1:]
        # Working from the smaller share keeps the digits of one that rounds to 1.
        flipped = own > later
        smaller, left = np.minimum(own, later), np.maximum(own + later, _TINY)
        share = (np.maximum(smaller, _TINY) / left).clip(max=1)
        area = scipy.special.betainc(np.where(flipped, b, a), np.where(flipped, a, b), share)
        # Under a sparse prior, chances underflow: spread each over the mass that does so.
        lost = (smaller >= 0) & (smaller < _TINY)
        area[lost] *= np.random.default_rng(0).random(np.count_nonzero(lost))
        return np.where(flipped, 1 - area, area)

    def logpdf(self, p: Array) -> Array:
        inside = (p >= 0).all(-1) & (abs(p.sum(-1) - 1) < _SIMPLEX_TOLERANCE)
        kernel = scipy.special.xlogy(self.concentration - 1, p).sum(-1)
        return np.where(inside, kernel - _log_beta(self.concentration), -np.inf)[..., None]

    def rvs(self, size: tuple[int, ...], random_state: np.random.Generator) -> Array:
        return random_state.dirichlet(self.concentration, size[:-1])


class _Labelled(tuple[float, ...]):
    """Numbers that came with labels, which the data's must match."""

    labels: list[Any]


def _as_concentration(name: str, value: Any) -> float | tuple[float, ...]:
    values, index = as_vector(name, value), own_labels(value)
    require(name, values, values >= 0, "must not be negative")
    if len(values) == 1:
        return values.item()
    if index is None or list(index) == list(range(len(values))):
        return tuple(values.tolist())
    labelled = _Labelled(values.tolist())
    labelled.labels = list(index)
    return labelled


@dataclass(frozen=True, kw_only=True)
class DirichletMultinomial(Family):
    """Counts in categories, and a Dirichlet prior on their chances ``p``.

    The data are one count for each category, or a table with one such row for each sample.
    ``categories=`` names them, as do the data's own pandas or xarray labels.

    Parameters
    ----------
    concentration : float or sequence of float
        The prior's worth in counts: one number for all categories, or one for each. Zeros are
        improper.
    """

    concentration: float | tuple[float, ...] = constant(
        "the prior's worth in counts: one number, or one for each category", check=_as_concentration
    )

    name = "dirichlet-multinomial"
    variables: ClassVar = {"p": ("category",)}
    columns = (
        Column("column", "the count in each category"),
        Column("categories", "the categories' names", labels=True, required=False),
    )
    _summary_type = Counts

    def __repr__(self) -> str:
        return f"{type(self).__name__}(concentration={self._shown()})"

    def statement(self) -> str:
        improper = ", improper" if self._improper() else ""
        return f"y ~ Multinomial(total, p)\np ~ Dirichlet(concentration {self._shown()}){improper}"

    def _shown(self) -> str:
        values = [f"{value:g}" for value in np.atleast_1d(self.concentration)]
        text = ", ".join(values if len(values) <= 8 else [*values[:3], "...", *values[-3:]])
        return text if len(values) == 1 else f"({text})"

    def _prior(self, size: int) -> Array:
        if np.size(self.concentration) not in (1, size):
            raise ValueError(
                f"concentration has {np.size(self.concentration)} entries, "
                f"but there are {size} categories"
            )
        return np.broadcast_to(self.concentration, size)

    def _read(self, data: Any, *, categories: Any = None) -> Observations:
        y = as_counts("data", data)
        if y.ndim == 2 and y.shape[1] == 1:
            y = y[:, 0]
        if y.ndim not in (1, 2) or y.shape[-1] < 2:
            raise ValueError(
                "data must hold a count for each of at least two categories, or rows of such "
                f"counts: got shape {y.shape}"
            )
        categories = own_labels(data, y.ndim - 1) if categories is None else categories
        labels = distinct_labels("categories", categories, None, y.shape[-1])
        own = getattr(self.concentration, "labels", None)
        if own and labels is not None and own != labels.tolist():
            raise ValueError(
                "concentration and data have different labels, or the same in another order: "
                "align them, or pass .to_numpy() to pair them by position"
            )
        return Observations({"y": y}, labels=labels, dims={"y": (None, "category")[-y.ndim :]})

    def _summarise(self, observations: Observations) -> Counts:
        rows = np.atleast_2d(observations.observed["y"])
        log_ways = log_factorials(rows.sum(axis=1)) - log_factorials(rows)
        return Counts(rows.sum(axis=0), log_ways, observations.labels)

    def _improper(self) -> str | None:
        return None if np.all(self.concentration) else "concentration has a zero"

    def _require_proper(self, summary: Counts) -> None:
        if (empty := self._update(summary) == 0).any():
            label = summary.coords["category"][empty.argmax()]
            raise improper_posterior(
                f"category {label} has concentration 0 and no counts. Use a positive concentration"
            )

    def _update(self, summary: Counts) -> Array:
        return self._prior(len(summary.counts)) + summary.counts

    def _joint(self, summary: Counts) -> Joint:
        total = self._update(summary)
        # Adding up the others, not subtracting from the sum, keeps a small remainder's digits.
        others = np.r_[0, np.cumsum(total)[:-1]] + np.r_[_tail_sums(total)[1:], 0]
        marginals = {"p": lambda: scipy.stats.beta(total, others)}
        return Joint(marginals, ("p",), {"p": lambda _: _Sticks(total)})

    def _log_evidence(self, summary: Counts) -> float:
        prior = self._prior(len(summary.counts))
        return summary.log_ways + _log_beta(self._update(summary)) - _log_beta(prior)

    def _predictive(self, posterior: Any, *, trials: int = 1) -> Any:
        concentration = self._update(posterior.summary)
        return scipy.stats.dirichlet_multinomial(concentration, as_integer("trials", trials))

    def _simulate(
        self, rng: np.random.Generator, truth: Truth, n: Any, *, categories: Any = None
    ) -> tuple[Any, dict]:
        sizes: tuple[Any, ...] = (self.concentration, truth.given.get("p"), categories)
        size = max(np.size(item) for item in sizes)
        if size < 2:
            raise ValueError("categories is needed, since concentration does not give their number")
        labels = distinct_labels("categories", categories, None, size)
        prior = self._prior(size)
        p = truth.choose(
            "p", lambda: rng.dirichlet(prior), proper=not self._improper(), size=size, within=(0, 1)
        )
        if abs(p.sum() - 1) > _SIMPLEX_TOLERANCE:
            raise ValueError(f"truth['p'] must add up to 1: got {p.sum():g}")
        counts = rng.multinomial(as_integer("n", n), p / p.sum())
        return counts, {} if labels is None else {"categories": labels}

    def _model(self, y: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import double

        prior = self._prior(y.shape[-1])
        if self._improper():
            p = pm.Dirichlet("p", np.ones(len(prior)), dims="category")
            pm.Potential("p_prior", double(prior - 1) * pm.math.log(p))
        else:
            p = pm.Dirichlet("p", double(prior), dims="category")
        dims = "category" if y.ndim == 1 else None
        pm.Multinomial("y", y.sum(axis=-1).astype(np.int64), p, observed=y, dims=dims)

    def _statistics(self, summary: Counts) -> dict[str, Any]:
        return gamma_statistics(self._prior(len(summary.counts)), 0.0, summary.counts, 1.0)

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        # Multinomial counts are Poisson counts given their total. The Poisson rates have no
        # constraint to couple them, so the sampler's work grows slowly with the categories.
        rates = gamma_variable("p", given)
        pm.Deterministic("p", rates / rates.sum())
