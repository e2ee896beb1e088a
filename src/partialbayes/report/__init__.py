"""A suite's results as one HTML file that needs no network."""

from partialbayes.report.page import render

__all__ = ["render"]
