import json

import numpy as np
import pytest

from bluesky_autostm.analysis.tip import expected_lattices
from bluesky_autostm.model import Trial


@pytest.mark.parametrize(("spacing_nm", "bragg_pm", "count"), [(0.4, 3.0, 1), (0.11, 3.0, 0), (0.4, 0.06, 0)])
def test_only_a_lattice_that_atoms_could_make_is_expected_again(spacing_nm, bragg_pm, count):
    peaks = json.dumps((np.eye(2) / spacing_nm).tolist())
    seen = {"score": 2.0, "score_sd": 0.1, "has_lattice": True, "bragg_pm": bragg_pm, "peaks_per_nm": peaks}
    trials = [
        Trial(
            number=n, role="trial", bias_mV=100.0 * n, setpoint_pA=100, effort=1, microscope_time_s=n, **seen
        )
        for n in (1, 2, 3)
    ]
    known = {"material": None, "spacing_nm": None, "good_score": None}
    assert len(expected_lattices(trials, searched=True, least_allowed_MOhm=5, **known)) == count
