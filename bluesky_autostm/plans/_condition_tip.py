"""The `condition_tip` plan."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis.tip import shortfall
from bluesky_autostm.model import Result
from bluesky_autostm.optimization import Tuner
from ophyd_devices.stm import STM

from ._arguments import nearby_ranges, notifier_for, require_stm, stored_ranges
from ._conditioning import Conditioning
from ._lifecycle import Ending, start_document, supervised
from ._search import Search
from ._session import Session
from ._stubs import in_thread
from ._tip_care import TipCare

_CLOSER, _FURTHER = 20.0, 2.0  # factors, in both bias and setpoint, within which a better setting is sought
_MARGIN = 1.5  # a short scan this far over `good_score` will pass as a full frame too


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

    If the image at the present setting is poor, settings down to a twentieth of the bias and up to twenty
    times the setpoint are tried before any pulse, in steps and as far as the limits allow. The microscope
    is left at the setting that it had.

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
    if not session.resolves_atoms:
        scan = session.full_scan
        raise ValueError(
            f"A frame of {scan.width_nm:g} x {scan.height_nm:g} nm in {scan.pixels} x {scan.lines} pixels is "
            "too coarse to judge the tip by. Shrink the frame or add pixels, to under 0.08 nm a pixel."
        )
    care = TipCare(session, bounds)
    ranges = nearby_ranges(session.start, _CLOSER, _FURTHER)

    def make_tuner(hints: Sequence[Mapping[str, Any]], begin: Mapping[str, float] | None) -> Tuner:
        return Tuner(*ranges.values(), start=begin, allowed=stm.limits.allows, history=hints)

    search = Search(session, make_tuner, care, enough=_MARGIN * bounds.good_score)
    names = {"sample": sample, "material": material, "tip": tip}
    plan_args = stored_ranges(ranges) | {"conditioning": asdict(bounds)}
    more: dict[str, Any] = {"policy": "auto", "map_axes": make_tuner([], None).map_axes}
    document = start_document(session, "condition_tip", plan_args, names, md, **more)

    def body() -> MsgGenerator[Ending]:
        _, _, quality = yield from session.measure_whole(session.start, session.full_scan, "confirm")
        if not (shortfall(quality, bounds.good_score) or (yield from care.is_double(session.start))):
            return Ending("success", "the tip is good")
        # A good tip at a poor setting looks just like a blunt one, so the setting is tried first.
        ending = yield from search.run(session.start)
        if ending.best is None:
            return ending
        best = ending.best
        place = f"{best.bias_mV:.4g} mV and {best.setpoint_pA:.4g} pA"
        return Ending("success", f"the tip is good: it scores {best.score:.2f} at {place}")

    return (yield from supervised(session, body, document, notifier=notifier, verbose=verbose))
