"""A scanning tunneling microscope's physics: seeded, with no sockets and no wall clock.

>>> scope = Microscope(make_sample("graphene"), seed=0)
>>> scope.bias_mV, scope.setpoint_pA = 20, 1500
>>> scope.scan(Raster(3, 3, pixels=64, lines=32)).z_pm.shape
(32, 64)
"""

from .environment import IDEAL, ROOM_TEMPERATURE, Environment
from .microscope import Microscope
from .raster import Frame, Raster
from .samples import LATTICE_SAMPLES, SAMPLES, Sample, make_sample
from .scanned import sample_from_image
from .tip import TIPS, Tip
from .truth import true_atoms_px, true_peaks_per_nm, true_vacancies_px

__all__ = [
    "IDEAL",
    "LATTICE_SAMPLES",
    "ROOM_TEMPERATURE",
    "SAMPLES",
    "TIPS",
    "Environment",
    "Frame",
    "Microscope",
    "Raster",
    "Sample",
    "Tip",
    "make_sample",
    "sample_from_image",
    "true_atoms_px",
    "true_peaks_per_nm",
    "true_vacancies_px",
]
