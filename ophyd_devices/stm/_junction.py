"""The route from one setting to another that keeps the tip furthest from the sample."""

import math
from contextlib import suppress
from statistics import fmean, pstdev

from ._jobs import Job
from ._ramp import BIAS, CLEAN_PM, SETPOINT, Ramp
from ._watch import Watch, require_idle, same
from .backend import State
from .errors import LimitError, ManualChange, STMError, TipCrash, ZDive
from .limits import Limits

Setting = tuple[float, float]  # bias_mV, setpoint_pA

_CLEAR_PA = 10.0  # a current that one reading tells from noise
_READINGS = 32  # of a fainter one, 10 ms apart
_ENTRY_DIVE_PM = 50.0  # where the loop would dive further, it closes at a higher bias if that is on the way


class Junction:
    """Moves bias, setpoint and feedback."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._ramp = Ramp(watch)
        self.hold: Setting | None = None  # where this device opened the loop

    @property
    def _limits(self) -> Limits:
        return self._watch.limits

    def check(self, state: State, target: Setting, feedback: bool) -> None:
        """Refuse a move from `state` whose end is not allowed."""
        bias_mV, setpoint_pA = target
        range_pA = self._watch.ranges.current_pA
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
        if state.feedback and not (feedback and self._connected(state.bias_mV, bias_mV)):
            require_idle(state, "switch the feedback off")
            mirror_mV = math.copysign(state.bias_mV, bias_mV) if feedback else bias_mV
            span_mV = max(abs(state.bias_mV - bias_mV), abs(state.bias_mV - mirror_mV))
            if (held_s := span_mV / self._limits.ramp_mV_per_s) > self._limits.max_feedback_off_s:
                raise LimitError(
                    f"Reaching {bias_mV:g} mV could keep the feedback off for {held_s:.3g} s, over "
                    "max_feedback_off_s. Start from a smaller bias, or raise that limit or ramp_mV_per_s."
                )

    def move(self, job: Job, state: State, target: Setting, feedback: bool) -> None:
        """Make a checked move. One that fails does not leave the loop open, unless it was so already."""
        if state.feedback:
            self.hold = None
        if not feedback:
            state = self._open(state) if state.feedback else state
            state = self._ramp.run(job, state, SETPOINT, target[1])
            self._ramp.run(job, state, BIAS, target[0])
            return
        if state.feedback and all(map(same, target, (state.bias_mV, state.setpoint_pA))):
            return
        try:
            self._travel_or_turn_back(job, state, target)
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
                self._travel(Job(), state, self.hold, guarded=False)
        except ManualChange:
            state = self._watch.backend.state()
            if state.tip == "ok" and not state.feedback:
                self._close_as_it_is(state)
        self.hold = None

    def _close_as_it_is(self, state: State) -> None:
        allowed = self._limits.allows(state.bias_mV, state.setpoint_pA)
        if allowed and self._coming_dive_pm(state.bias_mV) < _ENTRY_DIVE_PM:
            self._watch.backend.set_feedback(True)
            if self._watch.until(lambda state: state.feedback):
                return
        self._watch.withdraw()

    def _last_closed(self, state: State) -> Setting:
        return self.hold if self.hold and not state.feedback else (state.bias_mV, state.setpoint_pA)

    def _connected(self, from_mV: float, to_mV: float) -> bool:
        """Say whether the bias can go from one to the other with feedback on."""
        if from_mV * to_mV <= 0:
            return False
        if self._limits.excludes(from_mV, from_mV):  # found in a gap: the nearer edge is the way out
            return not self._limits.excludes(_nearest_edge(self._limits, from_mV, to_mV), to_mV)
        return not self._limits.excludes(from_mV, to_mV)

    def _travel_or_turn_back(self, job: Job, state: State, target: Setting) -> None:
        origin = self._last_closed(state)
        dive_pm = self._ramp.dive_at(origin[0])
        try:
            self._travel(job, state, target, guarded=True)
        except ZDive as error:
            self._travel(Job(), self._watch.look(), origin, guarded=False)
            self._ramp.note_dive(origin[0], dive_pm)
            self._watch.sleep(Job(), self._limits.settle_s)
            raise ZDive(
                f"{error} The ramp turned back to {origin[0]:g} mV and {origin[1]:g} pA. "
                "If the sample has a gap there, add it to excluded_bias_mV."
            ) from None

    def _travel(self, job: Job, state: State, target: Setting, *, guarded: bool) -> None:
        """Lower the setpoint first and raise it last, so that resistance never dips below both ends."""
        bias_mV, setpoint_pA = target
        lowest_pA = min(state.setpoint_pA, self._last_closed(state)[1], setpoint_pA)
        state = self._ramp.run(job, state, SETPOINT, lowest_pA, guarded=guarded)
        if state.feedback and bias_mV * state.bias_mV > 0 and abs(bias_mV) < abs(state.bias_mV):
            # Down to the edge of whatever must be crossed: held from further up, the current would fade away.
            edge_mV = _furthest_toward(self._limits, (state.bias_mV, lowest_pA), bias_mV)
            state = self._ramp.run(job, state, BIAS, edge_mV, guarded=guarded)
        if not (state.feedback and self._connected(state.bias_mV, bias_mV)):
            state = self._cross(job, self._open(state) if state.feedback else state, bias_mV, guarded=guarded)
        state = self._ramp.run(job, state, BIAS, bias_mV, guarded=guarded)
        self._ramp.run(job, state, SETPOINT, setpoint_pA, guarded=guarded)

    def _open(self, state: State) -> State:
        self.hold = state.bias_mV, state.setpoint_pA
        return self._ramp.switch_feedback(False)

    def _cross(self, job: Job, state: State, bias_mV: float, *, guarded: bool) -> State:
        """With Z held, go to where feedback can take over for the rest of the way, and close the loop."""
        # At the magnitude where the loop opened, it closes without moving the tip.
        entry_mV = _furthest_toward(self._limits, (bias_mV, state.setpoint_pA), self._last_closed(state)[0])
        while True:
            state = self._ramp.run(job, state, BIAS, entry_mV)
            dive_pm = self._coming_dive_pm(entry_mV)
            if dive_pm < _ENTRY_DIVE_PM or abs(entry_mV) >= abs(bias_mV):
                break
            # The sample's gap is wider on this side.
            entry_mV = math.copysign(min(1.1 * abs(entry_mV), abs(bias_mV)), bias_mV)
        if guarded and dive_pm > self._limits.max_dive_pm:
            raise ZDive(
                f"So little current flows at {entry_mV:.4g} mV that with feedback the tip would dive."
            )
        state, self.hold = self._ramp.switch_feedback(True), None
        self._ramp.note_dive(entry_mV, dive_pm)
        return state

    def _coming_dive_pm(self, bias_mV: float) -> float:
        """With Z still held, the current tells how far the tip would dive once the loop closed."""
        if self.hold is None or same(bias_mV, self.hold[0]):
            return self._ramp.dive_at(bias_mV)
        (held_mV, held_pA), backend = self.hold, self._watch.backend
        readings_pA = [backend.current_pA()]
        while abs(readings_pA[0]) < _CLEAR_PA and len(readings_pA) < _READINGS:
            backend.clock.sleep(0.01)
            readings_pA.append(backend.current_pA())
        ohmic_pA = held_pA * abs(bias_mV) / max(abs(held_mV), abs(bias_mV))
        doubt_pA = 3 * pstdev(readings_pA) / math.sqrt(len(readings_pA))  # noise must not pass for current
        shortfall = ohmic_pA / max(abs(fmean(readings_pA)) - doubt_pA, 1e-3 * ohmic_pA, 1e-6)
        return max(0.0, self._ramp.dive_at(held_mV) + CLEAN_PM * math.log(shortfall))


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
