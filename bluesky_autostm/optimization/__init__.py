"""Numbers in, the next setting out. Only the published policies load torch, at their first decision."""

from .auto import Auto
from .mapping import Prediction, Progress, SpectrumMapper
from .policies import make_policy
from .policy import Decision, Policy
from .published import BetaAnnealing, EiUcb, Fixed, Stalled
from .safe import SafeOptimizer, guarded
from .scans import short_scan
from .tuner import SurrogateMap, Tuner

__all__ = [
    "Auto",
    "BetaAnnealing",
    "Decision",
    "EiUcb",
    "Fixed",
    "Policy",
    "Prediction",
    "Progress",
    "SafeOptimizer",
    "SpectrumMapper",
    "Stalled",
    "SurrogateMap",
    "Tuner",
    "guarded",
    "make_policy",
    "short_scan",
]
