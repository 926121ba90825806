from dataclasses import replace

import numpy as np
import pytest

from harness.mirroring import arriving, simulated_frame
from ophyd_devices.stm.backend import Images
from ophyd_devices.stm.nanonis import check_nanonis
from ophyd_devices.stm.nanonis.mirroring import MirrorDetector

ROWS, COLUMNS = np.mgrid[:32, :128]


def measured(images):
    detector = MirrorDetector()
    detector.is_mirrored(images)
    return detector.measured


def without_current(trace, retrace, mirrored, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1, (4, *ROWS.shape))
    frame = Images(
        z_pm=trace + noise[0],
        retrace_pm=retrace + noise[1],
        current_pA=noise[2],
        current_retrace_pA=noise[3],
        line_time_s=1,
    )
    return arriving(frame, mirrored)


def lattice(angle_deg, shift_px=0):
    angles = np.radians(angle_deg + np.array([0, 60, 120]))
    return sum(5 * np.cos(0.35 * np.cos(a) * (COLUMNS + shift_px) + 1.5 * np.sin(a) * ROWS) for a in angles)


def hum(per_pixel, turnaround_px=4):
    ticks = 2 * (128 + turnaround_px) * ROWS
    times = ticks + COLUMNS, ticks + 128 + turnaround_px + COLUMNS[:, ::-1]
    return [sum(20 / n * np.cos(n * per_pixel * time) for n in (1, 2, 3)) for time in times]


@pytest.mark.parametrize("mirrored", [True, False])
@pytest.mark.parametrize("lab", ["default", "hum", "air", "16-bit"])
@pytest.mark.parametrize("sample", ["graphene", "terraces"])
def test_the_first_short_scan_decides(sample, lab, mirrored):
    assert measured(arriving(simulated_frame(sample, lab, seed=0), mirrored)) is mirrored


@pytest.mark.parametrize("mirrored", [True, False])
@pytest.mark.parametrize("shift_px", [0, 9])  # 9 is half a period, which plain correlation gets wrong
def test_a_lattice_under_loud_hum_decides_where_the_current_says_nothing(mirrored, shift_px):
    forward, backward = hum(0.55)
    assert (
        measured(without_current(lattice(17) + forward, lattice(17, shift_px) + backward, mirrored))
        is mirrored
    )


@pytest.mark.parametrize("mirrored", [True, False])
def test_noise_hum_or_a_symmetric_lattice_never_decide_wrongly(mirrored):
    rng = np.random.default_rng(1)
    for seed in range(30):
        symmetric = lattice(30 * (seed % 2)), lattice(30 * (seed % 2), rng.uniform(-9, 9))
        for pair in (0, 0), hum(rng.uniform(0.05, 1)), hum(2 * np.pi * (seed + 3) / 264), symmetric:
            assert measured(without_current(*pair, mirrored, seed)) in (None, mirrored)


def test_a_guess_is_not_remembered_but_evidence_is():
    detector, slope = MirrorDetector(), 0.1 * COLUMNS
    assert detector.is_mirrored(without_current(slope, slope, mirrored=True))
    assert detector.measured is None
    assert not detector.is_mirrored(without_current(lattice(17), lattice(17), mirrored=False))
    assert not detector.is_mirrored(without_current(slope, slope, mirrored=True))


def test_weak_evidence_adds_up_but_noise_does_not():
    faint, noise = MirrorDetector(), MirrorDetector()
    for seed in range(16):
        frame = without_current(0, 0, mirrored=True, seed=seed)
        noise.is_mirrored(frame)
        forward, backward = (0.06 * np.gradient(z, axis=1) for z in (frame.z_pm, frame.retrace_pm))
        faint.is_mirrored(
            replace(
                frame,
                current_pA=frame.current_pA + forward,
                current_retrace_pA=frame.current_retrace_pA + backward,
            )
        )
        assert seed or faint.measured is None
    assert (faint.measured, noise.measured) == (True, None)


def test_a_stated_value_is_obeyed_and_a_wrong_one_is_reported(bench, caplog):
    b = bench("unmirrored_backward")
    b.instrument.raster = replace(b.instrument.raster, pixels=128, speed_nm_per_s=20)
    stm = b.stm(backward_mirrored=True)
    stm.trigger().wait()
    np.testing.assert_allclose(stm.retrace_pm.get()[:, ::-1], b.instrument.frame().retrace_pm, rtol=1e-6)
    assert "contradict backward_mirrored=True" in caplog.text
    stm.backend.close()
    assert "Backward lines arrive unmirrored." in [finding.message for finding in check_nanonis(b.address)]
