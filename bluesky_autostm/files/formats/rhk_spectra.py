"""The spectra in RHK `.sm4`, which are pages of lines."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Raw, Settings
from bluesky_autostm.files.formats import rhk
from bluesky_autostm.files.limits import check_spectra
from bluesky_autostm.files.recording import Recording, Signal, grid_layout, heights_at_places
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.selection import topography_of
from bluesky_autostm.files.spectra import Values

_PLACES = 8  # the object that holds seven numbers for each sweep: time, x, y and drifts
_FLOAT_LINES = (1, 6, 9, 10, 11, 13, 18, 19, 21, 22)
_DISCRETE_LINES = 22  # their first value at each point is the bias


def read(path: Path) -> Recording | None:
    """The pages that share the first one's sweep. The unit tells I-z from I-V; the line type may not."""
    data = path.read_bytes()
    listed = list(rhk.pages(data, rhk.LINE_PAGE))
    if not listed:
        return None
    lost = [f"page {number}" for number, page in listed if page is None]
    pages = sorted((page for _, page in listed if page), key=lambda page: page.x_unit not in ("V", "m"))
    signals, axis, notes = [], None, []
    for page in pages:
        if _sweep(page) != _sweep(pages[0]):
            notes.append(f"{page.name} was taken with another sweep, and is left out.")
        elif (found := _lines(data, page)) is None:
            lost.append(page.name)
        else:
            axis, raw = found
            header = page.header
            signals.append(
                Signal(name=page.name, unit=page.unit, raw=raw, scale=header.z_scale, offset=header.z_offset)
            )
    if axis is None:
        raise ScanFileError("is cut short, and no whole spectrum is left. Copy it again from its source.")

    first = pages[0].header
    images = [page for _, page in rhk.pages(data, rhk.IMAGE_PAGE) if page]
    topography_pm, settings = topography_of([rhk.image_channel(data, page) for page in images])
    recording = Recording(
        axis=axis,
        axis_unit=pages[0].x_unit,
        signals=signals,
        settings=replace(
            settings or Settings(), bias_mV=first.bias_V * 1e3, setpoint_pA=pages[0].setpoint_pA
        ),
        xy_nm=_places_nm(data, pages[0], signals[0].raw),
        topography_pm=topography_pm,
        lost=tuple(lost),
        notes=tuple(notes),
    )
    shape = first.grid_rows, first.grid_columns
    if min(shape) < 2 or first.rows % (shape[0] * shape[1]):
        return recording
    return _as_grid(recording, shape, images[0].header.angle_deg if images else first.angle_deg)


def _sweep(page: rhk.Page) -> tuple[object, ...]:
    return (
        page.x_unit,
        page.header.columns,
        page.header.rows,
        repr(page.header.x_step),
        repr(page.header.x_offset),
    )


def _lines(data: bytes, page: rhk.Page) -> tuple[Values, Values] | None:
    """A page's axis and samples, with NaN for the zeros that a stopped measurement leaves."""
    count, points, line_type = page.header.rows, page.header.columns, page.header.line_type
    check_spectra(count, points)
    size = (count + (line_type == _DISCRETE_LINES)) * points
    if page.data_start + 4 * size > len(data):
        return None
    with np.errstate(invalid="ignore"):
        samples = np.frombuffer(data, "<f4" if line_type in _FLOAT_LINES else "<i4", size, page.data_start)
        values = samples.astype(np.float64)
        if line_type == _DISCRETE_LINES:
            by_point = values.reshape(points, count + 1)
            return by_point[:, 0], by_point[:, 1:].T
        axis = page.header.x_offset + page.header.x_step * np.arange(points)
    lines = values.reshape(count, points)
    is_empty = ~lines.any(axis=1)
    if not is_empty.all():
        # The last sweep may have been stopped part way, coming from either end.
        last = lines[np.flatnonzero(~is_empty)[-1]]
        filled = np.flatnonzero(last)
        for unreached in (last[: filled[0]], last[filled[-1] + 1 :]):
            unreached[: len(unreached) * (len(unreached) > 2)] = np.nan
    lines[is_empty] = np.nan
    return axis, lines


def _places_nm(data: bytes, page: rhk.Page, lines: Raw) -> Values | None:
    start = page.objects.get(_PLACES)
    if not start or start + 28 * len(lines) > len(data):
        return None
    with np.errstate(invalid="ignore"):
        places = np.frombuffer(data, "<f4", 7 * len(lines), start).reshape(-1, 7)[:, 1:3].astype(np.float64)
    places[np.isnan(lines).all(axis=1) & ~places.any(axis=1)] = np.nan
    return places * 1e9


def _as_grid(recording: Recording, shape: tuple[int, int], angle_deg: float) -> Recording:
    """Lay the spectra out as a grid. Several sweeps at one place are averaged."""
    repeats = len(recording.signals[0].raw) // (shape[0] * shape[1])
    xy_nm = None if recording.xy_nm is None else recording.xy_nm[::repeats]
    layout = grid_layout(shape, len(recording.axis), xy_nm, angle_deg)
    topography_pm = recording.topography_pm
    return replace(
        recording,
        signals=[
            replace(signal, raw=signal.raw.reshape(layout.size, repeats, -1).mean(axis=1))
            for signal in recording.signals
        ],
        layout=layout,
        xy_nm=xy_nm,
        z_pm=None if topography_pm is None else heights_at_places(topography_pm, layout),
        notes=recording.notes + (f"The {repeats} sweeps at each place are averaged.",) * (repeats > 1),
    )
