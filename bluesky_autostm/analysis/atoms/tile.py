"""The decomposition of one piece of an image: fit the atoms, drop those not there, add those missing."""

from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from .errors import DecompositionError
from .geometry import Spacing, inside, pixel_at, robust_sd
from .kernel import Patches, render
from .noise import Noise
from .pixels import filled
from .refine import Linearized, Sources
from .solver import accelerate

_CLEAR_SD = 5.0  # to add an atom; noise does this once in three million tries
_ABSENT_SD = 4.0  # to take one from a lattice site
_CLOSEST = 0.45  # spacings; two sources nearer than this are one atom
_SETTLED = 0.004  # spacings that nine atoms in ten move no further than in a last step
_MAX_STEPS = 30
_MAX_SEARCHES = 4
DEBUG = False


class Tile:
    """A fit to `image`, starting from atoms at `xy_px`. With `reshape` it also fits their covariance."""

    def __init__(
        self,
        image: NDArray,
        xy_px: NDArray,
        kind: NDArray,
        covariance_px2: NDArray,
        spacing: Spacing,
        *,
        reshape: bool,
    ) -> None:
        self._missing = np.isnan(image)
        self._image = filled(image).astype(np.float32)
        self._spacing, self._reshape = spacing, reshape
        self.covariance_px2 = covariance_px2
        self.sources = Sources.at(xy_px, np.ones(len(xy_px)), kind)
        self.lam = 0.0
        self._corrugation = float(np.std(self._image - ndimage.uniform_filter(self._image, 5))) or 1.0

    def fit(self) -> NDArray:
        """Fit, and return the standard errors of the positions."""
        self._guess_strengths()
        for _ in range(3):
            # Positions wait until the vacancies are known, or their neighbors would slide into them.
            self._step(move=False)
            if not self._prune():
                break
        for search in range(_MAX_SEARCHES + 1):
            self._settle()
            before = len(self.sources)
            if search == _MAX_SEARCHES or not self._search():
                break
            self._settle()
            if len(self.sources) <= before:
                break
        if not len(self.sources):
            return np.empty((0, 2))
        errors = self._linearize().standard_errors()
        real = (self.sources.kind >= 0) | (self.sources.strength > _ABSENT_SD * errors[:, 0])
        self.sources = self.sources[real]
        return errors[real, 1:]

    def _draw(self, strength: NDArray) -> NDArray:
        return render(self.sources.xy_px, strength, self.covariance_px2, self._image.shape).astype(np.float32)

    def _measure_noise(self, strength: NDArray) -> None:
        residual = self._image - self._draw(strength)
        self._noise = Noise(residual, self._spacing, 1 - self._missing.mean(), self._corrugation)

    def _guess_strengths(self) -> None:
        pattern = self._draw(self.sources.strength)
        self._measure_noise(0 * self.sources.strength)
        weighed = self._noise.weigh(pattern * ~self._missing)
        usual = self.sources.strength * abs(np.vdot(weighed, self._image) / np.vdot(weighed, pattern))
        self.sources = replace(self.sources, strength=usual, usual=usual)
        self._measure_noise(usual)

    def _linearize(self, *, move: bool = True, reshape: bool = False) -> Linearized:
        return Linearized(
            self.sources,
            self.covariance_px2,
            self._spacing,
            self._noise,
            self._missing,
            move=move,
            reshape=reshape,
        )

    def _step(self, *, move: bool = True) -> float:
        """Take one step, and return how far it moved the atoms, in spacings."""
        if not len(self.sources):
            return 0.0
        before, width = self.sources, self.covariance_px2
        system = self._linearize(move=move, reshape=self._reshape)
        self.sources, self.covariance_px2, holes = system.step(self._image, 0.05)
        self._image[self._missing] -= holes
        self._information = system.information[:, 0]
        self._update_usual()
        # Ordinary differences in strength count as background: to the data the two are much alike.
        sources = self.sources
        ordinary = sources.ordinary(self._image.shape) & (
            abs(sources.strength - sources.usual) < sources.usual / 2
        )
        self._measure_noise(np.where(ordinary, sources.usual, sources.strength))
        moved = np.percentile(self._spacing.length(sources.xy_px - before.xy_px), 90)
        widened = (
            abs(np.sqrt(self.covariance_px2.diagonal()) - np.sqrt(width.diagonal())) / self._spacing.xy_px
        )
        if DEBUG:
            print(
                len(sources),
                move,
                round(moved, 4),
                np.sqrt(self.covariance_px2.diagonal()) / self._spacing.xy_px,
                np.median(sources.usual),
                robust_sd(sources.strength / sources.usual),
            )
        return max(moved, widened.max())

    def _update_usual(self) -> None:
        """Expect of a lattice site the median strength of its like nearby: contrast varies over a scan."""
        sources = self.sources
        usual = sources.usual.copy()
        seen = self._information > 0.3 * self._information.max()
        for kind in np.unique(sources.kind[seen & (sources.kind >= 0)]):
            alike = sources.kind == kind
            peers = sources[alike & seen]
            nearby = self._spacing.nearest(
                sources.xy_px[alike], peers.xy_px, [*range(1, min(len(peers), 25) + 1)]
            )[1]
            usual[alike] = np.maximum(
                np.median(peers.strength[nearby], axis=1), 0.4 * np.percentile(sources.usual, 75)
            )
        self.sources = replace(sources, usual=usual)

    def _prune(self) -> int:
        """Drop sources that are absent or doubled, and count those within the frame."""
        sources = self.sources
        if not len(sources):
            return 0
        share = sources.strength / sources.usual
        within = inside(sources.xy_px, self._image.shape)
        on_site = sources.kind >= 0
        seen = self._information > 0.3 * self._information.max()
        scatter = robust_sd(share[on_site & seen])
        noise = 1 / (np.sqrt(self._information + 1e-30) * sources.usual)
        absent = (share < 0.5) & (1 - share > np.minimum(_ABSENT_SD * scatter, 0.9)) & (1 - share > 2 * noise)
        absent |= ~sources.ordinary(self._image.shape) & (share < 0.3)
        faint = (share < (0.35 if on_site.any() else 0.05)) | (share < _ABSENT_SD * noise)
        drop = np.where(on_site, absent, faint)
        # A hole dims its neighbors until the atoms' width is right: take the dimmest first.
        drop[drop] = self._spacing.strongest(sources.xy_px[drop], -share[drop], 1.2)

        first, second = self._spacing.pairs(sources.xy_px, _CLOSEST).T
        merit = share + on_site
        weaker, stronger = np.where(merit[first] < merit[second], [first, second], [second, first])
        drop[weaker[~drop[stronger]]] = True
        self.sources, self._information = sources[~drop], self._information[~drop]
        if DEBUG:
            print("  drop", drop.sum(), (drop & within).sum(), len(first), scatter, np.median(noise))
        return int((drop & within).sum())

    def _settle(self) -> None:
        for step in range(_MAX_STEPS):
            moved = self._step()
            dropped = self._prune()
            if moved < _SETTLED * (1 + step / 2) and dropped <= 0.002 * len(self.sources) * step:
                return
        raise DecompositionError(
            f"The atoms' fit did not settle in {_MAX_STEPS} steps: the image is not a sum of like bumps. "
            "Crop it to a part where atoms are resolved."
        )

    def _search(self) -> bool:
        """Add the sources that a non-negative L1VM finds in the residual."""
        sources, shape = self.sources, self._image.shape
        if not len(sources):
            return False
        padded = tuple(
            fft.next_fast_len(int(n + 2 * s), real=True)
            for n, s in zip(shape, self._spacing.xy_px[::-1], strict=True)
        )
        kx, ky = fft.rfftfreq(padded[1]), fft.fftfreq(padded[0])[:, None]
        (xx, xy), (_, yy) = self.covariance_px2
        transfer = np.exp(-2 * np.pi**2 * (xx * kx**2 + 2 * xy * kx * ky + yy * ky**2)).astype(np.float32)

        def blur(x: NDArray) -> NDArray:
            return fft.irfft2(fft.rfft2(x, padded) * transfer, padded)[: shape[0], : shape[1]]

        overlap = blur(self._noise.weigh(self._image - self._draw(sources.strength)))
        information = float(self._information.max())
        usual = float(np.median(sources.usual))
        lam = max(
            _CLEAR_SD * robust_sd(overlap[~self._missing]), 3 * information**0.5, 0.02 * usual * information
        )
        self.lam = lam / information / (4 * np.pi * np.sqrt(xx * yy - xy**2))
        if overlap.max() <= lam:
            return False
        probe = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
        for _ in range(8):
            probe = blur(self._noise.weigh(blur(probe / np.linalg.norm(probe))))
        rate = 0.7 / np.linalg.norm(probe)

        def step(x: NDArray) -> NDArray:
            return np.maximum(x + rate * (overlap - lam - blur(self._noise.weigh(blur(x)))), 0)

        x = next(islice(accelerate(step, np.zeros_like(overlap)), 15, None))
        xy_px = np.argwhere((x > 0) & (x == ndimage.maximum_filter(x, 3)))[:, ::-1].astype(float)
        excess = pixel_at(overlap, xy_px) / information
        new = self._spacing.strongest(xy_px, excess, 0.8) & (
            self._spacing.nearest(xy_px, sources.xy_px)[0] > 0.35
        )
        if DEBUG:
            print("  born", new.sum(), len(new))
        born = Sources.at(xy_px[new], np.full(new.sum(), usual), np.full(new.sum(), -1))
        self.sources = sources + replace(born, strength=np.maximum(excess[new], 0.5 * usual))
        return bool(new.any())
