"""What the exported files hold, read by other programs' libraries and by our own readers."""

import csv
import json
import re
import shutil
from datetime import datetime

import gwyfile
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pynxtools.dataconverter.validation import validate_hdf_group_against

from bluesky_autostm.files import read_scan, read_spectra
from bluesky_autostm.files.gwyddion_file import GwyddionFile
from bluesky_autostm.files.names import DistinctNames, safe_name
from bluesky_autostm.model import CHANNELS
from tests.export.conftest import JUDGED, MAP, SAMPLE

MARKS = ["bad_tip0", "good_tip0", "good_tip0", "good_tip1", "good_tip_unknown"]


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def sets_of(*paths):
    """Return the places and the curves of Gwyddion's sets of spectra, by title."""
    sets = {}
    for path in paths:
        for key, each in gwyfile.load(str(path)).items():
            if key.startswith("/sps/"):
                sets.setdefault(each["title"], []).extend(
                    zip(each["coords"].reshape(-1, 2), each["data"], strict=True)
                )
    return sets


def is_valid_nexus(path, entry=None):
    with h5py.File(path) as file:
        entry = file[entry or file.attrs["default"]]
        return validate_hdf_group_against(entry["definition"].asstr()[()], entry, str(path))


@pytest.mark.parametrize("name", ["count", "killed", "spectra", "own"])
def test_every_frame_reads_back_with_its_geometry_and_settings(exported, name):
    run, folder = exported[name]
    frames = [(stream, *each) for stream in run.frame_streams for each in enumerate(run.frames(stream))]
    assert frames
    for stream, index, frame in frames:
        scan = read_scan(folder / f"gwy/{stream}_{index:04d}.gwy")
        for field in (
            *CHANNELS,
            "size_nm",
            "center_nm",
            "angle_deg",
            "bias_mV",
            "setpoint_pA",
            "line_time_s",
        ):
            assert_allclose(getattr(scan, field), getattr(frame, field), rtol=1e-6)
        with h5py.File(folder / f"nexus/{stream}_{index:04d}.nxs") as file:
            for channel, image in frame.channels.items():
                assert_array_equal(file["entry/data"][channel], image)


def test_gwyddion_gets_the_date_the_names_and_the_offset(exported):
    run, folder = exported["spectra"]
    file = gwyfile.load(str(folder / "gwy/primary_0000.gwy"))
    field, meta = file["/0/data"], file["/0/meta"]
    assert_allclose(
        [field.xoff, field.yoff, field.xreal, field.yreal], np.array([8.8, 19.1, 2.4, 1.8]) * 1e-9
    )
    assert (meta["Sample"], meta["Tip"], meta["Uid"], meta["Angle"]) == (SAMPLE, "A", run.uid, "90.0 deg")
    taken_s = run.rows("primary")[0]["time"]
    assert datetime.fromisoformat(meta["Date"]).timestamp() == pytest.approx(taken_s, abs=0.002, rel=0)


def test_lock_in_images_and_other_detectors_are_kept(exported):
    run, folder = exported["own"]
    file = gwyfile.load(str(folder / "gwy/primary_0000.gwy"))
    lockin = gwyfile.util.get_datafields(file)["Lock-in (Backward)"]
    assert_allclose(lockin.data, run.frame().channels["lockin_retrace_pA"] * 1e-12, rtol=1e-6)
    assert (lockin.si_unit_z.unitstr, file["/0/meta"]["4K stage"]) == ("A", "4.2")
    (row,) = rows_of(folder / "csv/con_.csv")
    assert (row["mark"], row["4K_stage"]) == ("unjudged_tip_unknown", "4.2")


def test_spectra_lie_on_their_target_in_a_turned_frame_with_bad_ones_and_tips_apart(exported):
    sets = sets_of(*exported["spectra"][1].glob("gwy/spectra_201_*"))
    forward = {
        title.removesuffix(": Current (Forward)"): each for title, each in sets.items() if "Forw" in title
    }
    targets = ["kind 0", "kind 0", "clean", "clean", "kind 0"]
    assert len(forward) == 5
    for mark, target, judged in zip(MARKS, targets, JUDGED, strict=True):
        ((place_m, line),) = forward[f"{mark}, {target}"]
        assert_allclose(line["data"], judged.spectrum.current_pA * 1e-12)
        if target != "clean":
            assert_allclose(place_m * 1e9, [8.8 + 2.2, 19.1 + 0.6])


def test_a_falling_sweep_rises_in_gwyddion_and_a_curve_without_an_image_keeps_its_place(exported):
    run, folder = exported["own"]
    spectrum = run.spectra("con").isel(spectrum=0)
    ((_, line),) = sets_of(*folder.glob("gwy/con_*"))["unjudged_tip_unknown, point: Lock-in (Backward)"]
    bias_V = line["off"] + np.arange(line["res"]) * line["real"] / line["res"]
    assert_allclose(bias_V, spectrum.bias_mV[::-1] / 1e3, atol=1e-9)
    assert_allclose(line["data"], spectrum.lockin_back_pA[::-1] * 1e-12, rtol=1e-6)
    ((place_m, line),) = sets_of(*folder.glob("gwy/nul_*"))["unjudged_tip_unknown, point: Current (Forward)"]
    curve = run.spectra(run.spectra_streams[-1]).isel(spectrum=0)
    assert_allclose(place_m * 1e9, [curve.x_nm, curve.y_nm], atol=1e-9)
    assert line["si_unit_x"].unitstr == "m"


def test_gwyddion_gets_no_nan_from_a_sweep_that_was_cut_short_or_has_a_gap(tmp_path):
    file, bias_mV = GwyddionFile((1, 1), None, {}), np.arange(6.0)
    curves = np.array([[0, 1, np.nan, 3, 4, np.nan], [np.nan] * 6])
    file.add_spectra("ab", np.zeros((2, 2)), [bias_mV] * 2, curves, labels=("U", "I"), units=("mV", "A"))
    file.save(tmp_path / "a.gwy")
    ((_, line),) = sets_of(tmp_path / "a.gwy")["ab"]
    assert_allclose([*line["data"], line["real"]], [0, 1, 2, 3, 4, 0.005])


def test_each_spectrum_is_a_marked_csv_file_that_read_spectra_opens(exported):
    folder = exported["spectra"][1] / "csv"
    rows = rows_of(folder / "spectra_201.csv")
    assert [row["file"] for row in rows] == [
        f"spectra_201/{n:05d}_{mark}.csv" for n, mark in enumerate(MARKS)
    ]
    assert [row["faults"] for row in rows] == ["clipped", "", "", "", ""]
    for row, judged in zip(rows, JUDGED, strict=True):
        again = read_spectra(folder / row["file"])
        for name in ("bias_mV", "current_pA", "current_back_pA"):
            assert_allclose(getattr(again, name), getattr(judged.spectrum, name), atol=1e-9)


def test_tables_hold_what_was_stored(exported):
    run, folder = exported["killed"]
    assert folder.name.endswith("_unfinished")
    assert [float(row["score"]) for row in rows_of(folder / "csv/trials.csv")] == [
        t.score for t in run.trials
    ]
    assert json.loads((folder / "run.json").read_text())["start"]["plan_args"] == run.start["plan_args"]
    assert len(rows_of(exported["count"][1] / "csv/trials.csv")) == 2

    folder = exported["spectra"][1]
    assert [row["tip_epoch"] for row in rows_of(folder / "csv/verdicts.csv")] == ["0", "0", "0", "1", "-1"]
    assert [(row["x_nm"], row["kind"]) for row in rows_of(folder / "csv/defects.csv")] == [("10.3", "0")]
    (listed,) = (row for row in rows_of(folder.parent / "runs.csv") if row["folder"] == folder.name)
    assert listed["sample"] == f"'{SAMPLE}"

    folder = exported["night"][1] / "csv"
    assert [row["peak_mV"] for row in rows_of(folder / "kinds.csv")] == ["120.0"]
    assert [row["reason"] for row in rows_of(folder / "steps.csv")] == ["'=lost"]
    assert len(rows_of(folder / "kind_spectra.csv")) == 201


def test_nexus_has_an_entry_for_each_mark_and_opens_on_good_spectra(exported):
    with h5py.File(exported["spectra"][1] / "nexus/spectra_201.nxs") as file:
        assert (set(file), file.attrs["default"]) == (set(MARKS), "good_tip0")
        for mark, entry in file.items():
            numbers = [n for n, each in enumerate(MARKS) if each == mark]
            assert list(entry["data/spectrum"]) == numbers
            assert list(entry["each_spectrum/is_good"]) == [mark.startswith("good")] * len(numbers)
            assert_array_equal(entry["data/current_pA"], [JUDGED[n].spectrum.current_pA for n in numbers])


def test_a_maps_measured_and_predicted_values_stay_apart_in_every_format(exported):
    folder, measured_nS = exported["spectra"][1], MAP.measured_didv_nS[1, 3]
    (row,) = rows_of(folder / "csv/map_measured.csv")
    assert [float(row[key]) for key in ("x_nm", "y_nm", "measured_gap_mV")] == pytest.approx([10, 20.9, -31])
    assert [float(row[f"measured_didv_nS at {bias:g} mV"]) for bias in MAP.bias_mV] == list(measured_nS)
    rows = rows_of(folder / "csv/map_predicted.csv")
    assert [float(row["predicted_didv_nS at 0 mV"]) for row in rows] == list(
        MAP.predicted_didv_nS[..., 2].flat
    )

    ((place_m, line),) = sets_of(folder / "gwy/map_measured.gwy")["Measured dI/dV"]
    assert_allclose([*place_m, *line["data"]], np.array([8.8 + 2.1, 19.1 + 0.9, *measured_nS[::-1]]) * 1e-9)
    assert b"Predicted" not in (folder / "gwy/map_measured.gwy").read_bytes()
    file = gwyfile.load(str(folder / "gwy/map_predicted.gwy"))
    assert file["/brick/0/title"] == "Predicted dI/dV"
    assert_allclose(file["/brick/0"]["data"].reshape(5, 3, 4)[0], MAP.predicted_didv_nS[..., -1] * 1e-9)
    assert_allclose(read_scan(folder / "gwy/map_predicted.gwy").z_pm, MAP.topography_pm, atol=1e-9)

    with h5py.File(folder / "nexus/map.nxs") as file:
        assert_array_equal(file["entry"][file["entry"].attrs["default"]]["measured_didv_nS"], [measured_nS])
        assert_array_equal(file["entry/prediction/predicted/predicted_sd_nS"], MAP.predicted_sd_nS)


@pytest.mark.parametrize(
    ("name", "stem"),
    [("own", "primary_0000"), ("own", "nul_"), ("spectra", "spectra_201"), ("spectra", "map")],
)
def test_the_official_validator_accepts_the_nexus_files(exported, name, stem):
    assert is_valid_nexus(exported[name][1] / f"nexus/{stem}.nxs")


def test_the_validator_refuses_a_file_that_lacks_a_required_field(exported, tmp_path):
    path = shutil.copy(exported["own"][1] / "nexus/primary_0000.nxs", tmp_path)
    with h5py.File(path, "r+") as file:
        del file["entry/instrument/scan_environment/scan_control/mesh_scan/scan_points_x"]
    assert not is_valid_nexus(path)


def test_names_from_metadata_stay_in_the_folder_and_work_on_windows(exported):
    out = exported["own"][1].parent
    assert list(out.parent.iterdir()) == [out]
    assert "_measure_spectra_Au-111-Müller_" in exported["spectra"][1].name
    odd = ["..", "", "COM¹", "aux.txt", "a\0b\n", "C:\\x", "語" * 200, "x. ", 7]
    for name in [*(path.name for path in out.rglob("*")), *map(safe_name, odd)]:
        assert re.fullmatch(r"\w[\w-]*(\.\w+)?", name)
        assert len(name.encode()) < 120
        assert name.split(".")[0].lower() not in ("con", "nul", "aux", "com1")
    names = DistinctNames()
    assert [names.take(stem, ".csv") for stem in ("a", "A")] == ["a.csv", "A_2.csv"]
