"""Surfaces with known defects, and how well a search for them did."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from harness.real_scans import MORE_SCANS, arrays, manifest
from sim_ioc.physics import ROOM_TEMPERATURE, Environment, Microscope, make_sample, true_defects_px

# For `scene`: height in pm, lobes, their distance from the center in nm, and their sd in nm.
VACANCY, ADATOM, DUMBBELL = (-20, 1, 0, 0.17), (40, 1, 0, 0.2), (25, 2, 0.19, 0.14)

# Model-labelled counts of real scans, beyond those of the manifests' `point_defects`.
_COUNTS = {
    "corral-80mV": 23,
    "hbn-sxm-1": 1,
    "neg-adsorbates-hum-createc": 22,
    "neg-molecule-sxm": 1,
    "tip-double-1": 14,
}
DEVELOPED_ON = (
    *("tio2-rows", "si7x7-flat", "tip-comet", *_COUNTS),
    *("cu111-createc-1", "graphite-sm4-1", "hopg-nid-1", "hopg-nid-3", "hopg-nid-7", "moire-sxm-1"),
    *("mol-trimers", "neg-hum-sm4", "neg-line-noise-nid", "febr2-au111-sxm-1", "mnpc-pb111-sxm"),
)
HELD_OUT = (
    *("cu111-faint-1", "hbn-defect-2", "neg-corral-1", "ov-single-adatoms", "tip-before"),
    *("hopg-txt-1", "hopg-nid-5", "hopg-nid-6", "hopg-28", "hopg-51", "moire-10nm-2", "moire-tbg-txt"),
    *("hex-2p8nm-createc", "molecular-layer-nid-1", "neg-oscillation-nid-1", "tip-unstable-hopg"),
)
_COUNTS |= {"ov-single-adatoms": 15, "tip-before": 10}


def real_scan(scan_id):
    """The arguments of `find_defects` for a real scan, and how many defects it is labelled with."""
    entry = (manifest() | manifest(MORE_SCANS))[scan_id]
    return arrays(scan_id), _COUNTS.get(scan_id, sum(entry.get("point_defects", {}).values()))


def simulated_frame(seed, lab=None, **raster):
    """A frame of a random `defects` sample, and its true defects by kind. Odd seeds drift as if warm."""
    sample = make_sample("defects", np.random.default_rng(seed))
    environment = ROOM_TEMPERATURE if seed % 2 else Environment(drift_nm_per_min=0.05)
    scope = Microscope(sample, seed=seed, **({"lab": lab} if lab else {"environment": environment}))
    # Half a terrace from the origin, so that a step crosses the frame.
    terraces = sample.surface.terraces
    center_nm = terraces.width_nm / 2 * np.exp(1j * np.radians(terraces.angle_deg))
    frame = scope.scan(
        replace(sample.raster, center_x_nm=center_nm.real, center_y_nm=center_nm.imag, **raster)
    )
    return frame, true_defects_px(scope, frame)


def tally(defects, true_px, margin_nm=0.0):
    """Count the `true`, `found`, `reported` and `false` defects, and the found ones of the `right_kind`.

    A report within 0.4 nm of a true center finds it, once. Each true kind may claim one reported kind.
    Defects within `margin_nm` of the frame's edge do not count, be they true or false.
    """
    size_nm = np.array(defects.size_nm)
    true_nm = (np.vstack(list(true_px.values())) + 0.5) * size_nm / defects.judged.shape[::-1]
    true_kind = np.repeat(np.arange(len(true_px)), [len(xy) for xy in true_px.values()])
    is_near = cdist(true_nm, defects.xy_nm) < 0.4
    true, reported = linear_sum_assignment(is_near, maximize=True)
    true, reported = true[is_near[true, reported]], reported[is_near[true, reported]]
    counts, is_inside = (
        ((xy > margin_nm) & (xy < size_nm - margin_nm)).all(axis=1) for xy in (true_nm, defects.xy_nm)
    )
    confusion = np.zeros((len(true_px), len(defects.kinds)), int)
    np.add.at(confusion, (true_kind[true], defects.kind[reported]), counts[true])
    return Counter(
        true=counts.sum(),
        found=counts[true].sum(),
        reported=is_inside.sum(),
        false=np.delete(is_inside, reported).sum(),
        right_kind=confusion[linear_sum_assignment(confusion, maximize=True)].sum(),
    )


def scene(seed, *, looks=(), count=0, size_nm=15.0, pixels=192, lattice_pm=5.0, noise_pm=1.5):
    """A tilted square lattice with line offsets, made without the simulator; and its defects by look."""
    rng = np.random.default_rng(seed)
    centers = (np.arange(pixels) + 0.5) * size_nm / pixels
    place = centers + 1j * centers[:, None]
    turn = np.exp(1j * rng.uniform(0, np.pi))
    phases = 2 * np.pi / 0.38 * place / turn
    z_pm = lattice_pm * (np.cos(phases.real) + np.cos(phases.imag)) + 8 * place.real - 5 * place.imag
    z_pm += noise_pm * (rng.normal(size=z_pm.shape) + 2 * rng.normal(size=(pixels, 1)))
    sites = []
    while len(sites) < count:
        site = complex(*rng.uniform(1, size_nm - 1, 2))
        sites += [site] if all(abs(site - other) > 1.8 for other in sites) else []
    true_px = {}
    for number, look in enumerate(looks):
        height_pm, lobes, radius_nm, sd_nm = look
        mine = np.array(sites[number :: len(looks)])
        for site in mine:
            for lobe in (
                radius_nm * turn * 1j ** rng.integers(4) * np.exp(2j * np.pi * np.arange(lobes) / lobes)
            ):
                z_pm += height_pm * np.exp(-(abs(place - site - lobe) ** 2) / (2 * sd_nm**2))
        true_px[look] = np.column_stack([mine.real, mine.imag]) * pixels / size_nm - 0.5
    return z_pm, true_px
