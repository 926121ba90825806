"""`l1vm` beside scikit-learn's Lasso and skglm; `find_atoms` beside Atomap and `blob_log`.

The peers are given the true width and spacing, which `find_atoms` has to find.
"""

from collections.abc import Callable
from time import process_time
from typing import TypeVar

import atomap.api as atomap
import hyperspy.api as hyperspy
import numpy as np
import skglm
from numpy.typing import NDArray
from skimage.feature import blob_log
from sklearn.linear_model import Lasso

from bluesky_autostm.analysis.atoms import find_atoms, l1vm
from bluesky_autostm.analysis.atoms.solver import GaussianModel, cost
from harness.surfaces import match, paper_surface

SIGMA_PX, LAM = 2.25, 2e-5
T = TypeVar("T")


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = process_time()
    return work(), process_time() - start


def race_solvers() -> None:
    y = paper_surface(0).image
    model = GaussianModel(y.shape, SIGMA_PX)
    matrix = np.asfortranarray(np.kron(model.down, model.along))
    least = cost(model, y, l1vm(y, tolerance=1e-10), LAM)
    settings = {"alpha": LAM / y.size, "fit_intercept": False}
    skglm.Lasso(**settings).fit(np.asfortranarray(matrix[:50, :50]), y.ravel()[:50])  # compiles
    peers = {
        "scikit-learn Lasso, defaults": Lasso(**settings),
        "skglm, tolerance of 0.001 alpha": skglm.Lasso(**settings, tol=1e-3 * settings["alpha"]),
    }

    def excess(x: NDArray) -> float:
        return cost(model, y, x.reshape(y.shape), LAM) / least - 1

    ours = np.median([timed(lambda: l1vm(y))[1] for _ in range(5)])
    solvers = {name: lambda peer=peer: peer.fit(matrix, y.ravel()).coef_ for name, peer in peers.items()}
    solvers |= {"`l1vm`, FISTA": lambda: l1vm(y, method="fista"), "`l1vm`, defaults": lambda: l1vm(y)}
    print("| Solver | Cost over the least | Time (s) | Over `l1vm` at its defaults |\n|---|---|---|---|")
    for name, solver in solvers.items():
        x, seconds = timed(solver)
        print(f"| {name} | {excess(x):.0e} | {seconds:.3f} | {seconds / ours:.0f}x |", flush=True)


def with_atomap(image: NDArray) -> NDArray:
    """The steps of its tutorial: peaks, centers of mass, then a Gaussian each."""
    peaks = atomap.get_atom_positions(hyperspy.signals.Signal2D(image), separation=2)
    sublattice = atomap.Sublattice(peaks, image=image)
    sublattice.find_nearest_neighbors()
    sublattice.refine_atom_positions_using_center_of_mass(show_progressbar=False)
    sublattice.refine_atom_positions_using_2d_gaussian(show_progressbar=False)
    return np.column_stack([sublattice.x_position, sublattice.y_position])


def with_blob_log(image: NDArray) -> NDArray:
    return blob_log(image, min_sigma=1, max_sigma=SIGMA_PX, num_sigma=5, threshold=1e-4)[:, 1::-1]


def race_finders() -> None:
    surface = paper_surface(0, side=256)
    finders = {
        "`find_atoms`": lambda image: find_atoms(image).xy_px,
        "Atomap": with_atomap,
        "`blob_log`": with_blob_log,
    }
    print("\n| Finder, 256 x 256 | Atoms | Missed | Spurious | RMS error (px) | Time (s) |")
    print("|---|---|---|---|---|---|")
    for name, finder in finders.items():
        finder(paper_surface(0, side=32).image)  # imports and compiles
        xy_px, seconds = timed(lambda finder=finder: finder(surface.image))
        result = match(xy_px, surface.xy_px, surface.image.shape, within_px=2, margin_px=3)
        counts = f"{result.true} | {result.missed} | {result.spurious}"
        print(f"| {name} | {counts} | {result.rms_px:.3f} | {seconds:.2f} |")


if __name__ == "__main__":
    race_solvers()
    race_finders()
