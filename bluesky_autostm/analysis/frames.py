"""Handing a frame to analysis. With feedback off the surface shows in the current, not in the heights."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import Frame, Trial

from .atoms import Atoms, find_atoms
from .identify import USUAL_ATOMS_NM
from .lattice import Lattice
from .materials import handbook_name
from .quality import Quality, assess, find_lattice

LEAST_PIXELS_PER_CONSTANT = 2.5
_LEAST_LINES = 16  # fewer can measure a known lattice, and cannot prove another
_SAME_CELL = 0.3  # by which drift may change the logarithm of a cell's area
_OFF_LATTICE = 0.15  # of a cell in the spectrum; drift moves the peaks of one pattern by less


def picture(frame: Frame) -> tuple[NDArray[np.floating], str]:
    """Return the trace that shows the surface, and its unit."""
    return (frame.z_pm, "pm") if frame.feedback else (frame.current_pA, "pA")


def assess_frame(frame: Frame, expected: Lattice | None = None, **known: Any) -> Quality:
    """Score a frame. `known` are further keywords of `assess`."""
    trace, _ = picture(frame)
    return assess(
        trace, frame.size_nm, _retrace(frame), expected=expected, line_time_s=frame.line_time_s, **known
    )


class Assessor:
    """Scores one run's frames in turn, each at the peaks of the clearest lattice so far at its angle.

    A frame may be too weak or too short to show the lattice by itself. `lattice` serves until one does.
    A moire or a molecular lattice is scored for as long as no finer one has shown. Of two lattices of atoms
    that cannot lie on one surface, the clearer is believed: hum can pass for a faint one.
    """

    def __init__(
        self, lattice: Lattice | None = None, *, material: str | None = None, spacing_nm: float | None = None
    ) -> None:
        self.lattice = lattice  # at which the latest frame was measured, or which it showed more clearly
        self._first = lattice
        self._clearest: dict[float, tuple[float, Lattice]] = {}  # score and lattice, by scan angle
        # A material that the handbook lacks is just a name.
        self._known = {"spacing_nm": spacing_nm, "material": handbook_name(material) or None}

    def assess(self, frame: Frame, *, remember: bool = True) -> Quality:
        known = self._known | {"accept_superstructure": self._known["spacing_nm"] is None}
        best_score, expected = self._clearest.get(frame.angle_deg, (0.0, self._first))
        quality = assess_frame(frame, expected, **known)
        is_strip = len(frame.z_pm) < _LEAST_LINES
        if not (quality.lattice or is_strip) and are_rivals(expected, quality.superstructure):
            blind = assess_frame(frame, None, **known)
            quality = blind if blind.score - blind.score_sd > best_score else quality
        if remember:
            least_score, found = quality.score - quality.score_sd, quality.lattice
            if found and expected:
                # Coarse lines make aliases, and a strip makes a lattice of dirt: neither replaces this one.
                is_coarse = found.constants_nm[0] < LEAST_PIXELS_PER_CONSTANT * frame.pixel_nm.max()
                is_another = abs(np.log(found.area_nm2 / expected.area_nm2)) > _SAME_CELL
                found = None if is_coarse or (is_strip and is_another) else found
            shows_atoms = is_finer(found, expected) and not are_rivals(found, expected)
            if found and (least_score > best_score or shows_atoms):
                self._clearest[frame.angle_deg] = least_score, (expected := found)
            self.lattice = expected
        return quality


def is_finer(lattice: Lattice | None, other: Lattice | None) -> bool:
    """Say whether `lattice` has a much smaller cell than `other`, as atoms have against a moire."""
    return bool(lattice and other and 2 * lattice.area_nm2 < other.area_nm2)


def are_rivals(fine: Lattice | None, coarse: Lattice | None) -> bool:
    """Say whether both lattices are as fine as atoms, and yet `coarse` is no superstructure of `fine`."""
    if not (fine and coarse) or np.hypot(*coarse.peaks_per_nm.T).min() < 1 / USUAL_ATOMS_NM:
        return False
    orders = fine.peaks_per_nm[:2] @ np.linalg.inv(coarse.peaks_per_nm[:2])
    return bool(abs(orders - np.rint(orders)).max() > _OFF_LATTICE)


def lattice_of(trial: Trial) -> Lattice | None:
    peaks = json.loads(trial.peaks_per_nm)
    return Lattice(peaks) if peaks else None


def clearest_lattice(trials: Iterable[Trial]) -> Lattice | None:
    """Return the lattice of the best trial that shows one. A survey's pixels are too coarse to trust."""
    seen = [trial for trial in trials if trial.has_lattice and trial.role != "survey"]
    return lattice_of(max(seen, key=lambda trial: trial.score)) if seen else None


def trial_fields(quality: Quality) -> dict[str, Any]:
    """Return what a `Trial` keeps of a frame's quality."""
    names = ("score", "score_sd", "bragg_pm", "peak_variance", "has_lattice", "diagnosis")
    ghost_nm = next((each.ghost_nm for each in quality.findings if each.ghost_nm), (np.nan, np.nan))
    return {name: getattr(quality, name) for name in names} | {
        "peaks_per_nm": json.dumps(quality.peaks_per_nm.round(5).tolist()),
        "findings": " ".join(finding.kind for finding in quality.findings),
        "ghost_x_nm": ghost_nm[0],
        "ghost_y_nm": ghost_nm[1],
    }


def decompose_frame(frame: Frame) -> Atoms:
    """Locate a frame's atoms. Its retrace reveals lattices that the trace alone hides."""
    trace, _ = picture(frame)
    return find_atoms(trace, frame.size_nm, lattice=find_lattice(trace, frame.size_nm, _retrace(frame)))


def _retrace(frame: Frame) -> NDArray[np.floating]:
    return frame.retrace_pm if frame.feedback else frame.current_retrace_pA
