"""Spectra against closed forms, with one effect switched on at a time."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.signal import find_peaks

from sim_ioc.physics import (
    IDEAL,
    Dirt,
    Lab,
    LockIn,
    Microscope,
    Raster,
    SweepPlan,
    Tip,
    make_sample,
    true_defects,
    true_grid,
    true_spectra,
)
from sim_ioc.physics.density import METAL, DensityOfStates

from .bench import FLAT, bench

PLAN = SweepPlan(span=(-500, 500), points=101)
STILL = SweepPlan(span=(500, 500), points=2000)
DOPANTS, LEAD = make_sample("dopants"), make_sample("superconductor")


def plain(states=METAL, tip=None, bias_mV=500, **effects):
    """A flat surface with one density of states, held at 200 pA."""
    sample = replace(bench(bias_mV=bias_mV, setpoint_pA=200, surface=FLAT).sample, sublattices=(states,))
    return Microscope(sample, 0, tip or Tip(), replace(IDEAL, **effects))


def ideal(sample, tip=None, **effects):
    return Microscope(sample, 0, tip or Tip(), replace(IDEAL, **effects))


def width(x, y):
    return np.ptp(x[y > y.max() / 2])


@pytest.mark.parametrize("bias_mV", [-900, -200, 150, 900])
def test_the_current_is_the_integral_of_both_densities_and_the_transmission(bias_mV):
    sample, tip = (DensityOfStates(resonances=((at, 50, 2),)) for at in (-150, 120))
    scope = plain(sample, Tip(states=tip))

    def exact(mV):
        def integrand(meV):
            barrier_eV = 4.5 + (mV / 2 - meV) / 1e3
            return sample(meV) * tip(meV - mV) * math.exp(-10.246 * scope.gap_nm * math.sqrt(barrier_eV))

        return quad(integrand, 0, mV)[0]

    # The model takes the square root to first order.
    assert true_spectra(scope, (0, 0), [bias_mV]) == pytest.approx(
        200 * exact(bias_mV) / exact(500), rel=0.015
    )


def test_a_plain_metal_has_no_feature_at_zero_bias():
    didv = true_spectra(plain(), (0, 0), [-50, 0, 50], didv=True)
    assert didv == pytest.approx(didv[1], rel=1e-3)


def test_a_narrow_level_is_as_wide_as_3_5_kT_or_as_the_lockins_half_circle():
    level, bias_mV = DensityOfStates(flat=0.001, resonances=((0, 2, 50),)), np.arange(-150, 150, 0.25)
    warm, modulated = plain(level, temperature_K=300), plain(level)
    modulated.lockin = LockIn(amplitude_mV=20)
    widths_mV = [width(bias_mV, true_spectra(one, (0, 0), bias_mV, didv=True)) for one in (warm, modulated)]
    assert widths_mV == pytest.approx([3.5 * 25.85, math.sqrt(3) * 20], rel=0.05)


def test_each_kind_peaks_at_its_energy_and_carries_the_setpoint():
    scope, bias_mV = ideal(DOPANTS), np.arange(-500, 501, 2.0)
    defects = true_defects(scope, (0, 0), 30)
    assert set(defects.peak_meV) == {-250, 150, 350}
    didv = true_spectra(scope, defects.xy_nm, bias_mV, didv=True)
    assert bias_mV[didv.argmax(1)] == pytest.approx(defects.peak_meV, abs=8)
    assert true_spectra(scope, defects.xy_nm, [500]) == pytest.approx(200)


def test_states_within_the_setpoint_bias_lift_the_tip_and_darken_the_other_biases():
    scope, bare = ideal(DOPANTS), ideal(replace(DOPANTS, states=()))
    defects = true_defects(scope, (0, 0), 30)
    place_nm = defects.xy_nm[defects.kind == "trefoil"][0]
    for one in (scope, bare):
        one.move_to(*place_nm)
    lift_pm, darker = scope.z_pm - bare.z_pm, scope.sweep(PLAN).current_pA[0] / bare.sweep(PLAN).current_pA[0]
    assert lift_pm > 8
    # An image weighs all energies alike, and a spectrum favors the higher ones.
    assert math.log(darker) == pytest.approx(-scope.junction.decay_per_nm * lift_pm / 1e3, rel=0.1)
    scope.bias_mV = bare.bias_mV = 150
    assert scope.z_pm == pytest.approx(bare.z_pm, abs=0.1)


def test_a_sweep_and_a_lockin_frame_give_the_true_spectra_even_with_a_double_tip():
    scope = ideal(DOPANTS, Tip(second_weight=0.5, second_offset_nm=(1.5, 0)))
    scope.bias_mV, scope.lockin = 350, LockIn(amplitude_mV=10, time_constant_s=0)
    defects = true_defects(scope, (0, 0), 30)
    x_nm, y_nm = defects.xy_nm[defects.kind == "trefoil"][0]
    scope.move_to(x_nm, y_nm)
    spectrum = scope.sweep(replace(PLAN, repeats=2))
    assert spectrum.current_back_pA == pytest.approx(true_spectra(scope, (x_nm, y_nm), PLAN.axis), abs=0.01)
    raster = Raster(5, 3, x_nm, y_nm, pixels=41, lines=9, speed_nm_per_s=0.5)
    lockin_pA = scope.scan(raster).lockin_pA
    assert lockin_pA == pytest.approx(10 * true_grid(scope, raster, [350], didv=True)[1][..., 0], rel=0.02)
    assert {8, 20} <= {round(at / 4) * 4 for at in find_peaks(lockin_pA[4])[0]}  # the defect and its ghost


def test_dirt_hides_a_defects_state():
    scope = Microscope(DOPANTS, 0, Tip(), lab=Lab(environment=IDEAL, dirt=Dirt(middle_share=1)))
    hidden, bare = (
        true_spectra(one, true_defects(scope, (0, 0)).xy_nm[0], PLAN.axis)
        for one in (scope, ideal(replace(DOPANTS, states=())))
    )
    assert hidden == pytest.approx(bare, abs=0.01)


def test_standing_waves_have_half_the_electrons_wavelength_above_the_bands_onset():
    sample = make_sample("waves")
    scope = ideal(replace(sample, surface=replace(sample.surface, defects_per_nm2=0.0008)))
    along_nm, bias_mV = np.arange(2, 8, 0.01), np.arange(-600, -300.0)
    places_nm = true_defects(scope, (0, 0), 200).xy_nm[0] + np.outer(along_nm, (1, 0))
    scope.bias_mV = -1500  # so wide a window holds no waves of its own
    crests_nm = along_nm[
        find_peaks(true_spectra(scope, places_nm, [100], didv=True)[:, 0], prominence=1e-3)[0]
    ]
    assert np.diff(crests_nm).mean() == pytest.approx(math.pi / math.sqrt(0.38 * 540 / 38.1), rel=0.03)
    rise = np.diff(true_spectra(scope, places_nm[-1] + (6, 0), bias_mV, didv=True))
    assert bias_mV[rise.argmax()] == pytest.approx(-440, abs=3)


def test_domains_hide_from_the_topography_and_puddles_move_the_dirac_point():
    grid, bias_mV = Raster(40, 40, pixels=40, lines=40), np.arange(-350, 150, 5.0)
    domains, puddles = (make_sample(name) for name in ("domains", "puddles"))
    z_pm, didv = true_grid(ideal(domains), grid, [0], didv=True)
    assert 0.2 < (didv < 0.1 * didv.max()).mean() < 0.8
    assert abs(z_pm - true_grid(ideal(replace(domains, states=())), grid, [0])[0]).max() < 1
    dirac_mV = bias_mV[true_grid(ideal(puddles), grid, bias_mV, didv=True)[1].argmin(-1)]
    assert (dirac_mV.mean(), dirac_mV.std()) == pytest.approx((-100, 50), abs=15)


def test_lead_has_its_gap_twice_that_with_a_lead_tip_and_none_when_warm():
    bare, bias_mV = replace(LEAD, states=()), np.arange(0, 4, 0.01)
    tips = Tip(), Tip(states=LEAD.sublattices[0])
    normal, paired = (
        true_spectra(ideal(bare, tip, temperature_K=0.4), (0, 0), bias_mV, didv=True) for tip in tips
    )
    assert bias_mV[[normal.argmax(), paired.argmax()]] == pytest.approx([1.35, 2.7], abs=0.06)
    assert normal[0] < 0.03 * normal[-1]
    assert normal[300] / normal[-1] == pytest.approx(1.120 / 1.063, rel=0.01)  # E / sqrt(E^2 - gap^2)
    warm = ideal(LEAD, temperature_K=77)
    assert true_spectra(warm, true_defects(warm).xy_nm[0], bias_mV, didv=True) == pytest.approx(10, rel=0.01)


def test_an_impurity_binds_a_pair_of_states_inside_the_gap():
    scope, bias_mV = ideal(LEAD, temperature_K=0.4), np.arange(-1.1, 1.1, 0.01)
    defects = true_defects(scope)
    didv = true_spectra(scope, defects.xy_nm[0], bias_mV, didv=True)
    peaks_mV = bias_mV[find_peaks(didv, height=didv.max() / 5)[0]]
    assert peaks_mV == pytest.approx(abs(defects.peak_meV[0]) * np.array([-1, 1]), abs=0.015)


@pytest.mark.parametrize("barrier_eV", [4.5, 1.0])
def test_the_slope_of_current_against_height_gives_the_barrier(barrier_eV):
    spectrum = plain(bias_mV=20, barrier_eV=barrier_eV).sweep(SweepPlan(span=(0, 300), swept="height_pm"))
    slope_per_nm = np.polyfit(spectrum.axis / 1e3, np.log(spectrum.current_pA), 1)[0]
    assert (slope_per_nm / 10.25) ** 2 == pytest.approx(barrier_eV, rel=0.01)


def test_capacitance_parts_the_directions_and_leaks_through_a_wrong_phase():
    scope = plain(capacitance_pF=0.5)
    scope.lockin = LockIn(amplitude_mV=10, frequency_Hz=1000)
    right = scope.sweep(PLAN)
    assert (right.current_pA - right.current_back_pA)[1:-1] == pytest.approx(2 * 0.5 * 0.5)  # 2 C dV/dt
    scope.lockin = replace(scope.lockin, phase_deg=90)
    assert scope.sweep(PLAN).lockin_pA == pytest.approx(31.4, rel=0.01)


def test_the_lockins_filter_delays_a_peak_oppositely_in_the_two_directions():
    scope = plain(DensityOfStates(flat=0.001, resonances=((0, 40, 2),)))
    scope.lockin = LockIn(amplitude_mV=5, time_constant_s=0.04)
    spectrum = scope.sweep(PLAN)
    out_mV, back_mV = (
        np.average(PLAN.axis, weights=one) for one in (spectrum.lockin_pA, spectrum.lockin_back_pA)
    )
    assert out_mV - back_mV == pytest.approx(2 * 0.04 * 500, rel=0.05)


def test_white_noise_falls_with_time_and_vibration_multiplies_the_current():
    noisy = plain(preamplifier_pA=1.0)
    assert noisy.sweep(replace(STILL, repeats=4)).current_pA.std() == pytest.approx(
        1 / math.sqrt(1000 * 2 * 4 * 0.02), rel=0.06
    )
    shaken = plain(vibration_pm=1.0).sweep(replace(STILL, point_time_s=1e-4, points=16000))
    assert shaken.current_pA.std() / 200 == pytest.approx(0.021, rel=0.1)


def test_z_drifts_and_creeps_while_held():
    drifting = plain(drift_nm_per_min=0.3, drift_wander=0)
    current_pA = drifting.sweep(replace(STILL, points=101)).current_pA
    per_nm = drifting.junction.decay_per_nm
    assert abs(math.log(current_pA[-1] / current_pA[0])) == pytest.approx(per_nm * 0.1 / 60 * 2, rel=0.01)

    creeping = plain(creep=0.02)
    creeping.setpoint_pA *= math.e  # which moves z by 1 / (2 kappa)
    current_pA = creeping.sweep(replace(STILL, points=225)).current_back_pA
    assert math.log(current_pA[0] / creeping.setpoint_pA) == pytest.approx(
        0.02 * math.log10(1 + 9 / 0.5), rel=0.1
    )


def test_the_tip_creeps_on_after_a_move_and_the_spectrum_knows_where_it_was():
    scope = plain(creep=0.02)
    scope.move_to(10, 0)
    spectrum = scope.sweep(replace(STILL, points=250))
    mean_decades = quad(lambda s: math.log10(1 + s / 0.5), 0, 10)[0] / 10
    assert (spectrum.x_nm, spectrum.true_place_nm[0] - 10) == pytest.approx(
        (10, 0.2 * mean_decades), rel=0.05
    )


def test_saturation_flattens_the_current_and_collapses_the_lockin():
    scope = plain(bias_mV=100, preamplifier_range_pA=600)
    scope.lockin = LockIn(amplitude_mV=10)
    spectrum = scope.sweep(PLAN)
    assert spectrum.current_pA[-15:] == pytest.approx(600)
    assert spectrum.lockin_pA[-15:] == pytest.approx(0, abs=0.01)
    assert spectrum.true_peak_pA > 1000


def test_a_high_bias_changes_the_tip_and_with_it_every_spectrum():
    scope = plain(tip_changes_per_hour=0.1)
    first = scope.sweep(replace(PLAN, span=(-2000, 2000), repeats=10))
    assert scope.tip_changes == 0
    shapes = set()
    for _ in range(4):
        scope.sweep(replace(PLAN, span=(3500, 4000), repeats=2))
        shapes.add(round(float(true_spectra(scope, (0, 0), [-300])[0]), 1))
    assert scope.tip_changes > 3
    assert len(shapes) > 2
    assert first.true_tip.states == METAL
