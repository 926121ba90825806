"""Laying the retrace over the trace, which feedback lag and piezo hysteresis shift along the lines."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from .prepared import Pass, PreparedScan

# As shares of the frame's width: hysteresis reaches 5%, and lag adds to it.
_MAX_SHIFT = 0.1
_MAX_BOW = 0.07
_TAPS = np.arange(-3, 5)


def retrace_shift_px(frame: PreparedScan, retrace: Pass, bins: NDArray) -> NDArray[np.float64]:
    """How far right of each column of the trace the retrace has the same spot: a parabola across the frame.

    Each lattice wave's phase is followed along x in both passes, which noise elsewhere cannot disturb.
    """
    columns = frame.shape[1]
    wave_per_nm = np.hypot(*(bins / frame.size_nm).T).min()
    reach_x, reach_y = np.clip(np.rint(frame.size_nm * wave_per_nm * (0.3, 0.15)), (2, 1), 24).astype(int)
    kx, ky = np.rint(bins.T).astype(int)[:, :, None, None]
    dx, dy = np.arange(-reach_x, reach_x + 1), np.arange(-reach_y, reach_y + 1)[:, None]
    u = (np.arange(4 * reach_x + 8) + 0.5) / (4 * reach_x + 8)
    to_space = np.exp(2j * np.pi * np.outer(dx, u - 0.5 / columns))
    forward, backward = (
        one.spectrum.at(kx + dx, ky + dy, with_offsets=False) @ to_space for one in (frame.trace, retrace)
    )
    product = np.sum(backward * forward.conj(), axis=1)
    turn = 2 * np.pi * bins[:, :1]
    terms = np.array([np.ones_like(u), (2 * u - 1) ** 2, 2 * u - 1])

    fastest = max(abs(bins[:, 0]).max(), 1.0)
    shifts = _steps(max(_MAX_SHIFT, 0.5 / fastest), 0.06 / fastest)
    bows = _steps(_MAX_BOW, 0.2 / fastest)
    bowed = np.sum(product * np.exp(1j * turn * bows[:, None, None] * terms[1]), axis=2)
    match = (bowed @ np.exp(1j * turn * shifts)).real
    # A lattice matches itself a cell further on too: prefer the smaller move, and one that suits the defects.
    match *= 1 - 0.3 * (shifts / shifts[-1]) ** 2 - 0.05 * (bows[:, None] / _MAX_BOW) ** 2
    match *= 1 + 0.1 * _defect_match(frame, retrace, wave_per_nm, shifts)
    bow, shift = np.unravel_index(match.argmax(), match.shape)
    fit = np.array([shifts[shift], bows[bow], 0.0])
    curvature = (terms * np.sum(abs(product) * turn**2, axis=0)) @ terms.T
    for _ in range(3):
        slope = terms @ np.sum(turn * (product * np.exp(1j * turn * (fit @ terms))).imag, axis=0)
        fit -= np.linalg.lstsq(curvature, slope)[0]
    x, shift_at = 2 * (np.arange(columns) + 0.5) / columns - 1, np.zeros(columns)
    # Each pass is bent by half, so the parabola holds midway between the two places.
    for _ in range(3):
        shift_at = np.clip(np.polyval(fit[[1, 2, 0]], x + shift_at), -0.2, 0.2)
    return shift_at * columns


def _defect_match(frame: PreparedScan, retrace: Pass, wave_per_nm: float, shifts: NDArray) -> NDArray:
    """From 0 to 1 for each shift: how surely the phases of waves longer than the lattice's agree."""
    columns, rows = np.minimum(0.8 * wave_per_nm * frame.size_nm, np.array(frame.shape[::-1]) / 2).astype(int)
    kx, ky = np.arange(2, min(columns, 64)), np.arange(-min(rows, 64), min(rows, 64))[:, None]
    product = retrace.spectrum.half[ky, kx] * frame.trace.spectrum.half[ky, kx].conj()
    agreement = (
        np.sum(product / (abs(product) + 1e-30), axis=0) @ np.exp(2j * np.pi * np.outer(kx, shifts))
    ).real
    return np.clip(agreement / max(agreement.max(), 6 * np.sqrt(product.size), 1), 0, 1)


def _steps(limit: float, step: float) -> NDArray:
    count = int(np.ceil(limit / step))
    return np.arange(-count, count + 1) * step


def shifted(lines: NDArray, shift_px: NDArray) -> NDArray[np.float32]:
    """Each line read `shift_px` further right, with Lanczos weights: simpler ones smooth noise away."""
    columns = lines.shape[1]
    position = np.clip(np.arange(columns) + shift_px, 0, columns - 1)
    taps = np.floor(position).astype(int) + _TAPS[:, None]
    weights = np.sinc(position - taps) * np.sinc((position - taps) / 4)
    weights = (weights / weights.sum(axis=0)).astype(np.float32)
    by_column = np.ascontiguousarray(lines.T)
    total = np.zeros_like(by_column)
    for tap, weight in zip(np.clip(taps, 0, columns - 1), weights, strict=True):
        total += by_column[tap] * weight[:, None]
    return np.ascontiguousarray(total.T)


def aligned(frame: PreparedScan, bins: NDArray | None) -> tuple[Pass, slice] | None:
    """The retrace on the trace's columns, and those columns that both passes have seen."""
    if frame.retrace is None:
        return None
    columns = frame.shape[1]
    if bins is None:
        cross = np.sum(frame.retrace.spectrum.half * frame.trace.spectrum.half.conj(), axis=0)
        lags = np.arange(-(columns // 10), columns // 10 + 1)
        shift_px = np.full(columns, lags[fft.irfft(cross * np.arange(len(cross)), columns)[lags].argmax()])
    else:
        shift_px = retrace_shift_px(frame, frame.retrace, bins)
    position = np.arange(columns) + shift_px
    seen = np.flatnonzero((position >= 1) & (position <= columns - 2))
    lines = shifted(frame.retrace.lines, shift_px)
    return Pass(lines, frame.retrace.offsets), slice(seen[0], seen[-1] + 1)
