"""Real files against the arrays that other readers made of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.files import ScanFileError, TruncatedFileWarning, read_scan
from harness.real_scans import arrays, manifest


def assert_same_but_for_offset(image, expected, scan_id):
    image = image - np.nanmean(image)
    assert_allclose(image, expected - np.nanmean(expected), atol=1e-4 * np.nanstd(image), err_msg=scan_id)


@pytest.mark.filterwarnings("ignore::bluesky_autostm.files.TruncatedFileWarning")
def test_every_file_agrees_with_its_reference(scans):
    for scan_id, entry in manifest().items():
        if scan_id == "fmt-sxm-all-nan":
            continue
        scan = read_scan(scans / entry["file"])
        trace, size_nm, retrace = arrays(scan_id)
        if scan_id == "fmt-createc-aborted":  # the reference keeps the zeros after the ninth row
            trace[9:] = retrace[9:] = np.nan
        images = (
            (scan.current_pA, scan.current_retrace_pA)
            if scan.constant_height
            else (scan.z_pm, scan.retrace_pm)
        )
        assert_same_but_for_offset(images[0], trace, scan_id)
        assert (images[1] is None) == (retrace is None), scan_id
        if retrace is not None:
            assert_same_but_for_offset(images[1], retrace, scan_id)
        if entry["format"] in ("numpy-npy", "matlab-mat", "text-matrix"):
            assert scan.size_nm is None
            continue
        assert scan.size_nm == pytest.approx(size_nm, rel=1e-4), scan_id
        if entry["bias_V"] is not None:
            assert scan.bias_mV == pytest.approx(entry["bias_V"] * 1e3, rel=1e-3), scan_id
        setpoint_pA = (
            None if entry["setpoint_A"] is None else pytest.approx(entry["setpoint_A"] * 1e12, rel=1e-3)
        )
        assert scan.setpoint_pA == setpoint_pA, scan_id


@pytest.mark.parametrize(
    "scan_id", ["cu111-createc-1", "neg-steps-createc", "graphite-sm4-1", "hopg-nid-1", "hbn-sxm-1"]
)
def test_current_under_feedback_is_the_setpoint(scans, scan_id):
    scan = read_scan(scans / manifest()[scan_id]["file"])
    assert abs(np.median(scan.current_pA)) == pytest.approx(scan.setpoint_pA, rel=0.02)


def test_flat_file_has_its_labelled_size_and_lattice(scans):
    scan = read_scan(scans.parent / "more-scans/files/si7x7-flat/test.flat")
    assert scan.size_nm == pytest.approx((20.05, 20.05), rel=1e-3)
    assert (scan.bias_mV, scan.setpoint_pA) == pytest.approx((1500, 1300))
    slopes = np.gradient(scan.z_pm, axis=1)
    spectrum = abs(np.fft.fft2(slopes * np.outer(*2 * [np.hanning(400)])))
    # The labelled peaks lie at rows 7.5 and -8.95, which fixes which way up the image is.
    assert spectrum[7, 11] > 3 * spectrum[-7, 11] and spectrum[-9, 11] > spectrum[9, 11]


def test_reference_arrays_open_as_scans(scans):
    scan = read_scan(scans / "arrays" / "hbn-sxm-1.npz")
    trace, size_nm, retrace = arrays("hbn-sxm-1")
    assert np.array_equal(scan.z_pm, trace) and np.array_equal(scan.retrace_pm, retrace)
    assert scan.size_nm == size_nm


def test_file_copied_in_text_mode_loses_its_garbled_current(scans):
    with pytest.warns(TruncatedFileWarning, match="Current forward"):
        assert read_scan(scans / manifest()["fmt-sxm-short"]["file"]).current_pA is None


def test_file_with_no_scanned_pixel_is_refused(scans):
    with pytest.raises(ScanFileError, match="NaN"):
        read_scan(scans / manifest()["fmt-sxm-all-nan"]["file"])
