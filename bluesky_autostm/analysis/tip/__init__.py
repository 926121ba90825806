"""What images say about the tip."""

from .blame import harmed_tip, may_have_harmed_tip
from .expectation import ExpectedLattice, expected_lattices, what_would_tell
from .verdict import INSTABILITY, TipEvidence, TipVerdict, tip_verdict

__all__ = [
    "INSTABILITY",
    "ExpectedLattice",
    "TipEvidence",
    "TipVerdict",
    "expected_lattices",
    "harmed_tip",
    "may_have_harmed_tip",
    "tip_verdict",
    "what_would_tell",
]
