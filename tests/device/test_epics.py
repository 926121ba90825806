"""The PV contract, from both ends: our client against other PVs, and caproto's client against our IOC."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import caproto as ca
import numpy as np
import pytest
from caproto.sync.client import read, write
from caproto.threading.client import Context

from ophyd_devices.stm import EpicsSTM, FrameLost, Limits, LinkLost, STMError, WriteRefused, check_epics
from ophyd_devices.stm.epics import pvs as contract
from sim_ioc import make_instrument, simulated_ioc
from sim_ioc.channels import Double
from sim_ioc.database import make_database
from sim_ioc.server import Server
from tests.device.helpers import WAIT_S, eventually

pytest_plugins = ["pytester"]


@contextmanager
def facility(monkeypatch, edit, speedup=np.inf):
    """An IOC found by searching, whose database `edit` has changed."""
    instrument = make_instrument(speedup=speedup, limits=Limits())
    instrument.raster = replace(instrument.raster, pixels=16, lines=8, speed_nm_per_s=400)
    channels = make_database(instrument, "")
    edit(channels)
    server = Server(lambda: {f"LAB:{role}": each for role, each in channels.items()}, "127.0.0.1", 0)
    server.start()
    monkeypatch.setenv("EPICS_CA_ADDR_LIST", f"127.0.0.1:{server.port}")
    try:
        yield instrument
    finally:
        server.stop()


def errors(findings):
    return " ".join(finding.message for finding in findings if finding.level == "error")


def test_the_required_pvs_are_enough_even_under_other_names(monkeypatch):
    def edit(channels):
        for role in contract.OPTIONAL:
            channels.pop(role, None)
        channels["V"], channels["V-I"] = channels.pop("Bias"), channels.pop("Bias_RBV")

    with facility(monkeypatch, edit, speedup=1) as instrument:
        stm = EpicsSTM("LAB:", name="stm", pvs={"Bias": "LAB:V", "Bias_RBV": "LAB:V-I"})
        stm.preflight()
        stm.bias.put(450)
        stm.trigger().wait(WAIT_S)
        np.testing.assert_array_equal(stm.z_pm.get(), instrument.frame().z_pm)
        assert (instrument.status().bias_mV, instrument.violations) == (450, [])
        with pytest.raises(WriteRefused, match="does not serve LAB:Pulse"):
            stm.pulse.put((3000, 0.05))
        stm.destroy()


def test_every_missing_pv_is_named_at_once(monkeypatch):
    with facility(monkeypatch, lambda channels: [channels.pop(role) for role in ("Z", "Withdraw")]):
        assert "LAB:Withdraw, LAB:Z" in errors(check_epics("LAB:", timeout_s=1))
        assert "No IOC answers" in errors(check_epics("TYPO:", timeout_s=0.1))


def test_a_pv_in_volts_stops_everything(monkeypatch):
    in_volts = Double(lambda: 0.51, lambda value: pytest.fail("written"), units="V")
    with facility(monkeypatch, lambda channels: channels.update(Bias=in_volts)):
        assert "LAB:Bias is in V, not mV" in errors(check_epics("LAB:"))
        with pytest.raises(STMError, match="not mV"):
            EpicsSTM("LAB:", name="stm").bias.put(100)


def test_the_check_finds_a_pv_that_cannot_be_written(monkeypatch):
    with facility(monkeypatch, lambda channels: channels.update(Setpoint=channels["Setpoint_RBV"])):
        assert "may not write LAB:Setpoint" in errors(check_epics("LAB:"))


def test_an_invalid_alarm_counts_as_a_lost_link(monkeypatch):
    alarm = ca.ChannelAlarm(status=ca.AlarmStatus.COMM, severity=ca.AlarmSeverity.INVALID_ALARM)
    with facility(monkeypatch, lambda channels: channels.update(Z=Double(lambda: 0.0, alarm=alarm))):
        assert "LAB:Z is INVALID" in errors(check_epics("LAB:"))


def test_the_check_passes_the_simulator_and_writes_nothing(monkeypatch):
    monkeypatch.setattr("sim_ioc.channels.Live.write", None)
    with simulated_ioc() as ioc:
        assert {finding.level for finding in check_epics(ioc.prefix)} == {"ok"}
        assert "saturates" in errors(check_epics(ioc.prefix, Limits(setpoint_pA=(5, 20_000))))


@pytest.mark.parametrize(("pvs", "words"), [({"bias": "X"}, "Use Bias"), ({"Z": None}, "cannot do without")])
def test_a_bad_mapping_is_refused(pvs, words):
    with pytest.raises(ValueError, match=words):
        EpicsSTM("LAB:", name="stm", pvs=pvs)


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 4, bytes(range(255, 0, -1))])
def test_a_server_that_is_silent_or_talks_nonsense_is_a_lost_link(reply):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stm = EpicsSTM(f"127.0.0.1:{listener.getsockname()[1]}/X:", name="stm", timeout_s=0.2)
        status = stm.trigger()
        with listener.accept()[0] as peer:
            peer.sendall(reply)
            assert isinstance(status.exception(WAIT_S), LinkLost)


def test_simulators_run_side_by_side_and_can_restart():
    with simulated_ioc("oxide") as first, simulated_ioc("metal") as second:
        devices = [EpicsSTM(ioc.prefix, name="stm") for ioc in (first, second)]
        assert [stm.setting() for stm in devices] == [(1000, 10), (200, 100)]
        first.kill()
        assert [stm.connected for stm in devices] == [False, True]
        first.start()
        second.kill()
        second.start()
        assert [stm.setting() for stm in devices] == [(1000, 10), (200, 100)]


def test_any_client_can_inject_faults_and_read_the_audit(monkeypatch):
    with simulated_ioc(limits=Limits()) as ioc:
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", ioc.address)
        options = {"repeater": False, "timeout": 10}
        write("SIM:STM:Sim:Fault", "nan_frame", notify=True, **options)
        with pytest.raises(FrameLost):
            EpicsSTM(ioc.prefix, name="stm").trigger().wait(WAIT_S)
        assert read("SIM:STM:Sim:Violations", **options).data[0] == 0
        write("SIM:STM:Bias", 5000, notify=True, **options)
        assert read("SIM:STM:Sim:Violations", **options).data[0] > 0
        assert b"5000 mV" in read("SIM:STM:Sim:LastViolation", **options).data.tobytes()


def test_a_monitor_sees_the_image_grow_line_by_line(monkeypatch):
    with simulated_ioc(speedup=1) as ioc, Context() as client:
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", ioc.address)
        ioc.instrument.raster = replace(ioc.instrument.raster, pixels=16, lines=1000, speed_nm_per_s=60)
        counts = set()

        def count_lines(subscription, reply):
            counts.add(np.isfinite(reply.data).sum() / 16)

        (image,) = client.get_pvs("SIM:STM:Image:Z")
        image.subscribe().add_callback(count_lines)
        ioc.instrument.start_scan()
        eventually(lambda: len(counts) > 3)
        assert all(count.is_integer() for count in tuple(counts))


def test_the_docs_list_exactly_the_pvs_that_exist():
    documented = re.findall(r"`([A-Z][\w:]*)`", (Path(__file__).parents[2] / "docs" / "pvs.md").read_text())
    assert set(contract.ALL) | set(make_database(make_instrument(), "")) <= set(documented)
    assert set(contract.ALL) - set(make_database(make_instrument(), "")) == {"Scan:Reach", "Image:File"}


def test_a_facility_can_use_the_fixture(pytester):
    pytester.makepyfile("""
        import pytest
        from ophyd_devices.stm import EpicsSTM

        @pytest.mark.stm_ioc(sample="oxide")
        def test_it(stm_ioc):
            assert EpicsSTM(stm_ioc.prefix, name="stm").bias.get() == 1000
            assert EpicsSTM("SIM:STM:", name="stm").bias.get() == 1000
    """)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        pytester.runpytest("-p", "sim_ioc.pytest_plugin", "--strict-markers").assert_outcomes(passed=1)


WATCHED_SCRIPT = """
import os, sys

def refuse_other_hosts(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.bind") and isinstance(args[1], tuple):
        host, port = args[1][:2]
        if host != "127.0.0.1" and (event, port) != ("socket.bind", 0):
            print(event, args[1], flush=True)
            os._exit(3)

sys.addaudithook(refuse_other_hosts)
from bluesky import RunEngine, plans
from ophyd_devices.stm import EpicsSTM
from sim_ioc import simulated_ioc

for _ in range(2):
    with simulated_ioc() as ioc:
        ioc.instrument.inject("refused_write")
        stm = EpicsSTM(ioc.prefix, name="stm")
        assert stm.bias.set(100).exception()
        RunEngine()(plans.count([stm]))
"""


def test_without_any_epics_variables_nothing_leaves_loopback_or_prints():
    done = subprocess.run([sys.executable, "-c", WATCHED_SCRIPT], env={}, capture_output=True, timeout=WAIT_S)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
