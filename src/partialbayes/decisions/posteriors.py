"""Reading a posterior in any of the forms that users hold one."""

import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from partialbayes.core.distributions import frozen_style, is_discrete
from partialbayes.core.inputs import Array, as_array
from partialbayes.decisions.density import Density
from partialbayes.decisions.functions import elementwise, require_function
from partialbayes.decisions.laws import Discrete, Draws, Law

_MIN_DRAWS = 10
_MOST_STRIDED = 4  # with more elements, reading each in place wastes more than a copy costs


class Sample(NamedTuple):
    """Draws of the parameter, and of the target shaped (chain, draw, element)."""

    theta: Any
    target: Array
    labels: list[str]
    shape: tuple[int, ...]

    def laws(self) -> list[Law]:
        """Split the target into its scalar elements."""
        columns = np.moveaxis(self.target, -1, 0)
        if len(columns) > _MOST_STRIDED:
            columns = np.ascontiguousarray(columns)
        return [Draws(column if self.theta is None else self.theta, column) for column in columns]


def is_distribution(posterior: Any) -> bool:
    """Say whether this is an exact distribution, as opposed to draws."""
    own = getattr(posterior, "__dict__", ())  # a DataFrame's column named cdf is no method
    return any(hasattr(type(posterior), name) or name in own for name in ("cdf", "rvs"))


def exact_laws(
    distribution: Any, g: Callable[..., Any] | None = None, name: str = "posterior", **options: Any
) -> tuple[list[Law], tuple[int, ...]]:
    """Return the law of g for each element of a SciPy-like distribution, and their shape."""
    if g is not None:
        require_function("g", g)
    if not is_distribution(distribution):
        raise ValueError(f"{name} must be a distribution, such as scipy.stats.norm(0, 1)")
    distribution = frozen_style(distribution)
    if not hasattr(distribution, "ppf"):
        raise ValueError("the distribution must be univariate: pass draws from a joint one")
    try:
        medians = np.asarray(distribution.ppf(0.5), dtype=np.float64)
    except TypeError:
        raise ValueError(f"{name} must be given its parameters, as in stats.gamma(3)") from None
    if not np.isfinite(medians).all():
        raise ValueError(f"{name} has no median: its parameters are invalid")
    discrete = is_discrete(distribution)
    parts = [_element(distribution, index, medians.shape) for index in np.ndindex(medians.shape)]
    laws: list[Law] = [
        Discrete(part, g) if discrete else Density(part, g, **options) for part in parts
    ]
    return laws, medians.shape


def scalar_law(posterior: Any, g: Callable[..., Any] | None) -> Law:
    """Return the law of a target that is one number."""
    laws = exact_laws(posterior, g)[0] if is_distribution(posterior) else None
    laws = laws or read_draws(posterior, g).laws()
    if len(laws) > 1:
        raise ValueError(
            f"posterior has {len(laws)} elements where one is needed: select one, or pass draws "
            "with a function g that combines them"
        )
    return laws[0]


def _element(distribution: Any, index: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    if not shape:
        return distribution
    if hasattr(distribution, "__getitem__"):
        return distribution[index if len(index) > 1 else index[0]]

    def pick(values: Any) -> Any:
        return np.broadcast_to(values, shape)[index]

    if hasattr(distribution, "dist"):
        return _refrozen(distribution, pick)

    def sliced(method: Any) -> Any:
        return lambda x: method(np.reshape(x, np.shape(x) + (1,) * len(shape)))[..., *index]

    names = [n for n in ("logpdf", "logpmf", "cdf", "sf", "ppf") if hasattr(distribution, n)]
    return SimpleNamespace(
        support=lambda: tuple(map(pick, distribution.support())),
        **{n: sliced(getattr(distribution, n)) for n in names},
    )


def _refrozen(frozen: Any, pick: Callable[[Any], Any]) -> Any:
    """Bind one element's parameters; freezing anew would rebuild SciPy's docstrings each time."""
    element = object.__new__(type(frozen))
    element.dist, element.args = frozen.dist, tuple(map(pick, frozen.args))
    element.kwds = {name: pick(value) for name, value in frozen.kwds.items()}
    return element


def read_draws(posterior: Any, g: Callable[..., Any] | None, *, vector: bool = False) -> Sample:
    """Return draws as (chain, draw, element). With ``vector``, a matrix is (draw, element)."""
    if _is_collection(posterior):
        theta = _variables(posterior)
        if g is None and len(theta.data_vars) > 1:
            raise ValueError(
                f"posterior holds {', '.join(map(str, theta.data_vars))}: pass one of them, as "
                "trace.posterior[name], or a function g of them all"
            )
        if g is None:
            return read_draws(next(iter(theta.data_vars.values())), None, vector=vector)
        leading = (theta.sizes["chain"], theta.sizes["draw"])
        axes: list[Any] = []
    else:
        theta, axes = _labelled("posterior", posterior, vector)
        leading = theta.shape[:2]
    target = theta
    if g is not None:
        require_function("g", g)
        result = g(theta) if getattr(theta, "ndim", None) != 2 else _of_scalars(g, theta)
        if "draw" not in getattr(result, "dims", ()) and np.shape(result)[:2] != leading:
            raise ValueError(
                f"g must keep the leading axes (chain, draw) = {leading}, as theta[..., 0] does: "
                f"it returned shape {np.shape(result)}"
            )
        target, named = _labelled("g(theta)", result, None)
        same = target.shape[2:] == tuple(map(len, axes)) and not hasattr(result, "dims")
        axes = axes if same else named
    if leading[1] < _MIN_DRAWS:
        raise ValueError(f"posterior needs at least {_MIN_DRAWS} draws a chain: got {leading[1]}")
    flat = target.reshape(*leading, -1)
    return Sample(None if g is None else theta, flat, element_names(axes), target.shape[2:])


def _of_scalars(g: Callable[..., Any], theta: Array) -> Array:
    """Apply a g that may expand each draw to a vector, as x * slope does for several x."""
    try:
        result = g(theta)
        if np.shape(result)[:2] == theta.shape:
            return result
    except (TypeError, ValueError):
        pass
    return elementwise("g", g, theta)


def element_names(axes: list[Any]) -> list[str]:
    """Label the elements of an array in C order, given the labels along each axis."""
    indexes = np.ndindex(*map(len, axes))
    return [", ".join(str(axis[i]) for axis, i in zip(axes, at, strict=True)) for at in indexes]


def _is_collection(posterior: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return isinstance(posterior, Mapping) or bool(xarray and isinstance(posterior, xarray.DataTree))


def _variables(posterior: Any) -> Any:
    from partialbayes.core.traces import load_trace

    if any(map(is_distribution, posterior.values())):
        raise ValueError(
            f"posterior holds the marginals of {', '.join(map(str, posterior))}: pass one of "
            "them, as exact[name], or draws if their joint distribution matters"
        )
    return load_trace(posterior)["posterior"].to_dataset()


def _labelled(name: str, draws: Any, vector: bool | None) -> tuple[Array, list[Any]]:
    """Return an array that starts (chain, draw), and the labels of its other axes."""
    if hasattr(draws, "dims") and {"draw", "sample"} & set(draws.dims):
        draws = draws if "chain" in draws.dims or "sample" in draws.dims else _one_chain(draws)
        leading = ["sample"] if "sample" in draws.dims else ["chain", "draw"]
        draws = draws.transpose(*leading, ...)
        array = as_array(name, draws.values)
        axes = [draws[dim].values for dim in draws.dims[len(leading) :]]
        return array if len(leading) == 2 else array[None], axes
    array = as_array(name, draws)
    if array.ndim == 0:
        raise ValueError(f"{name} must be a distribution or draws: got one number")
    if hasattr(draws, "columns") and array.shape[1] > 1:
        return array[None], [list(draws.columns)]
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        array = array.reshape(1, -1)
    elif array.ndim == 2 and vector:
        array = array[None]
    if vector is not None and array.shape[0] > array.shape[1]:
        raise ValueError(
            f"{name} has shape {array.shape}, which as (chain, draw) is more chains than draws: "
            "add a leading axis for one chain, or label the axes in a DataArray"
        )
    return array, [range(length) for length in array.shape[2:]]


def _one_chain(draws: Any) -> Any:
    return draws.drop_vars("chain", errors="ignore").expand_dims("chain")
