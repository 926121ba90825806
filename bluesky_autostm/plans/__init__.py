"""Bluesky plans that tune, track and care for the tip."""

from ._condition_tip import condition_tip
from ._conditioning import Conditioning
from ._track import track
from ._tune import tune

__all__ = ["Conditioning", "condition_tip", "track", "tune"]
