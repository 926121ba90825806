from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm import catalog_writer, track
from harness.bench import bench, limits_for
from ophyd_devices.stm import LimitError
from sim_ioc.physics import Environment, make_sample

DRIFTING = Environment(drift_nm_per_min=0.3, tip_changes_per_hour=0)


def oxide(kind="direct", angle_deg=0.0, environment=DRIFTING, **microscope):
    sample = make_sample("oxide")
    raster = replace(sample.raster, pixels=128, lines=128, angle_deg=angle_deg)
    start = {"start_bias_mV": 300, "start_setpoint_pA": 150}
    return bench(kind, replace(sample, raster=raster, **start), environment=environment, **microscope)


def record_places(rig):
    """Return a list that gets the place on the sample of each tracked frame."""
    places_nm = []

    def watch(name, doc):
        if doc["data"].get("role") == "track":
            places_nm.append(rig.scope.frame.true_centers_nm.mean(0))

    rig.engine.subscribe(watch, "event")
    return places_nm


def displace(rig, x_nm):
    """From now on, every frame lands this far from where it is aimed."""
    start_scan = rig.scope.start_scan
    rig.scope.start_scan = lambda raster: start_scan(replace(raster, center_x_nm=raster.center_x_nm + x_nm))


@pytest.mark.parametrize(("kind", "angle_deg"), [("direct", 0), ("epics", 70), ("nanonis", -130)])
def test_the_area_stays_in_view_without_retuning(kind, angle_deg):
    with oxide(kind, angle_deg) as rig:
        places_nm = record_places(rig)
        rig.engine(track(rig.stm, frames=25, verbose=False))
        assert np.hypot(*rig.stm.scan.center.get()) > 2
        assert np.hypot(*(np.array(places_nm) - places_nm[0]).T).max() < 0.5
        assert "retune" not in [notice.kind for notice in rig.run.notices]


def test_the_duration_is_kept():
    with oxide() as rig:
        rig.engine(track(rig.stm, duration_s=300, verbose=False))
        assert 200 < rig.scope.time_s <= 300


def test_drift_beyond_its_bound_stops_the_run():
    with oxide() as rig, pytest.raises(LimitError, match="max_drift_nm"):
        rig.engine(track(rig.stm, frames=50, max_drift_nm=1, verbose=False))
    assert rig.run.result.safe


@pytest.mark.parametrize("conditioning", [False, True])
def test_a_tip_that_turns_blunt_is_mended_or_else_reported(conditioning):
    with oxide() as rig:
        places_nm = record_places(rig)
        rig.at_trial(4, lambda: setattr(rig.scope, "tip", replace(rig.scope.tip, radius_nm=1.0)))
        rig.engine(track(rig.stm, frames=10, conditioning=conditioning, verbose=False))
        trials, result = rig.run.trials, rig.run.result
        assert bool(result.pulses) == conditioning
        if conditioning:
            assert trials[-1].score > 0.7 * trials[0].score
            assert np.hypot(*(places_nm[-1] - places_nm[0])) < 1
        else:
            assert result.outcome == "needs_conditioning"


def test_a_resumed_run_finds_its_area_and_setting_again(catalog):
    with oxide() as rig:
        places_nm = record_places(rig)
        rig.engine(track(rig.stm, frames=4, sample="A", verbose=False), catalog_writer(catalog))
        rig.stm.junction.put((1000, 10))
        rig.stm.scan.center.put((20, 20))
        rig.instrument.dwell(200)
        rig.engine(track(rig.stm, frames=4, resume=rig.run.metadata["uid"], catalog=catalog, verbose=False))
        assert np.hypot(*(places_nm[-1] - places_nm[0])) < 0.5
        assert (rig.setting, rig.run.metadata["sample"]) == ((300, 150), "A")


@pytest.mark.parametrize(
    "arguments",
    [{}, {"frames": 0}, {"duration_s": 12}, {"frames": 5, "tolerance": 20}, {"frames": 5, "bias_mV": (9, 1)}],
)
def test_bad_arguments_are_refused_before_anything_moves(lab, arguments):
    with pytest.raises(ValueError, match="|".join(arguments) or "duration_s"):
        lab.engine(track(lab.stm, **arguments))
    assert lab.scope.time_s == 0


def test_a_tip_ruined_in_the_last_frame_is_no_success():
    with oxide() as rig:
        rig.at_trial(3, lambda: setattr(rig.scope, "tip", replace(rig.scope.tip, radius_nm=1.0)))
        rig.engine(track(rig.stm, frames=4, verbose=False))
        assert rig.run.result.outcome == "needs_conditioning"


@pytest.mark.parametrize(
    ("jump_nm", "angle_deg", "drift_nm_per_min", "max_size_nm"),
    [(7.0, 0.0, 0.3, 30), (-13.0, 35.0, 0.3, 500), (7.0, 0.0, 1.2, 500)],
)
def test_an_area_that_has_jumped_out_of_view_is_found_again(
    jump_nm, angle_deg, drift_nm_per_min, max_size_nm
):
    environment = replace(DRIFTING, drift_nm_per_min=drift_nm_per_min, drift_wander=0.1)
    limits = replace(limits_for(make_sample("oxide")), max_size_nm=max_size_nm)
    with oxide(angle_deg=angle_deg, environment=environment, limits=limits) as rig:
        places_nm = record_places(rig)
        rig.at_trial(5, lambda: displace(rig, jump_nm))
        rig.engine(track(rig.stm, frames=9, verbose=False))
        assert np.hypot(*(places_nm[5] - places_nm[0])) > 4
        assert np.hypot(*(places_nm[-1] - places_nm[0])) < 1


def test_an_area_beyond_the_wide_scan_is_reported_as_lost():
    with oxide() as rig:
        rig.at_trial(3, lambda: displace(rig, 60.0))
        rig.engine(track(rig.stm, frames=8, verbose=False))
        assert rig.run.result.outcome == "inconclusive" and "the area was lost" in rig.run.result.doubt
