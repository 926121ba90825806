"""The table of a run's defects."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from bluesky_autostm.analysis import defects_table
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import CHANNELS, PRIMARY, Frame
from bluesky_autostm.views.export import export_defects
from harness.defects import ADATOM, VACANCY, scene
from harness.documents import Run, frame_data
from harness.in_memory import MemoryRun
from sim_ioc.physics import Environment, Microscope, Raster, make_sample


def test_a_defect_keeps_its_number_and_kind_through_drift_and_a_turned_frame():
    sample = make_sample("defects")
    scope = Microscope(sample, seed=1, environment=Environment(drift_nm_per_min=0.5))
    frames, true_nm = [], []
    for raster in (Raster(14, 14, x_nm, 0, angle, 160, 160, 40) for x_nm, angle in ((0, 0), (0, 0), (2, 90))):
        scanned = scope.scan(raster)
        frames.append(
            Frame(
                channels=dict(zip(CHANNELS, (scanned.z_pm, scanned.retrace_pm), strict=False)),
                size_nm=raster.size_nm,
                center_nm=(raster.center_x_nm, 0),
                angle_deg=raster.angle_deg,
                bias_mV=300,
                setpoint_pA=200,
                feedback=True,
                line_time_s=0.7,
                time_s=scope.time_s,
            )
        )
        true_nm.append(scanned.true_centers_nm)
    table = defects_table(frames)

    # Where on the sample each sighting lies: its line's true center, plus its place along that line.
    along = np.exp(1j * np.radians([frames[number].angle_deg for number in table.frame]))
    lines_nm = np.array(true_nm)[table.frame, table.y_px.round().astype(int)]
    on_sample_nm = (
        lines_nm + (table.x_px.to_numpy()[:, None] - 79.5) * 14 / 160 * np.c_[along.real, along.imag]
    )
    is_same = cdist(on_sample_nm, on_sample_nm) < 0.6
    assert np.array_equal(is_same, np.equal.outer(*2 * [table.defect.to_numpy()]))
    assert (table.groupby("defect").size() == 3).sum() >= 5
    assert (
        table.groupby("defect").x_nm.agg(np.ptp).median() + table.groupby("defect").y_nm.agg(np.ptp).median()
        > 1
    )
    assert table.kind.nunique() == 3 and table.groupby("defect").kind.nunique().max() == 1


def data_of(seed, center_x_nm=0.0):
    z_pm, true_px = scene(seed, looks=(VACANCY, ADATOM), count=9)
    scan = {"stm_scan_width": 15.0, "stm_scan_height": 15.0, "stm_scan_center_x": center_x_nm}
    return frame_data(z_pm.astype("f4")) | scan, true_px


def test_other_areas_get_new_numbers_but_the_same_kinds():
    first, second = (Frame.from_data(data_of(seed)[0]) for seed in (0, 1))
    table = defects_table([first, replace(second, center_nm=(15.0, 0.0)), first])
    assert table.groupby("frame").defect.min().tolist() == [0, 9, 0] and table.defect.nunique() == 18
    assert table.groupby("kind").size().tolist() == [15, 12]


def test_a_stored_run_lists_and_exports_its_vacancies_in_scanner_coordinates(tmp_path):
    data, true_px = data_of(0, center_x_nm=100.0)
    run = Run(stored := MemoryRun())
    run.emit(PRIMARY, data)
    run.stop()
    table = StoredRun(stored).defects()
    export_defects(stored, tmp_path / "defects.csv")
    rows = list(csv.DictReader((tmp_path / "defects.csv").read_text().splitlines()))
    x_nm = [float(row["x_nm"]) for row in rows if float(row["height_pm"]) < 0]
    assert len(rows) == len(table) == 9
    assert sorted(x_nm) == pytest.approx(sorted(92.5 + (true_px[VACANCY][:, 0] + 0.5) * 15 / 192), abs=0.05)
