"""What makes the density of states vary with place: defects, a surface state, domains and puddles.

Each is a few fixed densities, mixed in shares that depend on the place. Integrating over energy is linear,
so it is done once for each density, and the same mixing then serves an image, a spectrum and a whole grid.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, j0, y0

from .crystal import Crystal
from .density import DensityOfStates, Resonance
from .field import Field
from .sites import drawn_sites
from .surface import Points, Probe, spots

_SHARP_BLUR_NM = 0.19  # the blur at which a defect's state has its stated height
_NO_STATES_MV = 1e-5  # a resonance that the bias reaches less of is left out
_FREE_ELECTRON_MEV_NM2 = 38.1  # hbar^2 / 2m
_WAVE_STEP_NM, _WAVE_STEPS = 0.08, 150  # the distances from a scatterer that are tabulated
_MOST_SCATTERERS = 1000  # in a wider view the waves are far smaller than a pixel, and are not drawn
_MOST_PAIRS = 1 << 18  # of a point and a scatterer, computed at once
_SHIFTS = np.linspace(-3, 3, 37)  # of the bands in a puddle, in standard deviations


class LocalStates(Protocol):
    def densities(self, energy_meV: NDArray, temperature_K: float, host: DensityOfStates) -> NDArray:
        """Return what may be added to the host's density, [row, energy]."""

    def mixed(self, rows: NDArray, points: Points, probe: Probe, crystal: Crystal) -> NDArray | None:
        """Mix integrals of those densities, [row, bias], for each point, [point, bias]. None is nothing."""


@dataclass(frozen=True, kw_only=True)
class DefectState:
    """Resonances on each defect of one kind. In a superconductor they vanish with the gap."""

    kind: str
    resonances: tuple[Resonance, ...]
    sd_nm: float = 0.3  # before the tip blurs it

    @property
    def peak_meV(self) -> float:
        """The energy of the tallest resonance."""
        return max(self.resonances, key=lambda resonance: resonance[2])[0]

    def densities(self, energy_meV: NDArray, temperature_K: float, host: DensityOfStates) -> NDArray:
        share = host.paired(temperature_K)
        scaled = tuple((share * at, sd, share * height) for at, sd, height in self.resonances)
        return DensityOfStates(flat=0, resonances=scaled)(energy_meV)[None]

    def mixed(self, rows: NDArray, points: Points, probe: Probe, crystal: Crystal) -> NDArray | None:
        sd_nm = math.hypot(self.sd_nm, probe.blur_nm)
        found = drawn_sites(crystal.defects, points.rough_box(5 * sd_nm)).get(
            crystal.kind_names.index(self.kind)
        )
        if not found or abs(rows).max() < _NO_STATES_MV:
            return None
        near = spots(points, found[0], sd_nm)
        return near.reshape(-1, 1) * (rows * (math.hypot(self.sd_nm, _SHARP_BLUR_NM) / sd_nm) ** 2)


@dataclass(frozen=True, kw_only=True)
class SurfaceState:
    """A two-dimensional band of nearly free electrons, which every defect scatters once.

    For an s-wave with phase shift d, the density changes by Re[(exp(2 i d) - 1) H0(k r)^2] / 2, where H0 is
    the Hankel function. Far away that is a wave of period pi / k, which fades as 1 / kr.
    """

    onset_meV: float
    mass: float  # in electron masses
    height: float = 0.8  # of the step in rho
    onset_width_meV: float = 6.0
    phase_shift: float = -1.2
    coherence_nm: float = 15.0

    def densities(self, energy_meV: NDArray, temperature_K: float, host: DensityOfStates) -> NDArray:
        """Return the step, and then its change at each distance from a scatterer."""
        step = self.height * expit((energy_meV - self.onset_meV) / self.onset_width_meV)
        above_meV = np.maximum(energy_meV - self.onset_meV, self.onset_width_meV)
        distances_nm = _WAVE_STEP_NM * np.arange(_WAVE_STEPS + 1)[:, None]
        # Within the scatterer's core the Hankel function diverges, and the density does not.
        phases = np.maximum(distances_nm * np.sqrt(self.mass * above_meV / _FREE_ELECTRON_MEV_NM2), 0.6)
        waves = ((np.exp(2j * self.phase_shift) - 1) * (j0(phases) + 1j * y0(phases)) ** 2).real / 2
        fading = np.exp(-2 * distances_nm / self.coherence_nm) * (1 - (distances_nm / distances_nm[-1]) ** 4)
        return np.vstack([step, step * waves * fading])

    def mixed(self, rows: NDArray, points: Points, probe: Probe, crystal: Crystal) -> NDArray:
        found = drawn_sites(crystal.defects, points.rough_box(_WAVE_STEP_NM * _WAVE_STEPS)).values()
        centers_nm = np.vstack([np.empty((0, 2)), *(places_nm for places_nm, _ in found)])
        x_nm, y_nm = points.x_nm.reshape(-1, 1), points.y_nm.reshape(-1, 1)
        local_nm = (centers_nm if len(centers_nm) <= _MOST_SCATTERERS else centers_nm[:0]) - points.origin_nm
        total, batch = np.tile(rows[0], (len(x_nm), 1)), max(_MOST_PAIRS // len(x_nm), 1)
        for first in range(0, len(local_nm), batch):
            at_x_nm, at_y_nm = local_nm[first : first + batch].astype(np.float32).T
            steps = np.sqrt((x_nm - at_x_nm) ** 2 + (y_nm - at_y_nm) ** 2) / _WAVE_STEP_NM
            near = steps < _WAVE_STEPS
            beyond, below = np.modf(steps[near])
            # For each point, the share that it has of each tabulated distance and of the next.
            pattern = below.astype(np.intp), np.append(0, np.cumsum(near.sum(1)))
            for share, table in ((1 - beyond, rows[1:-1]), (beyond, rows[2:])):
                total += csr_array((share, *pattern), shape=(len(x_nm), _WAVE_STEPS)) @ table
        return total


@dataclass(frozen=True, kw_only=True)
class Domains:
    """Half the surface has another density of states, and the walls between may have a state of their own."""

    other: DensityOfStates
    where: Field
    wall_nm: float = 0.6
    wall_resonances: tuple[Resonance, ...] = ()

    def densities(self, energy_meV: NDArray, temperature_K: float, host: DensityOfStates) -> NDArray:
        wall = DensityOfStates(flat=0, resonances=self.wall_resonances)
        return np.array([self.other(energy_meV, temperature_K) - host(energy_meV), wall(energy_meV)])

    def mixed(self, rows: NDArray, points: Points, probe: Probe, crystal: Crystal) -> NDArray:
        sharpness = self.where.length_nm / math.hypot(self.wall_nm, probe.blur_nm)
        inside = expit(2 * sharpness * self.where(points).ravel())
        return np.column_stack([inside, 4 * inside * (1 - inside)]) @ rows


@dataclass(frozen=True, kw_only=True)
class Puddles:
    """Charges under the surface shift its bands up and down."""

    sd_meV: float
    where: Field

    def densities(self, energy_meV: NDArray, temperature_K: float, host: DensityOfStates) -> NDArray:
        return host(energy_meV - self.sd_meV * _SHIFTS[:, None]) - host(energy_meV)

    def mixed(self, rows: NDArray, points: Points, probe: Probe, crystal: Crystal) -> NDArray:
        return between_rows(rows, np.interp(self.where(points).ravel(), _SHIFTS, np.arange(len(_SHIFTS))))


def between_rows(rows: NDArray, indices: NDArray) -> NDArray:
    """Interpolate a table linearly at fractional rows, and continue it straight past its ends."""
    below = np.clip(np.floor(indices), 0, len(rows) - 2).astype(np.intp)
    lower = rows.take(below, axis=0)
    return lower + (indices - below)[:, None] * (rows.take(below + 1, axis=0) - lower)
