"""Samples for spectroscopy, whose states vary with place and show in images as the bias lets them.

Lattice constants, the band of Cu(111) and the gap of lead are handbook values; the rest are modeling choices.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .adsorbates import Adsorbates
from .defects import DUMBBELL, TREFOIL, VACANCY, DefectiveCrystal, DefectKind
from .density import DensityOfStates
from .field import Field
from .landscape import Landscape
from .raster import Raster
from .sample import Sample, Variation
from .states import DefectState, Domains, Puddles, SurfaceState

_ADATOM = DefectKind(name="adatom", height_pm=60, lobe_sd_nm=0.2, hides_lattice=True)
_BURIED = DefectKind(name="buried", height_pm=-20, lobe_sd_nm=0.25)


def _crystal(
    vary: Variation, constant_nm: float, step_pm: float, seed: int, **defects: Any
) -> DefectiveCrystal:
    return DefectiveCrystal(
        constant_nm=constant_nm,
        cell_angle_deg=60,
        rotation_deg=vary.angle_deg(17),
        wave_pm=vary(5 if constant_nm > 0.4 else 1),
        wave_distance_nm=0.7,
        terraces=vary.terraces(step_pm, width_nm=120),
        seed=vary.seed(seed),
        **defects,
    )


def _sample(vary: Variation, name: str, start_bias_mV: float = 500, **parts: Any) -> Sample:
    return Sample(
        name=name,
        hopping_MOhm=vary(5),
        changing_MOhm=20,
        start_bias_mV=start_bias_mV,
        start_setpoint_pA=200,
        bias_mV=(min(50, start_bias_mV / 2), 1000),
        setpoint_pA=(20, 1000),
        min_resistance_MOhm=50,
        raster=Raster(20, 20, speed_nm_per_s=40),
        **parts,
    )


def _dopants(vary: Variation) -> Sample:
    """Three kinds of defect, each with a resonance that makes it brighter once the bias reaches it."""
    kinds = (replace(VACANCY, height_pm=-35), DUMBBELL, replace(TREFOIL, height_pm=-30))
    return _sample(
        vary,
        "dopants",
        surface=_crystal(vary, 0.414, 300, 8, kinds=kinds, defects_per_nm2=vary(0.04)),
        sublattices=(DensityOfStates(flat=0.8, cone_per_eV=vary(0.8), dirac_meV=-vary(100)),),
        states=(vary.state("vacancy", -250), vary.state("dumbbell", 150), vary.state("trefoil", 350)),
    )


def _puddles(vary: Variation) -> Sample:
    """A Dirac cone whose tip moves up and down from place to place, with a few vacancies."""
    surface = _crystal(vary, 0.414, 950, 9, kinds=(VACANCY,), defects_per_nm2=0.005)
    puddles = Puddles(sd_meV=vary(50), where=Field(vary(3), (surface.seed, 2)))
    return _sample(
        vary,
        "puddles",
        surface=surface,
        sublattices=(DensityOfStates(flat=0.2, cone_per_eV=3, dirac_meV=-vary(100)),),
        states=(puddles, vary.state("vacancy", -300, 1.5)),
    )


def _domains(vary: Variation) -> Sample:
    """Half the surface has a gap. It only moves states to its edges, so images beyond it hardly show it."""
    surface = _crystal(vary, 0.414, 600, 10, kinds=(VACANCY,), defects_per_nm2=0.005)
    gapped = DensityOfStates(pairing_meV=vary(70))
    wall = ((-vary(250), vary(40), vary(1.0)),)
    domains = Domains(other=gapped, where=Field(vary(5), (surface.seed, 2)), wall_resonances=wall)
    return _sample(vary, "domains", surface=surface, states=(domains, vary.state("vacancy", -380, 1.5)))


def _waves(vary: Variation) -> Sample:
    """Cu(111), whose surface state makes standing waves around each adatom and buried atom."""
    surface = _crystal(vary, 0.255, 208, 11, kinds=(_ADATOM, _BURIED), defects_per_nm2=vary(0.012))
    band = SurfaceState(onset_meV=-vary(440, 1.05), mass=vary(0.38, 1.1))
    return _sample(vary, "waves", 100, surface=surface, states=(band, vary.state("adatom", 300, 1.5)))


def _superconductor(vary: Variation) -> Sample:
    """Pb(111). Each magnetic impurity binds a pair of states inside the gap, one taller than the other."""

    def bound(kind: str, peak_meV: float) -> DefectState:
        at_meV, height = vary(peak_meV, 1.15), vary(6)
        return DefectState(
            kind=kind, resonances=((at_meV, 0.04, height), (-at_meV, 0.04, height / 3)), sd_nm=0.5
        )

    return _sample(
        vary,
        "superconductor",
        20,
        surface=_crystal(vary, 0.350, 286, 12, kinds=(_ADATOM, _BURIED), defects_per_nm2=vary(0.025)),
        sublattices=(DensityOfStates(pairing_meV=1.35, critical_K=7.2),),
        states=(bound("adatom", 0.45), bound("buried", -0.85)),
        energy_step_meV=0.01,
        gap_mV=(-1.35, 1.35),
    )


def _landscape(vary: Variation) -> Sample:
    """The dopants again, on a surface where a clean terrace has to be looked for."""
    sample = _dopants(vary)
    assert isinstance(sample.surface, DefectiveCrystal)
    terraces = Landscape(
        step_pm=vary(280),
        angle_deg=vary.angle_deg(25),
        wide_nm=(vary(20), vary(90)),
        narrow_odds=vary(0.3, 1.5),
        bunch_odds=vary(0.25, 1.5),
        island_threshold=vary(0.7, 1.8),
    )
    return replace(
        sample,
        name="landscape",
        surface=replace(sample.surface, terraces=terraces),
        adsorbates=Adsorbates(clean_per_nm2=vary(0.0012, 2), dirty_threshold=vary(0.7, 1.8)),
        raster=Raster(10, 10, speed_nm_per_s=40),
    )


RECIPES: dict[str, Callable[[Variation], Sample]] = {
    "dopants": _dopants,
    "puddles": _puddles,
    "domains": _domains,
    "waves": _waves,
    "superconductor": _superconductor,
    "landscape": _landscape,
}
