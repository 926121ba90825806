"""`find_atoms` on the real scans. With a folder as its argument, it saves each scan's pictures there."""

import sys
from pathlib import Path
from time import process_time

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis.atoms import Atoms, DecompositionError, find_atoms
from bluesky_autostm.views.atoms import atoms_figure
from harness.atom_checks import disagreement, erased
from harness.real_scans import arrays, manifest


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
