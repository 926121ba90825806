"""The PV contract over a simulated instrument, and the `Sim:` PVs that only a simulator has."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from .channels import Choice, Double, Float, Integer, Live, Text
from .instrument import FAULTS, SWEEP_FAULTS, Instrument, Refused, Status
from .pvs import command_pv, number_pv, status_field
from .sweep_pvs import spectroscopy_pvs

MOST_PIXELS = 2048 * 2048

_TIP_STATES = ("ok", "crashed", "withdrawn")
_RASTER = {
    "Width": ("width_nm", "nm"),
    "Height": ("height_nm", "nm"),
    "CenterX": ("center_x_nm", "nm"),
    "CenterY": ("center_y_nm", "nm"),
    "Angle": ("angle_deg", "deg"),
    "Pixels": ("pixels", ""),
    "Lines": ("lines", ""),
    "Speed": ("speed_nm_per_s", "nm/s"),
}
_IMAGES = {
    "Z": ("z_pm", "pm"),
    "ZRetrace": ("retrace_pm", "pm"),
    "Current": ("current_pA", "pA"),
    "CurrentRetrace": ("current_retrace_pA", "pA"),
}


def make_database(instrument: Instrument, prefix: str, spectra: str = "all") -> dict[str, Live]:
    """Build the channels by their PV names. `spectra` is as for `simulated_ioc`."""
    spectroscopy = partial(spectroscopy_pvs, spectra=spectra, most_pixels=MOST_PIXELS)
    groups = (_junction, _scan, _images, _pulse, spectroscopy, _simulation)
    channels = {prefix + role: channel for group in groups for role, channel in group(instrument).items()}
    if instrument.microscope.lab.link.latency_s and math.isfinite(instrument.speedup):
        for channel in channels.values():
            channel.slow = True  # so that the IOC answers reads while a command is on its way
    return channels


def _tip(status: Status) -> str:
    return "withdrawn" if status.withdrawn else "crashed" if status.crashed else "ok"


def _junction(instrument: Instrument) -> dict[str, Live]:
    field, scope = partial(status_field, instrument), instrument.microscope
    environment = scope.environment

    def state() -> list[float]:
        now = instrument.status()
        tip = _TIP_STATES.index(_tip(now))
        return [now.bias_mV, now.setpoint_pA, now.feedback, now.z_pm, tip, now.scanning, now.lines_done]

    return {
        # An output shows its value at once; a read-back is as late as the laboratory makes it.
        "Bias": number_pv(lambda: scope.bias_mV, "mV", instrument.set_bias),
        "Bias_RBV": number_pv(field("bias_mV"), "mV"),
        "Setpoint": number_pv(lambda: scope.setpoint_pA, "pA", instrument.set_setpoint),
        "Setpoint_RBV": number_pv(field("setpoint_pA"), "pA"),
        "Feedback": Integer(field("feedback", int), instrument.set_feedback),
        "Feedback_RBV": Integer(field("feedback", int)),
        "Gain": number_pv(field("gain"), "nm/s", instrument.set_gain),
        "Z": number_pv(field("z_pm"), "pm"),
        "Z:Low": number_pv(lambda: -1e3 * environment.z_range_nm, "pm"),
        "Z:High": number_pv(lambda: 1e3 * environment.z_range_nm, "pm"),
        "Current": number_pv(field("current_pA"), "pA"),
        "Current:Range": number_pv(lambda: environment.preamplifier_range_pA, "pA"),
        "Tip": Choice(lambda: _tip(instrument.status()), enum_strings=_TIP_STATES),
        "Withdraw": command_pv(instrument.withdraw),
        "State": Double(state),
    }


def _scan(instrument: Instrument) -> dict[str, Live]:
    def get(name: str) -> float:
        return getattr(instrument.raster, name)

    def put(name: str, value: Any) -> None:
        instrument.set_raster(replace(instrument.raster, **{name: value.item()}))

    def start() -> None:
        if instrument.raster.pixels * instrument.raster.lines > MOST_PIXELS:
            raise Refused(f"The image PVs hold {MOST_PIXELS} values. Take fewer pixels or lines.")
        instrument.start_scan()

    channels: dict[str, Live] = {
        "Scan:Start": command_pv(start),
        "Scan:Stop": command_pv(instrument.stop_scan),
        "Scan:Running": Integer(status_field(instrument, "scanning", int)),
        "Scan:State": Double(lambda: [float(get(name)) for name, _ in _RASTER.values()]),
        "Scan:Reach": number_pv(lambda: math.inf, "nm"),  # served, so that no search waits for it
        "Scan:Line": Integer(status_field(instrument, "lines_done", int)),
    }
    for role, (name, units) in _RASTER.items():
        getter, putter = partial(get, name), partial(put, name)
        channels[f"Scan:{role}"] = number_pv(getter, units, putter) if units else Integer(getter, putter)
    return channels


def _images(instrument: Instrument) -> dict[str, Live]:
    def image(name: str) -> Any:
        return getattr(instrument.frame(), name).ravel()

    return {
        "Image:Count": Integer(status_field(instrument, "frame_count", int)),
        "Image:File": Text(lambda: "", max_length=256),  # the simulator saves no files
        "Image:LineTime": number_pv(lambda: instrument.frame().line_time_s, "s"),
    } | {
        f"Image:{role}": Float(partial(image, name), units=units, max_length=MOST_PIXELS)
        for role, (name, units) in _IMAGES.items()
    }


def _pulse(instrument: Instrument) -> dict[str, Live]:
    pulse = {"bias_mV": 0.0, "duration_s": 0.05}
    return {
        "Pulse:Bias": number_pv(lambda: pulse["bias_mV"], "mV", partial(pulse.__setitem__, "bias_mV")),
        "Pulse:Duration": number_pv(
            lambda: pulse["duration_s"], "s", partial(pulse.__setitem__, "duration_s")
        ),
        "Pulse:Fire": command_pv(lambda: instrument.pulse(**pulse), slow=True),
    }


def _simulation(instrument: Instrument) -> dict[str, Live]:
    def fault_pv(faults: tuple[str, ...], **when: Any) -> Choice:
        choices = ("none", *faults)

        def inject(fault: Any) -> None:
            if (name := fault if isinstance(fault, str) else choices[fault]) != "none":
                instrument.inject(name, **when)

        return Choice(lambda: "none", inject, enum_strings=choices)

    def last_violation() -> str:
        if not instrument.violations:
            return "none"
        last = instrument.violations[-1]
        return f"{last.rule} at {last.time_s:.3f} s: {last.detail}"

    return {
        "Sim:Time": number_pv(lambda: instrument.time_s, "s"),
        "Sim:Speedup": number_pv(lambda: instrument.speedup, ""),
        "Sim:Dwell": number_pv(lambda: 0.0, "s", instrument.dwell, slow=math.isfinite(instrument.speedup)),
        "Sim:Fault": fault_pv(FAULTS),
        "Sim:SweepFault": fault_pv(SWEEP_FAULTS, at=0.5, during="sweep"),
        "Sim:Violations": Integer(lambda: len(instrument.violations)),
        "Sim:LastViolation": Text(last_violation, max_length=512),
    }
