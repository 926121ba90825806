"""The PV contract over a simulated instrument, and the `Sim:` PVs that only a simulator has."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from .channels import Choice, Double, Float, Integer, Live, Text
from .instrument import FAULTS, Instrument, Refused, Status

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


def make_database(instrument: Instrument, prefix: str) -> dict[str, Live]:
    """Build the channels by their PV names."""
    groups = (_junction, _scan, _images, _pulse, _simulation)
    channels = {prefix + role: channel for group in groups for role, channel in group(instrument).items()}
    if instrument.microscope.lab.link.latency_s and math.isfinite(instrument.speedup):
        for channel in channels.values():
            channel.slow = True  # so that the IOC answers reads while a command is on its way
    return channels


def _number(getter: Callable[[], float], units: str, putter: Any = None, **kwargs: Any) -> Double:
    return Double(getter, putter, units=units, precision=3, **kwargs)


def _command(action: Callable[[], object], **kwargs: Any) -> Integer:
    return Integer(lambda: 0, lambda value: action() if value else None, **kwargs)


def _field(instrument: Instrument, name: str, cast: Callable[[Any], Any] = float) -> Callable[[], Any]:
    return lambda: cast(getattr(instrument.status(), name))


def _tip(status: Status) -> str:
    return "withdrawn" if status.withdrawn else "crashed" if status.crashed else "ok"


def _junction(instrument: Instrument) -> dict[str, Live]:
    field, scope = partial(_field, instrument), instrument.microscope
    environment = scope.environment

    def state() -> list[float]:
        now = instrument.status()
        tip = _TIP_STATES.index(_tip(now))
        return [now.bias_mV, now.setpoint_pA, now.feedback, now.z_pm, tip, now.scanning, now.lines_done]

    return {
        # An output shows its value at once; a read-back is as late as the laboratory makes it.
        "Bias": _number(lambda: scope.bias_mV, "mV", instrument.set_bias),
        "Bias_RBV": _number(field("bias_mV"), "mV"),
        "Setpoint": _number(lambda: scope.setpoint_pA, "pA", instrument.set_setpoint),
        "Setpoint_RBV": _number(field("setpoint_pA"), "pA"),
        "Feedback": Integer(field("feedback", int), instrument.set_feedback),
        "Feedback_RBV": Integer(field("feedback", int)),
        "Gain": _number(field("gain"), "nm/s", instrument.set_gain),
        "Z": _number(field("z_pm"), "pm"),
        "Z:Low": _number(lambda: -1e3 * environment.z_range_nm, "pm"),
        "Z:High": _number(lambda: 1e3 * environment.z_range_nm, "pm"),
        "Current": _number(field("current_pA"), "pA"),
        "Current:Range": _number(lambda: environment.preamplifier_range_pA, "pA"),
        "Tip": Choice(lambda: _tip(instrument.status()), enum_strings=_TIP_STATES),
        "Withdraw": _command(instrument.withdraw),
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
        "Scan:Start": _command(start),
        "Scan:Stop": _command(instrument.stop_scan),
        "Scan:Running": Integer(_field(instrument, "scanning", int)),
        "Scan:State": Double(lambda: [float(get(name)) for name, _ in _RASTER.values()]),
        "Scan:Reach": _number(lambda: math.inf, "nm"),  # served, so that no search waits for it
        "Scan:Line": Integer(_field(instrument, "lines_done", int)),
    }
    for role, (name, units) in _RASTER.items():
        getter, putter = partial(get, name), partial(put, name)
        channels[f"Scan:{role}"] = _number(getter, units, putter) if units else Integer(getter, putter)
    return channels


def _images(instrument: Instrument) -> dict[str, Live]:
    def image(name: str) -> Any:
        return getattr(instrument.frame(), name).ravel()

    return {
        "Image:Count": Integer(_field(instrument, "frame_count", int)),
        "Image:File": Text(lambda: "", max_length=256),  # the simulator saves no files
        "Image:LineTime": _number(lambda: instrument.frame().line_time_s, "s"),
    } | {
        f"Image:{role}": Float(partial(image, name), units=units, max_length=MOST_PIXELS)
        for role, (name, units) in _IMAGES.items()
    }


def _pulse(instrument: Instrument) -> dict[str, Live]:
    pulse = {"bias_mV": 0.0, "duration_s": 0.05}
    return {
        "Pulse:Bias": _number(lambda: pulse["bias_mV"], "mV", partial(pulse.__setitem__, "bias_mV")),
        "Pulse:Duration": _number(lambda: pulse["duration_s"], "s", partial(pulse.__setitem__, "duration_s")),
        "Pulse:Fire": _command(lambda: instrument.pulse(**pulse), slow=True),
    }


def _simulation(instrument: Instrument) -> dict[str, Live]:
    choices = ("none", *FAULTS)

    def last_violation() -> str:
        if not instrument.violations:
            return "none"
        last = instrument.violations[-1]
        return f"{last.rule} at {last.time_s:.3f} s: {last.detail}"

    def inject(fault: Any) -> None:
        name = fault if isinstance(fault, str) else choices[fault]
        if name != "none":
            instrument.inject(name)

    return {
        "Sim:Time": _number(lambda: instrument.time_s, "s"),
        "Sim:Speedup": _number(lambda: instrument.speedup, ""),
        "Sim:Dwell": _number(lambda: 0.0, "s", instrument.dwell, slow=math.isfinite(instrument.speedup)),
        "Sim:Fault": Choice(lambda: "none", inject, enum_strings=choices),
        "Sim:Violations": Integer(lambda: len(instrument.violations)),
        "Sim:LastViolation": Text(last_violation, max_length=512),
    }
