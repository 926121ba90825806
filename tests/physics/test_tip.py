from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from sim_ioc.physics import TIPS, Environment, Microscope, Raster, Tip, make_sample
from sim_ioc.physics.tip import after_change, after_conditioning, poke_strength, pulse_strength

from .bench import DECAY_PER_NM, FLAT, bench, waves

SLOW = Raster(8, 8, pixels=64, lines=64, speed_nm_per_s=0.01)


@pytest.mark.parametrize("kind", TIPS)
def test_a_tip_is_of_the_kind_asked_for(kind):
    assert {Microscope(make_sample("metal"), seed, kind).tip.kind for seed in range(10)} == {kind}


def test_a_blunt_tip_erases_the_lattice():
    sharp, blunt = (bench("graphene", 10, 1000, tip=Tip(radius_nm=radius_nm)) for radius_nm in (0.2, 0.5))
    raster = replace(SLOW, width_nm=3, height_nm=3)
    ratio = abs(waves(blunt, blunt.scan(raster)) / waves(sharp, sharp.scan(raster)))
    assert ratio == pytest.approx(np.exp(-14.9 * 0.3), rel=0.03)


def test_a_blunt_tip_widens_steps():
    step = replace(FLAT, step_pm=100, width_nm=20, angle_deg=0)
    scope = bench(surface=step, tip=Tip(radius_nm=10))
    z_pm = scope.scan(Raster(12, 1, center_x_nm=9, pixels=1200, lines=1, speed_nm_per_s=1)).z_pm
    width_nm = 0.01 * (abs(z_pm - z_pm.min() - 50) < 40).sum()
    assert width_nm == pytest.approx(np.sqrt(10 / (DECAY_PER_NM / 2)), rel=0.3)


def test_a_double_tips_currents_add():
    surface = make_sample("oxide").surface
    single = bench("oxide", surface=surface).scan(SLOW).z_pm.astype(float)
    double = bench("oxide", surface=surface, tip=Tip(second_weight=0.5, second_offset_nm=(1, 0))).scan(SLOW)
    currents = np.exp(DECAY_PER_NM * (single - single.mean()) / 1e3)
    expected = 1e3 * np.log((currents[:, :-8] + 0.5 * currents[:, 8:]) / 1.5) / DECAY_PER_NM + single.mean()
    assert double.z_pm[:, :-8] == pytest.approx(expected, abs=0.3)


def test_an_unstable_tip_hops_at_its_rate_and_differently_in_the_retrace():
    frame = bench(surface=FLAT, tip=Tip(hop_pm=40, hops_Hz=10)).scan(Raster())
    up, up_again = (image > frame.z_pm.min() + 20 for image in (frame.z_pm, frame.retrace_pm))
    assert np.ptp(frame.z_pm) == pytest.approx(40, abs=2)
    assert np.diff(up).sum() / (up.size * frame.raster.pixel_time_s) == pytest.approx(10, rel=0.15)
    assert (up != up_again).mean() > 0.3


@pytest.mark.parametrize(
    ("bias_mV", "setpoint_pA", "factor"),
    [(100, 10, 1), (4, 2000, 1 + (4 / 2) ** 2), (2400, 10, 1 + 1.2**4), (2600, 10, 1 + 1.3**4 + 100)],
)
def test_the_tip_changes_more_at_low_resistance_and_high_bias(bias_mV, setpoint_pA, factor):
    scope = bench("metal", bias_mV, setpoint_pA, surface=FLAT, tip_changes_per_hour=1)
    scope.wait(400 * 3600 / factor)
    assert scope.tip_changes == pytest.approx(400, rel=0.15)


def test_a_change_strikes_within_a_line_and_offsets_z():
    scopes = (bench(surface=FLAT, seed=seed, tip_changes_per_hour=40) for seed in range(20))
    scope = next(scope for scope in scopes if scope.scan(Raster(pixels=64)) and scope.tip_changes == 1)
    frame = scope.frame
    assert 10 <= abs(scope.tip.length_pm) <= 200
    assert abs(frame.z_pm[-20:] - frame.z_pm[0, 0] - scope.tip.length_pm).min() < 0.1
    assert max(np.ptp(image, axis=1).max() for image in frame.images[:2]) > 0.9 * abs(scope.tip.length_pm)


def test_a_change_is_usually_for_the_worse():
    rng = np.random.default_rng(0)
    assert np.mean([after_change(Tip(), rng).kind != "sharp" for _ in range(1000)]) > 0.5


@pytest.mark.parametrize(
    ("strength", "better", "worse"),
    [
        (pulse_strength(1000, 0.05), 0, 0),
        (poke_strength(0.1), 0, 0),
        (pulse_strength(-2000, 0.05), 0.2, 0.2),
        (pulse_strength(5000, 0.05), 0.4, 0.3),
        (poke_strength(2), 0.4, 0.3),
    ],
)
def test_conditioning_mends_a_bad_tip_and_spoils_a_good_one_by_the_odds(strength, better, worse):
    rng = np.random.default_rng(0)
    from_blunt, from_sharp = (
        Counter(after_conditioning(tip, strength, rng).kind for _ in range(1000))
        for tip in (Tip(radius_nm=1), Tip())
    )
    assert from_blunt["sharp"] / 1000 == pytest.approx(better, abs=0.04)
    assert 1 - from_sharp["sharp"] / 1000 == pytest.approx(worse, abs=0.04)


@pytest.mark.parametrize("act", [lambda scope: scope.pulse(4000, 0.1), lambda scope: scope.poke(1.5)])
def test_debris_stays_where_it_fell_and_spares_an_area_100_nm_away(act):
    scope = bench("metal", 500, 10, surface=FLAT)
    scope.move_to(100, 0)
    act(scope)
    scope.tip = Tip()
    there = Raster(60, 60, center_x_nm=100, pixels=128, lines=128)
    assert np.ptp(scope.scan(there).z_pm) > 30
    assert np.ptp(scope.scan(replace(there, center_x_nm=0)).z_pm) < 0.01
    assert scope.scan(there).z_pm == pytest.approx(scope.scan(there).z_pm)


@pytest.mark.parametrize("seed", range(3))
def test_a_crash_wrecks_the_tip_and_leaves_a_crater(seed):
    scope = bench("metal", 500, 10, surface=FLAT, seed=seed)
    scope.crash()
    assert scope.tip.kind != "sharp"
    assert (scope.scan(Raster(pixels=16, lines=4)).current_pA == 10_000).all()
    scope.withdraw()
    scope.tip = Tip()
    scope.feedback = True
    z_pm = scope.scan(Raster(63, 63, pixels=63, lines=63, speed_nm_per_s=5)).z_pm
    assert np.unravel_index(z_pm.argmin(), z_pm.shape) == (31, 31)
    assert np.ptp(z_pm) > 150


def test_a_clone_keeps_its_tip_and_leaves_the_original_alone():
    scope, twin = (
        Microscope(make_sample("oxide"), 0, "double", Environment(tip_changes_per_hour=50)) for _ in "ab"
    )
    raster = Raster(pixels=32, lines=32)
    clones = [scope.clone(seed) for seed in (0, 1)]
    assert not np.array_equal(*(clone.scan(raster).z_pm for clone in clones))
    clones[0].wait(3600)
    assert clones[0].tip == scope.tip
    assert np.array_equal(scope.scan(raster).z_pm, twin.scan(raster).z_pm)
