"""A scanning tunneling microscope's physics: seeded, with no sockets and no wall clock.

>>> scope = Microscope(make_sample("graphene"), seed=0)
>>> scope.bias_mV, scope.setpoint_pA = 20, 1500
>>> scope.scan(Raster(3, 3, pixels=64, lines=32)).z_pm.shape
(32, 64)
"""

from .dirt import Dirt
from .environment import IDEAL, ROOM_TEMPERATURE, Environment
from .labs import LABS, Lab, Link, make_lab
from .microscope import Microscope
from .quality import TrueQuality
from .raster import Raster, SimulatedFrame
from .sample import Sample
from .samples import LATTICE_SAMPLES, SAMPLES, make_sample
from .scanned import sample_from_image
from .sweep import LockIn, SimulatedSpectrum, SweepPlan
from .tip import TIPS, Tip
from .true_area import TrueArea, true_area
from .true_spectra import TrueDefects, true_defects, true_grid, true_spectra
from .truth import true_atoms_px, true_defects_px, true_peaks_per_nm, true_vacancies_px

__all__ = [
    "IDEAL",
    "LABS",
    "LATTICE_SAMPLES",
    "ROOM_TEMPERATURE",
    "SAMPLES",
    "TIPS",
    "Dirt",
    "Environment",
    "Lab",
    "Link",
    "LockIn",
    "Microscope",
    "Raster",
    "Sample",
    "SimulatedFrame",
    "SimulatedSpectrum",
    "SweepPlan",
    "Tip",
    "TrueArea",
    "TrueDefects",
    "TrueQuality",
    "make_lab",
    "make_sample",
    "sample_from_image",
    "true_area",
    "true_atoms_px",
    "true_defects",
    "true_defects_px",
    "true_grid",
    "true_peaks_per_nm",
    "true_spectra",
    "true_vacancies_px",
]
