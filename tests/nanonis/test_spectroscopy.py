"""Sweeps on a Nanonis, whatever its release, and however its operator has left it."""

import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.model import ZSweep
from harness.nanonis_rig import spectroscopy_settings
from ophyd_devices.stm import (
    FrameMode,
    LimitError,
    Limits,
    NotOffered,
    SpectrumLost,
    WriteRefused,
    check_nanonis,
)
from tests.device.helpers import WAIT_S, eventually, setting
from tests.device.test_sweeps import START, SWEEP, take

from .conftest import reply

AWKWARD = (
    *("operator_spectroscopy", "closed_spectroscopy", "odd_channels", "lockin_left_on", "atom_tracking"),
    *("tip_lift", "negative_current", "error_codes", "sampled_signals"),
)


@pytest.mark.parametrize(
    "quirks",
    [
        AWKWARD,
        ("tip_bias", "z_distance_retracts", "one_port", "bare_errors", "unmirrored_backward"),
        ("slots", "error_codes", "tip_bias", "negative_current", "slow_feedback"),
        ("release_14200", "split_replies", "missing_modules"),
    ],
    ids=lambda quirks: quirks[0],
)
def test_spectra_are_right_and_leave_no_trace_whatever_the_quirks(bench, quirks):
    b = bench(*quirks)
    stm = b.stm(bias_on="tip" if "tip_bias" in quirks else "sample")
    before = spectroscopy_settings(b.server), b.true_answer("Scan.BufferGet", b"")
    stm.stage()
    stm.position.put((1, -2))
    spectrum, truth = (
        take(stm.sweep, replace(SWEEP, bias_mV=(-300, 500), lockin_mV=10)),
        b.instrument.spectrum(),
    )
    np.testing.assert_allclose(spectrum.bias_mV, np.linspace(-300, 500, 41), atol=1e-3)
    for name in ("current_pA", "current_back_pA", "lockin_pA", "lockin_back_pA"):
        np.testing.assert_allclose(getattr(spectrum, name), getattr(truth, name), rtol=1e-5, err_msg=name)
    assert (truth.x_nm, truth.y_nm, truth.plan.offset_pm, truth.plan.repeats) == pytest.approx((1, -2, 0, 1))
    assert spectrum.current_pA[-1] == pytest.approx(49, rel=0.2)

    take(stm.z_sweep, ZSweep(height_pm=(30, 200), points=11))
    plan = b.instrument.spectrum().plan
    assert plan.offset_pm + plan.axis[[0, -1]] == pytest.approx((30, 200), abs=0.01)

    stm.scan.speed.put(20)
    stm.frame.put(FrameMode(lockin_mV=10))
    stm.frame.trigger().wait(WAIT_S)
    sign = -1 if "negative_current" in quirks else 1  # frames keep the controller's sign
    lockin_pA = stm.frame.read()["stm_lockin_retrace_pA"]["value"]
    np.testing.assert_allclose(lockin_pA, sign * b.instrument.frame().lockin_retrace_pA, rtol=1e-5)
    stm.unstage()
    assert stm.safe_state.confirmed
    assert (spectroscopy_settings(b.server), b.true_answer("Scan.BufferGet", b"")) == before
    assert b.instrument.violations == []


def test_hold_is_checked_before_every_sweep_and_none_starts_without_it(bench):
    b = bench()
    stm = b.stm()
    stm.stage()
    take(stm.sweep)
    b.overrides["BiasSpectr.AdvPropsGet"] = reply("HHHH", 1, 0, 0, 0)
    with pytest.raises(WriteRefused, match="bias sweep's flags"):
        take(stm.sweep)
    assert b.count("BiasSpectr.Start") == 1


@pytest.mark.parametrize("quirks", [("zero_fill",), ("stopped_sweep_fails", "stop_leaves_bias")])
def test_a_sweep_that_is_cut_short_is_lost_however_the_controller_shows_it(bench, quirks):
    b = bench(*quirks)
    stm = b.stm()
    for fault, at in [("partial_frame", 0.95), ("partial_frame", 0.2), ("frozen_scan", 0.5)]:
        b.instrument.inject(fault, at, during="sweep")
        with pytest.raises(SpectrumLost):
            take(stm.sweep, replace(SWEEP, bias_mV=(0, 500)))
    assert np.isfinite(take(stm.sweep).current_pA).all()
    assert (b.count("BiasSpectr.Start"), b.instrument.violations) == (4, [])


@pytest.mark.parametrize("end_mV", [-1500, 1500])
def test_the_controller_itself_stops_a_sweep_at_the_current_limit(bench, end_mV):
    b = bench()
    before = spectroscopy_settings(b.server)
    with pytest.raises(SpectrumLost, match="safe conditions"):  # graphene's current rises faster than Ohm's
        take(b.stm(limits=Limits(max_sweep_current_pA=150)).sweep, replace(SWEEP, bias_mV=(0, end_mV)))
    assert spectroscopy_settings(b.server) == before


def test_an_external_lock_in_is_recorded_once_it_is_named(bench):
    b = bench("external_lockin")
    sweep = replace(SWEEP, lockin_mV=10)
    with pytest.raises(NotOffered, match="lockin_signal"):
        (stm := b.stm()).sweep.put(sweep)
    name = stm.backend.controller.signal_names[2]
    stm.destroy()
    spectrum = take(b.stm(lockin_signal=name).sweep, sweep)
    np.testing.assert_allclose(spectrum.lockin_pA, 0.01 * b.instrument.spectrum().lockin_pA, rtol=1e-5)


def test_what_this_controller_cannot_do_is_refused(bench):
    b = bench("one_port", "stopped_moves", "closed_spectroscopy")
    findings = [each.message for each in check_nanonis(b.address) if each.topic == "spectroscopy"]
    assert ("Open that module" in findings[-1], b.count("BiasSpectr.Open")) == (True, 0)
    stm = b.stm()
    with pytest.raises(LimitError, match="one port"):
        stm.sweep.put(replace(SWEEP, point_time_s=0.3))
    with pytest.raises(LimitError, match="periods of the lock-in"):
        stm.sweep.put(replace(SWEEP, point_time_s=0.001, lockin_mV=5))
    errors = [stm.position.set((x_nm, 0)).exception(WAIT_S) for x_nm in range(1, 6)]
    assert ["0.5 nm from where it was sent" in str(error) for error in errors if error] == [True]


SCRIPT = """
import sys
from bluesky import RunEngine, plans
from bluesky_autostm.model import Sweep
from ophyd_devices.stm import NanonisSTM

stm = NanonisSTM(sys.argv[1], name="stm")
stm.sweep.put(Sweep(bias_mV=(0, 20), points=50, point_time_s=0.25))
RunEngine()(plans.count([stm.sweep]))
"""


def test_sigterm_in_a_sweep_restores_the_bias_the_feedback_and_the_operators_settings(bench):
    b = bench("operator_spectroscopy", "stop_leaves_bias", speedup=1)
    before = spectroscopy_settings(b.server)
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, b.address], stderr=subprocess.PIPE, text=True
    ) as process:
        eventually(lambda: b.instrument.status().sweeping)
        process.terminate()
        errors = process.communicate(timeout=WAIT_S)[1]
    assert (process.returncode, setting(b)) == (-signal.SIGTERM, START), errors
    assert (spectroscopy_settings(b.server), b.instrument.violations) == (before, [])
