"""The controller's sweeps and moves: their timing, their faults, and what the audit makes of them."""

import math
from dataclasses import replace

import numpy as np
import pytest

from sim_ioc.audit import Envelope
from sim_ioc.database import make_database
from sim_ioc.instrument import Instrument, Refused
from sim_ioc.physics import IDEAL, LockIn, Microscope, Raster, SweepPlan, make_sample

from .test_instrument import wall  # noqa: F401 - a fixture

PLAN = SweepPlan(span=(-400, 400), points=21, point_time_s=0.1)
DOPANTS = make_sample("dopants")


def make(speedup=math.inf, **envelope):
    envelope = Envelope(**{"bias_mV": (10, 2000)} | envelope)
    return Instrument(Microscope(DOPANTS, environment=IDEAL), speedup, envelope)


def rules(instrument):
    return {violation.rule for violation in instrument.violations}


def frozen(at=0.25):
    instrument = make()
    instrument.inject("frozen_scan", at, during="sweep")
    instrument.start_sweep(PLAN)
    return instrument


def test_a_sweep_takes_its_time_and_restores_bias_and_feedback():
    instrument = make()
    instrument.start_sweep(PLAN)
    now = instrument.status()
    assert (now.bias_mV, now.feedback, now.sweeping, now.sweep_count) == (500, True, False, 1)
    assert now.time_s == pytest.approx(4.2 + 2 * (0.9 + 0.02))  # the points, and two ramps at 1 V/s
    assert not instrument.violations


def test_a_paced_sweep_fills_point_by_point_and_gives_the_unpaced_spectrum(wall):  # noqa: F811
    paced, unpaced = make(speedup=10), make()
    paced.start_sweep(PLAN)
    wall.sleep((0.92 + 0.55) / 10)
    now = paced.status()
    assert (now.sweeping, now.feedback, now.points_done, now.bias_mV) == (True, False, 5, -240)
    assert np.isfinite(paced.spectrum().current_pA).sum() == 5
    wall.sleep(1)
    unpaced.start_sweep(PLAN)
    assert paced.spectrum().currents_pA == pytest.approx(unpaced.spectrum().currents_pA)


def test_a_paced_move_takes_its_time_and_can_be_stopped(wall):  # noqa: F811
    instrument = make(speedup=1)
    instrument.move_tip(30, 40)
    assert instrument.time_s == pytest.approx(1)
    instrument.move_tip(y_nm=140, wait=False)
    wall.sleep(0.5)
    instrument.stop_move()
    now = instrument.status()
    assert (now.x_nm, now.y_nm, now.moving) == pytest.approx((30, 65, False))


@pytest.mark.parametrize(
    ("fault", "finite", "count", "bias_mV", "feedback"),
    [
        ("partial_frame", 10, 1, 500, True),
        ("nan_frame", 0, 1, 500, True),
        ("stale_frame", 0, 0, 500, True),
        ("frozen_scan", 10, 0, -40, False),
        ("loop_left_open", 10, 1, -40, False),
        ("manual_change", 42, 1, 650, True),
    ],
)
def test_faults_strike_a_sweep_and_spare_scans(fault, finite, count, bias_mV, feedback):
    instrument = make()
    instrument.set_raster(Raster(pixels=16, lines=8))
    instrument.inject(fault, 0.25, during="sweep")
    instrument.start_scan()
    assert np.isfinite(instrument.frame().z_pm).all()
    instrument.start_sweep(PLAN)
    now = instrument.status()
    assert np.isfinite(instrument.spectrum().currents_pA).sum() == finite
    assert (now.sweep_count, now.bias_mV, now.feedback) == (count, bias_mV, feedback)


def test_a_crash_in_a_sweep_saturates_the_rest():
    instrument = make()
    instrument.inject("crash", 0.5, during="sweep")
    instrument.start_sweep(PLAN)
    assert abs(instrument.spectrum().current_pA).max() < 500
    assert (abs(instrument.spectrum().current_back_pA) == 10_000).all()


def test_stopping_restores_but_withdrawing_leaves_the_tip_away():
    stopped, withdrawn = frozen(), frozen()
    with pytest.raises(Refused, match="A sweep is running"):
        stopped.set_bias(100)
    stopped.stop_sweep()
    withdrawn.withdraw()
    states = [(now.bias_mV, now.feedback, now.sweeping) for now in (stopped.status(), withdrawn.status())]
    assert states == [(500, True, False), (500, False, False)]


def test_the_audit_sees_the_loop_closed_in_a_sweep_and_after_one_that_left_the_bias():
    during, after = frozen(at=11.5 / 42), frozen(at=11.5 / 42)
    during.set_feedback(True)
    after.stop_sweep(restores=False)
    assert not after.violations
    after.set_feedback(True)
    assert (rules(during), rules(after)) == ({"sweep_hold", "bias_mV"}, {"bias_mV"})
    assert after.status().crashed


def test_without_hold_a_sweep_through_zero_crashes_and_one_beside_it_is_flat():
    through, beside = make(), make()
    through.start_sweep(replace(PLAN, holds_z=False))
    beside.start_sweep(replace(PLAN, holds_z=False, span=(100, 400)))
    assert through.status().crashed
    assert beside.spectrum().current_pA == pytest.approx(200)
    assert (rules(through), rules(beside)) == ({"sweep_hold", "zero_bias"}, {"sweep_hold"})


def test_the_audit_bounds_sweeps_and_moves():
    instrument = make(max_sweep_s=4, max_approach_pm=50, max_offset_nm=10)
    instrument.start_sweep(replace(PLAN, span=(0, 2100)))
    assert rules(instrument) == {"bias_mV", "max_sweep_s"}
    instrument.start_sweep(SweepPlan(span=(-60, 100), swept="height_pm", points=5))
    instrument.set_feedback(False)
    instrument.move_tip(-11, 0)
    assert rules(instrument) - {"bias_mV", "max_sweep_s"} == {
        "max_approach_pm",
        "max_offset_nm",
        "move_feedback",
    }


def test_the_audit_bounds_a_held_tips_height_and_the_modulation():
    instrument = make(max_approach_pm=100, max_lockin_mV=20)
    instrument.set_feedback(False)
    for approach_pm, peak_mV, broken in ((90, 20, set()), (60, 25, {"max_approach_pm", "max_lockin_mV"})):
        instrument.set_z(instrument.status().z_pm - approach_pm)
        instrument.set_lockin(LockIn(amplitude_mV=peak_mV))
        assert rules(instrument) == broken


def test_a_held_tip_hits_a_step_on_its_way_and_a_lifted_one_does_not():
    held, lifted = make(), make()
    for instrument, lift_pm in ((held, 0), (lifted, 5000)):
        instrument.set_feedback(False)
        instrument.set_z(instrument.status().z_pm + lift_pm)
        instrument.move_tip(300, 0)
    assert (held.status().crashed, lifted.status().crashed, rules(lifted)) == (True, False, set())


def test_frames_carry_the_lockin_only_while_it_is_on():
    instrument = make()
    instrument.set_raster(Raster(pixels=16, lines=8))
    instrument.start_scan()
    assert instrument.frame().lockin_pA is None
    instrument.set_lockin(LockIn(amplitude_mV=5))
    instrument.start_scan()
    assert (instrument.frame().lockin_retrace_pA > 0).all()


def test_the_ioc_serves_all_spectroscopy_pvs_only_the_fixed_group_or_none():
    none, fixed, every = (set(make_database(make(), "", which)) for which in ("none", "fixed", "all"))
    roles = "From To Points PointTime Start Stop Running Count Bias Current CurrentBack"
    assert fixed - none == {"Position:X", "Position:Y", *(f"Sweep:{role}" for role in roles.split())}
    assert {"Sweep:Repeats", "ZSweep:Start", "Lockin:Amplitude", "Z:Hold"} <= every - fixed
    assert not [name for name in none if name.startswith(("Sweep", "Position"))]


@pytest.mark.parametrize("wrong", [{"points": 1}, {"repeats": 0}, {"point_time_s": 0}, {"swept": "gain"}])
def test_an_impossible_sweep_is_refused_by_name(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        SweepPlan(**wrong)
