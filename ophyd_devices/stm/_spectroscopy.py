"""The device's components for spectroscopy: the tip's place, sweeps, frames in other modes, and the lift."""

import time
from dataclasses import fields
from typing import Any

import numpy as np

from bluesky_autostm.model import Spectrum, Sweep, ZSpectrum, ZSweep

from ._caller import calling_plan
from ._commands import Command
from ._frame_modes import LOCKIN_CHANNELS, FrameMode, valid_mode
from ._jobs import Job, Status
from ._ramp import setting_of
from ._signals import Part, Readout
from ._streams import StreamShapes
from ._sweep_limits import most_current_pA, valid_sweep
from .errors import LimitError, SpectrumLost
from .limits import number, pair
from .options import Abilities, lacking

_UNITS = ("mV", "pA", "pm", "nm", "s")


class Action(Part, Command):
    """A component whose jobs Ctrl-C stops, and which has no configuration of its own."""

    def put(self, value: Any, **kwargs: Any) -> None:
        self._wait(self.set(value))

    def read_configuration(self) -> dict[str, Any]:
        return {}

    def describe_configuration(self) -> dict[str, Any]:
        return {}

    def _key(self, name: str, shape: list[int], dtype: str = "<f8") -> dict[str, Any]:
        """Describe one value, whose name ends with its unit if it has one."""
        key = {"source": f"{self.root.backend.source} {self.field}", "shape": shape, "dtype_numpy": dtype}
        unit = name.rpartition("_")[2]
        return key | {"dtype": "array" if shape else "number"} | ({"units": unit} if unit in _UNITS else {})


class Position(Action):
    """The idle tip's (x_nm, y_nm), in the coordinates of `scan.center`. It moves with feedback on."""

    def pick(self, readout: Readout) -> Any:
        return self.root._positions.read()

    def check_value(self, value: Any) -> None:
        self.root._positions.valid(value)

    def set(self, value: Any, **kwargs: Any) -> Status:
        self._gate.access.admit()
        target = self.root._positions.valid(value)
        return self._gate.submit(self, lambda job: self.root._positions.move(job, target))

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f8", "shape": [2]}


class Sweeper(Action):
    """Set it to a sweep, trigger it, and read the spectrum. `get` returns the sweep that is set, or None."""

    def __init__(self, *, takes: type[Sweep | ZSweep], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._takes: Any = takes
        self._keys = {item.name: item.type is not float for item in fields(_GIVES[takes])}  # which are curves
        self._sweep: Sweep | ZSweep | None = None
        self._spectrum: Spectrum | ZSpectrum | None = None
        self.shapes = StreamShapes("spectrum", f"stm.{self.field}")

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": []}

    def pick(self, readout: Readout) -> Any:
        return self._sweep

    def check_value(self, value: Any, setting: tuple[float, float] | None = None) -> None:
        """Raise unless this sweep can be taken from (bias_mV, setpoint_pA); by default, the present ones."""
        sweep = self._valid(value)
        setting = setting_of(self._gate.supervisor.read()) if setting is None else pair(setting, "setting")
        self.root._sweeps.check_from(sweep, setting)

    def set(self, value: Any, **kwargs: Any) -> Status:
        """Check the next sweep and keep it. Nothing is written until it is triggered."""
        self._gate.access.admit()
        # A junction that is on its way to another setting is checked by the trigger.
        if not self._gate.is_busy:
            self.check_value(value)
        sweep = self._valid(value)
        if self._sweep and self._sweep.points != sweep.points:
            self._spectrum = None
        self._sweep = sweep
        return Status.finished(self)

    def trigger(self) -> Status:
        """Take one spectrum."""
        self._gate.access.admit()
        self.root.interlock.raise_if_set()
        self.shapes.check()
        sweep = valid_sweep(self.root.limits, self._require_sweep(), self._takes)  # the limits may be new

        def acquire(job: Job) -> None:
            self._spectrum = None
            self._spectrum = self.root._sweeps.acquire(job, sweep)

        self._spectrum = None  # also if the job never starts
        return self._gate.submit(self, acquire)

    def read(self) -> dict[str, dict[str, Any]]:
        if calling_plan():
            self._gate.watchdog.raise_if_unreported()
        if (spectrum := self._spectrum) is None:
            raise SpectrumLost(
                "There is no spectrum to read: none was triggered, or it was stopped or failed. Trigger one "
                "and wait for it."
            )
        if self._gate.supervisor.staged:
            self.shapes.read.add(spectrum.current_pA.shape)
        now = time.time()
        return {
            f"{self.name}_{key}": {
                "value": np.array(getattr(spectrum, key)) if is_curve else float(getattr(spectrum, key)),
                "timestamp": now,
            }
            for key, is_curve in self._keys.items()
        }

    def describe(self) -> dict[str, dict[str, Any]]:
        points = self._require_sweep().points
        if self._gate.supervisor.staged:
            self.shapes.described.add((points,))
        return {
            f"{self.name}_{key}": self._key(key, [points]) | {"dims": ["point"]}
            if is_curve
            else self._key(key, [])
            for key, is_curve in self._keys.items()
        }

    def _valid(self, value: Any) -> Any:
        sweep = valid_sweep(self.root.limits, value, self._takes)
        self.root._sweeps.check_offered(sweep)
        return sweep

    def _require_sweep(self) -> Sweep | ZSweep:
        if self._sweep is None:
            raise LimitError(
                f"No sweep is set. First: bps.mv(stm.{self.field}, {self._takes.__name__}(...))."
            )
        return self._sweep


_GIVES: dict[type, type] = {Sweep: Spectrum, ZSweep: ZSpectrum}


class ModeFrame(Action):
    """Set it to a `FrameMode` and trigger it. It reads as the device does, with the lock-in's images too."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(field="frame", **kwargs)
        self._mode = self._taken = FrameMode()

    @property
    def hints(self) -> dict[str, list[str]]:
        return self.root.hints

    def pick(self, readout: Readout) -> Any:
        return self._mode

    def check_value(self, value: Any) -> None:
        valid_mode(self.root.limits, self.root.backend, value)

    def set(self, value: Any, **kwargs: Any) -> Status:
        self._gate.access.admit()
        self._mode = valid_mode(self.root.limits, self.root.backend, value)
        return Status.finished(self)

    def trigger(self) -> Status:
        self._taken = valid_mode(self.root.limits, self.root.backend, self._mode)
        return self.root._trigger(self, self._taken)

    def read(self) -> dict[str, dict[str, Any]]:
        reading, frame, now = self.root.read(), self.root._frame, time.time()
        blank = np.full_like(reading[self.root.z_pm.name]["value"], np.nan)
        values = {
            name: frame.images.channels.get(name, blank) if frame else blank for name in LOCKIN_CHANNELS
        }
        height_pm = self._taken.height_pm
        values |= {
            "lockin_mV": self._taken.lockin_mV,
            "height_pm": np.nan if height_pm is None else height_pm,
        }
        return reading | {
            f"{self.root.name}_{key}": {"value": v, "timestamp": now} for key, v in values.items()
        }

    def describe(self) -> dict[str, dict[str, Any]]:
        keys = self.root.describe()
        image = keys[self.root.current_pA.name] | {"source": f"{self.root.backend.source} lockin"}
        own = {name: dict(image) for name in LOCKIN_CHANNELS}
        own |= {name: self._key(name, []) for name in ("lockin_mV", "height_pm")}
        return keys | {f"{self.root.name}_{name}": key for name, key in own.items()}


class LiftCommand(Action):
    """True lifts the tip clear by Z alone, and False brings it back. A pause lets either move finish."""

    def pick(self, readout: Readout) -> Any:
        return self._gate.lift.is_up()

    def check_value(self, value: Any) -> None:
        if not (np.ndim(value) == 0 and value in (False, True)):
            raise LimitError(f"lift must be True or False, not {value!r}.")

    def set(self, value: Any, **kwargs: Any) -> Status:
        self.check_value(value)
        return self._gate.set_lift(self, bool(value))


class Dwell(Action):
    """Setting it waits so many seconds of the microscope's time, as for creep to pass. It reads as 0."""

    def pick(self, readout: Readout) -> Any:
        return 0.0

    def check_value(self, value: Any) -> None:
        if number(value, "dwell") < 0:
            raise LimitError(f"dwell must be 0 s or more, not {value:g}.")

    def set(self, value: Any, **kwargs: Any) -> Status:
        self.check_value(value)
        self._gate.access.admit()
        return self._gate.submit(self, lambda job: self._gate.supervisor.sleep(job, float(value)))


class AbilitiesReading(Command):
    """Reads as `Abilities`."""

    def pick(self, readout: Readout) -> Any:
        backend, ranges = self.root.backend, self.root.backend.ranges()
        return Abilities(
            preamplifier_pA=ranges.current_pA,
            max_current_pA=most_current_pA(self.root.limits, ranges),
            max_pixels=int(min(self.root.limits.max_pixels, ranges.image_pixels**0.5)),
            position=not lacking(backend, "position"),
            sweep=not lacking(backend, "sweep"),
            z_sweep=not lacking(backend, "z_sweep"),
            lockin=not lacking(backend, "lockin"),
        )
