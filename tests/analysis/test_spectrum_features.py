"""dI/dV, its features and comparisons, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.analysis.spectra import (
    calibrate_lockin,
    compare_spectra,
    compare_with_clean,
    differentiate,
    find_gap,
    find_onset,
    find_peaks,
    fit_barrier,
    normalize_didv,
)
from harness.sweeps import ENERGY, current_of, lorentzian, superconductor

AXIS = np.linspace(-1, 1, 401)
AXES = {"rising": AXIS, "falling": AXIS[::-1], "uneven": np.sinh(1.5 * AXIS) / np.sinh(1.5)}
BIAS = 500 * AXIS
HEIGHT = np.linspace(0, 400, 81)


def measured(density, seed=0, axis=AXIS):
    rng = np.random.default_rng(seed)
    return current_of(density, axis) * rng.normal(1, 0.002, len(axis)) + rng.normal(0, 0.1, len(axis))


@pytest.mark.parametrize("axis", AXES.values(), ids=AXES)
def test_derivative_is_right_and_scatters_as_its_error_says(axis):
    bias = 500 * axis
    current = bias + bias**2 / 1000
    noise = np.random.default_rng(0).normal(0, 1, (100, len(bias))) * np.hypot(0.3, 0.003 * current)
    didv = differentiate(bias, current + noise)
    pulls = (didv.didv_nS - (1 + bias / 500)) / didv.error_nS
    assert abs(pulls.mean()) < 0.05 and pulls.std() == pytest.approx(1, abs=0.15)


def test_lockin_is_calibrated_with_its_sign_and_offset():
    density = 1 + 3 * lorentzian(0.3, 0.3)
    true_nS = np.gradient(current_of(density, AXIS), BIAS)
    assert_allclose(calibrate_lockin(BIAS, measured(density), 0.7 - 9 * true_nS).didv_nS, true_nS, rtol=0.03)
    with pytest.raises(ValueError, match="does not follow"):
        calibrate_lockin(BIAS, measured(density), np.random.default_rng(0).normal(size=401))


def test_normalizing_gives_the_exponent_and_stays_finite_in_a_gap():
    cubic = normalize_didv(differentiate(BIAS, 3 + BIAS**3 / 1e6), floor=1e-4)
    assert_allclose(cubic[abs(BIAS) > 200], 3, rtol=0.01)
    in_gap = normalize_didv(differentiate(BIAS, measured(1.0 * (abs(ENERGY) > 0.5))))[abs(BIAS) < 200]
    assert abs(in_gap).max() < 10


@pytest.mark.parametrize("axis", AXES.values(), ids=AXES)
def test_peaks_steps_and_gaps_are_found_where_they_are_and_nowhere_else(axis):
    def didv(density):
        return differentiate(500 * axis, measured(density, axis=axis))

    peaked, stepped = (
        didv(1 + 4 * lorentzian(0.3, 0.1) + 2 * lorentzian(-0.5, 0.1)),
        didv(2 + np.tanh(30 * ENERGY + 6)),
    )
    peaks = find_peaks(peaked)
    assert [peak.bias_mV for peak in peaks] == pytest.approx([150, -250], abs=3)
    assert (
        peaks[0].width_mV == pytest.approx(55, rel=0.2)
        and abs(peaks[0].bias_mV - 150) < 2 * peaks[0].error_mV
    )
    assert find_onset(stepped).bias_mV == pytest.approx(-100, abs=2)
    assert find_onset(stepped, between_mV=(0, 400)) is None
    gap = find_gap(didv(np.maximum(ENERGY - 0.5, 0) + np.maximum(-0.3 - ENERGY, 0)))
    assert gap.edges_mV == pytest.approx((-150, 250), abs=25) and gap.coherence_peaks_mV is None
    assert find_onset(peaked) is find_gap(peaked) is find_gap(didv(0.02 + abs(ENERGY))) is None
    assert find_peaks(didv(1 + 0.3 * ENERGY)) == ()


def test_a_superconductors_gap_is_that_of_its_coherence_peaks_not_its_impurity_states():
    density = superconductor(0.5) + 9 * lorentzian(0.2, 0.03) + 6 * lorentzian(-0.2, 0.03)
    gap = find_gap(differentiate(3 * AXIS, measured(density), width_mV=0.06))
    assert gap.width_mV == pytest.approx(3.0, rel=0.04)


@pytest.mark.parametrize("sign", [1, -1])
def test_barrier_is_recovered_over_an_offset(sign):
    rng = np.random.default_rng(0)
    curves = sign * 300 * np.exp(-0.010246 * np.sqrt(4.5) * HEIGHT) + rng.normal(1.5, 0.3, (2, 81))
    barrier = fit_barrier(HEIGHT, *curves)
    assert barrier.is_clean and abs(barrier.barrier_eV - 4.5) < 3 * barrier.error_eV < 0.3


def test_barriers_verdict():
    decay = 300 * np.exp(-0.0102 * HEIGHT)
    dirty = fit_barrier(HEIGHT, decay)
    assert dirty.is_good and not dirty.is_clean
    assert "not_decaying" in fit_barrier(-HEIGHT, decay).faults
    assert "not_exponential" in fit_barrier(HEIGHT, 401 - HEIGHT).faults
    assert "jumping" in fit_barrier(HEIGHT, decay * np.where(HEIGHT > 90, 0.5, 1)).faults


def test_a_kinds_peak_is_its_own_despite_the_setpoint_effect():
    clean = 1 + 3 * lorentzian(-0.4, 0.1)  # the tip's, or the surface's
    on = [measured(clean + share * lorentzian(0.4, 0.15), seed) for seed, share in enumerate((2, 3, 4))]
    off = [measured(clean, seed) for seed in (3, 4, 5)]
    kind = compare_with_clean(BIAS, on, off)
    (peak,) = kind.peaks
    assert abs(peak.bias_mV - 200) < 2 * peak.error_mV < 10 and kind.scale < 1
    assert compare_with_clean(BIAS, 0.7 * measured(clean, 6), off).peak is None


def test_a_tip_change_is_told_from_noise_height_and_puddles():
    def puddle(dirac):
        return 0.3 + abs(ENERGY - dirac)

    earlier = [measured(puddle(dirac), seed) for seed, dirac in enumerate(np.linspace(-0.05, 0.05, 6))]
    same = compare_spectra(BIAS, 1.2 * measured(puddle(0.08), 9), earlier)
    assert same.is_firm and not same.differs
    changed = compare_spectra(BIAS, measured(puddle(0) * (1 + lorentzian(0.6, 0.2)), 9), earlier)
    assert changed.differs and changed.bias_mV == pytest.approx(300, abs=60)
    assert not compare_spectra(BIAS, earlier[0], earlier[1]).is_firm
