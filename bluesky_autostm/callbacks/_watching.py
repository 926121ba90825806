"""One run's events, gathered into what the live view shows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bluesky_autostm.model import (
    MAP_PREVIEWS,
    NOTICES,
    RESULT,
    SPECTRAL_MAP,
    SURROGATE,
    SURVEY,
    TRIALS,
    VERDICTS,
    Frame,
    MapPreview,
    Notice,
    Result,
    Spectrum,
    Trial,
    Verdict,
)
from bluesky_autostm.model.night import PLACES, STEPS, Place, Step
from bluesky_autostm.model.records import Row
from bluesky_autostm.model.verdicts import UNJUDGED
from bluesky_autostm.views.moment import Judged, Moment

_SHOWN_METADATA = ("plan_name", "sample", "map_axes", "autostm_format")
_KEPT_SPECTRA = 200
_ROWS: dict[str, tuple[str, type[Row]]] = {
    NOTICES: ("notices", Notice),
    PLACES: ("places", Place),
    STEPS: ("steps", Step),
}


class Watcher:
    """Keeps the `moment` of one run. It is replaced, never changed, so that another thread may send it."""

    def __init__(self, start: Mapping[str, Any]) -> None:
        self.moment = Moment(start={key: start[key] for key in _SHOWN_METADATA if key in start})
        self._frame: Frame | None = None  # waiting for its trial
        self._spectrum: Spectrum | None = None  # waiting for its verdict

    def see(self, stream: str, data: Mapping[str, Any]) -> bool:
        """Take in one event, and say whether the picture has changed."""
        if changes := self._changes(stream, data):
            self.moment = replace(self.moment, **changes)
        return bool(changes)

    def _changes(self, stream: str, data: Mapping[str, Any]) -> dict[str, Any]:
        now = self.moment
        is_stock_plan = "autostm_format" not in now.start  # no trial or verdict will follow
        if frame := Frame.from_data(data):
            self._frame = frame
            return {"frame": frame} if is_stock_plan else {}
        if spectrum := Spectrum.from_data(data):
            self._spectrum = spectrum
            return {"judged": (Judged(UNJUDGED, spectrum),)} if is_stock_plan else {}
        if is_stock_plan:
            return {}
        if stream == TRIALS:
            trial = Trial.from_data(data)
            image = {"frame": self._frame, "trial": trial} if trial.index >= 0 else {}
            return {"trials": (*now.trials, trial), **image}
        if stream == VERDICTS:
            verdict = Verdict.from_data(data)
            new = [Judged(verdict, self._spectrum)] if self._spectrum and verdict.index >= 0 else []
            return {"verdicts": (*now.verdicts, verdict), "judged": (*now.judged, *new)[-_KEPT_SPECTRA:]}
        if stream.startswith(SURVEY):
            return {"survey_frame": now.frame}
        if stream in (MAP_PREVIEWS, SPECTRAL_MAP):
            scalars = {key: value for key, value in data.items() if np.ndim(value) == 0}
            return {"previews": (*now.previews, scalars), "preview": _preview(data)}
        if stream in _ROWS:
            name, row = _ROWS[stream]
            return {name: (*getattr(now, name), row.from_data(data))}
        if stream == SURROGATE:
            return {"layers": data["map"]}
        return {"result": Result.from_data(data)} if stream == RESULT else {}


def _preview(data: Mapping[str, Any]) -> MapPreview:
    """Keep a map at the one bias where it varies most. A final map has every bias, and may be large."""
    whole = MapPreview.from_data(data)
    point = [int(whole.predicted_didv_nS.std(axis=(0, 1)).argmax())]
    by_bias = ("bias_mV", "predicted_didv_nS", "predicted_sd_nS")
    return replace(whole, **{name: getattr(whole, name)[..., point] for name in by_bias})
