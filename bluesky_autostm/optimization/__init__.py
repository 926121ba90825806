"""Numbers in, the next setting out. Importing this, or building a `Tuner`, does not load torch."""

from .auto import Auto
from .policies import make_policy
from .policy import Decision, Policy
from .published import BetaAnnealing, EiUcb, Fixed, Stalled
from .scans import short_scan
from .tuner import SurrogateMap, Tuner

__all__ = [
    "Auto",
    "BetaAnnealing",
    "Decision",
    "EiUcb",
    "Fixed",
    "Policy",
    "Stalled",
    "SurrogateMap",
    "Tuner",
    "make_policy",
    "short_scan",
]
