import datetime
import math
import threading
from pathlib import Path

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import httpx2
import numpy as np
import pytest
from bluesky import RunEngine
from databroker.queries import Key
from ophyd import Signal
from ophyd.sim import SynAxis, SynSignalWithRegistry
from tiled.adapters.sql import SQLAdapter
from tiled.adapters.zarr import ZarrArrayAdapter
from tiled.client.dataframe import DataFrameClient

from bluesky_autostm.catalog import CatalogError, StoredRun, catalog_writer, last_scan_id
from bluesky_autostm.model import FORMAT_VERSION, NOTICES, PRIMARY, Notice, Verdict
from harness.documents import Run, frame_data, lattice


def test_a_run_reads_back_as_an_ordinary_bluesky_run(catalog):
    run = Run(catalog_writer(catalog), tip="W-1")
    for score in (1.0, math.nan, 3.0):
        run.trial(score=score)
    run.finish(score=3.5, score_sd=math.nan)

    stored = catalog[-1]
    np.testing.assert_array_equal(stored["primary"]["stm_z_pm"][2], lattice(3))
    assert stored["primary"]["stm_z_pm"].dtype == np.float32
    assert list(stored["primary"]["stm_bias"].read()) == [10, 20, 30]
    names = [name for name, _ in stored.documents()]
    assert (names[0], names.count("event"), names[-1]) == ("start", 10, "stop")
    assert list(catalog.search(Key("stop.result.score") == 3.5)) == [run.uid]
    assert stored.stop["result"]["score_sd"] is None
    np.testing.assert_array_equal([trial.score for trial in StoredRun(stored).trials], [1, np.nan, 3])


def test_replaying_a_killed_run_copies_it_and_frees_the_folder(catalog, opened, tmp_path):
    run = Run(catalog_writer(source := opened(tmp_path)))
    run.trial(score=math.nan)
    write = catalog_writer(catalog)
    for name, doc in source[-1].documents():
        write(name, doc)

    copy = StoredRun(catalog[run.uid])
    assert copy.stop is None
    assert math.isnan(copy.trials[0].score)
    np.testing.assert_array_equal(copy.frame().z_pm, lattice(1))
    Run(catalog_writer(catalog)).stop()


def test_odd_metadata_is_stored_as_json(catalog):
    odd = {
        "path": Path("/data/x"),
        "day": datetime.date(2026, 3, 1),
        "numbers": [np.float32(0.5), np.arange(2), math.nan, math.inf, 2**70],
        "tags": {"a"},
        "text": "µ\0\ud800</script>",
        "other": 1 + 2j,
    }
    RE = RunEngine()
    RE.subscribe(catalog_writer(catalog))
    RE(bp.count([Signal(name="signal", value=1.5)], md={"odd": odd}))

    assert catalog[-1].start["odd"] == {
        "path": "/data/x",
        "day": "2026-03-01",
        "numbers": [0.5, [0, 1], None, "inf", str(2**70)],
        "tags": ["a"],
        "text": "µ\\x00\\ud800</script>",
        "other": "(1+2j)",
    }


def test_small_and_empty_arrays_do_not_fail_a_run(catalog):
    run = Run(catalog_writer(catalog))
    run.emit("points", {"few": np.ones((2, 2)), "none": np.empty((0, 2)), "count": 0})
    run.stop()
    np.testing.assert_array_equal(catalog[-1]["points"]["few"][0], np.ones((2, 2)))


@pytest.mark.parametrize("shape", [(16, 32), (48, 48)])
def test_a_frame_of_another_shape_is_kept_apart_and_ends_the_plan(catalog, shape):
    run = Run(catalog_writer(catalog))
    run.trial()
    misfit = lattice(7, shape[1], shape[0])
    with pytest.raises(ValueError, match=r"changed shape from \(32, 32\).*primary_misfit_2"):
        run.emit(PRIMARY, frame_data(misfit))
    run.stop(exit_status="fail")

    assert catalog[-1]["primary"]["stm_z_pm"].shape == (1, 32, 32)
    np.testing.assert_array_equal(StoredRun(catalog[-1]).frame("primary_misfit_2").z_pm, misfit)


def test_a_writer_subscribed_twice_stores_each_run_once(catalog):
    RE = RunEngine()
    RE.subscribe(catalog_writer(catalog))
    RE.subscribe(catalog_writer(catalog))
    uids = [RE(bp.count([Signal(name="signal", value=1.5)], 2))[0] for _ in range(2)]
    assert [len(catalog[uid]["primary"]["signal"]) for uid in uids] == [2, 2]


def test_nested_runs_share_the_folder(catalog):
    signal = Signal(name="signal", value=1.5)

    @bpp.run_decorator()
    def outer():
        yield from bpp.set_run_key_wrapper(bp.count([signal]), "inner")
        yield from bps.trigger_and_read([signal])

    RE = RunEngine()
    RE.subscribe(catalog_writer(catalog))
    assert [catalog[uid].stop["exit_status"] for uid in RE(outer())] == ["success"] * 2


def test_the_plan_runs_ahead_of_storage_only_so_far(catalog, monkeypatch):
    monkeypatch.setattr("bluesky_autostm.catalog.backlog._MOST_EVENTS", 7)  # the descriptor counts
    append, go = SQLAdapter.append_partition, threading.Event()
    monkeypatch.setattr(SQLAdapter, "append_partition", lambda *args: go.wait(60) and append(*args))
    run = Run(catalog_writer(catalog))
    for number in range(5):
        run.emit("counts", {"number": number})
    sixth = threading.Thread(target=run.emit, args=("counts", {"number": 5}))
    sixth.start(), sixth.join(0.2)
    assert sixth.is_alive()
    go.set(), sixth.join(), run.stop()
    assert list(catalog[-1]["counts"]["number"].read()) == list(range(6))


def test_many_small_arrays_are_stored_in_pages_and_in_few_files(opened, tmp_path):
    catalog, requests = opened(tmp_path), []
    catalog.context.http_client.event_hooks["request"].append(requests.append)
    curves, run = np.random.default_rng(0).normal(size=(300, 21)), Run(catalog_writer(catalog))
    for curve in curves:
        run.emit("curves", {"curve": curve})
    run.stop()
    assert len(requests) < 100
    assert len(list(tmp_path.glob("arrays/*/curves/curve/c/*/*"))) == 3
    np.testing.assert_array_equal(catalog[-1]["curves"]["curve"].read(), curves)


def test_a_page_whose_answer_is_lost_is_stored_once(catalog, monkeypatch):
    run, append = Run(catalog_writer(catalog)), DataFrameClient.append_partition

    def lose_the_answer(*args):
        monkeypatch.undo()
        append(*args)
        raise httpx2.ReadTimeout("no answer")

    run.emit("counts", {"number": 0}), catalog[-1]
    monkeypatch.setattr(DataFrameClient, "append_partition", lose_the_answer)
    run.emit("counts", {"number": 1}), run.emit("counts", {"number": 2}), run.stop()
    assert list(catalog[-1]["counts"]["number"].read()) == [0, 1, 2]


def test_after_a_failure_frames_end_the_plan_and_nothing_emitted_is_lost(catalog, monkeypatch):
    run = Run(catalog_writer(catalog))
    run.trial()
    patch, calls = ZarrArrayAdapter.patch, iter(range(99))

    def fail_on_the_third_array(*args, **kwargs):
        if next(calls) == 2:
            raise OSError(5, "Input/output error")
        return patch(*args, **kwargs)

    monkeypatch.setattr(ZarrArrayAdapter, "patch", fail_on_the_third_array)
    with pytest.raises(CatalogError, match="Input/output error"):
        run.trial(), run.finish()
    assert catalog[-1]["primary"].read()["stm_z_pm"].shape == (1, 32, 32)  # the half event does not show
    with pytest.raises(CatalogError):
        run.emit(PRIMARY, frame_data(lattice(3)))
    run.emit(NOTICES, Notice(kind="info", message="safe", microscope_time_s=1.0).to_data())
    run.finish(outcome="fault")

    stored = StoredRun(catalog[-1])
    assert (stored.stop["result"]["outcome"], stored.result.outcome) == ("fault", "fault")
    assert stored.notices[0].message == "safe"
    np.testing.assert_array_equal(stored.images()["z_pm"], [lattice(seed) for seed in (1, 2, 3)])


def test_a_last_event_that_cannot_be_stored_fails_the_run_and_waits_for_the_next(catalog, monkeypatch):
    RE, signal = RunEngine(), Signal(name="signal", value=1.5)
    RE.subscribe(catalog_writer(catalog))
    with monkeypatch.context() as broken, pytest.raises(CatalogError, match="ZeroDivisionError"):
        broken.setattr(SQLAdapter, "append_partition", lambda *_: 1 / 0)
        RE(bp.count([signal]))
    assert catalog[-1].stop["exit_status"] == "fail"
    RE(bp.count([signal]))
    assert list(catalog[-2]["primary"]["signal"].read()) == [1.5]


def test_a_newer_format_is_refused_with_the_cure(opened, tmp_path):
    catalog = opened(tmp_path)
    Run(catalog_writer(catalog), autostm_format=FORMAT_VERSION + 1, autostm_version="9.0").stop()
    with pytest.raises(ValueError, match=r"format version \d.*Upgrade bluesky-autostm to 9\.0"):
        StoredRun(catalog[-1])


def test_a_writer_that_joins_in_mid_run_warns_once_and_stores_the_next(catalog, caplog):
    run = Run(lambda *_: None)
    run.callback = write = catalog_writer(catalog)
    run.trial(), run.finish()
    assert caplog.text.count("It is not stored") == 1
    (following := Run(write)).stop()
    assert (run.uid in catalog, following.uid in catalog) == (False, True)


def test_an_area_detectors_documents_reach_tiled_with_their_run(catalog, monkeypatch, tmp_path):
    passed = []
    monkeypatch.setattr(
        "bluesky_autostm.catalog.backlog.tiled_writer", lambda _: lambda name, _: passed.append(name)
    )
    RE = RunEngine()
    RE.subscribe(catalog_writer(catalog))
    RE(
        bp.count(
            [SynSignalWithRegistry(func=lambda: np.ones((4, 4)), name="camera", save_path=str(tmp_path))]
        )
    )
    assert set(passed) == {"start", "descriptor", "resource", "datum", "event", "stop"}


def test_a_device_reconfigured_in_mid_run_keeps_one_stream(catalog):
    motor = SynAxis(name="motor", value=0.5)

    @bpp.run_decorator()
    def plan():
        for velocity in (1, 2, 3):
            yield from bps.configure(motor, {"velocity": velocity})
            yield from bps.trigger_and_read([motor])

    RE = RunEngine()
    RE.subscribe(catalog_writer(catalog))
    RE(plan())
    configurations = [doc["configuration"]["motor"]["data"] for doc in catalog[-1].descriptors]
    assert [data["motor_velocity"] for data in configurations] == [1, 2, 3]
    assert len(catalog[-1]["primary"]["motor"]) == 3


def test_the_last_scan_id_is_the_highest_number(opened, tmp_path):
    catalog = opened(tmp_path)
    assert last_scan_id(catalog) == 0
    for metadata in ({"scan_id": 9}, {"scan_id": 10}, {"scan_id": 1}, {}):
        Run(catalog_writer(catalog), **metadata).stop()
    assert last_scan_id(catalog) == 10


def test_spectra_are_joined_with_their_verdicts(catalog):
    run, bias_mV = Run(catalog_writer(catalog)), np.linspace(-100, 100, 11)
    for number in range(3):
        sweep = {"bias_mV": bias_mV / (number + 1), "current_pA": bias_mV * number, "x_nm": 2.0 * number}
        run.emit("spectra_11", {f"stm_sweep_{key}": value for key, value in sweep.items()})
        if number < 2:  # the run is killed before the last verdict
            about = {"role": "defect", "target": number, "x_nm": 1.0, "y_nm": 0.0, "microscope_time_s": 1.0}
            verdict = Verdict(
                number=number + 1, stream="spectra_11", index=number, is_good=not number, **about
            )
            run.emit("verdicts", verdict.to_data())
    spectra = StoredRun(catalog[-1]).spectra()
    run.stop()
    np.testing.assert_array_equal(spectra.current_pA, np.outer(range(3), bias_mV))
    np.testing.assert_array_equal(spectra.bias_mV[:, -1], 100 / np.arange(1, 4))
    assert (list(spectra.x_nm), list(spectra.is_good)) == ([0, 2, 4], [True, False, False])
    assert (spectra.target_x_nm[0], spectra.faults[2]) == (1, "unjudged")
    with pytest.raises(KeyError, match="it has them in"):
        StoredRun(catalog[-1]).spectra("primary")
