"""Nanonis `.3ds`: grids, lines and clouds of spectra.

Parsed here because nanonispy2 refuses old headers, misreads segmented sweeps and fills missing places with
zeros.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from bluesky_autostm.files.channel import Raw
from bluesky_autostm.files.formats.nanonis_header import Header, split_title, sweep_settings
from bluesky_autostm.files.limits import check_spectra
from bluesky_autostm.files.recording import Recording, Signal, grid_layout
from bluesky_autostm.files.scan import ScanFileError
from bluesky_autostm.files.spectra import Values
from bluesky_autostm.files.units import number


def read(path: Path) -> Recording:
    """Each place holds its parameters, and then one sweep of each signal."""
    data = path.read_bytes()
    marker = re.search(rb":HEADER_END:(\r\n|\n)", data)
    if not marker:
        raise EOFError("it ends within its header")
    header = _header(data[: marker.start()].decode("latin-1"))
    columns, rows = (int(side) for side in header["grid dim"].lower().split("x"))
    points, parameter_count = int(header["points"]), int(header["# parameters (4 byte)"])
    check_spectra(rows * columns, points, (rows, columns))
    titles = [split_title(title) for title in header["channels"].split(";")]
    width = parameter_count + points * len(titles)
    count, spare_bytes = divmod(len(data) - marker.end(), 4 * width)
    if count < 1 or parameter_count < 0:
        raise ScanFileError(
            "holds no whole spectrum: the grid was stopped at its start, or the file is cut short."
        )
    count = min(count, rows * columns)
    places = np.frombuffer(data, ">f4", count * width, marker.end()).reshape(count, width)
    names = f"{header['fixed parameters']};{header.get('experiment parameters', '')}".lower().split(";")
    sound = _sound_places(places, names.index("sweep start"), names.index("sweep end"), parameter_count)
    places = places[:sound]
    with np.errstate(invalid="ignore"):
        parameters = dict(zip(names, places[:, :parameter_count].T.astype(np.float64), strict=False))

    sweeps = places[:, parameter_count:].reshape(sound, len(titles), points)
    ranked = sorted(enumerate(titles), key=lambda entry: entry[1].rank)
    signals = [Signal(name=t.name, unit=t.unit, raw=sweeps[:, n], backward=t.backward) for n, t in ranked]
    has_places = "x (m)" in parameters and "y (m)" in parameters
    xy_nm = np.column_stack([parameters["x (m)"], parameters["y (m)"]]) * 1e9 if has_places else None
    *_, width_m, height_m, angle_deg = map(number, header.get("grid settings", "0;0;0").split(";"))
    swept = split_title(header["sweep signal"])
    if swept.unit == "V" and not re.search("bias|volt", swept.name, re.IGNORECASE):
        raise ScanFileError(f"holds sweeps of {swept.name!r:.40}, not of the bias or the height.")

    is_damaged = bool(spare_bytes and count < rows * columns) or sound < count
    stopped = f"The grid was stopped after {sound} of {rows * columns} places."
    return Recording(
        axis=_axis(header, parameters, points),
        axis_unit=swept.unit,
        signals=signals,
        settings=replace(sweep_settings(header), width_nm=width_m * 1e9, height_nm=height_m * 1e9),
        layout=grid_layout((rows, columns), points, xy_nm if rows > 1 else None, -angle_deg),
        xy_nm=xy_nm,
        z_pm=parameters["z (m)"] * 1e12 if "z (m)" in parameters else None,
        lost=(f"{rows * columns - sound} of {rows * columns} places",) * is_damaged,
        notes=(stopped,) * (sound < rows * columns and not is_damaged),
    )


def _header(text: str) -> Header:
    header: Header = {}
    for line in text.split("\n"):
        key, _, value = line.partition("=")
        header.setdefault(key.strip().lower(), value.strip().strip('"'))  # a comment may hold anything
    return header


def _sound_places(places: Raw, start: int, end: int, parameter_count: int) -> int:
    """How many places come before any damage. Each repeats the sweep's ends, so lost bytes and zeros show."""
    if max(start, end) >= parameter_count:
        raise ValueError("its parameters do not hold the sweep's ends")
    ends = places[:, [start, end]].view(">u4")
    same = (ends == ends[0]).all(axis=1)
    if same.all():
        return len(places) - bool(len(places) > 1 and _ends_in_zeros(places[-1], places[-2]))
    first_bad = int(same.argmin())
    with np.errstate(invalid="ignore", over="ignore"):
        values = np.abs(places[:, [start, end]]).max(axis=1)
        is_deliberate = ((values > values[0] / 100) & (values < values[0] * 100)).all()
    if is_deliberate:
        raise ScanFileError("holds sweeps whose range differs from place to place, so they share no axis.")
    if first_bad == 1 and places[1:].any():
        raise ScanFileError("lost or gained bytes in its first spectrum. Copy it again in binary mode.")
    is_whole = not places[first_bad:].any() and not _ends_in_zeros(places[first_bad - 1], places[0])
    return first_bad if is_whole else first_bad - 1  # the damage began within the place before


def _ends_in_zeros(place: Raw, usual: Raw) -> bool:
    return not place[-2:].any() and bool(usual[-2:].all())


def _axis(header: Header, parameters: dict[str, Values], points: int) -> Values:
    if header.get("filetype", "").upper() != "MLS":
        # The ends are single-precision; as decimals they are what the operator typed.
        start, end = (float(f"{parameters[key][0]:.7g}") for key in ("sweep start", "sweep end"))
        return np.linspace(start, end, points)
    # Newer versions add fields to each segment, and so to the key.
    listed = next((value for key, value in header.items() if "segment start" in key), None)
    if listed is None:
        raise KeyError("list of segments")
    segments = [[float(field) for field in segment.split(",")] for segment in listed.split(";") if segment]
    if not 0 < sum(abs(segment[4]) for segment in segments) <= points + len(segments):
        raise ValueError(f"its segments do not give {points} points")
    pieces = [np.linspace(start, end, int(steps)) for start, end, _, _, steps, *_ in segments]
    # Segments that meet share that point.
    axis = np.concatenate(pieces)
    if len(axis) != points:
        axis = axis[np.append(True, np.diff(axis) != 0)]
    if len(axis) != points:
        raise ValueError(f"its segments give {len(axis)} points, not {points}")
    return axis
