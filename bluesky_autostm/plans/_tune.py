"""The `tune` plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.catalog import earlier_trials
from bluesky_autostm.model import Result
from bluesky_autostm.objectives import make_objective
from bluesky_autostm.stubs import (
    Budget,
    Conditioning,
    Drift,
    Ending,
    Run,
    SearchOptions,
    TipHistory,
    allow_conditioning,
    prepare_run,
    search,
)
from bluesky_autostm.stubs.arguments import require_positive
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.stubs.search_options import MOST_TRIALS
from ophyd_devices.stm import STM

from ._metadata import search_metadata
from ._resuming import as_catalog, carried_over, history_of, runs_to_resume
from ._wrapper import stm_run_wrapper

_DEFAULTS = {"policy": "auto", "objective": "score", "both_polarities": False}


def tune(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    *,
    policy: Any = None,
    objective: Any = None,
    spacing_nm: float | None = None,
    start: dict[str, float] | None = None,
    axes: dict | None = None,
    both_polarities: bool | None = None,
    budget_s: float | None = None,
    max_trials: int = MOST_TRIALS,
    good_enough: float | None = None,
    min_resistance_MOhm: float | None = None,
    conditioning: Any = False,
    seed: int = 0,
    optimizer: Any = None,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    warm_start: bool = False,
    resume: Any = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    drift: Drift | None = None,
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
        "score" (the default), "bragg_pm" (the published one), "features" where there is no lattice, an
        `Objective`, or `function(frame, quality)` that returns a value, or a value and its standard error.
    spacing_nm
        A lattice constant that you vouch for. No other lattice is accepted.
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
    good_enough
        Stop as soon as a setting reaches this value of the objective.
    min_resistance_MOhm
        Try no lower resistance, though the limits allow it.
    conditioning
        True, or a `Conditioning`, allows bias pulses if there is evidence that the tip is bad.
    seed
        Seeds the policy.
    optimizer
        Replaces ranges and policy: any object with blop's `suggest`, `ingest` and `get_best_points`.
    sample, material, tip
        Names by which to find the run later. A material in `LATTICE_CONSTANTS_NM` also names the lattice.
    catalog
        The catalog, or its folder or URL, that `warm_start` and `resume` read.
    warm_start
        Begin near the best settings of earlier runs on `material`.
    resume
        A run, or its uid, to carry on from. Ranges, policy, objective and names default to that run's.
    detectors
        Further devices to trigger and read with every frame.
    budget, tip_history, drift
        What the plans before this one have left and learned.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    decompose
        Locate the atoms of the last frame, and store them.
    verbose
        Print a line a trial, and a summary.
    md
        Further metadata.

    Returns
    -------
    Result
        Its `outcome`, `doubt`, best setting and `uid`.

    Examples
    --------
    >>> RE(tune(stm, bias_mV=(10, 510), setpoint_pA=(50, 2000), material="graphene"))  # doctest: +SKIP
    """
    require_positive(budget_s=budget_s)
    bounds = Conditioning.from_argument(conditioning)
    resumed = yield from compute(runs_to_resume, resume, catalog, "tune")
    stated = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA, "policy": policy, "objective": objective}
    stated |= {"spacing_nm": spacing_nm, "both_polarities": both_polarities, "axes": axes}
    stated["min_resistance_MOhm"] = min_resistance_MOhm
    chosen = carried_over(stated | {"sample": sample, "material": material, "tip": tip}, resumed, _DEFAULTS)
    objective = make_objective(
        chosen["objective"], material=chosen["material"], spacing_nm=chosen["spacing_nm"]
    )
    options = SearchOptions(
        **{name: chosen[name] for name in ("bias_mV", "setpoint_pA", "policy", "both_polarities")},
        start=start,
        seed=seed,
        max_trials=max_trials,
        good_enough=good_enough,
        hints=(yield from compute(_hints, catalog, chosen["material"], objective.name)) if warm_start else (),
        optimizer=optimizer,
        min_resistance_MOhm=chosen["min_resistance_MOhm"],
    )
    run = yield from prepare_run(
        stm,
        objective,
        budget=Budget(budget_s, within=budget),
        tip_history=history_of(resumed, tip_history),
        drift=drift,
        axes=chosen["axes"],
        detectors=detectors,
        notify=notify,
    )
    if resumed:
        _require_same_search(resumed[-1].start["plan_args"], run)
    if start is not None:
        stm.limits.check(*({**run.start, **start}[name] for name in ("bias_mV", "setpoint_pA")))
    run.objective.check_frame(run.area.size)
    plan_args: dict[str, Any] = {
        "start": start,
        "axes": run.axes.bounds,
        "both_polarities": options.both_polarities,
    }
    plan_args |= {"budget_s": budget_s, "max_trials": max_trials, "good_enough": good_enough}
    plan_args["min_resistance_MOhm"] = options.min_resistance_MOhm
    described = options.make_optimizer(run).describe()  # which checks the ranges against the limits
    metadata = search_metadata(
        "tune", run, options, described, bounds, chosen, md, warm_start=warm_start, **plan_args
    )
    with refusal_sent_to(run.notifier):
        metadata["expected_time_s"] = _expected_time_s(run, described)
    metadata["resumed_from"] = resumed[-1].uid if resumed else ""
    yield from allow_conditioning(run, bounds)

    def body() -> MsgGenerator[Ending]:
        if (share := metadata.get("allowed_share", 1)) < 1:
            words = f"The limits allow {min(share, 0.99):.0%} of the ranges; only that is searched."
            yield from run.log.notice("info", words)
        ending = yield from search(run, options, bounds)
        has_atoms = ending.best and ending.best.has_lattice
        return ending if decompose and has_atoms else replace(ending, frame=None)

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _require_same_search(earlier: Mapping[str, Any], run: Run) -> None:
    objective, axes = earlier["objective"], earlier["axes"]
    # Format 1 stored no function's name. Its hazards then carry over, and its scores do not.
    if objective not in (run.objective.name, "a function") or set(axes) != set(run.axes.bounds):
        raise ValueError(
            f"That run maximized {objective} with the further axes {list(axes)}, so its trials say nothing "
            "of this search. Keep those, or start a new run."
        )


def _hints(catalog: Any, material: str | None, objective: str) -> list[dict[str, Any]]:
    if not material:
        raise ValueError("warm_start looks for earlier runs on the same material. Pass material= as well.")
    return earlier_trials(as_catalog(catalog, "start from earlier runs"), material, objective=objective)


def _expected_time_s(run: Run, described: Mapping[str, Any]) -> float:
    """Return the usual time of such a search, or 0 if that is unknown. Refuse a budget too small for any."""
    full, left_s = run.area.full, run.budget.left_s
    if not run.budget.affords(run.area.scan(run.start, described["first_effort"]), full):
        raise ValueError(
            f"The budget (budget_s) has {left_s:.4g} s, too little for one trial and the confirming frame of "
            f"{full.duration_s:.0f} s. Allow more seconds, or shorten the frame."
        )
    expected_s = min((described.get("usual_frames", math.inf) + 1) * full.duration_s, left_s)
    return expected_s if math.isfinite(expected_s) else 0.0
