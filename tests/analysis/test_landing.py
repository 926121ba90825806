import math
from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.analysis.defects import frame_defects
from bluesky_autostm.analysis.landing import Landmarks, Place, Scanner, register
from bluesky_autostm.analysis.landing.motion import Motion
from bluesky_autostm.analysis.landing.sites import clean_place_px, find_kind, whole_defects
from bluesky_autostm.analysis.same_spectrum import Scatter
from bluesky_autostm.model import Frame

SPOTS_NM = np.array([(2, 2.5), (7.5, 1.8), (4.6, 4.4), (8.2, 6.1), (2.4, 7.7), (6.1, 8.3)])
STILL = np.zeros(4, complex)


def frame_of(spots_nm, size_nm=10.0, pixels=96, corner_nm=(0, 0), lag_nm=0.0, shear=(0, 0), seed=0, pm=30):
    """Gaussian bumps in noise. The trace shows them `lag_nm` further right than the retrace."""
    rng = np.random.default_rng(seed)
    y, x = (np.indices((pixels, pixels)) + 0.5) * size_nm / pixels
    x, y = x + corner_nm[0] - shear[0] * y, y + corner_nm[1] - shear[1] * y
    passes = [
        sum(pm * np.exp(-((x - side - sx) ** 2 + (y - sy) ** 2) / 0.1) for sx, sy in spots_nm)
        + rng.normal(0, 1, x.shape)
        for side in (lag_nm / 2, -lag_nm / 2)
    ]
    return Frame(
        channels={"z_pm": passes[0], "retrace_pm": passes[1]},
        size_nm=(size_nm, size_nm),
        center_nm=tuple(np.add(corner_nm, size_nm / 2)),
        angle_deg=0,
        bias_mV=500,
        setpoint_pA=100,
        feedback=True,
        line_time_s=0.5,
        time_s=100,
    )


@pytest.fixture(scope="module")
def landmarks():
    frame = frame_of(SPOTS_NM, lag_nm=0.3)
    return Landmarks(frame, frame_defects(frame))


def test_creep_grows_by_the_move_for_each_decade():
    moved = Scanner.at_rest(0j, 0).moved(10j, 0)
    early, late = (moved.waited(time_s).place().levers_nm[0] for time_s in (10, 1000))
    assert late - early == pytest.approx(20j, rel=0.02)


@pytest.mark.parametrize(("speed_nm_per_min", "since_s"), [(0.01, 250), (1.0, 250), (1.0, 3 * 86400)])
def test_a_steady_drift_is_learned_and_forecast_within_its_stated_error(speed_nm_per_min, since_s):
    rng, motion, velocity = np.random.default_rng(0), Motion(0), speed_nm_per_min / 60 * (0.6 - 0.8j)
    for number in range(36):  # more than are kept
        shown, time_s = Place(complex(number % 7), 30 * (number % 7), STILL), since_s + 20 * number
        seen_nm = shown.xy_nm + velocity * (time_s - shown.time_s) + complex(*rng.normal(0, 0.01, 2))
        motion.sight((shown, Place(seen_nm, time_s, STILL, 0.01)))
    target = Place(5j, 100, STILL)
    soon, late = (motion.forecast([(target, Place(0j, time_s + ahead_s, STILL))]) for ahead_s in (10, 600))
    assert abs(soon.xy_nm[0] - 5j - velocity * (time_s + 10 - 100)) < 2 * soon.error_nm[0] < 0.06
    assert late.error_nm[0] > soon.error_nm[0]


def test_a_tip_at_rest_is_sent_midway_between_trace_and_retrace(landmarks):
    assert len(landmarks.items) == len(SPOTS_NM)
    for landmark in landmarks.items:
        xy_nm = landmarks.frame.to_scanner_nm(landmarks.between_passes(landmark.xy_px).xy_px)
        assert np.hypot(*(SPOTS_NM - xy_nm).T).min() < 0.03


def test_a_short_scan_finds_its_landmark_and_an_empty_one_does_not(landmarks):
    spot_nm = np.add(SPOTS_NM[2], (0.23, -0.17))
    number = np.argmin(
        [math.dist(landmarks.frame.to_scanner_nm(e.xy_px), SPOTS_NM[2]) for e in landmarks.items]
    )
    scan = frame_of([spot_nm], 2.0, 32, SPOTS_NM[2] - 1, lag_nm=0.1, seed=1)
    assert math.dist(scan.to_scanner_nm(landmarks.find(number, scan, 0.2).xy_px), spot_nm) < 0.03
    assert landmarks.find(number, frame_of([], 2.0, 32, seed=2), 0.2) is None


def test_a_shifted_and_sheared_frame_is_registered_and_another_area_is_not(landmarks):
    later = frame_of(np.add(SPOTS_NM, (1.2, -0.8)), lag_nm=0.3, shear=(0.1, -0.05), seed=3)
    registration, found_px = register(landmarks, later), frame_defects(later).xy_px
    for landmark in landmarks.items:
        mapped_px = registration.to_other_px(landmark.xy_px)
        assert np.hypot(*(found_px - mapped_px).T).min() < 0.7 or mapped_px[0] > 90
        assert registration.from_other_px(mapped_px) == pytest.approx(landmark.xy_px)
    assert register(landmarks, frame_of(np.random.default_rng(5).uniform(1, 9, (6, 2)), seed=4)) is None


def test_a_defect_at_the_edge_is_no_target_and_dirt_is_no_clean_place():
    frame = frame_of([*SPOTS_NM[:2], (9.85, 4)])
    frame.z_pm[35:75, 25:75] += np.kron(np.random.default_rng(0).normal(0, 30, (8, 10)), np.ones((5, 5)))
    rough = frame_defects(frame)
    x_px, y_px = clean_place_px(rough)
    assert not (25 < x_px < 75 and 35 < y_px < 75)
    defects = frame_defects(frame_of([*SPOTS_NM[:2], (9.8, 4)]))
    assert (len(defects), whole_defects(defects).tolist()) == (3, (defects.xy_nm[:, 0] < 9).tolist())


def test_a_kind_is_known_again_a_little_fainter_but_not_with_another_sign_or_shape():
    def kind(spots_nm, pm):
        return frame_defects(frame_of(spots_nm, pm=pm)).kinds[0]

    pairs_nm = [*SPOTS_NM, *np.add(SPOTS_NM, (0.5, 0))]
    known = [kind(SPOTS_NM, -30), kind(pairs_nm, 30)]
    turned = replace(known[1], mean_image_pm=0.8 * np.rot90(known[1].mean_image_pm))
    assert [find_kind(each, known) for each in (kind(SPOTS_NM, -24), turned, kind(SPOTS_NM, 30))] == [
        0,
        1,
        None,
    ]


def test_ripple_and_height_are_no_change_of_the_tip_but_a_new_state_is():
    rng, bias_mV, scatter = np.random.default_rng(0), np.linspace(-500, 500, 201), Scatter()

    def sweep(state=0.0):
        ripple = 1 + 0.03 * np.sin(bias_mV / 15 + rng.uniform(0, 7))
        return (bias_mV + state * np.tanh((bias_mV - 200) / 60) + state) * ripple + rng.normal(0, 2, 201)

    scatter.note_directions(sweep(), sweep())
    earlier = np.array([(sweep() + sweep()) / 2])
    assert not any(scatter.differs(1.2 * (sweep() + sweep()) / 2, earlier) for _ in range(50))
    assert scatter.differs((sweep(40) + sweep(40)) / 2, earlier)
