"""What lies in a square of the sample. For tests and benchmarks only."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .contour import probe_at
from .landscape import Landscape
from .microscope import Microscope
from .surface import Points, Terraces, marks_pm
from .tip import Tip

_POINTS = 96  # each way
_DEBRIS_PM = 25.0


@dataclass(frozen=True, kw_only=True)
class TrueArea:
    """A square of the sample, as a sharp tip would see it.

    Parameters
    ----------
    steps
        Between its lowest and its highest terrace. An island's edge is a step too.
    dirt_share, debris_share
        Of its area: under dirt or adsorbates, and changed by pulses or crashes.

    Examples
    --------
    >>> TrueArea(steps=0, dirt_share=0.01, debris_share=0.0).is_clean
    True
    """

    steps: int
    dirt_share: float
    debris_share: float

    @property
    def is_clean(self) -> bool:
        """Whether it is one terrace, with under 5% of it covered."""
        return self.steps == 0 and self.dirt_share + self.debris_share < 0.05


def true_area(scope: Microscope, center_nm: ArrayLike | None = None, size_nm: float = 10.0) -> TrueArea:
    """Say what lies in a square of the sample.

    Parameters
    ----------
    scope
        The microscope.
    center_nm, size_nm
        The square, in the coordinates of `scope.position_nm`. By default it lies around the tip.

    Returns
    -------
    TrueArea

    Examples
    --------
    >>> from sim_ioc.physics import make_sample
    >>> true_area(Microscope(make_sample("terraces")), (0, 0), 15).is_clean
    False
    """
    along_nm = np.linspace(-size_nm / 2, size_nm / 2, _POINTS)
    center = scope.position_nm if center_nm is None else np.asarray(center_nm, float)
    points, probe = Points(center, *np.meshgrid(along_nm, along_nm)), probe_at(scope.junction, 0.5, Tip())
    stairs, steps = getattr(scope.sample.surface, "terraces", scope.sample.surface), 0
    if isinstance(stairs, Terraces | Landscape) and stairs.step_pm:
        height_pm = stairs.height_pm(points, probe) - points.project(np.array(stairs.tilt_pm_per_nm))
        steps = round(float(np.ptp(height_pm)) / stairs.step_pm)
    cover = scope.ground.cover(points, probe)
    return TrueArea(
        steps=steps,
        dirt_share=float((cover[0] > 0.5).mean()) if cover else 0.0,
        debris_share=float((abs(marks_pm(scope.marks, points, probe)) > _DEBRIS_PM).mean()),
    )
