"""The verdict on bias sweeps whose faults are known."""

import numpy as np
import pytest

from bluesky_autostm.analysis import assess_spectrum
from harness.sweeps import DENSITIES, FAULTS, current_of, sweep

BIAS = np.linspace(-500, 500, 201)


def ohmic(seed=0, noise_pA=0.5):
    return 0.4 * BIAS + np.random.default_rng(seed).normal(0, noise_pA, BIAS.shape)


@pytest.mark.parametrize("density", DENSITIES)
def test_sound_sweeps_pass_despite_noise_capacitance_and_lag(density):
    for seed in range(4):
        bias, forward, backward = sweep(np.random.default_rng(seed), density)
        assert assess_spectrum(bias, forward, backward).faults == ()
        assert assess_spectrum(bias, forward).faults == ()
    noiseless = current_of(DENSITIES[density](np.random.default_rng(0)), BIAS / 500, 1000)
    assert assess_spectrum(BIAS, noiseless, noiseless).is_good


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named_in_either_order_and_sign(fault):
    for seed, density in enumerate(("metal", "resonance", "superconductor")):
        bias, forward, backward = sweep(np.random.default_rng(seed), density, fault, points=401)
        assert fault in assess_spectrum(bias, forward, backward).faults
        assert fault in assess_spectrum(bias[::-1], -forward[::-1], -backward[::-1]).faults
        if fault not in ("drifting", "not_repeatable"):
            assert not assess_spectrum(bias, forward).is_good


def test_drift_is_measured():
    time = np.linspace(0, 1, 402)
    factor = np.exp(-0.2 * time)
    quality = assess_spectrum(BIAS, ohmic() * factor[:201], ohmic(1) * factor[:200:-1])
    assert quality.faults == ("drifting",) and quality.drift == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("noise_pA", [0, 1])
def test_clipping_gives_the_range_that_is_left(noise_pA):
    current = np.clip(ohmic(), -120, 160) + np.random.default_rng(1).normal(0, noise_pA, 201)
    quality = assess_spectrum(BIAS, current)
    assert quality.faults == ("clipped",) and quality.unclipped_mV == pytest.approx((-295, 395), abs=20)


def test_one_clipped_point_needs_the_range():
    current = np.minimum(0.4 * BIAS, 199)
    assert assess_spectrum(BIAS, current).is_good
    assert assess_spectrum(BIAS, current, range_pA=199).faults == ("clipped",)


def test_a_step_that_comes_back_at_the_same_bias_is_the_samples():
    step = 40.0 * (BIAS > 250)
    assert assess_spectrum(BIAS, ohmic() + step, ohmic(1) + step).is_good
    assert assess_spectrum(BIAS, ohmic() + step).faults == ("jumping",)


@pytest.mark.parametrize("current", [ohmic(noise_pA=1) - 0.4 * BIAS, 0 * BIAS, 0 * BIAS + 5, BIAS * np.nan])
def test_no_signal_is_no_pass(current):
    assert not assess_spectrum(BIAS, current).is_good


def test_a_record_that_holds_and_runs_out_and_back_is_folded():
    bias = np.concatenate([np.full(20, -500), BIAS, BIAS[::-1]])
    for factor, faults in ((1, ()), (1.3, ("not_repeatable",))):
        current = np.concatenate([np.full(20, -200), ohmic(), factor * ohmic(1)[::-1]])
        assert assess_spectrum(bias, current).faults == faults


def test_a_fixed_or_shuffled_bias_is_no_sweep():
    assert assess_spectrum(0 * BIAS + 300, ohmic()).faults[0] == "not_swept"
    order = np.random.default_rng(0).permutation(201)
    assert not assess_spectrum(BIAS[order], ohmic()[order]).is_good


def test_the_setpoint_must_be_met():
    assert assess_spectrum(BIAS, ohmic(), setpoint=(-400, 160)).is_good
    assert assess_spectrum(BIAS, ohmic(), setpoint=(-400, 400)).faults == ("off_setpoint",)


def test_a_stack_is_good_only_if_each_spectrum_is():
    quality = assess_spectrum(BIAS, [ohmic(), np.clip(ohmic(), -99, 99)])
    assert [one.is_good for one in quality.each] == [True, False]
    assert quality.diagnosis == "1 of 2 spectra are sound; 1 clipped." and not quality.is_good


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((BIAS, ohmic()[1:]), "201 points"),
        ((None, ohmic()), "bias_mV is None"),
        ((BIAS, ohmic(), [ohmic()] * 2), "one backward sweep for each"),
        (([1, 2], [1, 2]), "3 or more"),
        ((BIAS, ["a"] * 201), "real numbers"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        assess_spectrum(*arguments)
