import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from bluesky_autostm.optimization import Tuner

from .helpers import BOX, best, corner, drive, hill, resistance

POLICIES = ["auto", "ei_ucb"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bias_mV": (510, 10)}, "reversed"),
        ({"bias_mV": (10, math.nan)}, "not finite"),
        ({"bias_mV": 100}, "two numbers"),
        ({"bias_mV": (0.01, 0.51)}, "volts"),
        ({"bias_mV": (0, 500)}, "ends at 0"),
        ({"bias_mV": (-500, 500)}, "both_polarities"),
        ({"setpoint_pA": (5e-11, 2e-9)}, "like amperes"),
        ({"setpoint_pA": (0.05, 2)}, "nanoamperes"),
        ({"setpoint_pA": (-2000, -50)}, "magnitude"),
        ({"allowed": lambda bias, setpoint: bias > 1000}, "allow no setting"),
        ({"axes": {"score": (0, 1)}}, "Rename"),
        ({"axes": {"gain": (9, 1)}}, "reversed"),
        ({"start": {"bias": 100}}, "not among"),
        ({"start": {"bias_mV": math.nan}}, "no setting"),
        ({"policy": "fastest"}, "Unknown policy"),
        ({"policy": {"name": "auto", "stepp": 2}}, "cannot take"),
        ({"policy": {"name": "beta_annealing", "decay": 1.1}}, "between 0 and 1"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(arguments, words):
    with pytest.raises(ValueError, match=words):
        Tuner(**BOX | arguments)


def test_torch_is_not_needed_by_the_default_policy():
    code = "from bluesky_autostm.optimization import Tuner; import sys"
    code += "; t = Tuner((10, 510), (50, 2000)); t.ingest([t.suggest()[0] | {'score': 1}]); t.suggest()"
    code += "; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_first_trial_is_the_start_or_the_nearest_allowed_setting():
    def first(start, **options):
        (point,) = Tuner(**BOX, start=start, **options).suggest()
        return point["bias_mV"], point["setpoint_pA"]

    assert first({"bias_mV": 123, "setpoint_pA": 456}) == (123, 456)
    assert first({"bias_mV": -1000, "setpoint_pA": 10}) == (510, 50)
    assert first(None) == (510, 50)
    bias, setpoint = first({"bias_mV": 20, "setpoint_pA": 100}, allowed=lambda bias, _: bias >= 50)
    assert 50 <= bias < 55
    assert setpoint == pytest.approx(100, rel=0.13)


@pytest.mark.parametrize("policy", POLICIES)
def test_trials_keep_to_the_allowed_part_of_a_negative_box(policy):
    tuner = Tuner((-510, -10), (50, 2000), policy=policy, allowed=lambda v, i: 1e3 * abs(v) / i >= 40)
    trials = drive(tuner, corner, trials=12)
    assert all(-510 <= t["bias_mV"] <= -10 and 50 <= t["setpoint_pA"] <= 2000 for t in trials)
    assert 40 <= min(map(resistance, trials)) <= resistance(best(tuner)) < 60
    # The refused corner is a triangle with sides of ln 8.
    assert tuner.allowed_share == pytest.approx(
        1 - math.log(8) ** 2 / 2 / math.log(51) / math.log(40), abs=0.03
    )


@pytest.mark.parametrize("policy", POLICIES)
def test_minimal_outcomes_batches_and_work_after_done(policy):
    tuner, quality = Tuner(**BOX, policy=policy), hill()
    for _ in range(18 if policy == "auto" else 8):
        batch = tuner.suggest(3)
        assert len({point["_id"] for point in batch}) == 3
        tuner.ingest([{"_id": point["_id"], "score": quality(point)} for point in reversed(batch)])
    assert tuner.should_stop() == (True, tuner.stop_reason)
    assert quality(best(tuner)) > 0.9


def test_the_callers_own_settings_become_trials_unless_they_are_refused():
    tuner = Tuner(**BOX, allowed=lambda bias, _: bias >= 50)
    (trial,) = tuner.register_suggestions([{"bias_mV": 80, "setpoint_pA": 600}])
    tuner.ingest([{"_id": trial["_id"], "score": 1.0}])
    assert best(tuner) == {"bias_mV": 80, "setpoint_pA": 600}
    with pytest.raises(ValueError, match="outside the limits"):
        tuner.register_suggestions([{"bias_mV": 20, "setpoint_pA": 600}])


def test_a_batch_spreads_out():
    tuner = Tuner(**BOX)
    drive(tuner, hill(), trials=5)
    assert len({(point["bias_mV"], point["setpoint_pA"]) for point in tuner.suggest(4)}) == 4


def test_best_is_not_the_luckiest_frame():
    tuner = Tuner(**BOX)
    steady = [{"_id": "steady", "bias_mV": 50, "setpoint_pA": 900, "score": 3.0, "score_sd": 0.3}] * 4
    lucky = [{"bias_mV": 400, "setpoint_pA": 100, "score": s, "score_sd": 0.3} for s in (2, 3.3, 2.1, 1.9)]
    tuner.ingest(steady + lucky)
    ((_id, _, outcome),) = tuner.get_best_points()
    assert _id == "steady"
    assert outcome["score"] == pytest.approx(3, abs=0.15)
    assert outcome["score_sd"] == pytest.approx(0.25, rel=0.3)  # the lucky four scatter by 0.65, not 0.3


@pytest.mark.parametrize("lost", [None, math.nan])
def test_a_lost_frame_is_missing_data(lost):
    tuner = Tuner(**BOX)
    tuner.ingest([{**tuner.suggest()[0], "score": lost}])
    assert tuner.get_best_points() == []
    drive(tuner, hill(), trials=8)
    before = tuner.map()
    tuner.ingest([{**tuner.suggest()[0], "score": lost}])
    np.testing.assert_array_equal(tuner.map().mean, before.mean)
    assert tuner.map().allowed.all()


@pytest.mark.parametrize("bad", [{"_id": 99, "score": 1}, {"_id": 0}, {"_id": 0, "hazard": "fire"}])
def test_one_bad_outcome_refuses_its_whole_batch(bad):
    tuner = Tuner(**BOX)
    with pytest.raises(ValueError, match=r"_id of a suggestion|no score|Unknown hazard"):
        tuner.ingest([{**tuner.suggest()[0], "score": 1.0}, bad])
    assert tuner.get_best_points() == []


@pytest.mark.parametrize("policy", ["auto", {"name": "fixed", "trials": 7}])
def test_fixed_axes(policy):
    line = Tuner((80, 80), (50, 2000), policy=policy)
    assert {trial["bias_mV"] for trial in drive(line, hill())} == {80}
    assert hill()(best(line)) > 0.9
    point = Tuner((80, 80), (600, 600), policy=policy)
    drive(point, hill())
    assert best(point) == {"bias_mV": 80, "setpoint_pA": 600}


def test_map_has_fixed_axes_and_shows_the_hill():
    tuner = Tuner(**BOX)
    axes = json.loads(json.dumps(tuner.map_axes))
    assert np.isnan(tuner.map().mean).all()
    drive(tuner, hill(200, 150))
    surface = tuner.map()
    row, column = np.unravel_index(surface.mean.argmax(), (32, 32))
    assert axes["bias_mV"] == surface.bias_mV.tolist()
    assert hill(200, 150)({"bias_mV": axes["bias_mV"][column], "setpoint_pA": axes["setpoint_pA"][row]}) > 0.9
    assert surface.mean.max() == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize("policy", POLICIES)
def test_runs_repeat_and_leave_torch_as_it_was(policy):
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    torch.set_num_threads(2)
    try:
        first, second = (drive(Tuner(**BOX, policy=policy, seed=4), hill(), trials=6) for _ in range(2))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert first == second
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("policy", POLICIES)
def test_hundreds_of_exact_repeats_do_not_break_the_model(policy):
    tuner, quality = Tuner(**BOX, policy=policy), hill()
    settings = [{"bias_mV": v, "setpoint_pA": 600} for v in (20, 80, 300)]
    tuner.ingest([{**setting, "score": quality(setting), "score_sd": 1e-9} for setting in settings * 100])
    assert best(tuner)["bias_mV"] == 80
    assert math.isfinite(tuner.suggest()[0]["bias_mV"])


def test_a_row_of_history_needs_its_setting():
    with pytest.raises(ValueError, match="needs its bias_mV and setpoint_pA"):
        Tuner(**BOX, history=[{"score": 3}])
