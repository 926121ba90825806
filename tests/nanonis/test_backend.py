import math
import time
from contextlib import suppress

import numpy as np
import pytest

from ophyd_devices.stm import FrameLost, LimitError, ScanSettings, STMError, TipCrash, WriteRefused
from sim_ioc.nanonis import QUIRKS, random_quirks, wire

from .conftest import reply

HARMLESS = [name for name in QUIRKS if not name.endswith("_feedback")]
SETTINGS = ("Scan.PropsGet", "Scan.BufferGet", "Scan.FrameGet", "Scan.SpeedGet", "ZCtrl.TipLiftGet")


@pytest.mark.parametrize(
    ("quirks", "speedup"),
    [
        *((each, math.inf) for each in [(), *zip(HARMLESS), HARMLESS, *map(random_quirks, range(4))]),
        ((), 30),
        (HARMLESS, 30),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_run_is_right_and_leaves_no_trace_whatever_the_quirk(bench, quirks, speedup):
    b = bench(*quirks, speedup=speedup)
    row_order = "as_scanned" if "bottom_first" in quirks else "top_first"
    stm = b.stm(bias_on="tip" if "tip_bias" in quirks else "sample", row_order=row_order)
    before = [b.true_answer(name, b"") for name in SETTINGS]
    stm.preflight()
    stm.stage()
    stm.junction.set((450, 60)).wait()
    stm.feedback.set(False).wait()
    assert not b.instrument.microscope.feedback
    stm.feedback.set(True).wait()
    stm.scan.set(ScanSettings(4.8, 2, 5, 7, 30, 45, 12, 250)).wait()
    for _ in range(2):
        stm.trigger().wait()
    reading, frame, scope = stm.read(), b.instrument.frame(), b.instrument.microscope
    stm.unstage()

    assert (scope.bias_mV, scope.setpoint_pA) == pytest.approx((450, 60))
    assert tuple(vars(frame.raster).values()) == pytest.approx((4.8, 2, 5, 7, 30, 48, 12, 250))
    sign = -1 if "negative_current" in quirks else 1
    for name, factor in {"z_pm": 1, "retrace_pm": 1, "current_pA": sign, "current_retrace_pA": sign}.items():
        np.testing.assert_allclose(reading[f"stm_{name}"]["value"], factor * getattr(frame, name), rtol=1e-6)
    assert reading["stm_line_time_s"]["value"] == pytest.approx(0.0384)
    if "forgetful_wait" not in quirks:
        assert reading["stm_file"]["value"] == r"C:\Simulated\sim002.sxm"
    assert b.instrument.status().frame_count == 2
    assert [b.true_answer(name, b"") for name in SETTINGS] == before
    assert stm.safe_state.confirmed
    assert b.instrument.violations == []


@pytest.mark.parametrize("quirks", [(), ("forgetful_wait",), ("forgetful_wait", "slots", "lagging_status")])
def test_a_controller_that_is_not_our_simulator_runs_on_the_wall_clock(bench, quirks):
    b = bench(*quirks, speedup=1)
    b.refuse("Util.VersionGet")
    stm = b.stm()
    stm.trigger().wait()
    np.testing.assert_allclose(stm.z_pm.get(), b.instrument.frame().z_pm, rtol=1e-6)
    assert stm.clock.now_s() == pytest.approx(time.monotonic(), abs=10)
    assert not [name for name, _ in b.requests if name.startswith("Sim.")]


def test_the_file_is_named_by_the_wait_that_sees_the_frame_end(bench):
    b = bench("forgetful_wait", speedup=1)
    backend = b.stm().backend
    b.instrument.inject("frozen_scan", at=0.9)
    backend.start_scan()
    b.overrides["Scan.WaitEndOfScan"] = reply("Is", 0, "D:\\\N{MICRO SIGN}m\\a001.sxm")
    backend.wait_for_scan(0.1)
    b.overrides.clear()
    assert backend.images().file == "D:\\\N{MICRO SIGN}m\\a001.sxm"


@pytest.mark.parametrize("fault", ["frozen_scan", "partial_frame", "stale_frame", "nan_frame"])
@pytest.mark.parametrize("quirks", [("zero_fill", "upward_scans"), ("slots",), ("slots", "forgetful_wait")])
def test_a_bad_frame_is_lost_and_the_next_is_good(bench, quirks, fault):
    b = bench(*quirks)
    stm = b.stm()
    b.instrument.start_scan()  # the operator's frame, which the device has never seen
    b.instrument.inject(fault)
    with pytest.raises(FrameLost):
        stm.trigger().wait()
    stm.trigger().wait()
    np.testing.assert_allclose(stm.z_pm.get(), b.instrument.frame().z_pm, rtol=1e-6)


def test_a_stopped_scan_over_an_uncleared_buffer_is_lost(bench):
    b = bench()
    stm = b.stm()
    stm.trigger().wait()
    old = b.instrument.frame()

    def start(name, body):
        answer = b.true_answer(name, body)
        for image, old_image in zip(b.instrument.frame().images, old.images, strict=True):
            image[10:] = old_image[10:]
        return answer

    b.overrides["Scan.Action"] = start
    with pytest.raises(FrameLost, match="last lines"):
        stm.trigger().wait()


@pytest.mark.parametrize("quirks", [(), ("safe_tip_off",), ("missing_modules", "negative_current")])
def test_a_crash_is_noticed_with_or_without_safe_tip(bench, quirks):
    b = bench(*quirks)
    b.instrument.inject("crash", at=0.5)
    with pytest.raises(TipCrash, match="It is withdrawn"):
        b.stm().trigger().wait()
    assert b.instrument.microscope.withdrawn


def test_a_tip_lifted_by_safe_tip_counts_as_crashed_until_we_withdraw_it(bench):
    b = bench()
    backend = b.stm().backend
    b.instrument.withdraw()
    b.overrides["ZCtrl.StatusGet"] = reply("H", 5)
    assert backend.state().tip == "crashed"
    backend.withdraw()
    assert backend.state().tip == "withdrawn"


def test_a_run_needs_none_of_the_optional_commands(bench):
    b = bench("missing_modules", "operator_options")
    b.refuse("Util.VersionGet", "ZCtrl.StatusGet", "ZCtrl.LimitsGet", "ZCtrl.CtrlListGet")
    b.refuse("Signals.RangeGet", "Scan.WaitEndOfScan", "ZCtrl.GainGet")
    stm = b.stm()
    stm.preflight()
    stm.bias.set(500).wait()
    stm.trigger().wait()
    assert math.isnan(stm.gain.get())
    stm.backend.withdraw()
    assert stm.backend.state().tip == "withdrawn"


@pytest.mark.parametrize(
    ("quirk", "claimed"), [("slots", 13000), ("release_14500", 14718), ("one_port", 10000)]
)
def test_a_misleading_release_number_does_no_harm(bench, quirk, claimed):
    b = bench(quirk, "operator_options")
    b.overrides["Util.VersionGet"] = reply(
        "ssII", "Nanonis SPM Control Software", "Generic 5", claimed, claimed
    )
    before = b.true_answer("Scan.PropsGet", b"")
    stm = b.stm()
    stm.trigger().wait()
    np.testing.assert_allclose(stm.z_pm.get(), b.instrument.frame().z_pm, rtol=1e-6)
    assert b.true_answer("Scan.PropsGet", b"") == before


def test_a_grab_of_another_signal_is_never_taken_for_z(bench):
    b = bench()
    b.overrides["Scan.FrameDataGrab"] = reply("smI", "Phase (deg)", np.ones((16, 32)), 0)
    with pytest.raises(STMError, match=r"'Phase \(deg\)', not 'Z \(m\)'"):
        b.stm().trigger().wait()


def test_the_polarity_is_kept_under_a_z_controller_that_may_regulate_the_signed_current(bench):
    b = bench("signed_feedback")
    stm = b.stm()
    bias_mV = stm.bias.get()
    with pytest.raises(LimitError, match="put 'abs' in its name"):
        stm.bias.set(-bias_mV).wait()
    assert not b.count("Bias.Set") and not b.count("ZCtrl.OnOffSet")
    stm.bias.set(0.9 * bias_mV).wait()


def test_nothing_moves_under_a_z_controller_that_does_not_regulate_current(bench):
    b = bench("frequency_feedback")
    stm = b.stm()
    with pytest.raises(STMError, match="does not regulate the current"):
        stm.preflight()
    with pytest.raises(WriteRefused, match="does not regulate the current"):
        stm.setpoint.set(100).wait()
    assert not b.count("ZCtrl.SetpntSet")


@pytest.mark.parametrize("speed", [20, 50, 95, 160, 300, 500])
def test_a_rounded_pixel_time_is_the_next_slower_one(bench, speed):
    b = bench("rounded_pixel_time")
    stm = b.stm()
    stm.scan.set(ScanSettings(3, 3, 0, 0, 0, 256, 16, speed)).wait()
    stm.trigger().wait()
    assert 0 <= b.instrument.frame().raster.pixel_time_s - 3 / 256 / speed < 50e-6


@pytest.mark.parametrize("claimed", [14200, 14718])
def test_saved_modules_that_cannot_be_read_are_never_written(bench, claimed):
    b = bench("release_14200", "operator_options")
    b.overrides["Util.VersionGet"] = reply("ssII", "bluesky-autostm simulator", "", claimed, claimed)
    stm, modules = b.stm(), b.server.scan.saved_modules
    with pytest.raises(STMError, match="Switch continuous scan off"):
        stm.preflight()
    with pytest.raises(WriteRefused, match="Switch continuous scan off"):
        stm.trigger().wait()
    b.true_answer("Scan.PropsSet", wire.pack("IIIssS", [2, 1, 2, "", "", modules]))  # bouncy, autosave Next
    stm.trigger().wait()
    assert not b.count("Scan.PropsSet")


@pytest.mark.parametrize("ignored", ["Scan.BufferSet", "Scan.SpeedSet", "Scan.PropsSet"])
def test_an_option_that_is_not_restored_is_reported(bench, ignored):
    b = bench("operator_options")
    stm = b.stm()
    stm.stage()
    stm.trigger().wait()
    b.overrides[ignored] = reply("")
    with suppress(STMError):
        stm.unstage()
    assert not stm.safe_state.confirmed


def test_a_frame_that_was_not_saved_does_not_get_the_last_ones_file(bench):
    b = bench()
    b.overrides["Scan.WaitEndOfScan"] = reply("Is", 0, "a001.sxm")
    stm = b.stm()
    assert [stm.trigger().wait() or stm.file.get() for _ in range(2)] == ["a001.sxm", ""]


def test_the_options_come_back_after_a_lost_link(bench):
    b = bench("operator_options")
    stm = b.stm()
    before = [b.true_answer(name, b"") for name in SETTINGS]
    stm.stage()
    stm.trigger().wait()
    b.server.stop()
    assert not stm.secure().confirmed
    b.server.start()
    stm.unstage()
    assert [b.true_answer(name, b"") for name in SETTINGS] == before


def test_saturated_drift_compensation_is_reported_once(bench, caplog):
    stm = bench("saturated_drift").stm()
    stm.trigger().wait()
    stm.trigger().wait()
    assert caplog.text.count("saturated in X") == 1
