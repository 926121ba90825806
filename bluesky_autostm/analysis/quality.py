"""How good an image is."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .lattice import Lattice
from .spectrum import amplitude_spectrum


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    line: int | None = None
    frequency_Hz: float | None = None


@dataclass(frozen=True, kw_only=True)
class Quality:
    score: float
    score_sd: float
    bragg_pm: float
    peak_variance: float
    lattice: Lattice | None = None
    superstructure: Lattice | None = None
    reason: str = ""
    findings: tuple[Finding, ...] = ()

    @property
    def has_lattice(self) -> bool:
        return self.lattice is not None

    @property
    def peaks_per_nm(self) -> NDArray:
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
    from scipy.ndimage import maximum_filter, uniform_filter

    amplitude, kx, ky = amplitude_spectrum(image, size_nm)
    ratio = amplitude / np.exp(uniform_filter(np.log(amplitude + 1e-6 * amplitude.max() + 1e-30), (15, 5)))
    rows, columns = np.nonzero((amplitude == maximum_filter(amplitude, 3)) & (ratio > 5) & (kx >= 0))
    peaks: list[NDArray] = []
    for i in np.argsort(-amplitude[rows, columns]):
        near = np.s_[max(rows[i] - 1, 0) : rows[i] + 2, max(columns[i] - 1, 0) : columns[i] + 2]
        weight = amplitude[near] ** 2 / (amplitude[near] ** 2).sum()
        k = np.array([weight.sum(0) @ kx[near[1]], weight.sum(1) @ ky[near[0]]])
        if np.hypot(*(k * size_nm)) < 2.5:
            continue
        if not peaks:
            peaks.append(k)
        elif abs(np.linalg.det([peaks[0], k])) > 0.5 * max(k @ k, peaks[0] @ peaks[0]):
            third = min(k - peaks[0], k + peaks[0], key=lambda v: v @ v)
            return Lattice([peaks[0], k, third][: 3 if third @ third < 1.5 * k @ k else 2])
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
    found = find_lattice(z_pm, size_nm, retrace_pm)
    lattice = expected or found
    if lattice is None:
        return Quality(score=0.0, score_sd=0.1, bragg_pm=0.0, peak_variance=0.0, reason="no lattice")
    amplitude, kx, ky = amplitude_spectrum(z_pm, size_nm)
    peaks = np.array([amplitude[abs(ky - y).argmin(), abs(kx - x).argmin()] for x, y in lattice.peaks_per_nm])
    noise = np.median(amplitude) * np.sqrt(amplitude.size) / 2 + 1e-3 * peaks.max() + 1e-30
    score = float(np.sqrt((peaks**2).sum() / 2) / noise)
    return Quality(
        score=score,
        score_sd=0.05 + 0.05 * score,
        bragg_pm=float(peaks.mean()),
        peak_variance=0.0,
        lattice=found and lattice,
        reason=str(lattice) if found else "no lattice",
    )
