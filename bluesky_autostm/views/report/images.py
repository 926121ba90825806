"""The sections that show the surface: the telling frames, their defects and their atoms."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from bluesky_autostm.analysis.defects import frame_defects
from bluesky_autostm.analysis.frames import picture
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Frame, Trial
from bluesky_autostm.views.atoms import AtomPanels
from bluesky_autostm.views.defects import draw_defects
from bluesky_autostm.views.figures import before_and_after, caption
from bluesky_autostm.views.image import draw_frame, draw_on_frame
from bluesky_autostm.views.quality import draw_spectrum
from bluesky_autostm.views.style import COLORED_KINDS, kind_color
from bluesky_autostm.views.words import density

from .parts import Card, Picture, Section
from .phrases import sentence
from .pictures import plot, thumbnail


def images(run: StoredRun) -> Iterator[Section]:
    """The first frame and the last or best, with the Fourier transform of that."""
    if not (pair := before_and_after(run)):
        yield Section(name="images", title="Images", text="No image is stored.")
        return
    pictures = []
    for name, trial in pair.items():
        frame = run.frame(trial.stream, trial.index)
        note = f"Trial {trial.number}" + f": {trial.diagnosis}" * bool(trial.diagnosis)
        pictures.append(plot(draw_frame, frame, f"{name}: {caption(trial)}", note=sentence(note)))
    note = "Rings mark the lattice's Bragg peaks." if trial.has_lattice else ""
    pictures.append(plot(_draw_transform, frame, trial, note=note))
    yield Section(name="images", title="Images", panels=pictures)


def defects(run: StoredRun) -> Iterator[Section]:
    """The defects of the full frame with which the run ended, and the mean image of each common kind."""
    trial = next(reversed(before_and_after(run).values()), None)
    if trial is None or trial.effort < 0.9 or np.isnan(trial.score):
        return
    frame = run.frame(trial.stream, trial.index)
    found, unit = frame_defects(frame), picture(frame)[1]
    title = f"Defects in trial {trial.number}"
    if not found.area_nm2:
        return
    if not found:
        text = f"No defect was found in the {found.area_nm2:.3g} nm² that could be searched."
        yield Section(name="defects", title=title, text=text)
        return
    cards = [
        kind_card(
            number,
            kind.mean_image_pm,
            kind.image_size_nm,
            [
                f"{kind.count} found",
                f"{kind.height_pm:+.3g} {unit}, {kind.extent_nm:.2g} nm across",
                density(kind.density_per_nm2, kind.density_sd_per_nm2),
            ],
            unit,
        )
        for number, kind in enumerate(found.kinds[:COLORED_KINDS])
    ]
    note = "Each kind has its color. Step edges are tinted, and not searched."
    overview = plot(draw_defects, found, unit, frame, note=note)
    yield Section(name="defects", title=title, panels=[overview, *cards])


def kind_card(
    number: int,
    mean_image: ArrayLike,
    side_nm: float,
    lines: list[str],
    unit: str = "pm",
    spectrum: Picture | None = None,
) -> Card:
    """Show the mean image of one kind of defect, over its spectrum if it has one."""
    image = thumbnail(mean_image, (side_nm, side_nm), unit, cmap="gray")
    return Card(title=f"Kind {number}", lines=lines, image=image, color=kind_color(number), plot=spectrum)


def atoms(run: StoredRun) -> Iterator[Section]:
    """The last frame that has its atoms stored."""
    trial = next((t for t in reversed(run.scored) if run.has_atoms(t.stream, t.index)), None)
    if trial is None or (found := run.atoms(trial.stream, trial.index)) is None:
        return
    frame = run.frame(trial.stream, trial.index)
    image, unit = picture(frame)
    panels = AtomPanels(image, found, unit, partial(draw_on_frame, frame=frame))

    def draw_atoms(ax: Axes) -> None:
        panels.draw_found(ax)
        panels.mark_defects(ax)

    pictures = [
        plot(draw_atoms),
        plot(panels.draw_strain, note="Red is stretched. Drift and creep strain an image too."),
        plot(panels.draw_residual, note="The image less the fitted atoms."),
    ]
    yield Section(name="atoms", title=f"Atoms in trial {trial.number}", panels=pictures)


def _draw_transform(ax: Axes, frame: Frame, trial: Trial) -> None:
    image, unit = picture(frame)
    title = f"Fourier transform of trial {trial.number}"
    draw_spectrum(ax, image, frame.size_nm, json.loads(trial.peaks_per_nm), unit=unit, title=title)
