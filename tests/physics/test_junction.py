import math
from dataclasses import replace

import numpy as np
import pytest

from sim_ioc.physics import IDEAL, Microscope, Raster, Tip, make_sample
from sim_ioc.physics.density import DensityOfStates
from sim_ioc.physics.junction import Bands

from .bench import DECAY_PER_NM, FLAT, bench, waves

SLOW = Raster(3, 3, pixels=64, lines=64, speed_nm_per_s=0.5)


@pytest.mark.parametrize(("setpoint_pA", "gap_nm"), [(5000, 0.20), (5, 0.52)])
def test_gap_at_one_megaohm_and_one_gigaohm(setpoint_pA, gap_nm):
    assert bench("metal", 5, setpoint_pA).gap_nm == pytest.approx(gap_nm, abs=0.003)


def test_a_decade_of_current_takes_106_pm():
    scope = bench(surface=FLAT)
    before_pm = scope.z_pm
    scope.setpoint_pA *= 10
    assert before_pm - scope.z_pm == pytest.approx(106, abs=0.5)


def test_high_bias_lowers_the_barrier():
    kappa = 5.12 * math.sqrt(4.5 - 1.0)
    assert bench("metal", 2000, 100).gap_nm == pytest.approx(math.log(20e9 / 12.9e3) / (2 * kappa), rel=1e-3)


def test_with_z_held_a_metal_is_ohmic_and_the_current_takes_the_sign_of_the_bias():
    scope = bench()
    scope.feedback = False
    scope.bias_mV = -20
    assert scope.current_pA == pytest.approx(-200, rel=0.01)


def test_a_cone_integrates_to_a_parabola():
    junction = Bands([DensityOfStates(flat=0, cone_per_eV=2)], 4.2).junction(300, 4.5)
    assert junction.current_pA(0) == pytest.approx(1e3 * (2 * 300**2 / 2e3) / 0.0129, rel=2e-3)


def test_temperature_smears_a_narrow_resonance_to_three_and_a_half_kT():
    bands = Bands([DensityOfStates(flat=0, resonances=((500, 1, 1),))], 300)
    biases_mV = np.arange(350, 650)
    conductance = np.diff([bands.junction(bias_mV, 4.5).contact_pA for bias_mV in biases_mV])
    assert (conductance > conductance.max() / 2).sum() == pytest.approx(90, abs=2)


@pytest.mark.parametrize(
    ("name", "constant_nm", "factor"),
    [("graphene", 0.246, 4.9), ("metal", 0.288, 3.4), ("metal", 0.414, 1.9)],
)
def test_ten_times_the_resistance_fades_a_hexagonal_lattice_as_tersoff_and_hamann_say(
    name, constant_nm, factor
):
    surface = replace(bench(name).sample.surface, constant_nm=constant_nm, cell_angle_deg=60)
    near, far = (bench(name, 10, setpoint_pA, surface=surface) for setpoint_pA in (1000, 100))
    assert abs(waves(near, near.scan(SLOW)) / waves(far, far.scan(SLOW))) == pytest.approx(factor, rel=0.02)


@pytest.mark.parametrize("setpoint_pA", [10, 1000])
def test_steps_keep_their_height(setpoint_pA):
    scope = bench("metal", 100, setpoint_pA, surface=replace(FLAT, step_pm=235, width_nm=20, angle_deg=0))
    z_pm = scope.scan(Raster(20, 1, center_x_nm=10, pixels=128, lines=2)).z_pm
    assert abs(z_pm[0, -1] - z_pm[0, 0]) == pytest.approx(235, abs=0.5)


def test_the_islands_contrast_peaks_in_a_window_of_bias_at_one_gap():
    def contrast(bias_mV):
        scope = bench("island", bias_mV)
        scope.setpoint_pA *= math.exp(DECAY_PER_NM * (scope.gap_nm - 0.45))
        return abs(waves(scope, scope.scan(SLOW))).mean()

    assert contrast(90) > 5 * max(contrast(15), contrast(400))


def test_contrast_inverts_when_the_other_sublattices_take_the_current():
    scope = bench("island", 20)
    others = DensityOfStates(flat=0.5, resonances=((100, 20, 3),))
    sample = replace(scope.sample, sublattices=(DensityOfStates(), others, others))
    scope = Microscope(sample, environment=IDEAL, tip=Tip())
    low = waves(scope, scope.scan(SLOW))
    scope.bias_mV = 150
    assert np.cos(np.angle(low / waves(scope, scope.scan(SLOW)))) == pytest.approx(-1, abs=0.01)


def test_the_tip_dives_toward_a_gap_and_crashes_in_it_at_a_nominally_safe_resistance():
    scope = Microscope(make_sample("gapped"))
    edge_mV = scope.sample.gap_mV[1]
    scope.bias_mV = 1.1 * edge_mV
    outside_pm = scope.z_pm
    scope.bias_mV = 0.8 * edge_mV
    assert outside_pm - scope.z_pm > 150
    assert not scope.crashed
    scope.bias_mV, scope.setpoint_pA = 0.2 * edge_mV, 50
    assert scope.crashed


@pytest.mark.parametrize(("name", "value"), [("bias_mV", 0), ("bias_mV", -0.05), ("setpoint_pA", 11_000)])
def test_zero_bias_or_a_saturated_preamplifier_crashes(name, value):
    scope = Microscope(make_sample("graphene"))
    setattr(scope, name, value)
    assert scope.crashed
    assert abs(scope.current_pA) == pytest.approx(10_000, rel=0.2)


def test_zero_bias_is_harmless_with_feedback_off():
    scope = Microscope(make_sample("graphene"))
    scope.feedback = False
    for scope.bias_mV in (100, 0, -510):
        scope.wait(0.1)
    scope.feedback = True
    assert not scope.crashed


@pytest.mark.parametrize(("name", "value"), [("bias_mV", math.nan), ("setpoint_pA", 0), ("gain", -1)])
def test_a_meaningless_value_is_refused_and_changes_nothing(name, value):
    scope = bench()
    before = getattr(scope, name)
    with pytest.raises(ValueError, match="must be"):
        setattr(scope, name, value)
    assert getattr(scope, name) == before
