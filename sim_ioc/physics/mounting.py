"""What a laboratory and a seed make of a sample: where its steps and its dirt lie."""

from dataclasses import replace

import numpy as np

from .adsorbates import Clusters
from .contour import Ground
from .crystal import Crystal
from .dirt import Dirt, Patches
from .electrons import Electrons
from .environment import Environment
from .labs import Lab
from .landscape import Landscape
from .molecules import Molecules
from .sample import Sample
from .surface import Terraces


def laid_out(sample: Sample, lab: Lab, rng: np.random.Generator) -> Sample:
    """Return the sample with a landscape of its own, or with the laboratory's terraces."""
    surface = sample.surface
    if isinstance(surface, Crystal) and isinstance(surface.terraces, Landscape):
        seed = int(rng.integers(2**32)) ^ surface.seed
        surface = replace(surface, terraces=replace(surface.terraces, seed=seed))
        return replace(
            sample, surface=surface, adsorbates=sample.adsorbates and replace(sample.adsorbates, seed=seed)
        )
    return (
        _with_steps(sample, lab.terrace_width_nm, rng.uniform(-0.5, 0.5)) if lab.terrace_width_nm else sample
    )


def mounted(sample: Sample, dirt: Dirt, environment: Environment, rng: np.random.Generator) -> Ground:
    covers: list[Patches | Clusters] = [Clusters(sample.adsorbates)] if sample.adsorbates else []
    if dirt.middle_share or dirt.coverage:
        covers.append(Patches(dirt, sample.raster, rng))
    electrons = Electrons(
        sublattices=sample.sublattices,
        states=sample.states,
        temperature_K=environment.temperature_K,
        step_meV=sample.energy_step_meV,
    )
    states_lift_tip = bool(sample.states) and not sample.has_fixed_look
    return Ground(sample.surface, electrons, states_lift_tip, environment.tilt_pm_per_nm, covers)


def _with_steps(sample: Sample, width_nm: float, offset: float) -> Sample:
    """Return the sample with terraces of another width. A real scan keeps the steps that it shows."""
    surface = sample.surface
    if isinstance(surface, Terraces):
        return replace(sample, surface=replace(surface, offset=offset))
    if isinstance(surface, Crystal | Molecules) and isinstance(surface.terraces, Terraces):
        terraces = replace(surface.terraces, width_nm=width_nm, offset=offset)
        return replace(sample, surface=replace(surface, terraces=terraces))
    return sample
