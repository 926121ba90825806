"""A map of spectra, in words and numbers."""

import numpy as np

from bluesky_autostm.model import MapPreview, SpectralMap

from .words import counted


def preview_line(preview: MapPreview) -> str:
    error = f"expected error {preview.expected_error:.2f}, aiming for {preview.target_error:g}"
    return f"map of {counted(preview.spectra, 'spectrum')}: {error}"


def map_reason(stored: SpectralMap, goal: str) -> str:
    after = f"after {counted(stored.spectra, 'spectrum')}"
    if stored.outcome == "uniform":
        return f"the surface is uniform: {after}, they differ by little but noise"
    if stored.outcome == "scatter":
        return f"{after}, what is left to map varies from pixel to pixel"
    if stored.outcome == "complete":
        return "every place has been tried"
    if goal == "maximum":
        return f"the maximum is {'found' if stored.outcome == 'reached' else 'still in doubt'} {after}"
    return f"the map's expected error is {stored.expected_error:.2f} {after}"


def map_doubt(stored: SpectralMap) -> str:
    if stored.outcome not in ("mapping", "scatter"):
        return ""
    return f"the map is not known to meet the target error of {stored.target_error:g}; mind its error bars"


def map_numbers(stored: SpectralMap) -> dict[str, float]:
    numbers = {
        "map_places": stored.measured.size,
        "map_spectra": stored.spectra,
        "expected_error": stored.expected_error,
    }
    if np.isfinite(values := stored.measured_quantity).any():
        place = np.array(np.unravel_index(np.nanargmax(values), values.shape))
        x_nm, y_nm = (place[::-1] + 0.5) * stored.size_nm / values.shape[::-1]
        numbers |= {"largest": float(np.nanmax(values)), "largest_x_nm": x_nm, "largest_y_nm": y_nm}
    return numbers


def map_lines(stored: SpectralMap, goal: str) -> list[str]:
    rows, columns = stored.measured.shape
    share = f"{stored.spectra} of {columns} x {rows} places ({stored.measured.mean():.1%})"
    lines = [f"Measured {share}; the rest of the map is predicted"]
    if goal == "maximum" and "largest" in (numbers := map_numbers(stored)):
        lines.append(
            "Largest measured {}: {largest:.4g}, at ({largest_x_nm:.3g}, {largest_y_nm:.3g}) nm from the top "
            "left corner".format(stored.quantity, **numbers)
        )
    return lines
