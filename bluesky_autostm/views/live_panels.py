"""The live view's picture. Its panels are chosen by what the run has held so far."""

import json
import textwrap
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bluesky_autostm.analysis.frames import assess_frame, picture
from bluesky_autostm.catalog.datasets import map_dataset
from bluesky_autostm.model import with_known_tips
from bluesky_autostm.views import sweeps, words
from bluesky_autostm.views.figures import caption
from bluesky_autostm.views.image import draw_frame
from bluesky_autostm.views.maps import MapLayer, draw_errors
from bluesky_autostm.views.moment import Judged, Moment
from bluesky_autostm.views.night import draw_time_spent, draw_tip_history
from bluesky_autostm.views.places import draw_overview, draw_places
from bluesky_autostm.views.quality import draw_spectrum
from bluesky_autostm.views.style import INK, say
from bluesky_autostm.views.surrogate import draw_map
from bluesky_autostm.views.targets import draw_targets
from bluesky_autostm.views.trials import draw_progress, draw_setting

Panel = Callable[[Axes], object]


def draw_moment(figure: Figure, moment: Moment) -> None:
    """Draw up to four panels of a run. A night has two more, beside those of its latest step."""
    figure.clear()
    panels = _night(moment) if moment.step else _panels(moment)
    columns = 3 if len(panels) == 6 else 2
    for ax, panel in zip(figure.subplots(len(panels) // columns, columns).flat, panels, strict=True):
        panel(ax)
        if len(panels) == 2 and not ax.images:
            ax.set_box_aspect(1)
        if columns == 3:
            ax.set_title(textwrap.fill(ax.get_title("left"), 32), loc="left", fontsize=9, parse_math=False)
    subject = " on ".join(str(word) for key in ("plan_name", "sample") if (word := moment.start.get(key)))
    state = f": {moment.step.start.get('plan_name')}" if moment.step else ""
    state = f": {words.headline(moment.result)}" if moment.result else state
    figure.suptitle(subject[:80] + state, x=0.01, ha="left", fontweight="bold", color=INK, parse_math=False)


def _panels(moment: Moment) -> list[Panel]:
    if moment.preview:
        layer = MapLayer.at(moment.preview, 0, moment.survey_frame)
        latest, errors = partial(_draw_latest, moment=moment), partial(draw_errors, states=moment.previews)
        return [layer.draw_predicted, layer.draw_uncertainty, latest, errors]
    if moment.verdicts or moment.survey_frame:
        return _spectra(moment)
    image, transform = partial(_draw_image, moment=moment), partial(_draw_transform, moment=moment)
    if moment.places:
        return [image, partial(draw_places, places=moment.places)]
    if moment.judged:
        return [image, partial(_draw_latest, moment=moment)]
    if "autostm_format" not in moment.start:
        return [image, transform]
    progress = partial(draw_progress, trials=moment.trials, notices=moment.notices)
    if moment.layers is None:
        return [image, transform, progress, partial(draw_setting, trials=moment.trials, key="bias_mV")]
    surface = map_dataset(moment.layers, moment.start["map_axes"])
    model = partial(draw_map, surface=surface, trials=moment.trials, result=moment.result)
    return [image, transform, model, progress]


def _night(moment: Moment) -> list[Panel]:
    assert moment.step
    step = _panels(moment.step)
    places = partial(draw_places, places=(*moment.places, *moment.step.places * (not moment.step.result)))
    tip = partial(draw_tip_history, steps=moment.steps, notices=moment.notices)
    if len(step) == 2:
        return [step[0], places, partial(draw_time_spent, steps=moment.steps), tip]
    return [*step[:2], places, *step[2:], tip]


def _spectra(moment: Moment) -> list[Panel]:
    verdicts = {verdict.number: verdict for verdict in with_known_tips(moment.verdicts)}
    judged = [Judged(verdicts[each.verdict.number], each.spectrum) for each in moment.judged]
    here = [verdict for verdict in moment.verdicts if verdict.survey == moment.verdicts[-1].survey]
    title = (
        f"{sum(verdict.is_good for verdict in moment.verdicts):,} good spectra of {len(moment.verdicts):,}"
    )
    points = [each for each in moment.judged if each.verdict.role == "point" and each.verdict.is_good]
    return [
        partial(draw_targets, frame=moment.survey_frame, verdicts=here, title=title),
        partial(_draw_latest, moment=moment),
        partial(sweeps.draw_side_by_side, judged=points, title="The latest points")
        if points
        else partial(sweeps.draw_kinds, means=sweeps.kind_means(judged)),
        partial(_draw_latest_current, moment=moment),
    ]


def _draw_latest(ax: Axes, moment: Moment) -> None:
    """Draw the latest spectrum over the last good one of the clean surface."""
    cleans = [each for each in moment.judged[:-1] if each.verdict.role == "clean" and each.verdict.is_good]
    sweeps.draw_curves(ax, [*cleans[-1:], *moment.judged[-1:]], "The latest spectrum")


def _draw_latest_current(ax: Axes, moment: Moment) -> None:
    if not moment.judged:
        return say(ax, "Its current", "")
    verdict, spectrum = moment.judged[-1]
    state = "good" if verdict.is_good else words.fault_names(verdict.faults)
    return sweeps.draw_both_directions(ax, spectrum, f"Spectrum {verdict.number}: {state}")


def _draw_image(ax: Axes, moment: Moment) -> None:
    if not (frame := moment.frame):
        return say(ax, "Image", "Waiting for the first frame.")
    title = f"{frame.bias_mV:.4g} mV, {frame.setpoint_pA:.4g} pA"
    if moment.places:
        return draw_overview(ax, frame, moment.places, f"The latest scan: {title}")
    if trial := moment.trial:
        return draw_frame(ax, frame, f"Trial {trial.number}: {caption(trial)}")
    return draw_frame(ax, frame, f"{title}, score {assess_frame(frame).score:.2f}")


def _draw_transform(ax: Axes, moment: Moment) -> None:
    if not (frame := moment.frame):
        return say(ax, "Fourier transform", "")
    image, unit = picture(frame)
    peaks = json.loads(moment.trial.peaks_per_nm) if moment.trial else assess_frame(frame).peaks_per_nm
    draw_spectrum(ax, image, frame.size_nm, peaks, unit=unit, title="Fourier transform")
    return None
