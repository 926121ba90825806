"""With Z held, the current tells how far the tip would dive if the feedback came back on."""

import math
from statistics import fmean, median, stdev
from typing import NamedTuple

from ._dive import Setting
from ._readback import Sampler
from ._supervisor import Supervisor
from ._survey import CLEAN_SLOPE_PM

CLEAR_PA = 10.0  # a current that stands clear of a preamplifier's noise and offset
_FEW, _MANY = 3, 24  # readings of a clear current, which outvote a spike, and of a faint one
_FAINT_S = 2.0  # the most that a slow controller is given for those
_LIFTED = 0.5  # under this share of the setpoint, the controller has lifted the tip on opening the loop


class Current(NamedTuple):
    value_pA: float
    error_pA: float

    @property
    def is_faint(self) -> bool:
        return abs(self.value_pA) < CLEAR_PA

    def beyond(self, zero: "Current") -> tuple[float, float]:
        """Return the magnitude without the offset `zero`, and the most that noise can account for."""
        return abs(self.value_pA - zero.value_pA), 3 * math.hypot(self.error_pA, zero.error_pA)


_NO_OFFSET = Current(0.0, 0.0)


class Ammeter:
    """Measures the current, averaging a faint one."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._sampler = Sampler(supervisor.current_pA, supervisor.wait)

    def read_once(self) -> Current:
        return Current(self._sampler.take(2)[-1], 0.0)  # the first sample may be older than the last write

    def measure(self, expected_pA: float = math.inf) -> Current:
        """Return the current. One reading is enough if it is near the `expected_pA` magnitude."""
        readings_pA = [self.read_once().value_pA]
        if abs(abs(readings_pA[0]) / expected_pA - 1) < 1 - _LIFTED:
            return Current(readings_pA[0], 0.0)
        readings_pA = self._sampler.take(_FEW, readings_pA)
        if abs(median(readings_pA)) >= CLEAR_PA:
            return Current(median(readings_pA), 0.0)
        clock = self._supervisor.backend.clock
        end_s = clock.now_s() + _FAINT_S
        while len(readings_pA) < _MANY and (len(readings_pA) < 2 * _FEW or clock.now_s() < end_s):
            readings_pA.append(self._sampler.after(readings_pA[-1]))
        kept_pA = sorted(readings_pA)[1:-1]  # without a spike of either sign
        # Trimming hides part of the noise, the more so the fewer the readings.
        error_pA = stdev(kept_pA) * len(readings_pA) / len(kept_pA) ** 1.5
        return Current(fmean(kept_pA), error_pA)


class Hold:
    """Where this device opened the loop, and the currents measured since."""

    def __init__(self, setting: Setting, depth_pm: float, opened_s: float, *, requested: bool) -> None:
        self.setting = setting
        self.depth_pm = depth_pm  # of the dive that had led there
        self.opened_s = opened_s
        self.requested = requested  # by the user, and not merely to pass through zero or a gap
        self.first: Current | None = None  # just after opening
        self.zero: Current | None = None  # at no bias, which is the preamplifier's offset

    @property
    def reference_pA(self) -> float:
        """The current at the bias where the loop was opened; 0 if the tip was lifted too far for any."""
        if self.first is None:
            return self.setting[1]
        size_pA, noise_pA = self.first.beyond(self.zero or _NO_OFFSET)
        if size_pA + noise_pA > _LIFTED * self.setting[1]:
            return self.setting[1]
        return size_pA if size_pA > 2 * noise_pA else 0.0

    def dive_pm(self, bias_mV: float, current: Current) -> float:
        """Return how much lower a clean junction's tip would go than an ohmic sample makes it."""
        size_pA, noise_pA = current.beyond(self.zero or _NO_OFFSET)
        ohmic_pA = self.reference_pA * abs(bias_mV) / max(abs(self.setting[0]), abs(bias_mV))
        if ohmic_pA == 0:
            return math.inf
        # Noise must not pass for current.
        return CLEAN_SLOPE_PM * math.log(ohmic_pA / max(size_pA - noise_pA, 1e-3 * ohmic_pA))
