import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from bluesky import RunEngine, RunEngineInterrupted
from bluesky.simulators import summarize_plan

from bluesky_autostm import (
    SpectraHistory,
    StoredRun,
    Sweep,
    bias_series,
    measure_spectra,
    stm_run_wrapper,
)
from bluesky_autostm.catalog.surveys import read_verdicts
from bluesky_autostm.cli import main
from bluesky_autostm.model import VERDICTS, Frame, Verdict, with_known_tips
from bluesky_autostm.plans._resuming_spectra import Progress
from bluesky_autostm.stubs import Ending, prepare_run
from bluesky_autostm.stubs.same_area import SameArea
from harness.bench import Documents, bench, limits_for, untouched
from harness.in_memory import MemoryRun
from harness.landing import nearest_defect, record_landings, warm
from harness.manual import examples
from ophyd_devices.stm import EpicsSTM, LimitError, LinkLost, SpectrumLost
from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.physics import Environment, make_sample

SWEEP = Sweep(bias_mV=(500, -500), points=101, point_time_s=0.04)
COLD = Environment(tip_changes_per_hour=0)
QUARTER_NM = 0.414 / 4


def dopants(**surface):
    sample = make_sample("dopants")
    raster = replace(sample.raster, width_nm=12, height_nm=12, pixels=112, lines=112)
    return replace(
        sample, raster=raster, surface=replace(sample.surface, **{"defects_per_nm2": 0.1} | surface)
    )


def verdicts(rig):
    return [Verdict.from_data(row) for row in rig.run.streams[VERDICTS]]


def full_frames(rig):
    """Return a list that gets each full frame, and where on the sample its middle was."""
    frames = []

    def watch(name, doc):
        if (frame := Frame.from_data(doc["data"])) and len(frame.z_pm) == 112:
            frames.append((frame, rig.scope.frame.true_centers_nm[56]))

    rig.engine.subscribe(watch, "event")
    return frames


def measure(rig, *args, sweep=SWEEP, **options):
    rig.engine(measure_spectra(rig.stm, sweep, *args, verbose=False, **options))
    return rig.run.result


@pytest.fixture(scope="module")
def ioc():
    with SimulatedIOC(make_instrument(dopants())) as ioc:
        yield ioc


@pytest.fixture
def cold():
    with bench(sample=dopants(), environment=COLD) as rig:
        yield rig
    assert not rig.instrument.violations


@pytest.fixture
def drifting():
    with bench(sample=dopants(), environment=warm(0.8)) as rig:
        yield rig
    assert not rig.instrument.violations


def test_spectra_land_on_drifting_defects_and_find_each_kinds_peak(drifting, capsys):
    landings, frame = record_landings(drifting), drifting.stm.scan.settings()
    drifting.engine(measure_spectra(drifting.stm, SWEEP, at="defects"))
    result = drifting.run.result
    on_defects = [each for each in landings if each.verdict.role == "defect" and each.verdict.is_good]
    assert (result.outcome, len(on_defects)) == ("success", result.found["defects"])
    assert len(on_defects) >= 6
    for landed in on_defects:
        distance_nm, _, peak_mV = nearest_defect(drifting.scope, landed)
        assert distance_nm < min(QUARTER_NM, 4 * landed.verdict.position_error_nm)
        assert result.found[f"kind_{landed.verdict.kind}_peak_mV"] == pytest.approx(peak_mV, abs=40)
    assert result.found["tracking_s"] < result.found["sweeping_s"] / 4
    bad, retake = next(pair for pair in pairwise(verdicts(drifting)) if not pair[0].is_good)
    assert (bad.index, retake.target, retake.attempt, retake.is_good) == (
        retake.index - 1,
        bad.target,
        2,
        True,
    )
    assert "Z drifts too fast" in drifting.run.notices[0].message
    assert drifting.stm.scan.settings() == frame
    printed = capsys.readouterr().out
    assert "peak at" in printed and "Start:" not in printed and "nan" not in repr(result)


def test_a_later_plan_begins_with_the_sweep_that_drift_has_quickened(drifting):
    history = SpectraHistory()
    for _ in range(2):
        drifting.engine(
            measure_spectra(drifting.stm, SWEEP, per_kind=1, spectra_history=history, verbose=False)
        )
        assert "Z drifts too fast" in drifting.run.notices[0].message
    assert not any("drifting" in verdict.faults for verdict in verdicts(drifting))


def test_a_tip_that_hops_quickly_ends_the_run_soon_and_leaves_the_sweep_alone(cold):
    def loosen(name, doc):
        if doc["data"].get("role") == "defect":
            cold.scope.tip = replace(cold.scope.tip, hop_pm=45.0, hops_Hz=100.0)

    cold.engine.subscribe(loosen, "event")
    history, sweep = SpectraHistory(), replace(SWEEP, point_time_s=0.004, repeats=20)
    result = measure(cold, sweep=sweep, spectra_history=history)
    assert result.outcome == "inconclusive" and "check the tip" in result.reason
    assert len(verdicts(cold)) <= 13 and not history.quickened


def test_spectra_land_on_a_test_instrument_that_is_quicker_than_its_settings(drifting):
    drifting.stm.backend.now_s = lambda: drifting.instrument.time_s / 1000
    landings = record_landings(drifting)
    assert (
        measure(drifting, sweep=Sweep(bias_mV=(500, -500), point_time_s=0.002, repeats=8)).outcome
        == "success"
    )
    on_defects = [each for each in landings if each.verdict.role == "defect"]
    assert max(nearest_defect(drifting.scope, each)[0] for each in on_defects) < QUARTER_NM


def test_the_manuals_plans_run(cold):
    names = {}
    exec(next(block for block in examples("docs/how-to/own-plan.md") if "survey_area" in block), names)
    cold.engine(names["across_a_defect"](cold.stm, SWEEP))
    assert (cold.run.result.outcome, cold.run.result.found["good_spectra"]) == ("success", 7 + 3)


def test_a_grid_stays_square_on_a_drifting_sample(drifting):
    landings = record_landings(drifting)
    measure(drifting, json.loads('{"grid": [3, 2], "size_nm": [6, 4]}'))
    places_nm = {each.verdict.target: each.place_nm for each in landings if each.verdict.role == "point"}
    offsets_nm = [places_nm[n] - (2 * (n % 3) - 2, 2 * (n // 3) - 1) for n in range(6)]
    assert np.hypot(*drifting.scope.drift_nm) > 2
    assert np.ptp(offsets_nm, axis=0).max() < 0.25 and np.abs(offsets_nm).max() < 0.6


def test_points_without_an_image_are_exactly_those_given(cold):
    result = measure(cold, {"line": [(0, 0), (40, -2)], "points": 3}, image=False)
    taken = cold.run.streams["spectra_101"]
    assert [(row["stm_sweep_x_nm"], row["stm_sweep_y_nm"]) for row in taken] == [(0, 0), (20, -1), (40, -2)]
    assert (result.outcome, result.trials) == ("success", 0)


def test_a_surface_without_defects_says_so_and_takes_no_spectrum():
    with bench(sample=dopants(defects_per_nm2=0), environment=COLD) as rig:
        result = measure(rig)
        assert (result.outcome, result.found["defects"], result.found["spectra"]) == ("inconclusive", 0, 0)
        assert "no defects were found" in result.reason
        result = measure(rig, (1, 2))
        assert "drift was not followed" in result.doubt and result.found["position_error_nm"] > 0.1


def test_an_ioc_with_only_the_fixed_pvs_serves_a_surface_without_a_lattice():
    sample, engine, run = dopants(wave_pm=0), RunEngine(context_managers=[]), Documents()
    instrument = make_instrument(sample, environment=COLD)
    with SimulatedIOC(instrument, spectra="fixed") as ioc:
        stm = EpicsSTM(ioc.prefix, name="stm", limits=limits_for(sample))
        engine(measure_spectra(stm, SWEEP, per_kind=1, verbose=False), run)
        stm.destroy()
    assert not run.trials[0].has_lattice
    assert (run.result.outcome, run.result.found["good_spectra"]) == ("success", 5)


def test_an_ioc_without_sweeps_refuses_spectra_and_takes_a_bias_series(capsys):
    engine, run = RunEngine(context_managers=[]), Documents()
    with SimulatedIOC(make_instrument(dopants(), environment=COLD), spectra="none") as ioc:
        assert main(["spectra", "--epics", ioc.prefix, "--sweep-mV", "-500", "500", "--dry-run"]) == 1
        assert "Sweep:" in capsys.readouterr().err
        stm = EpicsSTM(ioc.prefix, name="stm")
        engine(bias_series(stm, [400, -400], verbose=False), run)
        stm.destroy()
    assert (run.result.outcome, run.result.found["frames"]) == ("success", 2)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("spectra --sweep-mV -300 300 --per-kind 2", "2 of each kind"),
        ("spectra --sweep-mV -300 300 --grid 4 3 --size 5", "4 x 3 over 5 x 5 nm"),
        ("spectra --sweep-mV -300 300 --line 0 0 -2 1 5", "5 from (0, 0) to (-2, 1) nm"),
        ("spectra --sweep-mV -300 300 --point 1 -2 --point 0 0 --no-image", "2 given, without an image"),
        ("bias-series --bias-mV 400 -400 --setpoint-pA 50", "400, -400 mV"),
    ],
)
def test_a_dry_run_describes_what_the_command_would_do(ioc, capsys, command, words):
    before = untouched(ioc.instrument)
    assert main([*command.split(), "--epics", ioc.prefix, "--dry-run"]) == 0
    assert words in capsys.readouterr().out and untouched(ioc.instrument) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sweep": None}, "Give Sweep"),
        ({"sweep": {"bias_mV": [-500, 500], "pionts": 5}}, "mapping of"),
        ({"sweep": Sweep(bias_mV=(-0.5, 0.5))}, "in volts"),
        ({"sweep": Sweep(bias_mV=(-50_000, 500))}, "bias"),
        ({"sweep": Sweep(bias_mV=(-500, 500), points=4)}, "cannot be judged"),
        ({"at": "vacancies"}, '"defects", points'),
        ({"at": []}, "points such as"),
        ({"at": [(0, 0), (1, np.nan)]}, "points such as"),
        ({"at": [(0, 0), (0, 5000)]}, "max_offset_nm"),
        ({"at": {"line": [(0, 0)], "points": 5}}, "two ends"),
        ({"at": {"grid": (2.5, 2)}}, "whole numbers"),
        ({"at": {"grid": 100_000}}, "more than one run takes"),
        ({"at": (0, 0), "per_kind": 2}, "choose among defects"),
        ({"per_kind": {"vacancy": 2}}, "whole number for each kind"),
        ({"per_kind": 0}, "above 0"),
        ({"image": False}, "found in an image"),
        ({"budget_s": 60}, "Allow more seconds"),
        ({"tolerance_nm": -1}, "above 0"),
    ],
)
def test_bad_input_is_refused_before_anything_moves(cold, options, words):
    before = untouched(cold.instrument)
    with pytest.raises(ValueError, match=words):
        measure(cold, **options)
    assert untouched(cold.instrument) == before and not cold.run.metadata


def test_a_preview_moves_nothing(cold):
    before = untouched(cold.instrument)
    summarize_plan(measure_spectra(cold.stm, SWEEP))
    summarize_plan(measure_spectra(cold.stm, SWEEP, (1, 1), image=False))
    summarize_plan(bias_series(cold.stm, [300, -300]))
    assert untouched(cold.instrument) == before


def test_a_sweep_is_narrowed_before_and_after_it_saturates():
    environment = replace(COLD, preamplifier_range_pA=300)
    limits = replace(limits_for(dopants()), setpoint_pA=(5, 250))
    with bench(sample=dopants(), limits=limits, environment=environment) as rig:
        result = measure(rig, (0, 0), sweep=Sweep(bias_mV=(-1500, 1500)), image=False)
        first, *_, last = verdicts(rig)
    assert (first.to_mV, first.faults) == (pytest.approx(0.9 * 750), "clipped")
    assert last.is_good and 400 < last.to_mV < first.to_mV
    assert "narrowed" in result.doubt


def test_a_lost_sweep_is_marked_and_retaken_and_three_end_the_run(cold):
    cold.instrument.inject("partial_frame", at=0.5, during="sweep")
    measure(cold, (0, 0), image=False)
    assert [(each.faults, each.index) for each in verdicts(cold)] == [("lost", -1), ("", 0)]
    cold.instrument.inject("nan_frame", at=0.5, during="sweep")
    cold.engine.subscribe(lambda *_: cold.instrument.inject("nan_frame", at=0.5, during="sweep"), "event")
    with pytest.raises(SpectrumLost, match="3 sweeps in a row"):
        measure(cold, (0, 0), image=False)


def test_spectra_of_two_tips_are_kept_apart_and_those_between_are_retaken(cold):
    def change():
        states = replace(cold.scope.tip.states, resonances=((-200.0, 80.0, 1.0),))
        cold.scope.tip = replace(cold.scope.tip, states=states)

    landings, history = record_landings(cold), SpectraHistory()
    cold.at_trial(3, change)
    result = measure(cold, spectra_history=history)
    known = with_known_tips([each.verdict for each in landings])
    epochs = {
        (v.tip_epoch, bool(each.tip.states.resonances)) for v, each in zip(known, landings, strict=True)
    }
    assert {pair for pair in epochs if pair[0] >= 0} == {(0, False), (1, True)}
    retaken = {v.target for v in known if v.role == "defect" and v.tip_epoch == 1}
    assert len(retaken) == history.good.total() == result.found["defects"]
    assert (result.outcome, result.tip_changes) == ("success", 1)


def test_a_short_budget_is_kept_and_spread_over_the_kinds_and_a_goal_carries_on(cold):
    history = SpectraHistory()
    result = measure(cold, budget_s=150, spectra_history=history)
    assert (result.outcome, verdicts(cold)[-1].role) == ("inconclusive", "clean")
    assert 110 < result.microscope_time_s <= 150
    assert sorted(history.good) == [0, 1, 2] and max(history.good.values()) == 1 + (history.good.total() > 3)
    before = history.good.total()
    cold.stm.scan.center.put((15, 0))
    measure(cold, goal=2, spectra_history=history)
    assert history.good == {0: 2, 1: 2, 2: 2} and len(history.kinds) == 3
    assert sum(each.role == "defect" for each in verdicts(cold)) == 6 - before


def test_after_a_long_pause_the_missed_spectrum_is_marked_and_the_area_is_found_again(drifting):
    landings, triggers = record_landings(drifting), []

    def pause_at_fourth_sweep(message):
        if message.command == "trigger" and message.obj is drifting.stm.sweep:
            triggers.append(message)
            if len(triggers) == 4:
                drifting.engine.loop.create_task(drifting.engine._request_pause_coro(False))

    drifting.engine.msg_hook = pause_at_fourth_sweep
    with pytest.raises(RunEngineInterrupted):
        measure(drifting, per_kind=1)
    drifting.instrument.dwell(500)
    drifting.engine.resume()
    assert drifting.run.result.outcome == "success"
    assert sum("off_target" in each.faults for each in verdicts(drifting)) == 1
    good = [each for each in landings if each.verdict.role == "defect" and each.verdict.is_good]
    assert len(good) == 3 and max(nearest_defect(drifting.scope, each)[0] for each in good) < QUARTER_NM


def test_an_abort_still_says_what_was_found(cold):
    cold.at_trial(3, lambda: cold.engine.loop.create_task(cold.engine._request_pause_coro(False)))
    with pytest.raises(RunEngineInterrupted):
        measure(cold)
    cold.engine.abort()
    assert (cold.run.result.outcome, cold.run.result.found["good_spectra"]) == ("interrupted", 3)
    assert cold.setting == (500, 200) and cold.scope.feedback


def test_a_resumed_run_takes_only_the_defects_that_are_left(drifting):
    earlier = MemoryRun()
    landings, token = record_landings(drifting), drifting.engine.subscribe(earlier)
    drifting.at_trial(8, drifting.kill_link)
    with pytest.raises(LinkLost):
        measure(drifting, sample="A")
    drifting.engine.unsubscribe(token)
    drifting.restore_link()
    drifting.instrument.dwell(120)
    stored = StoredRun(earlier)
    first = [landings[v.index] for v in read_verdicts(stored) if v.role == "defect" and v.tip_epoch >= 0]
    landings.clear()

    result = measure(drifting, sweep=None, resume=stored)
    second = [each for each in landings if each.verdict.role == "defect"]
    assert (result.outcome, drifting.run.metadata["sample"], result.tip_changes) == ("success", "A", 0)
    places_nm = np.array([each.place_nm for each in (*first, *second) if each.verdict.is_good])
    assert first and second
    assert (np.linalg.norm(places_nm[:, None] - places_nm, axis=2) < 0.5).sum() == len(places_nm)


def test_the_rest_of_a_line_follows_on_where_the_sample_has_drifted_to(drifting, monkeypatch):
    line = {"line": [(-4, -4), (1, 1)], "points": 6}
    landings, frames = record_landings(drifting), full_frames(drifting)
    measure(drifting, [(-4, -4), (-3, -3), (-2, -2)])
    done = [each.verdict for each in landings if each.verdict.role == "point"]
    drifting.instrument.dwell(60)
    monkeypatch.setattr(Progress, "taken_over", lambda run, _: (run, Progress([(frames[0][0], done)])))
    measure(drifting, line)
    points = [each for each in landings if each.verdict.role == "point" and each.verdict.is_good]
    assert [each.verdict.target for each in points] == list(range(6))
    assert np.abs(np.diff([each.place_nm for each in points], axis=0) - 1).max() < 0.35


def test_a_bias_series_keeps_to_one_area_through_zero_and_carries_on_there(drifting):
    frames = full_frames(drifting)
    drifting.engine(bias_series(drifting.stm, [500, -300, 200], budget_s=190, verbose=False))
    assert (drifting.run.result.outcome, len(frames), drifting.setting) == ("inconclusive", 2, (500, 200))
    drifting.instrument.dwell(120)

    def carry_on():
        area = SameArea(run := (yield from prepare_run(drifting.stm)))
        area.carry_on([frames[0][0]], frames[1][0])

        def body():
            yield from area.take({"bias_mV": 200, "setpoint_pA": 200})
            return Ending("success", "")

        yield from stm_run_wrapper(run, body(), verbose=False)

    drifting.engine(carry_on())
    assert np.hypot(*drifting.scope.drift_nm) > 4
    assert max(np.hypot(*(frames[n][1] - frames[0][1])) for n in (1, -1)) < 0.4


def test_a_bias_series_names_every_forbidden_bias_before_anything_moves(cold):
    before = untouched(cold.instrument)
    with pytest.raises(LimitError, match="forbid 0, -5000 mV"):
        cold.engine(bias_series(cold.stm, [500, 0, -300, -5000]))
    with pytest.raises(ValueError, match="2 setpoints for 3 biases"):
        cold.engine(bias_series(cold.stm, [500, 400, 300], [100, 100]))
    assert untouched(cold.instrument) == before


def test_a_bias_in_the_gap_is_left_out_of_the_series():
    sample = make_sample("gapped")
    with bench(sample=replace(sample, raster=replace(sample.raster, pixels=48, lines=48))) as rig:
        rig.engine(bias_series(rig.stm, [800, 100, -800], verbose=False))
        assert [trial.index >= 0 for trial in rig.run.trials] == [True, False, True]
        assert rig.run.result.outcome == "inconclusive" and "Z dived at 100 mV" in rig.run.result.doubt
        assert not rig.scope.crashes
