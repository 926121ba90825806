"""What a run holds: the one definition that plans write and every reader follows.

docs/run-format.md describes it, with the start document.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import nan
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1

PRIMARY = "primary"  # full frames
TRIALS = "trials"  # a `Trial` for each frame, scored or lost
NOTICES = "notices"  # a `Notice` for whatever else the operator should know
SURROGATE = "surrogate"  # key `map`: the GP's mean, sd and allowed (0 or 1), as [layer, setpoint, bias]
RESULT = "result"  # one `Result`, last
ATOMS = "atoms_"  # begins every `atoms_stream`

ROWS = "internal"  # the table of a stream's scalars. It is written last: an event counts once it is there
CHANNELS = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")

_IMAGE_SUFFIX = "_z_pm"
_AXIS_PREFIX = "axis_"

Role = Literal["trial", "reference", "confirm", "track", "survey"]
Hazard = Literal["", "unstable", "z_dive", "tip_change", "crash"]
NoticeKind = Literal["info", "tip_change", "hazard", "pulse", "drift", "retune"]
Outcome = Literal[
    "success", "no_lattice", "needs_conditioning", "manual_change", "crash", "interrupted", "fault"
]


def check_format(start: dict[str, Any]) -> None:
    """Refuse a run that a later release wrote."""
    if (version := start.get("autostm_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise ValueError(
            f"Run {start['uid'][:8]} is in format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade bluesky-autostm to {start.get('autostm_version', 'a later release')}."
        )


def scan_stream(pixels: int, lines: int) -> str:
    """Name the stream for scans other than full frames: a stream holds one shape only."""
    return f"scan_{pixels}x{lines}"


def atoms_stream(stream: str, index: int) -> str:
    """Name the stream whose one event holds the atoms of frame `index` of `stream`."""
    return f"{ATOMS}{stream}_{index}"


@dataclass(frozen=True, kw_only=True)
class _Row:
    """One event of a stream of scalars."""

    def to_data(self) -> dict[str, Any]:
        data = dict(vars(self))
        axes = data.pop("axes", {})
        return data | {_AXIS_PREFIX + name: value for name, value in axes.items()}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        data = {key: nan if value is None else value for key, value in data.items()}  # JSON has no NaN
        known = {item.name: data[item.name] for item in fields(cls) if item.name in data}
        axes = {key.removeprefix(_AXIS_PREFIX): data[key] for key in data if key.startswith(_AXIS_PREFIX)}
        return cls(**known, **({"axes": axes} if axes else {}))


@dataclass(frozen=True, kw_only=True)
class Trial(_Row):
    """One attempt at an image. A lost frame has `index` -1 and NaN scores."""

    number: int  # from 1
    role: Role
    bias_mV: float
    setpoint_pA: float
    axes: Mapping[str, float] = field(default_factory=dict)  # further tuned settings
    effort: float  # share of a full frame's scan time
    acquisition: str = ""
    acquisition_parameter: float = nan  # xi or beta
    stream: str = ""
    index: int = -1  # of the image in `stream`, from 0
    objective: float = nan  # what the run maximizes
    objective_sd: float = nan
    score: float = nan
    score_sd: float = nan
    bragg_pm: float = nan
    peak_variance: float = nan
    has_lattice: bool = False
    peaks_per_nm: str = "[]"  # JSON, so that every row has the same shape
    diagnosis: str = ""
    hazard: Hazard = ""
    tip_epoch: int = 0  # rises when the tip changes; scores compare within an epoch
    microscope_time_s: float  # since the run began, at the end of this trial


def setting_of(trial: Trial) -> dict[str, float]:
    return {"bias_mV": trial.bias_mV, "setpoint_pA": trial.setpoint_pA, **trial.axes}


def is_clean(trial: Trial) -> bool:
    return trial.score >= 0 and not trial.hazard  # a lost frame's score is NaN


@dataclass(frozen=True, kw_only=True)
class Notice(_Row):
    """Something that happened between trials."""

    kind: NoticeKind
    message: str
    microscope_time_s: float


@dataclass(frozen=True, kw_only=True)
class Result(_Row):
    """How a run ended. The best setting and its score are NaN where there is none."""

    outcome: Outcome
    reason: str  # why it stopped, in words
    bias_mV: float = nan
    setpoint_pA: float = nan
    axes: Mapping[str, float] = field(default_factory=dict)
    score: float = nan
    score_sd: float = nan
    confidence: float = nan  # chance that no setting scores over 10% better
    start_bias_mV: float = nan
    start_setpoint_pA: float = nan
    start_score: float = nan
    trials: int = 0
    tip_changes: int = 0
    pulses: int = 0
    microscope_time_s: float = 0.0
    safe: bool = True  # the safe state was confirmed
    left_as: str = ""  # where the microscope was left, or what could not be confirmed


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The images and read-backs in one event of an STM."""

    z_pm: NDArray[np.floating]
    retrace_pm: NDArray[np.floating]
    current_pA: NDArray[np.floating]
    current_retrace_pA: NDArray[np.floating]
    size_nm: tuple[float, float]
    center_nm: tuple[float, float]
    angle_deg: float
    bias_mV: float
    setpoint_pA: float
    feedback: bool
    line_time_s: float

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self | None:
        """Pick the frame out of an event's data, whatever the device's name; None if it holds none."""
        device = device_name(data)
        if device is None:
            return None
        own = {key.removeprefix(f"{device}_"): value for key, value in data.items()}
        return cls(
            z_pm=np.asarray(own["z_pm"], np.float32),
            retrace_pm=np.asarray(own["retrace_pm"], np.float32),
            current_pA=np.asarray(own["current_pA"], np.float32),
            current_retrace_pA=np.asarray(own["current_retrace_pA"], np.float32),
            size_nm=(float(own["scan_width"]), float(own["scan_height"])),
            center_nm=(float(own["scan_center_x"]), float(own["scan_center_y"])),
            angle_deg=float(own["scan_angle"]),
            bias_mV=float(own["bias"]),
            setpoint_pA=float(own["setpoint"]),
            feedback=bool(own["feedback"]),
            line_time_s=float(own["line_time_s"]),
        )


def device_name(keys: Mapping[str, Any]) -> str | None:
    """Return the name of the STM among an event's data or a descriptor's data keys, if there is one."""
    names = (key.removesuffix(_IMAGE_SUFFIX) for key in keys if key.endswith(_IMAGE_SUFFIX))
    return next((name for name in names if f"{name}_retrace_pm" in keys), None)
