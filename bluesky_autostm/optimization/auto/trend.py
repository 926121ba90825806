"""The smooth part of a score, and the noise of measuring it, before any trial.

Resistance sets the tip's distance and so the contrast, bias selects the states, and current sets the noise.
The trend is a sum of Gaussian processes along these directions. Their amplitudes are unknown, and so is how
far the stated errors can be trusted: each hypothesis is one choice of all these.

Amplitudes are on the scale of `ScoreScale`, on which no signal is 0 and the best score so far is 1.
"""

from dataclasses import dataclass
from functools import cache
from math import inf

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from ..space import Array

# One row for each term: its lengths, the waves that represent it, and its amplitude in each kind of
# landscape. The amplitudes began as maximum-likelihood fits to the development landscapes of
# harness/landscapes.py. None is zero, so that no kind is ruled out.
# fmt: off
_TERMS = np.array([
    # ln V  ln I  ln R  polarity  further | waves | slope  ridge  gap    window  basins  any
    (inf,   inf,  3.5,  inf,      inf,      4,      0.18,  0.15,  0.15,  0.09,   0.06,   0.20),
    (inf,   inf,  1.0,  inf,      inf,      16,     0.03,  0.43,  0.035, 0.035,  0.05,   0.07),
    (1.5,   inf,  inf,  1.5,      inf,      8,      0.055, 0.11,  0.29,  0.055,  0.06,   0.13),
    (0.45,  inf,  inf,  1.0,      inf,      16,     0.015, 0.02,  0.10,  0.12,   0.03,   0.08),
    (inf,   1.5,  inf,  inf,      inf,      8,      0.06,  0.08,  0.06,  0.17,   0.16,   0.10),
    (0.2,   3.0,  inf,  0.5,      1.5,      32,     0.007, 0.015, 0.03,  0.035,  0.015,  0.07),
    (0.6,   2.5,  inf,  1.0,      1.5,      16,     0.015, 0.03,  0.19,  0.13,   0.085,  0.11),
    (0.7,   0.8,  inf,  1.0,      1.5,      32,     0.015, 0.04,  0.035, 0.04,   0.25,   0.16),
    (0.8,   inf,  0.6,  1.0,      1.5,      32,     0.01,  0.05,  0.10,  0.03,   0.02,   0.07),
    (1.3,   1.3,  inf,  1.5,      1.0,      16,     0.035, 0.07,  0.05,  0.05,   0.25,   0.10),
    (2.2,   2.2,  inf,  1.5,      0.8,      8,      0.18,  0.08,  0.06,  0.055,  0.06,   0.13),
])
# fmt: on
_FURTHER_LENGTH, _FURTHER_WAVES, _FURTHER_AMPLITUDE = 0.35, 8, 0.15  # each further axis has its own term
_HYPOTHESES = 96
_SPREAD = 0.4  # of the logarithm of each amplitude about its kind's

# Quantiles over the hypotheses, and the value at each. Most trust the stated errors, and some do not.
_ERROR_FACTORS = (0, 0.75, 0.9, 1), (0.9, 1.1, 2.5, 8)
_SCATTERS = (0, 0.7, 0.82, 1), (0.01, 0.04, 0.1, 0.35)


@dataclass(frozen=True, kw_only=True)
class Trend:
    """A sum of waves with Gaussian weights.

    Such a sum approximates a GP with RBF kernels (Rahimi and Recht's random Fourier features), and makes
    drawing a whole landscape one matrix product.
    """

    frequencies: Array  # [feature, wave]
    variances: Array  # [hypothesis, column of `basis`]
    error_factors: Array  # for each hypothesis, the true error over the stated one
    scatters: Array  # for each hypothesis, an error that longer scans do not reduce, as a share of the score

    def basis(self, features: Array) -> Array:
        """Return [point, column] for rows of `Space.features`."""
        phases = (features @ self.frequencies).astype(np.float32)
        return np.hstack([np.cos(phases), np.sin(phases)])


@cache
def trend_for(further_axes: int, polarities: int) -> Trend:
    shared = np.hstack([_TERMS[:, :4], np.repeat(_TERMS[:, 4:5], further_axes, 1)])
    own = np.hstack([np.full((further_axes, 4), inf), np.where(np.eye(further_axes), _FURTHER_LENGTH, inf)])
    lengths = np.vstack([shared, own])
    if polarities == 1:
        lengths[:, 3] = inf
    waves = np.append(_TERMS[:, 5], [_FURTHER_WAVES] * further_axes).astype(int)
    waves *= 1 if (further_axes, polarities) == (0, 1) else 2
    frequencies = np.vstack([_frequencies(*term) for term in zip(lengths, waves, strict=True)])
    frequencies[:, :2] += frequencies[:, 2:3] * (1, -1)  # ln R = ln V - ln I

    even = evenly_spread(_HYPOTHESES, 2 + len(lengths))
    kinds = np.resize(_TERMS[:, 6:].T, (_HYPOTHESES, len(_TERMS)))
    amplitudes = np.hstack([kinds, np.full((_HYPOTHESES, further_axes), _FURTHER_AMPLITUDE)])
    amplitudes *= np.exp(_SPREAD * ndtri(even[:, 2:]) - _SPREAD**2)  # keeps the mean variance
    return Trend(
        frequencies=np.delete(frequencies, 2, axis=1).T,
        variances=np.tile(np.repeat(amplitudes**2 / waves, waves, axis=1), 2),
        error_factors=np.exp(np.interp(even[:, 0], _ERROR_FACTORS[0], np.log(_ERROR_FACTORS[1]))),
        scatters=np.exp(np.interp(even[:, 1], _SCATTERS[0], np.log(_SCATTERS[1]))),
    )


@cache
def evenly_spread(count: int, dimensions: int) -> Array:
    """Return `count` points that fill the unit cube evenly, as any leading part of them does too."""
    # The first two dimensions of the sequence repeat with periods 2 and 3, in step with the six kinds.
    return qmc.Halton(dimensions + 2, seed=0).random(count)[:, 2:]


def _frequencies(lengths: Array, waves: int) -> Array:
    """Sample an RBF kernel's spectrum evenly. It is symmetric, so half of one direction is enough."""
    varied = np.isfinite(lengths)
    half = 0.5 + (np.arange(waves) + 0.5) / (2 * waves)
    even = np.column_stack([half, qmc.Halton(varied.sum(), seed=0).random(waves)[:, :-1]])
    frequencies = np.zeros((waves, len(lengths)))
    frequencies[:, varied] = ndtri(even) / lengths[varied]
    return frequencies
