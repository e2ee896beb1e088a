"""Reading coefficients from a fitted regression, without importing the library that fitted it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array, as_array, as_vector

_RUNAWAY = 100  # a standard error of this many log odds, or log rates, for one sd of a column


def coefficients(fit: Any, target: str, nuisance: Sequence[str]) -> tuple[Array, Array, float]:
    """Return the estimates, ordered (nuisance..., target), their covariance and its df."""
    if not (hasattr(fit, "params") and hasattr(fit, "cov_params")):
        raise ValueError(
            "fit must be a fitted statsmodels model, with params and cov_params(): "
            f"got {type(fit).__name__}; call its .fit() first"
        )
    model: Any = getattr(fit, "model", None)
    names = list(fit.params.index if hasattr(fit.params, "index") else model.exog_names)
    wanted = [*nuisance, target]
    for name in wanted:
        if name not in names:
            role = "target" if name == target else "nuisance"
            listed = ", ".join(map(repr, names))
            raise ValueError(f"{role} {name!r} is not a coefficient of the fit; it has {listed}")
    if not nuisance or len(set(wanted)) < len(wanted):
        raise ValueError("nuisance must name one or more coefficients, once each, and not target")
    optimiser = getattr(fit, "mle_retvals", None) or {}
    if not (getattr(fit, "converged", True) and optimiser.get("converged", True)):
        raise ValueError("fit did not converge: refit it, and look for perfectly predicted rows")
    positions = [names.index(name) for name in wanted]
    design = np.asarray(getattr(model, "exog", np.empty((0, 0))), dtype=float)
    columns = {names[p]: p for p in positions if design.ndim == 2 and p < design.shape[1]}
    if columns:
        _require_identified(design, columns)
    cov = as_array("fit.cov_params()", np.asarray(fit.cov_params())[np.ix_(positions, positions)])
    if getattr(fit, "scale", None) == 1 and not hasattr(model, "wendog"):  # not least squares
        for name, position in columns.items():
            se = np.sqrt(cov[wanted.index(name), wanted.index(name)])
            if se * design[:, position].std() > _RUNAWAY:
                raise ValueError(
                    f"the coefficient of {name!r} is running off to infinity (se {se:.3g}): some "
                    "rows are predicted perfectly; drop that column or merge its levels"
                )
    df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", math.inf)
    uses_t = getattr(fit, "use_t", False)
    return as_vector("fit.params", fit.params)[positions], cov, float(df) if uses_t else math.inf


def _require_identified(design: Array, columns: dict[str, int]) -> None:
    """Refuse what a pseudo-inverse has filled in: such a fit looks sound, and is arbitrary."""
    triangle = np.linalg.qr(design, mode="r")
    lengths = np.linalg.norm(triangle, axis=0)
    _, values, vectors = np.linalg.svd(triangle / np.where(lengths > 0, lengths, 1))
    null = vectors[np.count_nonzero(values > 1e-12 * values[0]) :]
    for name, position in columns.items():
        if np.linalg.norm(null[:, position]) > 1e-6:
            raise ValueError(
                f"the coefficient of {name!r} is not identified: its column is constant "
                "or a combination of the others; drop a redundant column and refit"
            )
