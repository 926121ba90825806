"""From a file's channels to one `Scan`: which is the height, which the current, and in what unit."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bluesky_autostm.files.channel import Channel, Settings
from bluesky_autostm.files.scan import NOTHING_LEFT, Image, NotAnImageError, Scan, ScanFileError
from bluesky_autostm.files.units import to_si

HEIGHT, CURRENT = "m", "A"

USUAL_NAME = {
    HEIGHT: re.compile(r"(?<![a-z])z(?![a-z])|topo|height", re.IGNORECASE),
    CURRENT: re.compile(r"current|(?<![a-z])it?(?![a-z])", re.IGNORECASE),
}
# In a MATLAB struct, `map` is the result, and a `topo` beside it a raw copy for reference.
_MAIN_NAME = re.compile(r"(^|\.)(z|map)$", re.IGNORECASE)
# Lock-in outputs are in amperes, and oscillation amplitudes and lateral positions in meters.
OTHER_SIGNAL = re.compile(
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
    # Where names tell heights from currents, `unit` belongs only to the channels of its own kind.
    are_named = {_named_kind(channel) for channel in channels} >= {HEIGHT, CURRENT}
    kinds = [(are_named and _named_kind(channel)) or _kind(channel, unit) for channel in channels]
    heights, currents = (
        _pairs([channel for channel, own in zip(channels, kinds, strict=True) if own == kind], kind)
        for kind in (HEIGHT, CURRENT)
    )
    units = {to_si(unit)[1]: unit} if unit else {}
    pairs = heights or currents
    lost = tuple(channel.label for channel in channels if channel.raw is None)
    damage = next((channel.damage for channel in channels if channel.raw is None), "")
    if lost and not pairs:
        raise ScanFileError(damage + NOTHING_LEFT)
    if not pairs:
        found = ", ".join(dict.fromkeys(f"{c.name} [{c.unit}]" for c in channels[:12]))
        raise NotAnImageError(
            f"holds no height or current image, only {found}." if found else "holds no image."
        )
    traces = {pair.trace.name for pair in pairs if not pair.trace.backward}
    names = tuple(
        trace.label if trace.backward and trace.name in traces else trace.name for trace, _ in pairs
    )
    if not 0 <= index < len(pairs):
        raise ScanFileError(f"has no image {index}: it holds {len(pairs)}, counted from 0.")

    notes: list[str] = []
    z, z_retrace = _images(heights[index], units.get(HEIGHT), notes) if heights else (None, None)
    # Of the channels that show this frame, the n-th current belongs to the n-th height.
    shown = pairs[index].trace
    currents = [pair for pair in currents if _same_frame(pair.trace, shown)]
    nth = sum(_same_frame(pair.trace, shown) for pair in pairs[:index])
    current, current_retrace = (
        _images(currents[nth], units.get(CURRENT), notes) if nth < len(currents) else (None, None)
    )

    if z is None and current is None:
        raise ScanFileError(
            damage + NOTHING_LEFT if lost else "holds an image with no scanned pixel: every value is NaN."
        )
    if lost:
        notes.append(f"The file {damage}; lost: {', '.join(lost)}.")
    settings = shown.settings
    passes = sum(_same_frame(pair.trace, shown) for pair in pairs)
    in_a_scan = {channel for pair in (*pairs, *currents[:passes]) for channel in pair}
    others = (c for c in channels if c not in in_a_scan and c.raw is not None and _same_frame(c, shown))
    return Scan(
        z_pm=z,
        retrace_pm=z_retrace,
        current_pA=current,
        current_retrace_pA=current_retrace,
        size_nm=stated_size(settings),
        center_nm=settings.center_nm,
        angle_deg=settings.angle_deg,
        bias_mV=finite(settings.bias_mV),
        setpoint_pA=finite(settings.setpoint_pA and abs(settings.setpoint_pA)),
        line_time_s=finite(settings.line_time_s) or None,
        feedback=settings.feedback,
        other_channels=tuple(others),
        image_names=names,
        lost=lost,
        notes=tuple(dict.fromkeys(filter(None, [settings.note, *notes]))),
    )


def topography_of(channels: Sequence[Channel]) -> tuple[Image | None, Settings | None]:
    """The first whole height image among a file's channels, in pm, and how it was recorded."""
    whole = [channel for channel in channels if channel.raw is not None and to_si(channel.unit)[1] == HEIGHT]
    pairs = _pairs(whole, HEIGHT)
    return (_in_pico(pairs[0].trace, None, []), pairs[0].trace.settings) if pairs else (None, None)


def stated_size(settings: Settings) -> tuple[float, float] | None:
    width_nm, height_nm = settings.width_nm or 0.0, settings.height_nm or 0.0
    return (width_nm, height_nm) if 0 < width_nm < math.inf and 0 < height_nm < math.inf else None


def _kind(channel: Channel, unit: str | None) -> str | None:
    base = to_si(channel.unit)[1]
    if base in _NO_UNIT and unit:
        return to_si(unit)[1]
    return _named_kind(channel) or (HEIGHT if base in _NO_UNIT else None)


def _named_kind(channel: Channel) -> str | None:
    """Return the kind that the channel's own unit or name gives."""
    if (base := to_si(channel.unit)[1]) in (HEIGHT, CURRENT):
        return base
    if not OTHER_SIGNAL.search(channel.name):  # an uncalibrated scanner or preamplifier gives volts
        for kind, usual_name in USUAL_NAME.items():
            if usual_name.search(channel.name):
                return kind
    return None


def _pairs(channels: list[Channel], kind: str) -> list[_Pair]:
    """Join traces to their retraces. Those with a calibration and the usual name come first."""
    if kind == CURRENT or len(channels) > 1:  # a lone height image may have any title
        channels = [channel for channel in channels if not OTHER_SIGNAL.search(channel.name)]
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
    return not is_calibrated, not _MAIN_NAME.search(channel.name), not USUAL_NAME[kind].search(channel.name)


def _same_frame(one: Channel, other: Channel) -> bool:
    same_shape = one.raw is None or other.raw is None or one.raw.shape == other.raw.shape
    # Some scans take each direction or pass at a setting of its own. Those are no trace and retrace.
    stated = [(s.bias_mV, s.setpoint_pA, s.feedback) for s in (one.settings, other.settings)]
    differs = any(
        a is not None and b is not None and abs(a - b) > 0.01 * abs(a) for a, b in zip(*stated, strict=True)
    )
    return same_shape and one.settings.width_nm == other.settings.width_nm and not differs


def _images(pair: _Pair, unit: str | None, notes: list[str]) -> tuple[Image | None, Image | None]:
    """Trace and retrace; a retrace that is left alone stands in for its trace."""
    trace, retrace = (_in_pico(channel, unit, notes) if channel else None for channel in pair)
    return (retrace, None) if trace is None else (trace, retrace)


def _in_pico(channel: Channel, unit: str | None, notes: list[str]) -> Image | None:
    """A channel's values in pm or pA, or None if it has none."""
    if channel.raw is None:
        return None
    image = channel.image()
    with np.errstate(over="ignore"):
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


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
