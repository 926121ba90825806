"""A run in the terminal: a line a trial, the time left, and a closing summary."""

import sys
from contextlib import suppress
from typing import Any

from event_model import DocumentRouter
from tqdm import tqdm

from bluesky_autostm.model import (
    MAP_PREVIEWS,
    NOTICES,
    RESULT,
    SURVEY,
    TRIALS,
    VERDICTS,
    MapPreview,
    Notice,
    Result,
    Survey,
    Trial,
    Verdict,
)
from bluesky_autostm.model.night import STEPS, Step
from bluesky_autostm.views.map_words import preview_line
from bluesky_autostm.views.spectra_words import survey_line, verdict_line
from bluesky_autostm.views.words import duration, headline, step_line, summary, trial_line


class ProgressCallback(DocumentRouter):
    """Prints the progress of this package's plans, which subscribe it unless told not to."""

    def __init__(self) -> None:
        super().__init__()
        self._start: Any = {}
        self._streams: dict[str, str] = {}
        self._bar: tqdm | None = None

    def __call__(self, name: str, doc: Any, validate: bool = False) -> Any:
        with suppress(OSError, UnicodeError):  # a terminal that has gone away must not end a night's run
            return super().__call__(name, doc, validate)

    def start(self, doc: Any) -> None:
        if self._bar is not None and doc.get("parent_uid") == self._start.get("uid"):
            return  # a step of the night, which gets one line when it has ended
        self._start, self._streams = doc, {}
        if "autostm_format" in doc:
            tqdm.write(f"{doc.get('plan_name')}: run {doc['uid']}")
            self._bar = tqdm(
                total=1, disable=None, leave=False, bar_format="{percentage:3.0f}%|{bar}| {desc}"
            )
            self._advance(0.0)

    def descriptor(self, doc: Any) -> None:
        if "autostm_format" in self._start and doc["run_start"] == self._start["uid"]:
            self._streams[doc["uid"]] = doc["name"]

    def event(self, doc: Any) -> Any:
        stream = self._streams.get(doc["descriptor"])
        if stream == TRIALS:
            trial = Trial.from_data(doc["data"])
            tqdm.write(trial_line(trial))
            self._advance(trial.microscope_time_s)
        elif stream == VERDICTS:
            verdict = Verdict.from_data(doc["data"])
            tqdm.write(verdict_line(verdict))
            self._advance(verdict.microscope_time_s)
        elif stream and stream.startswith(SURVEY):
            tqdm.write(f"     {survey_line(Survey.from_data(doc['data']))}")
        elif stream == STEPS:
            step = Step.from_data(doc["data"])
            tqdm.write(step_line(step))
            self._advance(step.microscope_time_s - self._start.get("earlier_time_s", 0))
        elif stream == MAP_PREVIEWS:
            tqdm.write(f"     {preview_line(MapPreview.from_data(doc['data']))}")
        elif stream == NOTICES:
            tqdm.write(f"     {Notice.from_data(doc['data']).message}")
        elif stream == RESULT:
            self.stop(None)
            result = Result.from_data(doc["data"])
            tqdm.write(f"\n{self._start.get('plan_name')}: {headline(result)}\n{summary(result)}")
        sys.stdout.flush()

    def stop(self, doc: Any) -> None:
        if doc and doc["run_start"] != self._start.get("uid"):
            return
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _advance(self, spent_s: float) -> None:
        if self._bar is not None and (expected_s := self._start.get("expected_time_s")):
            left_s = expected_s - spent_s
            self._bar.n = min(spent_s / expected_s, 0.99)
            left = f"about {duration(left_s)} left" if left_s > 0 else "longer than expected"
            self._bar.set_description_str(f"microscope time {duration(spent_s)}, {left}")
