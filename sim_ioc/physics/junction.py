"""The tunneling junction: I = G0 (integral of rho dE) exp(-2 kappa z), with z measured from contact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from .environment import IDEAL, Environment

CONTACT_MOHM = 0.012906  # 1 / G0
_BOLTZMANN_MEV_PER_K = 0.08617
_ENERGY_STEP_MEV = 1.0
_ENERGIES_MEV = np.arange(-3000.0, 3000.5, _ENERGY_STEP_MEV)  # rho is taken as constant beyond
_CLEAN_BARRIER_EV = 4.5
_LEAST_BARRIER_EV = 0.25  # keeps kappa real where a real junction would pass into field emission


def decay_per_nm(barrier_eV: float, bias_mV: float = 0.0) -> float:
    """Return 2 kappa. The bias lowers the mean barrier by e|V| / 2."""
    return 2 * 5.123 * math.sqrt(max(barrier_eV - abs(bias_mV) / 2e3, _LEAST_BARRIER_EV))


@dataclass(frozen=True, kw_only=True)
class DensityOfStates:
    """One sublattice's rho(E), relative to a plain metal. Positive energies are empty states."""

    flat: float = 1.0
    cone_per_eV: float = 0.0  # the slope of a V about `dirac_meV`
    dirac_meV: float = 0.0
    resonances: tuple[tuple[float, float, float], ...] = ()  # Gaussians: center and sd in meV, height
    gap_meV: tuple[float, float] | None = None
    tail_meV: float = 15.0  # rho falls by e over this, into the gap (an Urbach tail)...
    in_gap: float = 1e-6  # ...down to this share

    def __call__(self, energy_meV: NDArray) -> NDArray:
        rho = self.flat + self.cone_per_eV * abs(energy_meV - self.dirac_meV) / 1e3
        for center_meV, sd_meV, height in self.resonances:
            rho = rho + height * np.exp(-0.5 * ((energy_meV - center_meV) / sd_meV) ** 2)
        if self.gap_meV:
            outside_meV = np.maximum(self.gap_meV[0] - energy_meV, energy_meV - self.gap_meV[1])
            rho = rho * (self.in_gap + expit(outside_meV / self.tail_meV))
        return rho


@dataclass(frozen=True, kw_only=True)
class Junction:
    """What tunneling depends on, at one bias and with one tip."""

    decay_per_nm: float  # 2 kappa, as moving z shows it; gaps are in the same nm of z
    magnification: float  # how many nm z moves to change the vacuum gap by one
    contrast: float  # scales the height of fine detail
    contact_pA: float  # the current's magnitude at z = 0
    shares: NDArray  # of the current, by sublattice
    log_slope_per_mV: float  # d ln I / dV, which turns bias noise into current noise

    def gap_nm(self, current_pA: float) -> float:
        """Return the gap at which this current flows; 0 if not even contact would carry it."""
        return math.log(max(self.contact_pA / current_pA, 1.0)) / self.decay_per_nm

    def current_pA(self, gap_nm: float) -> float:
        return self.contact_pA * math.exp(-self.decay_per_nm * gap_nm)

    def metal_MOhm(self, gap_nm: float) -> float:
        """Return the resistance that a plain metal has at this gap. Forces follow the gap, not V / I."""
        return CONTACT_MOHM * math.exp(min(self.decay_per_nm * gap_nm, 100))


class Bands:
    """The sublattices' densities of states, thermally smeared and integrated from the Fermi level."""

    def __init__(self, sublattices: Sequence[DensityOfStates], temperature_K: float) -> None:
        sd_meV = 3.5 * _BOLTZMANN_MEV_PER_K * temperature_K / 2.355  # 3.5 kT is the full width
        rho = np.array([states(_ENERGIES_MEV) for states in sublattices])
        self._rho = gaussian_filter1d(rho, sd_meV / _ENERGY_STEP_MEV, mode="nearest", truncate=6)
        integral = (np.cumsum(self._rho, axis=1) - self._rho / 2) * _ENERGY_STEP_MEV
        self._integral_mV = integral - integral[:, [_ENERGIES_MEV.size // 2]]

    def junction(self, bias_mV: float, barrier_eV: float, environment: Environment = IDEAL) -> Junction:
        """Return the junction with a tip whose barrier in vacuum is `barrier_eV`."""
        magnification = math.sqrt(_CLEAN_BARRIER_EV / environment.barrier_eV)
        tabulated_mV = min(max(bias_mV, _ENERGIES_MEV[0]), _ENERGIES_MEV[-2])
        index, fraction = divmod((tabulated_mV - _ENERGIES_MEV[0]) / _ENERGY_STEP_MEV, 1)
        pair, weights = slice(int(index), int(index) + 2), np.array([1 - fraction, fraction])
        rho = self._rho[:, pair] @ weights
        integral_mV = abs(self._integral_mV[:, pair] @ weights + rho * (bias_mV - tabulated_mV)) + 1e-30
        total_mV = float(integral_mV.sum())
        return Junction(
            decay_per_nm=decay_per_nm(barrier_eV, bias_mV) / magnification,
            magnification=magnification,
            contrast=magnification * environment.corrugation,
            contact_pA=1e3 * total_mV / len(rho) / CONTACT_MOHM,
            shares=integral_mV / total_mV,
            log_slope_per_mV=float(rho.sum()) / total_mV,
        )
