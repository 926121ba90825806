"""The `measure_spectra` plan."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Result
from bluesky_autostm.stubs import (
    Budget,
    Drift,
    Ending,
    Site,
    SpectraHistory,
    SpectraRun,
    Target,
    TipHistory,
    follow_drift,
    measure_defects,
    measure_targets,
    prepare_run,
    prepare_spectra,
    survey_area,
)
from bluesky_autostm.stubs.arguments import require_count, require_positive
from bluesky_autostm.stubs.measuring import quotas_of
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.points import Points, points_of
from bluesky_autostm.stubs.run import refusal_sent_to
from ophyd_devices.stm import STM

from ._metadata import imaging_objective, plan_metadata
from ._resuming import carried_over, runs_to_resume
from ._resuming_spectra import Progress, spectra_history_of
from ._wrapper import stm_run_wrapper

_USUAL_DEFECTS, _USUAL_KINDS = 20, 3  # for the progress bar, until the image is known
_USUAL_EXTRA = 1.25  # for tracking and the clean surface


def measure_spectra(
    stm: STM,
    sweep: Any = None,
    at: Any = None,
    *,
    per_kind: Any = None,
    goal: int | None = None,
    image: bool | None = None,
    tolerance_nm: float | None = None,
    budget_s: float | None = None,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    resume: Any = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    spectra_history: SpectraHistory | None = None,
    drift: Drift | None = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Take spectra on defects or at given places, following the drift and retaking those that are bad.

    It images the present frame first, at the present bias and setpoint, which also set the tip's height for
    every sweep. Spectra of the clean surface between the others show whether the tip has changed. Every
    argument is checked before anything moves.

    Parameters
    ----------
    stm
        The microscope.
    sweep
        A `Sweep`, or a mapping of its fields. It is narrowed if it would saturate the preamplifier.
    at
        "defects" (the default); points, as `[(x_nm, y_nm), ...]`; `{"line": [(x, y), (x, y)], "points": n}`;
        or `{"grid": (columns, rows)}`, which covers the frame unless it has "size_nm", "center_nm" or
        "angle_deg". Points are the places that have these scanner coordinates as the plan begins.
    per_kind
        How many defects of each kind to measure: one number, or a mapping from kinds. By default, all.
    goal
        Measure only what each kind lacks of this many good spectra in `spectra_history`.
    image
        False goes straight to the points. Drift is then not followed, and the tip is not checked.
    tolerance_nm
        The distance from its target within which nearly every spectrum should land. By default a quarter of
        the lattice constant, or 0.08 nm where no lattice shows.
    budget_s
        The most microscope time to spend, the image included.
    sample, material, tip
        Names by which to find the run later.
    catalog
        The catalog, or its folder or URL, that `resume` reads.
    resume
        A run of `measure_spectra`, or its uid, whose remaining places to measure.
    detectors
        Further devices to trigger and read with the image and with every spectrum.
    budget, tip_history, spectra_history, drift
        What the plans before this one have left and learned.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    verbose
        Print a line a spectrum, and a summary.
    md
        Further metadata.

    Returns
    -------
    Result
        With `findings` in words and `found` in numbers. It is "inconclusive" if there are no defects, or if
        the run could not try every place. `StoredRun.spectra()` has the spectra.

    Examples
    --------
    >>> RE(measure_spectra(stm, Sweep(bias_mV=(-500, 500)), at="defects", per_kind=5))  # doctest: +SKIP
    """
    require_positive(budget_s=budget_s)
    require_count(goal=goal)
    resumed = yield from compute(runs_to_resume, resume, catalog, "measure_spectra")
    if resumed and at is not None:
        raise ValueError("A resumed run keeps its places. Leave out at=, or start a new run.")
    stated = {"sweep": sweep, "at": at, "per_kind": per_kind, "goal": goal, "image": image}
    stated |= {"tolerance_nm": tolerance_nm, "sample": sample, "material": material, "tip": tip}
    chosen = carried_over(stated, resumed, {"at": "defects", "image": True})
    run = yield from prepare_run(
        stm,
        imaging_objective(tip_history, chosen["material"]),
        budget=Budget(budget_s, within=budget),
        tip_history=tip_history,
        drift=drift,
        detectors=detectors,
        notify=notify,
    )
    with refusal_sent_to(run.notifier):
        run, progress = yield from compute(Progress.taken_over, run, resumed)
    history = spectra_history or (yield from compute(spectra_history_of, resumed))
    spectra = prepare_spectra(run, chosen["sweep"], history=history, tolerance_nm=chosen["tolerance_nm"])
    with refusal_sent_to(run.notifier):
        points = points_of(chosen["at"], run.area.full)
        _check_choices(stm, points, chosen)
        expected_s = _expected_time_s(spectra, points, progress, chosen)
    plan_args = {name: chosen[name] for name in ("per_kind", "goal", "image", "tolerance_nm")}
    plan_args |= {"sweep": asdict(spectra.choice.asked), "at": points.stated if points else "defects"}
    metadata = plan_metadata("measure_spectra", plan_args | {"budget_s": budget_s}, chosen, md)
    metadata["resumed_from"] = resumed[-1].uid if resumed else ""
    metadata |= {
        "first_sweep_mV": list(spectra.sweep.bias_mV),
        "expected_time_s": expected_s,
        "setting": dict(run.start),
    }

    def body() -> MsgGenerator[Ending]:
        yield from progress.go_back(run)
        if points and not chosen["image"]:
            fixed = (Target(xy_nm=points.xy_nm[n], number=n) for n in progress.points_left(points))
            return (yield from measure_targets(spectra, fixed))
        site = yield from survey_area(spectra)
        if drift and not drift.follower:
            yield from follow_drift(run, site.taken)
        if points:
            targets = yield from progress.point_targets(run, site, points)
            return (yield from measure_targets(spectra, targets))
        done = yield from progress.done_defects(run, site)
        return (yield from measure_defects(spectra, _wanted(site, history, progress, chosen), skip=done))

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _wanted(
    site: Site, history: SpectraHistory, progress: Progress, chosen: dict[str, Any]
) -> dict[int, int]:
    """Return how many defects of each kind are still to be measured."""
    goal, most = chosen["goal"] or math.inf, len(site.survey.kind)
    return {
        kind: int(max(min(quota - progress.of_kind[kind], goal - history.good[kind], most), 0))
        for kind, quota in quotas_of(chosen["per_kind"], site.survey.kinds.tolist()).items()
    }


def _check_choices(stm: STM, points: Points | None, chosen: dict[str, Any]) -> None:
    quotas_of(chosen["per_kind"])
    if points is None and not chosen["image"]:
        raise ValueError("Defects are found in an image. Leave out image=False, or give points.")
    if points and (chosen["per_kind"] is not None or chosen["goal"] is not None):
        raise ValueError('per_kind and goal choose among defects. Leave them out, or use at="defects".')
    if points:
        points.check(stm)


def _expected_time_s(
    spectra: SpectraRun, points: Points | None, progress: Progress, chosen: dict[str, Any]
) -> float:
    """Return the usual time of such a run. Refuse a budget too small for one spectrum."""
    budget, full = spectra.run.budget, spectra.run.area.full
    image_s, sweeps = (budget.cost_s(full), 3) if chosen["image"] else (0.0, 1)
    if (least_s := image_s + sweeps * (spectra.cost_s + budget.cost_of_ramp_s)) > budget.left_s:
        what = "the image, one spectrum and two of the clean surface" if chosen["image"] else "one spectrum"
        raise ValueError(
            f"The budget (budget_s) has {budget.left_s:.4g} s, and {least_s:.0f} s are needed for {what}. "
            "Allow more seconds, or shorten the frame or the sweep."
        )
    each_kind = chosen["per_kind"] if isinstance(chosen["per_kind"], int) else math.inf
    count = len(progress.points_left(points)) if points else min(_USUAL_KINDS * each_kind, _USUAL_DEFECTS)
    if not count and points:
        raise ValueError("That run has a good spectrum of every point. Start a new run to take more.")
    return min(image_s + _USUAL_EXTRA * (count + sweeps - 1) * spectra.cost_s, budget.left_s)
