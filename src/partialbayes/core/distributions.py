"""SciPy's two styles of distribution, read alike."""

from types import SimpleNamespace
from typing import Any

import numpy as np

_NEW_NAMES = {"ppf": "icdf", "sf": "ccdf", "var": "variance", "std": "standard_deviation"}
_NEW_NAMES |= {name: name for name in ("logpdf", "pmf", "logpmf", "cdf", "mean", "support")}


def frozen_style(distribution: Any) -> Any:
    """Give a new-style distribution the frozen ones' names for its methods; leave others alone."""
    if hasattr(distribution, "ppf") or not hasattr(distribution, "icdf"):
        return distribution
    names = {old: new for old, new in _NEW_NAMES.items() if hasattr(distribution, new)}
    return SimpleNamespace(**{old: getattr(distribution, new) for old, new in names.items()})


def is_discrete(distribution: Any) -> bool:
    """Say whether the median has mass: SciPy's new style gives every distribution a pmf."""
    mass = getattr(distribution, "logpmf", None)
    return mass is not None and bool(np.all(mass(distribution.ppf(0.5)) > -np.inf))
