import math

import numpy as np

BOX = {"bias_mV": (10, 510), "setpoint_pA": (50, 2000)}


def resistance(setting):
    return 1e3 * abs(setting["bias_mV"]) / setting["setpoint_pA"]


def hill(bias_mV=80, setpoint_pA=600, width=0.8):
    def quality(setting):
        steps = math.log(abs(setting["bias_mV"] / bias_mV)), math.log(setting["setpoint_pA"] / setpoint_pA)
        return math.exp(-0.5 * (math.hypot(*steps) / width) ** 2)

    return quality


def corner(setting):
    return math.sqrt(5 / resistance(setting))


def drive(tuner, quality, *, trials=None, hazard=lambda setting: "", scale=3.0, noise=0.0075, seed=0):
    """Run until done, or for so many trials, and return the outcomes."""
    rng, outcomes = np.random.default_rng(seed), []
    while len(outcomes) < trials if trials else not tuner.done:
        assert len(outcomes) < 200
        (point,) = tuner.suggest(1)
        sd = noise / math.sqrt(point["effort"])
        score = scale * (quality(point) + rng.normal(0, sd))
        outcomes.append({**point, "score": score, "score_sd": scale * sd, "hazard": hazard(point)})
        tuner.ingest(outcomes[-1:])
    return outcomes


def best(tuner):
    ((_, setting, _),) = tuner.get_best_points()
    return setting
