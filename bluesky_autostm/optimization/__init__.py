"""Numbers in, the next setting out. Importing this, or building a `Tuner`, does not load torch."""

from .auto import Auto
from .policies import make_policy
from .policy import Decision, Policy
from .published import BetaAnnealing, EiUcb, Fixed, Stalled
from .safe import SafeOptimizer, guarded
from .scans import short_scan
from .tuner import SurrogateMap, Tuner, preload

__all__ = [
    "Auto",
    "BetaAnnealing",
    "Decision",
    "EiUcb",
    "Fixed",
    "Policy",
    "SafeOptimizer",
    "Stalled",
    "SurrogateMap",
    "Tuner",
    "guarded",
    "make_policy",
    "preload",
    "short_scan",
]
