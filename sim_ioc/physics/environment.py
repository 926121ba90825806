"""Electronics, scanner and surroundings. Every figure is a rule of thumb, not a measurement."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The defaults are a settled, cold instrument in an ordinary laboratory."""

    temperature_K: float = 4.2

    preamplifier_pA: float = 0.7  # rms in its bandwidth
    preamplifier_Hz: float = 1000.0
    preamplifier_range_pA: float = 10_000.0
    shot_noise: bool = True
    flicker: float = 0.015  # 1/f noise from 0.1 to 300 Hz, rms, as a share of the current
    bias_noise_mV: float = 0.1  # rms in the preamplifier's bandwidth
    bias_offset_mV: float = 0.05
    mains_Hz: float = 50.0
    hum_pA: float = 0.5  # amplitude at the mains frequency; two weaker harmonics follow
    vibration_pm: float = 0.6  # rms of two building and two pump lines

    proportional_pm: float = 10.0
    piezo_Hz: float = 4000.0
    piezo_quality: float = 4.0
    z_range_nm: float = 400.0  # each way

    drift_nm_per_min: float = 0.01  # rms lateral speed; z drifts a third as fast
    drift_wander: float = 0.6  # the wandering part of that speed, from 0 (steady) to 1
    creep: float = 0.002  # share of a move, per decade of time
    creep_s: float = 0.5
    hysteresis: float = 0.005  # trace-retrace offset at mid-line, as a share of the line

    tip_changes_per_hour: float = 0.1  # at high resistance and low bias; 0 switches them all off


ROOM_TEMPERATURE = Environment(
    temperature_K=300.0, vibration_pm=1.5, drift_nm_per_min=0.3, creep=0.02, hysteresis=0.012
)

IDEAL = Environment(
    preamplifier_pA=0.0,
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
