"""A Gwyddion file, put together from images, point spectra and volumes of one area."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gwyfile.objects import GwyContainer, GwyDataField, GwyObject, GwySIUnit
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.files.units import to_si

_M_PER_NM = 1e-9


class GwyddionFile:
    """Takes values in any unit, and writes them in SI units.

    Gwyddion cannot turn an image, so the offsets are those of the area before it is turned about its center.
    The angle is in the metadata, which every image and volume gets.
    """

    def __init__(
        self, size_nm: tuple[float, float], center_nm: tuple[float, float] | None, metadata: Mapping[str, Any]
    ) -> None:
        self._size_m = np.multiply(size_nm, _M_PER_NM)
        corner_nm = (0, 0) if center_nm is None else np.subtract(center_nm, np.divide(size_nm, 2))
        self._corner_m = np.multiply(corner_nm, _M_PER_NM)
        self._metadata = _texts(GwyContainer(), metadata)
        self._root = GwyContainer()
        self._counts: Counter[str] = Counter()

    def add_image(self, title: str, image: ArrayLike, unit: str) -> None:
        """Gwyddion cannot hold NaN, so such pixels get the image's mean and a mask."""
        key = self._next_key("")
        values, unit = _in_si(image, unit)
        if (missing := ~np.isfinite(values)).any():
            values[missing] = 0.0 if missing.all() else values[~missing].mean()
            self._root[f"{key}/mask"] = self._field(missing.astype(np.float64), "")
        self._root[f"{key}/data"] = self._field(values, unit)
        self._root.update({f"{key}/data/realsquare": True, f"{key}/meta": self._metadata})
        _texts(self._root, {f"{key}/data/title": title})

    def add_spectra(
        self,
        title: str,
        xy_nm: ArrayLike,
        axes: Iterable[NDArray],
        curves: Iterable[NDArray],
        *,
        labels: tuple[str, str],
        units: tuple[str, str],
    ) -> None:
        """Add a set of spectra, at places that count from the area's top left corner.

        `labels` and `units` are those of the axes and of the curves. Empty curves are left out.
        """
        places_m, lines = [], []
        for place_nm, axis, curve in zip(np.asarray(xy_nm), axes, curves, strict=True):
            if np.isfinite(place_nm).all() and (line := _line(axis, curve, *units)):
                places_m.append(self._corner_m + place_nm * _M_PER_NM)
                lines.append(line)
        if lines:
            parts = {"si_unit_xy": GwySIUnit(unitstr="m"), "coords": np.ravel(places_m), "data": lines}
            parts["selected"] = np.zeros(-(-len(lines) // 32), np.int32)  # a bit for each spectrum
            words = {"title": title, "spec_xlabel": labels[0], "spec_ylabel": labels[1]}
            self._root[self._next_key("/sps")] = _texts(GwyObject("GwySpectra", parts, {"data": "O"}), words)

    def add_volume(self, title: str, bias_mV: NDArray, cube: NDArray, unit: str) -> None:
        """Add a `[row, column, bias]` cube that has a value everywhere."""
        key, order = self._next_key("/brick"), np.argsort(bias_mV)
        values, unit = _in_si(np.moveaxis(cube, -1, 0)[order], unit)
        bias_V = _in_si(bias_mV[order], "mV")[0]
        sizes = (*self._size_m, len(bias_V) * np.ptp(bias_V) / (len(bias_V) - 1))
        parts: dict[str, Any] = {"data": values.ravel(), "si_unit_w": GwySIUnit(unitstr=unit)}
        for axis, count, size, start, axis_unit in zip(
            "xyz", values.shape[::-1], sizes, (*self._corner_m, bias_V[0]), "mmV", strict=True
        ):
            parts |= {f"{axis}res": count, f"{axis}real": size, f"{axis}off": start}
            parts[f"si_unit_{axis}"] = GwySIUnit(unitstr=axis_unit)
        parts["calibration"] = [_line(np.arange(len(bias_V)), bias_V, "", "V")]  # each layer's exact bias
        self._root[key] = GwyObject("GwyBrick", parts, {"calibration": "O"})
        self._root[f"{key}/preview"] = self._field(values.mean(axis=0), unit)
        self._root[f"{key}/meta"] = self._metadata
        _texts(self._root, {f"{key}/title": title})

    def save(self, path: str | os.PathLike[str]) -> None:
        self._root.tofile(os.fspath(path))

    def _next_key(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}/{self._counts[kind] - 1}"

    def _field(self, values: NDArray, unit: str) -> GwyDataField:
        return GwyDataField(values, *self._size_m, *self._corner_m, si_unit_xy="m", si_unit_z=unit)


def _line(axis: NDArray, curve: NDArray, axis_unit: str, unit: str) -> GwyObject | None:
    """Gwyddion's curves rise in even steps and have no gaps. Any other is interpolated to that form."""
    (x, axis_unit), (y, unit) = _in_si(axis, axis_unit), _in_si(curve, unit)
    reached = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    order = reached[np.argsort(x[reached])]
    if len(order) < 2 or x[order[0]] == x[order[-1]]:
        return None
    x, y = x[order], y[order]
    even, step = np.linspace(x[0], x[-1], np.ptp(reached) + 1, retstep=True)
    if len(even) != len(x) or np.abs(x - even).max() > step / 1000:
        y = np.interp(even, x, y)
    units = {"si_unit_x": GwySIUnit(unitstr=axis_unit), "si_unit_y": GwySIUnit(unitstr=unit)}
    return GwyObject("GwyDataLine", {"res": len(y), "real": step * len(y), "off": x[0], "data": y} | units)


def _in_si(values: ArrayLike, unit: str) -> tuple[NDArray[np.float64], str]:
    factor, base = (1e-9, "S") if unit == "nS" else to_si(unit)
    return np.multiply(values, factor, dtype=np.float64, order="C"), base


def _texts(target: GwyObject, texts: Mapping[str, Any]) -> GwyObject:
    """gwyfile would store a text of one letter as a character, which Gwyddion does not show."""
    for key, text in texts.items():
        target[key], target.typecodes[key] = str(text).replace("\0", " "), "s"
    return target
