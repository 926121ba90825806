"""The tip's position, sweeps, the lock-in and Z, over the Nanonis TCP interface."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from bluesky_autostm.model import Sweep, ZSweep

from ..backend import Clock
from ..borrowed import Borrowed
from ..errors import LimitError, LinkLost, STMError
from ..options import Curves, Option
from . import commands
from .client import Client
from .controller import BIAS_NAME, CURRENT_NAME, Channel, Controller
from .conventions import Conventions
from .settings import Settings
from .sweeper import BIAS_MODULE, Z_MODULE, Module, Sweeper
from .z_signs import ZSigns

_AXIS_NAME = "Bias calc (V)"
_LOCKIN_NAME = re.compile(r"LI Demod 1 X\b|LIX 1\b", re.IGNORECASE)
_IF_EXTERNAL = "For an external lock-in, give its signal's name as lockin_signal."
_SETTLING_SHARE = 0.25  # of a point's time
_WAIT_S = 0.01  # for Z's average, for the preamplifier after the sweep, and for feedback after that
_Z_SLEW_M_PER_S = 1e-7
_LONGEST_ON_ONE_PORT_S = 15.0  # nothing can stop such a sweep, or watch it
_LEAST_PERIODS, _TIME_CONSTANTS = 2, 3  # of the lock-in, in a point
_STOP, _OR, _ABOVE, _BELOW = 2, 1, 0, 1  # of the safe conditions


class NanonisOptions:
    """The part of `NanonisBackend` that meets the protocols in `ophyd_devices.stm.options`."""

    def __init__(self, controller: Controller, conventions: Conventions, clock: Clock, source: str) -> None:
        self._controller, self._conventions = controller, conventions
        self._client: Client = controller.client
        settings = Settings(self._client)
        self._borrowed = Borrowed(source, clock, settings.read, settings.write, settings.is_near)
        self._sweeper = Sweeper(self._client, clock)
        self._sweep: Sweep | ZSweep = ZSweep()
        self._offered: set[Option] = set()
        self._has_spare: bool | None = None
        self._z_signs = ZSigns(self._sweeper, self._set_z_sweep)
        self.lockin_in_frames: Channel | None = None
        self.may_open_modules = True

    def lacks(self, option: Option) -> str:
        if option not in self._offered:
            try:
                self._try(option)
            except LinkLost:
                raise
            except STMError as error:
                return str(error)
            self._offered.add(option)
        return ""

    def hand_back_options(self) -> None:
        self._offered, self._has_spare, self.lockin_in_frames = set(), None, None
        self._borrowed.hand_back()

    def position_nm(self) -> tuple[float, float]:
        x_m, y_m = self._client.numbers(commands.POSITION_GET, 0)
        return 1e9 * x_m, -1e9 * y_m + 0.0

    def position_is_stale(self) -> bool:
        return False

    def move_to(self, x_nm: float, y_nm: float, speed_nm_per_s: float) -> None:
        self._borrowed.set({**_NO_TRACKING, "speed of moves": [speed_nm_per_s / 1e9, 1]})
        self._client.call(commands.POSITION_SET, x_nm / 1e9, -y_nm / 1e9, 0)

    def stop_move(self) -> None:
        self._client.call_urgently(commands.MOVE_STOP)

    def set_z(self, z_pm: float) -> None:
        self._client.call(commands.Z_SET, z_pm / 1e12)

    def check_sweep(self, sweep: Sweep | ZSweep) -> None:
        if self._has_spare is None or (self._has_spare and self._client.faults):
            self._has_spare = len(self._client.probe()) > 1
        if not self._has_spare and sweep.duration_s > _LONGEST_ON_ONE_PORT_S:
            raise LimitError(
                f"With one port, nothing can stop a sweep, so one may take {_LONGEST_ON_ONE_PORT_S:g} s "
                f"and not {sweep.duration_s:.3g}. Use more repeats of a quicker one, or add a second port."
            )
        if isinstance(sweep, Sweep) and sweep.lockin_mV:
            self._check_lockin(sweep.point_time_s)

    def set_sweep(self, sweep: Sweep | ZSweep, slew_mV_per_s: float, most_pA: float) -> None:
        self._sweep = sweep
        if isinstance(sweep, Sweep):
            self._set_bias_sweep(sweep, slew_mV_per_s, most_pA)

    def start_sweep(self) -> None:
        if isinstance(sweep := self._sweep, ZSweep):
            self._set_z_sweep(sweep, *self._z_signs.for_sweep(sweep))
        self._sweeper.start(BIAS_MODULE if isinstance(sweep, Sweep) else Z_MODULE, sweep.duration_s)

    def wait_for_sweep(self, duration_s: float) -> bool:
        return self._sweeper.wait(duration_s)

    def stop_sweep(self) -> None:
        self._sweeper.stop()

    def curves(self) -> Curves:
        sweep, curve, ways = self._sweep, self._sweeper.curve, (False, True)
        out_pA, back_pA = (1e12 * curve(CURRENT_NAME, backward=way) for way in ways)
        if isinstance(sweep, ZSweep):  # the controller's own axis has the sign that had to be probed
            return Curves(
                axis=np.linspace(*sweep.height_pm, sweep.points), current_pA=out_pA, current_back_pA=back_pA
            )
        axis = 1e3 * self._conventions.bias_sign * curve(_AXIS_NAME)
        curves = Curves(axis=axis, current_pA=out_pA, current_back_pA=back_pA)
        if not sweep.lockin_mV:
            return curves
        name = self._lockin_channel().name
        out_pA, back_pA = (self._conventions.lockin_scale(name) * curve(name, backward=way) for way in ways)
        return replace(curves, lockin_pA=out_pA, lockin_back_pA=back_pA)

    def set_lockin(self, amplitude_mV: float, point_time_s: float, *, in_frames: bool = False) -> None:
        if not self._conventions.lockin_signal:  # an external lock-in is the operator's to set
            self._set_own_lockin(amplitude_mV, point_time_s)
        if in_frames:
            self.lockin_in_frames = channel = self._lockin_channel()
            self._borrowed.set({"scan's channels": lambda present: sorted({*present, channel.number})})

    def _try(self, option: Option) -> None:
        """Raise unless the controller answers what this option needs."""
        if option == "position":
            self._client.call(commands.POSITION_GET, 0)
        elif option in ("sweep", "z_sweep"):
            self._open(BIAS_MODULE if option == "sweep" else Z_MODULE)
        elif option in ("lockin", "lockin_frames"):
            self._lockin_channel()
            if not (
                self._conventions.lockin_signal or self._client.call_optional(commands.MODULATION_GET, 1)
            ):
                raise STMError(f"The Lock-In module does not answer. Open it. {_IF_EXTERNAL}")

    def _open(self, module: Module) -> None:
        if self._client.call_optional(module.props) is None:
            if self.may_open_modules:
                self._client.call(module.open)
            self._client.call(module.props)

    def _set_bias_sweep(self, sweep: Sweep, slew_mV_per_s: float, most_pA: float) -> None:
        first_V, last_V = (self._conventions.bias_sign * end / 1e3 for end in sweep.bias_mV)
        timing = _timing(sweep, last_V - first_V, slew_mV_per_s / 1e3)
        channels = [self._controller.channels.current, *([self._lockin_channel()] if sweep.lockin_mV else [])]
        self._borrowed.set(
            {
                **_HELD_STILL,
                "bias sweep's flags": lambda present: [1, 1, present[2], 0],  # or a sweep through 0 crashes
                "bias sweep's mode": lambda present: present and ["Linear"],
                "bias sweep's other setpoint": lambda present: present and [0, *present[1:]],
                "bias sweep's channels": lambda present: sorted(
                    {*present, *(each.number for each in channels)}
                ),
                "bias sweep's ends": [first_V, last_V],
                "bias sweep's timing": [timing[0], 0.0, *timing[1:]],
                "bias sweep's points": [1, 1, sweep.points, 0],
            }
        )
        if math.isfinite(most_pA):
            self._guard_current(most_pA / 1e12)

    def _guard_current(self, most_A: float) -> None:
        """Let the controller itself stop a sweep, at either sign, unless the operator has a condition."""
        signal = self._controller.channels.current.signal
        wanted = [_STOP, most_A, signal, _ABOVE]
        if self._borrowed.set({"first safe condition": lambda it: wanted if it and not it[0] else it}):
            self._borrowed.set({"second safe condition": lambda it: it and [_OR, -most_A, signal, _BELOW]})

    def _set_z_sweep(self, sweep: ZSweep, offset_sign: float, distance_sign: float) -> None:
        first_m, last_m = (end / 1e12 for end in sweep.height_pm)
        current = self._controller.channels.current.number
        self._borrowed.set(
            {
                **_HELD_STILL,
                "Z sweep's flags": lambda present: [0.0, present[1], 0, 1],
                "Z sweep's channels": lambda present: sorted({*present, current}),
                "Z sweep's ends": [offset_sign * first_m + 0.0, distance_sign * (last_m - first_m)],
                "Z sweep's timing": _timing(sweep, last_m - first_m, _Z_SLEW_M_PER_S),
                "Z sweep's points": [1, 1, sweep.points, 0],
            }
        )

    def _set_own_lockin(self, amplitude_mV: float, point_time_s: float) -> None:
        """Frequency and phase stay the operator's: the phase has to be set with the tip retracted."""
        if not amplitude_mV:
            self._borrowed.set({"lock-in's switch": [0]})
            return
        self._check_lockin(point_time_s)

        def quick_enough(present: list[Any]) -> list[Any]:
            least_Hz = _TIME_CONSTANTS * math.sqrt(max(present[0], 1)) / (2 * math.pi * point_time_s)
            return [present[0], max(present[1], least_Hz)]

        self._borrowed.set({"lock-in's switch": [0]})  # it may be modulating some other signal
        changed = self._borrowed.set(
            {
                "lock-in's modulated signal": [self._controller.channel(BIAS_NAME, recorded=False).signal],
                "lock-in's amplitude": [amplitude_mV / 1e3],
                "lock-in's demodulated signal": [self._controller.channels.current.signal],
                "lock-in's harmonic": [1],
                "lock-in's outputs": [0],
                "lock-in's filter": quick_enough,
            }
        )
        if changed:  # the names of its outputs follow the demodulated signal
            self._controller.clear_cache()
        self._borrowed.set({"lock-in's switch": [1]})

    def _check_lockin(self, point_time_s: float) -> None:
        if self._conventions.lockin_signal:
            return
        (frequency_Hz,) = self._client.numbers(commands.FREQUENCY_GET, 1)
        if frequency_Hz * point_time_s < _LEAST_PERIODS:
            raise LimitError(
                f"A point of {point_time_s:.3g} s holds under {_LEAST_PERIODS} periods of the lock-in, at "
                f"{frequency_Hz:.4g} Hz. Go more slowly, or raise the frequency in the Lock-In module."
            )

    def _lockin_channel(self) -> Channel:
        own = (name for name in self._controller.signal_names if _LOCKIN_NAME.match(name))
        if not (name := self._conventions.lockin_signal or next(own, "")):
            raise STMError(f"No signal is named LI Demod 1 X. {_IF_EXTERNAL}")
        return self._controller.channel(name)


_NO_TRACKING = {
    name: lambda present: present and [0] for name in ("atom tracking", "atom tracking's modulation")
}
_HELD_STILL = {**_NO_TRACKING, "tip lift": lambda present: present and [0.0]}


def _timing(sweep: Sweep | ZSweep, span: float, slew: float) -> list[float]:
    """Return the timing of a sweep, without a Z offset. The slew rate must not hold up its own steps."""
    settling_s = _SETTLING_SHARE * sweep.point_time_s
    slew = max(slew, abs(span) / (sweep.points - 1) / settling_s)
    first_s = max(sweep.point_time_s, _WAIT_S)
    return [_WAIT_S, first_s, slew, settling_s, sweep.point_time_s - settling_s, _WAIT_S, _WAIT_S]
