"""Lifting the tip clear for a while, as for a helium fill."""

from typing import Any

from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator


def lift_tip(stm: Any) -> MsgGenerator[None]:
    """Lift the tip clear by Z alone. It stays there, also past the end of a run, until `lower_tip`.

    Parameters
    ----------
    stm
        The microscope, staged or not.

    Examples
    --------
    >>> fill = SuspendBoolHigh(  # doctest: +SKIP
    ...     filling, sleep=600, pre_plan=partial(lift_tip, stm), post_plan=partial(lower_tip, stm)
    ... )
    >>> RE.install_suspender(fill)  # doctest: +SKIP
    """
    yield from bps.mv(stm.lift, True)


def lower_tip(stm: Any) -> MsgGenerator[None]:
    """Let feedback find the sample at a low setpoint, and return to the setting that `lift_tip` left.

    It fails, and moves nothing, if the tip crashed or someone else withdrew it.

    Parameters
    ----------
    stm
        The device that lifted the tip.

    Examples
    --------
    >>> RE(lower_tip(stm))  # doctest: +SKIP
    """
    yield from bps.mv(stm.lift, False)
