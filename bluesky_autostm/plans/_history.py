"""What earlier trials, of this run or a stored one, mean for the next."""

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from bluesky_autostm.analysis import Lattice
from bluesky_autostm.catalog import StoredRun, open_catalog
from bluesky_autostm.catalog.format import Trial

# A tip also changes by chance. The setting is to blame only if a clearly gentler one was harmless.
_GENTLER = 1.5

NAMES = ("sample", "material", "tip")


def setting_of(trial: Trial) -> dict[str, float]:
    return {"bias_mV": trial.bias_mV, "setpoint_pA": trial.setpoint_pA, **trial.axes}


def outcome_of(trial: Trial) -> dict[str, Any]:
    """Return a trial as a `Tuner` takes it, but for its hazard."""
    return setting_of(trial) | {
        "score": None if trial.hazard else trial.objective,
        "score_sd": trial.objective_sd,
        "effort": trial.effort,
        "has_lattice": trial.has_lattice,
    }


def resistance_MOhm(trial: Trial) -> float:
    return 1e3 * abs(trial.bias_mV) / trial.setpoint_pA


def is_clean(trial: Trial) -> bool:
    return trial.score >= 0 and not trial.hazard  # a lost frame's score is NaN


def harmed_tip(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Say whether a trial's hazard is the fault of its setting, which then stays forbidden."""
    if trial.hazard in ("", "z_dive", "crash"):
        return bool(trial.hazard)
    return trial.role in ("trial", "confirm") and any(
        is_clean(other)
        and other.tip_epoch == trial.tip_epoch
        and resistance_MOhm(other) > _GENTLER * resistance_MOhm(trial)
        for other in trials
    )


def clearest_lattice(trials: Sequence[Trial]) -> Lattice | None:
    seen = [trial for trial in trials if trial.has_lattice]
    return Lattice(json.loads(max(seen, key=lambda trial: trial.score).peaks_per_nm)) if seen else None


def as_catalog(catalog: Any, purpose: str) -> Any:
    if catalog is None:
        raise ValueError(f"To {purpose}, the plan has to read stored runs. Pass catalog= as well.")
    return open_catalog(catalog) if isinstance(catalog, str | PathLike) else catalog


def runs_to_resume(resume: Any, catalog: Any, plan_name: str) -> list[StoredRun]:
    """Return the run named by `resume` and those that it resumed in turn, the oldest first."""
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
