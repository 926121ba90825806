"""The STM as an ophyd device, over any back end."""

import logging
import time
from typing import Any

from ophyd import Component, Device, Kind
from ophyd.utils import RedundantStaging

from bluesky_autostm.model import Sweep, ZSweep

from ._caller import calling_plan
from ._commands import Interlock, MakeSafe, Parking, Pulse, SurveyCommand
from ._exit import secure_at_exit
from ._frame_modes import LOCKIN_CHANNELS, FrameMode, ModeScan
from ._frames import AcquiredFrame, Frames
from ._gate import Gate
from ._jobs import Job, Status
from ._junction import Junction
from ._live import Live, ScalarState
from ._positions import Positions
from ._safe_state import SafeState
from ._scan import Scan
from ._signals import Channel, Pair, Reading, Readout, Setting
from ._spectroscopy import AbilitiesReading, Dwell, LiftCommand, ModeFrame, Position, Sweeper
from ._streams import StreamShapes
from ._supervisor import Supervisor
from ._sweeps import Sweeps
from .backend import Backend, Clock
from .checks import inspect_instrument
from .errors import FrameLost, LinkLost, STMError, TipCrash
from .limits import Limits, pair

logger = logging.getLogger(__package__)


class STM(Device):
    """A scanning tunneling microscope, in mV, pA, pm, nm and s.

    `trigger` takes one frame, and `sweep` takes spectra where `position` has placed the tip. Every request is
    checked against `limits` before anything moves, and bias and setpoint are ramped. While the device is
    staged, a change made by anyone else ends the run.

    Parameters
    ----------
    backend
        The link to the instrument. `EpicsSTM` and `NanonisSTM` build their own.
    name
        The start of every key in a reading.
    limits
        What the device may do; by default, `Limits()`.
    handle_signals
        Whether SIGTERM and SIGHUP make the microscope safe. A program that says no has to call `destroy`
        from its own handlers.

    Examples
    --------
    >>> stm = EpicsSTM("LAB:STM:", name="stm")  # doctest: +SKIP
    >>> RE(bps.mv(stm.bias, 200, stm.setpoint, 100))  # doctest: +SKIP
    >>> RE(bp.count([stm]))  # doctest: +SKIP
    """

    bias = Component(Setting, field="bias_mV", units="mV", kind="hinted")
    setpoint = Component(Setting, field="setpoint_pA", units="pA", kind="hinted")
    feedback = Component(Setting, field="feedback", cast=bool)
    gain = Component(Setting, field="gain", units="nm/s")
    junction = Component(Pair, fields=("bias_mV", "setpoint_pA"), kind="omitted")
    scan = Component(Scan)

    z_pm = Component(Channel, field="z_pm", units="pm")
    retrace_pm = Component(Channel, field="retrace_pm", units="pm")
    current_pA = Component(Channel, field="current_pA", units="pA")
    current_retrace_pA = Component(Channel, field="current_retrace_pA", units="pA")
    line_time_s = Component(Reading, field="line_time_s", units="s")
    time_s = Component(Reading, field="time_s", units="s")  # the microscope's clock at the frame's end
    file = Component(Reading, field="file", cast=str)

    current = Component(Live, field="current_pA", units="pA", kind="omitted")
    z = Component(Live, field="z_pm", units="pm", kind="omitted")
    clock_s = Component(Reading, field="clock_s", units="s", kind="omitted")
    state = Component(ScalarState, kind="omitted")
    source = Component(Reading, field="source", cast=str, kind="config")
    limits_json = Component(Reading, field="limits", cast=str, kind="config")

    sweep = Component(Sweeper, field="sweep", takes=Sweep, kind="omitted")
    z_sweep = Component(Sweeper, field="z_sweep", takes=ZSweep, kind="omitted")
    frame = Component(ModeFrame, kind="omitted")
    lift = Component(LiftCommand, field="lift", cast=bool, kind="omitted")
    dwell = Component(Dwell, field="dwell", units="s", kind="omitted")
    abilities = Component(AbilitiesReading, field="abilities", kind="omitted")

    pulse = Component(Pulse, kind="omitted")
    parking = Component(Parking, field="parking", kind="omitted")
    make_safe = Component(MakeSafe, field="make_safe", kind="omitted")
    interlock = Component(Interlock, kind="omitted")
    survey = Component(SurveyCommand, field="survey", kind="omitted")

    def __init__(
        self,
        backend: Backend,
        *,
        name: str,
        limits: Limits | None = None,
        handle_signals: bool = True,
        **kwargs: Any,
    ) -> None:
        if not isinstance(limits, Limits | None):
            raise TypeError(f"limits must be a Limits, not {limits!r}. For a file, use Limits.from_file.")
        self._supervisor = Supervisor(backend, limits or Limits())
        self._frames = Frames(self._supervisor, backend)
        self._positions = Positions(self._supervisor)
        junction = Junction(self._supervisor)
        self._sweeps = Sweeps(self._supervisor, junction, self._positions)
        self._gate = Gate(self._supervisor, junction, [self._frames, self._sweeps])
        self._frame: AcquiredFrame | None = None
        self._topograph: AcquiredFrame | None = None  # this run's last frame with feedback on
        self._frame_at = self._read_at = -1  # the gate's count of changes at the last frame and reading
        self._shapes = StreamShapes("frame", "stm")
        self.safe_state: SafeState | None = None  # as last reached
        super().__init__(name=name, **kwargs)
        # ophyd lets no component have this name.
        self.position = Position(name=f"{name}_position", parent=self, field="position", units="nm")
        secure_at_exit(self._gate, handle_signals=handle_signals)

    @property
    def backend(self) -> Backend:
        """The link beneath the device. Writing through it skips every limit."""
        return self._supervisor.backend

    @property
    def clock(self) -> Clock:
        """The microscope's time: the wall clock on an instrument, and faster on a simulator."""
        return self.backend.clock

    @property
    def limits(self) -> Limits:
        return self._supervisor.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        if not isinstance(limits, Limits):
            raise TypeError(f"limits must be a Limits, not {limits!r}.")
        if self._gate.active:
            raise STMError("The limits cannot change during a run or a move. Wait for its end.")
        self._supervisor.limits = limits

    @property
    def fallback(self) -> tuple[float, float] | None:
        """The (bias_mV, setpoint_pA) that a pause or any ending ramps to. Each run resets it to None."""
        return self._gate.fallback

    @fallback.setter
    def fallback(self, setting: tuple[float, float] | None) -> None:
        self.parking.check_value(setting)
        self._gate.access.admit()
        self._gate.fallback = None if setting is None else pair(setting, "(bias_mV, setpoint_pA)")

    @property
    def hints(self) -> dict[str, list[str]]:
        return {"fields": [signal.name for signal in self._read_signals() if signal.kind == Kind.hinted]}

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
        """Run `preflight` in the background, for `bps.prepare`. It also fails on a microscope in use."""
        return self._gate.submit(self, lambda job: self.preflight())

    def secure(self, setting: tuple[float, float] | None = None) -> SafeState:
        """Stop everything and make the junction safe. This blocks, and never raises.

        A tip that has crashed, or is near the end of Z, is withdrawn. A setting made by hand is left alone.

        Parameters
        ----------
        setting
            The (bias_mV, setpoint_pA) to ramp to afterwards. By default the junction stays where it is.

        Returns
        -------
        SafeState
            How the microscope is left, and what could not be confirmed. `safe_state` keeps it.
        """
        if self._gate.access.is_another_plan:
            return SafeState.unknown("the state of the junction: another plan is using the microscope.")
        return self._note_safe_state(self._gate.secure(setting))

    def trigger(self) -> Status:
        """Take one frame."""
        return self._trigger(self, FrameMode())

    def read(self) -> dict[str, dict[str, Any]]:
        """Return the last frame with its own read-backs; after a later move, with the present ones."""
        if calling_plan():
            self._gate.watchdog.raise_if_unreported()
            if self._frame is None:
                raise FrameLost(
                    "There is no frame to read: none was triggered, or it was stopped or failed. Trigger "
                    "one and wait for it, or read stm.state for the settings alone."
                )
        is_current = self._frame_at == self._gate.changes
        readout, now = Readout(self, self._frame if is_current else None), time.time()
        self._read_at = -1 if is_current else self._gate.changes
        if self._supervisor.staged:
            self._shapes.read.add(self.z_pm.pick(readout).shape)
        return {
            signal.name: {"value": signal.pick(readout), "timestamp": now} for signal in self._read_signals()
        }

    def describe(self) -> dict[str, dict[str, Any]]:
        if self._supervisor.staged:
            self._shapes.described.add(tuple(self._next_shape()))
        return super().describe()

    def stage(self) -> list[Any]:
        """Claim the microscope, remember the operator's settings, and start watching for manual changes."""
        self._gate.access.admit()
        self.interlock.raise_if_set()
        if self._supervisor.staged:
            if self._gate.staged_by is not calling_plan():
                raise self._gate.access.refuse_staging()
            raise RedundantStaging(f"{self.name} is already staged. Unstage it first.")
        self._gate.stage()
        self.safe_state = None
        return super().stage()

    def unstage(self) -> list[Any]:
        """Reach the safe state, and restore the operator's scan settings."""
        if not self._gate.access.may_unstage():
            return []
        if self._gate.active:
            self._note_safe_state(self._gate.unstage())
        self._gate.fallback = self._topograph = None
        unstaged = super().unstage()
        streams = self._shapes, self.sweep.shapes, self.z_sweep.shapes
        try:
            self._gate.watchdog.reset()
            for shapes in streams:
                shapes.check()
        finally:
            for shapes in streams:
                shapes.clear()
        return unstaged

    def stop(self, *, success: bool = False) -> None:
        """End any scan, and leave a ramp at the safe step that it has reached."""
        if not (self._gate.access.is_another_plan or self._gate.stop(quietly=success)):
            raise STMError("A move or a scan does not stop. Check the microscope.")

    def pause(self) -> None:
        if not self._gate.access.is_another_plan and (safe := self._gate.pause()):
            self._note_safe_state(safe)

    def resume(self) -> None:
        self._gate.resume(self)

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
        for signal in (self.current, self.z):
            signal.unsubscribe_all()
        if self._gate.active:
            self._note_safe_state(self._gate.unstage())
        self._gate.close()
        super().destroy()

    def _trigger(self, device: Any, mode: FrameMode) -> Status:
        self._gate.access.admit()
        self.interlock.raise_if_set()
        self._shapes.check()
        channels = [signal.field for _, _, signal in self.walk_signals() if isinstance(signal, Channel)]
        channels += LOCKIN_CHANNELS if mode.lockin_mV else ()

        def acquire(job: Job) -> None:
            self._frame = None
            scan = ModeScan(mode, self._topograph, self._supervisor, self._gate.junction, self._positions)
            self._frame, self._frame_at = self._frames.acquire(job, channels, scan), self._gate.changes
            if mode.height_pm is None and self._supervisor.staged:
                self._topograph = self._frame

        self._frame = None  # also if the job never starts
        return self._gate.submit(device, acquire)

    def _note_safe_state(self, safe: SafeState) -> SafeState:
        self.safe_state = safe
        if not safe.confirmed:
            logger.warning("CHECK THE MICROSCOPE. %s is left: %s", self.name, safe.left_as)
        return safe

    def _read_signals(self) -> list[Any]:
        return [
            signal for _, _, signal in self.walk_signals() if signal.kind & signal.parent.kind & Kind.normal
        ]

    def _next_shape(self) -> list[int]:
        """Return the shape of the images that a stream described now will receive.

        Bluesky describes a stream either before its first frame, or just after reading that frame.
        """
        is_current = self._supervisor.staged and self._frame_at == self._gate.changes
        frame = self._frame if is_current or self._read_at == self._gate.changes else None
        scan = frame.scan if frame else self.scan.settings()
        return [scan.lines, scan.pixels]

    def _repr_info(self) -> Any:
        yield from (("source", self.backend.source), ("name", self.name))
