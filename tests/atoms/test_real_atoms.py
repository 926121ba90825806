import numpy as np
import pytest

from bluesky_autostm.analysis.atoms import find_atoms
from harness.atom_checks import disagreement, erased
from harness.real_scans import MORE_SCANS, arrays, manifest

pytestmark = pytest.mark.usefixtures("scans")


@pytest.fixture(scope="module")
def copper(scans):
    return find_atoms(arrays("cu111-createc-1")[0])


@pytest.mark.parametrize("name", ["graphite-sm4-1", "hopg-nid-1", "hopg-nid-3", "hopg-28"])
def test_the_count_is_near_the_label(name):
    label = (manifest() | manifest(MORE_SCANS))[name]["expected_atoms"]
    assert len(find_atoms(arrays(name)[0])) == pytest.approx(label, rel=0.1)


def test_atoms_of_four_pixels_are_counted():
    corner = arrays("tase2-npy-1")[0][:128, :128]
    assert len(find_atoms(corner)) == pytest.approx(
        manifest()["tase2-npy-1"]["expected_atoms"] / 16, rel=0.15
    )


@pytest.mark.parametrize("name", ["neg-line-noise-nid", "neg-oscillation-nid-1", "neg-steps-hum-mtrx"])
def test_noise_and_steps_have_no_atoms(name):
    assert len(find_atoms(arrays(name)[0])) == 0


def test_a_whole_lattice_with_a_step_and_adsorbates_has_no_vacancy():
    atoms = find_atoms(arrays("rect-aarhus-1")[0])
    assert len(atoms) == pytest.approx(1817 * (1 - atoms.unjudged.mean()), rel=0.1)
    assert not len(atoms.vacancies_px) and 0.01 < atoms.unjudged.mean() < 0.1


@pytest.mark.parametrize(("name", "most"), [("tip-comet", 4), ("cu111-faint-1", 1)])
def test_hum_and_standing_waves_are_no_layer(name, most):
    assert len(find_atoms(arrays(name)[0][:128])) <= most


def test_a_ring_of_adatoms_is_counted():
    atoms = find_atoms(arrays("neg-corral-1")[0])
    assert len(atoms) == atoms.adatom.sum() == 13


def test_the_atoms_are_found_and_not_their_superstructure():
    # The label's 135 cells include the dark seventh of the sites, and the bare sixth of the frame.
    assert len(find_atoms(arrays("febr2-au111-sxm-1")[0])) == pytest.approx(135 * 6 / 7 * 5 / 6, rel=0.1)


def test_trace_and_retrace_agree(copper):
    retrace = arrays("cu111-createc-1")[2]
    paired, apart, _ = disagreement(copper, find_atoms(retrace))
    assert len(copper) == pytest.approx(324, rel=0.02)
    assert paired == 1
    assert apart < 0.04


def test_an_erased_atom_comes_back_as_the_only_vacancy(copper):
    image = arrays("cu111-createc-1")[0]
    atom = copper.xy_px[np.hypot(*(copper.xy_px - 256).T).argmin()]
    assert len(copper.vacancies_px) == 0
    assert find_atoms(erased(image, atom, 30.5)).vacancies_px == pytest.approx(atom[None], abs=4)
