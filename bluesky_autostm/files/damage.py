"""Whether a binary file's images are physically possible, and if not, what happened to the file.

A copy made in text mode drops or adds bytes, and everything after the first of them is read out of step. A
copy that was broken off may be filled up with zeros.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Channel, Raw
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.units import to_si

LARGEST_POSSIBLE = 1e6  # in m or A. Even counts that are labelled so stay below; stray bytes go far above.
_SMALLEST_POSSIBLE = 1e-30
_LARGEST_USUAL = 1e-5
_OUT_OF_STEP = "lost or gained bytes, as in a copy made in text mode"
_ZERO_TAIL = "ends in zeros, as a copy does that was broken off"
_TAIL_BYTES = 2**14


def check_line_ends(path: Path) -> None:
    """Refuse a binary file in which every byte that looks like a line feed was given a carriage return."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = file.read()
    if not re.search(rb"[^\r]\n", tail) and len(re.findall(rb"[\x80-\xff].?\r\n(?![ -~\t]{3})", tail)) >= 4:
        raise ScanFileError(
            "had its line ends converted, which ruins its data. Copy it again in binary mode."
        )


def is_impossible(values: Raw, scale: float = 1.0) -> bool:
    """Whether values, which `scale` turns into m or A, are too large or too small for any instrument."""
    with np.errstate(invalid="ignore", over="ignore"):
        sizes = np.abs(values.astype(np.float64) * scale)
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return bool(
        (sizes > LARGEST_POSSIBLE).any() or (sizes < _SMALLEST_POSSIBLE).sum() > 0.02 * values.size > 0
    )


def screen(channels: Sequence[Channel]) -> list[Channel]:
    """The channels, in the file's order, with those that cannot be whole marked as lost."""
    kept = list(channels)
    physical = [n for n, c in enumerate(kept) if c.raw is not None and to_si(c.unit)[1] in ("m", "A")]
    first_bad = next((n for n in physical if _is_garbled(kept[n])), None)
    if first_bad is not None or any(channel.raw is None for channel in kept):
        # Read out of step, a smooth image can give values that look possible until they are compared.
        before = [n for n in physical if first_bad is None or n < first_bad]
        first_bad = next((n for n in before if _breaks_off(kept[n])), first_bad)
    if first_bad is not None:
        kept[first_bad:] = [replace(channel, raw=None, damage=_OUT_OF_STEP) for channel in kept[first_bad:]]
    return _without_zero_tail(kept)


def _is_garbled(channel: Channel) -> bool:
    assert channel.raw is not None
    factor = to_si(channel.unit)[0]
    if not abs(channel.offset * factor) <= LARGEST_POSSIBLE:
        return True
    # Damage lasts to an image's end, which is its top or its bottom. So those rows tell whether to look
    # closer.
    scale = abs(channel.scale) * factor
    with np.errstate(invalid="ignore", over="ignore"):
        edges = np.abs(channel.raw[[0, -1]].astype(np.float64) * scale)
        looks_usual = ((edges < _LARGEST_USUAL) & ((edges > _SMALLEST_POSSIBLE) | (edges == 0))).all()
    if looks_usual or np.isnan(edges).all():
        return False
    tiny = (edges > 0) & (edges < _SMALLEST_POSSIBLE)
    if is_impossible(channel.raw, scale) or (tiny.mean(axis=1) > 0.5).any():
        return True
    is_steady = np.ptp(edges) < 1e4 * np.abs(np.diff(edges)).mean(axis=1).min()  # as a tall AFM image is
    return bool((edges > _LARGEST_USUAL).any() and not is_steady) and _breaks_off(channel, contrast=1e5)


def _breaks_off(channel: Channel, contrast: float = 100) -> bool:
    """Whether an edge row is far rougher or smoother than most of the image's rows, or takes a leap."""
    if channel.raw is None or (channel.raw.dtype.kind == "f" and to_si(channel.unit)[1] == "A"):
        return False  # a current varies so widely by itself, and shows its damage at once
    image = channel.image()
    image = image[np.isfinite(image).all(axis=1)]
    steps = np.abs(np.diff(image, axis=1))
    roughness = np.median(steps, axis=1) if steps.size else np.zeros(0)
    if (roughness > 0).sum() < 2:
        return False
    steps, roughness = steps[roughness > 0], roughness[roughness > 0]
    ends = roughness[[0, -1]]
    # The rows at the image's start are whole, so they are the measure for those at its end.
    is_uneven = ends.max() > contrast * max(ends.min(), np.quantile(roughness, 0.05))
    shifts = np.abs(np.diff(np.median(image, axis=1)))
    leap = max(steps[[0, -1]].max(), shifts.max())
    return bool(is_uneven or leap > 30 * contrast * max(np.median(roughness), np.median(shifts)))


def _without_zero_tail(channels: list[Channel]) -> list[Channel]:
    """Mark the channels from where a file's tail of zeros begins. A first image keeps its whole rows."""
    last = len(channels) - 1
    while last >= 0 and (raw := channels[last].raw) is not None and not (raw[0].any() or raw.any()):
        last -= 1
    if last < 0 or channels[last].raw is None:
        return channels
    filled = channels[last]
    ends = [_zero_pixels(channel) for channel in channels[: last + 1] if channel.raw is not None]
    if ends[-1] is None:
        # Unused inputs are zero too, but never in only one direction.
        following = channels[last + 1 : last + 2]
        if not any(channel.name == filled.name and not channel.zero_filled for channel in following):
            return channels
        last += 1
    elif all(end is not None for end in ends):  # the scan was stopped, or nothing else is whole
        note = "The rows of zeros at the end were not scanned or were lost in a copy, and are left out."
        names = {channel.name for channel in channels[: last + 1]}
        if not any(channel.name in names for channel in channels[last + 1 :]):
            return [_masked(channel, note) for channel in channels]
        last += 1
        channels = [_masked(channel, note) for channel in channels[:last]] + channels[last:]
    return channels[:last] + [replace(channel, raw=None, damage=_ZERO_TAIL) for channel in channels[last:]]


def _zero_pixels(channel: Channel) -> Raw | None:
    """The run of exact zeros that ends a varying image, as a mask of whole rows; None if there is none."""
    raw = channel.raw
    assert raw is not None
    if raw[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        return None
    is_zero = raw == 0
    for down in (1, -1):
        has_zero, is_empty = is_zero.any(axis=1)[::down], is_zero.all(axis=1)[::down]
        if is_empty.all():
            return None
        last = len(is_empty) - 1 - int(np.argmin(is_empty[::-1]))  # the last row that holds anything
        row = is_zero[::down][last]
        run = max(int(np.argmin(row)), int(np.argmin(row[::-1])))
        zeros = run + (len(is_empty) - 1 - last) * raw.shape[1]
        first = last if run else last + 1
        # Counts are zero now and then, and so is the background of a drawing.
        is_rare = is_zero[::down][:first].mean() < 0.2 if first else run == row.sum()
        if (
            zeros >= 4 + 12 * has_zero[:first].any()
            and is_rare
            and len(np.unique(raw[::down][: last + 1])) > 8
        ):
            return (np.arange(len(raw)) >= first)[::down]
    return None


def _masked(channel: Channel, note: str) -> Channel:
    if channel.raw is None or channel.zero_filled:
        return channel
    rows = _zero_pixels(channel) if channel.raw.any() else np.ones(len(channel.raw), bool)
    if rows is None:
        return channel
    if rows.all():
        return replace(channel, raw=None, damage=_ZERO_TAIL)
    raw = np.where(rows[:, None], np.nan, channel.raw)
    return replace(channel, raw=raw, settings=replace(channel.settings, note=note))
