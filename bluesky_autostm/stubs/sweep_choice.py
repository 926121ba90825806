"""The sweep that was asked for, as changed to suit the junction, and how long it takes."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np

from bluesky_autostm.analysis.spectra import SpectrumQuality
from bluesky_autostm.model import Spectrum, Sweep
from bluesky_autostm.views.words import counted
from ophyd_devices.stm import STM, LimitError
from ophyd_devices.stm.limits import pair

_LEAST_POINTS = 8  # on which a spectrum can be judged
_HEADROOM = 0.9  # of the most current, and of the biases that stayed under it
_LEAST_SPAN = 0.1  # of the one that was asked for
_AIMED_DRIFT = 0.04  # of the current, out and back: about half of what counts as a fault
_SHORTEST_POINT_S, _SHORTEST_LOCKIN_POINT_S = 5e-4, 0.01
_ASSUMED_LEAD_S = 0.2


def as_sweep(sweep: Any) -> Sweep:
    """Read a plan's `sweep`: a `Sweep`, or a mapping of its fields."""
    names = [item.name for item in fields(Sweep)]
    if isinstance(sweep, Mapping) and "bias_mV" in sweep and set(sweep) <= set(names):
        sweep = Sweep(**sweep)
    if not isinstance(sweep, Sweep):
        raise ValueError(f"sweep is {sweep!r}. Give Sweep(bias_mV=(-500, 500)), or a mapping of {names}.")
    return replace(sweep, bias_mV=pair(sweep.bias_mV, "the sweep's bias_mV"))


class SweepChoice:
    """Narrows a sweep that saturates, and splits one that drifts into quicker repeats.

    `quickened` maps sweeps as asked for to quicker forms that gave a good spectrum, for later runs.
    """

    def __init__(
        self, stm: STM, sweep: Any, setting: tuple[float, float], quickened: dict[Sweep, Sweep]
    ) -> None:
        self.asked, self._quickened = as_sweep(sweep), quickened
        self.lead_s = _ASSUMED_LEAD_S  # from the tip's arrival to the start of the sweep
        self._was_clipped = False
        self._stm, self._abilities = stm, stm.abilities.get()
        stm.limits.check_bias(max(map(abs, self.asked.bias_mV)))  # which narrowing must not hide
        self.begin_at(setting)
        if self.sweep.points < _LEAST_POINTS:
            raise ValueError(f"{self.sweep.points} points cannot be judged. Take {_LEAST_POINTS} or more.")

    @property
    def range_pA(self) -> float | None:
        return self._abilities.preamplifier_pA if math.isfinite(self._abilities.preamplifier_pA) else None

    @property
    def hold_s(self) -> float:
        """The time from the first ramp of a sweep to the last."""
        return self.sweep.duration_s + self._ramps_s * self.sweep.repeats

    @property
    def conditions(self) -> tuple[float, ...]:
        """All that has to be equal for two spectra to be compared."""
        return *self.setting, *self.asked.bias_mV, self.asked.lockin_mV

    def begin_at(self, setting: tuple[float, float]) -> None:
        """Start from the whole range, cut to what an ohmic junction at this setting can bear."""
        self._stm.limits.check(*setting)
        self.setting, self._has_repeated_more = setting, False
        self.sweep = self._quickened.get(self.asked, self.asked)
        widest_mV = _HEADROOM * self._abilities.max_current_pA * abs(setting[0] / setting[1])
        self._narrow(-widest_mV, widest_mV)
        self._stm.sweep.check_value(self.sweep, setting)
        self._ramps_s = 2 * abs(self.sweep.bias_mV[0] - setting[0]) / self._stm.limits.ramp_mV_per_s

    def learn_times(self, spectrum: Spectrum, lead_s: float) -> None:
        """Note how long a spectrum took. A long lead is a pause, and is not expected again."""
        self._ramps_s = max(spectrum.duration_s - self.sweep.duration_s, 0.0) / self.sweep.repeats
        self.lead_s += (min(lead_s, 4 * self.lead_s + 1) - self.lead_s) / 2

    def cure(self, spectrum: Spectrum, quality: SpectrumQuality) -> str:
        """Change the sweep if that would cure the faults, and say how."""
        faults, was_clipped = set(quality.faults), self._was_clipped
        self._was_clipped = "clipped" in faults
        if not faults and self.quickening:  # only now, since a loose tip can pass for drift
            self._quickened[self.asked] = replace(self.sweep, bias_mV=self.asked.bias_mV)
        if faults & {"jumping", "switching"}:  # the tip's doing, and the cause of any others
            return ""
        # Ripple can flatten the end of one sweep, far below the preamplifier's range.
        is_sure = was_clipped or abs(spectrum.current_pA).max() > _HEADROOM * self._abilities.preamplifier_pA
        if "clipped" in faults and quality.unclipped_mV and is_sure:
            (low_mV, high_mV), ends_mV = sorted(quality.unclipped_mV), sorted(self.sweep.bias_mV)
            step_mV = (ends_mV[1] - ends_mV[0]) / (self.sweep.points - 1)
            return self._narrow(
                _HEADROOM * low_mV if low_mV > ends_mV[0] + step_mV / 2 else -math.inf,
                _HEADROOM * high_mV if high_mV < ends_mV[1] - step_mV / 2 else math.inf,
            )
        if "drifting" in faults or (faults and abs(quality.drift) > max(_AIMED_DRIFT, quality.mismatch)):
            return self._hasten(abs(quality.drift) / _AIMED_DRIFT)
        return self._repeat_more() if faults & {"not_repeatable", "noisy"} else ""

    def cure_excess(self) -> str:
        """Narrow a sweep that was stopped for its current, at some bias that is not known."""
        widest_mV = 0.75 * max(map(abs, self.sweep.bias_mV))
        return self._narrow(-widest_mV, widest_mV)

    def _narrow(self, low_mV: float, high_mV: float) -> str:
        first_mV, last_mV = np.clip(self.sweep.bias_mV, low_mV, high_mV).tolist()
        is_wide_enough = abs(last_mV - first_mV) >= _LEAST_SPAN * np.ptp(self.asked.bias_mV)
        if (first_mV, last_mV) == self.sweep.bias_mV or not is_wide_enough:
            return ""
        self.sweep = replace(self.sweep, bias_mV=(first_mV, last_mV))
        return self.narrowing

    @property
    def narrowing(self) -> str:
        """Say how the sweep is narrower than was asked for; nothing if it is not."""
        words = "The sweep would saturate, so it goes from {:.4g} to {:.4g} mV.".format(*self.sweep.bias_mV)
        return "" if self.sweep.bias_mV == self.asked.bias_mV else words

    def _repeat_more(self) -> str:
        """Give a quickened sweep back some of the averaging that it lost to its ramps, once."""
        repeats = min(
            2 * self.sweep.repeats, round(self.asked.duration_s * self.sweep.repeats / self.sweep.duration_s)
        )
        if self._has_repeated_more or repeats <= self.sweep.repeats:
            return ""
        self._has_repeated_more = True
        self.sweep = replace(self.sweep, repeats=repeats)
        return f"The quicker sweep is noisy, so it takes {repeats} repeats."

    def _hasten(self, wanted: float) -> str:
        sweep = self.sweep
        shortest_s = _SHORTEST_LOCKIN_POINT_S if sweep.lockin_mV else _SHORTEST_POINT_S
        for factor in range(min(math.ceil(wanted), int(sweep.point_time_s / shortest_s)), 1, -1):
            quicker = replace(sweep, point_time_s=sweep.point_time_s / factor, repeats=1)
            # Each repeat has its ramps, and the sample drifts on under a spectrum that takes longer.
            in_time = math.ceil(self.hold_s / (quicker.duration_s + self._ramps_s))
            quicker = replace(quicker, repeats=min(in_time, sweep.repeats * factor))
            with suppress(LimitError):
                self._stm.sweep.check_value(quicker, self.setting)
                self.sweep = quicker
                return self.quickening
        return ""

    @property
    def quickening(self) -> str:
        """Say how the sweep is quicker than was asked for; nothing if it is not."""
        pace = f"{1e3 * self.sweep.point_time_s:.2g} ms a point, with {counted(self.sweep.repeats, 'repeat')}"
        is_quicker = self.sweep.point_time_s < self.asked.point_time_s
        return f"Z drifts too fast for this sweep, so it takes {pace}." if is_quicker else ""
