"""The `condition_tip` plan."""

from dataclasses import asdict
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import shortfall
from bluesky_autostm.catalog.format import Result
from ophyd_devices.stm import STM

from ._arguments import notifier_for, require_stm
from ._lifecycle import Ending, start_document, supervised
from ._session import Session
from ._stubs import in_thread
from ._tip_care import Conditioning, TipCare


def condition_tip(
    stm: STM,
    conditioning: Any = True,
    *,
    sample: str | None = None,
    material: str | None = None,
    tip: str | None = None,
    notify: Any = None,
    verbose: bool = True,
    md: dict | None = None,
) -> MsgGenerator[Result]:
    """Pulse the tip, away from the imaged area, until it gives a good image. A good tip is left alone.

    The tip is judged at the present bias and setpoint, so choose ones at which a good tip shows the lattice.

    Parameters
    ----------
    stm
        The microscope.
    conditioning
        The bounds on count, voltage and time: a `Conditioning`, or a mapping of its fields.
    sample, material, tip
        Names by which to find the run later.
    notify
        A function of a message's text, or Apprise URLs, to tell how the run ended.
    verbose
        Print a line a scan, and a summary.
    md
        Further metadata.
    """
    require_stm(stm)
    notifier, bounds = notifier_for(notify), Conditioning.from_argument(conditioning)
    if bounds is None:
        raise ValueError("condition_tip needs conditioning to be True, or its bounds.")
    session = yield from in_thread(lambda: Session(stm, budget_s=None))
    stm.limits.check(**session.start)
    care = TipCare(session, bounds)
    names = {"sample": sample, "material": material, "tip": tip}
    document = start_document(stm, "condition_tip", {"conditioning": asdict(bounds)}, names, md)

    def body() -> MsgGenerator[Ending]:
        bad_frames = 0
        while True:
            trial, _, quality = yield from session.measure_whole(session.start, session.full_scan, "confirm")
            complaint = shortfall(quality, bounds.good_score)
            if not complaint:
                return Ending("success", "the tip gives a good image", trial)
            bad_frames += 1
            if bad_frames == 1:
                continue  # one bad frame is no reason to pulse
            yield from session.notice("info", f"Conditioning the tip: {complaint}.")
            if gave_up := (yield from care.condition(session.start, bounds.good_score)):
                return Ending("needs_conditioning", f"{complaint}, and {gave_up}")

    return (yield from supervised(session, body, document, notifier=notifier, verbose=verbose))
