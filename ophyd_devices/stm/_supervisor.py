"""Reads and writes the controller, and detects crashes and manual changes."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

from ._jobs import Job
from ._readback import POLL_S, Readback, same
from .backend import Backend, Ranges, State
from .errors import ManualChange, STMError, TipCrash, WriteRefused
from .limits import Limits

logger = logging.getLogger(__package__)

BIAS, SETPOINT, FEEDBACK = JUNCTION_FIELDS = ("bias_mV", "setpoint_pA", "feedback")

# In mV or pA. Over +/-10 V or +/-10 nA, a converter of 16 bits steps by 0.305, and one of 12 bits by 4.9.
USUAL_ROUNDING = 0.5
_COARSEST_ROUNDING = 2.5

READBACK_S = 3.0  # for a write to show, feedback to switch or a scan to stop
_SLICE_S = 0.1  # of wall-clock time: how soon a wait notices a request to stop
_OWNS_JUNCTION = ("withdrawn", *JUNCTION_FIELDS, "scanning")  # changed by hand, these leave it to its user


def junction_values(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in JUNCTION_FIELDS}


def tip_trouble(state: State, ranges: Ranges, limits: Limits, *, lifted: bool = False) -> str:
    """Say why the tip must be withdrawn, or return an empty string. A `lifted` one may be near the top."""
    if state.tip == "crashed":
        return "The tip has crashed or tripped the controller's protection"
    margin_pm = limits.z_margin * (ranges.z_high_pm - ranges.z_low_pm)
    room_pm = min(state.z_pm - ranges.z_low_pm, math.inf if lifted else ranges.z_high_pm - state.z_pm)
    if state.tip == "ok" and room_pm < margin_pm < math.inf:
        return f"Z, at {state.z_pm / 1e3:.1f} nm, is within {limits.z_margin:.0%} of the end of its range"
    return ""


def require_idle(state: State, action: str) -> None:
    if state.scanning:
        raise STMError(f"Cannot {action}: someone else is scanning. Stop that scan, or wait for its end.")


class Supervisor:
    """Remembers what the instrument should read, and raises when it does not."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.backend = backend
        self.limits = limits
        self.staged = False
        self.scanning = False  # a scan that this device started may be running
        self.sweeping: State | None = None  # what a sweep began from, until it is known to be back there
        self.withdrawn_in_sweep = False  # and to stay so, even if the sweep's end switches feedback on
        self.lifted: State | None = None  # as this device left the tip, until it is brought back
        self.creeping_since_s: float | None = None  # when it came back, until Z has settled
        self.changed_by_hand: dict[str, str] = {}  # a sentence for each field, until the next run
        self.trouble = ""  # why the tip has to be withdrawn, until it has been
        self.delay_s = 0.0  # the longest that a write has taken to show; 0 if they show at once
        self.sweep_delay_s = 0.0  # the same for the bias after a sweep
        self.readbacks: defaultdict[str, Readback] = defaultdict(
            Readback, {name: Readback(USUAL_ROUNDING) for name in (BIAS, SETPOINT)}
        )
        self._moving = ""  # the field whose last write has not shown yet
        self._acknowledged = False  # that write
        self._just_read = False

    @cached_property
    def ranges(self) -> Ranges:
        return self.backend.ranges()

    @property
    def junction_changed_by_hand(self) -> bool:
        return not self.changed_by_hand.keys().isdisjoint(_OWNS_JUNCTION)

    def forget(self) -> None:
        """Accept the instrument as it is next found."""
        for name, readback in self.readbacks.items():
            readback.release()
            if name != self._moving:
                readback.pending.clear()
        self.changed_by_hand.clear()
        vars(self).pop("ranges", None)

    def same(self, name: str, first: float, second: float) -> bool:
        """Say whether the controller could round two values of a field to the same one."""
        return same(first, second, self.readbacks[name].tolerance)

    def read(self) -> State:
        """Read the junction without judging it. Safe from any thread."""
        return self._on_limits(self.backend.state())

    def check(self) -> State:
        """Read the junction. Withdraw a tip in trouble, and raise if someone else has changed it.

        Bias and setpoint are returned as they were written, without the converter's rounding.
        """
        if self.sweeping:
            raise STMError(
                "A sweep may still be running, since it could not be stopped. Check the controller."
            )
        self._await_last_write()
        state = self._check()
        for name in _OWNS_JUNCTION:
            self.readbacks[name].pending.clear()  # one whose reply was lost has landed by now, or never will
        return state

    def check_during_sweep(self) -> None:
        """Like `check`, while bias and feedback are the controller's to move."""
        state = self._read_tip()
        self.withdrawn_in_sweep |= state.tip == "withdrawn"
        self.compare({"withdrawn": state.tip == "withdrawn", SETPOINT: state.setpoint_pA})
        if self.junction_changed_by_hand:
            self.raise_if_changed_by_hand()

    @property
    def sweep_stop_pA(self) -> float:
        """The current that stops a sweep. Saturation does not: a clipped spectrum is still worth keeping."""
        most_pA = self.limits.max_sweep_current_pA
        return most_pA if most_pA < self.ranges.current_pA else math.inf

    def excess_current(self, most_pA: float) -> str:
        """Say that two readings of the current reach `most_pA`, or return an empty string."""
        if math.isinf(most_pA) or abs(self.current_pA()) < most_pA or abs(self.current_pA()) < most_pA:
            return ""
        return f"The current reached {most_pA:.0f} pA, the most that the preamplifier and the limits allow"

    def as_read(self, state: State) -> State:
        """Return a state from `check` with the controller's own bias and setpoint, for the record."""
        bias_mV, setpoint_pA = (self.readbacks[name].reading for name in (BIAS, SETPOINT))
        return self._on_limits(replace(state, bias_mV=bias_mV, setpoint_pA=setpoint_pA))

    def compare(self, values: Mapping[str, Any]) -> None:
        """Note each value that this device's own writes do not explain."""
        for name, value in values.items():
            readback = self.readbacks[name]
            if readback.accepts(value, moving=name == self._moving) or self._learn_rounding(name):
                continue
            sentence = f"Someone else changed {name} from {readback.value:g} to {value:g}"
            if name == "withdrawn":
                sentence = f"Someone else {'withdrew' if value else 'lowered'} the tip"
            self.changed_by_hand.setdefault(name, sentence)

    def raise_if_changed_by_hand(self) -> None:
        for sentence in self.changed_by_hand.values():
            raise ManualChange(f"{sentence}. It is left that way; start again when they have finished.")

    def allow(self, values: Mapping[str, Any]) -> None:
        """Expect these values as well as the present ones: a write whose reply is lost may have landed."""
        for name, value in values.items():
            self.readbacks[name].pending.append(value)

    def expect(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.readbacks[name].confirm(value)

    def write(self, name: str, value: Any) -> None:
        """Write bias, setpoint or feedback straight after a reading, so as not to undo a manual change."""
        setters: dict[str, Callable[[Any], None]] = {
            BIAS: self.backend.set_bias,
            SETPOINT: self.backend.set_setpoint,
            FEEDBACK: self.backend.set_feedback,
        }
        if not self._just_read:
            self._check()
        self.allow({name: value})
        self._moving, self._just_read, self._acknowledged = name, False, False
        setters[name](value)
        self._acknowledged = True

    def confirm(self, dwell_s: float, *, may_lag: bool = False) -> State:
        """Dwell, and return the state once it shows the last write.

        With `may_lag`, return sooner if the writes that have not shown are younger than the usual delay.
        """
        name = self._moving
        readback = self.readbacks[name]
        wanted, timed = readback.pending[-1], len(readback.pending) == 1 and name != FEEDBACK
        self.wait(dwell_s)
        for polls in range(round(READBACK_S / POLL_S)):
            state = self._check()
            if not readback.pending:
                if polls and timed:
                    self.delay_s = max(self.delay_s, dwell_s + polls * POLL_S)
                self._moving = ""
                return state
            if may_lag and len(readback.pending) * dwell_s < self.delay_s:
                return state
            self.wait(POLL_S)
        rounded, self._moving = self._learn_rounding(name), ""
        if rounded:
            return self._check()
        if not self.same(name, readback.reading, readback.value):
            self.changed_by_hand[name] = (
                f"Someone else, or a limit in the controller, set {name} to {readback.reading:g}, "
                f"not {wanted:g}"
            )
            self.raise_if_changed_by_hand()
        raise WriteRefused(
            f"{name} still reads {readback.reading:g}, {READBACK_S:g} s after it was set to {wanted:g}. "
            "Check the controller's own limits and interlocks."
        )

    def until(self, done: Callable[[], bool], timeout_s: float = READBACK_S) -> bool:
        """Poll, and say whether `done` came true in time."""
        for _ in range(math.ceil(timeout_s / POLL_S)):
            if done():
                return True
            self.wait(POLL_S)
        return done()

    def wait(self, duration_s: float) -> None:
        self._just_read = False
        self.backend.clock.sleep(duration_s)

    def slice_s(self, duration_s: float) -> float:
        """Return as much of a wait as keeps a job quick to stop."""
        return min(duration_s, _SLICE_S * self.backend.clock.speedup)

    def sleep(self, job: Job, duration_s: float) -> None:
        """Wait, unless the job is cancelled meanwhile."""
        while duration_s > 0:
            job.raise_if_cancelled()
            self.wait(slice_s := self.slice_s(duration_s))
            duration_s -= slice_s

    def current_pA(self) -> float:
        self._just_read = False
        return self.backend.current_pA()

    def withdraw(self) -> None:
        self.allow({"withdrawn": True, FEEDBACK: False})
        self.lifted = self.creeping_since_s = None
        self.backend.withdraw()
        self.withdrawn_in_sweep = bool(self.sweeping)
        if not self.until(lambda: self.backend.state().tip == "withdrawn"):
            raise WriteRefused("The controller does not report the tip as withdrawn.")
        self.trouble = ""

    def take_baseline(self) -> State:
        """Read the junction, and expect it to stay so."""
        self.forget()
        self._await_last_write()
        state = self.backend.state()
        self.compare({"withdrawn": state.tip == "withdrawn"} | junction_values(state))
        return state

    def _read_tip(self) -> State:
        """Read the junction, and withdraw a tip that is in trouble."""
        ranges, lifted = self.ranges, bool(self.lifted)
        state = self.backend.state()
        if state.tip == "ok" and tip_trouble(state, ranges, self.limits, lifted=lifted):  # Z may spike
            self.wait(POLL_S + 1.5 * self.delay_s)
            state = self.backend.state()
        if trouble := tip_trouble(state, ranges, self.limits, lifted=lifted):
            self._withdraw_and_raise(trouble)
        return state

    def _check(self) -> State:
        state = self._read_tip()
        self.compare({"withdrawn": state.tip == "withdrawn"} | junction_values(state))
        if state.scanning and self.staged and not self.scanning:
            self.changed_by_hand.setdefault("scanning", "Someone else started a scan")
        if self.junction_changed_by_hand:
            self.raise_if_changed_by_hand()
        self._just_read = True
        bias_mV, setpoint_pA = (self.readbacks[name].value for name in (BIAS, SETPOINT))
        return self._on_limits(replace(state, bias_mV=bias_mV, setpoint_pA=setpoint_pA))

    def _on_limits(self, state: State) -> State:
        """Put a setting that was only rounded past a limit back on it."""
        rounding = self.readbacks[BIAS].tolerance, self.readbacks[SETPOINT].tolerance
        if not state.feedback:
            return state
        bias_mV, setpoint_pA = self.limits.undo_rounding((state.bias_mV, state.setpoint_pA), rounding)
        return replace(state, bias_mV=bias_mV, setpoint_pA=setpoint_pA)

    def _await_last_write(self) -> None:
        """Let the read-back catch up with a ramp that was cut short."""

        def has_shown() -> bool:
            self._check()
            return not self.readbacks[self._moving].pending

        try:
            if self._moving:  # a write that failed will probably never show
                self.until(has_shown, READBACK_S if self._acknowledged else 2 * self.delay_s)
        except (ManualChange, TipCrash):
            self._moving = ""
            raise
        self._moving = ""

    def _learn_rounding(self, name: str) -> bool:
        """Take a reading that is close to the value being written as a coarser converter's rounding."""
        readback = self.readbacks[name]
        if name != self._moving or name == FEEDBACK or not readback.pending:
            return False
        error = min(abs(readback.reading - value) for value in readback.pending)
        if error > min(_COARSEST_ROUNDING, 0.501 * readback.last_change):  # or else it was clipped
            return False
        readback.tolerance = max(readback.tolerance, 2 * error)
        logger.warning("%s reads back %.2g from what was written, which is taken as rounding.", name, error)
        return readback.accepts(readback.reading)

    def _withdraw_and_raise(self, trouble: str) -> NoReturn:
        self.trouble = trouble
        try:
            self.withdraw()
        except STMError as error:
            raise TipCrash(f"{trouble}, and withdrawing failed: {error} Withdraw it by hand.") from error
        raise TipCrash(f"{trouble}. It is withdrawn; check it, and approach again from the controller.")
