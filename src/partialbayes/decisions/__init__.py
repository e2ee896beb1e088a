"""Decision theory: from a posterior and a loss to an action, and from a rule to its risk."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
