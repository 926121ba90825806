"""The device against real records: the shipped template, in an IOC of EPICS base."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from bluesky import RunEngine, plans
from caproto.sync.client import read, write

from bluesky_autostm.model import Spectrum, Sweep
from ophyd_devices.stm import EpicsSTM, LimitError, LinkLost, STMError, WriteRefused, check_epics
from ophyd_devices.stm.epics import DATABASE_TEMPLATE
from ophyd_devices.stm.epics import pvs as contract
from tests.device.helpers import WAIT_S

OPTIONS = {"repeater": False, "timeout": WAIT_S}


@pytest.fixture(scope="module")
def running_ioc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ioc")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with socket.socket(type=socket.SOCK_DGRAM) as beacons:
        beacons.bind(("127.0.0.1", 0))
        ports = {"EPICS_CA_SERVER_PORT": str(port), "EPICS_CA_REPEATER_PORT": str(beacons.getsockname()[1])}
        with subprocess.Popen(
            [sys.executable, "-m", "tests.epics.soft_ioc", DATABASE_TEMPLATE, folder],
            cwd=Path(__file__).parents[2],
            env=os.environ | ports,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                assert "ready\n" in process.stdout, "the IOC did not start"
                yield SimpleNamespace(address=f"127.0.0.1:{port}", folder=folder)
            finally:
                process.kill()


@pytest.fixture
def ioc(running_ioc, monkeypatch):
    """The IOC, with ways to make devices and to change fields for one test."""
    monkeypatch.setenv("EPICS_CA_ADDR_LIST", running_ioc.address)
    log = running_ioc.folder / "pulses"
    log.write_text("")
    with ExitStack() as stack:

        def device(prefix=f"{running_ioc.address}/LAB:", **kwargs):
            stm = EpicsSTM(prefix, name="stm", **kwargs)
            stack.callback(stm.destroy)
            return stm

        def change(name, value):
            if read(unlock := name.partition(".")[0] + ".DISP", **OPTIONS).data[0] and name != unlock:
                change(unlock, 0)  # inputs refuse writes to any other field
            stack.callback(write, name, read(name, **OPTIONS).data, notify=True, **OPTIONS)
            data = value if isinstance(value, str) else [value]
            assert write(name, data, notify=True, **OPTIONS).status.success

        yield SimpleNamespace(**vars(running_ioc), device=device, change=change, pulses=log.read_text)


def value_of(name):
    return read(name, **OPTIONS).data[0]


def test_the_template_has_every_pv_that_an_instrument_needs():
    roles = set(
        re.findall(r'^record\(\w+, "\$\(P\)(?:\$\(.*\))?(.+)"', DATABASE_TEMPLATE.read_text(), re.MULTILINE)
    )
    assert roles == set(contract.ALL).difference(contract.NOT_AWAITED).union(*contract.OPTION_PVS.values())


def test_a_frame_is_taken_through_the_template(ioc):
    assert [finding for finding in check_epics("LAB:") if finding.level != "ok"] == []
    stm = ioc.device("LAB:")
    stm.junction.put((450, 60))
    stm.scan.pixels.put(32)
    events = []
    RunEngine(context_managers=[])(plans.count([stm]), {"event": lambda _, doc: events.append(doc["data"])})
    (data,) = events
    assert (data["stm_bias"], data["stm_setpoint"], data["stm_z_pm"].shape) == (450, 60, (8, 32))
    with np.load(ioc.folder / "frame.npz") as truth:
        for name in contract.IMAGE_PVS:
            np.testing.assert_array_equal(data[f"stm_{name}"], truth[name])


def test_spectra_are_taken_through_the_template_where_they_say_though_position_ignores_scans(ioc):
    stm, sweep = ioc.device(), Sweep(bias_mV=(400, 200), points=11, point_time_s=0.002)
    assert (stm.abilities.get().sweep, stm.abilities.get().lockin) == (True, False)
    with pytest.raises(LimitError, match="hold 64 points"):
        stm.sweep.put(Sweep(bias_mV=(400, 200), points=65))
    stm.sweep.put(sweep)
    stm.position.put((1, -0.5))
    stm.trigger().wait(WAIT_S)
    stm.sweep.trigger().wait(WAIT_S)
    spectrum = Spectrum.from_data({key: each["value"] for key, each in stm.sweep.read().items()})
    with np.load(ioc.folder / "spectrum.npz") as truth:
        np.testing.assert_allclose(spectrum.current_pA, truth["current_pA"], rtol=1e-6)
        assert (spectrum.x_nm, spectrum.y_nm) == tuple(truth["xy_nm"]) == (1, -0.5)


def test_a_name_server_is_enough_to_find_the_ioc(ioc, monkeypatch):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        monkeypatch.setenv("EPICS_CA_NAME_SERVERS", f"127.0.0.1:{down.getsockname()[1]} {ioc.address}")
        expected = value_of("LAB:Bias_RBV")
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", "")
        monkeypatch.setattr(socket.socket, "sendto", lambda *args: pytest.fail(f"a datagram to {args[-1]}"))
        assert ioc.device("LAB:").bias.get() == expected


def test_a_pulse_within_the_drive_limits_fires_once(ioc):
    ioc.device().pulse.put((-1000, 0.05))
    assert ioc.pulses() == "-1000.0 0.05\n"


@pytest.mark.parametrize(
    ("fields", "pulse", "words"),
    [
        ({"Pulse:Bias.DRVL": 2000}, (-1000, 0.05), "would clip -1000"),
        ({"Pulse:Duration.DRVL": 0.5, "Pulse:Duration.DRVH": 1}, (-1000, 0.05), "would clip 0.05"),
        ({}, (-1000, 0.2), "reads 0.1 after it was set to 0.2"),
        ({"Pulse:Bias.DISA": 1}, (-1234, 0.05), "Pulse:Bias is disabled"),
        ({"Pulse:Fire.DISA": 1}, (-1000, 0.05), "Pulse:Fire is disabled"),
        ({"Pulse:Fire.DISP": 1}, (-1000, 0.05), "Pulse:Fire refused"),
    ],
)
def test_a_pulse_that_the_ioc_would_change_or_drop_fails_and_nothing_fires(ioc, fields, pulse, words):
    stm = ioc.device()
    stm.setting()  # the limits change under a device that is in use
    for name, value in fields.items():
        ioc.change(f"LAB:{name}", value)
    with pytest.raises(WriteRefused, match=words):
        stm.pulse.put(pulse)
    assert ioc.pulses() == ""


@pytest.mark.parametrize(
    ("role", "part", "wanted", "error"),
    [
        ("Bias", "bias", 400, LimitError),
        ("Setpoint", "setpoint", 40, LimitError),
        ("Gain", "gain", 20, WriteRefused),
        (
            "Bias",
            "bias",
            1600,
            WriteRefused,
        ),  # the end is allowed, but the ramp's first step would be clipped
    ],
)
def test_nothing_jumps_to_a_drive_limit(ioc, role, part, wanted, error):
    signal = getattr(ioc.device(), part)
    before = signal.get()
    # A passive record is processed by a change of its limits, and would jump by itself.
    for field, value in [("SCAN", "Event"), ("DRVL", 1500), ("DRVH", 3000), ("SCAN", "Passive")]:
        ioc.change(f"LAB:{role}.{field}", value)
    with pytest.raises(error, match="1500"):
        signal.put(wanted)
    assert signal.get() == before


def test_a_frame_that_would_be_clipped_is_not_written_in_part(ioc):
    stm = ioc.device()
    ioc.change("LAB:Scan:CenterY.DRVH", 10)
    before = stm.scan.settings()
    with pytest.raises(WriteRefused, match="Scan:CenterY would clip 50"):
        stm.scan.center.put((50, 50))
    assert stm.scan.settings() == before


@pytest.mark.parametrize("role", ["Tip", "Z", "Bias_RBV", "Setpoint_RBV", "Feedback_RBV"])
def test_a_record_that_was_never_processed_is_no_reading(ioc, role):
    with pytest.raises(LinkLost, match=f"BARE:{role} has never been processed"):
        ioc.device(pvs={role: f"BARE:{role}"}).preflight()


def test_optional_records_can_stay_unconnected(ioc):
    stm = ioc.device(pvs={role: f"BARE:{role}" for role in ("Gain", *contract.PULSE_PVS)})
    stm.preflight()
    assert np.isnan(stm.gain.get())  # not 0, which the end of a run would restore
    with pytest.raises(WriteRefused, match="BARE:Pulse:Bias refused"):
        stm.pulse.put((3000, 0.05))


def test_a_range_that_was_never_set_is_refused(ioc):
    with pytest.raises(STMError, match=r"ranges as .* which cannot be"):
        ioc.device(pvs={"Current:Range": "BARE:Current"}).preflight()


def test_a_scan_setting_that_did_not_reach_the_controller_blocks_only_scans_until_it_is_set(ioc):
    stm = ioc.device()
    width_nm = stm.scan.width.get()
    ioc.change("LAB:Scan:Width.DISA", 1)
    with pytest.raises(WriteRefused, match="Scan:Width is disabled after a write"):
        stm.scan.width.put(2 * width_nm)
    ioc.change("LAB:Scan:Width.DISA", 0)
    stm = ioc.device()
    stm.preflight()
    assert "another frame" in str(stm.trigger().exception(WAIT_S))
    stm.scan.width.put(width_nm)
    stm.trigger().wait(WAIT_S)


@pytest.mark.parametrize(
    ("role", "units", "accepted"),
    [
        ("Pulse:Duration", "sec", True),
        ("Image:LineTime", "Seconds", True),
        ("Scan:Angle", "degrees", True),
        ("Scan:Speed", "nm / sec", True),
        ("Bias", "millivolts", True),
        ("Scan:Angle", "rad", False),
        ("Pulse:Duration", "ms", False),
        ("Scan:Width", "nm/s", False),
        ("Z", "nm", False),
        ("Image:Current", "A", False),
    ],
)
def test_units_are_checked_by_their_meaning(ioc, role, units, accepted):
    ioc.change(f"LAB:{role}.EGU", units)
    if accepted:
        ioc.device().preflight()
    else:
        with pytest.raises(STMError, match=f"LAB:{role} is in {units}, not"):
            ioc.device().bias.put(300)
