"""A run's own records."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from bluesky.utils import MsgGenerator
from event_model import DocumentRouter

from bluesky_autostm.model import NOTICES, SURROGATE, TRIALS, Notice, NoticeKind, Trial
from bluesky_autostm.optimization import SurrogateMap

from .budget import Budget
from .messages import Record


class Findings(NamedTuple):
    """What a plan has found, for its `Result`."""

    lines: Sequence[str]
    numbers: Mapping[str, float]


class Logbook(DocumentRouter):
    """Emits a run's trials and notices, and keeps count of them.

    It also listens to the run's documents, because the RunEngine tells no plan where an event went: a pause
    can repeat one, and a user's plan can add its own.
    """

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self.uid = ""
        self.trials: list[Trial] = []
        self.notices: Counter[NoticeKind] = Counter()
        self.events: Counter[str] = Counter()  # in each stream
        # For the `Result`, however the run ends: each returns what has been found so far.
        self.finders: list[Callable[[], Findings]] = []
        self._budget = budget
        self._streams: dict[str, str] = {}
        self._records: dict[str, Record] = {}
        self._trial_record = Record(TRIALS, hinted=("score",))
        self._notice_record = Record(NOTICES)
        self._map_record = Record(SURROGATE)

    def add_trial(self, trial: Trial) -> MsgGenerator[None]:
        yield from self._trial_record.emit(trial.to_data())
        self.trials.append(trial)

    def notice(self, kind: NoticeKind, message: str, *, at_s: float | None = None) -> MsgGenerator[None]:
        """Tell the operator something, in the terminal and in the stored run. By default it happened now."""
        self.notices[kind] += 1
        row = Notice(
            kind=kind, message=message, microscope_time_s=self._budget.spent_s if at_s is None else at_s
        )
        yield from self._notice_record.emit(row.to_data())

    def add_row(self, stream: str, row: Any) -> MsgGenerator[None]:
        """Emit anything that has `to_data`, such as a `Verdict`."""
        yield from self._records.setdefault(stream, Record(stream)).emit(row.to_data())

    def add_map(self, surface: SurrogateMap) -> MsgGenerator[None]:
        layers = np.array([surface.mean, surface.sd, surface.allowed], np.float32)
        yield from self._map_record.emit({"map": layers})

    def start(self, doc: Any) -> None:
        self.uid = self.uid or doc["uid"]

    def descriptor(self, doc: Any) -> None:
        if doc["run_start"] == self.uid:
            self._streams[doc["uid"]] = doc["name"]

    def event(self, doc: Any) -> Any:
        self.events[self._streams.get(doc["descriptor"], "")] += 1
