"""A PyMC model, or a part of one, as PyTensor expressions of its unknowns and its data."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.type import RandomType

from partialbayes.engine.evaluation import value_of
from partialbayes.engine.fingerprint import fingerprint
from partialbayes.engine.reduction import reduced_logp


@dataclass(frozen=True, eq=False)
class Graph:
    """Expressions of ``values`` (the unknowns, unconstrained) and of the leaves in ``slots``.

    ``data`` holds each slot's present value. Graphs with the same ``key`` compute the same
    functions of their slots; the key is None where that cannot be told.
    """

    names: tuple[str, ...]
    values: list[Variable]
    constrained: list[Variable]  # stand-ins for the unknowns, which ``forward`` unconstrains
    slots: dict[str, Variable]
    data: dict[str, np.ndarray]
    frozen: dict[Variable, np.ndarray]  # other shared leaves, as they were when the key was made
    logp: Variable
    outputs: dict[str, Variable]
    start: list[Variable]
    forward: list[Variable]
    key: str | None


def require_model(model: Any) -> None:
    """Refuse anything but a PyMC model."""
    if not isinstance(model, pm.Model):
        raise ValueError(f"model must be a pm.Model: got {type(model).__name__}")


def require_continuous(unknowns: Sequence[Variable]) -> None:
    """Refuse what no NUTS can sample."""
    if not unknowns:
        raise ValueError("the model has no unknowns to sample")
    if discrete := [rv.name for rv in unknowns if np.dtype(rv.dtype).kind != "f"]:
        raise ValueError(
            f"NUTS cannot sample the discrete unknowns {', '.join(discrete)}: sum them out with "
            "pm.Mixture or pymc_extras.marginalize, or use pm.sample"
        )
    if single := [rv.name for rv in unknowns if rv.dtype != "float64"]:
        raise ValueError(f"{', '.join(single)} must be float64: unset PyTensor's floatX")


def build_graph(
    model: Any,
    *,
    varying: Collection[str],
    given: Mapping[str, Any],
    unknowns: Collection[str] | None,
    terms: Collection[str] | None,
    jacobian: bool,
    reduce: bool,
) -> Graph:
    """See ``log_density`` for the arguments. The model is left untouched."""
    require_model(model)
    free = [rv for rv in model.free_RVs if rv.name not in given]
    free = [rv for rv in free if unknowns is None or rv.name in unknowns]
    require_continuous(free)

    slots, data = _named_inputs(model, varying, given)
    values = {rv: slots.get(rv.name, value) for rv, value in model.rvs_to_values.items()}
    transforms = {rv: None if rv.name in slots else t for rv, t in model.rvs_to_transforms.items()}
    maps = {"rvs_to_values": values, "rvs_to_transforms": transforms}

    rvs, potentials = (
        [term for term in group if terms is None or term.name in terms]
        for group in (model.basic_RVs, model.potentials)
    )
    factors = transformed_conditional_logp(rvs, jacobian=jacobian, **maps)
    reduced = reduce and set(varying) <= set(given)
    if reduced:
        shorter = [_reduced(model, rv, maps) for rv in rvs]
        reduced = any(factor is not None for factor in shorter)
        factors = [old if new is None else new for old, new in zip(factors, shorter, strict=True)]
    factors += replace_rvs_by_values(potentials, **maps)
    logp = pt.add(0.0, *(pt.as_tensor(f, allow_xtensor_conversion=True).sum() for f in factors))

    absent = {values[rv] for rv in model.free_RVs if rv not in free and rv.name not in given}
    reported = [*free, *model.deterministics]
    outputs = {
        variable.name: output
        for variable, output in zip(reported, replace_rvs_by_values(reported, **maps), strict=True)
        if not absent or absent.isdisjoint(graph_inputs([output]))
    }
    known = {
        rv: values[rv] for rv in model.basic_RVs if rv.name in given or rv in model.observed_RVs
    }
    constrained = [rv.type() for rv in free]
    initial = {
        rv: value
        for rv, value in model.rvs_to_initial_values.items()
        if rv in free and not isinstance(value, str | None)
    }
    start = _unconstrained(free, transforms, initial, known)
    start = [pt.zeros_like(value) if _is_random(value) else value for value in start]
    forward = _unconstrained(free, transforms, dict(zip(free, constrained, strict=True)), known)
    if any(map(_is_random, [logp, *outputs.values()])):
        raise ValueError(
            "the model's density or a Deterministic is itself random, as with pm.Minibatch, "
            "pm.Simulator or a .dist() used as a number: NUTS needs a fixed density"
        )

    expressions = [logp, *outputs.values(), *start, *forward]
    leaves = list(graph_inputs(expressions))
    if not absent.isdisjoint(leaves):
        needed = ", ".join(rv.name for rv in model.free_RVs if values[rv] in absent & set(leaves))
        raise ValueError(f"this part of the model also depends on {needed}")
    if reduced:
        slots = {name: leaf for name, leaf in slots.items() if leaf in leaves or name in given}
        data = {name: data[name] for name in slots}
    for leaf in leaves:
        if leaf not in slots.values() and (value := _argument(leaf)) is not None:
            name = f"#{len(slots)}"
            slots[name], data[name] = leaf, value
    unknown_values = [values[rv] for rv in free]
    inputs = [*unknown_values, *constrained, *slots.values()]
    layout = (len(free), len(outputs), [(value.shape, value.dtype.str) for value in data.values()])
    return Graph(
        names=tuple(rv.name for rv in free),
        values=unknown_values,
        constrained=constrained,
        slots=slots,
        data=data,
        frozen={
            leaf: leaf.get_value()
            for leaf in leaves
            if isinstance(leaf, SharedVariable) and leaf not in inputs
        },
        logp=logp,
        outputs=outputs,
        start=start,
        forward=forward,
        key=fingerprint(inputs, expressions, layout),
    )


def _reduced(model: Any, rv: Any, maps: Mapping[str, Any]) -> Variable | None:
    """Return an observed normal vector's log density in a shorter form, if it has one."""
    if type(rv.owner.op) is not NormalRV or rv.ndim != 1 or rv not in model.observed_RVs:
        return None
    mean, sd = replace_rvs_by_values(rv.owner.op.dist_params(rv.owner), **maps)
    return reduced_logp(model.rvs_to_values[rv], mean, sd)


def _named_inputs(
    model: Any, varying: Collection[str], given: Mapping[str, Any]
) -> tuple[dict[str, Variable], dict[str, np.ndarray]]:
    """Make a slot of each given unknown, observed array and ``pm.Data``."""
    known = [variable.name for variable in (*model.observed_RVs, *model.data_vars)]
    if strangers := [name for name in varying if name not in known and name not in given]:
        raise ValueError(
            f"data names {', '.join(map(repr, strangers))}, but the model's observed variables and "
            f"pm.Data are {', '.join(known) or 'none'}"
        )
    slots, data = {}, {}
    for rv in model.basic_RVs:
        value = model.rvs_to_values[rv]
        if rv.name in given:
            slots[rv.name], data[rv.name] = rv.type(), np.asarray(given[rv.name], rv.dtype)
        elif isinstance(value, Constant):
            slots[rv.name], data[rv.name] = value.type(), np.asarray(value.data)
        elif rv.name in varying:
            slots[rv.name], data[rv.name] = value.type(), value_of(value)
    for variable in model.data_vars:
        if variable.name in varying or _argument(variable) is not None:
            if variable.name in varying and not isinstance(variable, SharedVariable):
                raise ValueError(f"{variable.name} is frozen in this model, so it cannot vary")
            slots[variable.name], data[variable.name] = variable, value_of(variable)
    return slots, data


def _argument(leaf: Variable) -> np.ndarray | None:
    """Return the value of a leaf that compiled code should take as an argument, if it is one.

    Integers that may set a shape, and masks, have to be known when compiling.
    """
    if not isinstance(leaf, Constant | SharedVariable) or not hasattr(leaf.type, "dtype"):
        return None
    value = value_of(leaf)
    if isinstance(leaf, Constant):
        return value if value.dtype.kind == "f" and value.size > 1 else None
    return value if value.dtype.kind == "f" or (value.dtype.kind in "iu" and value.ndim) else None


def _unconstrained(
    free: list[Variable],
    transforms: dict[Variable, Any],
    chosen: dict[Variable, Any],
    known: dict[Variable, Variable],
) -> list[Variable]:
    """Transform the ``chosen`` values of the unknowns; the others take PyMC's starting values."""
    return make_initial_point_expression(
        free_rvs=[*free, *known],
        rvs_to_transforms=transforms,
        initval_strategies={
            rv: pt.as_tensor(value, allow_xtensor_conversion=True)
            for rv, value in (chosen | known).items()
        },
        return_transformed=True,
    )[: len(free)]


def _is_random(expression: Variable) -> bool:
    return any(isinstance(leaf.type, RandomType) for leaf in graph_inputs([expression]))
