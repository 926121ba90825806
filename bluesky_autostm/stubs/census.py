"""Each kind of defect over a whole night: its density, its spectrum and its peak, with errors."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis.completeness import plant_and_find
from bluesky_autostm.analysis.spectra import KindSpectrum, Peak
from bluesky_autostm.model import Frame
from bluesky_autostm.model.night import CURVES, KindSummary

from .spectra_history import SpectraHistory
from .step_record import StepRecord

_LEAST_COUNT, _LEAST_SHARE = 3, 0.04  # of all defects: rarer kinds are mostly pairs, and artifacts of the tip
_AS_TALL = 2.0
_MANY_UNLIKE = 4  # of one tip's latest spectra: fewer may have missed their defects
_CROWDED = 0.03  # of the surface
_HEIGHT_MARGIN = 1.5  # overviews are taken at another setting
_PLAIN_SHARE, _LEAST_TOTAL = 0.1, 20  # a kind as common as this seldom fails to show among so many
_MISSED_ERROR = 0.3  # planted defects stand for real ones only to this share of those that are missed
_AGREE_SIGMAS = 4.0
_OUTWEIGHS = 4  # times as many spectra, which halves the noise, settle a tie between tips


class Census:
    """Counts the defects of the flawless frames, and sums up each kind."""

    def __init__(self) -> None:
        self.kinds: list[KindSummary] = []  # as last summarized
        self.has_spectra = False  # good ones, other than those that check the tip
        self.left_out = 0  # frames with a flaw of the tip
        self.mixed: set[int] = set()  # kinds whose members look alike, and have unlike spectra
        self.disputed: set[int] = set()  # kinds on whose peak the tips disagree
        self._frames: list[Frame] = []
        self._counts: list[Counter[int]] = []  # for each frame
        self._searched_nm2 = 0.0
        self._planted: dict[int, list[NDArray]] = defaultdict(list)  # by kind and frame: which were found
        self._spectra: Counter[tuple[int, int]] = Counter()  # by kind and tip epoch
        self._compared: dict[tuple[int, int], KindSpectrum | None] = {}  # likewise

    def add(self, record: StepRecord) -> None:
        surveys = record.flawless_surveys
        self.left_out += len(record.surveys) - len(surveys)
        self._frames += [record.frames[survey.index] for survey in surveys]
        self._searched_nm2 += sum(float(survey.area_nm2) for survey in surveys)
        self._counts += [Counter(survey.kind.tolist()) for survey in surveys]
        self.has_spectra |= record.is_fruitful
        for verdict in record.good:
            if verdict.role == "defect":
                self._spectra[verdict.kind, verdict.tip_epoch] += 1
                self._compared.pop((verdict.kind, verdict.tip_epoch), None)

    def has_reached(self, goal: int) -> bool:
        """Say whether enough defects have been seen to know the kinds, and each has its good spectra."""
        total = sum(kind.count for kind in self.kinds)
        usual = [kind for kind in self.kinds if kind.is_established or kind.count >= _PLAIN_SHARE * total]
        is_known = total >= _LEAST_TOTAL and len(self._counts) >= 2
        return is_known and bool(usual) and all(kind.good_spectra >= goal for kind in usual)

    @property
    def tallest_pm(self) -> float:
        """The height up to which areas must not be chosen to avoid spots, lest a density come out too low.

        A kind that crowds the surface is dirt, and is still avoided.
        """
        sparse = (kind for kind in self.kinds if kind.density_per_nm2 * kind.extent_nm**2 < _CROWDED)
        return _HEIGHT_MARGIN * max((kind.height_pm for kind in sparse if kind.is_established), default=0.0)

    def found_share(self, kind: int) -> tuple[float, float]:
        """Return the share of an established kind's defects that the frames show, and its error."""
        found = np.concatenate(self._planted[kind])
        share = (found.sum() + 0.5) / (len(found) + 1)
        variance = share * (1 - share) / len(found)
        return float(share), math.hypot(math.sqrt(variance), _MISSED_ERROR * share * (1 - share))

    def summarize(self, history: SpectraHistory, points: int) -> list[KindSummary]:
        """Bring `kinds` up to date, and return those that are worth storing again."""
        before = {kind.kind: _state(kind) for kind in self.kinds}
        numbers = [number for number, kind in enumerate(history.kinds) if kind.count]
        self.disputed.clear()
        self.kinds = [self._summary(number, history, points) for number in numbers]
        return [kind for kind in self.kinds if kind.is_established or before.get(kind.kind) != _state(kind)]

    def _summary(self, kind: int, history: SpectraHistory, points: int) -> KindSummary:
        counts, look = np.array([each[kind] for each in self._counts], int), history.kinds[kind]
        is_established = self._is_established(counts, look.height_pm, history)
        taken = {epoch: count for (own, epoch), count in self._spectra.items() if own == kind}
        for epoch in taken:
            if (kind, epoch) not in self._compared:
                self._compared[kind, epoch] = history.compared(kind, epoch)
                if is_established and history.count_unlike(kind) >= _MANY_UNLIKE:
                    self.mixed.add(kind)
        compared = {epoch: each for epoch in taken if (each := self._compared[kind, epoch])}
        peaks = {epoch: each.peak for epoch, each in compared.items() if each.peak}
        agreeing = agreeing_tips(peaks, taken)
        if is_established and peaks and not agreeing:
            self.disputed.add(kind)
        outvoted = peaks.keys() - agreeing if agreeing else set()
        best = max((epoch for epoch in compared if epoch not in outvoted), key=taken.__getitem__, default=-1)
        areas_nm2 = np.array([math.prod(frame.size_nm) for frame in self._frames])
        share, share_error = self._searched_nm2 / (areas_nm2.sum() or 1), 0.0
        if is_established:
            self._plant(kind, history)
            share, share_error = self.found_share(kind)
        density, error = density_of(counts, share * areas_nm2)
        peak_mV, peak_error_mV = common_peak([peaks[epoch] for epoch in agreeing])
        return KindSummary(
            kind=kind,
            is_established=is_established,
            count=int(counts.sum()),
            area_nm2=float(share * areas_nm2.sum()),
            density_per_nm2=density,
            density_error_per_nm2=math.hypot(error, density * share_error / (share or 1)),
            height_pm=float(look.height_pm),
            extent_nm=float(look.extent_nm),
            image_pm=np.asarray(look.mean_image_pm, float),
            image_nm=float(look.image_size_nm),
            good_spectra=history.good[kind],
            peak_mV=peak_mV,
            peak_error_mV=peak_error_mV,
            averaged=taken.get(best, 0),
            tip_epoch=best,
            **_curves(compared.get(best), points),
        )

    def _is_established(self, counts: NDArray, height_pm: float, history: SpectraHistory) -> bool:
        """Say whether a kind with these counts is more than pairs of commoner defects, or the tip's doing.

        Those are about as tall as their originals, so a kind is not lost among adsorbates of another height.
        """
        totals = sum(self._counts, Counter[int]())
        ratios = {kind: history.kinds[kind].height_pm / height_pm for kind in totals}
        as_tall = sum(totals[kind] for kind, ratio in ratios.items() if 1 / _AS_TALL < ratio < _AS_TALL)
        least = min(
            max(_LEAST_COUNT, _LEAST_SHARE * totals.total()), max(2 * _LEAST_COUNT, _LEAST_SHARE * as_tall)
        )
        return bool(counts.sum() >= least and np.count_nonzero(counts) >= min(len(counts), 2))

    def _plant(self, kind: int, history: SpectraHistory) -> None:
        """Try the frames in which this kind has not been planted yet."""
        planted = self._planted[kind]
        for number in range(len(planted), len(self._frames)):
            rng = np.random.default_rng([kind, number])
            planted.append(plant_and_find(self._frames[number], history.kinds, kind, rng))


def density_of(counts: NDArray, areas_nm2: NDArray) -> tuple[float, float]:
    """Return the density over several frames, and its error: Poisson's, or their scatter if larger."""
    if not (total_nm2 := float(areas_nm2.sum())):
        return math.nan, math.nan
    density = float(counts.sum()) / total_nm2
    scatter = np.sum((counts - density * areas_nm2) ** 2) * len(counts) / max(len(counts) - 1, 1)
    return density, math.sqrt(max(scatter, counts.sum(), 1)) / total_nm2


def agreeing_tips(peaks: Mapping[int, Peak], spectra: Mapping[int, int]) -> list[int]:
    """Return the epochs of the most tips that found the same peak; none if as many found another.

    Each tip has one vote, since its own states are in every spectrum that it takes.
    """

    def around(one: Peak, epochs: Sequence[int]) -> list[int]:
        return [epoch for epoch in epochs if _agree(one, peaks[epoch])]

    def support(epochs: Sequence[int]) -> tuple[int, int]:
        return len(epochs), sum(spectra[epoch] for epoch in epochs)

    def largest_group(epochs: Sequence[int]) -> list[int]:
        return max((around(peaks[epoch], epochs) for epoch in epochs), key=support, default=[])

    chosen = largest_group(list(peaks))
    rival_tips, rival_spectra = support(largest_group([epoch for epoch in peaks if epoch not in chosen]))
    return chosen if support(chosen) >= (rival_tips, _OUTWEIGHS * rival_spectra) else []


def _agree(one: Peak, other: Peak) -> bool:
    return abs(one.bias_mV - other.bias_mV) <= _AGREE_SIGMAS * math.hypot(one.error_mV, other.error_mV)


def common_peak(peaks: Sequence[Peak]) -> tuple[float, float]:
    """Combine the peaks of tips that agree, and return the bias and its error."""
    if not peaks:
        return math.nan, math.nan
    biases, errors = np.array([(peak.bias_mV, peak.error_mV) for peak in peaks]).T
    weights = 1 / errors**2
    mean = float(np.average(biases, weights=weights))
    scatter = math.sqrt(np.average((biases - mean) ** 2, weights=weights) / max(len(biases) - 1, 1))
    # Much of each error is the skew of the line, which all tips share: more tips do not shrink it.
    return mean, math.hypot(errors.min(), scatter)


def _curves(compared: KindSpectrum | None, points: int) -> dict[str, NDArray[np.float64]]:
    curves = np.full((len(CURVES), points), np.nan)
    if compared:
        mean, clean = compared.mean, compared.clean
        curves[:, : len(mean.bias_mV)] = (
            mean.bias_mV,
            mean.didv_nS,
            mean.error_nS,
            clean.didv_nS,
            clean.error_nS,
        )
    return dict(zip(CURVES, curves, strict=True))


def _state(kind: KindSummary) -> tuple[bool, int, int]:
    return kind.is_established, kind.count, kind.good_spectra
