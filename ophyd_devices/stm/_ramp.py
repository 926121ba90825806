"""Stepping bias or setpoint, while watching Z for a dive."""

import math

from ._jobs import Job
from ._watch import Watch, same
from .backend import State
from .errors import ZDive

BIAS, SETPOINT = "bias_mV", "setpoint_pA"

CLEAN_PM = 46.0  # Z per e-fold of current at a barrier of 4.5 eV: 1 / (2 kappa)
_EXPLAINED_PM = 98.0  # the same at 1 eV; it also covers a clean current that goes as bias squared
_AIM_PM = 15.0  # steps of bias shrink until Z falls by no more than this in one
_FIRST_SHARE = 0.02  # of the bias: a ramp may begin just above a gap
_LEAST_SHARE = 0.004
_LEAST_VALUE = 0.1  # mV or pA: steps in proportion would never leave 0
_LEAST_DWELL_S = 0.01  # many times the lag of a feedback loop
_MOST_DWELL_S = 0.1  # a slow ramp takes small steps, and so stays quick to stop
_MAX_RETREATS = 8


class Ramp:
    """Moves one value at a time, in steps that keep to the limits."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        # How far Z has dived at a bias. It outlives a ramp, or many short ones could creep into a gap.
        self._dive: tuple[float, float] = (0.0, 0.0)

    def dive_at(self, bias_mV: float) -> float:
        return self._dive[1] if same(bias_mV, self._dive[0]) else 0.0

    def note_dive(self, bias_mV: float, dive_pm: float) -> None:
        self._dive = bias_mV, dive_pm

    def switch_feedback(self, on: bool) -> State:
        dwell_s = self._dwell_s(BIAS, self._largest_step(BIAS, 0, 0, closed=False))
        return self._watch.write("feedback", not on, on, dwell_s)

    def run(self, job: Job, state: State, name: str, target: float, *, guarded: bool = False) -> State:
        """Step to `target`. A guarded ramp raises `ZDive` if Z falls without cause."""
        limits, closed = self._watch.limits, state.feedback
        start = value = getattr(state, name)
        feeling = closed and name == BIAS and abs(target) < abs(start)
        share = min(_FIRST_SHARE, limits.max_step_fraction) if feeling else limits.max_step_fraction
        dive_pm = self.dive_at(start) if name == BIAS else 0.0
        quiet, quiet_pm, retreats = start, dive_pm, 0
        while not math.isclose(value, target, rel_tol=1e-6):
            job.check()
            before_pm, new = state.z_pm, self._next(name, value, target, share, closed)
            # Long enough for this step and for the next, however the rate is measured.
            step = max(abs(new - value), self._largest_step(name, new, limits.max_step_fraction, closed))
            state = self._watch.write(name, value, new, self._dwell_s(name, step))
            job.report(start, new, target, _unit(name))
            fall_pm, explained_pm = before_pm - state.z_pm, _explained_pm(name, value, new)
            # A running sum that never goes negative: an easy stretch earns no credit for a steep one.
            dive_pm = max(0.0, dive_pm + fall_pm - explained_pm)
            if dive_pm <= quiet_pm:
                quiet, quiet_pm = new, dive_pm
            elif guarded and closed and dive_pm > limits.max_dive_pm:
                retreats += 1
                state = self._retreat(state, name, quiet, dive_pm, quiet_pm, last=retreats == _MAX_RETREATS)
                new, dive_pm = quiet, quiet_pm
            if feeling:
                share *= _AIM_PM / max(fall_pm, _AIM_PM / 2)
                share = min(max(share, _LEAST_SHARE), limits.max_step_fraction)
            if closed and name == BIAS:
                self.note_dive(new, dive_pm)
            value = new
        return state

    def _retreat(
        self, state: State, name: str, quiet: float, dive_pm: float, quiet_pm: float, *, last: bool
    ) -> State:
        """Go back, and raise if Z follows: a change of the tip moves Z too, but does not come back."""
        value, low_pm = getattr(state, name), state.z_pm
        state = self.run(Job(), state, name, quiet)
        if last or state.z_pm - low_pm - _explained_pm(name, quiet, value) > (dive_pm - quiet_pm) / 2:
            where = f"{value:.4g} {_unit(name)}"
            raise ZDive(f"At {where}, Z had fallen {dive_pm:.0f} pm further than the change explains.")
        return state

    def _next(self, name: str, value: float, target: float, share: float, closed: bool) -> float:
        largest = self._largest_step(name, value, share, closed)
        if closed and abs(target) < abs(value):
            largest /= 1 + share  # the share is of the smaller end
        return min(max(target, value - largest), value + largest)

    def _largest_step(self, name: str, value: float, share: float, closed: bool) -> float:
        in_proportion = share * max(abs(value), _LEAST_VALUE) if closed or name == SETPOINT else math.inf
        in_size = self._watch.limits.max_step_mV if name == BIAS else math.inf
        return min(in_proportion, in_size, self._rate(name) * _MOST_DWELL_S)

    def _dwell_s(self, name: str, step: float) -> float:
        return max(step / self._rate(name), _LEAST_DWELL_S)

    def _rate(self, name: str) -> float:
        limits = self._watch.limits
        return limits.ramp_mV_per_s if name == BIAS else limits.ramp_pA_per_s


def _unit(name: str) -> str:
    return name.rpartition("_")[2]


def _explained_pm(name: str, old: float, new: float) -> float:
    """Return the most that Z should fall when bias or setpoint goes from `old` to `new`."""
    old, new = max(abs(old), _LEAST_VALUE), max(abs(new), _LEAST_VALUE)
    return _EXPLAINED_PM * max(math.log(old / new if name == BIAS else new / old), 0.0)
