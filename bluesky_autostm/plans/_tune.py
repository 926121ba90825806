"""The `tune` plan."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import earlier_trials
from bluesky_autostm.model import Result
from bluesky_autostm.optimization import Tuner
from ophyd_devices.stm import STM

from ._arguments import given, notifier_for, require_count, require_positive, require_stm, stored_ranges
from ._axes import Axes
from ._conditioning import Conditioning
from ._lifecycle import Ending, start_document, supervised
from ._optimizers import Foreign
from ._resuming import as_catalog, carried_over, runs_to_resume
from ._search import MOST_TRIALS, Optimizer, Search
from ._session import Session
from ._stubs import POOL, in_thread
from ._tip_care import TipCare


def tune(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    *,
    policy: Any = None,
    objective: Any = None,
    start: dict[str, float] | None = None,
    axes: dict | None = None,
    both_polarities: bool | None = None,
    budget_s: float | None = None,
    max_trials: int = MOST_TRIALS,
    conditioning: Any = False,
    seed: int = 0,
    optimizer: Any = None,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    warm_start: bool = False,
    resume: Any = None,
    notify: Any = None,
    decompose: bool = True,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Find the best bias and setpoint, take a full frame there, and leave the microscope there.

    If it fails, the microscope goes back to the setting that it had. Every argument is checked before
    anything moves.

    Parameters
    ----------
    stm
        The microscope. Its present scan settings are the full frame.
    bias_mV, setpoint_pA
        The ranges to search, as (lowest, highest). Only the part that the limits allow is tried.
    policy
        "auto" (the default), "ei_ucb", "pi_ucb", "beta_annealing", a policy object, or a mapping of
        "name" and a policy's constants.
    objective
        "score" (the default), "bragg_pm" (the published one), or `function(frame, quality)` that returns
        a value, or a value and its standard error.
    start
        The first trial's `bias_mV` and `setpoint_pA`. By default, the instrument's present ones.
    axes
        Further ranges to search, keyed by "speed", "gain" or any movable device.
    both_polarities
        Search the mirror image of the bias range too.
    budget_s
        The most microscope time to spend, the confirming frame included.
    max_trials
        The most trials to take, whatever the policy says.
    conditioning
        True, or a `Conditioning`, allows bias pulses if the tip is bad.
    seed
        Seeds the policy.
    optimizer
        Replaces ranges and policy: any object with blop's `suggest`, `ingest` and `get_best_points`.
    sample, material, tip
        Names by which to find the run later.
    catalog
        The catalog, or its folder or URL, that `warm_start` and `resume` read.
    warm_start
        Begin near the best settings of earlier runs on `material`.
    resume
        A run, or its uid, to carry on from. Ranges, policy, objective and names default to that run's.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    decompose
        Locate the atoms of the last frame, and store them.
    verbose
        Print a line a trial, and a summary.
    md
        Further metadata.
    """
    require_stm(stm)
    require_positive(**given(budget_s=budget_s))
    require_count(max_trials=max_trials)
    if not isinstance(start, Mapping | None):
        raise ValueError(f'start is {start!r}. Give it as {{"bias_mV": 500, "setpoint_pA": 50}}.')
    notifier, bounds = notifier_for(notify), Conditioning.from_argument(conditioning)
    resumed = yield from in_thread(runs_to_resume, resume, catalog, "tune")
    stated = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA, "policy": policy, "objective": objective}
    stated |= {"both_polarities": both_polarities, "axes": axes}
    stated |= {"sample": sample, "material": material, "tip": tip}
    chosen = carried_over(stated, resumed, {"policy": "auto", "objective": "score", "both_polarities": False})
    further = Axes(stm, chosen["axes"])
    objective_name = chosen["objective"] if isinstance(chosen["objective"], str) else "a function"
    if resumed:
        _require_same_search(resumed[-1].start["plan_args"], objective_name, further)
    session = yield from in_thread(
        lambda: Session(stm, budget_s=budget_s, axes=further, objective=chosen["objective"], resumed=resumed)
    )
    session.start |= yield from further.read()
    history = (yield from in_thread(_warm_history, catalog, chosen["material"])) if warm_start else []
    if start is not None:
        stm.limits.check(*((session.start | start)[name] for name in ("bias_mV", "setpoint_pA")))

    def make_optimizer(hints: Sequence[Mapping[str, Any]], begin: Mapping[str, float] | None) -> Optimizer:
        if optimizer is not None:
            aliases = {stm.bias.name: "bias_mV", stm.setpoint.name: "setpoint_pA"}
            return optimizer if isinstance(optimizer, Tuner) else Foreign(optimizer, stm.limits, aliases)
        if chosen["bias_mV"] is None or chosen["setpoint_pA"] is None:
            raise ValueError(
                "tune needs the ranges to search, such as bias_mV=(10, 510), setpoint_pA=(50, 2000)."
            )
        return Tuner(
            chosen["bias_mV"],
            chosen["setpoint_pA"],
            policy=chosen["policy"],
            start=begin or session.start | (start or {}),
            seed=seed,
            axes=further.bounds,
            allowed=stm.limits.allows,
            both_polarities=chosen["both_polarities"],
            history=[*history, *hints],
        )

    first = make_optimizer([], None)
    care = TipCare(session, bounds) if bounds else None
    described = _describe(first, session, budget_s)
    plan_args = {
        **stored_ranges(chosen),
        "policy": first.policy_description if isinstance(first, Tuner) else None,
        "objective": objective_name,
        "start": start,
        "axes": further.bounds,
        "both_polarities": chosen["both_polarities"],
        "budget_s": budget_s,
        "max_trials": max_trials,
        "conditioning": asdict(bounds) if bounds else False,
        "warm_start": warm_start,
    }
    document = start_document(session, "tune", plan_args, chosen, md, resumed, seed=seed, **described)
    POOL.submit(import_module, "bluesky_autostm.optimization.belief")  # torch loads during the first scan

    def body() -> MsgGenerator[Ending]:
        if isinstance(first, Tuner) and first.allowed_share < 1:
            share = f"{min(first.allowed_share, 0.99):.0%}"
            yield from session.notice(
                "info", f"The limits allow {share} of the ranges; only that is searched."
            )
        ending = yield from Search(session, make_optimizer, care, max_trials).run()
        return ending if decompose else replace(ending, frame=None)

    return (yield from supervised(session, body, document, notifier=notifier, verbose=verbose))


def _require_same_search(earlier: Mapping[str, Any], objective: str, axes: Axes) -> None:
    if (earlier["objective"], set(earlier["axes"])) != (objective, set(axes.bounds)):
        raise ValueError(
            f"That run maximized {earlier['objective']} with the further axes {list(earlier['axes'])}, so "
            "its trials say nothing of this search. Keep those, or start a new run."
        )


def _warm_history(catalog: Any, material: str | None) -> list[dict[str, Any]]:
    if not material:
        raise ValueError("warm_start looks for earlier runs on the same material. Pass material= as well.")
    return earlier_trials(as_catalog(catalog, "start from earlier runs"), material)


def _describe(optimizer: Optimizer, session: Session, budget_s: float | None) -> dict[str, Any]:
    """Return what the start document says of the search, and refuse a budget too small for it."""
    effort = optimizer.policy.first_effort if isinstance(optimizer, Tuner) else 1.0
    full = session.full_scan
    if not session.affords(session.scan_for(session.start, effort), full):
        raise ValueError(
            f"budget_s is {budget_s:g}, too little for one trial and the confirming frame of "
            f"{full.duration_s:.0f} s. Allow more seconds, or shorten the frame."
        )
    if not isinstance(optimizer, Tuner):
        return {"policy": "external", "expected_time_s": budget_s or 0.0}
    usual_s = (optimizer.policy.usual_frames + 1) * full.duration_s
    return {
        "policy": optimizer.policy_description["name"],
        "map_axes": optimizer.map_axes,
        "allowed_share": optimizer.allowed_share,
        "expected_time_s": min(usual_s, budget_s or usual_s),
    }
