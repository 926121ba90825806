"""A crystal surface: a lattice as a sum of plane waves, with vacancies, a superstructure and steps."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .junction import decay_per_nm
from .landscape import Landscape
from .sites import TILE_CELLS, Sites, drawn_sites
from .surface import Box, Points, Probe, Terraces, spots

_ORDERS = np.array([(h, k) for h in range(4) for k in range(-3, 4) if (h, k) > (0, 0)])  # one of each pair
_REFERENCE_DECAY_PER_NM = decay_per_nm(4.5)
_FAINTEST = 0.005  # waves weaker than this share of the strongest are left out


@dataclass(frozen=True, kw_only=True)
class Crystal:
    constant_nm: float
    cell_angle_deg: float  # 60 for hexagonal, 90 for square
    rotation_deg: float
    sites: tuple[tuple[float, float], ...] = ((0.0, 0.0),)  # of the sublattices, in cell coordinates
    visible_sites: int = 1  # the first so many are the atoms that an image shows
    wave_pm: float  # amplitude of a first-order wave, if one sublattice carried all the current...
    wave_distance_nm: float  # ...at this distance from the apex's center
    vacancy_share: float = 0.0  # of the first sublattice
    vacancy_pm: float = 0.0  # depth, at the same distance
    superstructure_nm: float = 1.0  # the period of a moire pattern or charge wave
    superstructure_pm: float = 0.0  # amplitude of each of its three waves
    terraces: Terraces | Landscape
    seed: int = 0

    @cached_property
    def vectors_nm(self) -> NDArray:
        """The cell's two edges, as rows."""
        angles = np.radians([self.rotation_deg, self.rotation_deg + self.cell_angle_deg])
        return self.constant_nm * np.column_stack([np.cos(angles), np.sin(angles)])

    @cached_property
    def peaks_per_nm(self) -> NDArray:
        """The first-order peaks in cycles/nm, one of each pair."""
        return self._waves_per_nm[self._first_order] / (2 * math.pi)

    @cached_property
    def _to_cells(self) -> NDArray:
        return np.linalg.inv(self.vectors_nm)

    @cached_property
    def _waves_per_nm(self) -> NDArray:
        return 2 * math.pi * _ORDERS @ self._to_cells.T

    @cached_property
    def _lengths_per_nm(self) -> NDArray:
        return np.hypot(*self._waves_per_nm.T)

    @cached_property
    def _first_order(self) -> NDArray:
        return self._lengths_per_nm < 1.01 * self._lengths_per_nm.min()

    @cached_property
    def _at_contact_pm(self) -> NDArray:
        """Each wave's complex amplitude at zero distance, [wave, sublattice]."""
        fading = math.hypot(_REFERENCE_DECAY_PER_NM, self._lengths_per_nm.min()) - _REFERENCE_DECAY_PER_NM
        structure = np.exp(-2j * math.pi * _ORDERS @ np.transpose(self.sites))
        return self.wave_pm * math.exp(fading * self.wave_distance_nm) * structure

    @cached_property
    def _superstructure_per_nm(self) -> NDArray:
        angles = np.radians(self.rotation_deg + np.array([30, 150, 270]))
        length = 4 * math.pi / (math.sqrt(3) * self.superstructure_nm)
        return length * np.column_stack([np.cos(angles), np.sin(angles)])

    @cached_property
    def _vacant(self) -> NDArray:
        return np.random.default_rng(self.seed).random((TILE_CELLS, TILE_CELLS)) < self.vacancy_share

    @cached_property
    def _vacancies(self) -> Sites:
        return Sites(np.argwhere(self._vacant), self.vectors_nm)

    def amplitudes_pm(self, probe: Probe) -> NDArray:
        """Return each wave's complex amplitude: its structure factor times A0 exp(-gamma distance)."""
        fading = np.exp(-probe.fading_per_nm(self._lengths_per_nm) * probe.distance_nm)
        return self._at_contact_pm @ probe.shares * fading

    def peak_amplitudes_pm(self, probe: Probe) -> NDArray:
        """Return the amplitudes of the waves in `peaks_per_nm`."""
        return self.amplitudes_pm(probe)[self._first_order]

    def height_pm(self, points: Points, probe: Probe) -> NDArray:
        return self._detail_pm(points, probe) + self.terraces.height_pm(points, probe)

    def _detail_pm(self, points: Points, probe: Probe) -> NDArray:
        """Return the height above the terrace."""
        amplitudes_pm = self.amplitudes_pm(probe)
        sizes_pm = abs(amplitudes_pm)
        seen = sizes_pm > _FAINTEST * sizes_pm.max()
        height_pm = points.waves(self._waves_per_nm[seen], sizes_pm[seen], np.angle(amplitudes_pm[seen]))

        for vacancies_nm, _ in drawn_sites(self._vacancies, points.rough_box(5 * probe.blur_nm)).values():
            # A blunter or more distant tip spreads the same missing volume more widely.
            depth = min(self.wave_distance_nm / probe.distance_nm, 1.5)
            missing = spots(points, vacancies_nm, probe.blur_nm)
            height_pm -= np.minimum(missing, 1) * height_pm + depth * self.vacancy_pm * missing

        if self.superstructure_pm:
            waves_per_nm = self._superstructure_per_nm
            fading = np.exp(-probe.fading_per_nm(np.hypot(*waves_per_nm.T)) * probe.distance_nm)
            height_pm += points.waves(waves_per_nm, self.superstructure_pm * fading)
        return probe.contrast * height_pm

    @property
    def kind_names(self) -> tuple[str, ...]:
        return ("vacancy",)

    @property
    def defects(self) -> Sites:
        """Their kinds are places in `kind_names`."""
        return self._vacancies

    def vacancies_nm(self, low_nm: NDArray, high_nm: NDArray) -> NDArray:
        """Return the vacancies in a box, (n, 2)."""
        return self._vacancies.inside(Box(*low_nm, *high_nm))[0]

    def atoms_nm(self, low_nm: NDArray, high_nm: NDArray) -> NDArray:
        """Return the visible atoms in a box, (n, 2)."""
        cells = self._vacancies.all_cells(box := Box(*low_nm, *high_nm))
        vacant = self._vacant[tuple(cells.T % TILE_CELLS)]
        others = [cells + site for site in self.sites[1 : self.visible_sites]]
        places_nm = np.vstack([cells[~vacant], *others]) @ self.vectors_nm
        return places_nm[box.holds(places_nm)]
