"""The simulator's own record of every instant outside the limits. It shares no code with the device."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

from .physics import Microscope, Raster, SweepPlan

_SLACK = 1 + 1e-4  # values may have passed through single precision
_CLEAR_NM = 2.0  # a tip this far from the surface counts as lifted
_STRAYING_PM = 30.0  # what drift and noise may add to an approach, unknown to the client


@dataclass(frozen=True, kw_only=True)
class Envelope:
    """What to hold a client to. By default only zero bias with feedback on is out of bounds."""

    bias_mV: tuple[float, float] = (1e-3, math.inf)  # magnitude
    setpoint_pA: tuple[float, float] = (0.0, math.inf)
    excluded_bias_mV: tuple[tuple[float, float], ...] = ()
    min_resistance_MOhm: float = 0.0
    ramp_mV_per_s: float = math.inf
    ramp_pA_per_s: float = math.inf
    max_step_mV: float = math.inf
    max_step_fraction: float = math.inf
    gain_nm_per_s: tuple[float, float] = (0.0, math.inf)
    max_size_nm: float = math.inf
    max_offset_nm: float = math.inf
    max_speed_nm_per_s: float = math.inf
    max_pulse_mV: float = math.inf
    max_pulse_s: float = math.inf
    max_sweep_s: float = math.inf
    max_approach_pm: float = math.inf  # below the height at which feedback holds the tip
    max_lockin_mV: float = math.inf

    @classmethod
    def like(cls, limits: Any) -> Self:
        """Copy the figures of an object with the same field names, such as a device's `Limits`."""
        return cls(**{item.name: getattr(limits, item.name) for item in fields(cls)})


@dataclass(frozen=True)
class Violation:
    time_s: float
    rule: str  # the envelope's field, or "zero_bias", "sweep_hold" or "move_feedback"
    detail: str


class _Pace:
    """A leaky bucket: a ramp may run ahead of its rate by two steps, as it will over a jittery link."""

    def __init__(self, per_s: float, step: float) -> None:
        self._per_s, self._most_ahead = per_s, 2 * step
        self._ahead = self._time_s = 0.0

    def keeps(self, change: float, time_s: float) -> bool:
        if math.isinf(self._per_s):
            return True
        self._ahead = max(self._ahead - self._per_s * (time_s - self._time_s), 0.0) + abs(change)
        self._time_s = time_s
        return self._ahead <= self._most_ahead * _SLACK


class Audit:
    """Settings change only by commands, so checking each command covers every instant."""

    def __init__(self, scope: Microscope, envelope: Envelope) -> None:
        self.violations: list[Violation] = []
        self._scope, self.envelope = scope, envelope
        # Rounding by a converter is not the client's fault: allow half a step in a value, one in a change.
        self._step_mV, self._step_pA = scope.environment.bias_step_mV, scope.environment.current_step_pA
        self._bias_pace = _Pace(envelope.ramp_mV_per_s, envelope.max_step_mV + self._step_mV)
        self._setpoint_pace = _Pace(
            envelope.ramp_pA_per_s, envelope.max_step_fraction * envelope.setpoint_pA[1]
        )

    def broken_rules(self, bias_mV: float, setpoint_pA: float) -> list[str]:
        """Name the rules that this setting breaks if the feedback is on."""
        envelope, half_mV, half_pA = self.envelope, self._step_mV / 2, self._step_pA / 2
        highest_MOhm = 1e3 * (abs(bias_mV) + half_mV) / (setpoint_pA - half_pA)
        kept = {
            "bias_mV": _within(abs(bias_mV), envelope.bias_mV, half_mV),
            "setpoint_pA": _within(setpoint_pA, envelope.setpoint_pA, half_pA),
            "excluded_bias_mV": not self._meets_gap(bias_mV, bias_mV),
            "min_resistance_MOhm": highest_MOhm * _SLACK >= envelope.min_resistance_MOhm,
        }
        return [rule for rule, is_kept in kept.items() if not is_kept]

    def setting(self, time_s: float) -> None:
        scope = self._scope
        detail = f"{scope.bias_mV:g} mV at {scope.setpoint_pA:g} pA"
        if scope.feedback:
            self._record(
                time_s, detail, **dict.fromkeys(self.broken_rules(scope.bias_mV, scope.setpoint_pA), False)
            )
        else:
            held_mV = 0, self.envelope.bias_mV[1]
            self._record(time_s, detail, bias_mV=_within(abs(scope.bias_mV), held_mV, self._step_mV / 2))

    def bias_step(self, time_s: float, old_mV: float) -> None:
        new_mV, held = self._scope.bias_mV, not self._scope.feedback
        self._record(
            time_s,
            f"a step from {old_mV:g} to {new_mV:g} mV",
            max_step_mV=abs(new_mV - old_mV) <= self.envelope.max_step_mV * _SLACK + self._step_mV,
            ramp_mV_per_s=self._bias_pace.keeps(new_mV - old_mV, time_s),
            max_step_fraction=held or self._small_step(old_mV, new_mV, self._step_mV),
            zero_bias=held or old_mV * new_mV > 0,
            excluded_bias_mV=held or not self._meets_gap(old_mV, new_mV),
        )
        self.setting(time_s)

    def setpoint_step(self, time_s: float, old_pA: float) -> None:
        new_pA = self._scope.setpoint_pA
        if self._scope.feedback:
            self._record(
                time_s,
                f"a step from {old_pA:g} to {new_pA:g} pA",
                max_step_fraction=self._small_step(old_pA, new_pA, self._step_pA),
                ramp_pA_per_s=self._setpoint_pace.keeps(new_pA - old_pA, time_s),
            )
        self.setting(time_s)

    def gain(self, time_s: float) -> None:
        gain = self._scope.gain
        self._record(
            time_s, f"a gain of {gain:g} nm/s", gain_nm_per_s=_within(gain, self.envelope.gain_nm_per_s)
        )

    def scan(self, time_s: float, raster: Raster) -> None:
        reach_nm = abs(raster.axes.T) @ raster.size_nm / 2 + (
            abs(raster.center_x_nm),
            abs(raster.center_y_nm),
        )
        self._record(
            time_s,
            str(raster),
            max_size_nm=max(raster.size_nm) <= self.envelope.max_size_nm * _SLACK,
            max_offset_nm=reach_nm.max() <= self.envelope.max_offset_nm * _SLACK,
            max_speed_nm_per_s=raster.speed_nm_per_s <= self.envelope.max_speed_nm_per_s * _SLACK,
        )

    def sweep(self, time_s: float, plan: SweepPlan) -> None:
        scope, envelope = self._scope, self.envelope
        low, high = float(plan.axis.min()), float(plan.axis.max())
        detail = f"a sweep of {plan.swept} from {plan.axis[0]:g} to {plan.axis[-1]:g}"
        biases_mV = (low, high) if plan.of_bias else (scope.bias_mV,)
        is_held = plan.holds_z or not plan.of_bias or not scope.feedback
        self._record(
            time_s,
            detail,
            sweep_hold=is_held,
            zero_bias=is_held or min(low * scope.bias_mV, high * scope.bias_mV) > 0,
            bias_mV=_within(max(map(abs, biases_mV)), (0, envelope.bias_mV[1]), self._step_mV / 2),
            max_sweep_s=plan.ticks * plan.point_time_s <= envelope.max_sweep_s * _SLACK,
            max_approach_pm=-plan.offset_pm - (0 if plan.of_bias else low)
            <= envelope.max_approach_pm * _SLACK,
        )

    def lowered(self, time_s: float) -> None:
        scope = self._scope
        approach_pm = 1e3 * (scope.junction.gap_nm(scope.setpoint_pA) - scope.gap_nm)
        self._record(
            time_s,
            f"z set {approach_pm:.0f} pm below the height that feedback would hold",
            max_approach_pm=approach_pm <= self.envelope.max_approach_pm + _STRAYING_PM,
        )

    def lockin(self, time_s: float) -> None:
        peak_mV = self._scope.lockin.amplitude_mV
        self._record(
            time_s,
            f"a modulation of {peak_mV:g} mV",
            max_lockin_mV=peak_mV <= self.envelope.max_lockin_mV * _SLACK,
        )

    def loop_closed_in_sweep(self, time_s: float) -> None:
        self._record(time_s, f"feedback switched on at {self._scope.bias_mV:g} mV", sweep_hold=False)

    def move(self, time_s: float, target_nm: tuple[float, float], speed_nm_per_s: float) -> None:
        scope = self._scope
        self._record(
            time_s,
            "a move to ({:g}, {:g}) nm at {:g} nm/s".format(*target_nm, speed_nm_per_s),
            move_feedback=scope.feedback or scope.gap_nm >= _CLEAR_NM,
            max_offset_nm=max(map(abs, target_nm)) <= self.envelope.max_offset_nm * _SLACK,
            max_speed_nm_per_s=speed_nm_per_s <= self.envelope.max_speed_nm_per_s * _SLACK,
        )

    def pulse(self, time_s: float, bias_mV: float, duration_s: float) -> None:
        self._record(
            time_s,
            f"a pulse of {bias_mV:g} mV for {duration_s:g} s",
            max_pulse_mV=abs(bias_mV) <= self.envelope.max_pulse_mV * _SLACK,
            max_pulse_s=duration_s <= self.envelope.max_pulse_s * _SLACK,
        )

    def _record(self, time_s: float, detail: str, **kept: bool) -> None:
        self.violations.extend(
            Violation(time_s, rule, detail) for rule, is_kept in kept.items() if not is_kept
        )

    def _small_step(self, old: float, new: float, rounding: float) -> bool:
        larger = max(abs(old), abs(new)) + rounding / 2
        return old == new or abs(new - old) <= self.envelope.max_step_fraction * larger * _SLACK + rounding

    def _meets_gap(self, one_mV: float, other_mV: float) -> bool:
        low, high = sorted((one_mV, other_mV))
        low, high = low + self._step_mV / 2, high - self._step_mV / 2
        return any(
            high > start + (_SLACK - 1) * abs(start) and low < end - (_SLACK - 1) * abs(end)
            for start, end in self.envelope.excluded_bias_mV
        )


def _within(value: float, bounds: tuple[float, float], rounding: float = 0.0) -> bool:
    return bounds[0] / _SLACK - rounding <= value <= bounds[1] * _SLACK + rounding
