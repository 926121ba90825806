"""Objectives that measure a lattice."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bluesky_autostm.analysis import Quality, level
from bluesky_autostm.analysis.frames import LEAST_PIXELS_PER_CONSTANT, is_finer
from bluesky_autostm.analysis.materials import handbook_constant_nm
from bluesky_autostm.analysis.tip.expectation import PLAIN_SCORE
from bluesky_autostm.model import Frame, Window
from bluesky_autostm.optimization import short_scan

from .base import Evaluation, Objective, ScanSize

_GOOD_PIXELS = 10  # to a lattice constant
_FINEST_NM, _WIDEST_NM = 0.246, 0.543  # the usual range of atomic lattices
_MOIRE_NM = 1.3  # a frame too coarse even for this is an overview
_FLAT_PM = 20.0  # a window this far from the background rates half as good as a flat one


class LatticeScore(Objective):
    """The default objective, "score": the height of the finest lattice that shows, over the noise."""

    name = "score"
    signal = "lattice"
    plain_value = PLAIN_SCORE
    outcome_without_signal = "no_lattice"

    def measure(self, frame: Frame, quality: Quality) -> Evaluation:
        return Evaluation(quality.score, quality.score_sd, quality.has_signal)

    def evaluate(self, frame: Frame, *, remember: bool = True) -> tuple[Evaluation, dict[str, Any]]:
        before = self._assessor.lattice
        evaluation, fields = super().evaluate(frame, remember=remember)
        now = self._assessor.lattice
        return replace(evaluation, outdates_earlier=is_finer(now, before) or is_finer(before, now)), fields

    def short_scan(self, full: ScanSize, effort: float) -> ScanSize:
        lattice = self._assessor.lattice
        return short_scan(*full, effort, lattice.peaks_per_nm if lattice else None)

    def note_overview(self, frame: Frame) -> None:
        if self._assessor.lattice:
            return
        seen = self._assessor.assess(frame, remember=False)
        if seen.lattice and (seen.is_superstructure or seen.lattice.constants_nm[0] > _MOIRE_NM):
            self._assessor.assess(frame)

    def rate_windows(self, frame: Frame, windows: Sequence[Window]) -> list[float]:
        """Rate by the lattice if it shows, and else by the absence of dirt and steps."""
        scores = [self._assessor.assess(frame.crop(window), remember=False) for window in windows]
        if any(quality.has_signal for quality in scores):
            return [quality.score for quality in scores]
        relief_pm = np.abs(level(frame.z_pm, "plane"))
        return [1 / (_FLAT_PM + float(relief_pm[window].mean())) for window in windows]

    def check_frame(self, full: ScanSize) -> None:
        if _pixel_nm(full) > (self.spacing_nm or _MOIRE_NM) / LEAST_PIXELS_PER_CONSTANT:
            raise ValueError(f"This frame cannot show a lattice: {self.frame_advice(full)}.")

    def frame_advice(self, full: ScanSize) -> str:
        spacing_nm = self.spacing_nm or handbook_constant_nm(self.material)
        if (
            self._assessor.lattice
            or _pixel_nm(full) <= (spacing_nm or _WIDEST_NM) / LEAST_PIXELS_PER_CONSTANT
        ):
            return ""
        side_nm = math.floor(10 * min(full[2:]) * (spacing_nm or _FINEST_NM) / _GOOD_PIXELS) / 10
        return (
            f"pixels of {_pixel_nm(full):.2g} nm are too coarse. Shrink the frame to {side_nm:g} nm, or use "
            'objective="features" on an overview, or give a wide pattern\'s spacing_nm'
        )


class BraggAmplitude(LatticeScore):
    """The published objective, "bragg_pm": the mean amplitude of the first-order waves."""

    name = "bragg_pm"
    plain_value = 0.5

    def measure(self, frame: Frame, quality: Quality) -> Evaluation:
        return Evaluation(quality.bragg_pm, has_signal=quality.has_signal)


def _pixel_nm(scan: ScanSize) -> float:
    width_nm, height_nm, pixels, lines = scan
    return max(width_nm / pixels, height_nm / lines)
