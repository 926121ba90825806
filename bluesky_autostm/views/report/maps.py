"""The section on a map of spectra: measured, predicted and how uncertain, side by side."""

from collections.abc import Iterator

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import MAP_PREVIEWS, SPECTRAL_MAP, Frame, SpectralMap
from bluesky_autostm.views.maps import MapLayer, draw_errors, draw_extremes, draw_topography
from bluesky_autostm.views.targets import telling_biases

from .parts import Fact, Picture, Section
from .pictures import plot

_MOST_LAYERS = 3


def spectral_map(run: StoredRun, frame: Frame | None) -> Section | None:
    """The map over `frame`, which is the run's first survey."""
    if not (states := [*run.rows(MAP_PREVIEWS), *run.rows(SPECTRAL_MAP)]):
        return None
    from bluesky_autostm.catalog.spectral_map import read_spectral_map  # which loads the mapper

    if not (stored := read_spectral_map(run)):
        return None
    cube, measured = stored.predicted_didv_nS, stored.measured
    points = telling_biases(cube.reshape(-1, cube.shape[-1]), _MOST_LAYERS)
    layers = [MapLayer.of_quantity(stored, frame)] if stored.quantity else []
    layers += [MapLayer.at(stored, point, frame) for point in points]
    first, *others = (list(_pictures(layer)) for layer in layers[:_MOST_LAYERS])
    how = [
        plot(draw_topography, stored, frame, note="On the heights, which guided the choice of places."),
        plot(draw_extremes, stored, points[0], note="The predicted ones are of places not measured."),
        plot(draw_errors, states),
    ]
    cut_short = "The run stored no map. This one is predicted now, from the spectra that it did store."
    return Section(
        name="map",
        title="The map",
        cautions=[cut_short] * (stored.outcome == "unfinished"),
        facts=_facts(stored),
        text=f"At the biases where the surface varies most, from {measured.sum():,} spectra of one tip.",
        panels=[*first, *how, *(picture for pictures in others for picture in pictures)],
    )


def _facts(stored: SpectralMap) -> list[Fact]:
    measured = stored.measured
    return [
        Fact("Places measured", f"{measured.sum():,} of {measured.size:,}", ["the rest is predicted"]),
        Fact("Expected error", f"{stored.expected_error:.2f}", [f"{stored.target_error:g} was asked for"]),
    ]


def _pictures(layer: MapLayer) -> Iterator[Picture]:
    yield plot(layer.draw_measured, note="Gray was not measured.")
    yield plot(layer.draw_predicted, note="A model's estimate, and not a measurement.")
    yield plot(layer.draw_uncertainty, note="One standard deviation, with noise.")
