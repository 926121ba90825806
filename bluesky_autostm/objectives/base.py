"""The base of every objective."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.frames import Assessor, clearest_lattice, trial_fields
from bluesky_autostm.analysis.tip import INSTABILITY
from bluesky_autostm.model import Frame, Hazard, Outcome, Trial, Window
from bluesky_autostm.optimization import short_scan

ScanSize = tuple[float, float, int, int]  # width_nm, height_nm, pixels, lines


@dataclass(frozen=True)
class Evaluation:
    """What an objective made of one frame."""

    value: float
    sd: float = math.nan
    has_signal: bool = True  # the frame shows what the objective measures
    hazard: Hazard = ""  # beyond the instability that every frame is checked for
    words: str = ""  # in place of the description of the lattice
    outdates_earlier: bool = False  # earlier values measured something else, and cannot be compared


class Objective:
    """What a plan maximizes. A subclass sets `name`, and defines `measure`.

    Parameters
    ----------
    material
        The sample's material. If `LATTICE_CONSTANTS_NM` has it, its lattice is preferred and expected.
    spacing_nm
        A lattice constant that you vouch for. No other lattice is accepted.

    Examples
    --------
    >>> class Flatness(Objective):
    ...     name = "flatness"
    ...
    ...     def measure(self, frame, quality):
    ...         return Evaluation(1 / frame.z_pm.std())
    >>> Flatness().describe()["name"]
    'flatness'
    """

    name: str
    signal = "signal"  # what it looks for, in messages
    plain_value: float | None = None  # from which on the signal is plain to the eye, if that is known
    outcome_without_signal: Outcome = "inconclusive"
    # After so many trials without signal, a quick scan of the whole frame chooses where short scans go.
    trials_before_overview: Sequence[int] = (4, 12)

    def __init__(self, *, material: str | None = None, spacing_nm: float | None = None) -> None:
        if spacing_nm is not None and not (isinstance(spacing_nm, Real) and 0.01 < spacing_nm < math.inf):
            raise ValueError(f"spacing_nm is {spacing_nm!r}. Give the lattice constant in nm, such as 0.246.")
        self.material = material
        self.spacing_nm = spacing_nm
        self._assessor = Assessor(material=material, spacing_nm=spacing_nm)

    def measure(self, frame: Frame, quality: Quality) -> Evaluation:
        """Evaluate a frame. `quality` is what `assess` found in it."""
        raise NotImplementedError(f"{type(self).__name__} must define measure(frame, quality).")

    def describe(self) -> dict[str, Any]:
        """Return the name and the parameters, as a run's start document stores them."""
        return {"name": self.name, "material": self.material, "spacing_nm": self.spacing_nm}

    def for_run(self, earlier: Sequence[Trial] = ()) -> Self:
        """Return a copy for one run's frames, which knows the lattice that `earlier` trials showed."""
        fresh = copy(self)
        lattice = clearest_lattice(earlier)
        fresh._assessor = Assessor(lattice, material=self.material, spacing_nm=self.spacing_nm)
        return fresh

    def evaluate(self, frame: Frame, *, remember: bool = True) -> tuple[Evaluation, dict[str, Any]]:
        """Return a frame's evaluation, and the fields of its `Trial`.

        Unless `remember` is False, as for a coarse scan of another place, later frames are measured at the
        lattice that this one shows.
        """
        quality = self._assessor.assess(frame, remember=remember)
        evaluation = self.measure(frame, quality)
        instability = max(INSTABILITY & {finding.kind for finding in quality.findings}, default="")
        fields = trial_fields(quality) | {
            "objective": float(evaluation.value),
            "objective_sd": float(evaluation.sd),
            "has_signal": bool(evaluation.has_signal),
            "hazard": evaluation.hazard or instability,
        }
        if evaluation.words:
            fields["diagnosis"] = "; ".join([evaluation.words, *(f.message for f in quality.findings)])
        return evaluation, fields

    def short_scan(self, full: ScanSize, effort: float) -> ScanSize:
        """Return the smallest scan that it can judge, of at least about `effort` of the full frame's time."""
        return short_scan(*full, effort)

    def note_overview(self, frame: Frame) -> None:
        """Learn from a quick scan of the whole area, which can show a pattern too wide for a short scan."""

    def rate_windows(self, frame: Frame, windows: Sequence[Window]) -> list[float]:
        """Rate parts of `frame` as places for short scans: 0 or more, and higher is better."""
        return [1.0] * len(windows)

    def check_frame(self, full: ScanSize) -> None:
        """Raise `ValueError` if no search on such a frame can succeed."""

    def frame_advice(self, full: ScanSize) -> str:
        """Name a better frame if this one is unlikely to show any signal, or return an empty string."""
        return ""
