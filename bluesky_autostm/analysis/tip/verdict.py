"""The one rule by which a tip is called bad."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum

INSTABILITY = frozenset({"unstable", "tip_change"})  # kinds of finding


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
    >>> doubled = frozenset({"double_tip"})
    >>> tip_verdict([TipEvidence(place=0, findings=doubled), TipEvidence(place=1, findings=doubled)]).name
    'DOUBLE'
    """
    images = list(evidence)

    def places(shows: Callable[[TipEvidence], object]) -> int:
        return len({image.place for image in images if shows(image)})

    if places(lambda image: image.gentle and image.findings & INSTABILITY) >= 2:
        return TipVerdict.UNSTABLE
    if places(lambda image: "double_tip" in image.findings) >= 2:
        return TipVerdict.DOUBLE
    if places(lambda image: "blunt_tip" in image.findings) >= 2:
        return TipVerdict.BLUNT
    # Dirt hides a lattice more easily than it fakes a flaw, so this takes one place more.
    if places(lambda image: image.shows_expected is False) >= 3 and not places(lambda i: i.shows_expected):
        return TipVerdict.NO_ATOMS
    return TipVerdict.SOUND if places(lambda image: image.has_signal) else TipVerdict.UNKNOWN
