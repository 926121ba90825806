"""Arrays in, frozen results out: lattices, image quality, atoms."""

from .areas import find_flat_areas
from .atoms import Atoms, DecompositionError, find_atoms, l1vm
from .blobs import find_atoms_fft_log
from .defects import DefectKind, Defects, defects_table, find_defects
from .diagnosis import Finding
from .drift import Shift, estimate_shift
from .features import FeatureChange, FeatureScore, compare_features, find_feature_window, score_features
from .lattice import Lattice, Rows
from .leveling import level
from .materials import LATTICE_CONSTANTS_NM, lattice_constant_nm
from .quality import Quality, assess, find_lattice
from .spectra import SpectrumQuality, assess_spectrum
from .spectrum import amplitude_spectrum
from .stability import classify_stability

__all__ = [
    "LATTICE_CONSTANTS_NM",
    "Atoms",
    "DecompositionError",
    "DefectKind",
    "Defects",
    "FeatureChange",
    "FeatureScore",
    "Finding",
    "Lattice",
    "Quality",
    "Rows",
    "Shift",
    "SpectrumQuality",
    "amplitude_spectrum",
    "assess",
    "assess_spectrum",
    "classify_stability",
    "compare_features",
    "defects_table",
    "estimate_shift",
    "find_atoms",
    "find_atoms_fft_log",
    "find_defects",
    "find_feature_window",
    "find_flat_areas",
    "find_lattice",
    "l1vm",
    "lattice_constant_nm",
    "level",
    "score_features",
]
