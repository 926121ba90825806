import blop
import numpy as np
import pytest
from blop.xopt.optimizer import XoptOptimizer
from xopt import VOCS
from xopt.generators.bayesian import UpperConfidenceBoundGenerator
from xopt.numerical_optimizer import GridOptimizer

from bluesky_autostm import tune
from bluesky_autostm.blop import optimization_problem
from bluesky_autostm.optimization import Tuner
from harness.bench import bench, small
from ophyd_devices.stm import LimitError, Limits


@pytest.fixture
def lab():
    with bench(sample=small("graphene"), limits=Limits(min_resistance_MOhm=20)) as lab:
        yield lab
        assert lab.instrument.violations == []


def resistances_MOhm(rows):
    return np.array([1e3 * row["stm_bias"] / row["stm_setpoint"] for row in rows])


@pytest.mark.parametrize(
    ("plan", "record", "n_points"), [(blop.optimize, "primary", 1), (blop.optimize_in_run, "optimization", 2)]
)
def test_our_tuner_drives_blop_s_plan_to_the_lattice(lab, plan, record, n_points):
    tuner = Tuner(**lab.box, allowed=lab.stm.limits.allows)
    lab.engine(plan(optimization_problem(lab.stm, tuner), iterations=10 // n_points, n_points=n_points))

    frames, outcomes = lab.run.streams["frames"], lab.run.streams[record]
    taken = sorted((row["stm_bias"], row["stm_setpoint"]) for row in frames[: len(outcomes)])
    assert np.allclose(taken, sorted((row["bias_mV"], row["setpoint_pA"]) for row in outcomes))
    assert not outcomes[0]["has_signal"]
    ((_, best, outcome),) = tuner.get_best_points()
    assert outcome["score"] > 1
    # Graphene gains as the resistance falls; the start has 10 000 MOhm.
    assert 20 <= 1e3 * best["bias_mV"] / best["setpoint_pA"] < 100


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"start": {"bias_mV": 10, "setpoint_pA": 2000}}, LimitError, "20"),
        ({"axes": {"speed": (10, 50)}}, ValueError, "speed"),
    ],
)
def test_a_suggestion_that_blop_s_plan_cannot_follow_moves_nothing(lab, arguments, error, cause):
    before = lab.setting
    with pytest.raises(error, match=cause):
        lab.engine(blop.optimize(optimization_problem(lab.stm, Tuner(**lab.box, **arguments))))
    assert (lab.setting, lab.instrument.status().frame_count) == (before, 0)


@pytest.mark.filterwarnings("ignore")  # BoTorch's, about its first few points
def test_a_blop_optimizer_drives_tune_within_the_limits(lab):
    # Named as blop names actuators. The corner of least resistance, 5 MOhm, is outside the limits.
    variables = {lab.stm.bias.name: [10, 60], lab.stm.setpoint.name: [1000, 2000]}
    generator = UpperConfidenceBoundGenerator(
        vocs=VOCS(variables=variables, objectives={"score": "MAXIMIZE"}),
        numerical_optimizer=GridOptimizer(n_grid_points=6),
    )
    optimizer = XoptOptimizer(generator)
    optimizer.ingest([{"stm_bias": 60.0, "stm_setpoint": 1000.0, "score": 1.0}])  # or it starts at random
    lab.engine(tune(lab.stm, optimizer=optimizer, max_trials=4, decompose=False, verbose=False))

    told = generator.data[1:].to_dict("records")
    allowed = resistances_MOhm(told) >= 20
    trials = [trial for trial in lab.run.trials if trial.role == "trial"]
    assert not allowed.all()
    assert np.allclose(
        [(trial.bias_mV, trial.setpoint_pA, trial.score) for trial in trials],
        [(row["stm_bias"], row["stm_setpoint"], row["score"]) for row in np.array(told)[allowed]],
    )
    ((_, best, _),) = optimizer.get_best_points()
    assert lab.run.result.outcome == "success"
    assert lab.setting == pytest.approx((best["stm_bias"], best["stm_setpoint"]))


def test_blop_takes_a_baseline_and_navigates_to_the_best_point(lab):
    tuner = Tuner(**lab.box, allowed=lab.stm.limits.allows)
    problem = optimization_problem(lab.stm, tuner)
    lab.engine(blop.plans.acquire_baseline(problem, {"bias_mV": 40.0, "setpoint_pA": 1500.0}))
    lab.stm.junction.put((500, 50))
    lab.engine(blop.plans.acquire_baseline(problem))
    lab.engine(blop.plan_stubs.navigate_to_best(problem.actuators, tuner))
    assert lab.setting == pytest.approx((40, 1500))
