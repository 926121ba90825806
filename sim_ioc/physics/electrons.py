"""A sample's electrons at one temperature: how many states a bias reaches, at any place."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .crystal import Crystal
from .density import METAL, STEPS_EACH_WAY, DensityOfStates, energies_meV, windowed_mV
from .states import LocalStates, between_rows
from .surface import Points, Probe, Surface

_LEAST_MV = 1e-5  # a bias of exactly 0 reaches no states, whose ratios are still needed


class Reached(NamedTuple):
    """The integral of rho dE up to each of some biases, in mV."""

    sublattices: NDArray  # [sublattice, bias]
    host: NDArray  # their mean
    local: list[NDArray]  # for each of the local states, [row, bias]


@dataclass(frozen=True, kw_only=True, eq=False)
class Electrons:
    sublattices: tuple[DensityOfStates, ...]
    states: tuple[LocalStates, ...]
    temperature_K: float
    step_meV: float

    def reached(self, biases_mV: NDArray, tip: DensityOfStates = METAL, rise_per_eV: float = 0.0) -> Reached:
        """Weigh each state by exp(rise (E - eV / 2)), since higher ones tunnel more easily.

        One sweep or one bias is asked for again and again, so the answer is kept: do not change it.
        """
        return _remembered(self, np.asarray(biases_mV, float).tobytes(), tip, rise_per_eV)

    def _interpolated(self, biases_mV: NDArray, tip: DensityOfStates, rise_per_eV: float) -> Reached:
        biases_mV, rise = np.where(abs(biases_mV) < _LEAST_MV, _LEAST_MV, biases_mV), rise_per_eV / 1e3
        steps = biases_mV / self.step_meV
        if rise:  # past the table's ends the density is constant, but its weight is not
            tabulated = np.clip(steps, -STEPS_EACH_WAY, STEPS_EACH_WAY)
            steps = tabulated + np.expm1(rise * self.step_meV * (steps - tabulated)) / (rise * self.step_meV)
        table_mV, ends = _tabulated(self, tip, rise)
        rows = between_rows(table_mV, steps + STEPS_EACH_WAY).T * np.exp(-rise / 2 * biases_mV)
        return Reached(
            rows[: ends[0]], rows[: ends[0]].mean(0), [rows[start:end] for start, end in pairwise(ends)]
        )

    def enhancement(self, reached: Reached, points: Points, probe: Probe, surface: Surface) -> NDArray | None:
        """Return by what share the local states raise the current, [point, bias]; None if none is near."""
        if not isinstance(surface, Crystal):
            return None
        pairs = zip(self.states, reached.local, strict=True)
        added_mV = [
            mix for states, rows in pairs if (mix := states.mixed(rows, points, probe, surface)) is not None
        ]
        if not added_mV:
            return None
        # Where the waves of several scatterers add up, single scattering could take more than there is.
        return np.maximum(reduce(np.add, added_mV) / reached.host, -0.99)


@lru_cache(maxsize=8)
def _remembered(electrons: Electrons, biases: bytes, tip: DensityOfStates, rise_per_eV: float) -> Reached:
    return electrons._interpolated(np.frombuffer(biases), tip, rise_per_eV)


@lru_cache(maxsize=6)
def _tabulated(electrons: Electrons, tip: DensityOfStates, rise_per_meV: float) -> tuple[NDArray, list[int]]:
    """Return the integrals of all densities, [bias, row], and the row at which each group ends."""
    energy_meV, temperature_K = energies_meV(electrons.step_meV), electrons.temperature_K
    groups = [np.array([states(energy_meV, temperature_K) for states in electrons.sublattices])]
    groups += [one.densities(energy_meV, temperature_K, electrons.sublattices[0]) for one in electrons.states]
    rho = np.vstack(groups) * np.exp(rise_per_meV * energy_meV)
    table_mV = windowed_mV(rho, tip, temperature_K, electrons.step_meV)
    return np.ascontiguousarray(table_mV.T), np.cumsum([len(group) for group in groups]).tolist()
