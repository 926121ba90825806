"""The faults of the tip that one image shows. Uncertain ones are left out, lest they cause a pulse."""

from ..disagreement import Disagreement
from ..prepared import PreparedScan
from .blunt_tip import blunt_tip
from .double_tip import double_tip
from .finding import Finding
from .spots import plainest_features
from .tip_change import tip_changes
from .unstable import unstable


def tip_findings(scan: PreparedScan, disagreement: Disagreement | None) -> list[Finding]:
    """Return what shows of the tip's steadiness, and then of its shape."""
    findings = unstable(scan, disagreement) or tip_changes(scan)
    for features in plainest_features(scan):
        if shape := blunt_tip(features) or double_tip(features):
            return findings + shape
    return findings
