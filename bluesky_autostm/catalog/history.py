"""Answers that span many runs. The tables come from metadata alone, and load no image."""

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
    """Return a row for each run of a catalog or a search, oldest first, indexed by uid.

    `time` is local. `outcome` is "unfinished" for a run that was killed or still goes on, and Bluesky's exit
    status for a stock plan.
    """
    import pandas as pd

    from bluesky_autostm.catalog.tiled_internals import starts_and_stops

    rows = []
    for start, stop in starts_and_stops(catalog):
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
    """Return the setting that each successful tuning of `material` for `objective` ended at, best first."""
    table = runs_table(_tunings(catalog, material, objective)).dropna(subset="score")
    columns = ["bias_mV", "setpoint_pA", *table.filter(regex="^axis_"), "score", "score_sd"]
    return table.sort_values("score", ascending=False)[[*columns, "time", "sample", "tip"]]


def tip_history(catalog: Catalog, tip: str) -> "pd.DataFrame":
    """Return what each run with `tip` achieved and what befell the tip, oldest first."""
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
