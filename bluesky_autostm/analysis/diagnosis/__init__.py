"""What is wrong with an image, in words."""

from .double_tip import double_tip
from .finding import Finding
from .interference import interference
from .jumps import tip_faults

__all__ = ["Finding", "double_tip", "interference", "tip_faults"]
