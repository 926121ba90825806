"""The `explore` plan."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.model import Result
from bluesky_autostm.objectives import make_objective
from bluesky_autostm.stubs import (
    AreaHistory,
    Budget,
    Conditioning,
    Ending,
    Night,
    SearchOptions,
    SpectraHistory,
    TipHistory,
    prepare_night,
    take_step,
)
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.stubs.sweep_choice import as_sweep
from ophyd_devices.stm import STM
from ophyd_devices.stm.limits import pair

from ._find_area import find_area
from ._map_spectra import checked_pixels, map_spectra
from ._measure_spectra import measure_spectra
from ._metadata import NAMES, search_metadata
from ._resuming import carried_over
from ._resuming_night import EarlierNight
from ._tune import tune
from ._wrapper import stm_run_wrapper

_DEFAULTS = {"objective": "score", "overview_nm": 150}
_OVERVIEWS = 2  # for one try at an area, after which the night asks less of it
_AMPLE = 2.0  # times a plain image's score: a closer tip would change more often, and measure no better


def explore(
    stm: STM,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    sweep: Any = None,
    *,
    duration_s: float | None = None,
    goal: int | None = None,
    overview_nm: float | None = None,
    map_pixels: Any = None,
    conditioning: Any = False,
    objective: Any = None,
    spacing_nm: float | None = None,
    seed: int = 0,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    catalog: Any = None,
    resume: Any = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    area_history: AreaHistory | None = None,
    spectra_history: SpectraHistory | None = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Go from area to area: find a place, check the tip, tune if need be, and take spectra of its defects.

    Each step is a run of its own, within the night's; `by_night` finds them, and `read_night` sums them up.
    Every argument is checked before anything moves. The bias and the setpoint are left as they were.

    Parameters
    ----------
    stm
        The microscope. Its present frame is the size of each area.
    bias_mV, setpoint_pA
        The ranges for tuning. Settings at which the sweep could saturate are left out.
    sweep
        A `Sweep`, or a mapping of its fields.
    duration_s
        The most microscope time to spend. With only a goal, 12 hours.
    goal
        End as soon as each kind of defect has this many good spectra.
    overview_nm
        The side of the overviews in which areas are sought; by default 150.
    map_pixels
        Take a map of this grid in each area, as `map_spectra` does, in place of spectra of its defects.
    conditioning
        True, or a `Conditioning` for the whole night, allows pulses. Without it a bad tip ends the night.
    objective, spacing_nm, seed
        As for `tune`.
    sample, material, tip
        Names by which to find the runs later. A material in `LATTICE_CONSTANTS_NM` also names the lattice.
    catalog
        The catalog, or its folder or URL, that `resume` reads.
    resume
        A night, or its uid, to carry on with for the time that it had left. Pass `conditioning` again.
    detectors
        Further devices to trigger and read with every frame and spectrum.
    budget, tip_history, area_history, spectra_history
        What the plans before this one have left and learned.
    notify
        A function of a message's text, or Apprise URLs. It gets one message, when the night ends.
    verbose
        Print a line a step, and a summary.
    md
        Further metadata, for the night and for each step.

    Returns
    -------
    Result
        With each kind of defect in its `findings`, and the `uid` of the night's own run.

    Examples
    --------
    >>> sweep = Sweep(bias_mV=(-500, 500))  # doctest: +SKIP
    >>> RE(explore(stm, (100, 510), (50, 500), sweep, duration_s=12 * 3600, goal=20))  # doctest: +SKIP
    """
    bounds = Conditioning.from_argument(conditioning)
    earlier = yield from compute(EarlierNight.read, resume, catalog)
    if earlier.runs and sweep is not None:
        _require_same_sweep(sweep, earlier.runs[-1].start["plan_args"]["sweep"])
    stated: dict[str, Any] = {"bias_mV": bias_mV, "setpoint_pA": setpoint_pA, "sweep": sweep, "goal": goal}
    stated |= {
        "overview_nm": overview_nm,
        "map_pixels": map_pixels,
        "objective": objective,
        "spacing_nm": spacing_nm,
    }
    chosen = carried_over(
        stated | {"sample": sample, "material": material, "tip": tip}, earlier.runs, _DEFAULTS
    )
    if duration_s is None:
        duration_s = earlier.left_s() if earlier.runs else 12 * 3600 if goal and not budget else None
    objective = make_objective(
        chosen["objective"], material=chosen["material"], spacing_nm=chosen["spacing_nm"]
    )
    night = yield from prepare_night(
        stm,
        chosen["sweep"],
        duration_s=duration_s,
        goal=chosen["goal"],
        overview_nm=chosen["overview_nm"],
        conditioning=bounds,
        area_history=area_history,
        spectra_history=spectra_history or earlier.spectra,
        budget=budget,
        md={**(md or {}), **earlier.link}
        | {name: chosen[name] for name in NAMES if chosen[name] is not None},
        objective=objective,
        tip_history=tip_history or earlier.tip,
        detectors=detectors,
        notify=notify,
    )
    options = SearchOptions(
        _above_modulation(chosen["bias_mV"], night.sweep.lockin_mV),
        chosen["setpoint_pA"],
        seed=seed,
        min_resistance_MOhm=night.min_resistance_MOhm,
    )
    metadata = _checked(night, options, bounds, chosen, md) | earlier.link
    metadata |= {
        "resumed_from": earlier.runs[-1].uid if earlier.runs else "",
        "earlier_time_s": earlier.spent_s,
    }
    shared: dict[str, Any] = {**night.shared, "detectors": detectors}
    of_tip: dict[str, Any] = {**shared, "objective": objective, "conditioning": bounds}
    seek = partial(
        find_area, stm, chosen["overview_nm"], max_overviews=_OVERVIEWS, area_history=night.areas, **of_tip
    )
    tune_here = partial(
        tune,
        stm,
        options.bias_mV,
        options.setpoint_pA,
        good_enough=objective.plain_value and _AMPLE * objective.plain_value,
        min_resistance_MOhm=options.min_resistance_MOhm,
        seed=seed,
        decompose=False,
        **of_tip,
    )

    def measure() -> MsgGenerator[Result]:
        if (pixels := chosen["map_pixels"]) is not None:
            return map_spectra(stm, night.sweep, pixels, seed=seed, spectra_history=night.spectra, **shared)
        return measure_spectra(
            stm, night.sweep, goal=night.next_goal, spectra_history=night.spectra, **shared
        )

    def body() -> MsgGenerator[Ending]:
        if earlier.night:
            yield from night.resume_from(earlier.night, earlier.records)
        while not night.is_over:
            if (yield from take_step(night, seek(max_blocked=night.max_blocked))):
                if night.needs_tuning:
                    yield from take_step(night, tune_here())
                yield from take_step(night, measure())
        return night.ending

    return (yield from stm_run_wrapper(night.run, body(), md=metadata, verbose=verbose))


def _require_same_sweep(sweep: Any, earlier: Any) -> None:
    if as_sweep(sweep) != as_sweep(earlier):
        raise ValueError("A resumed night keeps its sweep. Leave it out, or start a new night.")


def _above_modulation(bias_mV: Any, lockin_mV: float) -> Any:
    """Cut from a range the biases at which feedback could not bear the lock-in's modulation."""
    if not lockin_mV or bias_mV is None:
        return bias_mV
    return [math.copysign(max(abs(end_mV), 2 * lockin_mV), end_mV) for end_mV in pair(bias_mV, "bias_mV")]


def _checked(
    night: Night, options: SearchOptions, bounds: Conditioning | None, chosen: dict[str, Any], md: Any
) -> dict[str, Any]:
    """Refuse what would make tuning fail later in the night, and return the night's metadata."""
    run = night.run
    with refusal_sent_to(run.notifier):
        run.objective.check_frame(run.area.size)
        pixels = (
            None if chosen["map_pixels"] is None else list(checked_pixels(chosen["map_pixels"], night.sweep))
        )
        if pixels and night.goal:
            raise ValueError(
                "A goal counts spectra of defects, which maps do not take. Leave out one of them."
            )
        replace(options, min_resistance_MOhm=None).make_optimizer(run)
        try:
            described = options.make_optimizer(run).describe()
        except ValueError:
            raise ValueError(
                f"The sweep could saturate the preamplifier below {options.min_resistance_MOhm:.3g} MOhm, "
                "and the ranges hold no setting above that. Narrow the sweep, or allow a lower setpoint."
            ) from None
    plan_args = {"sweep": asdict(night.sweep), "duration_s": run.budget.left_s, "goal": night.goal}
    plan_args |= {
        "overview_nm": chosen["overview_nm"],
        "map_pixels": pixels,
        "min_resistance_MOhm": options.min_resistance_MOhm,
    }
    metadata = search_metadata("explore", run, options, described, bounds, chosen, md, **plan_args)
    metadata.pop("map_axes", None)
    return metadata | {"expected_time_s": run.budget.left_s, "overview": night.overview}
