"""An image as a sum of atoms: Miyama and Hukushima's L1VM (arXiv:1703.08643), and what follows from it."""

from .errors import DecompositionError
from .find import find_atoms
from .published import ErrorCurve, Selection, cluster_sources, cross_validate
from .result import Atoms
from .solver import l1vm

__all__ = [
    "Atoms",
    "DecompositionError",
    "ErrorCurve",
    "Selection",
    "cluster_sources",
    "cross_validate",
    "find_atoms",
    "l1vm",
]
