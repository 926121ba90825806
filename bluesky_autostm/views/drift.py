"""Where the imaged area went, how fast, and which way."""

import math
from dataclasses import dataclass
from itertools import compress
from statistics import mode
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.surveys import read_sightings
from bluesky_autostm.views.style import BLUE, INK, ORANGE, label, label_places, legend, time_unit

# Clockwise from +x, since y runs down the rows.
_SIDES = ("right", "lower right", "bottom", "lower left", "left", "upper left", "top", "upper right")


@dataclass(frozen=True)
class DriftPath:
    """The places at which a run followed its area, as x + iy in the scanner's coordinates."""

    times_s: NDArray[np.float64]  # of microscope time
    places_nm: NDArray[np.complex128]
    angle_deg: float  # of the frames
    error_nm: float = math.nan  # of the distance from the first place to the last

    @classmethod
    def of(cls, run: StoredRun) -> Self | None:
        """Return where a run saw a landmark, or else where its frames lay; None if neither ever moved."""
        return cls._of_sightings(run) or cls._of_frames(run)

    @classmethod
    def _of_sightings(cls, run: StoredRun) -> Self | None:
        seen = [sighting for sighting in read_sightings(run) if sighting.is_found]
        if not seen:
            return None
        # Each survey counts the drift from its own start, so take the one that was followed most.
        survey = mode(sighting.survey for sighting in seen)
        seen = [sighting for sighting in seen if sighting.survey == survey]
        # Scans in a row close in on the landmark, and only the last of them is to be believed.
        ends_s = np.array([sighting.microscope_time_s for sighting in seen])
        is_last = np.diff(ends_s, append=np.inf) > [
            2 * sighting.duration_s for sighting in (*seen[1:], seen[-1])
        ]
        if len(seen := list(compress(seen, is_last))) < 2:
            return None
        scan = run.read_backs(seen[0].stream, seen[0].index)
        places_nm = np.array([complex(sighting.x_nm, sighting.y_nm) for sighting in seen])
        places_nm += complex(scan["scan_center_x"], scan["scan_center_y"]) - places_nm[0]
        error_nm = math.hypot(seen[0].error_nm, seen[-1].error_nm)
        return cls(ends_s[is_last], places_nm, scan["scan_angle"], error_nm)

    @classmethod
    def _of_frames(cls, run: StoredRun) -> Self | None:
        trials = [trial for trial in run.trials if trial.role == "track" and trial.index >= 0]
        scans = [run.read_backs(trial.stream, trial.index) for trial in trials]
        places_nm = np.array([complex(scan["scan_center_x"], scan["scan_center_y"]) for scan in scans])
        moved = np.flatnonzero(places_nm != places_nm[:1])
        if not moved.size:
            return None
        # Until the area has been recognized once, the frames stay at its first place and not on it.
        aimed = np.r_[0, moved[0] : len(trials)]
        times_s = np.array([trial.microscope_time_s for trial in trials])
        return cls(times_s[aimed], places_nm[aimed], scans[0]["scan_angle"])

    @property
    def velocity_nm_per_min(self) -> complex:
        """The mean over the whole path."""
        return complex(60 * (self.places_nm[-1] - self.places_nm[0]) / (self.times_s[-1] - self.times_s[0]))

    @property
    def direction(self) -> str:
        """Toward which side of the image the surface moves."""
        if abs(self.places_nm[-1] - self.places_nm[0]) < 2 * self.error_nm:
            return "too slight to tell which way"
        in_image_deg = math.degrees(np.angle(self.velocity_nm_per_min)) - self.angle_deg
        return f"toward the image's {_SIDES[round(in_image_deg / 45) % 8]}"


def draw_drift(ax: Axes, path: DriftPath) -> None:
    """Draw how far the area has moved in x and in y, against time."""
    unit, unit_s = time_unit(path.times_s[-1])
    moved_nm, velocity = path.places_nm - path.places_nm[0], path.velocity_nm_per_min
    for name, values, rate, color in (
        ("x", moved_nm.real, velocity.real, BLUE),
        ("y", moved_nm.imag, velocity.imag, ORANGE),
    ):
        words = f"{name}: {rate:+.2g} nm/min"
        ax.plot(path.times_s / unit_s, values, ".-", color=color, linewidth=1, markersize=4, label=words)
    label(ax, f"Drift: {abs(velocity):.2g} nm/min", f"microscope time ({unit})", "moved (nm)")
    legend(ax)


def draw_drift_path(ax: Axes, path: DriftPath) -> None:
    """Draw the area's path in the scanner's coordinates, with y downward as in an image."""
    x_nm, y_nm = path.places_nm.real, path.places_nm.imag
    ax.plot(x_nm, y_nm, ".-", color=BLUE, linewidth=1, markersize=4)
    ax.plot(x_nm[0], y_nm[0], "o", color=INK, mfc="white", label="first seen")
    ax.plot(x_nm[-1], y_nm[-1], "o", color=INK, label="last seen")
    arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.8, "shrinkA": 5, "shrinkB": 5}
    ax.annotate("", (x_nm[-1], y_nm[-1]), (x_nm[0], y_nm[0]), arrowprops=arrow)
    label_places(ax, f"Its path: {path.direction}")
    legend(ax)
