import json

import numpy as np
import pytest
from scipy.stats import norm

from bluesky_autostm.optimization import (
    Auto,
    BetaAnnealing,
    Decision,
    EiUcb,
    Fixed,
    Stalled,
    Tuner,
    make_policy,
)
from bluesky_autostm.optimization.policy import Observation
from bluesky_autostm.optimization.space import Space

from .helpers import BOX, best, corner, drive, hill

SPACE = Space(*BOX.values(), {}, [], False)
POINTS = SPACE.candidates(SPACE.highest_resistance())[::30]


def decisions(policy, quality=corner):
    tuner = Tuner(**BOX, policy=policy)
    trials = drive(tuner, quality)
    assert {trial["effort"] for trial in trials} == {1}
    assert quality(best(tuner)) > 0.9
    return [tuner.explain(trial["_id"]) for trial in trials]


def fitted(policy):
    scores = [hill(200, 900, 1)(SPACE.setting(point)) for point in POINTS[::2]]
    observations = [
        Observation(id=0, point=point, score=score, score_sd=0, effort=1, has_signal=True)
        for point, score in zip(POINTS[::2], scores, strict=True)
    ]
    return policy.fit(SPACE, observations), np.array(scores)


@pytest.mark.parametrize("first", ["ei", "pi"])
def test_first_policy_is_ten_trials_then_ten_of_ucb(first):
    assert decisions(f"{first}_ucb")[1:] == 9 * [Decision(first, 0.1)] + 10 * [Decision("ucb", 1)]


def test_beta_anneals_from_1000_to_5():
    assert BetaAnnealing().usual_frames == 52
    policy = BetaAnnealing(decay=0.5)
    betas = [decision.parameter for decision in decisions(policy)[1:]]
    np.testing.assert_allclose(betas, 1000 * 0.5 ** np.arange(8))
    assert policy.usual_frames == len(betas) + 1


def test_switch_on_progress_happens_once():
    names = [d.acquisition for d in decisions(EiUcb(switch=lambda scores: len(scores) == 6, ucb_trials=3))]
    assert names == ["start"] + 5 * ["ei"] + 3 * ["ucb"]
    assert not Stalled(trials=2)([1, 2, 3])
    assert Stalled(trials=2)([1, 3, 2, 3.01])


def test_acquisitions_follow_the_published_formulas():
    surrogate, scores = fitted(EiUcb())
    mean, sd = surrogate.predict(POINTS)
    mean, sd = (mean - scores.mean()) / scores.std(), sd / scores.std()
    gain = mean - (scores.max() - scores.mean()) / scores.std() - 0.3
    improvement = gain * norm.cdf(gain / sd) + sd * norm.pdf(gain / sd)

    def value(name, parameter):
        return surrogate.acquisition(POINTS, Decision(name, parameter))

    np.testing.assert_allclose(np.exp(value("ei", 0.3)), improvement, atol=1e-6)
    np.testing.assert_allclose(np.exp(value("pi", 0.3)), norm.cdf(gain / sd), atol=1e-6)
    np.testing.assert_allclose(value("ucb", 7), mean + 7 * sd, atol=1e-5)


def test_the_papers_adam_steps_reach_the_same_fit():
    quick, adam = (fitted(EiUcb(adam_steps=steps))[0].predict(POINTS) for steps in (None, 150))
    np.testing.assert_allclose(quick, adam, atol=2e-3)


@pytest.mark.parametrize(
    "policy",
    [Auto(step=2), EiUcb(first="pi", switch=Stalled(3, 0.1)), BetaAnnealing(decay=0.8), Fixed("ucb", 500, 7)],
)
def test_a_stored_description_rebuilds_the_policy(policy):
    assert make_policy(json.loads(json.dumps(Tuner(**BOX, policy=policy).policy_description))) == policy


def test_the_fit_survives_a_search_that_has_settled_on_a_corner():
    """With unbounded lengths, a quarter of these fits reach a covariance that is not positive definite."""
    repeats = iter((5.895, 5.892, 5.895, 5.886, 5.898, 5.902, 5.878, 5.53, 5.751, 5.881, 5.895, 5.894))
    others = {
        0: (110, 400, 0.346),
        2: (44.758, 2000, 2.085),
        3: (10, 1529.449, 4.904),
        5: (16.48, 2000, 4.156),
    }
    others |= {
        6: (66.748, 400, 0.503),
        8: (90.076, 2000, 1.259),
        9: (10, 400, 1.922),
        11: (38.529, 400, 0.748),
    }
    others |= {15: (63.495, 2000, 1.562), 16: (110, 2000, 1.073), 20: (85.687, 400, 0.419)}
    trials = [others.get(number) or (10, 2000, next(repeats)) for number in range(23)]
    rng = np.random.default_rng(0)
    for _ in range(12):
        tuner = Tuner((-110, -10), (400, 2000), policy=Fixed("ucb", 1, trials=30))
        tuner.ingest(
            [
                {"bias_mV": -mV, "setpoint_pA": pA, "score": score + rng.normal(0, 1e-4), "score_sd": 0.001}
                for mV, pA, score in trials
            ]
        )
        assert tuner.suggest(1)[0]["bias_mV"] > -20
