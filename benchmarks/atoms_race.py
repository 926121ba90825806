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
        "scikit-learn Lasso": Lasso(**settings, max_iter=100_000),
        "skglm": skglm.Lasso(**settings, tol=1e-3 * settings["alpha"]),
    }

    def excess(x: NDArray) -> float:
        return cost(model, y, x.reshape(y.shape), LAM) / least - 1

    def time_to(target: float) -> float:
        """Of a whole call, at the loosest tolerance that gives a cost as low."""
        runs = (timed(lambda t=t: l1vm(y, tolerance=t)) for t in np.logspace(-2, -9, 15))
        return next(seconds for x, seconds in runs if excess(x) <= target)

    print(
        "| Solver | Cost over the least | Time (s) | `l1vm` to that cost (s) | Ratio |\n|---|---|---|---|---|"
    )
    for name, solver in peers.items():
        x, seconds = timed(lambda solver=solver: solver.fit(matrix, y.ravel()).coef_)
        ours = time_to(excess(x))
        print(f"| {name} | {excess(x):.1e} | {seconds:.1f} | {ours:.3f} | {seconds / ours:.0f}x |")
    for method in ("fista", "admm"):
        x, seconds = timed(lambda method=method: l1vm(y, method=method))
        print(f"| `l1vm`, {method} | {excess(x):.1e} | {seconds:.3f} | | |")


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
