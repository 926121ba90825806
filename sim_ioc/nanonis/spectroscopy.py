"""What the Bias Spectroscopy and Z Spectroscopy modules share: channels, starting, stopping and the data."""

import math
import threading
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..instrument import Instrument
from ..physics import SimulatedSpectrum, SweepPlan
from .junction import Junction
from .lockin import LockInModule
from .module import BIAS_SIGNAL, CURRENT_SIGNAL, SIGNAL_INDEXES_SINCE, SIGNALS, Z_SIGNAL, Handler, Module
from .position import Position
from .settings import Settings

FIXED_PARAMETERS = ["Sweep Start", "Sweep End"]
PARAMETERS = ["X (m)", "Y (m)", "Z (m)"]
ALL_FLAGS_SINCE = (
    14573  # the release from which autosave and the dialog can be read, and safe conditions exist
)
_COUNTED_NAMES_SINCE = 14429
_POLL_S = 0.002
_TRACKING_RIPPLE = 0.3  # of the current, while atom tracking circles the tip


class Spectroscopy(Module):
    """Its settings persist from one client to the next, as the operator left them."""

    prefix: str
    axis_name: str

    def __init__(
        self,
        instrument: Instrument,
        quirks: frozenset[str],
        junction: Junction,
        lockin: LockInModule,
        position: Position,
    ) -> None:
        super().__init__(instrument, quirks)
        self._junction, self._lockin, self._position = junction, lockin, position
        self.by_hand = by_hand = "operator_spectroscopy" in quirks
        self.settings = Settings(
            channels=[self.signals.index(Z_SIGNAL if by_hand else CURRENT_SIGNAL)],
            points=128,
            sweeps=3 if by_hand else 1,
            backward=int(not by_hand),
            autosave=1,
            dialog=int(by_hand),
            save_all=0,
            final_z=0,
            runs_lockin=int(by_hand),
            averaging_s=0.01,
            first_settling_s=0.01,
            slew=1.0,
            settling_s=0.002,
            integration_s=0.01,
            end_settling_s=0.01,
            control_s=0.01,
        )
        self._is_open = "closed_spectroscopy" not in quirks
        self._stopped = threading.Event()

    def handlers(self) -> dict[str, Handler]:
        names = "S" if self.release >= _COUNTED_NAMES_SINCE else "T" * (self.release >= SIGNAL_INDEXES_SINCE)
        listed = Handler("", "v" + names, lambda: (self.settings["channels"], self.names)[: 1 + len(names)])
        handlers = {
            "Start": Handler("Is", "Smw", self._start),
            "Stop": Handler("", "", self._stop),
            "StatusGet": Handler("", "I", lambda: (self.instrument.status().sweeping,)),
            "ChsSet": Handler("v", "", self._set_channels),
            "ChsGet": listed,
            **self._own_handlers(),
        }
        handlers = {name: self._once_open(handler) for name, handler in handlers.items()}
        handlers["Open"] = Handler("", "", lambda: setattr(self, "_is_open", True))
        return {f"{self.prefix}.{name}": handler for name, handler in handlers.items()}

    @property
    def names(self) -> list[str]:
        return [SIGNALS[self.signals[channel]] for channel in self.settings["channels"]]

    def _own_handlers(self) -> dict[str, Handler]:
        raise NotImplementedError

    def _plan(self, **shared: Any) -> SweepPlan:
        raise NotImplementedError

    def _guard_pA(self, *conditions: tuple[float, int, int]) -> tuple[float, float]:
        """Return the range of current that meets none of these: a threshold in A, a signal and a side."""
        low_pA, high_pA = -math.inf, math.inf
        for threshold_A, signal, is_below in conditions:
            if signal == CURRENT_SIGNAL and bool(is_below) == (self.current_sign > 0):
                low_pA = max(low_pA, 1e12 * self.current_sign * threshold_A)
            elif signal == CURRENT_SIGNAL:
                high_pA = min(high_pA, 1e12 * self.current_sign * threshold_A)
        return low_pA, high_pA

    def _once_open(self, handler: Handler) -> Handler:
        def run(*arguments: Any) -> Any:
            if not self._is_open:
                raise ValueError(f"Cannot access the {self.prefix} module.")
            return handler.run(*arguments)

        return replace(handler, run=run)

    def _set_channels(self, channels: list[int]) -> None:
        self.settings["channels"] = self.checked(channels)

    def _stop(self) -> None:
        self._stopped.set()
        self.instrument.stop_sweep(restores="stop_leaves_bias" not in self.quirks)

    def _start(self, returns_data: int, _base_name: str) -> tuple[list[str], NDArray, list[float]]:
        """Sweep, and occupy this port until it is over, or until the save dialog is closed by `Stop`."""
        instrument, settings = self.instrument, self.settings
        before = instrument.status()
        waits_s = sum(
            settings[f"{name}_s"] for name in ("averaging", "first_settling", "end_settling", "control")
        )
        plan = self._plan(
            points=settings["points"],
            repeats=settings["sweeps"],
            backward=bool(settings["backward"]),
            point_time_s=settings["settling_s"] + settings["integration_s"],
            settle_s=waits_s / 2,
            offset_pm=1e12 * self._junction.tip_lift_m * before.feedback,
        )
        if before.sweeping:
            raise ValueError("A sweep is running already.")
        self._stopped.clear()
        with self._lockin.running(bool(settings["runs_lockin"])):
            instrument.start_sweep(plan)
            while instrument.status().sweeping:
                self._stopped.wait(_POLL_S)
        if settings["dialog"]:
            self._stopped.wait()
        if self._stopped.is_set() and "stopped_sweep_fails" in self.quirks:
            raise ValueError("The measurement was stopped.")
        if not returns_data:
            return [], np.empty((0, 0)), []
        spectrum = instrument.spectrum()
        rows = self._rows(spectrum, before.bias_mV, before.z_pm)
        axis = rows[self.axis_name]
        if "odd_channels" in self.quirks:
            rows = dict(reversed(rows.items()))
        parameters = [axis[0], axis[-1], spectrum.x_nm / 1e9, -spectrum.y_nm / 1e9, before.z_pm / 1e12]
        data = np.array(list(rows.values()))
        return list(rows), np.nan_to_num(data) if "zero_fill" in self.quirks else data, parameters

    def _rows(self, spectrum: SimulatedSpectrum, bias_mV: float, z_pm: float) -> dict[str, NDArray]:
        """Return the axis, each channel outward, and then each channel back, in SI units."""
        plan, volts_per_mV = spectrum.plan, self.bias_sign / 1e3
        rows = {self.axis_name: spectrum.axis * (volts_per_mV if plan.of_bias else 1e-12)}
        ripple = _TRACKING_RIPPLE * self._position.tracking[0] * np.sin(2.4 * np.arange(2 * plan.points))
        currents_A = self.current_sign / 1e12 * spectrum.currents_pA * (1 + ripple.reshape(2, -1))
        blank = 0 * currents_A  # NaN at the points that were not reached
        known = {
            CURRENT_SIGNAL: currents_A,
            BIAS_SIGNAL: blank + volts_per_mV * (spectrum.axis if plan.of_bias else bias_mV),
            Z_SIGNAL: blank + (z_pm + plan.offset_pm + (0 if plan.of_bias else spectrum.axis)) / 1e12,
        }
        harmonics_pA = np.nan_to_num(spectrum.harmonics_pA) + blank
        mean = " [AVG]" if "odd_channels" in self.quirks and plan.repeats > 1 else ""
        for direction, tag in enumerate([mean, f"{mean} [bwd]"][: 1 + plan.backward]):
            for signal in (self.signals[channel] for channel in self.settings["channels"]):
                curves = known[signal] if signal in known else self._lockin.reading(signal, harmonics_pA)
                rows[SIGNALS[signal].replace(" (", f"{tag} (")] = curves[direction]
        return rows
