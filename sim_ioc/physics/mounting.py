"""What a laboratory and a seed make of a sample: where its steps lie."""

from dataclasses import replace

import numpy as np

from .crystal import Crystal
from .labs import Lab
from .molecules import Molecules
from .sample import Sample
from .surface import Terraces


def mounted(sample: Sample, lab: Lab, rng: np.random.Generator) -> Sample:
    return (
        _with_steps(sample, lab.terrace_width_nm, rng.uniform(-0.5, 0.5)) if lab.terrace_width_nm else sample
    )


def _with_steps(sample: Sample, width_nm: float, offset: float) -> Sample:
    """Return the sample with terraces of another width. A real scan keeps the steps that it shows."""
    surface = sample.surface
    if isinstance(surface, Terraces):
        return replace(sample, surface=replace(surface, offset=offset))
    if isinstance(surface, Crystal | Molecules):
        terraces = replace(surface.terraces, width_nm=width_nm, offset=offset)
        return replace(sample, surface=replace(surface, terraces=terraces))
    return sample
