"""The `find_area` plan."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Result
from bluesky_autostm.objectives import make_objective
from bluesky_autostm.stubs import (
    AreaHistory,
    AreaSearch,
    Budget,
    Conditioning,
    Ending,
    TipHistory,
    allow_conditioning,
    check_tip_on_arrival,
    mend_tip,
    prepare_area_search,
    prepare_run,
    seek_area,
)
from bluesky_autostm.stubs.arguments import require_count, require_positive
from bluesky_autostm.stubs.logbook import Findings
from bluesky_autostm.stubs.messages import is_preview
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.views.words import counted
from ophyd_devices.stm import STM

from ._metadata import plan_metadata
from ._wrapper import stm_run_wrapper


def find_area(
    stm: STM,
    overview_nm: float = 150,
    *,
    max_overviews: int = 9,
    max_blocked: float = 0.0,
    budget_s: float | None = None,
    conditioning: Any = False,
    objective: Any = None,
    spacing_nm: float | None = None,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    area_history: AreaHistory | None = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Move the frame to a place that is flat, clean and clear of steps, and check the tip there.

    Overviews are taken with the tip far out, on a spiral around the present frame. Coarse motors are never
    used. The bias and the setpoint are left as they were, and so is the frame if no place is found.

    Parameters
    ----------
    stm
        The microscope. Its present frame is the size of the area to find.
    overview_nm
        The side of an overview.
    max_overviews
        How many to take before giving up.
    max_blocked
        The share of the frame that steps and debris may cover.
    budget_s
        The most microscope time to spend.
    conditioning
        True, or a `Conditioning`, allows bias pulses if there is evidence that the tip is bad.
    objective, spacing_nm
        What scores the frames, and a lattice constant that you vouch for, as in `tune`.
    sample, material, tip
        Names by which to find the run later.
    detectors
        Further devices to trigger and read with every frame.
    budget, tip_history, area_history
        What the plans before this one have left and learned.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    verbose
        Print a line a scan, and a summary.
    md
        Further metadata.

    Returns
    -------
    Result
        Its `found` has the area's `x_nm` and `y_nm`. The outcome is "inconclusive" if there is none.

    Examples
    --------
    >>> RE(find_area(stm, overview_nm=150))  # doctest: +SKIP
    """
    require_positive(budget_s=budget_s)
    require_count(max_overviews=max_overviews)
    bounds = Conditioning.from_argument(conditioning)
    objective = objective or getattr(tip_history, "objective", "") or "score"
    run = yield from prepare_run(
        stm,
        make_objective(objective, material=material, spacing_nm=spacing_nm),
        budget=Budget(budget_s, within=budget),
        tip_history=tip_history,
        detectors=detectors,
        notify=notify,
    )
    history = deepcopy(area_history) if (yield from is_preview()) else area_history
    with refusal_sent_to(run.notifier):
        search = yield from prepare_area_search(run, overview_nm, history=history, max_blocked=max_blocked)
        if not (search.history.offers or run.budget.affords(*search.scans.usual(search.overview))):
            raise ValueError(
                f"The budget (budget_s) has {run.budget.left_s:.4g} s, too little for one overview of "
                f"{search.overview.duration_s:.0f} s and its checks. Allow more, or lower overview_nm."
            )
    plan_args: dict[str, Any] = {
        "overview_nm": overview_nm,
        "max_overviews": max_overviews,
        "max_blocked": max_blocked,
    }
    plan_args |= {"budget_s": budget_s, "conditioning": asdict(bounds) if bounds else False}
    plan_args |= {"objective": run.objective.name, "spacing_nm": run.objective.spacing_nm}
    names = {"sample": sample, "material": material, "tip": tip}
    metadata = plan_metadata("find_area", plan_args, names, md)
    metadata["overview"] = asdict(search.overview) | dict(search.scans.setting)
    metadata["expected_time_s"] = run.budget.cost_s(*search.scans.usual(search.overview))
    yield from allow_conditioning(run, bounds)
    run.log.finders.append(lambda: _findings(search))

    def body() -> MsgGenerator[Ending]:
        place = yield from seek_area(search, max_overviews)
        yield from check_tip_on_arrival(search, bounds)
        trouble = yield from mend_tip(run, bounds)
        yield from search.add_pulses()
        if trouble:
            return Ending("needs_conditioning", trouble)
        if place:
            flaws = f"steps and debris cover {place.blocked:.1%} of the area" if place.blocked else ""
            doubt = "; ".join(filter(None, (flaws, run.tip.unchecked)))
            return Ending("success", "the area passed its check", doubt=doubt)
        if search.history.next_overview(search.overview, stm.limits, max_blocked):
            doubt = "shrink the frame, or raise max_blocked or max_overviews"
            return Ending("inconclusive", "no flat, clean square was found", doubt=doubt)
        doubt = "move the sample with the coarse motors, shrink the frame, or raise max_blocked"
        return Ending("inconclusive", "no flat, clean square is left within the limits", doubt=doubt)

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _findings(search: AreaSearch) -> Findings:
    overviews = sum(place.is_overview for place in search.places)
    rejected = sum(place.fate == "rejected" and not place.is_overview for place in search.places)
    lines = [f"Searched: {counted(overviews, 'overview')}, {counted(rejected, 'square')} rejected"]
    numbers: dict[str, float] = {"overviews": overviews, "rejected": rejected}
    for place in search.places:
        if place.fate == "used":
            lines.insert(0, f"Area: {place.size_nm:g} nm at ({place.x_nm:.1f}, {place.y_nm:.1f}) nm")
            numbers |= {"x_nm": place.x_nm, "y_nm": place.y_nm, "blocked": place.blocked}
    return Findings(lines, numbers)
