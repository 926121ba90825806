"""The pixels on which defects are sought, and the sizes that are tried."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..inputs import scanned_rows
from ..steps import median_of_three_lines

# Sizes are the sd of a Gaussian spot, which is 2.35 times as wide at half its height.
_SMALLEST_NM = 0.1  # no tip shows an atom narrower
_LARGEST_NM, _LARGEST_PX = 1.2, 5  # whichever is more, so that an overview's clusters count
_LARGEST_SHARE = 0.2  # of the frame
_FINEST_PIXEL_NM = 0.08  # finer pixels are binned...
_LEAST_BINNED_PX = 64  # ...while this many are left a side


@dataclass(frozen=True)
class SearchGrid:
    """An image's scanned rows, binned. Pairs are (x, y); places are in nm from the first pixel."""

    image_shape: tuple[int, ...]
    first_row: int
    pixels: NDArray[np.intp]
    binning: NDArray[np.intp]
    pixel_nm: NDArray[np.float64]

    @classmethod
    def of(cls, image: NDArray, size_nm: NDArray) -> Self:
        rows, pixel_nm = scanned_rows(image), size_nm / image.shape[::-1]
        pixels = np.array(image[rows].shape[::-1])
        binning = np.minimum(_FINEST_PIXEL_NM / pixel_nm, pixels / _LEAST_BINNED_PX).clip(1).astype(int)
        return cls(image.shape, rows.start, pixels // binning, binning, binning * pixel_nm)

    @property
    def largest_nm(self) -> float:
        """The size of the largest point defect, however small the frame."""
        return max(_LARGEST_NM, _LARGEST_PX * float(self.pixel_nm.max()))

    @property
    def sizes_nm(self) -> NDArray:
        """The sizes to try, two an octave."""
        first_nm = max(_SMALLEST_NM, self.pixel_nm.max())
        last_nm = max(first_nm, min(self.largest_nm, _LARGEST_SHARE * (self.pixels * self.pixel_nm).min()))
        return first_nm * 2 ** np.arange(0, np.log2(last_nm / first_nm) + 0.01, 0.5)

    def resample(self, image: NDArray) -> NDArray:
        (columns, rows), (wide, tall) = self.pixels, self.binning
        image = image[self._window]
        if tall > 1:  # binning would spread a streak too thinly to be removed later
            image = median_of_three_lines(image)
        return image.reshape(rows, tall, columns, wide).mean(axis=(1, 3))

    def to_image_px(self, xy_nm: NDArray) -> NDArray:
        return (xy_nm / self.pixel_nm + 0.5) * self.binning - 0.5 + (0, self.first_row)

    def to_image(self, values: NDArray) -> NDArray:
        whole = np.full(self.image_shape, np.nan, np.float32)
        whole[self._window] = values.repeat(self.binning[0], axis=1).repeat(self.binning[1], axis=0)
        return whole

    @property
    def _window(self) -> tuple[slice, slice]:
        columns, rows = self.pixels * self.binning
        return slice(self.first_row, self.first_row + rows), slice(columns)
