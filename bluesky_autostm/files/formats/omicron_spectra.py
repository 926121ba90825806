"""Omicron MATRIX spectra (`.I(V)_mtrx`, `.I(Z)_mtrx`, `.Aux2(V)_mtrx` and so on), single or on a grid."""

import math
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Settings
from bluesky_autostm.files.formats import omicron
from bluesky_autostm.files.formats.omicron_log import Experiment, replay
from bluesky_autostm.files.limits import check_spectra
from bluesky_autostm.files.recording import Layout, Recording, Signal, heights_at_places
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.selection import topography_of
from bluesky_autostm.files.spectra import Values

_SUFFIX = re.compile(r"\.(\w+)\((\w+)\)_mtrx", re.IGNORECASE)
_SWEPT_UNITS = {"V": ("Volt", "V"), "Z": ("Meter", "m")}
_USUAL_SIGNALS = ("I", "Aux1", "Aux2")


def sweep_of(path: Path) -> str | None:
    """What a file's suffix says was swept, "V" or "Z"; None for any other file."""
    parts = _SUFFIX.fullmatch(path.suffix)
    return parts[2].upper() if parts and parts[2].upper() in _SWEPT_UNITS else None


def is_read_with_current(path: Path) -> bool:
    """Whether this is a spare input's file that comes along when its current file is read."""
    swept = sweep_of(path)
    is_spare = path.suffix.lower().startswith((".aux1(", ".aux2("))
    return bool(swept and is_spare and omicron.existing(path.with_suffix(f".I({swept})_mtrx")))


def read(path: Path) -> Recording | None:
    """A file's sweeps, and those of the current and the spare inputs that were recorded with it."""
    parts, swept = _SUFFIX.fullmatch(path.suffix), sweep_of(path)
    if parts is None:
        omicron.check_is_data(path)
        return None
    if swept is None:
        raise ScanFileError(f"holds sweeps of {parts[2]:.20}, not of the bias or the height.")
    experiment = replay(omicron.parameter_files(path), path.name)
    if not experiment.names_the_file:
        raise ScanFileError(
            "is not named in its companion .mtrx file, so its sweep is unknown. "
            "Use the companion from the same experiment, with all its numbered parts."
        )
    parameters = experiment.parameters
    stated_unit, unit = _SWEPT_UNITS[swept]
    device = "Device_1" if experiment.units["Spectroscopy.Device_1_Start"] == stated_unit else "Device_2"
    start, end, points = (parameters[f"Spectroscopy.{device}_{key}"] for key in ("Start", "End", "Points"))
    directions = 2 if parameters[f"Spectroscopy.Enable_{device}_Ramp_Reversal"] else 1
    planned = omicron.read_samples(path)[1]
    check_spectra(1, points)
    count, spare = divmod(planned, points * directions)
    if spare or not count:
        raise ScanFileError(
            f"has room for {planned} samples, but its companion .mtrx file has sweeps of {points} points. "
            "Use the companion from the same experiment, with all its numbered parts."
        )
    check_spectra(count, points)

    signals, lost = [], []
    files = {name.upper(): (name, path.with_suffix(f".{name}({swept})_mtrx")) for name in _USUAL_SIGNALS}
    for name, wanted in (files | {parts[1].upper(): (parts[1], path)}).values():
        if not (file := omicron.existing(wanted)):
            continue
        try:
            samples, room, recorded = omicron.read_samples(file)
            signal_unit, scale, offset = experiment.calibration(f"{name}({swept})")
        except (ValueError, LookupError, struct.error):
            if file == path:
                raise
            room = None
        if room != planned:
            lost.append(file.name)
            continue
        lost += [f"{recorded - len(samples)} points of {name}"] * (len(samples) < recorded)
        sweeps = np.full((-(-len(samples) // (directions * points)), directions, points), np.nan)
        sweeps.reshape(-1)[: len(samples)] = samples
        for back in range(directions):
            raw = sweeps[:, back, :: -1 if back else 1]
            signals.append(
                Signal(name=name, unit=signal_unit, raw=raw, backward=bool(back), scale=scale, offset=offset)
            )

    settings = experiment.settings()
    recording = Recording(
        axis=np.linspace(start, end, points),
        axis_unit=unit,
        signals=signals,
        settings=Settings(bias_mV=settings.bias_mV, setpoint_pA=settings.setpoint_pA),
        layout=np.arange(count) if count > 1 else np.array(0),
        lost=tuple(lost),
    )
    if count > 1 and parameters.get("XYScanner.Enable_Subgrid"):
        return _as_grid(replace(recording, settings=settings), experiment, count, path)
    if experiment.place_m is None:
        return recording
    return replace(
        recording, xy_nm=_in_scanner_nm(experiment, np.full(count, complex(*experiment.place_m) * 1e9))
    )


def _as_grid(recording: Recording, experiment: Experiment, count: int, path: Path) -> Recording:
    """The upward pass of a grid, whose places are every n-th pixel of a scan."""
    value = experiment.parameters
    pixels = value["XYScanner.Lines"], value["XYScanner.Points"]
    strides = value["XYScanner.Subgrid_Y"], value["XYScanner.Subgrid_X"]
    rows, columns = (math.ceil(side / stride) for side, stride in zip(pixels, strides, strict=True))
    # Spectra are taken on both the trace and the retrace (0), on the trace (1), or on the retrace (2).
    mode = value["XYScanner.Subgrid_Match_Mode"] if value["XYScanner.X_Retrace"] else 1
    per_row = 2 if mode == 0 else 1
    if count not in (rows * per_row * columns, 2 * rows * per_row * columns):
        raise ValueError(f"{count} spectra do not fill a grid of {columns} x {rows}")
    layout: Layout = np.arange(rows * per_row * columns).reshape(rows, per_row, columns)
    layout = layout[::-1, 0, :: -1 if mode == 2 else 1]

    settings = recording.settings
    x_nm = (np.arange(columns) * strides[1] / pixels[1] - 0.5) * (settings.width_nm or 0)
    y_nm = (np.arange(rows)[::-1, None] * strides[0] / pixels[0] - 0.5) * (settings.height_nm or 0)
    from_center = np.full(count, np.nan, complex)
    from_center[layout] = x_nm + 1j * y_nm
    topography_pm = None
    if heights := omicron.existing(path.with_suffix(".Z_mtrx")):
        try:
            topography_pm = topography_of(list(omicron.read(heights)))[0]
        except (ValueError, LookupError, struct.error):  # the spectra are good without it
            recording = replace(recording, lost=(*recording.lost, heights.name))
    return replace(
        recording,
        layout=layout,
        xy_nm=_in_scanner_nm(experiment, from_center),
        z_pm=None if topography_pm is None else heights_at_places(topography_pm, layout),
        topography_pm=topography_pm,
        notes=("The grid was measured more than once; this is its first pass.",) * (count > layout.size),
    )


def _in_scanner_nm(experiment: Experiment, from_center_nm: np.ndarray) -> Values:
    """Places in the frame, as x + iy from its center, in the scanner's coordinates."""
    angle_deg, x_m, y_m = (
        experiment.parameters.get(f"XYScanner.{key}", 0) for key in ("Angle", "X_Offset", "Y_Offset")
    )
    places = from_center_nm * np.exp(1j * np.deg2rad(angle_deg)) + complex(x_m, y_m) * 1e9
    return np.column_stack([places.real, places.imag])
