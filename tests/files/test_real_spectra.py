"""Real spectra against the arrays that other readers made of them, and against their labels."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bluesky_autostm.analysis.spectra import assess_spectrum, differentiate, find_gap, find_onset, fit_barrier
from bluesky_autostm.files import read_spectra


@pytest.fixture(scope="module")
def real(scans):
    """Each entry of the manifest, its spectra and its reference arrays, by id."""
    folder = scans.parent / "spectra"
    return {
        entry["id"]: (
            entry,
            read_spectra(folder / entry["file"]),
            dict(np.load(folder / f"arrays/{entry['id']}.npz")),
        )
        for entry in json.loads((folder / "manifest.json").read_text())
    }


def test_every_file_agrees_with_its_reference(real):
    for name, (entry, spectra, arrays) in real.items():
        found = vars(spectra) | {"z_sweep_pm": spectra.height_pm}
        if entry["kind"] == "sparse":  # the files state no size, and the reference calls their image z_pm
            found |= {"z_pm": spectra.topography_pm, "size_nm": arrays["size_nm"]}
        if name == "map-abc-domain-128":  # the reference is the backward scan
            found["didv"], arrays = spectra.didv_back, {key: arrays[key] for key in arrays.keys() - {"z_pm"}}
        if name == "bad-aborted-rhk":  # the reference keeps the zeros
            found |= {key: np.nan_to_num(found[key]) for key in ("current_pA", "didv")}
        for key in arrays.keys() - {"guide_pA", "didv_y"}:
            values, expected = np.array(found[key], float), arrays[key].astype(float)
            if key in ("z_pm", "topography_pm"):
                values, expected = values - np.nanmean(values), expected - np.nanmean(expected)
            tolerance = 1e-4 * np.nanmax(abs(expected)) + 1e-6
            assert_allclose(values, expected, atol=tolerance, err_msg=f"{name} {key}", strict=True)


def test_good_spectra_pass_and_bad_ones_fail_for_their_own_reason(real):
    reasons = {"saturated": "clipped", "drift": "drifting", "jump": "jumping", "telegraph": "switching"}
    reasons |= {"aborted": "unfinished", "iz": "not_repeatable"}
    for name, (entry, spectra, _) in real.items():
        if entry["kind"] in ("iv", "iz") and not name.startswith("fmt"):
            judge, axis = (
                (fit_barrier, spectra.height_pm)
                if entry["kind"] == "iz"
                else (assess_spectrum, spectra.bias_mV)
            )
            faults = judge(axis, spectra.current_pA, spectra.current_back_pA).faults
            assert reasons[name.split("-")[1]] in faults if name.startswith("bad") else not faults, name


@pytest.mark.parametrize("name", ["grid-gapped-30", "grid-abc-graphite-32", "grid-constant-height-20"])
def test_nearly_all_spectra_of_good_grids_pass(real, name):
    spectra = real[name][1]
    assert (
        np.mean([one.is_good for one in assess_spectrum(spectra.bias_mV, spectra.current_pA[::4, ::4]).each])
        > 0.95
    )


def test_known_onset_gap_and_barriers(real):
    silver, lead = real["ag111-nanonis"][1], real["pb-gap"][1]
    onset = find_onset(differentiate(silver.bias_mV, silver.current_pA, silver.current_back_pA))
    assert abs(onset.bias_mV + 67) < 2 * onset.error_mV < 2.5
    gap = find_gap(differentiate(lead.bias_mV, lead.current_pA))
    assert gap.coherence_peaks_mV == pytest.approx((-2.66, 2.66), abs=0.02)
    for name, barrier_eV in (("iz-gold-rhk", 4.8), ("iz-nanonis", 4.0)):
        spectra = real[name][1]
        found = fit_barrier(spectra.height_pm, spectra.current_pA, spectra.current_back_pA)
        assert found.is_clean and found.barrier_eV == pytest.approx(barrier_eV, abs=0.1)
