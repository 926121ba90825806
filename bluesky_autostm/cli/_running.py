"""Run a plan from the shell."""

import asyncio
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from bluesky import RunEngine, RunEngineInterrupted
from bluesky.utils import ProgressBarManager, TerminalProgressBar
from tqdm import tqdm

from bluesky_autostm.catalog import catalog_writer, last_scan_id

_LONG_WAIT_S = 2.0  # shorter moves and scans get no bar of their own
_READS = ("prepare", "read", "locate", "wait", "wait_for")  # messages that change nothing
_CURSOR_UP = "\x1b[A"


def run_plan(plan: Any, catalog: Any) -> int:
    """Run `plan` into `catalog`, and return the exit status. One Ctrl-C stops it safely."""
    engine = _engine()
    engine.md["scan_id"] = last_scan_id(catalog)
    engine.subscribe(catalog_writer(catalog))
    if sys.stdout.isatty():
        engine.waiting_hook = ProgressBarManager(partial(_StepBar, delay_draw=_LONG_WAIT_S))

    def pause() -> None:
        with suppress(OSError):  # Ctrl-C also ends a `| tee`
            print("\nStopping. Wait while the microscope is made safe.", flush=True)
        with suppress(Exception):  # the plan is already on its way out
            engine.request_pause()

    def on_interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second one must not cut the clean-up short
        threading.Thread(target=pause).start()

    previous = signal.signal(signal.SIGINT, on_interrupt)
    try:
        return 0 if engine(plan).plan_result.outcome == "success" else 2
    except RunEngineInterrupted:
        engine.stop()
        return 130
    finally:
        signal.signal(signal.SIGINT, previous)


def rehearse(plan: Any) -> dict[str, Any]:
    """Return the start document of a plan that has made its checks. Only its reads are carried out."""

    def reads_only() -> Any:
        with closing(plan):
            reply = None
            while (message := plan.send(reply)).command != "open_run":
                reply = (yield message) if message.command in _READS else None
            return message.kwargs

    return _engine()(reads_only()).plan_result


def _engine() -> Any:
    engine = RunEngine(call_returns_result=True, context_managers=[])
    engine.log.logger.disabled = True  # it would print a traceback before the error's one line
    engine.loop.set_exception_handler(_unless_a_late_status)
    return engine


def _unless_a_late_status(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log the loop's errors, but not Bluesky's when a scan ends after a pause has cancelled its wait."""
    if not isinstance(context.get("exception"), asyncio.InvalidStateError):
        loop.default_exception_handler(context)


class _StepBar(TerminalProgressBar):
    """The progress of one scan or ramp, a line below the run's bar, which it would otherwise hide."""

    def draw(self) -> None:
        with self._one_line_down():
            super().draw()

    def clear(self) -> None:
        with self._one_line_down():
            super().clear()

    @contextmanager
    def _one_line_down(self) -> Iterator[None]:
        with self.lock, tqdm.get_lock():
            self.fp.write("\n")
            yield
            self.fp.write(_CURSOR_UP)
            self.fp.flush()
