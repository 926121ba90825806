"""Handing a frame to analysis. With feedback off the surface shows in the current, not in the heights."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import Frame, Trial

from .atoms import Atoms, find_atoms
from .lattice import Lattice
from .quality import Quality, assess, find_lattice


def picture(frame: Frame) -> tuple[NDArray[np.floating], str]:
    """Return the trace that shows the surface, and its unit."""
    return (frame.z_pm, "pm") if frame.feedback else (frame.current_pA, "pA")


def assess_frame(frame: Frame, expected: Lattice | None = None) -> Quality:
    """Score a frame."""
    trace, _ = picture(frame)
    return assess(trace, frame.size_nm, _retrace(frame), expected=expected, line_time_s=frame.line_time_s)


class Assessor:
    """Scores one run's frames in turn, each at the peaks of the clearest lattice so far at its angle.

    A frame may be too weak or too short to show the lattice by itself. `lattice` serves until one does.
    """

    def __init__(self, lattice: Lattice | None = None) -> None:
        self._first = lattice
        self._clearest: dict[float, tuple[float, Lattice]] = {}  # score and lattice, by scan angle

    def assess(self, frame: Frame) -> Quality:
        best_score, expected = self._clearest.get(frame.angle_deg, (0.0, self._first))
        quality = assess_frame(frame, expected)
        if quality.lattice and (least_score := quality.score - quality.score_sd) > best_score:
            self._clearest[frame.angle_deg] = least_score, quality.lattice
        return quality


def clearest_lattice(trials: Iterable[Trial]) -> Lattice | None:
    """Return the lattice of the best trial that shows one. A survey's pixels are too coarse to trust."""
    seen = [trial for trial in trials if json.loads(trial.peaks_per_nm) and trial.role != "survey"]
    return Lattice(json.loads(max(seen, key=lambda trial: trial.score).peaks_per_nm)) if seen else None


def trial_fields(quality: Quality) -> dict[str, Any]:
    """Return what a `Trial` keeps of a frame's quality."""
    names = ("score", "score_sd", "bragg_pm", "peak_variance", "has_lattice", "diagnosis")
    peaks = json.dumps(quality.peaks_per_nm.round(5).tolist())
    return {name: getattr(quality, name) for name in names} | {
        "peaks_per_nm": peaks,
        "findings": " ".join(finding.kind for finding in quality.findings),
    }


def decompose_frame(frame: Frame) -> Atoms:
    """Locate a frame's atoms. Its retrace reveals lattices that the trace alone hides."""
    trace, _ = picture(frame)
    return find_atoms(trace, frame.size_nm, lattice=find_lattice(trace, frame.size_nm, _retrace(frame)))


def _retrace(frame: Frame) -> NDArray[np.floating]:
    return frame.retrace_pm if frame.feedback else frame.current_retrace_pA
