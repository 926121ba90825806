"""`find_atoms` on the real scans. With a folder as its argument, it saves each scan's pictures there."""

import sys
from pathlib import Path
from time import process_time

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from benchmarks.surfaces import match
from bluesky_autostm.analysis.atoms import Atoms, DecompositionError, find_atoms
from bluesky_autostm.views.atoms import atoms_figure
from tests.real_scans import arrays, manifest


def disagreement(trace: Atoms, retrace: Atoms) -> tuple[float, float, float]:
    """The share of atoms paired, their RMS distance, and the distance that their stated errors imply.

    Distances are in spacings, after taking out the one shift by which the retrace lags.
    """
    spacing_px = np.sqrt(np.prod(trace.shape) / len(trace))
    tree, lag_px = KDTree(retrace.xy_px), np.zeros(2)
    for _ in range(5):
        lag_px = np.median(retrace.xy_px[tree.query(trace.xy_px + lag_px)[1]] - trace.xy_px, axis=0)
    pairs = match(trace.xy_px + lag_px, retrace.xy_px, trace.shape, 0.35 * spacing_px, spacing_px / 2)
    stated_px = np.linalg.norm([np.median(one.uncertainty_px, axis=0) for one in (trace, retrace)])
    return 1 - pairs.missed / pairs.true, pairs.rms_px / spacing_px, stated_px / spacing_px


def erased(image: NDArray, xy_px: NDArray, spacing_px: float) -> NDArray:
    """The image with the atom at `xy_px` cut down to the level of the hollows around it."""
    y, x = np.indices(image.shape)
    distance = np.hypot(x - xy_px[0], y - xy_px[1]) / spacing_px
    return np.where(distance < 0.45, np.percentile(image[distance < 0.6], 10), image)


def attempt(image: NDArray) -> Atoms | None:
    try:
        return find_atoms(image)
    except DecompositionError:
        return None


def main(pictures: Path | None) -> None:
    print(
        "| Scan | Difficulty | Atoms | Over label | Vacancies | Retrace: paired, apart, stated | Time (s) |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, entry in manifest().items():
        if entry["kind"] not in ("lattice", "no-lattice"):
            continue
        image, size_nm, retrace = arrays(name)
        start = process_time()
        atoms = attempt(image)
        seconds = process_time() - start
        if atoms is None:
            print(f"| {name} | {entry['difficulty']} | refused | | | | |")
            continue
        back = attempt(retrace) if retrace is not None and atoms.cell_px is not None else None
        label = (entry["expected_atoms"] or 0) * entry.get("atoms_per_cell", 1)
        ratio = f"{len(atoms) / label:.2f}" if label else ""
        agreement = "{:.0%}, {:.3f}, {:.3f}".format(*disagreement(atoms, back)) if back else ""
        cells = (
            name,
            entry["difficulty"],
            len(atoms),
            ratio,
            len(atoms.vacancies_px),
            agreement,
            f"{seconds:.1f}",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
        if pictures:
            atoms_figure(image, size_nm, atoms, unit=entry["unit"]).savefig(pictures / f"{name}.png")

    image = arrays("cu111-createc-1")[0]
    inner_px = [xy for xy in find_atoms(image).xy_px if (abs(xy - 256) < 200).all()][::20]
    vacancies = [find_atoms(erased(image, xy, 30.5)).vacancies_px for xy in inner_px]
    found = sum(
        len(one) == 1 and np.hypot(*(one[0] - xy)) < 5 for one, xy in zip(vacancies, inner_px, strict=True)
    )
    print(
        f"\nAtoms erased from cu111-createc-1 that come back as its only vacancy: {found} of {len(inner_px)}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
