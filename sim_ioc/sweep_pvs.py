"""The PVs for spectra: the contract's optional group, and the further options."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .channels import Double, Float, Integer, Live
from .instrument import Instrument
from .physics import SweepPlan
from .physics.sweep import MOST_POINTS
from .pvs import command_pv, number_pv, status_field

SPECTRA = ("all", "fixed", "none")
_FIXED = (
    *("Position:X", "Position:Y", "Sweep:From", "Sweep:To", "Sweep:Points", "Sweep:PointTime"),
    *("Sweep:Start", "Sweep:Stop", "Sweep:Running", "Sweep:Count"),
    *("Sweep:Bias", "Sweep:Current", "Sweep:CurrentBack"),
)
_LOCKIN = {
    "Amplitude": ("amplitude_mV", "mV"),
    "Frequency": ("frequency_Hz", "Hz"),
    "TimeConstant": ("time_constant_s", "s"),
    "Phase": ("phase_deg", "deg"),
}


def spectroscopy_pvs(instrument: Instrument, spectra: str, most_pixels: int) -> dict[str, Live]:
    if spectra not in SPECTRA:
        raise ValueError(f"spectra must be one of {', '.join(SPECTRA)}, not {spectra!r}.")
    channels = {
        **_position(instrument),
        **_SweepPVs(instrument, SweepPlan()).channels(),
        **_SweepPVs(instrument, SweepPlan(span=(0, 300), swept="height_pm", points=61)).channels(),
        **_lockin(instrument, most_pixels),
    }
    return channels if spectra == "all" else {role: channels[role] for role in _FIXED if spectra == "fixed"}


def _position(instrument: Instrument) -> dict[str, Live]:
    field, is_paced = partial(status_field, instrument), math.isfinite(instrument.speedup)
    return {
        "Position:X": number_pv(field("x_nm"), "nm", lambda nm: instrument.move_tip(x_nm=nm), slow=is_paced),
        "Position:Y": number_pv(field("y_nm"), "nm", lambda nm: instrument.move_tip(y_nm=nm), slow=is_paced),
        "Position:Speed": number_pv(
            lambda: instrument.move_speed_nm_per_s, "nm/s", instrument.set_move_speed
        ),
        "Z:Hold": number_pv(lambda: instrument.microscope.z_pm, "pm", instrument.set_z),
    }


def _lockin(instrument: Instrument, most_pixels: int) -> dict[str, Live]:
    def setting(name: str, units: str) -> Live:
        def put(value: float) -> None:
            instrument.set_lockin(replace(instrument.lockin, **{name: float(value)}))

        return number_pv(lambda: getattr(instrument.lockin, name), units, put)

    def image(name: str) -> Any:
        frame = instrument.frame()
        return (np.full_like(frame.z_pm, np.nan) if frame.lockin_pA is None else getattr(frame, name)).ravel()

    return {
        **{f"Lockin:{role}": setting(*described) for role, described in _LOCKIN.items()},
        "Image:Lockin": Float(partial(image, "lockin_pA"), units="pA", max_length=most_pixels),
        "Image:LockinRetrace": Float(partial(image, "lockin_retrace_pA"), units="pA", max_length=most_pixels),
    }


class _SweepPVs:
    """One kind of sweep. Both kinds share the counter and the running flag, since only one runs at a time."""

    def __init__(self, instrument: Instrument, plan: SweepPlan) -> None:
        self._instrument, self._plan = instrument, plan

    def channels(self) -> dict[str, Live]:
        instrument, of_bias = self._instrument, self._plan.of_bias
        axis, units = ("Bias", "mV") if of_bias else ("Height", "pm")
        curves = {axis: "axis", "Current": "current_pA", "CurrentBack": "current_back_pA"}
        curves |= {"Lockin": "lockin_pA", "LockinBack": "lockin_back_pA"} if of_bias else {}
        channels: dict[str, Live] = {
            "From": number_pv(lambda: self._plan.span[0], units, partial(self._set_end, 0)),
            "To": number_pv(lambda: self._plan.span[1], units, partial(self._set_end, 1)),
            "Points": Integer(lambda: self._plan.points, partial(self._set, "points")),
            "PointTime": number_pv(lambda: self._plan.point_time_s, "s", partial(self._set, "point_time_s")),
            "Repeats": Integer(lambda: self._plan.repeats, partial(self._set, "repeats")),
            "Start": command_pv(lambda: instrument.start_sweep(self._plan)),
            "Stop": command_pv(instrument.stop_sweep),
            "Running": Integer(status_field(instrument, "sweeping", int)),
            "Count": Integer(status_field(instrument, "sweep_count", int)),
        }
        for role, name in curves.items():
            getter = partial(self._curve, name)
            channels[role] = Double(getter, units=units if role == axis else "pA", max_length=MOST_POINTS)
        return {f"{'Sweep' if of_bias else 'ZSweep'}:{role}": channel for role, channel in channels.items()}

    def _set(self, name: str, value: Any) -> None:
        self._plan = replace(self._plan, **{name: value.item()})

    def _set_end(self, end: int, value: Any) -> None:
        start, stop = self._plan.span
        self._plan = replace(self._plan, span=(start, float(value)) if end else (float(value), stop))

    def _curve(self, name: str) -> Any:
        spectrum = self._instrument.spectrum()
        curve = np.array(getattr(spectrum, name))
        return curve if spectrum.plan.swept == self._plan.swept else np.full_like(curve, np.nan)
