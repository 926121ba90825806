"""One simulated instrument behind each kind of device: "direct" (no sockets), "epics" and "nanonis"."""

import math
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from uuid import uuid4
from weakref import WeakKeyDictionary

from bluesky_autostm.model import Sweep
from harness.clock import InstrumentClock
from ophyd_devices.stm import STM, EpicsSTM, Limits, LinkLost, ScanSettings, WriteRefused
from ophyd_devices.stm.backend import Images, Ranges, State
from ophyd_devices.stm.errors import FrameLost, SpectrumLost
from ophyd_devices.stm.options import Curves
from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.instrument import Instrument, Refused
from sim_ioc.physics import Raster, SweepPlan

KINDS = ("direct", "epics", "nanonis")

LOCKIN_CHANNELS = ("lockin_pA", "lockin_retrace_pA")

_SOURCES = WeakKeyDictionary()  # two back ends on one instrument have to share its lock


@dataclass
class Rig:
    stm: STM
    instrument: Instrument
    kill_link: Callable[[], None]
    restore_link: Callable[[], None]
    spectroscopy_settings: Callable[[], object]  # the operator's, as the controller has them


@contextmanager
def rig(kind, sample="graphene", seed=0, limits=None, *, speedup=math.inf, quirks=None, **microscope):
    """The instrument's audit holds the device to the same limits that the device is given."""
    limits = limits or Limits()
    instrument = make_instrument(sample, seed, speedup, limits, **microscope)
    serve = {"direct": _direct, "epics": _epics, "nanonis": partial(_nanonis, quirks=quirks)}[kind]
    with serve(instrument, limits) as (stm, *parts):
        try:
            yield Rig(stm, instrument, *parts)
        finally:
            stm.destroy()


@contextmanager
def _direct(instrument, limits):
    backend = DirectBackend(instrument)
    yield (
        STM(backend, name="stm", limits=limits),
        backend.kill,
        backend.restore,
        partial(_settings, instrument),
    )


@contextmanager
def _epics(instrument, limits):
    with SimulatedIOC(instrument) as ioc:
        yield (
            EpicsSTM(ioc.prefix, name="stm", limits=limits, clock=InstrumentClock(instrument)),
            ioc.kill,
            ioc.start,
            partial(_settings, instrument),
        )


def _settings(instrument):
    return instrument.lockin, instrument.move_speed_nm_per_s


def _nanonis(instrument, limits, quirks):
    from harness.nanonis_rig import nanonis_rig

    return nanonis_rig(instrument, limits, quirks)


class DirectBackend:
    """A back end, and its clock, that calls the instrument with nothing in between."""

    def __init__(self, instrument):
        self._instrument, self._linked = instrument, True
        self.source = _SOURCES.setdefault(instrument, f"direct://{uuid4().hex[:8]}")
        self._count_before = self._sweeps_before = self._plan = None
        self._operators = {}  # by the command that restores each
        self.clock, self.speedup = self, instrument.speedup

    def kill(self):
        self._linked = False

    def restore(self):
        self._linked = True

    @property
    def instrument(self):
        if not self._linked:
            raise LinkLost("The link is down.")
        return self._instrument

    def _command(self, name, *args):
        try:
            getattr(self.instrument, name)(*args)
        except (Refused, ValueError) as error:
            raise WriteRefused(str(error)) from error

    def now_s(self):
        return self.instrument.time_s

    def sleep(self, duration_s):
        self.instrument.dwell(duration_s)

    wait_for_scan = sleep

    def state(self):
        now = self.instrument.status()
        return State(
            bias_mV=now.bias_mV,
            setpoint_pA=now.setpoint_pA,
            feedback=now.feedback,
            z_pm=now.z_pm,
            tip="withdrawn" if now.withdrawn else "crashed" if now.crashed else "ok",
            scanning=now.scanning,
            lines_done=now.lines_done,
        )

    def current_pA(self):
        return self.instrument.status().current_pA

    def ranges(self):
        environment = self.instrument.microscope.environment
        reach_pm = 1e3 * environment.z_range_nm
        return Ranges(z_low_pm=-reach_pm, z_high_pm=reach_pm, current_pA=environment.preamplifier_range_pA)

    def inspect(self):
        return []

    def set_bias(self, bias_mV):
        self._command("set_bias", bias_mV)

    def set_setpoint(self, setpoint_pA):
        self._command("set_setpoint", setpoint_pA)

    def set_feedback(self, on):
        self._command("set_feedback", on)

    def gain(self):
        return self.instrument.microscope.gain

    def set_gain(self, gain):
        self._command("set_gain", gain)

    def scan_settings(self):
        return ScanSettings(**asdict(self.instrument.raster))

    def set_scan(self, settings):
        self._command("set_raster", Raster(**asdict(settings)))

    def start_scan(self):
        self._count_before = self.instrument.status().frame_count
        self._command("start_scan")

    def stop_scan(self):
        self._command("stop_scan")

    def images(self):
        if self.instrument.status().frame_count == self._count_before:
            raise FrameLost("The scan ended without a new frame.")
        frame = self.instrument.frame()
        names = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA", "line_time_s")
        extra = {name: image for name in LOCKIN_CHANNELS if (image := getattr(frame, name)) is not None}
        return Images(**{name: getattr(frame, name) for name in names}, extra=extra)

    def pulse(self, bias_mV, duration_s):
        self._command("pulse", bias_mV, duration_s)

    def withdraw(self):
        self._command("withdraw")

    def take_over(self):
        pass

    hand_back = close = take_over

    def position_is_stale(self):
        return False

    def lacks(self, option):
        return ""

    def hand_back_options(self):
        for name, value in list(self._operators.items()):
            self._command(name, value)
            del self._operators[name]

    def _borrow(self, name, present, value):
        if value != present:
            self._operators.setdefault(name, present)
            self._command(name, value)

    def position_nm(self):
        now = self.instrument.status()
        return now.x_nm, now.y_nm

    def move_to(self, x_nm, y_nm, speed_nm_per_s):
        self._borrow("set_move_speed", self.instrument.move_speed_nm_per_s, speed_nm_per_s)
        self._command("move_tip", x_nm, y_nm)

    def stop_move(self):
        self._command("stop_move")

    def check_sweep(self, sweep):
        pass

    def set_sweep(self, sweep, slew_mV_per_s, most_pA):
        swept = "bias_mV" if isinstance(sweep, Sweep) else "height_pm"
        timing = {name: getattr(sweep, name) for name in ("points", "point_time_s", "repeats")}
        self._plan = SweepPlan(span=getattr(sweep, swept), swept=swept, **timing)

    def start_sweep(self):
        self._sweeps_before = self.instrument.status().sweep_count
        self._command("start_sweep", self._plan)

    def wait_for_sweep(self, duration_s):
        if not self.instrument.status().sweeping:
            return False
        self.sleep(duration_s)
        return self.instrument.status().sweeping

    def stop_sweep(self):
        self._command("stop_sweep")

    def curves(self):
        if self.instrument.status().sweep_count == self._sweeps_before:
            raise SpectrumLost("The sweep ended without a new spectrum.")
        spectrum = self.instrument.spectrum()
        return Curves(**{item.name: getattr(spectrum, item.name) for item in fields(Curves)})

    def set_lockin(self, amplitude_mV, point_time_s, *, in_frames=False):
        present = self.instrument.lockin
        self._borrow("set_lockin", present, replace(present, amplitude_mV=amplitude_mV))

    def set_z(self, z_pm):
        self._command("set_z", z_pm)
