"""The PV contract, from both ends: our client against other PVs, and caproto's client against our IOC."""

import asyncio
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import caproto as ca
import numpy as np
import pytest
from caproto.asyncio.server import Context as ServerContext
from caproto.sync.client import read, write
from caproto.threading.client import Context

from bluesky_autostm.model import Sweep
from ophyd_devices.stm import EpicsSTM, FrameLost, LimitError, Limits, STMError, WriteRefused, check_epics
from ophyd_devices.stm.epics import pvs as contract
from sim_ioc import make_instrument, simulated_ioc
from sim_ioc.channels import Double
from sim_ioc.database import make_database
from sim_ioc.physics import Environment, Lab, Link
from tests.device.helpers import WAIT_S, eventually
from tests.epics.facility import facility

pytest_plugins = ["pytester"]


def errors(findings):
    return " ".join(finding.message for finding in findings if finding.level == "error")


@pytest.mark.parametrize("dropped", [contract.SIMULATOR_PVS, ["Sim:Dwell"]])
def test_a_stand_in_that_is_quicker_than_a_microscope_still_takes_the_microscopes_time(monkeypatch, dropped):
    with facility(monkeypatch, lambda channels: [channels.pop(role) for role in dropped]) as instrument:
        instrument.raster = replace(instrument.raster, speed_nm_per_s=0.1)
        stm, frame_s = EpicsSTM("LAB:", name="stm", timeout_s=1), instrument.raster.duration_s
        began_s = stm.clock.now_s()
        stm.trigger().wait(WAIT_S)
        assert stm.time_s.get() - began_s == pytest.approx(frame_s, rel=0.25)
        stm.sweep.put(Sweep(bias_mV=(-100, 100), points=100, point_time_s=0.1))
        began_s = stm.clock.now_s()
        stm.sweep.trigger().wait(WAIT_S)
        assert 20 <= stm.clock.now_s() - began_s < frame_s
        stm.destroy()


def test_a_frame_that_the_waveforms_cannot_hold_is_refused_before_it_is_set(monkeypatch):
    def edit(channels):
        channels["Image:Z"] = ca.ChannelFloat(value=np.zeros(128**2), max_length=128**2)

    with facility(monkeypatch, edit) as instrument:
        stm, before = EpicsSTM("LAB:", name="stm", timeout_s=1), instrument.raster
        assert stm.abilities.get().max_pixels == 128
        with pytest.raises(LimitError, match=r"too few for 304 x 96.*max_pixels=128"):
            stm.scan.set(replace(stm.backend.scan_settings(), pixels=304, lines=96)).wait(WAIT_S)
        assert instrument.raster == before
        stm.destroy()


def test_the_required_pvs_are_enough_even_under_other_names(monkeypatch):
    def edit(channels):
        for role in contract.OPTIONAL:
            channels.pop(role, None)
        channels["V"], channels["V-I"] = channels.pop("Bias"), channels.pop("Bias_RBV")

    with facility(monkeypatch, edit, speedup=1) as instrument:
        stm = EpicsSTM("LAB:", name="stm", pvs={"Bias": "LAB:V", "Bias_RBV": "LAB:V-I"}, timeout_s=1)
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


def test_the_state_waveform_does_not_hide_a_record_that_was_never_processed(monkeypatch):
    alarm = ca.ChannelAlarm(status=ca.AlarmStatus.UDF)  # with no severity, as when the database gives VAL
    with facility(monkeypatch, lambda channels: channels.update(Z=Double(lambda: 0.0, alarm=alarm))):
        assert "LAB:Z has never been processed" in errors(check_epics("LAB:"))


def test_invalid_outputs_do_not_block_a_new_device(monkeypatch):
    def edit(channels):
        for role in ("Bias", "Setpoint", "Feedback", "Gain", "Scan:Width", "Pulse:Bias", "Withdraw"):
            channels[role].alarm = ca.ChannelAlarm(
                status=ca.AlarmStatus.WRITE, severity=ca.AlarmSeverity.INVALID_ALARM
            )

    with facility(monkeypatch, edit) as instrument:
        assert any(
            "LAB:Bias is INVALID" in each.message for each in check_epics("LAB:") if each.level == "warning"
        )
        stm = EpicsSTM("LAB:", name="stm")
        stm.preflight()
        stm.stage()
        stm.bias.put(450)
        stm.trigger().wait(WAIT_S)
        stm.unstage()
        assert instrument.status().bias_mV == 450
        with pytest.raises(WriteRefused, match="LAB:Pulse:Bias is INVALID after a write"):
            stm.pulse.put((3000, 0.05))
        stm.destroy()


def test_the_undocumented_parts_of_caproto_that_the_server_uses_are_there():
    async def missing():
        context = ServerContext({}, ["127.0.0.1"])
        names = ("CircuitClass", "server_accept_loop", "server_tasks", "subscription_queue_loop")
        return [
            name
            for name in (*names, "subscriptions", "circuits", "log", "port")
            if not hasattr(context, name)
        ]

    assert asyncio.run(missing()) == [], f"sim_ioc/server.py needs adapting to caproto {ca.__version__}"


def test_the_check_passes_the_simulator_and_writes_nothing(monkeypatch):
    monkeypatch.setattr("sim_ioc.channels.Live.write", None)
    with simulated_ioc() as ioc:
        assert {finding.level for finding in check_epics(ioc.prefix)} == {"ok"}
        assert "saturates" in errors(check_epics(ioc.prefix, Limits(setpoint_pA=(5, 20_000))))


@pytest.mark.parametrize(("pvs", "words"), [({"bias": "X"}, "Use Bias"), ({"Z": None}, "cannot do without")])
def test_a_bad_mapping_is_refused(pvs, words):
    with pytest.raises(ValueError, match=words):
        EpicsSTM("LAB:", name="stm", pvs=pvs)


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


def test_a_laboratorys_link_and_converters_show_through_the_pvs(monkeypatch):
    link = Link(latency_s=0.05, readback_interval_s=0.5, readback_delay_s=0.3)
    with simulated_ioc(lab=Lab(link=link, environment=Environment(bias_step_mV=0.5))) as ioc:
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", ioc.address)
        options = {"repeater": False, "timeout": 10}

        def values(*roles):
            return [read(f"SIM:STM:{role}", **options).data[0] for role in roles]

        (began_s,) = values("Sim:Time")
        write("SIM:STM:Bias", 500.4, notify=True, **options)
        assert values("Bias", "Bias_RBV", "State", "Sim:Time") == pytest.approx(
            [500.5, 510, 510, began_s + 0.05]
        )
        write("SIM:STM:Sim:Dwell", 0.8, notify=True, **options)
        assert values("Bias_RBV", "State") == [500.5, 500.5]


def test_a_seeded_run_repeats_however_much_wall_time_passes(monkeypatch):
    def run(recheck_s):
        monkeypatch.setattr("ophyd_devices.stm.epics.backend._RECHECK_S", recheck_s)
        with simulated_ioc(seed=3, lab="16-bit") as ioc:
            stm = EpicsSTM(ioc.prefix, name="stm")
            stm.bias.put(300)
            readings = stm.backend.state().z_pm, stm.backend.current_pA()
            stm.destroy()
            return readings

    assert run(recheck_s=0) == run(recheck_s=1000)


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
    documented = re.findall(
        r"`([A-Z][\w:]*)`", (Path(__file__).parents[2] / "docs/reference/pvs.md").read_text()
    )
    assert set(contract.ALL) | set(make_database(make_instrument(), "")) <= set(documented)
    assert set(contract.ALL) <= set(make_database(make_instrument(), ""))


def test_a_facility_can_use_the_fixture(pytester):
    pytester.makepyfile("""
        import pytest
        from ophyd_devices.stm import EpicsSTM

        @pytest.mark.stm_ioc(sample="oxide", lab="room")
        def test_it(stm_ioc):
            assert stm_ioc.instrument.microscope.lab.name == "room"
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


def test_without_any_epics_variables_nothing_leaves_loopback_or_prints(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", WATCHED_SCRIPT], env=env, capture_output=True, timeout=WAIT_S
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
