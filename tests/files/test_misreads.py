"""Scans whose plain reading is wrong, and damage that leaves a file readable."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.files import ScanFileError, TruncatedFileWarning, read_scan
from harness import file_writers as writers
from harness.file_writers import CURRENT, Z_BACK, Z

SQUARE, OTHER = writers.images((16, 16))[:2]
SMOOTH = [image / 100 - 43_000 for image in writers.images((32, 32))[:2]]


def edited(path, *changes):
    data = path.read_bytes()
    for old, new in changes:
        assert old.encode() in data
        data = data.replace(old.encode(), new.encode(), 1)
    path.write_bytes(data)
    return path


def text_scan(tmp_path, *parts, index=0):
    rows = (
        part if isinstance(part, str) else "".join("\t".join(map(str, r)) + "\n" for r in part)
        for part in parts
    )
    (tmp_path / "a.txt").write_text("".join(rows))
    return read_scan(tmp_path / "a.txt", index=index)


def test_channels_of_one_text_export_are_parted(tmp_path):
    titles = [
        f"# Channel: {name}\n# Value units: {unit}\n" for name, unit in (("Z", "pm"), ("Current", "pA"))
    ]
    scan = text_scan(tmp_path, titles[0], Z, titles[1], CURRENT)
    assert_allclose([scan.z_pm, scan.current_pA], [Z, CURRENT])
    assert_allclose(text_scan(tmp_path, SQUARE, "\n", OTHER, index=1).z_pm, OTHER)
    assert_allclose(text_scan(tmp_path, SQUARE[:8], "\n", SQUARE[8:]).z_pm, SQUARE)
    with pytest.raises(ScanFileError, match="2 blocks of 12 rows"):
        text_scan(tmp_path, Z, "\n", Z_BACK)
    with pytest.raises(ScanFileError, match="2 images of 16 x 16"):
        text_scan(tmp_path, SQUARE, OTHER + 2000)


def test_coordinates_are_no_pixels_but_a_tilted_edge_is(tmp_path):
    axis = np.linspace(0, 3, 16).round(2)
    with_column = np.column_stack([axis, SQUARE])
    for stored in (with_column, np.vstack([axis, SQUARE]), np.vstack([[0, *axis], with_column])):
        assert_allclose(text_scan(tmp_path, stored).z_pm, SQUARE)
    tilted = np.add.outer(300.0 * np.arange(16), 500.0 * np.arange(16)) + SQUARE / 100
    assert_allclose(text_scan(tmp_path, tilted).z_pm, tilted)


def test_tables_of_spectra_are_no_images(tmp_path):
    bias = np.linspace(-1, 1, 40)
    curves = [np.sinh(bias * (1 + n / 9)) for n in range(20)]
    for columns in ([bias, *curves], [column for curve in curves for column in (bias, curve)]):
        with pytest.raises(ScanFileError, match="table of spectra"):
            text_scan(tmp_path, np.transpose(columns))


def test_each_pass_has_its_own_settings(tmp_path):
    channels = {(f"[P{n}]_Z", "m", "both"): (Z + n, Z_BACK + n) for n in (1, 2)}
    rows = [("FALSE", "FALSE", "FALSE")] * 2 + [("FALSE", "TRUE", "TRUE"), ("TRUE", "FALSE", "FALSE")]
    table = "\tPlayback\tBias_override\tBias_override_value\tZ_Setp_override\tZ_Setp_override_value\n"
    table += "".join("\t{}\t{}\t-1.2\t{}\t3E-10\n".format(*row) for row in rows)
    path = edited(
        writers.sxm(tmp_path / "a.sxm", channels), (":DATA_INFO:", f":Multipass-Config:\n{table}:DATA_INFO:")
    )
    first, second, third = (read_scan(path, index=index) for index in range(3))
    assert_allclose([first.bias_mV, second.bias_mV, second.setpoint_pA], [writers.BIAS_MV, -1200, 300])
    assert first.retrace_pm is not None and second.retrace_pm is None  # its way back had other settings
    assert third.feedback is False and third.image_names[2] == "[P2]_Z backward"


def test_sxm_version_1(tmp_path):
    changes = [("VERSION:\n2", "VERSION:\n1"), ("  16  12", "  12  16"), ("MSBFIRST", "LSBFIRST")]
    changes.append(("\tChannel\tName\tUnit\tDirection\t", " Channel Name Unit  Direction "))
    scan = read_scan(edited(writers.sxm(tmp_path / "a.sxm"), *changes))
    assert_allclose([scan.z_pm, scan.retrace_pm], [Z, Z_BACK], rtol=1e-6)
    slices = {("Z", "m", "both"): (Z,), ("Current", "A", "both"): (CURRENT,)}
    scan = read_scan(edited(writers.sxm(tmp_path / "a.sxm", slices), *changes))
    assert_allclose([scan.z_pm, scan.current_pA], [Z, CURRENT], rtol=1e-6)
    assert scan.retrace_pm is None and not scan.lost


def test_settings_that_scale_others(tmp_path):
    assert read_scan(
        writers.createc(tmp_path / "a.dat", Gainpreamp=10, FBLogIset=500)
    ).setpoint_pA == pytest.approx(50)
    assert read_scan(writers.matrix(tmp_path / "a--1_1.Z_mtrx", zoom=4)).size_nm == pytest.approx((1.5, 1))
    current = read_scan(writers.mul(tmp_path / "a.mul", mode=1))
    assert current.z_pm is None
    assert_allclose(current.current_pA, -Z * 1e4 / 2**15)


@pytest.mark.parametrize("kind", ["bcrstm", "bcrf_unicode"])
def test_other_kinds_of_spip_file(tmp_path, kind):
    assert_allclose(read_scan(writers.bcr(tmp_path / "a.bcr", kind=kind)).z_pm, Z, rtol=1e-6)


def test_scala_names_its_missing_companion(tmp_path):
    path = writers.scala(tmp_path / "a.par")
    with pytest.raises(ScanFileError, match=r"Give the \.par file"):
        read_scan(tmp_path / "a.tf0")
    (tmp_path / "a.tb0").unlink()
    with pytest.warns(TruncatedFileWarning, match="lacks its companion A.TB0"):
        assert_allclose(read_scan(path).z_pm, Z)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-5000] + data[-4999:], "lost or gained bytes"),
        (lambda data: data[:-5000] + data[-4998:], "lost or gained bytes"),
        (lambda data: data[:-5000] + b"\r" + data[-5000:], "lost or gained bytes"),
        (lambda data: data[:-5000] + bytes(5000), "ends in zeros"),
        (lambda data: data[:-8192] + bytes(8192), "ends in zeros"),
    ],
)
def test_damage_is_named_and_the_whole_channel_is_kept(tmp_path, damage, cause):
    path = writers.sxm(
        tmp_path / "a.sxm", {("Z", "m", "both"): SMOOTH, ("Current", "A", "forward"): SMOOTH[:1]}
    )
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(TruncatedFileWarning, match=cause):
        scan = read_scan(path)
    assert_allclose(scan.z_pm, SMOOTH[0], rtol=1e-6)
    assert scan.retrace_pm is None and scan.lost == ("Z backward", "Current forward")


def test_converted_line_ends_are_named(tmp_path):
    path = writers.sxm(tmp_path / "a.sxm", {("Z", "m", "both"): writers.images((32, 32))[:2]})
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(ScanFileError, match="line ends converted"):
        read_scan(path)


def test_real_files_of_these_kinds(scans):
    folder = scans.parent / "more-scans/files"
    with pytest.warns(TruncatedFileWarning, match="lost or gained bytes"):
        damaged = read_scan(folder / "fmt-sxm-lost-16-bytes/TR_img_0252.sxm")
    assert np.ptp(damaged.z_pm) < 1000 and damaged.retrace_pm is None
    with pytest.raises(ScanFileError, match="table of spectra"):
        read_scan(next(folder.glob("fmt-spectra-asc/*")))
    scala = read_scan(folder / "ov-re-scala/m1_ori.par")
    assert (*scala.size_nm, scala.bias_mV, scala.setpoint_pA) == pytest.approx((400, 400, 1000, 600))
    spip = read_scan(next(folder.glob("cooep-bcrf/*")))
    spectrum = abs(
        np.fft.fft2(spip.z_pm)
    )  # a labelled peak lies at (19.5, -4.25), which fixes which way is up
    assert spip.size_nm == (25, 12.5) and spectrum[-4, 19:21].max() > 3 * spectrum[4, 19:21].max()
