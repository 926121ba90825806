"""Which runs `autostm export` takes, and what it never does to a folder."""

import errno

import pytest

from bluesky_autostm.catalog import CatalogError, by_night
from bluesky_autostm.cli import export, main
from bluesky_autostm.views import export_runs
from bluesky_autostm.views.export import runs

NIGHT = ["explore", "find_area", "measure_spectra"]


@pytest.fixture
def command(stored, tmp_path, monkeypatch, capsys):
    """Run the command, and return the plans of the runs that it took, or its complaint. It writes no data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export, "open_existing", lambda _: stored.catalog)
    monkeypatch.setattr(runs, "_writers", lambda *_: ())

    def run(*words):
        status = main(["export", str(stored.folder), *(word.format(**stored.uids) for word in words)])
        out, error = capsys.readouterr()
        plans = [plan for line in out.splitlines() for plan in (*NIGHT, "count", "track") if plan in line]
        return error if status else plans

    return run


@pytest.mark.parametrize(
    ("words", "plans"),
    [
        ([], NIGHT),
        (["{spectra:.8}"], ["measure_spectra"]),
        (["--night", "{spectra}"], NIGHT),
        (["--night", "--plan", "find_area"], ["find_area"]),
        (["--material", "graphene", "--tip", "W-1", "--plan", "track", "--since", "2020-01-01"], ["track"]),
        (["--text", "Au(111)"], ["measure_spectra"]),
    ],
)
def test_a_run_a_night_or_a_query_is_chosen(command, words, plans):
    assert command(*words) == plans


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--sample", "flake"], "'simulated flake'"),
        (["--until", "2020-01-01"], "No run meets these conditions. The catalog's runs began from"),
        (["--since", "1/2/26"], "Write it as 2026-03-01"),
        (["--night", "{count}"], "no part of a night"),
        (["{count}", "--tip", "A"], "Give one"),
        (["--format", "csv,tiff"], "Choose from gwy, csv, nexus"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(command, words, message, tmp_path):
    assert message in command(*words)
    assert not list(tmp_path.iterdir())


def test_all_the_steps_of_a_night_bring_its_own_run(command, stored, tmp_path):
    folders = export_runs(stored.catalog.search(by_night(stored.uids["night"])), tmp_path)
    assert [plan in folder.name for plan, folder in zip(NIGHT, folders, strict=True)] == [True] * 3


def test_nothing_is_overwritten(command, tmp_path):
    command("{spectra}")
    mine = [*tmp_path.glob("export/*/run.json"), tmp_path / "export/runs.csv"]
    for path in mine:
        path.write_text("edited")
    assert "Nothing was written" in command("--night")
    assert len(list(tmp_path.glob("export/*"))) == 2
    assert command("--night", "--skip-existing") == ["explore", "find_area"]
    assert [path.read_text() for path in mine] == ["edited"] * 2
    assert (tmp_path / "export/runs_2.csv").exists()


def test_a_lost_file_costs_only_its_own_part_and_is_reported(stored, tmp_path):
    uid = stored.uids["killed"]
    chunk = next((stored.folder / "arrays" / uid / "scan_32x16/stm_z_pm").glob("c/*/*/*"))
    aside = chunk.rename(tmp_path / "aside")
    try:
        with pytest.raises(CatalogError, match="the frames of scan_32x16"):
            export_runs(stored.catalog[uid], tmp_path, formats=["NeXus", "csv"])
    finally:
        aside.rename(chunk)
    (folder,) = tmp_path.glob("*_incomplete")
    assert "is missing" in (folder / "MISSING.txt").read_text()
    assert {path.name for path in folder.glob("*/*")} == {"trials.csv", "notices.csv", "scan_32x16.csv"}


def test_a_full_disk_leaves_no_folder_that_looks_whole(stored, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(runs, "write_frames", fail)
    with pytest.raises(OSError, match="No space"):
        export_runs(stored.catalog[stored.uids["count"]], tmp_path, formats="gwy")
    assert not list(tmp_path.iterdir())
