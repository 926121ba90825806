import hashlib
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import bluesky.plans as bp
import numpy as np
import pytest
from bluesky import RunEngine
from ophyd import Signal

from bluesky_autostm.catalog import CatalogBusy, CatalogError, StoredRun, catalog_writer, open_catalog
from harness.documents import IMAGES, Run, lattice
from tests.catalog import format_1

WRITER = [sys.executable, "-m", "tests.catalog.dying_writer"]


def assert_whole(run, trials):
    """The run holds `trials` trials, their very pixels, and no half of an event."""
    stored = StoredRun(run)
    assert len(stored.trials) == trials
    for trial in stored.trials:
        frame = stored.frame(trial.stream, trial.index)
        np.testing.assert_array_equal(frame.current_retrace_pA, lattice(trial.number) + 3)
    frames = len(stored.rows("primary"))
    assert {len(run["primary"][f"stm_{key}"]) for key in IMAGES if frames} <= {frames}
    events = [doc for name, doc in run.documents() if name == "event" and "stm_z_pm" in doc["data"]]
    assert len(events) == frames


def fingerprint(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: hashlib.md5(path.read_bytes()).hexdigest() for path in files}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A closed catalog of one run with two trials."""
    folder = tmp_path_factory.mktemp("original")
    catalog = open_catalog(folder)
    run = Run(catalog_writer(catalog))
    run.trial(), run.trial(), run.finish()
    catalog.context.close()
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "arrays" / "copy")


def test_a_kill_or_a_full_disk_loses_nothing_that_was_emitted(folder, opened):
    # A stream takes a step for each array and one for its row, first for one event and then for the rest.
    fates = ["2", "full", "7"]
    done = subprocess.run([*WRITER, folder, *fates], capture_output=True, text=True, timeout=200)
    reports = [line.split() for line in done.stdout.splitlines()]
    assert [trials for _, trials, _ in reports] == ["2", "1", "2"], done.stderr

    catalog = opened(folder)
    for uid, trials, _ in reports:
        assert_whole(catalog[uid], int(trials))
    assert not any((folder / "journal").iterdir())


def test_copying_an_open_catalog_does_not_lose_the_runs_that_follow(folder, opened):
    catalog = opened(folder)
    assert_whole(catalog[-1], 2)
    shutil.copytree(folder, folder.with_name("backup"))  # closes each file, which drops this process's locks
    reader = (
        "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA table_list'); db.close()"
    )
    for name in ("catalog.db", "tables.db"):
        subprocess.run([sys.executable, "-S", "-c", reader, folder / name], check=True)
    run = Run(catalog_writer(catalog))
    run.trial(), run.finish()
    assert_whole(opened(shutil.copytree(folder, folder.with_name("as a kill leaves it")))[run.uid], 1)


def test_a_lost_chunk_is_an_error_and_an_image_of_zeros_is_not(folder, opened):
    catalog = opened(folder)
    run = Run(catalog_writer(catalog))
    for _ in range(2):
        run.emit("dark", {"image": np.zeros((4, 4))})
    run.stop()
    shutil.rmtree(folder / "arrays" / run.uid / "dark" / "image" / "c" / "1")
    images = catalog[-1]["dark"]["image"]
    assert not images[0].any()
    for read in (images.read, lambda: images[-1], lambda: images.read_block((1, 0, 0))):
        with pytest.raises(CatalogError, match=r"image/c/1/0/0 is missing.*Restore it"):
            read()


def test_a_lost_chunk_of_format_1_is_told_from_a_channel_of_zeros(opened, tmp_path):
    format_1.unpack(tmp_path)
    run = StoredRun(opened(tmp_path)[4])
    for key, index in (("z_pm", 0), ("z_pm", 1), ("retrace_pm", 1)):
        shutil.rmtree(tmp_path / "arrays" / run.uid / "primary" / f"stm_{key}" / "c" / str(index))
    with pytest.raises(CatalogError, match="is missing"):
        run.frame("primary", 0)
    assert not run.frame("primary", 1).z_pm.any()  # as format 1 stored a frame with Z held at zero


def test_another_process_may_read_a_run_but_not_write_until_it_dies(folder, opened):
    with subprocess.Popen([*WRITER, folder, "wait"], stdin=-1, stdout=-1, text=True) as writer:
        uid, _, pid = writer.stdout.readline().split()
        try:
            catalog = opened(folder)
            for trials in (1, 2):
                assert_whole(catalog[uid], trials)
                print(file=writer.stdin, flush=True)
                assert writer.stdout.readline()

            RE = RunEngine()
            RE.subscribe(catalog_writer(catalog))
            motor = Signal(name="motor", value=0.0)
            with pytest.raises(CatalogBusy, match="Another writer"):
                RE(bp.list_scan([], motor, [1.0]))
            assert motor.get() == 0
        finally:
            os.kill(int(pid), signal.SIGKILL)
    RE(bp.list_scan([], motor, [1.0]))
    assert len(catalog) == 3


def test_a_copy_neither_reads_nor_writes_its_original(original, folder, opened):
    before = fingerprint(original)
    hidden = original.rename(original.with_name("hidden"))
    try:
        assert_whole(opened(folder)[-1], 2)
    finally:
        hidden.rename(original)
    second = opened(shutil.copytree(original, folder.with_name("second")))
    run = Run(catalog_writer(second))
    run.trial(), run.finish()
    assert_whole(second[-1], 1)
    assert fingerprint(original) == before


def test_a_read_only_folder_opens_untouched_and_refuses_runs(folder, opened, monkeypatch):
    access = os.access  # permissions do not bind root, who runs most containers
    monkeypatch.setattr(os, "access", lambda path, mode: folder.name not in str(path) and access(path, mode))
    before = fingerprint(folder)
    catalog = opened(folder)
    assert_whole(catalog[-1], 2)
    with pytest.raises(CatalogError, match="only to read"):
        Run(catalog_writer(catalog))
    assert fingerprint(folder) == before


def test_a_nearly_full_disk_refuses_a_frame_while_the_ending_still_fits(folder, opened, monkeypatch):
    catalog = opened(folder)
    run = Run(catalog_writer(catalog))
    run.trial()
    usage = shutil.disk_usage(folder)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(CatalogError, match="is full"):
        run.trial()
    run.finish(outcome="fault")
    assert StoredRun(catalog[-1]).result.outcome == "fault"


def test_a_folder_deleted_while_open_is_refused_and_can_be_made_anew(folder, opened):
    write = catalog_writer(stale := opened(folder))
    assert_whole(stale[-1], 2)
    shutil.rmtree(folder)
    with pytest.raises(CatalogError, match="moved or deleted"):
        Run(write)
    run = Run(catalog_writer(catalog := opened(folder)))
    run.trial(), run.finish()
    assert list(catalog) == [run.uid]
    assert_whole(opened(shutil.copytree(folder, folder.with_name("proof")))[-1], 1)


def test_an_index_from_an_older_tiled_is_upgraded_and_a_newer_one_refused(folder, opened):
    from tiled.alembic_utils import downgrade
    from tiled.catalog.alembic_constants import ALEMBIC_DIR, ALEMBIC_INI_TEMPLATE_PATH

    newer = shutil.copytree(folder, folder.with_name("newer"))
    downgrade(ALEMBIC_INI_TEMPLATE_PATH, ALEMBIC_DIR, f"sqlite+aiosqlite:///{folder}/catalog.db", "-2")
    assert_whole(opened(folder)[-1], 2)
    assert len(list(folder.glob("*.backup"))) == 1

    with closing(sqlite3.connect(newer / "catalog.db")) as index, index:
        index.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(CatalogError, match="newer Tiled"):
        open_catalog(newer)


def test_bad_locations_are_refused_with_the_cure(folder, tmp_path):
    with pytest.raises(FileNotFoundError, match="no catalog"):
        open_catalog(tmp_path / "typo", create=False)
    assert not (tmp_path / "typo").exists()
    with pytest.raises(NotADirectoryError, match="Give the folder"):
        open_catalog(folder / "catalog.db")
    with pytest.raises(ValueError, match="Rename the folder"):
        open_catalog(tmp_path / "sample #3")
    (folder / "catalog.db").write_text("not a database" * 100)
    with pytest.raises(CatalogError, match="Restore it"):
        open_catalog(folder)
    (folder / "catalog.db").unlink()
    with pytest.raises(CatalogError, match="is gone"):
        open_catalog(folder)


def test_opening_a_folder_again_starts_no_second_server_and_closing_one_leaves_the_other(folder, opened):
    catalog = opened(folder)
    again = open_catalog(folder)
    assert again.context is catalog.context
    again.context.close()
    assert_whole(catalog[-1], 2)


def test_a_reader_finds_the_frames_of_trials_that_came_after_its_first_look(catalog):
    run = Run(catalog_writer(catalog))
    run.trial()
    stored = StoredRun(catalog[run.uid])
    stored.frame()
    run.trial()
    catalog[run.uid]  # waits for storage
    np.testing.assert_array_equal(stored.frame("primary", stored.trials[-1].index).z_pm, lattice(2))
    run.stop()


def test_images_reach_the_disk_while_the_journal_still_has_them(folder, opened, monkeypatch):
    waiting, flush = {}, os.fsync

    def spy(descriptor):
        waiting[os.fstat(descriptor).st_ino] = any(folder.glob("journal/*/*.npz"))
        flush(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    run = Run(catalog_writer(opened(folder)))
    run.trial(), run.trial(), run.stop()
    chunks = [path for path in folder.glob(f"arrays/{run.uid}/primary/*/c/**/*") if path.is_file()]
    assert [waiting.get(path.stat().st_ino) for path in chunks] == 8 * [True]
