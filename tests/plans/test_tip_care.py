from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from bluesky import plans as bp

from bluesky_autostm import TipHistory, condition_tip, track, tune
from harness.bench import MATERIALS, bench, record_pulses, small
from harness.real_scans import arrays
from ophyd_devices.stm import Limits, STMError
from sim_ioc.physics import Environment, make_sample, sample_from_image

QUIET = {"verbose": False, "decompose": False}
NEAR = {"bias_mV": (200, 400), "setpoint_pA": (100, 300)}  # a short search, where the oxide shows well
STEADY = Environment(tip_changes_per_hour=0)


def blunten(rig):
    rig.scope.tip = replace(rig.scope.tip, radius_nm=1.2)


def test_a_blunt_tip_is_pulsed_gently_first_and_far_away_until_it_is_good():
    with bench("epics", small("oxide"), tip="blunt", environment=STEADY) as rig:
        rig.stm.junction.put((300, 150))
        pulses, scan = record_pulses(rig), rig.stm.scan.settings()
        rig.engine(condition_tip(rig.stm, **NEAR, material="SrVO3", verbose=False))
        sizes_mV = [abs(pulse.bias_mV) for pulse in pulses]
        assert (rig.run.result.outcome, rig.scope.tip.radius_nm < 0.3) == ("success", True)
        assert sizes_mV == sorted(sizes_mV)
        assert sizes_mV[0] == pytest.approx(2500)
        assert min(pulse.distance_nm for pulse in pulses) > 100
        assert rig.stm.scan.settings() == scan
        assert rig.setting == pytest.approx((300, 150))
        assert not rig.instrument.violations


@pytest.mark.parametrize("sample", ["graphene", "oxide"])
def test_a_good_tip_parked_far_away_is_not_pulsed(sample):
    with bench(sample=small(sample), environment=STEADY) as rig:
        rig.stm.junction.put((1000, 10))
        pulses = record_pulses(rig)
        rig.engine(condition_tip(rig.stm, material=MATERIALS[sample], verbose=False))
        assert rig.run.trials[0].score < 1.5
        assert (rig.run.result.outcome, pulses) == ("success", [])


@pytest.mark.parametrize(
    ("bound", "words"), [({"max_pulses": 3}, "3 pulses"), ({"max_time_s": 400}, "no time")]
)
def test_conditioning_is_bounded(bound, words):
    too_weak = {"first_mV": 500, "max_mV": 800}
    with bench(sample=small("oxide"), tip="blunt", environment=STEADY) as rig:
        rig.stm.junction.put((300, 150))
        pulses = record_pulses(rig)
        rig.engine(condition_tip(rig.stm, too_weak | bound, **NEAR, material="SrVO3", verbose=False))
        assert words in rig.run.result.reason
        assert 1 <= len(pulses) <= 4
        assert max(abs(pulse.bias_mV) for pulse in pulses) <= 800


@pytest.mark.parametrize("conditioning", [False, True])
def test_a_tip_that_turns_blunt_unseen_is_caught_and_pulsed_only_by_consent(conditioning):
    with bench(sample=small("oxide"), environment=STEADY) as rig:
        start, pulses = rig.setting, record_pulses(rig)
        rig.at_trial(5, lambda: blunten(rig))
        rig.engine(tune(rig.stm, **rig.box, conditioning=conditioning, **QUIET))
        result = rig.run.result
        assert result.tip_changes >= 1
        assert bool(pulses) == conditioning
        if conditioning:
            assert (result.outcome, result.score > 3) == ("success", True)
        else:
            assert (result.outcome, rig.setting) == ("needs_conditioning", start)
            assert "conditioning=True" in result.reason


@pytest.mark.parametrize("max_trials", [1, 2, 3])
def test_a_search_that_was_cut_short_does_not_blame_the_tip(max_trials):
    with bench(environment=STEADY) as rig:
        rig.engine(
            tune(rig.stm, **rig.box, conditioning=True, material="graphene", max_trials=max_trials, **QUIET)
        )
        assert rig.run.result.pulses == 0


def test_a_frame_too_coarse_for_atoms_does_not_blame_the_tip():
    with bench(sample=small("graphene"), environment=STEADY) as rig:
        rig.stm.scan.size.put((50, 50))
        rig.stm.scan.speed.put(200)
        with pytest.raises(ValueError, match="Shrink the frame"):
            rig.engine(condition_tip(rig.stm))
        rig.engine(track(rig.stm, frames=3, conditioning=True, verbose=False))
        assert (rig.run.result.outcome, rig.run.result.pulses) == ("inconclusive", 0)
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, **QUIET))
        assert rig.run.result.pulses == 0


@pytest.mark.parametrize(
    "flaw", [{"second_weight": 0.8, "second_offset_nm": (1.5, 1.0)}, {"hop_pm": 60, "hops_Hz": 20}]
)
def test_a_double_or_unstable_tip_is_mended(flaw):
    with bench(sample="gapped", environment=STEADY) as rig:
        rig.scope.tip = replace(rig.scope.tip, **flaw)
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, material="Bi2Se3", **QUIET))
        assert rig.run.result.outcome == "success"
        assert rig.run.result.pulses > 0
        assert rig.run.result.score > 3


def test_on_a_sample_without_a_lattice_the_run_says_what_would_let_it_judge():
    with bench(sample=small("terraces"), environment=STEADY) as rig:
        rig.engine(condition_tip(rig.stm, verbose=False))
        assert (rig.run.result.outcome, rig.run.result.pulses) == ("no_lattice", 0)
        assert "material=" in rig.run.result.doubt
        assert "condition" not in rig.run.result.reason + rig.run.result.doubt


def test_neither_a_custom_objective_nor_tracking_blames_the_tip_for_a_missing_lattice():
    with bench(sample=small("terraces"), environment=STEADY) as rig:
        rig.engine(track(rig.stm, frames=3, conditioning=True, verbose=False))
        assert [trial.role for trial in rig.run.trials] == 3 * ["track"]
        assert rig.run.result.tip_changes == 0
        options = {"objective": lambda frame, _: 1 / frame.bias_mV, "max_trials": 8, **QUIET}
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, **options))
        assert (rig.run.result.outcome, rig.run.result.pulses) == ("success", 0)


@pytest.mark.parametrize(
    ("sample", "limits"), [("metal", Limits()), ("graphene", Limits(min_resistance_MOhm=2000))]
)
def test_limits_that_keep_the_tip_from_the_named_atoms_do_not_condemn_it(sample, limits):
    with bench(sample=small(sample), limits=limits, environment=STEADY) as rig:
        rig.engine(condition_tip(rig.stm, material=MATERIALS[sample], verbose=False))
        assert rig.run.result.pulses == 0
        assert rig.run.result.outcome != "needs_conditioning"


@pytest.mark.parametrize("scan_id", ["moire-sxm-1", "mnpc-pb111-sxm"])
def test_a_moire_or_molecular_lattice_is_tuned_on_and_not_pulsed_for(scans, scan_id):
    with bench(sample=sample_from_image(*arrays(scan_id)[:2]), environment=STEADY) as rig:
        rig.engine(tune(rig.stm, **rig.box, conditioning=True, **QUIET))
        assert (rig.run.result.outcome, rig.run.result.pulses) == ("success", 0)


def test_short_scans_move_off_dirt_in_the_middle_of_the_frame():
    with bench(sample=make_sample("graphene"), lab="dirt") as rig:
        rig.engine(tune(rig.stm, **rig.box, material="graphene", **QUIET))
        assert (rig.run.result.outcome, rig.run.result.tip_changes) == ("success", 0)
        assert rig.scope.bias_mV / rig.scope.setpoint_pA < 0.02


def test_a_chain_stops_after_a_bad_tip_unless_it_conditions_and_shares_one_bound_on_pulses(lab):
    def chain(next_plan):
        result = yield from tune(lab.stm, **lab.box, tip_history=history, **QUIET)
        assert result.outcome == "needs_conditioning"
        yield from next_plan

    history = TipHistory()
    lab.engine(tune(lab.stm, **lab.box, tip_history=history, max_trials=5, **QUIET))
    blunten(lab)
    with pytest.raises(STMError, match="earlier plan found"):
        lab.engine(chain(bp.count([lab.stm])))
    lab.engine(bp.count([lab.stm]))  # a new call is the operator's own decision
    pulses, mend = record_pulses(lab), partial(condition_tip, lab.stm, {"max_pulses": 1, "first_mV": 500})
    lab.engine(chain(mend(tip_history=history, verbose=False)))
    assert (lab.run.result.outcome, len(pulses)) == ("needs_conditioning", 1)
    lab.engine(mend(tip_history=history, verbose=False))
    assert (lab.run.result.outcome, len(pulses)) == ("needs_conditioning", 1)


def test_a_check_that_had_no_time_to_finish_does_not_call_the_tip_good(lab):
    lab.stm.junction.put((300, 150))
    lab.engine(condition_tip(lab.stm, {"max_time_s": 100}, bias_mV=np.array([200, 400]), verbose=False))
    assert lab.run.result.outcome == "inconclusive"
    assert "not finished" in lab.run.result.doubt


def test_good_score_is_in_the_units_of_the_objective(lab):
    def tenfold(frame, quality):
        return 10 * quality.score, 10 * quality.score_sd

    bounds = {"good_score": 20, "max_time_s": 200}
    lab.engine(tune(lab.stm, **lab.box, objective=tenfold, conditioning=bounds, **QUIET))
    assert (lab.run.result.outcome, lab.run.result.pulses) == ("success", 0)


@pytest.mark.parametrize(("center_nm", "axes"), [((200, 0), None), ((0, 0), {"speed": (40, 80)})])
def test_scores_from_another_area_or_with_other_axes_show_no_change_of_the_tip(lab, center_nm, axes):
    history = TipHistory()
    lab.engine(tune(lab.stm, **lab.box, tip_history=history, max_trials=5, **QUIET))
    blunten(lab)
    lab.stm.scan.center.put(center_nm)
    lab.engine(tune(lab.stm, **lab.box, axes=axes, tip_history=history, max_trials=2, **QUIET))
    assert lab.run.result.tip_changes == 0
    assert axes or lab.run.result.outcome != "needs_conditioning"  # in the same area, the lattice is missed
