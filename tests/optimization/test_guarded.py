import json
import math

import numpy as np
import pytest

from bluesky_autostm.optimization import Tuner, guarded

from .helpers import BOX, best, corner, drive, hill, resistance


def above_20_MOhm(bias_mV, setpoint_pA):
    return 1e3 * np.abs(bias_mV) / setpoint_pA >= 20


class RandomSearch:
    """Follows blop's protocol strictly: each suggestion is answered once, and nothing else is."""

    def __init__(self):
        self.rng, self.open, self.answered = np.random.default_rng(0), {}, {}

    def suggest(self, num_points=None):
        _id = len(self.open) + len(self.answered)
        self.open[_id] = {"v": 10 * 51 ** self.rng.random(), "i": 50 * 40 ** self.rng.random()}
        return [{"_id": _id, **self.open[_id]}]

    def ingest(self, points):
        for point in points:
            assert point.keys() == {"_id", "score"}
            self.answered[point["_id"]] = (self.open.pop(point["_id"]), point["score"])

    def get_best_points(self):
        _id = max(self.answered, key=lambda _id: self.answered[_id][1])
        return [(_id, self.answered[_id][0], {"score": self.answered[_id][1]})]


def guard(optimizer):
    return guarded(optimizer, above_20_MOhm, aliases={"v": "bias_mV", "i": "setpoint_pA"})


@pytest.fixture(params=[lambda: Tuner(**BOX), RandomSearch], ids=["tuner", "external"])
def safe(request):
    return guard(request.param())


def test_trials_keep_to_the_limits(safe):
    trials = drive(safe, corner, trials=40)
    assert 20 <= min(map(resistance, trials)) <= resistance(best(safe)) < 40
    assert json.loads(json.dumps(safe.describe()))["first_effort"] == trials[0]["effort"]


def test_dragging_forbids_that_resistance_with_a_margin_even_where_scans_were_harmless(safe):
    drive(safe, corner, trials=12)
    safe.ingest([{"_id": "confirm", "bias_mV": 100, "setpoint_pA": 1000, "score": 9.0, "hazard": "dragged"}])
    assert resistance(best(safe)) > 140
    assert min(map(resistance, drive(safe, corner, trials=8))) > 140  # the margin eases at higher bias


def test_scores_of_an_earlier_tip_are_never_the_best(safe):
    drive(safe, corner, trials=10)
    safe.forget_scores()
    assert safe.get_best_points() == []
    trials = drive(safe, corner, trials=3, scale=0.01)
    assert safe.get_best_points()[0][0] in [trial["_id"] for trial in trials]


def test_a_stored_trial_can_be_the_best(safe):
    drive(safe, corner, trials=2)
    safe.ingest([{"_id": "stored", "bias_mV": 50, "setpoint_pA": 1000, "score": 9.0, "score_sd": 0.1}])
    assert safe.get_best_points()[0][0] == "stored"


def test_a_crash_stops_the_search(safe):
    safe.ingest([{**safe.suggest(1)[0], "score": None, "hazard": "crash"}])
    assert safe.stop_reason == "the tip crashed"


def test_negative_scores_are_maximized(safe):
    drive(safe, lambda setting: hill(width=1.2)(setting) - 5, trials=40, scale=1000)
    assert hill(width=1.2)(best(safe)) > 0.8


def test_a_refused_suggestion_scores_below_all_others_on_their_own_scale():
    outside = RandomSearch()
    safe = guard(outside)
    safe.ingest([{"bias_mV": 500, "setpoint_pA": 50, "score": -1000.0}])
    drive(safe, lambda setting: -1.0, trials=60, scale=1000)
    refused = [score for s, score in outside.answered.values() if not above_20_MOhm(s["v"], s["i"])]
    assert refused
    assert all(-2000 <= score < -1000 for score in refused)


def test_an_optimizer_that_asks_only_for_refused_settings_ends_the_search_at_its_best():
    safe = guard(RandomSearch())
    drive(safe, corner, trials=3)
    safe.ingest([{"_id": "stored", "bias_mV": 1000, "setpoint_pA": 10, "score": 0.1}])
    safe.forbid({"bias_mV": 510, "setpoint_pA": 50}, "dragged")
    assert safe.suggest(1)[0]["bias_mV"] == 1000
    assert "not allowed" in safe.stop_reason


def test_close_answers_every_open_suggestion():
    outside = RandomSearch()
    safe = guard(outside)
    lost, *_ = safe.suggest(3)
    safe.ingest([{"_id": lost["_id"], "score": math.nan}])
    assert len(outside.open) == 2
    safe.close()
    assert not outside.open
    assert safe.get_best_points() == []
    assert safe.map() is None
    assert math.isnan(safe.confidence)


def test_has_lattice_is_read_as_has_signal():
    tuner = Tuner(**BOX)
    tuner.ingest([{**tuner.suggest()[0], "score": 5.0, "score_sd": 0.1, "has_lattice": False}])
    assert tuner.confidence == 0


def test_further_outcomes_are_not_taken_for_settings():
    optimizer = RandomSearch()
    optimizer.outcome_keys, optimizer.ingest = ("bragg_pm",), lambda points: None
    safe = guard(optimizer)
    safe.ingest([{"bias_mV": 300, "setpoint_pA": 100, "score": 1, "bragg_pm": 4}])
    assert safe.get_best_points()[0][1] == {"bias_mV": 300, "setpoint_pA": 100}
