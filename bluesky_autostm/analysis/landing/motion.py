"""Where a place on the sample is now, and how well that is known, from sightings of landmarks.

A place moves, in scanner coordinates, by the sample's drift less the scanner's creep. Drift is a Gaussian
process in time, and creep is linear in a few unknown shares, so the forecast is a Kalman smoother's. It is
solved in one batch, because each line of the first image has its own time, to which sightings refer back.
Nobody says how calm the microscope is, so several kinds of laboratory are weighed by their evidence.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from .scanner import LEVER_SD, Place

# Each is a value, and its prior odds.
_SPEEDS_NM_PER_MIN = (
    (0.01, 1.0),
    (0.04, 1.0),
    (0.15, 1.0),
    (0.5, 1.0),
    (1.2, 0.7),
    (4.0, 0.05),
    (20.0, 5e-4),
)
_WANDERS = ((0, 0.3), (1, 1.0), (2, 0.1))  # steady, smooth and restless: rows of the next two
_WANDER_RATES_PER_S = np.array([8e-4, 8e-4, 6e-3])  # of a Matern 5/2 process
_WANDER_SHARES = np.array([0.15, 0.7, 0.4])  # of the steady speed
_DISTORTIONS_NM = ((0.01, 1.0), (0.03, 0.5), (0.1, 0.1))  # of the image, beyond what the model explains
_OLD_CREEPS_NM = ((0.1, 1.0), (1.0, 0.2))  # for each decade of time, from moves before the first image...
_OLD_MOVE_AGES_S = (4.0, 40.0)  # ...which were made this long before it

_LABS = np.array(list(product(_SPEEDS_NM_PER_MIN, _WANDERS, _DISTORTIONS_NM, _OLD_CREEPS_NM)))
_LOG_PRIORS = np.log(_LABS[..., 1]).sum(axis=1)
_LEAST_ERROR_NM = 0.005  # of a sighting
_NEGLIGIBLE = 1e-3  # of the likeliest laboratory's weight
_MOST_SIGHTINGS, _FIRST_KEPT = 32, 8  # the first ones tell how drift distorted the image

Pair = tuple[Place, Place]  # as the image showed it, and at a later moment


@dataclass(frozen=True)
class Forecast:
    """Where each of some places will be, with the covariance [axis, place, place] of the errors."""

    xy_nm: NDArray[np.complex128]
    covariance_nm2: NDArray[np.float64]

    @property
    def error_nm(self) -> NDArray[np.float64]:
        """The rms distance of each from the truth."""
        return np.sqrt(np.einsum("aii->i", self.covariance_nm2).clip(0))

    def error_after_nm(self, sighting_error_nm: NDArray) -> NDArray[np.float64]:
        """Return the first place's error if the second were sighted, if the third were, and so on."""
        variances = np.einsum("aii->ai", self.covariance_nm2)
        gained = self.covariance_nm2[:, 0, 1:] ** 2 / (variances[:, 1:] + sighting_error_nm**2)
        return np.sqrt((variances[:, :1] - gained).sum(axis=0).clip(0))


class Motion:
    """The drift and the creep since `began_s`. Its time and memory do not grow with the sightings."""

    def __init__(self, began_s: float) -> None:
        self._began_s = began_s
        self._sightings: list[Pair] = []
        self._jumps: list[tuple[float, float]] = []
        self._fit()

    def sight(self, *sightings: Pair) -> None:
        """Learn where landmarks were seen again."""
        self._sightings += sightings
        while len(self._sightings) > _MOST_SIGHTINGS:
            del self._sightings[_FIRST_KEPT]
        self._fit()

    def allow_jump(self, time_s: float, sd_nm: float) -> None:
        """Note that everything may have shifted at this time, as it does when the tip's apex changes."""
        times_s = [seen.time_s for _, seen in self._sightings]
        # Jumps that no sighting lies between cannot be told apart, so one stands for them all.
        merged: dict[int, tuple[float, float]] = {}
        for when_s, size_nm in sorted([*self._jumps, (time_s, sd_nm)]):
            gap = int(np.searchsorted(times_s, when_s))
            merged[gap] = when_s, math.hypot(size_nm, merged.get(gap, (0, 0))[1])
        self._jumps = list(merged.values())
        self._fit()

    def forecast(self, pairs: Sequence[Pair]) -> Forecast:
        """Say where the first place of each pair will be at the moment of the second."""
        asked = self._terms(pairs)
        # After a night the prior's variance is 1e9 times the answer, which a plain inverse would lose.
        cross = self._covariance(asked, self._seen, self._labs) @ self._whitening.swapaxes(1, 2)
        means = (cross @ self._whitened[..., None])[..., 0]
        each = self._covariance(asked, asked, self._labs) - cross @ cross.swapaxes(1, 2)
        mean = self._weights @ means
        total = np.tensordot(self._weights, each + (means - mean)[:, None] * (means - mean)[..., None], 1)
        count = len(pairs)
        shown_nm = np.array([shown.xy_nm for shown, _ in pairs])
        by_axis = np.array([total[:count, :count], total[count:, count:]])
        return Forecast(shown_nm + mean[:count] + 1j * mean[count:], by_axis)

    def _fit(self) -> None:
        self._seen = self._terms(self._sightings)
        moved_nm = np.array([seen.xy_nm - shown.xy_nm for shown, seen in self._sightings], complex)
        moved_nm = np.concatenate([moved_nm.real, moved_nm.imag])
        noise_nm2 = np.tile([seen.error_nm**2 + _LEAST_ERROR_NM**2 for _, seen in self._sightings], 2)
        covariances = self._covariance(self._seen, self._seen, _LABS[..., 0]) + np.diag(noise_nm2)
        factors = np.linalg.cholesky(covariances)
        whitened = np.zeros(covariances.shape[:2])
        for row in range(len(moved_nm)):  # forward substitution, for all laboratories at once
            known = np.einsum("ij,ij->i", factors[:, row, :row], whitened[:, :row])
            whitened[:, row] = (moved_nm[row] - known) / factors[:, row, row]
        log_weights = _LOG_PRIORS - (whitened**2 / 2 + np.log(np.einsum("lii->li", factors))).sum(axis=1)
        weights = np.exp(log_weights - log_weights.max())
        self.log_evidence = float(log_weights.max() + np.log(weights.sum()))
        kept = weights > _NEGLIGIBLE
        self._labs, self._weights = _LABS[kept, :, 0], weights[kept] / weights[kept].sum()
        self._whitened, self._whitening = whitened[kept], np.linalg.inv(factors[kept])

    def _terms(self, pairs: Sequence[Pair]) -> "_Terms":
        times_s = np.array([[one.time_s for one in pair] for pair in pairs]).reshape(-1, 2) - self._began_s
        levers_nm = np.array([later.levers_nm - shown.levers_nm for shown, later in pairs], complex)
        levers_nm = np.nan_to_num(levers_nm).reshape(-1, len(LEVER_SD)) * LEVER_SD
        jumps_s, jumps_nm = np.reshape(self._jumps, (-1, 2)).T
        return _Terms(
            times_s=times_s,
            levers_nm=np.vstack([levers_nm.real, levers_nm.imag]),
            old_decades=np.diff(np.log10(times_s[..., None].clip(0) + _OLD_MOVE_AGES_S), axis=1)[:, 0],
            jumps_nm=np.diff(1.0 * (times_s[..., None] + self._began_s > jumps_s), axis=1)[:, 0] * jumps_nm,
            shown_nm=np.array([shown.xy_nm for shown, _ in pairs], complex),
            errors_nm=np.array([shown.error_nm for shown, _ in pairs]),
        )

    @staticmethod
    def _covariance(one: "_Terms", other: "_Terms", labs: NDArray) -> NDArray:
        """Return the prior covariance of displacements, [laboratory, one's x then y, other's x then y]."""
        speed, wander, distortion_nm, old_creep_nm = labs.T[..., None, None]
        is_same = one.shown_nm[:, None] == other.shown_nm
        steady = np.outer(np.diff(one.times_s), np.diff(other.times_s))
        drift = steady + _wandering(one.times_s, other.times_s)[wander.ravel().astype(int)]
        in_one_axis = (
            (speed / 60) ** 2 / 2 * drift
            + old_creep_nm**2 * (one.old_decades @ other.old_decades.T)
            + is_same * (distortion_nm**2 + np.outer(one.errors_nm, other.errors_nm))
            + one.jumps_nm @ other.jumps_nm.T
        )
        rows, columns = is_same.shape
        total = np.tile(one.levers_nm @ other.levers_nm.T, (len(labs), 1, 1))
        total[:, :rows, :columns] += in_one_axis
        total[:, rows:, columns:] += in_one_axis
        return total


@dataclass(frozen=True, kw_only=True)
class _Terms:
    """What the displacement of each pair depends on."""

    times_s: NDArray
    levers_nm: NDArray
    old_decades: NDArray
    jumps_nm: NDArray
    shown_nm: NDArray
    errors_nm: NDArray


def _wandering(one_s: NDArray, other_s: NDArray) -> NDArray:
    """Return the covariance of displacements between pairs of times, for each wander at unit speed."""
    rates = _WANDER_RATES_PER_S[:, None, None, None, None]
    lags = rates * abs(one_s[:, :, None, None] - other_s)
    kernel = (1 + lags + lags**2 / 3) * np.exp(-lags) * 3 / rates**2
    return _WANDER_SHARES[:, None, None] ** 2 * np.diff(np.diff(kernel, axis=2), axis=4)[:, :, 0, :, 0]
