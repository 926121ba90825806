from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import welch

from sim_ioc.physics import Raster, make_sample

from .bench import DECAY_PER_NM, FLAT, bench, waves

NO_TURNS = Raster(0.31, 1, pixels=31, lines=1000, speed_nm_per_s=50)  # 5 kHz, with every tick in the images
STEP = replace(FLAT, step_pm=235, width_nm=20, angle_deg=0)


def in_time(frame):
    return np.hstack([frame.z_pm, frame.retrace_pm[:, ::-1]]).ravel().astype(float)


def density(frame, low_Hz, high_Hz):
    """pm per root Hz."""
    Hz, power = welch(in_time(frame), 1 / frame.raster.pixel_time_s, nperseg=8192)
    return np.sqrt(power[(Hz >= low_Hz) & (Hz <= high_Hz)].mean())


@pytest.mark.parametrize(("gain", "speed_nm_per_s"), [(80, 10), (80, 40), (20, 10)])
def test_rows_shrink_and_shift_as_the_loops_transfer_function_says(gain, speed_nm_per_s):
    scope = bench(surface=replace(bench().sample.surface, rotation_deg=45))
    scope.gain = gain
    still = waves(scope, scope.scan(Raster(3, 3, lines=48, speed_nm_per_s=0.01)))
    frame = scope.scan(Raster(3, 3, lines=48, speed_nm_per_s=speed_nm_per_s))

    s = 2j * np.pi * speed_nm_per_s * scope.sample.surface.peaks_per_nm[:, 0]
    piezo = s / (2 * np.pi * 4000)
    open_loop = DECAY_PER_NM * (0.010 + gain / s) / (1 + s / (2 * np.pi * 1000)) / (1 + piezo / 4 + piezo**2)
    expected = open_loop / (1 + open_loop)
    assert waves(scope, frame) / still == pytest.approx(expected, abs=0.02)
    assert waves(scope, frame, frame.retrace_pm) / still == pytest.approx(expected.conj(), abs=0.02)


def test_the_current_shows_what_the_loop_misses():
    scope = bench("graphene", 10, 1000)
    ground_pm = scope.scan(Raster(lines=8, speed_nm_per_s=0.001)).z_pm
    frame = scope.scan(Raster(lines=8))
    assert frame.current_pA.std() > 20
    assert frame.current_pA == pytest.approx(
        1000 * np.exp(DECAY_PER_NM * (ground_pm - frame.z_pm) / 1e3), rel=2e-3
    )


def test_high_gain_rings_after_a_step_and_then_oscillates():
    def scanned(gain):
        scope = bench("metal", 1000, 10, surface=replace(STEP, step_pm=100))
        scope.gain = gain
        return scope.scan(Raster(8, 1, center_x_nm=9, pixels=512, lines=2, speed_nm_per_s=2000)).z_pm[0]

    assert np.ptp(scanned(80)) <= 100.5
    assert np.ptp(scanned(650)) > 110
    assert scanned(650)[:100].std() < 1 < 10 < scanned(1500)[:100].std()


@pytest.mark.parametrize(("gain", "crashes"), [(80, False), (1, True)])
def test_a_slow_loop_hits_a_step(gain, crashes):
    scope = bench("metal", 10, 2000, surface=replace(STEP, step_pm=400))
    scope.gain = gain
    frame = scope.scan(Raster(20, 1, center_x_nm=10, pixels=128, lines=4, speed_nm_per_s=100))
    assert scope.crashed == crashes
    assert (frame.current_pA[-1] == 10_000).all() == crashes


@pytest.mark.parametrize("setpoint_pA", [10, 100])
def test_preamplifier_noise_costs_more_at_a_low_setpoint(setpoint_pA):
    frame = bench("metal", 10, setpoint_pA, surface=FLAT, preamplifier_pA=1).scan(NO_TURNS)
    expected = 1e3 / np.sqrt(1000) / (DECAY_PER_NM * setpoint_pA)
    assert density(frame, 2, 50) == pytest.approx(expected, rel=0.08)


def test_shot_noise_is_6_femtoamperes_per_root_hertz_at_100_picoamperes():
    frame = bench(surface=FLAT, shot_noise=True).scan(NO_TURNS)
    assert density(frame, 2, 50) == pytest.approx(1e3 * 5.66e-3 / (DECAY_PER_NM * 100), rel=0.08)


@pytest.mark.parametrize("bias_mV", [2, 20])
def test_bias_noise_spoils_a_very_low_bias(bias_mV):
    frame = bench("metal", bias_mV, surface=FLAT, bias_noise_mV=0.1).scan(NO_TURNS)
    assert density(frame, 2, 50) == pytest.approx(
        1e3 * 0.1 / bias_mV / np.sqrt(1000) / DECAY_PER_NM, rel=0.08
    )


def test_flicker_falls_as_one_over_f_and_has_the_stated_rms():
    frame = bench(surface=FLAT, flicker=0.02).scan(replace(NO_TURNS, speed_nm_per_s=10, lines=2000))
    assert density(frame, 1, 2) / density(frame, 10, 20) == pytest.approx(np.sqrt(10), rel=0.2)
    assert in_time(frame).std() == pytest.approx(1e3 * 0.02 / DECAY_PER_NM, rel=0.2)


@pytest.mark.parametrize(("mains_Hz", "speed_nm_per_s"), [(50, 10), (60, 25)])
def test_hum_is_fixed_in_time(mains_Hz, speed_nm_per_s):
    scope = bench(surface=FLAT, hum_pA=2, mains_Hz=mains_Hz)
    frame = scope.scan(replace(NO_TURNS, speed_nm_per_s=speed_nm_per_s, lines=200))
    z_pm = in_time(frame) - in_time(frame).mean()
    amplitude_pm = 2 * abs(
        np.mean(z_pm * np.exp(2j * np.pi * mains_Hz * frame.raster.pixel_time_s * np.arange(z_pm.size)))
    )
    assert amplitude_pm == pytest.approx(1e3 * 2 / (DECAY_PER_NM * 100), rel=0.05)


def test_with_z_held_the_current_is_the_image():
    scope = bench("graphene", 10, 500)
    raster = Raster(pixels=64, lines=16, speed_nm_per_s=0.01)
    ground_pm = scope.scan(raster).z_pm
    scope.feedback = False
    frame = scope.scan(raster)
    assert np.ptp(frame.z_pm) == 0
    slope = np.polyfit(ground_pm.ravel(), np.log(frame.current_pA).ravel(), 1)[0]
    assert slope == pytest.approx(DECAY_PER_NM / 1e3, rel=0.1)


def test_hops_grow_as_the_resistance_falls():
    def noise_pm(bias_mV):
        scope = bench("oxide", bias_mV, 400, surface=FLAT)
        scope.sample = replace(scope.sample, hopping_MOhm=make_sample("oxide").hopping_MOhm)
        return scope.scan(replace(scope.sample.raster, lines=64)).z_pm.std()

    assert 3 * noise_pm(1000) < noise_pm(200) < noise_pm(50) / 3
