import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from bluesky import RunEngine
from bluesky import plans as bp

from bluesky_autostm import StoredRun, catalog_writer, open_catalog, tune
from harness.bench import small
from harness.in_memory import MemoryRun
from ophyd_devices.stm import EpicsSTM, Limits, LinkLost, TipCrash
from sim_ioc import simulated_ioc

QUIET = {"verbose": False, "decompose": False}

KILLED_AT_TRIAL_4 = """
import os, signal, sys
from bluesky import RunEngine
from bluesky_autostm import catalog_writer, open_catalog, tune
from ophyd_devices.stm import EpicsSTM

RE = RunEngine()
RE.subscribe(catalog_writer(open_catalog(sys.argv[2])))
RE.subscribe(lambda _, doc: doc["data"].get("number") == 4 and os.kill(os.getpid(), signal.SIGKILL), "event")
policy = {"name": "ei_ucb", "switch": 5, "ucb_trials": 2}
RE(tune(EpicsSTM(sys.argv[1], name="stm"), (300, 1000), (10, 200), policy=policy, sample="A"))
"""


def test_a_killed_run_resumes_from_its_uid_alone(tmp_path):
    with simulated_ioc(small("oxide"), limits=Limits()) as ioc:
        killed = subprocess.run([sys.executable, "-c", KILLED_AT_TRIAL_4, ioc.prefix, tmp_path], check=False)
        assert killed.returncode == -signal.SIGKILL
        catalog, engine, stm = open_catalog(tmp_path), RunEngine(), EpicsSTM(ioc.prefix, name="stm")
        first = StoredRun(catalog[-1])
        assert (len(first.trials), first.result) == (4, None)
        engine.subscribe(catalog_writer(catalog))
        engine(tune(stm, resume=first.start["uid"], catalog=catalog, **QUIET))
        stm.destroy()
    second = StoredRun(catalog[-1])
    assert [trial.role for trial in second.trials] == ["reference", "trial", "trial", "confirm"]
    assert (second.start["sample"], second.result.outcome) == ("A", "success")
    assert not ioc.instrument.violations


def test_a_resumed_run_keeps_out_of_the_region_where_the_tip_crashed(lab):
    earlier = MemoryRun()
    token = lab.engine.subscribe(earlier)
    tip = lab.scope.tip
    lab.at_trial(2, lambda: lab.instrument.inject("crash", at=0.5))
    with pytest.raises(TipCrash):
        lab.engine(tune(lab.stm, **lab.box, **QUIET))
    crash = lab.run.trials[-1]
    lab.engine.unsubscribe(token)
    with pytest.raises(TipCrash, match="withdrawn"):
        lab.engine(tune(lab.stm, resume=earlier, **QUIET))

    lab.scope.tip, lab.scope.bias_mV, lab.scope.setpoint_pA = tip, 1000, 10
    lab.instrument.set_feedback(True)
    lab.stm.scan.center.put((200, 0))
    lab.engine(tune(lab.stm, resume=earlier, max_trials=4, **QUIET))
    assert len(lab.run.trials) > 2
    assert all(t.bias_mV / t.setpoint_pA > crash.bias_mV / crash.setpoint_pA for t in lab.run.trials)


def test_a_tip_that_changed_while_nothing_ran_makes_the_old_scores_void(lab):
    earlier = MemoryRun()
    lab.engine(tune(lab.stm, **lab.box, max_trials=3, **QUIET), earlier)
    lab.scope.tip = replace(lab.scope.tip, radius_nm=1.2)
    lab.engine(tune(lab.stm, resume=earlier, **QUIET))
    assert (lab.run.result.outcome, lab.run.result.tip_changes) == ("needs_conditioning", 1)


def test_only_a_run_of_the_same_plan_can_be_resumed(lab):
    earlier = MemoryRun()
    (uid,) = lab.engine(bp.count([lab.stm]), earlier)
    catalog = {uid: earlier}
    with pytest.raises(ValueError, match="made by count"):
        lab.engine(tune(lab.stm, resume=uid, catalog=catalog))
    with pytest.raises(ValueError, match="no run"):
        lab.engine(tune(lab.stm, resume="0123abcd", catalog=catalog))


def test_a_short_scan_left_behind_is_not_taken_for_the_full_frame(lab):
    earlier = MemoryRun()
    full = lab.stm.scan.settings()
    lab.at_trial(1, lab.kill_link)
    with pytest.raises(LinkLost):
        lab.engine(tune(lab.stm, **lab.box, **QUIET), earlier)
    lab.restore_link()
    assert lab.stm.scan.settings() != full
    lab.engine(tune(lab.stm, resume=earlier, max_trials=2, **QUIET))
    assert lab.run.streams["primary"][-1]["stm_scan_lines"] == full.lines
    assert lab.stm.scan.settings() == full


def test_a_resumed_run_keeps_what_is_searched_and_its_least_resistance(lab):
    earlier = MemoryRun()
    first = tune(lab.stm, **lab.box, max_trials=1, min_resistance_MOhm=20_000, **QUIET)
    lab.engine(first, earlier)
    for change in ({"objective": "bragg_pm"}, {"axes": {"gain": (40, 100)}}):
        with pytest.raises(ValueError, match="start a new run"):
            lab.engine(tune(lab.stm, resume=earlier, **change))
    lab.engine(tune(lab.stm, resume=earlier, max_trials=4, **QUIET))
    assert min(trial.resistance_MOhm for trial in lab.run.trials) >= 19_999
