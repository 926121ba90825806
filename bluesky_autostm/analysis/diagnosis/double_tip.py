"""A double tip: a second apex draws a ghost of every feature, all at one offset and to one side."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .finding import Finding
from .spots import Features

_MOST_OFFSET_NM = 12.0
_LEAST_FEATURES = 3
# The weights tried: a ghost's height over its original's.
_WEIGHTS = np.geomspace(0.07, 0.9, 7)
# Many a tip that images well draws a faint shoulder beside each feature, so a near ghost must be taller.
_LEAST_FAR_WEIGHT, _LEAST_NEAR_WEIGHT, _NEAR_BLURS = 0.05, 0.13, 25
# Twins this alike and this close are as likely a dimer, or a molecule with two lobes.
_TWIN_WEIGHT, _MOLECULE_NM = 0.9, 1.5
# The share of true ghosts that noise, a neighbor or a step hides.
_HIDDEN = 0.2
# Log odds of a ghost against chance. Real surfaces are not random, so this is far more than chance needs.
_ENOUGH = 11.0
# Most frames show no hint of a ghost in a rough look, which takes a quarter of the time.
_HINT = 3.0
_ROUGH_BLUR_PX, _AMPLE_BLUR_PX = 1.0, 2.0  # the blur in pixels, for the rough look and the full one


def double_tip(features: Features) -> list[Finding]:
    """Lay the surroundings of the features on each other, and report one ghost that they all have."""
    ghost = _find_ghost(features) if len(features.heights) >= _LEAST_FEATURES else None
    if ghost is None:
        return []
    (down_nm, right_nm), weight = ghost
    distance_nm, angle_deg = np.hypot(down_nm, right_nm), np.degrees(np.arctan2(down_nm, right_nm))
    if weight > _TWIN_WEIGHT and distance_nm < _MOLECULE_NM:
        return []
    where = f"{distance_nm:.1f} nm away at {angle_deg % 180:.0f} degrees"
    ghost_nm = float(right_nm), float(down_nm)
    return [Finding("double_tip", f"double tip: features have a ghost {where}", ghost_nm=ghost_nm)]


def _find_ghost(features: Features) -> tuple[NDArray, float] | None:
    rough, ample = features.thinned(_ROUGH_BLUR_PX), features.thinned(_AMPLE_BLUR_PX)
    if rough.blur_px.prod() < ample.blur_px.prod() and _Ghosts(rough).evidence.max() < _HINT:
        return None
    return _Ghosts(ample).likeliest()


class _Ghosts:
    """The evidence for a ghost at each offset, from the features' surroundings laid on each other."""

    def __init__(self, features: Features) -> None:
        self.features, passes, blur_px = features, features.passes, features.blur_px
        most_px = np.multiply(0.6, passes[0].relief.shape)
        self.reach_px = np.minimum(_MOST_OFFSET_NM / features.pixel_nm, most_px).astype(int)
        down, right = (np.arange(-px, px + 1) / blur for px, blur in zip(self.reach_px, blur_px, strict=True))
        self.offsets = right + 1j * down[:, None]  # in blurs
        self.distance = distance = np.maximum(abs(self.offsets), 1)
        # The filter digs a trough around each feature, which lowers a close ghost.
        trough = (0.1 * np.exp(-(((distance - 4) / 2.5) ** 2))).astype(np.float32)
        self.least = np.where(distance < _NEAR_BLURS, _LEAST_NEAR_WEIGHT, _LEAST_FAR_WEIGHT) + trough
        self.by_pass = [one.surroundings(self.reach_px, blur_px) + trough for one in passes]
        self.around = around = sum(self.by_pass[1:], self.by_pass[0]) / len(passes)
        # A feature with its like behind it may be the ghost itself.
        self.judged = ~np.isnan(around) & ~(around[:, ::-1, ::-1] > 0.8)
        known, count = np.where(self.judged, around, 0), self.judged.sum(axis=0, dtype=np.int16)
        self.mean = mean = known.sum(axis=0) / np.maximum(count, 1)
        is_summit = (mean - trough == ndimage.maximum_filter(mean - trough, 3)) & (distance > 2.5)
        # Offsets are taken to be of any length alike, on a log scale.
        evidence = _log_odds(around, known, count, blur_px) - np.log(4 * distance**2)
        self.evidence = np.where(is_summit & (mean > self.least / 2), ndimage.maximum_filter(evidence, 3), 0)

    def likeliest(self) -> tuple[NDArray, float] | None:
        """Return the best ghost's offset in nm, (y, x), and weight, unless something else explains it."""
        features, reach_px, offsets = self.features, self.reach_px, self.offsets
        evidence, around, mean = self.evidence, self.around, self.mean
        best = np.array(np.unravel_index(evidence.argmax(), evidence.shape))
        if evidence[*best] < _ENOUGH:
            return None

        seen, offset = self.judged[:, *best], offsets[*best]
        ghosts = around[seen, *best]
        weight = float(np.median(ghosts))
        noise = features.noise / features.heights[seen] / np.sqrt(len(features.passes))
        singles = np.count_nonzero((ghosts < weight / 3) & (ghosts < weight - 2.5 * noise))
        elsewhere = np.minimum(abs(offsets - offset), abs(offsets + offset)) > 3
        behind = np.median(np.nan_to_num(around[seen, *(2 * reach_px - best)]))
        ring = mean[elsewhere & (abs(self.distance - abs(offset)) < 0.7)]
        in_row = (around[:, *(2 * reach_px - best)] > 0.8) & (around[:, *best] > weight / 2)
        checks = (
            weight > self.least[*best],
            # Every feature has it, but for a few that a neighbor hides.
            len(ghosts) - singles >= _LEAST_FEATURES and singles <= len(ghosts) / 4,
            # It lies to one side, unlike a standing wave's ring or the next spot in a row.
            np.percentile(np.r_[ring, 0], 75) < weight / 2.5 and behind < weight / 2.5,
            np.count_nonzero(in_row) <= len(ghosts) / 4,
            # Where a third in the row would be out of view, only a faint ghost is no repeat of the surface.
            weight < 0.5 or (abs(best - reach_px) < np.divide(features.passes[0].relief.shape, 4)).all(),
            # It is the only one, unlike the lobes of a defect or the neighbors in an ordered layer.
            evidence[elsewhere & (mean > weight / 2)].max(initial=0) < evidence[*best] / 2,
            # It is no echo of the feedback loop, which lies along the line and changes sides in the retrace.
            all(np.median(one[seen, *best]) > weight / 2 for one in self.by_pass),
            len(features.passes) == 2 or abs(offset.imag) > 1,
        )
        if not all(checks):
            return None
        # The features have to be separate witnesses, and not one motif that the surface repeats.
        far = around[:, elsewhere & (self.distance > 8)]
        is_motif = max(_likeness(far), _likeness(far[seen][ghosts > weight / 2])) >= 0.12
        return None if is_motif else ((best - reach_px) * features.pixel_nm, weight)


def _likeness(values: NDArray) -> float:
    """Return the mean correlation between the rows of `values`, in which NaN is unknown."""
    count, values = np.sum(~np.isnan(values), axis=0), np.nan_to_num(values)
    squares = np.sum(values**2, axis=0)
    return float(np.sum(values.sum(axis=0) ** 2 - squares) / max(squares @ (count - 1), 1e-30))


def _log_odds(around: NDArray, known: NDArray, count: NDArray, blur_px: NDArray) -> NDArray:
    """Return, for each offset, the evidence that the features have spots of one height there.

    The chance of such a spot is counted in the image itself, so it covers both noise and crowding.
    `known` is `around` with 0 where it cannot be judged, and `count` says for how many features it can.
    """
    down, right = np.rint(1.5 * blur_px).astype(int)
    tops, lowered = known.copy(), 0.7 * around
    for here, there in (np.s_[:, down:], np.s_[:, :-down]), (np.s_[..., right:], np.s_[..., :-right]):
        tops[here] *= ~(lowered[there] > around[here])
        tops[there] *= ~(lowered[here] > around[there])
    at = np.flatnonzero(tops > _WEIGHTS[0] / 1.6)
    heights, offsets, evidence = tops.ravel()[at], at % count.size, []
    for weight in _WEIGHTS:
        is_hit = (heights > weight / 1.6) & (heights < 1.6 * weight)
        hits = np.bincount(offsets[is_hit], minlength=count.size).reshape(count.shape).astype(np.int16)
        chance = max(hits.sum() / max(count.sum(), 1), 5e-4)
        evidence.append(hits * np.float32(np.log((1 - _HIDDEN) / chance / _HIDDEN)))
    return np.max(evidence, axis=0) + count * np.log(_HIDDEN)
