"""A microscope with one effect switched on at a time, and ways to measure its frames."""

from dataclasses import replace

import numpy as np

from sim_ioc.physics import IDEAL, Microscope, Tip, make_sample, true_peaks_per_nm
from sim_ioc.physics.surface import Terraces

FLAT = Terraces(step_pm=0, tilt_pm_per_nm=(0, 0))
TIP = Tip()
DECAY_PER_NM = 21.7  # 2 kappa at 4.5 eV


def bench(name="metal", bias_mV=10, setpoint_pA=100, *, tip=TIP, seed=0, surface=None, **effects):
    """A perfect, level crystal that leaves the tip alone, in an ideal environment but for `effects`."""
    sample = make_sample(name)
    surface = surface or replace(sample.surface, vacancy_share=0, superstructure_pm=0, terraces=FLAT)
    sample = replace(
        sample, surface=surface, hopping_MOhm=0, start_bias_mV=bias_mV, start_setpoint_pA=setpoint_pA
    )
    return Microscope(sample, seed, tip, replace(IDEAL, **effects))


def waves(scope, frame, image=None):
    """The complex amplitude of each first-order wave, by least squares."""
    image = frame.z_pm if image is None else image
    rows, columns = np.indices(image.shape).reshape(2, -1)
    places_nm = np.column_stack([columns / image.shape[1], rows / image.shape[0]]) * frame.size_nm
    phases = 2 * np.pi * places_nm @ true_peaks_per_nm(scope, frame).T
    design = np.column_stack([np.cos(phases), -np.sin(phases), np.ones(len(rows)), places_nm])
    real, imaginary = np.linalg.lstsq(design, image.ravel())[0][:-3].reshape(2, -1)
    return real + 1j * imaginary
