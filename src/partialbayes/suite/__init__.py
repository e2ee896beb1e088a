"""The built-in cases: real data, sampled by NUTS and judged against their exact answers."""

from partialbayes.suite.case import Case, Outcome, Published, family_case
from partialbayes.suite.cases import CASES
from partialbayes.suite.runner import Suite, run

__all__ = ["CASES", "Case", "Outcome", "Published", "Suite", "family_case", "run"]
