"""The objective for surfaces without a lattice."""

import math
from collections.abc import Sequence
from typing import Self

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.features import compare_features, feature_map, score_features
from bluesky_autostm.model import Frame, Hazard, Trial, Window

from .base import Evaluation, Objective

_SAME_PLACE = 0.05  # of a frame's smaller side


class Features(Objective):
    """The objective "features": the fine detail that trace and retrace share, over what they do not.

    It scores adatoms, molecules and steps. A setting that drags or changes them is a hazard.
    """

    name = "features"
    signal = "feature"
    plain_value = 1.5
    trials_before_overview = (0, 6)
    _undisturbed: Frame | None = None  # the last frame, unless something moved in it

    def for_run(self, earlier: Sequence[Trial] = ()) -> Self:
        fresh = super().for_run(earlier)
        fresh._undisturbed = None
        return fresh

    def measure(self, frame: Frame, quality: Quality) -> Evaluation:
        found = score_features(frame.z_pm, frame.size_nm, frame.retrace_pm)
        changed = not found.disturbed and self._changed_features(frame)
        hazard: Hazard = "dragged" if found.disturbed or changed else ""
        self._undisturbed = None if hazard else frame
        words = "a feature has moved or changed since the last scan" if changed else found.reason
        return Evaluation(found.score, found.score_sd, found.has_signal, hazard, words)

    def rate_windows(self, frame: Frame, windows: Sequence[Window]) -> list[float]:
        """Rate by the share of a window that features cover."""
        covered = feature_map(frame.z_pm, frame.size_nm)
        return [float(covered[window].mean()) for window in windows]

    def _changed_features(self, frame: Frame) -> bool:
        """Say whether this scan changed what the last one showed. A gentler scan is not to blame."""
        last = self._undisturbed
        return (
            last is not None
            and abs(frame.bias_mV / frame.setpoint_pA) < abs(last.bias_mV / last.setpoint_pA)
            and (last.size_nm, last.angle_deg, last.z_pm.shape)
            == (frame.size_nm, frame.angle_deg, frame.z_pm.shape)
            and math.dist(last.center_nm, frame.center_nm) < _SAME_PLACE * min(frame.size_nm)
            and compare_features(last.z_pm, frame.z_pm, frame.size_nm).changed
        )
