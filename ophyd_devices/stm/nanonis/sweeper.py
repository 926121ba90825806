"""Runs one sweep at a time. `Start` blocks its port until the sweep has ended, so it gets a spare one."""

import math
import re
import threading
import time
from concurrent import futures
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backend import Clock
from ..errors import LinkLost, SpectrumLost
from . import commands
from .client import Client
from .commands import Command
from .controller import CURRENT_NAME, same_name
from .protocol import printable

_PATIENCE, _WAITS_S = 1.5, 20.0  # for the reply to a start: a little longer than the device waits
_REPLY_AFTER_STOP_S = 2.0  # of wall-clock time
_UNPACED_POLL_S, _UNPACED_POLLS = 0.02, 50
_TAG = re.compile(r"\s*\[[^]]*]")  # as in "Current [AVG] [bwd] (A)"


@dataclass(frozen=True)
class Module:
    """The Bias Spectroscopy or the Z Spectroscopy module."""

    open: Command
    start: Command
    stop: Command
    status: Command
    props: Command


BIAS_MODULE = Module(
    *(commands.SWEEP_OPEN, commands.SWEEP_START, commands.SWEEP_STOP),
    *(commands.SWEEP_STATUS_GET, commands.SWEEP_PROPS_GET),
)
Z_MODULE = Module(
    *(commands.Z_SWEEP_OPEN, commands.Z_SWEEP_START, commands.Z_SWEEP_STOP),
    *(commands.Z_SWEEP_STATUS_GET, commands.Z_SWEEP_PROPS_GET),
)


class Sweeper:
    """Starts a sweep once, tells whether it still runs, and picks the curves out of the reply."""

    def __init__(self, client: Client, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._module = BIAS_MODULE
        self._reply: futures.Future[list[Any]] | None = None
        self._earlier_data = np.empty((0, 0))
        self._stopped_s = math.inf

    def start(self, module: Module, duration_s: float) -> None:
        """Start a sweep. Without a spare port, return only when it has ended."""
        if self._reply and self._reply.done() and not self._reply.exception():
            self._earlier_data = self._reply.result()[1]
        reply: futures.Future[list[Any]] = futures.Future()
        self._module, self._reply, self._stopped_s = module, reply, math.inf
        takes_s = _PATIENCE * duration_s + _WAITS_S
        link = self._client.reserve_spare()

        def call() -> None:
            try:
                if link:
                    reply.set_result(self._client.call_reserved(link, module.start, 1, "", takes_s=takes_s))
                else:
                    reply.set_result(self._client.call(module.start, 1, "", takes_s=takes_s))
            except Exception as error:
                reply.set_exception(error)

        if link:
            threading.Thread(target=call, name="stm-sweep", daemon=True).start()
        else:
            call()

    def wait(self, duration_s: float) -> bool:
        """Wait for the end of any sweep, this client's or not, and say whether one still runs."""
        reply = self._reply
        if reply and not reply.done():
            self._wait_for_reply(reply, duration_s)
            if reply.done() and not reply.exception():
                return False
            # No manual says that a stopped sweep is answered.
            if not reply.done() and time.monotonic() < self._stopped_s + _REPLY_AFTER_STOP_S:
                return True
        if running := self._is_running():
            self._clock.sleep(duration_s)
        return running

    def stop(self) -> None:
        self._stopped_s = min(self._stopped_s, time.monotonic())
        self._client.call_urgently(self._module.stop)

    def curve(self, name: str, *, backward: bool = False) -> NDArray[np.float64]:
        """Return a channel of the last sweep, in SI units. Both directions come in the order of the axis."""
        if not (self._reply and self._reply.done()):
            raise SpectrumLost("The controller did not return the sweep. Sweep again.")
        try:
            names, data, _ = self._reply.result()
        except LinkLost as error:
            raise SpectrumLost(f"The sweep's data were lost on their way. Sweep again. {error}") from error
        rows = data if len(data) == len(names) else data.T  # no manual says which way round
        for other, row in zip(names, rows if len(rows) == len(names) else (), strict=False):
            if same_name(_TAG.sub("", other), name) and ("[bwd]" in other.casefold()) == backward:
                if name == CURRENT_NAME and self._was_in_last_reply(row):
                    raise SpectrumLost("The controller returned the previous sweep once more. Sweep again.")
                return row.astype(float)
        raise SpectrumLost(
            f"The sweep came without {name}{' on the way back' * backward}: it has {data.shape} values for "
            f"{printable(', '.join(names)) or 'no channel'}. It may have been stopped. Sweep again."
        )

    def _was_in_last_reply(self, current_A: NDArray) -> bool:
        """There is no counter, but noise never repeats. The two replies may have different channels."""
        return any(np.array_equal(current_A, row) for row in (*self._earlier_data, *self._earlier_data.T))

    def _wait_for_reply(self, reply: futures.Future[list[Any]], duration_s: float) -> None:
        if math.isfinite(speedup := self._clock.speedup):
            futures.wait([reply], duration_s / speedup)
            return
        # An unpaced simulator's time passes only on request, which must not overtake the start.
        for _ in range(_UNPACED_POLLS):
            if futures.wait([reply], _UNPACED_POLL_S).done:
                return
            if self._is_running():
                break
        self._clock.sleep(duration_s)

    def _is_running(self) -> bool:
        replies = (self._client.call_optional(module.status) for module in (BIAS_MODULE, Z_MODULE))
        return any(reply and reply[0] for reply in replies)
