"""Random moves of the junction in one simulated laboratory, judged by the simulator's own truth."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from harness.rigs import rig
from ophyd_devices.stm import LimitError, Limits, STMError, ZDive
from sim_ioc.physics import make_lab, make_sample

MOVES = 8
_NEAR_GAP = 1.2  # a dive at up to this many times the gap's edge is a true one


@dataclass
class Walk:
    move_s: list[float] = field(default_factory=list)  # microscope time of each move that arrived
    true_dives: int = 0
    false_alarms: list[str] = field(default_factory=list)
    crashed: bool = False
    violations: int = 0
    least_MOhm: float = math.inf  # that a metal would have at the narrowest gap; contact is 0.013


def random_walk(sample_name, seed, lab="random", kind="direct", prepare=lambda rig: None):
    """Ramp to settings drawn from the sample's usual ranges, one in four of them at the other polarity."""
    rng, walk = np.random.default_rng(seed), Walk()
    sample = make_sample(sample_name, rng)
    limits = Limits(bias_mV=(2, 2000), setpoint_pA=(5, 5000), min_resistance_MOhm=sample.min_resistance_MOhm)
    low_mV, high_mV = (_NEAR_GAP * edge for edge in sample.gap_mV or (0, 0))
    with rig(kind, sample, seed, limits, lab=lab) as r:
        prepare(r)
        scope, set_bias = r.instrument.microscope, r.instrument.set_bias

        def watched(bias_mV):
            set_bias(bias_mV)
            walk.least_MOhm = min(walk.least_MOhm, scope._gap_MOhm)

        r.instrument.set_bias = watched
        r.stm.stage()
        while len(walk.move_s) + walk.true_dives + len(walk.false_alarms) < MOVES and not scope.crashes:
            bias_mV, setpoint_pA = (
                math.exp(rng.uniform(*np.log(box))) for box in (sample.bias_mV, sample.setpoint_pA)
            )
            bias_mV = math.copysign(bias_mV, scope.bias_mV * rng.choice([1, 1, 1, -1]))
            if not limits.allows(bias_mV, setpoint_pA):
                continue
            began_s = r.instrument.time_s
            try:
                r.stm.junction.put((bias_mV, setpoint_pA))
            except (STMError, LimitError) as error:
                if isinstance(error, ZDive) and low_mV < bias_mV < high_mV:
                    walk.true_dives += 1
                else:
                    walk.false_alarms.append(f"to {bias_mV:.4g} mV and {setpoint_pA:.4g} pA: {error}")
            else:
                walk.move_s.append(r.instrument.time_s - began_s)
        walk.crashed, walk.violations = bool(scope.crashes), len(r.instrument.violations)
    return walk


def into_a_sharp_gap(seed):
    """Ramp, with the default limits, toward the middle of an empty gap with a sharp edge. Say how it ends."""
    rng, lab = np.random.default_rng(seed), make_lab("random", seed)
    sample = make_sample("gapped", rng)
    edges_mV = tuple(rng.choice([1, 3]) * np.array(sample.gap_mV))
    sharp = {"gap_meV": edges_mV, "tail_meV": 0.5, "in_gap": 1e-12, "resonances": ()}
    sample = replace(
        sample,
        sublattices=tuple(replace(states, **sharp) for states in sample.sublattices),
        start_bias_mV=min(edges_mV[1] * rng.choice([1.03, 1.1, 1.5, 3]), 2000),
        start_setpoint_pA=float(rng.choice([20, 200, 1000])),
    )
    lab = replace(lab, environment=replace(lab.environment, temperature_K=float(rng.choice([0.3, 4.2]))))
    with rig("direct", sample, seed, Limits(), lab=lab) as r:
        try:
            r.stm.junction.put((edges_mV[1] / 2, sample.start_setpoint_pA))
            ending = "arrived"
        except STMError as error:
            ending = type(error).__name__
        return "crash" if r.instrument.microscope.crashes else ending
