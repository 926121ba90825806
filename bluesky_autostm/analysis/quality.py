"""How good an image is, and what is wrong with it."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .detection import CLEAR, Found, PeakMap, matches_spacing, on_lattice, search
from .diagnosis import Finding, hum, ringing, tip_findings
from .disagreement import disagree
from .lattice import Lattice
from .materials import lattice_constant_nm
from .prepared import UnusableScan, prepare
from .score import Estimate, score
from .stability import published_figures

# No crystal has rows of atoms further apart, even with a scanner that reads half as much again.
_WIDEST_ROWS_NM = 1.3


@dataclass(frozen=True, kw_only=True)
class Quality:
    """What `assess` found. Heights are in the image's own unit.

    score: the RMS height of the atomic lattice over the RMS of the noise; 0 without a lattice.
    score_sd: its standard error; without a lattice, the score that might have gone unseen.
    bragg_pm: the published objective, the mean amplitude of the first-order waves.
    peak_variance: the published stability figure, the main wave's relative variance over five strips.
    reason: the lattice in words, or why there is none.
    """

    score: float
    score_sd: float
    bragg_pm: float = 0.0
    peak_variance: float = 0.0
    lattice: Lattice | None = None
    superstructure: Lattice | None = None
    reason: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def has_lattice(self) -> bool:
        return self.lattice is not None

    @property
    def peaks_per_nm(self) -> NDArray[np.float64]:
        """(n, 2): the first-order atomic peaks (kx, ky) in cycles/nm, one of each +/- pair."""
        return self.lattice.peaks_per_nm if self.lattice else np.empty((0, 2))

    @property
    def diagnosis(self) -> str:
        return "; ".join([self.reason, *(finding.message for finding in self.findings)])

    def to_dict(self) -> dict[str, Any]:
        return {
            "has_lattice": self.has_lattice,
            "peaks_per_nm": self.peaks_per_nm.tolist(),
            "score": self.score,
            "score_sd": self.score_sd,
            "bragg_pm": self.bragg_pm,
            "peak_variance": self.peak_variance,
            "lattice": self.lattice and self.lattice.to_dict(),
            "superstructure": self.superstructure and self.superstructure.to_dict(),
            "reason": self.reason,
            "findings": [asdict(finding) for finding in self.findings],
            "diagnosis": self.diagnosis,
        }


def find_lattice(image: ArrayLike, size_nm: ArrayLike, retrace: ArrayLike | None = None) -> Lattice | None:
    """The finest true lattice in the image, of any spacing: `size_nm` may be in any unit, such as pixels."""
    try:
        return search(PeakMap(prepare(image, size_nm, retrace))).atoms
    except UnusableScan:
        return None


def assess(
    z_pm: ArrayLike,
    size_nm: ArrayLike,
    retrace_pm: ArrayLike | None = None,
    *,
    expected: Lattice | None = None,
    spacing_nm: float | None = None,
    material: str | None = None,
    line_time_s: float | None = None,
) -> Quality:
    """Find the lattice in a scan, score it, and say what is wrong with it.

    z_pm: heights or currents, [row, column], with NaN where unscanned. Rows are the scan's lines.
    size_nm: (width, height), or one number for a square frame.
    retrace_pm: the backward pass in the same orientation. It tells hum from atoms, and noise from defects.
    expected: the lattice of an earlier scan at the same angle. The score is then measured at its peaks
        even where they are too faint to find, and falls smoothly to zero.
    spacing_nm: a lattice constant that you vouch for, to 15%. No other lattice is accepted.
    material: a name from `LATTICE_CONSTANTS_NM`. Its spacing is preferred, and a mismatch reported.
    line_time_s: from the start of one line to the start of the next; gives hum and ringing in Hz.
    """
    if expected is not None and not isinstance(expected, Lattice):
        raise ValueError(
            f"expected is a {type(expected).__name__}. Give an earlier Quality's .lattice, or None."
        )
    if spacing_nm is not None and not 0.01 < spacing_nm < math.inf:
        raise ValueError(f"spacing_nm is {spacing_nm}. Give the lattice constant in nm, such as 0.246.")
    if line_time_s is not None and not 0 < line_time_s < math.inf:
        line_time_s = None  # How files and controllers say that they do not know.
    handbook_nm = lattice_constant_nm(material) if material else None
    try:
        frame = prepare(z_pm, size_nm, retrace_pm)
    except UnusableScan as why:
        return Quality(score=0.0, score_sd=1.0, reason=f"no lattice: {why}")

    peak_map = PeakMap(frame)
    found, reason = _identify(peak_map, expected, spacing_nm, handbook_nm)
    measured = found.atoms or expected
    bins = measured.peaks_per_nm * frame.size_nm if measured else None
    if bins is not None and np.hypot(*bins.T).min() < 1.5:
        found, bins, reason = Found(), None, "no lattice: the frame is too small to hold one"
    disagreement = disagree(frame, bins)
    if bins is None:
        # About the score at which a blind search begins to succeed, over two.
        estimate, bragg_pm, peak_variance = Estimate(0.0, 10 / math.sqrt(math.prod(frame.shape))), 0.0, 0.0
    else:
        estimate = score(frame, peak_map, bins, disagreement)
        bragg_pm, peak_variance = published_figures(frame, bins)

    bases = [one.peaks_per_nm[:2] * frame.size_nm for one in (found.atoms, found.superstructure) if one]
    findings = [
        *tip_findings(frame, disagreement),
        *hum(frame, disagreement, bases, line_time_s),
        *ringing(frame, disagreement, bases, line_time_s),
    ]
    if found.atoms and handbook_nm and not matches_spacing(found.atoms, handbook_nm):
        findings.append(
            Finding("calibration", f"{material} has {handbook_nm} nm: check the scanner's calibration")
        )
    return Quality(
        score=estimate.value,
        score_sd=estimate.sd,
        bragg_pm=bragg_pm,
        peak_variance=peak_variance,
        lattice=found.atoms,
        superstructure=found.superstructure,
        reason=reason,
        findings=tuple(findings),
    )


def _identify(
    peak_map: PeakMap, expected: Lattice | None, spacing_nm: float | None, handbook_nm: float | None
) -> tuple[Found, str]:
    """The atoms and the superstructure, and both in words."""
    known_nm = spacing_nm or handbook_nm
    found = search(peak_map, known_nm, expected)
    atoms = found.atoms
    if atoms is None:
        return found, f"no lattice: {_why_none(peak_map, expected)}"
    vouched = found.as_expected or (known_nm and matches_spacing(atoms, known_nm))
    if not vouched:
        coarser_than_expected = expected and atoms.area_nm2 > 2 * expected.area_nm2
        if coarser_than_expected or not _has_atomic_detail(peak_map, atoms):
            return Found(None, atoms), f"no atomic lattice, only a superstructure: {atoms}"
        if spacing_nm:
            return Found(), f"no lattice of {spacing_nm:g} nm; the image has another: {atoms}"
    return found, f"{atoms}" + (f"; superstructure: {found.superstructure}" if found.superstructure else "")


def _has_atomic_detail(peak_map: PeakMap, lattice: Lattice) -> bool:
    """Whether most of the lattice's power is in waves as short as atoms make: Si 7x7's, not a moire's."""
    size_nm = peak_map.frame.size_nm
    if np.hypot(*lattice.peaks_per_nm.T).min() > 1 / _WIDEST_ROWS_NM:
        return True
    peaks = peak_map.clear
    peaks = peaks[on_lattice(peaks.bins, lattice.peaks_per_nm[:2] * size_nm)]
    fine = np.hypot(*(peaks.bins / size_nm).T) > 1 / _WIDEST_ROWS_NM
    return bool(peaks.power[fine].sum() > peaks.power[~fine].sum())


def _why_none(peak_map: PeakMap, expected: Lattice | None) -> str:
    frame = peak_map.frame
    pixel_nm = (frame.size_nm / frame.shape[::-1]).max()
    clear = np.count_nonzero(peak_map.peaks.contrast > 2 * CLEAR)
    if expected:
        return "the expected peaks do not stand out of the noise"
    if pixel_nm > 0.2:
        return f"none shows, and pixels of {pixel_nm:.2g} nm are too coarse for most atoms"
    if clear == 1:
        return "the image is periodic in one direction only"
    return f"its {clear} peaks do not form one" if clear else "no peak stands out of the noise"
