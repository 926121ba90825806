"""What the stubs of one run share, and how a run ends."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from bluesky import plan_stubs as bps
from bluesky.utils import FailedStatus, MsgGenerator

from bluesky_autostm.callbacks import Notifier
from bluesky_autostm.model import Frame, Outcome, Setting, Trial
from bluesky_autostm.objectives import Objective, make_objective
from ophyd_devices.stm import STM, STMError

from .area import Area
from .axes import Axes
from .budget import Budget
from .drift import Drift
from .logbook import Logbook
from .messages import cause_of, is_preview, read_value
from .tip_history import TipHistory


@dataclass(frozen=True, kw_only=True)
class Run:
    """The parts of one run. `prepare_run` makes it, and the stubs take it as their first argument."""

    stm: STM
    start: Setting  # as the microscope was found
    objective: Objective
    area: Area
    axes: Axes
    detectors: Sequence[Any]
    budget: Budget
    tip: TipHistory
    drift: Drift
    log: Logbook
    notifier: Notifier | None


@dataclass(frozen=True)
class Ending:
    """What the body of a plan concludes, and returns to `stm_run_wrapper`.

    Parameters
    ----------
    outcome, reason
        How the run ended, and why in words.
    best
        The trial at whose setting the microscope is left. Without one, it goes back to where it began.
    confidence
        The chance that `best` scores within 10% of the optimum.
    doubt
        What could not be judged or confirmed, and what would settle it.
    frame
        The image of `best`. If given, its atoms are located and stored.

    Examples
    --------
    >>> Ending("success", "it took 10 frames", taken.trial)  # doctest: +SKIP
    """

    outcome: Outcome
    reason: str
    best: Trial | None = None
    confidence: float = math.nan
    doubt: str = ""
    frame: Frame | None = None


def prepare_run(
    stm: STM,
    objective: Any = "score",
    *,
    budget: Budget | None = None,
    tip_history: TipHistory | None = None,
    drift: Drift | None = None,
    axes: Mapping[Any, Sequence[float]] | None = None,
    detectors: Sequence[Any] = (),
    notify: Any = None,
) -> MsgGenerator[Run]:
    """Check the microscope, and read its setting and its frame. Nothing moves, and no run is opened.

    Parameters
    ----------
    stm
        The microscope. Its scan settings are the full frame.
    objective
        What scores the frames; see `make_objective`.
    budget, tip_history, drift
        What earlier plans have left and learned. By default the run starts afresh, without a time limit.
    axes
        Further settings to record and move, keyed by "speed", "gain" or a movable device, with their ranges.
    detectors
        Further devices to trigger and read with every frame.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.

    Returns
    -------
    Run
        To pass to the other stubs, and to `stm_run_wrapper`.

    Examples
    --------
    >>> run = yield from prepare_run(stm, "features", budget=Budget(600))  # doctest: +SKIP
    """
    if not isinstance(stm, STM):
        raise TypeError(f"The first argument must be the microscope, an EpicsSTM or NanonisSTM, not {stm!r}.")
    for value, kind in ((budget, Budget), (tip_history, TipHistory), (drift, Drift)):
        if not isinstance(value, kind | None):
            raise TypeError(f"{value!r} is not a {kind.__name__}. Make one with {kind.__name__}(...).")
    if not (isinstance(detectors, Sequence) and all(hasattr(each, "read") for each in detectors)):
        raise TypeError(f"detectors is {detectors!r}. Give a list of readable devices.")
    notifier = notify if isinstance(notify, Notifier | None) else Notifier(notify)
    if (yield from is_preview()):  # which must leave no trace
        notifier, (budget, tip_history, drift) = None, deepcopy((budget, tip_history, drift))
    objective, further = make_objective(objective), Axes(stm, axes)
    own_budget, tip, drift = Budget(within=budget), tip_history or TipHistory(), drift or Drift()
    with refusal_sent_to(notifier):
        yield from bps.prepare(stm, wait=True)
        while not (location := (yield from bps.locate(stm.scan)).get(stm.scan.name)):
            if (yield from is_preview()):
                location = stm.scan.locate()
                break
        bias_mV, setpoint_pA = yield from read_value(stm.junction)
        own_budget.set_clock((yield from read_value(stm.clock_s)))
        full = location["setpoint"]  # not the read-back, which may be a short scan that a killed run left
        stm.limits.check_scan(full)
    positions = yield from further.read()
    tip.begin_run(objective.name, positions, full)
    objective = objective.for_run(tip.trials)
    return Run(
        stm=stm,
        start={"bias_mV": bias_mV, "setpoint_pA": setpoint_pA} | positions,
        objective=objective,
        area=Area(full, objective, further, own_budget, drift),
        axes=further,
        detectors=[each for each in detectors if each is not stm],
        budget=own_budget,
        tip=tip,
        drift=drift,
        log=Logbook(own_budget),
        notifier=notifier,
    )


@contextmanager
def refusal_sent_to(notifier: Notifier | None) -> Iterator[None]:
    """Send a message if a check fails before the run opens: in a night's chain, nobody is watching."""
    try:
        yield
    except (FailedStatus, STMError, ValueError) as error:
        if notifier:
            notifier.send({}, "could not start", str(cause_of(error)))
        raise cause_of(error) from None


def read_clock(run: Run) -> MsgGenerator[float]:
    """Bring the budget up to date, and return the microscope time since the run began."""
    run.budget.set_clock((yield from read_value(run.stm.clock_s)))
    return run.budget.spent_s
