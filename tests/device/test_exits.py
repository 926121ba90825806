import signal
import subprocess
import sys
import threading
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np
import pytest
from bluesky import RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus

from harness.rigs import rig
from ophyd_devices.stm import FeedbackTimeout, Limits, LinkLost
from sim_ioc import simulated_ioc
from tests.device.helpers import WAIT_S, after, eventually, setting

START = (510, 50, True)


def stuck_scan(make, action):
    """A rig whose next scan hangs, and has `action` done to it from another thread."""
    r = make(speedup=2)
    r.instrument.inject("frozen_scan", 0.0)
    after(r, "start_scan", threading.Thread(target=action).start)
    return r


def test_a_pause_stops_the_scan_and_resuming_scans_again(make, RE):
    r, frames = stuck_scan(make, RE.request_pause), []
    with pytest.raises(RunEngineInterrupted):
        RE(bp.count([r.stm]), {"event": lambda name, doc: frames.append(doc["data"]["stm_z_pm"])})
    assert not r.instrument.status().scanning
    RE.resume()
    assert len(frames) == 1
    assert np.isfinite(frames[0]).all()


def test_a_suspender_stops_the_scan_and_it_is_taken_again(make, RE):
    scanning, frames = [], []

    async def look():
        scanning.append(r.instrument.status().scanning)

    r = stuck_scan(make, lambda: RE.request_suspend(look))
    RE(bp.count([r.stm]), {"event": lambda name, doc: frames.append(doc["data"]["stm_z_pm"])})
    assert scanning == [False]
    assert len(frames) == 1
    assert np.isfinite(frames[0]).all()


@pytest.mark.parametrize("ending", ["abort", "halt", "stop"])
def test_each_ending_stops_the_scan_and_restores_the_settings(make, RE, ending):
    r = stuck_scan(make, getattr(RE, ending))
    r.stm.fallback = (450, 50)
    with pytest.raises(RunEngineInterrupted):
        RE(bp.list_scan([r.stm], r.stm.scan.width, [2]))
    assert not r.instrument.status().scanning
    assert (setting(r), r.instrument.raster.width_nm) == ((450, 50, True), pytest.approx(3))
    assert r.stm.safe_state.confirmed


def test_an_exception_with_feedback_off_leaves_it_on(r, RE):
    def plan():
        yield from bps.mv(r.stm.feedback, False, r.stm.bias, 0)
        raise KeyError

    with pytest.raises(KeyError):
        RE(bpp.stage_wrapper(plan(), [r.stm]))
    assert setting(r) == START


def test_a_pause_closes_an_open_loop_and_resuming_opens_it_again(r, RE):
    def plan():
        yield from bps.mv(r.stm.feedback, False, r.stm.bias, 5)
        yield from bps.checkpoint()
        yield from bps.pause()

    with pytest.raises(RunEngineInterrupted):
        RE(plan())
    assert setting(r) == START
    RE.resume()
    assert setting(r) == (5, 50, False)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_pause_waits_at_the_fallback_and_resuming_returns(r, RE, by_hand):
    def plan():
        yield from bps.mv(r.stm.junction, (400, 80))
        yield from bps.checkpoint()
        yield from bps.pause()
        yield from bps.trigger(r.stm, wait=True)
        assert setting(r) == (400, 80, True)

    r.stm.fallback = START[:2]
    with pytest.raises(RunEngineInterrupted):
        RE(bpp.stage_wrapper(plan(), [r.stm]))
    assert setting(r) == START
    if by_hand:
        r.instrument.microscope.bias_mV = 700
    with pytest.raises(FailedStatus, match="Someone else") if by_hand else nullcontext():
        RE.resume()
    assert setting(r) == ((700, 50, True) if by_hand else START)


@pytest.mark.parametrize("steps", ["cpPp", "cpcPpp", "cppPp", "cpPpPp", "cpcpPcp"])
def test_a_pause_neither_repeats_a_pulse_nor_drops_an_equal_one(RE, steps):
    def plan():
        for step in steps:
            yield from {"c": bps.checkpoint, "p": lambda: bps.mv(r.stm.pulse, pulse), "P": bps.pause}[step]()

    with rig("direct") as r:
        pulse, pulses = (2500, 0.05), []
        r.stm.backend.pulse = lambda *pulse: pulses.append(pulse)
        with suppress(RunEngineInterrupted):
            RE(plan())
        while RE.state == "paused":
            with suppress(RunEngineInterrupted):
                RE.resume()
    assert len(pulses) == steps.count("p")


@pytest.mark.parametrize("then", ["move", "read", "close the loop", "end"])
def test_a_plan_fails_if_its_loop_was_closed_for_it(RE, then):
    def plan():
        yield from bps.mv(r.stm.feedback, False, r.stm.bias, 400)
        eventually(lambda: r.instrument.status().feedback)
        yield from {
            "move": lambda: bps.mv(r.stm.bias, 20),
            "read": lambda: bps.rd(r.stm.current),
            "close the loop": lambda: bps.mv(r.stm.feedback, True),
            "end": bps.null,
        }[then]()

    with rig("direct", limits=Limits(max_feedback_off_s=0.4)) as r:
        with pytest.raises((FailedStatus, FeedbackTimeout), match="max_feedback_off_s"):
            RE(bpp.stage_wrapper(plan(), [r.stm]))
        assert setting(r) == START
        RE(bps.mv(r.stm.bias, 500))


def test_a_scripts_sweep_cannot_go_on_after_its_loop_was_closed():
    with rig("direct") as r:
        r.stm.feedback.put(False)
        r.instrument.dwell(31)
        for bias_mV in (300, 20):
            with pytest.raises(FeedbackTimeout):
                r.stm.bias.put(bias_mV)
        assert setting(r) == START
        r.stm.feedback.put(True)
        r.stm.bias.put(300)


def test_a_lost_link_is_reported_and_made_good_when_it_returns(r, caplog):
    r.stm.stage()
    after(r, "set_bias", r.kill_link, when=lambda bias: abs(bias) < 20)
    with pytest.raises(LinkLost):
        r.stm.bias.put(-510)
    safe = r.stm.secure((400, 50))
    assert not safe.confirmed
    assert "could not confirm that the feedback is back on" in caplog.text
    r.restore_link()
    assert r.stm.secure((400, 50)).confirmed
    assert setting(r) == (400, 50, True)


def test_a_scan_left_running_by_a_lost_link_is_stopped_later(r):
    r.instrument.inject("frozen_scan")
    after(r, "start_scan", r.kill_link)
    with pytest.raises(LinkLost):
        r.stm.trigger().wait(WAIT_S)
    assert "scan has stopped" in r.stm.secure().unconfirmed[0]
    r.restore_link()
    assert r.stm.secure().confirmed
    assert not r.instrument.status().scanning


def test_secure_outlasts_refused_writes_and_bad_arguments(r):
    for _ in range(2):
        r.instrument.inject("refused_write")
    assert r.stm.secure((400, 50)).confirmed
    for bad in [(0, 50), "start", (np.nan, 50)]:
        assert not r.stm.secure(bad).confirmed
    assert setting(r) == (400, 50, True)


def test_a_loop_that_will_not_close_ends_with_the_tip_withdrawn(r):
    r.stm.feedback.put(False)
    r.stm.backend.set_feedback = lambda on: None
    assert r.stm.secure().withdrawn
    assert r.instrument.status().withdrawn


SCRIPT = """
import signal, sys
from bluesky import RunEngine, plans
from ophyd_devices.stm import EpicsSTM

signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
stm = EpicsSTM(sys.argv[1], name="stm")
stm.fallback = (450, 50)
if sys.argv[2] == "exit":
    stm.stage()
    stm.feedback.put(False)
else:
    RunEngine()(plans.list_scan([stm], stm.scan.width, [2]), {"stop": lambda *_: print("closed", flush=True)})
"""


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGHUP", "exit"])
def test_a_program_that_ends_leaves_the_microscope_safe(ending):
    with simulated_ioc(speedup=1, limits=Limits()) as ioc:
        instrument = ioc.instrument
        instrument.raster = replace(instrument.raster, pixels=16)
        command = [sys.executable, "-c", SCRIPT, ioc.prefix, ending]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            if ending != "exit":
                eventually(lambda: instrument.status().scanning)
                process.send_signal(signal.Signals[ending])
                eventually(lambda: not instrument.status().scanning)
                process.send_signal(signal.Signals[ending])  # as service managers do
            output, errors = process.communicate(timeout=WAIT_S)
        expected = (0, "") if ending == "exit" else (-signal.Signals[ending], "closed\n")
        assert (process.returncode, output) == expected, errors
        now = instrument.status()
        assert (now.scanning, now.feedback, now.bias_mV, instrument.raster.width_nm) == (False, True, 450, 3)
        assert instrument.violations == []


UNSTAGED_SCRIPT = """
import os, signal, sys
from bluesky import RunEngine, plan_stubs as bps, preprocessors as bpp
from ophyd_devices.stm import EpicsSTM

def between_steps():
    yield from bps.stage(stm)
    yield from bps.unstage(stm)
    os.kill(os.getpid(), signal.SIGTERM)
    yield from bps.sleep(0.5)
    yield from bps.mv(stm.bias, 400)

stm = EpicsSTM(sys.argv[1], name="stm")
RunEngine()(bpp.run_wrapper(between_steps()), {"stop": lambda _, doc: print(doc["exit_status"], flush=True)})
"""


def test_a_run_is_closed_if_the_signal_comes_while_the_device_is_unstaged():
    with simulated_ioc() as ioc:
        command = [sys.executable, "-c", UNSTAGED_SCRIPT, ioc.prefix]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=WAIT_S, check=False)
    assert (ended.returncode, ended.stdout) == (-signal.SIGTERM, "fail\n"), ended.stderr


HOLDING_SCRIPT = """
import signal, sys
from ophyd_devices.stm import EpicsSTM

signal.signal(signal.SIGINT, signal.default_int_handler)  # the tests may run in the background
stm = EpicsSTM(sys.argv[1], name="stm")
stm.feedback.put(False)
stm.bias.put(-2000)
"""


def test_a_second_ctrl_c_does_not_leave_the_feedback_off():
    with simulated_ioc(speedup=1, limits=Limits()) as ioc:
        status = ioc.instrument.status
        with subprocess.Popen(
            [sys.executable, "-c", HOLDING_SCRIPT, ioc.prefix], stderr=subprocess.PIPE
        ) as script:
            eventually(lambda: status().bias_mV < -200)
            script.send_signal(signal.SIGINT)
            eventually(lambda: status().bias_mV > -100)
            script.send_signal(signal.SIGINT)
            errors = script.communicate(timeout=WAIT_S)[1]
        assert (status().bias_mV, status().feedback) == (510, True), errors


def test_resuming_does_not_acknowledge_a_timeout_that_the_pause_swallowed():
    with rig("direct") as r:
        r.stm.stage()
        r.stm.fallback = (400, 50)
        r.stm.feedback.put(False)
        r.instrument.dwell(31)
        with pytest.raises(FeedbackTimeout):  # as if to a status that a pausing RunEngine no longer waits for
            r.stm.bias.put(300)
        r.stm.pause()
        r.stm.resume()
        with pytest.raises(FeedbackTimeout):
            r.stm.bias.put(20)
