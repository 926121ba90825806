"""The Scan Control module: frame, buffer, speed, properties, and the data."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from ..instrument import Instrument
from ..physics import Raster
from .lockin import LockInModule
from .module import CURRENT_SIGNAL, DATA_FOLDER, SIGNALS, Z_SIGNAL, Handler, Module

_PACKET_PIXELS = 16
_PIXEL_TIME_STEP_S = 50e-6
_LAG_REQUESTS = 12
_POLL_S = 0.005
_SAVE_ALL, _SAVE_NEXT, _SAVE_OFF = range(3)  # as read; each is written as one more


class Scan(Module):
    """The controller's y points up, and the physics' y down. The retrace runs at the trace's speed."""

    def __init__(self, instrument: Instrument, quirks: frozenset[str], lockin: LockInModule) -> None:
        super().__init__(instrument, quirks)
        by_hand = "operator_options" in quirks
        self._lockin = lockin
        self._channels = [self.signals.index(signal) for signal in (CURRENT_SIGNAL, Z_SIGNAL)[by_hand:]]
        self._continuous = self._bouncy = self._keeps_time = by_hand
        self._speed_ratio = 2.0 if by_hand else 1.0
        self._autosave, self._series, self._comment = _SAVE_ALL, "sim", "4.2 K, 5 \N{MICRO SIGN}m scanner"
        self.saved_modules = ["Bias", "Z-Controller"]
        self._upward = "upward_scans" in quirks
        self._under_way = False  # started over this protocol, and not yet seen to have ended
        self._lag = self._saved = 0
        self._file = ""
        self._rounded: Raster | None = None

    def handlers(self) -> dict[str, Handler]:
        # Parameters are a count for each module and a table of texts, here of no rows and no columns.
        extras = {14001: ("S", ""), 14429: ("", "Svii"), 14573: ("I", "I")}
        added = [layouts for since, layouts in extras.items() if self.release >= since]
        written, read = ("IIIss" + "".join(layouts[side] for layouts in added) for side in (0, 1))
        return {
            "Scan.FrameGet": Handler("", "fffff", self._frame),
            "Scan.FrameSet": Handler("fffff", "", self._set_frame),
            "Scan.BufferGet": Handler("", "vii", self._buffer),
            "Scan.BufferSet": Handler("vii", "", self._set_buffer),
            "Scan.SpeedGet": Handler("", "ffffHf", self._speed),
            "Scan.SpeedSet": Handler("ffffHf", "", self._set_speed),
            "Scan.PropsGet": Handler("", read, lambda: self._props()[: len(read)]),
            "Scan.PropsSet": Handler(written, "", self._set_props),
            "Scan.Action": Handler("HI", "", self._act),
            "Scan.WaitEndOfScan": Handler("i", "Is", self._wait),
            "Scan.FrameDataGrab": Handler("II", "smI", self._grab),
            "Scan.StatusGet": Handler("", "I", lambda: (self._running(),)),
        }

    def tick(self) -> None:
        self._lag = max(self._lag - 1, 0)
        if "rounded_pixel_time" in self.quirks and self.instrument.raster is not self._rounded:
            raster = self.instrument.raster
            pixel_s = _PIXEL_TIME_STEP_S * max(round(raster.pixel_time_s / _PIXEL_TIME_STEP_S), 1)
            self._rounded = replace(raster, speed_nm_per_s=raster.width_nm / raster.pixels / pixel_s)
            self.instrument.raster = self._rounded

    def _change(self, **changes: Any) -> None:
        self.instrument.set_raster(replace(self.instrument.raster, **changes))

    def _frame(self) -> tuple[float, ...]:
        raster = self.instrument.raster
        frame_nm = raster.center_x_nm, 0.0 - raster.center_y_nm, raster.width_nm, raster.height_nm
        return *(nm / 1e9 for nm in frame_nm), raster.angle_deg

    def _set_frame(self, x_m: float, y_m: float, width_m: float, height_m: float, angle_deg: float) -> None:
        old = self.instrument.raster
        self._change(
            center_x_nm=_nano(x_m),
            center_y_nm=_nano(-y_m),
            width_nm=_nano(width_m),
            height_nm=_nano(height_m),
            angle_deg=angle_deg,
            speed_nm_per_s=old.speed_nm_per_s * (_nano(width_m) / old.width_nm if self._keeps_time else 1),
        )

    def _buffer(self) -> tuple[list[int], int, int]:
        return self._channels, self.instrument.raster.pixels, self.instrument.raster.lines

    def _set_buffer(self, channels: list[int], pixels: int, lines: int) -> None:
        self.checked(channels)
        old = self.instrument.raster
        pixels = _PACKET_PIXELS * max(math.floor(pixels / _PACKET_PIXELS + 0.5), 1)
        self._change(pixels=pixels, lines=lines or max(round(old.lines * pixels / old.pixels), 1))
        self._channels = channels

    def _speed(self) -> tuple[float, ...]:
        raster, ratio = self.instrument.raster, self._speed_ratio
        m_per_s, line_s = raster.speed_nm_per_s / 1e9, raster.width_nm / raster.speed_nm_per_s
        return m_per_s, m_per_s * ratio, line_s, line_s / ratio, self._keeps_time, ratio

    def _set_speed(
        self, m_per_s: float, _b: float, line_s: float, _c: float, keep: int, ratio: float
    ) -> None:
        keeps_time = keep == 2 if keep else self._keeps_time
        if line_s > 0 and (keeps_time or not m_per_s):
            self._change(speed_nm_per_s=float(f"{self.instrument.raster.width_nm / line_s:.7g}"))
        else:
            self._change(speed_nm_per_s=_nano(m_per_s))
        self._keeps_time, self._speed_ratio = keeps_time, ratio if ratio > 0 else self._speed_ratio

    def _props(self) -> tuple[Any, ...]:
        flags, parameters = (self._continuous, self._bouncy, self._autosave), [0] * len(self.saved_modules)
        return *flags, self._series, self._comment, self.saved_modules, parameters, 0, 0, _SAVE_OFF

    def _set_props(
        self, continuous: int, bouncy: int, save: int, series: str, comment: str, *more: Any
    ) -> None:
        self._lag = 0
        self._running()  # a frame that has ended did so under the old properties
        self._continuous = continuous == 1 if continuous else self._continuous
        self._bouncy = bouncy == 1 if bouncy else self._bouncy
        self._autosave = save - 1 if save else self._autosave
        # The harsher reading of the manual: empty text erases the operator's.
        self._series, self._comment = series, comment
        self.saved_modules = more[0] if more else self.saved_modules

    def _act(self, action: int, upward: int) -> None:
        if action == 0:
            self.instrument.start_scan()
            self._under_way, self._upward = True, bool(upward) or "upward_scans" in self.quirks
            self._lag = _LAG_REQUESTS if "lagging_status" in self.quirks else 0
        elif action == 1:
            self._under_way, self._file = False, ""
            self.instrument.stop_scan()
        else:
            raise ValueError("The simulator only starts and stops scans.")

    def _running(self) -> bool:
        if self._lag:
            return False
        if self.instrument.status().scanning:
            return True
        if self._under_way:
            self._under_way, self._file = False, self._save()
            if self._continuous:
                self._act(0, self._upward != self._bouncy)
        return self._under_way

    def _save(self) -> str:
        if self._autosave == _SAVE_OFF:
            return ""
        self._autosave = _SAVE_OFF if self._autosave == _SAVE_NEXT else self._autosave
        self._saved += 1
        return f"{DATA_FOLDER}\\{self._series}{self._saved:03d}.sxm"

    def _wait(self, timeout_ms: int) -> tuple[bool, str]:
        deadline = time.monotonic() + (timeout_ms / 1e3 if timeout_ms >= 0 else math.inf)
        missed = "forgetful_wait" in self.quirks and not self.instrument.status().scanning
        while missed or self.instrument.status().scanning:
            if (left_s := deadline - time.monotonic()) <= 0:
                return True, ""
            time.sleep(min(_POLL_S, left_s))
        self._lag = 0
        self._running()
        return False, self._file

    def _grab(self, channel: int, forward: int) -> tuple[str, np.ndarray, bool]:
        if channel not in self._channels:
            raise ValueError(f"Channel {channel} is not acquired by the scan.")
        frame, signal = self.instrument.frame(), self.signals[channel]
        image = (frame.z_pm if forward else frame.retrace_pm).astype(float) / 1e12
        if signal == CURRENT_SIGNAL:
            current_pA = frame.current_pA if forward else frame.current_retrace_pA
            image = self.current_sign * current_pA.astype(float) / 1e12
        elif signal != Z_SIGNAL:
            lockin_pA = frame.lockin_pA if forward else frame.lockin_retrace_pA
            image = self._lockin.reading(signal, 0 * image if lockin_pA is None else lockin_pA.astype(float))
        if "zero_fill" in self.quirks:
            image = np.nan_to_num(image)
        if not forward and "unmirrored_backward" not in self.quirks:
            image = image[:, ::-1]
        if self._upward and "bottom_first" in self.quirks:
            image = image[::-1]
        return SIGNALS[signal], image, self._upward


def _nano(value: float) -> float:
    """Scale by 1e9, dropping the digits that single precision made up."""
    return float(f"{1e9 * value:.7g}") + 0.0
