"""The atoms that a fit still lacks: a non-negative L1VM of its residual, weighted by the noise."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .bumps import ROUNDNESS, curvatures
from .kernel import REACH, transfer
from .noise import Noise
from .solver import accelerate

_STEPS = 5  # enough to gather each source to a peak, which is all that the fit needs to start from


class Search:
    def __init__(self, residual: NDArray, covariance_px2: NDArray, noise: Noise) -> None:
        self._noise, self._shape = noise, residual.shape
        self._sigma_px = np.sqrt(covariance_px2.diagonal()).tolist()
        reach_px = REACH * np.sqrt(covariance_px2.diagonal())[::-1]
        self._padded = [fft.next_fast_len(int(side), real=True) for side in residual.shape + reach_px]
        kx, ky = fft.rfftfreq(self._padded[1]), fft.fftfreq(self._padded[0])[:, None]
        self._transfer = transfer(covariance_px2, kx, ky)
        gain = np.maximum(*(transfer(covariance_px2, sign * noise.kx, noise.ky) for sign in (1, -1)))
        self._lipschitz = float((gain**2 * noise.weight).max())
        self.overlap = self._overlap(residual)  # of an atom at each pixel with the residual

    def _blur(self, x: NDArray) -> NDArray:
        rows, columns = self._shape
        return fft.irfft2(fft.rfft2(x, self._padded) * self._transfer, self._padded)[:rows, :columns]

    def _overlap(self, image: NDArray) -> NDArray:
        return self._blur(self._noise.weigh(image))

    def sources_px(self, lam: float) -> NDArray:
        """The peaks of the solution for the penalty `lam`."""
        if self.overlap.max() <= lam:  # the condition for x = 0 to be the minimizer
            return np.empty((0, 2))
        rate = 1 / self._lipschitz

        def step(x: NDArray) -> NDArray:
            return np.maximum(x + rate * (self.overlap - self._overlap(self._blur(x)) - lam), 0)

        x = next(islice(accelerate(step, np.maximum(rate * (self.overlap - lam), 0)), _STEPS - 2, None))
        # Sources strung along a row or a step's brow would draw it, and be no atoms.
        mean, lesser = curvatures(self.overlap, *self._sigma_px)
        peaks = (x > 0) & (x == ndimage.maximum_filter(x, 3)) & (lesser > ROUNDNESS * abs(mean))
        return np.argwhere(peaks)[:, ::-1].astype(float)
