"""Reading coefficients from a fitted regression, without importing the library that fitted it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from partialbayes.core.inputs import Array, as_array, as_vector


def coefficients(fit: Any, target: str, nuisance: Sequence[str]) -> tuple[Array, Array, float]:
    """Return the estimates, ordered (nuisance..., target), their covariance and its df."""
    if not (hasattr(fit, "params") and hasattr(fit, "cov_params")):
        raise ValueError(
            "fit must be a fitted statsmodels model, with params and cov_params(): "
            f"got {type(fit).__name__}; call its .fit() first"
        )
    model = getattr(fit, "model", None)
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
    if getattr(model, "exog", None) is not None:
        _require_identified(np.asarray(model.exog, dtype=float), positions, names)
    cov = as_array("fit.cov_params()", np.asarray(fit.cov_params())[np.ix_(positions, positions)])
    df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", math.inf)
    uses_t = getattr(fit, "use_t", False)
    return as_vector("fit.params", fit.params)[positions], cov, float(df) if uses_t else math.inf


def _require_identified(design: Array, positions: list[int], names: list[str]) -> None:
    """Refuse what a pseudo-inverse has filled in: such a fit looks sound, and is arbitrary."""
    triangle = np.linalg.qr(design, mode="r")
    lengths = np.linalg.norm(triangle, axis=0)
    _, values, vectors = np.linalg.svd(triangle / np.where(lengths > 0, lengths, 1))
    null = vectors[np.count_nonzero(values > 1e-12 * values[0]) :]
    for position in positions:
        if position < design.shape[1] and np.linalg.norm(null[:, position]) > 1e-6:
            raise ValueError(
                f"the coefficient of {names[position]!r} is not identified: its column is constant "
                "or a combination of the others; drop a redundant column and refit"
            )
