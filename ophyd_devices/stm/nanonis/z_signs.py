"""No manual gives the signs of a Z sweep's offset and distance, so each is tried over 20 pm."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.model import ZSweep

from ..errors import SpectrumLost
from .controller import CURRENT_NAME
from .sweeper import Z_MODULE, Sweeper

_TRIED_PM = 20.0  # changes a clean junction's current by half
_PROBE = ZSweep(height_pm=(0, _TRIED_PM), points=16, point_time_s=0.01)
_LONGEST_S = 5.0
_LEAST_PROBES, _MOST_PROBES = 2, 6
_SURE = 4.0  # times its error, for a change of the current
_AGREEING = 0.8  # share of the passes: a change of the tip in one of them must not decide


class ZSigns:
    """Finds the signs that lead away from the sample, once. `set_up` takes a sweep and two signs to try."""

    def __init__(self, sweeper: Sweeper, set_up: Callable[[ZSweep, float, float], None]) -> None:
        self._sweeper, self._set_up = sweeper, set_up
        self._offset = self._distance = 0.0

    def for_sweep(self, sweep: ZSweep) -> tuple[float, float]:
        """Return the signs of offset and distance. The first try is that of saved files, which retracts."""
        if not self._distance:
            self._distance = -_sign_of(lambda: np.subtract(*np.split(self._probe(0, -1), 2, axis=1)))
        if sweep.height_pm[0] and not self._offset:
            away = self._distance
            self._offset = _sign_of(lambda: self._probe(0, away) - self._probe(_TRIED_PM, away))
        return self._offset, self._distance

    def _probe(self, offset_pm: float, distance_sign: float) -> NDArray[np.float64]:
        """Return the current's magnitude, out and back."""
        self._set_up(replace(_PROBE, height_pm=(offset_pm, offset_pm + _TRIED_PM)), 1, distance_sign)
        self._sweeper.start(Z_MODULE, _PROBE.duration_s)
        if not all(self._sweeper.wait(_LONGEST_S / 10) for _ in range(10)):
            currents_A = np.abs([self._sweeper.curve(CURRENT_NAME, backward=way) for way in (False, True)])
            if currents_A.shape == (2, _PROBE.points) and (currents_A > 0).all():
                return currents_A
        raise SpectrumLost("The sweep that tries which way Z goes froze, or was cut short. Sweep again.")


def _sign_of(measure: Callable[[], NDArray[np.float64]]) -> float:
    """Measure, a row for each pass, until the mean is clear of the noise, and return its sign."""
    passes: list[NDArray[np.float64]] = []
    for probes in range(1, _MOST_PROBES + 1):
        passes.extend(measure())
        values = np.array(passes)
        is_clear = abs(values.mean()) > _SURE * values.std(ddof=1) / math.sqrt(values.size)
        if probes >= _LEAST_PROBES and is_clear and np.mean(values.mean(1) * values.mean() > 0) >= _AGREEING:
            return float(np.sign(values.mean()))
    raise SpectrumLost(
        f"Moving Z by {_TRIED_PM:g} pm did not change the current clearly, so it is unknown which way a Z "
        "sweep would go, and none was made. Raise the setpoint, or wait for a steadier tip."
    )
