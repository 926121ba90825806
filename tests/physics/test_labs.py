import math
from dataclasses import replace

import numpy as np
import pytest

from ophyd_devices.stm import Limits
from sim_ioc import make_instrument
from sim_ioc.physics import (
    IDEAL,
    LABS,
    SAMPLES,
    Dirt,
    Lab,
    Link,
    Microscope,
    Raster,
    TrueQuality,
    make_lab,
    make_sample,
    sample_from_image,
)
from sim_ioc.physics.feedback import close_loop

from .bench import bench, waves

SHORT = Raster(1.5, 1.5, pixels=128, lines=32)


def test_in_air_z_moves_220_pm_for_a_factor_of_e_and_reads_with_20_pm_of_noise():
    instrument = make_instrument(lab="air")

    def z_pm(setpoint_pA):
        instrument.set_setpoint(setpoint_pA)
        return [instrument.dwell(0.01) or instrument.status().z_pm for _ in range(100)]

    far_pm, near_pm = z_pm(100), z_pm(100 * math.e**3)
    assert (np.mean(far_pm) - np.mean(near_pm)) / 3 == pytest.approx(220, rel=0.15)
    assert 12 < np.std(far_pm) < 35


def test_a_low_barrier_makes_atoms_taller_but_not_steps():
    slow = Raster(2, 2, pixels=64, lines=64, speed_nm_per_s=0.2)
    vacuum, air = bench(), bench(barrier_eV=0.5)
    assert waves(air, air.scan(slow)) == pytest.approx(3 * waves(vacuum, vacuum.scan(slow)), rel=0.02)
    steps = [bench(surface=make_sample("terraces").surface, barrier_eV=barrier) for barrier in (4.5, 0.5)]
    one, other = (np.ptp(scope.scan(replace(slow, width_nm=15)).z_pm) for scope in steps)
    assert one == pytest.approx(other, rel=0.02)


def test_a_16_bit_converter_rounds_and_the_audit_does_not_blame_the_client():
    limits = Limits(min_resistance_MOhm=5)
    instrument = make_instrument(limits=limits, lab="16-bit")
    for command, values in (
        (instrument.set_setpoint, np.geomspace(50, 5, 23)),
        (instrument.set_setpoint, np.geomspace(5, 2000, 58)),
        (instrument.set_bias, np.geomspace(510, 10, 41)),
    ):
        for value in values:
            command(value)
            instrument.dwell(0.1)
    now = instrument.status()
    assert (now.bias_mV, now.setpoint_pA) == pytest.approx((10.071, 2000.122), abs=1e-3)
    assert not instrument.violations
    instrument.set_bias(9.5)
    assert "bias_mV" in {violation.rule for violation in instrument.violations}


def test_read_backs_are_sampled_and_late_and_commands_take_microscope_time():
    link = Link(latency_s=0.05, readback_interval_s=0.5, readback_delay_s=0.3)
    instrument = make_instrument(lab=Lab(link=link))
    instrument.set_bias(400)
    assert (instrument.time_s, instrument.microscope.bias_mV) == (0.05, 400)
    instrument.dwell(0.7)
    first = instrument.status()
    assert first.bias_mV == 510
    assert instrument.status().current_pA == first.current_pA
    instrument.set_bias(300)  # at 0.8 s, after the sample of 0.5 s, which then arrives
    instrument.dwell(0.01)
    assert instrument.status().bias_mV == 400
    instrument.dwell(0.5)
    assert instrument.status().bias_mV == 300


@pytest.mark.parametrize("name", [*SAMPLES, "scan"])
def test_dirt_covers_its_share_of_the_middle_of_any_sample(name):
    noise = np.random.default_rng(0).normal(size=(64, 64))
    sample = sample_from_image(noise, 4) if name == "scan" else make_sample(name)
    raster = replace(sample.raster, pixels=64, lines=64, speed_nm_per_s=1)
    clean, dirty = (
        Microscope(sample, lab=Lab(environment=IDEAL, dirt=dirt)).scan(raster).z_pm
        for dirt in (Dirt(), Dirt(middle_share=0.3))
    )
    covered = dirty - clean > 60
    assert covered.mean() == pytest.approx(0.3, abs=0.08)
    assert covered[26:38, 26:38].mean() > 0.8


def test_dirt_hides_the_lattice_from_a_short_scan_in_the_middle_only():
    scope = Microscope(make_sample("graphene"), lab=replace(LABS["dirt"], environment=IDEAL))
    scope.bias_mV, scope.setpoint_pA = 10, 2000
    small = Raster(1, 1, pixels=64, lines=32)
    middle, corner = (scope.scan(replace(small, center_x_nm=at, center_y_nm=at)) for at in (0, 1.5))
    middle_pm, corner_pm = (
        abs(waves(scope, one, np.gradient(one.z_pm, axis=1))).max() for one in (middle, corner)
    )
    assert middle_pm < 0.1 * corner_pm


def test_scattered_dirt_has_its_coverage():
    lab = Lab(environment=IDEAL, dirt=Dirt(coverage=0.1))
    sample = replace(make_sample("terraces"), surface=bench().sample.surface.terraces)
    z_pm = Microscope(sample, lab=lab).scan(Raster(60, 60, pixels=200, lines=200, speed_nm_per_s=10)).z_pm
    assert (z_pm - np.median(z_pm) > 60).mean() == pytest.approx(0.1, abs=0.03)


def test_hum_in_step_makes_the_difference_of_trace_and_retrace_vary_between_scans():
    def spread(hum_in_step):
        scope = bench(hum_pm=12, hum_in_step=hum_in_step)
        frames = [scope.wait(0.003) or scope.scan(SHORT) for _ in range(8)]
        sizes = [np.std(frame.z_pm - frame.retrace_pm) for frame in frames]
        return max(sizes) / min(sizes)

    assert spread(False) < 1.1
    assert spread(True) > 1.7


@pytest.mark.parametrize("seed", range(8))
def test_true_quality_is_the_ratio_that_frames_show(seed):
    lab = make_lab("random", seed)
    still = replace(lab.environment, drift_nm_per_min=0, creep=0, hysteresis=0, adsorbate_visits_Hz=0)
    sample = bench("island", 100, 100).sample
    scope = Microscope(
        sample, seed, lab=Lab(environment=replace(still, hum_in_step=False, tilt_pm_per_nm=(0, 0)))
    )
    quiet = Microscope(sample, seed, lab=Lab(environment=replace(IDEAL, **_shape_of(still))))
    scope.setpoint_pA = quiet.setpoint_pA = 500
    raster = replace(sample.raster, lines=64)
    signal_pm = quiet.scan(raster).z_pm
    noise_pm = scope.clone().scan(raster).z_pm - signal_pm
    noise_pm -= noise_pm.mean(1, keepdims=True)
    cycles = np.fft.fftfreq(256, 1 / 256)
    weights = cycles**2 / (cycles**2 + (0.3 * 4 / 0.298) ** 2)
    noise = math.sqrt((abs(np.fft.fft(noise_pm, norm="forward")) ** 2 @ weights).mean())
    assert TrueQuality(scope).quality(100, 500) == pytest.approx(signal_pm.std() / noise, rel=0.15)


def _shape_of(environment):
    names = ("temperature_K", "barrier_eV", "corrugation", "preamplifier_Hz", "piezo_Hz")
    return {name: getattr(environment, name) for name in names}


@pytest.mark.parametrize("name", ["oxide", "gapped", "island"])
def test_no_setting_on_a_fine_grid_beats_the_true_best(name):
    sample = make_sample(name)
    truth = TrueQuality(Microscope(sample, 1, lab="random"))
    shares = [
        truth.share(bias_mV, setpoint_pA)
        for bias_mV in np.geomspace(*sample.bias_mV, 25)
        for setpoint_pA in np.geomspace(*sample.setpoint_pA, 10)
        if 1e3 * bias_mV >= sample.min_resistance_MOhm * setpoint_pA
    ]
    assert 0.9 < max(shares) < 1.02


def test_a_blunt_tip_sees_no_lattice():
    sample = make_sample("graphene")
    assert TrueQuality(Microscope(sample)).visible
    assert not TrueQuality(Microscope(sample, tip="blunt")).visible


def test_random_labs_span_the_ranges_and_start_with_a_stable_loop():
    labs = [make_lab("random", seed) for seed in range(200)]
    barriers_eV, temperatures_K = np.array(
        [(lab.environment.barrier_eV, lab.environment.temperature_K) for lab in labs]
    ).T
    assert barriers_eV.min() < 0.12 < 4.5 < barriers_eV.max()
    assert temperatures_K.min() < 5 < 300 < temperatures_K.max()
    for lab, barrier_eV in zip(labs, barriers_eV, strict=True):
        assert not close_loop(lab.gain_nm_per_s, 10.6 * barrier_eV**0.5, 1e-3, lab.environment).oscillation_pm


def test_crashes_and_pulses_are_counted():
    scope = bench()
    scope.pulse(100, 0.01)
    scope.bias_mV = 0
    assert (scope.pulses, scope.crashes, scope.tip_changes) == (1, 1, 0)


def test_an_unknown_lab_is_refused_with_the_choices():
    with pytest.raises(ValueError, match=r"no laboratory 'moon'.*air.*random"):
        make_instrument(lab="moon")


@pytest.mark.parametrize("figure", [{"barrier_eV": 0}, {"hum_pm": -1}, {"creep": math.nan}])
def test_an_impossible_figure_is_refused_by_name(figure):
    with pytest.raises(ValueError, match=next(iter(figure))):
        replace(IDEAL, **figure)
