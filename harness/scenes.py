"""Simulated frames with known truth, on which the image score is measured."""

from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.optimization import short_scan
from sim_ioc.physics import (
    LATTICE_SAMPLES,
    Environment,
    Microscope,
    Raster,
    Sample,
    SimulatedFrame,
    make_sample,
)
from sim_ioc.physics.crystal import Crystal
from sim_ioc.physics.labs import make_lab
from sim_ioc.physics.surface import Mark, Terraces

# Near each nominal sample's best, in mV and pA.
GOOD_SETTINGS = {
    "graphene": (20, 1500),
    "oxide": (300, 250),
    "metal": (15, 3000),
    "gapped": (480, 300),
    "island": (90, 600),
}
STEADY = Environment(tip_changes_per_hour=0)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def microscope(
    name: str, seed: int, toward_start: float = 0.0, tip: str = "sharp", environment: Environment = STEADY
) -> Microscope:
    """A nominal sample, with its frame turned at random, between a good setting (0) and its start (1)."""
    rng = np.random.default_rng([seed, 7])
    sample = make_sample(name)
    x_nm, y_nm = rng.uniform(-10, 10, 2)  # on one terrace
    raster = replace(sample.raster, angle_deg=rng.uniform(0, 360), center_x_nm=x_nm, center_y_nm=y_nm)
    scope = Microscope(replace(sample, raster=raster), seed, tip, environment)
    good, start = np.array(GOOD_SETTINGS[name]), np.array(list(sample.start.values()))
    scope.bias_mV, scope.setpoint_pA = good * (start / good) ** toward_start
    scope.move_to(x_nm, y_nm)
    scope.wait(600)  # for the creep of that move
    return scope


def in_lab(lab_name: str, seed: int, tip: str = "sharp") -> Microscope:
    """One of the samples at a good setting in a laboratory, with a tip that never changes by itself."""
    name, lab = LATTICE_SAMPLES[seed % 5], make_lab(lab_name, seed)
    scope = Microscope(make_sample(name), seed, tip, replace(lab.environment, tip_changes_per_hour=0), lab)
    scope.bias_mV, scope.setpoint_pA = GOOD_SETTINGS[name]
    return scope


def shortened(raster: Raster, effort: float, peaks_per_nm: NDArray | None = None) -> Raster:
    """The short scan that the tuner would take."""
    width_nm, height_nm, pixels, lines = short_scan(
        *raster.size_nm, raster.pixels, raster.lines, effort, peaks_per_nm
    )
    return replace(raster, width_nm=width_nm, height_nm=height_nm, pixels=pixels, lines=lines)


def settings_grid(sample: Sample, count: int) -> list[tuple[float, float]]:
    """Bias and setpoint across the sample's box, where they are safe."""
    lowest_mV = max(sample.bias_mV[0], 1.2 * sample.gap_mV[1] if sample.gap_mV else 0)
    return [
        (bias_mV, setpoint_pA)
        for bias_mV in np.geomspace(lowest_mV, sample.bias_mV[1], count)
        for setpoint_pA in np.geomspace(*sample.setpoint_pA, count)
        if 1e3 * bias_mV / setpoint_pA >= sample.min_resistance_MOhm
    ]


def frame_without_lattice(seed: int) -> SimulatedFrame:
    """Steps of any width and angle, adsorbates, hum, vibration and ringing, in frames of every shape."""
    rng = np.random.default_rng([seed, 11])
    side_nm = log_uniform(rng, 1.5, 40)
    angle_deg = rng.choice([0, 90, *rng.uniform(0, 360, 6)])
    terrace_nm = log_uniform(rng, max(1.0, side_nm / 14), 5 * side_nm)
    terraces = Terraces(step_pm=rng.uniform(150, 600), width_nm=terrace_nm, angle_deg=angle_deg)
    environment = Environment(
        mains_Hz=rng.choice([50.0, 60.0]),
        hum_pA=log_uniform(rng, 0.1, 30),
        vibration_pm=log_uniform(rng, 0.3, 15),
        piezo_Hz=log_uniform(rng, 1000, 8000),
        hysteresis=log_uniform(rng, 0.002, 0.03),
        drift_nm_per_min=log_uniform(rng, 0.005, 0.5),
        tip_changes_per_hour=0,
    )
    tip = str(rng.choice(["sharp", "sharp", "sharp", "blunt", "double", "unstable"]))
    scope = Microscope(replace(make_sample("terraces"), surface=terraces), seed, tip, environment)
    scope.bias_mV, scope.setpoint_pA = log_uniform(rng, 100, 1000), log_uniform(rng, 20, 500)
    scope.gain = rng.choice([80, 80, log_uniform(rng, 200, 1200)])
    scatter_adsorbates(scope, Raster(side_nm, side_nm), rng.choice([0, 0, 3, 10, 25]), rng)
    pixels = int(rng.choice([128, 256]))
    # Round line times are common, and those put mains hum in step with the lines.
    line_s = rng.choice([0.1, 0.2, 0.3, *rng.uniform(0.1, 1, 5)])
    raster = Raster(side_nm, side_nm, pixels=pixels, lines=int(rng.choice([32, 64, pixels, pixels])))
    return scope.scan(replace(raster, speed_nm_per_s=raster.speed_nm_per_s * raster.line_time_s / line_s))


def scatter_adsorbates(scope: Microscope, raster: Raster, count: int, rng: np.random.Generator) -> None:
    sd_nm, height_pm = max(rng.uniform(0.15, 0.3), raster.width_nm / 80), rng.uniform(20, 120)
    for x_nm, y_nm in rng.uniform(-0.5, 0.5, (count, 2)) * raster.size_nm + (
        raster.center_x_nm,
        raster.center_y_nm,
    ):
        scope.marks.append(Mark(x_nm=x_nm, y_nm=y_nm, sd_nm=sd_nm, height_pm=height_pm))


def scene(seed: int, tip: str = "sharp") -> tuple[Microscope, Raster]:
    """Any sample at any setting short of its hopping, with steps or adsorbates half of the time."""
    rng = np.random.default_rng([seed, 13])
    environment = replace(STEADY, hum_pA=log_uniform(rng, 0.2, 5), hysteresis=log_uniform(rng, 0.003, 0.03))
    scope = microscope(LATTICE_SAMPLES[seed % 5], seed, rng.random(), tip=tip, environment=environment)
    raster = scope.sample.raster
    if rng.random() < 0.25:
        crystal = cast(Crystal, scope.sample.surface)
        steps = replace(crystal.terraces, width_nm=raster.width_nm * rng.uniform(0.4, 1))
        scope.sample = replace(scope.sample, surface=replace(crystal, terraces=steps))
    elif rng.random() < 0.33:
        scatter_adsorbates(scope, raster, int(rng.integers(1, 6)), rng)
    return scope, shortened(raster, rng.choice([1 / 16, 1 / 16, 1 / 4, 1]))
