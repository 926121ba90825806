"""Frames as a Nanonis may send them, for the tests and the benchmark of `MirrorDetector`."""

from dataclasses import replace

from ophyd_devices.stm.backend import Images
from sim_ioc import make_instrument


def arriving(frame, mirrored):
    """A frame's images, with backward lines right to left or not."""
    step = -1 if mirrored else 1
    return Images(
        z_pm=frame.z_pm,
        retrace_pm=frame.retrace_pm[:, ::step],
        current_pA=frame.current_pA,
        current_retrace_pA=frame.current_retrace_pA[:, ::step],
        line_time_s=frame.line_time_s,
    )


def simulated_frame(sample, lab, seed):
    """A run's first short scan: 128 x 32 pixels, at the setting that the sample starts with."""
    scope = make_instrument(sample, seed, lab=lab).microscope
    full = scope.sample.raster
    return scope.scan(
        replace(full, width_nm=full.width_nm / 2, height_nm=full.height_nm / 2, pixels=128, lines=32)
    )
