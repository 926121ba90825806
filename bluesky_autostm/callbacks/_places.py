"""Where in a run an event lies."""

from collections import Counter
from typing import Any

Place = tuple[str, str, int]  # a run's uid, a stream, and an index from 0


class Places:
    """Counts events as the catalog stores them: `seq_num` comes twice if a pause repeats an event."""

    def __init__(self) -> None:
        self._streams: dict[str, tuple[str, str]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def follow(self, descriptor: Any) -> None:
        self._streams[descriptor["uid"]] = descriptor["run_start"], descriptor["name"]

    def next(self, event: Any) -> Place | None:
        """Return the event's place, or None if its stream is not followed."""
        if stream := self._streams.get(event["descriptor"]):
            self._counts[stream] += 1
            return *stream, self._counts[stream] - 1
        return None
