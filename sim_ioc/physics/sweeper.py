"""A sweep under way: the current at each point, while the held tip drifts, creeps and may change."""

import math

import numpy as np
from numpy.typing import NDArray

from .head import Head
from .signals import LockInFilter
from .states import between_rows
from .sweep import SimulatedSpectrum, SweepPlan

_BLOCK_TICKS = 2048  # computed at once


class Sweeper:
    """Holds z on creation. The head keeps the bias that set the height, and `bias_mV` is the swept one."""

    def __init__(self, head: Head, plan: SweepPlan) -> None:
        self._head, self.plan, self._lockin = head, plan, head.lockin
        self.spectrum = SimulatedSpectrum.blank(plan, head.sent_nm, head.position_nm, head.tip)
        self.ticks_done, self._is_tripped = 0, False
        self._held_mV, self._had_feedback = head.bias_mV, head.feedback
        self._biases_mV = head.output_mV(plan.axis) if plan.of_bias else np.full(plan.points, head.bias_mV)
        self._heights_pm = plan.offset_pm + (np.zeros(plan.points) if plan.of_bias else plan.axis)
        self._counts = np.zeros(2 * plan.points)
        self._sums_pA = np.zeros((3, 2 * plan.points))  # of the current, X and Y
        self._filter = LockInFilter()
        self.bias_mV, self.height_pm, self.current_pA = head.bias_mV, 0.0, 0.0  # as at the last point
        self._has_moved_bias = False
        if plan.holds_z or not plan.of_bias:
            head.feedback = False
        self._ramp_to(self._biases_mV[0])

    @property
    def is_over(self) -> bool:
        return self._is_tripped or self.ticks_done == self.plan.ticks

    def run(self, count: int) -> None:
        """Measure up to `count` more points."""
        last = min(self.ticks_done + count, self.plan.ticks)
        while self.ticks_done < last and not self._is_tripped:
            ticks = np.arange(self.ticks_done, min(last, self.ticks_done + _BLOCK_TICKS))
            if self._head.feedback:
                self._follow(ticks)
            else:
                self._hold(ticks)

    def close_loop(self) -> None:
        """Switch feedback on in mid-sweep, at whatever the bias is."""
        self._head.bias_mV, self._has_moved_bias, self.height_pm = self.bias_mV, True, 0.0
        self._head.feedback = True

    def finish(self, restores_bias: bool = True, restores_feedback: bool = True) -> None:
        """Bring back the bias and then the feedback. A withdrawn tip stays withdrawn."""
        head = self._head
        if not (restores_bias and self.plan.restores_bias):
            head.bias_mV = self.bias_mV
        elif self._has_moved_bias:
            self._ramp_to(self._held_mV)
            head.bias_mV = self._held_mV
        else:
            self._ramp_to(head.bias_mV)
        if restores_feedback and self._had_feedback and not head.withdrawn:
            head.feedback = True

    def _ramp_to(self, bias_mV: float) -> None:
        self._head.wait(abs(bias_mV - self.bias_mV) / self.plan.slew_mV_per_s + self.plan.settle_s)
        self._move_bias(float(bias_mV))

    def _move_bias(self, bias_mV: float) -> None:
        head = self._head
        if head.feedback:
            if bias_mV * self.bias_mV <= 0:  # on the way the current vanishes, and the tip dives
                head.crash()
            head.bias_mV, self._has_moved_bias = bias_mV, True
        self.bias_mV = bias_mV

    def _follow(self, ticks: NDArray) -> None:
        """Sweep with the loop closed, which keeps the current at the setpoint until the tip crashes."""
        currents_pA = []
        for point in self.plan.schedule(ticks)[1]:
            self._move_bias(float(self._biases_mV[point]))
            self._head.wait(self.plan.point_time_s)
            currents_pA.append(self._head.current_pA)
        self._store(ticks, np.array(currents_pA), None)

    def _hold(self, ticks: NDArray) -> None:
        """Measure these ticks, or as many as pass before the tip changes, crashes or trips the guard."""
        head, plan, tick_s = self._head, self.plan, self.plan.point_time_s
        points = plan.schedule(ticks)[1]
        biases_mV, heights_pm = self._biases_mV[points], self._heights_pm[points]
        times_s = (np.arange(len(ticks)) + 0.5) * tick_s
        knots_s, places, held_nm = head.held_path(len(ticks) * tick_s)
        gaps_nm = np.interp(times_s, knots_s, held_nm) + heights_pm / 1e3
        if not plan.of_bias:
            gaps_nm += head.piezo.z_creep_nm(heights_pm / 1e3, tick_s)

        # Currents at the first gap, at a few places along the tip's way: [place, point, swing].
        swung_mV = self._biases_mV[:, None] + self._lockin.swings_mV + head.environment.bias_offset_mV
        tabulated_pA = head.currents_pA(places, swung_mV.ravel()).reshape(len(knots_s), *swung_mV.shape)
        knots = np.interp(times_s, knots_s, np.arange(len(knots_s)))
        before = np.minimum(knots.astype(np.intp), len(knots_s) - 2)
        currents_pA = tabulated_pA[before, points]
        currents_pA += (knots - before)[:, None] * (tabulated_pA[before + 1, points] - currents_pA)

        jitter_nm = head.jitter_pm(len(ticks), tick_s, float(gaps_nm.min())) / 1e3
        closer_nm = head.gap_nm + jitter_nm - gaps_nm
        currents_pA *= np.exp(np.minimum(head.junction.decay_per_nm * closer_nm, 200))[:, None]
        touches = (gaps_nm <= 0) | head.is_touching
        limit_pA = head.environment.preamplifier_range_pA
        currents_pA[touches] = np.copysign(2 * limit_pA, biases_mV[touches, None])
        mean_pA, harmonic_pA = self._measured_pA(currents_pA, biases_mV)

        wear = np.cumsum(head.change_rate_per_hour(biases_mV, np.maximum(gaps_nm, 0))) * tick_s / 3600
        changes, crashes = wear >= head.wear_left, touches & (not head.crashed)
        trips = (mean_pA < plan.guard_pA[0]) | (mean_pA > plan.guard_pA[1])
        events = np.flatnonzero(changes | crashes | trips)
        last = events[0] if len(events) else len(ticks) - 1
        done = slice(last + 1)

        way_nm = between_rows(np.column_stack([places.x_nm, places.y_nm]), knots[done]).mean(0)
        self._note_truth(places.origin_nm + way_nm, float(abs(currents_pA[done]).max()), last + 1)
        self._store(ticks[done], mean_pA[done], None if harmonic_pA is None else harmonic_pA[done])
        self.bias_mV, self.height_pm = float(biases_mV[last]), float(heights_pm[last])
        head.rest((last + 1) * tick_s, wear=wear[last])
        if not plan.of_bias:
            head.piezo.remember_z(heights_pm[done] / 1e3, tick_s)
        self._is_tripped = bool(trips[last])
        if crashes[last]:
            head.crash()
        elif changes[last]:
            head.change_tip()

    def _measured_pA(self, currents_pA: NDArray, biases_mV: NDArray) -> tuple[NDArray, NDArray | None]:
        """Pass the currents, [tick, swing], through the preamplifier: their mean and first harmonic."""
        head, tick_s, lockin = self._head, self.plan.point_time_s, self._lockin
        environment, noise = head.environment, head.signals.sweep_noise
        limit_pA = environment.preamplifier_range_pA
        steps_mV = np.diff(biases_mV, prepend=self.bias_mV)
        if not self.plan.backward:  # the flight back is not measured
            steps_mV[steps_mV * (self.plan.axis[-1] - self.plan.axis[0]) < 0] = 0
        # At a turn the bias stands still for a point, and its charging current with it.
        charging_pA = environment.capacitance_pF * steps_mV / tick_s / 1e3
        clean_pA = currents_pA.mean(1)
        changes_pA = np.diff(np.clip(clean_pA, -limit_pA, limit_pA), prepend=0.0)
        slopes = np.divide(changes_pA, steps_mV, out=np.zeros_like(steps_mV), where=steps_mV != 0)
        slopes[0] = slopes[min(1, len(slopes) - 1)] * (len(slopes) > 1)
        densities = noise.current_density(np.minimum(abs(clean_pA), limit_pA), slopes)
        added_pA = charging_pA + noise.current_pA(densities, head.time_s, tick_s)
        clipped_pA = np.clip(currents_pA + added_pA[:, None], -limit_pA, limit_pA)
        if not lockin.amplitude_mV:
            return clipped_pA[:, 0], None
        harmonic_pA = lockin.demodulated_pA(clipped_pA, environment.capacitance_pF)
        harmonic_pA += noise.harmonic_pA(densities, tick_s)
        return clipped_pA.mean(1), self._filter(harmonic_pA, tick_s, lockin.time_constant_s)

    def _note_truth(self, place_nm: NDArray, peak_pA: float, count: int) -> None:
        spectrum = self.spectrum
        spectrum.true_place_nm += count / (self.ticks_done + count) * (place_nm - spectrum.true_place_nm)
        spectrum.true_peak_pA = max(spectrum.true_peak_pA, peak_pA)

    def _store(self, ticks: NDArray, current_pA: NDArray, harmonic_pA: NDArray | None) -> None:
        plan, size = self.plan, len(self._counts)
        back, points = plan.schedule(ticks)
        slots = back * plan.points + points
        self._counts += np.bincount(slots, minlength=size)
        curves = [current_pA] if harmonic_pA is None else [current_pA, harmonic_pA.real, harmonic_pA.imag]
        for sums_pA, curve in zip(self._sums_pA, curves, strict=False):
            sums_pA += np.bincount(slots, curve, size)
        means_pA = np.where(self._counts == plan.repeats, self._sums_pA / plan.repeats, math.nan)
        self.spectrum.currents_pA.flat[:] = means_pA[0]
        if self._lockin.amplitude_mV:
            self.spectrum.harmonics_pA.flat[:] = means_pA[1] + 1j * means_pA[2]
        self.ticks_done += len(ticks)
        self.current_pA = float(current_pA[-1])
