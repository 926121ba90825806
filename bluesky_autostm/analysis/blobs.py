"""The atom finder of Narasimha et al., doi:10.1063/5.0185362: a Fourier filter, then blobs."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from .leveling import level
from .quality import find_lattice


def find_atoms_fft_log(image: ArrayLike, *, threshold: float = 0.3) -> NDArray[np.float64]:
    """Locate the bright sites of a lattice by the method of Narasimha et al., doi:10.1063/5.0185362.

    The spectrum is band-passed around the first-order peaks, thresholded and inverted, and blobs are found by
    the Laplacian of Gaussian. The filter fills vacancies and evens out strain: `find_atoms` keeps both.

    Parameters
    ----------
    image
        `[row, column]`, in any unit.
    threshold
        The share of the spectrum's tallest peak under which it is cut.

    Returns
    -------
    numpy.ndarray
        (n, 2): x and y in whole pixels. It is empty if no lattice shows.

    Examples
    --------
    >>> x, y = find_atoms_fft_log(scan.z_pm).T  # doctest: +SKIP
    """
    from skimage.feature import blob_log

    if not 0 <= threshold < 1:
        raise ValueError(f"threshold is {threshold}. Give a share of the tallest peak, such as 0.3 to 0.6.")
    heights = level(image, "lines")
    rows, columns = heights.shape
    lattice = find_lattice(image, (columns, rows))
    if lattice is None:
        return np.empty((0, 2))
    peaks_per_px = np.hypot(*lattice.peaks_per_nm.T)
    radius = np.hypot(fft.rfftfreq(columns), fft.fftfreq(rows)[:, None])
    spectrum = fft.rfft2(np.nan_to_num(heights))
    spectrum *= (radius > 0.7 * peaks_per_px.min()) & (radius < 1.3 * peaks_per_px.max())
    spectrum *= abs(spectrum) > threshold * abs(spectrum).max()
    filtered = fft.irfft2(spectrum, heights.shape)
    # The width at which the Laplacian of Gaussian responds most to the lattice's waves.
    sigma_px = np.sqrt(2) / (2 * np.pi * peaks_per_px.mean())
    blobs = blob_log(filtered / filtered.max(), sigma_px, sigma_px, 1, threshold=0.05, exclude_border=1)
    y, x = blobs[:, :2].T.astype(int)
    return np.column_stack([x, y])[~np.isnan(heights[y, x])].astype(float)
