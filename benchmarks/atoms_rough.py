"""`find_atoms` on rough synthetic surfaces, on a known strain, and on noise alone."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis.atoms import Atoms, find_atoms
from bluesky_autostm.analysis.atoms.geometry import pixel_at
from harness.surfaces import (
    Surface,
    glass_surface,
    grain_surface,
    match,
    obstructed,
    pooled,
    rough_surface,
    roughen,
    scattered_surface,
    streaks,
)

SEEDS = range(100, 103)


def with_obstacle(obstacle: str, seed: int) -> Surface:
    return obstructed(rough_surface(seed), obstacle, 10)[0]


def judged(xy_px: NDArray, atoms: Atoms) -> NDArray:
    return xy_px[~pixel_at(atoms.unjudged, xy_px)]


SURFACES = {
    "Hexagonal, 10 px a spacing": rough_surface,
    "Square": partial(rough_surface, lattice="square"),
    "Square, along the scan lines": partial(rough_surface, lattice="square", angle_deg=0),
    "Sheared by 40%": partial(rough_surface, shear=0.4),
    "Pixels twice as tall as wide": partial(rough_surface, stretch=0.5, spacing_px=14, shape=(128, 256)),
    "Honeycomb, 14 px a bond": partial(rough_surface, lattice="honeycomb", spacing_px=14),
    "Honeycomb, 10 px a bond": partial(rough_surface, lattice="honeycomb"),
    "4 px a spacing": partial(rough_surface, spacing_px=4, shape=(128, 128)),
    "6 px a spacing": partial(rough_surface, spacing_px=6, shape=(128, 200)),
    "60 px a spacing": partial(rough_surface, spacing_px=60, shape=(512, 512)),
    "Disordered layer": glass_surface,
    "Layer with atoms 12% of a spacing off their sites": partial(
        rough_surface, spacing_px=8.9, jitter=0.12, vacancies=0
    ),
    "Two grains, 30 degrees apart": grain_surface,
    "Step of 10 atoms' heights": partial(with_obstacle, "step"),
    "Adsorbate of 10 atoms' heights": partial(with_obstacle, "adsorbate"),
    "Band of bad lines": partial(with_obstacle, "bad lines"),
    "Scattered adatoms": scattered_surface,
}


def accuracy() -> None:
    print("| Surface | Atoms | Missed, spurious | Error (spacings) | Real over stated | Vacancies | False |")
    print("|---|---|---|---|---|---|---|")
    for name, make in SURFACES.items():
        sites, holes, scores = [], [], []
        for surface in map(make, SEEDS):
            atoms, spacing = find_atoms(surface.image), surface.spacing_px
            limits = surface.image.shape, spacing / 4, spacing / 2
            sites.append(match(atoms.xy_px, judged(surface.xy_px, atoms), *limits))
            holes.append(match(atoms.vacancies_px, judged(surface.vacancies_px, atoms), *limits))
            scores.append(sites[-1].error_px / atoms.uncertainty_px[sites[-1].index])
        atom, hole = pooled(sites), pooled(holes)
        print(
            f"| {name} | {atom.true} | {atom.missed}, {atom.spurious} "
            f"| {atom.rms_px / spacing:.4f} | {np.sqrt(np.mean(np.concatenate(scores) ** 2)):.2f} "
            f"| {hole.true - hole.missed} of {hole.true} | {hole.spurious} |",
            flush=True,
        )


def stretch_right_half(xy_px: NDArray) -> NDArray:
    return np.maximum(xy_px - 128, 0) * (0.01, 0)


def strain() -> None:
    steps = []
    for seed in range(100, 110):
        atoms = find_atoms(rough_surface(seed, shear=0.1, displace=stretch_right_half).image)
        x, xx = atoms.xy_px[:, 0], atoms.strain[:, 0]
        steps.append(100 * (np.nanmean(xx[x > 148]) - np.nanmean(xx[x < 108])))
    print(f"\n1% strain of half the frame, 10% shear: {np.mean(steps):.2f} +/- {np.std(steps, ddof=1):.2f}%")


def false_atoms() -> None:
    rngs = [np.random.default_rng(seed) for seed in range(20)]
    shape = (128, 128)
    images = [
        image
        for rng in rngs
        for image in (
            rng.normal(size=shape),
            streaks(rng, shape, 4),
            roughen(np.zeros(shape), rng, 1, 8, 0.4),
        )
    ]
    count = sum(len(find_atoms(image)) for image in images)
    print(f"\nAtoms in {len(images)} images of white, streaky or rough noise: {count}")


if __name__ == "__main__":
    accuracy()
    strain()
    false_atoms()
