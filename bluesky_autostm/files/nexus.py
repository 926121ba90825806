"""NeXus files: images as `NXstm`, bias sweeps as `NXsts`, and I-z curves as their parent, `NXspm`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.files.names import DistinctNames
from bluesky_autostm.files.units import split_unit
from bluesky_autostm.model import Frame

_DEFINITIONS = "v2026.01"  # the release of the NeXus definitions
_PROGRAM = "bluesky-autostm"
_UNKNOWN = "unknown"  # for what NeXus requires and a run does not record
_CHUNK_BYTES = 2**16
_FEW_ROWS = 16

Columns = Mapping[str, NDArray]
"""Arrays by name. A name ends with its unit, if it has one, as in "bias_mV"."""


@dataclass(frozen=True, kw_only=True)
class Heading:
    """What an entry says of itself. The times are ISO 8601 text."""

    title: str
    uid: str
    start_time: str
    end_time: str | None = None
    user: str | None = None
    sample: str | None = None
    details: Mapping[str, Any]
    """Whatever NeXus has no place for."""


def add_frame(file: h5py.File, heading: Heading, frame: Frame) -> None:
    """Add an entry with every channel of a frame. Its axes are pixel centers, from the top left corner."""
    mode = "constant current" if frame.feedback else "constant height"
    entry = _entry(file, "entry", "NXstm", "STM", heading)
    _fill(entry, scan_mode=mode)
    instrument = entry["instrument"]
    _lockin(instrument, heading.details.get("lockin_mV", 0.0))
    _fill(_group(instrument, "sample_bias_voltage", "NXsensor"), bias_voltage=(frame.bias_mV, "mV"))
    lines, pixels = frame.z_pm.shape
    region, mesh = _scan_control(instrument, pixels, lines)
    for n, axis in enumerate("xy"):
        _fill(mesh, **{f"step_size_{axis}": (frame.pixel_nm[n], "nm")})
        extent = {"range": (frame.size_nm[n], "nm"), "offset_value": (frame.center_nm[n], "nm")}
        extent["angle"] = (frame.angle_deg, "deg")
        _fill(region, **{f"scan_{name}_{axis}": value for name, value in extent.items()})
    controller = _group(instrument["scan_environment"], "z_controller", "NXpid_controller")
    _fill(controller, setpoint=(frame.setpoint_pA, "pA"))
    x_nm, y_nm = ((np.arange(n) + 0.5) * nm for n, nm in zip((pixels, lines), frame.pixel_nm, strict=True))
    signal = "z_pm" if frame.feedback else "current_pA"
    add_data(entry, "data", {signal: frame.channels[signal], **frame.channels}, {"y_nm": y_nm, "x_nm": x_nm})


def add_bias_sweeps(
    file: h5py.File, name: str, heading: Heading, bias_mV: NDArray, lockin_mV: float | None
) -> h5py.Group:
    """Add an entry for spectra that share one sweep of the bias. It has no data yet."""
    entry = _entry(file, name, "NXsts", "STS", heading)
    _fill(entry, scan_mode="constant height")
    if lockin_mV is not None:
        _lockin(entry["instrument"], lockin_mV)
    environment = _group(entry["instrument"], "bias_spectroscopy_environment", "NXenvironment")
    spectroscopy = _group(environment, "bias_spectroscopy", "NXspm_bias_spectroscopy")
    sweep = _group(spectroscopy, "bias_sweep", "NXspm_scan_control")
    first_mV, last_mV = float(bias_mV[0]), float(bias_mV[-1])
    _fill(
        _group(sweep, "scan_region", "NXspm_scan_region"),
        scan_start_bias=(first_mV, "mV"),
        scan_end_bias=(last_mV, "mV"),
        scan_offset_bias=((first_mV + last_mV) / 2, "mV"),
        scan_range_bias=(abs(last_mV - first_mV), "mV"),
    )
    _fill(
        _group(sweep, "linear_sweep", "NXspm_scan_pattern"),
        scan_points_bias=len(bias_mV),
        step_size_bias=((last_mV - first_mV) / (len(bias_mV) - 1), "mV"),
    )
    return entry


def add_height_sweeps(file: h5py.File, name: str, heading: Heading) -> h5py.Group:
    """Add an entry for I-z curves, which has no data yet. `NXsts` would require a sweep of the bias."""
    entry = _entry(file, name, "NXspm", "STS", heading)
    _scan_control(entry["instrument"], 1, 1)
    return entry


def add_process(entry: h5py.Group, name: str, description: str) -> h5py.Group:
    """Add the group in which NeXus keeps values that were computed, apart from those that were measured."""
    process = _group(entry, name, "NXprocess")
    _fill(process, program=_PROGRAM)
    process["program"].attrs.update(version=version(_PROGRAM), program_url="")
    _fill(_group(process, "note", "NXnote"), description=description)
    return process


def add_data(parent: h5py.Group, name: str, signals: Columns, axes: Columns) -> h5py.Group:
    """Add signals of one shape, the main one first, with an axis for each dimension."""
    data = _group(parent, name, "NXdata")
    fields = _add_arrays(data, {**axes, **signals})
    axis_names, (signal, *others) = fields[: len(axes)], fields[len(axes) :]
    data.attrs.update(signal=signal, axes=axis_names)
    if others:
        data.attrs["auxiliary_signals"] = others
    data.attrs.update({f"{axis}_indices": np.uint32(n) for n, axis in enumerate(axis_names)})
    # pynxtools looks for units under the names that the definitions use as placeholders.
    data["DATA"], data["AXISNAME"] = data[signal], data[axis_names[-1]]
    parent.attrs.setdefault("default", name)
    return data


def add_table(parent: h5py.Group, name: str, columns: Columns) -> None:
    """Add columns of one length, which unlike those of `add_data` may hold text."""
    _add_arrays(_group(parent, name, "NXcollection"), columns)


def extend(group: h5py.Group, columns: Columns) -> None:
    """Lengthen the first dimension of what `add_data` or `add_table` made."""
    fields = {field.attrs["long_name"]: field for field in group.values()}
    for key, values in columns.items():
        fields[key].resize(len(fields[key]) + len(values), axis=0)
        fields[key][-len(values) :] = _storable(values)


def _add_arrays(group: h5py.Group, columns: Columns) -> list[str]:
    distinct = DistinctNames("DATA", "AXISNAME")
    names = [distinct.take(_field_name(key)) for key in columns]
    for name, (key, values) in zip(names, columns.items(), strict=True):
        # A chunk takes its full size in the file, so it is no longer than the data, or than a few rows.
        rows = max(min(_CHUNK_BYTES // values[:1].nbytes, max(len(values), _FEW_ROWS)), 1)
        growth = {"maxshape": (None, *values.shape[1:]), "chunks": (rows, *values.shape[1:])}
        field = group.create_dataset(name, data=_storable(values), **growth)
        field.attrs.update(long_name=key, units=split_unit(key)[1])
    return names


def _entry(file: h5py.File, name: str, definition: str, technique: str, heading: Heading) -> h5py.Group:
    entry = _group(file, name, "NXentry")
    file.attrs.setdefault("default", name)
    _fill(entry, definition=definition, experiment_technique=technique, title=heading.title)
    _fill(entry, identifier_experiment=heading.uid, start_time=heading.start_time, end_time=heading.end_time)
    entry["definition"].attrs["version"] = _DEFINITIONS
    _fill(_group(entry, "user", "NXuser"), name=heading.user or _UNKNOWN)
    _fill(_group(entry, "sample", "NXsample"), name=heading.sample or _UNKNOWN)
    instrument = _group(entry, "instrument", "NXinstrument")
    _fill(_group(instrument, "hardware", "NXfabrication"), vendor=_UNKNOWN)
    _fill(_group(instrument, "software", "NXfabrication"), vendor=_PROGRAM, name=_PROGRAM)
    details, names = _group(entry, "details", "NXcollection"), DistinctNames()
    for key, value in heading.details.items():
        unit = "" if isinstance(value, str) else split_unit(key)[1]
        _fill(details, **{names.take(_field_name(key)): (value, unit) if unit else value})
    return entry


def _lockin(instrument: h5py.Group, modulation_mV: float) -> None:
    lockin = _group(instrument, "lockin_amplifier", "NXlockin")
    _fill(lockin, modulation_status=bool(modulation_mV > 0))
    if modulation_mV > 0:
        _fill(lockin, modulation_signal="bias", reference_amplitude=(modulation_mV, "mV"))


def _scan_control(instrument: h5py.Group, pixels: int, lines: int) -> Sequence[h5py.Group]:
    environment = _group(instrument, "scan_environment", "NXenvironment")
    control = _group(environment, "scan_control", "NXspm_scan_control")
    mesh = _group(control, "mesh_scan", "NXspm_scan_pattern")
    _fill(mesh, scan_points_x=pixels, scan_points_y=lines)
    return _group(control, "scan_region", "NXspm_scan_region"), mesh


def _group(parent: h5py.Group, name: str, nexus_class: str) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs["NX_class"] = nexus_class
    return group


def _fill(group: h5py.Group, /, **fields: Any) -> None:
    """Add fields, each a value or a pair of value and unit. None is left out."""
    for name, value in fields.items():
        if isinstance(value, tuple):
            group.create_dataset(name, data=value[0]).attrs["units"] = value[1]
        elif value is not None:
            group[name] = value.replace("\0", " ") if isinstance(value, str) else value


def _field_name(key: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", key, flags=re.ASCII)


def _storable(values: NDArray) -> NDArray:
    is_text = values.dtype.kind in "OU"
    return (
        np.array([str(text).replace("\0", " ") for text in values], h5py.string_dtype())
        if is_text
        else values
    )
