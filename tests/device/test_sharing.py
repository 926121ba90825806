"""One microscope, and more than one user: second plans and programs, the operator, and a run that died."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from bluesky import RunEngine, RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp

from harness.rigs import DirectBackend, rig
from ophyd_devices.stm import STM, EpicsSTM, InUse, ManualChange
from sim_ioc import simulated_ioc
from tests.device.helpers import WAIT_S, events, setting


@pytest.fixture
def r():
    with rig("direct") as r:
        r.instrument.raster = replace(r.instrument.raster, pixels=32, lines=32)
        yield r


def by_hand(r, **changes):
    r.instrument.raster = replace(r.instrument.raster, **changes)


def start_a_trial(r):
    """Stage, and set a trial's junction, gain and short scan. Return the operator's scan settings."""
    full = r.stm.scan.settings()
    r.stm.stage()
    r.stm.fallback = (510, 50)
    r.stm.junction.put((300, 100))
    r.stm.gain.put(60)
    r.stm.scan.put(replace(full, width_nm=2, height_nm=0.5, center_y_nm=1, pixels=16, lines=4))
    return full


@pytest.mark.parametrize("second", ["RunEngine", "device"])
def test_a_second_user_is_refused_and_disturbs_nothing(r, RE, second):
    stm = r.stm if second == "RunEngine" else STM(DirectBackend(r.instrument), name="stm")
    other, refusals = RunEngine(context_managers=[]), []

    def intrude():
        for plan in (bp.count([stm]), bps.mv(stm.bias, 100), bps.prepare(stm, wait=True)):
            with pytest.raises(Exception, match="in use") as refusal:
                other(bpp.finalize_wrapper(plan, bps.mv(stm.make_safe, (200, 50))))
            refusals.append(refusal.value.__cause__ or refusal.value)

    def first():
        yield from bps.mv(r.stm.parking, (450, 50), r.stm.scan.width, 2)
        yield from bps.trigger(r.stm, wait=True)
        intrude()
        assert (setting(r), r.instrument.raster.width_nm) == ((510, 50, True), 2)
        yield from bps.trigger_and_read([r.stm])

    (data,) = events(RE, bpp.stage_wrapper(bpp.run_wrapper(first()), [r.stm]))
    assert [type(refusal) for refusal in refusals] == [InUse] * 3
    assert np.isfinite(data["stm_z_pm"]).all()
    assert setting(r) == (450, 50, True)
    other(bp.count([stm]))


def test_a_refused_plan_does_not_unstage_a_scripts_run(r, RE):
    start_a_trial(r)
    with pytest.raises(InUse):
        RE(bp.count([r.stm]))
    assert (setting(r), r.instrument.raster.lines) == ((300, 100, True), 4)


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ({"gain": 100}, {}),
        ({"center_x_nm": 20}, {"center_x_nm": 20, "center_y_nm": 1}),
        ({"pixels": 64}, {"pixels": 64}),
        ({"height_nm": 2}, {"width_nm": 2, "height_nm": 2, "center_y_nm": 1}),
    ],
)
def test_after_a_change_by_hand_theirs_stays_and_ours_is_put_back(r, change, left):
    full = start_a_trial(r)
    r.instrument.set_gain(100) if "gain" in change else by_hand(r, **change)
    with pytest.raises(ManualChange):
        r.stm.trigger().wait(WAIT_S)
    r.stm.unstage()
    assert (r.stm.scan.settings(), r.stm.gain.get()) == (replace(full, **left), change.get("gain", 80))
    assert r.stm.safe_state.left_as == "510 mV and 50 pA, feedback on"


@pytest.mark.parametrize("through_device", [False, True])
def test_the_gain_may_be_changed_during_a_pause(r, RE, through_device):
    def plan():
        yield from bps.mv(r.stm.parking, (510, 50), r.stm.bias, 300)
        yield from bps.checkpoint()
        yield from bps.pause()
        yield from bps.trigger_and_read([r.stm])

    found = []
    with pytest.raises(RunEngineInterrupted):
        RE(bpp.stage_wrapper(bpp.run_wrapper(plan()), [r.stm]), {"event": lambda _, doc: found.append(doc)})
    (r.stm.gain.put if through_device else r.instrument.set_gain)(40)
    RE.resume()
    assert (found[0]["data"]["stm_gain"], found[0]["data"]["stm_bias"], r.stm.gain.get()) == (40, 300, 40)


@pytest.mark.parametrize(
    "chosen", [{}, {"center_x_nm": 30, "center_y_nm": 40, "width_nm": 9, "height_nm": 9}]
)
def test_after_a_lost_link_the_next_run_has_the_full_frame_in_any_area_chosen_since(r, RE, chosen):
    full = replace(start_a_trial(r), **chosen)
    r.kill_link()
    r.stm.unstage()
    by_hand(r, **chosen)
    stm = STM(DirectBackend(r.instrument), name="stm")
    assert stm.scan.locate()["setpoint"] == full != stm.scan.settings()
    RE(bp.count([stm]))
    assert (stm.scan.settings(), stm.gain.get()) == (full, 80)


def test_a_new_simulator_on_the_same_port_inherits_nothing(r):
    r.instrument.dwell(100)
    start_a_trial(r)
    short = r.instrument.raster
    r.kill_link()
    r.stm.unstage()
    with rig("direct") as new:
        new.instrument.raster, new.stm.backend.source = short, r.stm.backend.source
        assert STM(new.stm.backend, name="stm").scan.locate()["setpoint"].lines == 4


SCRIPT = """
import sys
from ophyd_devices.stm import EpicsSTM

stm = EpicsSTM(sys.argv[1], name="stm")
stm.stage()
stm.scan.lines.put(8)
print("running", flush=True)
input()
"""


def test_another_program_has_the_microscope_until_it_is_killed():
    with simulated_ioc() as ioc, closing((stm := EpicsSTM(ioc.prefix, name="stm")).backend):
        full, command = stm.scan.settings(), [sys.executable, "-c", SCRIPT, ioc.prefix]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "running\n"
            with pytest.raises(InUse):
                stm.stage()
            process.kill()
        assert stm.scan.settings().lines == 8
        stm.stage()
        assert stm.scan.settings() == full
        stm.unstage()


def test_a_state_folder_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with rig("direct") as r:
        full = start_a_trial(r)
        r.stm.unstage()
        assert r.stm.scan.settings() == full
    assert caplog.text.count("Cannot mark") == 1
