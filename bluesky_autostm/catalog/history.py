"""Answers that span many runs. The tables come from metadata alone, and load no image."""

from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from typing import TYPE_CHECKING, Any

from bluesky_autostm.catalog.opening import Catalog
from bluesky_autostm.catalog.queries import by_material, by_objective, by_outcome, by_plan, by_tip
from bluesky_autostm.catalog.run import StoredRun
from bluesky_autostm.model import FORMAT_VERSION, Result, check_format, is_clean, setting_of

if TYPE_CHECKING:
    import pandas as pd

_LABELS = ("plan_name", "sample", "material", "tip", "policy")
_RUNS_TO_LEARN_FROM = 3


def runs_table(catalog: Catalog) -> "pd.DataFrame":
    """Return a row for each run of a catalog or a search, oldest first.

    Parameters
    ----------
    catalog
        From `open_catalog`, or the result of a search.

    Returns
    -------
    pandas.DataFrame
        Indexed by uid, with each run's names and result. `time` is local. `outcome` is "unfinished" for a run
        that was killed or is still running, and Bluesky's exit status for a stock plan.

    Examples
    --------
    >>> runs_table(catalog.search(by_tip("W-1")))  # doctest: +SKIP
    """
    from bluesky_autostm.catalog.tiled_internals import starts_and_stops

    return table_of_runs(starts_and_stops(catalog))


def table_of_runs(starts_and_stops: Iterable[tuple[Any, Any]]) -> "pd.DataFrame":
    """Return `runs_table` for pairs of start and stop documents. A run without a stop has an empty one."""
    import pandas as pd

    rows = []
    for start, stop in starts_and_stops:
        check_format(start)
        outcome = stop["exit_status"] if stop else "unfinished"
        labels = {key: start.get(key) for key in ("uid", *_LABELS)}
        began = datetime.fromtimestamp(start["time"])
        rows.append({"outcome": outcome, **stop.get("result", {}), "time": began, **labels})
    results = [item for item in fields(Result) if item.name != "axes"]
    columns = dict.fromkeys(["uid", "time", *_LABELS, *(item.name for item in results)])
    table = pd.DataFrame(rows, columns=list(columns | {key: None for row in rows for key in row}))
    numbers = {item.name: float for item in results if item.type is float}
    return table.astype(numbers).set_index("uid").sort_values("time")


def best_settings(catalog: Catalog, material: str, *, objective: str = "score") -> "pd.DataFrame":
    """Return the setting that each successful tuning of a material ended at, best first.

    Parameters
    ----------
    catalog
        From `open_catalog`, or the result of a search.
    material
        The name that was given to `tune`.
    objective
        Only runs that maximized the objective of this name count.

    Returns
    -------
    pandas.DataFrame
        Indexed by uid: the setting, `score`, `score_sd`, `time`, `sample` and `tip`.

    Examples
    --------
    >>> best_settings(catalog, "graphene").iloc[0]  # doctest: +SKIP
    """
    table = runs_table(_tunings(catalog, material, objective)).dropna(subset="score")
    columns = ["bias_mV", "setpoint_pA", *table.filter(regex="^axis_"), "score", "score_sd"]
    return table.sort_values("score", ascending=False)[[*columns, "time", "sample", "tip"]]


def tip_history(catalog: Catalog, tip: str) -> "pd.DataFrame":
    """Return the outcome, score, tip changes and pulses of each run with one tip, oldest first.

    Parameters
    ----------
    catalog
        From `open_catalog`, or the result of a search.
    tip
        The name that was given to the plans.

    Returns
    -------
    pandas.DataFrame
        Indexed by uid.

    Examples
    --------
    >>> tip_history(catalog, "W-1")["pulses"].sum()  # doctest: +SKIP
    """
    columns = [
        "time",
        "plan_name",
        "material",
        "sample",
        "outcome",
        "score",
        "score_sd",
        "tip_changes",
        "pulses",
    ]
    return runs_table(catalog.search(by_tip(tip)))[columns]


def earlier_trials(catalog: Catalog, material: str, *, objective: str = "score") -> list[dict[str, Any]]:
    """Return the trials of the latest successful tunings of `material`, as `Tuner(history=)` takes them.

    Only runs with this `objective` count. Each gives the trials of its final tip, scaled so that all runs
    peak where the latest does: a tip changes how good the best image is, more than where it lies.

    Parameters
    ----------
    catalog
        From `open_catalog`, or the result of a search.
    material
        The name that was given to `tune`.
    objective
        Only runs that maximized the objective of this name count.

    Returns
    -------
    list of dict
        Each trial's setting, `score`, `score_sd`, `effort` and `has_signal`.

    Examples
    --------
    >>> Tuner((10, 510), (50, 2000), history=earlier_trials(catalog, "graphene"))  # doctest: +SKIP
    """
    from databroker.queries import Key

    readable = _tunings(catalog, material, objective).search(Key("start.autostm_format") <= FORMAT_VERSION)
    rows: list[dict[str, Any]] = []
    latest_best = 0.0
    for run in readable.sort(("start.time", -1)).values().head(_RUNS_TO_LEARN_FROM):
        trials = StoredRun(run).trials
        usable = [
            trial
            for trial in trials
            if trial.tip_epoch == trials[-1].tip_epoch and trial.role != "survey" and is_clean(trial)
        ]
        if (best := max((trial.objective for trial in usable), default=0.0)) > 0:
            latest_best = latest_best or best
            scale = latest_best / best
            rows += [
                setting_of(trial)
                | {"score": scale * trial.objective, "score_sd": scale * trial.objective_sd}
                | {"effort": trial.effort, "has_signal": trial.has_signal}
                for trial in usable
            ]
    return rows


def _tunings(catalog: Catalog, material: str, objective: str) -> Catalog:
    for query in (by_material(material), by_plan("tune"), by_objective(objective), by_outcome("success")):
        catalog = catalog.search(query)
    return catalog


def last_scan_id(catalog: Catalog) -> int:
    """Return the highest `scan_id` in a catalog, or 0. A new RunEngine would count from 1 again.

    Parameters
    ----------
    catalog
        From `open_catalog`.

    Returns
    -------
    int

    Examples
    --------
    >>> RE.md["scan_id"] = last_scan_id(catalog)  # doctest: +SKIP
    """
    from tiled.queries import Key

    highest = 0  # Tiled would sort the numbers as text
    while later := catalog.search(Key("start.scan_id") > highest).values().tail(1):
        if not isinstance(scan_id := later[0].start["scan_id"], int):
            break
        highest = scan_id
    return highest
