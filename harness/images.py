"""Made-up scans, written from formulas that share nothing with the analysis or the simulator."""

import numpy as np
from scipy.signal import lfilter

HEXAGONAL = np.array([[1, 0], [0.5, np.sqrt(0.75)]])
CELLS = {
    "hexagonal": (HEXAGONAL, [(0, 0)]),
    "honeycomb": (HEXAGONAL, [(0, 0), (1 / 3, 1 / 3)]),
    "square": (np.eye(2), [(0, 0)]),
    "rectangular": (np.diag([1, 1.5]), [(0, 0)]),
}


def crystal(
    kind="hexagonal", *, constant_nm=0.25, size_nm=(4, 4), shape=(128, 128), angle_deg=17, shear=0, width=0.25
):
    """Gaussian atoms of sd `width` constants, at unit RMS, and their first-order peaks in cycles/nm."""
    cell, sites = CELLS[kind]
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    regular = np.linalg.inv(cell).T
    basis = np.linalg.inv(constant_nm * cell @ [[cos, sin], [-sin, cos]] @ [[1, 0], [shear, 1]]).T
    x, y = (np.arange(n) * side / n for n, side in zip(shape[::-1], size_nm, strict=True))
    image = np.zeros(shape)
    for order in [(m, n) for m in range(4) for n in range(-3, 4) if (m, n) > (0, 0)]:
        kx, ky = order @ basis
        factor = sum(np.exp(-2j * np.pi * np.dot(order, site)) for site in sites)
        factor *= np.exp(-2 * (np.pi * width) ** 2 * np.sum((order @ regular) ** 2))
        image += np.outer(factor * np.exp(2j * np.pi * ky * y), np.exp(2j * np.pi * kx * x)).real
    peaks = [*basis, basis.sum(axis=0)] if cell is HEXAGONAL else basis
    return image / image.std(), np.array(peaks)


def passes(surface, noise, rng):
    """Trace and retrace, each with its own white noise."""
    return surface + noise * rng.normal(size=(2, *surface.shape))


def in_time(signal, shape):
    """Trace and retrace of `signal(t)`, with t in lines."""
    rows, columns = shape
    lines = signal(np.arange(2 * rows * columns) / (2 * columns)).reshape(rows, -1)
    return np.array([lines[:, :columns], lines[:, : columns - 1 : -1]])


def hum(cycles_a_line, shape, amplitudes=(1,)):
    """A tone, in cycles per trace and retrace, with the amplitudes of its harmonics."""
    return in_time(
        lambda t: sum(
            a * np.sin(2 * np.pi * n * cycles_a_line * t + n**2) for n, a in enumerate(amplitudes, 1)
        ),
        shape,
    )


def bumps(places_px, shape, sd_px):
    y, x = np.indices(shape)
    return sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * sd_px**2)) for a, b in places_px)


def same_peaks(found, truth, tolerance):
    """Whether the two sets of +/- pairs agree."""
    if len(found) != len(truth):
        return False
    distance = np.minimum(
        *(np.linalg.norm(found[:, None] + sign * np.array(truth), axis=2) for sign in (1, -1))
    )
    return bool((distance.min(axis=0) < tolerance).all())


def ringing(cycles_per_px, rng):
    """Noise through a sharp resonance, at unit RMS, for `in_time`."""

    def signal(t):
        rung = lfilter([1], [1, -1.94 * np.cos(2 * np.pi * cycles_per_px), 0.97**2], rng.normal(size=t.size))
        return rung / rung.std()

    return signal


def streaks(hops_per_px, rng):
    """A tip that hops between heights 0 and 1, for `in_time`."""
    return lambda t: np.cumsum(rng.random(t.size) < hops_per_px) % 2.0
