"""What a decomposition finds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..inputs import as_image
from ..lattice import Lattice
from ..leveling import level
from .kernel import render
from .pixels import without_background
from .unjudged import on_one_level

# The columns of a record's "atoms" array. Stored runs depend on this order: only ever append.
_COLUMNS: dict[str, slice | int] = {
    "xy_px": np.s_[0:2],
    "strength": 2,
    "uncertainty_px": np.s_[3:5],
    "displacement_px": np.s_[5:7],
    "strain": np.s_[7:10],
    "adatom": 10,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Atoms:
    """The atoms centered inside a frame. Points are (x, y), with pixel centers at whole numbers.

    Displacement and strain are measured from the frame's own mean lattice, so that the uniform shear of
    drift is not in them. They are NaN for an atom that has no place in a lattice.
    """

    xy_px: NDArray[np.float64]  # (n, 2)
    strength: NDArray[np.float64]  # (n,) an atom's volume, in the image's unit times px^2: L1VM's x
    uncertainty_px: NDArray[np.float64]  # (n, 2) standard errors of x and y
    displacement_px: NDArray[np.float64]  # (n, 2)
    strain: NDArray[np.float64]  # (n, 3) xx, yy, xy
    adatom: NDArray[np.bool_]  # (n,) off the lattice's sites, or far brighter than its neighbors
    vacancies_px: NDArray[np.float64]  # (m, 2)
    unjudged: NDArray[
        np.bool_
    ]  # an image: True on steps, tall adsorbates and bad lines, where none is counted
    other_sources: NDArray[np.float64]  # (k, 3) x, y, strength: the rest of `model`, mostly past the edge
    covariance_px2: NDArray[np.float64]  # (2, 2) of the Gaussian that all atoms share
    lam: float  # L1VM's penalty: an atom enters where the residual's overlap with it exceeds this
    cell_px: NDArray[np.float64] | None  # (2, 2) the mean lattice's translations, as rows
    shape: tuple[int, int]  # of the image
    size_nm: tuple[float, float] | None

    def __len__(self) -> int:
        return len(self.xy_px)

    def __repr__(self) -> str:
        counts = f"{len(self)} atoms, {len(self.vacancies_px)} vacancies, {self.adatom.sum()} adatoms"
        return f"<Atoms: {counts}, sigma {self.sigma_px:.3g} px>"

    @property
    def sigma_px(self) -> float:
        """The atoms' width: the geometric mean over the Gaussian's two axes."""
        return float(np.linalg.det(self.covariance_px2) ** 0.25)

    @property
    def height(self) -> NDArray[np.float64]:
        """The peak of each atom's Gaussian, in the image's unit."""
        return self.strength / (2 * np.pi * self.sigma_px**2)

    @property
    def pixel_nm(self) -> NDArray[np.float64]:
        """A pixel's width and height; NaN if the frame's size was not given."""
        return np.divide(self.size_nm or (np.nan, np.nan), self.shape[::-1])

    @property
    def xy_nm(self) -> NDArray[np.float64]:
        """Positions from the frame's top left corner, which is half a pixel before the first center."""
        return (self.xy_px + 0.5) * self.pixel_nm

    @property
    def vacancies_nm(self) -> NDArray[np.float64]:
        return (self.vacancies_px + 0.5) * self.pixel_nm

    @property
    def lattice(self) -> Lattice | None:
        """The mean lattice of the atoms, drift included; None without one, or without the frame's size."""
        if self.cell_px is None or self.size_nm is None:
            return None
        return Lattice(np.linalg.inv(self.cell_px * self.pixel_nm).T)

    @property
    def uniform_strain(self) -> NDArray[np.float64]:
        """The strain (xx, yy, xy) that takes the nearest regular lattice of equal area to the mean one.

        In one frame, drift and miscalibration cannot be told from a uniformly strained crystal.
        """
        if self.cell_px is None:
            return np.full(3, np.nan)
        cell = self.cell_px * (self.pixel_nm if self.size_nm else 1)
        stretches = []
        for regular in (np.eye(2), np.array([[1, 0], [0.5, 0.75**0.5]])):
            _, lengths, axes = np.linalg.svd(np.linalg.solve(regular, cell))
            stretches.append(axes.T * (lengths / np.sqrt(lengths.prod()) - 1) @ axes)
        (xx, xy), (_, yy) = min(stretches, key=np.linalg.norm)
        return np.array([xx, yy, xy])

    def model(self) -> NDArray[np.float64]:
        """Draw the atoms, with no background."""
        sources = np.vstack([np.column_stack([self.xy_px, self.strength]), self.other_sources])
        return render(sources[:, :2], sources[:, 2], self.covariance_px2, self.shape)

    def residual(self, image: ArrayLike) -> NDArray[np.float64]:
        """What the atoms, line offsets and a smooth background leave of the image that they came from."""
        heights = as_image(image)
        if heights.shape != self.shape:
            raise ValueError(f"These atoms are from an image of shape {self.shape}, not {heights.shape}.")
        rest = heights - self.model()
        rest = np.where(
            np.isnan(rest) | self.unjudged, np.nan, level(on_one_level(rest, self.unjudged), "lines")
        )
        return without_background(rest, 6 * np.sqrt(self.covariance_px2.diagonal()))

    def table(self) -> dict[str, NDArray]:
        """Columns with a row for each atom. Those in nm are NaN if the frame's size was not given."""
        pairs = {
            "{}_px": self.xy_px,
            "{}_nm": self.xy_nm,
            "{}_sd_px": self.uncertainty_px,
            "{}_sd_nm": self.uncertainty_px * self.pixel_nm,
            "displacement_{}_px": self.displacement_px,
            "displacement_{}_nm": self.displacement_px * self.pixel_nm,
        }
        return {
            **{name.format(axis): xy[:, i] for name, xy in pairs.items() for i, axis in enumerate("xy")},
            "strength": self.strength,
            "height": self.height,
            **{f"strain_{part}": self.strain[:, i] for i, part in enumerate(("xx", "yy", "xy"))},
            "adatom": self.adatom,
        }

    def to_record(self) -> dict[str, Any]:
        """Scalars and three 2-D float arrays, which may have no rows: the data of one event."""
        frame = {
            "shape": self.shape,
            "size_nm": self.size_nm,
            "covariance_px2": self.covariance_px2.tolist(),
            "cell_px": None if self.cell_px is None else self.cell_px.tolist(),
            "unjudged": np.flatnonzero(np.diff(self.unjudged.ravel(), prepend=False)).tolist(),
        }
        return {
            "atoms": np.column_stack([getattr(self, name) for name in _COLUMNS]),
            "vacancies_px": self.vacancies_px,
            "other_sources": self.other_sources,
            "atom_count": len(self),
            "vacancy_count": len(self.vacancies_px),
            "other_count": len(self.other_sources),
            "sigma_px": self.sigma_px,
            "lam": self.lam,
            "geometry": json.dumps(frame),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Undo `to_record`. An array with no rows may be left out or padded: the counts decide."""
        frame = json.loads(str(record["geometry"]))

        def array(name: str, count: str, width: int) -> NDArray:
            rows = int(record[count])
            return np.asarray(record[name], dtype=float)[:rows] if rows else np.empty((0, width))

        rows = array("atoms", "atom_count", 11)
        columns: dict[str, Any] = {name: rows[:, where] for name, where in _COLUMNS.items()}
        # The pixels, counted row by row, at which the mask switches. Older records have no mask.
        switches = np.zeros(frame["shape"], bool)
        switches.flat[frame.get("unjudged", [])] = True
        return cls(
            unjudged=np.logical_xor.accumulate(switches.ravel()).reshape(switches.shape),
            **columns | {"adatom": columns["adatom"] > 0},
            vacancies_px=array("vacancies_px", "vacancy_count", 2),
            other_sources=array("other_sources", "other_count", 3),
            covariance_px2=np.array(frame["covariance_px2"]),
            lam=float(record["lam"]),
            cell_px=frame["cell_px"] and np.array(frame["cell_px"]),
            shape=tuple(frame["shape"]),
            size_nm=frame["size_nm"] and tuple(frame["size_nm"]),
        )
