"""The samples. Lattice constants and step heights are handbook values; the rest are modeling choices."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from . import electronic_samples
from .crystal import Crystal
from .defects import DefectiveCrystal
from .density import DensityOfStates
from .molecules import Molecules, deposit
from .raster import Raster
from .sample import Sample, Variation

_HEXAGONAL_SITES = ((0.0, 0.0), (1 / 3, 1 / 3), (2 / 3, 2 / 3))


def _graphene(vary: Variation) -> Sample:
    """Best in a corner: fine detail needs the closest approach, and the inert sheet bears it."""
    dirac_meV = -vary(100, 2)
    return Sample(
        name="graphene",
        surface=Crystal(
            constant_nm=0.246,
            cell_angle_deg=60,
            rotation_deg=vary.angle_deg(13),
            sites=_HEXAGONAL_SITES[:2],
            visible_sites=2,
            wave_pm=vary(11),
            wave_distance_nm=0.45,
            vacancy_share=0.0005,
            vacancy_pm=25,
            superstructure_nm=vary(6, 1.6),
            superstructure_pm=vary(1.0),
            terraces=vary.terraces(335),
            seed=vary.seed(1),
        ),
        sublattices=tuple(
            DensityOfStates(flat=flat, cone_per_eV=1.5, dirac_meV=dirac_meV)
            for flat in (vary(0.5, 1.1), 0.45)
        ),
        hopping_MOhm=vary(0.5),
        changing_MOhm=10,
        start_bias_mV=510,
        start_setpoint_pA=50,
        bias_mV=(10, 510),
        setpoint_pA=(50, 2000),
        min_resistance_MOhm=5,
    )


def _oxide(vary: Variation) -> Sample:
    """SrVO3(001). Best along a ridge of one resistance, below which its oxygen makes the apex hop."""
    return Sample(
        name="oxide",
        surface=Crystal(
            constant_nm=0.543,
            cell_angle_deg=90,
            rotation_deg=vary.angle_deg(20),
            wave_pm=vary(5),
            wave_distance_nm=0.7,
            vacancy_share=vary(0.025),
            vacancy_pm=12,
            terraces=vary.terraces(384),
            seed=vary.seed(2),
        ),
        hopping_MOhm=vary(600, 1.6),
        changing_MOhm=vary(300),
        start_bias_mV=1000,
        start_setpoint_pA=10,
        bias_mV=(50, 1000),
        setpoint_pA=(10, 500),
        min_resistance_MOhm=100,
        raster=Raster(10, 10, speed_nm_per_s=60),
    )


def _metal(vary: Variation) -> Sample:
    """Cu(100). Faint atoms that need nanoamperes, at a bias high enough to stand clear of its own noise."""
    return Sample(
        name="metal",
        surface=Crystal(
            constant_nm=0.255,
            cell_angle_deg=90,
            rotation_deg=vary.angle_deg(32),
            wave_pm=vary(2.5),
            wave_distance_nm=0.44,
            vacancy_share=0.001,
            vacancy_pm=10,
            terraces=vary.terraces(181),
            seed=vary.seed(3),
        ),
        hopping_MOhm=vary(2, 1.5),
        changing_MOhm=4,
        start_bias_mV=200,
        start_setpoint_pA=100,
        bias_mV=(2, 200),
        setpoint_pA=(100, 5000),
        min_resistance_MOhm=1,
    )


def _gapped(vary: Variation) -> Sample:
    """A semiconductor with the lattice of Bi2Se3. Best just beyond the gap, in which the tip dives."""
    gap_meV = (-vary(200), vary(250))
    band_edge = (1.6 * gap_meV[1], vary(100), 2.0)
    return Sample(
        name="gapped",
        surface=Crystal(
            constant_nm=0.414,
            cell_angle_deg=60,
            rotation_deg=vary.angle_deg(8),
            sites=_HEXAGONAL_SITES,
            wave_pm=vary(10),
            wave_distance_nm=0.62,
            vacancy_share=0.004,
            vacancy_pm=15,
            terraces=vary.terraces(950),
            seed=vary.seed(4),
        ),
        sublattices=(
            DensityOfStates(flat=0.5, resonances=(band_edge,), gap_meV=gap_meV),
            *2 * [DensityOfStates(flat=0.4, gap_meV=gap_meV)],
        ),
        hopping_MOhm=vary(600, 1.5),
        changing_MOhm=100,
        start_bias_mV=1500,
        start_setpoint_pA=20,
        bias_mV=(100, 1500),
        setpoint_pA=(20, 500),
        min_resistance_MOhm=200,
        raster=Raster(5, 5, speed_nm_per_s=30),
        gap_mV=gap_meV,
    )


def _island(vary: Variation) -> Sample:
    """NbSe2's lattice. A resonance on the top atoms gives contrast, until one on the others cancels it."""
    center_meV = vary(100, 1.6)
    first, second = ((factor * center_meV, 0.2 * factor * center_meV, 2.5 / factor) for factor in (0.7, 1.8))
    return Sample(
        name="island",
        surface=Crystal(
            constant_nm=0.344,
            cell_angle_deg=60,
            rotation_deg=vary.angle_deg(41),
            sites=_HEXAGONAL_SITES,
            wave_pm=vary(12),
            wave_distance_nm=0.62,
            vacancy_share=0.002,
            vacancy_pm=15,
            terraces=vary.terraces(630),
            seed=vary.seed(5),
        ),
        sublattices=(
            DensityOfStates(flat=0.58, resonances=(first,)),
            *2 * [DensityOfStates(flat=0.5, resonances=(second,))],
        ),
        hopping_MOhm=vary(120, 1.4),
        changing_MOhm=50,
        start_bias_mV=510,
        start_setpoint_pA=50,
        bias_mV=(10, 510),
        setpoint_pA=(50, 2000),
        min_resistance_MOhm=20,
        raster=Raster(4, 4, speed_nm_per_s=25),
    )


def _terraces(vary: Variation) -> Sample:
    """Steps and no lattice, at any setting."""
    return Sample(
        name="terraces",
        surface=vary.terraces(235, width_nm=6),
        hopping_MOhm=vary(2),
        changing_MOhm=10,
        start_bias_mV=510,
        start_setpoint_pA=50,
        bias_mV=(10, 510),
        setpoint_pA=(50, 2000),
        min_resistance_MOhm=10,
        raster=Raster(15, 15, speed_nm_per_s=100),
    )


def _molecules(vary: Variation) -> Sample:
    """Best just above an empty orbital, and at a gap just too wide for the tip to drag the molecules."""
    orbital_meV = vary(550, 1.7)
    centers_nm, angles, thresholds_MOhm = deposit(vary(0.2, 1.8), vary(6000, 2.5), vary.seed(6))
    return Sample(
        name="molecules",
        surface=Molecules(
            centers_nm=centers_nm,
            angles=angles,
            thresholds_MOhm=thresholds_MOhm,
            body_pm=vary(70, 1.4),
            lobe_pm=vary(90, 1.4),
            lobes=round(vary(4, 1.35)),
            ring_nm=vary(0.5, 1.1),
            terraces=vary.terraces(236),
        ),
        sublattices=(
            DensityOfStates(flat=1.8),
            DensityOfStates(flat=0.2, resonances=((orbital_meV, orbital_meV / vary(8), vary(6)),)),
        ),
        hopping_MOhm=vary(2),
        changing_MOhm=10,
        start_bias_mV=1800,
        start_setpoint_pA=5,
        bias_mV=(100, 1800),
        setpoint_pA=(5, 500),
        min_resistance_MOhm=200,
        raster=Raster(10, 10, speed_nm_per_s=60),
    )


def _defects(vary: Variation) -> Sample:
    """A metal with the lattice of Bi2Se3, and three kinds of defect: vacancies, dumbbells and trefoils."""
    return Sample(
        name="defects",
        surface=DefectiveCrystal(
            constant_nm=0.414,
            cell_angle_deg=60,
            rotation_deg=vary.angle_deg(17),
            wave_pm=vary(5),
            wave_distance_nm=0.7,
            terraces=vary.terraces(300, width_nm=25),
            seed=vary.seed(7),
        ),
        hopping_MOhm=vary(20),
        changing_MOhm=50,
        start_bias_mV=300,
        start_setpoint_pA=200,
        bias_mV=(50, 1000),
        setpoint_pA=(20, 1000),
        min_resistance_MOhm=100,
        raster=Raster(20, 20, speed_nm_per_s=40),
    )


_WITH_LATTICE: dict[str, Callable[[Variation], Sample]] = {
    "graphene": _graphene,
    "oxide": _oxide,
    "metal": _metal,
    "gapped": _gapped,
    "island": _island,
}
_RECIPES = {
    **_WITH_LATTICE,
    "terraces": _terraces,
    "molecules": _molecules,
    "defects": _defects,
    **electronic_samples.RECIPES,
}
# The state on each kind of defect of the samples above: its energy in meV, and its height.
_DEFECT_STATES = {
    "graphene": {"vacancy": (120, 2.0)},
    "oxide": {"vacancy": (-300, 2.5)},
    "metal": {"vacancy": (150, 1.0)},
    "gapped": {"vacancy": (100, 0.5)},
    "island": {"vacancy": (-200, 2.0)},
    "defects": {"vacancy": (-250, 2.5), "dumbbell": (150, 2.5), "trefoil": (350, 2.5)},
}
LATTICE_SAMPLES = tuple(_WITH_LATTICE)
SAMPLES = tuple(_RECIPES)


def make_sample(name: str, rng: np.random.Generator | None = None) -> Sample:
    """Build a simulated sample.

    Parameters
    ----------
    name
        One of `SAMPLES`.
    rng
        If given, the sample is of the same kind, with randomized parameters.

    Returns
    -------
    Sample

    Examples
    --------
    >>> scope = Microscope(make_sample("oxide"))  # doctest: +SKIP
    """
    if name not in _RECIPES:
        raise ValueError(f"There is no sample {name!r}. Choose one of {', '.join(SAMPLES)}.")
    vary = Variation(rng)
    sample = _RECIPES[name](vary)
    if name not in _DEFECT_STATES or not isinstance(sample.surface, Crystal):
        return sample
    vary = vary.apart(sample.surface.seed)
    states = tuple(vary.state(kind, *figures) for kind, figures in _DEFECT_STATES[name].items())
    return replace(sample, states=states, has_fixed_look=True)
