"""The microscope's head: a tip over a sample, with its own clock, between scans and sweeps."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tip as tips
from .environment import Environment
from .junction import CONTACT_MOHM, Bands, Junction
from .labs import Lab, make_lab
from .mounting import laid_out, mounted
from .numbers import finite, positive, rounded
from .sample import Sample
from .scanner import Drift, Piezo
from .signals import Signals
from .surface import FEW_POINTS, Mark, Points, crater, debris
from .sweep import LockIn
from .tip import Tip

_MOST_CHANGES_PER_HOUR = 3600.0  # near contact the law would give millions
_FIELD_MV = 2000.0  # V0: at this bias the tip changes twice as often
_BREAKDOWN_MV = 2500.0  # beyond this the field itself pulls atoms off, ever faster
_KNOT_NM = 0.03  # a held tip's way is sampled about this finely
_FEWEST_KNOTS = 6


class Head:
    """The settings, the tip and its wear. The loop counts as settled, since it needs about 1 ms."""

    def __init__(
        self,
        sample: Sample,
        seed: int = 0,
        tip: str | Tip = "sharp",
        environment: Environment | None = None,
        lab: str | Lab = "default",
    ) -> None:
        rngs = np.random.default_rng(seed).spawn(6)
        tip_rng, drift_rng, noise_rng, self._rng, place_rng, self._states_rng = rngs
        self.lab = lab = make_lab(lab, seed)
        self.environment = environment or lab.environment
        self.sample = sample = laid_out(sample, lab, place_rng)
        self.ground = mounted(sample, lab.dirt, self.environment, place_rng)
        self.tip = tips.make_tip(tip, tip_rng) if isinstance(tip, str) else tip
        if isinstance(tip, str) and tip != "sharp":
            self.tip = tips.with_new_states(self.tip, self._states_rng)
        self.lockin = LockIn()
        self.tip_changes = self.crashes = self.pulses = self.molecules_moved = 0
        self.time_s = 0.0
        self.crashed = self.withdrawn = False

        self._bands = Bands(sample.sublattices, self.environment.temperature_K, sample.energy_step_meV)
        self._drift, self.piezo = Drift(self.environment, drift_rng), Piezo(self.environment)
        self.signals = Signals(self.environment, noise_rng)
        self.wear_left = self._rng.exponential()  # the tip changes when its integrated rate reaches this
        self._bias_mV = float(self.output_mV(sample.start_bias_mV))
        self._setpoint_pA = float(rounded(sample.start_setpoint_pA, self.environment.current_step_pA))
        self._feedback, self._gain = True, lab.gain_nm_per_s
        self._junction = self.junction_at(self._bias_mV)
        self._gap_nm = self._first_gap_nm = self._junction.gap_nm(self._setpoint_pA)
        self._z_pm = 0.0
        self._settle()

    @property
    def bias_mV(self) -> float:
        return self._bias_mV

    @bias_mV.setter
    def bias_mV(self, value: float) -> None:
        self._bias_mV = float(self.output_mV(finite(value, "The bias")))
        self._junction = self.junction_at(self._bias_mV)
        self._settle()

    @property
    def setpoint_pA(self) -> float:
        return self._setpoint_pA

    @setpoint_pA.setter
    def setpoint_pA(self, value: float) -> None:
        step_pA = self.environment.current_step_pA
        self._setpoint_pA = max(float(rounded(positive(value, "The setpoint"), step_pA)), step_pA)
        self._settle()

    @property
    def gain(self) -> float:
        """The integral gain K, in nm/s."""
        return self._gain

    @gain.setter
    def gain(self, value: float) -> None:
        self._gain = positive(value, "The gain")

    @property
    def feedback(self) -> bool:
        """Switching it on brings a withdrawn tip back, which also clears a crash."""
        return self._feedback

    @feedback.setter
    def feedback(self, on: bool) -> None:
        self._settle()
        self._feedback = bool(on)
        if on and self.withdrawn:
            self.withdrawn = self.crashed = False
        self._settle()

    @property
    def z_pm(self) -> float:
        """The z output; larger is further from the sample."""
        return self._z_pm

    @z_pm.setter
    def z_pm(self, value: float) -> None:
        if self._feedback:
            raise ValueError("Feedback is on, and sets z itself. Switch it off first.")
        reach_pm = 1e3 * self.environment.z_range_nm
        value = min(max(finite(value, "z"), -reach_pm), reach_pm)
        if self.withdrawn:
            self.withdrawn = self.crashed = False
        elif not self.crashed:
            self.piezo.command_nm[2] += (value - self._z_pm) / 1e3
        if not self.crashed:
            self._z_pm = value
        self._settle()

    @property
    def sent_nm(self) -> NDArray:
        """Where the tip has been sent, (x, y) in scanner coordinates."""
        return self.piezo.command_nm[:2].copy()

    @property
    def junction(self) -> Junction:
        return self._junction

    @property
    def z_reading_pm(self) -> float:
        """One reading of z, with the noise that the loop follows."""
        z_pm = self.z_pm
        if self.environment.noisy_z_readback and self._feedback and not self.is_touching:
            z_pm += self.signals.noise.z_reading_pm(self._junction, self._setpoint_pA, self.time_s)
        return float(rounded(z_pm, self.environment.z_step_pm))

    @property
    def marks(self) -> list[Mark]:
        """Truth: the craters and debris that crashes and pulses have left."""
        return self.ground.marks

    @property
    def gap_nm(self) -> float:
        """Truth: the distance from contact."""
        return self._gap_nm

    @property
    def current_pA(self) -> float:
        """One reading, with the bias's sign."""
        limit_pA = self.environment.preamplifier_range_pA
        current_pA = limit_pA if self.is_touching else self._junction.current_pA(self._gap_nm)
        reading_pA = current_pA + self.signals.noise.reading_pA(self._junction, current_pA)
        reading_pA = min(float(rounded(reading_pA, self.environment.current_step_pA)), limit_pA)
        return -reading_pA if self._bias_mV < 0 else reading_pA

    @property
    def drift_nm(self) -> NDArray:
        """Truth: how far the sample has moved, (x, y). Adding this to a frame's center follows it."""
        return self._drift.offset_nm(self.time_s)[:2]

    @property
    def position_nm(self) -> NDArray:
        """Truth: where on the sample the tip is."""
        return (self.piezo.command_nm + self.piezo.creep_nm)[:2] - self.drift_nm

    @property
    def changes_per_hour(self) -> float:
        """Truth: the tip's present rate of change."""
        return float(self.change_rate_per_hour(self._bias_mV, self._gap_nm))

    def change_rate_per_hour(self, bias_mV: Any, gap_nm: Any) -> Any:
        """Return L0 (1 + (R0 / R)^2 + (V / V0)^4), and far more past breakdown, for numbers or arrays."""
        closeness = (
            self.sample.changing_MOhm / CONTACT_MOHM * math.e ** (-self._junction.decay_per_nm * gap_nm)
        )
        beyond_mV = abs(bias_mV) - _BREAKDOWN_MV
        stress = closeness**2 + (bias_mV / _FIELD_MV) ** 4 + (beyond_mV > 0) * (beyond_mV / 10) ** 2
        least = min if isinstance(stress, float) else np.minimum  # numpy is slow on single numbers
        per_hour = least(self.environment.tip_changes_per_hour * (1 + stress), _MOST_CHANGES_PER_HOUR)
        return per_hour * (not (self.withdrawn or self.crashed))

    def output_mV(self, bias_mV: Any) -> Any:
        """Return what the converter makes of a bias, or of an array of them."""
        return rounded(bias_mV, self.environment.bias_step_mV)

    def wait(self, duration_s: float) -> None:
        """Let time pass with the tip at rest."""
        if not 0 <= duration_s < math.inf:
            raise ValueError(f"A wait must be 0 s or more, and finite; got {duration_s}.")
        end_s = self.time_s + duration_s
        while self._next_change_s < end_s - self.time_s:
            self.rest(self._next_change_s)
            self.change_tip()
        self.rest(max(end_s - self.time_s, 0.0))

    def move_to(self, x_nm: float, y_nm: float) -> None:
        """Send the tip to a place. A scan leaves it at the start of its last line."""
        self.piezo.command_nm[:2] = finite(x_nm, "x"), finite(y_nm, "y")
        self._settle()

    def glide_to(self, x_nm: float, y_nm: float, duration_s: float) -> None:
        """Move the tip at a steady speed. With z held it crashes into whatever stands in its way."""
        start_nm, way_nm = self.sent_nm, np.array([finite(x_nm, "x"), finite(y_nm, "y")]) - self.sent_nm
        if not (self._feedback or self.withdrawn or self.crashed):
            shares = np.linspace(0, 1, min(2 + int(math.hypot(*way_nm) / 0.1), 100_000))
            ground_pm = self._ground_pm(Points(self.position_nm, *np.outer(way_nm, shares)), self.tip)
            if len(hits := np.flatnonzero(ground_pm - ground_pm[0] >= 1e3 * self._gap_nm)):
                self._crash_at(self.position_nm + shares[hits[0]] * way_nm)
        self.piezo.glide(np.append(way_nm, 0) / positive(duration_s, "The time"), np.array([duration_s]))
        self._pass_time(duration_s)
        self.move_to(*start_nm + way_nm)

    def rest(self, duration_s: float, wear: float | None = None) -> None:
        """Let time pass without a change of the tip. `wear` replaces that of the present bias and gap."""
        self._pass_time(duration_s, wear)
        self.piezo.rest(duration_s)
        self._settle()

    def held_path(self, duration_s: float) -> tuple[NDArray, Points, NDArray]:
        """Return some times from now, and the place and gap at each if the tip is left alone with z held."""
        times_s, errors_nm = self._straying_nm(duration_s, _FEWEST_KNOTS)
        if (count := int(math.dist(errors_nm[0], errors_nm[-1]) / _KNOT_NM)) > _FEWEST_KNOTS:
            times_s, errors_nm = self._straying_nm(duration_s, min(count, FEW_POINTS))
        x_nm, y_nm, z_nm = (errors_nm - errors_nm[0]).T
        places = Points(self.sent_nm + errors_nm[0, :2], x_nm, y_nm)
        ground_pm = self._ground_pm(places, self.tip)
        return times_s, places, self._gap_nm + z_nm - (ground_pm - ground_pm[0]) / 1e3

    def currents_pA(self, places: Points, biases_mV: NDArray) -> NDArray:
        """Return the noiseless current, [place, bias], at the present gap. The biases are true ones."""
        return self._junction.current_pA(self._gap_nm) * self.spectra(places, biases_mV)

    def spectra(self, places: Points, biases_mV: NDArray) -> NDArray:
        """Return the same, over the current's magnitude at the present bias."""
        gap_nm = self._junction.gap_nm(self._setpoint_pA)
        return self.ground.spectra(places, self.tip, self._junction, gap_nm, biases_mV)

    def jitter_pm(self, count: int, tick_s: float, gap_nm: float) -> NDArray:
        """Return by how much noise and hopping atoms narrow the gap, at each of some ticks from now."""
        noise, closeness = (
            self.signals.sweep_noise,
            self.sample.hopping_MOhm / self._junction.metal_MOhm(gap_nm),
        )
        jitter_pm = noise.height_pm(self._junction.decay_per_nm, self.time_s, tick_s, count)
        for source, hops in self.signals.hops(self.tip, self._junction, closeness):
            jitter_pm += noise.hopping_pm(source, hops, tick_s, count)
        return jitter_pm

    def withdraw(self) -> None:
        self._feedback, self.withdrawn = False, True
        self._z_pm = 1e3 * self.environment.z_range_nm
        self._settle()

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse the bias with z held."""
        strength = tips.pulse_strength(finite(bias_mV, "The pulse"), positive(duration_s, "Its duration"))
        self.wait(duration_s)
        self.pulses += 1
        self._condition(strength)

    def poke(self, depth_nm: float) -> None:
        """Push the tip this far past contact, and pull it back."""
        self._condition(tips.poke_strength(positive(depth_nm, "The depth")))

    def change_tip(self) -> None:
        """Make the next spontaneous change happen now."""
        self.tip_changes += 1
        self.wear_left = self._rng.exponential()
        self._fit_tip(tips.after_change(self.tip, self._rng))

    def crash(self) -> None:
        """Drive the tip into the sample. It stays there, with the current saturated, until withdrawn."""
        if not self.crashed:
            self._crash_at(self.position_nm)

    @property
    def is_touching(self) -> bool:
        return self.crashed and not self.withdrawn

    @property
    def _gap_MOhm(self) -> float:
        return self._junction.metal_MOhm(self._gap_nm)

    @property
    def _next_change_s(self) -> float:
        per_hour = self.changes_per_hour
        return 3600 * max(self.wear_left, 0.0) / per_hour if per_hour else math.inf

    def junction_at(self, bias_mV: float) -> Junction:
        """Return the junction that the present tip would make at a bias."""
        true_mV = bias_mV + self.environment.bias_offset_mV
        junction = self._bands.junction(true_mV, self.tip.barrier_eV, self.environment)
        if abs(true_mV) < 3 * self.environment.bias_noise_mV:  # noise cancels it, leaving no current to hold
            return replace(junction, contact_pA=0.0)
        return junction

    def _pass_time(self, duration_s: float, wear: float | None = None) -> None:
        self.wear_left -= self.changes_per_hour * duration_s / 3600 if wear is None else wear
        self.time_s += duration_s

    def _straying_nm(self, duration_s: float, count: int) -> tuple[NDArray, NDArray]:
        times_s = duration_s * (np.arange(count) / (count - 1)) ** 1.5  # creep is quickest at first
        return times_s, self.piezo.creep_after_nm(times_s) - self._drift.offset_nm(self.time_s + times_s)

    def _fit_tip(self, tip: Tip) -> None:
        self.tip = tips.with_new_states(tip, self._states_rng)
        self._junction = self.junction_at(self._bias_mV)
        self._settle()

    def _crash_at(self, place_nm: NDArray) -> None:
        self.crashed, self._gap_nm = True, 0.0
        self.crashes += 1
        self.marks.append(crater(place_nm, self._rng))
        self._fit_tip(tips.after_crash(self.tip, self._rng))

    def _condition(self, strength: float) -> None:
        tip = self.tip if self.withdrawn else tips.after_conditioning(self.tip, strength, self._rng)
        if tip is not self.tip:
            self.marks.extend(debris(self.position_nm, strength, self._rng))
            self._fit_tip(tip)

    def _ground_pm(self, points: Points, tip: Tip) -> NDArray:
        return self.ground.contour_pm(points, tip, self._junction, self._gap_nm)

    def _settle(self) -> None:
        """Bring z and the gap up to date, and crash if no gap is left."""
        if self.is_touching:
            return
        if self._feedback:
            saturated = self._setpoint_pA >= self.environment.preamplifier_range_pA
            self._gap_nm = 0.0 if saturated else self._junction.gap_nm(self._setpoint_pA)
            self.piezo.command_nm[2] = self._gap_nm - self._first_gap_nm
        error_nm = self.piezo.creep_nm - self._drift.offset_nm(self.time_s)
        x_nm, y_nm, _ = (self.piezo.command_nm + error_nm).tolist()
        ground_pm = self.ground.at_rest_pm(x_nm, y_nm, self.tip, self._junction, self._gap_nm)
        wanted_pm = ground_pm + 1e3 * (self._gap_nm - float(error_nm[2]))
        if self._feedback:
            reach_pm = 1e3 * self.environment.z_range_nm
            self._z_pm = min(max(wanted_pm, -reach_pm), reach_pm)
        self._gap_nm += (self._z_pm - wanted_pm) / 1e3
        if self._gap_nm <= 0:
            self.crash()
