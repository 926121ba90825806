"""The height at which a tip tunnels at one bias, and the current that it draws at other biases."""

import math
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from .adsorbates import Clusters
from .dirt import Patches
from .electrons import Electrons, Reached
from .junction import Junction
from .surface import Mark, Points, Probe, Surface, marks_pm
from .tip import Tip

_FURTHEST_NM = 2.0  # beyond this no current is left for the distance to matter
_SAME_PLACE_NM = 0.002  # over this the contour changes by a fraction of a pm


def probe_at(junction: Junction, gap_nm: float, tip: Tip) -> Probe:
    """Return the tip as the surface sees it, across the vacuum gap."""
    return Probe(
        decay_per_nm=junction.decay_per_nm * junction.magnification,
        distance_nm=min(gap_nm / junction.magnification, _FURTHEST_NM) + tip.radius_nm,
        shares=junction.shares,
        contrast=junction.contrast,
    )


@dataclass
class Ground:
    """A mounted surface, with all that lies on it."""

    surface: Surface
    electrons: Electrons
    states_lift_tip: bool
    tilt_pm_per_nm: tuple[float, float]
    dirt: list[Patches | Clusters]
    marks: list[Mark] = field(default_factory=list)
    _at_rest: tuple[tuple[float, ...], float] | None = None

    def contour_pm(self, points: Points, tip: Tip, junction: Junction, gap_nm: float) -> NDArray:
        """Return the z at which this tip would touch the surface, as the current at this gap tells it."""
        probe = probe_at(junction, gap_nm, tip)
        height_pm = self._under_apex_pm(points, probe, junction)
        if tip.second_weight:  # the two apexes' currents add
            second = self._second_current(points.shifted(tip.second_offset_nm), height_pm, probe, junction)
            both = (1 + tip.second_weight * second) / (1 + tip.second_weight)
            height_pm += np.log(both) / (junction.decay_per_nm / 1e3)
        if any(self.tilt_pm_per_nm):
            height_pm += points.project(np.array(self.tilt_pm_per_nm))
        return height_pm + tip.length_pm

    def at_rest_pm(self, x_nm: float, y_nm: float, tip: Tip, junction: Junction, gap_nm: float) -> float:
        """Return the contour at one place. Ramps and waits ask all the time, so a like answer is reused."""
        now = x_nm, y_nm, gap_nm, junction.shares[0] / 10, tip.length_pm, tip.radius_nm, len(self.marks)
        key = *now, junction.bias_mV * self.states_lift_tip
        if not self._at_rest or math.dist(key, self._at_rest[0]) > _SAME_PLACE_NM:
            here = Points(np.array([x_nm, y_nm]), np.zeros(1), np.zeros(1))
            self._at_rest = key, float(self.contour_pm(here, tip, junction, gap_nm)[0])
        return self._at_rest[1]

    def spectra(
        self, points: Points, tip: Tip, junction: Junction, gap_nm: float, biases_mV: NDArray
    ) -> NDArray:
        """Return the signed current, [point, bias], over its magnitude at the junction's own bias.

        Feedback makes that one current the same everywhere, whatever states lie there: the setpoint effect.
        """
        probe, biases_mV = probe_at(junction, gap_nm, tip), np.append(biases_mV, junction.bias_mV)
        # To first order, exp(-2 kappa z sqrt(1 + (eV / 2 - E) / phi)) is an exponential in E - eV / 2.
        rise_per_eV = round(junction.decay_per_nm * gap_nm / (2 * tip.barrier_eV), 2)
        reached = self.electrons.reached(biases_mV, tip.states, rise_per_eV)
        shares = self._through_apex(points, probe, junction, reached)
        if tip.second_weight:
            first_pm, there = (
                self._under_apex_pm(points, probe, junction),
                points.shifted(tip.second_offset_nm),
            )
            weight = tip.second_weight * self._second_current(there, first_pm, probe, junction).reshape(-1, 1)
            shares += weight / (1 + weight) * (self._through_apex(there, probe, junction, reached) - shares)
        return shares[:, :-1]

    def cover(self, points: Points, probe: Probe) -> tuple[NDArray, NDArray] | None:
        """Return how fully dirt hides each point (0 to 1) and its height there, or None if none is near."""
        covers = [cover for dirt in self.dirt if (cover := dirt.cover(points, probe))]
        if len(covers) < 2:
            return covers[0] if covers else None
        hidden, heights_pm = (reduce(np.maximum, parts) for parts in zip(*covers, strict=True))
        return hidden, heights_pm

    def _through_apex(self, points: Points, probe: Probe, junction: Junction, reached: Reached) -> NDArray:
        """Return one apex's current, [point, bias], over its magnitude at the last bias."""
        cover = self.cover(points, probe)
        more = self._enhancement(reached, points, probe, cover)
        local_mV = reached.host * (np.ones((points.x_nm.size, 1)) if more is None else 1 + more)
        if len(probe.shares) > 1:  # the atoms' height follows the sublattices' shares of the current
            alone = (replace(probe, shares=one) for one in np.eye(len(probe.shares)))
            heights_pm = np.column_stack([self._height_pm(points, one, cover).ravel() for one in alone])
            shares = reached.sublattices / reached.sublattices.sum(0)
            local_mV *= np.exp(junction.decay_per_nm / 1e3 * heights_pm @ (shares - shares[:, -1:]))
        return local_mV / abs(local_mV[:, -1:])

    def _second_current(self, there: Points, first_pm: NDArray, probe: Probe, junction: Junction) -> NDArray:
        """Return the current of a like apex over other points, relative to the first one's."""
        lead = junction.decay_per_nm / 1e3 * (self._under_apex_pm(there, probe, junction) - first_pm)
        return np.exp(np.clip(lead, -80, 80))

    def _under_apex_pm(self, points: Points, probe: Probe, junction: Junction) -> NDArray:
        cover = self.cover(points, probe)
        height_pm = self._height_pm(points, probe, cover)
        if self.states_lift_tip:
            reached = self.electrons.reached(np.array([junction.bias_mV]))
            if (more := self._enhancement(reached, points, probe, cover)) is not None:
                lift = np.log1p(more.reshape(height_pm.shape), dtype=np.float32)
                height_pm += lift * (1e3 / junction.decay_per_nm)
        return height_pm + marks_pm(self.marks, points, probe) if self.marks else height_pm

    def _height_pm(self, points: Points, probe: Probe, cover: tuple[NDArray, NDArray] | None) -> NDArray:
        if not cover:
            return self.surface.height_pm(points, probe)
        hidden, dirt_pm = cover
        return (
            self.surface.height_pm(points, replace(probe, contrast=probe.contrast * (1 - hidden))) + dirt_pm
        )

    def _enhancement(
        self, reached: Reached, points: Points, probe: Probe, cover: tuple[NDArray, NDArray] | None
    ) -> NDArray | None:
        more = self.electrons.enhancement(reached, points, probe, self.surface)
        return more * (1 - cover[0].reshape(-1, 1)) if cover and more is not None else more
