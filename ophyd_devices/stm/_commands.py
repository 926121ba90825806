"""Components that do something when a plan sets or triggers them, in place of holding a setting."""

import logging
from collections import Counter
from typing import Any

from ._caller import Plan, calling_message, calling_plan
from ._frames import require_tunneling
from ._jobs import Job, Status
from ._readback import same
from ._signals import Part, Reading, Readout
from ._supervisor import junction_values
from .errors import LimitError, STMError
from .limits import pair

logger = logging.getLogger(__package__)


class Command(Reading):
    """A component that performs an action. Reading it never raises, so a clean-up plan can."""

    def read(self) -> dict[str, dict[str, Any]]:
        return {self.name: {"value": self.get(), "timestamp": self.timestamp}}

    def put(self, value: Any, **kwargs: Any) -> None:
        self.set(value).wait()


class Pulse(Part, Command):
    """Setting it to (bias_mV, duration_s) fires one pulse; it reads as the last one requested."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(field="pulse", **kwargs)
        self._last = (0.0, 0.0)
        self._plan: Plan | None = None
        self._fired: list[Any] = []  # the messages of that plan; keeping them keeps their ids unique
        self._replayable: Counter[int] = Counter()

    def pick(self, readout: Readout) -> Any:
        return self._last

    def check_value(self, value: Any) -> None:
        self.root.limits.check_pulse(value)

    def set(self, value: Any, **kwargs: Any) -> Status:
        pulse = self.root.limits.check_pulse(value)
        self._gate.access.admit()
        if (message := calling_message(self)) is not None:
            if self._plan is not calling_plan():
                self._plan, self._fired, self._replayable = calling_plan(), [], Counter()
            if self._replayable[id(message)]:
                self._replayable[id(message)] -= 1
                logger.warning("The pulse %s was fired before the pause, and is not repeated.", value)
                return Status.finished(self)
        self._last = pulse
        return self._gate.submit(self, lambda job: self._fire(job, pulse, message))

    def put(self, value: Any, **kwargs: Any) -> None:
        self._wait(self.set(value))

    def resume(self) -> None:
        self._replayable = Counter(map(id, self._fired))
        super().resume()

    def _fire(self, job: Job, pulse: tuple[float, float], message: Any) -> None:
        supervisor = self._gate.supervisor
        require_tunneling(supervisor.check(), "pulse")
        before = junction_values(supervisor.backend.state())

        def is_over() -> bool:
            return all(map(same, before.values(), junction_values(supervisor.backend.state()).values()))

        if message is not None:
            self._fired.append(message)
        self.root._topograph = None  # debris may now lie where that image showed room for a held tip
        supervisor.backend.pulse(*pulse)
        supervisor.wait(supervisor.delay_s)  # a late read-back may show the pulse itself
        supervisor.sleep(job, supervisor.limits.settle_s)
        supervisor.until(is_over, 1.0 + supervisor.delay_s)
        supervisor.check()

    def _layout(self) -> dict[str, Any]:
        return {"dtype": "array", "dtype_numpy": "<f8", "shape": [2]}


class Parking(Command):
    """The (bias_mV, setpoint_pA), or None, that a pause or any ending ramps to. Setting it moves nothing."""

    def pick(self, readout: Readout) -> Any:
        return self.root.fallback

    def check_value(self, value: Any) -> None:
        if value is not None:
            self.root.limits.check(*pair(value, "(bias_mV, setpoint_pA)"))

    def set(self, value: Any, **kwargs: Any) -> Status:
        self.root.fallback = value
        return Status.finished(self)


class MakeSafe(Command):
    """Setting it to (bias_mV, setpoint_pA) or None calls `secure` in the background, and never fails."""

    def pick(self, readout: Readout) -> Any:
        return self.root.safe_state

    def set(self, value: Any, **kwargs: Any) -> Status:
        if self._gate.access.is_another_plan:
            return Status.finished(self)
        return self._gate.secure_in_worker(self, value, self.root._note_safe_state)


class Interlock(Command):
    """Setting it to a reason forbids staging and frames, until it is set to "" or that plan ends."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(field="interlock", cast=str, **kwargs)
        self._reason = ""
        self._plan: Plan | None = None

    def pick(self, readout: Readout) -> Any:
        return "" if self._plan and self._plan.done() else self._reason

    def check_value(self, value: Any) -> None:
        if not isinstance(value, str):
            raise LimitError(f'interlock takes a reason in words, or "" to clear it, not {value!r}.')

    def set(self, value: Any, **kwargs: Any) -> Status:
        self.check_value(value)
        self._gate.access.admit()
        self._reason, self._plan = value, calling_plan()
        return Status.finished(self)

    def raise_if_set(self) -> None:
        if reason := self.get():
            raise STMError(reason)


class SurveyCommand(Part, Command):
    """Triggering it measures the junction; it reads as the latest `Survey`, or None."""

    def pick(self, readout: Readout) -> Any:
        return self._gate.junction.ramp.surveyor.latest

    def trigger(self) -> Status:
        def measure(job: Job) -> None:
            state = self._gate.supervisor.check()
            require_tunneling(state, "measure the junction")
            self.root.limits.check(state.bias_mV, state.setpoint_pA)
            self._gate.junction.ramp.survey(state)

        return self._gate.submit(self, measure)
