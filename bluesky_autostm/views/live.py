"""The process that draws the live view: `python -m bluesky_autostm.views.live [--window]`.

The process reads pickled `Moment`s from its parent and answers each with a PNG.
"""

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

from bluesky_autostm.views.live_panels import draw_moment
from bluesky_autostm.views.moment import Moment
from bluesky_autostm.views.style import spacious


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
