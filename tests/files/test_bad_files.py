"""Files that are cut short, damaged, too large or no images."""

import contextlib
import io
import struct
import tracemalloc
import warnings
import zipfile
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.files import MAX_SIDE_PX, ScanFileError, TruncatedFileWarning, read_scan
from harness import file_writers as writers
from harness.file_writers import CURRENT, WRITERS, Z_BACK, Z

CLAIMING = [
    "scan.sxm",
    "scan.nid",
    "scan.top",
    "scan.mul",
    "scan.spm",
    "scan.gsf",
    "scan.sm4",
    "scan--1_2.Z_mtrx",
    "scan.Z_flat",
    "scan.bcrf",
]


def cut(path, lost_bytes):
    path.write_bytes(path.read_bytes()[:-lost_bytes])
    return path


def refusal(path):
    """The message for a file, which must be short, name the file, and cost little memory."""
    import scipy.io  # noqa: F401 - its import is not the reader's allocation

    tracemalloc.start()
    try:
        with pytest.raises(ScanFileError) as caught:
            read_scan(path)
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()
    name, _, cause = str(caught.value).partition(" ")
    assert name == str(path) and len(cause) < 200
    return cause


@pytest.mark.parametrize(
    ("name", "lost_bytes", "lost"),
    [
        ("scan.sxm", 9, "Current backward"),
        ("scan.dat", 100, "Current backward"),
        ("scan.nid", 9, "Z-Axis backward"),
        ("scan.gwy", 100, "Z backward|channel 1"),
    ],
)
def test_file_cut_short_gives_its_whole_channels_and_names_the_rest(tmp_path, name, lost_bytes, lost):
    with pytest.warns(TruncatedFileWarning, match=lost):
        scan = read_scan(cut(WRITERS[name](tmp_path / name), lost_bytes))
    assert_allclose(scan.z_pm, Z, rtol=1e-5)
    assert scan.current_retrace_pA is None or scan.retrace_pm is None
    assert scan.lost and "cut short" in scan.notes[-1]


def test_channels_after_a_dropped_byte_are_lost_not_misread(tmp_path):
    path = writers.sxm(tmp_path / "a.sxm")
    data = path.read_bytes()
    within_current = len(data) - Z.size * 6
    path.write_bytes(data[:within_current] + data[within_current + 1 :])
    with pytest.warns(TruncatedFileWarning):
        scan = read_scan(path)
    assert scan.lost == ("Current forward", "Current backward") and scan.current_pA is None
    assert_allclose(scan.retrace_pm, Z_BACK, rtol=1e-5)


def test_matrix_upward_pass_outlives_a_cut_in_the_downward_one(tmp_path):
    path = writers.matrix(tmp_path / "day--1_1.Z_mtrx", [(Z, Z_BACK), (CURRENT, CURRENT)])
    with pytest.warns(TruncatedFileWarning, match="Z down forward"):
        assert_allclose(read_scan(cut(path, 40)).z_pm, Z)


@pytest.mark.filterwarnings("ignore::bluesky_autostm.files.TruncatedFileWarning")
@pytest.mark.parametrize("name", [name for name in WRITERS if name != "scan.txt"])
def test_any_cut_gives_true_images_or_a_message(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    data, whole = path.read_bytes(), read_scan(path)
    for length in {*range(0, len(data), len(data) // 60), *range(len(data) - 20, len(data))}:
        path.write_bytes(data[:length])
        try:
            scan = read_scan(path)
        except ScanFileError as error:
            assert str(error).startswith(str(path))
            continue
        if scan.z_pm is not None:
            assert any(np.array_equal(scan.z_pm, image) for image in (whole.z_pm, whole.retrace_pm))
        assert scan.lost or np.array_equal(scan.z_pm, whole.z_pm)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_damage_raises_nothing_but_scan_file_error(tmp_path, name):
    path = WRITERS[name](tmp_path / name)
    rng = np.random.default_rng(0)
    for target in sorted(tmp_path.iterdir()):
        data = target.read_bytes()
        for _ in range(60):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[rng.integers(min(len(data), 700), size=2)] = rng.integers(256, size=2)
            target.write_bytes(damaged)
            with contextlib.suppress(ScanFileError):
                scan = read_scan(path)
                assert scan.z_pm is not None or scan.current_pA is not None
        target.write_bytes(data)


@pytest.mark.parametrize("name", CLAIMING)
def test_header_past_the_limit_is_refused(tmp_path, name):
    assert f"limit is {MAX_SIDE_PX}" in refusal(WRITERS[name](tmp_path / name, pixels=(30000, 30000)))


@pytest.mark.parametrize("name", CLAIMING)
def test_header_at_the_limit_with_no_data_allocates_nothing(tmp_path, name):
    assert "limit" not in refusal(WRITERS[name](tmp_path / name, pixels=(MAX_SIDE_PX, MAX_SIDE_PX)))


def test_image_at_the_limit_is_read(tmp_path):
    image = np.random.default_rng(0).normal(size=(4, MAX_SIDE_PX))
    assert (
        read_scan(writers.sxm(tmp_path / "a.sxm", {("Z", "m", "forward"): (image,)})).z_pm.shape
        == image.shape
    )


def test_createc_claims_and_bombs_are_refused(tmp_path):
    path = tmp_path / "a.dat"
    assert "limit is 8192" in refusal(writers.createc(path, **{"Num.X": 10**6}))
    assert "limit is 1 GiB" in refusal(
        writers.createc(path, **{"Num.X": 8192, "Num.Y": 8192, "Channels": 40})
    )
    assert "runs past the limit" in refusal(writers.createc(path, spare=5_000_000))


@pytest.mark.parametrize(("shape", "cause"), [((10**5, 10**5), "limit is 8192"), ((8000, 8000), "cut short")])
def test_numpy_header_is_checked_before_its_array_is_made(tmp_path, shape, cause):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("trace.npy", header.getvalue())
    assert cause in refusal(tmp_path / "a.npy")
    assert cause in refusal(tmp_path / "a.npz")


def test_matlab_claims_and_bombs_are_refused(tmp_path):
    path = writers.mat(tmp_path / "a.mat", compress=False)
    data = path.read_bytes()

    def compressed(element):
        stream = zlib.compress(element)
        path.write_bytes(data[:128] + struct.pack("<II", 15, len(stream)) + stream)
        return path

    huge_shape = data[128:].replace(struct.pack("<II", *Z.shape), struct.pack("<II", 50000, 50000))
    assert "limit is 8192" in refusal(compressed(huge_shape))
    assert "limit is 1 GiB" in refusal(compressed(struct.pack("<II", 14, 2**31) + data[136:]))


@pytest.mark.parametrize("wrong", [0, 5, 8, 14, 255])
def test_no_wrong_byte_in_a_matlab_files_tags_ends_the_process(tmp_path, wrong):
    fields = {"unit": "nm", "cell": np.array([1j, "text"], object), "z": Z}
    path = writers.mat(tmp_path / "a.mat", {"scan": fields}, compress=False)
    data, refused = path.read_bytes(), 0
    for place in range(128, len(data) - Z.nbytes):
        path.write_bytes(data[:place] + bytes([wrong]) + data[place + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                read_scan(path)
        except ScanFileError:
            refused += 1
    assert refused > 20


def test_pickled_objects_are_not_loaded(tmp_path):
    assert "holds no image" in refusal(writers.npy(tmp_path / "a.npy", Z.astype(object)))


def test_image_of_nothing_but_nan(tmp_path):
    assert "every value is NaN" in refusal(
        writers.sxm(tmp_path / "a.sxm", {("Z", "m", "forward"): (Z * np.nan,)})
    )


def test_missing_companion_is_named(tmp_path):
    path = writers.matrix(tmp_path / "day--1_1.Z_mtrx")
    assert "renamed" in refusal(path.rename(tmp_path / "best.Z_mtrx"))
    (tmp_path / "day_0001.mtrx").unlink()
    assert "companion day_0001.mtrx" in refusal((tmp_path / "best.Z_mtrx").rename(path))


def test_spectra_and_other_signals_are_named(tmp_path):
    (tmp_path / "a.dat").write_text(
        "Experiment\tbias spectroscopy\n\n[DATA]\nBias (V)\tCurrent (A)\n0.1\t1E-9\n"
    )
    assert "Nanonis spectrum" in refusal(tmp_path / "a.dat")
    (tmp_path / "a.spm").write_text("\\*File list\r\n\\Version: 0x09200000\r\n")
    assert "Bruker" in refusal(tmp_path / "a.spm")
    assert "read_spectra" in refusal(writers.sm4(tmp_path / "a.sm4", [("Current", "A", None, Z)]))
    assert "spectra" in refusal(writers.iso(tmp_path / "a.spm", mode="SPEC_SC"))
    assert "spectra" in refusal(writers.matrix(tmp_path / "day--1_1.I(V)_mtrx"))
    assert "only Frequency shift [Hz]" in refusal(
        writers.gsf(tmp_path / "a.gsf", title="Frequency shift", unit="Hz")
    )
