"""Ready-made `databroker.queries`: `catalog.search(by_tip("W-7")).search(by_outcome("success"))`."""

from datetime import date, datetime, time
from typing import Any, get_args

from bluesky_autostm.model import Outcome

Query = Any


def by_sample(name: str) -> Query:
    """Select the runs on one sample.

    Parameters
    ----------
    name
        Exactly as it was given to the plan's `sample`.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_sample("HOPG-3"))  # doctest: +SKIP
    """
    return _key("start.sample") == name


def by_material(name: str) -> Query:
    """Select the runs on any sample of one material.

    Parameters
    ----------
    name
        Exactly as it was given to the plan's `material`.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_material("graphene"))  # doctest: +SKIP
    """
    return _key("start.material") == name


def by_tip(name: str) -> Query:
    """Select the runs with one tip.

    Parameters
    ----------
    name
        Exactly as it was given to the plan's `tip`.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_tip("W-1"))  # doctest: +SKIP
    """
    return _key("start.tip") == name


def by_plan(name: str) -> Query:
    """Select the runs of one plan.

    Parameters
    ----------
    name
        "tune", "track", "condition_tip", "count" and so on.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_plan("tune"))  # doctest: +SKIP
    """
    return _key("start.plan_name") == name


def by_night(night: Any) -> Query:
    """Select the steps of one night of `explore`, however often it was resumed.

    Parameters
    ----------
    night
        Any run of that night, or the uid of the run with which it began.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_night(result.uid)).search(by_plan("measure_spectra"))  # doctest: +SKIP
    """
    start = {"uid": night} if isinstance(night, str) else night.start
    return _key("start.night") == start.get("night", start["uid"])


def by_policy(name: str) -> Query:
    """Select the runs that one policy tuned.

    Parameters
    ----------
    name
        Such as "auto" or "ei_ucb".

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_policy("auto"))  # doctest: +SKIP
    """
    return _key("start.policy") == name


def by_objective(name: str) -> Query:
    """Select the runs that maximized one objective.

    Parameters
    ----------
    name
        Such as "score" or "features".

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_objective("features"))  # doctest: +SKIP
    """
    return _key("start.plan_args.objective") == name


def by_date(since: str | date | float | None = None, until: str | date | float | None = None) -> Query:
    """Select the runs that began within a period.

    Parameters
    ----------
    since, until
        A date, a Unix time, or text such as "2026-03-01 18:00", which is local time. `until` itself is
        excluded. None leaves that end open.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_date(since="2026-03-01"))  # doctest: +SKIP
    """
    from databroker.queries import TimeRange

    return TimeRange(since=_timestamp(since), until=_timestamp(until), timezone="UTC")


def by_outcome(outcome: Outcome) -> Query:
    """Select the runs that ended in one way.

    Parameters
    ----------
    outcome
        Such as "success" or "crash". A killed run has none.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_outcome("success"))  # doctest: +SKIP
    """
    if outcome not in get_args(Outcome):
        raise ValueError(f"No run has the outcome {outcome!r}. Choose from {', '.join(get_args(Outcome))}.")
    return _key("stop.result.outcome") == outcome


def by_score(at_least: float) -> Query:
    """Select the runs that reached a score.

    Parameters
    ----------
    at_least
        The least score of the run's result, in the units of its objective.

    Returns
    -------
    Query
        For `catalog.search`.

    Examples
    --------
    >>> catalog.search(by_score(3))  # doctest: +SKIP
    """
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
