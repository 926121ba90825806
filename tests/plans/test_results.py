"""The result, the notification, the table and the report agree, and say doubt first."""

import subprocess
import sys
from dataclasses import replace
from itertools import count

import pytest

from bluesky_autostm import Notifier, catalog_writer, track, tune
from bluesky_autostm.catalog import best_settings, runs_table
from bluesky_autostm.views import write_report
from harness.bench import bench, small, untouched
from ophyd_devices.stm import TipCrash
from sim_ioc.physics import Environment

QUIET = {"verbose": False, "decompose": False}


def told(engine, plan, **arguments):
    """Run a plan, and return the one message that it sent, and what it raised."""
    texts, raised = [], None
    notifier = Notifier(texts.append)
    try:
        engine(plan(**arguments, notify=notifier, verbose=False))
    except Exception as error:
        raised = error
    notifier.wait()
    (text,) = texts
    return text, raised


def test_a_track_that_never_recognized_its_area_is_inconclusive_everywhere(catalog, tmp_path):
    sample = small("metal")
    sample = replace(sample, surface=replace(sample.surface, vacancy_share=0.0))
    with bench(sample=sample, environment=Environment(tip_changes_per_hour=0)) as rig:
        rig.stm.junction.put((30, 2000))
        rig.engine.subscribe(catalog_writer(catalog))
        text, _ = told(rig.engine, track, stm=rig.stm, frames=3)
    result, trials = rig.run.result, rig.run.trials
    assert (result.start_score, result.score) == (trials[0].score, trials[-1].score)
    assert "followed" not in result.reason
    assert text.startswith("track: inconclusive\nDoubt: the area was never recognized")
    assert runs_table(catalog).loc[result.uid, "outcome"] == "inconclusive"
    page = write_report(catalog[-1], tmp_path / "report.html").read_text()
    assert 'class="verdict warning"' in page
    assert "never recognized" in page


def test_a_tune_that_ends_worse_than_it_began_goes_back_and_says_so(lab):
    start, calls = lab.setting, count()

    def fades(frame, quality):  # the second trial looks best, and its confirming frame is poor
        return {0: 5.0, 1: 6.0}.get(next(calls), 4.5), 0.05

    text, _ = told(lab.engine, tune, stm=lab.stm, **lab.box, objective=fades, max_trials=2)
    assert (lab.run.result.outcome, lab.setting) == ("inconclusive", start)
    assert "4.50, and the starting one 5.00" in text


def test_short_scans_that_flatter_the_setting_are_doubted(lab):
    def flattering(frame, quality):
        return quality.score * (1 if frame.z_pm.shape == (128, 128) else 1.35), 0.1

    lab.engine(tune(lab.stm, **lab.box, objective=flattering, max_trials=6, **QUIET))
    assert "may have misled the search" in lab.run.result.doubt


def test_a_search_cut_short_says_its_doubt_first(lab):
    text, _ = told(lab.engine, tune, stm=lab.stm, **lab.box, max_trials=3, decompose=False)
    assert text.startswith("tune: in doubt, though it finished\nDoubt: a better setting")


def test_the_old_tips_score_is_not_shown_after_a_change(lab):
    lab.stm.junction.put((300, 150))
    lab.at_trial(2, lambda: setattr(lab.scope, "tip", replace(lab.scope.tip, radius_nm=0.45)))
    lab.engine(track(lab.stm, frames=5, verbose=False))
    result = lab.run.result
    assert result.tip_changes == 1
    assert not result.start_score > 0.8 * lab.run.trials[0].score
    assert result.score == lab.run.trials[-1].score < 0.8 * lab.run.trials[0].score


@pytest.mark.parametrize("document", ["start", "stop"])
def test_a_run_whose_storage_fails_at_either_end_notifies_a_failure(lab, document):
    def full_disk(name, doc):
        raise OSError("No space left on device")

    lab.engine.subscribe(full_disk, document)
    text, raised = told(lab.engine, tune, stm=lab.stm, **lab.box, max_trials=2, decompose=False)
    assert isinstance(raised, OSError)
    assert text.startswith("tune: failed\n")
    assert "No space" in text


def test_a_run_that_cannot_start_notifies(lab):
    lab.instrument.withdraw()
    text, raised = told(lab.engine, tune, stm=lab.stm, **lab.box)
    assert isinstance(raised, TipCrash)
    assert "could not start" in text


def test_a_custom_objective_is_named_scored_and_kept_apart_in_queries(lab, catalog):
    def thousandfold(frame, quality):
        return 1000 * quality.score

    lab.engine.subscribe(catalog_writer(catalog))
    lab.engine(tune(lab.stm, **lab.box, objective=thousandfold, material="SrVO3", max_trials=2, **QUIET))
    result = lab.run.result
    assert result.score == pytest.approx(1000 * lab.run.trials[-1].score)
    assert result.objective == lab.run.metadata["objective"]["name"] == f"{__name__}.thousandfold"
    assert best_settings(catalog, "SrVO3").empty
    assert list(best_settings(catalog, "SrVO3", objective=result.objective).index) == [result.uid]


def test_a_tip_change_is_noticed_with_a_custom_objective(lab):
    lab.at_trial(5, lambda: setattr(lab.scope, "tip", replace(lab.scope.tip, radius_nm=1.2)))
    lab.engine(tune(lab.stm, **lab.box, objective=lambda frame, quality: quality.bragg_pm, **QUIET))
    assert (lab.run.result.outcome, lab.run.result.tip_changes) == ("needs_conditioning", 1)


def test_an_overview_frame_is_refused_at_once_and_a_better_one_named(lab):
    lab.stm.scan.size.put((200, 200))
    before = untouched(lab.instrument)
    with pytest.raises(ValueError, match=r"Shrink the frame to 3\.1 nm"):
        lab.engine(tune(lab.stm, **lab.box))
    assert untouched(lab.instrument) == before


def test_a_coarse_frame_without_a_moire_is_given_up_after_a_few_scans():
    with bench(sample=small("metal")) as rig:
        rig.stm.scan.size.put((40, 40))
        rig.engine(tune(rig.stm, **rig.box, **QUIET))
        assert (rig.run.result.outcome, rig.run.result.trials <= 6) == ("no_lattice", True)
        assert "Shrink the frame" in rig.run.result.doubt


PAUSED_AT_EXIT = """
from bluesky_autostm import track
from harness.bench import bench, pause_after, small

context = bench(sample=small("oxide"))
rig = context.__enter__()
pause_after(rig, "trigger", 1)
rig.engine(track(rig.stm, frames=2, notify=lambda text: print(text, flush=True), verbose=False))
"""


def test_a_script_that_exits_while_paused_notifies_and_does_not_hang():
    script = subprocess.run(
        [sys.executable, "-c", PAUSED_AT_EXIT], capture_output=True, text=True, timeout=120
    )
    assert script.stdout.count("track: interrupted") == 1
