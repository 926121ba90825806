import pytest

from bluesky_autostm.analysis.tip import TipEvidence, TipVerdict, tip_verdict


def seen(places, *findings, **more):
    return [TipEvidence(place=place, findings=frozenset(findings), **more) for place in places]


def ghosts(*offsets_nm):
    return [seen([place], "double_tip", ghost_nm=each)[0] for place, each in enumerate(offsets_nm)]


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ([], "UNKNOWN"),
        (seen([0, 1, 2, 3]), "UNKNOWN"),
        (seen([0], has_signal=True), "SOUND"),
        (seen([0, 0, 0], "double_tip", ghost_nm=2, has_signal=True), "SOUND"),
        (seen([0, 1], "double_tip", ghost_nm=2), "DOUBLE"),
        (seen([0, 1], "double_tip"), "UNKNOWN"),
        (ghosts(1.0 + 1.2j, 0.8 + 0.8j), "DOUBLE"),
        (ghosts(3 + 1j, -3 - 1j), "DOUBLE"),
        (ghosts(-0.1 + 0.7j, -1.0 + 0.7j), "UNKNOWN"),
        (ghosts(2, 4, 2j), "UNKNOWN"),
        (ghosts(2, 4j, 2.1), "DOUBLE"),
        (seen([0], "double_tip") + seen([1], "blunt_tip"), "UNKNOWN"),
        (seen([1, 2], "blunt_tip"), "BLUNT"),
        (seen([0, 1, 2], "unstable"), "UNKNOWN"),
        (seen([0], "unstable") + seen([1], "unstable", gentle=True), "UNKNOWN"),
        (seen([1], "unstable", gentle=True) + seen([2], "tip_change", gentle=True), "UNSTABLE"),
        (seen([0, 1, 2], "hum", "ringing", gentle=True), "UNKNOWN"),
        (seen([0, 0, 1], shows_expected=False), "UNKNOWN"),
        (seen([0, 1, 2], shows_expected=False), "NO_ATOMS"),
        (seen([0, 1, 2], shows_expected=False) + seen([2], shows_expected=True, has_signal=True), "SOUND"),
    ],
)
def test_a_tip_is_bad_only_on_evidence_from_several_places(evidence, verdict):
    assert tip_verdict(evidence) is TipVerdict[verdict]
    assert TipVerdict[verdict].is_bad == (verdict not in ("UNKNOWN", "SOUND"))
