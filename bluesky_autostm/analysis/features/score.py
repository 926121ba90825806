"""The features score: fine detail that trace and retrace share, over what they do not."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from .cuts import has_cut, has_tear
from .detail import (
    LEAST_LINES,
    LEAST_PIXELS,
    detail_size_px,
    fine_detail,
    high_pass,
    is_too_small,
    local_mean,
    outlines,
    read_images,
    slopes_of,
)
from .hum import is_hum, upright_hum, without_stripes
from .passes import overlaid, retrace_shift_px

_MAX_SCORE = 500.0  # a noiseless image scores about this
_SLOW = 0.3  # noise at this share of the detail's frequency counts half, as in the lattice score
_SIGNIFICANT = 7.0  # standard errors; fitting the retrace's shift finds up to about 5 in pure noise
_HUM_SD = 0.2  # of the power of upright hum, which is measured between the features only
_LEFT_OF_HUM = 0.04  # the share of its variance that outlasts its removal
_UNSEEN_SD = 0.03  # scatter that no one scan reveals: how features sit on the pixels and the frame's edge


@dataclass(frozen=True, kw_only=True)
class FeatureScore:
    """What `score_features` found.

    Attributes
    ----------
    score
        The rms height of the shared fine detail, where there is any, over the rms of the noise.
    score_sd
        Its standard error, for repeats at one place.
    has_signal
        Whether the passes share more than chance would give them.
    disturbed
        Whether a feature was dragged or changed during the scan.
    reason
        The same, in words.
    """

    score: float
    score_sd: float
    has_signal: bool
    disturbed: bool = False
    reason: str = ""


def score_features(z_pm: ArrayLike, size_nm: ArrayLike, retrace_pm: ArrayLike) -> FeatureScore:
    """Score an image of adatoms, molecules or steps, which need not form a lattice.

    Fine detail is what varies along a line within 1 nm, or within 8 pixels if that is more. It is measured
    where the features are, so empty surface around them does not lower the score. Hum, ringing and an
    oscillating loop count as noise. Scores are comparable between scans of one pixel size and speed.

    Parameters
    ----------
    z_pm
        The trace, [row, column], with NaN where unscanned. Rows are the scan's lines.
    size_nm
        (width, height), or one number for a square frame.
    retrace_pm
        The backward pass, in the same orientation. Lag and hysteresis may shift it by up to 12% of the width.

    Returns
    -------
    FeatureScore

    Examples
    --------
    >>> y, x = np.mgrid[-2:2:64j, -2:2:64j]
    >>> adatom = 60 * np.exp(-(x**2 + y**2) / 0.1)
    >>> trace, retrace = adatom + np.random.default_rng(0).normal(0, 1, (2, 64, 64))
    >>> result = score_features(trace, 4, retrace)
    >>> result.has_signal, result.disturbed
    (True, False)
    """
    if retrace_pm is None:
        raise ValueError("Features are scored by comparing trace and retrace. Record both directions.")
    heights, pitch_nm, _ = read_images(size_nm, z_pm=z_pm, retrace_pm=retrace_pm)
    if is_too_small(heights):
        return _unscored(f"it takes {LEAST_LINES} whole lines of {LEAST_PIXELS} pixels or more")
    slopes, detail_px = slopes_of(heights), detail_size_px(pitch_nm)
    if np.ptp(slopes, axis=(1, 2)).min() <= 1e-12 * abs(heights).max():
        return _unscored("the trace or the retrace is flat")
    if np.array_equal(*slopes):
        return _unscored("the retrace is a copy of the trace, so noise cannot be told from detail")

    slopes, hum = _aligned_without_hum(slopes, detail_px)
    has_signal = _shares_anything(outlines(slopes, detail_px), outlines(hum, detail_px))
    detail = fine_detail(slopes, detail_px[0])
    if has_signal:
        signal, signal_sd = _shared_power(detail, detail_px)
    else:
        signal, signal_sd = 0.0, 2 * _overall_power(detail)[1]
    noise, noise_sd = _unshared_power(slopes, hum, detail_px[0] / _SLOW)

    noise += signal / _MAX_SCORE**2
    ratio, ratio_sd = signal / noise, signal_sd / noise
    # The root of a power known to +/- s is known to s / (2 root) when large, and to root(s / 2) near zero.
    variance = ratio_sd**2 / (4 * ratio + 2 * ratio_sd) + ratio * (
        (noise_sd / noise / 2) ** 2 + _UNSEEN_SD**2
    )
    disturbed = has_signal and (has_cut(slopes, pitch_nm, detail_px) or has_tear(slopes, detail_px))
    reason = "trace and retrace share fine detail" if has_signal else "trace and retrace share no fine detail"
    return FeatureScore(
        score=math.sqrt(ratio),
        score_sd=math.sqrt(variance),
        has_signal=has_signal,
        disturbed=disturbed,
        reason="a feature was dragged or changed during the scan" if disturbed else reason,
    )


def _unscored(why: str) -> FeatureScore:
    return FeatureScore(score=0.0, score_sd=1.0, has_signal=False, reason=f"the scan cannot be scored: {why}")


def _aligned_without_hum(slopes: NDArray, detail_px: NDArray) -> tuple[NDArray, NDArray]:
    """Return the aligned passes less their upright hum, and that hum."""
    shift_px = retrace_shift_px(without_stripes(outlines(slopes, detail_px)))
    aligned = overlaid(slopes, shift_px)
    hum = upright_hum(slopes, aligned, detail_px)
    if not (hum.any() and is_hum(overlaid(hum, shift_px))):
        return aligned, np.zeros_like(aligned)
    shift_px = retrace_shift_px(outlines(slopes - hum, detail_px))
    return overlaid(slopes - hum, shift_px), overlaid(hum, shift_px)


def _shares_anything(shapes: NDArray, hum: NDArray) -> bool:
    """Say whether the passes share more than chance, or what is left of hum, could give them."""
    shared, chance_sd = _overall_power(without_stripes(shapes))
    return shared > _SIGNIFICANT * chance_sd + _LEFT_OF_HUM * float(
        np.mean(shapes[0] * shapes[1]) + hum.var()
    )


def _shared_power(detail: NDArray, detail_px: NDArray) -> tuple[float, float]:
    """Return the variance that the passes share at the features, and its error."""
    trace, retrace = detail
    shared, unshared = trace * retrace, (trace - retrace) / math.sqrt(2)
    # Each row is weighted by what its neighbors share, so that noise cannot give weight to itself.
    # A burst of oscillation matches by chance, so a place where the passes also disagree loses its weight.
    bursts = np.maximum(local_mean(unshared**2, detail_px / 2) - 2 * unshared.var(), 0)
    nearby = local_mean(shared, detail_px * (0.7, 0)) - bursts
    nearby = np.pad(nearby, ((1, 1), (0, 0)), mode="reflect")
    weights = np.maximum(np.minimum(nearby[:-2], nearby[2:]), 0)
    weights = weights / weights.sum() if weights.any() else np.full_like(shared, 1 / shared.size)

    mean = (trace + retrace) / 2
    by_row = (weights * mean * unshared).sum(axis=1) * math.sqrt(2)
    return max(float((weights * shared).sum()), 0.0), math.hypot(*by_row, _overall_power(detail)[1])


def _overall_power(detail: NDArray) -> tuple[float, float]:
    """Return the variance that the passes share over the whole frame, and how much chance would give."""
    trace, retrace = fft.fft2(detail, norm="forward")
    # A wave adds to the chance only if it is noise, and in both passes. Hum is in one of them.
    by_wave = np.minimum(abs(trace - retrace) ** 2 / 2, 2 * abs(trace * retrace))
    return float((trace * retrace.conj()).real.sum()), math.sqrt((by_wave**2).sum() / 1.7)


def _unshared_power(slopes: NDArray, hum: NDArray, corner_px: float) -> tuple[float, float]:
    """Return the noise variance of one pass, and its error."""
    noise = high_pass((slopes[0] - slopes[1]) / math.sqrt(2), corner_px, order=1)
    trace_hum, retrace_hum = high_pass(hum, corner_px, order=1)
    # The fitted hum and the rest are not independent, so their product counts too.
    hum_power = np.mean(
        (trace_hum**2 + retrace_hum**2) / 2 + math.sqrt(2) * noise * (trace_hum - retrace_hum)
    )
    hum_power = max(hum_power, 0)
    by_row = (noise**2).mean(axis=1)
    sd = max(_sd_of_mean_square(noise), by_row.std() / math.sqrt(len(by_row)))  # hum, or else spikes
    return float(by_row.mean() + hum_power), math.hypot(sd, _HUM_SD * hum_power)


def _sd_of_mean_square(noise: NDArray) -> float:
    """Return how much the variance of such noise scatters. It is more when few waves carry it."""
    return math.sqrt((abs(fft.fft2(noise, norm="forward")) ** 4).sum())
