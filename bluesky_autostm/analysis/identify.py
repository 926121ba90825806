"""Which of the patterns in a scan is the one to score, and why there is none."""

from dataclasses import dataclass

import numpy as np

from .detection import CLEAR, Found, PeakMap, find_rows, matches_spacing, on_lattice, search
from .lattice import Lattice, Rows

# No crystal has rows of atoms further apart, even with a scanner that reads half as much again.
_WIDEST_ROWS_NM = 1.3
# Most crystals have rows of atoms closer than this.
USUAL_ATOMS_NM = 0.5


@dataclass(frozen=True)
class Wanted:
    """What the caller of `assess` knows of the lattice, and will accept."""

    expected: Lattice | None
    spacing_nm: float | None
    handbook_nm: float | None
    accept_superstructure: bool

    def names(self, rows: Rows) -> bool:
        """Return whether these are the rows to score. One wave alone is never scored unasked."""
        return bool(self.spacing_nm and matches_spacing(rows, self.spacing_nm))


def identify(peak_map: PeakMap, wanted: Wanted) -> tuple[Found, str]:
    """Return the lattice to score and the superstructure, and both in words."""
    expected, known_nm = wanted.expected, wanted.spacing_nm or wanted.handbook_nm
    found = search(peak_map, known_nm, expected)
    lattice = found.atoms
    if lattice is None:
        return _without_lattice(peak_map, wanted)
    is_named = known_nm and matches_spacing(lattice, known_nm)
    if not (found.as_expected or is_named) and _may_be_alias(peak_map, lattice, known_nm):
        pixel_nm = (peak_map.frame.size_nm / peak_map.frame.shape[::-1]).min()
        why = f"pixels of {pixel_nm:.2g} nm are too coarse to tell this pattern from an alias of finer atoms"
        return Found(), f"no lattice: {why}"
    is_coarse = not (is_named or _has_atomic_detail(peak_map, lattice))
    if wanted.accept_superstructure and not (wanted.spacing_nm or is_named):
        if found.as_expected and _has_wide_rows(lattice):
            # A better setting may bring out the atoms under the pattern that was followed so far.
            blind, words = identify(peak_map, Wanted(None, None, wanted.handbook_nm, False))
            if blind.atoms and blind.atoms.area_nm2 < lattice.area_nm2 / 2:
                return blind, words
        if is_coarse and (not expected or lattice.area_nm2 < 2 * expected.area_nm2):
            return Found(lattice, lattice), f"no atoms, but a superstructure: {lattice}"
    if not (found.as_expected or is_named):
        if is_coarse or (expected and lattice.area_nm2 > 2 * expected.area_nm2):
            return Found(None, lattice), f"no atomic lattice, only a superstructure: {lattice}"
        if wanted.spacing_nm:
            return Found(), f"no lattice of {wanted.spacing_nm:g} nm; the image has another: {lattice}"
    return found, f"{lattice}" + (f"; superstructure: {found.superstructure}" if found.superstructure else "")


def _without_lattice(peak_map: PeakMap, wanted: Wanted) -> tuple[Found, str]:
    """Return the rows that show, if any. Where a lattice is known, they are only a poor image of it."""
    rows, is_real = (None, False) if wanted.expected else find_rows(peak_map)
    has_retrace = peak_map.frame.retrace is not None
    if rows and wanted.names(rows) and (is_real or not has_retrace):
        return Found(rows=rows), str(rows)
    if not rows or rows.spacing_nm > _WIDEST_ROWS_NM or _may_be_alias(peak_map, rows, wanted.handbook_nm):
        return Found(), f"no lattice: {_why_none(peak_map, wanted.expected)}"
    cure = f"give spacing_nm={rows.spacing_nm:.2g} to score them"
    if is_real:
        return Found(rows=rows), f"no lattice: only {rows}; {cure}"
    cure = "they will show at another scan angle" if has_retrace else cure
    return Found(), f"no lattice: only hum, or {rows}; if the rows are real, {cure}"


def _may_be_alias(peak_map: PeakMap, lattice: Lattice | Rows, known_nm: float | None) -> bool:
    """Whether the pixels are too coarse for the atoms, and the pattern is only a few pixels wide."""
    pixel_nm = (peak_map.frame.size_nm / peak_map.frame.shape[::-1]).min()
    rows_nm = lattice.spacing_nm if isinstance(lattice, Rows) else 1 / np.hypot(*lattice.peaks_per_nm.T).max()
    return bool(2 * pixel_nm > (known_nm or USUAL_ATOMS_NM) and rows_nm < 4 * pixel_nm)


def _has_wide_rows(lattice: Lattice) -> bool:
    return bool(np.hypot(*lattice.peaks_per_nm.T).min() <= 1 / _WIDEST_ROWS_NM)


def _has_atomic_detail(peak_map: PeakMap, lattice: Lattice) -> bool:
    """Whether most of the lattice's power is in waves as short as atoms make: Si 7x7's, not a moire's."""
    size_nm = peak_map.frame.size_nm
    if not _has_wide_rows(lattice):
        return True
    peaks = peak_map.clear
    peaks = peaks[on_lattice(peaks.bins, lattice.peaks_per_nm[:2] * size_nm)]
    fine = np.hypot(*(peaks.bins / size_nm).T) > 1 / _WIDEST_ROWS_NM
    return bool(peaks.power[fine].sum() > peaks.power[~fine].sum())


def _why_none(peak_map: PeakMap, expected: Lattice | None) -> str:
    frame = peak_map.frame
    pixel_nm = (frame.size_nm / frame.shape[::-1]).max()
    clear = np.count_nonzero(peak_map.peaks.contrast > 2 * CLEAR)
    if expected:
        return "the expected peaks do not stand out of the noise"
    if pixel_nm > 0.2:
        return f"none shows, and pixels of {pixel_nm:.2g} nm are too coarse for most atoms"
    if clear == 1:
        return "the image is periodic in one direction only"
    return f"its {clear} peaks do not form one" if clear else "no peak stands out of the noise"
