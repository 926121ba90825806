"""Every look at the instrument and every write to it: where crashes and other hands are noticed."""

import math
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from typing import Any, NoReturn

from ._jobs import Job
from .backend import Backend, Ranges, ScanSettings, State
from .errors import ManualChange, STMError, TipCrash, WriteRefused
from .limits import Limits

JUNCTION_FIELDS = ("bias_mV", "setpoint_pA", "feedback")

_READBACK_S = 3.0  # for a write to show, feedback to switch or a scan to stop
_POLL_S = 0.05
_SLICE_S = 0.1  # of wall-clock time: how soon a wait notices a request to stop


def same(first: float, second: float) -> bool:
    """Compare two readings, allowing for float32 and for a controller's rounding."""
    return math.isclose(first, second, rel_tol=1e-3, abs_tol=1e-3) or math.isnan(first) or math.isnan(second)


def junction_values(state: State) -> dict[str, Any]:
    return {name: getattr(state, name) for name in JUNCTION_FIELDS}


def tip_trouble(state: State, ranges: Ranges, limits: Limits) -> str:
    """Say why the tip must be withdrawn, or return an empty string."""
    if state.tip == "crashed":
        return "The tip has crashed or tripped the controller's protection"
    margin_pm = limits.z_margin * (ranges.z_high_pm - ranges.z_low_pm)
    room_pm = min(state.z_pm - ranges.z_low_pm, ranges.z_high_pm - state.z_pm)
    if state.tip == "ok" and room_pm < margin_pm < math.inf:
        return f"Z, at {state.z_pm / 1e3:.1f} nm, is within {limits.z_margin:.0%} of the end of its range"
    return ""


def require_idle(state: State, action: str) -> None:
    if state.scanning:
        raise STMError(f"Cannot {action}: someone else is scanning. Stop that scan, or wait for its end.")


class Watch:
    """Remembers what the instrument should read, and objects when it does not."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self.backend = backend
        self.limits = limits
        self.gain = math.nan  # as `look_at_scan` last read it
        self.staged = False
        self.scanning = False  # a scan that this device started may be running
        self.manual = ""  # what someone changed by hand, until the next run
        self.trouble = ""  # why the tip has to be withdrawn, until it has been
        # Two values while a write is unconfirmed: one whose reply was lost may have landed, or not.
        self._expected: dict[str, tuple[float, ...]] = {}

    @cached_property
    def ranges(self) -> Ranges:
        return self.backend.ranges()

    def forget(self) -> None:
        """Accept the instrument as it is next found."""
        self._expected.clear()
        self.manual = ""
        vars(self).pop("ranges", None)

    def look(self, *, writing: str = "") -> State:
        """Read the junction. Withdraw a tip in trouble, and raise if someone else has been at work."""
        state = self.backend.state()
        if trouble := tip_trouble(state, self.ranges, self.limits):
            self._give_up(trouble)
        values = junction_values(state)
        values.pop(writing, None)
        self._compare(values)
        if state.tip == "withdrawn" and not self.expects({"withdrawn": True}):
            self.manual = self.manual or "Someone else withdrew the tip"  # with Z held, nothing else shows it
        self.expect({"withdrawn": state.tip == "withdrawn"})
        if state.scanning and self.staged and not self.scanning:
            self.manual = self.manual or "Someone else started a scan"
        self._object()
        return state

    def look_at_scan(self) -> ScanSettings:
        """Read the scan settings and the gain, and raise if someone else has changed them."""
        settings, self.gain = self.backend.scan_settings(), self.backend.gain()
        self._compare(asdict(settings) | {"gain": self.gain})
        self._object()
        return settings

    def expects(self, values: dict[str, Any]) -> bool:
        """Say whether these values are the ones that this device last left."""
        return all(
            any(same(value, known) for known in self._expected.get(name, (value,)))
            for name, value in values.items()
        )

    def expect(self, values: dict[str, Any], *, also: bool = False) -> None:
        for name, value in values.items():
            self._expected[name] = (*self._expected.get(name, ()), value) if also else (value,)

    def write(self, name: str, old: float, new: float, dwell_s: float) -> State:
        """Write bias, setpoint or feedback, dwell, and return the state once it shows the new value."""
        setters: dict[str, Callable[[Any], None]] = {
            "bias_mV": self.backend.set_bias,
            "setpoint_pA": self.backend.set_setpoint,
            "feedback": self.backend.set_feedback,
        }
        self.expect({name: new}, also=True)
        setters[name](new)
        self.backend.clock.sleep(dwell_s)
        for _ in range(round(_READBACK_S / _POLL_S)):
            state = self.look(writing=name)
            value = getattr(state, name)
            if same(value, new) or not min(old, new) <= value <= max(old, new):
                self._compare({name: value})
                self._object()
            if same(value, new):
                return state
            self.backend.clock.sleep(_POLL_S)
        if not same(value, old):
            self.manual = f"Someone else, or a limit in the controller, set {name} to {value:g}, not {new:g}"
            self._object()
        raise WriteRefused(
            f"{name} still reads {value:g}, {_READBACK_S:g} s after it was set to {new:g}. "
            "Check the controller's own limits and interlocks."
        )

    def write_gain(self, gain: float) -> None:
        self.expect({"gain": gain}, also=True)
        self.backend.set_gain(gain)
        actual = self.backend.gain()
        self.expect({"gain": actual})
        if not math.isclose(actual, gain, rel_tol=0.01):
            raise WriteRefused(
                f"The gain reads {actual:g} after it was set to {gain:g}. Check the controller."
            )

    def until(self, done: Callable[[State], bool]) -> bool:
        """Poll briefly, without judging what is read, and say whether `done` came true."""
        for _ in range(round(_READBACK_S / _POLL_S)):
            if done(self.backend.state()):
                return True
            self.backend.clock.sleep(_POLL_S)
        return False

    def slice_s(self, duration_s: float) -> float:
        """Return as much of a wait as keeps a job quick to stop."""
        return min(duration_s, _SLICE_S * self.backend.clock.speedup)

    def sleep(self, job: Job, duration_s: float) -> None:
        while duration_s > 0:
            job.check()
            self.backend.clock.sleep(slice_s := self.slice_s(duration_s))
            duration_s -= slice_s

    def stop_scan(self) -> None:
        """Stop the scan, if it is this device's."""
        if self.scanning:
            self.backend.stop_scan()
            if not self.until(lambda state: not state.scanning):
                raise WriteRefused("The scan does not stop. Stop it at the controller.")
            self.scanning = False

    def withdraw(self) -> None:
        self.expect({"feedback": False, "withdrawn": True}, also=True)
        self.backend.withdraw()
        if not self.until(lambda state: state.tip == "withdrawn"):
            raise WriteRefused("The controller does not report the tip as withdrawn.")
        self.trouble = ""

    def _give_up(self, trouble: str) -> NoReturn:
        self.trouble = trouble
        try:
            self.withdraw()
        except STMError as error:
            raise TipCrash(f"{trouble}, and withdrawing failed: {error} Withdraw it by hand.") from error
        raise TipCrash(f"{trouble}. It is withdrawn; check it, and approach again from the controller.")

    def _compare(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if self.expects({name: value}):
                self.expect({name: value})
            elif not self.manual:
                self.manual = f"Someone else changed {name} from {self._expected[name][-1]:g} to {value:g}"

    def _object(self) -> None:
        if self.manual:
            raise ManualChange(f"{self.manual}. It is left that way; start again when they have finished.")
