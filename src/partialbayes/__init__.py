"""Partially Bayes estimates, sampler checks against exact posteriors, and decisions.

The public names are listed in ``__init__.pyi`` and load on first use, so closed forms never
pay for importing PyMC, JAX or Matplotlib.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
