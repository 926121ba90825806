"""Watch a run as it goes."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from event_model import DocumentRouter

from bluesky_autostm.views.moment import Moment

from ._watching import Watcher

logger = logging.getLogger(__name__)

_QT_BINDINGS = ("PySide6", "PyQt6", "PyQt5", "PySide2")


class LiveView(DocumentRouter):
    """Shows a run as it goes: the latest image, and its scores, spectra, maps or places.

    In Jupyter the picture appears under the running cell; on a desktop, in a Qt window; with no display,
    nowhere. Another process draws it and skips ahead when it falls behind, so neither a slow plot nor a crash
    in Qt can affect the run.

    Parameters
    ----------
    path
        A PNG file in which to keep the picture as well.

    Examples
    --------
    >>> RE.subscribe(LiveView("live.png"))  # doctest: +SKIP
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        super().__init__()
        self._path = Path(path).expanduser().absolute() if path else None
        self._in_notebook = _in_notebook()
        self._has_window = not self._in_notebook and _can_open_window()
        self._open: dict[str, Watcher] = {}  # by the run's uid
        self._streams: dict[str, tuple[Watcher, str]] = {}  # by the descriptor's uid
        self._run = Watcher({})
        self._step: Watcher | None = None
        self._moment = self._run.moment
        self._output: Any = None
        self._painter: subprocess.Popen[bytes] | None = None
        self._changed = threading.Condition()
        self._shown = self._moment
        self._complaint = ""
        self.png: bytes | None = None  # the latest picture

    def __call__(self, name: str, doc: Any, validate: bool = False) -> Any:
        if self._in_notebook or self._has_window or self._path:
            try:
                super().__call__(name, doc, validate)
            except Exception as error:
                self._complain(repr(error))
        return name, doc

    def wait(self, timeout_s: float = 60.0) -> bool:
        """Wait until the picture has caught up with the run, and say whether it has."""
        with self._changed:
            self._changed.wait_for(lambda: self._shown is self._moment or not self._painter, timeout_s)
            return self._shown is self._moment

    def close(self) -> None:
        """Close the window and end the drawing process. The next run opens a new one."""
        with self._changed:
            painter, self._painter = self._painter, None
            self._changed.notify_all()
        if painter:
            painter.kill()
            painter.wait()

    def start(self, doc: Any) -> None:
        self._open[doc["uid"]] = watcher = Watcher(doc)
        if doc.get("parent_uid") in self._open:  # a step of a night goes on in the night's picture
            self._step = watcher
            return
        self._run, self._step, self._complaint = watcher, None, ""
        if self._in_notebook:
            from IPython.display import display

            self._output = display({"text/plain": "Starting the live view..."}, raw=True, display_id=True)
        if self._painter is None or self._painter.poll() is not None:
            self._start_painter()
        self._show(watcher.moment)

    def descriptor(self, doc: Any) -> None:
        if watcher := self._open.get(doc["run_start"]):
            self._streams[doc["uid"]] = watcher, doc["name"]

    def event(self, doc: Any) -> Any:
        watcher, stream = self._streams.get(doc["descriptor"], (None, ""))
        if watcher and watcher.see(stream, doc["data"]):
            self._show(replace(self._run.moment, step=self._step.moment if self._step else None))

    def stop(self, doc: Any) -> None:
        ended = self._open.pop(doc["run_start"], None)
        self._streams = {uid: source for uid, source in self._streams.items() if source[0] is not ended}

    def _show(self, moment: Moment) -> None:
        with self._changed:
            self._moment = moment
            self._changed.notify_all()

    def _start_painter(self) -> None:
        self._painter = painter = subprocess.Popen(
            [sys.executable, "-m", "bluesky_autostm.views.live", *["--window"] * self._has_window],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"MPLBACKEND": "agg", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the RunEngine
        )
        threading.Thread(target=self._feed, args=(painter,), name="autostm-live", daemon=True).start()

    def _feed(self, painter: "subprocess.Popen[bytes]") -> None:
        """Hand `painter` the newest moment each time that it has finished the last."""
        assert painter.stdin and painter.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError), painter:
            while True:
                with self._changed:
                    self._changed.wait_for(
                        lambda: self._shown is not self._moment or self._painter is not painter
                    )
                    if self._painter is not painter:
                        break
                    moment = self._moment
                pickle.dump(moment, painter.stdin)
                painter.stdin.flush()
                self._publish(pickle.load(painter.stdout))
                with self._changed:
                    self._shown = moment
                    self._changed.notify_all()
        with self._changed:
            if self._painter is painter:
                if painter.returncode:  # 0 if the user closed the window
                    hint = "; check that Qt can open a window here" * self._has_window
                    self._complain(f"its process ended with status {painter.returncode}{hint}")
                self._painter = None
                self._changed.notify_all()

    def _publish(self, answer: bytes | str) -> None:
        if isinstance(answer, str):
            return self._complain(answer)
        self.png = answer
        try:
            if self._output:
                from IPython.display import Image

                self._output.update(Image(answer))
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                draft = self._path.with_name(f".{self._path.name}.new")
                draft.write_bytes(answer)
                draft.replace(self._path)  # a viewer never meets half a file
        except Exception as error:
            self._complain(repr(error))
        return None

    def _complain(self, why: str) -> None:
        if why != self._complaint:
            logger.warning("The live view failed, and the run goes on: %s", why)
        self._complaint = why


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _can_open_window() -> bool:
    if sys.platform == "linux" and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        return False
    if not (has_qt := any(map(find_spec, _QT_BINDINGS))):
        logger.warning('The live view needs Qt. Install it with: pip install "bluesky-autostm[qt]"')
    return has_qt
