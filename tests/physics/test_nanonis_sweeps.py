"""The simulated Nanonis controller's spectroscopy, driven by the vendor's own client."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from nanonis_spm import Nanonis

from sim_ioc import make_instrument
from sim_ioc.nanonis import serve
from sim_ioc.physics import IDEAL, make_sample, true_spectra
from tests.nanonis.test_vendor import Whole

DOPANTS = make_sample("dopants")


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connected(*quirks):
            instrument = make_instrument(DOPANTS, environment=IDEAL)
            server = stack.enter_context(serve(instrument, quirks=quirks))
            links = [
                stack.enter_context(socket.create_connection((server.host, p), 30)) for p in server.ports
            ]
            return instrument, server, *(Nanonis(Whole(link)) for link in links)

        yield connected


def rows(reply):
    error, _, (_, _, names, _, _, data, _, _) = reply
    assert not error
    return dict(zip(names, np.asarray(data), strict=True))


def test_the_vendors_client_moves_and_takes_a_spectrum_with_the_lockin(connect):
    instrument, _, vendor, _ = connect()
    vendor.FolMe_XYPosSet(2e-9, 3e-9, 1)
    vendor.BiasSpectr_ChsSet([0, 86])
    vendor.BiasSpectr_LimitsSet(0.5, -0.5)
    vendor.BiasSpectr_PropsSet(0, 2, 1, 41, 0, 0, 2)
    vendor.BiasSpectr_AdvPropsSet(0, 0, 0, 1)
    vendor.LockIn_ModAmpSet(1, 0.002)
    vendor.LockIn_DemodLPFilterSet(1, 0, 0)
    data = rows(vendor.BiasSpectr_Start(1, ""))
    assert vendor.FolMe_XYPosGet(0)[2] == pytest.approx([2e-9, 3e-9])
    assert instrument.lockin.amplitude_mV == 0
    where = instrument.microscope, (2, -3), 1e3 * data["Bias calc (V)"]
    assert 1e12 * data["Current [bwd] (A)"] == pytest.approx(true_spectra(*where), abs=0.05)
    assert 1e12 * data["LI Demod 1 X (A)"] == pytest.approx(2 * true_spectra(*where, didv=True), rel=0.01)


@pytest.mark.parametrize(("quirks", "sign"), [((), -1), (("z_distance_retracts",), 1)])
def test_the_sign_of_the_z_distance_differs_between_controllers(connect, quirks, sign):
    _, _, vendor, _ = connect(*quirks)
    vendor.ZSpectr_RangeSet(0, 20e-12)
    data = rows(vendor.ZSpectr_Start(1, ""))
    assert data["Z rel (m)"][-1] == pytest.approx(sign * 20e-12, abs=1e-15)
    assert np.sign(data["Current (A)"][0] - data["Current (A)"][-1]) == sign


@pytest.mark.parametrize("leaves", [False, True])
def test_start_blocks_its_port_until_a_stop_on_the_other(connect, leaves):
    instrument, _, first, second = connect(*["stop_leaves_bias"] * leaves)
    instrument.inject("frozen_scan", 0.25, during="sweep")
    with ThreadPoolExecutor(1) as pool:
        started = pool.submit(first.BiasSpectr_Start, 1, "")
        while not (instrument.status().sweeping or started.done()):
            second.Bias_Get()
        assert not started.done()
        second.BiasSpectr_Stop()
        assert np.isfinite(rows(started.result(30))["Current (A)"]).sum() == 64
    now = instrument.status()
    assert (now.feedback, now.bias_mV == 500) == (not leaves, not leaves)


def test_the_operators_settings_crash_a_careless_client(connect):
    instrument, server, vendor, _ = connect("operator_spectroscopy")
    assert vendor.BiasSpectr_AdvPropsGet()[2] == [0, 0, 0, 1]
    assert vendor.BiasSpectr_TimingGet()[2][1] > 0
    vendor.BiasSpectr_PropsSet(0, 1, 0, 0, 0, 0, 2)
    assert server.bias_spectroscopy.settings["offset_m"] == 0  # it has no value for "leave"
    data = rows(vendor.BiasSpectr_Start(1, ""))
    assert (list(data), len(data["Z (m)"])) == (["Bias calc (V)", "Z (m)"], 77)
    assert instrument.status().crashed
    assert "sweep_hold" in {violation.rule for violation in instrument.violations}


def test_the_tip_lift_lowers_a_sweeps_current(connect):
    plain, lifted = (rows(connect(*quirks)[2].BiasSpectr_Start(1, "")) for quirks in ((), ("tip_lift",)))
    assert lifted["Current (A)"][0] / plain["Current (A)"][0] == pytest.approx(np.exp(-0.3 * 21), rel=0.3)


def test_a_safe_condition_ends_the_sweep(connect):
    _, _, vendor, _ = connect("negative_current")
    vendor.BiasSpectr_LimitsSet(0, 1)
    vendor.quickSend("BiasSpectr.SafeCond1Set", [3, -200e-12, 0, 1], ["H", "f", "i", "H"], [])
    data = rows(vendor.BiasSpectr_Start(1, ""))
    assert data["Bias calc (V)"][np.isfinite(data["Current (A)"])][-1] == pytest.approx(0.5, abs=0.01)


def test_old_releases_have_the_layouts_that_the_vendors_client_expects(connect):
    _, _, vendor, _ = connect("slots")
    bias, height = vendor.BiasSpectr_PropsGet()[2], vendor.ZSpectr_PropsGet()[2]
    assert (bias[3], bias[6], bias[12]) == (128, ["Current (A)"], ["Sweep Start", "Sweep End"])
    assert height[-2:] == [1, 0]
    assert connect()[2].BiasSpectr_ChsGet()[2][-1] == ["Current (A)"]


def test_closed_modules_refuse_until_opened(connect):
    _, server, vendor, _ = connect("closed_spectroscopy")
    assert b"Cannot access" in server.answer("BiasSpectr.LimitsGet", b"")
    vendor.BiasSpectr_Open()
    assert vendor.BiasSpectr_LimitsGet()[2] == [-1, 1]
