"""Groups of normal values, each with its own mean and its own variance."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from partialbayes.core.inputs import as_number, as_vector, require_aligned
from partialbayes.core.labels import encode_labels
from partialbayes.families.base import Column, constant
from partialbayes.families.contrasts import MIN_DF, StudentSum
from partialbayes.families.normal_gamma import NormalGammaPrior
from partialbayes.families.posterior import Posterior
from partialbayes.families.simulation import Truth, sample_size
from partialbayes.families.summaries import Moments, Observations, pool, require_finite_squares


@dataclass(frozen=True, eq=False)
class GroupMoments(Moments):
    """Each group's size, mean and sum of squares, in the order of ``labels``."""

    labels: Any = None

    @property
    def coords(self) -> dict[str, Any]:
        return {"group": self.labels}

    def _merge(self, other: Self) -> Self:
        both = [*self.labels.tolist(), *other.labels.tolist()]
        codes, labels = encode_labels("groups", both, sort=True)
        parts = np.zeros((2, 3, len(labels)))
        places = np.split(codes, [len(self.labels)])
        for part, batch, where in zip(parts, (self, other), places, strict=True):
            part[:, where] = batch.n, batch.mean, batch.squares
        return type(self)(*pool(Moments(*parts[0]), Moments(*parts[1]), np.multiply), labels)


@dataclass(frozen=True, repr=False, eq=False)
class AnovaPosterior(Posterior):
    """The posterior of each group's mean and variance, and of contrasts between the means."""

    family: "HeteroscedasticAnova"
    summary: GroupMoments

    def contrast(self, weights: Any) -> StudentSum:
        """Return the distribution of a weighted sum of the means.

        ``weights`` maps groups to numbers, as ``{"B": 1, "A": -1}``, or has one for each group.
        """
        labels = self.summary.labels.tolist()
        if hasattr(weights, "keys"):
            named = dict(weights)
            if unknown := [label for label in named if label not in labels]:
                raise ValueError(f"weights names {unknown}, but the groups are {labels}")
            weights = [as_number(f"weights[{label!r}]", named.get(label, 0)) for label in labels]
        weights = as_vector("weights", weights)
        if len(weights) != len(labels):
            raise ValueError(f"weights must have {len(labels)} entries: got {len(weights)}")
        if not (used := weights != 0).any():
            raise ValueError("weights must not all be zero")
        df, mean, scale = (values[used] for values in self.family._student(self.summary))
        if df.min() < MIN_DF:
            raise ValueError(
                f"weights includes a group whose mean has {df.min():g} degrees of freedom, and a "
                f"contrast needs {MIN_DF}: use more values or a larger shape"
            )
        weights = weights[used]
        centre = weights @ (mean - mean[0]) + weights.sum() * mean[0]
        return StudentSum(centre, abs(weights) * scale, df)


@dataclass(frozen=True, kw_only=True)
class HeteroscedasticAnova(NormalGammaPrior):
    """Normal values with ``groups=``, each group having its own ``mu`` and ``sigma2``.

    Groups are listed in sorted order. The posterior's ``contrast`` compares their means.

    Parameters
    ----------
    shape, rate : float
        Of the gamma prior on each ``1 / sigma2``. Either may be 0, which is improper.
    mu0, kappa0 : float
        As in ``NormalGamma``. The default is a flat prior on each mean; the marginal likelihood
        needs ``kappa0 > 0``.
    """

    mu0: float = constant("the prior mean of each mu", 0.0)
    kappa0: float = constant("the prior's worth in observations; 0 is flat", 0.0, at_least=0)

    name = "heteroscedastic-anova"
    variables: ClassVar = {"mu": ("group",), "sigma2": ("group",)}
    columns = (Column("column", "the values"), Column("groups", "each value's group", labels=True))
    _summary_type = GroupMoments

    def posterior(self, data: Any, **design: Any) -> AnovaPosterior:
        """Return the exact posterior."""
        return AnovaPosterior(self, self.summarise(data, **design))

    def _read(self, data: Any, *, groups: Any = None) -> Observations:
        y = as_vector("data", data)
        codes, labels = _encode(groups)
        require_aligned(data=data, groups=groups)
        return Observations({"y": y}, {"group_index": codes}, labels)

    def _summarise(self, observations: Observations) -> GroupMoments:
        y, codes = observations.observed["y"], observations.constants["group_index"]
        n = np.bincount(codes).astype(float)
        origin = np.empty(len(n))
        origin[codes] = y  # any one value from each group
        with np.errstate(over="ignore", invalid="ignore"):
            centred = y - origin[codes]
            mean = np.bincount(codes, centred) / n
            centred -= mean[codes]
            squares = np.bincount(codes, np.square(centred, out=centred))
        require_finite_squares(squares)
        return GroupMoments(n, origin + mean, squares, observations.labels)

    def _simulate(
        self, rng: np.random.Generator, truth: Truth, n: Any, *, groups: Any = None
    ) -> tuple[Any, dict]:
        codes, labels = _encode(groups)
        if n is not None:
            codes = np.resize(codes, sample_size(n))
        if np.bincount(codes, minlength=len(labels)).min() == 0:
            raise ValueError(f"n = {n} leaves some of the {len(labels)} groups empty")
        mean, sd = self._choose(rng, truth, len(labels))
        return rng.normal(mean[codes], sd[codes]), {"groups": labels[codes]}

    def _model(self, y: Any, group_index: Any) -> None:
        import pymc as pm

        from partialbayes.families.graphs import gamma_prior

        sigma2 = gamma_prior("sigma2", self.shape, self.rate, inverse=True, dims="group")
        mu = self._mean_prior(sigma2, "group")
        pm.Normal("y", mu[group_index], (sigma2**0.5)[group_index], observed=y)

    @staticmethod
    def _summary_model(given: Any) -> None:
        import pymc as pm

        pm.Deterministic("sigma2", 1 / NormalGammaPrior._mean_and_precision(given))


def _encode(groups: Any) -> tuple[Any, Any]:
    if groups is None:
        raise ValueError("groups is needed: one label for each value")
    return encode_labels("groups", groups, sort=True)
