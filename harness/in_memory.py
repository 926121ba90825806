"""A run that `StoredRun` reads from memory. Each stream of a real catalog costs half a second to store."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from bluesky_autostm.model import ROWS


class MemoryRun:
    """Subscribe it to one run's documents."""

    def __init__(self):
        self.metadata, self._descriptors, self._events = {}, {}, []

    def __call__(self, name, doc):
        if name == "descriptor":
            self._descriptors[doc["uid"]] = doc
        elif name == "event":
            self._events.append(doc)
        else:
            self.metadata[name] = doc

    @property
    def base(self):
        streams = {self._descriptors[event["descriptor"]]["name"] for event in self._events}
        return {
            each["name"]: self._stream(each) for each in self._descriptors.values() if each["name"] in streams
        }

    def _stream(self, descriptor):
        events = [
            event
            for event in self._events
            if self._descriptors[event["descriptor"]]["name"] == descriptor["name"]
        ]
        rows = [{"seq_num": event["seq_num"], "time": event["time"], **event["data"]} for event in events]
        arrays = {
            key: np.array([row.pop(key) for row in rows])
            for key, v in events[0]["data"].items()
            if np.ndim(v)
        }
        table = SimpleNamespace(read=lambda: pd.DataFrame(rows))
        return SimpleNamespace(metadata=descriptor, base=arrays | {ROWS: table})
