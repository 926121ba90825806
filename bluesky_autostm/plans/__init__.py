"""Bluesky plans. Each opens one run, and is made of the stubs in `bluesky_autostm.stubs`."""

from ._condition_tip import condition_tip
from ._find_area import find_area
from ._track import track
from ._tune import tune
from ._wrapper import stm_run_wrapper

__all__ = ["condition_tip", "find_area", "stm_run_wrapper", "track", "tune"]
