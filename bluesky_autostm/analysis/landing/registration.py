"""Laying a later frame over an earlier one of the same area, when drift has shifted and sheared it."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bluesky_autostm.model import Frame

from .landmarks import Landmarks, Match

_VOTERS = 12
_LEAST_VOTES = 4  # or all of the landmarks in view, if they are fewer
_MOST_SHEAR = 0.2  # of one frame against the other
_SAME_PLACE_BLURS = 3.0


@dataclass(frozen=True)
class Registration:
    """Where another frame shows the landmarks of a first one."""

    matches: dict[int, Match]  # by the landmark's number
    error_nm: float  # of `to_other_px`, in each axis
    _shift_px: NDArray  # [(at row 0, for each row), (x, y)]
    _scale: NDArray  # of the other frame's pixels

    def to_other_px(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """Convert points (..., 2) of the first frame's trace to the other's."""
        xy_px = np.asarray(xy_px, float)
        return (xy_px + self._shift_px[0] + xy_px[..., 1:] * self._shift_px[1]) * self._scale

    def from_other_px(self, xy_px: ArrayLike) -> NDArray[np.float64]:
        """The inverse of `to_other_px`."""
        unshifted_px = np.asarray(xy_px, float) / self._scale - self._shift_px[0]
        return unshifted_px - unshifted_px[..., 1:] / (1 + self._shift_px[1, 1]) * self._shift_px[1]


def register(landmarks: Landmarks, other: Frame) -> Registration | None:
    """Find the landmarks in another frame at the same angle. Returns None unless one way clearly fits.

    Alike defects fit each other's places, so they vote: drift moves each line of a frame as a whole, and
    the lines in proportion to their time.
    """
    first, count = landmarks.frame, min(len(landmarks.items), _VOTERS)
    numbers = np.linspace(0, len(landmarks.items) - 1, count).astype(int).tolist()
    fits = [
        (n, fit)
        for n, some in zip(numbers, landmarks.find_anywhere(numbers, other), strict=True)
        for fit in some
    ]
    if not fits:
        return None
    owners = np.array([number for number, _ in fits])
    was_nm = np.array([landmarks.items[number].xy_px for number in owners]) * first.pixel_nm
    moved_nm = np.array([fit.xy_px for _, fit in fits]) * other.pixel_nm - was_nm
    near_nm = _SAME_PLACE_BLURS * landmarks.blur_nm
    chosen, rival_votes = _vote(owners, was_nm[:, 1], moved_nm @ (1, 1j), near_nm)

    all_nm = np.array([landmarks.items[number].xy_px for number in numbers]) * first.pixel_nm
    expected_nm = all_nm + moved_nm[chosen].mean(axis=0)
    in_view = int(
        ((expected_nm > near_nm) & (expected_nm < np.subtract(other.size_nm, near_nm))).all(1).sum()
    )
    if len(chosen) < max(min(_LEAST_VOTES, count), in_view / 2, rival_votes + 1):
        return None

    rows_nm = was_nm[chosen, 1]
    terms = np.column_stack([np.ones(len(chosen)), rows_nm - rows_nm.mean()])
    noise_nm = landmarks.blur_nm / 2
    covariance = np.linalg.inv(terms.T @ terms / noise_nm**2 + np.diag([0, (_MOST_SHEAR / 3) ** -2]))
    shift_nm, shear = covariance @ terms.T @ moved_nm[chosen] / noise_nm**2
    misfit_nm2 = np.mean((moved_nm[chosen] - terms @ (shift_nm, shear)) ** 2)
    lever_nm2 = (first.size_nm[1] / 2 - rows_nm.mean()) ** 2 + first.size_nm[1] ** 2 / 12
    return Registration(
        {fits[each][0]: fits[each][1] for each in chosen},
        float(np.sqrt(misfit_nm2 + covariance[0, 0] + covariance[1, 1] * lever_nm2)),
        np.array([shift_nm - shear * rows_nm.mean(), shear * first.pixel_nm[1]]) / first.pixel_nm,
        first.pixel_nm / other.pixel_nm,
    )


def _vote(owners: NDArray, rows_nm: NDArray, moved_nm: NDArray, near_nm: float) -> tuple[NDArray, int]:
    """Return the fits, one to a landmark, of the best shift and shear, and the votes for another shift."""
    is_owner = (owners[:, None] == np.unique(owners)).astype(np.float32)
    steps = min(int(_MOST_SHEAR * np.ptp(rows_nm) / near_nm), 6)
    shears = _MOST_SHEAR * np.arange(-steps, steps + 1) / max(steps, 1)
    trials = sorted((complex(x, y) for x, y in product(shears, shears)), key=abs)  # a tie goes to the least

    def agreeing(shear: complex) -> NDArray[np.bool_]:
        shifts_nm = moved_nm - shear * rows_nm
        return abs(shifts_nm[:, None] - shifts_nm) < near_nm

    votes = np.array([np.count_nonzero(agreeing(shear) @ is_owner, axis=1) for shear in trials])
    trial, seed = np.unravel_index(votes.argmax(), votes.shape)
    members = np.flatnonzero(agreeing(trials[trial])[seed])
    # A rival shares no fit with the winner, and so cannot be the same arrangement at another shear.
    others = np.setdiff1d(np.arange(len(owners)), members)
    rival = max(
        int(
            np.count_nonzero(agreeing(shear)[np.ix_(others, others)] @ is_owner[others], axis=1).max(
                initial=0
            )
        )
        for shear in trials
    )
    return members[np.unique(owners[members], return_index=True)[1]], rival
