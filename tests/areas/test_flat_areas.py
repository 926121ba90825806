import json

import numpy as np
import pytest

from bluesky_autostm.analysis import find_flat_areas
from bluesky_autostm.analysis.areas import map_terrain, rank_squares
from bluesky_autostm.files import read_scan

SIZE_NM = 100
Y, X = (np.mgrid[:160, :160] + 0.5) * SIZE_NM / 160


def scanned(surface_pm, seed=0, noise_pm=3.0):
    """Add tilt, bow, line offsets and noise."""
    rng = np.random.default_rng(seed)
    x_tilt, y_tilt = rng.uniform(-40, 40, 2)
    bow_pm = rng.uniform(-0.1, 0.1, 3) @ np.stack([(X - 40) ** 2, (Y - 60) ** 2, X * Y], axis=1)
    offsets_pm = rng.normal(0, 10, (len(Y), 1))
    return surface_pm + x_tilt * X + y_tilt * Y + bow_pm + offsets_pm + rng.normal(0, noise_pm, X.shape)


def bumps(centers_nm, height_pm, sd_nm):
    return sum(height_pm * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * sd_nm**2)) for x, y in centers_nm)


def inside(center_nm, side_nm=10):
    return (abs(X - center_nm[0]) < side_nm / 2) & (abs(Y - center_nm[1]) < side_nm / 2)


def hexagonal(period_nm, height_pm):
    angles = np.radians([10, 70, 130])
    waves = (np.cos(4 * np.pi / 3**0.5 / period_nm * (X * np.cos(a) + Y * np.sin(a))) for a in angles)
    return height_pm / 4.5 * sum(waves)


@pytest.mark.parametrize("angle_deg", [0, 25, 60, 88, 90, 135])
@pytest.mark.parametrize("step_pm", [136, 335])
def test_no_square_holds_a_step_or_debris(angle_deg, step_pm):
    angle, rng = np.radians(angle_deg), np.random.default_rng(angle_deg)
    terrace = (X * np.cos(angle) + Y * np.sin(angle) + 3) // 27
    debris_pm = bumps(rng.uniform(0, SIZE_NM, (12, 2)), 300, 1.0)
    centers_nm = find_flat_areas(scanned(step_pm * terrace + debris_pm, angle_deg), SIZE_NM)
    assert len(centers_nm) >= 10
    for center_nm in centers_nm:
        assert np.ptp(terrace[inside(center_nm)]) == 0
        assert debris_pm[inside(center_nm)].max() < 80


def test_the_one_terrace_among_bunched_steps_is_found():
    steps = np.clip(X + 0.2 * Y, None, 70) // 1.7 + np.clip(X + 0.2 * Y - 90, 0, None) // 1.7
    centers_nm = find_flat_areas(scanned(235 * steps), SIZE_NM)
    assert len(centers_nm)
    assert all(np.ptp(steps[inside(center_nm)]) == 0 for center_nm in centers_nm)


@pytest.mark.parametrize(
    "surface_pm",
    [235 * ((X + 0.4 * Y) // 7), bumps(np.random.default_rng(1).uniform(0, 100, (900, 2)), 250, 1.0)],
    ids=["narrow terraces", "dirt"],
)
def test_none_is_offered_where_none_fits(surface_pm):
    assert find_flat_areas(scanned(surface_pm), SIZE_NM, frame_nm=12).shape == (0, 2)


@pytest.mark.parametrize(("period_nm", "height_pm"), [(2.7, 200), (6.3, 20), (9, 150)])
def test_a_reconstruction_is_not_dirt_and_hides_no_step(period_nm, height_pm):
    centers_nm = find_flat_areas(scanned(hexagonal(period_nm, height_pm) + 314 * (X > 35)), SIZE_NM)
    assert len(centers_nm) > 15
    assert (abs(centers_nm[:, 0] - 35) >= 5).all()


def test_point_defects_are_allowed_and_bare_ground_comes_first():
    places_nm = np.random.default_rng(2).uniform(0, 100, (300, 2))
    places_nm = places_nm[abs(places_nm - (70, 30)).max(axis=1) > 9]
    z_pm = scanned(bumps(places_nm[::2], 40, 0.4) - bumps(places_nm[1::2], 40, 0.4), noise_pm=1)
    centers_nm = find_flat_areas(z_pm, SIZE_NM)
    assert len(centers_nm) > 40
    assert (abs(places_nm - centers_nm[0]).max(axis=1) > 5).all()
    # A night's areas must be a fair sample of the defects, so there they have no say.
    assert next(rank_squares(map_terrain(z_pm, SIZE_NM), 10)).center_nm == pytest.approx((50, 50), abs=1)


@pytest.mark.parametrize("padding", [np.nan, 0.0])
def test_an_unfinished_frame_offers_only_what_was_scanned(padding):
    z_pm = scanned(0)
    z_pm[Y > 30] = padding
    centers_nm = find_flat_areas(z_pm, SIZE_NM)
    assert len(centers_nm) and centers_nm[:, 1].max() <= 25.1


def test_pixels_need_not_be_square():
    x_nm, y_nm = find_flat_areas(scanned(bumps([(50, 20), (50, 80)], 900, 14))[::3], SIZE_NM, 8)[0]
    assert abs(x_nm - 50) > 25 or abs(y_nm - 50) < 8


@pytest.mark.parametrize("z_pm", [np.zeros((64, 64)), np.full((64, 64), np.nan), np.ones((1, 64))])
def test_a_blank_image_offers_nothing(z_pm):
    assert find_flat_areas(z_pm, (50, 50 * len(z_pm) / 64)).shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((scanned(0) * 1e-12, 100), "looks like meters"),
        ((scanned(0), 100, -1), "frame_nm is -1"),
        ((scanned(0), 5000), "Give a finer overview"),
        ((np.zeros(9), 100), "2-D array"),
    ],
)
def test_bad_input_is_refused_in_words(arguments, words):
    with pytest.raises(ValueError, match=words):
        find_flat_areas(*arguments)


# Model-labelled from the pictures: boxes (left, top, right, bottom) in nm that hold only bare terrace.
BARE_NM = {
    "ov-adatoms-clear-middle": [(12, 16, 46, 52)],
    "ov-bunch": [(125, 90, 220, 200)],
    "ov-single-adatoms": [(0, 0, 28, 12.7)],
    "ov-si-step": [(15, 0, 125, 135), (15, 135, 95, 165), (146, 55, 200, 125)],
    "ov-dirty-steps": [],
}


@pytest.mark.parametrize("scan_id", BARE_NM)
def test_real_overviews(scans, scan_id):
    folder = scans.parent / "more-scans"
    (entry,) = (each for each in json.loads((folder / "manifest.json").read_text()) if each["id"] == scan_id)
    scan = read_scan(folder / entry["file"])
    centers_nm = find_flat_areas(scan.z_pm, scan.size_nm)
    if boxes_nm := BARE_NM[scan_id]:
        assert any(
            (centers_nm[0] - 5 >= box[:2]).all() and (centers_nm[0] + 5 <= box[2:]).all() for box in boxes_nm
        )
    else:
        assert not len(centers_nm)
