"""Landing on a place that an image showed, though the sample drifts and the scanner creeps.

Positions are in scanner coordinates, as x + iy in nm. docs/explanations/drift.md gives the method.
"""

from .landmarks import Landmarks
from .navigator import Aim, Goal, Look, Navigator
from .registration import Registration, register
from .scanner import Place, Scanner

__all__ = ["Aim", "Goal", "Landmarks", "Look", "Navigator", "Place", "Registration", "Scanner", "register"]
