from dataclasses import replace

import numpy as np
import pytest

from harness import real_scans
from sim_ioc.physics import LATTICE_SAMPLES, SAMPLES, Microscope, Raster, make_sample, sample_from_image

from .bench import bench, waves


def contrast(scope, bias_mV, setpoint_pA):
    """The lattice over the noise, which is what differs between two frames."""
    twins = [scope.clone(seed) for seed in (0, 1)]
    raster = replace(scope.sample.raster, lines=48)
    for twin, wait_s in zip(twins, (1, 1.234), strict=True):
        twin.bias_mV, twin.setpoint_pA = bias_mV, setpoint_pA
        twin.wait(wait_s)
    one, other = (twin.scan(raster) for twin in twins)
    return np.linalg.norm(waves(scope, one)) / (one.z_pm - other.z_pm).std()


@pytest.mark.parametrize(
    ("name", "good", "poor"),
    [
        ("graphene", [(10, 2000)], [(40, 2000), (10, 500), (110, 400)]),
        ("oxide", [(100, 120), (400, 480)], [(50, 400), (1000, 30), (50, 10)]),
        ("metal", [(12, 4500)], [(2, 1000), (100, 5000), (5, 5000)]),
        ("gapped", [(480, 300)], [(240, 300), (1500, 500), (480, 20)]),
        ("island", [(90, 600)], [(30, 600), (300, 600), (90, 50), (90, 2000)]),
    ],
)
def test_each_sample_has_its_own_landscape(name, good, poor):
    scope = Microscope(make_sample(name))
    worst_good = min(contrast(scope, *setting) for setting in good)
    assert max(contrast(scope, *setting) for setting in poor) < 0.7 * worst_good
    assert contrast(scope, *scope.sample.start.values()) < 0.15 * worst_good


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("seed", range(3))
def test_a_randomized_sample_differs_and_scans_safely_from_its_start(name, seed):
    sample = make_sample(name, np.random.default_rng(seed))
    assert repr(sample) == repr(make_sample(name, np.random.default_rng(seed))) != repr(make_sample(name))
    scope = Microscope(sample, seed)
    assert np.isfinite(scope.scan(replace(sample.raster, lines=32)).images).all()
    assert not scope.crashed
    assert 1e3 * sample.start_bias_mV / sample.start_setpoint_pA > sample.min_resistance_MOhm


@pytest.mark.parametrize("name", LATTICE_SAMPLES)
def test_a_frame_of_a_micrometer_scans(name):
    scope = Microscope(make_sample(name))
    frame = scope.scan(Raster(1000, 1000, pixels=256, lines=16, speed_nm_per_s=100))
    assert np.ptp(frame.z_pm) > 2 * scope.sample.surface.terraces.step_pm


def test_an_unknown_sample_or_tip_names_the_choices():
    with pytest.raises(ValueError, match="graphene, oxide"):
        make_sample("gold")
    with pytest.raises(ValueError, match="sharp, blunt"):
        Microscope(make_sample("metal"), tip="dull")


def ideal_scan(sample, **changes):
    scope = bench("metal", 5, 2500, surface=sample.surface)
    return scope.scan(replace(sample.raster, speed_nm_per_s=0.01, **changes)).z_pm


@pytest.mark.parametrize("angle", [0.1, 0.7, 1.3])
def test_a_scanned_lattice_runs_on_beyond_the_scan_without_seams(angle):
    y_nm, x_nm = np.indices((128, 128)) * 5 / 128
    turns = angle + np.pi / 3 * np.arange(3)
    z_pm = sum(np.cos(2 * np.pi * (x_nm * np.cos(turn) + y_nm * np.sin(turn)) / 0.43) for turn in turns)
    sample = sample_from_image(z_pm + 3 * x_nm, 5)
    assert np.corrcoef(ideal_scan(sample).ravel(), z_pm.ravel())[0, 1] > 0.95

    far = ideal_scan(sample, width_nm=20, height_nm=20, center_x_nm=300, pixels=256, lines=256)
    power = np.sort(abs(np.fft.fft2((far - far.mean()) * np.outer(*2 * [np.hanning(256)]))).ravel() ** 2)
    assert power[-6 * 12 :].sum() > 0.9 * power.sum()


def test_unscanned_rows_and_pixels_leave_no_holes():
    z_pm = np.random.default_rng(0).normal(size=(64, 64))
    z_pm[40:], z_pm[5, 5] = np.nan, np.inf
    sample = sample_from_image(z_pm, (4, 8))
    assert sample.raster.size_nm == (4, 5)
    assert np.isfinite(ideal_scan(sample, height_nm=30)).all()


@pytest.mark.parametrize(
    ("z_pm", "size_nm", "words"),
    [
        (np.ones((32, 32)), 3, "flat"),
        (np.full((32, 32), np.nan), 3, "scanned lines"),
        (np.ones(32), 3, "one image"),
        (np.eye(32), 0, "width and height"),
        (np.eye(32), None, "width and height"),
    ],
)
def test_what_cannot_be_a_surface_is_refused(z_pm, size_nm, words):
    with pytest.raises(ValueError, match=words):
        sample_from_image(z_pm, size_nm)


@pytest.mark.parametrize("scan_id", ["cu111-createc-1", "hopg-nid-1"])
def test_a_real_scans_lattice_grows_as_the_resistance_falls(scans, scan_id):
    z_pm, size_nm, _ = real_scans.arrays(scan_id)
    scope = Microscope(sample_from_image(z_pm, size_nm))
    peaks = np.round(real_scans.manifest()[scan_id]["bragg_cycles"]).astype(int)

    def lattice_pm(bias_mV, setpoint_pA):
        twin = scope.clone()
        twin.bias_mV, twin.setpoint_pA = bias_mV, setpoint_pA
        return abs(np.fft.fft2(twin.scan().z_pm, norm="forward")[peaks[:, 1], peaks[:, 0]]).max()

    assert lattice_pm(10, 2000) > 3 * lattice_pm(110, 400) > 6 * lattice_pm(510, 50)
