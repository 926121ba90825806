"""Score every STM frame of a run, live or replayed."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from event_model import DocumentRouter

from bluesky_autostm.analysis import Lattice, Quality
from bluesky_autostm.analysis.frames import Assessor
from bluesky_autostm.model import Frame

from ._places import Places

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ScoredFrame:
    """The quality of frame `index`, from 0, of a run's `stream`."""

    run_uid: str
    stream: str
    index: int
    quality: Quality


class QualityCallback(DocumentRouter):
    """Scores frames in a thread of its own, so the RunEngine does not wait.

    The clearest lattice of a run so far tells `assess` where to measure later frames, which may be too
    weak or too short to show it by themselves.

    Parameters
    ----------
    on_score
        Called with each `ScoredFrame`, in the scoring thread.
    lattice
        The lattice to expect from the start of each run.
    keep
        How many of the latest results to keep.

    Examples
    --------
    >>> RE.subscribe(QualityCallback(lambda scored: print(scored.quality.diagnosis)))  # doctest: +SKIP
    """

    def __init__(
        self,
        on_score: Callable[[ScoredFrame], object] | None = None,
        *,
        lattice: Lattice | None = None,
        keep: int = 10_000,
    ) -> None:
        super().__init__()
        self._on_score = on_score
        self._first_lattice = lattice
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="autostm-quality")
        self._jobs: deque[Future[ScoredFrame]] = deque(maxlen=keep)
        self._places = Places()
        self._assessor = Assessor(lattice)

    @property
    def results(self) -> list[ScoredFrame]:
        """Wait for the frames seen so far, and return those that could be scored."""
        return [job.result() for job in tuple(self._jobs) if job.exception() is None]

    def start(self, doc: Any) -> None:
        self._places, self._assessor = Places(), Assessor(self._first_lattice)

    def descriptor(self, doc: Any) -> None:
        self._places.follow(doc)

    def event(self, doc: Any) -> Any:
        if (place := self._places.next(doc)) and (frame := Frame.from_data(doc["data"])):
            self._jobs.append(self._pool.submit(self._score, frame, self._assessor, *place))

    def _score(self, frame: Frame, assessor: Assessor, run_uid: str, stream: str, index: int) -> ScoredFrame:
        try:
            quality = assessor.assess(frame)
        except Exception:
            logger.exception("Frame %d of %s could not be scored", index, stream)
            raise
        scored = ScoredFrame(run_uid=run_uid, stream=stream, index=index, quality=quality)
        if self._on_score:
            try:
                self._on_score(scored)
            except Exception:
                logger.exception("on_score failed")
        return scored
