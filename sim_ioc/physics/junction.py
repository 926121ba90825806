"""The tunneling junction: I = G0 (integral of rho dE) exp(-2 kappa z), with z measured from contact."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .density import STEPS_EACH_WAY, DensityOfStates, energies_meV, integrated_mV, smeared
from .environment import IDEAL, Environment

CONTACT_MOHM = 0.012906  # 1 / G0
_CLEAN_BARRIER_EV = 4.5
_LEAST_BARRIER_EV = 0.25  # keeps kappa real where a real junction would pass into field emission


def decay_per_nm(barrier_eV: float, bias_mV: float = 0.0) -> float:
    """Return 2 kappa. The bias lowers the mean barrier by e|V| / 2."""
    return 2 * 5.123 * math.sqrt(max(barrier_eV - abs(bias_mV) / 2e3, _LEAST_BARRIER_EV))


@dataclass(frozen=True, kw_only=True)
class Junction:
    """What tunneling depends on, at one bias and with one tip."""

    bias_mV: float  # with the offset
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

    def __init__(
        self, sublattices: Sequence[DensityOfStates], temperature_K: float, step_meV: float = 1.0
    ) -> None:
        rho = np.array([states(energies_meV(step_meV), temperature_K) for states in sublattices])
        self._step_meV, self._rho = step_meV, smeared(rho, temperature_K, step_meV)
        self._integral_mV = integrated_mV(self._rho, step_meV)

    def junction(self, bias_mV: float, barrier_eV: float, environment: Environment = IDEAL) -> Junction:
        """Return the junction with a tip whose barrier in vacuum is `barrier_eV`."""
        magnification = math.sqrt(_CLEAN_BARRIER_EV / environment.barrier_eV)
        reach_mV = STEPS_EACH_WAY * self._step_meV
        tabulated_mV = min(max(bias_mV, -reach_mV), reach_mV - 1.5 * self._step_meV)
        index, fraction = divmod((tabulated_mV + reach_mV) / self._step_meV, 1)
        pair, weights = slice(int(index), int(index) + 2), np.array([1 - fraction, fraction])
        rho = self._rho[:, pair] @ weights
        integral_mV = abs(self._integral_mV[:, pair] @ weights + rho * (bias_mV - tabulated_mV)) + 1e-30
        total_mV = float(integral_mV.sum())
        return Junction(
            bias_mV=bias_mV,
            decay_per_nm=decay_per_nm(barrier_eV, bias_mV) / magnification,
            magnification=magnification,
            contrast=magnification * environment.corrugation,
            contact_pA=1e3 * total_mV / len(rho) / CONTACT_MOHM,
            shares=integral_mV / total_mV,
            log_slope_per_mV=float(rho.sum()) / total_mV,
        )
