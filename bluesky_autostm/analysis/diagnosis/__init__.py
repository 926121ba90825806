"""What is wrong with an image, in words."""

from .finding import TIP_KINDS, Finding
from .hum import hum
from .ringing import ringing
from .tip_findings import tip_findings

__all__ = ["TIP_KINDS", "Finding", "hum", "ringing", "tip_findings"]
