"""What one step of a night recorded, as heard from its documents or read from a catalog."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import nan
from typing import Any

from event_model import DocumentRouter

from bluesky_autostm.model import (
    NOTICES,
    PRIMARY,
    RESULT,
    SURVEY,
    TRIALS,
    VERDICTS,
    Frame,
    Notice,
    Result,
    Spectrum,
    Survey,
    Trial,
    Verdict,
    is_clean,
    with_known_tips,
)
from bluesky_autostm.model.night import PLACES, Place


@dataclass(kw_only=True)
class StepRecord:
    """The rows of one run. Its times count from its own start."""

    start: Mapping[str, Any] = field(default_factory=dict)  # empty if the run never opened
    result: Result | None = None
    trials: list[Trial] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    surveys: list[Survey] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)  # the full ones; a kill may have lost the last
    verdicts: list[Verdict] = field(default_factory=list)
    sweeps_s: list[float] = field(default_factory=list)  # how long each stored spectrum took

    @property
    def last_s(self) -> float:
        """When the last thing happened that the run recorded."""
        rows = [*self.trials, *self.notices, *self.places, *self.verdicts, *filter(None, [self.result])]
        return max((row.microscope_time_s for row in rows), default=0.0)  # type: ignore[attr-defined]

    @property
    def good(self) -> list[Verdict]:
        """The spectra that are kept: good ones of a known tip."""
        return [each for each in with_known_tips(self.verdicts) if each.is_good and each.tip_epoch >= 0]

    @property
    def is_fruitful(self) -> bool:
        """Whether any spectrum is kept, other than those of the clean surface, which only check the tip."""
        return any(verdict.role != "clean" for verdict in self.good)

    @property
    def flawless_surveys(self) -> list[Survey]:
        """The surveys whose frames show neither an unsteady tip nor a doubled or smeared one."""
        sound = {(t.stream, t.index) for t in self.trials if is_clean(t) and "_tip" not in t.findings}
        return [s for s in self.surveys if (s.stream, s.index) in sound and s.index < len(self.frames)]

    def tally(self, frame_s: float) -> dict[str, Any]:
        """Return the fields of a `Step` that these rows give."""
        imaged = [trial for trial in self.trials if trial.role != "survey" and trial.score >= 0]
        return {
            "uid": self.start.get("uid", ""),
            "bias_mV": imaged[-1].bias_mV if imaged else nan,
            "setpoint_pA": imaged[-1].setpoint_pA if imaged else nan,
            "score": imaged[-1].objective if imaged else nan,
            "tip_changes": sum(notice.kind == "tip_change" for notice in self.notices),
            "pulses": sum(notice.kind == "pulse" for notice in self.notices),
            "spectra": sum(verdict.index >= 0 for verdict in self.verdicts),
            "good_spectra": len(self.good),
            "images_s": float(frame_s * len(self.flawless_surveys)),
            "spectra_s": float(sum(self.sweeps_s[verdict.index] for verdict in self.good)),
        }


class StepListener(DocumentRouter):
    """Fills a `StepRecord` from the documents of a plan, also of one that raises."""

    def __init__(self) -> None:
        super().__init__()
        self.record = StepRecord()
        self._streams: dict[str, str] = {}
        self._heard: set[tuple[str, int]] = set()

    def start(self, doc: Any) -> None:
        self.record.start = doc

    def descriptor(self, doc: Any) -> None:
        if doc["run_start"] == self.record.start.get("uid"):
            self._streams[doc["uid"]] = doc["name"]

    def event(self, doc: Any) -> Any:
        stream, record = self._streams.get(doc["descriptor"], ""), self.record
        # A pause can repeat an event. A measurement's index counts such repeats; a row is taken once.
        if stream == PRIMARY and (frame := Frame.from_data(doc["data"])):
            record.frames.append(frame)
        elif spectrum := Spectrum.from_data(doc["data"]):
            record.sweeps_s.append(spectrum.duration_s)
        if (key := (doc["descriptor"], doc["seq_num"])) in self._heard:
            return
        self._heard.add(key)
        rows: dict[str, tuple[Any, list[Any]]] = {
            TRIALS: (Trial, record.trials),
            NOTICES: (Notice, record.notices),
            PLACES: (Place, record.places),
            VERDICTS: (Verdict, record.verdicts),
        }
        if stream in rows:
            kind, heard = rows[stream]
            heard.append(kind.from_data(doc["data"]))
        elif stream.startswith(SURVEY):
            record.surveys.append(Survey.from_data(doc["data"]))
        elif stream == RESULT:
            record.result = Result.from_data(doc["data"])
