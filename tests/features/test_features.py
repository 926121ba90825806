import json
from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm.analysis.features import compare_features, find_feature_window, score_features
from bluesky_autostm.files import read_scan
from sim_ioc.physics import LABS, Microscope, Raster, TrueQuality, make_sample
from sim_ioc.physics.surface import Terraces

SHORT = Raster(5, 5, pixels=128, lines=64, speed_nm_per_s=60)
Y_NM, X_NM = np.mgrid[0.04:8:0.08, 0.04:8:0.08]
PLACES_NM = [(2, 2), (5.5, 3), (3, 6), (6, 6)]


def adatoms(places_nm=PLACES_NM, shift_nm=0.0):
    return sum(60 * np.exp(-((X_NM - x - shift_nm) ** 2 + (Y_NM - y) ** 2) / 0.12) for x, y in places_nm)


def scored(trace, retrace=None, noise_pm=1.0, seed=0):
    noise = np.random.default_rng(seed).normal(0, noise_pm, (2, *trace.shape))
    size_nm = 0.08 * np.array(trace.shape[::-1])
    return score_features(trace + noise[0], size_nm, (trace if retrace is None else retrace) + noise[1])


def molecules(seed, lab="default"):
    """A microscope at its best setting, and the truth."""
    scope = Microscope(make_sample("molecules", np.random.default_rng(seed)), seed, lab=lab).clone()
    truth = TrueQuality(scope)
    scope.bias_mV, scope.setpoint_pA = truth.best.bias_mV, truth.best.setpoint_pA
    return scope, truth


def score_of(frame):
    return score_features(frame.z_pm, frame.size_nm, frame.retrace_pm)


def test_the_score_is_inversely_proportional_to_the_noise():
    assert scored(adatoms(), noise_pm=0.5).score / scored(adatoms(), noise_pm=2).score == pytest.approx(
        4, rel=0.1
    )


def test_tilt_line_offsets_lag_and_hysteresis_leave_the_score_alone():
    offsets = np.random.default_rng(1).normal(0, 30, (2, len(Y_NM), 1)) + 40 * X_NM
    behind_nm = 0.1 + 0.3 * X_NM * (8 - X_NM) / 16
    distorted = scored(
        adatoms(shift_nm=behind_nm / 2) + offsets[0], adatoms(shift_nm=-behind_nm / 2) + offsets[1]
    )
    assert distorted.score == pytest.approx(scored(adatoms()).score, rel=0.1)
    assert not distorted.disturbed


def test_empty_surface_around_the_features_leaves_the_score_alone():
    assert scored(adatoms()[:50, :50]).score == pytest.approx(scored(np.pad(adatoms(), 100)).score, rel=0.1)


@pytest.mark.parametrize("angle_deg", [0, 5, 45, 80])
def test_a_step_is_a_feature_and_no_cut(angle_deg):
    across_nm = (X_NM - 4) * np.cos(np.radians(angle_deg)) + (Y_NM - 4) * np.sin(np.radians(angle_deg))
    result = scored(120 * np.tanh(across_nm / 0.15))
    assert result.has_signal
    assert not result.disturbed


def test_a_step_nearly_along_widely_spaced_lines_is_no_cut():
    step = 120 * np.tanh((Y_NM - 4 - 0.15 * (X_NM - 4)) / 0.08)[::3]
    trace, retrace = step + np.random.default_rng(0).normal(size=(2, *step.shape))
    assert not score_features(trace, 8, retrace).disturbed


@pytest.mark.parametrize("seed", range(12))
def test_noise_hum_and_oscillation_are_no_signal(seed):
    flat = replace(make_sample("molecules"), surface=Terraces(step_pm=0))
    scope = Microscope(flat, seed, lab=["default", "hum", "air"][seed % 3]).clone()
    scope.setpoint_pA, scope.gain = 5 + 20 * seed, 80 if seed < 9 else 3000
    result = score_of(scope.scan(SHORT))
    assert (result.has_signal, result.disturbed, result.score) == (False, False, 0)


def test_ringing_after_a_step_lowers_the_score():
    def ringing(behind_nm):
        return 40 * np.sin(15 * behind_nm) * np.exp(-abs(behind_nm)) * (behind_nm > 0)

    across_nm = X_NM - 4 + 0.3 * (Y_NM - 4)
    step = 120 * np.tanh(across_nm / 0.15)
    assert scored(step + ringing(across_nm), step - ringing(-across_nm)).score < 0.3 * scored(step).score


@pytest.mark.parametrize("lab", ["default", "hum", "air"])
def test_the_error_covers_the_scatter_of_repeats(lab):
    scope, _ = molecules(3, lab)
    results = [score_of(scope.wait(0.0037) or scope.scan(SHORT)) for _ in range(8)]
    scores = [result.score for result in results]
    assert np.std(scores, ddof=1) < np.mean([result.score_sd for result in results]) < 0.15 * np.mean(scores)


@pytest.mark.parametrize("seed", range(3))
def test_the_score_follows_the_true_quality(seed):
    scope, truth = molecules(seed)
    ratios = []
    for setting in ((1800, 5), (150, 8), (1500, 50), (truth.best.bias_mV, truth.best.setpoint_pA)):
        scope.bias_mV, scope.setpoint_pA = setting
        result = score_of(scope.scan(replace(scope.sample.raster, lines=64)))
        assert not result.disturbed
        ratios.append(result.score / truth.quality(*setting))
    assert max(ratios) < 1.25 * min(ratios)
    assert scope.molecules_moved == 0


@pytest.mark.parametrize("seed", range(3))
def test_dragged_molecules_show_within_a_scan_and_between_scans(seed):
    scope, truth = molecules(seed)
    raster = replace(scope.sample.raster, lines=96)
    before = scope.scan(raster)
    scope.bias_mV, scope.setpoint_pA = 1800, 10
    assert not compare_features(before.z_pm, scope.scan(raster).z_pm, 10).changed

    scope.bias_mV, scope.setpoint_pA = truth.best.bias_mV, 2 * truth.best.setpoint_pA
    assert truth.drags(scope.bias_mV, scope.setpoint_pA)
    assert score_of(scope.scan(raster)).disturbed
    assert scope.molecules_moved
    scope.setpoint_pA /= 2
    assert compare_features(before.z_pm, scope.scan(raster).z_pm, 10).changed


def test_a_molecule_that_leaves_between_the_passes_of_the_last_row_was_dragged():
    trace = adatoms([(2, 2), (5, 7.9)])
    retrace = np.vstack([trace[:-1], adatoms([(2, 2)])[-1:]])
    assert scored(trace, retrace).disturbed
    assert not scored(trace).disturbed


def test_passing_adsorbates_are_no_drag():
    busy = replace(LABS["default"].environment, adsorbate_visits_Hz=3, adsorbate_pm=80)
    scope, _ = molecules(0, replace(LABS["default"], environment=busy))
    assert not any(score_of(scope.scan(SHORT)).disturbed for _ in range(5))


def test_comparing_allows_for_drift_up_to_its_limit():
    lone, moved = adatoms([(4, 4)]), adatoms([(5, 4)])
    assert not compare_features(lone, moved, 8).changed
    assert compare_features(lone, moved, 8, max_drift_nm=0.2).changed
    assert not compare_features(lone, np.random.default_rng(0).normal(size=lone.shape), 8).comparable


def test_the_window_goes_to_a_group_of_features_and_stays_in_the_frame():
    image = adatoms([(6.5, 6.5), (7.3, 5.6), (5.7, 7.2)]) + 3 * adatoms([(2, 2)])
    x_nm, y_nm = find_feature_window(image + np.random.default_rng(0).normal(size=image.shape), 8, (4, 3))
    assert x_nm == pytest.approx(6, abs=0.1)
    assert 6 < y_nm <= 6.5
    assert find_feature_window(np.zeros((32, 32)), 8, 4) == (4, 4)


def test_a_partial_frame_is_scored_on_its_scanned_lines():
    image = adatoms()
    image[50:], image[10, 5:8] = np.nan, np.nan
    assert scored(image).score == pytest.approx(scored(adatoms()).score, rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (4, 64), (8, 16), (9, 17), (200, 16), (8, 600)])
@pytest.mark.parametrize("fill", ["noise", 0.0, np.nan])
@pytest.mark.parametrize("size_nm", [0.3, (500, 2), (2, 500)])
def test_small_and_empty_frames_have_nothing_to_show(shape, fill, size_nm):
    one, other = (
        np.random.default_rng(0).normal(size=(2, *shape)) if fill == "noise" else np.full((2, *shape), fill)
    )
    result = score_features(one, size_nm, other)
    assert not result.has_signal
    assert 0 < result.score_sd < np.inf
    assert not compare_features(one, other, size_nm).changed
    assert np.isfinite(find_feature_window(one, size_nm, 0.1)).all()


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="Record both directions"):
        score_features(adatoms(), 8, None)
    with pytest.raises(ValueError, match="differ in shape"):
        score_features(adatoms(), 8, adatoms()[1:])
    assert "copy of the trace" in score_features(adatoms(), 8, adatoms()).reason


@pytest.fixture(scope="module")
def real(scans):
    entries = {
        entry["id"]: folder / entry["file"]
        for folder in (scans, scans.parent / "more-scans")
        for entry in json.loads((folder / "manifest.json").read_text())
    }
    return lambda name: score_of(read_scan(entries[name]))


def test_a_real_steady_loop_beats_an_oscillating_one(real):
    steady, oscillating = real("gain-1000"), real("gain-8000")
    assert steady.score - oscillating.score > 2 * np.hypot(steady.score_sd, oscillating.score_sd)


@pytest.mark.parametrize("name", ["neg-molecule-sxm", "ov-single-adatoms", "ov-si-step", "mol-trimers"])
def test_real_features_are_found_undisturbed(real, name):
    result = real(name)
    assert result.score > 2
    assert not result.disturbed


@pytest.mark.parametrize("name", ["neg-hum-sm4", "neg-line-noise-nid", "neg-oscillation-nid-1"])
def test_real_noise_is_no_signal(real, name):
    assert not real(name).has_signal


@pytest.mark.parametrize("padding", [0.0, np.nan])
def test_the_rows_that_a_frame_never_reached_are_no_dragged_feature(padding):
    passes = adatoms() + np.random.default_rng(0).normal(size=(2, 100, 100))
    whole = score_features(passes[0, :65], (8, 5.2), passes[1, :65])
    passes[:, 65:] = padding
    unfinished = score_features(passes[0], 8, passes[1])
    assert (unfinished.score, unfinished.disturbed) == (pytest.approx(whole.score), False)
