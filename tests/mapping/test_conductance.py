from types import SimpleNamespace

import numpy as np
import pytest

from bluesky_autostm.analysis.spectra.quantities import conductance_of


@pytest.mark.parametrize("drift", [-0.06, 0.06])
def test_z_drift_during_the_sweep_does_not_scale_the_conductance(drift):
    bias_mV, elapsed = np.linspace(500, -500, 201), np.linspace(0, 0.5, 201)
    noise_pA = np.random.default_rng(0).normal(0, 0.2, (2, 201))
    out_pA, back_pA = 0.4 * bias_mV * np.exp(drift * np.array([elapsed, 1 - elapsed])) + noise_pA
    spectrum = SimpleNamespace(bias_mV=bias_mV, current_pA=out_pA, current_back_pA=back_pA, lockin_mV=0)
    assert conductance_of(spectrum).didv_nS.mean() == pytest.approx(0.4, rel=0.005)
