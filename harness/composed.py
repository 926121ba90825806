"""Runs of spectra and whole nights of any size, composed without a microscope, with their truth known."""

import numpy as np

from bluesky_autostm.model import (
    NOTICES,
    VERDICTS,
    Notice,
    Spectrum,
    Survey,
    Verdict,
    spectra_stream,
    survey_stream,
)
from bluesky_autostm.model.night import KINDS, PLACES, STEPS, KindSummary, Place, Step
from bluesky_autostm.views.moment import Judged
from harness.documents import Run

BIAS_MV = np.linspace(-500, 500, 201)
PEAKS_MV = (120.0, -240.0, 300.0)  # of each kind
_SPOT_PM = 30 * np.exp(-np.sum((np.indices((15, 15)) - 7) ** 2, axis=0) / 12)


def current_pA(peak_mV=None, tip_epoch=0):
    """The clean surface has 0.2 nS with the first tip, and 0.1 nS more with each later one."""
    state_pA = 0 if peak_mV is None else 15 * np.arctan((BIAS_MV - peak_mV) / 30)
    return (0.2 + 0.1 * tip_epoch) * BIAS_MV + state_pA


def judged(number, role, peak_mV=None, **fields):
    """One spectrum with its verdict. A bad one is clipped."""
    usual = {"target": -1, "x_nm": 1.1, "y_nm": 1.1, "is_good": True, "survey": 0, "position_error_nm": 0.03}
    place = {"stream": spectra_stream(len(BIAS_MV)), "index": number - 1, "microscope_time_s": 9.0 * number}
    verdict = Verdict(number=number, role=role, **usual | place | fields)
    noise_pA = np.random.default_rng(number).normal(0, 0.3, (2, len(BIAS_MV)))
    most_pA = np.inf if verdict.is_good else 40
    out_pA, back_pA = np.clip(current_pA(peak_mV, verdict.tip_epoch) + noise_pA, -most_pA, most_pA)
    curves = {"bias_mV": BIAS_MV, "current_pA": out_pA, "current_back_pA": back_pA}
    curves |= dict.fromkeys(("lockin_pA", "lockin_back_pA"), np.full_like(BIAS_MV, np.nan))
    scalars = dict.fromkeys(("z_before_pm", "z_after_pm", "duration_s", "time_s"), 0.0)
    scalars |= {"x_nm": verdict.x_nm, "y_nm": verdict.y_nm, "held_bias_mV": 500.0, "setpoint_pA": 100.0}
    return Judged(verdict, Spectrum(**curves, **scalars))


def sweep_data(spectrum):
    return {f"stm_sweep_{key}": value for key, value in vars(spectrum).items()}


def grid_of_spectra(write, side):
    """Store a grid whose left half has a peak, with a clean spectrum after each row. Every 17th is bad."""
    run = Run(write, plan_name="measure_spectra")
    run.trial(64)
    none = {"stream": "primary", "index": 0, "area_nm2": 5.76}
    run.emit(survey_stream(0), Survey.from_data(none).to_data())
    number = 0
    for row, y_nm in enumerate(along_nm := np.linspace(-1, 1, side)):
        for column, x_nm in enumerate([*along_nm, None]):
            number += 1
            if x_nm is None:
                verdict, spectrum = judged(number, "clean")
            else:
                where = {"target": row * side + column, "x_nm": float(x_nm), "y_nm": float(y_nm)}
                bad = {"is_good": False, "faults": "clipped", "diagnosis": "the current clipped"}
                peak_mV = PEAKS_MV[0] if x_nm < 0 else None
                verdict, spectrum = judged(number, "point", peak_mV, **where, **({} if number % 17 else bad))
            run.emit(verdict.stream, sweep_data(spectrum))
            run.emit(VERDICTS, verdict.to_data())
    run.finish(bias_mV=np.nan)
    return run.uid


def night(write, areas):
    """Store the own run of a night with three steps in each area, and a fault in every seventh."""
    run, rng, now_s = Run(write, plan_name="explore"), np.random.default_rng(0), 0.0
    for area in range(1, areas + 1):
        center = 100 * np.sqrt(area // 3) * np.exp(2.4j * (area // 3))
        square = center + complex(*rng.uniform(-60, 60, 2))
        for at, size_nm, fate in [(center, 150.0, "seen")] * (area % 3 == 1) + [(square, 10.0, "used")]:
            where = {"x_nm": float(at.real), "y_nm": float(at.imag), "size_nm": size_nm}
            run.emit(PLACES, Place(fate=fate, is_overview=fate == "seen", **where).to_data())
        for number, (plan, spent_s) in enumerate((("find_area", 60), ("tune", 30), ("measure_spectra", 340))):
            step = {
                "number": 3 * area + number - 2,
                "plan": plan,
                "uid": f"{area:04d}{number:04d}",
                "area": area,
            }
            step |= {
                "outcome": "success" if area % 7 or number != 1 else "fault",
                "reason": "a frame was lost",
            }
            if plan == "measure_spectra":
                step |= {"spectra": 32, "good_spectra": 30, "images_s": 60.0, "spectra_s": 240.0}
                step |= {"bias_mV": 300.0, "setpoint_pA": 200.0, "score": rng.normal(6, 0.5)}
            run.emit(
                STEPS, Step(**step, began_s=now_s, microscope_time_s=(now_s := now_s + spent_s)).to_data()
            )
        if area % 9 == 2:
            changed = Notice(kind="tip_change", message="The tip has changed.", microscope_time_s=now_s)
            run.emit(NOTICES, changed.to_data())
        for kind in range(len(PEAKS_MV)):
            run.emit(KINDS, kind_summary(kind, area).to_data())
    run.finish(bias_mV=np.nan, microscope_time_s=now_s, doubt="the tip was blunt in one area")
    return run.uid


def kind_summary(kind, areas):
    count, area_nm2, error_nS = (5, 3, 0)[kind] * areas + 1, 100.0 * areas, np.full_like(BIAS_MV, 0.01)
    return KindSummary(
        kind=kind,
        is_established=count > 1,
        count=count,
        area_nm2=area_nm2,
        density_per_nm2=count / area_nm2,
        density_error_per_nm2=count**0.5 / area_nm2,
        height_pm=30.0,
        extent_nm=0.5,
        image_pm=_SPOT_PM,
        image_nm=1.5,
        good_spectra=count,
        peak_mV=PEAKS_MV[kind],
        peak_error_mV=1.5,
        averaged=count // 2 + 1,
        tip_epoch=0,
        bias_mV=BIAS_MV,
        didv_nS=np.gradient(current_pA(PEAKS_MV[kind]), BIAS_MV),
        clean_didv_nS=np.gradient(current_pA(), BIAS_MV),
        didv_error_nS=error_nS,
        clean_didv_error_nS=error_nS,
    )
