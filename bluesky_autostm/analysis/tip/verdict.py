"""The one rule by which a tip is called bad."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from itertools import combinations
from math import nan

INSTABILITY = frozenset({"unstable", "tip_change"})  # kinds of finding
_GHOST_ERROR_NM, _GHOST_ERROR_SHARE = 0.3, 0.2  # about a survey's pixel, and the shear that drift adds


class TipVerdict(Enum):
    """The state of the tip. The value says it in words."""

    SOUND = "no flaw of the tip shows"
    UNKNOWN = "the images show nothing to judge the tip by"
    UNSTABLE = "the tip is unstable in two places, even at a gentle setting"
    DOUBLE = "the tip doubles features in two places"
    BLUNT = "the tip smears features in two places"
    NO_ATOMS = "the tip does not show the expected lattice in three places"

    @property
    def is_bad(self) -> bool:
        """Whether there is evidence enough for a pulse."""
        return self not in (TipVerdict.SOUND, TipVerdict.UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class TipEvidence:
    """What one image showed of the tip."""

    place: int  # images of the same part of the sample share a number
    findings: frozenset[str] = frozenset()  # their kinds
    ghost_nm: complex = nan  # with "double_tip": the offset of the ghost, as x + iy
    has_signal: bool = False
    gentle: bool = False  # the tip was too far away for the sample to pull at it
    shows_expected: bool | None = None  # None if no lattice is expected, or this image could not show it


def tip_verdict(evidence: Iterable[TipEvidence]) -> TipVerdict:
    """Judge a tip. It is bad only on positive evidence from more than one place.

    Whatever one place shows may be the sample's: defects pair up by chance, dirt is loose and hides atoms.

    Parameters
    ----------
    evidence
        An item for each image taken with this tip.

    Returns
    -------
    TipVerdict

    Examples
    --------
    >>> smeared = frozenset({"blunt_tip"})
    >>> tip_verdict([TipEvidence(place=0, findings=smeared), TipEvidence(place=1, findings=smeared)]).name
    'BLUNT'
    """
    images = list(evidence)

    def places(shows: Callable[[TipEvidence], object]) -> int:
        return len({image.place for image in images if shows(image)})

    if places(lambda image: image.gentle and image.findings & INSTABILITY) >= 2:
        return TipVerdict.UNSTABLE
    doubled = [image for image in images if "double_tip" in image.findings]
    if any(one.place != other.place and _is_one_ghost(one, other) for one, other in combinations(doubled, 2)):
        return TipVerdict.DOUBLE
    if places(lambda image: "blunt_tip" in image.findings) >= 2:
        return TipVerdict.BLUNT
    # Dirt hides a lattice more easily than it fakes a flaw, so this takes one place more.
    if places(lambda image: image.shows_expected is False) >= 3 and not places(lambda i: i.shows_expected):
        return TipVerdict.NO_ATOMS
    return TipVerdict.SOUND if places(lambda image: image.has_signal) else TipVerdict.UNKNOWN


def _is_one_ghost(one: TipEvidence, other: TipEvidence) -> bool:
    """A second apex has the same offset everywhere, unlike chance pairs. Either twin may seem the ghost."""
    apart_nm = min(abs(one.ghost_nm - other.ghost_nm), abs(one.ghost_nm + other.ghost_nm))
    return apart_nm <= _GHOST_ERROR_NM + _GHOST_ERROR_SHARE * max(abs(one.ghost_nm), abs(other.ghost_nm))
