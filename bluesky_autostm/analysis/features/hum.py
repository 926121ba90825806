"""Finding hum that trace and retrace would seem to share.

Hum is fixed in time, so its stripes lean one way in the trace and the other way in the retrace, and are not
shared. But if a line lasts a whole or half number of its periods, the stripes stand upright in both passes,
and match or cancel by chance. The difference of the passes holds no features, so it tells the frequency.
The bare surface between the features tells the amplitude.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .detail import local_mean, spread

# These were set on simulated hum and on half of the real scans.
_BAND_ROWS = 32  # over this many lines the mains keeps its frequency
_UPRIGHT_CYCLES = 1.5  # stripes that lean by fewer periods over those lines can match
_PADDING = 12  # steps in a cycle per line, at which a frequency is sought
_LONGEST = 18  # of those steps; a longer wave cannot be told from a shape
_NARROW = 5.0  # a wave's amplitude over the floor of the spectrum around it
_MOST_WAVES = 5
_FITS = 3
_LEAST_EXPLAINED = 0.25  # of the variance on bare surface; a fainter wave hardly changes a score
_SAME = 0.99  # upright stripes that correlate better than this are taken for rows on the sample


def upright_hum(slopes: NDArray, aligned: NDArray, detail_px: NDArray) -> NDArray:
    """Return the upright hum in `slopes`, [pass, row, column]. `aligned` is the same passes, overlaid."""
    hum = np.zeros_like(slopes)
    for rows in np.array_split(np.arange(slopes.shape[1]), max(slopes.shape[1] // _BAND_ROWS, 1)):
        difference = np.zeros_like(slopes[:1, rows])
        difference[..., : aligned.shape[-1]] = aligned[0, rows] - aligned[1, rows]
        sizes = _upright_spectrum(difference).max(axis=0)
        floor = ndimage.percentile_filter(sizes, 25, 12 * _PADDING)
        narrow = (sizes * (sizes > _NARROW * floor))[_LONGEST:]
        if narrow.any():
            hum[:, rows] = _fit_waves(slopes[:, rows], _LONGEST + int(narrow.argmax()), detail_px)
    return hum


def is_hum(stripes: NDArray) -> bool:
    """Say whether aligned stripes are hum. Rows on the sample match in the passes, and lean the same way."""
    lean_apart = _correlation(stripes[:, 2:] - stripes[:, :-2]) < -0.7
    return lean_apart or (_correlation(stripes) < _SAME and not _are_rows(stripes))


def without_stripes(detail: NDArray) -> NDArray:
    """Remove from each pass what stands upright and fills the line. An upright step stays."""
    stripes = ndimage.uniform_filter1d(detail, _BAND_ROWS, axis=1)
    limit = 4 * spread(stripes)
    return detail if _are_rows(stripes) else detail - np.clip(stripes, -limit, limit)


def _are_rows(stripes: NDArray) -> bool:
    """Say whether stripes match in the two passes and lean the same way, which hum cannot do."""
    return min(_correlation(stripes), _correlation(stripes[:, 2:] - stripes[:, :-2])) > 0.6


def _correlation(passes: NDArray) -> float:
    trace, retrace = passes
    return float(np.vdot(trace, retrace) / (np.linalg.norm(trace) * np.linalg.norm(retrace) + 1e-30))


def _leans(rows: int) -> NDArray:
    """Return the cycles per row at which stripes stand about upright, steady or alternating in sign."""
    lean = np.arange(-_UPRIGHT_CYCLES, _UPRIGHT_CYCLES + 0.1, 0.25) / rows
    return np.concatenate([lean, 0.5 + lean])


def _upright_spectrum(passes: NDArray) -> NDArray:
    """Return the amplitudes, [lean, frequency], of waves that lean opposite ways in the two passes."""
    rows, columns = passes.shape[1:]
    down = np.exp(-2j * np.pi * np.outer(_leans(rows), np.arange(rows))) * np.hanning(rows + 2)[1:-1]
    profiles = np.array([down, down.conj()]) @ passes * np.hanning(columns)
    spectra = fft.fft(profiles.astype(np.complex64), _PADDING * columns)[..., : _PADDING * columns // 2]
    return np.hypot(*abs(spectra))


def _fit_waves(slopes: NDArray, first: int, detail_px: NDArray) -> NDArray:
    """Fit a wave of the first frequency where the surface is bare, then others while they explain enough."""
    rows, columns = slopes.shape[1:]
    design = np.ones((2, 1, rows, columns))
    hum, level = np.zeros_like(slopes), np.median(slopes)
    weights = _bareness(ndimage.gaussian_filter1d(slopes - level, 2), detail_px)
    for count in range(_MOST_WAVES):
        sizes = _upright_spectrum(weights * (slopes - hum - level))
        peak = _LONGEST + int(sizes[:, _LONGEST:].max(axis=0).argmax()) if count else first
        cycles_per_px = peak / (_PADDING * columns)
        terms = _wave_terms(cycles_per_px, _leans(rows)[sizes[:, peak].argmax()], rows, columns)
        design = np.concatenate([design, terms], axis=1)
        # Slopes are mostly fast noise, so the fit and its test look no finer than the new wave.
        smooth = partial(ndimage.gaussian_filter1d, sigma=min(0.15 / cycles_per_px, 3), truncate=3)
        shapes, measured, before = smooth(design), smooth(slopes), smooth(slopes - hum - level)
        for _ in range(_FITS):
            weighted = _flat(weights * shapes)
            normal = weighted @ _flat(shapes).swapaxes(1, 2)
            amounts = (np.linalg.pinv(normal, 1e-5) @ (weighted @ _flat(measured)[..., None]))[..., None]
            rest = measured - (amounts * shapes).sum(axis=1)
            weights = _bareness(rest, detail_px)
        if np.sum(weights * rest**2) > (1 - _LEAST_EXPLAINED) * np.sum(weights * before**2):
            break
        hum, level = (amounts * design)[:, 1:].sum(axis=1), amounts[:, 0]
    return hum


def _wave_terms(cycles_per_px: float, lean: float, rows: int, columns: int) -> NDArray:
    """Return a wave's sine and cosine, steady and changing down the rows, [pass, term, row, column]."""
    down = np.multiply.outer((lean, -lean), np.arange(rows))[:, None, :, None]
    phases = 2 * np.pi * (cycles_per_px * np.arange(columns) + down + np.array([0, 0.25])[:, None, None])
    return np.concatenate([np.cos(phases), np.cos(phases) * np.linspace(-1, 1, rows)[:, None]], axis=1)


def _flat(images: NDArray) -> NDArray:
    return images.reshape(*images.shape[:-2], -1)


def _bareness(rest: NDArray, detail_px: NDArray) -> NDArray:
    """Return weights, adding up to one, that favor the places where least is left unexplained."""
    roughness = np.maximum(local_mean((rest**2).sum(axis=0), detail_px / 2), 0)
    weights = (roughness + np.quantile(roughness, 0.2) + 1e-30) ** -2
    return weights / weights.sum()
