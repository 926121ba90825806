"""Each format gives back the images that went into it, in one orientation and unit."""

import h5py
import numpy as np
import pytest
from gwyfile.objects import GwyDataField
from numpy.testing import assert_allclose

from bluesky_autostm.files import ScanFileError, find_scans, read_scan
from harness import file_writers as writers
from harness.file_writers import BIAS_MV, CURRENT, CURRENT_BACK, SETPOINT_PA, SIZE_NM, WRITERS, Z_BACK, Z

FULL = ["scan.sxm", "scan.dat", "scan.nid", "scan.sm4", "scan--1_2.Z_mtrx"]


def same(image, expected):
    assert image.shape == expected.shape
    assert_allclose(image, expected, rtol=1e-5)


@pytest.mark.parametrize("upper_case", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_heights_come_out_in_pm_with_row_0_on_top(tmp_path, name, upper_case):
    path = WRITERS[name](tmp_path / name)
    for file in list(tmp_path.iterdir()) if upper_case else ():
        file.rename(file.with_suffix(file.suffix.upper()))
    (path,) = find_scans(tmp_path)
    scan = read_scan(path)
    same(scan.z_pm, Z * writers.MUL_PM_PER_COUNT if name == "scan.mul" else Z)
    bare = name in ("scan.npy", "scan.mat", "scan.txt")
    assert scan.size_nm == (None if bare else pytest.approx(SIZE_NM))


@pytest.mark.parametrize("name", FULL)
def test_retrace_current_and_settings_are_read(tmp_path, name):
    scan = read_scan(WRITERS[name](tmp_path / name))
    currents = (2 * Z, 2 * Z_BACK) if "mtrx" in name else (CURRENT, CURRENT_BACK)
    same(scan.retrace_pm, Z_BACK)
    same(scan.current_pA, currents[0])
    same(scan.current_retrace_pA, currents[1])
    assert (scan.bias_mV, scan.setpoint_pA) == pytest.approx((BIAS_MV, SETPOINT_PA))
    assert not (scan.constant_height or scan.notes)


def test_flat_file_gives_both_passes_and_its_settings(tmp_path):
    passes = [(Z, Z_BACK), (CURRENT, CURRENT_BACK)]
    path = writers.flat(tmp_path / "a.Z_flat", passes, recorded=3 * Z.size)
    up, down = read_scan(path), read_scan(path, index=1)
    same(up.retrace_pm, Z_BACK)
    same(down.z_pm, np.where(np.arange(12)[:, None] < 6, CURRENT, np.nan))
    assert (up.bias_mV, up.setpoint_pA) == pytest.approx((BIAS_MV, SETPOINT_PA))


def test_nanonis_upward_scan_with_channels_of_one_direction(tmp_path):
    channels = {
        ("LI_Demod_1_X", "A", "forward"): (Z,),
        ("X", "m", "both"): (CURRENT, CURRENT),
        ("Current", "A", "backward"): (CURRENT_BACK,),
        ("Z", "m", "both"): (Z, Z_BACK),
    }
    scan = read_scan(writers.sxm(tmp_path / "a.sxm", channels, up=True))
    same(scan.z_pm, Z)
    same(scan.retrace_pm, Z_BACK)
    same(scan.current_pA, CURRENT_BACK)
    assert scan.line_time_s == pytest.approx(0.25 + 0.1)


def test_nanonis_passes_keep_their_own_currents(tmp_path):
    channels = {
        ("[P1]_Z", "m", "forward"): (Z,),
        ("[P1]_Current", "A", "forward"): (CURRENT,),
        ("[P2]_Z", "m", "forward"): (Z_BACK,),
        ("[P2]_Current", "A", "forward"): (CURRENT_BACK,),
    }
    path = writers.sxm(tmp_path / "a.sxm", channels)
    same(read_scan(path).current_pA, CURRENT)
    same(read_scan(path, index=1).z_pm, Z_BACK)
    same(read_scan(path, index=1).current_pA, CURRENT_BACK)
    with pytest.raises(ScanFileError, match="no image 2: it holds 2"):
        read_scan(path, index=2)


def test_constant_height_is_known_from_the_header_or_a_flat_z(tmp_path):
    assert read_scan(writers.sxm(tmp_path / "a.sxm", feedback=False)).constant_height
    assert read_scan(writers.createc(tmp_path / "a.dat", CHMode=1)).constant_height
    assert read_scan(
        writers.sm4(tmp_path / "a.sm4", [("Z", "m", 0, Z * 0 + 7), ("I", "A", 0, Z)])
    ).constant_height


@pytest.mark.parametrize("version", ["Parameter", "Paramet32"])
def test_old_createc_files_have_16_bits_and_no_stated_size(tmp_path, version):
    absent = dict.fromkeys(["DAC-Type", "Channelselectval", "Length x[A]", "Length y[A]"])
    scan = read_scan(writers.createc(tmp_path / "a.dat", version=version, **absent))
    same(scan.z_pm, 16 * Z)
    same(scan.current_retrace_pA, 16 * CURRENT_BACK)
    nm_per_count = 20 / 2**16 * 10 / 10
    assert scan.size_nm == pytest.approx((16 * 30 * 40 * nm_per_count, 12 * 20 * 50 * nm_per_count))


def test_createc_channels_follow_the_selection_mask(tmp_path):
    scan = read_scan(writers.createc(tmp_path / "a.dat", Channelselectval=0b10000001))
    assert scan.current_pA is None
    same(scan.retrace_pm, Z_BACK)
    forward_only = read_scan(writers.createc(tmp_path / "a.dat", (Z, CURRENT)))
    assert forward_only.retrace_pm is None
    same(forward_only.current_pA, CURRENT)


def test_rows_that_createc_did_not_reach_are_nan(tmp_path):
    stopped = np.where(np.arange(12)[:, None] < 5, Z, 0)
    scan = read_scan(writers.createc(tmp_path / "a.dat", [stopped] * 4))
    same(scan.z_pm, np.where(stopped, stopped, np.nan))


def test_new_nanosurf_files_have_32_bits_and_utf8(tmp_path):
    scan = read_scan(writers.nid(tmp_path / "a.nid", bits=32, encoding="utf-8"))
    same(scan.z_pm, Z)
    assert (scan.setpoint_pA, scan.line_time_s) == pytest.approx((SETPOINT_PA, 2 * 0.25))


@pytest.mark.parametrize(("x_sign", "y_sign"), [(1, 1), (1, -1), (-1, 1)])
def test_rhk_orientation_follows_the_signs_of_its_scales(tmp_path, x_sign, y_sign):
    same(read_scan(writers.sm4(tmp_path / "a.sm4", x_sign=x_sign, y_sign=y_sign)).z_pm, Z)


def test_rhk_page_without_a_label_and_scanned_upward(tmp_path):
    same(read_scan(writers.sm4(tmp_path / "a.sm4", [("", "m", 2, Z)])).z_pm, Z)


@pytest.mark.parametrize("sample_type", ["short", "simple"])
def test_wsxm_sample_types(tmp_path, sample_type):
    same(read_scan(writers.wsxm(tmp_path / "a.stp", sample_type=sample_type)).z_pm, Z)


def test_wsxm_current_image_is_a_current(tmp_path):
    scan = read_scan(writers.wsxm(tmp_path / "a.ch1", channel="Current", unit="nA"))
    assert scan.z_pm is None and scan.constant_height
    same(scan.current_pA, Z)


@pytest.mark.parametrize("directions", [1, 2])
def test_matrix_downward_pass_is_the_second_image(tmp_path, directions):
    passes = ((Z, Z_BACK)[:directions], (CURRENT, CURRENT_BACK)[:directions])
    path = writers.matrix(tmp_path / "day--1_1.Z_mtrx", passes)
    same(read_scan(path).z_pm, Z)
    down = read_scan(path, index=1)
    same(down.z_pm, CURRENT)
    same(down.current_pA, 2 * CURRENT)
    assert down.image_names == ("Z up", "Z down")
    assert (down.retrace_pm is None) == (directions == 1)


def test_matrix_scan_stopped_early_keeps_its_frame(tmp_path):
    path = writers.matrix(tmp_path / "day--1_1.Z_mtrx", [(Z, Z_BACK)] * 2, recorded=2 * 16 * 3 + 5)
    scan = read_scan(path)
    expected = np.full(Z.shape, np.nan)
    expected[-3:], expected[-4, :5] = Z[-3:], Z[-4, :5]
    same(scan.z_pm, expected)
    assert (scan.size_nm, scan.image_names, scan.lost) == (pytest.approx(SIZE_NM), ("Z up",), ())


def test_matrix_log_that_stops_before_the_image_gives_no_size(tmp_path):
    path = writers.matrix(tmp_path / "day--1_1.Z_mtrx")
    (tmp_path / "day_0002.mtrx").unlink()
    scan = read_scan(path)
    assert scan.size_nm is None and "size is unknown" in scan.notes[0]


def test_aarhus_film_has_one_image_a_frame(tmp_path):
    scan = read_scan(writers.mul(tmp_path / "a.flm", [Z, Z_BACK, CURRENT], film=True), index=2)
    same(scan.z_pm, CURRENT * writers.MUL_PM_PER_COUNT)
    assert (scan.bias_mV, scan.setpoint_pA) == pytest.approx((BIAS_MV, SETPOINT_PA), rel=1e-3)


def test_iso_with_several_channels_and_a_biased_tip(tmp_path):
    scan = read_scan(writers.iso(tmp_path / "a.spm", [("Current", "A", CURRENT), ("Height", "m", Z)]))
    same(scan.z_pm, Z)
    same(scan.current_pA, CURRENT)
    assert scan.bias_mV == BIAS_MV


def test_gwyddion_height_is_chosen_over_what_precedes_it(tmp_path):
    channels = [
        ("LIA Current [Right]", "A", Z),
        (None, "m", CURRENT),
        ("Topography [Left]", "m", Z_BACK),
        ("Topography [Right]", "m", Z),
        ("Current [Right]", "A", CURRENT),
    ]
    path = writers.gwy(tmp_path / "a.gwy", channels)
    scan = read_scan(path)
    same(scan.z_pm, Z)
    same(scan.retrace_pm, Z_BACK)
    same(scan.current_pA, CURRENT)
    same(read_scan(path, index=1).z_pm, CURRENT)


def test_gwyddion_mask_blanks_rows_not_reached_but_no_selection(tmp_path):
    def masked(mask):
        return read_scan(writers.gwy(tmp_path / "a.gwy", **{"/0/mask": GwyDataField(mask * 1.0)})).z_pm

    same(masked(Z > 250), Z)
    unreached = np.arange(Z.size).reshape(Z.shape) > 100
    same(masked(unreached), np.where(unreached, np.nan, Z))


@pytest.mark.parametrize(("factor", "unit"), [(1, None), (1e-12, None), (1e-3, "nm"), (1e-2, "angstrom")])
def test_bare_array_is_in_the_given_unit_or_the_only_plausible_one(tmp_path, factor, unit):
    scan = read_scan(writers.npy(tmp_path / "a.npy", Z[None] * factor), size_nm=5, unit=unit)
    same(scan.z_pm, Z)
    assert scan.size_nm == (5, 5)
    assert bool(scan.notes) == (unit is None)


def test_bare_array_in_amperes_is_a_current(tmp_path):
    same(read_scan(writers.npy(tmp_path / "a.npy", Z / 1e3), unit="nA").current_pA, Z)


def test_archive_may_use_the_names_of_a_scans_fields(tmp_path):
    np.savez(tmp_path / "a.npz", current_pA=CURRENT, retrace_pm=Z_BACK, z_pm=Z, size_nm=3, bias_mV=-7)
    scan = read_scan(tmp_path / "a.npz")
    same(scan.z_pm, Z)
    same(scan.retrace_pm, Z_BACK)
    same(scan.current_pA, CURRENT)
    assert (scan.size_nm, scan.bias_mV) == ((3, 3), -7)
    same(read_scan(writers.npz(tmp_path / "b.npz")).retrace_pm, Z_BACK)


@pytest.mark.parametrize("compress", [False, True])
def test_matlab_image_is_found_within_a_struct_past_a_mesh_grid(tmp_path, compress):
    x, y = np.meshgrid(np.arange(16.0), np.arange(12.0))
    variables = {"a": x, "b": y, "obj": {"topo1": CURRENT, "map": Z / 1e3, "info": {"unit": "nm"}}}
    same(read_scan(writers.mat(tmp_path / "a.mat", variables, compress)).z_pm, Z)


def test_matlab_image_is_found_within_a_cell(tmp_path):
    cells = np.array(["title", Z], dtype=object)
    same(read_scan(writers.mat(tmp_path / "a.mat", {"scans": cells})).z_pm, Z)


def test_matlab_7_3_is_transposed_back(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["obj/map"] = Z.T / 1e3
        file["obj/unit"] = np.array([[ord("n")], [ord("m")]], np.uint16)
        file["obj/unit"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    same(read_scan(tmp_path / "a.mat").z_pm, Z)


@pytest.mark.parametrize("size_nm", [0, -1, np.nan, 1e-8, (1, 2, 3)])
def test_size_that_cannot_be_in_nm_is_refused(tmp_path, size_nm):
    with pytest.raises(ValueError, match="Give it in nm"):
        read_scan(writers.npy(tmp_path / "a.npy"), size_nm=size_nm)


@pytest.mark.parametrize("unit", [None, "pA", "m"])
def test_a_given_unit_does_not_overrule_names_that_tell_heights_from_currents(tmp_path, unit):
    z_m, current_pA = np.random.default_rng(0).normal(size=(2, 16, 16)) * [[[1e-11]], [[50]]]
    np.savez(tmp_path / "scan.npz", z=z_m, current=current_pA)
    scan = read_scan(tmp_path / "scan.npz", unit=unit)
    assert_allclose(scan.z_pm, 1e12 * z_m, rtol=1e-6)
    assert_allclose(scan.current_pA, current_pA, rtol=1e-6)
