import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus

from harness.rigs import rig
from ophyd_devices.stm import Interrupted, LimitError, Limits, ManualChange, WriteRefused, ZDive
from sim_ioc.physics import ROOM_TEMPERATURE, SAMPLES, TIPS, Environment, make_sample
from tests.device.helpers import WAIT_S, after, eventually, record_path, setting

START = (510, 50, True)


def test_set_put_and_mv_all_ramp(r, RE):
    r.stm.bias.set(400).wait(WAIT_S)
    r.stm.setpoint.put(80)
    RE(bps.mv(r.stm.gain, 60))
    assert setting(r) == (400, 80, True)
    assert r.stm.setting() == pytest.approx((400, 80))
    assert r.instrument.status().gain == pytest.approx(60)
    assert r.instrument.time_s >= 110 / 1000 + 2 * r.stm.limits.settle_s


@pytest.mark.parametrize(
    "part", ["bias", "setpoint", "gain", "scan.width", "scan.pixels", "junction", "pulse"]
)
def test_nonsense_is_refused_before_anything_moves(part):
    with rig("direct") as r:
        signal = getattr(r.stm, part)
        for value in (math.nan, math.inf, "100", None, 1e9, 5e-10, [1, 2, 3], (math.nan, 100), 1j):
            with pytest.raises(LimitError):
                signal.put(value, force=True)
        assert (setting(r), r.instrument.time_s) == (START, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_two_moves_at_once_need_only_an_allowed_end(r, RE, order):
    r.stm.junction.put((150, 2000))
    for target in [(15, 1000), (20, 2000), (15, 1200)]:  # each has a forbidden corner on one route
        moves = [(r.stm.bias, target[0]), (r.stm.setpoint, target[1])][::order]
        before, path = r.stm.setting(), record_path(r)
        RE(bps.mv(*moves[0], *moves[1]))
        assert setting(r) == (*target, True)
        least = min(before[0] / before[1], target[0] / target[1])
        assert min(bias / setpoint for bias, setpoint, _ in path) >= least * 0.9999


@pytest.mark.parametrize("setpoint_pA", [2000, 1e6])
def test_two_moves_with_a_forbidden_end_move_nothing(r, RE, monkeypatch, setpoint_pA):
    monkeypatch.setattr(
        "ophyd_devices.stm._request._GATHER_S", 0.3
    )  # a loaded machine may stall between them
    with pytest.raises((FailedStatus, LimitError), match=r"limit|outside"):
        RE(bps.mv(r.stm.bias, 15, r.stm.setpoint, setpoint_pA))
    assert setting(r) == START


def test_polarity_changes_with_z_held(r):
    path = record_path(r)
    r.stm.bias.put(-200)
    assert setting(r) == (-200, 50, True)
    held = [bias for bias, _, feedback in path if not feedback]
    assert held[0] >= 460  # a controller may switch with a delay
    assert held[-1] == -510


def test_an_excluded_range_is_crossed_with_z_held(make):
    r = make(limits=Limits(excluded_bias_mV=[(200, 400)]))
    with pytest.raises(LimitError, match="excluded"):
        r.stm.bias.put(300)
    r.stm.bias.put(150)
    r.stm.junction.put((-450, 100))
    r.stm.junction.put((450, 60))
    assert setting(r) == (450, 60, True)


@pytest.mark.parametrize("found", [(4, 3000), (250, 50), (2400, 2)])
def test_an_instrument_found_outside_the_limits_can_come_back(found):
    with rig("direct", limits=Limits(excluded_bias_mV=[(200, 400)])) as r:
        r.instrument.microscope.bias_mV, r.instrument.microscope.setpoint_pA = found
        with pytest.raises(LimitError):
            r.stm.trigger().wait(WAIT_S)
        path = record_path(r)
        r.stm.junction.put((100, 100))
        assert setting(r) == (100, 100, True)
        assert min(bias / setpoint for bias, setpoint, _ in path) >= min(found[0] / found[1], 1)


def test_feedback_stays_off_at_a_forbidden_setting_and_nothing_scans(r, RE):
    RE(bps.mv(r.stm.bias, 0, r.stm.feedback, False))
    for forbidden in (lambda: r.stm.feedback.put(True), lambda: r.stm.trigger().wait(WAIT_S)):
        with pytest.raises(LimitError):
            forbidden()
    assert setting(r) == (0, 50, False)
    RE(bps.mv(r.stm.feedback, True, r.stm.bias, 300))
    assert setting(r) == (300, 50, True)


def test_a_slow_ramp_may_not_keep_the_feedback_off_for_long(make):
    r = make(limits=Limits(ramp_mV_per_s=20))
    with pytest.raises(LimitError, match="feedback off for 51 s"):
        r.stm.bias.put(-100)
    r.stm.bias.put(490)
    assert r.instrument.time_s >= 1


def test_a_held_tip_may_not_saturate_the_preamplifier(r):
    r.stm.junction.put((100, 1000))
    r.stm.feedback.put(False)
    with pytest.raises(LimitError, match="preamplifier"):
        r.stm.bias.put(1500)


def test_a_setpoint_beyond_the_preamplifier_is_refused(make):
    r = make(environment=Environment(preamplifier_range_pA=1000))
    with pytest.raises(LimitError, match="saturates"):
        r.stm.setpoint.put(1000)
    with pytest.raises(RuntimeError, match="saturates"):
        r.stm.preflight()


def test_feedback_left_off_comes_back_by_itself(make, caplog):
    r = make(limits=Limits(max_feedback_off_s=0.2))
    r.stm.feedback.put(False)
    eventually(lambda: "max_feedback_off_s" in caplog.text)
    assert setting(r) == START


def test_a_ramp_into_a_gap_turns_back_before_a_crash(make):
    r = make("gapped")
    with pytest.raises(ZDive, match="turned back to 1500 mV"):
        r.stm.junction.put((100, 300))
    assert setting(r) == (1500, 20, True)
    assert not r.instrument.status().crashed


def test_the_loop_does_not_close_inside_a_gap(make):
    r = make("gapped")  # whose gap is wider on the positive side
    r.stm.bias.put(-200)
    with pytest.raises(ZDive, match="would dive"):
        r.stm.bias.put(200)
    assert setting(r) == (-200, 20, True)
    r.stm.bias.put(500)
    assert not r.instrument.status().crashed


@pytest.mark.parametrize("excluded_from_mV", [20, 600])
def test_a_current_too_faint_to_measure_does_not_pass_for_a_safe_one(excluded_from_mV):
    for seed in range(4):
        with rig("direct", "gapped", seed, Limits(excluded_bias_mV=[(excluded_from_mV, 800)])) as r:
            with pytest.raises(ZDive):
                r.stm.bias.put(10)
            assert (setting(r), r.instrument.status().crashed) == ((1500, 20, True), False)


def test_many_short_ramps_do_not_creep_into_a_gap():
    with rig("direct", "gapped") as r:
        r.stm.junction.put((400, 500))
        with pytest.raises(ZDive):
            for bias_mV in range(400, 100, -5):
                r.stm.bias.put(bias_mV)
        assert r.instrument.microscope.gap_nm > 0.15


@pytest.mark.parametrize("seed", range(12))
def test_ramps_dive_only_near_a_gap_and_never_crash(seed):
    rng = np.random.default_rng(seed)
    sample = make_sample(SAMPLES[seed % 6] if seed < 6 else "gapped", rng)
    limits = Limits(bias_mV=(2, 2000), setpoint_pA=(5, 5000), min_resistance_MOhm=sample.min_resistance_MOhm)
    environment = ROOM_TEMPERATURE if seed % 4 == 1 else None
    with rig("direct", sample, seed, limits, tip=TIPS[seed % 4], environment=environment) as r:
        for _ in range(8):
            bias_mV, setpoint_pA = (
                math.exp(rng.uniform(*np.log(box))) for box in (sample.bias_mV, sample.setpoint_pA)
            )
            bias_mV *= rng.choice([1, 1, -1])
            if limits.allows(bias_mV, setpoint_pA):
                try:
                    r.stm.junction.put((bias_mV, setpoint_pA))
                except ZDive:
                    assert 1.2 * sample.gap_mV[0] < bias_mV < 1.2 * sample.gap_mV[1]
        assert not r.instrument.status().crashed
        assert r.instrument.violations == []


def test_a_tip_that_shortens_in_a_ramp_is_no_dive(r):
    scope = r.instrument.microscope
    after(r, "set_bias", lambda: setattr(scope, "tip", replace(scope.tip, length_pm=-200)), call=6)
    r.stm.bias.put(200)
    assert setting(r) == (200, 50, True)


def test_a_refused_write_ends_a_crossing_with_feedback_on(r):
    after(r, "set_bias", lambda: r.instrument.inject("refused_write"), when=lambda bias: abs(bias) < 20)
    with pytest.raises(WriteRefused, match="busy"):
        r.stm.bias.put(-510)
    assert setting(r) == START


def test_a_write_that_does_not_take_is_reported(r):
    r.stm.backend.set_bias = lambda bias_mV: None
    with pytest.raises(WriteRefused, match="still reads 510"):
        r.stm.bias.put(300)


def test_stopping_a_crossing_closes_the_loop_where_it_was_opened(make):
    r = make(speedup=2)
    status = r.stm.bias.set(-510)
    eventually(lambda: not r.instrument.status().feedback)
    r.stm.stop()
    assert isinstance(status.exception(WAIT_S), Interrupted)
    assert setting(r) == START


@pytest.mark.parametrize(("name", "value"), [("bias_mV", 700), ("setpoint_pA", 70), ("feedback", False)])
def test_a_change_by_hand_ends_a_ramp_and_is_left_alone(r, name, value):
    after(r, "set_bias", lambda: setattr(r.instrument.microscope, name, value), call=3)
    with pytest.raises(ManualChange, match=name):
        r.stm.bias.put(100)
    left = setting(r)
    assert getattr(r.instrument.microscope, name) == value
    assert r.stm.secure(START[:2]).confirmed == (name != "feedback")
    assert setting(r) == left


def test_a_change_by_hand_near_zero_bias_lifts_the_tip(r):
    scope = r.instrument.microscope
    after(r, "set_bias", lambda: setattr(scope, "setpoint_pA", 1500), when=lambda bias: abs(bias) < 11)
    with pytest.raises(ManualChange):
        r.stm.bias.put(-510)
    assert (scope.withdrawn, scope.crashed, scope.setpoint_pA) == (True, False, 1500)


def test_a_change_by_hand_inside_a_gap_lifts_the_tip(make):
    r = make("gapped")
    after(r, "set_bias", lambda: r.instrument.inject("manual_change"), when=lambda bias: 0 < bias < 101)
    with pytest.raises(ManualChange):
        r.stm.bias.put(-510)
    assert (r.instrument.status().withdrawn, r.instrument.status().crashed) == (True, False)


def test_a_tip_withdrawn_by_hand_while_z_is_held_stays_withdrawn(r):
    after(r, "set_bias", r.instrument.withdraw, when=lambda bias: bias < 0)
    with pytest.raises(ManualChange, match="withdrew"):
        r.stm.bias.put(-510)
    assert r.stm.secure(START[:2]).withdrawn


def test_a_pulse_is_bounded_and_leaves_the_junction_as_it_was(r):
    for forbidden in [(6000, 0.05), (3000, 1), (3, 0.05), (3000, 0)]:
        with pytest.raises(LimitError):
            r.stm.pulse.set(forbidden)
    r.stm.pulse.put((-4000, 0.05))
    assert r.instrument.microscope.marks
    assert setting(r) == START


def test_nothing_waits_between_a_read_back_and_the_next_write():
    with rig("direct") as r:
        backend, calls = r.stm.backend, []
        for name in ("state", "sleep", "current_pA", "set_bias", "set_setpoint", "set_feedback"):
            method = getattr(backend, name)
            setattr(backend, name, lambda *args, _n=name, _m=method: (calls.append(_n), _m(*args))[1])
        r.stm.junction.put((-200, 100))
    assert {before for before, call in pairwise(calls) if call.startswith("set_")} == {"state"}
