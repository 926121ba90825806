"""All that one image holds against the tip. A false alarm costs a tip, so doubt is silence."""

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
