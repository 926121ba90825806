"""Arrays in, frozen results out: lattices, image quality, atoms."""

from .lattice import Lattice
from .leveling import level
from .quality import Finding, Quality, assess, find_lattice
from .spectrum import amplitude_spectrum
from .stability import classify_stability

__all__ = [
    "Finding",
    "Lattice",
    "Quality",
    "amplitude_spectrum",
    "assess",
    "classify_stability",
    "find_lattice",
    "level",
]
