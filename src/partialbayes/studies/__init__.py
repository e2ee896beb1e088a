"""Thousands of refits: simulation-based calibration, and estimators under repeated sampling."""

from partialbayes.studies.behaviour import Study
from partialbayes.studies.calibration import Calibration, calibrate
from partialbayes.studies.estimators import Nuts
from partialbayes.studies.repeated import study

__all__ = ["Calibration", "Nuts", "Study", "calibrate", "study"]
