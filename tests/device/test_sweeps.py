"""Placing the tip and sweeping, on every back end, against the simulator's truth."""

import math
from dataclasses import replace

import numpy as np
import pytest
from bluesky import RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp

from bluesky_autostm.model import Spectrum, Sweep, ZSpectrum, ZSweep
from harness.bench import untouched
from harness.rigs import rig
from ophyd_devices.stm import (
    Interrupted,
    LimitError,
    Limits,
    LinkLost,
    ManualChange,
    SpectrumLost,
    STMError,
    TipCrash,
)
from sim_ioc.physics import LockIn

from .helpers import WAIT_S, after, events, eventually, setting

SWEEP = Sweep(bias_mV=(-500, 500), points=41, point_time_s=0.02)
START = (510, 50, True)


def take(sweeper, sweep=SWEEP):
    sweeper.put(sweep)
    sweeper.trigger().wait(WAIT_S)
    data = {key: each["value"] for key, each in sweeper.read().items()}
    return Spectrum.from_data(data) or ZSpectrum.from_data(data)


def frozen_sweep(r, at=0.25):
    """Start a sweep that stays where feedback would crash the tip, until it is stopped."""
    r.instrument.inject("frozen_scan", at, during="sweep")
    r.stm.sweep.put(SWEEP)


def test_a_spectrum_is_the_instruments_own_and_is_taken_where_the_tip_was_sent(r, RE):
    sweep = Sweep(bias_mV=(-500, 500), points=201, point_time_s=0.02)
    RE(bps.mv(r.stm.position, (1.25, -2), r.stm.sweep, sweep))
    (data,) = events(RE, bp.count([r.stm.sweep]))
    spectrum, truth, now = Spectrum.from_data(data), r.instrument.spectrum(), r.instrument.status()
    np.testing.assert_allclose(spectrum.bias_mV, np.linspace(-500, 500, 201), atol=1e-3)
    np.testing.assert_allclose(spectrum.current_pA, truth.current_pA, rtol=1e-5)
    np.testing.assert_allclose(spectrum.current_back_pA, truth.current_back_pA, rtol=1e-5)
    assert np.isnan(spectrum.lockin_pA).all()
    assert (spectrum.x_nm, spectrum.y_nm, now.x_nm, now.y_nm) == pytest.approx((1.25, -2) * 2)
    assert (spectrum.held_bias_mV, spectrum.setpoint_pA) == pytest.approx(START[:2])
    assert spectrum.duration_s >= sweep.duration_s
    assert setting(r) == START
    assert {key: list(np.shape(value)) for key, value in data.items()} == {
        key: each["shape"] for key, each in r.stm.sweep.describe().items()
    }


def test_repeats_are_averaged_and_the_lock_in_measures_the_slope_and_is_put_back(make):
    r, operators = (
        make(),
        LockIn(amplitude_mV=0 if make.kind == "nanonis" else 3),
    )  # that server keeps its own
    r.instrument.set_lockin(operators)
    sweeps = []
    start = r.instrument.start_sweep
    r.instrument.start_sweep = lambda plan: (start(plan), sweeps.append(r.instrument.spectrum()))
    spectrum = take(r.stm.sweep, replace(SWEEP, bias_mV=(500, -500), repeats=3, lockin_mV=20))
    assert len(sweeps) == 3
    np.testing.assert_allclose(spectrum.current_pA, np.mean([s.current_pA for s in sweeps], 0), atol=1e-3)
    slope_pA_per_mV = np.gradient(spectrum.current_pA, spectrum.bias_mV)
    assert spectrum.lockin_pA.mean() / spectrum.lockin_mV == pytest.approx(slope_pA_per_mV.mean(), rel=0.15)
    assert r.instrument.lockin.amplitude_mV == pytest.approx(operators.amplitude_mV)


def test_a_z_sweep_retracts_and_shows_the_barrier(r):
    spectrum = take(r.stm.z_sweep, ZSweep(height_pm=(-40, 80), points=25))
    slope_per_nm = 1e3 * np.polyfit(spectrum.height_pm, np.log(spectrum.current_pA), 1)[0]
    assert -slope_per_nm == pytest.approx(10.25 * math.sqrt(r.instrument.microscope.tip.barrier_eV), rel=0.15)
    assert np.interp(0, spectrum.height_pm, spectrum.current_pA) == pytest.approx(START[1], rel=0.3)
    assert setting(r) == START


def test_what_the_limits_forbid_is_refused_before_anything_moves():
    with rig("direct", limits=Limits(max_sweep_current_pA=1500)) as r:
        stm = r.stm
        stm.junction.put((100, 500))
        before = untouched(r.instrument)
        for part, value, words in [
            (stm.sweep, SWEEP, r"draw 2500 pA, over the limit of 1500 pA .* within 300 mV"),
            (stm.sweep, replace(SWEEP, bias_mV=(0, 2500)), "over the limit of 2000 mV"),
            (stm.sweep, replace(SWEEP, bias_mV=(-0.05, 0.05)), "in volts"),
            (stm.sweep, replace(SWEEP, bias_mV=(5, 5)), "two different ends"),
            (stm.sweep, replace(SWEEP, bias_mV=(0, math.nan)), "finite"),
            (stm.sweep, replace(SWEEP, points=10.5), "whole number"),
            (stm.sweep, replace(SWEEP, point_time_s=20), "max_feedback_off_s"),
            (stm.sweep, replace(SWEEP, repeats=1000), "max_sweep_s"),
            (stm.sweep, replace(SWEEP, lockin_mV=200), "max_lockin_mV"),
            (stm.sweep, replace(SWEEP, bias_mV=(0, 100), lockin_mV=60), "half of the bias"),
            (stm.sweep, (-500, 500), "takes a Sweep"),
            (stm.z_sweep, SWEEP, "takes a ZSweep"),
            (stm.z_sweep, ZSweep(height_pm=(0, -300)), "max_approach_pm"),
            (stm.z_sweep, ZSweep(height_pm=(0, -100)), "max_sweep_current_pA.* by 50 pm"),
            (stm.z_sweep, ZSweep(height_pm=(0, 0.3)), "in nm"),
            (stm.position, (0, 1001), "max_offset_nm"),
            (stm.position, 3, "two numbers"),
        ]:
            for request in (part.check_value, part.set):
                with pytest.raises(LimitError, match=words):
                    request(value)
        assert untouched(r.instrument) == before
        stm.sweep.check_value(SWEEP, (500, 100))
        assert (stm.abilities.get().max_current_pA, stm.abilities.get().preamplifier_pA) == (1500, 10_000)

        stm.sweep.put(replace(SWEEP, bias_mV=(-250, 250)))
        stm.setpoint.put(900)  # after the sweep was accepted
        assert isinstance(stm.sweep.trigger().exception(WAIT_S), LimitError)
        stm.feedback.put(False)
        for status in (stm.position.set((1, 1)), stm.sweep.trigger()):
            assert "with feedback off" in str(status.exception(WAIT_S))
        assert r.instrument.status().sweep_count == 0


def test_a_lost_sweep_leaves_the_junction_as_it_was_and_the_next_succeeds(r):
    r.stm.stage()
    for fault in ("frozen_scan", "partial_frame", "nan_frame", "loop_left_open"):
        r.instrument.inject(fault, 0.25, during="sweep")  # at 0 mV
        with pytest.raises(SpectrumLost):
            take(r.stm.sweep)
        with pytest.raises(SpectrumLost, match="no spectrum to read"):
            r.stm.sweep.read()
        assert setting(r) == START
    take(r.stm.sweep)
    r.instrument.inject("stale_frame", during="sweep")
    with pytest.raises(SpectrumLost):
        take(r.stm.sweep)
    assert r.instrument.microscope.crashes == 0


def test_a_crash_in_a_sweep_withdraws_the_tip_with_the_bias_back(r):
    r.instrument.inject("crash", 0.25, during="sweep")
    with pytest.raises(TipCrash):
        take(r.stm.sweep)
    assert r.instrument.status().withdrawn
    assert setting(r) == (*START[:2], False)


def test_a_tip_that_someone_withdraws_in_a_sweep_stays_so_even_if_the_controller_closes_the_loop():
    with rig("direct") as r:
        frozen_sweep(r)
        after(r, "start_sweep", r.instrument.microscope.withdraw)
        after(r, "stop_sweep", lambda: r.instrument.set_feedback(True))
        assert isinstance(r.stm.sweep.trigger().exception(WAIT_S), ManualChange)
        assert r.instrument.status().withdrawn
        assert setting(r) == (*START[:2], False)


def test_a_current_over_the_limit_stops_the_sweep():
    with rig("direct", limits=Limits(max_sweep_current_pA=500)) as r:
        frozen_sweep(r, at=0.01)
        after(r, "start_sweep", lambda: setattr(r.stm.backend, "current_pA", lambda: -600.0))
        assert "reached 500 pA" in str(r.stm.sweep.trigger().exception(WAIT_S))
        assert setting(r) == START


@pytest.mark.parametrize("ending", ["resume", "abort", "halt"])
def test_a_pause_in_a_sweep_brings_the_bias_back_first_though_the_controllers_stop_does_not(make, RE, ending):
    r = make()
    stop = r.instrument.stop_sweep
    r.instrument.stop_sweep = lambda *_, **__: stop(restores=False)
    frozen_sweep(r)

    def pause():
        eventually(lambda: r.instrument.status().sweeping)
        RE.loop.call_soon_threadsafe(RE.loop.create_task, RE._request_pause_coro(False))
        eventually(lambda: r.stm._gate._worker._jobs[0].cancelled)

    after(r, "start_sweep", pause)
    found = []
    with pytest.raises(RunEngineInterrupted):
        RE(bp.count([r.stm.sweep]), {"event": lambda name, doc: found.append(doc["data"])})
    assert setting(r) == START
    getattr(RE, ending)()
    assert len(found) == (ending == "resume")
    assert r.stm.safe_state.confirmed
    assert r.instrument.microscope.crashes == 0


def test_after_a_lost_link_nothing_moves_until_the_sweep_is_known_to_have_ended(r):
    frozen_sweep(r)
    after(r, "start_sweep", lambda: (eventually(lambda: r.instrument.status().sweeping), r.kill_link()))
    assert isinstance(r.stm.sweep.trigger().exception(WAIT_S), LinkLost)
    assert "that the sweep has stopped" in r.stm.secure().left_as
    r.restore_link()
    r.stm.bias.put(400)
    assert setting(r) == (400, 50, True)


def test_the_watchdog_ends_a_sweep_that_a_lost_link_left_behind():
    with rig("direct", limits=Limits(max_feedback_off_s=0.1)) as r:
        r.instrument.inject("frozen_scan", 0.25, during="sweep")
        r.stm.sweep.put(replace(SWEEP, point_time_s=0.001))
        after(r, "start_sweep", r.kill_link)
        assert isinstance(r.stm.sweep.trigger().exception(WAIT_S), LinkLost)
        r.restore_link()
        eventually(lambda: setting(r) == START)


def test_stop_ends_a_sweep_in_real_time(make):
    r = make(speedup=1)
    r.stm.sweep.put(replace(SWEEP, bias_mV=(500, -500), point_time_s=0.3))
    status = r.stm.sweep.trigger()
    eventually(lambda: r.instrument.status().sweeping)
    r.stm.stop()
    assert isinstance(status.exception(WAIT_S), Interrupted)
    assert setting(r) == START


def test_spectra_of_two_lengths_in_one_stream_fail_the_run(RE):
    with rig("direct") as r:

        def plan():
            for points in (11, 21):
                yield from bps.mv(r.stm.sweep, replace(SWEEP, points=points))
                yield from bps.trigger_and_read([r.stm.sweep])

        with pytest.raises(STMError, match="own stream"):
            RE(bpp.stage_wrapper(bpp.run_wrapper(plan()), [r.stm]))
