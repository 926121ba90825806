"""Electronics, scanner and surroundings. Every figure is a rule of thumb, not a measurement."""

import math
from dataclasses import dataclass

_SIGNED = ("bias_offset_mV", "tilt_pm_per_nm")
_NEVER_ZERO = (
    "temperature_K",
    "barrier_eV",
    "preamplifier_Hz",
    "mains_Hz",
    "piezo_Hz",
    "creep_s",
    "adsorbate_stay_s",
)


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The defaults are a settled, cold instrument in an ordinary laboratory."""

    temperature_K: float = 4.2
    # The barrier that I(z) shows with a clean tip. Below 4.5 eV, as in air, a film between tip and sample
    # gives way, so z moves further than the gap does, and atoms look taller by the same factor.
    barrier_eV: float = 4.5
    corrugation: float = 1.0  # scales the height of atoms, which real tips show taller than the theory does

    preamplifier_pA: float = 0.7  # rms in its bandwidth
    preamplifier_Hz: float = 1000.0
    preamplifier_range_pA: float = 10_000.0
    capacitance_pF: float = 0.3  # between the bias and current leads
    shot_noise: bool = True
    flicker: float = 0.015  # 1/f noise from 0.1 to 300 Hz, rms, as a share of the current
    bias_noise_mV: float = 0.1  # rms in the preamplifier's bandwidth
    bias_offset_mV: float = 0.05
    height_noise_pm: float = 0.0  # white, rms in 1 kHz; no setting lessens it
    mains_Hz: float = 50.0
    mains_wander_Hz: float = 0.0  # how far that frequency strays, over minutes
    hum_pA: float = 0.5  # amplitude at the mains frequency; two weaker harmonics follow
    hum_pm: float = 0.0  # the same, but in the height, as from a ground loop in the z drive
    # Round line times, such as 0.3 s, are whole mains periods. Hum then stands still from line to line, and
    # how much of it trace and retrace share depends on when the scan began.
    hum_in_step: bool = False
    vibration_pm: float = 0.6  # rms of two building and two pump lines
    noisy_z_readback: bool = False  # whether z shows this noise between scans too

    bias_step_mV: float = 0.0  # the converters' steps; 0 is exact
    current_step_pA: float = 0.0  # of the setpoint and of the measured current
    z_step_pm: float = 0.0

    proportional_pm: float = 10.0
    piezo_Hz: float = 4000.0
    piezo_quality: float = 4.0
    z_range_nm: float = 400.0  # each way
    tilt_pm_per_nm: tuple[float, float] = (0.0, 0.0)  # of the sample's holder, along x and y

    drift_nm_per_min: float = 0.01  # rms lateral speed; z drifts a third as fast
    drift_wander: float = 0.6  # the wandering part of that speed, from 0 (steady) to 1
    creep: float = 0.002  # share of a move, per decade of time
    creep_s: float = 0.5
    hysteresis: float = 0.005  # trace-retrace offset at mid-line, as a share of the line

    tip_changes_per_hour: float = 0.1  # at high resistance and low bias; 0 switches them all off

    adsorbate_visits_Hz: float = 0.0  # how often a mobile adsorbate passes under the tip
    adsorbate_stay_s: float = 0.005
    adsorbate_pm: float = 50.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in _SIGNED and not 0 <= value < math.inf:
                raise ValueError(f"{name} must be 0 or more, and finite; got {value}.")
            if name in _NEVER_ZERO and value == 0:
                raise ValueError(f"{name} must be above 0.")


ROOM_TEMPERATURE = Environment(
    temperature_K=300.0, vibration_pm=1.5, drift_nm_per_min=0.3, creep=0.02, hysteresis=0.012
)

IDEAL = Environment(
    preamplifier_pA=0.0,
    capacitance_pF=0.0,
    shot_noise=False,
    flicker=0.0,
    bias_noise_mV=0.0,
    bias_offset_mV=0.0,
    hum_pA=0.0,
    vibration_pm=0.0,
    drift_nm_per_min=0.0,
    creep=0.0,
    hysteresis=0.0,
    tip_changes_per_hour=0.0,
)
