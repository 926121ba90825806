"""Means of spectra, a kind of defect against the clean surface, and changes of the tip.

Only spectra that were taken at one bias and setpoint, with one tip, can be compared.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from .conductance import Conductance, differentiate
from .curves import Array, as_axis, as_curves, one_pass, rms
from .noise import noise_of
from .peaks import Peak, fit_peaks

_WIDER = (0.05, 0.1, 0.16)  # shares of the sweep over which dI/dV is smoothed, if a peak is faint
_CLEAR_SIGMAS = 20.0
_BANDS = 12
_FALSE_ALARMS = 1e-3
_FIRM_REFERENCES = 3
# Tuned for few false alarms among the places of two real grids and of four simulated samples.
_FEW_REFERENCES, _SEEN_FACTOR, _UNSEEN_SHARE = 4.0, 4.0, 0.4


@dataclass(frozen=True, kw_only=True)
class KindSpectrum:
    """The mean spectrum of one kind of defect, against that of the clean surface.

    Attributes
    ----------
    mean, clean
        The two means, as measured.
    scale
        The factor on the clean spectrum that matches the defect's away from its own states. It is under 1
        where those states made feedback lift the tip: the setpoint effect.
    excess
        ``mean - scale * clean``: the defect's own states.
    peaks
        The peaks of `excess`, the most prominent first.
    """

    mean: Conductance
    clean: Conductance
    scale: float
    excess: Conductance
    peaks: tuple[Peak, ...]

    @property
    def peak(self) -> Peak | None:
        """The most prominent peak, if there is any."""
        return self.peaks[0] if self.peaks else None


@dataclass(frozen=True, kw_only=True)
class SpectrumChange:
    """How a spectrum differs from earlier ones.

    Attributes
    ----------
    differs
        Whether it lies beyond their noise and scatter.
    is_firm
        Whether there were three earlier spectra or more. With fewer, a surface that varies from place to
        place cannot be told from a tip that changed.
    size
        The rms change of dI/dV, as a share of dI/dV.
    ratio
        The test's statistic over its limit: above 1, the spectrum differs.
    bias_mV
        Where it differs most clearly.
    """

    differs: bool
    is_firm: bool
    size: float
    ratio: float
    bias_mV: float


def mean_didv(bias_mV: ArrayLike, current_pA: ArrayLike, *, width_mV: float | None = None) -> Conductance:
    """Return the mean dI/dV of several spectra. Its error is from their scatter, or their noise if larger.

    Parameters
    ----------
    bias_mV, width_mV
        As for `differentiate`.
    current_pA
        The spectra, ``[spectrum, point]``, each best given as the mean of its two directions. Unfinished ones
        are left out.

    Returns
    -------
    Conductance

    Examples
    --------
    >>> bias = np.linspace(-100, 100, 51)
    >>> mean = mean_didv(bias, [0.9 * bias, 1.1 * bias])
    >>> print(f"{mean.didv_nS[0]:.1f} ± {mean.error_nS[0]:.1f}")
    1.0 ± 0.1
    """
    axis = as_axis(bias_mV)
    return mean_of(differentiate(axis, _whole_spectra(current_pA, axis, "current_pA"), width_mV=width_mV))


def _whole_spectra(spectra: ArrayLike, axis: Array, name: str) -> Array:
    rows = as_curves(spectra, axis, name).reshape(-1, len(axis))
    rows = rows[np.isfinite(rows).all(axis=1)]
    if not len(rows):
        raise ValueError(f"Every spectrum in {name} has missing points. Give at least one that was finished.")
    return rows


def _noise_of_mean(each: Conductance) -> Array:
    return np.linalg.norm(each.error_nS, axis=0) / len(each.error_nS)


def mean_of(each: Conductance) -> Conductance:
    """The mean of a stack, `[spectrum, point]`."""
    count = len(each.didv_nS)
    scatter = each.didv_nS.std(axis=0) / np.sqrt(max(count - 1, 1))
    return replace(
        each, didv_nS=each.didv_nS.mean(axis=0), error_nS=np.maximum(scatter, _noise_of_mean(each))
    )


def compare_with_clean(
    bias_mV: ArrayLike, current_pA: ArrayLike, clean_pA: ArrayLike, *, width_mV: float | None = None
) -> KindSpectrum:
    """Compare the spectra of one kind of defect with the clean surface's, and find the defect's own peaks.

    Parameters
    ----------
    bias_mV
        The sweep that all of them share.
    current_pA, clean_pA
        The spectra on the defects and on the clean surface, as for `mean_didv`.
    width_mV
        The smoothing of dI/dV. By default the least at which the main peak is clear.

    Returns
    -------
    KindSpectrum

    Examples
    --------
    >>> bias = np.linspace(-500, 500, 201)
    >>> defect = 0.7 * (0.2 * bias + 20 * np.arctan((bias - 120) / 30))
    >>> round(compare_with_clean(bias, [defect], [0.2 * bias]).peak.bias_mV)
    120
    """
    axis = as_axis(bias_mV)
    spectra, clean = (
        _whole_spectra(current_pA, axis, "current_pA"),
        _whole_spectra(clean_pA, axis, "clean_pA"),
    )
    best = _compare(axis, spectra, clean, width_mV)
    for share in _WIDER if width_mV is None else ():
        if best.peak and best.peak.significance >= _CLEAR_SIGMAS:
            break
        wider = _compare(axis, spectra, clean, share * float(np.ptp(best.mean.bias_mV)))
        if wider.peak and (not best.peak or wider.peak.significance > best.peak.significance):
            best = wider
    return best


def _compare(axis: Array, spectra: Array, clean_spectra: Array, width_mV: float | None) -> KindSpectrum:
    each = differentiate(axis, spectra, width_mV=width_mV)
    mean, clean = mean_of(each), mean_of(differentiate(axis, clean_spectra, width_mV=width_mV))
    scale = _setpoint_scale(mean, clean)
    excess = replace(
        mean,
        didv_nS=mean.didv_nS - scale * clean.didv_nS,
        error_nS=np.hypot(mean.error_nS, scale * clean.error_nS),
    )
    # A peak's height varies with how well each spectrum hit its defect. That is no doubt that the peak is
    # there.
    bias, didv, error = replace(
        mean, error_nS=np.hypot(_noise_of_mean(each), scale * clean.error_nS)
    ).ascending()
    order = np.argsort(mean.bias_mV)
    background = scale * clean.didv_nS[order]
    peaks = fit_peaks(bias, didv, error, mean.width_mV, background=background, members=each.didv_nS[:, order])
    return KindSpectrum(mean=mean, clean=clean, scale=scale, excess=excess, peaks=peaks)


def _setpoint_scale(mean: Conductance, clean: Conductance) -> float:
    """The usual ratio of the two spectra where the clean one has states. The defect's peaks are outliers."""
    usable = clean.didv_nS > np.maximum(3 * clean.error_nS, 0.05 * clean.didv_nS.max())
    if usable.sum() < 3:
        return 1.0
    ratios = np.sort(mean.didv_nS[usable] / clean.didv_nS[usable])
    half = len(ratios) // 2
    densest = int(np.argmin(ratios[half:] - ratios[: len(ratios) - half]))
    return max(float(np.median(ratios[densest : densest + half + 1])), 0.0)


def compare_spectra(
    bias_mV: ArrayLike, current_pA: ArrayLike, earlier_pA: ArrayLike, *, tolerance: float = 0.02
) -> SpectrumChange:
    """Test whether a spectrum differs from earlier ones beyond their scatter, as after a change of the tip.

    Only the shape counts: a common factor, which a picometer of height gives, is taken out.

    Parameters
    ----------
    bias_mV
        The sweep that all of them share.
    current_pA
        The new spectrum, best given as the mean of its two directions.
    earlier_pA
        One or more earlier spectra of the same tip, ``[spectrum, point]``.
    tolerance
        The share by which dI/dV may vary in any case; twice that against a single earlier spectrum.

    Returns
    -------
    SpectrumChange

    Examples
    --------
    >>> bias = np.linspace(-500, 500, 201)
    >>> earlier = 0.2 * bias + np.random.default_rng(0).normal(0, 0.5, (4, 201))
    >>> compare_spectra(bias, earlier[0], earlier[1:]).differs
    False
    >>> compare_spectra(bias, earlier[0] + 5 * np.tanh((bias + 200) / 50), earlier[1:]).differs
    True
    """
    axis = as_axis(bias_mV)
    new, earlier = (
        _whole_spectra(current_pA, axis, "current_pA"),
        _whole_spectra(earlier_pA, axis, "earlier_pA"),
    )
    kept = one_pass(axis)
    centers, slopes, noise = _band_slopes(axis[kept], np.vstack([new.mean(axis=0), earlier])[:, kept])
    count, bands = len(earlier), len(centers)
    usual = slopes[1:].mean(axis=0)
    level = np.hypot(usual, 0.5 * rms(usual)) + 1e-30
    weights = usual / (np.mean(noise**2, axis=0) + (tolerance * level) ** 2)
    factors = np.clip(slopes @ weights / (usual @ weights + 1e-300), 2 / 3, 3 / 2)[:, None]
    slopes, noise = slopes / factors, noise / factors
    usual, usual_noise = slopes[1:].mean(axis=0), np.mean(noise[1:] ** 2, axis=0)

    variance = noise[0] ** 2 + usual_noise / count + ((1 + 1 / count**2) * tolerance * level) ** 2
    covariance = np.diag(variance)
    if count > 1:
        deviations = slopes[1:] - usual
        scatter = np.maximum(deviations.var(axis=0, ddof=1) - usual_noise, 0)
        # From place to place, a surface changes its spectra in a few ways. Changes of those kinds say little
        # about the tip. A few spectra show neither all the ways nor their full extent, so the fewer, the more
        # is allowed.
        allowance = 1 + (_FEW_REFERENCES / (count - 1)) ** 2
        covariance += np.diag(_UNSEEN_SHARE * allowance * (scatter + np.mean(scatter / level**2) * level**2))
        covariance += _SEEN_FACTOR * allowance * deviations.T @ deviations / (count - 1)
    change = slopes[0] - usual
    squares = change * np.linalg.solve(covariance, change)
    ratio = float(squares.sum() / chdtri(bands, _FALSE_ALARMS))
    return SpectrumChange(
        differs=ratio > 1,
        is_firm=count >= _FIRM_REFERENCES,
        size=rms(change) / (rms(usual) or 1),
        ratio=ratio,
        bias_mV=float(centers[squares.argmax()]),
    )


def _band_slopes(axis: Array, spectra: Array) -> tuple[Array, Array, Array]:
    """The middle of each band of bias, and each spectrum's slope there with its error."""
    noise = noise_of(axis, spectra, block=len(axis) // 50)
    bands = np.array_split(np.arange(len(axis)), max(min(_BANDS, len(axis) // 2), 1))
    weights = np.zeros((len(axis), len(bands)))
    for column, band in enumerate(bands):
        offsets = axis[band] - axis[band].mean()
        weights[band, column] = offsets / (offsets @ offsets)
    return np.array([axis[band].mean() for band in bands]), spectra @ weights, np.sqrt(noise**2 @ weights**2)
