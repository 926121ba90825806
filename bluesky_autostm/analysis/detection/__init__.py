"""Finding lattices: peaks, the evidence that pairs of them form a lattice, and which is the atoms'."""

from .peaks import CLEAR, PeakMap, on_lattice
from .search import Found, find_rows, matches_spacing, search

__all__ = ["CLEAR", "Found", "PeakMap", "find_rows", "matches_spacing", "on_lattice", "search"]
