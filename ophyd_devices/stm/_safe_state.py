"""Reaching the safe state, whatever ended the run, and reporting how the microscope is left."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from ._dive import Setting
from ._jobs import Job
from ._junction import Junction
from ._supervisor import JUNCTION_FIELDS, Supervisor
from .backend import State
from .errors import LinkLost, ManualChange, TipCrash, WriteRefused
from .limits import pair

_ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class SafeState:
    """How the microscope was left.

    Attributes
    ----------
    unconfirmed
        What the operator has to check, each with its cause.
    withdrawn
        Whether the tip is withdrawn, or lifted clear.
    left_as
        The state in words, with whatever is unconfirmed.
    """

    unconfirmed: tuple[str, ...] = ()
    withdrawn: bool = False
    left_as: str = ""

    @classmethod
    def unknown(cls, unconfirmed: str) -> Self:
        return cls(unconfirmed=(unconfirmed,), left_as=f"unknown; could not confirm {unconfirmed}")

    @property
    def confirmed(self) -> bool:
        return not self.unconfirmed


class CleanUp:
    """Attempts every step, whichever fail, and keeps a list of those."""

    def __init__(self, supervisor: Supervisor, junction: Junction) -> None:
        self._supervisor = supervisor
        self._junction = junction
        self.unconfirmed: list[str] = []
        self._link_losses = 0

    def attempt(self, goal: str, step: Callable[[], object]) -> bool:
        """Run a step that is safe to repeat. A dead link costs a time-out each time, so it is tried less."""
        for _ in range(_ATTEMPTS):
            try:
                step()
            except (LinkLost, WriteRefused) as error:
                failure: Exception = error
                self._link_losses += isinstance(error, LinkLost)
                if self._link_losses < 2:
                    continue
            except Exception as error:
                failure = error
            else:
                return True
            break
        self.unconfirmed.append(f"{goal}: {failure}")
        return False

    def secure_junction(self, setting: Setting | None) -> None:
        supervisor = self._supervisor
        closed = self.attempt(
            "that the feedback is back on", lambda: self._ignoring_known_faults(self._junction.close_loop)
        )
        if not closed or supervisor.trouble or supervisor.sweeping:
            self.attempt("that the tip is withdrawn", supervisor.withdraw)
        elif setting is not None:
            self.attempt(
                f"the return to {setting}", lambda: self._ignoring_known_faults(lambda: self._park(setting))
            )

    def report(self) -> SafeState:
        """Read the final state back, and report it."""
        states: list[State] = []
        if not self.attempt("the state of the junction", lambda: states.append(self._read_back())):
            return self._safe_state("unknown", withdrawn=False)
        state, supervisor = states[0], self._supervisor
        if supervisor.lifted and not state.feedback and state.tip == supervisor.lifted.tip:
            return self._safe_state("tip lifted clear, until `lift` is set to False", withdrawn=True)
        if state.tip == "withdrawn":
            return self._safe_state("tip withdrawn", withdrawn=True)
        if supervisor.trouble and not self.unconfirmed:
            self.unconfirmed.append(f"that the tip is withdrawn: {supervisor.trouble}.")
        if not state.feedback and self._junction.hold is None:
            self.unconfirmed.append("that the tip is clear: someone else switched the feedback off.")
        elif state.feedback and not supervisor.limits.allows(state.bias_mV, state.setpoint_pA):
            self.unconfirmed.append("that the junction is safe: its setting is outside the limits.")
        words = f"{state.bias_mV:.4g} mV and {state.setpoint_pA:.4g} pA, feedback "
        words += "on" if state.feedback else "off"
        if supervisor.changed_by_hand.keys() & {"withdrawn", *JUNCTION_FIELDS}:
            words += ", as set by hand"
        elif supervisor.junction_changed_by_hand:
            words += ", as it was when someone else started a scan"
        return self._safe_state(words, withdrawn=False)

    def _safe_state(self, words: str, *, withdrawn: bool) -> SafeState:
        left_as = "; ".join([words, *(f"could not confirm {item}" for item in self.unconfirmed)])
        return SafeState(unconfirmed=tuple(self.unconfirmed), withdrawn=withdrawn, left_as=left_as)

    def _read_back(self) -> State:
        self._ignoring_known_faults(self._supervisor.check)
        return self._supervisor.read()

    def _park(self, setting: Setting) -> None:
        setting = pair(setting, "(bias_mV, setpoint_pA)")
        state = self._supervisor.check()
        if state.tip == "ok" and state.feedback:
            self._junction.check(state, setting, feedback=True)
            self._junction.move(Job(), state, setting, feedback=True)

    @staticmethod
    def _ignoring_known_faults(step: Callable[[], object]) -> None:
        with suppress(ManualChange, TipCrash):  # the supervisor has dealt with these, and remembers them
            step()
