"""Ends a sweep with the bias back before the feedback, whatever the controller has left undone."""

import logging
import math
from contextlib import suppress

import numpy as np

from ._hold import Hold
from ._junction import Junction
from ._ramp import setting_of
from ._readback import POLL_S
from ._supervisor import BIAS, FEEDBACK, READBACK_S, Supervisor
from .backend import State
from .errors import TipCrash, WriteRefused
from .options import SweepBackend

logger = logging.getLogger(__package__)

_STOP_S = 12.0  # a controller first ramps the bias back, at a rate of its own
_ASK_AGAIN_S = 0.25  # a stop may overtake the start that it was meant for


def end_sweep(supervisor: Supervisor, junction: Junction, backend: SweepBackend, *, has_ended: bool) -> None:
    """Return with the junction as the sweep found it, or the tip withdrawn. Safe to repeat after a fault."""
    if (before := supervisor.sweeping) is None:
        return
    if not has_ended:
        supervisor.withdrawn_in_sweep |= supervisor.read().tip == "withdrawn"
        _stop(supervisor, backend)
    state = _wait_until_back(supervisor, before)
    has_crashed = state.tip == "crashed"
    is_stranded = not state.feedback and supervisor.junction_changed_by_hand  # no ramp may run
    # The end of a sweep may switch feedback on, and so bring back a tip that was withdrawn during it.
    if state.tip != "withdrawn" and (has_crashed or is_stranded or supervisor.withdrawn_in_sweep):
        supervisor.withdraw()
        state = _wait_until_back(supervisor, before)
    is_open = state.tip != "withdrawn" and not (state.feedback and _is_allowed(supervisor, state, before))
    if state.tip == "withdrawn":
        _restore_bias_of_withdrawn_tip(supervisor, state, before)
    elif is_open:
        supervisor.expect({BIAS: state.bias_mV, FEEDBACK: state.feedback})
        junction.hold = Hold(setting_of(before), 0.0, supervisor.backend.clock.now_s(), requested=False)
    supervisor.sweeping, supervisor.withdrawn_in_sweep = None, False
    if is_open:
        _close_loop(junction, state)
    if has_crashed and has_ended:
        raise TipCrash("The tip crashed in a sweep, and is withdrawn. Approach again from the controller.")


def _is_allowed(supervisor: Supervisor, state: State, before: State) -> bool:
    """Another bias that is allowed is someone's choice, which the next check reports."""
    return supervisor.same(BIAS, state.bias_mV, before.bias_mV) or bool(
        supervisor.limits.allows(*setting_of(state))
    )


def _stop(supervisor: Supervisor, backend: SweepBackend) -> None:
    for _ in range(round(_STOP_S / _ASK_AGAIN_S)):
        backend.stop_sweep()
        if not backend.wait_for_sweep(_ASK_AGAIN_S):
            return
    supervisor.withdraw()
    raise WriteRefused("The sweep does not stop, so the tip is withdrawn. Stop it at the controller.")


def _wait_until_back(supervisor: Supervisor, before: State) -> State:
    """Return the state once it is as before the sweep, or has stopped changing."""
    # A late reading from the middle of the sweep could pass for its end.
    if late_s := max(supervisor.delay_s, supervisor.sweep_delay_s):
        supervisor.wait(late_s)
    state, unchanged_s, poll_s = supervisor.read(), 0.0, POLL_S / 4
    while (poll_s := 1.2 * poll_s) < READBACK_S:  # some 15 s in all
        is_back = supervisor.same(BIAS, state.bias_mV, before.bias_mV)
        if state.tip == "crashed" or (is_back and (state.feedback or state.tip == "withdrawn")):
            supervisor.sweep_delay_s = late_s if state.feedback else supervisor.sweep_delay_s
            break
        if unchanged_s > READBACK_S:
            break
        supervisor.wait(poll_s)
        late_s += (
            poll_s * state.feedback
        )  # with the loop closed the bias is back, and only its reading is not
        earlier, state = state, supervisor.read()
        unchanged_s = unchanged_s + poll_s if supervisor.same(BIAS, state.bias_mV, earlier.bias_mV) else 0.0
    return state


def _restore_bias_of_withdrawn_tip(supervisor: Supervisor, state: State, before: State) -> None:
    """Whoever approaches next will switch feedback on, and must not find a swept bias."""
    if supervisor.same(BIAS, state.bias_mV, before.bias_mV):
        return
    limits, span_mV = supervisor.limits, abs(before.bias_mV - state.bias_mV)
    steps = math.ceil(span_mV / limits.max_step_mV) + 1
    for bias_mV in np.linspace(state.bias_mV, before.bias_mV, steps + 1)[1:].tolist():
        supervisor.backend.set_bias(bias_mV)
        supervisor.wait(span_mV / steps / limits.ramp_mV_per_s)
    _wait_until_back(supervisor, before)


def _close_loop(junction: Junction, state: State) -> None:
    logger.warning(
        "The controller ended a sweep at %.4g mV with feedback %s. The device restores bias and feedback.",
        state.bias_mV,
        "on" if state.feedback else "off",
    )
    if state.feedback:
        junction.ramp.switch_feedback(False)
    with suppress(WriteRefused):  # a controller may still be busy, and plans sweep again after a refusal
        junction.close_loop()
    junction.close_loop()
