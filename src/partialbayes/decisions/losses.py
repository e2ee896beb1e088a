"""Loss functions L(target, action). Each is callable on arrays, and knows how it is minimised."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from partialbayes.core.inputs import Array, as_number
from partialbayes.decisions import monte_carlo, windows
from partialbayes.decisions.density import Density
from partialbayes.decisions.functions import elementwise, require_function
from partialbayes.decisions.laws import Draws, Law
from partialbayes.decisions.optimum import Optimum, attained, infinite, search, unattained
from partialbayes.decisions.quadrature import TOLERANCE, boundary
from partialbayes.decisions.vector_losses import (
    AbsoluteDistance,
    SquaredDistance,
    SupremumDistance,
    VectorLoss,
)

__all__ = [
    "Absolute",
    "AbsoluteDistance",
    "Asymmetric",
    "Interval",
    "Linex",
    "Loss",
    "Pinball",
    "ScaleInvariant",
    "Squared",
    "SquaredDistance",
    "SupremumDistance",
    "TruncatedQuadratic",
    "WeightedSquared",
]


class Loss(ABC):
    """A loss for one number. Subclasses need only ``__call__``; a plain function serves too."""

    bounded: ClassVar[bool] = False
    equivariant: ClassVar[tuple[str, ...]] = ()
    """Whether the best action follows a "shift" or a "scale" of the target."""

    @abstractmethod
    def __call__(self, target: Any, action: Any) -> Array:
        """Return the loss of taking ``action`` when the truth is ``target``."""

    def evaluate(self, theta: Any, target: Array, action: Any) -> Array:
        """Return the loss when the parameter is ``theta`` and g(theta) is ``target``."""
        return self(target, action)

    def kinks(self, action: float) -> Sequence[float]:
        """Return the targets at which the loss may not be smooth."""
        return [action]

    def expected(self, law: Law, action: float, tolerance: float = TOLERANCE) -> float:
        """Return the expected loss of an action."""
        return law.expect(lambda x, t: self.evaluate(x, t, action), self.kinks(action), tolerance)

    def solve(self, law: Law) -> Optimum:
        """Find the best action, on the target's scale or any other."""
        marks, powers = law.landmarks(), np.geomspace(1e-8, 1e8, 17)
        outward = law.scale * np.geomspace(0.25, 4.0**12, 14)
        beyond = [marks.min() - outward, marks.max() + outward, -powers, [0.0, 0.5], powers]
        grid, centre = np.concatenate([marks, *beyond]), float(law.rough_quantiles(0.5))
        if self.expected(law, centre) == math.inf:
            # An action far out in a tail hides that tail's divergence behind its own huge loss.
            grid = grid[(np.abs(grid - centre) <= 100 * law.scale) | (np.abs(grid) <= 100)]
        found = search(lambda a, tol: self.expected(law, a, tol), grid, law.scale)
        if found.status != "not unique":
            return found
        lo, hi = max(found.minimisers, key=lambda ends: ends[1] - ends[0])
        if isinstance(law, Draws):  # a step function of the draws is flat between any two
            return (
                attained([((lo + hi) / 2,) * 2], found.expected_loss) if hi - lo < 1e300 else found
            )
        # Past the bulk of an unbounded target, a loss that is still falling underflows to flat.
        first, last = law.rough_quantiles([1e-14, 1 - 1e-14])
        if lo == -math.inf and hi < first - law.scale:
            return unattained(-1)
        return unattained(1) if hi == math.inf and lo > last + law.scale else found

    def mcse(self, draws: Draws, action: float) -> float:
        """Return the Monte Carlo error of the best action."""
        return monte_carlo.resampled_mcse(
            draws, lambda a: self.evaluate(draws.theta, draws.target, a), action
        )

    def tail(self, draws: Draws, action: float, losses: Array) -> Array | None:
        """Return values whose upper tail is as heavy as that of ``losses``; None if bounded."""
        return None if self.bounded else losses

    def _set(self, name: str, **bounds: Any) -> None:
        object.__setattr__(self, name, as_number(name, getattr(self, name), **bounds))


@dataclass(frozen=True)
class Squared(Loss):
    """(target − action)². The best action is the mean, and its expected loss the variance."""

    equivariant = ("shift", "scale")

    def __call__(self, target: Any, action: Any) -> Array:
        return np.square(np.subtract(target, action, dtype=float))

    def solve(self, law: Law) -> Optimum:
        mean, variance = law.moments()
        if math.isfinite(variance):
            return attained([(mean, mean)], variance)
        if math.isfinite(mean):
            return infinite(f"The posterior has a mean, {mean:.7g}, but no variance.")
        return infinite("The posterior has no mean.")

    def mcse(self, draws: Draws, action: float) -> float:
        return monte_carlo.mean_error(draws.target)


@dataclass(frozen=True)
class WeightedSquared(Loss):
    """weight(theta) · (g(theta) − action)². The best action is E[weight · g] / E[weight].

    ``weight`` receives the parameter itself, as g does.
    """

    weight: Callable[[Any], Any]

    def __post_init__(self) -> None:
        require_function("weight", self.weight)

    def __call__(self, target: Any, action: Any) -> Array:
        return self.evaluate(target, np.asarray(target, dtype=float), action)

    def weights(self, theta: Any, target: Array) -> Array:
        """Return the weight that goes with each target."""
        if not hasattr(theta, "data_vars") and np.shape(theta) == target.shape:
            weights = elementwise("weight", self.weight, np.asarray(theta, dtype=float))
        else:
            weights = np.asarray(self.weight(theta), dtype=float)
        if weights.shape != target.shape:
            raise ValueError(f"weight must return one number for each draw: got {weights.shape}")
        if not np.all(weights >= 0):
            raise ValueError(f"weight must not be negative or nan: got {weights.min():g}")
        return weights

    def evaluate(self, theta: Any, target: Array, action: Any) -> Array:
        return self.weights(theta, target) * (target - action) ** 2

    def solve(self, law: Law) -> Optimum:
        total = law.expect(self.weights)
        if total == 0:
            return attained([(-math.inf, math.inf)], 0.0)
        if not math.isfinite(total):
            return infinite("The weight has no mean; only an action at its pole can escape that.")
        centre = 0.0 if isinstance(law, Draws) else float(law.rough_quantiles(0.5))
        action = centre + law.expect(lambda x, t: self.weights(x, t) * (t - centre)) / total
        if not math.isfinite(action):
            return infinite()
        return attained([(action, action)], self.expected(law, action))

    def mcse(self, draws: Draws, action: float) -> float:
        weights = self.weights(draws.theta, draws.target)
        return monte_carlo.mean_error(weights * (draws.target - action)) / float(weights.mean())


@dataclass(frozen=True)
class ScaleInvariant(WeightedSquared):
    """((target − action) / target)². The best action is E[1/target] / E[1/target²]."""

    weight: Callable[[Any], Any] = field(default=np.reciprocal, init=False, repr=False)
    equivariant = ("scale",)

    def weights(self, theta: Any, target: Array) -> Array:
        return self.weight(target**2)

    def evaluate(self, theta: Any, target: Array, action: Any) -> Array:
        return (1 - action / target) ** 2

    def solve(self, law: Law) -> Optimum:
        second = math.inf if law.reaches_zero() else law.expect(self.weights)
        if not math.isfinite(second):
            return infinite(
                "The target comes too close to 0 for 1/target² to have a mean. Only the action 0 "
                "escapes that, and it costs 1 whatever the truth."
            )
        action = law.expect(lambda _, t: 1 / t) / second
        return attained([(action, action)], self.expected(law, action))


class _Quantile(Loss):
    """A loss whose best action is a quantile."""

    probability: float
    equivariant = ("shift", "scale")

    def solve(self, law: Law) -> Optimum:
        low, high = law.quantiles(self.probability)
        found = attained([(low, high)], self.expected(law, low))
        if found.status == "infinite":
            return infinite(
                f"The posterior has no mean; its {self.probability:g} quantile is {low:.7g}."
            )
        return found

    def mcse(self, draws: Draws, action: float) -> float:
        return monte_carlo.quantile_mcse(draws, self.probability, action)


@dataclass(frozen=True)
class Absolute(_Quantile):
    """|target − action|. The best action is the median."""

    probability = 0.5

    def __call__(self, target: Any, action: Any) -> Array:
        return np.abs(np.subtract(target, action, dtype=float))


@dataclass(frozen=True)
class Pinball(_Quantile):
    """Each unit too low costs ``probability``, and each too high the rest of 1.

    The best action is that quantile.
    """

    probability: float

    def __post_init__(self) -> None:
        self._set("probability", above=0, below=1)

    def tail(self, draws: Draws, action: float, losses: Array) -> Array:
        return np.abs(draws.target - action)  # the two slopes would splice two tails into one

    def __call__(self, target: Any, action: Any) -> Array:
        shortfall = np.subtract(target, action, dtype=float)
        return np.maximum(self.probability * shortfall, (self.probability - 1) * shortfall)


@dataclass(frozen=True)
class Linex(Loss):
    """exp(c·e) − c·e − 1 for the error e = action − target, with c the ``asymmetry``.

    A positive c makes overshooting the costlier error. The best action is −log E[exp(−c·target)]/c.
    """

    asymmetry: float
    equivariant = ("shift",)

    def __post_init__(self) -> None:
        self._set("asymmetry")
        if self.asymmetry == 0:
            raise ValueError("asymmetry must not be 0: the limit there is Squared()")

    def __call__(self, target: Any, action: Any) -> Array:
        error = self.asymmetry * np.subtract(action, target, dtype=float)
        return np.expm1(error) - error

    def solve(self, law: Law) -> Optimum:
        c, mean = self.asymmetry, law.moments()[0]
        if not math.isfinite(mean):
            return infinite("The posterior has no mean.")
        least = law.log_expect(lambda _, t: c * (mean - t))
        if not math.isfinite(least):
            return infinite(f"exp({-c:g} × target) has no mean.")
        if least < 1e-4:  # the logarithm of a mean near 1 has lost its digits
            least = math.log1p(law.expect(lambda _, t: self(t, mean), tolerance=1e-7))
        return attained([(mean - least / c,) * 2], least)

    def mcse(self, draws: Draws, action: float) -> float:
        terms = np.expm1(self.asymmetry * (action - draws.target))
        return monte_carlo.mean_error(terms) / abs(self.asymmetry)


class _Window(Loss):
    """A loss that stops growing at some distance, so its expectation may have several minima."""

    bounded = True
    equivariant = ("shift",)

    @property
    @abstractmethod
    def _reach(self) -> float: ...

    @abstractmethod
    def _sweep(self, values: Array, masses: Array) -> list[tuple[float, float]]: ...

    def kinks(self, action: float) -> Sequence[float]:
        return [action - self._reach, action + self._reach]

    def solve(self, law: Law) -> Optimum:
        best = self._sweep(*law.atoms)
        if isinstance(law, Density):
            marks = np.concatenate([law.landmarks(), law.atoms[0][[0, -1]]])
            grid = np.concatenate([marks - self._reach, marks, marks + self._reach, best[0]])
            return search(lambda a, tol: self.expected(law, a, tol), grid, law.scale)
        if isinstance(law, Draws):  # ties among draws are chance, not the posterior's
            best = [(sum(best[len(best) // 2]) / 2,) * 2]
        return attained(best, self.expected(law, sum(best[0]) / 2))


@dataclass(frozen=True)
class Interval(_Window):
    """1 if the target is more than ``half_width`` from the action, else 0.

    The best action is the midpoint of the most probable interval of that half-width.
    """

    half_width: float

    def __post_init__(self) -> None:
        self._set("half_width", above=0)

    def __call__(self, target: Any, action: Any) -> Array:
        distance = np.abs(np.subtract(target, action, dtype=float))
        return (distance > self.half_width * (1 + 1e-13)).astype(float)  # 0.4 − 0.1 is 0.3

    def solve(self, law: Law) -> Optimum:
        found = super().solve(law)
        if found.expected_loss > 0 or not isinstance(law, Density) or law.g is not None:
            return found
        if np.isfinite(law.distribution.support()).all():
            return found
        # The mass left out has underflowed; it is least where the two ends' densities are equal.
        logpdf, reach = law.distribution.logpdf, self.half_width
        lo, hi = np.transpose(found.minimisers[:1])
        (action,) = boundary(lambda a: logpdf(a - reach) < logpdf(a + reach), lo, hi)
        return attained([(action, action)], 0.0)

    def expected(self, law: Law, action: float, tolerance: float = TOLERANCE) -> float:
        if isinstance(law, Density) and law.g is None:
            below, above = self.kinks(action)
            return float(law.distribution.cdf(below) + law.distribution.sf(above))
        return super().expected(law, action, tolerance)

    @property
    def _reach(self) -> float:
        return self.half_width

    def _sweep(self, values: Array, masses: Array) -> list[tuple[float, float]]:
        return windows.fullest_windows(values, masses, self.half_width)


@dataclass(frozen=True)
class TruncatedQuadratic(_Window):
    """min((target − action)², cutoff²): errors beyond ``cutoff`` all cost the same."""

    cutoff: float

    def __post_init__(self) -> None:
        self._set("cutoff", above=0, below=1e150)

    def __call__(self, target: Any, action: Any) -> Array:
        return np.minimum(np.square(np.subtract(target, action, dtype=float)), self.cutoff**2)

    @property
    def _reach(self) -> float:
        return self.cutoff

    def _sweep(self, values: Array, masses: Array) -> list[tuple[float, float]]:
        return [(a, a) for a in windows.best_trimmed_means(values, masses, self.cutoff)]


@dataclass(frozen=True)
class Asymmetric(Loss):
    """1 if the action overshoots the target, else 0.

    Undershooting is free, so no single action is ever best: it is a loss for judging rules.
    """

    bounded = True

    def __call__(self, target: Any, action: Any) -> Array:
        return np.less(target, action).astype(float)

    def solve(self, law: Law) -> Optimum:
        lowest = law.lowest
        return unattained(-1) if lowest == -math.inf else attained([(-math.inf, lowest)], 0.0)


@dataclass(frozen=True, repr=False)
class _Function(Loss):
    function: Callable[..., Any]

    def __call__(self, target: Any, action: Any) -> Array:
        return elementwise("loss", self.function, target, action)

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return "the given loss" if name == "<lambda>" else name


def as_loss(loss: Any) -> Loss | VectorLoss:
    """Return a loss object for ``None`` (squared loss), a loss object or a function."""
    if isinstance(loss, type) and issubclass(loss, Loss | VectorLoss):
        raise ValueError(f"loss must be an instance: write {loss.__name__}(...), with brackets")
    if isinstance(loss, Loss | VectorLoss):
        return loss
    if loss is None:
        return Squared()
    if not callable(loss):
        raise ValueError(
            f"loss must be one of pb.losses or a function(theta, action): got {loss!r}"
        )
    return _Function(loss)
