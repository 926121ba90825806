"""The atoms that a fit still lacks: a non-negative L1VM of its residual, weighted by the noise."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .kernel import REACH
from .noise import Noise
from .solver import accelerate

_STEPS = 15  # enough to gather each source to a peak, which is all that the fit needs to start from


class Search:
    def __init__(self, residual: NDArray, covariance_px2: NDArray, noise: Noise) -> None:
        self._noise, self._shape = noise, residual.shape
        reach_px = REACH * np.sqrt(covariance_px2.diagonal())[::-1]
        self._padded = [fft.next_fast_len(int(side), real=True) for side in residual.shape + reach_px]
        kx, ky = fft.rfftfreq(self._padded[1]), fft.fftfreq(self._padded[0])[:, None]
        (xx, xy), (_, yy) = covariance_px2
        self._transfer = np.exp(
            -2 * np.pi**2 * (xx * kx**2 + 2 * xy * kx * ky + yy * ky**2), dtype=np.float32
        )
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
        rate = 0.7 / self._lipschitz()

        def step(x: NDArray) -> NDArray:
            return np.maximum(x + rate * (self.overlap - self._overlap(self._blur(x)) - lam), 0)

        x = next(islice(accelerate(step, np.zeros_like(self.overlap)), _STEPS, None))
        return np.argwhere((x > 0) & (x == ndimage.maximum_filter(x, 3)))[:, ::-1].astype(float)

    def _lipschitz(self) -> float:
        """By power iteration, which falls a little short."""
        probe = np.random.default_rng(0).standard_normal(self._shape, dtype=np.float32)
        for _ in range(6):
            probe = self._overlap(self._blur(probe / np.linalg.norm(probe)))
        return float(np.linalg.norm(probe))
