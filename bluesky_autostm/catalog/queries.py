"""Ready-made `databroker.queries`: `catalog.search(by_tip("W-7")).search(by_outcome("success"))`."""

from datetime import date, datetime, time
from typing import Any, get_args

from bluesky_autostm.model import Outcome

Query = Any


def by_sample(name: str) -> Query:
    """Runs on the sample of this name."""
    return _key("start.sample") == name


def by_material(name: str) -> Query:
    """Runs on any sample of this material."""
    return _key("start.material") == name


def by_tip(name: str) -> Query:
    """Runs with the tip of this name."""
    return _key("start.tip") == name


def by_plan(name: str) -> Query:
    """Runs of one plan: "tune", "track", "condition_tip", "count" and so on."""
    return _key("start.plan_name") == name


def by_policy(name: str) -> Query:
    """Runs tuned by the policy of this name."""
    return _key("start.policy") == name


def by_objective(name: str) -> Query:
    """Runs that maximized the objective of this name, such as "score" or "features"."""
    return _key("start.plan_args.objective") == name


def by_date(since: str | date | float | None = None, until: str | date | float | None = None) -> Query:
    """Runs begun from `since` up to, but not at, `until`. Text such as "2026-03-01 18:00" is local time."""
    from databroker.queries import TimeRange

    return TimeRange(since=_timestamp(since), until=_timestamp(until), timezone="UTC")


def by_outcome(outcome: Outcome) -> Query:
    """Runs that ended this way. A killed run has no outcome."""
    if outcome not in get_args(Outcome):
        raise ValueError(f"No run has the outcome {outcome!r}. Choose from {', '.join(get_args(Outcome))}.")
    return _key("stop.result.outcome") == outcome


def by_score(at_least: float) -> Query:
    """Runs whose best score reached `at_least`."""
    return _key("stop.result.score") >= float(at_least)


def _key(path: str) -> Any:
    from databroker.queries import Key

    return Key(path)


def _timestamp(moment: str | date | float | None) -> float | None:
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip())
        except ValueError:
            raise ValueError(
                f"Cannot read {moment!r} as a date. Write it as 2026-03-01 or 2026-03-01 18:00."
            ) from None
    if isinstance(moment, datetime):
        return moment.timestamp()
    return datetime.combine(moment, time()).timestamp() if isinstance(moment, date) else moment
