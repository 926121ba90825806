"""Locate the atoms of every frame of a run, live or replayed."""

import logging
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from event_model import DocumentRouter
from tqdm.auto import tqdm

from bluesky_autostm.analysis import Atoms
from bluesky_autostm.analysis.frames import decompose_frame
from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.model import PRIMARY, Frame, atoms_stream

from ._places import Place, Places

logger = logging.getLogger(__name__)


_KEPT_WHEN_STORED = 16


class AtomsCallback(DocumentRouter):
    """Locates the atoms of each frame in a thread of its own, so the RunEngine does not wait.

    Atoms that are stored already are not replaced. A frame that cannot be decomposed, or whose atoms cannot
    be stored, is logged and listed in `failures`.

    Parameters
    ----------
    catalog
        If given, each result is added to its run, where `StoredRun.atoms` finds it, and only the latest few
        stay in `results`.
    streams
        The streams whose frames to decompose; by default, the full frames.

    Examples
    --------
    >>> RE.subscribe(AtomsCallback(catalog))  # doctest: +SKIP
    """

    def __init__(self, catalog: Catalog | None = None, *, streams: Collection[str] = (PRIMARY,)) -> None:
        super().__init__()
        if catalog is not None and not hasattr(catalog, "context"):
            raise TypeError("AtomsCallback takes an open catalog: AtomsCallback(open_catalog(location)).")
        self._catalog = catalog
        self._wanted = {streams} if isinstance(streams, str) else set(streams)
        self._places = Places()
        self._results: dict[Place, Atoms] = {}
        self._failures: dict[Place, str] = {}
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="autostm-atoms")
        self._taken = self._done = 0
        self._progress = threading.Condition()
        # The queue must drain before Python stops the executors that a catalog writes with. `atexit` and
        # non-daemon threads both come after that, so only this private hook will do.
        threading._register_atexit(self._pool.shutdown)  # type: ignore[attr-defined]

    @property
    def results(self) -> dict[Place, Atoms]:
        """Wait for the frames seen so far, and return their atoms."""
        self.wait()
        return dict(self._results)

    @property
    def failures(self) -> dict[Place, str]:
        """Wait for the frames seen so far, and return what went wrong with which."""
        self.wait()
        return dict(self._failures)

    def wait(self) -> None:
        """Return when the frames seen so far are decomposed and stored."""
        taken = self._taken
        bar = tqdm(
            total=taken, initial=self._done, desc="Atoms", unit="frame", delay=2, leave=False, disable=None
        )
        with bar, self._progress:
            while self._done < taken:
                self._progress.wait()
                bar.update(self._done - bar.n)

    def descriptor(self, doc: Any) -> None:
        if doc["name"] in self._wanted:
            self._places.follow(doc)

    def event(self, doc: Any) -> Any:
        if not (place := self._places.next(doc)):
            return
        try:
            if frame := Frame.from_data(doc["data"]):
                self._pool.submit(self._decompose, place, frame)
                self._taken += 1
        except Exception as error:
            self._fail(place, f"it is not a whole frame: {error!r}")

    def _decompose(self, place: Place, frame: Frame) -> None:
        try:
            self._results[place] = atoms = decompose_frame(frame)
        except Exception as error:
            self._fail(place, f"it could not be decomposed: {error}")
        else:
            self._store(place, atoms)
        finally:
            with self._progress:
                self._done += 1
                self._progress.notify_all()

    def _store(self, place: Place, atoms: Atoms) -> None:
        if self._catalog is None:
            return
        from bluesky_autostm.catalog.streams import add_stream

        uid, stream, index = place
        try:
            add_stream(self._catalog, uid, atoms_stream(stream, index), atoms.to_record())
        except Exception as error:
            self._fail(place, f"its atoms could not be stored: {error!r}")
        if len(self._results) > _KEPT_WHEN_STORED:
            del self._results[next(iter(self._results))]

    def _fail(self, place: Place, why: str) -> None:
        uid, stream, index = place
        self._failures[place] = why
        logger.warning("Frame %d of %s in run %s: %s", index, stream, uid[:8], why)
