import numpy as np
import pytest

from bluesky_autostm.analysis.atoms import DecompositionError, cluster_sources, cross_validate, l1vm
from harness.surfaces import draw, match, paper_surface


def matrix(shape, sigma, grid_px=1.0):
    """The paper's A, entry by entry."""
    pixels = np.indices(shape).reshape(2, -1).T
    counts = np.rint(np.array(shape) / grid_px).astype(int)
    sources = (np.indices(counts).reshape(2, -1).T - (counts - 1) / 2) * grid_px + pixels.mean(0)
    return np.exp(-((pixels[:, None] - sources) ** 2).sum(2) / (2 * sigma**2)) / (2 * np.pi * sigma**2)


def signed_image(seed, shape=(18, 24)):
    rng = np.random.default_rng(seed)
    atoms = draw(rng.uniform(0, shape[::-1], (6, 2)), [1, 1, 1, 1, -1, -1], 2.25 * np.eye(2), shape)
    return atoms + rng.normal(0, 1e-3, shape)


@pytest.mark.parametrize("options", [{}, {"method": "fista"}, {"grid_px": 0.75}, {"grid_px": 2}])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_solution_meets_the_conditions_for_a_minimum(options, gaps):
    y, lam = signed_image(0), 2e-4
    if gaps:
        y[5], y[9, 3:8] = np.nan, np.nan
    x = l1vm(y, 1.5, lam, **options).ravel()
    a = matrix(y.shape, 1.5, options.get("grid_px", 1))
    pull = a.T @ np.nan_to_num(y.ravel() - a @ x) / lam
    assert x.min() < 0 < x.max() and (x == 0).mean() > 0.5
    assert abs(pull).max() < 1.02
    assert pull[x != 0] == pytest.approx(np.sign(x[x != 0]), abs=0.02)


def test_the_solution_scales_with_the_unit_of_height():
    y = signed_image(1)
    assert l1vm(y * 1e-12, 1.5, 2e-16) * 1e12 == pytest.approx(l1vm(y, 1.5, 2e-4), abs=1e-3)


def test_a_large_penalty_or_an_empty_image_gives_no_sources():
    assert not l1vm(signed_image(0), lam=1).any()
    assert not l1vm(np.zeros((8, 8))).any()


def test_least_squares_overfits():
    assert abs(l1vm(paper_surface(0).image, lam=0)).max() > 100


def test_an_unfinished_solve_raises():
    with pytest.raises(DecompositionError, match="did not converge in 30 steps"):
        l1vm(paper_surface(0).image, max_steps=30)


def test_progress_ends_at_its_total():
    calls = []
    l1vm(signed_image(0), 1.5, 2e-4, progress=lambda *call: calls.append(call))
    assert calls[0][0] < 6 and calls[-1] == (6, 6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma_px": 0}, "sigma_px"),
        ({"lam": -1}, "lam"),
        ({"lam": np.nan}, "lam"),
        ({"grid_px": 1e-4}, "coarser grid"),
        ({"method": "newton"}, "admm, fista"),
        ({"image": np.zeros(9)}, "2-D"),
        ({"image": np.full((9, 9), np.nan)}, "no finite pixel"),
        ({"image": np.zeros((2, 3000))}, "limit of 2048"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        l1vm(**{"image": np.ones((9, 9))} | arguments)


def test_cross_validation_makes_the_papers_choice():
    choice = cross_validate(paper_surface(0).image, [2.0, 2.225, 2.4], [1e-3, 1e-4, 2e-5, 2e-6])
    assert (choice.sigma_px, choice.lam) == (2.225, 2e-5)


def test_ten_fold_and_leave_one_out_errors_agree():
    y = paper_surface(1, side=40).image
    folded, left_out = (cross_validate(y, [2.225], [1e-4, 2e-5], folds=k).curves[0] for k in (10, None))
    assert folded.error == pytest.approx(left_out.error, rel=0.06)


@pytest.mark.parametrize("grid_px", [1, 0.8])
def test_k_means_finds_every_atom_of_the_papers_test(grid_px):
    surface = paper_surface(2)
    x = l1vm(surface.image, 2.225, grid_px=grid_px, tolerance=1e-4)
    centers, strength = cluster_sources(x, 2.5, shape=(64, 64), grid_px=grid_px)
    result = match(centers, surface.xy_px, (64, 64), within_px=1, margin_px=3)
    assert (result.missed, result.spurious) == (0, 0)
    assert result.rms_px < 0.1
    assert np.median(strength) == pytest.approx(1, abs=0.03)
