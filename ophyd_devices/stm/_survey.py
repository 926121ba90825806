"""A short measurement of the junction: how far Z moves with the current, and its noise, drift and delay."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ._readback import POLL_S, Sampler
from ._supervisor import BIAS, SETPOINT, USUAL_ROUNDING, Supervisor
from .backend import State

SLOPE_AT_1_EV_PM = 98.0  # Z for each factor of e in the current, 1 / (2 kappa); it goes as 1 / sqrt(barrier)
CLEAN_SLOPE_PM = 46.0  # the same at 4.5 eV

_LEAST_E_FOLDS = 0.3  # of the setpoint; less tells nothing
_SAMPLES = (4, 16)  # fewest and most for each level of Z
_LEVEL_ERROR_PM = 5.0  # that the samples are to reach, or else a share of the rise:
_LEVEL_ERROR_SHARE = 0.08
_RESPONSE_S = 1.5
_MEDIAN_STEP = 0.954  # between successive samples of Gaussian noise, in standard deviations
_MEDIAN_ERROR = 1.25  # of a median, over that of a mean
_NOISY_PM, _SLOW_S = 10.0, 0.2  # from here on, a result is worth a notice


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What a short change of the setpoint showed of the junction and the controller.

    Attributes
    ----------
    bias_mV
        Where it was measured.
    slope_pm, slope_error_pm
        How far Z moves for each factor of e in the current: 46 pm on a clean metal, 200 pm or more in air.
    noise_pm
        The standard deviation of one reading of Z.
    drift_pm_per_s, drift_error_pm_per_s
        Of Z; positive is away from the sample.
    z_delay_s, readback_delay_s
        How late Z follows the setpoint's read-back, and how late that follows a write.
    rounding_mV, rounding_pA
        How far a read-back may differ from what was written.
    """

    bias_mV: float
    slope_pm: float
    slope_error_pm: float
    noise_pm: float
    drift_pm_per_s: float
    drift_error_pm_per_s: float
    z_delay_s: float
    readback_delay_s: float
    rounding_mV: float
    rounding_pA: float

    @property
    def barrier_eV(self) -> float:
        """The apparent barrier height; NaN where the slope is within twice its error of 0."""
        return (
            (SLOPE_AT_1_EV_PM / self.slope_pm) ** 2 if self.slope_pm > 2 * self.slope_error_pm else math.nan
        )

    @property
    def unusual(self) -> bool:
        """Whether this differs from a clean, quiet junction on a prompt controller."""
        slow = self.z_delay_s + self.readback_delay_s > _SLOW_S
        return not self.barrier_eV > 1 or self.noise_pm > _NOISY_PM or slow or self._is_coarse

    @property
    def words(self) -> str:
        """The result, in a few sentences for the operator."""
        words = f"At {self.bias_mV:.4g} mV, Z moves {self.slope_pm:.0f} ± {self.slope_error_pm:.0f} pm for "
        words += "each factor of e in the current"
        if math.isnan(self.barrier_eV):
            words += ", which is too uncertain to give a barrier."
        else:
            words += f": an apparent barrier of {self.barrier_eV:.2g} eV"
            words += ", as in air or on a dirty surface." if self.barrier_eV < 1 else "."
        words += f" Z's noise is {self.noise_pm:.1f} pm"
        drifts = abs(self.drift_pm_per_s) > max(3 * self.drift_error_pm_per_s, 1)
        words += f", and it drifts by {self.drift_pm_per_s:+.0f} pm/s." if drifts else "."
        if (delay_s := self.z_delay_s + self.readback_delay_s) > _SLOW_S:
            words += f" Read-backs come up to {delay_s:.1f} s late, which slows ramps toward a lower bias."
        if self._is_coarse:
            words += f" Read-backs are trusted to {self.rounding_mV:.2g} mV and {self.rounding_pA:.2g} pA."
        return words

    @property
    def _is_coarse(self) -> bool:
        return max(self.rounding_mV, self.rounding_pA) > USUAL_ROUNDING


class Surveyor:
    """Backs the tip off by lowering the setpoint, reads Z there, and returns."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.z = Sampler(lambda: supervisor.check().z_pm, supervisor.wait)
        self.latest: Survey | None = None

    def samples_for(self, noise_pm: float, rise_pm: float = 0.0) -> int:
        """Return how many readings of Z make a level that is good enough."""
        error_pm = max(_LEVEL_ERROR_PM, _LEVEL_ERROR_SHARE * rise_pm)
        return min(max(math.ceil((noise_pm / error_pm) ** 2), _SAMPLES[0]), _SAMPLES[1])

    def measure(self, state: State, go_to: Callable[[float], object], most_pA: float) -> Survey | None:
        """Measure at the present bias, or return None if the limits leave the setpoint no room.

        `go_to` ramps the setpoint. It is raised, to `most_pA` at most, only if it cannot be lowered.
        """
        other_pA = self._other_setpoint_pA(state, most_pA)
        e_folds = math.log(state.setpoint_pA / other_pA)
        if state.scanning or abs(e_folds) < _LEAST_E_FOLDS:
            return None
        supervisor, clock = self._supervisor, self._supervisor.backend.clock

        before_pm = self.z.take(_SAMPLES[0])
        left_s = clock.now_s()
        go_to(other_pA)
        z_delay_s = self._wait_for_z(median(before_pm), CLEAN_SLOPE_PM * e_folds / 2)
        away_pm = self.z.take(_SAMPLES[0])
        count = self.samples_for(_noise_pm(before_pm, away_pm), abs(median(away_pm) - median(before_pm)))
        away_pm = self.z.take(count, away_pm)
        go_to(state.setpoint_pA)
        supervisor.wait(z_delay_s)
        after_pm = self.z.take(count)
        elapsed_s = clock.now_s() - left_s

        noise_pm = _noise_pm(before_pm, away_pm, after_pm)
        before, away, after = map(median, (before_pm, away_pm, after_pm))
        error_pm = _MEDIAN_ERROR * noise_pm * math.sqrt(1 / count + 1 / (count + _SAMPLES[0]))
        self.latest = Survey(
            bias_mV=state.bias_mV,
            slope_pm=(away - (before + after) / 2) / e_folds,
            # If the two ways disagree, the tip may have changed between them.
            slope_error_pm=max(error_pm, abs(after - before) / 2) / abs(e_folds),
            noise_pm=noise_pm,
            drift_pm_per_s=(after - before) / elapsed_s,
            drift_error_pm_per_s=_MEDIAN_ERROR * noise_pm * math.sqrt(2 / _SAMPLES[0]) / elapsed_s,
            z_delay_s=z_delay_s,
            readback_delay_s=supervisor.delay_s,
            rounding_mV=supervisor.readbacks[BIAS].tolerance,
            rounding_pA=supervisor.readbacks[SETPOINT].tolerance,
        )
        return self.latest

    def _other_setpoint_pA(self, state: State, most_pA: float) -> float:
        limits, present_pA = self._supervisor.limits, state.setpoint_pA
        lower_pA = max(present_pA / math.e, limits.setpoint_pA[0], self._supervisor.ranges.setpoint_pA[0])
        higher_pA = min(
            2 * present_pA,
            most_pA,
            limits.setpoint_pA[1],
            1e3 * abs(state.bias_mV) / limits.min_resistance_MOhm,
            self._supervisor.ranges.setpoint_pA[1],
            self._supervisor.ranges.current_pA / 2,
        )
        if math.log(present_pA / lower_pA) >= _LEAST_E_FOLDS:
            return lower_pA
        return max(higher_pA, present_pA)

    def _wait_for_z(self, from_pm: float, change_pm: float) -> float:
        """Return how long Z takes to make this change; 0 if it has made it already, or never does."""
        for polls in range(round(_RESPONSE_S / POLL_S)):
            if (self._supervisor.check().z_pm - from_pm) / change_pm >= 1:
                if polls:  # the second half of the ramp has still to show
                    self._supervisor.wait(3 * POLL_S)
                return polls and (polls + 3) * POLL_S
            self._supervisor.wait(POLL_S)
        return 0.0


def _noise_pm(*levels: list[float]) -> float:
    """Estimate the noise from successive samples, which ignores drift and single spikes."""
    return median(abs(second - first) for level in levels for first, second in pairwise(level)) / _MEDIAN_STEP
