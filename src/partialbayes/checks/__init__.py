"""Draws against an exact answer: verdicts, and the marginal likelihood."""

from partialbayes.checks.automatic import Check, check
from partialbayes.checks.comparison import Comparison, compare
from partialbayes.checks.evidence import Evidence, log_evidence

__all__ = ["Check", "Comparison", "Evidence", "check", "compare", "log_evidence"]
