"""Closes a feedback loop that has been open for too long, and makes the plan that opened it fail."""

import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress

from ._caller import Plan, calling_plan
from ._junction import Junction
from ._safe_state import SafeState
from ._supervisor import Supervisor
from .errors import FeedbackTimeout, LinkLost

logger = logging.getLogger(__package__)


class Watchdog:
    """Keeps a timer running for as long as the loop is open: drift alone would crash the tip."""

    def __init__(self, supervisor: Supervisor, junction: Junction, secure: Callable[[], SafeState]) -> None:
        self._supervisor, self._junction, self._secure = supervisor, junction, secure
        self._timer: threading.Timer | None = None
        self._expired = self._reported = False
        self._reported_to: Plan | None = None

    def update(self) -> None:
        """Start or cancel the timer. Call this after anything that may have switched the feedback."""
        if self._junction.hold is None and not self._supervisor.sweeping:
            self.cancel()
        elif not self._timer:
            wait_s = self._supervisor.limits.max_feedback_off_s
            with suppress(LinkLost):
                if math.isfinite(speedup := self._supervisor.backend.clock.speedup):
                    wait_s /= speedup
            self._timer = threading.Timer(wait_s, self._on_timer)
            self._timer.daemon = True
            with suppress(RuntimeError):  # no thread starts while Python exits
                self._timer.start()

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def check(self, plan: Plan | None, *, sets_feedback: bool) -> None:
        """Refuse a request that may count on Z being held, until its sender has acknowledged the timeout."""
        hold, supervisor = self._junction.hold, self._supervisor
        held_s = supervisor.backend.clock.now_s() - hold.opened_s if hold and hold.requested else 0.0
        if held_s > supervisor.limits.max_feedback_off_s:  # a simulator's clock can outrun the timer
            self._expired, self._reported = True, False
            self._junction.close_loop()
        if self._reported and (sets_feedback or (self._reported_to and self._reported_to.done())):
            self._expired = False
        if self._expired:
            raise self._report(plan)

    def raise_if_unreported(self) -> None:
        if self._expired and not self._reported:
            raise self._report(calling_plan())

    def reset(self) -> None:
        """Begin or end a run, which must not pass over a timeout in silence."""
        try:
            self.raise_if_unreported()
        finally:
            self._expired = False

    def _report(self, plan: Plan | None) -> FeedbackTimeout:
        self._reported, self._reported_to = True, plan
        return FeedbackTimeout(
            f"Feedback was off for over {self._supervisor.limits.max_feedback_off_s:g} s "
            "(max_feedback_off_s), so Z is no longer held. Shorten the measurement or raise that limit, "
            "and set feedback to True or False to go on."
        )

    def _on_timer(self) -> None:
        self._timer = None
        if (hold := self._junction.hold) or self._supervisor.sweeping:
            if hold and hold.requested:
                self._expired, self._reported = True, False
            logger.warning(
                "Feedback was off for over %g s (max_feedback_off_s). The microscope is now: %s",
                self._supervisor.limits.max_feedback_off_s,
                self._secure().left_as,
            )
