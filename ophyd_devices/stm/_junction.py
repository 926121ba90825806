"""Ramps of bias and setpoint, in the order that keeps the tip furthest from the sample."""

import math
from contextlib import suppress
from dataclasses import dataclass

from ._jobs import Job
from ._watch import Watch, require_idle, same
from .backend import State
from .errors import LimitError, ManualChange, STMError, TipCrash, ZDive
from .limits import Limits

Setting = tuple[float, float]  # bias_mV, setpoint_pA

_CLEAN_PM = 46.0  # Z per e-fold of current at a barrier of 4.5 eV: 1 / (2 kappa)
_EXPLAINED_PM = 98.0  # the same at 1 eV; it also covers a clean current that goes as bias squared
_AIM_PM = 15.0  # steps of bias shrink until Z falls by no more than this in one
_FIRST_STEP = 0.02  # share of the bias: a ramp may begin just above a gap
_LEAST_STEP = 0.004
_LEAST_DWELL_S = 0.01  # many times the lag of a feedback loop
_MAX_RETREATS = 8
_CURRENT_READINGS = 8  # 50 ms apart: noise or a hopping atom can spoil a few


@dataclass(frozen=True)
class _Hold:
    """Where and when this device opened the feedback loop."""

    setting: Setting
    time_s: float


class Junction:
    """Moves bias, setpoint and feedback."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self.hold: _Hold | None = None

    @property
    def _limits(self) -> Limits:
        return self._watch.limits

    def check(self, state: State, target: Setting, feedback: bool) -> None:
        """Refuse a move from `state` whose end is not allowed."""
        bias_mV, setpoint_pA = target
        range_pA = self._watch.ranges.current_pA
        if state.feedback and not (feedback and self._connected(state.bias_mV, bias_mV)):
            require_idle(state, "switch the feedback off")
        if feedback:
            if state.tip == "withdrawn":
                raise TipCrash("The tip is withdrawn, and stays so. Approach again from the controller.")
            self._limits.check(*target)
            if setpoint_pA >= range_pA:
                raise LimitError(
                    f"The preamplifier saturates at {range_pA:g} pA, so feedback would crash the tip in "
                    f"search of {setpoint_pA:g} pA. Lower the setpoint or change the preamplifier's gain."
                )
        elif state.tip == "ok" and (state.feedback or self.hold):
            held_mV, held_pA = self._last_closed(state)
            if abs(bias_mV) * held_pA > range_pA * abs(held_mV):
                raise LimitError(
                    f"With Z held as at {held_mV:g} mV and {held_pA:g} pA, {bias_mV:g} mV would draw more "
                    f"than the preamplifier's {range_pA:g} pA. Open the loop at a higher resistance."
                )

    def move(self, job: Job, state: State, target: Setting, feedback: bool) -> None:
        """Make a checked move. One that fails does not leave the loop open, unless it was so already."""
        if state.feedback:
            self.hold = None
        if not feedback:
            state = self._open(state) if state.feedback else state
            state = self._ramp(job, state, "setpoint_pA", target[1])
            self._ramp(job, state, "bias_mV", target[0])
            return
        if state.feedback and all(map(same, target, (state.bias_mV, state.setpoint_pA))):
            return
        origin = self._last_closed(state)
        try:
            self._travel(job, state, target, guarded=True)
        except ZDive as error:
            self._travel(Job(), self._watch.look(), origin, guarded=False)
            self._watch.sleep(Job(), self._limits.settle_s)
            raise ZDive(
                f"{error} The ramp turned back to {origin[0]:g} mV and {origin[1]:g} pA. "
                "If the sample has a gap there, add it to excluded_bias_mV."
            ) from None
        except STMError:
            if state.feedback:
                with suppress(STMError):  # the hold stays on record, for `secure` to retry and report
                    self.release()
            raise
        self._watch.sleep(job, self._limits.settle_s)
        self._watch.look()

    def release(self) -> None:
        """Close the loop if this device opened it: where it was opened, or else lift the tip."""
        if self.hold is None:
            return
        try:
            state = self._watch.look()
            if state.tip == "ok" and not state.feedback:
                self._travel(Job(), state, self.hold.setting, guarded=False)
        except ManualChange:
            state = self._watch.backend.state()
            if state.tip == "ok" and not state.feedback:
                self._close_as_it_is(state)
        self.hold = None

    def _close_as_it_is(self, state: State) -> None:
        if self._limits.allows(state.bias_mV, state.setpoint_pA):
            self._watch.backend.set_feedback(True)
            if self._watch.until(lambda state: state.feedback):
                return
        self._watch.withdraw()

    def _last_closed(self, state: State) -> Setting:
        return self.hold.setting if self.hold and not state.feedback else (state.bias_mV, state.setpoint_pA)

    def _connected(self, from_mV: float, to_mV: float) -> bool:
        """Say whether the bias can go from one to the other with feedback on."""
        if from_mV * to_mV <= 0:
            return False
        if self._limits.excludes(from_mV, from_mV):  # found in a gap: the nearer edge is the way out
            return not self._limits.excludes(_nearest_edge(self._limits, from_mV, to_mV), to_mV)
        return not self._limits.excludes(from_mV, to_mV)

    def _travel(self, job: Job, state: State, target: Setting, *, guarded: bool) -> None:
        """Lower the setpoint first and raise it last, so that resistance never dips below both ends."""
        bias_mV, setpoint_pA = target
        closed_mV, closed_pA = self._last_closed(state)
        lowest_pA = min(state.setpoint_pA, closed_pA, setpoint_pA)
        state = self._ramp(job, state, "setpoint_pA", lowest_pA, guarded=guarded)
        if not (state.feedback and self._connected(state.bias_mV, bias_mV)):
            state = self._open(state) if state.feedback else state
            # At the magnitude where the loop opened, it closes without moving the tip.
            entry_mV = math.copysign(closed_mV, bias_mV)
            if not (self._limits.allows(entry_mV, lowest_pA) and self._connected(entry_mV, bias_mV)):
                entry_mV = bias_mV
            state = self._ramp(job, state, "bias_mV", entry_mV)
            if guarded:
                self._check_current(entry_mV)
            state = self._watch.write("feedback", False, True, self._switch_s)
            self.hold = None
        state = self._ramp(job, state, "bias_mV", bias_mV, guarded=guarded)
        self._ramp(job, state, "setpoint_pA", setpoint_pA, guarded=guarded)

    @property
    def _switch_s(self) -> float:
        return max(self._limits.max_step_mV / self._limits.ramp_mV_per_s, _LEAST_DWELL_S)

    def _open(self, state: State) -> State:
        self.hold = _Hold((state.bias_mV, state.setpoint_pA), self._watch.backend.clock.now_s())
        return self._watch.write("feedback", True, False, self._switch_s)

    def _check_current(self, bias_mV: float) -> None:
        """With Z still held, the current tells how far the tip would dive once the loop closed."""
        if self.hold is None:
            return
        held_mV, held_pA = self.hold.setting
        ohmic_pA = held_pA * min(1.0, abs(bias_mV / held_mV)) if held_mV else 0.0
        least_pA = ohmic_pA * math.exp(-self._limits.max_dive_pm / _CLEAN_PM)
        for _ in range(_CURRENT_READINGS):
            if (current_pA := abs(self._watch.backend.current_pA())) >= least_pA:
                return
            self._watch.backend.clock.sleep(0.05)
        raise ZDive(
            f"Only {current_pA:.2g} pA flow at {bias_mV:g} mV, where {ohmic_pA:.3g} pA should: "
            "with feedback on, the tip would dive."
        )

    def _ramp(self, job: Job, state: State, name: str, target: float, *, guarded: bool = False) -> State:
        """Step bias or setpoint to `target`. A guarded ramp raises `ZDive` if Z falls without cause."""
        limits, is_bias = self._limits, name == "bias_mV"
        rate, unit = (limits.ramp_mV_per_s, "mV") if is_bias else (limits.ramp_pA_per_s, "pA")
        guarded = guarded and state.feedback
        start = value = quiet = getattr(state, name)
        feeling = guarded and is_bias and abs(target) < abs(start)
        share = min(_FIRST_STEP, limits.max_step_fraction) if feeling else limits.max_step_fraction
        dive_pm, retreats = 0.0, 0
        while not math.isclose(value, target, rel_tol=1e-6):
            job.check()
            largest = self._largest_step(name, value, share, state.feedback)
            if state.feedback and abs(target) < abs(value):
                largest /= 1 + share  # the share is of the smaller end
            new = min(max(target, value - largest), value + largest)
            # Long enough for this step and for the next, however the rate is measured.
            step = max(
                abs(new - value), self._largest_step(name, new, limits.max_step_fraction, state.feedback)
            )
            before_pm = state.z_pm
            state = self._watch.write(name, value, new, max(step / rate, _LEAST_DWELL_S))
            job.report(start, new, target, unit)
            if guarded:
                fall_pm = before_pm - state.z_pm
                # A running sum that never goes negative: an easy stretch earns no credit for a steep one.
                dive_pm = max(0.0, dive_pm + fall_pm - _explained_pm(name, value, new))
                if dive_pm == 0:
                    quiet = new
                elif dive_pm > limits.max_dive_pm:
                    state = self._turn_back(state, name, quiet)
                    new, dive_pm, retreats = quiet, 0.0, retreats + 1
                    if retreats > _MAX_RETREATS:
                        raise ZDive(f"Z keeps falling by over {limits.max_dive_pm:g} pm as {name} changes.")
                if feeling:
                    share *= _AIM_PM / max(fall_pm, _AIM_PM / 2)
                    share = min(max(share, _LEAST_STEP), limits.max_step_fraction)
            value = new
        return state

    def _largest_step(self, name: str, value: float, share: float, feedback: bool) -> float:
        if name == "setpoint_pA":
            return share * max(value, 0.1)
        largest_mV = self._limits.max_step_mV
        return min(largest_mV, share * max(abs(value), 0.1)) if feedback else largest_mV

    def _turn_back(self, state: State, name: str, quiet: float) -> State:
        """Retreat, and raise if Z follows: a change of the tip moves Z too, but does not come back."""
        value, low_pm = getattr(state, name), state.z_pm
        state = self._ramp(Job(), state, name, quiet)
        dive_pm = state.z_pm - low_pm - _explained_pm(name, quiet, value)
        if dive_pm > self._limits.max_dive_pm / 2:
            where = f"{value:.4g} {name.rpartition('_')[2]}"
            raise ZDive(f"At {where}, Z had fallen {dive_pm:.0f} pm further than the change explains.")
        return state


def _explained_pm(name: str, old: float, new: float) -> float:
    """The most that Z should fall when bias or setpoint goes from `old` to `new`."""
    ratio = abs(old / new) if name == "bias_mV" else new / max(old, 0.1)
    return _EXPLAINED_PM * math.log(max(ratio, 1.0))


def _nearest_edge(limits: Limits, from_mV: float, to_mV: float) -> float:
    ranges = (ends for ends in limits.excluded_bias_mV if ends[0] < from_mV < ends[1])
    return next(ranges)[to_mV > from_mV]
