"""Ramps on instruments unlike the default one: low barriers, noise, converters, delays and tip lift."""

import math
from contextlib import nullcontext
from dataclasses import replace
from itertools import count

import pytest

from harness.ramps import into_a_sharp_gap, random_walk
from harness.rigs import rig
from ophyd_devices.stm import Limits, ManualChange, STMError, WriteRefused, ZDive
from sim_ioc.physics import LABS, Environment, Lab, Link
from tests.device.helpers import WAIT_S, after


def with_barrier(barrier_eV):
    return replace(LABS["air"], environment=replace(LABS["air"].environment, barrier_eV=barrier_eV))


def distort(r, method, change):
    """Pass what a back end's method returns through `change`."""
    original = getattr(r.stm.backend, method)
    setattr(r.stm.backend, method, lambda: change(original()))


def lift_tip_while_held(r, lift_pm):
    """Make the current and Z read as if the controller lifted the tip whenever feedback is off."""
    scope = r.instrument.microscope
    distort(r, "state", lambda state: replace(state, z_pm=state.z_pm + lift_pm * (not state.feedback)))
    true_pA = lambda: math.copysign(scope._junction.current_pA(scope.gap_nm), scope.bias_mV)  # noqa: E731
    distort(r, "current_pA", lambda pA: pA + true_pA() * math.expm1(-lift_pm / 46) * (not scope.feedback))


@pytest.mark.parametrize("barrier_eV", [0.1, 0.3, 4.5])
def test_a_survey_finds_the_barrier_and_leaves_the_junction_as_it_was(barrier_eV):
    with rig("direct", lab=Lab(environment=replace(LABS["16-bit"].environment, barrier_eV=barrier_eV))) as r:
        r.stm.survey.trigger().wait(WAIT_S)
        survey = r.stm.survey.get()
        assert survey.barrier_eV == pytest.approx(barrier_eV, rel=0.3)  # twice the slope's error
        assert survey.unusual == ("in air" in survey.words) == (barrier_eV < 1)
        assert r.stm.setting() == pytest.approx((510, 50), abs=0.16)
        assert r.instrument.time_s < 1


@pytest.mark.parametrize("lab", ["air", "slow-link", with_barrier(0.1)], ids=["air", "slow", "0.1 eV"])
@pytest.mark.parametrize("sample", ["graphene", "gapped"])
def test_ramps_raise_no_false_alarm_and_never_crash(sample, lab):
    walk = random_walk(sample, 3, lab)
    assert (walk.false_alarms, walk.crashed, walk.violations) == ([], False, 0)


@pytest.mark.parametrize("barrier_eV", [0.1, 0.5, 5])
def test_a_gap_stops_a_ramp_at_the_same_bias_whatever_the_barrier(barrier_eV):
    with rig("direct", "gapped", lab=Lab(environment=Environment(barrier_eV=barrier_eV))) as r:
        with pytest.raises(ZDive, match=r"At 2[0-6]\d"):  # the band's edge is at 250 mV
            r.stm.junction.put((100, 300))
        assert not r.instrument.status().crashed


def test_a_survey_made_with_a_dirty_tip_does_not_loosen_the_guard_for_a_clean_one():
    with rig("direct", "gapped") as r:
        scope = r.instrument.microscope
        clean, scope.tip = scope.tip, replace(scope.tip, barrier_eV=0.3)
        r.stm.bias.put(1600)
        r.stm.survey.trigger().wait(WAIT_S)
        assert r.stm.survey.get().unusual
        scope.tip = clean
        with pytest.raises(ZDive, match=r"At 2[0-6]\d"):
            r.stm.bias.put(100)


@pytest.mark.parametrize("kind", ["late", "seldom"])
def test_z_that_is_read_later_than_the_bias_still_stops_a_dive(kind):
    with rig("direct", "gapped") as r:
        history = [(-1.0, r.stm.z.get())]

        def stale(state):
            history.append((now_s := r.instrument.time_s, state.z_pm))
            sampled_s = now_s - 0.3 if kind == "late" else now_s // 0.4 * 0.4
            return replace(state, z_pm=next(z_pm for at_s, z_pm in reversed(history) if at_s <= sampled_s))

        distort(r, "state", stale)
        with pytest.raises(ZDive, match=r"At 2[0-6]\d"):
            r.stm.junction.put((100, 300))
        assert not r.instrument.status().crashed


@pytest.mark.parametrize("step", [0.305, 4.88])
def test_rounding_is_neither_over_the_limit_nor_a_change_by_hand(step):
    lab = Lab(environment=Environment(bias_step_mV=step, current_step_pA=step))
    with rig("direct", lab=lab, limits=Limits(bias_mV=(30, 2000), setpoint_pA=(30, 2000))) as r:
        r.stm.scan.lines.put(2)
        for corner in [(2000, 2000), (30, 30), (30, 2000)]:
            r.stm.junction.put(corner)
            r.stm.trigger().wait(WAIT_S)
            assert r.stm.limits.allows(*r.stm.setting())
        r.stm.stage()
        r.instrument.microscope.bias_mV += 3 * step
        with pytest.raises(ManualChange):
            r.stm.trigger().wait(WAIT_S)
        assert r.instrument.violations == []


@pytest.mark.parametrize(("start_pA", "share"), [(50, 0.5), (50, 0.8), (8, 0.5)])
def test_a_write_that_falls_short_leads_to_no_larger_step(start_pA, share):
    with rig("direct") as r:
        r.stm.setpoint.put(start_pA)
        scope = r.instrument.microscope
        after(r, "set_setpoint", lambda: setattr(scope, "setpoint_pA", start_pA * (1 + share / 10)))
        with (
            pytest.raises(ManualChange, match="limit in the")
            if (start_pA, share) == (50, 0.5)
            else nullcontext()
        ):
            r.stm.setpoint.put(100)
        assert r.instrument.violations == []


def test_late_read_backs_hide_neither_a_manual_change_nor_a_write_that_is_ignored():
    with rig("direct", lab=Lab(link=Link(readback_interval_s=0.2, readback_delay_s=0.2))) as r:
        r.stm.stage()
        r.stm.junction.put((300, 1000))
        r.stm.pulse.put((3000, 0.05))
        after(r, "set_bias", lambda: setattr(r.instrument.microscope, "setpoint_pA", 700), call=2)
        with pytest.raises(ManualChange, match="setpoint"):
            r.stm.bias.put(100)
        r.stm.unstage()
        r.stm.backend.set_setpoint = lambda setpoint_pA: None
        with pytest.raises(WriteRefused, match="still reads 700"):
            r.stm.setpoint.put(50)


@pytest.mark.parametrize("spike_pm", [300, -300, 1e6])
def test_a_single_spike_of_z_is_neither_a_dive_nor_a_crash(spike_pm):
    for at in range(1, 50, 6):
        with rig("direct") as r:
            calls = count()
            distort(r, "state", lambda now: replace(now, z_pm=now.z_pm + spike_pm * (next(calls) == at)))  # noqa: B023
            r.stm.bias.put(200)
            assert (r.instrument.status().bias_mV, r.instrument.status().feedback) == (200, True)
            assert next(calls) > at


@pytest.mark.parametrize("fault", ["spike", "offset"])
def test_neither_a_spike_nor_an_offset_passes_for_current_inside_a_gap(fault):
    with rig("direct", "gapped") as r:
        r.stm.junction.put((-200, 10))
        inside = count()
        if fault == "offset":
            distort(r, "current_pA", lambda pA: pA + 4)
        else:
            scope = r.instrument.microscope
            distort(r, "current_pA", lambda pA: pA + 500 * (scope.bias_mV == 150 and next(inside) == 1))
        with pytest.raises(ZDive, match="would dive"):
            r.stm.bias.put(150)


def test_tip_lift_is_no_dive_and_hides_none():
    with rig("direct") as r:
        lift_tip_while_held(r, 150)
        r.stm.bias.put(-200)
    with rig("direct", "gapped") as r:
        r.stm.junction.put((-200, 300))
        lift_tip_while_held(r, 150)
        with pytest.raises(ZDive):
            r.stm.bias.put(150)


def test_a_tip_lifted_out_of_reach_changes_polarity_only_if_the_gap_is_known():
    with rig("direct") as r:
        lift_tip_while_held(r, 1000)
        with pytest.raises(STMError, match="tip lift"):
            r.stm.bias.put(-200)
        assert (r.stm.setting(), r.stm.feedback.get()) == ((510, 50), True)
        r.stm.limits = Limits(excluded_bias_mV=(-10, 10))
        r.stm.bias.put(-200)


def test_a_target_beyond_the_controllers_range_moves_nothing():
    with rig("direct") as r:
        distort(r, "ranges", lambda ranges: replace(ranges, bias_mV=(-1000, 1000)))
        with pytest.raises(ValueError, match="controller takes"):
            r.stm.bias.put(1500)
        assert r.instrument.time_s == 0


def test_the_default_limits_turn_back_at_the_sharpest_band_edge():
    close_to_the_edge = 20084, 20108
    assert {into_a_sharp_gap(seed) for seed in (0, 1, *close_to_the_edge)} == {"ZDive"}


@pytest.mark.parametrize("seed", [20046, 20057, 20189, 20302, 20502, 20594, 20870])
def test_a_steep_fall_turns_the_ramp_back_before_a_changing_tip_can_hide_it(seed):
    assert into_a_sharp_gap(seed) == "ZDive"


def test_noise_in_z_is_not_taken_for_a_steep_fall():
    assert random_walk("oxide", 20133).false_alarms == []
