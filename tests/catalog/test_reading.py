import csv
from datetime import date, datetime

import numpy as np
import pytest
from databroker.queries import FullText

from bluesky_autostm import catalog as ask
from bluesky_autostm.catalog import StoredRun, catalog_writer, open_catalog, tiled_internals
from bluesky_autostm.files import read_scan
from bluesky_autostm.optimization import Tuner
from bluesky_autostm.views import export_atoms, export_frame, export_table
from harness.documents import Run, frame_data, lattice


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """Runs a to e, stored out of their order in time."""
    catalog = open_catalog(tmp_path_factory.mktemp("weeks"))
    write = catalog_writer(catalog)

    def run(sample, day, **names):
        return Run(write, datetime(2026, 3, day, 12).timestamp(), sample=sample, **names)

    run("c", 15, material="oxide", tip="W-1", note="grown on Au(111)").finish(score=9.0, tip_changes=2)
    first = run("a", 1, material="graphene", tip="W-1")
    first.trial(score=9.0)
    first.trial(score=2.0, tip_epoch=1)
    first.trial(score=7.0, tip_epoch=1, hazard="unstable")
    first.finish(score=2.0, bias_mV=30.0)
    second = run("b", 8, material="graphene", tip="W-2", policy="ei_ucb")
    second.trial(score=4.0)
    second.finish(score=4.0, bias_mV=15.0, axes={"speed": 12.0})
    run("=d", 22, material="graphene", tip="W-1").finish(outcome="crash", score=np.nan)
    run("e", 29, material="graphene")  # never ends
    yield catalog
    catalog.context.close()


@pytest.mark.parametrize(
    ("query", "samples"),
    [
        (ask.by_sample("a"), ["a"]),
        (ask.by_sample("a' OR '1'='1"), []),
        (ask.by_material("oxide"), ["c"]),
        (ask.by_tip("W-1"), ["a", "c", "=d"]),
        (ask.by_policy("ei_ucb"), ["b"]),
        (ask.by_plan("track"), []),
        (ask.by_objective("features"), []),
        (FullText("W-2"), ["b"]),
        (FullText("Au(111)"), ["c"]),
        (FullText('"Au(111'), ["c"]),
        (FullText("W-2 OR oxide"), ["b", "c"]),
        (FullText("oxi* AND (grown OR cleaved)"), ["c"]),
        (ask.by_outcome("crash"), ["=d"]),
        (ask.by_score(4), ["b", "c"]),
        (ask.by_date("2026-03-08", date(2026, 3, 22)), ["b", "c"]),
        (ask.by_date(since="2026-03-22 12:01"), ["e"]),
    ],
)
def test_a_query_finds_its_runs(weeks, query, samples):
    assert list(ask.runs_table(weeks.search(query))["sample"]) == samples


def test_a_mistyped_query_names_the_cure():
    with pytest.raises(ValueError, match="Choose from success"):
        ask.by_outcome("succes")
    with pytest.raises(ValueError, match="Write it as"):
        ask.by_date("1/3/26")


def test_the_table_of_runs_spans_pages_and_asks_only_for_metadata(weeks, monkeypatch):
    paths = []
    monkeypatch.setattr(tiled_internals, "_PAGE", 2)
    monkeypatch.setitem(
        weeks.context.http_client.event_hooks, "request", [lambda r: paths.append(r.url.path)]
    )
    assert list(ask.runs_table(weeks)["outcome"]) == ["success"] * 3 + ["crash", "unfinished"]
    assert paths == ["/api/v1/search/"] * 3


def test_best_settings_and_tip_history(weeks):
    best = ask.best_settings(weeks, "graphene")
    assert list(best["bias_mV"]) == [15, 30]
    assert best["axis_speed"].iloc[0] == 12
    assert ask.best_settings(weeks, "gold").empty
    assert ask.best_settings(weeks, "graphene", objective="features").empty
    np.testing.assert_array_equal(ask.tip_history(weeks, "W-1")["score"], [2, 9, np.nan])


def test_a_warm_start_gets_clean_trials_of_each_final_tip_on_one_scale(weeks):
    rows = ask.earlier_trials(weeks, "graphene")
    assert [(row["bias_mV"], row["score"]) for row in rows] == [(10, 4), (20, 4)]
    assert Tuner((10, 510), (50, 2000), history=rows).suggest(1)


def test_images_have_coordinates_in_nm(catalog):
    run = Run(catalog_writer(catalog))
    for seed in range(3):
        place = {"stm_scan_center_y": 3.0 * seed, "stm_scan_angle": 30.0}
        run.emit("primary", frame_data(lattice(seed, 32, 16), bias_mV=10.0 * seed) | place)
    run.emit("primary", frame_data(lattice(3, 32, 16)) | {"stm_scan_width": 5.0})
    run.stop()
    stored = StoredRun(catalog[-1])

    images = stored.images(frames=slice(0, 3, 2))
    assert (images["x_nm"][0], images["y_nm"][-1]) == pytest.approx((0.0375, 1.2 - 0.0375))
    assert list(images["bias_mV"]) == [0, 20]
    assert (list(images["center_y_nm"]), list(images["angle_deg"])) == ([0, 6], [30, 30])
    np.testing.assert_array_equal(images["retrace_pm"].sel(frame=2), lattice(2, 32, 16) + 1)
    with pytest.raises(ValueError, match="2 sizes"):
        stored.images()
    with pytest.raises(IndexError, match="holds 4 events"):
        stored.frame("primary", 4)
    with pytest.raises(KeyError, match="no frames in 'trials'"):
        stored.frame("trials")


def test_square_images_have_distinct_dimensions_in_old_and_new_runs(simulated, weeks):
    old = simulated[4]["primary"].read()
    assert (old["stm_z_pm"] - old["stm_retrace_pm"]).mean("time").dims == ("y", "x")
    (new,) = weeks.search(ask.by_sample("b")).values()  # its frames declare no dimensions
    assert new["primary"].read()["stm_z_pm"].mean("time").shape == (32, 32)


def test_rescoring_measures_the_stored_images_and_keeps_the_old_scores(weeks):
    (run,) = weeks.search(ask.by_sample("a")).values()
    table = ask.rescore(run)
    assert list(table["stored_score"]) == [9, 2, 7]
    assert table["score"].std() < 0.2 * table["score"].mean()  # the three images differ only by noise
    assert table["has_lattice"].all()


def test_a_stock_plan_gets_a_table_too(simulated):
    table = StoredRun(simulated[4]).table()
    assert list(table.index) == [1, 2]
    assert table["score"].min() > 1
    assert 0 < table["microscope_time_s"][1] < table["microscope_time_s"][2]


def test_exports_read_back_and_text_is_no_formula(weeks, simulated, tmp_path):
    run = StoredRun(simulated[2])
    export_frame(run, tmp_path / "last.gwy")
    scan = read_scan(tmp_path / "last.gwy")
    np.testing.assert_allclose(scan.retrace_pm, run.frame().retrace_pm, rtol=1e-6)
    assert scan.size_nm == pytest.approx(run.frame().size_nm)

    def exported(export, source):
        export(source, tmp_path / "table.csv")
        with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    assert [float(row["score"]) for row in exported(export_table, run)] == [t.score for t in run.trials]
    assert exported(export_table, ask.runs_table(weeks))[3]["sample"] == "'=d"
    assert len(exported(export_atoms, run)) == len(run.atoms())
