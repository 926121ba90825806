"""Grids of spectra with a known truth, and the real grids, for the mapper's tests and benchmark.

The mapper was developed on the `FAMILIES`, which are formulas that share nothing with the simulator.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from harness.real_scans import SCANS
from sim_ioc.physics import Environment, Microscope, make_sample, true_spectra

SPECTRA = SCANS.parent / "spectra"
REAL_GRIDS = (
    "grid-gapped-30",
    "grid-abc-graphite-32",
    "grid-multisegment-64",
    "grid-constant-height-20",
    "map-corral-256",
    "map-abc-domain-128",
)


@dataclass(frozen=True)
class Surface:
    z_pm: np.ndarray
    truth: np.ndarray  # [row, column, point]; for a real grid, the measurements
    measured: np.ndarray

    def error(self, predicted):
        """The rms residual over the rms deviation from the mean spectrum. Predicting the mean scores 1."""
        return float(np.sqrt(np.mean((predicted - self.truth) ** 2) / self.truth.var(axis=(0, 1)).mean()))

    def coverage(self, prediction):
        """The share of the unmeasured values that lie in their 90% interval."""
        inside = np.abs(prediction.mean - self.measured) <= 1.645 * prediction.sd
        return float(inside[~prediction.measured].mean())

    def measure(self, mapper, count):
        for _ in range(count):
            place = mapper.suggest()
            mapper.ingest(place, self.measured[place])


def real_grid(grid_id):
    """dI/dV, or else the current. `grid-gapped-30` is averaged into 20 bins."""
    with np.load(SPECTRA / "arrays" / f"{grid_id}.npz") as data:
        z = data["guide_pA" if "guide_pA" in data else "z_pm"].astype(float)
        values = data["didv" if "didv" in data else "current_pA"].astype(float)
    if grid_id == "grid-gapped-30":
        values = values.reshape(30, 30, 20, -1).mean(axis=-1)
    return Surface(z, values, values)


def simulated(sample_name, seed, *, side=64, points=64, noise=0.02):
    """A scan of a random sample, and dI/dV at its pixels. `noise` is a share of the mean spectrum."""
    rng = np.random.default_rng(seed)
    sample = make_sample(sample_name, rng)
    scope = Microscope(sample, seed=seed, environment=Environment(drift_nm_per_min=0.05))
    frame = scope.scan(replace(sample.raster, pixels=2 * side, lines=2 * side))
    z_pm = ((frame.z_pm + frame.retrace_pm) / 2).reshape(side, 2, side, 2).mean(axis=(1, 3))
    along_nm = np.outer((np.arange(side) + 0.5) / side - 0.5, frame.raster.width_nm * frame.raster.axes[0])
    places_nm = frame.true_centers_nm.reshape(side, 2, 2).mean(axis=1)[:, None] + along_nm
    truth = true_spectra(scope, places_nm, np.linspace(-500, 500, points), didv=True)
    return Surface(z_pm.astype(float), truth, truth + rng.normal(0, noise * truth.mean(), truth.shape))


class _Canvas:
    def __init__(self, seed, side, points):
        self.rng, self.side = np.random.default_rng(seed), side
        self.rows, self.columns = np.indices((side, side)).astype(float)
        self.energy = np.linspace(-1, 1, points)
        self.z_pm = np.zeros((side, side))
        self.truth = np.zeros((side, side, points)) + 1 + 0.5 * self.energy**2

    def peak(self, center, width):
        return 1 / (1 + ((self.energy - np.asarray(center)[..., None]) / width) ** 2)

    def field(self, length_px):
        pad = int(3 * length_px)
        values = gaussian_filter(self.rng.normal(size=(self.side + 2 * pad,) * 2), length_px)[
            pad:-pad, pad:-pad
        ]
        return (values - values.mean()) / values.std()

    def distance_px(self):
        row, column = self.rng.uniform(1, self.side - 2, 2)
        return np.hypot(self.rows - row, self.columns - column)


def _defects(canvas, counts=None):
    """Kinds of defect, each with a state that reaches further or less far than its bump or pit."""
    rng = canvas.rng
    counts = counts or rng.integers(3, 9, rng.integers(2, 4)) * max(1, canvas.side // 64) ** 2
    for kind, count in enumerate(counts):
        height_pm, width_px = (40, -30, 75)[kind] * rng.uniform(0.8, 1.2), rng.uniform(1.1, 2.2)
        reach_px, energy = width_px * rng.uniform(0.8, 1.6), rng.uniform(-0.7, 0.7)
        for _ in range(count):
            distance_px = canvas.distance_px()
            canvas.z_pm += height_pm * np.exp(-0.5 * (distance_px / width_px) ** 2)
            state = rng.normal(2, 0.15) * canvas.peak(energy + rng.normal(0, 0.008), 0.09)
            canvas.truth += np.exp(-((distance_px / reach_px) ** 1.6) / 2)[..., None] * state


def _puddles(canvas):
    """A gap that shifts with the local doping, which the height shows in part."""
    doping = canvas.field(canvas.rng.uniform(2.5, 4.5))
    canvas.z_pm += 8 * doping + 4 * canvas.field(8)
    canvas.truth *= 1 - 0.8 / (1 + np.exp((np.abs(canvas.energy - 0.1 * doping[..., None]) - 0.3) / 0.05))


def _domains(canvas):
    """Two domains, of which the height shows nothing."""
    rng, angle = canvas.rng, canvas.rng.uniform(0, np.pi)
    across_px = (canvas.rows - canvas.side / 2) * np.cos(angle) + (canvas.columns - canvas.side / 2) * np.sin(
        angle
    )
    across_px += canvas.side * (rng.uniform(-0.2, 0.2) + 0.07 * canvas.field(canvas.side / 9))
    side = np.tanh(across_px / rng.choice([0.1, 0.7, 1.5]))
    canvas.truth += 0.4 * (1 + side[..., None]) * canvas.peak(rng.uniform(-0.6, 0.6), 0.15)


def _waves(canvas):
    """A surface state that scatters off point defects. The height shows the waves' sum over a range."""
    wave_number = canvas.rng.uniform(0.35, 0.6) * np.sqrt(np.maximum(canvas.energy + 0.7, 0))
    for _ in range(canvas.rng.integers(4, 10)):
        distance_px = canvas.distance_px()
        phase = 2 * wave_number * distance_px[..., None]
        waves = (
            (wave_number > 0)
            * np.cos(phase + 0.8)
            / (1 + phase) ** 0.7
            * np.exp(-distance_px / 40)[..., None]
        )
        canvas.truth += 0.6 * waves
        below = (canvas.energy > 0) & (canvas.energy < 0.4)
        canvas.z_pm += 15 * waves[..., below].mean(axis=-1) + 45 * np.exp(-0.5 * (distance_px / 1.3) ** 2)


def _grains(canvas):
    """Three domains and a small island, with straight walls, of which the height shows nothing."""
    grain = np.argmin([canvas.distance_px() for _ in range(3)], axis=0)
    grain[canvas.distance_px() < canvas.side / 7] = 3
    canvas.truth += canvas.peak(canvas.rng.permutation([-0.6, -0.2, 0.2, 0.6])[grain], 0.15)


def _wall_state(canvas):
    """A state that lives on a hidden line, with the same surface on both sides."""
    line_px = canvas.side * (canvas.rng.uniform(0.3, 0.7) + 0.1 * np.sin(canvas.rows / canvas.side * 6))
    canvas.truth += np.exp(-0.5 * ((canvas.columns - line_px) / 1.8) ** 2)[..., None] * canvas.peak(0, 0.1)


def _step_waves(canvas):
    """Plane waves that spread from a step."""
    angle, middle = canvas.rng.uniform(0, np.pi), canvas.side / 2
    across_px = (canvas.rows - middle) * np.cos(angle) + (canvas.columns - middle) * np.sin(angle) + 9
    phase = np.sqrt(np.maximum(canvas.energy + 0.7, 0)) * np.abs(across_px)[..., None]
    waves = (canvas.energy > -0.7) * np.cos(phase - 0.8) / np.sqrt(1 + phase)
    canvas.truth += 0.6 * waves
    canvas.z_pm += 115 * np.tanh(across_px) + 15 * waves[..., len(canvas.energy) // 2]


FAMILIES = {
    "grains": [_grains],
    "wall": [_wall_state],
    "step": [_step_waves],
    "defects": [_defects],
    "puddles": [_puddles],
    "domains": [_domains],
    "waves": [_waves],
    "mixed": [_defects, _domains, _puddles],
    "rare": [lambda canvas: _defects(canvas, (9, 1))],
    "blind": [_puddles, lambda canvas: np.copyto(canvas.z_pm, 10 * canvas.field(3))],
    "uniform": [],
}


def surface(family, seed, *, side=64, points=64, noise=0.03):
    """A surface of one of `FAMILIES`, on a tilted atomic lattice. `noise` is a share of the mean spectrum."""
    canvas = _Canvas(seed, side, points)
    for add in FAMILIES[family]:
        add(canvas)
    rng, rows, columns = canvas.rng, canvas.rows, canvas.columns
    angles, wave_number = rng.uniform(0, np.pi) + np.arange(3) * np.pi / 3, 2 * np.pi / rng.uniform(3, 5)
    lattice = sum(np.cos(wave_number * (rows * np.cos(angle) + columns * np.sin(angle))) for angle in angles)
    z_pm = canvas.z_pm + rng.uniform(0, 2) * lattice + rng.normal(size=rows.shape)
    z_pm += rng.normal(0, 0.5) * rows + rng.normal(0, 0.5) * columns
    return Surface(z_pm, canvas.truth, canvas.truth + rng.normal(0, noise, canvas.truth.shape))
