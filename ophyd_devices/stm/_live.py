"""Values between frames: signals that can be monitored, and a scalar state for baselines."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from ophyd import Component, Device, Signal

from ._signals import Reading, Readout

logger = logging.getLogger(__package__)

_CALLBACK_S = 2.0  # how long unsubscribing waits for a callback that is under way


class Live(Reading):
    """A reading that is polled every `poll_s` of wall-clock time for as long as it has subscribers."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.poll_s = 0.1
        self._subscribers: set[int] = set()
        self._polling = threading.RLock()
        self._thread: threading.Thread | None = None
        self._failing = False

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": [self.name]}

    def subscribe(self, callback: Callable[..., Any], event_type: str | None = None, run: bool = True) -> int:
        with self._polling:
            if not self._subscribers:
                self._poll()  # so that the first callback is not given an old value
            subscriber = super().subscribe(callback, event_type, run)
            self._subscribers.add(subscriber)
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_polling, name=self.name, daemon=True)
                self._thread.start()
        return subscriber

    def unsubscribe(self, cid: int) -> None:
        super().unsubscribe(cid)
        self._subscribers.discard(cid)
        if self._polling.acquire(timeout=_CALLBACK_S):  # no event may follow the end of its run
            self._polling.release()

    def unsubscribe_all(self) -> None:
        self._subscribers.clear()
        super().unsubscribe_all()

    def _keep_polling(self) -> None:
        while True:
            time.sleep(self.poll_s)
            with self._polling:
                if not self._subscribers:
                    self._thread = None
                    return
                self._poll()

    def _poll(self) -> None:
        try:
            value = self.get()
        except Exception as error:  # whatever it is, a suspender must not lose its thread
            if not self._failing:
                logger.warning("%s is not updated until it can be read again: %s", self.name, error)
            self._failing = True
        else:
            self._failing = False
            Signal.put(self, value, force=True)  # runs the callbacks


class ScalarState(Device):
    """The junction and the scan settings as single values. Reading it takes no frame."""

    bias = Component(Reading, field="bias_mV", units="mV")
    setpoint = Component(Reading, field="setpoint_pA", units="pA")
    feedback = Component(Reading, field="feedback", cast=bool)
    gain = Component(Reading, field="gain", units="nm/s")
    current = Component(Reading, field="current_pA", units="pA")
    z = Component(Reading, field="z_pm", units="pm")
    tip = Component(Reading, field="tip", cast=str)
    width = Component(Reading, field="width_nm", units="nm")
    height = Component(Reading, field="height_nm", units="nm")
    center_x = Component(Reading, field="center_x_nm", units="nm")
    center_y = Component(Reading, field="center_y_nm", units="nm")
    angle = Component(Reading, field="angle_deg", units="deg")
    pixels = Component(Reading, field="pixels", cast=int)
    lines = Component(Reading, field="lines", cast=int)
    speed = Component(Reading, field="speed_nm_per_s", units="nm/s")

    def read(self) -> dict[str, dict[str, Any]]:
        readout, now = Readout(self.root), time.time()
        signals = (getattr(self, name) for name in self.read_attrs)
        return {signal.name: {"value": signal.pick(readout), "timestamp": now} for signal in signals}
