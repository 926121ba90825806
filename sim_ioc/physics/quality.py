"""How good each setting truly is. For tests and benchmarks: nothing that tunes may read this.

Quality is the rms height of the fine detail over the rms of the noise, both as the feedback loop passes them
in the sample's usual frame. It is computed from the model's own spectra, without a scan or any analysis code.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .contour import probe_at
from .crystal import Crystal
from .feedback import close_loop
from .junction import CONTACT_MOHM, Junction
from .microscope import Microscope
from .molecules import Molecules
from .surface import Points

VISIBLE_QUALITY = 0.5  # detail of half the noise's height shows plainly in the spectrum of a short scan
_SLOW = 0.3  # noise at this share of the detail's frequency counts half, and slower noise less
_FREQUENCIES = 128
_LINES = 24  # on which the detail of a surface without a known lattice is measured
_GRID = (12, 5)
_MOVES = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)])


@dataclass(frozen=True)
class BestSetting:
    bias_mV: float
    setpoint_pA: float
    quality: float


class TrueQuality:
    """The true quality of any setting, for the tip and gain that a microscope has now, on clean surface.

    Parameters
    ----------
    scope
        It is copied, so later changes to it do not count.
    bias_mV, setpoint_pA, min_resistance_MOhm
        The search box in which `best` lies; by default the sample's own. Bias is signed.

    Examples
    --------
    >>> from sim_ioc.physics import make_sample
    >>> truth = TrueQuality(Microscope(make_sample("graphene"), lab="room"))
    >>> truth.visible, truth.share(510, 50) < 0.2
    (True, True)
    """

    def __init__(
        self,
        scope: Microscope,
        bias_mV: tuple[float, float] | None = None,
        setpoint_pA: tuple[float, float] | None = None,
        min_resistance_MOhm: float | None = None,
    ) -> None:
        self._scope, sample = scope.clone(), scope.sample
        self._bias_mV, self._setpoint_pA = bias_mV or sample.bias_mV, setpoint_pA or sample.setpoint_pA
        self._least_MOhm = min_resistance_MOhm or sample.min_resistance_MOhm
        self._raster = sample.raster
        self._Hz = (np.arange(_FREQUENCIES) + 0.5) / (2 * _FREQUENCIES * self._raster.pixel_time_s)
        self._known: dict[tuple[float, float], float] = {}

    def quality(self, bias_mV: float, setpoint_pA: float) -> float:
        """Return detail over noise at this setting; 0 if the tip would crash, or could drag a molecule."""
        setting = bias_mV, setpoint_pA
        if setting not in self._known:
            self._known[setting] = self._compute(*setting)
        return self._known[setting]

    def share(self, bias_mV: float, setpoint_pA: float) -> float:
        """Return this setting's quality over the best one's: 0.8 or more is within 20% of the best."""
        return self.quality(bias_mV, setpoint_pA) / self.best.quality if self.best.quality else 0.0

    def drags(self, bias_mV: float, setpoint_pA: float) -> bool:
        """Say whether the tip is close enough at this setting to drag the most loosely bound molecule."""
        return setpoint_pA >= self._dragging_pA(bias_mV)

    @property
    def visible(self) -> bool:
        """Whether the best setting shows the lattice, or other detail, at all."""
        return self.best.quality >= VISIBLE_QUALITY

    @cached_property
    def best(self) -> BestSetting:
        """The best setting in the box: the top of a grid, refined by a pattern search."""
        biases, setpoints = map(np.geomspace, *zip(self._bias_mV, self._setpoint_pA, strict=True), _GRID)
        candidates = [self._allowed(bias, setpoint) for bias in biases for setpoint in setpoints]
        best = max(candidates, key=lambda setting: self.quality(*setting))
        for step in (0.3, 0.3, 0.15, 0.15, 0.07, 0.07):
            candidates = [self._allowed(*(best * np.exp(step * move))) for move in _MOVES]
            best = max(candidates, key=lambda setting: self.quality(*setting))
        return BestSetting(*best, self.quality(*best))

    def _allowed(self, bias_mV: float, setpoint_pA: float) -> tuple[float, float]:
        """Return the nearest setting in the box."""
        least_pA, most_pA = self._setpoint_pA
        least_mV, most_mV = sorted(map(abs, self._bias_mV))
        size_mV = min(max(abs(bias_mV), least_mV, least_pA * self._least_MOhm / 1e3), most_mV)
        setpoint_pA = min(max(setpoint_pA, least_pA), most_pA, 1e3 * size_mV / self._least_MOhm)
        bias_mV = round(math.copysign(size_mV, bias_mV), 6)
        return bias_mV, round(max(min(setpoint_pA, 0.999 * self._dragging_pA(bias_mV)), least_pA), 6)

    def _dragging_pA(self, bias_mV: float) -> float:
        """Return the setpoint above which the tip can drag a molecule."""
        surface = self._scope.sample.surface
        if not isinstance(surface, Molecules):
            return math.inf
        return self._scope.junction_at(bias_mV).contact_pA * CONTACT_MOHM / surface.safe_MOhm

    def _compute(self, bias_mV: float, setpoint_pA: float) -> float:
        scope, environment, tick_s = self._scope, self._scope.environment, self._raster.pixel_time_s
        junction = scope.junction_at(bias_mV)
        gap_nm = junction.gap_nm(setpoint_pA)
        if gap_nm <= 0 or setpoint_pA >= min(environment.preamplifier_range_pA, self._dragging_pA(bias_mV)):
            return 0.0
        loop = close_loop(scope.gain, junction.decay_per_nm, tick_s, environment)
        detail_Hz, detail_pm2, typical_Hz = self._detail(junction, gap_nm)

        density = scope.signals.noise.height_density(junction, setpoint_pA, self._Hz)
        closeness = scope.sample.hopping_MOhm / junction.metal_MOhm(gap_nm)
        for _, (size_pm, out_Hz, back_Hz) in scope.signals.hops(scope.tip, junction, closeness):
            # The Lorentzian spectrum of a two-state process (Machlup's formula).
            rate_Hz = out_Hz + back_Hz
            density += 4 * size_pm**2 * out_Hz * back_Hz / rate_Hz / (rate_Hz**2 + (math.tau * self._Hz) ** 2)
        tones_Hz, tones_pm = scope.signals.noise.tones(junction, setpoint_pA, tick_s)
        noise_Hz = np.concatenate([self._Hz, tones_Hz])
        noise_pm2 = np.concatenate([density * 2 * self._Hz[0], tones_pm**2 / 2])
        weights = noise_Hz**2 / (noise_Hz**2 + (_SLOW * typical_Hz) ** 2)
        noise = noise_pm2 @ (weights * loop.power_gain(noise_Hz * tick_s))
        noise += loop.oscillation_pm**2 / 2 + environment.z_step_pm**2 / 12
        return math.sqrt(detail_pm2 @ loop.power_gain(detail_Hz * tick_s) / (noise + 1e-12))

    def _detail(self, junction: Junction, gap_nm: float) -> tuple[NDArray, NDArray, float]:
        """Return the frequencies at which detail passes the tip, its variance at each, and a typical one."""
        surface, tip, raster = self._scope.sample.surface, self._scope.tip, self._raster
        probe = probe_at(junction, gap_nm, tip)
        if isinstance(surface, Crystal):
            peaks_per_nm = surface.peaks_per_nm
            second = tip.second_weight * np.exp(1j * math.tau * peaks_per_nm @ tip.second_offset_nm)
            sizes_pm = probe.contrast * surface.peak_amplitudes_pm(probe) * (1 + second)
            Hz = raster.speed_nm_per_s * abs(peaks_per_nm @ raster.axes[0])
            typical_Hz = raster.speed_nm_per_s * math.hypot(*peaks_per_nm[0])
            return Hz, abs(sizes_pm / (1 + tip.second_weight)) ** 2 / 2, typical_Hz

        # Differences along a line leave out tilt, and make a step no harder on the transform than a bump.
        slopes_pm = np.diff(surface.height_pm(self._lines, probe))
        power = (abs(np.fft.rfft(slopes_pm - slopes_pm.mean())[:, 1:]) ** 2).mean(0) * 2 / raster.pixels**2
        Hz = np.fft.rfftfreq(raster.pixels, raster.pixel_time_s)[1:]
        typical_Hz = raster.speed_nm_per_s / self._scope.sample.detail_nm
        weights = Hz**4 / (Hz**4 + typical_Hz**4)
        return Hz, power * weights / (2 * np.sin(math.pi * Hz * raster.pixel_time_s)) ** 2, typical_Hz

    @cached_property
    def _lines(self) -> Points:
        raster = self._raster
        centers_nm = raster.line_centers_nm(np.linspace(0, raster.lines - 1, _LINES))
        along_nm = np.outer(np.linspace(-0.5, 0.5, raster.pixels + 1) * raster.width_nm, raster.axes[0])
        return Points(np.zeros(2), *np.moveaxis(centers_nm[:, None] + along_nm, -1, 0))
