"""How good an image is, and what is wrong with it."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .detection import Found, PeakMap, matches_spacing, search
from .diagnosis import Finding, hum, ringing, tip_findings
from .disagreement import Disagreement, disagree
from .flat_part import flat_part
from .identify import Wanted, identify
from .lattice import Lattice, Rows
from .materials import lattice_constant_nm
from .prepared import PreparedScan, UnusableScan, prepare
from .score import Estimate, as_basis, score
from .stability import published_figures

# The least that part of a frame must hold, each way, for its score to be the whole frame's.
_LEAST_PERIODS = 3.2


@dataclass(frozen=True, kw_only=True)
class Quality:
    """What `assess` found in an image. Heights are in the image's own unit.

    Attributes
    ----------
    score
        The RMS height of the lattice over the RMS of the noise; 0 without a lattice.
    score_sd
        Its standard error; without a lattice, the score that might have gone unseen.
    bragg_pm
        The published objective: the mean amplitude of the first-order waves.
    peak_variance
        The published stability figure: the main wave's relative variance over five strips.
    lattice, superstructure
        The lattice that was scored, and a coarser pattern such as a moire. Either may be None.
    rows
        Rows in one direction, where no lattice shows. They are scored only if `spacing_nm` names them.
    reason
        The lattice in words, or why there is none.
    findings
        What is wrong with the tip, the feedback loop or the instrument.
    """

    score: float
    score_sd: float
    bragg_pm: float = 0.0
    peak_variance: float = 0.0
    lattice: Lattice | None = None
    superstructure: Lattice | None = None
    rows: Rows | None = None
    reason: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def has_lattice(self) -> bool:
        return self.lattice is not None

    @property
    def has_signal(self) -> bool:
        """Whether what was scored shows: a lattice, or the rows that `spacing_nm` names."""
        return self.has_lattice or (self.rows is not None and self.score > 0)

    @property
    def is_superstructure(self) -> bool:
        """Whether the lattice that was scored is a moire or molecular one, for want of atoms."""
        return self.lattice is not None and self.lattice == self.superstructure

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
            "rows": self.rows and self.rows.to_dict(),
            "reason": self.reason,
            "findings": [asdict(finding) for finding in self.findings],
            "diagnosis": self.diagnosis,
        }


def find_lattice(image: ArrayLike, size_nm: ArrayLike, retrace: ArrayLike | None = None) -> Lattice | None:
    """Find the finest true lattice in an image, of any spacing.

    Parameters
    ----------
    image, retrace
        The forward and backward passes, [row, column], in the same orientation.
    size_nm
        (width, height), or one number. Any unit will do, such as pixels, and the lattice is then in it.

    Returns
    -------
    Lattice or None
        None if no lattice shows.

    Examples
    --------
    >>> y, x = np.indices((64, 64)) * 2 * np.pi / 64
    >>> print(find_lattice(np.cos(8 * x + 6 * y) + np.cos(6 * x - 8 * y), 4))
    square, 0.4 x 0.4 nm at 90 degrees
    """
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
    accept_superstructure: bool = False,
) -> Quality:
    """Find the lattice in a scan, score it, and say what is wrong with it.

    Parameters
    ----------
    z_pm
        Heights or currents, [row, column], with NaN where unscanned. Rows are the scan's lines.
    size_nm
        (width, height), or one number for a square frame.
    retrace_pm
        The backward pass in the same orientation. It tells hum from atoms, and noise from defects.
    expected
        The lattice of an earlier scan at the same angle. The score is then measured at its peaks even
        where they are too faint to find, and falls smoothly to zero.
    spacing_nm
        A lattice constant that you vouch for, to 15%. No other lattice is accepted. Rows this far apart
        are scored too, where no lattice shows.
    material
        A name from `LATTICE_CONSTANTS_NM`. Its spacing is preferred, and a mismatch is reported.
    line_time_s
        From the start of one line to the start of the next. Gives hum and ringing in Hz.
    accept_superstructure
        Where a moire or molecular lattice is the finest pattern that shows, score it and return it as the
        lattice. If it is `expected` and atoms show, the atoms are scored.

    Returns
    -------
    Quality
        A blank, flat or tiny image has no lattice, and a reason.

    Raises
    ------
    ValueError
        If an argument is malformed.

    Examples
    --------
    >>> y, x = np.indices((64, 64)) * 2 * np.pi / 64
    >>> atoms = np.cos(8 * x + 6 * y) + np.cos(6 * x - 8 * y)
    >>> trace, retrace = atoms + np.random.default_rng(0).normal(0, 0.25, (2, 64, 64))
    >>> quality = assess(trace, 4, retrace)
    >>> quality.lattice.kind, round(quality.score)
    ('square', 4)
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

    wanted = Wanted(expected, spacing_nm, handbook_nm, accept_superstructure)
    quality, disagreement = _measure(frame, wanted)
    bases = [one.peaks_per_nm[:2] * frame.size_nm for one in (quality.lattice, quality.superstructure) if one]
    if quality.rows:
        bases.append(as_basis(np.array([quality.rows.peak_per_nm]) * frame.size_nm, frame.size_nm))
    findings = tip_findings(frame, disagreement)
    # The calm between the jumps of a bad tip is flat too, and would flatter it.
    if not any(finding.kind in ("unstable", "tip_change") for finding in findings):
        quality = _on_flat_part(frame, wanted, quality)
    findings += hum(frame, disagreement, bases, line_time_s) + ringing(
        frame, disagreement, bases, line_time_s
    )
    if (
        quality.lattice
        and handbook_nm
        and not (quality.is_superstructure or matches_spacing(quality.lattice, handbook_nm))
    ):
        findings.append(
            Finding("calibration", f"{material} has {handbook_nm} nm: check the scanner's calibration")
        )
    return replace(quality, findings=tuple(findings))


def _measure(frame: PreparedScan, wanted: Wanted) -> tuple[Quality, Disagreement | None]:
    """Find the lattice and score it. The comparison of the passes is returned for the diagnosis."""
    peak_map = PeakMap(frame)
    found, reason = identify(peak_map, wanted)
    measured = found.atoms or wanted.expected
    bins = measured.peaks_per_nm * frame.size_nm if measured else None
    if found.rows and wanted.names(found.rows):
        bins = np.array([found.rows.peak_per_nm]) * frame.size_nm
    if bins is not None and np.hypot(*bins.T).min() < 1.5:
        found, bins, reason = Found(), None, "no lattice: the frame is too small to hold one"
    disagreement = disagree(frame, bins)
    if bins is None:
        # The error is half the lowest score at which an unknown lattice can be found.
        estimate, bragg_pm, peak_variance = Estimate(0.0, 10 / math.sqrt(math.prod(frame.shape))), 0.0, 0.0
    else:
        estimate = score(frame, peak_map, bins, disagreement)
        bragg_pm, peak_variance = published_figures(frame, bins)
    quality = Quality(
        score=estimate.value,
        score_sd=estimate.sd,
        bragg_pm=bragg_pm,
        peak_variance=peak_variance,
        lattice=found.atoms,
        superstructure=found.superstructure,
        rows=found.rows,
        reason=reason,
    )
    return quality, disagreement


def _on_flat_part(frame: PreparedScan, wanted: Wanted, whole: Quality) -> Quality:
    """Return the quality of the part that dirt and steps leave free, if it is plainly the better one."""
    known = whole.lattice or wanted.expected
    least_nm = frame.size_nm / 3
    if known:
        least_nm = np.maximum(frame.size_nm / 5, _LEAST_PERIODS / np.hypot(*known.peaks_per_nm.T).min())
    flat = flat_part(frame, least_nm)
    if flat is None:
        return whole
    part, _ = _measure(flat, replace(wanted, expected=known))
    if not part.lattice or (whole.lattice and part.score - part.score_sd < whole.score + whole.score_sd):
        return whole
    # A second blind search is a second chance for wavy steps to pass as a lattice, so it must be regular.
    if not known and part.lattice.kind not in ("hexagonal", "square"):
        return whole
    # The whole frame places the peaks more finely.
    best = whole if whole.lattice else part
    reason = f"{best.reason}; scored on the flat {flat.size_nm.prod() / frame.size_nm.prod():.0%} of it"
    return replace(
        part, lattice=best.lattice, superstructure=best.superstructure or whole.superstructure, reason=reason
    )
