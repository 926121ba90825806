"""The STM as an ophyd device, over any back end."""

import logging
import time
from typing import Any

from ophyd import Component, Device, Kind

from ._control import Control
from ._exit import secure_at_exit
from ._jobs import Status
from ._safe_state import SafeState
from ._signals import Image, MakeSafe, Pair, Parking, Pulse, Reading, Readout, Scan, Setting
from .backend import Backend, Clock
from .checks import inspect_instrument
from .errors import LinkLost, STMError, TipCrash
from .limits import Limits, pair

logger = logging.getLogger(__package__)


class STM(Device):
    """A scanning tunneling microscope, in mV, pA, pm, nm and s.

    `trigger` takes one frame. Every route to the instrument is checked against `limits` before anything
    moves, and bias and setpoint are ramped. While the device is staged, a change made by anyone else
    ends the run.
    """

    bias = Component(Setting, field="bias_mV", units="mV", kind="hinted")
    setpoint = Component(Setting, field="setpoint_pA", units="pA", kind="hinted")
    feedback = Component(Setting, field="feedback", cast=bool)
    gain = Component(Setting, field="gain", units="nm/s")
    junction = Component(Pair, fields=("bias_mV", "setpoint_pA"), kind="omitted")
    pulse = Component(Pulse, kind="omitted")
    scan = Component(Scan)
    parking = Component(Parking, field="parking", kind="omitted")
    make_safe = Component(MakeSafe, field="make_safe", kind="omitted")
    clock_s = Component(Reading, field="clock_s", units="s", kind="omitted")

    z_pm = Component(Image, field="z_pm", units="pm")
    retrace_pm = Component(Image, field="retrace_pm", units="pm")
    current_pA = Component(Image, field="current_pA", units="pA")
    current_retrace_pA = Component(Image, field="current_retrace_pA", units="pA")
    line_time_s = Component(Reading, field="line_time_s", units="s")
    time_s = Component(Reading, field="time_s", units="s")  # the microscope's clock at the frame's end
    file = Component(Reading, field="file", cast=str)

    def __init__(self, backend: Backend, *, name: str, limits: Limits | None = None, **kwargs: Any) -> None:
        if not isinstance(limits, Limits | None):
            raise TypeError(f"limits must be a Limits, not {limits!r}. For a file, use Limits.from_file.")
        self._control = Control(backend, limits or Limits())
        self._described_shapes: set[tuple[int, ...]] = set()  # of the images in this run's streams
        self._read_shapes: set[tuple[int, ...]] = set()
        self.safe_state: SafeState | None = None  # as last reached
        super().__init__(name=name, **kwargs)
        secure_at_exit(self._control)

    @property
    def backend(self) -> Backend:
        """The link beneath the device. Writing through it skips every limit."""
        return self._control.backend

    @property
    def clock(self) -> Clock:
        """The microscope's time: the wall clock on an instrument, and faster on a simulator."""
        return self.backend.clock

    @property
    def limits(self) -> Limits:
        return self._control.watch.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {limits!r}.")
        if self._control.active:
            raise STMError("The limits cannot change during a run or a move. Wait for its end.")
        self._control.watch.limits = limits

    @property
    def fallback(self) -> tuple[float, float] | None:
        """The (bias_mV, setpoint_pA) that a pause or any ending ramps to. Each run resets it to None."""
        return self._control.fallback

    @fallback.setter
    def fallback(self, setting: tuple[float, float] | None) -> None:
        if setting is not None:
            setting = pair(setting, "(bias_mV, setpoint_pA)")
            self.limits.check(*setting)
        self._control.fallback = setting

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": [signal.name for _, _, signal in self.walk_signals() if signal.kind == Kind.hinted]}

    def setting(self) -> tuple[float, float]:
        """Read (bias_mV, setpoint_pA) afresh."""
        return self.junction.get()

    def preflight(self) -> None:
        """Make the essential checks, changing nothing, and raise with every cause and its cure."""
        errors = [item for item in inspect_instrument(self.backend, self.limits) if item.level == "error"]
        if errors:
            kind = TipCrash if any(item.topic == "tip" for item in errors) else STMError
            raise kind(" ".join(item.message for item in errors))

    def prepare(self, value: None = None) -> Status:
        """Run `preflight` in the background, for `bps.prepare(stm, wait=True)`."""
        return self._control.run(self, self.preflight)

    def secure(self, setting: tuple[float, float] | None = None) -> SafeState:
        """Stop everything, make the junction safe, and ramp to `setting` if given. Blocks; never raises.

        A tip that has crashed, or is near the end of Z, is withdrawn. A setting made by hand is left alone.
        """
        return self._reached(self._control.secure(setting))

    def trigger(self) -> Status:
        self._check_streams()
        return self._control.trigger(self)

    def read(self) -> dict[str, dict[str, Any]]:
        """Return the last frame with its own read-backs; after a later move, with the present ones."""
        control = self._control
        readout, now = Readout(control, None if control.moved else control.frame), time.time()
        if control.watch.staged:
            self._read_shapes.add(self.z_pm.pick(readout).shape)
        return {
            signal.name: {"value": signal.pick(readout), "timestamp": now}
            for _, _, signal in self.walk_signals()
            if signal.kind & signal.parent.kind & Kind.normal
        }

    def describe(self) -> dict[str, dict[str, Any]]:
        if self._control.watch.staged:
            self._described_shapes.add(self.z_pm.get().shape)
        return super().describe()

    def stage(self) -> list[Any]:
        """Remember the operator's scan settings, and start watching for changes made by hand."""
        staged, self.safe_state = super().stage(), None
        try:
            self._control.stage()
        except Exception:
            super().unstage()
            raise
        return staged

    def unstage(self) -> list[Any]:
        """Reach the safe state, and restore the operator's scan settings."""
        if self._control.active:
            self._reached(self._control.unstage())
        unstaged = super().unstage()
        try:
            self._check_streams()
        finally:
            self._read_shapes.clear()
            self._described_shapes.clear()
        return unstaged

    def stop(self, *, success: bool = False) -> None:
        """End any scan, and leave a ramp at the safe step that it has reached."""
        if not self._control.stop(quietly=success):
            raise STMError("A move or a scan does not stop. Check the microscope.")

    def pause(self) -> None:
        if safe := self._control.pause():
            self._reached(safe)

    def resume(self) -> None:
        self._control.resume(self)

    @property
    def connected(self) -> bool:
        try:
            self.backend.state()
        except LinkLost:
            return False
        return True

    def wait_for_connection(self, *args: Any, **kwargs: Any) -> None:
        """Connect now, within the back end's time-out, rather than at the first use."""
        self.backend.state()

    def destroy(self) -> None:
        """Make the microscope safe if it is in use, and close the link."""
        if self._control.active:
            self._reached(self._control.unstage())
        self._control.close()
        super().destroy()

    def _reached(self, safe: SafeState) -> SafeState:
        self.safe_state = safe
        if not safe.confirmed:
            logger.warning("CHECK THE MICROSCOPE. %s is left: %s", self.name, safe.left_as)
        return safe

    def _check_streams(self) -> None:
        """A stream is described when it opens, so a shape read but never described went into another's."""
        if self._described_shapes and (strays := self._read_shapes - self._described_shapes):
            self._read_shapes.clear()
            raise STMError(
                f"A frame of shape {strays.pop()} was recorded in a stream of another shape, and will not "
                "be stored whole. Give each shape its own stream: trigger_and_read([stm], name=...)."
            )

    def _repr_info(self) -> Any:
        yield from (("source", self.backend.source), ("name", self.name))
