"""Laboratories: everything about an instrument and its sample's condition that differs from place to place.

The ranges of noise, tilt and hysteresis follow public scans (docs/measurements/simulator.md). The others are
rules of thumb.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from .dirt import Dirt
from .environment import ROOM_TEMPERATURE, Environment

_STEP_16_BIT = 20_000 / 2**16  # of +/-10 V in mV, and of +/-10 nA in pA


@dataclass(frozen=True, kw_only=True)
class Link:
    """How slowly a controller answers, in microscope time. The defaults answer at once.

    Parameters
    ----------
    latency_s
        The time that each command takes to arrive.
    readback_interval_s
        Bias, setpoint, z and current are sampled this often; reads in between repeat the last sample.
    readback_delay_s
        The age of a sample when it can first be read.
    """

    latency_s: float = 0.0
    readback_interval_s: float = 0.0
    readback_delay_s: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= time_s < math.inf for time_s in vars(self).values()):
            raise ValueError(f"A link's times must be 0 s or more, and finite; got {self}.")


@dataclass(frozen=True, kw_only=True)
class Lab:
    """A laboratory, in which any sample can be mounted. The defaults are a cold, quiet and clean one.

    Parameters
    ----------
    name
        For messages.
    environment
        Temperature, barrier, noise, converters and scanner.
    link
        Latency, and the rate and delay of read-backs.
    dirt
        Patches that hide the surface.
    terrace_width_nm
        The mean distance between steps, which may then cross the first frame. None keeps the sample's own.
    gain_nm_per_s
        The integral gain that the operator has left set.

    Examples
    --------
    >>> Lab(environment=Environment(hum_pm=5), dirt=Dirt(coverage=0.1)).link.latency_s
    0.0
    """

    name: str = "default"
    environment: Environment = field(default_factory=Environment)
    link: Link = field(default_factory=Link)
    dirt: Dirt = field(default_factory=Dirt)
    terrace_width_nm: float | None = None
    gain_nm_per_s: float = 80.0

    def describe(self) -> str:
        """Return the name, and a line for each figure that differs from the default laboratory's."""
        lines = [f"Laboratory: {self.name}"]
        for part in (self.environment, self.link, self.dirt, self):
            for name, usual in vars(type(part)()).items():
                value = getattr(part, name)
                if value != usual and isinstance(value, int | float | tuple):
                    figures = ", ".join(f"{figure:.3g}" for figure in np.ravel(value))
                    lines.append(f"  {name} = {value if isinstance(value, bool) else figures}")
        return "\n".join(lines)


_ORDINARY = Environment(height_noise_pm=1.0, mains_wander_Hz=0.03, noisy_z_readback=True)
_WARM = replace(
    ROOM_TEMPERATURE, temperature_K=302.0, height_noise_pm=3.0, mains_wander_Hz=0.03, noisy_z_readback=True
)
_AIR = replace(
    _WARM,
    barrier_eV=0.2,
    flicker=0.08,
    height_noise_pm=10.0,
    vibration_pm=8.0,
    drift_nm_per_min=1.0,
    drift_wander=0.1,
    hysteresis=0.03,
    tilt_pm_per_nm=(12.0, -7.0),
)
_16_BIT = replace(_ORDINARY, bias_step_mV=_STEP_16_BIT, current_step_pA=_STEP_16_BIT, z_step_pm=0.75)

LABS = {
    lab.name: lab
    for lab in (
        Lab(),
        Lab(
            name="cold",
            environment=replace(_ORDINARY, drift_nm_per_min=0.003),
            link=Link(latency_s=0.002, readback_interval_s=0.02),
        ),
        Lab(
            name="helium-3",
            environment=replace(
                _ORDINARY, temperature_K=0.4, height_noise_pm=0.5, bias_noise_mV=0.01, bias_offset_mV=0.02
            ),
        ),
        Lab(
            name="room",
            environment=replace(_WARM, tilt_pm_per_nm=(5.0, 3.0), adsorbate_visits_Hz=0.1),
            link=Link(latency_s=0.005, readback_interval_s=0.1, readback_delay_s=0.05),
            dirt=Dirt(coverage=0.02),
            terrace_width_nm=30.0,
        ),
        Lab(name="air", environment=_AIR, gain_nm_per_s=250.0),
        Lab(name="16-bit", environment=_16_BIT),
        Lab(name="dirt", environment=_ORDINARY, dirt=Dirt(middle_share=0.3)),
        Lab(
            name="hum",
            environment=replace(_ORDINARY, corrugation=3.8, hum_pm=12.0, hum_pA=2.0, hum_in_step=True),
        ),
        Lab(
            name="slow-link",
            environment=_ORDINARY,
            link=Link(latency_s=0.05, readback_interval_s=0.5, readback_delay_s=0.3),
        ),
    )
}


def make_lab(lab: str | Lab = "default", seed: int = 0) -> Lab:
    """Return a laboratory by name, or draw one.

    Parameters
    ----------
    lab
        A name in `LABS`, "random", or a `Lab`, which is returned as it is.
    seed
        Chooses the random laboratory.

    Examples
    --------
    >>> make_lab("air").environment.barrier_eV
    0.2
    >>> make_lab("random", seed=3) == make_lab("random", seed=3)
    True
    """
    if isinstance(lab, Lab):
        return lab
    if lab == "random":
        return _random_lab(np.random.default_rng([seed, *b"lab"]))
    if lab not in LABS:
        raise ValueError(f"There is no laboratory {lab!r}. Choose one of {', '.join(LABS)}, or random.")
    return LABS[lab]


@dataclass(frozen=True)
class _Kind:
    """The ranges that go together in one kind of instrument."""

    name: str
    temperature_K: tuple[float, float]
    barrier_eV: tuple[float, float]
    height_noise_pm: tuple[float, float]
    flicker: tuple[float, float]
    drift_nm_per_min: tuple[float, float]
    creep: tuple[float, float]
    mobile_odds: float  # that adsorbates diffuse on the sample


_KINDS = (
    _Kind("helium", (4, 10), (3, 5), (0.2, 3), (0.002, 0.02), (0.001, 0.05), (0.001, 0.003), 0.05),
    _Kind("nitrogen", (77, 80), (2, 5), (0.3, 5), (0.003, 0.03), (0.01, 0.2), (0.003, 0.01), 0.2),
    _Kind("vacuum", (290, 302), (1, 5), (1, 8), (0.005, 0.04), (0.05, 1), (0.01, 0.03), 0.4),
    _Kind("air", (290, 302), (0.1, 1), (3, 15), (0.02, 0.1), (0.2, 1.5), (0.01, 0.03), 0.4),
)


def _random_lab(rng: np.random.Generator) -> Lab:
    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    def sometimes(odds: float, low: float, high: float) -> float:
        return between(low, high) * (rng.random() < odds)

    kind = _KINDS[rng.integers(len(_KINDS))]
    barrier_eV, height_noise_pm = between(*kind.barrier_eV), between(*kind.height_noise_pm)
    tilt_pm_per_nm, tilt_angle = between(0.2, 45), rng.uniform(0, 2 * math.pi)
    converter_step = _STEP_16_BIT / float(rng.choice([1, 1, 4, 16, 256]))
    environment = Environment(
        temperature_K=between(*kind.temperature_K),
        barrier_eV=barrier_eV,
        corrugation=between(0.8, 2.5),
        preamplifier_pA=between(0.2, 2),
        preamplifier_Hz=between(700, 2500),
        flicker=between(*kind.flicker),
        bias_noise_mV=between(0.01, 0.3),
        bias_offset_mV=between(0.01, 0.5) * float(rng.choice([-1, 1])),
        height_noise_pm=height_noise_pm,
        mains_Hz=float(rng.choice([50, 60])),
        mains_wander_Hz=between(0.01, 0.05),
        hum_pA=between(0.1, 5),
        hum_in_step=bool(rng.random() < 0.3),
        hum_pm=sometimes(0.6, 0.2, 12),
        vibration_pm=height_noise_pm * between(0.2, 1.2),
        bias_step_mV=converter_step,
        current_step_pA=converter_step,
        z_step_pm=between(0.05, 1.5),
        noisy_z_readback=True,
        piezo_Hz=between(3000, 10_000),
        z_range_nm=between(150, 800),
        tilt_pm_per_nm=(tilt_pm_per_nm * math.cos(tilt_angle), tilt_pm_per_nm * math.sin(tilt_angle)),
        drift_nm_per_min=between(*kind.drift_nm_per_min),
        drift_wander=rng.uniform(0.1, 0.8),
        creep=between(*kind.creep),
        creep_s=between(0.1, 1),
        hysteresis=between(0.005, 0.05),
        adsorbate_visits_Hz=sometimes(kind.mobile_odds, 0.02, 1),
        adsorbate_stay_s=between(0.001, 0.02),
        adsorbate_pm=between(20, 80),
    )
    lab = Lab(
        name=f"random ({kind.name})",
        environment=environment,
        link=Link(
            latency_s=between(0.0005, 0.05),
            readback_interval_s=between(0.01, 0.5),
            readback_delay_s=sometimes(0.6, 0.01, 0.3),
        ),
        dirt=Dirt(
            middle_share=sometimes(0.15, 0.1, 0.35),
            coverage=sometimes(0.5, 0.005, 0.15),
            radius_nm=between(0.3, 1.2),
            height_pm=between(50, 250),
        ),
        terrace_width_nm=between(8, 200),
        # A low barrier slows the loop, and operators make up for part of that.
        gain_nm_per_s=between(50, 150) * (4.5 / barrier_eV) ** 0.3,
    )
    return replace(lab, environment=replace(environment, capacitance_pF=between(0.1, 1)))
