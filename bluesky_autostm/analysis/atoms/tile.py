"""The decomposition of one piece of an image: fit the atoms, drop those not there, add those missing."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..inputs import filled
from ..spectrum import sd_about_median
from .bumps import CLEAR_SD
from .geometry import Spacing, inside, pixel_at
from .kernel import render
from .noise import Noise
from .refine import Linearized
from .search import Search
from .sources import Sources

_PRESENT_SD = 4.0  # to go on fitting one, or to take one from a lattice site
_CLOSEST = 0.45  # spacings; two sources nearer than this are one atom
_PEERS = 25  # neighbors whose median strength is usual for a site
_SETTLED = 0.004  # spacings that nine atoms in ten move no further than in a last step
_SHARERS = 7  # an atom and its nearest neighbors
_WIDEST_SPREAD = 0.25  # of strengths about the usual one, until the fit shows them to be more alike
_VAGUE = 0.07  # spacings of error, past which moving atoms would narrow themselves to fit the noise
_ALIKE = 1.4  # strengths within this factor may be of one sublattice
_DIMMEST = 0.2  # of the brighter atoms' strength
_MAX_FIXED_STEPS = 6
_MAX_STEPS = 20
_MAX_SEARCHES = 4


class Tile:
    """A fit to `image`, starting from `sources`. With `reshape` it also fits their covariance."""

    def __init__(
        self,
        image: NDArray,
        sources: Sources,
        covariance_px2: NDArray,
        spacing: Spacing,
        *,
        reshape: bool,
    ) -> None:
        self._missing = np.isnan(image)
        self._image = filled(image).astype(np.float32)
        self._spacing, self._reshape = spacing, reshape
        self._corrugation = float(np.std(self._image - ndimage.uniform_filter(self._image, 5))) or 1.0
        self._information = np.ones(len(sources))  # on each strength, were the other atoms known
        self._spread, self._vague = _WIDEST_SPREAD, False
        self.covariance_px2 = covariance_px2
        self.sources = sources
        self._nearest = np.empty((0, _PEERS), int)
        self.lam = 0.0

    def fit(self) -> tuple[NDArray, NDArray]:
        """Return the standard errors of the sources' positions, and which of the sources are atoms."""
        self._guess_strengths()
        # Positions wait until the vacancies are known, or their neighbors would slide into them.
        for _ in range(_MAX_FIXED_STEPS):
            widened = self._step(move=False)
            if not self._prune(spare_visible=True) and widened < 3 * _SETTLED:
                break
        self._search()  # likewise, they would slide under an adatom
        self._settle()
        for _ in range(_MAX_SEARCHES):
            before = len(self.sources)
            if not self._search():
                break
            self._settle()
            if len(self.sources) <= 1.003 * before:
                break
        if not len(self.sources):
            return np.empty((0, 2)), np.empty(0, bool)
        errors = self._linearize().standard_errors()
        sources = self.sources
        return errors[:, 1:], sources.on_site | sources.visible | (sources.strength > CLEAR_SD * errors[:, 0])

    def _draw(self, strength: NDArray) -> NDArray:
        return render(self.sources.xy_px, strength, self.covariance_px2, self._image.shape).astype(np.float32)

    def _measure_noise(self, strength: NDArray, *, fitted: bool = False) -> None:
        residual = self._image - self._draw(strength)
        self._noise = Noise(
            residual, self._spacing, 1 - self._missing.mean(), self._corrugation, fitted=fitted
        )

    def _guess_strengths(self) -> None:
        pattern = self._draw(self.sources.strength)
        self._measure_noise(0 * self.sources.strength)
        weighed = self._noise.weigh(pattern * ~self._missing)
        usual = self.sources.strength * abs(np.vdot(weighed, self._image) / np.vdot(weighed, pattern))
        self.sources = replace(self.sources, strength=usual, usual=usual)
        self._measure_noise(usual)

    def _linearize(self, *, move: bool = True, reshape: bool = False) -> Linearized:
        state = self.sources, self.covariance_px2, self._spacing, self._noise, self._missing
        return Linearized(*state, spread=self._spread, move=move, reshape=reshape)

    def _step(self, *, move: bool = True) -> float:
        """Take one step, and return how far it moved or widened the atoms, in spacings."""
        if not len(self.sources):
            return 0.0
        width_px = np.sqrt(self.covariance_px2.diagonal())
        system = self._linearize(move=move, reshape=self._reshape and not self._vague)
        self.sources, self.covariance_px2, holes = system.step(self._image)
        self._image[self._missing] -= holes
        self._information = system.information[:, 0]
        self.sources = sources = replace(self.sources, usual=self._usual_strengths())
        self._measure_noise(sources.strength - self._swell(), fitted=move)
        if move:
            self._adapt(system.information)
        widened = abs(np.sqrt(self.covariance_px2.diagonal()) - width_px) / self._spacing.xy_px
        return float(max(np.percentile(self._spacing.length(sources.stride_px), 90), *widened))

    def _adapt(self, information: NDArray) -> None:
        """Suit the next step to how well the data fix the atoms, and to how alike their strengths are."""
        seen = self._well_seen()
        strength_sd, *xy_sd = np.median(information[seen] + 1e-30, axis=0) ** -0.5
        self._vague = bool(np.hypot(*(xy_sd / self._spacing.xy_px)) > _VAGUE)
        scatter = np.hypot(
            sd_about_median(self.sources.share[seen]), strength_sd / np.median(self.sources.usual)
        )
        self._spread = min(2 * scatter, _WIDEST_SPREAD)

    def _swell(self) -> NDArray:
        """The part of each strength that its neighbors share: background, which the atoms would soak up."""
        sources = self.sources
        ordinary = sources.ordinary(self._image.shape) & (abs(sources.share - 1) < 0.5)
        excess = np.where(ordinary, sources.strength - sources.usual, 0)
        return ordinary * excess[self._peers()[:, :_SHARERS]].mean(1)

    def _well_seen(self) -> NDArray:
        return self._information >= 0.3 * self._information.max()

    def _peers(self) -> NDArray:
        """The indices of the well-seen atoms nearest to each source, looked up once for each."""
        sources = self.sources
        if len(self._nearest) < len(sources):
            atoms = self._well_seen() & (sources.on_site | sources.visible)
            atoms = np.flatnonzero(atoms if atoms.any() else self._well_seen())
            new = self._spacing.neighbors(sources.xy_px[len(self._nearest) :], sources.xy_px[atoms], _PEERS)
            padded = np.pad(atoms[new], ((0, 0), (0, _PEERS - new.shape[1])), mode="wrap")
            self._nearest = np.vstack([self._nearest, padded])
        return self._nearest

    def _usual_strengths(self) -> NDArray:
        """Expect of an atom the median strength of its like nearby, or of all nearby if few are like it.

        Contrast varies over a scan, and a cell may hold unequal atoms.
        """
        sources = self.sources
        least = _DIMMEST * np.percentile(sources.usual, 75)
        own = np.maximum(sources.strength, least)[:, None]
        nearby = sources.strength[self._peers()]
        nearby = np.sort(np.maximum(nearby, least))
        low, high = ((nearby < factor * own).sum(1) for factor in (1 / _ALIKE, _ALIKE))
        typical = nearby[:, _PEERS // 2]
        own_kind = (high - low > _PEERS / 5) & ((low > _PEERS / 3) | (high < 2 * _PEERS / 3))
        middle = np.minimum((low + high) // 2, _PEERS - 1)
        usual = np.where(own_kind & sources.visible, nearby[np.arange(len(sources)), middle], typical)
        return np.maximum(usual, np.where(sources.visible, 1, 2) * least)

    def _prune(self, *, spare_visible: bool = False) -> int:
        """Drop sources that are absent or doubled, and count those within the frame.

        A site is taken as filled until the data show it empty; any other source has to prove itself.
        """
        sources = self.sources
        if not len(sources):
            return 0
        share, on_site = sources.share, sources.on_site
        share_sd = 1 / (np.sqrt(self._information + 1e-30) * sources.usual)
        outlying = min(_PRESENT_SD * sd_about_median(share[on_site & self._well_seen()]), 0.9)
        empty = 1 - share > np.maximum(2 * share_sd, max(outlying, 0.5))
        empty |= ~sources.ordinary(self._image.shape) & (share < 0.3)
        faint = sources.strength < _DIMMEST / 2 * np.percentile(sources.usual, 75)
        faint |= share < np.where(sources.visible, _DIMMEST, np.maximum(_PRESENT_SD * share_sd, 0.5))
        drop = np.where(on_site, empty & (faint | ~sources.visible), faint) & ~(
            spare_visible & sources.visible
        )
        # A hole dims its neighbors until the atoms' width is right: take the dimmest first.
        drop[drop] = self._spacing.strongest(sources.xy_px[drop], -share[drop], 1.2)
        drop[~drop] = ~self._spacing.strongest(sources.xy_px[~drop], (share + on_site)[~drop], _CLOSEST)
        self.sources, self._information = sources[~drop], self._information[~drop]
        # A peer that is dropped gives its place to the nearest one that stays.
        peers = self._nearest[~drop]
        stand_in = np.take_along_axis(peers, drop[peers].argmin(1, keepdims=True), 1)
        self._nearest = np.maximum(np.cumsum(~drop) - 1, 0)[np.where(drop[peers], stand_in, peers)]
        return int((drop & inside(sources.xy_px, self._image.shape)).sum())

    def _settle(self) -> None:
        # Where atoms are not Gaussians a few creep on for long, so the demand eases with each step.
        for step in range(_MAX_STEPS):
            moved = self._step()
            if self._prune() <= 0.002 * len(self.sources) * step and moved < _SETTLED * (1 + step / 2):
                return

    def _search(self) -> bool:
        """Add what L1VM finds in the residual, with the least penalty that keeps the noise out."""
        sources = self.sources
        if not len(sources):
            return False
        search = Search(self._image - self._draw(sources.strength), self.covariance_px2, self._noise)
        information, usual = float(self._information.max()), float(np.median(sources.usual))
        spread = sd_about_median(search.overlap[~self._missing])
        lam = max(CLEAR_SD * spread, 3 * information**0.5, 0.02 * usual * information)
        # Reported without the noise's weights, as E(x) has it.
        self.lam = lam / information / (4 * np.pi * np.sqrt(np.linalg.det(self.covariance_px2)))
        xy_px = search.sources_px(lam)
        strength = pixel_at(search.overlap, xy_px) / information
        apart = self._spacing.nearest(xy_px, sources.xy_px)[0] > 0.35
        new = apart & self._spacing.strongest(xy_px, strength, 0.8)
        born = Sources.at(xy_px, np.full(len(xy_px), usual), *np.zeros((2, len(xy_px)), bool))
        self.sources = sources + replace(born, strength=np.maximum(strength, usual / 2))[new]
        return bool(new.any())
