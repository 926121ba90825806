"""The route from one setting to another that keeps the tip furthest from the sample."""

import math
from contextlib import suppress

from ._dive import Dive, Setting
from ._hold import Ammeter, Hold
from ._jobs import Job
from ._ramp import Ramp, is_close, setting_of
from ._supervisor import BIAS, FEEDBACK, SETPOINT, Supervisor, require_idle
from .backend import State
from .errors import LimitError, ManualChange, STMError, TipCrash, ZDive
from .limits import Limits

_ENTRY_DIVE_PM = 50.0  # where the loop would dive further, it closes at a higher bias if that is on the way


class Junction:
    """Moves bias, setpoint and feedback."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._ammeter = Ammeter(supervisor)
        self.ramp = Ramp(supervisor)
        self.hold: Hold | None = None  # while this device has the loop open

    @property
    def _limits(self) -> Limits:
        return self._supervisor.limits

    def check(self, state: State, target: Setting, feedback: bool) -> None:
        """Refuse a move from `state` whose end is not allowed."""
        bias_mV = target[0]
        ranges = self._supervisor.ranges
        range_pA = ranges.current_pA
        for name, value, (low, high) in zip(
            (BIAS, SETPOINT), target, (ranges.bias_mV, ranges.setpoint_pA), strict=True
        ):
            if not (low <= value <= high or is_close(value, getattr(state, name))):
                raise LimitError(
                    f"The controller takes {name} from {low:g} to {high:g}, not {value:g}. Choose one inside."
                )
        if feedback:
            if state.tip == "withdrawn":
                raise TipCrash("The tip is withdrawn, and stays so. Approach again from the controller.")
            if ranges.why_one_polarity and bias_mV * self._last_closed(state)[0] < 0:
                raise LimitError(ranges.why_one_polarity)
            self.check_closed(target)
        elif state.tip == "ok" and (state.feedback or self.hold):
            held_mV, held_pA = self._last_closed(state)
            if abs(bias_mV) * held_pA > range_pA * abs(held_mV):
                raise LimitError(
                    f"With Z held as at {held_mV:g} mV and {held_pA:g} pA, {bias_mV:g} mV would draw more "
                    f"than the preamplifier's {range_pA:g} pA. Open the loop at a higher resistance."
                )
        if state.feedback and not (feedback and self._connected(state.bias_mV, bias_mV)):
            require_idle(state, "switch the feedback off")
            mirror_mV = math.copysign(state.bias_mV, bias_mV) if feedback else bias_mV
            span_mV = max(abs(state.bias_mV - bias_mV), abs(state.bias_mV - mirror_mV))
            if (held_s := span_mV / self._limits.ramp_mV_per_s) > self._limits.max_feedback_off_s:
                raise LimitError(
                    f"Reaching {bias_mV:g} mV could keep the feedback off for {held_s:.3g} s, over "
                    "max_feedback_off_s. Start from a smaller bias, or raise that limit or ramp_mV_per_s."
                )

    def check_closed(self, setting: Setting) -> None:
        """Refuse a setting at which the feedback may not be on."""
        self._limits.check(*setting)
        if setting[1] >= (range_pA := self._supervisor.ranges.current_pA):
            raise LimitError(
                f"The preamplifier saturates at {range_pA:g} pA, so feedback would crash the tip in "
                f"search of {setting[1]:g} pA. Lower the setpoint or change the preamplifier's gain."
            )

    def move(self, job: Job, state: State, target: Setting, feedback: bool) -> None:
        """Make a checked move. One that fails does not leave the loop open, unless it was so already."""
        self.ramp.begin_move()
        if state.feedback:
            self.hold = None
        if not feedback:
            state = self._open(state, requested=True) if state.feedback else state
            state = self.ramp.run(job, state, SETPOINT, target[1])
            self.ramp.run(job, state, BIAS, target[0])
            return
        if state.feedback and all(map(is_close, target, setting_of(state))):
            return
        try:
            self._travel_or_turn_back(job, state, target)
        except STMError:
            if state.feedback:
                with suppress(STMError):  # the hold stays on record, for `secure` to retry and report
                    self.close_loop()
            raise
        self._supervisor.sleep(job, self._limits.settle_s)
        self._supervisor.check()

    def open_briefly(self, state: State) -> None:
        """Hold Z for part of a job, which calls `close_loop` before it ends."""
        self.ramp.begin_move()
        self._open(state)

    def close_loop(self) -> None:
        """Close the loop if this device opened it: where it was opened, or else lift the tip."""
        if self.hold is None:
            return
        try:
            state = self._supervisor.check()
            if state.tip == "ok" and not state.feedback:
                self._travel(Job(), state, self.hold.setting, guarded=False)
        except ManualChange:
            state = self._supervisor.backend.state()
            if state.tip == "ok" and not state.feedback:
                self._close_at_their_setting(state)
        self.hold = None

    def _close_at_their_setting(self, state: State) -> None:
        supervisor = self._supervisor
        if self._limits.allows(*setting_of(state)) and self._coming_dive_pm(state) < _ENTRY_DIVE_PM:
            supervisor.allow({FEEDBACK: True})
            supervisor.backend.set_feedback(True)
            if supervisor.until(lambda: supervisor.backend.state().feedback):
                return
        supervisor.withdraw()

    def _last_closed(self, state: State) -> Setting:
        return self.hold.setting if self.hold and not state.feedback else setting_of(state)

    def _connected(self, from_mV: float, to_mV: float) -> bool:
        """Say whether the bias can go from one to the other with feedback on."""
        if from_mV * to_mV <= 0:
            return False
        if self._limits.excludes(from_mV, from_mV):  # found in a gap: the nearer edge is the way out
            return not self._limits.excludes(_nearest_edge(self._limits, from_mV, to_mV), to_mV)
        return not self._limits.excludes(from_mV, to_mV)

    def _travel_or_turn_back(self, job: Job, state: State, target: Setting) -> None:
        origin = self._last_closed(state)
        dive = self.ramp.dive_at(origin[0])
        may_meet_gap = target[0] * state.bias_mV < state.bias_mV**2
        if state.feedback and may_meet_gap and self.ramp.surveyor.latest is None:
            # The first such ramp has to know how late Z is read. The resistance stays above the target's.
            self.ramp.survey(state, most_pA=target[1] * abs(state.bias_mV / target[0]))
            state = self._supervisor.check()
        try:
            self._travel(job, state, target, guarded=True)
        except ZDive as error:
            self._travel(Job(), self._supervisor.check(), origin, guarded=False)
            self.ramp.note_dive(origin[0], dive)
            self._supervisor.sleep(Job(), self._limits.settle_s)
            raise ZDive(
                f"{error} The ramp turned back to {origin[0]:g} mV and {origin[1]:g} pA. "
                "If the sample has a gap there, add it to excluded_bias_mV."
            ) from None

    def _travel(self, job: Job, state: State, target: Setting, *, guarded: bool) -> None:
        """Lower the setpoint first and raise it last, so that resistance never dips below both ends."""
        bias_mV, setpoint_pA = target
        lowest_pA = min(state.setpoint_pA, self._last_closed(state)[1], setpoint_pA)
        state = self.ramp.run(job, state, SETPOINT, lowest_pA, guarded=guarded)
        if state.feedback and bias_mV * state.bias_mV > 0 and abs(bias_mV) < abs(state.bias_mV):
            # Down to the edge of whatever must be crossed: held from further up, the current would fade away.
            edge_mV = _furthest_toward(self._limits, (state.bias_mV, lowest_pA), bias_mV)
            state = self.ramp.run(job, state, BIAS, edge_mV, guarded=guarded)
        if not (state.feedback and self._connected(state.bias_mV, bias_mV)):
            state = self._cross(job, self._open(state) if state.feedback else state, bias_mV, guarded=guarded)
        state = self.ramp.run(job, state, BIAS, bias_mV, guarded=guarded)
        self.ramp.run(job, state, SETPOINT, setpoint_pA, guarded=guarded)

    def _open(self, state: State, *, requested: bool = False) -> State:
        if self._supervisor.creeping_since_s is not None:
            raise STMError("Z still creeps after the lift, so it cannot be held. Try again.")
        depth_pm, now_s = self.ramp.measured_depth_pm(state), self._supervisor.backend.clock.now_s()
        self.hold = Hold(setting_of(state), depth_pm, now_s, requested=requested)
        state = self.ramp.with_present_z(self.ramp.switch_feedback(False))
        self.hold.first = self._ammeter.measure(state.setpoint_pA)  # the controller may have lifted the tip
        return state

    def _cross(self, job: Job, state: State, bias_mV: float, *, guarded: bool) -> State:
        """With Z held, go to where feedback can take over for the rest of the way, and close the loop."""
        # At the magnitude where the loop opened, it closes without moving the tip.
        entry_mV = _furthest_toward(self._limits, (bias_mV, state.setpoint_pA), self._last_closed(state)[0])
        state = self.ramp.run(job, state, BIAS, entry_mV)
        while abs(entry_mV) < abs(bias_mV) and self._gap_is_wider(entry_mV):
            entry_mV = math.copysign(min(1.1 * abs(entry_mV), abs(bias_mV)), bias_mV)
            state = self.ramp.run(job, state, BIAS, entry_mV)
        dive_pm = self._coming_dive_pm(state, job)
        if math.isinf(dive_pm):
            if guarded and not self._limits.excluded_bias_mV:
                raise STMError(
                    "The controller lifts the tip so far when feedback goes off that no current flows, so a "
                    f"gap at {entry_mV:.4g} mV cannot be ruled out. Set its tip lift to 0, or give the "
                    "sample's gap as excluded_bias_mV: (-10, 10) for a metal."
                )
            dive_pm = 0.0
        if guarded and dive_pm > self._limits.max_dive_pm:
            raise ZDive(
                f"So little current flows at {entry_mV:.4g} mV that with feedback the tip would dive."
            )
        state, self.hold = self.ramp.switch_feedback(True), None
        self.ramp.note_dive(entry_mV, Dive(dive_pm))
        return self.ramp.with_present_z(state)  # a late read-back still shows the held tip

    def _gap_is_wider(self, bias_mV: float) -> bool:
        """Say, from one quick reading, whether the loop had better close at a higher bias."""
        hold = self.hold
        if hold is None or not hold.reference_pA or self._supervisor.same(BIAS, bias_mV, hold.setting[0]):
            return False
        return hold.depth_pm + hold.dive_pm(bias_mV, self._ammeter.read_once()) >= _ENTRY_DIVE_PM

    def _coming_dive_pm(self, state: State, job: Job | None = None) -> float:
        """Return how far the tip would dive if the loop closed here; infinite if that cannot be told.

        In a `job` that changes polarity, the bias goes to zero again to tell a faint current from an offset.
        """
        hold, bias_mV = self.hold, state.bias_mV
        if hold is None:
            return self.ramp.dive_at(bias_mV).depth_pm
        if self._supervisor.same(BIAS, bias_mV, hold.setting[0]):
            return hold.depth_pm
        current = self._ammeter.measure()
        if job and hold.zero is None and current.is_faint and bias_mV * hold.setting[0] < 0:
            state = self.ramp.run(job, state, BIAS, 0.0)
            hold.zero = self._ammeter.measure()
            self.ramp.run(job, state, BIAS, bias_mV)
        return max(0.0, hold.depth_pm + hold.dive_pm(bias_mV, current))


def _furthest_toward(limits: Limits, setting: Setting, size_mV: float) -> float:
    """Return the bias nearest in magnitude to `size_mV` from which feedback can ramp to `setting`."""
    bias_mV, setpoint_pA = setting
    sign = math.copysign(1, bias_mV)
    low = max(limits.bias_mV[0], limits.min_resistance_MOhm * setpoint_pA / 1e3)
    high = limits.bias_mV[1]
    for ends in limits.excluded_bias_mV:
        start, end = sorted(sign * each for each in ends)
        if (start + end) / 2 < abs(bias_mV):
            low = max(low, end)
        else:
            high = min(high, start)
    return sign * min(max(abs(size_mV), min(low, abs(bias_mV))), max(high, abs(bias_mV)))


def _nearest_edge(limits: Limits, from_mV: float, to_mV: float) -> float:
    ranges = (ends for ends in limits.excluded_bias_mV if ends[0] < from_mV < ends[1])
    return next(ranges)[to_mV > from_mV]
