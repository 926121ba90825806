"""Whatever ends a run, the microscope is safe and the user is told."""

import threading
from itertools import count

import pytest
from bluesky import RunEngine, RunEngineInterrupted

from bluesky_autostm import StoredRun, catalog_writer, track, tune
from harness.bench import pause_after
from harness.campaign import SWEEP_PLANS, one_run
from harness.rigs import KINDS
from ophyd_devices.stm import FrameLost, LinkLost, ManualChange, TipCrash

QUIET = {"verbose": False, "decompose": False, "max_trials": 5}


class Inbox:
    def __init__(self):
        self._arrived, self._text = threading.Event(), ""

    def __call__(self, text):
        self._text = text
        self._arrived.set()

    @property
    def text(self):
        assert self._arrived.wait(30)
        return self._text


@pytest.mark.parametrize("how", ["abort", "stop", "halt"])
def test_an_interrupted_run_goes_back_to_its_start(wired, how):
    start, inbox = wired.setting, Inbox()
    pause_after(wired, "trigger", 3)
    with pytest.raises(RunEngineInterrupted):
        wired.engine(tune(wired.stm, **wired.box, notify=inbox, **QUIET))
    getattr(wired.engine, how)()
    assert wired.setting == pytest.approx(start)
    assert not wired.instrument.status().scanning
    assert "interrupted" in inbox.text
    assert how == "halt" or wired.run.result.outcome == "interrupted"


def tune_with_a_pause(lab, command, nth):
    pause_after(lab, command, nth)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, **QUIET | {"max_trials": 2}))
    lab.engine.resume()


@pytest.mark.parametrize(
    ("command", "nth"), [("set", 3), ("trigger", 2), ("create", 1), ("read", 5), ("save", 1), ("wait_for", 3)]
)
def test_a_pause_anywhere_loses_no_trial_and_leaves_each_its_own_frame(lab, command, nth):
    tune_with_a_pause(lab, command, nth)
    run = lab.run
    assert {trial.number for trial in run.trials} == set(range(1, run.result.trials + 1))
    for trial in run.trials:
        assert run.streams[trial.stream][trial.index]["stm_bias"] == pytest.approx(trial.bias_mV)


def test_a_trial_that_a_pause_emits_again_is_read_back_once(lab, catalog):
    lab.engine.subscribe(catalog_writer(catalog))
    tune_with_a_pause(lab, "save", 2)
    run = StoredRun(catalog[-1])
    assert [trial.number for trial in run.trials] == list(range(1, run.result.trials + 1))
    for trial in run.trials:
        assert run.frame(trial.stream, trial.index).bias_mV == pytest.approx(trial.bias_mV)


def test_a_pause_is_rewound_even_if_an_aborted_suspension_left_that_switched_off(lab):
    lab.engine.rewindable = False
    tune_with_a_pause(lab, "set", 2)
    assert lab.engine.rewindable
    for trial in lab.run.trials:
        assert lab.run.streams[trial.stream][trial.index]["stm_bias"] == pytest.approx(trial.bias_mV)


def test_a_halt_leaves_later_plans_able_to_rewind(lab):
    pause_after(lab, "save", 1)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, **QUIET))
    lab.engine.halt()
    assert lab.engine.rewindable


def test_a_pause_does_not_wait_for_a_computation(lab):
    release = threading.Event()

    def slow(frame, quality):
        lab.engine.request_pause()
        assert release.wait(60)
        return quality.score

    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, objective=slow, **QUIET))
    lab.engine.abort()
    assert lab.run.result.outcome == "interrupted"
    release.set()


def test_a_crash_ends_the_run_with_the_tip_withdrawn(wired):
    inbox = Inbox()
    wired.at_trial(2, lambda: wired.instrument.inject("crash", at=0.5))
    with pytest.raises(TipCrash):
        wired.engine(tune(wired.stm, **wired.box, notify=inbox, **QUIET))
    assert wired.scope.withdrawn
    assert (wired.run.result.outcome, wired.run.trials[-1].hazard) == ("crash", "crash")
    assert "crashed" in inbox.text


def test_a_change_by_hand_discards_the_frame_and_is_left_alone(wired):
    by_hand = []

    def meddle():
        wired.instrument.inject("manual_change")
        by_hand.append(wired.setting)

    wired.at_trial(2, meddle)
    with pytest.raises(ManualChange):
        wired.engine(tune(wired.stm, **wired.box, **QUIET))
    assert wired.setting == by_hand[0]
    assert (wired.run.result.outcome, len(wired.run.trials)) == ("manual_change", 2)


def test_after_a_lost_link_the_user_is_told_what_is_unconfirmed(wired):
    inbox = Inbox()
    wired.at_trial(2, wired.kill_link)
    with pytest.raises(LinkLost):
        wired.engine(tune(wired.stm, **wired.box, notify=inbox, **QUIET))
    assert not wired.run.result.safe
    assert "CHECK THE MICROSCOPE" in inbox.text
    assert "could not confirm" in inbox.text


@pytest.mark.parametrize("fault", ["frozen_scan", "partial_frame", "stale_frame", "nan_frame"])
def test_a_lost_frame_is_missing_data(wired, fault):
    wired.at_trial(1, lambda: wired.instrument.inject(fault))
    wired.engine(tune(wired.stm, **wired.box, **QUIET))
    assert wired.run.trials[1].index == -1
    assert wired.run.result.outcome == "success"


def test_three_lost_frames_in_a_row_end_the_run(lab):
    start = lab.setting
    for number in (1, 2, 3):
        lab.at_trial(number, lambda: lab.instrument.inject("nan_frame"))
    with pytest.raises(FrameLost, match="3 trials in a row"):
        lab.engine(tune(lab.stm, **lab.box, **QUIET))
    assert lab.setting == start


def test_failing_storage_ends_the_run_safely_and_the_notifier_still_hears(lab):
    start, inbox, full = lab.setting, Inbox(), []

    def disk(name, doc):
        if full:
            raise OSError("No space left on device")

    lab.engine.subscribe(disk)
    lab.at_trial(2, lambda: full.append(True))
    with pytest.raises(OSError, match="No space"):
        lab.engine(tune(lab.stm, **lab.box, notify=inbox, **QUIET))
    assert lab.setting == start
    assert "No space" in inbox.text


def test_failing_analysis_and_notifier_do_not_end_the_run(lab, monkeypatch):
    calls = count()

    def fails_once(frame, quality):
        return quality.score / (next(calls) != 1)

    monkeypatch.setattr("bluesky_autostm.plans._wrapper.decompose_frame", lambda frame: 1 / 0)
    lab.engine(tune(lab.stm, **lab.box, objective=fails_once, notify=lambda text: 1 / 0, max_trials=5))
    assert lab.run.result.outcome == "success"
    assert "could not be scored" in lab.run.trials[1].diagnosis
    assert "No atoms are stored" in lab.run.notices[-1].message


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_campaign_of_random_faults_breaks_no_promise(kind, catalog):
    engine = RunEngine(context_managers=[])
    first = 8 * KINDS.index(kind)
    verdicts = [one_run(kind, seed, engine, None if seed else catalog) for seed in range(first, first + 5)]
    assert [verdict for verdict in verdicts if verdict.failures] == []
    assert sum(len(verdict.struck) for verdict in verdicts) >= 3


def test_a_stale_sweep_is_noticed_though_a_lockin_was_switched_on_since():
    verdict = one_run("nanonis", 41055, RunEngine(context_managers=[]), plans=tuple(SWEEP_PLANS))
    assert "stale_frame" in verdict.struck and not verdict.failures


def test_an_abort_while_the_run_ends_keeps_the_next_plan_from_starting(lab):
    def both():
        yield from tune(lab.stm, **lab.box, **QUIET)
        yield from track(lab.stm, frames=2)

    pause_after(lab, "unstage", 1)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(both())
    lab.engine.abort()
    assert lab.run.metadata["plan_name"] == "tune"
    assert lab.run.stop_document["exit_status"] == "abort"


def test_a_halt_restores_a_tuned_gain(lab):
    gain = lab.scope.gain
    pause_after(lab, "trigger", 4)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, axes={"gain": (100, 200)}, **QUIET))
    lab.engine.halt()
    assert lab.scope.gain == gain


def test_an_instrument_found_outside_the_limits_is_left_at_the_nearest_allowed_setting(lab):
    lab.scope.bias_mV = 2500
    pause_after(lab, "trigger", 4)
    with pytest.raises(RunEngineInterrupted):
        lab.engine(tune(lab.stm, **lab.box, **QUIET))
    lab.engine.abort()
    assert lab.setting == pytest.approx((1000, 10))


def test_a_lost_confirming_frame_is_not_repeated_beyond_the_budget(lab):
    lab.at_trial(2, lambda: lab.instrument.inject("nan_frame"))
    lab.engine(tune(lab.stm, **lab.box, budget_s=60, **QUIET | {"max_trials": 2}))
    assert (lab.run.trials[-1].role, lab.run.trials[-1].index) == ("confirm", -1)
    assert lab.scope.time_s <= 60
