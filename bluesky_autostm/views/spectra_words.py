"""Defects and spectra in plain words, for the terminal and for notifications."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import isfinite
from typing import TYPE_CHECKING

from bluesky_autostm.model import Survey, Verdict

from .words import counted

if TYPE_CHECKING:
    from bluesky_autostm.analysis import DefectKind
    from bluesky_autostm.analysis.spectra import KindSpectrum


def verdict_line(verdict: Verdict) -> str:
    names = {"clean": "clean surface", "defect": f"defect {verdict.target}, kind {verdict.kind}"}
    name = names.get(verdict.role, f"point {verdict.target}")
    error = f"± {verdict.position_error_nm:.2f}" if isfinite(verdict.position_error_nm) else ""
    words = "good" if verdict.is_good else verdict.diagnosis
    return (
        f"{verdict.number:4d} {name:<18} at ({verdict.x_nm:6.2f}, {verdict.y_nm:6.2f}) {error:<6} nm  {words}"
    )


def survey_line(survey: Survey) -> str:
    return _found(len(survey.kind), len(survey.kinds), survey.area_nm2)


def defects_lines(
    counts: Mapping[int, int],
    area_nm2: float,
    kinds: Sequence["DefectKind"],
    good: Mapping[int, int],
    compared: Mapping[int, "KindSpectrum"],
    has_earlier: bool,
) -> list[str]:
    lines = [_found(sum(counts.values()), len(counts), area_nm2)]
    for number, count in sorted(counts.items()):
        kind = kinds[number]
        line = f"Kind {number}: {replace(kind, count=count)}"
        if number in compared:
            peak = compared[number].peak
            line += f"; {counted(good[number], 'good spectrum')}{' so far' * has_earlier}, "
            line += f"peak at {peak.bias_mV:.4g} ± {peak.error_mV:.2g} mV" if peak else "no peak"
        lines.append(line)
    return lines


def spectra_lines(found: Mapping[str, float]) -> list[str]:
    if not found["spectra"]:
        return ["Spectra: none"]
    words = [f"Spectra: {found['good_spectra']:.0f} good of {found['spectra']:.0f}"]
    if isfinite(found["position_error_nm"]):
        words.append(f"about {found['position_error_nm']:.2g} nm from their targets")
    if share := found["tracking_s"] / (found["tracking_s"] + found["sweeping_s"]):
        words.append(f"tracking took {share:.0%} of their time")
    return [", ".join(words)]


def _found(defects: int, kinds: int, area_nm2: float) -> str:
    what = f"{defects}, of {counted(kinds, 'kind')}," if defects else "none"
    return f"Defects: {what} in {area_nm2:.3g} nm^2"
