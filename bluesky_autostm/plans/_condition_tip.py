"""The `condition_tip` plan."""

import math
from collections.abc import Sequence
from typing import Any

from bluesky.utils import MsgGenerator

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
from ophyd_devices.stm import STM

from ._metadata import search_metadata
from ._wrapper import stm_run_wrapper

_HIGHEST_MV = 1000.0  # a higher bias adds no contrast, and begins to change the tip by itself
_MARGIN = 1.5  # a short scan this far over a plain image will pass as a full frame too


def condition_tip(
    stm: STM,
    conditioning: Any = True,
    *,
    bias_mV: Sequence[float] | None = None,
    setpoint_pA: Sequence[float] | None = None,
    objective: Any = "score",
    spacing_nm: float | None = None,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    detectors: Sequence[Any] = (),
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    drift: Drift | None = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Check the tip, and pulse it away from the imaged area if it is bad. A good tip is left alone.

    A good tip at a poor setting looks like a blunt one, so other settings are tried first, in steps. A
    missing lattice counts against the tip only if you name it, with `material` or `spacing_nm`. The
    microscope is left at the setting that it had.

    Parameters
    ----------
    stm
        The microscope.
    conditioning
        The bounds on count, voltage and time: a `Conditioning`, or a mapping of its fields.
    bias_mV, setpoint_pA
        The ranges in which to look for a good image. By default, all that the limits allow, up to 1 V.
    objective, spacing_nm
        What scores the frames, and a lattice constant that you vouch for, as in `tune`.
    sample, material, tip
        Names by which to find the run later.
    detectors
        Further devices to trigger and read with every frame.
    budget, tip_history, drift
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
        If the tip could not be judged, its `doubt` says what would let it be.

    Examples
    --------
    >>> RE(condition_tip(stm, {"max_pulses": 5}, material="graphene"))  # doctest: +SKIP
    """
    bounds = Conditioning.from_argument(conditioning)
    if bounds is None:
        raise ValueError("condition_tip needs conditioning to be True, or its bounds.")
    objective = make_objective(objective, material=material, spacing_nm=spacing_nm)
    run = yield from prepare_run(
        stm,
        objective,
        budget=budget,
        tip_history=tip_history,
        drift=drift,
        detectors=detectors,
        notify=notify,
    )
    stm.limits.check(run.start["bias_mV"], run.start["setpoint_pA"])
    if advice := run.objective.frame_advice(run.area.size):
        raise ValueError(f"The tip cannot be judged on this frame: {advice}.")
    good_value = bounds.good_score or run.objective.plain_value
    options = SearchOptions(
        _allowed_bias_mV(run) if bias_mV is None else bias_mV,
        stm.limits.setpoint_pA if setpoint_pA is None else setpoint_pA,
        good_enough=None if good_value is None else _MARGIN * good_value,
    )
    names = {"sample": sample, "material": material, "tip": tip}
    described = options.make_optimizer(run).describe()  # which checks the ranges against the limits
    metadata = search_metadata("condition_tip", run, options, described, bounds, names, md)
    yield from allow_conditioning(run, bounds)

    def body() -> MsgGenerator[Ending]:
        ending = yield from search(run, options, bounds)
        if (best := ending.best) is None:
            return ending
        scores = f"it scores {best.objective:.2f} at {best.bias_mV:.4g} mV and {best.setpoint_pA:.4g} pA"
        if run.tip.unchecked:
            return Ending("inconclusive", scores, doubt=run.tip.unchecked)
        if good_value is None:
            return Ending("success", f"no flaw of the tip shows: {scores}")
        if best.objective < good_value:
            doubt = (
                "the image is faint, which may be the sample, the limits or the tip; good_score would tell"
            )
            return Ending("inconclusive", f"no flaw of the tip shows, but {scores} at best", doubt=doubt)
        return Ending("success", f"the tip is good: {scores}")

    return (yield from stm_run_wrapper(run, body(), md=metadata, verbose=verbose))


def _allowed_bias_mV(run: Run) -> list[float]:
    """Return the limits' range on the side of the present bias."""
    (low_mV, high_mV), bias_mV = run.stm.limits.bias_mV, run.start["bias_mV"]
    high_mV = min(high_mV, max(abs(bias_mV), _HIGHEST_MV))
    return sorted(math.copysign(end_mV, bias_mV) for end_mV in (low_mV, high_mV))
