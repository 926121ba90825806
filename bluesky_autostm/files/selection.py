"""From a file's channels to one `Scan`: which is the height, which the current, and in what unit."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bluesky_autostm.files.channel import Channel
from bluesky_autostm.files.scan import NO_WHOLE_IMAGE, Image, Scan, ScanFileError
from bluesky_autostm.files.units import to_si

HEIGHT, CURRENT = "m", "A"

_USUAL_NAME = {
    HEIGHT: re.compile(r"(?<![a-z])z(?![a-z])|topo|height", re.IGNORECASE),
    CURRENT: re.compile(r"current|(?<![a-z])it?(?![a-z])", re.IGNORECASE),
}
# In a MATLAB struct, `map` is the result, and a `topo` beside it a raw copy for reference.
_MAIN_NAME = re.compile(r"(^|\.)(z|map)$", re.IGNORECASE)
# Lock-in outputs are in amperes, and oscillation amplitudes and lateral positions in meters.
_OTHER_SIGNAL = re.compile(
    r"(?<![a-z])li[axy]?(?![a-z])|lock.?in|demod|di.?d[vz]|amplitude|deflection|fft|^[xy](-axis.*)?$",
    re.IGNORECASE,
)
_NO_UNIT = ("", "a.u.", "arb", "n", "d")  # the last two are ISO 28600's
# No image in pm, nm or pA is this faint, and none in meters or amperes is stronger.
_LARGEST_SI_VALUE = 1e-5


class _Pair(NamedTuple):
    trace: Channel
    retrace: Channel | None = None


def select(channels: Sequence[Channel], index: int, unit: str | None) -> Scan:
    """Make a scan of the `index`-th height image and the current that was recorded with it."""
    heights, currents = (
        _pairs([channel for channel in channels if _kind(channel, unit) == kind], kind)
        for kind in (HEIGHT, CURRENT)
    )
    pairs = heights or currents
    lost = tuple(channel.label for channel in channels if channel.raw is None)
    if lost and not pairs:
        raise ScanFileError(NO_WHOLE_IMAGE)
    if not pairs:
        found = ", ".join(dict.fromkeys(f"{c.name} [{c.unit}]" for c in channels[:12]))
        raise ScanFileError(
            f"holds no height or current image, only {found}." if found else "holds no image, only spectra."
        )
    names = tuple(pair.trace.name for pair in pairs)
    if not 0 <= index < len(pairs):
        raise ScanFileError(f"has no image {index}: it holds {len(pairs)}, counted from 0.")

    notes: list[str] = []
    z, z_retrace = _images(heights[index], unit, notes) if heights else (None, None)
    # Of the channels that show this frame, the n-th current belongs to the n-th height.
    shown = pairs[index].trace
    currents = [pair for pair in currents if _same_frame(pair.trace, shown)]
    nth = sum(_same_frame(pair.trace, shown) for pair in pairs[:index])
    current, current_retrace = _images(currents[nth], unit, notes) if nth < len(currents) else (None, None)

    if z is None and current is None:
        raise ScanFileError(
            NO_WHOLE_IMAGE if lost else "holds an image with no scanned pixel: every value is NaN."
        )
    if lost:
        notes.append(f"The file is cut short; lost: {', '.join(lost)}.")
    settings = shown.settings
    width_nm, height_nm = settings.width_nm or 0.0, settings.height_nm or 0.0
    has_size = 0 < width_nm < math.inf and 0 < height_nm < math.inf
    return Scan(
        z_pm=z,
        retrace_pm=z_retrace,
        current_pA=current,
        current_retrace_pA=current_retrace,
        size_nm=(width_nm, height_nm) if has_size else None,
        bias_mV=_finite(settings.bias_mV),
        setpoint_pA=_finite(settings.setpoint_pA and abs(settings.setpoint_pA)),
        line_time_s=_finite(settings.line_time_s) or None,
        feedback=settings.feedback,
        image_names=names,
        lost=lost,
        notes=tuple(dict.fromkeys(filter(None, [settings.note, *notes]))),
    )


def _kind(channel: Channel, unit: str | None) -> str | None:
    base = to_si(channel.unit)[1]
    if base in _NO_UNIT and unit:
        return to_si(unit)[1]
    if base in (HEIGHT, CURRENT):
        return base
    if not _OTHER_SIGNAL.search(channel.name):  # an uncalibrated scanner or preamplifier gives volts
        for kind, usual_name in _USUAL_NAME.items():
            if usual_name.search(channel.name):
                return kind
    return HEIGHT if base in _NO_UNIT else None


def _pairs(channels: list[Channel], kind: str) -> list[_Pair]:
    """Join traces to their retraces. Those with a calibration and the usual name come first."""
    if kind == CURRENT or len(channels) > 1:  # a lone height image may have any title
        channels = [channel for channel in channels if not _OTHER_SIGNAL.search(channel.name)]
    retraces: dict[str, deque[Channel]] = defaultdict(deque)
    for channel in channels:
        if channel.backward:
            retraces[channel.name].append(channel)
    pairs = []
    for trace in (channel for channel in channels if not channel.backward):
        waiting = retraces[trace.name]
        pairs.append(_Pair(trace, waiting.popleft() if waiting and _same_frame(trace, waiting[0]) else None))
    pairs += [_Pair(channel) for waiting in retraces.values() for channel in waiting]
    return sorted(pairs, key=lambda pair: _rank(pair.trace, kind))


def _rank(channel: Channel, kind: str) -> tuple[bool, bool, bool]:
    is_calibrated = to_si(channel.unit)[1] == kind
    return not is_calibrated, not _MAIN_NAME.search(channel.name), not _USUAL_NAME[kind].search(channel.name)


def _same_frame(one: Channel, other: Channel) -> bool:
    same_shape = one.raw is None or other.raw is None or one.raw.shape == other.raw.shape
    return same_shape and one.settings.width_nm == other.settings.width_nm


def _images(pair: _Pair, unit: str | None, notes: list[str]) -> tuple[Image | None, Image | None]:
    """Trace and retrace; a retrace that is left alone stands in for its trace."""
    trace, retrace = (_in_pico(channel, unit, notes) if channel else None for channel in pair)
    return (retrace, None) if trace is None else (trace, retrace)


def _in_pico(channel: Channel, unit: str | None, notes: list[str]) -> Image | None:
    """A channel's values in pm or pA, or None if it has none."""
    if channel.raw is None:
        return None
    with np.errstate(invalid="ignore", over="ignore"):  # files hold signalling NaNs and infinities
        image = channel.raw.astype(np.float64, order="C")
        if channel.zero_filled and (reached := np.flatnonzero(image.any(axis=1))).size:
            image[: reached[0]] = image[reached[-1] + 1 :] = np.nan
        image *= channel.scale
        image += channel.offset
        image[np.isinf(image)] = np.nan
        if np.isnan(image).all():
            return None
        factor, base = to_si(unit if unit and channel.unit in _NO_UNIT else channel.unit)
        if base not in (HEIGHT, CURRENT):
            is_si = np.nanmax(np.abs(image)) < _LARGEST_SI_VALUE
            factor = 1.0 if is_si else 1e-12
            stated = "have no unit" if base in _NO_UNIT else f"are in {channel.unit}"
            notes.append(f"The values {stated}, and are taken as {'m or A' if is_si else 'pm or pA'}.")
        image *= factor * 1e12
    return image


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
