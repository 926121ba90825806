"""The microscope: a tip over a sample, with its own clock. It has no limits and does as it is told."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tip as tips
from .contour import Ground
from .crystal import Crystal
from .dirt import Patches
from .environment import Environment
from .junction import Bands, Junction
from .labs import Lab, make_lab
from .molecules import Molecules
from .raster import Raster, SimulatedFrame
from .samples import Sample
from .scanner import Drift, Path, Piezo, travel
from .signals import Signals
from .surface import Mark, Points, Terraces, crater, debris
from .tip import Tip

_BLOCK_TICKS = 1 << 15  # computed at once: few enough to stay in the processor's cache
_MOST_CHANGES_PER_HOUR = 3600.0  # near contact the law would give millions
_FIELD_MV = 2000.0  # V0: at this bias the tip changes twice as often


class Microscope:
    """A simulated microscope. The same seed and the same commands give the same frames.

    Between scans the loop is taken as settled, since it needs about a millisecond.

    Parameters
    ----------
    sample
        From `make_sample` or `sample_from_image`.
    seed
        Chooses the tip, the noise, the dirt and a random laboratory.
    tip
        A name in `TIPS`, or a `Tip`.
    environment
        Replaces the laboratory's own.
    lab
        A name in `LABS`, "random", or a `Lab`.

    Attributes
    ----------
    tip_changes, crashes, pulses, molecules_moved
        Truth: how many there have been. A change by a pulse or a crash is not counted as a tip change, and a
        molecule counts each time that it moves.
    """

    def __init__(
        self,
        sample: Sample,
        seed: int = 0,
        tip: str | Tip = "sharp",
        environment: Environment | None = None,
        lab: str | Lab = "default",
    ) -> None:
        tip_rng, drift_rng, noise_rng, self._rng, place_rng = np.random.default_rng(seed).spawn(5)
        self.lab = lab = make_lab(lab, seed)
        self.environment = environment or lab.environment
        if lab.terrace_width_nm:
            sample = _with_steps(sample, lab.terrace_width_nm, place_rng.uniform(-0.5, 0.5))
        self.sample = sample
        is_dirty = lab.dirt.middle_share or lab.dirt.coverage
        dirt = Patches(lab.dirt, sample.raster, place_rng) if is_dirty else None
        self._ground = Ground(sample.surface, self.environment.tilt_pm_per_nm, dirt)
        self.tip = tips.make_tip(tip, tip_rng) if isinstance(tip, str) else tip
        self.tip_changes = self.crashes = self.pulses = self.molecules_moved = 0
        self.time_s = 0.0
        self.crashed = self.withdrawn = False
        self.frame: SimulatedFrame | None = None  # the one last started
        self.lines_done = 0
        self.scanning = False

        self._bands = Bands(sample.sublattices, self.environment.temperature_K)
        self._drift, self._piezo = Drift(self.environment, drift_rng), Piezo(self.environment)
        self.signals = Signals(self.environment, noise_rng)
        self._wear_left = self._rng.exponential()  # the tip changes when its integrated rate reaches this
        self._bias_mV = float(_rounded(sample.start_bias_mV, self.environment.bias_step_mV))
        self._setpoint_pA = float(_rounded(sample.start_setpoint_pA, self.environment.current_step_pA))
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
        self._bias_mV = float(_rounded(_finite(value, "The bias"), self.environment.bias_step_mV))
        self._junction = self.junction_at(self._bias_mV)
        self._settle()

    @property
    def setpoint_pA(self) -> float:
        return self._setpoint_pA

    @setpoint_pA.setter
    def setpoint_pA(self, value: float) -> None:
        step_pA = self.environment.current_step_pA
        self._setpoint_pA = max(float(_rounded(_positive(value, "The setpoint"), step_pA)), step_pA)
        self._settle()

    @property
    def gain(self) -> float:
        """The integral gain K, in nm/s."""
        return self._gain

    @gain.setter
    def gain(self, value: float) -> None:
        self._gain = _positive(value, "The gain")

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

    @property
    def z_reading_pm(self) -> float:
        """One reading of z, with the noise that the loop follows."""
        z_pm = self.z_pm
        if self.environment.noisy_z_readback and self._feedback and not self._touching:
            z_pm += self.signals.noise.z_reading_pm(self._junction, self._setpoint_pA, self.time_s)
        return float(_rounded(z_pm, self.environment.z_step_pm))

    @property
    def marks(self) -> list[Mark]:
        """Truth: the craters and debris that crashes and pulses have left."""
        return self._ground.marks

    @property
    def gap_nm(self) -> float:
        """Truth: the distance from contact."""
        return self._gap_nm

    @property
    def current_pA(self) -> float:
        """One reading, with the bias's sign."""
        limit_pA = self.environment.preamplifier_range_pA
        current_pA = limit_pA if self._touching else self._junction.current_pA(self._gap_nm)
        reading_pA = current_pA + self.signals.noise.reading_pA(self._junction, current_pA)
        reading_pA = min(float(_rounded(reading_pA, self.environment.current_step_pA)), limit_pA)
        return -reading_pA if self._bias_mV < 0 else reading_pA

    @property
    def drift_nm(self) -> NDArray:
        """Truth: how far the sample has moved, (x, y). Adding this to a frame's center follows it."""
        return self._drift.offset_nm(self.time_s)[:2]

    @property
    def position_nm(self) -> NDArray:
        """Truth: where on the sample the tip is."""
        return (self._piezo.command_nm + self._piezo.creep_nm)[:2] - self.drift_nm

    @property
    def changes_per_hour(self) -> float:
        """Truth: the tip's present rate of change, L0 (1 + (R0 / R)^2 + (V / V0)^4)."""
        stress = (self.sample.changing_MOhm / self._gap_MOhm) ** 2 + (self._bias_mV / _FIELD_MV) ** 4
        per_hour = min(self.environment.tip_changes_per_hour * (1 + stress), _MOST_CHANGES_PER_HOUR)
        return 0.0 if self.withdrawn or self.crashed else per_hour

    def wait(self, duration_s: float) -> None:
        """Let time pass with the tip at rest."""
        if not 0 <= duration_s < math.inf:
            raise ValueError(f"A wait must be 0 s or more, and finite; got {duration_s}.")
        end_s = self.time_s + duration_s
        while self._next_change_s < end_s - self.time_s:
            self._rest(self._next_change_s)
            self.change_tip()
        self._rest(max(end_s - self.time_s, 0.0))

    def move_to(self, x_nm: float, y_nm: float) -> None:
        """Send the tip to a place. A scan leaves it at the start of its last line."""
        self._piezo.command_nm[:2] = _finite(x_nm, "x"), _finite(y_nm, "y")
        self._settle()

    def withdraw(self) -> None:
        self._feedback, self.withdrawn = False, True
        self._z_pm = 1e3 * self.environment.z_range_nm
        self._settle()

    def pulse(self, bias_mV: float, duration_s: float) -> None:
        """Pulse the bias with z held."""
        strength = tips.pulse_strength(_finite(bias_mV, "The pulse"), _positive(duration_s, "Its duration"))
        self.wait(duration_s)
        self.pulses += 1
        self._condition(strength)

    def poke(self, depth_nm: float) -> None:
        """Push the tip this far past contact, and pull it back."""
        self._condition(tips.poke_strength(_positive(depth_nm, "The depth")))

    def change_tip(self) -> None:
        """Make the next spontaneous change happen now."""
        self.tip_changes += 1
        self._wear_left = self._rng.exponential()
        self._fit_tip(tips.after_change(self.tip, self._rng))

    def crash(self) -> None:
        """Drive the tip into the sample. It stays there, with the current saturated, until withdrawn."""
        if not self.crashed:
            self._crash_at(self.position_nm)

    def clone(self, seed: int = 0) -> "Microscope":
        """Return a twin with this tip for good, and other noise, to measure what a setting truly gives."""
        shared = (
            self.sample,
            self.sample.surface,
            self.lab,
            self.environment,
            self._bands,
            self._drift,
            self.frame,
        )
        twin = copy.deepcopy(self, {id(part): part for part in shared})
        twin.environment = replace(self.environment, tip_changes_per_hour=0.0)
        twin.scanning = False
        twin._rng = np.random.default_rng([seed, 2])
        twin.signals.noise.reseed(np.random.default_rng([seed, 1]))
        return twin

    def scan(self, raster: Raster | None = None) -> SimulatedFrame:
        """Take a whole frame; by default the sample's usual one."""
        frame = self.start_scan(raster or self.sample.raster)
        self.scan_lines(frame.raster.lines)
        return frame

    def start_scan(self, raster: Raster) -> SimulatedFrame:
        """Go to a frame's first line, and return the blank frame that `scan_lines` fills."""
        self.move_to(*raster.line_centers_nm([0])[0] - raster.axes[0] * raster.width_nm / 2)
        self.frame, self.lines_done, self.scanning = SimulatedFrame.blank(raster), 0, True
        self.signals.begin()
        return self.frame

    def scan_lines(self, count: int) -> None:
        """Scan up to `count` more lines of the frame last started."""
        if not (self.scanning and self.frame):
            return
        raster = self.frame.raster
        last = min(self.lines_done + count, raster.lines)
        block = 1 if self._loose_molecules else max(_BLOCK_TICKS // (2 * raster.pixels), 1)
        while self.lines_done < last:
            if self._next_change_s < raster.line_time_s:
                before = self.tip, self._next_change_s / raster.line_time_s
                self.change_tip()
                self._scan_block(self.frame, 1, before)
            else:
                calm_lines = self._next_change_s / raster.line_time_s
                self._scan_block(self.frame, int(min(last - self.lines_done, block, calm_lines)))
        if self.lines_done == raster.lines:
            self.stop_scan()

    def stop_scan(self) -> None:
        self.scanning = False
        self._settle()

    @property
    def _touching(self) -> bool:
        return self.crashed and not self.withdrawn

    @property
    def _gap_MOhm(self) -> float:
        return self._junction.metal_MOhm(self._gap_nm)

    @property
    def _loose_molecules(self) -> Molecules | None:
        """The molecules, if the tip is close enough to drag any."""
        surface = self._ground.surface
        return surface if isinstance(surface, Molecules) and self._gap_MOhm < surface.safe_MOhm else None

    @property
    def _next_change_s(self) -> float:
        per_hour = self.changes_per_hour
        return 3600 * max(self._wear_left, 0.0) / per_hour if per_hour else math.inf

    def junction_at(self, bias_mV: float) -> Junction:
        """Return the junction that the present tip would make at a bias."""
        true_mV = bias_mV + self.environment.bias_offset_mV
        junction = self._bands.junction(true_mV, self.tip.barrier_eV, self.environment)
        if abs(true_mV) < 3 * self.environment.bias_noise_mV:  # noise cancels it, leaving no current to hold
            return replace(junction, contact_pA=0.0)
        return junction

    def _pass_time(self, duration_s: float) -> None:
        self._wear_left -= self.changes_per_hour * duration_s / 3600
        self.time_s += duration_s

    def _rest(self, duration_s: float) -> None:
        self._pass_time(duration_s)
        self._piezo.rest(duration_s)
        self._settle()

    def _fit_tip(self, tip: Tip) -> None:
        self.tip = tip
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
        return self._ground.contour_pm(points, tip, self._junction, self._gap_nm)

    def _settle(self) -> None:
        """Bring z and the gap up to date, and crash if no gap is left."""
        if self._touching:
            return
        if self._feedback:
            saturated = self._setpoint_pA >= self.environment.preamplifier_range_pA
            self._gap_nm = 0.0 if saturated else self._junction.gap_nm(self._setpoint_pA)
            self._piezo.command_nm[2] = self._gap_nm - self._first_gap_nm
        error_nm = self._piezo.creep_nm - self._drift.offset_nm(self.time_s)
        x_nm, y_nm, _ = (self._piezo.command_nm + error_nm).tolist()
        ground_pm = self._ground.at_rest_pm(x_nm, y_nm, self.tip, self._junction, self._gap_nm)
        wanted_pm = ground_pm + 1e3 * (self._gap_nm - float(error_nm[2]))
        if self._feedback:
            reach_pm = 1e3 * self.environment.z_range_nm
            self._z_pm = min(max(wanted_pm, -reach_pm), reach_pm)
        self._gap_nm += (self._z_pm - wanted_pm) / 1e3
        if self._gap_nm <= 0:
            self.crash()

    def _drag_molecule(self, line_pm: NDArray, path: Path) -> None:
        """Let the tip drag a molecule during this line, and rewrite the rest of the line if it does."""
        molecules = self._loose_molecules
        if molecules and (drag := molecules.drag(path.points, path.tick_s, self._gap_MOhm, self._rng)):
            self._ground.surface = drag.after
            self.molecules_moved += 1
            line_pm[drag.first_tick : drag.last_tick] = line_pm[drag.first_tick]
            line_pm[drag.last_tick :] = self._ground_pm(path.points, self.tip)[0, drag.last_tick :]

    def _scan_block(self, frame: SimulatedFrame, count: int, before: tuple[Tip, float] | None = None) -> None:
        """Scan whole lines. `before` is an earlier tip, and the share of the line that it still scanned."""
        path = travel(frame.raster, self.lines_done, count, self.time_s, self._piezo, self._drift)
        ground_pm = self._ground_pm(path.points, self.tip)
        if before:
            early = np.s_[:, : 1 + int(before[1] * ground_pm.shape[1])]
            ground_pm[early] = self._ground_pm(path.points, before[0])[early]
        self._drag_molecule(ground_pm[0], path)
        closeness = self.sample.hopping_MOhm / self._gap_MOhm
        ground_pm = ground_pm - path.z_error_pm
        for source, hops in self.signals.hops(self.tip, self._junction, closeness):
            ground_pm += hops.size_pm * source.hopped(hops.out_Hz, hops.back_Hz, path)

        if self._feedback and not self._touching:
            z_pm, current_pA = self.signals.following(
                ground_pm, path, self._junction, self._setpoint_pA, self._gain
            )
        else:
            z_pm = np.full_like(ground_pm, self._z_pm)
            current_pA = self.signals.held(z_pm - ground_pm, path, self._junction)

        touches = (z_pm <= ground_pm).ravel() | self._touching
        contact = int(touches.argmax()) if touches.any() else None
        if contact is not None:
            z_pm.flat[contact:] = z_pm.flat[contact]
            current_pA.flat[contact:] = self.environment.preamplifier_range_pA
        signed_pA = _rounded(
            -current_pA if self._bias_mV < 0 else current_pA, self.environment.current_step_pA
        )
        frame.store(self.lines_done, _rounded(z_pm, self.environment.z_step_pm), signed_pA, path.centers_nm)
        self._pass_time(count * frame.line_time_s)
        self.lines_done += count
        self._z_pm = float(z_pm[-1, -1])
        if contact is not None and not self.crashed:
            self._crash_at(path.place_nm(contact))


def _with_steps(sample: Sample, width_nm: float, offset: float) -> Sample:
    """Return the sample with terraces of another width. A real scan keeps the steps that it shows."""
    surface = sample.surface
    if isinstance(surface, Terraces):
        return replace(sample, surface=replace(surface, offset=offset))
    if isinstance(surface, Crystal | Molecules):
        terraces = replace(surface.terraces, width_nm=width_nm, offset=offset)
        return replace(sample, surface=replace(surface, terraces=terraces))
    return sample


def _rounded(value: Any, step: float) -> Any:
    """Return a number or an array as a converter with this step gives it."""
    return np.rint(value / step) * step if step else value


def _finite(value: float, name: str) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, not {value}.")
    return float(value)


def _positive(value: float, name: str) -> float:
    if _finite(value, name) <= 0:
        raise ValueError(f"{name} must be above 0, not {value:g}.")
    return float(value)
