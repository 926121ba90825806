"""The truth behind each spectrum of a run on the simulator."""

from dataclasses import dataclass, replace

import numpy as np

from bluesky_autostm.model import Verdict
from sim_ioc.physics import true_defects
from sim_ioc.physics.environment import ROOM_TEMPERATURE


@dataclass(frozen=True)
class Landed:
    verdict: Verdict
    place_nm: np.ndarray  # on the sample, as the mean over the sweep and its repeats
    tip: object


def warm(drift_nm_per_min, **changes):
    """Room temperature, with its creep and hysteresis, and a tip that holds."""
    changes = {"drift_nm_per_min": drift_nm_per_min, "tip_changes_per_hour": 0.0} | changes
    return replace(ROOM_TEMPERATURE, **changes)


def record_landings(rig):
    """Return a list that gets a `Landed` for each spectrum."""
    landings, sweeps, start_sweep = [], [], rig.instrument.start_sweep

    def spy(plan):
        start_sweep(plan)
        sweeps.append(rig.instrument.spectrum())

    def watch(name, doc):
        if "position_error_nm" in doc["data"]:
            verdict = Verdict.from_data(doc["data"])
            if verdict.index >= 0 and sweeps:
                place_nm = np.mean([sweep.true_place_nm for sweep in sweeps], axis=0)
                landings.append(Landed(verdict, place_nm, sweeps[-1].true_tip))
            sweeps.clear()

    rig.instrument.start_sweep = spy
    rig.engine.subscribe(watch, "event")
    return landings


def nearest_defect(scope, landed):
    """Return the distance in nm to the nearest true defect, its kind's name, and its peak in mV.

    Vacancies on neighboring sites are one defect in an image, whose center lies between them.
    """
    truth = true_defects(scope, landed.place_nm, 12)
    if not len(truth.xy_nm):
        return np.inf, "", np.nan
    is_neighbor = np.hypot(*(truth.xy_nm - truth.xy_nm[0]).T) < 1.5 * scope.sample.surface.constant_nm
    centers_nm = np.array([truth.xy_nm[0], truth.xy_nm[is_neighbor].mean(axis=0)])
    distance_nm = np.hypot(*(centers_nm - landed.place_nm).T).min()
    return float(distance_nm), str(truth.kind[0]), float(truth.peak_meV[0])
