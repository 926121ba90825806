"""Bias sweeps made from closed forms, sound or with one known fault. They do not use the simulator."""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

ENERGY = np.linspace(-1, 1, 4001)  # as a share of the sweep's end
FAULTS = ("clipped", "drifting", "jumping", "switching", "not_repeatable", "unfinished")


def lorentzian(center, width):
    return 1 / (1 + (2 * (ENERGY - center) / width) ** 2)


def superconductor(gap, blur=0.01):
    energy = ENERGY + 1e-3j
    return gaussian_filter1d(abs((energy / np.sqrt(energy**2 - gap**2)).real), blur * 2000)


DENSITIES = {
    "metal": lambda rng: 1 + rng.uniform(-0.4, 0.4) * ENERGY,
    "surface state": lambda rng: 1 + 0.6 * np.tanh((ENERGY - rng.uniform(-0.6, -0.2)) / 0.03),
    "resonance": lambda rng: (
        1 + rng.uniform(2, 10) * lorentzian(rng.uniform(-0.7, 0.7), rng.uniform(0.06, 0.2))
    ),
    "cone": lambda rng: 0.05 + abs(ENERGY - rng.uniform(-0.3, 0.3)),
    "wide gap": lambda rng: np.expm1(6 * np.maximum(abs(ENERGY - rng.uniform(-0.1, 0.1)) - 0.5, 0)),
    "superconductor": lambda rng: superconductor(rng.uniform(0.3, 0.6), rng.uniform(0.003, 0.03)),
    "impurity states": lambda rng: (
        superconductor(0.6) + 8 * lorentzian(0.25, 0.02) + 3 * lorentzian(-0.25, 0.02)
    ),
    "negative dI/dV": lambda rng: 0.5 + 6 * lorentzian(0.4, 0.12) - 3 * lorentzian(0.6, 0.15),
}


def current_of(density, axis, setpoint_pA=200.0):
    """The current at `axis` (-1 to 1), with the setpoint at whichever end carries more."""
    current = cumulative_trapezoid(density, ENERGY, initial=0)
    current -= np.interp(0, ENERGY, current)
    return np.interp(axis, ENERGY, current * setpoint_pA / abs(current[[0, -1]]).max())


def sweep(rng, density="metal", fault=None, points=None):
    """Bias, forward and backward current of a random instrument, with noise, ripple, capacitance and lag."""
    points = points or int(rng.choice([101, 201, 401, 1001]))
    axis = np.linspace(-1, 1, points)
    if rng.random() < 0.2:
        axis = np.sinh(1.5 * axis) / np.sinh(1.5)
    axis = axis[:: rng.choice([1, -1])]
    setpoint_pA = 10 ** rng.uniform(2, 3.3)
    true = current_of(DENSITIES[density](rng), axis, setpoint_pA)
    current, time = np.concatenate([true, true[::-1]]), np.linspace(0, 1, 2 * points)
    current = current * _height_factor(rng, fault, time, abs(current) > 0.25 * setpoint_pA)

    ripple = rng.uniform(0, 0.015) * np.sin(rng.uniform(0.5, 3) * np.arange(2 * points))
    current *= 1 + ripple + rng.normal(0, rng.uniform(0.001, 0.012), 2 * points)
    current += rng.uniform(0, 0.03) * setpoint_pA * np.repeat([1, -1], points) + rng.normal(0, 0.5)
    keep = rng.choice([0, 0.2, 0.5])  # of the last reading: the preamplifier's lag
    current = current[0] + lfilter([1 - keep], [1, -keep], current - current[0])
    current += rng.normal(0, 10 ** rng.uniform(-1.3, 0), 2 * points)
    if fault == "clipped":
        limit = rng.uniform(0.55, 0.85) * setpoint_pA
        current = np.clip(current, -limit, limit) + rng.normal(0, 2e-5 * limit, 2 * points)
    if fault == "unfinished":
        current[int(rng.uniform(0.2, 0.45) * 2 * points) :] = rng.choice([np.nan, 0])
    return 500 * axis, current[:points], current[points:][::-1]


def _height_factor(rng, fault, time, has_current):
    """What a fault multiplies the current by. Sudden ones come in the forward sweep, where current flows."""
    size = 1 + rng.uniform(0.2, 0.8)
    size = size ** rng.choice([1, -1])
    moments = time[has_current & (time > 0.02) & (time < 0.48)]
    if fault == "drifting":
        return size**time
    if fault == "jumping":
        return np.where(time > rng.choice(moments), size, 1)
    if fault == "switching":
        flips = np.concatenate([rng.choice(moments, min(len(moments), 4), replace=False), rng.random(4)])
        return np.where((time[:, None] > flips).sum(axis=1) % 2, size, 1)
    if fault == "not_repeatable":  # the tip changed at the turn
        return np.where(time > 0.5, size, 1)
    return 1 + rng.uniform(-0.02, 0.02) * time
