import pickle
from dataclasses import replace

import numpy as np
import pytest

from sim_ioc.physics import (
    ROOM_TEMPERATURE,
    Microscope,
    Raster,
    make_sample,
    true_atoms_px,
    true_vacancies_px,
)

from .bench import FLAT, bench, waves

RAMP = replace(FLAT, tilt_pm_per_nm=(10, 0))  # on which z tells the tip's x


@pytest.mark.parametrize("time_s", [1, 30, 1000, 100_000])
def test_moves_creep_logarithmically_and_add_up(time_s):
    scope = bench(creep=0.02, creep_s=0.5)
    scope.move_to(100, 0)
    scope.wait(10)
    scope.move_to(40, 0)
    scope.wait(time_s)
    expected_nm = 0.02 * (100 * np.log10(1 + (time_s + 10) / 0.5) - 60 * np.log10(1 + time_s / 0.5))
    assert scope.position_nm[0] - 40 == pytest.approx(expected_nm, abs=0.02)


def test_a_trip_bends_the_next_frame():
    scope = bench(creep=0.02)
    scope.move_to(100, 0)
    scope.wait(100)
    x_nm = scope.scan(Raster(lines=64)).true_centers_nm[:, 0]
    assert x_nm[0] - x_nm[32] > 4 * (x_nm[32] - x_nm[-1]) > 0


def test_z_creeps_after_a_change_of_setpoint():
    scope = bench(surface=FLAT, creep=0.02)
    scope.setpoint_pA *= 10
    before_pm = scope.z_pm
    scope.wait(49.5)
    assert scope.z_pm - before_pm == pytest.approx(0.02 * 106 * 2, rel=0.02)


def test_trace_and_retrace_differ_by_a_parabola():
    frame = bench(surface=RAMP, hysteresis=0.012).scan(Raster(100, 1, lines=2, speed_nm_per_s=1))
    u = (np.arange(256) + 0.5) / 256
    assert (frame.retrace_pm[0] - frame.z_pm[0]) / 10 == pytest.approx(
        4 * 0.012 * 100 * u * (1 - u), abs=0.01
    )


def test_drift_has_the_stated_speed_and_wanders():
    velocities = []
    for seed in range(4):
        scope = bench(surface=FLAT, seed=seed, drift_nm_per_min=0.3)
        places_nm = [scope.wait(600) or scope.drift_nm for _ in range(72)]
        velocities.append(np.diff(places_nm, axis=0) / 10)
    assert np.sqrt(np.square(velocities).sum(-1).mean()) == pytest.approx(0.3, rel=0.15)
    assert np.sqrt(np.var(velocities, axis=1).sum(-1).mean()) == pytest.approx(0.6 * 0.3, rel=0.25)


def test_steady_drift_shears_the_image():
    scope = bench(surface=RAMP, drift_nm_per_min=0.3, drift_wander=0)
    frame = scope.scan(Raster(lines=64))
    travel_nm = frame.true_centers_nm[-1] - frame.true_centers_nm[0] - (0, 3 * 63 / 64)
    assert travel_nm == pytest.approx(-scope.drift_nm * 63 / 64)
    assert np.hypot(*scope.drift_nm) == pytest.approx(0.3 * frame.raster.duration_s / 60)


def test_with_feedback_off_the_tip_drifts_into_the_sample_or_away():
    ends = set()
    for seed in range(6):
        scope = bench(surface=FLAT, seed=seed, drift_nm_per_min=0.3, drift_wander=0)
        scope.feedback = False
        scope.wait(10)
        assert not scope.crashed
        scope.wait(600)
        ends.add("crashed" if scope.crashed else round(scope.current_pA))
    assert ends == {"crashed", 0}


def test_z_stops_at_the_end_of_its_range():
    scope = bench(surface=RAMP, z_range_nm=2)
    scope.move_to(-300, 0)
    assert (scope.z_pm, round(scope.current_pA)) == (-2000, 0)
    scope.move_to(300, 0)
    assert scope.crashed


def test_a_withdrawn_tip_is_safe_until_feedback_brings_it_back():
    scope = Microscope(make_sample("graphene"))
    scope.withdraw()
    scope.bias_mV = 0
    scope.wait(1e4)
    assert abs(scope.current_pA) < 2
    scope.bias_mV = 100
    scope.feedback = True
    assert not (scope.crashed or scope.withdrawn)
    assert scope.current_pA == pytest.approx(50, abs=2)


def test_a_turned_and_moved_frame_shows_the_same_surface():
    scope = bench("oxide", 300, 300, surface=make_sample("oxide").surface)
    raster = Raster(8, 8, center_x_nm=700, center_y_nm=-300, pixels=64, lines=64, speed_nm_per_s=0.01)
    first = scope.scan(raster).z_pm
    turned = scope.scan(replace(raster, angle_deg=90, center_x_nm=701)).z_pm
    assert np.rot90(turned, -1)[:, :-8] == pytest.approx(first[:, 8:], abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_true_positions_fall_on_the_atoms_and_vacancies_of_a_distorted_frame(seed):
    surface = replace(make_sample("oxide", np.random.default_rng(seed)).surface, terraces=FLAT)
    scope = bench("oxide", 300, 300, surface=surface, creep=0.02, hysteresis=0.03, drift_nm_per_min=0.3)
    scope.gain = 500
    frame = scope.scan(Raster(10, 10, 5, -3, angle_deg=40 * seed, speed_nm_per_s=60))
    z_pm = frame.z_pm - np.median(frame.z_pm, axis=1, keepdims=True)
    atoms, vacancies = (
        z_pm[tuple(np.round(find(scope, frame)).astype(int).clip(0, 255).T[::-1])]
        for find in (true_atoms_px, true_vacancies_px)
    )
    assert len(atoms) + len(vacancies) == pytest.approx(100 / 0.543**2, rel=0.08)
    assert np.percentile(atoms, 10) > 0.85 * np.percentile(z_pm, 99)
    assert vacancies.max() < np.percentile(z_pm, 5)


def test_a_honeycomb_has_two_atoms_a_cell():
    scope = bench("graphene")
    frame = scope.scan(Raster(6, 6, pixels=128, lines=128))
    assert len(true_atoms_px(scope, frame)) == pytest.approx(2 * 36 / (0.246**2 * 3**0.5 / 2), rel=0.02)
    assert len(waves(scope, frame)) == 3


def test_the_papers_frame_takes_77_seconds_and_its_turnarounds():
    scope = Microscope(make_sample("graphene"))
    scope.scan()
    assert scope.time_s == pytest.approx(76.8 * 33 / 32)


def test_a_frame_is_the_same_whole_or_line_by_line_and_differs_by_seed():
    environment = replace(ROOM_TEMPERATURE, tip_changes_per_hour=400)
    whole, stepped, other = (Microscope(make_sample("oxide"), s, "unstable", environment) for s in (1, 1, 2))
    raster = Raster(10, 10, pixels=64, lines=64)
    frame = stepped.start_scan(raster)
    for line in range(64):
        assert np.isnan(frame.z_pm).any(1).sum() == 64 - line
        stepped.scan_lines(1)
    assert frame.z_pm == pytest.approx(whole.scan(raster).z_pm, abs=0.05)
    assert whole.tip_changes == stepped.tip_changes > 0
    assert frame.z_pm != pytest.approx(other.scan(raster).z_pm, abs=0.05)


def test_state_does_not_grow_with_moves_and_frames():
    scope = Microscope(make_sample("oxide"), environment=ROOM_TEMPERATURE)

    def size_after(frames):
        for index in range(frames):
            scope.scan(Raster(center_x_nm=index % 7, pixels=8, lines=2))
        return len(pickle.dumps(scope))

    assert size_after(2) == pytest.approx(size_after(200), abs=100)


@pytest.mark.parametrize("wrong", [{"width_nm": 0}, {"pixels": 2.5}, {"lines": 10**6}, {"angle_deg": np.nan}])
def test_a_meaningless_raster_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Raster(**wrong)
