"""A scan checked, cut to its scanned part and made ready for measurement."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .inputs import (
    OTHER_UNIT,
    as_image,
    as_retrace,
    as_size,
    row_ranges,
    scanned_rows,
    span_of,
    without_markers,
)
from .leveling import split_lines
from .spectrum import Spectrum, hann
from .steps import without_steps

MIN_PIXELS = 8


class UnusableScan(Exception):
    """A well-formed image with nothing in it to measure; the message says why."""


@dataclass(frozen=True)
class Terrace:
    """A pass with its steps cut out, which leaves the share `kept` of a lattice's power."""

    lines: NDArray[np.float32]
    offsets: NDArray[np.float32]
    kept: float


@dataclass(frozen=True)
class Pass:
    """The trace or the retrace, less its tilt: `lines` about their own means, and those `offsets`."""

    lines: NDArray[np.float32]
    offsets: NDArray[np.float32]

    @classmethod
    def of(cls, heights: NDArray) -> "Pass":
        return cls(*(part.astype(np.float32) for part in split_lines(heights)))

    @property
    def heights(self) -> NDArray[np.float32]:
        return self.lines + self.offsets[:, None]

    @cached_property
    def terrace(self) -> Terrace:
        lines, cut = without_steps(self.lines)
        weights = [hann(length) ** 2 for length in cut.shape]
        lost = weights[0] @ cut @ weights[1] / (weights[0].sum() * weights[1].sum()) if cut.any() else 0.0
        return Terrace(lines, without_steps(self.offsets[None])[0][0], max(1 - float(lost), 0.3))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.terrace.lines, self.terrace.offsets)


@dataclass(frozen=True)
class PreparedScan:
    """Heights are in multiples of `unit`, so that single precision serves for meters and picometers alike."""

    trace: Pass
    retrace: Pass | None
    size_nm: NDArray[np.float64]
    unit: float
    first_line: int
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.trace.lines.shape

    @property
    def passes(self) -> tuple[Pass, ...]:
        return (self.trace, self.retrace) if self.retrace else (self.trace,)

    @property
    def has_column_offsets(self) -> bool:
        """Whether the columns' means jitter far more than the rows' do, at most frequencies."""
        columns, rows = (
            np.median(abs(np.fft.rfft(np.diff(means, 2))))
            for means in (self.trace.lines.mean(axis=0), self.trace.offsets)
        )
        return bool(columns > 2.5 * rows) and not self.is_transposed

    def cropped(self, rows: slice, columns: slice) -> "PreparedScan":
        trace, *retrace = (Pass.of(one.heights[rows, columns]) for one in self.passes)
        size_nm = self.size_nm * np.divide(trace.lines.shape, self.shape)[::-1]
        return PreparedScan(
            trace, next(iter(retrace), None), size_nm, self.unit, self.first_line + rows.start
        )

    def transposed(self) -> "PreparedScan":
        trace, *retrace = (Pass.of(one.heights.T) for one in self.passes)
        return PreparedScan(
            trace, retrace[0] if retrace else None, self.size_nm[::-1], self.unit, 0, is_transposed=True
        )


def prepare(image: ArrayLike, size_nm: ArrayLike, retrace: ArrayLike | None) -> PreparedScan:
    """Raises ValueError for malformed input, and UnusableScan for an image that is blank or tiny."""
    forward, size = as_image(image), as_size(size_nm)
    backward, rows = as_retrace(retrace, forward), scanned_rows(forward)
    if not rows.stop:
        is_empty = np.isnan(forward).all()
        raise UnusableScan("no pixel was scanned" if is_empty else "the image is flat along its lines")
    columns = span_of(np.isnan(forward[rows]).mean(axis=0) < 1)
    shape = forward[rows, columns].shape
    if min(shape) < MIN_PIXELS:
        raise UnusableScan(f"only {shape[0]} lines of {shape[1]} pixels were scanned")
    size = size * shape[::-1] / forward.shape[::-1]
    forward = without_markers(forward[rows, columns])
    magnitude = max(np.nanmax(forward), -np.nanmin(forward))
    lines, offsets = split_lines(forward / (magnitude or 1))
    spread = float(lines.std())
    # Below this the lines hold only the rounding of single precision, in which most scans are stored.
    if not spread > 5e-8:
        raise UnusableScan("the image is flat along its lines")
    trace = Pass((lines / spread).astype(np.float32), (offsets / spread).astype(np.float32))
    unit = float(magnitude * spread)
    back = None if backward is None else _usable_retrace(backward[rows, columns], trace, magnitude, spread)
    return PreparedScan(trace, back, size, unit, rows.start)


def _usable_retrace(image: NDArray, trace: Pass, magnitude: float, spread: float) -> Pass | None:
    """None for a retrace that is blank, or a copy of the trace."""
    if np.mean(row_ranges(image) > 0) <= 0.5 * np.mean(row_ranges(trace.lines) > 0):
        return None
    lines, offsets = (part / spread for part in split_lines(without_markers(image) / magnitude))
    if not 1 / OTHER_UNIT < lines.std() < OTHER_UNIT:
        raise ValueError(
            f"The retrace is {lines.std():.0e} times as rough as the image. Give both in one unit."
        )
    retrace = Pass(lines.astype(np.float32), offsets.astype(np.float32))
    return None if np.array_equal(retrace.lines, trace.lines) else retrace
