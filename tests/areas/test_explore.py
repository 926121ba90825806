import asyncio
import re
import time
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bluesky.simulators import summarize_plan
from bluesky.utils import RunEngineInterrupted

from bluesky_autostm import StoredRun, catalog_writer, explore, open_catalog
from bluesky_autostm.analysis.spectra import Peak
from bluesky_autostm.catalog import by_night, read_night
from bluesky_autostm.model import Sweep
from bluesky_autostm.model.night import Step
from bluesky_autostm.stubs import lift_tip, lower_tip, prepare_night
from bluesky_autostm.stubs.aiming import Landing
from bluesky_autostm.stubs.census import agreeing_tips, common_peak, density_of
from harness.bench import bench, record_pulses, untouched
from harness.nights import NightRows, without_self_checks
from ophyd_devices.stm import FrameLost, LimitError, ManualChange, TipCrash
from sim_ioc.physics import Tip, make_sample, true_defects

SWEEP = Sweep(bias_mV=(500, -500), points=61, point_time_s=0.1)
NIGHT = {"bias_mV": (400, 600), "setpoint_pA": (100, 400), "sweep": SWEEP, "verbose": False}


def dopants(**options):
    sample = make_sample("dopants")
    raster = replace(sample.raster, width_nm=12, height_nm=12, pixels=96, lines=96, speed_nm_per_s=40)
    return bench(sample=replace(sample, raster=raster), lab="cold", **options)


def at_trigger(rig, actions):
    """Call each action when the RunEngine is about to take the frame or spectrum of that number."""
    numbers = count(1)
    rig.engine.msg_hook = lambda m: m.command == "trigger" and actions.get(next(numbers), lambda: None)()


def steps_of(rig):
    return [Step.from_data(row) for row in rig.run.streams["steps"]]


@pytest.fixture(scope="module")
def troubled():
    """A night with a lost link and a helium fill, until each kind has three good spectra."""
    with dopants() as rig, without_self_checks():
        rows, messages, gaps_nm, starts, triggers = NightRows(), [], [], [], count(1)

        async def fill():
            gaps_nm.append(rig.scope.gap_nm)
            rig.instrument.dwell(300)
            await asyncio.sleep(0)

        def on_sweep(name, doc):
            if doc["data"].get("role") == "defect" and doc["data"]["number"] == 3 and not gaps_nm:
                lift = {"pre_plan": partial(lift_tip, rig.stm), "post_plan": partial(lower_tip, rig.stm)}
                rig.engine.request_suspend(fill, **lift)

        def hook(message):
            if message.command == "trigger" and next(triggers) == 2:
                rig.kill_link()
            if message.command == "sleep":
                rig.restore_link()

        rig.engine.msg_hook = hook
        subscribers = {"event": [rows, on_sweep], "start": [lambda name, doc: starts.append(doc)]}
        rig.engine(explore(rig.stm, **NIGHT, goal=3, notify=messages.append, sample="A"), subscribers)
        yield rig, rows, messages, gaps_nm, starts


def test_a_night_outlasts_a_lost_link_and_a_fill_and_ends_at_its_goal_with_one_message(troubled):
    rig, rows, messages, gaps_nm, _ = troubled
    result = rig.run.result
    assert (result.outcome, result.reason) == ("success", "each kind of defect has 3 good spectra")
    assert [step.outcome for step in rows.steps[:2]] == ["fault", "success"]
    assert "1 step ended in a fault" in result.doubt
    assert len(gaps_nm) == 1 and gaps_nm[0] > 100
    assert len(messages) == 1 and "peak at" in messages[0]
    assert result.safe and rig.setting == (500, 200) and rig.scope.feedback
    assert not rig.instrument.violations and not rig.scope.crashes


def test_each_kind_has_its_true_peak_and_density(troubled):
    rig, rows, *_ = troubled
    kinds = sorted((kind for kind in rows.kinds.values() if kind.is_established), key=lambda k: k.peak_mV)
    truth = true_defects(rig.scope)
    assert len(kinds) == 3
    for kind, peak_mV in zip(kinds, np.unique(truth.peak_meV), strict=True):
        assert kind.peak_mV == pytest.approx(peak_mV, abs=3 * kind.peak_error_mV)
        density = truth.per_nm2[truth.kind[truth.peak_meV == peak_mV][0]]
        assert kind.density_per_nm2 == pytest.approx(density, abs=3 * kind.density_error_per_nm2)


def test_a_sound_tip_is_tuned_once_and_every_step_is_a_run_of_the_night(troubled):
    rig, rows, *_, starts = troubled
    assert [step.plan for step in rows.steps].count("tune") == 1 and rows.steps[-1].area > 1
    assert [start["uid"] for start in starts[1:]] == [step.uid for step in rows.steps]
    assert {(start["night"], start["sample"]) for start in starts[1:]} == {(rig.run.result.uid, "A")}


@pytest.mark.parametrize(("fault", "error"), [("crash", TipCrash), ("manual_change", ManualChange)])
def test_what_needs_a_person_ends_the_night_at_once(fault, error):
    with dopants() as rig:
        messages = []
        at_trigger(rig, {2: partial(rig.instrument.inject, fault, at=0.5)})
        with pytest.raises(error):
            rig.engine(explore(rig.stm, **NIGHT, duration_s=3600, notify=messages.append))
        assert (rig.run.result.outcome, len(messages)) == (fault, 1)
        assert [step.outcome for step in steps_of(rig)] == [fault]
        if fault == "crash":
            assert rig.scope.withdrawn and rig.run.streams["places"][-1]["fate"] == "crashed"
        else:
            assert rig.setting[0] == pytest.approx(650) and "by hand" in rig.run.result.left_as


def test_a_fault_that_keeps_coming_back_ends_the_night():
    with dopants() as rig:
        rig.engine.msg_hook = lambda m: m.command == "trigger" and rig.instrument.inject("nan_frame")
        with pytest.raises(FrameLost):
            rig.engine(explore(rig.stm, **NIGHT, duration_s=3600))
        assert [step.outcome for step in steps_of(rig)] == 3 * ["fault"]
        assert rig.run.result.safe and rig.setting == (500, 200)


def test_without_consent_a_bad_tip_ends_the_night_unpulsed():
    with dopants(tip=Tip(hop_pm=40, hops_Hz=20)) as rig, without_self_checks():
        pulses = record_pulses(rig)
        rig.engine(explore(rig.stm, **NIGHT, duration_s=7200))
        assert (rig.run.result.outcome, pulses) == ("needs_conditioning", [])
        assert rig.run.result.microscope_time_s < 1800


def test_a_killed_night_resumes_with_its_places_kinds_and_time(tmp_path):
    catalog = open_catalog(tmp_path)
    writer, is_dead, unread = catalog_writer(catalog), [], set()

    def until_killed(name, doc):
        """Like `kill -9` among the first spectra: nothing later is stored. To save time, no short scan is."""
        if name == "descriptor" and doc["name"].startswith(("scan", "tracking", "sigh", "surr")):
            unread.add(doc["uid"])
        if not (is_dead or doc.get("descriptor", doc.get("uid")) in unread):
            writer(name, doc)
            if name == "event" and doc["data"].get("role") == "clean" and doc["data"]["number"] > 1:
                is_dead.append(True)
                raise SystemError("killed")

    with dopants() as rig, without_self_checks():
        with pytest.raises(SystemError):
            rig.engine(explore(rig.stm, **NIGHT, duration_s=900, tip="W-1"), until_killed)
        first, rows, starts = rig.run.metadata["uid"], NightRows(), []
        while len(StoredRun(catalog[-1]).rows("verdicts")) < 5:  # storing goes on in the background
            time.sleep(0.5)
        before = read_night(catalog[first])
        assert before.result is None and "did not finish" in before.doubts[0]
        subscribers = {"event": [rows], "start": [lambda name, doc: starts.append(doc)]}
        with pytest.raises(ValueError, match="keeps its sweep"):
            rig.engine(explore(rig.stm, sweep=replace(SWEEP, points=41), resume=first, catalog=catalog))
        rig.engine(explore(rig.stm, resume=first, catalog=catalog, verbose=False), subscribers)
    assert "leave out" not in rows.result["doubt"]  # the densities count the frame of the killed step too
    killed, last = rows.steps[2], rows.steps[-1]
    assert [step.uid for step in rows.steps[:3]] == list(catalog.search(by_night(first)))
    assert (killed.plan, killed.outcome) == ("measure_spectra", "interrupted") and killed.good_spectra >= 5
    assert last.area >= 2 and 600 < last.microscope_time_s <= 900
    assert sum(kind.good_spectra for kind in rows.kinds.values()) > killed.good_spectra
    assert sum(kind.is_established for kind in rows.kinds.values()) in (1, 2, 3)
    used = [(row["x_nm"], row["y_nm"]) for row in rig.run.streams["places"] if row["fate"] == "used"]
    assert len(set(used)) == last.area and used[0] == (before.places[-1].x_nm, before.places[-1].y_nm)
    assert {(start["night"], start["tip"]) for start in starts} == {(first, "W-1")}
    catalog.context.close()


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"duration_s": None}, ValueError, "Pass duration_s"),
        ({"duration_s": 12}, ValueError, "too little for one area"),
        ({"sweep": None}, ValueError, "Give Sweep"),
        ({"sweep": {"bias_mV": (-5000, 5000)}}, LimitError, "over the limit"),
        ({"bias_mV": None}, ValueError, "Give the ranges"),
        ({"bias_mV": (50, 60), "setpoint_pA": (420, 480)}, ValueError, "could saturate"),
        ({"goal": 0.5}, ValueError, "goal must be a whole number"),
        ({"map_pixels": (1, 1)}, ValueError, "whole numbers from 4"),
        ({"map_pixels": 16, "goal": 3}, ValueError, "maps do not take"),
        ({"overview_nm": 900}, LimitError, "no overview of 900 nm"),
        ({"conditioning": {"max_mV": 9000}}, LimitError, "pulse of 9000 mV"),
        ({"resume": "0123abcd"}, ValueError, "Pass catalog="),
    ],
)
def test_bad_arguments_are_refused_before_anything_moves(arguments, error, words):
    with dopants() as rig:
        before = untouched(rig.instrument)
        with pytest.raises(error, match=words):
            rig.engine(explore(rig.stm, **{**NIGHT, "duration_s": 3600, **arguments}))
        assert untouched(rig.instrument) == before and not rig.run.metadata


def test_a_night_goes_on_after_a_pause_has_repeated_a_frame_and_a_spectrum():
    with dopants() as rig, without_self_checks():
        streams, to_repeat = [], {("primary", 2), ("spectra_61", 1)}

        def pause_at_save(message):
            if message.command == "create":
                streams.append(message.kwargs["name"])
            elif message.command == "save" and (streams[-1], streams.count(streams[-1])) in to_repeat:
                rig.engine.loop.create_task(rig.engine._request_pause_coro(False))

        rig.engine.msg_hook = pause_at_save
        with pytest.raises(RunEngineInterrupted):
            rig.engine(explore(rig.stm, **NIGHT, duration_s=560))
        with pytest.raises(RunEngineInterrupted):
            rig.engine.resume()
        rig.engine.resume()
    assert rig.run.result.outcome == "success"
    assert steps_of(rig)[2].images_s > 0


def test_a_night_whose_only_good_spectra_check_the_tip_is_inconclusive(monkeypatch):
    def landing_of(spectra, target, spectrum):
        return Landing(miss="It missed." * (target.role == "defect"))

    monkeypatch.setattr("bluesky_autostm.stubs.spectra.landing_of", landing_of)
    with dopants() as rig, without_self_checks():
        rig.engine(explore(rig.stm, **NIGHT, duration_s=560))
    assert any(step.good_spectra for step in steps_of(rig))
    assert rig.run.result.outcome == "inconclusive"
    assert "except those that check the tip" in rig.run.result.doubt


def test_a_night_runs_on_a_nanonis():
    with dopants(kind="nanonis") as rig, without_self_checks():
        rig.engine(explore(rig.stm, **NIGHT, duration_s=520))
        assert [(step.plan, step.outcome) for step in steps_of(rig)[:3]] == [
            (plan, "success") for plan in ("find_area", "tune", "measure_spectra")
        ]
        assert not rig.instrument.violations


def test_the_manuals_own_night_runs():
    page = (Path(__file__).parents[2] / "docs/how-to/night.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names := {})
    with dopants() as rig, without_self_checks():
        rig.engine(names["my_night"](rig.stm, SWEEP, 600))
        plans = [step.plan for step in steps_of(rig)]
    assert plans[:4] == ["find_area", "tune", "bias_series", "measure_spectra"]
    assert rig.run.result.outcome == "success"


def test_a_preview_ends_at_the_first_image_and_moves_nothing(capsys):
    with dopants() as rig:
        before, messages = untouched(rig.instrument), []
        summarize_plan(explore(rig.stm, **NIGHT, duration_s=3600, notify=messages.append))
        assert capsys.readouterr().out.count("Open Run") == 2
        assert untouched(rig.instrument) == before and not messages


def test_the_error_of_a_density_covers_defects_that_cluster():
    areas_nm2 = np.full(100, 50.0)
    assert density_of(np.full(100, 4), areas_nm2) == pytest.approx((0.08, 20 / 5000))
    assert density_of(np.tile([0, 8], 50), areas_nm2)[1] == pytest.approx(40 / 5000, rel=0.01)


def peak_at(bias_mV):
    return Peak(bias_mV=bias_mV, error_mV=3.0, width_mV=90, height_nS=1, significance=30)


@pytest.mark.parametrize(
    ("biases_mV", "spectra", "agreeing"),
    [
        ([149, -300, 151], [8, 10, 8], [0, 2]),
        ([-274, -354, -281], [9, 21, 1], [0, 2]),
        ([-343, 389], [4, 2], []),
        ([-246, -336], [13, 10], []),
        ([150, -300], [1, 20], [1]),
        ([150], [1], [0]),
        ([], [], []),
    ],
)
def test_one_tips_own_state_does_not_become_a_kinds_peak(biases_mV, spectra, agreeing):
    peaks = dict(enumerate(map(peak_at, biases_mV)))
    assert agreeing_tips(peaks, dict(enumerate(spectra))) == agreeing


def test_more_tips_do_not_shrink_the_error_of_a_peak():
    bias_mV, error_mV = common_peak([peak_at(149), peak_at(151)])
    assert bias_mV == pytest.approx(150) and 3 <= error_mV < 4


def test_a_night_spends_no_time_on_an_absent_lattice_and_counts_no_overview_that_it_has_taken():
    def plan(stm):
        nights.append((yield from prepare_night(stm, SWEEP, duration_s=3600)))

    def step(plan, area, outcome="success"):
        times = {"began_s": 0, "microscope_time_s": 1, "pulses": 0, "tip_changes": 0}
        return SimpleNamespace(plan=plan, area=area, outcome=outcome, number=1, **times)

    with dopants() as rig:
        nights = []
        rig.engine(plan(rig.stm))
    (night,), with_overview_s = nights, nights[0].least_area_s
    for area in range(2, 6):
        night.steps[:] = [step("tune", 1, "no_lattice"), step("find_area", area)]
        assert night.needs_tuning == (area == 5)
    night.areas.offers.append("a square")
    assert night.least_area_s < with_overview_s - 60
