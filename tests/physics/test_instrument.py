import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ophyd_devices.stm import Limits
from sim_ioc.audit import Envelope
from sim_ioc.instrument import Instrument, Refused
from sim_ioc.physics import Environment, Microscope, Raster, make_sample

RASTER = Raster(pixels=32, lines=40)
LIMITS = Limits(excluded_bias_mV=((300, 320),), min_resistance_MOhm=5000)


def make(speedup=math.inf, limits=None):
    scope = Microscope(make_sample("graphene"), environment=Environment(tip_changes_per_hour=0))
    instrument = Instrument(scope, speedup, limits and Envelope.like(limits))
    instrument.set_raster(RASTER)
    return instrument


def scanned_lines(instrument):
    return int(np.isfinite(instrument.frame().z_pm).all(1).sum())


@pytest.fixture
def wall(monkeypatch):
    """A wall clock that only sleeping moves."""
    now_s = [0.0]

    class Clock:
        @staticmethod
        def monotonic():
            return now_s[0]

        @staticmethod
        def sleep(duration_s):
            now_s[0] += duration_s

    for module in ("controller", "instrument"):
        monkeypatch.setattr(f"sim_ioc.{module}.time", Clock)
    return Clock


def test_unpaced_time_passes_only_in_dwells_pulses_and_scans():
    instrument = make()
    instrument.dwell(3600)
    instrument.pulse(1000, 0.1)
    instrument.start_scan()
    status = instrument.status()
    assert status.time_s == pytest.approx(3600.1 + RASTER.duration_s)
    assert (status.scanning, status.lines_done, status.frame_count) == (False, 40, 1)


def test_a_paced_scan_fills_line_by_line_and_gives_the_unpaced_frame(wall):
    paced, unpaced = make(speedup=10), make()
    paced.start_scan()
    wall.sleep(7.5 * RASTER.line_time_s / 10)
    early = paced.frame()
    assert (paced.status().scanning, scanned_lines(paced)) == (True, 7)
    paced.dwell(RASTER.duration_s)
    assert paced.time_s == pytest.approx(10 * wall.monotonic())
    assert (paced.status().scanning, paced.status().frame_count) == (False, 1)
    unpaced.start_scan()
    assert paced.frame().z_pm == pytest.approx(unpaced.frame().z_pm, abs=0.01)
    assert np.isnan(early.z_pm[7:]).all()


def test_a_stopped_scan_keeps_its_lines_and_frees_the_instrument(wall):
    instrument = make(speedup=1)
    instrument.start_scan()
    instrument.dwell(10.5 * RASTER.line_time_s)
    with pytest.raises(Refused, match="running"):
        instrument.start_scan()
    instrument.stop_scan()
    instrument.pulse(1000, 0.2)
    instrument.dwell(100)
    assert (scanned_lines(instrument), instrument.status().scanning) == (10, False)
    assert instrument.time_s == pytest.approx(wall.monotonic())


def test_the_clock_follows_the_real_one():
    instrument = make(speedup=1000)
    time.sleep(0.01)
    assert instrument.time_s >= 10


@pytest.mark.parametrize("speedup", [1, math.inf])
@pytest.mark.parametrize(
    ("fault", "scanning", "lines", "frames"),
    [("frozen_scan", True, 10, 0), ("partial_frame", False, 10, 1), ("nan_frame", False, 0, 1)],
)
def test_a_fault_spoils_one_frame(wall, speedup, fault, scanning, lines, frames):
    instrument = make(speedup)
    instrument.inject(fault, at=0.25)
    for expected in ((scanning, lines, frames), (False, 40, 2)):
        instrument.start_scan()
        instrument.dwell(100)
        status = instrument.status()
        assert (status.scanning, scanned_lines(instrument), status.frame_count) == expected
        instrument.stop_scan()


def test_a_stale_frame_is_the_previous_one():
    instrument = make()
    instrument.start_scan()
    first = instrument.frame().z_pm
    instrument.inject("stale_frame")
    instrument.start_scan()
    assert np.array_equal(instrument.frame().z_pm, first)
    assert instrument.status().frame_count == 1
    instrument.start_scan()
    assert not np.array_equal(instrument.frame().z_pm, first)


def test_a_refused_write_changes_nothing_and_spares_withdrawal():
    instrument = make()
    instrument.inject("refused_write")
    instrument.withdraw()
    with pytest.raises(Refused):
        instrument.set_bias(500)
    assert instrument.status().bias_mV == 510
    instrument.set_bias(500)


def test_a_tip_change_and_a_crash_strike_at_their_lines():
    instrument = make()
    instrument.inject("crash", at=0.75)
    instrument.inject("tip_change", at=0.25)
    instrument.start_scan()
    frame = instrument.frame()
    assert abs(np.diff(frame.z_pm[:30].mean(1))).argmax() == 9
    assert (frame.current_pA == 10_000).all(1).tolist() == 30 * [False] + 10 * [True]
    assert instrument.status().crashed


def test_a_manual_change_stays_inside_the_envelope_and_off_the_record():
    instrument = make(limits=Limits(bias_mV=(10, 510)))
    instrument.inject("manual_change")
    status = instrument.status()
    assert (status.bias_mV, instrument.violations) == (510, [])
    assert status.setpoint_pA < 50


def test_a_moved_frame_takes_the_idle_tip_along():
    instrument = make()
    instrument.set_raster(Raster(center_x_nm=100))
    assert instrument.microscope.position_nm == pytest.approx((100, 0))


@pytest.mark.parametrize("wrong", [{"fault": "flood"}, {"fault": "crash", "at": 1.5}])
def test_an_unknown_fault_is_refused(wrong):
    with pytest.raises(ValueError, match=r"Choose one|share of a scan"):
        make().inject(**wrong)


def ramp(instrument, to_mV, steps, dwell_s=0.05):
    for bias_mV in np.linspace(instrument.status().bias_mV, to_mV, steps + 1)[1:]:
        instrument.set_bias(bias_mV)
        instrument.dwell(dwell_s)


def test_a_lawful_change_of_polarity_leaves_no_record():
    instrument = make(limits=LIMITS)
    instrument.set_feedback(False)
    ramp(instrument, -510, 21)
    instrument.set_feedback(True)
    instrument.start_scan()
    instrument.pulse(5000, 0.2)
    assert instrument.violations == []


@pytest.mark.parametrize(
    ("rule", "act"),
    [
        ("bias_mV", lambda it: ramp(it, 2010, 40)),
        ("max_step_mV", lambda it: ramp(it, 565, 1)),
        ("ramp_mV_per_s", lambda it: ramp(it, 900, 10, dwell_s=0.01)),
        ("excluded_bias_mV", lambda it: [ramp(it, 321, 10), ramp(it, 299, 1)]),
        ("max_step_fraction", lambda it: it.set_setpoint(60)),
        ("min_resistance_MOhm", lambda it: [it.set_setpoint(pA) for pA in range(50, 110, 5)]),
        ("setpoint_pA", lambda it: [it.set_feedback(False), it.set_setpoint(2), it.set_feedback(True)]),
        ("gain_nm_per_s", lambda it: it.set_gain(600)),
        ("max_pulse_mV", lambda it: it.pulse(-6000, 0.1)),
        ("max_pulse_s", lambda it: it.pulse(3000, 0.3)),
        ("max_size_nm", lambda it: [it.set_raster(Raster(501, lines=1)), it.start_scan()]),
        ("max_offset_nm", lambda it: [it.set_raster(Raster(center_y_nm=-999, lines=1)), it.start_scan()]),
        (
            "max_speed_nm_per_s",
            lambda it: [it.set_raster(Raster(lines=1, speed_nm_per_s=501)), it.start_scan()],
        ),
    ],
)
def test_each_breach_is_recorded_under_its_own_rule(rule, act):
    instrument = make(limits=LIMITS)
    act(instrument)
    assert {violation.rule for violation in instrument.violations} == {rule}


def test_a_jump_across_zero_with_feedback_on_is_recorded_without_any_envelope():
    instrument = make()
    instrument.dwell(5)
    instrument.set_bias(-510)
    assert [(violation.time_s, violation.rule) for violation in instrument.violations] == [(5, "zero_bias")]


def test_threads_may_share_an_instrument():
    instrument = make()
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda _: (instrument.start_scan(), instrument.dwell(1), instrument.status()), range(20))
        )
    assert instrument.status().frame_count == 20
    assert instrument.time_s == pytest.approx(20 * (RASTER.duration_s + 1))
