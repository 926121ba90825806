"""Where the tip scans, and what comes back.

x runs along a row and y down the rows. The angle turns the frame's x toward the sample's y.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_MOST_PIXELS = 8192
_TURNAROUND = 1 / 32  # of a line's time, at each end


@dataclass(frozen=True)
class Raster:
    """The defaults are the frame of Narasimha et al., doi:10.1063/5.0185362."""

    width_nm: float = 3.0
    height_nm: float = 3.0
    center_x_nm: float = 0.0
    center_y_nm: float = 0.0
    angle_deg: float = 0.0
    pixels: int = 256
    lines: int = 256
    speed_nm_per_s: float = 20.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value}.")
        for name in ("width_nm", "height_nm", "speed_nm_per_s"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name):g}.")
        for name in ("pixels", "lines"):
            count = getattr(self, name)
            if count != int(count) or not 1 <= count <= _MOST_PIXELS:
                raise ValueError(f"{name} must be a whole number from 1 to {_MOST_PIXELS}, not {count}.")
            object.__setattr__(self, name, int(count))

    @property
    def size_nm(self) -> tuple[float, float]:
        return self.width_nm, self.height_nm

    @property
    def pixel_time_s(self) -> float:
        return self.width_nm / self.pixels / self.speed_nm_per_s

    @property
    def turnaround_pixels(self) -> int:
        return int(self.pixels * _TURNAROUND)

    @property
    def line_time_s(self) -> float:
        """From the start of one line to the start of the next: trace, retrace and two turnarounds."""
        return 2 * (self.pixels + self.turnaround_pixels) * self.pixel_time_s

    @property
    def duration_s(self) -> float:
        return self.lines * self.line_time_s

    @property
    def axes(self) -> NDArray:
        """The fast and the slow direction on the sample, as rows."""
        cos, sin = math.cos(math.radians(self.angle_deg)), math.sin(math.radians(self.angle_deg))
        return np.array([[cos, sin], [-sin, cos]])

    def line_centers_nm(self, lines: ArrayLike) -> NDArray:
        """Return the commanded middle of each line, (n, 2)."""
        down_nm = ((np.asarray(lines) + 0.5) / self.lines - 0.5) * self.height_nm
        return np.array([self.center_x_nm, self.center_y_nm]) + np.outer(down_nm, self.axes[1])

    def sweep_nm(self, hysteresis: float) -> NDArray:
        """Return the tip's distance from mid-line at each tick of trace, turn, retrace and turn."""
        out = (np.arange(self.pixels) + 0.5) / self.pixels
        behind = 2 * hysteresis * out * (1 - out)
        half = np.pad(out - behind - 0.5, (0, self.turnaround_pixels), mode="edge")
        return self.width_nm * np.concatenate([half, -half])


@dataclass(frozen=True, kw_only=True)
class SimulatedFrame:
    """Images as [row, column], retrace not mirrored, NaN where unscanned. Currents have the bias's sign."""

    raster: Raster
    z_pm: NDArray[np.float32]
    retrace_pm: NDArray[np.float32]
    current_pA: NDArray[np.float32]
    current_retrace_pA: NDArray[np.float32]
    true_centers_nm: NDArray  # truth: where on the sample the middle of each line fell
    lockin_pA: NDArray[np.float32] | None = None  # None with the lock-in off
    lockin_retrace_pA: NDArray[np.float32] | None = None

    @property
    def line_time_s(self) -> float:
        return self.raster.line_time_s

    @property
    def size_nm(self) -> tuple[float, float]:
        return self.raster.size_nm

    @property
    def images(self) -> tuple[NDArray[np.float32], ...]:
        """Each trace and then its retrace: z, the current and, if it was on, the lock-in."""
        lockin = (image for image in (self.lockin_pA, self.lockin_retrace_pA) if image is not None)
        return self.z_pm, self.retrace_pm, self.current_pA, self.current_retrace_pA, *lockin

    @classmethod
    def blank(cls, raster: Raster, has_lockin: bool = False) -> "SimulatedFrame":
        shape = 6 if has_lockin else 4, raster.lines, raster.pixels
        z, retrace, current, current_retrace, *lockin = np.full(shape, np.nan, np.float32)
        return cls(
            raster=raster,
            z_pm=z,
            retrace_pm=retrace,
            current_pA=current,
            current_retrace_pA=current_retrace,
            true_centers_nm=np.full((raster.lines, 2), np.nan),
            lockin_pA=lockin[0] if lockin else None,
            lockin_retrace_pA=lockin[1] if lockin else None,
        )

    def store(self, first_line: int, channels: list[NDArray], centers_nm: NDArray) -> None:
        """Split whole lines of each channel, [line, tick], into trace and retrace."""
        rows, pixels = slice(first_line, first_line + len(centers_nm)), self.raster.pixels
        back = pixels + self.raster.turnaround_pixels
        for ticks, trace, retrace in zip(channels, self.images[::2], self.images[1::2], strict=True):
            trace[rows] = ticks[:, :pixels]
            retrace[rows, ::-1] = ticks[:, back : back + pixels]
        self.true_centers_nm[rows] = centers_nm
