import json

import numpy as np
import pytest

from bluesky_autostm.analysis.tip import expected_lattices
from bluesky_autostm.model import Trial


@pytest.mark.parametrize(
    ("spacing_nm", "bragg_pm", "score", "count"),
    [(0.4, 3.0, 2.0, 1), (0.11, 3.0, 2.0, 0), (0.4, 0.06, 2.0, 0), (0.21, 3.0, 0.35, 0)],
)
def test_only_a_lattice_that_atoms_could_make_is_expected_again(spacing_nm, bragg_pm, score, count):
    peaks = json.dumps((np.eye(2) / spacing_nm).tolist())
    seen = {
        "score": score,
        "score_sd": 0.04,
        "has_lattice": True,
        "bragg_pm": bragg_pm,
        "peaks_per_nm": peaks,
    }
    trials = [
        Trial(
            number=n, role="trial", bias_mV=100.0 * n, setpoint_pA=100, effort=1, microscope_time_s=n, **seen
        )
        for n in (1, 2, 3)
    ]
    known = {"material": None, "spacing_nm": None, "good_score": None}
    assert len(expected_lattices(trials, searched=True, least_allowed_MOhm=5, **known)) == count


@pytest.mark.parametrize(
    ("lowest_mV", "hazard", "count"), [(540, "z_dive", 1), (540, "", 0), (900, "z_dive", 0)]
)
def test_a_search_that_a_gap_stopped_near_the_usual_bias_has_come_close_enough(lowest_mV, hazard, count):
    def trial(bias_mV, **fields):
        place = {"number": 1, "role": "trial", "effort": 1, "microscope_time_s": 0}
        return Trial(**place, bias_mV=bias_mV, setpoint_pA=700, **fields)

    trials = [trial(bias_mV, score=0.0, objective=0.0) for bias_mV in (1500, lowest_mV)]
    trials.append(trial(176, hazard=hazard))
    assert len(expected_lattices(trials, searched=True, least_allowed_MOhm=5, material="Bi2Se3")) == count
