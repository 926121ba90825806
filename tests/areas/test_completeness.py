from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.analysis import find_defects
from bluesky_autostm.analysis.completeness import plant_and_find
from bluesky_autostm.analysis.landing.sites import whole_defects
from bluesky_autostm.model import Frame

SIDE_NM, PIXELS = 20.0, 128


def spots(places_nm, height_pm, sd_nm):
    y, x = (np.indices((PIXELS, PIXELS)) + 0.5) * SIDE_NM / PIXELS
    return sum(height_pm * np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * sd_nm**2)) for a, b in places_nm)


def frame_of(z_pm):
    junction = {"bias_mV": 500, "setpoint_pA": 100, "feedback": True}
    place = {"size_nm": (SIDE_NM, SIDE_NM), "center_nm": (0, 0), "angle_deg": 0}
    return Frame(channels={"z_pm": z_pm}, **place, **junction, line_time_s=1, time_s=0)


@pytest.mark.parametrize(("adsorbates", "least", "most"), [(0, 0.8, 1.0), (14, 0.25, 0.7)])
def test_planted_defects_are_missed_as_often_as_real_ones(adsorbates, least, most):
    rng = np.random.default_rng(0)
    kinds = find_defects(spots([(5, 5), (15, 6), (9, 14)], -20, 0.25) + rng.normal(size=(128, 128)), 20).kinds
    real, planted = [], []
    for _ in range(10):
        z_pm = spots(rng.uniform(0, SIDE_NM, (adsorbates, 2)), 150, 0.5) + rng.normal(size=(PIXELS, PIXELS))
        z_pm += spots(rng.uniform(0, SIDE_NM, (8, 2)), -20, 0.25)
        found = find_defects(z_pm, SIDE_NM)
        real.append(np.sum(whole_defects(found) & (found.height_pm < 0)) / 8)
        planted += list(plant_and_find(frame_of(z_pm), kinds, 0, rng))
    assert least < np.mean(real) < most
    assert np.mean(planted) == pytest.approx(np.mean(real), abs=0.15)


def test_a_kind_far_below_the_noise_is_never_found():
    rng = np.random.default_rng(0)
    (kind,) = find_defects(spots([(9, 14)], -20, 0.25) + rng.normal(size=(128, 128)), SIDE_NM).kinds
    faint = replace(kind, height_pm=kind.height_pm / 50, mean_image_pm=kind.mean_image_pm / 50)
    assert not plant_and_find(frame_of(rng.normal(size=(PIXELS, PIXELS))), [faint], 0, rng).any()
