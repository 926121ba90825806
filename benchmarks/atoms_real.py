"""`find_atoms` on the real scans. With a folder as its argument, it saves each scan's pictures there."""

import sys
from collections.abc import Iterator
from pathlib import Path
from time import process_time

import numpy as np
from numpy.typing import NDArray

from bluesky_autostm.analysis.atoms import Atoms, DecompositionError, find_atoms
from bluesky_autostm.views.atoms import atoms_figure
from harness.atom_checks import disagreement, erased
from harness.real_scans import MORE_SCANS, arrays, manifest

OTHERS = (
    "rect-aarhus-1",
    "rect-aarhus-2",
    "tio2-rows",
    "neg-corral-1",
    "si7x7-flat",
    "hbn-defect-2",
    "ge001-2",
    "hopg-28",
    "hopg-51",
    "cu111-faint-1",
    "tip-comet",
)


def attempt(image: NDArray) -> Atoms | None:
    try:
        return find_atoms(image)
    except DecompositionError:
        return None


def scans() -> Iterator[tuple[str, NDArray, NDArray | None, dict]]:
    """Each scan's name, trace, retrace if it is at hand, and entry in its manifest."""
    for name, entry in manifest().items():
        if entry["kind"] in ("lattice", "no-lattice"):
            image, _, retrace = arrays(name)
            if name == "tase2-npy-1":  # a corner of its 20,000 atoms
                image, entry = image[:128, :128], entry | {"expected_atoms": entry["expected_atoms"] / 16}
            yield name, image, retrace if name == "cu111-createc-1" else None, entry
    for name in OTHERS:
        yield name, arrays(name)[0], None, manifest(MORE_SCANS)[name]


def main(pictures: Path | None) -> None:
    print("| Scan | Atoms | Over label | Vacancies | Not judged | Paired, apart, stated | Time (s) |")
    print("|---|---|---|---|---|---|---|")
    for name, image, retrace, entry in scans():
        start = process_time()
        atoms = attempt(image)
        seconds = process_time() - start
        if atoms is None:
            print(f"| {name} | refused | | | | | |")
            continue
        back = attempt(retrace) if retrace is not None and atoms.cell_px is not None else None
        label = (entry.get("expected_atoms") or 0) * entry.get(
            "atoms_per_cell", 12 if "7x7" in name else 1 + ("ge001" in name)
        )
        ratio = f"{len(atoms) / label / (1 - atoms.unjudged.mean()):.2f}" if label else ""
        agreement = "{:.0%}, {:.3f}, {:.3f}".format(*disagreement(atoms, back)) if back else ""
        counts = f"{len(atoms)} | {ratio} | {len(atoms.vacancies_px)} | {atoms.unjudged.mean():.0%}"
        print(f"| {name} | {counts} | {agreement} | {seconds:.1f} |", flush=True)
        if pictures:
            figure = atoms_figure(image, entry["size_nm"], atoms, unit=entry.get("unit", "pm"))
            pictures.mkdir(parents=True, exist_ok=True)
            figure.savefig(pictures / f"{name}.png")

    image = arrays("cu111-createc-1")[0]
    inner_px = [xy for xy in find_atoms(image).xy_px if (abs(xy - 256) < 200).all()][::40]
    vacancies = [find_atoms(erased(image, xy, 30.5)).vacancies_px for xy in inner_px]
    found = sum(
        len(one) == 1 and np.hypot(*(one[0] - xy)) < 5 for one, xy in zip(vacancies, inner_px, strict=True)
    )
    print(
        f"\nAtoms erased from cu111-createc-1 that come back as its only vacancy: {found} of {len(inner_px)}"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
