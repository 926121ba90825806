import io
from contextlib import redirect_stdout
from dataclasses import astuple, replace

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.callbacks.best_effort import BestEffortCallback
from event_model import DocumentNames, schema_validators

from harness.rigs import rig
from ophyd_devices.stm import FrameLost, LimitError, ManualChange, ScanSettings, STMError, TipCrash
from tests.device.helpers import WAIT_S, after, events, setting

IMAGES = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")


def test_a_frame_arrives_as_the_instrument_took_it(r, RE):
    wanted = ScanSettings(4, 2, 1.5, -2.5, 30, 48, 20, 100)
    RE(bps.mv(r.stm.scan, wanted))
    (data,) = events(RE, bp.count([r.stm]))
    truth = r.instrument.frame()
    assert astuple(truth.raster) == pytest.approx(astuple(wanted), rel=1e-5)
    for name in IMAGES:
        assert data[f"stm_{name}"].dtype == np.float32
        unsigned = np.abs if name.endswith("pA") else np.asarray  # wiring sets the current's sign
        np.testing.assert_allclose(unsigned(data[f"stm_{name}"]), unsigned(getattr(truth, name)), rtol=1e-5)
    assert (data["stm_bias"], data["stm_scan_center_y"]) == pytest.approx((510, -2.5))
    assert data["stm_line_time_s"] == pytest.approx(truth.line_time_s, rel=0.05)


def test_a_grid_scan_is_described_with_units_and_hints(r, RE):
    documents, live = [], BestEffortCallback()
    live.disable_plots()
    with redirect_stdout(io.StringIO()) as table:
        plan = bp.grid_scan([r.stm], r.stm.bias, 400, 500, 2, r.stm.setpoint, 60, 80, 2)
        RE(plan, [live, lambda name, doc: documents.append((name, doc))])
    keys = next(doc["data_keys"] for name, doc in documents if name == "descriptor")
    for name, doc in documents:
        if name in ("descriptor", "event"):
            schema_validators[DocumentNames[name]].validate(doc)
    taken = [
        (doc["data"]["stm_bias"], doc["data"]["stm_setpoint"]) for name, doc in documents if name == "event"
    ]
    np.testing.assert_allclose(taken, [(400, 60), (400, 80), (500, 60), (500, 80)], rtol=1e-6)
    assert (keys["stm_z_pm"]["shape"], keys["stm_z_pm"]["units"]) == ([16, 32], "pm")
    assert "stm_setpoint" in table.getvalue()


def test_a_run_restores_the_operators_scan_settings(r, RE):
    before = r.stm.scan.settings()
    widths = [data["stm_scan_width"] for data in events(RE, bp.rel_scan([r.stm], r.stm.scan.width, 1, 2, 2))]
    assert widths == pytest.approx([4, 5])
    events(RE, bp.scan([r.stm], r.stm.scan.center_x, 1, 2, r.stm.scan.speed, 100, 200, 2))
    assert astuple(r.stm.scan.settings()) == pytest.approx(astuple(before))


def test_size_and_center_move_as_pairs(r, RE):
    RE(bps.mv(r.stm.scan.size, (5, 6), r.stm.scan.center, (7, 8)))
    assert astuple(r.instrument.raster)[:4] == pytest.approx((5, 6, 7, 8))
    with pytest.raises(LimitError, match="reaches"):
        r.stm.scan.center.put((999, 0))


def test_a_stream_cannot_change_shape(r, RE):
    with pytest.raises(LimitError, match="one shape"):
        RE(bp.list_scan([r.stm], r.stm.scan.pixels, [32, 64]))
    shapes = [replace(r.stm.scan.settings(), pixels=pixels) for pixels in (32, 64)]

    def frames(streams):
        for shape, stream in zip(shapes, streams, strict=True):
            yield from bps.mv(r.stm.scan, shape)
            yield from bps.trigger_and_read([r.stm], stream)

    with pytest.raises(STMError, match="another shape"):
        RE(bpp.stage_wrapper(bpp.run_wrapper(frames("aa")), [r.stm]))
    assert len(events(RE, bpp.stage_wrapper(bpp.run_wrapper(frames("ab")), [r.stm]))) == 2


@pytest.mark.parametrize("fault", ["frozen_scan", "stale_frame", "partial_frame", "nan_frame"])
def test_a_bad_frame_is_never_delivered_and_the_next_is_good(r, fault):
    r.stm.trigger().wait(WAIT_S)
    r.instrument.inject(fault)
    with pytest.raises(FrameLost):
        r.stm.trigger().wait(WAIT_S)
    assert not r.instrument.status().scanning
    assert np.isnan(r.stm.read()["stm_z_pm"]["value"]).all()
    r.stm.trigger().wait(WAIT_S)
    assert np.isfinite(r.stm.z_pm.get()).all()


@pytest.mark.parametrize("at", [None, 0.5])
def test_a_change_by_hand_discards_the_frame_and_outlives_the_run(r, at):
    r.stm.stage()
    r.stm.fallback = (400, 50)
    r.instrument.inject("manual_change", at)
    with pytest.raises(ManualChange):
        r.stm.trigger().wait(WAIT_S)
    theirs = setting(r)
    with pytest.raises(ManualChange):
        r.stm.bias.put(300)
    r.stm.unstage()
    assert setting(r) == theirs
    assert "by hand" in r.stm.safe_state.left_as
    r.stm.bias.put(300)


def test_a_frame_moved_by_hand_is_left_there(r):
    r.stm.stage()
    r.stm.scan.width.put(5)
    after(r, "start_scan", lambda: setattr(r.instrument, "raster", replace(r.instrument.raster, width_nm=7)))
    with pytest.raises(ManualChange, match="width"):
        r.stm.trigger().wait(WAIT_S)
    r.stm.unstage()
    assert r.instrument.raster.width_nm == 7


def test_someone_elses_scan_is_not_touched(r):
    r.instrument.inject("frozen_scan")
    r.instrument.start_scan()
    for action in (
        r.stm.preflight,
        r.stm.stage,
        lambda: r.stm.trigger().wait(WAIT_S),
        lambda: r.stm.bias.put(-50),
    ):
        with pytest.raises(STMError, match="is scanning"):
            action()
    r.stm.secure()
    assert r.instrument.status().scanning


def test_after_a_crash_the_tip_is_withdrawn_and_stays_so(r):
    r.instrument.inject("crash", 0.5)
    with pytest.raises(TipCrash):
        r.stm.trigger().wait(WAIT_S)
    for action in (r.stm.preflight, lambda: r.stm.feedback.put(True), lambda: r.stm.pulse.put((3000, 0.05))):
        with pytest.raises(TipCrash):
            action()
    safe = r.stm.secure((400, 50))
    assert (safe.confirmed, safe.withdrawn, r.instrument.status().withdrawn) == (True, True, True)


def test_z_near_its_limit_withdraws_the_tip(r):
    scope = r.instrument.microscope
    scope.tip = replace(scope.tip, length_pm=0.95e3 * scope.environment.z_range_nm)
    r.instrument.dwell(0.1)
    with pytest.raises(TipCrash, match="end of its range"):
        r.stm.trigger().wait(WAIT_S)
    assert (scope.withdrawn, scope.crashed) == (True, False)


def test_scans_and_ramps_report_progress(make):
    r, reports = make(speedup=1), []
    r.instrument.raster = replace(r.instrument.raster, speed_nm_per_s=160)
    for status in (r.stm.bias.set(300), r.stm.trigger()):
        status.watch(lambda **report: reports.append(report))
    status.wait(WAIT_S)
    assert {(each["unit"], each["target"]) for each in reports if "unit" in each} == {
        ("mV", 300),
        ("lines", 16),
    }


@pytest.mark.parametrize("part", ["gain", "scan.speed"])
def test_whatever_a_plan_scans_is_recorded_as_its_axis(RE, part):
    with rig("direct") as r:
        r.stm.scan.lines.put(4)
        motor, starts = getattr(r.stm, part), []
        plan = bpp.subs_wrapper(
            bp.scan([r.stm], motor, 40, 60, 2), {"start": lambda _, doc: starts.append(doc)}
        )
        assert [data[motor.name] for data in events(RE, plan)] == [40, 60]
    assert starts[0]["hints"]["dimensions"] == [([motor.name], "primary")]
