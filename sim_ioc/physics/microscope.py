"""The microscope: it scans frames and sweeps spectra. It has no limits and does as it is told."""

import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .head import Head
from .molecules import Molecules
from .numbers import rounded
from .raster import Raster, SimulatedFrame
from .scanner import Path, travel
from .sweep import SimulatedSpectrum, SweepPlan
from .sweeper import Sweeper
from .tip import Tip

_BLOCK_TICKS = 1 << 15  # computed at once: few enough to stay in the processor's cache


class Microscope(Head):
    """A simulated microscope. The same seed and the same commands give the same frames and spectra.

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

    frame: SimulatedFrame | None = None  # the one last started
    lines_done = 0
    scanning = False

    def clone(self, seed: int = 0) -> "Microscope":
        """Return a copy with an unchanging tip and fresh noise, to measure a setting's true quality."""
        shared = (
            self.sample,
            self.sample.surface,
            self.lab,
            self.environment,
            self._bands,
            self.ground.electrons,
            self._drift,
            self.frame,
        )
        twin = copy.deepcopy(self, {id(part): part for part in shared})
        twin.environment = replace(self.environment, tip_changes_per_hour=0.0)
        twin.scanning = False
        twin._rng = np.random.default_rng([seed, 2])
        twin.signals.reseed(np.random.default_rng([seed, 1]))
        return twin

    def scan(self, raster: Raster | None = None) -> SimulatedFrame:
        """Take a whole frame; by default the sample's usual one."""
        frame = self.start_scan(raster or self.sample.raster)
        self.scan_lines(frame.raster.lines)
        return frame

    def start_scan(self, raster: Raster) -> SimulatedFrame:
        """Go to a frame's first line, and return the blank frame that `scan_lines` fills."""
        self.move_to(*raster.line_centers_nm([0])[0] - raster.axes[0] * raster.width_nm / 2)
        self.frame = SimulatedFrame.blank(raster, has_lockin=self.lockin.amplitude_mV > 0)
        self.lines_done, self.scanning = 0, True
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

    def sweep(self, plan: SweepPlan) -> SimulatedSpectrum:
        """Take a whole spectrum where the tip is."""
        sweeper = Sweeper(self, plan)
        sweeper.run(plan.ticks)
        sweeper.finish()
        return sweeper.spectrum

    @property
    def _loose_molecules(self) -> Molecules | None:
        """The molecules, if the tip is close enough to drag any."""
        surface = self.ground.surface
        return surface if isinstance(surface, Molecules) and self._gap_MOhm < surface.safe_MOhm else None

    def _drag_molecule(self, line_pm: NDArray, path: Path) -> None:
        """Let the tip drag a molecule during this line, and rewrite the rest of the line if it does."""
        molecules = self._loose_molecules
        if molecules and (drag := molecules.drag(path.points, path.tick_s, self._gap_MOhm, self._rng)):
            self.ground.surface = drag.after
            self.molecules_moved += 1
            line_pm[drag.first_tick : drag.last_tick] = line_pm[drag.first_tick]
            line_pm[drag.last_tick :] = self._ground_pm(path.points, self.tip)[0, drag.last_tick :]

    def _scan_block(self, frame: SimulatedFrame, count: int, before: tuple[Tip, float] | None = None) -> None:
        """Scan whole lines. `before` is an earlier tip, and the share of the line that it still scanned."""
        path = travel(frame.raster, self.lines_done, count, self.time_s, self.piezo, self._drift)
        ground_pm = self._ground_pm(path.points, self.tip)
        if before:
            early = np.s_[:, : 1 + int(before[1] * ground_pm.shape[1])]
            ground_pm[early] = self._ground_pm(path.points, before[0])[early]
        self._drag_molecule(ground_pm[0], path)
        closeness = self.sample.hopping_MOhm / self._gap_MOhm
        ground_pm = ground_pm - path.z_error_pm
        for source, hops in self.signals.hops(self.tip, self._junction, closeness):
            ground_pm += hops.size_pm * source.hopped(hops.out_Hz, hops.back_Hz, path.tick_s, ground_pm.shape)

        if self._feedback and not self.is_touching:
            z_pm, current_pA = self.signals.following(
                ground_pm, path, self._junction, self._setpoint_pA, self._gain
            )
        else:
            z_pm = np.full_like(ground_pm, self._z_pm)
            current_pA = self.signals.held(z_pm - ground_pm, path, self._junction)

        touches = (z_pm <= ground_pm).ravel() | self.is_touching
        contact = int(touches.argmax()) if touches.any() else None
        if contact is not None:
            z_pm.flat[contact:] = z_pm.flat[contact]
            current_pA.flat[contact:] = self.environment.preamplifier_range_pA
        signed_pA = rounded(
            -current_pA if self._bias_mV < 0 else current_pA, self.environment.current_step_pA
        )
        channels = [rounded(z_pm, self.environment.z_step_pm), signed_pA]
        if frame.lockin_pA is not None:
            channels.append(self._lockin_pA(current_pA, path) if self.lockin.amplitude_mV else 0 * current_pA)
        frame.store(self.lines_done, channels, path.centers_nm)
        self._pass_time(count * frame.line_time_s)
        self.lines_done += count
        self._z_pm = float(z_pm[-1, -1])
        if contact is not None and not self.crashed:
            self._crash_at(path.place_nm(contact))

    def _lockin_pA(self, current_pA: NDArray, path: Path) -> NDArray:
        """Return the lock-in's signal along a path, where the current has these magnitudes."""
        lockin, environment, noise = self.lockin, self.environment, self.signals.sweep_noise
        swung_pA = self.spectra(path.points, self._junction.bias_mV + lockin.swings_mV)
        swung_pA *= current_pA.reshape(-1, 1)
        limit_pA = environment.preamplifier_range_pA
        signal_pA = lockin.demodulated_pA(np.clip(swung_pA, -limit_pA, limit_pA), environment.capacitance_pF)
        densities = noise.current_density(abs(current_pA.ravel()), signal_pA.real / lockin.amplitude_mV)
        signal_pA += noise.harmonic_pA(densities, path.tick_s)
        filtered_pA = self.signals.lockin_filter(signal_pA.real, path.tick_s, lockin.time_constant_s)
        return filtered_pA.reshape(current_pA.shape)
