"""A stored run, read as the objects that the plan wrote."""

from functools import cached_property
from typing import Any

from bluesky_autostm.catalog.format import NOTICES, RESULT, TRIALS, Frame, Notice, Result, Trial


class StoredRun:
    """A run as it stood when first read."""

    def __init__(self, run: Any) -> None:
        self.run = run.run if isinstance(run, StoredRun) else run
        self.start = dict(self.run.metadata["start"])

    @cached_property
    def trials(self) -> list[Trial]:
        return [Trial.from_data(row) for row in self._rows(TRIALS)]

    @cached_property
    def notices(self) -> list[Notice]:
        return [Notice.from_data(row) for row in self._rows(NOTICES)]

    @cached_property
    def result(self) -> Result | None:
        return next((Result.from_data(row) for row in self._rows(RESULT)), None)

    def frame(self, stream: str, index: int) -> Frame | None:
        parts = self.run[stream].base
        arrays = {key: part[index] for key, part in parts.items() if key != "internal"}
        return Frame.from_data(self._rows(stream)[index] | arrays)

    def _rows(self, stream: str) -> list[dict[str, Any]]:
        try:
            return self.run[stream].base["internal"].read().filter(regex="^(?!ts_)").to_dict("records")
        except KeyError:
            return []


def earlier_trials(catalog: Any, material: str) -> list[dict[str, Any]]:
    """Return the trials of the latest runs on `material`, as `Tuner(history=)` takes them."""
    from databroker.queries import Key

    runs = catalog.search(Key("start.material") == material).values().tail(5)
    return [trial.to_data() for run in runs for trial in StoredRun(run).trials]
