"""What a plan records besides its frames: trials, notices and one result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import nan
from typing import Any, Literal, Self

Setting = Mapping[str, float]  # bias_mV, setpoint_pA and any further axes

Role = Literal["trial", "reference", "confirm", "track", "survey"]
Hazard = Literal["", "unstable", "z_dive", "tip_change", "crash", "dragged"]
NoticeKind = Literal["info", "tip_change", "hazard", "pulse", "drift", "retune"]
Outcome = Literal[
    "success",
    "inconclusive",
    "no_lattice",
    "needs_conditioning",
    "manual_change",
    "crash",
    "interrupted",
    "fault",
]

_PREFIXES = {"axes": "axis_", "found": "found_"}  # a mapping is stored as a key for each of its items


@dataclass(frozen=True, kw_only=True)
class Row:
    """One event of a stream of scalars."""

    def to_data(self) -> dict[str, Any]:
        data = dict(vars(self))
        for mapping, prefix in _PREFIXES.items():
            data |= {prefix + name: value for name, value in data.pop(mapping, {}).items()}
        return data

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        data = {key: nan if value is None else value for key, value in data.items()}  # JSON has no NaN
        known = {item.name: data[item.name] for item in fields(cls) if item.name in data}
        for mapping, prefix in _PREFIXES.items():
            if items := {key.removeprefix(prefix): data[key] for key in data if key.startswith(prefix)}:
                known[mapping] = items
        return cls(**known)


@dataclass(frozen=True, kw_only=True)
class Trial(Row):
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
    has_signal: bool = False  # the objective saw what it measures
    score: float = nan  # this and all down to `diagnosis` come from `assess`, whatever the objective
    score_sd: float = nan
    bragg_pm: float = nan
    peak_variance: float = nan
    has_lattice: bool = False
    peaks_per_nm: str = "[]"  # JSON, so that every row has the same shape
    findings: str = ""  # their kinds, with spaces between
    ghost_x_nm: float = nan  # the offset at which a double tip repeats features, in the image's axes
    ghost_y_nm: float = nan
    diagnosis: str = ""
    hazard: Hazard = ""
    tip_epoch: int = 0  # scores compare only within an epoch; it rises when the tip or the place changes
    microscope_time_s: float  # since the run began, at the end of this trial

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        # In format 1 every objective's signal was the lattice.
        return super().from_data({"has_signal": data.get("has_lattice", False), **data})

    @property
    def resistance_MOhm(self) -> float:
        return resistance_MOhm(setting_of(self))


def setting_of(trial: Trial) -> dict[str, float]:
    return {"bias_mV": trial.bias_mV, "setpoint_pA": trial.setpoint_pA, **trial.axes}


def resistance_MOhm(setting: Setting) -> float:
    return 1e3 * abs(setting["bias_mV"]) / setting["setpoint_pA"]


def is_clean(trial: Trial) -> bool:
    return trial.score >= 0 and not trial.hazard  # a lost frame's score is NaN


@dataclass(frozen=True, kw_only=True)
class Notice(Row):
    """Something that happened between trials."""

    kind: NoticeKind
    message: str
    microscope_time_s: float


@dataclass(frozen=True, kw_only=True)
class Result(Row):
    """How a run ended, and what it found. The best setting and its score are NaN where there is none."""

    outcome: Outcome
    reason: str  # why it stopped, in words
    doubt: str = ""  # what the run could not judge or confirm, and what would let it
    uid: str = ""  # of the run
    findings: str = ""  # what a plan that measures has found, in words, a line for each thing
    found: Mapping[str, float] = field(default_factory=dict)  # the same in numbers, such as "good_spectra"
    objective: str = ""  # the name of what `score` and `start_score` measure
    bias_mV: float = nan
    setpoint_pA: float = nan
    axes: Mapping[str, float] = field(default_factory=dict)
    score: float = nan
    score_sd: float = nan
    confidence: float = nan  # chance that no setting scores over 10% better
    start_bias_mV: float = nan
    start_setpoint_pA: float = nan
    start_score: float = nan  # NaN too if the tip has changed since
    trials: int = 0
    tip_changes: int = 0
    pulses: int = 0
    microscope_time_s: float = 0.0
    safe: bool = True  # the safe state was confirmed
    left_as: str = ""  # where the microscope was left, or what could not be confirmed

    def __repr__(self) -> str:
        """Show only the fields that this run filled in."""
        blank = vars(Result(outcome=self.outcome, reason=self.reason))
        shown = (
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name in ("outcome", "reason") or repr(value) != repr(blank[name])
        )
        return f"Result({', '.join(shown)})"
