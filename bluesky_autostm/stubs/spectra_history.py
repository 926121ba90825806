"""What is known of a sample's defects and their spectra."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis import DefectKind
from bluesky_autostm.analysis.landing.sites import find_kind
from bluesky_autostm.analysis.same_spectrum import Scatter
from bluesky_autostm.analysis.spectra import (
    KindSpectrum,
    compare_with_clean,
)
from bluesky_autostm.model import UNKNOWN_TIP, Spectrum, Sweep

CLEAN = -1  # stands for the clean surface among the kinds

_MOST_KEPT = 200  # spectra of one kind and one tip; the stored runs have them all
_REFERENCES = 8  # the latest clean spectra, with which a new one is compared
_MOST_COMPARED = 30
_LANDING_SCATTER = 0.05  # of the current: a defect's states fade within a lattice constant

Curve = NDArray[np.float64]  # two rows: the bias, and the mean current of both directions


@dataclass(kw_only=True, eq=False)
class SpectraHistory:
    """What plans have learned of one sample's defects. Pass the same one to each plan of a night.

    A kind of defect then keeps its number from area to area, and a change of the tip between plans is seen.

    Attributes
    ----------
    kinds
        Each kind as it was seen best. Its index is its number in every `Survey` and `Verdict`.
    counts
        How many of each kind were found.
    good
        How many good spectra each kind has, of those whose tip is known.
    tip_epoch
        Spectra compare only within an epoch. It rises when the clean surface's spectrum changes, after
        pulses, and with another setting or sweep.
    quickened
        The quicker form of each sweep that drift has spoiled, with which later plans begin.

    Examples
    --------
    >>> history = SpectraHistory()
    >>> RE(measure_spectra(stm, sweep, goal=20, spectra_history=history))  # doctest: +SKIP
    >>> history.good, history.compared(0).peak  # doctest: +SKIP
    """

    kinds: list[DefectKind] = field(default_factory=list)
    counts: Counter[int] = field(default_factory=Counter)
    good: Counter[int] = field(default_factory=Counter)
    tip_epoch: int = 0
    quickened: dict[Sweep, Sweep] = field(default_factory=dict)
    conditions: tuple[float, ...] = ()  # the setting and the sweep of the present epoch
    _pulses: int = 0
    _is_suspect: bool = False  # the latest clean spectrum differed, and has not been repeated yet
    _scatter: Scatter = field(default_factory=Scatter, repr=False)
    _curves: dict[tuple[int, int], deque[Curve]] = field(  # by epoch and kind
        default_factory=lambda: defaultdict(partial(deque, maxlen=_MOST_KEPT)), repr=False
    )

    def compared(self, kind: int, tip_epoch: int | None = None) -> KindSpectrum | None:
        """Compare a kind with the clean surface; by default, with the tip that took most spectra of it."""
        if tip_epoch is None:
            tip_epoch = max(
                range(self.tip_epoch, -1, -1), key=lambda at: len(self._curves.get((at, kind), ()))
            )
        own, clean = (self._curves.get((tip_epoch, each)) for each in (kind, CLEAN))
        if not (own and clean):
            return None
        bias_mV, currents_pA = _on_one_axis([*own, *clean])
        return compare_with_clean(bias_mV, currents_pA[: len(own)], currents_pA[len(own) :])

    def count_unlike(self, kind: int) -> int:
        """Count the present tip's latest spectra of a kind that plainly differ from the others."""
        curves = list(self._curves.get((self.tip_epoch, kind), ()))[-_MOST_COMPARED:]
        if len(curves) < 3:
            return 0
        _, currents_pA = _on_one_axis(curves)
        return sum(self._scatter.differs(one, currents_pA, _LANDING_SCATTER) for one in currents_pA)

    def number_kinds(self, kinds: Sequence[DefectKind]) -> list[int]:
        """Return the lasting number of each of one image's kinds, and remember those that are new."""
        known, numbers = list(self.kinds), []
        for kind in kinds:
            if (number := find_kind(kind, known)) is None:
                number = len(self.kinds)
                self.kinds.append(kind)
            elif kind.count > self.kinds[number].count:
                self.kinds[number] = kind
            numbers.append(number)
        return numbers

    def begin(self, conditions: Sequence[float], pulses: int | None = None) -> None:
        """Start a new epoch if spectra taken under these conditions cannot be compared with the last."""
        is_same = not self.conditions or np.allclose(conditions, self.conditions, rtol=0.01)
        if (self.tip_epoch, CLEAN) in self._curves and not (is_same and pulses in (None, self._pulses)):
            self.tip_epoch += 1
        self.conditions, self._is_suspect = tuple(conditions), False
        self._pulses = self._pulses if pulses is None else pulses

    def judge_tip(self, clean: Spectrum) -> int:
        """Return the epoch of a good spectrum of the clean surface, and keep it.

        One that differs from the earlier ones has no epoch. If the next differs too, it begins a new one.
        """
        self._scatter.note_directions(clean.current_pA, clean.current_back_pA)
        if references := list(self._curves.get((self.tip_epoch, CLEAN), ()))[-_REFERENCES:]:
            _, currents_pA = _on_one_axis([curve_of(clean), *references])
            if not self._scatter.differs(currents_pA[0], currents_pA[1:]):
                self._scatter.note_pair(currents_pA[0], currents_pA[-1])
            elif self._is_suspect:
                self.tip_epoch += 1
            else:
                self._is_suspect = True
                return UNKNOWN_TIP
        self._is_suspect = False
        self.keep(CLEAN, curve_of(clean))
        return self.tip_epoch

    def keep(self, kind: int, curve: Curve) -> None:
        """Add a good spectrum that the present tip is known to have taken."""
        self._curves[self.tip_epoch, kind].append(curve)
        if kind != CLEAN:
            self.good[kind] += 1


def curve_of(spectrum: Spectrum) -> Curve:
    return np.array([spectrum.bias_mV, (spectrum.current_pA + spectrum.current_back_pA) / 2])


def _on_one_axis(curves: Sequence[Curve]) -> tuple[NDArray, NDArray]:
    """Return the biases of the narrowest sweep, and every current at those."""
    bias_mV = min((curve[0] for curve in curves), key=np.ptp)
    rising = (curve[:, np.argsort(curve[0])] for curve in curves)
    return bias_mV, np.array([np.interp(bias_mV, *curve) for curve in rising])
