"""Rows and columns of a text matrix that are no pixels: numbering, coordinates, or the bias of spectra."""

import numpy as np

from bluesky_autostm.files.scan import Image, NotAnImageError

_LEAST_LENGTH = 6  # fewer pixels can be evenly spaced by chance


def without_labels(image: Image) -> tuple[Image, str]:
    """Drop a first row and a first column that only label the others, and say so if they were coordinates."""
    if np.isinf(image[0, 0]) and np.isfinite(image[0, 1:]).all() and (np.diff(image[0, 1:]) > 0).all():
        has_row = has_column = True  # under an empty corner
    else:
        # Where both are there, the corner belongs to neither.
        has_row, has_column = _is_axis(image[:, 1:]), _is_axis(image[1:].T)
    if _counts(image) or _counts(image[:, 1:]):
        image, has_row = image[1:], False
    if _counts(image.T) or (has_row and _counts(image[1:].T)):
        image, has_column = image[:, 1:], False
        has_column = not has_row and _is_axis(image.T)  # pandas numbers the rows of a table of spectra too
    if not (has_row or has_column):
        return image, ""

    pixels = image[int(has_row) :, int(has_column) :]
    lines = pixels.T if has_column else pixels
    axis_recurs = any(_is_axis(lines[n:]) for n in range(1, min(4, len(lines) - 1)))
    if axis_recurs or not ((has_row and has_column) or pixels.shape[0] == pixels.shape[1]):
        raise NotAnImageError(
            f"has an evenly spaced first {'column' if has_column else 'row'}, like a table of spectra. "
            "If it is an image and those are coordinates, remove them."
        )
    which = "row and column" if has_row and has_column else "row" if has_row else "column"
    return pixels, f"The first {which} held coordinates, not pixels."


def _counts(rows: Image) -> bool:
    """Whether the first row only numbers the columns, as pandas does."""

    def counts(values: Image) -> bool:
        return values[0] in (0, 1) and bool((values == values[0] + np.arange(len(values))).all())

    with np.errstate(invalid="ignore"):
        return counts(rows[0]) and not counts(rows[1] - rows[1, 0])


def _is_axis(rows: Image) -> bool:
    """Whether the first row rises or falls evenly, but for rounding, and unlike the row after it."""
    if rows.shape[1] < _LEAST_LENGTH or not np.isfinite(rows[0]).all():
        return False
    steps = (rows[:2, -1] - rows[:2, 0]) / (rows.shape[1] - 1)
    with np.errstate(invalid="ignore"):
        wobble = np.abs(rows[:2] - rows[:2, :1] - np.outer(steps, np.arange(rows.shape[1]))).max(axis=1)
    if not wobble[0] < (0.6 if rows.shape[1] >= 32 else 0.15) * abs(steps[0]):
        return False
    # A tilted image rises evenly too, but in every row alike.
    is_alike = abs(steps[1] - steps[0]) < 0.2 * abs(steps[0]) and wobble[1] <= 5 * wobble[0] + 1e-3 * abs(
        steps[0]
    )
    return not is_alike
