"""Features of an image that a short scan can find again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from bluesky_autostm.model import Frame

from ..defects import Defects
from .matching import Peak, Slopes, fits_of

_MOST = 100
_ENOUGH_DEFECTS = 4  # with fewer, other features are sought too
_MOST_FEATURES = 16
_MOST_ALIKE = 25  # places in a whole frame that are weighed for one landmark
_BLUR_PER_EXTENT, _LEAST_BLUR_NM = 1 / 7, 0.1  # which also takes out most of a lattice
_LEAST_CORRELATION = 0.6
_LONGEST_LAG = 0.08  # of a line, between trace and retrace: hysteresis, and a slow feedback loop
_LAG_SD = np.array([0.01, 0.03, 0.003])  # as shares of a line: everywhere, in mid-line, and from end to end
_LEAST_LEAD = 2.0  # in log odds, of the best fit over the next
_WORTH = 8  # independent values that a patch is taken to hold, when fits are weighed against each other


class Match(NamedTuple):
    """Where a frame shows a landmark."""

    xy_px: NDArray[np.float64]
    error_nm: float  # in each axis


@dataclass(frozen=True)
class Landmark:
    xy_px: NDArray[np.float64]  # in the trace
    radius_nm: float  # of the patch that is sought
    error_nm: float  # with which the retrace showed it
    lag_nm: float  # how much further along the line it did so
    defect: int  # -1 for any other feature


class Landmarks:
    """The defects of a frame and, if those are few, its other features. Each is proved on the retrace."""

    def __init__(self, frame: Frame, defects: Defects) -> None:
        self.frame = frame
        extent_nm = float(np.median(defects.extent_nm)) if len(defects) else 0.05 * min(frame.size_nm)
        self.blur_nm = max(_BLUR_PER_EXTENT * extent_nm, _LEAST_BLUR_NM, 0.8 * frame.pixel_nm.max())
        self._trace, retrace = self.slopes_of(frame)
        radii_nm = defects.extent_nm / 2 + 3 * self.blur_nm
        spots = zip(defects.xy_px[:_MOST], radii_nm, range(_MOST), strict=False)
        self.items = [landmark for spot in spots if (landmark := self._proved(retrace, *spot))]
        if len(self.items) < _ENOUGH_DEFECTS:
            radius_nm = 8 * self.blur_nm
            features = (self._proved(retrace, xy_px, radius_nm, -1) for xy_px in self._corners_px(radius_nm))
            self.items += filter(None, features)
        self._fit_lag()

    def slopes_of(self, frame: Frame) -> list[Slopes]:
        return [Slopes.of(z_pm, frame.pixel_nm, self.blur_nm) for z_pm in (frame.z_pm, frame.retrace_pm)]

    def between_passes(self, xy_px: ArrayLike) -> Match:
        """Return the point midway between one of the trace and the same in the retrace.

        Hysteresis and feedback lag shift the passes opposite ways, so that is where a tip at rest finds it.
        """
        x_px, y_px = np.asarray(xy_px, float)
        terms = self._lag_terms(x_px) / 2
        error_nm = math.sqrt(terms @ self._lag_covariance @ terms / 2)
        return Match(np.array([x_px + terms @ self._lag_nm / self.frame.pixel_nm[0], y_px]), error_nm)

    def patch(self, number: int, shear: complex = 0j) -> NDArray:
        landmark = self.items[number]
        return self._trace.around(landmark.xy_px, landmark.radius_nm, shear)

    def find(self, number: int, scan: Frame, sd_nm: float, shear: complex = 0j) -> Match | None:
        """Find a landmark that is expected within `sd_nm` of the middle of a short scan at the frame's angle.

        `shear` is that of the first frame: see `Slopes.around`. Returns None unless both passes show it.
        """
        patch, middle_px = self.patch(number, shear), (np.array(scan.z_pm.shape[::-1]) - 1) / 2
        peaks, step_nm = [], self._trace.step_nm
        for slopes in self.slopes_of(scan):
            image = slopes.around(middle_px, np.divide(scan.size_nm, 2))
            sd = math.hypot(sd_nm, self.blur_nm) / step_nm
            if not (peak := _clear_best(fits_of(patch, image, _LEAST_CORRELATION), sd)):
                return None
            peaks.append(peak)
        apart_nm = (peaks[1].offset - peaks[0].offset) * step_nm
        lag_nm = abs(self.items[number].lag_nm) + _LONGEST_LAG * scan.size_nm[0]
        if abs(apart_nm.imag) > 1.5 * self.blur_nm or abs(apart_nm.real) > 1.5 * self.blur_nm + lag_nm:
            return None
        offset_nm = (peaks[0].offset + peaks[1].offset) / 2 * step_nm
        error_nm = step_nm * math.hypot(peaks[0].error, peaks[1].error) / 2
        return Match(middle_px + np.array([offset_nm.real, offset_nm.imag]) / scan.pixel_nm, error_nm)

    def find_anywhere(self, numbers: Sequence[int], frame: Frame) -> list[list[Match]]:
        """Return all the places where the trace of a whole frame may show each of these landmarks."""
        middle_px = (np.array(frame.z_pm.shape[::-1]) - 1) / 2
        trace = Slopes.of(frame.z_pm, frame.pixel_nm, self.blur_nm)
        image, step_px = trace.around(middle_px, np.divide(frame.size_nm, 2)), trace.step_nm / frame.pixel_nm
        return [
            [
                Match(middle_px + step_px * (peak.offset.real, peak.offset.imag), peak.error * trace.step_nm)
                for peak in sorted(peaks, key=lambda peak: -peak.correlation)[:_MOST_ALIKE]
            ]
            for peaks in (fits_of(self.patch(number), image, _LEAST_CORRELATION) for number in numbers)
        ]

    def _proved(self, retrace: Slopes, xy_px: NDArray, radius_nm: float, defect: int) -> Landmark | None:
        """Return the landmark if the retrace shows it, clearly and in the same lines."""
        patch, lag_nm = self._trace.around(xy_px, radius_nm), _LONGEST_LAG * self.frame.size_nm[0]
        if np.isnan(patch).mean() > 0.25:
            return None
        image = retrace.around(xy_px, np.add((max(lag_nm, radius_nm), radius_nm), radius_nm))
        peak = _clear_best(fits_of(patch, image, _LEAST_CORRELATION), math.inf)
        if peak is None or max(abs(peak.offset.imag), 2 * peak.error) * retrace.step_nm > self.blur_nm:
            return None
        error_nm, lag_nm = peak.error * retrace.step_nm, peak.offset.real * retrace.step_nm
        return Landmark(np.asarray(xy_px, float), float(radius_nm), error_nm, lag_nm, defect)

    def _corners_px(self, radius_nm: float) -> Iterator[NDArray]:
        """Yield the places whose surroundings change most in the direction in which they change least."""
        pixel_nm = self.frame.pixel_nm
        dy, dx = np.gradient(self._trace.values, *pixel_nm[::-1])
        window_px = radius_nm / 2 / pixel_nm[::-1]
        xx, xy, yy = (ndimage.gaussian_filter(product, window_px) for product in (dx * dx, dx * dy, dy * dy))
        weaker = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        rows, columns = np.nonzero(weaker == ndimage.maximum_filter(weaker, (4 * window_px).astype(int) + 1))
        for best in np.argsort(-weaker[rows, columns])[:_MOST_FEATURES]:
            xy_px = np.array([columns[best], rows[best]], float)
            if all(np.hypot(*(xy_px - other.xy_px) * pixel_nm) > radius_nm for other in self.items):
                yield xy_px

    def _lag_terms(self, x_px: float) -> NDArray:
        along = min(max(2 * (x_px + 0.5) / self.frame.z_pm.shape[1] - 1, -1), 1)
        return np.array([1, 1 - along**2, along])

    def _fit_lag(self) -> None:
        """Fit a parabola to the lags, and drop the landmarks that it shows to be mismatched."""
        prior = np.diag((_LAG_SD * self.frame.size_nm[0]) ** -2.0)
        while True:
            terms = np.array([self._lag_terms(each.xy_px[0]) for each in self.items]).reshape(-1, 3)
            lags_nm = np.array([each.lag_nm for each in self.items])
            weights = np.array([1 / (each.error_nm**2 + (self.blur_nm / 10) ** 2) for each in self.items])
            self._lag_covariance = np.linalg.inv(prior + terms.T * weights @ terms)
            self._lag_nm = self._lag_covariance @ (terms.T * weights @ lags_nm)
            misfits_nm = abs(lags_nm - terms @ self._lag_nm)
            if misfits_nm.max(initial=0) < 2 * self.blur_nm:
                return
            del self.items[misfits_nm.argmax()]


def _clear_best(peaks: list[Peak], sd: float) -> Peak | None:
    """Return the likeliest fit, unless another comes close. One far beyond `sd` is unlikely, but possible."""

    def log_odds(peak: Peak) -> float:
        misfit = max(1 - peak.correlation**2, 0.02)
        return -_WORTH / 2 * math.log(misfit) - 3 * math.log1p(abs(peak.offset / sd) ** 2 / 4)

    peaks = sorted(peaks, key=log_odds, reverse=True)
    is_clear = len(peaks) == 1 or (peaks and log_odds(peaks[0]) - log_odds(peaks[1]) > _LEAST_LEAD)
    return peaks[0] if is_clear else None
