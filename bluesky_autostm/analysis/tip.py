"""What a run's trials say about the tip."""

import math
from typing import Protocol

from .quality import Quality

# Scores of one setting scatter by some 15% between scan sizes and areas, whatever their standard errors.
CHANGED_RATIO = 1.4
_CHANGED_SIGMAS = 4.0

_FLAWS = {"unstable": "it is unstable", "tip_change": "it changed during the scan"}


class Scored(Protocol):
    @property
    def score(self) -> float: ...

    @property
    def score_sd(self) -> float: ...


def differs(before: Scored, after: Scored, ratio: float = CHANGED_RATIO) -> bool:
    """Say whether two scores of one setting lie further apart than one tip can explain."""
    low, high = sorted((before.score, after.score))
    return high > ratio * low and high - low > _CHANGED_SIGMAS * math.hypot(before.score_sd, after.score_sd)


def flaw(quality: Quality) -> str:
    """Name the flaw of the tip that an image shows, or return an empty string."""
    return next((_FLAWS[finding.kind] for finding in quality.findings if finding.kind in _FLAWS), "")


def looks_double(quality: Quality) -> bool:
    """One area is no proof: its defects may pair up by chance, and will in every image of it."""
    return any(finding.kind == "double_tip" for finding in quality.findings)


def shortfall(quality: Quality, least_score: float) -> str:
    """Say why an image at a good setting falls short of a good tip's, or return an empty string."""
    if not quality.has_lattice:
        return "it shows no lattice"
    if quality.score < least_score:
        return f"it scores {quality.score:.2f}, under {least_score:.2f}"
    return flaw(quality)
