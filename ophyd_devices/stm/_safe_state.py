"""The one way out, whatever ended the run."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ._jobs import Job
from ._junction import Junction, Setting
from ._watch import Watch
from .backend import State
from .errors import LinkLost, ManualChange, TipCrash, WriteRefused
from .limits import pair

_ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class SafeState:
    """How the microscope was left."""

    unconfirmed: tuple[str, ...] = ()  # what the operator has to check, each with its cause
    withdrawn: bool = False
    left_as: str = ""  # in words, with whatever is unconfirmed

    @property
    def confirmed(self) -> bool:
        return not self.unconfirmed


class CleanUp:
    """Attempts every step, whichever fail, and keeps a list of those."""

    def __init__(self, watch: Watch, junction: Junction) -> None:
        self._watch = watch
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

    def make_safe(self, setting: Setting | None) -> None:
        watch = self._watch
        self.attempt("that the scan has stopped", watch.stop_scan)
        closed = self.attempt(
            "that the feedback is back on", lambda: self._unless_overruled(self._junction.release)
        )
        if not closed or watch.trouble:
            self.attempt("that the tip is withdrawn", watch.withdraw)
        elif setting is not None:
            self.attempt(
                f"the return to {setting}", lambda: self._unless_overruled(lambda: self._park(setting))
            )

    def verdict(self) -> SafeState:
        """Look once more, and believe only that."""
        states: list[State] = []
        if not self.attempt("the state of the junction", lambda: states.append(self._last_look())):
            return self._safe_state("unknown", withdrawn=False)
        state, watch = states[0], self._watch
        if state.tip == "withdrawn":
            return self._safe_state("tip withdrawn", withdrawn=True)
        if watch.trouble and not self.unconfirmed:
            self.unconfirmed.append(f"that the tip is withdrawn: {watch.trouble}.")
        if not state.feedback and self._junction.hold is None:
            self.unconfirmed.append("that the tip is clear: someone else switched the feedback off.")
        elif state.feedback and not watch.limits.allows(state.bias_mV, state.setpoint_pA):
            self.unconfirmed.append("that the junction is safe: its setting is outside the limits.")
        words = f"{state.bias_mV:.4g} mV and {state.setpoint_pA:.4g} pA, feedback "
        words += ("on" if state.feedback else "off") + (", as set by hand" if watch.manual else "")
        return self._safe_state(words, withdrawn=False)

    def _safe_state(self, words: str, *, withdrawn: bool) -> SafeState:
        left_as = "; ".join([words, *(f"could not confirm {item}" for item in self.unconfirmed)])
        return SafeState(unconfirmed=tuple(self.unconfirmed), withdrawn=withdrawn, left_as=left_as)

    def _last_look(self) -> State:
        self._unless_overruled(self._watch.look)
        return self._watch.backend.state()

    def _park(self, setting: Setting) -> None:
        setting = pair(setting, "(bias_mV, setpoint_pA)")
        self._watch.look_at_scan()
        state = self._watch.look()
        if state.tip == "ok" and state.feedback:
            self._junction.check(state, setting, feedback=True)
            self._junction.move(Job(), state, setting, feedback=True)

    @staticmethod
    def _unless_overruled(step: Callable[[], object]) -> None:
        with suppress(ManualChange, TipCrash):  # the watch has dealt with these, and remembers them
            step()
