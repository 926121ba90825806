"""Stepping bias or setpoint, while watching Z for a dive."""

import math
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from ._dive import LEAST_VALUE, Dive, Setting, Step
from ._jobs import Job
from ._readback import Sampler
from ._supervisor import BIAS, FEEDBACK, SETPOINT, Supervisor
from ._survey import Survey, Surveyor
from .backend import State
from .errors import ZDive

_AIM_PM = 15.0  # steps toward a lower bias shrink until a clean junction's Z falls no more than this in one
_FIRST_SHARE = 0.02  # of the bias: a ramp may begin just above a gap
_LEAST_SHARE, _LEAST_SHARE_IN_A_DIVE = 0.004, 0.0005
_STEPS_TO_EDGE = 3  # at least
_VISIBLE_SHARE = 0.05  # a step that moves Z by 2 pm or more
_LEAST_DWELL_S = 0.01  # many times the lag of a feedback loop
_MOST_DWELL_S = 0.1  # a slow ramp takes small steps, and so stays quick to stop
_MAX_RETREATS = 8
_SURVEY_REACH = 0.2  # share of the bias within which a survey need not be repeated


def setting_of(state: State) -> Setting:
    return state.bias_mV, state.setpoint_pA


class _Mark(NamedTuple):
    """A point on a ramp, to retreat to."""

    state: State
    dive: Dive


class Ramp:
    """Moves one value at a time, in steps that keep to the limits."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.surveyor = Surveyor(supervisor)
        self._z_after_step = Sampler(lambda: supervisor.check().z_pm, supervisor.wait)
        # A dive outlives its ramp, or many short ones could creep into a gap.
        self._dive: tuple[float, Dive] = (0.0, Dive())
        self._survey: Survey | None = None  # of this move only: the tip may change before the next

    def begin_move(self) -> None:
        self._survey = None

    def dive_at(self, bias_mV: float) -> Dive:
        """Return a copy of the dive with which the last ramp ended, if it ended at this bias."""
        dive = self._dive[1].copy() if self._supervisor.same(BIAS, bias_mV, self._dive[0]) else Dive()
        dive.rescale(self._survey)
        return dive

    def note_dive(self, bias_mV: float, dive: Dive) -> None:
        self._dive = bias_mV, dive

    def switch_feedback(self, on: bool) -> State:
        self._supervisor.write(FEEDBACK, on)
        return self._supervisor.confirm(self._dwell_s(BIAS, self._largest_step(BIAS, 0, 0, closed=False)))

    def survey(self, state: State, most_pA: float = math.inf) -> Survey | None:
        """Measure the junction where it is. Return None if the limits leave the setpoint no room."""

        def go_to(setpoint_pA: float) -> None:
            # Not cancelled halfway: a plan that resumes would not know to put the setpoint back.
            self.run(Job(), self._supervisor.check(), SETPOINT, setpoint_pA)

        survey = self.surveyor.measure(state, go_to, most_pA)
        self._survey = survey or self._survey
        return survey

    def run(self, job: Job, state: State, name: str, target: float, *, guarded: bool = False) -> State:
        """Step to `target`. A guarded ramp raises `ZDive` if Z falls without cause."""
        limits, closed = self._supervisor.limits, state.feedback
        start = value = getattr(state, name)
        lowering_bias = closed and name == BIAS and abs(target) < abs(start)
        share = min(_FIRST_SHARE, limits.max_step_fraction) if lowering_bias else limits.max_step_fraction
        dive = self.dive_at(start) if name == BIAS else Dive(survey=self._survey)
        shallowest, retreats, moved_pm = _Mark(state, dive.copy()), 0, 0.0
        while not is_close(value, target):
            job.raise_if_cancelled()
            before, old, value = state, value, self._next(name, value, target, share, closed)
            self._supervisor.write(name, value)
            job.report(start, value, target, _unit(name))
            # Long enough for this step and for the next, however the rate is measured.
            size = max(abs(value - old), self._largest_step(name, value, limits.max_step_fraction, closed))
            # Only a lower bias leads into a gap, so only there does each step wait for its read-back and Z.
            may_lag = not (lowering_bias or is_close(value, target))
            state = self._supervisor.confirm(self._dwell_s(name, size), may_lag=may_lag)
            if not closed:
                continue
            if lowering_bias:
                state = self._with_new_z(before, state)
                # A change of the tip can hide a fall, so a rise counts too, and so does the step before.
                earlier_pm, moved_pm = moved_pm, abs(before.z_pm - state.z_pm) / dive.scale(value)
                share *= _AIM_PM / max(moved_pm, min(earlier_pm, _AIM_PM), _AIM_PM / 2)
                share = min(max(share, _LEAST_SHARE), limits.max_step_fraction)
            dive.add(_step(before, state))
            if guarded and self._is_too_deep(dive, shallowest):
                state = self._measure_dive(state, dive)
                shallowest.dive.rescale(dive.survey)
                if self._is_too_deep(dive, shallowest):
                    retreats += 1
                    state = self._retreat(state, name, dive, shallowest, last=retreats == _MAX_RETREATS)
                    dive, value = shallowest.dive.copy(), getattr(state, name)
            if dive.depth_pm <= shallowest.dive.depth_pm:
                shallowest = _Mark(state, dive.copy())
            if lowering_bias and guarded:
                share = min(share, max(dive.share_to_edge() / _STEPS_TO_EDGE, _LEAST_SHARE_IN_A_DIVE))
            if name == BIAS:
                self.note_dive(value, dive)
        return state

    def measured_depth_pm(self, state: State) -> float:
        """Return how far the tip has dived here, measuring the junction first if that could matter."""
        limit_pm = self._supervisor.limits.max_dive_pm
        if self.dive_at(state.bias_mV).depth_pm > limit_pm / 4 and not self._is_surveyed(state.bias_mV):
            self.survey(state, most_pA=state.setpoint_pA)
        dive = self.dive_at(state.bias_mV)
        dive.rescale(self._survey or self.surveyor.latest)
        return min(dive.depth_pm, limit_pm)

    def with_present_z(self, state: State) -> State:
        """Return the state once Z can no longer be from before the last write."""
        z_delay_s = self.surveyor.latest.z_delay_s if self.surveyor.latest else 0.0
        if delay_s := self._supervisor.delay_s + z_delay_s:
            self._supervisor.wait(delay_s)
            return self._supervisor.check()
        return state

    def _with_new_z(self, before: State, state: State) -> State:
        """Wait for Z where it is read later, or less often, than the bias."""
        if self.surveyor.latest and self.surveyor.latest.z_delay_s:
            self._supervisor.wait(self.surveyor.latest.z_delay_s)
            state = self._supervisor.check()
        if state.z_pm != before.z_pm:
            return state
        visible = abs(state.bias_mV - before.bias_mV) >= _VISIBLE_SHARE * abs(before.bias_mV)
        return replace(state, z_pm=self._z_after_step.after(before.z_pm, should_differ=visible))

    def _is_too_deep(self, dive: Dive, shallowest: _Mark) -> bool:
        return self._is_past_limit(dive) and dive.depth_pm > shallowest.dive.depth_pm

    def _is_past_limit(self, dive: Dive) -> bool:
        return max(dive.depth_pm, dive.depth_from_steepness_pm()) > self._supervisor.limits.max_dive_pm

    def _is_surveyed(self, bias_mV: float) -> bool:
        return bool(self._survey and math.isclose(self._survey.bias_mV, bias_mV, rel_tol=_SURVEY_REACH))

    def _measure_dive(self, state: State, dive: Dive) -> State:
        """Judge an apparent dive again, without noise and spikes, and for the junction's own barrier."""
        sampled = self._averaged(self._supervisor.check())
        dive.add(_step(state, sampled))
        if self._is_past_limit(dive) and not self._is_surveyed(sampled.bias_mV):
            self.survey(sampled)
        dive.rescale(self._survey)
        return sampled

    def _retreat(self, state: State, name: str, dive: Dive, shallowest: _Mark, *, last: bool) -> State:
        """Go back, and raise if Z follows: drift or a change of the tip moves Z too, but for good."""
        back = self._averaged(self.run(Job(), state, name, getattr(shallowest.state, name)))
        if last or dive.excess_pm(_step(back, state)) > (dive.depth_pm - shallowest.dive.depth_pm) / 2:
            raise ZDive(
                f"At {getattr(state, name):.4g} {_unit(name)}, Z had fallen "
                f"{dive.depth_pm * dive.scale(state.bias_mV):.0f} pm further than the change explains."
            )
        return back

    def _averaged(self, state: State) -> State:
        latest = self.surveyor.latest
        self._supervisor.wait(latest.z_delay_s if latest else 0.0)
        count = self.surveyor.samples_for(latest.noise_pm / 2 if latest else 0.0)
        return replace(state, z_pm=median(self.surveyor.z.take(count)))

    def _next(self, name: str, value: float, target: float, share: float, closed: bool) -> float:
        largest = self._largest_step(name, value, share, closed)
        if closed and abs(target) < abs(value):
            largest /= 1 + share  # the share is of the smaller end
        largest = max(
            largest - self._supervisor.readbacks[name].error, largest / 2
        )  # from where it really is
        return min(max(target, value - largest), value + largest)

    def _largest_step(self, name: str, value: float, share: float, closed: bool) -> float:
        in_proportion = share * max(abs(value), LEAST_VALUE) if closed or name == SETPOINT else math.inf
        in_size = self._supervisor.limits.max_step_mV if name == BIAS else math.inf
        return min(in_proportion, in_size, self._rate(name) * _MOST_DWELL_S)

    def _dwell_s(self, name: str, step: float) -> float:
        return max(step / self._rate(name), _LEAST_DWELL_S)

    def _rate(self, name: str) -> float:
        limits = self._supervisor.limits
        return limits.ramp_mV_per_s if name == BIAS else limits.ramp_pA_per_s


def is_close(value: float, target: float) -> bool:
    return math.isclose(value, target, rel_tol=1e-6)


def _step(before: State, after: State) -> Step:
    return Step(setting_of(before), setting_of(after), before.z_pm - after.z_pm)


def _unit(name: str) -> str:
    return name.rpartition("_")[2]
