"""Finding the stored runs that a plan carries on from."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from bluesky_autostm.catalog import StoredRun, open_catalog
from bluesky_autostm.stubs import TipHistory
from ophyd_devices.stm import ScanSettings

from ._metadata import NAMES


def as_catalog(catalog: Any, purpose: str) -> Any:
    if catalog is None:
        raise ValueError(f"To {purpose}, the plan has to read stored runs. Pass catalog= as well.")
    return open_catalog(catalog, create=False) if isinstance(catalog, str | PathLike) else catalog


def runs_to_resume(resume: Any, catalog: Any, plan_name: str) -> list[StoredRun]:
    """Return the run named by `resume` and those that it resumed in turn, the oldest first."""
    if isinstance(resume, bool):
        raise ValueError("resume names the run to carry on from. Give its uid, or the run itself.")
    runs: list[StoredRun] = []
    while resume is not None:
        if isinstance(resume, str | int):
            try:
                resume = as_catalog(catalog, f"resume from run {resume}")[resume]
            except (KeyError, IndexError):
                raise ValueError(
                    f"The catalog has no run {resume!r}. Check the uid and the catalog."
                ) from None
        run = StoredRun(resume)
        if run.start.get("plan_name") != plan_name or "autostm_format" not in run.start:
            raise ValueError(
                f"Run {run.start['uid']} was made by {run.start.get('plan_name')}, so {plan_name} cannot "
                f"resume it. Choose a run of {plan_name}."
            )
        runs.insert(0, run)
        resume = run.start.get("resumed_from") or None
    return runs


def carried_over(
    given: Mapping[str, Any], resumed: Sequence[StoredRun], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Fill each argument that is None from the resumed run, or else from `defaults`."""
    start = resumed[-1].start if resumed else {}
    sources = (given, start.get("plan_args", {}), {name: start.get(name) for name in NAMES}, defaults)
    return {name: next((s[name] for s in sources if s.get(name) is not None), None) for name in given}


def history_of(resumed: Sequence[StoredRun], given: TipHistory | None) -> TipHistory:
    """Return the tip's history: the one given, filled from the resumed runs if it is still empty."""
    history = given or TipHistory()
    if resumed and not history.trials:
        history.trials = [trial for run in resumed for trial in run.trials]
        history.objective = resumed[-1].start["plan_args"].get("objective", "score")
        if resumed[-1].start["plan_name"] == "tune":  # `track` goes back to its own area
            history.frame = ScanSettings(**resumed[-1].start["full_scan"])
        history.epoch = max((trial.tip_epoch for trial in history.trials), default=0)
    return history
