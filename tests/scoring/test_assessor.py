"""Which lattice a run believes, when its frames show different ones."""

import numpy as np
import pytest

from bluesky_autostm.analysis.frames import Assessor
from bluesky_autostm.model import Frame


def frame_of(spacing_nm, angles_deg, height):
    y, x = np.indices((96, 96)) * 3 / 96
    turns = np.radians(angles_deg)
    waves = sum(np.cos(2 * np.pi * (x * np.cos(turn) + y * np.sin(turn)) / spacing_nm) for turn in turns)
    trace, retrace = height * waves + np.random.default_rng(0).normal(size=(2, 96, 96))
    junction = {"bias_mV": 500, "setpoint_pA": 100, "feedback": True}
    place = {"size_nm": (3, 3), "center_nm": (0, 0), "angle_deg": 0, "line_time_s": 1, "time_s": 0}
    return Frame(channels={"z_pm": trace, "retrace_pm": retrace}, **place, **junction)


def test_a_plain_lattice_replaces_a_faint_finer_one_that_does_not_fit_it_and_stays():
    faint, plain = frame_of(0.19, (40, 130), 0.3), frame_of(0.3, (15, 75, 135), 2)
    assessor = Assessor()
    assert assessor.assess(faint).lattice.kind == "square"
    assert assessor.assess(plain).score > 2
    assessor.assess(faint)
    assert assessor.lattice.kind == "hexagonal"


def test_a_superstructure_of_faint_atoms_does_not_replace_them():
    assessor = Assessor()
    assessor.assess(frame_of(0.21, (15, 75, 135), 0.3))
    assert not assessor.assess(frame_of(0.21 * 3**0.5, (45, 105, 165), 2)).has_lattice
    assert assessor.lattice.constants_nm[0] == pytest.approx(0.2425, rel=0.03)


def test_a_strip_of_a_few_lines_does_not_replace_the_known_lattice():
    assessor, other = Assessor(), frame_of(0.11, (20, 80, 140), 5).crop(np.s_[:15, :])
    known = assessor.assess(frame_of(0.3, (15, 75, 135), 0.3)).lattice
    assert assessor.assess(other).lattice.area_nm2 < known.area_nm2 / 2
    assert assessor.lattice == known
