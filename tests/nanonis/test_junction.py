"""Readings that are stale, writes that are coerced, and a tip that is still on its way."""

import math

import pytest

from ophyd_devices.stm import LimitError, Limits, TipCrash, WriteRefused, ZDive
from sim_ioc.nanonis import wire
from sim_ioc.physics import make_lab

from .conftest import reply


@pytest.mark.parametrize("quirks", [("tip_lift",), ("tip_lift", "slow_feedback", "sampled_signals")])
def test_tip_lift_is_no_dive_and_is_back_as_soon_as_feedback_is_off(bench, quirks):
    b = bench(*quirks)
    stm, lift = b.stm(), b.true_answer("ZCtrl.TipLiftGet", b"")
    bias_mV, setpoint_pA = stm.setting()
    stm.bias.set(-bias_mV).wait()
    assert b.instrument.microscope.bias_mV == pytest.approx(-bias_mV)
    stm.feedback.set(False).wait()
    assert abs(stm.backend.current_pA()) == pytest.approx(setpoint_pA, rel=0.3)
    assert b.true_answer("ZCtrl.TipLiftGet", b"") == lift
    stm.feedback.set(True).wait()


def test_tip_lift_does_not_hide_a_gap(bench):
    b = bench("tip_lift", "current_spikes", sample="gapped")
    with pytest.raises(ZDive):
        b.stm().bias.set(-math.copysign(100, b.instrument.microscope.bias_mV)).wait()
    assert not b.instrument.microscope.crashed


def test_tip_lift_comes_back_after_a_lost_link(bench):
    b = bench("tip_lift")
    backend, lift = b.stm().backend, b.true_answer("ZCtrl.TipLiftGet", b"")
    b.overrides["ZCtrl.OnOffSet"] = lambda *_: b.refuse("ZCtrl.TipLiftSet") or bytes(8)
    b.instrument.set_feedback(False)
    with pytest.raises(WriteRefused):
        backend.set_feedback(False)
    b.overrides.clear()
    backend.set_feedback(True)
    assert b.true_answer("ZCtrl.TipLiftGet", b"") == lift


@pytest.mark.parametrize("period_known", [True, False])
def test_a_spike_is_neither_a_crash_nor_a_current(bench, period_known):
    b = bench("current_spikes", "safe_tip_off")
    if not period_known:
        b.refuse("Util.AcqPeriodGet")
    backend = b.stm().backend
    currents_pA = [backend.current_pA() for _ in range(20)]
    assert len(set(currents_pA)) == 20
    assert currents_pA == pytest.approx([b.instrument.microscope.setpoint_pA] * 20, rel=0.2)
    for _ in range(20):
        b.instrument.dwell(0.013)
        assert backend.state().tip == "ok"
    b.instrument.inject("crash")
    b.instrument.dwell(0.02)
    assert backend.state().tip == "crashed"


@pytest.mark.parametrize(("quirks", "lab"), [(["sampled_signals"], "default"), ([], "cold")])
def test_z_is_never_from_before_the_last_write(bench, quirks, lab):
    b = bench(*quirks, lab=lab)
    backend, scope = b.stm().backend, b.instrument.microscope
    before_pm = backend.state().z_pm
    backend.set_setpoint(scope.setpoint_pA / math.e)
    assert backend.state().z_pm - before_pm == pytest.approx(46, abs=10)


def test_a_laboratorys_converters_latency_and_slow_read_backs_show_through(bench):
    b = bench(lab="16-bit")
    backend = b.stm().backend
    backend.set_bias(500)
    assert backend.state().bias_mV == pytest.approx(1638 * 20_000 / 2**16)

    b, link = bench(lab="slow-link"), make_lab("slow-link").link
    backend, began_s = b.stm().backend, b.instrument.time_s
    before = b.true_answer("Bias.Get", b"")
    backend.set_bias(500)
    assert b.instrument.time_s - began_s == pytest.approx(link.latency_s)
    assert b.true_answer("Bias.Get", b"") == before
    assert backend.controller.sample_period_s == link.readback_interval_s


@pytest.mark.parametrize("refused", [(), ("ZCtrl.LimitsEnabledGet",)])
def test_disabled_z_limits_are_ignored(bench, refused):
    b = bench("stale_z_limits")
    b.refuse(*refused)
    ranges = b.stm().backend.ranges()
    assert (ranges.z_low_pm, ranges.z_high_pm) == (-400e3, 400e3)


def test_enabled_z_limits_count(bench):
    b = bench()
    b.overrides["ZCtrl.LimitsGet"] = reply("ff", 50e-9, -20e-9)
    ranges = b.stm().backend.ranges()
    assert (ranges.z_low_pm, ranges.z_high_pm) == (-20e3, 50e3)


def test_a_slow_withdrawal_is_reported_only_when_it_is_over(bench):
    b = bench("slow_withdraw", "sampled_signals")
    b.instrument.inject("crash", at=0.5)
    with pytest.raises(TipCrash, match="It is withdrawn"):
        b.stm().trigger().wait()
    assert b.instrument.microscope.withdrawn


def test_a_withdrawal_by_hand_is_seen_where_the_z_range_is_unknown(bench):
    b = bench("stale_z_limits", "missing_modules")
    backend = b.stm().backend
    assert backend.state().tip == "ok"
    b.instrument.withdraw()
    assert backend.state().tip == "withdrawn"


def test_a_withdrawal_that_never_ends_is_not_confirmed(bench):
    b = bench()
    b.overrides["ZCtrl.StatusGet"] = reply("H", 6)
    with pytest.raises(WriteRefused, match="still withdrawing"):
        b.stm().backend.state()


def test_a_z_controller_on_hold_is_not_feedback(bench):
    b = bench()
    b.overrides["ZCtrl.StatusGet"] = reply("H", 3)
    assert not b.stm().backend.state().feedback


def test_a_pulse_that_the_output_would_clip_is_not_fired(bench):
    b = bench("small_bias_range")
    stm = b.stm(limits=Limits(max_pulse_mV=5000))
    with pytest.raises(WriteRefused, match="spans only -2000 to 2000 mV"):
        stm.pulse.set((-3000, 0.05)).wait()
    assert not b.count("Bias.Pulse")
    stm.pulse.set((-2000, 0.05)).wait()
    assert b.count("Bias.Pulse") == 1


def test_a_bias_that_the_output_would_clip_is_refused_before_the_ramp(bench):
    b = bench("small_bias_range")
    with pytest.raises(LimitError, match="2000"):
        b.stm(limits=Limits(bias_mV=(10, 3000))).bias.set(2500).wait()
    assert not b.count("Bias.Set")


def test_a_pulse_after_which_the_bias_stays_up_is_no_success(bench):
    b = bench()
    b.overrides["Bias.Pulse"] = lambda *_: b.true_answer("Bias.Set", wire.pack("f", [1.5]))
    with pytest.raises(WriteRefused, match="pulse has not ended"):
        b.stm().backend.pulse(1500, 0.05)
