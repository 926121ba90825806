"""One simulated night, for `explore` and for a fixed script, and what the simulator's truth says of it."""

import asyncio
import math
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

import event_model
import numpy as np

from bluesky_autostm import Conditioning, explore
from bluesky_autostm.analysis import assess_spectrum
from bluesky_autostm.model import Sweep
from bluesky_autostm.model.night import KindSummary, Step, time_by_activity
from bluesky_autostm.stubs import lift_tip, lower_tip
from bluesky_autostm.stubs.night import TIME_IS_UP
from harness.bench import bench, record_pulses, without_stub_traces
from harness.landing import record_landings
from ophyd_devices.stm import STMError
from sim_ioc.physics import TIPS, Microscope, Raster, SweepPlan, make_lab, make_sample, true_defects

BOX = {"bias_mV": (300, 700), "setpoint_pA": (50, 500)}
BOUNDS = Conditioning(max_pulses=100, max_time_s=4 * 3600)
ON_DEFECT_NM = 0.3
FAULTS = ("frozen_scan", "partial_frame", "stale_frame", "nan_frame", "refused_write", "link", "tip_change")
_SPECTRUM_S, _MOST_REPEATS = 90.0, 20  # real spectra take 1 to 2.5 min
_FAULTS_PER_HOUR, _FILL_S = 1.0, 1200.0


class Night:
    """A random laboratory, landscape, first place, first tip and list of faults."""

    def __init__(self, seed, hours):
        rng = np.random.default_rng([seed, *b"night"])
        self.seed, self.lab, self.tip = seed, make_lab("random", seed), str(rng.choice(TIPS))
        side_nm, place_nm = int(rng.choice([12, 16, 20])), rng.uniform(-300, 300, 2)
        frame = Raster(side_nm, side_nm, *place_nm, pixels=8 * side_nm, lines=8 * side_nm, speed_nm_per_s=25)
        self.sample = replace(make_sample("landscape", rng), raster=frame)
        self.fill_s = rng.uniform(0, 12 * 3600)
        times_s = np.cumsum(rng.exponential(3600 / _FAULTS_PER_HOUR, 100))
        self.faults = [(at_s, str(rng.choice(FAULTS))) for at_s in times_s if at_s < 3600 * hours]
        self.sweep = sweep_for(self.lab)


def sweep_for(lab):
    """The sweep that an operator who knows the drift would choose: passes short enough to hold Z."""
    z_pm_per_s = 1e3 * lab.environment.drift_nm_per_min / 60 / 3
    pass_s = float(np.clip(3 * math.sqrt(4.5 / lab.environment.barrier_eV) / z_pm_per_s, 0.2, 28))
    repeats = int(min(round(_SPECTRUM_S / pass_s), _MOST_REPEATS))
    return Sweep(bias_mV=(500, -500), points=101, point_time_s=pass_s / 202, repeats=repeats)


@contextmanager
def injected(rig, night):
    """Let the night's faults, and one helium fill, happen at their times. Yields a list of those that did."""
    due, struck, down = sorted([*night.faults, (night.fill_s, "fill")]), [], []

    async def fill():
        rig.instrument.dwell(_FILL_S)
        await asyncio.sleep(0)

    def hook(message):
        if down and message.command == "sleep":  # the night waits for the link
            down.clear()
            rig.instrument.dwell(60)
            rig.restore_link()
        if due and rig.scope.time_s > due[0][0] and message.command == "trigger" and not down:
            struck.append(fault := due.pop(0)[1])
            if fault == "link":
                down.append(True)
                rig.kill_link()
            elif fault == "fill":
                plans = {"pre_plan": partial(lift_tip, rig.stm), "post_plan": partial(lower_tip, rig.stm)}
                rig.engine.request_suspend(fill, **plans)
            else:
                rig.instrument.inject(fault, at=None if fault == "refused_write" else 0.5)

    rig.engine.msg_hook = hook
    yield struck
    rig.engine.msg_hook = None


@contextmanager
def without_self_checks():
    """Skip Bluesky's check of each document and its stack trace for each stub: a quarter of the CPU time."""
    accepting = dict.fromkeys(event_model.schema_validators, SimpleNamespace(validate=lambda document: None))
    with patch.dict(event_model.schema_validators, accepting), without_stub_traces():
        yield


class NightRows:
    """Hears the rows of the night's own run."""

    def __init__(self):
        self.steps, self.kinds, self.result = [], {}, None

    def __call__(self, name, doc):
        data = doc["data"]
        if "began_s" in data:
            self.steps.append(Step.from_data(data))
        elif "is_established" in data:
            self.kinds[data["kind"]] = KindSummary.from_data(data)
        elif "left_as" in data:
            self.result = data  # the night's comes last


def true_kind_at(scope, place_nm):
    """Return the name and the peak of the defect under a place, or None."""
    truth = true_defects(scope, place_nm, 2)
    is_on = len(truth.xy_nm) and math.dist(truth.xy_nm[0], place_nm) < ON_DEFECT_NM
    return (str(truth.kind[0]), float(truth.peak_meV[0])) if is_on else None


def explore_night(seed, hours, verbose=False):
    """Run one night, and return its facts."""
    night, rows, messages = Night(seed, hours), NightRows(), []
    with bench("direct", night.sample, seed, lab=night.lab, tip=night.tip) as rig:
        pulses, landings, scope = record_pulses(rig), record_landings(rig), rig.scope
        rig.engine.subscribe(rows, "event")
        options = {
            "conditioning": BOUNDS,
            "material": "Bi2Se3",
            "notify": messages.append,
            "verbose": verbose,
        }
        with injected(rig, night) as struck, without_self_checks(), suppress(STMError):
            rig.engine(explore(rig.stm, **BOX, sweep=night.sweep, duration_s=3600 * hours, **options))
        rig.restore_link()
        is_safe = rows.result["safe"] and (scope.withdrawn or (scope.feedback and not scope.crashed))
        violations = [str(each) for each in rig.instrument.violations]
    claimed = [each for each in landings if each.verdict.is_good and each.verdict.role == "defect"]
    hits = [(each.verdict.kind, true) for each in claimed if (true := true_kind_at(scope, each.place_nm))]
    spent_s = time_by_activity(rows.steps)
    kinds = _judged_kinds(
        rows.kinds, Counter(each.verdict.kind for each in claimed), hits, true_defects(scope).per_nm2
    )
    return {
        "seed": seed,
        "lab": night.lab.name.split("(")[-1].rstrip(")"),
        "first_tip": night.tip,
        "hours": scope.time_s / 3600,
        "outcome": rows.result["outcome"],
        "reason": rows.result["reason"],
        "doubt": rows.result["doubt"],
        "finished": rows.result["reason"] == TIME_IS_UP and rows.result["outcome"] == "success",
        "crashes": scope.crashes,
        "violations": len(violations),
        "unsafe": not is_safe,
        "pulses": len(pulses),
        "pulses_on_sharp": sum(pulse.tip == "sharp" for pulse in pulses),
        "faults": len(struck),
        "messages": len(messages),
        "areas": rows.steps[-1].area,
        "time_s": spent_s,
        "kept_share": (spent_s["images"] + spent_s["spectra"])
        / (scope.time_s - _FILL_S * ("fill" in struck)),
        "claimed": len(claimed),
        "hits": len(hits),
        "kinds": kinds,
        "other_kinds": sum(kind.is_established for kind in rows.kinds.values()) - len(kinds),
    }


def _judged_kinds(summaries, claimed, hits, true_per_nm2):
    """Pair each true kind with the established kind whose spectra most often lay on it.

    A kind of adsorbate, of which the odd one covers a defect, is no report of that defect.
    """
    judged = {}
    for (number, (name, peak_mV)), count in Counter(hits).most_common():
        kind, taken = summaries.get(number), [each["kind"] for each in judged.values()]
        is_on_it = count >= claimed[number] / 3
        if kind and kind.is_established and is_on_it and name not in judged and number not in taken:
            judged[name] = {
                "name": name,
                "kind": number,
                "density_sigmas": (kind.density_per_nm2 - true_per_nm2[name]) / kind.density_error_per_nm2,
                "density_error": kind.density_error_per_nm2 / true_per_nm2[name],
                "peak_sigmas": (kind.peak_mV - peak_mV) / kind.peak_error_mV,
                "peak_error": kind.peak_error_mV,
            }
    return [judged[name] for name in sorted(judged)]


def scripted_night(seed, hours, grid=4):
    """Count the good spectra on defects of a script that takes a grid of spectra in each of a grid of frames.

    It has the night's frame and sweep, and the sample's usual setting. It drives the physics directly, so it
    loses no time to a link or a fault, and a frame is only its time.
    """
    night, hits = Night(seed, hours), 0
    scope, frame, sweep = (
        Microscope(night.sample, seed, night.tip, lab=night.lab),
        night.sample.raster,
        night.sweep,
    )
    plan = SweepPlan(span=sweep.bias_mV, points=sweep.points, point_time_s=sweep.point_time_s)
    offsets_nm = (np.array(list(product(range(grid), repeat=2))) + 0.5 - grid / 2) * frame.width_nm / grid
    for cell in product(range(-10, 10), repeat=2):
        center_nm = np.add((frame.center_x_nm, frame.center_y_nm), np.multiply(cell, 20))
        scope.move_to(*center_nm)
        scope.wait(frame.duration_s)
        for offset_nm in offsets_nm:
            if scope.time_s > 3600 * hours:
                return hits
            scope.move_to(*center_nm + offset_nm)
            scope.wait(sweep.duration_s / 2)
            if true_kind_at(scope, scope.position_nm):  # only such a spectrum need be simulated
                taken = [scope.sweep(plan) for _ in range(sweep.repeats)]
                out_pA, back_pA = np.mean([(one.current_pA, one.current_back_pA) for one in taken], axis=0)
                hits += bool(assess_spectrum(taken[0].axis, out_pA, back_pA).is_good)
            else:
                scope.wait(sweep.duration_s / 2)
    return hits
