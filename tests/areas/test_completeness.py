from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bluesky_autostm import SpectraHistory
from bluesky_autostm.analysis import find_defects
from bluesky_autostm.analysis.areas import map_terrain
from bluesky_autostm.analysis.completeness import plant_and_find
from bluesky_autostm.analysis.landing.sites import whole_defects
from bluesky_autostm.model import Frame
from bluesky_autostm.stubs.census import Census
from bluesky_autostm.stubs.night_findings import night_doubts
from harness import composed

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


def census_of(images_pm, history=None):
    census, history = Census(), history or SpectraHistory()
    for z_pm in images_pm:
        found = find_defects(z_pm, SIDE_NM)
        kind = np.array(history.number_kinds(found.kinds))[found.kind]
        surveys = [SimpleNamespace(index=0, area_nm2=found.area_nm2, kind=kind)]
        rows = {"surveys": surveys, "flawless_surveys": surveys, "frames": [frame_of(z_pm)]}
        census.add(SimpleNamespace(**rows, is_fruitful=False, good=[]))
    census.summarize(history, points=8)
    return census


def test_a_rare_kind_is_established_among_many_adsorbates_which_areas_still_avoid():
    crowd_nm = [(x, y) for x in np.arange(1.5, 19, 2.4) for y in (1.5, 3.9, 6.3, 8.7)]
    rng = np.random.default_rng(0)
    census = census_of(
        spots(crowd_nm + rng.normal(0, 0.3, (32, 2)), 150, 0.35) + spots([(10, 16)], -30, 0.25) + noise_pm
        for noise_pm in rng.normal(size=(6, PIXELS, PIXELS))
    )
    (dark,) = (kind for kind in census.kinds if kind.height_pm < 0)
    assert dark.count < 0.04 * sum(kind.count for kind in census.kinds)
    assert dark.is_established
    assert census.tallest_pm < 110


def test_areas_are_not_chosen_to_avoid_a_tall_kind_that_is_being_counted():
    images_pm = spots([(5, 5), (15, 6), (9, 14)], 300, 0.3) + np.random.default_rng(0).normal(
        size=(2, 128, 128)
    )
    assert map_terrain(images_pm[0], SIDE_NM).debris.any()
    assert not map_terrain(images_pm[0], SIDE_NM, census_of(images_pm).tallest_pm).debris.any()


@pytest.mark.parametrize("others", [0, 5])
def test_a_kind_whose_members_have_two_spectra_is_doubted(others):
    rng, bias_mV = np.random.default_rng(0), composed.BIAS_MV
    images_pm = spots([(5, 5), (15, 6), (9, 14)], 40, 0.3) + rng.normal(size=(2, PIXELS, PIXELS))
    census = census_of(images_pm, history := SpectraHistory())
    for number in range(3):
        history.judge_tip(composed.judged(number, "clean").spectrum)
    for peak_mV in [120] * 9 + [None] * others:
        history.keep(0, np.array([bias_mV, composed.current_pA(peak_mV) + rng.normal(0, 0.2, len(bias_mV))]))
    good = [SimpleNamespace(role="defect", kind=0, tip_epoch=0)]
    census.add(SimpleNamespace(surveys=[], flawless_surveys=[], is_fruitful=True, good=good))
    census.summarize(history, len(bias_mV))
    assert census.mixed == ({0} if others else set())


@pytest.mark.parametrize(
    ("tips", "peak_mV", "shown_epoch"),
    [([(120, 3), (-200, 5)], np.nan, 1), ([(120, 3), (-200, 9), (120, 2)], 120, 0)],
)
def test_a_kinds_peak_is_that_of_most_tips_or_is_doubted(tips, peak_mV, shown_epoch):
    rng, bias_mV = np.random.default_rng(0), composed.BIAS_MV
    images_pm = spots([(5, 5), (15, 6), (9, 14)], 40, 0.3) + rng.normal(size=(2, PIXELS, PIXELS))
    census = census_of(images_pm, history := SpectraHistory())
    for pulses, (found_mV, count) in enumerate(tips):
        history.begin([500, 100], pulses)
        history.judge_tip(composed.judged(0, "clean").spectrum)
        for noise_pA in rng.normal(0, 0.2, (count, len(bias_mV))):
            history.keep(0, np.array([bias_mV, composed.current_pA(found_mV) + noise_pA]))
        good = [SimpleNamespace(role="defect", kind=0, tip_epoch=history.tip_epoch)] * count
        census.add(SimpleNamespace(surveys=[], flawless_surveys=[], is_fruitful=True, good=good))
        census.summarize(history, len(bias_mV))
    (kind,) = census.kinds
    assert kind.peak_mV == pytest.approx(peak_mV, abs=10, nan_ok=True)
    assert kind.tip_epoch == shown_epoch
    doubt = "the tips disagree on the peak of kind 0, so none is given"
    assert (doubt in night_doubts([], census, None)) == np.isnan(peak_mV)
