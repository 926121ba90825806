"""A two-dimensional lattice, described by its first-order Fourier peaks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# Piezo calibration and mild drift bend a real lattice by this much without hiding its symmetry.
HEXAGONAL_TOLERANCE = 1.3
_SQUARE_TOLERANCE = 1.15
_ANGLE_TOLERANCE_DEG = 7.0


def reduced_basis(first: NDArray, second: NDArray) -> NDArray:
    """The two shortest vectors that span the same lattice, at an angle of 60 to 90 degrees (Lagrange)."""
    while True:
        if first @ first > second @ second:
            first, second = second, first
        overlap = float(first @ second / (first @ first))
        # A hexagonal cell has exactly a half, where rounding errors would step to and fro for ever.
        if abs(overlap) < 0.5 + 1e-9:
            return np.array([first, second if first @ second >= 0 else -second])
        second = second - round(overlap) * first


@dataclass(frozen=True, eq=False, init=False)
class Lattice:
    """A two-dimensional lattice.

    Parameters
    ----------
    peaks_per_nm
        Its two or three first-order Fourier peaks (kx, ky) in cycles/nm, one of each +/- pair, with y down
        the rows.

    Examples
    --------
    >>> Lattice([(2, 0), (0, 2)]).constants_nm
    (0.5, 0.5)
    """

    peaks_per_nm: NDArray[np.float64]

    def __init__(self, peaks_per_nm: ArrayLike) -> None:
        peaks = np.array(peaks_per_nm, dtype=float)
        if peaks.shape not in ((2, 2), (3, 2)) or not np.isfinite(peaks).all():
            raise ValueError(
                f"A lattice needs two or three finite peaks (kx, ky) in cycles/nm, not {peaks.tolist()}. "
                "Give one of each +/- pair, as in Quality.peaks_per_nm of a scan that shows the lattice."
            )
        if abs(np.linalg.det(peaks[:2])) <= 1e-3 * np.prod(np.hypot(*peaks[:2].T)):
            raise ValueError(f"The peaks {peaks[:2].tolist()} lie on one line. Give two lattice directions.")
        peaks.flags.writeable = False
        object.__setattr__(self, "peaks_per_nm", peaks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lattice) and np.array_equal(self.peaks_per_nm, other.peaks_per_nm)

    def __hash__(self) -> int:
        return hash(tuple(self.peaks_per_nm.flat))

    @property
    def vectors_nm(self) -> NDArray[np.float64]:
        """The two shortest translations (x, y), as rows."""
        return reduced_basis(*np.linalg.inv(self.peaks_per_nm[:2]).T)

    @property
    def constants_nm(self) -> tuple[float, float]:
        """The lengths of the primitive cell's sides, the shorter first."""
        short, long = np.hypot(*self.vectors_nm.T)
        return float(short), float(long)

    @property
    def area_nm2(self) -> float:
        """The area of the primitive cell."""
        return float(abs(np.linalg.det(self.vectors_nm)))

    @property
    def angle_deg(self) -> float:
        """The angle between the cell's sides: 60 for a hexagonal lattice, 90 for a square one."""
        first, second = self.vectors_nm
        return float(np.degrees(np.arccos(first @ second / np.prod(self.constants_nm))))

    @property
    def rotation_deg(self) -> float:
        """The direction of the shorter side, from x towards y, from 0 to 180."""
        x, y = self.vectors_nm[0]
        return float(np.degrees(np.arctan2(y, x)) % 180)

    @property
    def distortion(self) -> float:
        """The stretch that makes this lattice of a regular one: hexagonal for three peaks, square for two."""
        first, second = self.peaks_per_nm[:2]
        ideal = np.eye(2)
        if len(self.peaks_per_nm) == 3:
            third = self.peaks_per_nm[2]
            is_difference = min(np.hypot(*(first - second - sign * third)) for sign in (1, -1))
            is_sum = min(np.hypot(*(first + second - sign * third)) for sign in (1, -1))
            ideal[1] = 0.5 if is_difference < is_sum else -0.5, np.sqrt(0.75)
        return float(np.linalg.cond(np.linalg.solve(ideal, [first, second])))

    @property
    def kind(self) -> str:
        """One of "hexagonal", "square", "rectangular" and "oblique", which is what strong drift leaves."""
        if len(self.peaks_per_nm) == 3:
            return "hexagonal" if self.distortion < HEXAGONAL_TOLERANCE else "oblique"
        if self.distortion < _SQUARE_TOLERANCE:
            return "square"
        if self.angle_deg > 90 - _ANGLE_TOLERANCE_DEG:
            return "rectangular"
        short, long = self.constants_nm
        return "hexagonal" if self.angle_deg < 60 + _ANGLE_TOLERANCE_DEG and long < 1.1 * short else "oblique"

    def __str__(self) -> str:
        short, long = self.constants_nm
        return f"{self.kind}, {short:.3g} x {long:.3g} nm at {self.angle_deg:.0f} degrees"

    def to_dict(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "constants_nm": list(self.constants_nm),
            "angle_deg": self.angle_deg,
            "rotation_deg": self.rotation_deg,
            "peaks_per_nm": self.peaks_per_nm.tolist(),
        }


@dataclass(frozen=True)
class Rows:
    """Rows of atoms or dimers, periodic in one direction only.

    Parameters
    ----------
    peak_per_nm
        Their Fourier peak (kx, ky) in cycles/nm, with y down the image.

    Examples
    --------
    >>> print(Rows((1.0, -1.0)))
    rows 0.707 nm apart at 45 degrees
    """

    peak_per_nm: tuple[float, float]

    @property
    def spacing_nm(self) -> float:
        return float(1 / np.hypot(*self.peak_per_nm))

    @property
    def rotation_deg(self) -> float:
        """The direction along the rows, from x towards y, from 0 to 180."""
        kx, ky = self.peak_per_nm
        return float(np.degrees(np.arctan2(kx, -ky)) % 180)

    def __str__(self) -> str:
        return f"rows {self.spacing_nm:.3g} nm apart at {self.rotation_deg:.0f} degrees"

    def to_dict(self) -> dict[str, Any]:
        return {
            "spacing_nm": self.spacing_nm,
            "rotation_deg": self.rotation_deg,
            "peak_per_nm": list(self.peak_per_nm),
        }
