"""Stored frames, scored by today's analysis."""

from collections.abc import Iterable
from dataclasses import replace
from math import nan
from typing import Any

from tqdm.auto import tqdm

from bluesky_autostm.analysis import Quality
from bluesky_autostm.analysis.frames import Assessor, clearest_lattice, trial_fields
from bluesky_autostm.model import Frame, Trial


def rescored_trials(trials: list[Trial], frames: Iterable[tuple[str, int, Frame]], count: int) -> list[Trial]:
    """Score `count` frames, each given with its stream and index. Without `trials`, each becomes one."""
    assessor = Assessor(clearest_lattice(trials))
    scored, began_s, ended_s = {}, [], {}
    bar = tqdm(frames, total=count, desc="Scoring", unit="frame", delay=2, leave=False, disable=None)
    for stream, index, frame in bar:
        scored[stream, index] = _fields(frame, assessor)
        began_s.append(frame.time_s - frame.duration_s)
        ended_s[stream, index] = frame.time_s
    if trials:
        return [replace(trial, **scored.get((trial.stream, trial.index), {})) for trial in trials]
    first_s = min(began_s, default=0.0)
    return [
        Trial(
            number=number,
            role="trial",
            effort=1.0,
            stream=stream,
            index=index,
            microscope_time_s=ended_s[stream, index] - first_s,
            objective=scored[stream, index]["score"],
            has_signal=scored[stream, index]["has_lattice"],
            **scored[stream, index],
        )
        for number, (stream, index) in enumerate(sorted(scored, key=ended_s.__getitem__), start=1)
    ]


def _fields(frame: Frame, assessor: Assessor) -> dict[str, Any]:
    try:
        quality = assessor.assess(frame)
    except ValueError as error:
        why = f"Cannot be scored: {error}"
        quality = Quality(score=nan, score_sd=nan, bragg_pm=nan, peak_variance=nan, reason=why)
    return trial_fields(quality) | {"bias_mV": frame.bias_mV, "setpoint_pA": frame.setpoint_pA}
