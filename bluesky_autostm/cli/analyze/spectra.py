"""The analysis of a file's spectra."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from bluesky_autostm.analysis.spectra import Barrier, fit_barrier
from bluesky_autostm.analysis.spectra.curves import MIN_POINTS, both_ways
from bluesky_autostm.analysis.spectra.survey import Survey, survey_spectra
from bluesky_autostm.files import Spectra
from bluesky_autostm.files.spectra import Values

MOST_JUDGED = 1024  # about two seconds' work; a larger grid is sampled


def describe_spectra(spectra: Spectra, title: str, picture: Callable[[], Path] | None) -> dict[str, Any]:
    """Judge a file's spectra, and draw them if `picture` gives a path. Returns strict JSON."""
    axis = spectra.height_pm if spectra.bias_mV is None else spectra.bias_mV
    assert axis is not None
    chosen, measured = _measured(spectra)

    def rows(signal: Values | None) -> Values | None:
        return None if signal is None else signal.reshape(-1, len(axis))[chosen]

    current, back, lockin, lockin_back = map(
        rows, (spectra.current_pA, spectra.current_back_pA, spectra.didv, spectra.didv_back)
    )
    lockin = None if lockin is None else both_ways(lockin, lockin_back)
    result: Survey | Barrier | None = None
    found: dict[str, Any] = {"faults": [], "is_good": None}
    if current is None or len(axis) < MIN_POINTS:
        found["diagnosis"] = (
            f"Not judged: {'the current was not saved' if current is None else 'too few points'}."
        )
    elif spectra.bias_mV is None:
        result = fit_barrier(axis, current, back)
        found = asdict(result) | {"is_good": result.is_good}
    else:
        result = survey_spectra(axis, current, back, lockin)
        found = _of_survey(result)

    count = int(np.prod(spectra.shape))
    if measured < count:
        found["diagnosis"] = f"Only {measured} of {count} spectra were measured. {found['diagnosis']}"
        found |= {"faults": list(dict.fromkeys(["unfinished", *found["faults"]])), "is_good": False}
    if len(chosen) < measured and result:
        found["diagnosis"] += f" These are a sample of the {measured}."
    if picture:
        from bluesky_autostm.views.spectra_file import spectra_file_figure

        spectra_file_figure(spectra, chosen, result, title=title, diagnosis=found["diagnosis"]).savefig(
            picture()
        )
    swept = "height_pm" if spectra.bias_mV is None else "bias_mV"
    extent = {"shape": spectra.shape, "points": len(axis), swept: [np.nanmin(axis), np.nanmax(axis)]}
    return _strict(extent | found)


def _measured(spectra: Spectra) -> tuple[np.ndarray, int]:
    """The spectra to judge, as flat indices, and how many hold any point."""
    signal = spectra.didv if spectra.current_pA is None else spectra.current_pA
    assert signal is not None
    measured = np.flatnonzero(np.isfinite(signal).any(axis=-1))
    if len(measured) <= MOST_JUDGED:
        return measured if len(measured) else np.arange(1), len(measured)
    return np.sort(np.random.default_rng(0).choice(measured, MOST_JUDGED, replace=False)), len(measured)


def _of_survey(survey: Survey) -> dict[str, Any]:
    quality = survey.quality
    return {
        "is_good": quality.is_good,
        "faults": quality.faults,
        "diagnosis": quality.diagnosis,
        "judged": len(quality.each),
        "sound": sum(one.is_good for one in quality.each),
        "peaks": [asdict(peak) for peak in survey.peaks],
        "gap": survey.gap and asdict(survey.gap),
        "onset": survey.onset and asdict(survey.onset),
    }


def _strict(value: Any) -> Any:
    """Plain lists and numbers, with None for NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(value) if np.isfinite(value) else None
    return value
