"""A user's function as an objective."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from bluesky_autostm.analysis import Quality
from bluesky_autostm.model import Frame

from .base import Evaluation, Objective


class FunctionObjective(Objective):
    """Maximizes `function(frame, quality)`, which returns a value, or a value and its standard error."""

    def __init__(self, function: Callable[[Frame, Quality], Any], **known: Any) -> None:
        super().__init__(**known)
        self._function = function
        named = getattr(function, "func", function)  # a functools.partial
        # With its module, so that a function called "score" is not taken for the built-in objective.
        self.name = f"{named.__module__}.{getattr(named, '__name__', type(named).__name__)}"
        if self.name.endswith("<lambda>"):  # they all have that name
            code = named.__code__
            self.name += f" {zlib.crc32(repr((code.co_code, code.co_names, code.co_consts)).encode()):08x}"

    def measure(self, frame: Frame, quality: Quality) -> Evaluation:
        value, sd, *_ = (*np.ravel(self._function(frame, quality)), math.nan)
        return Evaluation(float(value), float(sd), has_signal=math.isfinite(value))
