"""What a stored night had done and learned when it ended, or was killed."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from bluesky_autostm.catalog import StoredNight, StoredRun, by_night, read_night
from bluesky_autostm.catalog.night import read_places
from bluesky_autostm.catalog.surveys import read_surveys, read_verdicts
from bluesky_autostm.model import PRIMARY
from bluesky_autostm.stubs import SpectraHistory, TipHistory
from bluesky_autostm.stubs.area_history import center_nm_of
from bluesky_autostm.stubs.step_record import StepRecord

from ._resuming import as_catalog, runs_to_resume
from ._resuming_spectra import spectra_history_of


@dataclass(kw_only=True)
class EarlierNight:
    """The night that `explore` carries on with. Without one, it is empty."""

    runs: list[StoredRun] = field(default_factory=list)  # the night's own, one for each time that it began
    night: StoredNight | None = None
    records: list[StepRecord] = field(default_factory=list)  # of its steps
    tip: TipHistory | None = None
    spectra: SpectraHistory | None = None

    @classmethod
    def read(cls, resume: Any, catalog: Any) -> Self:
        """Read the night that `resume` names. Any of its runs names it, since the latest is often a step."""
        if resume is None:
            return cls()
        catalog = as_catalog(catalog, "resume a night")
        if isinstance(resume, str | int) and not isinstance(resume, bool):
            with suppress(KeyError, IndexError):  # `runs_to_resume` has the words for one that is missing
                resume = catalog[resume]
        if not isinstance(resume, str | int):
            resume = StoredRun(resume).start.get("parent_uid", resume)
        first = runs_to_resume(resume, catalog, "explore")[0]
        later = sorted(
            map(StoredRun, catalog.search(by_night(first)).values()), key=lambda r: r.start["time"]
        )
        steps = [run for run in later if "parent_uid" in run.start]
        runs = [first, *(run for run in later if "parent_uid" not in run.start)]
        # One that was killed while it stored the earlier rows again has fewer of them.
        night = max(map(read_night, reversed(runs)), key=lambda each: len(each.steps))
        records = [_record_of(run) for run in steps]
        tip = _tip_history_of(records, night)
        return cls(runs=runs, night=night, records=records, tip=tip, spectra=spectra_history_of(steps))

    @property
    def link(self) -> dict[str, str]:
        """The metadata that ties further runs to the night's first."""
        return {"night": self.runs[0].uid} if self.runs else {}

    @property
    def spent_s(self) -> float:
        steps = self.night.steps if self.night else []
        recorded = {step.uid for step in steps}
        killed_s = sum(record.last_s for record in self.records if record.start["uid"] not in recorded)
        return (steps[-1].microscope_time_s if steps else 0.0) + killed_s

    def left_s(self) -> float:
        start = self.runs[-1].start
        if (left_s := start["earlier_time_s"] + start["plan_args"]["duration_s"] - self.spent_s) <= 0:
            raise ValueError("That night has used up its time. Pass duration_s to go on for longer.")
        return left_s


def _record_of(run: StoredRun) -> StepRecord:
    verdicts, surveys = read_verdicts(run), read_surveys(run)
    stream = next((verdict.stream for verdict in verdicts if verdict.stream), "")
    return StepRecord(
        start=run.start,
        trials=run.trials,
        notices=run.notices,
        places=read_places(run),
        surveys=surveys,
        frames=list(run.frames()) if surveys and PRIMARY in run.frame_streams else [],
        verdicts=verdicts,
        sweeps_s=[
            v for row in run.rows(stream) for key, v in row.items() if key.endswith("_sweep_duration_s")
        ],
    )


def _tip_history_of(records: list[StepRecord], night: StoredNight) -> TipHistory:
    """Rebuild the tip's history. Its pulses go on counting, those of a step that was killed included."""
    trials = [trial for record in records for trial in record.trials]
    return TipHistory(
        trials=trials,
        objective=records[-1].start["objective"]["name"] if records else "",
        epoch=max((trial.tip_epoch for trial in trials), default=0),
        checked_trials=len(trials) - (len(records[-1].trials) if records else 0),
        pulses=sum(notice.kind == "pulse" for record in records for notice in record.notices),
        pulsed_nm=[center_nm_of(place) for place in night.places if place.fate == "pulsed"],
    )
