"""A night of `explore`, and the places of `find_area`, read back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bluesky_autostm.model import Notice, Result
from bluesky_autostm.model.night import KINDS, PLACES, STEPS, KindSummary, Place, Step, time_by_activity

from .opening import BlueskyRun, Catalog
from .queries import by_night
from .run import StoredRun, once_each


@dataclass(frozen=True, kw_only=True)
class StoredNight:
    """What `read_night` returns.

    Attributes
    ----------
    steps
        Each run of the night, in order, with its `uid` and the state of the tip.
    places
        Each overview, square, pulse and crash, in order.
    kinds
        Each kind of defect, with its image, density and spectrum; the established ones first.
    notices
        The pulses, the tip changes and the faults.
    result
        None if the night was killed, or is still running.
    """

    steps: list[Step]
    places: list[Place]
    kinds: list[KindSummary]
    notices: list[Notice]
    result: Result | None

    @property
    def time_s(self) -> dict[str, float]:
        """Where the microscope time went. "images" and "spectra" are the data that were kept."""
        return time_by_activity(self.steps)

    @property
    def doubts(self) -> list[str]:
        """What the night could not judge or confirm."""
        if self.result is None:
            return ["the night did not finish, so its last step is missing here"]
        return [doubt for doubt in self.result.doubt.split("; ") if doubt]


def read_night(run: BlueskyRun | StoredRun) -> StoredNight:
    """Read what a night has found, finished or not. A resumed night includes all that came before it.

    Parameters
    ----------
    run
        The night's own run, such as `catalog[result.uid]`. Its steps' runs are not opened.

    Returns
    -------
    StoredNight

    Examples
    --------
    >>> night = read_night(catalog.search(by_plan("explore"))[-1])  # doctest: +SKIP
    >>> [(kind.density_per_nm2, kind.peak_mV) for kind in night.kinds]  # doctest: +SKIP
    """
    stored = StoredRun(run)
    if "parent_uid" in stored.start:
        raise ValueError(
            f"Run {stored.uid[:8]} is one step of a night. Give the night's own run, "
            f"catalog[{stored.start['parent_uid']!r}]."
        )
    latest = {row["kind"]: index for index, row in enumerate(stored.rows(KINDS))}
    kinds = [KindSummary.from_data(stored.event(KINDS, index)) for index in latest.values()]
    return StoredNight(
        steps=[Step.from_data(row) for row in once_each(stored.rows(STEPS))],
        places=read_places(stored),
        kinds=sorted(kinds, key=lambda kind: (not kind.is_established, kind.kind)),
        notices=stored.notices,
        result=stored.result,
    )


def night_uid(start: Mapping[str, Any]) -> str | None:
    """Return the uid with which a run's night began, if it is a night's own run or one of its steps."""
    if start.get("plan_name") == "explore":
        return start.get("night", start["uid"])
    return start.get("night") if "parent_uid" in start else None


def runs_of_night(catalog: Catalog, uid: str) -> list[BlueskyRun]:
    """Return the run with which a night began, its steps, and the runs that resumed it."""
    return [*([catalog[uid]] if uid in catalog else []), *catalog.search(by_night(uid)).values()]


def read_places(run: StoredRun) -> list[Place]:
    """Return the places that a run of `find_area` or `explore` recorded, in order."""
    return [Place.from_data(row) for row in once_each(run.rows(PLACES))]
