"""Lifting the tip clear and bringing it back, and frames with a lock-in or at constant height."""

import asyncio
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import preprocessors as bpp

from bluesky_autostm.model import Frame
from bluesky_autostm.stubs import lift_tip, lower_tip
from harness.rigs import rig
from ophyd_devices.stm import FrameLost, FrameMode, LimitError, ManualChange, TipCrash

from .helpers import WAIT_S, after, events, record_path, setting
from .test_sweeps import take


def test_a_suspender_lifts_the_tip_in_the_middle_of_a_plan_which_goes_on_where_it_was(r, RE):
    stm, gaps_nm, path = r.stm, [], record_path(r)

    async def fill():
        gaps_nm.append(r.instrument.microscope.gap_nm)
        await asyncio.sleep(0)

    def plan():
        yield from bps.mv(stm.parking, (600, 40), stm.junction, (510, 100))
        yield from bps.checkpoint()
        RE.request_suspend(fill, pre_plan=partial(lift_tip, stm), post_plan=partial(lower_tip, stm))
        while not gaps_nm:
            yield from bps.sleep(0.001)
        yield from bps.trigger_and_read([stm])

    (data,) = events(RE, bpp.stage_wrapper(bpp.run_wrapper(plan()), [stm]))
    assert gaps_nm[0] > 300
    assert (data["stm_bias"], data["stm_setpoint"]) == pytest.approx((510, 100))
    (first_back,) = (now for before, now in pairwise(path) if now[2] and not before[2])
    assert first_back == (600, 20, True)
    assert r.instrument.microscope.crashes == 0


def test_a_lifted_tip_stays_up_through_other_requests_and_the_end_of_a_run(r, RE):
    RE(bpp.stage_wrapper(lift_tip(r.stm), [r.stm]))
    assert (r.stm.lift.get(), r.stm.safe_state.confirmed, r.stm.safe_state.withdrawn) == (True, True, True)
    for status in (r.stm.feedback.set(True), r.stm.trigger(), r.stm.position.set((1, 1))):
        assert "lifted" in str(status.exception(WAIT_S))
    assert r.instrument.microscope.gap_nm > 300
    RE(lower_tip(r.stm))
    assert (r.stm.lift.get(), setting(r)) == (False, (510, 50, True))


@pytest.mark.parametrize("staged", [True, False])
@pytest.mark.parametrize("when", ["before", "while lifted"])
@pytest.mark.parametrize("mishap", ["crash", "withdraw"])
def test_a_tip_that_crashed_or_that_someone_else_withdrew_is_never_brought_back(mishap, when, staged):
    with rig("direct") as r:
        if staged:
            r.stm.stage()
        if when == "while lifted":
            r.stm.lift.put(True)
        getattr(r.instrument.microscope, mishap)()
        for _ in range(2):
            r.stm.lift.set(True).exception(WAIT_S)
            assert isinstance(r.stm.lift.set(False).exception(WAIT_S), TipCrash | ManualChange)
            assert r.instrument.status().withdrawn


@pytest.mark.parametrize("interrupted", [False, True])
def test_z_is_not_held_until_the_creep_after_a_long_lift_has_died_down(interrupted):
    with rig("direct") as r:
        scope = r.instrument.microscope
        r.stm.lift.put(True)
        r.instrument.dwell(600)
        if interrupted:
            after(r, "set_feedback", lambda: r.stm._gate.stop(quietly=True, timeout_s=0))
        r.stm.lift.put(False)
        z_pm = scope.z_pm
        r.instrument.dwell(1)
        assert (scope.z_pm - z_pm > 100) if interrupted else (abs(scope.z_pm - z_pm) < 5)
        spectrum = take(r.stm.sweep)
        assert abs(spectrum.z_after_pm - spectrum.z_before_pm) < 20
        assert scope.crashes == 0


def test_a_tip_that_finds_no_sample_is_withdrawn_for_good():
    with rig("direct") as r:
        r.stm.lift.put(True)
        r.stm.backend.current_pA = lambda: 0.0
        assert "No current flowed" in str(r.stm.lift.set(False).exception(WAIT_S))
        assert r.instrument.status().withdrawn
        assert isinstance(r.stm.lift.set(False).exception(WAIT_S), TipCrash)


def test_a_frame_at_constant_height_with_a_lock_in(make, RE):
    r = make()
    stm = r.stm
    stm.scan.size.put((1, 1))
    stm.scan.speed.put(5)

    def plan():
        yield from bps.trigger_and_read([stm])
        yield from bps.mv(stm.frame, FrameMode(lockin_mV=20, height_pm=30))
        yield from bps.trigger_and_read([stm.frame], name="maps")

    plain, held = map(Frame.from_data, events(RE, bpp.stage_wrapper(bpp.run_wrapper(plan()), [stm])))
    truth = r.instrument.frame()
    assert (plain.feedback, held.feedback, np.ptp(held.z_pm)) == (True, False, 0)
    assert 10 < held.current_pA.mean() < 45  # about half of the setpoint
    assert "lockin_pA" not in plain.channels
    np.testing.assert_allclose(held.channels["lockin_pA"], truth.lockin_pA, rtol=1e-5)
    np.testing.assert_allclose(held.channels["lockin_retrace_pA"], truth.lockin_retrace_pA, rtol=1e-5)
    assert (setting(r), r.instrument.lockin.amplitude_mV) == ((510, 50, True), 0)


def test_constant_height_needs_a_flat_area_and_stops_when_the_current_runs_away(RE):
    with rig("direct") as r:
        stm = r.stm
        stm.stage()
        stm.scan.put(type(stm.scan.settings())(60, 60, 0, 0, 0, 32, 16, 400))
        stm.frame.put(FrameMode(height_pm=0))
        with pytest.raises(LimitError, match="First take a frame of the same area"):
            stm.frame.trigger().wait(WAIT_S)
        stm.trigger().wait(WAIT_S)
        with pytest.raises(LimitError, match=r"Raise height_pm by \d+ pm"):
            stm.frame.trigger().wait(WAIT_S)

        stm.frame.put(FrameMode(height_pm=2000))
        r.instrument.inject("frozen_scan")
        after(r, "start_scan", lambda: setattr(stm.backend, "current_pA", lambda: 1e4))
        with pytest.raises(FrameLost, match="current reached"):
            stm.frame.trigger().wait(WAIT_S)
        assert (setting(r), r.instrument.status().scanning) == ((510, 50, True), False)
        assert r.instrument.microscope.crashes == 0


def test_after_a_pulse_constant_height_needs_a_new_image():
    with rig("direct") as r:
        r.stm.stage()
        r.stm.scan.lines.put(16)
        r.stm.trigger().wait(WAIT_S)
        r.stm.pulse.put((1000, 0.05))
        r.stm.frame.put(FrameMode(height_pm=2000))
        with pytest.raises(LimitError, match="First take a frame of the same area"):
            r.stm.frame.trigger().wait(WAIT_S)
