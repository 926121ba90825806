"""A user's own plans, made of the public stubs."""

import numpy as np
import pytest
from bluesky import RunEngineInterrupted, SupplementalData
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.simulators import check_limits, summarize_plan
from ophyd.sim import SynSignal

from bluesky_autostm import Budget, StoredRun, condition_tip, stm_run_wrapper, track, tune
from bluesky_autostm.stubs import Ending, SearchOptions, prepare_run, search, take_frame, take_trial
from harness.bench import pause_after, untouched
from harness.in_memory import MemoryRun
from harness.manual import examples, series_plan
from sim_ioc.physics import true_atoms_px

series = series_plan()


def test_every_example_of_the_page_runs(lab):
    names = {"RE": lab.engine, "stm": lab.stm}
    blocks = examples("docs/how-to/own-plan.md")
    for block in blocks:
        exec(block, names)
    assert lab.run.result.objective.endswith("contrast")
    assert len(blocks[0].splitlines()) < 25
    lab.engine(names["center_on_the_highest_point"]())
    assert lab.run.streams["primary"][1]["stm_scan_center_x"] != 0
    began_s = lab.scope.time_s
    lab.engine(names["night"](lab.stm, 500))
    assert lab.run.metadata["plan_name"] == "track"
    assert 400 < lab.scope.time_s - began_s <= 500


@pytest.mark.parametrize(("command", "nth"), [("locate", 1), ("read", 1), ("trigger", 2), ("read", 9)])
def test_the_series_goes_on_after_a_pause(lab, command, nth):
    lab.stm.junction.put((300, 150))
    pause_after(lab, command, nth)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(series(lab.stm, 3))
    lab.engine.resume()
    assert (lab.run.result.outcome, lab.run.result.trials) == ("success", 3)


def test_an_aborted_series_ends_safely_with_a_result(lab):
    pause_after(lab, "trigger", 2)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(series(lab.stm, 3))
    lab.engine.abort()
    assert (lab.run.result.outcome, lab.run.result.safe) == ("interrupted", True)


def test_stubs_compose_within_one_run_and_each_trial_finds_its_frame(lab):
    def plan():
        run = yield from prepare_run(lab.stm)

        def body():
            yield from take_frame(lab.stm)
            for bias_mV in ((300, 1000), (100, 300)):
                yield from search(run, SearchOptions(bias_mV, (10, 100), max_trials=2))
            return Ending("success", "done", (yield from take_trial(run, {"bias_mV": 777})).trial)

        return (yield from stm_run_wrapper(run, body(), verbose=False))

    uids = lab.engine(plan(), run := MemoryRun())
    stored = StoredRun(run)
    assert uids == (stored.result.uid,)
    for trial in stored.trials:
        assert stored.frame(trial.stream, trial.index).bias_mV == pytest.approx(trial.bias_mV)


@pytest.mark.parametrize("angle_deg", [0, 35, -120])
def test_a_point_of_a_frame_can_be_driven_to(lab, angle_deg):
    found = []

    @bpp.stage_decorator([lab.stm])
    @bpp.run_decorator()
    def plan():
        yield from bps.mv(lab.stm.scan.angle, angle_deg)
        frame = yield from take_frame(lab.stm)
        atoms_px = true_atoms_px(lab.scope, lab.scope.frame)
        atom_px = atoms_px[np.hypot(*(atoms_px - (100, 30)).T).argmin()]
        assert frame.to_pixels(frame.to_scanner_nm(atom_px)) == pytest.approx(atom_px)
        yield from bps.mv(lab.stm.scan.center, frame.to_scanner_nm(atom_px))
        yield from take_frame(lab.stm)
        found.append(np.hypot(*(true_atoms_px(lab.scope, lab.scope.frame) - 63.5).T).min())

    lab.engine(plan())
    assert found[0] < 1.5  # pixels, of which a lattice constant has 10


@pytest.mark.parametrize("preview", [summarize_plan, check_limits, list])
def test_a_preview_ends_cleanly_and_leaves_no_trace(lab, preview):
    before, messages = untouched(lab.instrument), []
    options = {"notify": messages.append, "verbose": False}
    preview(tune(lab.stm, **lab.box, **options))
    preview(track(lab.stm, duration_s=1e4, **options))
    preview(condition_tip(lab.stm, **options))
    preview(series(lab.stm, 2, **options))
    assert (untouched(lab.instrument), messages) == (before, [])
    lab.stm.junction.put((300, 100))
    lab.engine(bp.count([lab.stm]))
    assert lab.setting == pytest.approx((300, 100))


def test_detectors_are_read_with_every_frame_beside_a_baseline(lab):
    thermometer = SynSignal(lambda: 4.2, name="temperature_K")
    lab.engine.preprocessors.append(SupplementalData(baseline=[lab.stm]))
    lab.engine(tune(lab.stm, **lab.box, detectors=[thermometer], max_trials=2, decompose=False))
    frames = [rows for name, rows in lab.run.streams.items() if name.startswith(("primary", "scan_"))]
    assert [row["temperature_K"] for rows in frames for row in rows] == len(lab.run.trials) * [4.2]


def test_a_spent_budget_refuses_the_next_plan(lab):
    budget = Budget(100)
    lab.engine(track(lab.stm, budget=budget, verbose=False))
    with pytest.raises(ValueError, match="too little"):
        lab.engine(track(lab.stm, budget=budget))


def test_an_outside_optimizers_open_suggestion_is_answered_on_abort(lab):
    class Outside:
        def __init__(self):
            self.open = set()

        def suggest(self, num_points):
            self.open.add(_id := object())
            return [{"_id": _id, "bias_mV": 500, "setpoint_pA": 50}]

        def ingest(self, outcomes):
            self.open -= {outcome["_id"] for outcome in outcomes}

        register_failures = ingest

        def get_best_points(self):
            return []

    outside = Outside()
    pause_after(lab, "trigger", 2)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, optimizer=outside))
    assert len(outside.open) == 1
    lab.engine.abort()
    assert not outside.open


def test_a_frame_keeps_its_own_setting_while_a_pause_has_parked_the_junction(lab):
    pause_after(lab, "create", 1)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, start={"bias_mV": 300}, max_trials=1, verbose=False))
    assert lab.setting[0] == pytest.approx(1000)
    assert lab.stm.read()["stm_bias"]["value"] == pytest.approx(300)
    lab.engine.abort()
