"""Find the bright and dark spots, of any size, in an image that has no pattern left.

A spot's size is the standard deviation (sd) of the Gaussian that fits it. The constants were set on
simulated surfaces and half of the real scans in docs/measurements/defects.md.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from .filters import ScaleSpace, directions, robust_sd, sample, widen

_SURE_SIGNIFICANCE = 5.5  # Gaussian noise reaches it in about one frame in a hundred
_ALIKE_SIGNIFICANCE = 4.0  # suffices for a spot that is like...
_LEAST_ALIKE = 5  # ...this many sure ones...
_ALIKE_FACTORS = (1.6, 1.5)  # ...in height and in size
_LEAST_HEIGHT_PER_PATTERN = 0.5  # of the pattern's rms: lower spots may be errors of its fit
_DOUBT_FACTOR = 1.5  # on the significance, and squared on that height, for a spot not round or near an edge
_LEAST_HEIGHT_PER_FEATURE = 1.3  # of the pattern's own spots of that size, which a shifted pattern leaves
_LEAST_NOISE_PER_HEIGHT = 2e-4  # of the tallest spot: the filters themselves are no more exact
_SUSPECT_SIGNIFICANCE = 3.0  # what stands out this much is left out of the noise...
_LEAST_CLEAN_SHARE = 0.2  # ...while this much of the image remains
_NEIGHBORHOOD_SD = 16  # the side of the square in which the noise may exceed the whole image's
_NOISE_SCATTER = 1.3  # by which it does so by chance
_ONE_SIDED = 2.0  # times the tallest spot of the opposite sign, in a frame smaller than that square
_RAY_STEPS_SD = np.linspace(0.5, 4, 8)
_CLOSE_SD = 2.0  # the radius of a spot itself
_LEAST_FALL = 0.5  # of its height, by which a spot falls off along every ray
_LEAST_MEDIAN_LINE = 0.3  # of the highest line within one sd; for a round spot it is 0.9
_HALO_SD = 2.5  # a defect's rings and tails are taken to be as tall as it is here, and to fade beyond
_HALO_REACH_SD = 15


class Spots(NamedTuple):
    """One entry for each spot."""

    xy_nm: NDArray
    sd_nm: NDArray
    height_pm: NDArray
    significance: NDArray
    is_round: NDArray
    is_sure: NDArray  # on its own evidence
    is_top_hidden: NDArray  # it may rise further beyond the frame's edge, or on a step

    def select(self, chosen: NDArray) -> Self:
        return type(self)(*(column[chosen] for column in self))


def find_spots(
    rest_pm: NDArray, pattern_pm: NDArray, pixel_nm: NDArray, sizes_nm: NDArray, rounding_pm: float
) -> Spots:
    """Return each significant spot once, at the size among `sizes_nm` that fits it best; tallest first.

    `rest_pm` is the image less `pattern_pm`, and NaN where it cannot be judged.
    """
    none = Spots(np.empty((0, 2)), *np.empty((3, 0)), *np.empty((3, 0), bool))
    parts = [none, *_candidates(rest_pm, pattern_pm, pixel_nm, sizes_nm, rounding_pm)]
    spots = Spots(*map(np.concatenate, zip(*parts, strict=True)))
    sure = _without_side_effects(spots.select(spots.is_sure))
    # Crowded defects spoil each other's shapes and raise the noise, but they also show what to look for.
    alike = KDTree(_looks(sure)).query_ball_point(_looks(spots), 1, p=np.inf, return_length=True)
    believed = spots.is_sure | (alike >= _LEAST_ALIKE)
    return sure if (believed == spots.is_sure).all() else _without_side_effects(spots.select(believed))


def _looks(spots: Spots) -> NDArray:
    """Return coordinates in which alike spots differ by less than 1."""
    sizes = np.log([abs(spots.height_pm), spots.sd_nm]) / np.log(_ALIKE_FACTORS)[:, None]
    return np.column_stack([*sizes, np.sign(spots.height_pm)])


def _candidates(
    rest_pm: NDArray, pattern_pm: NDArray, pixel_nm: NDArray, sizes_nm: NDArray, rounding_pm: float
) -> Iterator[Spots]:
    """Yield the spots of each size."""
    judged, rest_pm = ~np.isnan(rest_pm), np.nan_to_num(rest_pm)
    rest, pattern = ScaleSpace(rest_pm, pixel_nm), ScaleSpace(pattern_pm, pixel_nm)
    least_noise_pm = float(_LEAST_NOISE_PER_HEIGHT * abs(rest_pm).max() + rounding_pm)
    least_pm = max(_LEAST_HEIGHT_PER_PATTERN * float(pattern_pm.std()), least_noise_pm)
    from_step_px = np.full(judged.shape, max(judged.shape))
    if not judged.all():
        from_step_px = ndimage.distance_transform_edt(judged).astype(np.intp)
    for sd_nm in sizes_nm:
        blobs_pm = rest.blobs(sd_nm)
        size_pm = np.maximum(abs(blobs_pm), least_noise_pm)
        significance = size_pm / _noise_pm(size_pm, from_step_px, pixel_nm, sd_nm)
        at = _local_maxima(size_pm, judged & (significance > _ALIKE_SIGNIFICANCE) & (size_pm > least_pm))
        if not (count := len(at[0])):
            continue
        xy_nm, unknown = np.column_stack(at[::-1]) * pixel_nm, np.zeros(count, bool)
        spots = Spots(xy_nm, np.full(count, sd_nm), blobs_pm[at], significance[at], unknown, unknown, unknown)
        smooth_pm = np.where(judged, rest.blurred(sd_nm / 2), np.nan)
        is_isolated, is_round, is_near_edge, is_top_hidden = _shapes(spots, smooth_pm, pixel_nm)
        if not is_isolated.any():
            continue
        doubt = np.where(is_round & ~is_near_edge, 1, _DOUBT_FACTOR)
        is_sure = (significance[at] > doubt * _SURE_SIGNIFICANCE) & (size_pm[at] > doubt**2 * least_pm)
        if (rest_pm.shape[::-1] * pixel_nm).max() < _NEIGHBORHOOD_SD * sd_nm:
            # In a close-up the defect is most of what passes for noise. Noise, though, goes both ways.
            opposite_pm = np.where(spots.height_pm > 0, -blobs_pm.min(), blobs_pm.max())
            is_sure |= size_pm[at] > _ONE_SIDED * np.maximum(opposite_pm, least_pm)
        features_pm = np.percentile(abs(pattern.blobs(sd_nm)[::3, ::3]), 99)
        stands_out = size_pm[at] > _LEAST_HEIGHT_PER_FEATURE * features_pm
        is_spot = is_isolated & stands_out & ~_is_streak(spots, rest_pm, pixel_nm)
        # Standing waves beside a step break up into spots that are alike, so that is no evidence there.
        is_by_step = from_step_px[at] * pixel_nm.max() < _NEIGHBORHOOD_SD / 2 * sd_nm
        is_spot &= ~is_by_step | (is_sure & (significance[at] > _DOUBT_FACTOR * _SURE_SIGNIFICANCE))
        yield spots._replace(is_round=is_round, is_sure=is_sure, is_top_hidden=is_top_hidden).select(is_spot)


def _local_maxima(image: NDArray, among: NDArray[np.bool_]) -> tuple[NDArray, NDArray]:
    rows, columns = np.nonzero(among)
    neighbors = sliding_window_view(np.pad(image, 1), (3, 3))[rows, columns]
    is_highest = image[rows, columns] == neighbors.max(axis=(1, 2))
    return rows[is_highest], columns[is_highest]


def _shapes(spots: Spots, smooth_pm: NDArray, pixel_nm: NDArray) -> tuple[NDArray, ...]:
    """Say which spots are isolated, which are round, and which are near or on the edge of what was judged.

    An isolated spot falls off in every direction, as steps, streaks and the crests of waves do not.
    A round one does so as soon as a Gaussian would.
    """
    rays_nm = spots.sd_nm[:, None, None, None] * _RAY_STEPS_SD[:, None] * directions(16)[:, None]
    top = sample(smooth_pm, spots.xy_nm / pixel_nm) / spots.height_pm
    rays = (
        sample(smooth_pm, (spots.xy_nm[:, None, None] + rays_nm) / pixel_nm) / spots.height_pm[:, None, None]
    )
    has_fallen, is_cut_off = top[:, None, None] - rays > _LEAST_FALL, np.isnan(rays)  # [spot, ray, step]
    has_ended, is_close = has_fallen | is_cut_off, _RAY_STEPS_SD <= _CLOSE_SD
    is_top_hidden = is_cut_off[:, :, 0].any(axis=1)
    is_isolated = has_ended.any(axis=2).all(axis=1)
    is_isolated &= has_fallen.any(axis=2).mean(axis=1) > np.where(is_top_hidden, 0.25, 0.5)
    is_isolated &= top > _LEAST_FALL  # a gap between bright spots is no lower than the surface
    is_round = has_ended[:, :, is_close].any(axis=2).all(axis=1)
    return is_isolated, is_round, is_cut_off[:, :, is_close].any(axis=(1, 2)), is_top_hidden


def _is_streak(spots: Spots, rest_pm: NDArray, pixel_nm: NDArray) -> NDArray[np.bool_]:
    """Say which spots owe their height to a few lines: the median of the lines through them is low."""
    steps = np.linspace(-1, 1, 9)
    square_nm = spots.sd_nm[:, None, None, None] * np.stack(np.meshgrid(steps, steps), axis=-1)
    heights = sample(rest_pm, (spots.xy_nm[:, None, None] + square_nm) / pixel_nm, outside=0)
    lines = heights.mean(axis=2) / spots.height_pm[:, None]
    return np.median(lines, axis=1) < _LEAST_MEDIAN_LINE * lines.max(axis=1)


def _noise_pm(size_pm: NDArray, from_step_px: NDArray, pixel_nm: NDArray, sd_nm: float) -> NDArray:
    """Return the sd of the filtered image away from defects, which includes any standing waves."""
    judged = from_step_px > 0
    noise_pm = robust_sd(size_pm, judged) or size_pm.max()
    for _ in range(3):
        clean = judged & ~widen(size_pm > _SUSPECT_SIGNIFICANCE * noise_pm, _CLOSE_SD * sd_nm, pixel_nm)
        if np.count_nonzero(clean) < _LEAST_CLEAN_SHARE * np.count_nonzero(judged):
            break
        noise_pm = robust_sd(size_pm, clean)
    # A noisy band of lines or a disordered patch raises the geometric mean; a single defect hardly does.
    logs = np.log(size_pm)
    logs = (logs - logs[judged].mean()) * judged
    side_px = np.rint(_NEIGHBORHOOD_SD * sd_nm / pixel_nm[::-1]).astype(int)
    excess = ndimage.uniform_filter(logs, side_px)
    if 2 * side_px[1] < logs.shape[1]:
        excess = np.maximum(excess, logs.mean(axis=1, keepdims=True))
    # So do the standing waves beside a step, in the bands that run along it.
    counts = np.bincount(from_step_px.ravel())
    bands = np.bincount(from_step_px.ravel(), logs.ravel()) / np.maximum(counts, 2 * side_px.max())
    excess = np.maximum(excess, bands.astype(np.float32)[from_step_px])
    return noise_pm * np.maximum(np.exp(excess) / _NOISE_SCATTER, 1)


def _without_side_effects(spots: Spots) -> Spots:
    """Drop the spots that are a taller one seen at another size, or part of its halo."""
    spots = spots.select(np.argsort(-abs(spots.height_pm), kind="stable"))
    tree, size_pm = KDTree(spots.xy_nm), abs(spots.height_pm)
    kept = np.ones(len(size_pm), bool)
    moats_pm = np.zeros(len(size_pm))  # around crowded spots, those of the opposite sign add up
    for n, (xy_nm, sd_nm) in enumerate(zip(spots.xy_nm, spots.sd_nm, strict=True)):
        kept[n] &= size_pm[n] > moats_pm[n]
        if kept[n]:
            near = np.array(tree.query_ball_point(xy_nm, _HALO_REACH_SD * sd_nm))
            near = near[near > n]
            distance_nm = np.hypot(*(spots.xy_nm[near] - xy_nm).T)
            kept[near] &= distance_nm > _CLOSE_SD * np.maximum(spots.sd_nm[near], sd_nm)
            # Pieces of rings are seldom round, so round spots are believed closer in.
            fading = np.where(spots.is_round[near], 3, 1.5)
            halo_pm = size_pm[n] * (_HALO_SD * sd_nm / np.maximum(distance_nm, sd_nm)) ** fading
            kept[near] &= size_pm[near] > halo_pm
            moats_pm[near] += halo_pm * (spots.height_pm[near] * spots.height_pm[n] < 0)
    return spots.select(kept)
