"""Stored frames, scored by today's analysis."""

from dataclasses import replace
from math import nan
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.frames import Assessor, clearest_lattice, trial_fields
from bluesky_autostm.catalog.opening import BlueskyRun
from bluesky_autostm.catalog.run import StoredRun, trials_table
from bluesky_autostm.model import Frame, Trial

if TYPE_CHECKING:
    import pandas as pd


def rescore(run: BlueskyRun | StoredRun) -> "pd.DataFrame":
    """Return the run's table with today's scores and diagnoses, and `stored_score` beside them.

    Nothing is written: a run keeps the scores that its decisions were made on.
    """
    stored = StoredRun(run)
    table = trials_table(rescored_trials(stored))
    return table.assign(stored_score=trials_table(stored.trials)["score"].astype(float))


def rescored_trials(run: StoredRun) -> list[Trial]:
    """Score every frame again. A stock plan's frames each become a trial."""
    assessor = Assessor(clearest_lattice(run.trials))
    count = sum(len(run.rows(stream)) for stream in run.frame_streams)
    scored = {}
    with tqdm(total=count, desc="Scoring", unit="frame", delay=2, leave=False, disable=None) as progress:
        for stream in run.frame_streams:
            for index, frame in enumerate(run.frames(stream)):
                scored[stream, index] = _fields(frame, assessor)
                progress.update()
    if run.trials:
        return [replace(trial, **scored.get((trial.stream, trial.index), {})) for trial in run.trials]
    scans = {place: run.read_backs(*place) for place in scored}
    places = sorted(scans, key=lambda place: scans[place]["time"])
    began_s = min(
        (scan["time_s"] - scan["scan_lines"] * scan["line_time_s"] for scan in scans.values()), default=0
    )
    return [
        Trial(
            number=number,
            role="trial",
            effort=1.0,
            stream=stream,
            index=index,
            microscope_time_s=scans[stream, index]["time_s"] - began_s,
            objective=scored[stream, index]["score"],
            **scored[stream, index],
        )
        for number, (stream, index) in enumerate(places, start=1)
    ]


def _fields(frame: Frame, assessor: Assessor) -> dict[str, Any]:
    try:
        quality = assessor.assess(frame)
    except ValueError as error:
        why = f"Cannot be scored: {error}"
        quality = Quality(score=nan, score_sd=nan, bragg_pm=nan, peak_variance=nan, reason=why)
    return trial_fields(quality) | {"bias_mV": frame.bias_mV, "setpoint_pA": frame.setpoint_pA}
