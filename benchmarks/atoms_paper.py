"""Miyama and Hukushima's synthetic study (arXiv:1703.08643), with its figures."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bluesky_autostm.analysis.atoms import Selection, cluster_sources, cross_validate, find_atoms, l1vm
from harness.surfaces import Match, Surface, match, paper_surface, pooled

SEEDS = 20
SIGMAS_PX = np.arange(2.15, 2.301, 0.025)
LAMS = np.append(np.outer([1e-6, 1e-5, 1e-4], [1, 2, 5]), 1e-3)
RADIUS_PX = 2.5


def compare(found_px: NDArray, surface: Surface) -> Match:
    return match(found_px, surface.xy_px, surface.image.shape, within_px=1, margin_px=3)


def cramer_rao_px(surface: Surface) -> float:
    """The least RMS error of an unbiased estimate of the inner atoms' positions, their strengths unknown."""
    y, x = np.indices(surface.image.shape).reshape(2, 1, -1)
    dx, dy = (x - surface.xy_px[:, :1]) / 2.25, (y - surface.xy_px[:, 1:]) / 2.25
    atoms = np.exp(-(dx**2 + dy**2) / 2) / (2 * np.pi * 2.25**2)
    jacobian = np.vstack([atoms, atoms * dx / 2.25, atoms * dy / 2.25]) / 5e-4
    variance = np.linalg.inv(jacobian @ jacobian.T).diagonal().reshape(3, -1)[1:].sum(0)
    return float(np.sqrt(variance[((surface.xy_px >= 3) & (surface.xy_px <= 60)).all(1)].mean()))


def show(ax: Axes, values: NDArray, title: str) -> None:
    extent = abs(values).max()
    ax.figure.colorbar(ax.imshow(values, cmap="RdBu_r", vmin=-extent, vmax=extent), ax=ax, shrink=0.8)
    ax.set_title(title)


def draw(surface: Surface, selections: dict[str, Selection], x: NDArray, centers_px: NDArray) -> Figure:
    figure = Figure(figsize=(15, 12), layout="constrained")
    data, wild, weak, by_lam, by_sigma, strong, chosen, detail, errors = figure.subplots(3, 3).flat
    show(data, surface.image, "The synthetic image")
    show(wild, l1vm(surface.image, lam=0), "Least squares (λ = 0) overfits")
    show(weak, l1vm(surface.image, lam=1e-6), "λ = 1e-6")
    show(strong, l1vm(surface.image, lam=1e-3), "λ = 1e-3")
    for name, selection in selections.items():
        best = next(curve for curve in selection.curves if curve.sigma_px == selection.sigma_px)
        by_lam.errorbar(best.lam, best.error, best.standard_error, label=f"{name}, sigma {best.sigma_px:.3f}")
        at_choice = [
            (curve.error[curve.chosen], curve.standard_error[curve.chosen]) for curve in selection.curves
        ]
        by_sigma.errorbar(SIGMAS_PX, *np.transpose(at_choice), label=name)
    by_lam.set(xscale="log", yscale="log", xlabel="λ", ylabel="Prediction error")
    by_sigma.set(xlabel="Sigma (px)", ylabel="Prediction error at the chosen λ")
    by_lam.legend()
    by_sigma.legend()
    show(chosen, x, "Sources at the chosen sigma and λ")
    show(detail, x, "True positions (+) and k-means centers (o)")
    detail.plot(*surface.xy_px.T, "k+", *centers_px.T, "go", mfc="none")
    detail.set(xlim=(20, 42), ylim=(42, 20))
    errors.plot(*compare(centers_px, surface).error_px.T, ".", label="k-means")
    errors.plot(*compare(find_atoms(surface.image).xy_px, surface).error_px.T, ".", label="find_atoms")
    errors.set(title="Errors of position (px)", aspect=1, xlim=(-0.3, 0.3), ylim=(-0.3, 0.3))
    errors.legend()
    return figure


def main() -> None:
    surfaces = [paper_surface(seed) for seed in range(SEEDS)]
    first = surfaces[0]
    selections = {
        "10-fold": cross_validate(first.image, SIGMAS_PX, LAMS, folds=10),
        "leave-one-out": cross_validate(first.image, SIGMAS_PX, LAMS),
    }
    choices = [cross_validate(surface.image, SIGMAS_PX, LAMS) for surface in surfaces]
    sources = [
        l1vm(s.image, choice.sigma_px, choice.lam) for s, choice in zip(surfaces, choices, strict=True)
    ]
    centers = [cluster_sources(x, RADIUS_PX)[0] for x in sources]
    active = np.concatenate(
        [
            np.bincount(KDTree(xy).query(np.argwhere(x > 0)[:, ::-1])[1])
            for x, xy in zip(sources, centers, strict=True)
        ]
    )
    folded, left_out = (np.array([curve.error for curve in one.curves]) for one in selections.values())
    sigmas, lams = np.transpose([(choice.sigma_px, choice.lam) for choice in choices])

    print("| Quantity | Measured |\n|---|---|")
    print(f"| Largest source at lambda = 0 | {abs(l1vm(first.image, lam=0)).max():.1e} |")
    for name, selection in selections.items():
        print(f"| Seed 0, {name} | sigma {selection.sigma_px:.3f}, lambda {selection.lam:.0e} |")
    apart = abs(folded / left_out - 1)
    print(f"| The two errors differ by | {np.median(apart):.1%} (median), {apart.max():.1%} at most |")
    print(f"| Sigma, {SEEDS} seeds | {np.median(sigmas):.3f} ({sigmas.min():.3f} to {sigmas.max():.3f}) |")
    print(f"| Lambda, {SEEDS} seeds | {np.median(lams):.0e} ({lams.min():.0e} to {lams.max():.0e}) |")
    typical = np.mean((active >= 2) & (active <= 5))
    print(f"| Active pixels an atom | median {np.median(active):.0f}; {typical:.0%} have 2-5 |")
    print("\n| Method | Atoms | Missed | Spurious | RMS error (px) |\n|---|---|---|---|---|")
    for name, found in (
        ("As published", centers),
        ("find_atoms", [find_atoms(s.image).xy_px for s in surfaces]),
    ):
        total = pooled(map(compare, found, surfaces))
        print(f"| {name} | {total.true} | {total.missed} | {total.spurious} | {total.rms_px:.4f} |")
    print(f"| Cramer-Rao bound | | | | {np.mean([cramer_rao_px(surface) for surface in surfaces]):.4f} |")

    Path("build/benchmarks").mkdir(parents=True, exist_ok=True)
    draw(first, selections, sources[0], centers[0]).savefig("build/benchmarks/atoms_paper.png")


if __name__ == "__main__":
    main()
