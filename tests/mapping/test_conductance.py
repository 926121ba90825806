from types import SimpleNamespace

import numpy as np
import pytest

from bluesky_autostm.analysis.spectra.quantities import conductance_of, quantity_of


@pytest.mark.parametrize("drift", [-0.06, 0.06])
def test_z_drift_during_the_sweep_does_not_scale_the_conductance(drift):
    bias_mV, elapsed = np.linspace(500, -500, 201), np.linspace(0, 0.5, 201)
    noise_pA = np.random.default_rng(0).normal(0, 0.2, (2, 201))
    out_pA, back_pA = 0.4 * bias_mV * np.exp(drift * np.array([elapsed, 1 - elapsed])) + noise_pA
    spectrum = SimpleNamespace(bias_mV=bias_mV, current_pA=out_pA, current_back_pA=back_pA, lockin_mV=0)
    assert conductance_of(spectrum).didv_nS.mean() == pytest.approx(0.4, rel=0.005)


def swept(current_pA, **lockin):
    bias_mV = np.linspace(1000, -1000, 201)
    out_pA, back_pA = current_pA(bias_mV) + np.random.default_rng(0).normal(0, 0.2, (2, 201))
    return SimpleNamespace(
        bias_mV=bias_mV, current_pA=out_pA, current_back_pA=back_pA, **{"lockin_mV": 0} | lockin
    )


def test_a_lockin_that_gives_only_noise_is_replaced_by_the_slope():
    noise_pA = np.random.default_rng(1).normal(size=(2, 201))
    spectrum = swept(
        lambda bias_mV: 0.4 * bias_mV, lockin_mV=10, lockin_pA=noise_pA[0], lockin_back_pA=noise_pA[1]
    )
    assert conductance_of(spectrum).didv_nS.mean() == pytest.approx(0.4, rel=0.01)


@pytest.mark.parametrize(("edges_mV", "gap_mV"), [((0, 0), 0), ((-300, 500), 800), ((-1500, 500), np.nan)])
def test_a_gap_that_runs_past_the_sweep_is_not_mapped_as_a_metal(edges_mV, gap_mV):
    measure, _ = quantity_of("gap_mV", (-1000, 1000))
    spectrum = swept(lambda bias_mV: bias_mV - np.clip(bias_mV, *edges_mV))
    assert measure(conductance_of(spectrum)) == pytest.approx(gap_mV, rel=0.1, nan_ok=True)
