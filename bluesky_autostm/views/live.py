"""The live view's picture, and the process that draws it: `python -m bluesky_autostm.views.live [--window]`.

The process reads pickled `Moment`s from its parent and answers each with a PNG.
"""

import json
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from io import BytesIO
from queue import Empty, SimpleQueue
from typing import BinaryIO

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from bluesky_autostm.analysis.frames import assess_frame, picture
from bluesky_autostm.catalog.run import map_dataset
from bluesky_autostm.views import words
from bluesky_autostm.views.figures import caption
from bluesky_autostm.views.image import draw_frame
from bluesky_autostm.views.moment import Moment
from bluesky_autostm.views.quality import draw_spectrum
from bluesky_autostm.views.style import INK, say, spacious
from bluesky_autostm.views.surrogate import draw_map
from bluesky_autostm.views.trials import draw_progress


def draw_moment(figure: Figure, moment: Moment) -> None:
    """Draw the latest image and its spectrum and, for a plan that scores, the GP map and the scores."""
    figure.clear()
    scores = "autostm_format" in moment.start
    image_ax, spectrum_ax, *lower = figure.subplots(1 + scores, 2, squeeze=False).flat
    subject = " on ".join(str(word) for key in ("plan_name", "sample") if (word := moment.start.get(key)))
    state = f": {words.headline(moment.result)}" if moment.result else ""
    figure.suptitle(subject[:80] + state, x=0.01, ha="left", fontweight="bold", color=INK, parse_math=False)
    if frame := moment.frame:
        image, unit = picture(frame)
        if trial := moment.trial:
            title, peaks = f"Trial {trial.number}: {caption(trial)}", json.loads(trial.peaks_per_nm)
        else:
            quality = assess_frame(frame)
            title = f"{frame.bias_mV:.4g} mV, {frame.setpoint_pA:.4g} pA, score {quality.score:.2f}"
            peaks = quality.peaks_per_nm
        draw_frame(image_ax, frame, title)
        draw_spectrum(spectrum_ax, image, frame.size_nm, peaks, unit=unit, title="Fourier transform")
    else:
        say(image_ax, "Image", "Waiting for the first frame.")
        say(spectrum_ax, "Fourier transform", "")
    if scores:
        map_ax, progress_ax = lower
        surface = None if moment.layers is None else map_dataset(moment.layers, moment.start["map_axes"])
        draw_map(map_ax, surface, moment.trials, moment.result)
        draw_progress(progress_ax, moment.trials, moment.notices)


def _answer(canvas: FigureCanvasAgg, moment: Moment, parent: BinaryIO) -> None:
    """Send the parent a PNG of `moment`, or in words why there is none."""
    answer: bytes | str
    try:
        draw_moment(canvas.figure, moment)
        canvas.draw()
        buffer = BytesIO()
        Image.fromarray(np.asarray(canvas.buffer_rgba())).save(buffer, "png", compress_level=3)
        answer = buffer.getvalue()
    except Exception as error:
        answer = repr(error)
    pickle.dump(answer, parent)
    parent.flush()


def _moments() -> Iterator[Moment]:
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        yield pickle.load(sys.stdin.buffer)


def _show_window(figure: Figure, parent: BinaryIO) -> None:
    from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
    from matplotlib.backends.qt_compat import QtWidgets  # type: ignore[attr-defined]

    application = QtWidgets.QApplication(["autostm"])
    canvas = FigureCanvasQTAgg(figure)
    canvas.setWindowTitle("autostm")
    canvas.show()
    inbox: SimpleQueue[Moment] = SimpleQueue()

    def listen() -> None:
        for moment in _moments():
            inbox.put(moment)
        os._exit(0)  # the parent has gone

    threading.Thread(target=listen, daemon=True).start()
    while canvas.isVisible():
        application.processEvents()
        try:
            _answer(canvas, inbox.get(timeout=0.03), parent)
        except Empty:
            continue
    os._exit(0)


def main() -> None:
    parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    figure = Figure(figsize=(10, 8.2), layout=spacious())
    if "--window" in sys.argv:
        _show_window(figure, parent)
    canvas = FigureCanvasAgg(figure)
    for moment in _moments():
        _answer(canvas, moment, parent)


if __name__ == "__main__":
    main()
