"""Densities of states, and their integral over the window that a bias opens."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve
from scipy.special import expit, ndtr

STEPS_EACH_WAY = 3000  # of the table of energies; rho is taken as constant beyond
_BOLTZMANN_MEV_PER_K = 0.08617
_DYNES = 0.02  # the lifetime broadening of a paired state, as a share of its gap

Resonance = tuple[float, float, float]  # a Gaussian: center and sd in meV, and height


@dataclass(frozen=True, kw_only=True)
class DensityOfStates:
    """A rho(E), relative to a plain metal. Positive energies are empty states."""

    flat: float = 1.0
    cone_per_eV: float = 0.0  # the slope of a V about `dirac_meV`
    dirac_meV: float = 0.0
    resonances: tuple[Resonance, ...] = ()
    gap_meV: tuple[float, float] | None = None
    tail_meV: float = 15.0  # rho falls by e over this, into the gap (an Urbach tail)...
    in_gap: float = 1e-6  # ...down to this share
    pairing_meV: float = 0.0  # half the gap of a superconductor or charge wave, at 0 K...
    critical_K: float = math.inf  # ...which closes at this temperature

    def __call__(self, energy_meV: NDArray, temperature_K: float = 0.0) -> NDArray:
        rho = self.flat + self.cone_per_eV * abs(energy_meV - self.dirac_meV) / 1e3
        for center_meV, sd_meV, height in self.resonances:
            rho = rho + height * np.exp(-0.5 * ((energy_meV - center_meV) / sd_meV) ** 2)
        if self.gap_meV:
            outside_meV = np.maximum(self.gap_meV[0] - energy_meV, energy_meV - self.gap_meV[1])
            rho = rho * (self.in_gap + expit(outside_meV / self.tail_meV))
        if half_gap_meV := self.pairing_meV * self.paired(temperature_K):
            broadened = energy_meV + 1j * _DYNES * half_gap_meV  # the BCS density, in Dynes's form
            rho = rho * abs((broadened / np.sqrt(broadened**2 - half_gap_meV**2)).real)
        return rho

    def paired(self, temperature_K: float) -> float:
        """Return the gap as a share of that at 0 K, by the usual interpolation of BCS theory."""
        return math.tanh(1.74 * math.sqrt(max(self.critical_K / max(temperature_K, 1e-9) - 1, 0.0)))


METAL = DensityOfStates()


def energies_meV(step_meV: float) -> NDArray:
    return step_meV * np.arange(-STEPS_EACH_WAY, STEPS_EACH_WAY + 1)


def thermal_sd_meV(temperature_K: float) -> float:
    """Return the sd of a Gaussian as wide as the Fermi function's slope: 3.5 kT at half height."""
    return 3.5 * _BOLTZMANN_MEV_PER_K * temperature_K / 2.355


def smeared(rho: NDArray, temperature_K: float, step_meV: float) -> NDArray:
    """Return densities, [row, energy], as a plain metal tip at this temperature sees them."""
    sd_steps = thermal_sd_meV(temperature_K) / step_meV
    reach = int(6 * sd_steps + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sd_steps) ** 2)
    padded = np.pad(rho, ((0, 0), (reach, reach)), mode="edge")
    return fftconvolve(padded, kernel[None] / kernel.sum(), mode="valid", axes=1)


def integrated_mV(rho: NDArray, step_meV: float) -> NDArray:
    """Return the integral of each row from the Fermi level."""
    integral = (np.cumsum(rho, axis=1) - rho / 2) * step_meV
    return integral - integral[:, [STEPS_EACH_WAY]]


def windowed_mV(rho: NDArray, tip: DensityOfStates, temperature_K: float, step_meV: float) -> NDArray:
    """Return the integral of rho(E) rho_tip(E - eV) (f(E - eV) - f(E)) over E, for each row and bias."""
    plain_mV = integrated_mV(smeared(rho, temperature_K, step_meV), step_meV)
    if tip == METAL:
        return plain_mV
    # What the tip has beyond a plain metal adds two correlations. Reversing it makes them convolutions.
    reversed_meV = step_meV * np.arange(2 * STEPS_EACH_WAY, -2 * STEPS_EACH_WAY - 1, -1)
    extra = (tip(reversed_meV, temperature_K) - 1)[None] * step_meV
    sd_meV = thermal_sd_meV(temperature_K)
    tip_filled, filled = ndtr(-reversed_meV / sd_meV), ndtr(-energies_meV(step_meV) / sd_meV)
    outward = fftconvolve(rho, extra * tip_filled, mode="valid", axes=1)
    return plain_mV + outward - fftconvolve(rho * filled, extra, mode="valid", axes=1)
