"""The `map_spectra` plan."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from numbers import Integral
from typing import Any

from bluesky.utils import MsgGenerator
from numpy.typing import ArrayLike

from bluesky_autostm.analysis.spectra.quantities import quantity_of
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.spectral_map import grid_of, mapped_spectra
from bluesky_autostm.model import Result, Sweep
from bluesky_autostm.optimization.mapping import inputs
from bluesky_autostm.stubs import (
    Budget,
    Drift,
    Ending,
    MapGoal,
    MapGrid,
    Site,
    SpectraHistory,
    SpectraRun,
    Target,
    TipHistory,
    follow_drift,
    measure_map,
    prepare_run,
    prepare_spectra,
    survey_area,
)
from bluesky_autostm.stubs.arguments import require_count, require_positive
from bluesky_autostm.stubs.mapping import Earlier
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.run import refusal_sent_to
from bluesky_autostm.stubs.tracking import AreaLost
from ophyd_devices.stm import STM

from ._metadata import imaging_objective, plan_metadata
from ._resuming import carried_over, runs_to_resume
from ._resuming_spectra import Progress, spectra_history_of
from ._wrapper import stm_run_wrapper

_DEFAULTS = {"pixels": (64, 64), "target_error": 0.25, "goal": "map", "seed": 0}
_FEWEST_SPECTRA = 10
_USUAL_SPECTRA, _USUAL_EXTRA = 120, 1.25  # for the progress bar; the extra is for tracking and the tip


def map_spectra(
    stm: STM,
    sweep: Any = None,
    pixels: Any = None,
    *,
    target_error: float | None = None,
    max_spectra: int | None = None,
    quantity: Any = None,
    goal: str | None = None,
    seed: int | None = None,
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
    """Map dI/dV over the present frame from a few percent of a grid's places, and predict the rest.

    It images the frame, then takes spectra as `measure_spectra` does, at the places that tell most. It stops
    when the map is good enough, or when the surface proves uniform. Every argument is checked before anything
    moves.

    Parameters
    ----------
    stm
        The microscope.
    sweep
        A `Sweep`, or a mapping of its fields. It is narrowed if it would saturate the preamplifier.
    pixels
        The grid's (columns, rows), or one number for both. By default (64, 64).
    target_error
        The rms error at which to stop, as a share of the spectra's variation over the map. By default 0.25.
    max_spectra, budget_s
        The most places to measure in this run, and the most microscope time to spend, the image included.
    quantity
        Choose the places for one number: "gap_mV", "peak_mV", "peak_nS", a bias in mV for dI/dV there, or a
        function of a `Conductance`.
    goal
        "map" (the default), or "maximum" to seek the place where the quantity is largest.
    seed
        For the choice of places.
    sample, material, tip
        Names by which to find the run later.
    catalog
        The catalog, or its folder or URL, that `resume` reads.
    resume
        A run of `map_spectra`, or its uid, whose map to carry on. A lower `target_error` refines it.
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
        "inconclusive" if it had to stop before the target. Either way `StoredRun.spectral_map()` has the map,
        and `StoredRun.spectra()` the measurements.

    Examples
    --------
    >>> RE(map_spectra(stm, Sweep(bias_mV=(-500, 500)), pixels=(64, 64)))  # doctest: +SKIP
    """
    require_positive(budget_s=budget_s)
    require_count(max_spectra=max_spectra)
    resumed = yield from compute(runs_to_resume, resume, catalog, "map_spectra")
    if resumed and not (sweep is None and pixels is None):
        raise ValueError("A resumed map keeps its sweep and pixels. Leave them out, or start a new run.")
    stated = {
        "sweep": sweep,
        "pixels": pixels,
        "target_error": target_error,
        "quantity": quantity,
        "goal": goal,
    }
    chosen = carried_over(
        stated | {"seed": seed, "sample": sample, "material": material, "tip": tip}, resumed, _DEFAULTS
    )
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
        old_grid, earlier = yield from compute(_earlier_map, resumed)
    history = spectra_history or (yield from compute(spectra_history_of, resumed))
    spectra = prepare_spectra(run, chosen["sweep"], history=history)
    with refusal_sent_to(run.notifier):
        pixels, wanted = checked_pixels(chosen["pixels"], spectra.sweep), _checked_goal(chosen, spectra)
        expected_s = _expected_time_s(spectra, min(max_spectra or _USUAL_SPECTRA, pixels[0] * pixels[1]))
    plan_args = {name: chosen[name] for name in ("target_error", "goal", "seed")}
    plan_args |= {"sweep": asdict(spectra.choice.asked), "pixels": list(pixels), "max_spectra": max_spectra}
    plan_args["quantity"] = f"function {wanted.quantity_name}" if callable(quantity) else chosen["quantity"]
    metadata = plan_metadata("map_spectra", plan_args | {"budget_s": budget_s}, chosen, md)
    metadata["resumed_from"] = resumed[-1].uid if resumed else ""
    metadata |= {"first_sweep_mV": list(spectra.sweep.bias_mV), "expected_time_s": expected_s}
    metadata["setting"] = dict(run.start)

    def body() -> MsgGenerator[Ending]:
        yield from progress.go_back(run)
        site = yield from survey_area(spectra)
        if drift and not drift.follower:
            yield from follow_drift(run, site.taken)
        grid = old_grid or (yield from compute(MapGrid.over, site.frame, pixels))
        target_at = (
            (yield from compute(_in_register, site, grid, progress.was_followed)) if old_grid else None
        )
        return (
            yield from measure_map(
                spectra, grid, wanted, max_spectra=max_spectra, earlier=earlier, target_at=target_at
            )
        )

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def checked_pixels(pixels: Any, sweep: Sweep) -> tuple[int, int]:
    pair = list(pixels) if hasattr(pixels, "__len__") else [pixels] * 2
    if len(pair) != 2 or not all(isinstance(count, Integral) and int(count) >= 4 for count in pair):
        raise ValueError(
            f"pixels is {pixels!r}. Give (columns, rows), as whole numbers from 4, such as (64, 64)."
        )
    if pair[0] * pair[1] > inputs.MOST_PIXELS:
        raise ValueError(f"pixels is {pixels!r}, and a map can have 512 x 512 places. Ask for fewer.")
    inputs.check_size(pair[0] * pair[1], int(sweep.points))
    return int(pair[0]), int(pair[1])


def _checked_goal(chosen: dict[str, Any], spectra: SpectraRun) -> MapGoal:
    if str(chosen["quantity"]).startswith("function "):
        raise ValueError(
            f"That run mapped the {chosen['quantity']}, which is not stored. Pass quantity= again."
        )
    function, name = quantity_of(chosen["quantity"], spectra.sweep.bias_mV)
    inputs.check_options(chosen["target_error"], chosen["goal"], function, 0.0, chosen["seed"])
    options = {key: chosen[key] for key in ("target_error", "goal", "seed")}
    return MapGoal(quantity=function, quantity_name=name, **options)


def _expected_time_s(spectra: SpectraRun, count: int) -> float:
    """Return the usual time of such a run. Refuse a budget too small for any map."""
    budget = spectra.run.budget
    image_s = budget.cost_s(spectra.run.area.full)
    if (least_s := image_s + (min(count, _FEWEST_SPECTRA) + 2) * spectra.cost_s) > budget.left_s:
        raise ValueError(
            f"The budget (budget_s) has {budget.left_s:.4g} s, and {least_s:.0f} s are needed for the image "
            "and the first spectra. Allow more seconds, or shorten the frame or the sweep."
        )
    return min(image_s + _USUAL_EXTRA * count * spectra.cost_s, budget.left_s)


def _earlier_map(resumed: Sequence[StoredRun]) -> tuple[MapGrid | None, list[Earlier]]:
    """Return the grid of the first run that got an image, and all the spectra taken on it."""
    if not (grid := next(filter(None, map(grid_of, resumed)), None)):
        return None, []
    spectra = (each for run in resumed for each in mapped_spectra(run))
    return grid, [(verdict.tip_epoch, grid.place_of(verdict.target), didv) for verdict, didv in spectra]


def _in_register(site: Site, grid: MapGrid, was_followed: bool) -> Callable[[ArrayLike, int], Target] | None:
    """Return what aims at a pixel of the grid's frame, by where the new frame shows that place."""
    if registration := site.register(grid.frame):
        aim = partial(site.target_at_pixel, center_error_nm=2**0.5 * registration.error_nm)
        return lambda xy_px, number: aim(registration.from_other_px(xy_px), number)
    if was_followed:
        raise AreaLost(
            "the resumed map's area is not in view, so its places cannot be found; start a new run"
        )
    return None  # neither frame has a landmark, and the result says that drift was not followed
