from dataclasses import replace

import numpy as np
import pytest

from bluesky_autostm import tune
from bluesky_autostm.model import Frame
from bluesky_autostm.objectives import make_objective
from harness.bench import bench
from sim_ioc.physics import TrueQuality, make_sample

from .test_features import PLACES_NM, adatoms


def frame_of(image, setpoint_pA):
    trace, retrace = image + np.random.default_rng(setpoint_pA).normal(size=(2, *image.shape))
    return Frame(
        channels={"z_pm": trace, "retrace_pm": retrace},
        size_nm=(8, 8),
        center_nm=(0, 0),
        angle_deg=0,
        bias_mV=500,
        setpoint_pA=setpoint_pA,
        feedback=True,
        line_time_s=0.3,
        time_s=0,
    )


@pytest.mark.parametrize(("setpoint_pA", "hazard"), [(200, "dragged"), (50, "")])
def test_a_change_between_scans_is_blamed_only_on_a_closer_setting(setpoint_pA, hazard):
    objective = make_objective("features")
    assert not objective.evaluate(frame_of(adatoms(), 100))[0].hazard
    moved = adatoms([*PLACES_NM[1:], (1.5, 4)])
    assert objective.evaluate(frame_of(moved, setpoint_pA))[0].hazard == hazard


def test_tune_finds_the_orbital_and_backs_away_from_dragging():
    sample = make_sample("molecules", np.random.default_rng(2))
    with bench("direct", replace(sample, raster=replace(sample.raster, lines=128)), 2) as rig:
        rig.engine(tune(rig.stm, **rig.box, objective="features", max_trials=20, verbose=False))
        assert rig.run.result.outcome == "success"
        assert TrueQuality(rig.scope).share(*rig.setting) > 0.8
        assert "dragged" in {trial.hazard for trial in rig.run.trials}
