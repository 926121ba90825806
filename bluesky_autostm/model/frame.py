"""One image, with the settings and the place at which it was taken."""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

CHANNELS = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")  # that every frame has

Image = NDArray[np.floating]
Window = tuple[slice, slice]  # rows and columns


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The images and read-backs of one scan. Images are `[row, column]`, with row 0 at the top."""

    channels: Mapping[str, Image]
    size_nm: tuple[float, float]
    center_nm: tuple[float, float]
    angle_deg: float
    bias_mV: float
    setpoint_pA: float
    feedback: bool
    line_time_s: float
    time_s: float  # the microscope's clock at the end of the scan

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self | None:
        """Pick the frame out of an event's data, whatever the device's name; None if it holds none."""
        device = device_name(data)
        if device is None:
            return None
        prefix = f"{device}_"
        own = {key.removeprefix(prefix): value for key, value in data.items() if key.startswith(prefix)}
        shape = np.shape(own["z_pm"])
        names = [*CHANNELS, *(name for name, value in own.items() if np.shape(value) == shape)]
        return cls(
            channels={name: np.asarray(own[name], np.float32) for name in names},
            size_nm=(float(own["scan_width"]), float(own["scan_height"])),
            center_nm=(float(own["scan_center_x"]), float(own["scan_center_y"])),
            angle_deg=float(own["scan_angle"]),
            bias_mV=float(own["bias"]),
            setpoint_pA=float(own["setpoint"]),
            feedback=bool(own["feedback"]),
            line_time_s=float(own["line_time_s"]),
            time_s=float(own["time_s"]),
        )

    @property
    def z_pm(self) -> Image:
        return self.channels["z_pm"]

    @property
    def retrace_pm(self) -> Image:
        return self.channels["retrace_pm"]

    @property
    def current_pA(self) -> Image:
        return self.channels["current_pA"]

    @property
    def current_retrace_pA(self) -> Image:
        return self.channels["current_retrace_pA"]

    @property
    def pixel_nm(self) -> NDArray[np.float64]:
        """The width and the height of a pixel."""
        return np.divide(self.size_nm, self.z_pm.shape[::-1])

    @property
    def duration_s(self) -> float:
        return self.line_time_s * len(self.z_pm)

    def to_scanner_nm(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """Convert points in the image to the coordinates of `stm.scan.center`.

        Parameters
        ----------
        xy_px
            (x, y) or (n, 2): x along a row, y down the rows, with pixel centers at whole numbers.

        Returns
        -------
        The same points in nm, in the same shape.

        Examples
        --------
        >>> yield from bps.mv(stm.scan.center, frame.to_scanner_nm((40, 12)))  # doctest: +SKIP
        """
        from_center_nm = np.add(xy_px, 0.5) * self.pixel_nm - np.divide(self.size_nm, 2)
        return from_center_nm @ self._axes + self.center_nm

    def to_pixels(self, xy_nm: ArrayLike) -> NDArray[np.float64]:
        """Convert scanner coordinates to points in the image: the inverse of `to_scanner_nm`."""
        from_center_nm = np.subtract(xy_nm, self.center_nm) @ self._axes.T
        return (from_center_nm + np.divide(self.size_nm, 2)) / self.pixel_nm - 0.5

    def crop(self, window: Window) -> Self:
        """Return a part of the frame, such as `np.s_[10:42, 0:128]`, which knows its own place."""
        rows, columns = (range(count)[part] for count, part in zip(self.z_pm.shape, window, strict=True))
        return replace(
            self,
            channels={name: image[window] for name, image in self.channels.items()},
            size_nm=tuple(self.pixel_nm * (len(columns), len(rows))),
            center_nm=tuple(self.to_scanner_nm((np.mean(columns), np.mean(rows)))),
        )

    @property
    def _axes(self) -> NDArray[np.float64]:
        """The directions of the image's x and y in scanner coordinates, as rows."""
        turn = cmath.rect(1, math.radians(self.angle_deg))
        return np.array([[turn.real, turn.imag], [-turn.imag, turn.real]])


def device_name(keys: Mapping[str, Any]) -> str | None:
    """Return the name of the STM among an event's data or a descriptor's data keys, if there is one."""
    names = (key.removesuffix("_z_pm") for key in keys if key.endswith("_z_pm"))
    return next((name for name in names if f"{name}_retrace_pm" in keys), None)
