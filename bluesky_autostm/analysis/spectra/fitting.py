"""A line shape on a sloping background, fitted to dI/dV."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from .curves import Array

Shape = Callable[[Array], Array]  # of the distance from the center, in full widths


def lorentzian(distance: Array) -> Array:
    return 1 / (1 + 4 * distance**2)


def gaussian(distance: Array) -> Array:
    return np.exp(-4 * np.log(2) * distance**2)


def step(distance: Array) -> Array:
    """A step from 0 to 1 whose slope has a full width of 1 at half its height, shaped as by temperature."""
    return 0.5 + 0.5 * np.tanh(1.763 * distance)


@dataclass(frozen=True, kw_only=True)
class ShapeFit:
    center_mV: float
    width_mV: float
    height_nS: float
    center_error_mV: float
    height_error_nS: float
    misfit: float  # the mean squared residual, in errors
    center_response: Array  # how far the center moves for a unit change in each point


def fit_shape(
    shape: Shape,
    bias: Array,
    didv: Array,
    error: Array,
    *,
    center_mV: float,
    width_mV: float,
    smoothed_mV: float,
    sloped: bool = True,
) -> ShapeFit:
    """Fit from a first center and width. The background is a line, or without `sloped` a constant."""
    span, spacing = float(np.ptp(bias)), float(np.median(np.diff(bias)))
    fixed = [np.ones_like(bias), (bias - center_mV) / span][: 1 + sloped]
    # The quietest points must not decide alone, since no line shape is exact.
    weights = 1 / np.hypot(error, 0.01 * np.ptp(didv))
    basis = np.linalg.qr(np.column_stack(fixed) * weights[:, None])[0]

    def beside_background(curve: Array) -> Array:
        return curve * weights - basis @ (basis.T @ (curve * weights))

    target = beside_background(didv)

    def line(center: float, width: float) -> Array:
        return beside_background(shape((bias - center) / width))

    def height_of(curve: Array) -> float:
        return float(curve @ target / (curve @ curve + 1e-300))

    def residuals(terms: Array) -> Array:
        curve = line(*terms)
        return target - height_of(curve) * curve

    lower, upper = np.array([bias[0], spacing / 2]), np.array([bias[-1], span])
    start = np.clip([center_mV, width_mV], lower, upper)
    found = least_squares(residuals, start, bounds=(lower, upper), x_scale=width_mV, xtol=1e-4, ftol=1e-5)
    center, width = found.x
    curve, nudge = line(center, width), 1e-3 * width
    height = height_of(curve)
    slopes = [(line(center + nudge, width) - curve) / nudge, (line(center, width + nudge) - curve) / nudge]
    response = np.linalg.pinv(np.column_stack([height * slopes[0], height * slopes[1], curve])) * weights
    misfit = float(np.mean((found.fun / weights / error) ** 2))
    # Smoothing makes neighboring errors alike, so there are fewer independent points than points.
    errors = np.linalg.norm(response * error, axis=1) * np.sqrt(
        max(misfit, 1) * max(smoothed_mV / spacing / 2, 1)
    )
    return ShapeFit(
        center_mV=float(center),
        width_mV=float(width),
        height_nS=height,
        center_error_mV=float(errors[0]),
        height_error_nS=float(errors[2]),
        misfit=misfit,
        center_response=response[0],
    )
