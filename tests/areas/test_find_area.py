from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from bluesky.simulators import summarize_plan

from bluesky_autostm import AreaHistory, TipHistory, find_area, track
from bluesky_autostm.analysis.areas import may_have_room
from bluesky_autostm.model.night import Place
from bluesky_autostm.objectives.lattice import LatticeScore
from harness.bench import bench, limits_for, untouched
from ophyd_devices.stm import LimitError, Limits, ScanSettings, TipCrash
from sim_ioc.physics import make_sample

QUIET = {"verbose": False}


def stepped(name="defects", terrace_nm=25):
    """A frame of 10 nm that starts on a step."""
    sample = make_sample(name)
    raster = replace(sample.raster, width_nm=10, height_nm=10, pixels=96, lines=96)
    if name == "defects":
        terraces = replace(sample.surface.terraces, width_nm=terrace_nm, offset=0.5)
        sample = replace(sample, surface=replace(sample.surface, terraces=terraces))
    return replace(sample, raster=raster)


def spread_pm(rig):
    """The rms height about a plane, in a frame taken where the microscope was left."""
    z_pm = rig.scope.clone().scan(replace(rig.instrument.raster, pixels=32, lines=32)).z_pm.ravel()
    plane = np.column_stack([np.ones(z_pm.size), *np.indices((32, 32)).reshape(2, -1)])
    return np.std(z_pm - plane @ np.linalg.lstsq(plane, z_pm)[0])


@pytest.fixture(scope="module")
def three_areas():
    with bench(sample=stepped(), lab="cold") as rig:
        areas, tip = AreaHistory(), TipHistory(pulsed_nm=[-60 + 0j])
        spreads_pm, results, trials = [spread_pm(rig)], [], []
        for _ in range(3):
            rig.engine(find_area(rig.stm, area_history=areas, tip_history=tip, **QUIET))
            spreads_pm.append(spread_pm(rig))
            results.append(rig.run.result)
            trials += rig.run.trials
        yield rig, areas, spreads_pm, results, trials


def test_the_frame_moves_off_the_step_and_nothing_else_changes(three_areas):
    rig, _, spreads_pm, results, _ = three_areas
    assert spreads_pm[0] > 50 and max(spreads_pm[1:]) < 15
    assert [(result.outcome, result.doubt) for result in results] == 3 * [("success", "")]
    where = {"center_x_nm": results[-1].found["x_nm"], "center_y_nm": results[-1].found["y_nm"]}
    assert rig.instrument.raster == replace(stepped().raster, **where)
    assert rig.setting == (300, 200) and not rig.instrument.violations


def test_one_overview_serves_areas_that_keep_off_each_other_and_off_pulses(three_areas):
    _, areas, _, results, _ = three_areas
    assert [result.found["overviews"] for result in results] == [1, 0, 0]
    for first, second in combinations(areas.used, 2):
        assert max(abs(first.x_nm - second.x_nm), abs(first.y_nm - second.y_nm)) >= 10
    assert all(max(abs(place.x_nm + 60), abs(place.y_nm)) > 50 for place in areas.used)


def test_unknown_ground_is_scanned_from_further_out(three_areas):
    wide = [trial for trial in three_areas[-1] if trial.effort > 1]
    assert wide and all(trial.resistance_MOhm >= 10_000 for trial in wide)


def test_a_staircase_is_given_up_after_a_few_lines_and_the_frame_stays():
    sample = stepped("terraces")
    with bench(sample=replace(sample, surface=replace(sample.surface, width_nm=3))) as rig:
        rig.engine(find_area(rig.stm, max_overviews=2, **QUIET))
        assert rig.run.result.outcome == "inconclusive" and "max_blocked" in rig.run.result.doubt
        assert [row["fate"] for row in rig.run.streams["places"]] == 2 * ["rejected"]
        assert rig.run.result.microscope_time_s < 90
        assert rig.instrument.raster == sample.raster


def test_a_close_call_slows_the_later_scans_even_below_the_frames_own_speed(monkeypatch):
    monkeypatch.setattr("bluesky_autostm.stubs.overviews._peak_pA", lambda frame: 50 * frame.setpoint_pA)
    sample = stepped()
    with bench(sample=replace(sample, raster=replace(sample.raster, speed_nm_per_s=100))) as rig:
        rig.stm.gain.put(20)
        speeds = []
        rig.engine.msg_hook = lambda msg: msg.command == "trigger" and speeds.append(rig.instrument.raster)
        rig.engine(find_area(rig.stm, 60, max_overviews=1, **QUIET))
    assert [raster.speed_nm_per_s for raster in speeds[:3]] == pytest.approx([50, 25, 12.5])


def test_without_a_known_gain_it_starts_at_the_frames_speed_and_keeps_the_current_low():
    with bench(sample=stepped()) as rig:
        rig.stm.backend.gain = lambda: np.nan
        speeds = []
        rig.engine.msg_hook = lambda msg: msg.command == "trigger" and speeds.append(rig.instrument.raster)
        rig.engine(find_area(rig.stm, 60, **QUIET))
        assert rig.run.result.outcome == "success" and not rig.instrument.violations
        first, second = (raster.speed_nm_per_s for raster in speeds[:2])
        assert first == max(stepped().raster.speed_nm_per_s, 12.5) and first < second <= 5 * first
        assert rig.run.metadata["expected_time_s"] < 1.5 * rig.run.result.microscope_time_s


def test_a_faint_image_before_any_tuning_is_no_reason_to_survey_the_tip(monkeypatch):
    monkeypatch.setattr(LatticeScore, "plain_value", 1e3)
    sample = stepped()
    with bench(sample=replace(sample, raster=replace(sample.raster, pixels=192, lines=192))) as rig:
        rig.engine(find_area(rig.stm, 60, **QUIET))
        assert (rig.run.trials[-1].role, rig.run.trials[-1].has_signal) == ("reference", True)


def test_a_few_lines_tell_a_tilt_from_a_staircase():
    x_nm = np.arange(300) / 2 + np.zeros((16, 1))
    noise_pm = np.random.default_rng(0).normal(0, 5, x_nm.shape)
    assert may_have_room(45 * x_nm + noise_pm, 150, 10)
    assert not may_have_room(235 * (x_nm // 5) + noise_pm, 150, 10)


def test_a_crash_is_remembered_and_later_overviews_keep_away():
    with bench(sample=stepped()) as rig:
        areas = AreaHistory()
        rig.instrument.inject("crash", at=0.5)
        with pytest.raises(TipCrash):
            rig.engine(find_area(rig.stm, area_history=areas, **QUIET))
        assert rig.scope.withdrawn and [place.fate for place in areas.places] == ["crashed"]
    scan = areas.next_overview(ScanSettings(150, 150, 0, 0, 0, 64, 64, 100), Limits(), 0)
    assert max(abs(scan.center_x_nm), abs(scan.center_y_nm)) >= 150


def test_the_spiral_covers_what_the_limits_allow_and_then_returns_to_what_had_room():
    areas, limits, centers_nm = AreaHistory(), Limits(max_offset_nm=260), []
    overview = ScanSettings(100, 100, 0, 0, 0, 64, 64, 100)
    for number in range(25):
        scan = areas.next_overview(overview, limits, 0)
        centers_nm.append((scan.center_x_nm, scan.center_y_nm))
        where = {"x_nm": scan.center_x_nm, "y_nm": scan.center_y_nm, "size_nm": 100}
        areas.places.append(Place(fate="seen", is_overview=True, blocked=0.5 * (number != 7), **where))
    assert len(set(centers_nm)) == 25
    assert all(np.hypot(*np.subtract(*pair)) == 100 for pair in pairwise(centers_nm))
    again = areas.next_overview(overview, limits, 0)
    assert (again.center_x_nm, again.center_y_nm) == centers_nm[7]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"overview_nm": 12}, ValueError, "overview_nm of 20 or more"),
        ({"overview_nm": 900}, LimitError, "no overview of 900 nm"),
        ({"overview_nm": "wide"}, ValueError, "overview_nm must be a number"),
        ({"max_blocked": 5}, ValueError, "share of the frame"),
        ({"budget_s": 20}, ValueError, "too little for one overview"),
        ({"area_history": []}, TypeError, "not an AreaHistory"),
    ],
)
def test_bad_arguments_are_refused_before_anything_moves(arguments, error, words):
    with bench(sample=stepped(), limits=limits_for(stepped())) as rig:
        before = untouched(rig.instrument)
        with pytest.raises(error, match=words):
            rig.engine(find_area(rig.stm, **arguments))
        assert untouched(rig.instrument) == before


def test_a_preview_leaves_no_trace(capsys):
    with bench(sample=stepped()) as rig:
        areas, before = AreaHistory(), untouched(rig.instrument)
        summarize_plan(find_area(rig.stm, area_history=areas))
        assert "Open Run" in capsys.readouterr().out
        assert untouched(rig.instrument) == before and areas == AreaHistory(offered_at_s=areas.offered_at_s)


@pytest.mark.parametrize(("areas_with_a_ghost", "outcome"), [(1, "success"), (2, "needs_conditioning")])
def test_ghosts_in_the_full_frames_of_two_areas_show_a_double_tip(areas_with_a_ghost, outcome):
    with bench(sample=stepped("dopants"), lab="cold") as rig:
        shared = {"area_history": AreaHistory(), "tip_history": (tip := TipHistory()), **QUIET}
        for area in range(3):
            tip.frame = None  # as a night does
            rig.engine(find_area(rig.stm, 50, max_blocked=0.1, **shared))
            ghost = replace(tip.trials[-1], role="track", stream="primary", findings="double_tip")
            ghost = replace(ghost, ghost_x_nm=1.0, ghost_y_nm=0.5)
            tip.trials += [ghost, ghost] * (
                2 - area <= areas_with_a_ghost
            )  # two frames of one area count once
        assert rig.run.result.outcome == outcome


def test_hops_that_pass_for_noise_in_an_image_are_found_once_the_score_has_fallen():
    with bench(sample=stepped("dopants"), lab="cold") as rig:
        rig.stm.junction.put((300, 400))
        rig.engine(track(rig.stm, frames=1, tip_history=(tip := TipHistory()), **QUIET))
        rig.scope.tip, tip.frame = replace(rig.scope.tip, hop_pm=6, hops_Hz=30), None
        rig.engine(find_area(rig.stm, 50, max_blocked=0.1, tip_history=tip, **QUIET))
        assert [trial.findings for trial in rig.run.trials if trial.role == "reference"] == [""]
        assert "unstable" in rig.run.result.reason
