"""Draws against an exact answer: verdicts, and the marginal likelihood."""

from partialbayes.checks.comparison import Comparison, compare

__all__ = ["Comparison", "compare"]
