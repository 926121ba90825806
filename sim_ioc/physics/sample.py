"""What a sample consists of, and how one of the same kind is drawn at random."""

from dataclasses import dataclass, field

import numpy as np

from .adsorbates import Adsorbates
from .density import METAL, DensityOfStates
from .raster import Raster
from .states import DefectState, LocalStates
from .surface import Surface, Terraces


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A surface and its electrons, with what its operator would know: where to start and to search."""

    name: str
    surface: Surface
    sublattices: tuple[DensityOfStates, ...] = (METAL,)
    states: tuple[LocalStates, ...] = ()  # what varies with place, on a crystal
    has_fixed_look: bool = (
        False  # if its stated heights already hold, at any bias, what `states` lift the tip by
    )
    energy_step_meV: float = 1.0  # densities are tabulated to 3000 steps each way
    adsorbates: Adsorbates | None = None
    hopping_MOhm: float  # at the gap of a metal junction of this resistance the apex atom hops once a second
    changing_MOhm: float  # R0: at that gap the tip changes twice as often as when far away

    start_bias_mV: float
    start_setpoint_pA: float
    bias_mV: tuple[float, float]
    setpoint_pA: tuple[float, float]
    min_resistance_MOhm: float
    raster: Raster = field(default_factory=Raster)
    detail_nm: float = 1.0  # without a known lattice, waves shorter than this are the detail worth seeing
    gap_mV: tuple[float, float] | None = None  # truth; an operator may or may not know it

    @property
    def start(self) -> dict[str, float]:
        return {"bias_mV": self.start_bias_mV, "setpoint_pA": self.start_setpoint_pA}


class Variation:
    """A sample's parameters: as stated, or scattered about that by a generator."""

    def __init__(self, rng: np.random.Generator | None) -> None:
        self._rng = rng

    def __call__(self, value: float, factor: float = 1.3) -> float:
        return value * factor ** self._rng.uniform(-1, 1) if self._rng else value

    def angle_deg(self, value: float) -> float:
        return self._rng.uniform(0, 360) if self._rng else value

    def seed(self, value: int) -> int:
        return int(self._rng.integers(2**32)) if self._rng else value

    def terraces(self, step_pm: float, width_nm: float = 80.0) -> Terraces:
        return Terraces(step_pm=step_pm, width_nm=self(width_nm), angle_deg=self.angle_deg(25))

    def apart(self, seed: int) -> "Variation":
        """Return a variation that draws from another generator, and leaves this one's sequence alone."""
        return Variation(self._rng and np.random.default_rng([seed, *b"apart"]))

    def state(self, kind: str, peak_meV: float, height: float = 2.5, sd_meV: float = 40.0) -> DefectState:
        return DefectState(kind=kind, resonances=((self(peak_meV, 1.15), self(sd_meV), self(height)),))
