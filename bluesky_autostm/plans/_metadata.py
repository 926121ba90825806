"""What the plans put into a run's start document."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from bluesky_autostm.model import FORMAT_VERSION
from bluesky_autostm.objectives import Objective, make_objective
from bluesky_autostm.stubs import Conditioning, Run, SearchOptions, TipHistory

NAMES = ("sample", "material", "tip")


def start_document(run: Run, md: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `md` with what every run records of its microscope."""
    own = {
        "autostm_format": FORMAT_VERSION,
        "autostm_version": version("bluesky-autostm"),
        "objective": run.objective.describe(),
        "limits": asdict(run.stm.limits),
        "full_scan": asdict(run.area.full),
        "detectors": [device.name for device in (run.stm, *run.detectors)],
    }
    return _merged(md, own)


def search_metadata(
    plan_name: str,
    run: Run,
    options: SearchOptions,
    search: Mapping[str, Any],
    conditioning: Conditioning | None,
    names: Mapping[str, Any],
    md: Mapping[str, Any] | None,
    **plan_args: Any,
) -> dict[str, Any]:
    """Return the metadata of a plan that searches, with the sample, material and tip among `names`.

    `search` is what the optimizer's `describe` returns.
    """
    plan_args |= {
        "bias_mV": _floats(options.bias_mV),
        "setpoint_pA": _floats(options.setpoint_pA),
        "policy": search.get("policy_description"),
        "objective": run.objective.name,
        "spacing_nm": run.objective.spacing_nm,
        "conditioning": asdict(conditioning) if conditioning else False,
    }
    own: dict[str, Any] = {"seed": options.seed}
    own |= {key: search[key] for key in ("policy", "map_axes", "allowed_share") if key in search}
    return _merged(plan_metadata(plan_name, plan_args, names, md), own)


def plan_metadata(
    plan_name: str, plan_args: Mapping[str, Any], names: Mapping[str, Any], md: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Return the metadata of any plan, with the sample, material and tip among `names`."""
    own = {"plan_name": plan_name, "plan_args": dict(plan_args)}
    return _merged(md, own) | {key: names[key] for key in NAMES if names[key] is not None}


def imaging_objective(history: TipHistory | None, material: str | None) -> Objective:
    """Return what scores the images of a plan that does not tune: if it can, what earlier plans used."""
    name = history.objective if isinstance(history, TipHistory) else ""
    return make_objective(name if name in ("features", "bragg_pm") else "score", material=material)


def _merged(md: Mapping[str, Any] | None, own: dict[str, Any]) -> dict[str, Any]:
    if taken := sorted(own.keys() & (md or {})):
        raise ValueError(f"md has {taken}, which the plan itself records and reads back. Use other names.")
    return {**(md or {}), **own}


def _floats(ends: Sequence[float] | None) -> list[float] | None:
    return None if ends is None else [float(end) for end in ends]
