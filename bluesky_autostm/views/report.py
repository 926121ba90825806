"""A run as one HTML file that needs no network and runs no script."""

import json
import logging
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from io import BytesIO
from math import isfinite
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from PIL import Image

from bluesky_autostm.analysis import level
from bluesky_autostm.analysis.defects import frame_defects
from bluesky_autostm.analysis.frames import picture
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import Trial
from bluesky_autostm.views import figures, words
from bluesky_autostm.views import trials as plots
from bluesky_autostm.views.defects import defects_figure
from bluesky_autostm.views.image import color_limits, image_colors, scale_bar_nm
from bluesky_autostm.views.quality import draw_spectrum
from bluesky_autostm.views.style import new_figure
from bluesky_autostm.views.surrogate import draw_map

logger = logging.getLogger(__name__)

MOST_THUMBNAILS = 120  # keeps a night's run under 5 MB; the other trials get a row each
_THUMBNAIL_PX = 224
_DPI = 150
_TIP_EVENTS = ("tip_change", "hazard", "pulse")
_INTERNAL = ("uid", "time", "hints", "map_axes")


@dataclass(frozen=True)
class _Picture:
    name: str
    uri: str = ""  # empty if it could not be drawn, and then `name` says why
    width: int = 0
    height: int = 0


@dataclass(frozen=True)
class _Thumbnail:
    uri: str
    aspect: float
    bar_nm: float
    bar_share: float
    span: str  # of the color scale, with its unit


def write_report(run: figures.Run, path: str | PathLike[str]) -> Path:
    """Write a run as one HTML file, whether it finished, failed, was killed or is still running.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    path
        The file to write. Missing folders are made.

    Returns
    -------
    pathlib.Path
        The file's path.

    Examples
    --------
    >>> write_report(catalog[-1], "run.html")  # doctest: +SKIP
    """
    run, path = StoredRun(run), Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a folder. Name the file to write, such as {path / 'report.html'}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    pair = figures.before_and_after(run)
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "chance": words.chance,
        "duration": words.duration,
        "json": partial(json.dumps, ensure_ascii=False),
    }
    templates.tests["finite"] = isfinite
    page = templates.get_template("report.html").render(
        run=run,
        start=run.start,
        result=run.result,
        trials=run.scored,
        best=_best_frame(run.scored),
        began=datetime.fromtimestamp(run.start["time"]).astimezone(),
        **_verdict(run),
        tip_events=[notice for notice in run.notices if notice.kind in _TIP_EVENTS],
        pair=[
            _panel(name, partial(figures.draw_trial, run=run, trial=trial, name=name), (5, 4.3))
            for name, trial in pair.items()
        ],
        panels=[_panel(name, draw) for name, draw in _panels(run, list(pair.values()))],
        atoms=_atoms(run),
        defects=_defects(run, list(pair.values())),
        thumbnails=_thumbnails(run, _to_picture(run.scored, list(pair.values()))),
        colors=[to_hex(color) for color in image_colors()(np.linspace(0, 1, 9))],
        metadata={
            key: value for key, value in sorted(run.start.items()) if key not in _INTERNAL and value != ""
        },
    )
    path.write_text(page, encoding="utf-8")
    return path


def _verdict(run: StoredRun) -> dict[str, str]:
    """Say how the run ended, why, and whether that is good, a warning or bad."""
    if result := run.result:
        grave = not result.safe or result.outcome in ("crash", "fault")
        tone = "bad" if grave else "good" if result.outcome == "success" and not result.doubt else "warning"
        return {"headline": words.headline(result), "reason": result.reason, "tone": tone}
    if run.stop is None:
        reason = "no end is recorded: the run is still going, or its process was killed"
        return {"headline": "unfinished", "reason": reason, "tone": "warning"}
    status = run.stop["exit_status"]
    headline, tone = {"success": ("finished", "good"), "abort": ("interrupted", "warning")}.get(
        status, ("failed", "bad")
    )
    return {"headline": headline, "reason": run.stop.get("reason", ""), "tone": tone}


def _best_frame(trials: Sequence[Trial]) -> Trial | None:
    """Return the last tip's best image of the area."""
    last_tip = [t for t in trials if t.tip_epoch == trials[-1].tip_epoch and t.role != "survey"]
    return max(
        (t for t in last_tip if t.has_signal and not t.hazard), key=lambda t: t.objective, default=None
    )


def _panels(run: StoredRun, pair: Sequence[Trial]) -> Iterator[tuple[str, Callable[[Axes], Any]]]:
    """Yield the plots that have something to show for this run."""
    trials = run.scored
    if not trials:
        return
    yield "Score over microscope time", partial(plots.draw_progress, trials=trials, notices=run.notices)
    if pair:
        yield "Spectrum", partial(_draw_spectrum, run=run, trial=pair[-1])
    if (surface := run.map()) is not None:
        for layer in ("mean", "variance"):
            yield (
                f"GP {layer}",
                partial(draw_map, surface=surface, trials=trials, result=run.result, layer=layer),
            )
    if len(trials) < 3:
        return
    if run.start.get("plan_name") == "tune":
        yield "Objective by trial", partial(plots.draw_objective, trials=trials)
    if sum(trial.bragg_pm > 0 for trial in trials) >= 3:
        yield "Stability", partial(plots.draw_stability, trials=trials)
    varied = [key for key in figures.setting_keys(trials) if np.ptp(plots.column(trials, key)) > 0]
    for words_after, draw in (("by trial", plots.draw_setting), ("values tried", plots.draw_histogram)):
        yield from ((f"{key} {words_after}", partial(draw, trials=trials, key=key)) for key in varied)
    if len({trial.acquisition_parameter for trial in trials if trial.acquisition == "ucb"}) > 1:
        yield "Beta by trial", partial(plots.draw_beta, trials=trials)


def _draw_spectrum(ax: Axes, run: StoredRun, trial: Trial) -> None:
    frame = run.frame(trial.stream, trial.index)
    image, unit = picture(frame)
    peaks = json.loads(trial.peaks_per_nm)
    draw_spectrum(ax, image, frame.size_nm, peaks, unit=unit, title=f"Spectrum of trial {trial.number}")


def _atoms(run: StoredRun) -> list[_Picture]:
    """Picture the last frame that has its atoms stored."""
    latest = [trial for trial in run.scored if run.has_atoms(trial.stream, trial.index)][-1:]
    return [
        _picture(
            f"Atoms of trial {t.number}",
            partial(figures.decomposition_figure, run, t.stream, t.index),
            dpi=110,
        )
        for t in latest
    ]


def _defects(run: StoredRun, pair: Sequence[Trial]) -> list[_Picture]:
    """Picture the defects of the frame with which the run ended."""

    def make(trial: Trial) -> Figure:
        frame = run.frame(trial.stream, trial.index)
        return defects_figure(frame_defects(frame), unit=picture(frame)[1])

    return [_picture(f"Defects of trial {t.number}", partial(make, t), dpi=110) for t in pair[-1:]]


def _panel(name: str, draw: Callable[[Axes], Any], inches: tuple[float, float] = (5, 3.9)) -> _Picture:
    def make() -> Figure:
        figure, (ax,) = new_figure(panel_inches=inches)
        draw(ax)
        return figure

    return _picture(name, make, _DPI)


def _picture(name: str, make: Callable[[], Figure], dpi: int) -> _Picture:
    try:
        figure = make()
        figure.set_dpi(dpi)
        (canvas := FigureCanvasAgg(figure)).draw()
    except Exception as error:  # one odd frame must not cost the whole report
        logger.warning("%s could not be drawn", name, exc_info=True)
        return _Picture(f"{name} could not be drawn: {error}")
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    return _Picture(name, _data_uri(pixels, quality=88), *pixels.size)


def _to_picture(trials: Sequence[Trial], pair: Sequence[Trial]) -> list[Trial]:
    """Choose the trials whose images are shown: all, or the notable ones and an even spread of the rest."""
    imaged = [trial for trial in trials if trial.index >= 0]
    if len(imaged) <= MOST_THUMBNAILS:
        return imaged
    notable = _spread([trial for trial in imaged if trial.hazard], MOST_THUMBNAILS // 3)
    chosen = {
        trial.number for trial in (*pair, *notable, *_spread(imaged, MOST_THUMBNAILS - len(notable) - 2))
    }
    return [trial for trial in imaged if trial.number in chosen]


def _spread(trials: list[Trial], most: int) -> list[Trial]:
    return [trials[round(place)] for place in np.linspace(0, len(trials) - 1, min(most, len(trials)))]


def _thumbnails(run: StoredRun, trials: Sequence[Trial]) -> dict[int, _Thumbnail]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.stream, run.read_backs(trial.stream, trial.index)["feedback"]].append(trial)
    thumbnails = {}
    for (stream, feedback), members in groups.items():
        channel = "z_pm" if feedback else "current_pA"
        for trial, image in zip(
            members, run.channel(channel, stream, [t.index for t in members]), strict=True
        ):
            scan = run.read_backs(stream, trial.index)
            thumbnails[trial.number] = _thumbnail(
                image, scan["scan_width"], scan["scan_height"], channel[-2:]
            )
    return thumbnails


def _thumbnail(image: np.ndarray, width_nm: float, height_nm: float, unit: str) -> _Thumbnail:
    leveled = level(image)
    low, high = color_limits(leveled)
    pixels = Image.fromarray(image_colors()(Normalize(low, high)(leveled), bytes=True))
    pixels.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
    bar_nm = scale_bar_nm(width_nm)
    span = f"{np.format_float_positional(high - low, 2, fractional=False, trim='-')} {unit}"
    return _Thumbnail(_data_uri(pixels, quality=55), width_nm / height_nm, bar_nm, bar_nm / width_nm, span)


def _data_uri(pixels: Image.Image, quality: int) -> str:
    buffer = BytesIO()
    pixels.convert("RGB").save(buffer, "webp", quality=quality, method=2)
    return f"data:image/webp;base64,{b64encode(buffer.getvalue()).decode()}"
