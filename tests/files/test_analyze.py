"""The `autostm analyze` command."""

import csv
import io
import json
import multiprocessing
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from bluesky_autostm.analysis import Lattice, assess
from bluesky_autostm.cli import main
from bluesky_autostm.cli.analyze import workers
from bluesky_autostm.files import read_scan
from bluesky_autostm.views.quality import draw_spectrum, quality_figure
from harness import file_writers as writers
from harness.defects import DUMBBELL, VACANCY, scene

SIDE_NM = 3.0


def lattice(spacing_nm=0.3, seed=0):
    """A square lattice, turned off the scan axes, of 20 pm with 2 pm of noise."""
    y, x = np.mgrid[:80, :80] * SIDE_NM / 80
    turn = np.deg2rad(20)
    u, v = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    waves = np.cos(2 * np.pi * u / spacing_nm) + np.cos(2 * np.pi * v / spacing_nm)
    return 100 + 10 * waves + np.random.default_rng(seed).normal(0, 2, x.shape)


def scan_file(path, spacing_nm=0.3, current=None, feedback=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    channels = {("Z", "m", "both"): (lattice(spacing_nm), lattice(spacing_nm, 1))}
    if current is not None:
        channels["Current", "A", "forward"] = (current,)
    return writers.sxm(path, channels, size_nm=(SIDE_NM, SIDE_NM), feedback=feedback)


def spacing_nm(record):
    return 1 / np.hypot(*np.transpose(record["peaks_per_nm"])).mean()


@pytest.fixture
def analyze(capsys, tmp_path, monkeypatch):
    """Run the command in `tmp_path`, and return its status and JSON records."""
    monkeypatch.chdir(tmp_path)

    def run(*words, jobs=("--jobs", "1")):
        status = main(["analyze", "--json", *jobs, *map(str, words)])
        lines = capsys.readouterr().out.splitlines()
        return status, [json.loads(line, parse_constant=pytest.fail) for line in lines]

    return run


@pytest.fixture
def archive(tmp_path):
    """Two scans of one name in different folders, and a bad file between them."""
    scan_file(tmp_path / "data/a/scan.sxm", 0.3)
    scan_file(tmp_path / "data/c/scan.sxm", 0.4)
    (tmp_path / "data/b.SXM").write_text("not a scan")
    (tmp_path / "data/photo.jpg").write_text("passed over")
    return "data"


def test_folder_is_analyzed_in_order_past_a_bad_file(analyze, archive, tmp_path):
    status, (first, bad, last, missing) = analyze(archive, "absent.sxm")
    assert status == 1
    assert [first["path"], bad["path"]] == ["data/a/scan.sxm", "data/b.SXM"]
    assert [spacing_nm(first), spacing_nm(last)] == pytest.approx([0.3, 0.4], rel=0.02)
    assert {"has_lattice", "score", "score_sd", "bragg_pm", "peak_variance"} <= set(first)
    assert set(bad) == {"path", "error"} and bad["error"].startswith("data/b.SXM does not begin as Nanonis")
    assert missing["error"] == "absent.sxm: No such file or directory."
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_folder_without_scans_is_a_failure(analyze, tmp_path):
    status, (record,) = analyze(tmp_path)
    assert status == 1 and "no scan file" in record["error"]


def test_size_is_needed_by_a_bare_array_and_leaves_other_files_alone(analyze, tmp_path):
    np.save("bare.npy", lattice())
    status, (record,) = analyze("bare.npy")
    assert status == 1 and "--size" in record["error"]
    status, (bare, stated) = analyze("bare.npy", scan_file(tmp_path / "a.sxm"), "--size", "6x6nm")
    assert status == 0
    assert [spacing_nm(bare), spacing_nm(stated)] == pytest.approx([0.6, 0.3], rel=0.02)
    assert "--size is not used" in stated["notes"][0]


@pytest.mark.parametrize(
    "option", [["--size", "3e-9"], ["--unit", "furlong"], ["--material", "cheese"], ["--jobs", "0"]]
)
def test_bad_option_stops_before_any_file(analyze, archive, option):
    assert analyze(archive, *option) == (1, [])


@pytest.mark.parametrize(
    ("feedback", "option", "expected_nm"), [(1, [], 0.3), (1, ["--current"], 0.4), (0, [], 0.4)]
)
def test_current_is_used_with_feedback_off_or_when_asked(analyze, tmp_path, feedback, option, expected_nm):
    _, (record,) = analyze(scan_file(tmp_path / "a.sxm", 0.3, -lattice(0.4), feedback), *option)
    assert spacing_nm(record) == pytest.approx(expected_nm, rel=0.02)
    assert record["signal"] == ("height" if expected_nm == 0.3 else "current")


def test_stated_spacing_rules_out_another_lattice(analyze, tmp_path):
    path = scan_file(tmp_path / "a.sxm", 0.3)
    assert [analyze(path, "--spacing-nm", nm)[1][0]["has_lattice"] for nm in (0.3, 0.5)] == [True, False]


def test_table_and_csv_show_results_and_errors(analyze, archive, capsys):
    scan_file(Path("=cmd.sxm"))
    assert main(["analyze", "--jobs", "1", archive]) == 1
    header, first, bad, _ = capsys.readouterr().out.splitlines()
    assert "score" in header and "-250" in first and "error: does not begin" in bad
    assert main(["analyze", "--jobs", "1", "--csv", "=cmd.sxm", archive]) == 1
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [bool(row["error"]) for row in rows] == [False, False, True, False]
    assert rows[0]["path"] == "'=cmd.sxm"
    assert (float(rows[3]["a_nm"]), float(rows[3]["bias_mV"])) == pytest.approx((0.4, -250), rel=0.02)


def test_namesakes_keep_their_own_outputs_across_commands(analyze, archive):
    records = [analyze(f"data/{folder}/scan.sxm", "--gwy", "--pictures")[1][0] for folder in "ac"]
    for record in records:
        gwy, picture = record["outputs"]
        assert np.allclose(read_scan(gwy).z_pm, read_scan(record["path"]).z_pm)
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
    scan_file(Path("scan-2026030114.sxm"))
    assert len(analyze(".")[1]) == 4  # the outputs are not taken for scans, nor a scan for an output


def test_atoms_are_written_as_a_table_and_a_picture(analyze, tmp_path):
    status, (record,) = analyze(scan_file(tmp_path / "a.sxm"), "--atoms", "--out", "results")
    table, picture = map(Path, record["outputs"])
    assert status == 0 and record["atoms"] == pytest.approx(100, abs=15)
    assert len(list(csv.DictReader(table.read_text().splitlines()))) == record["atoms"]
    assert picture.parent == tmp_path / "results" and picture.stat().st_size


def test_defects_are_counted_and_written_as_a_table_and_a_picture(analyze, tmp_path):
    z_pm, _ = scene(0, looks=(VACANCY, DUMBBELL), count=7)
    path = writers.sxm(tmp_path / "a.sxm", {("Z", "m", "forward"): (z_pm,)}, size_nm=(15, 15))
    analyze(path, "--gwy")  # whose record must not stand in for the next
    status, (record,) = analyze(path, "--gwy", "--defects")
    _, table, picture = map(Path, record["outputs"])
    assert (status, record["defects"], [kind["count"] for kind in record["defect_kinds"]]) == (0, 7, [4, 3])
    assert sum(float(row["height_pm"]) < 0 for row in csv.DictReader(table.read_text().splitlines())) == 4
    assert picture.stat().st_size


def test_atoms_are_sought_on_the_lattice_that_the_retrace_revealed(analyze, scans):
    _, (record,) = analyze(scans / "files/si111-7x7-sxm-1.sxm", "--atoms")
    assert 200 < record["atoms"] < 600  # 37 cells of 12 adatoms; hum in the trace looks like 2,400


def test_restart_does_only_what_is_unfinished_changed_or_missing(analyze, archive, monkeypatch):
    analyzed = []
    real = workers.analyze_file
    monkeypatch.setattr(
        workers, "analyze_file", lambda *job: analyzed.append(job[0].parent.name) or real(*job)
    )

    def again(*options):
        analyzed.clear()
        return analyze(archive, "--out", "results", "--gwy", *options)[1]

    first = again()
    assert again() == first and analyzed == ["data"]  # only the bad file
    journal = Path("results/journal.jsonl")
    journal.write_bytes(journal.read_bytes()[:-30])  # as a kill would leave it
    assert again() == first and analyzed == ["data", "c"]
    Path(first[0]["outputs"][0]).unlink()
    assert again() == first and analyzed == ["a", "data"]
    scan_file(Path("data/c/scan.sxm"), 0.35)
    assert spacing_nm(again()[2]) == pytest.approx(0.35, rel=0.02) and analyzed == ["data", "c"]
    again("--size", "5")
    assert analyzed == ["a", "data", "c"]


def test_processes_give_the_same_results_though_one_is_killed(analyze, archive):
    def kill_a_worker():
        while len(children := set(multiprocessing.active_children()) - others) < 2:
            time.sleep(0.01)
        children.pop().kill()

    others = set(multiprocessing.active_children())
    killer = threading.Thread(target=kill_a_worker, daemon=True)
    killer.start()
    assert analyze(archive, jobs=("--jobs", "2")) == analyze(archive)
    assert not killer.is_alive()


def test_dask_cluster_gives_the_same_results(analyze, archive, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path / "dask",
    ) as cluster:
        on_cluster = analyze(archive, jobs=("--dask", cluster.scheduler_address))
        assert cluster.scheduler.n_tasks >= 3
    assert on_cluster == analyze(archive)


def test_one_file_prints_only_json_and_loads_nothing_heavy(tmp_path):
    path = scan_file(tmp_path / "a.sxm", current=lattice())
    path.write_bytes(path.read_bytes()[:-9])
    command = [sys.executable, "-X", "importtime", "-m", "bluesky_autostm.cli", "analyze", path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["lost"] == ["Current forward"]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {
        "torch",
        "matplotlib",
        "pandas",
        "bluesky",
        "sklearn",
        "h5py",
    }


def test_a_superstructure_alone_is_shown_close_enough_to_tell_its_peaks_apart():
    peaks = np.array([[0.25, 0], [0, 0.25]])
    quality = replace(
        assess(np.random.default_rng(0).normal(size=(80, 80)), 20), superstructure=Lattice(peaks)
    )
    assert quality_figure(lattice(), 6, quality).axes[1].get_xlim()[1] < 2


def test_rings_lie_on_the_brightest_points_of_the_spectrum():
    peaks = np.array([[np.cos(turn), np.sin(turn)] for turn in np.deg2rad([20, 110])]) / 0.3
    ax = Figure().subplots()
    artist = draw_spectrum(ax, lattice(), SIDE_NM, peaks)
    shown = artist.get_array()
    left, right, bottom, top = artist.get_extent()
    for kx, ky in ax.collections[0].get_offsets():
        row, column = (
            (ky - top) / (bottom - top) * shown.shape[0],
            (kx - left) / (right - left) * shown.shape[1],
        )
        assert shown[int(row), int(column)] > 0.7 * shown.max()
