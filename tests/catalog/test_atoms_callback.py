import subprocess
import sys
import threading

import numpy as np
from scipy.spatial import KDTree

from bluesky_autostm import AtomsCallback
from bluesky_autostm.callbacks import atoms as module
from bluesky_autostm.catalog import StoredRun, catalog_writer
from bluesky_autostm.model import atoms_stream
from harness.documents import Run, frame_data, lattice

TRUE_PX = np.array([(x, y) for x in range(6) for y in range(6)]) * 8 + 3.5


def start(catalog, atoms):
    write = catalog_writer(catalog)
    return Run(lambda *document: (write(*document), atoms(*document)))


def test_atoms_are_stored_with_their_image_while_the_run_goes_on(catalog, monkeypatch):
    may_go_on, find = threading.Event(), module.decompose_frame
    monkeypatch.setattr(module, "decompose_frame", lambda *args: may_go_on.wait(60) and find(*args))
    run = start(catalog, atoms := AtomsCallback(catalog))
    run.emit("primary", frame_data(lattice(0, 48)))
    run.emit("primary", frame_data(np.roll(lattice(1, 48), 1, axis=1)))
    run.finish()
    assert StoredRun(catalog[run.uid]).atoms() is None

    may_go_on.set()
    assert atoms.failures == {}
    for index in (0, 1):
        found = StoredRun(catalog[run.uid]).atoms("primary", index)
        assert len(found) == 36
        assert KDTree(TRUE_PX + np.array([index, 0])).query(found.xy_px)[0].mean() < 0.3


def test_a_replay_gives_the_same_atoms_and_a_failure_is_no_result(catalog):
    run = start(catalog, live := AtomsCallback(catalog))
    run.emit("primary", frame_data(np.full((48, 48), np.nan, "f4")))
    run.emit("primary", frame_data(lattice(0, 48)))
    run.finish()
    live.wait()
    replayed = AtomsCallback(catalog)
    for name, doc in catalog[run.uid].documents():
        replayed(name, doc)

    bad, good = (run.uid, "primary", 0), (run.uid, "primary", 1)
    for callback in (live, replayed):
        assert (list(callback.failures), list(callback.results)) == ([bad], [good])
    np.testing.assert_allclose(replayed.results[good].xy_px, live.results[good].xy_px, atol=1e-3)
    assert StoredRun(catalog[run.uid]).atoms("primary", 0) is None


def test_the_plan_and_the_callback_may_both_store_the_last_frames_atoms(catalog):
    run = start(catalog, atoms := AtomsCallback(catalog))
    run.trial(48)
    (found,) = atoms.results.values()
    run.emit(atoms_stream("primary", 0), found.to_record())
    run.finish()
    stored = StoredRun(catalog[run.uid])
    assert (len(stored.atoms()), stored.stop["result"]["outcome"]) == (36, "success")


def test_the_interpreter_exits_quietly_once_the_last_atoms_are_stored(opened, tmp_path):
    script = f"""
from bluesky_autostm import AtomsCallback, catalog_writer, open_catalog
from harness.documents import Run
catalog, again = open_catalog({str(tmp_path)!r}), open_catalog({str(tmp_path)!r})
write, atoms = catalog_writer(catalog), AtomsCallback(catalog)
run = Run(lambda *document: (write(*document), atoms(*document)))
run.trial(48), run.finish()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert len(StoredRun(opened(tmp_path)[-1]).atoms()) == 36
