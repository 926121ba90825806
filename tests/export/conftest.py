"""A catalog on disk, runs of spectra in memory, and one export of both."""

from dataclasses import replace
from types import SimpleNamespace

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import numpy as np
import pytest
from bluesky import RunEngine
from ophyd import Signal

from bluesky_autostm.catalog import StoredRun, catalog_writer, open_catalog
from bluesky_autostm.model import (
    PRIMARY,
    SPECTRAL_MAP,
    VERDICTS,
    SpectralMap,
    Survey,
    Sweep,
    ZSweep,
    survey_stream,
)
from bluesky_autostm.model.night import KINDS, STEPS, Step
from bluesky_autostm.views import export_runs
from bluesky_autostm.views.export import spectra
from harness import composed
from harness.documents import Run, frame_data, lattice
from harness.in_memory import MemoryRun
from harness.rigs import rig
from ophyd_devices.stm import FrameMode
from tests.catalog import format_1

SAMPLE = '=../..\\Au(111): "Müller" *?'
TURNED = {"stm_scan_center_x": 10.0, "stm_scan_center_y": 20.0, "stm_scan_angle": 90.0}
TARGET_NM = {"x_nm": 10.3, "y_nm": 21.0}  # in that frame, 2.2 nm from the left and 0.6 nm from the top
JUDGED = [
    composed.judged(1, "defect", 120, kind=0, target=0, is_good=False, faults="clipped", **TARGET_NM),
    composed.judged(2, "defect", 120, kind=0, target=0, **TARGET_NM),
    composed.judged(3, "clean"),
    composed.judged(4, "clean", tip_epoch=1),
    composed.judged(5, "defect", 120, kind=0, target=0, tip_epoch=1, **TARGET_NM),  # no clean one follows
]
_PREDICTED_NS = np.arange(60.0).reshape(3, 4, 5)
_MEASURED = np.arange(12).reshape(3, 4) == 7  # row 1, column 3
MAP = SpectralMap(
    bias_mV=np.linspace(200, -200, 5),
    predicted_didv_nS=_PREDICTED_NS,
    predicted_sd_nS=_PREDICTED_NS / 10,
    measured=_MEASURED,
    measured_didv_nS=np.where(_MEASURED[..., None], -_PREDICTED_NS, np.nan),  # no prediction is negative
    quantity="gap_mV",
    predicted_quantity=np.full((3, 4), 30.0),
    predicted_quantity_sd=np.full((3, 4), 3.0),
    measured_quantity=np.where(_MEASURED, -31.0, np.nan),
    topography_pm=_PREDICTED_NS[..., 0],
    size_nm=np.array([2.4, 1.8]),
    spectra=1,
    tip_epoch=0,
    expected_error=0.3,
    target_error=0.25,
    outcome="unfinished",
)


def store_survey(run):
    """A turned frame of 2.4 x 1.8 nm, with one defect."""
    run.emit(PRIMARY, frame_data(lattice(0, 32, 24)) | TURNED)
    found = {"xy_nm": np.array([[10.3, 21.0]]), "kind": np.array([0])}
    found |= {"extent_nm": np.array([0.5]), "height_pm": np.array([30.0])}
    run.emit(
        survey_stream(0), Survey.from_data({"stream": PRIMARY, "index": 0, "area_nm2": 4} | found).to_data()
    )


def store_findings(write):
    own = Run(write, plan_name="my_night")
    own.emit(KINDS, composed.kind_summary(0, areas=1).to_data())
    step = Step(
        number=1,
        plan="find_area",
        uid="",
        area=1,
        outcome="fault",
        reason="=lost",
        began_s=0.0,
        microscope_time_s=9.0,
    )
    own.emit(STEPS, step.to_data())
    own.stop()


def store_spectra(write):
    run = Run(write, plan_name="measure_spectra", sample=SAMPLE, tip="A")
    store_survey(run)
    for verdict, spectrum in JUDGED:
        drifted = replace(spectrum, x_nm=spectrum.x_nm + 0.5)
        run.emit(verdict.stream, {f"stm_sweep_{key}": value for key, value in vars(drifted).items()})
        run.emit(VERDICTS, verdict.to_data())
    run.emit(SPECTRAL_MAP, MAP.to_data())
    run.stop()


def store_bare_night(write):
    own = Run(write, plan_name="explore")
    for plan, sample in (("find_area", "other"), ("measure_spectra", SAMPLE)):
        step = Run(write, plan_name=plan, sample=sample, night=own.uid, parent_uid=own.uid)
        step.stop()
    own.stop()
    return {"night": own.uid, "spectra": step.uid}


def store_own_plan(write):
    """Bluesky's own stubs, on the real device: an I-z curve, a dI/dV image, and a falling sweep."""
    RE, thermometer = RunEngine(), Signal(name="4K_stage", value=4.2)
    RE.subscribe(write)
    with rig("direct") as simulated:
        stm = simulated.stm
        stm.scan.set(replace(stm.scan.settings(), width_nm=2, height_nm=2, pixels=32, lines=32)).wait()

        def plan():
            yield from bps.mv(stm.z_sweep, ZSweep(points=11), stm.frame, FrameMode(lockin_mV=5))
            yield from bps.trigger_and_read([stm.z_sweep], name="../nul")
            yield from bps.trigger_and_read([stm.frame, thermometer])
            yield from bps.mv(stm.sweep, Sweep(bias_mV=(200, -100), points=31, lockin_mV=5))
            yield from bps.trigger_and_read([stm.sweep, thermometer], name="con")

        RE(bpp.stage_wrapper(bpp.run_wrapper(plan()), [stm]))


@pytest.fixture(scope="package")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    old = list(format_1.unpack(folder))
    catalog = open_catalog(folder)
    uids = {"count": old[3], "killed": old[4]} | store_bare_night(catalog_writer(catalog))
    yield SimpleNamespace(catalog=catalog, folder=folder, uids=uids)
    catalog.context.close()


@pytest.fixture(scope="package")
def exported(stored, tmp_path_factory):
    """Each run with its folder, by name. Spectra are read two at a time, to cross the ends of batches."""
    out = tmp_path_factory.mktemp("exported") / "here"
    runs = {name: StoredRun(stored.catalog[stored.uids[name]]) for name in ("count", "killed")}
    for name, store in (("own", store_own_plan), ("night", store_findings), ("spectra", store_spectra)):
        store(run := MemoryRun())
        runs[name] = StoredRun(run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spectra, "_BATCH_POINTS", 2 * len(composed.BIAS_MV))
        folders = export_runs(runs.values(), out)
    return {name: (run, next(f for f in folders if run.uid[:8] in f.name)) for name, run in runs.items()}
