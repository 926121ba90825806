"""The link on a network that is less than perfect."""

import logging
import math
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import caproto as ca
import pytest

from ophyd_devices.stm import EpicsSTM, LinkLost
from ophyd_devices.stm.epics import circuit
from ophyd_devices.stm.epics.backend import EpicsBackend
from ophyd_devices.stm.epics.pvs import RANGE_PVS
from sim_ioc import make_instrument, simulated_ioc
from sim_ioc.channels import Double, Integer
from sim_ioc.database import make_database
from sim_ioc.server import Server
from tests.device.helpers import WAIT_S
from tests.epics.facility import facility


@contextmanager
def gateway(monkeypatch, ioc, delays_s):
    """Answers searches for `ioc`, but like a gateway ignores each name until its delay has passed."""
    first_asked_s = {}
    port = int(ioc.address.partition(":")[2])

    def handle(request, client, _):
        data, udp = request
        for message in ca.Broadcaster(ca.SERVER).recv(data, client):
            if isinstance(message, ca.SearchRequest):
                waited_s = time.monotonic() - first_asked_s.setdefault(message.name, time.monotonic())
                if waited_s >= delays_s.get(message.name.removeprefix(ioc.pv_prefix), 0):
                    udp.sendto(bytes(ca.SearchResponse(port, None, message.cid, 13)), client)

    with socketserver.UDPServer(("127.0.0.1", 0), handle) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("EPICS_CA_ADDR_LIST", f"127.0.0.1:{server.server_address[1]}")
        try:
            yield
        finally:
            server.shutdown()


def test_optional_pvs_are_found_behind_a_slow_gateway(monkeypatch):
    with (
        simulated_ioc() as ioc,
        gateway(monkeypatch, ioc, dict.fromkeys(RANGE_PVS.values(), 0.6)),
        closing(EpicsBackend(ioc.pv_prefix, timeout_s=WAIT_S)) as backend,
    ):
        ranges, truth = backend.ranges(), ioc.instrument.microscope.environment
        assert (ranges.z_high_pm, ranges.current_pA) == (1e3 * truth.z_range_nm, truth.preamplifier_range_pA)


@pytest.mark.parametrize(("pvs", "warnings"), [({}, 1), ({"Current:Range": None}, 0)])
def test_a_guard_that_is_not_found_is_reported_unless_it_was_dropped(monkeypatch, caplog, pvs, warnings):
    with (
        simulated_ioc() as ioc,
        gateway(monkeypatch, ioc, {"Current:Range": math.inf}),
        closing(EpicsBackend(ioc.pv_prefix, pvs, timeout_s=1)) as backend,
        caplog.at_level(logging.WARNING),
    ):
        assert backend.ranges().current_pA == backend.ranges().current_pA == math.inf
    assert caplog.text.count("SIM:STM:Current:Range not found") == warnings


def test_optional_pvs_are_found_on_another_ioc_and_cannot_vanish_unnoticed(monkeypatch):
    other = Server(lambda: {"LAB:Current:Range": Double(lambda: 3000.0)}, "127.0.0.1", 0)
    other.start()
    with (
        facility(monkeypatch, lambda channels: channels.pop("Current:Range"), also=other) as instrument,
        closing(EpicsBackend("LAB:", timeout_s=1)) as backend,
    ):
        assert backend.ranges().current_pA == 3000
        other.stop()
        with pytest.raises(LinkLost, match="No IOC serves LAB:Current:Range any longer"):
            backend.ranges()
        backend.withdraw()
        assert instrument.status().withdrawn
        other.start()
        assert backend.ranges().current_pA == 3000
    other.stop()


def test_a_mistyped_name_server_is_named(monkeypatch):
    monkeypatch.setenv("EPICS_CA_NAME_SERVERS", "127.0.0.1:5064,127.0.0.1:5066")
    with pytest.raises(LinkLost, match=r"EPICS_CA_NAME_SERVERS has .* with spaces between"):
        EpicsBackend("LAB:").state()


def test_a_write_goes_through_after_the_ioc_restarted_unseen():
    with simulated_ioc() as ioc, closing(EpicsBackend(ioc.prefix)) as backend:
        backend.state()
        ioc.kill()
        ioc.start()
        backend.withdraw()
        assert ioc.instrument.status().withdrawn


def test_a_write_goes_through_after_a_firewall_dropped_the_idle_connection(monkeypatch):
    with simulated_ioc() as ioc, closing(EpicsBackend(ioc.prefix)) as backend:
        backend.state()
        send, dropped = circuit.Circuit.send, []

        def send_unless_dropped(self, messages):
            dropped.append(self)
            if self is not dropped[0]:
                send(self, messages)

        monkeypatch.setattr(circuit.Circuit, "send", send_unless_dropped)
        monkeypatch.setattr(circuit, "_IDLE_S", 0.0)
        backend.withdraw()
        assert ioc.instrument.status().withdrawn


@pytest.mark.parametrize("role", ["Pulse:Fire", "Scan:Start"])
def test_a_command_whose_reply_is_lost_is_not_repeated(role):
    commands = []
    restarting = threading.Thread(target=lambda: (server.stop(), server.start()))

    def command(value):
        commands.append(value)
        if len(commands) == 1:
            restarting.start()
            time.sleep(0.3)

    def channels():
        return make_database(make_instrument(), "") | {role: Integer(lambda: 0, command, slow=True)}

    server = Server(channels, "127.0.0.1", 0)
    server.start()
    with closing(EpicsBackend(f"127.0.0.1:{server.port}/")) as backend:
        with pytest.raises(LinkLost):
            backend.pulse(3000, 0.05) if role == "Pulse:Fire" else backend.start_scan()
        restarting.join()
        assert backend.state().tip == "ok"
    server.stop()
    assert commands == [1]


SUSPENDED_CLIENT = """
from ophyd_devices.stm.epics.backend import EpicsBackend
print(EpicsBackend("LAB:", timeout_s=1).current_pA())
"""


def test_a_client_that_was_suspended_while_it_waited_has_not_lost_its_link(monkeypatch):
    clients = []

    def current_pA():
        for client in clients:
            client.send_signal(signal.SIGSTOP)
            time.sleep(1.3)
            client.send_signal(signal.SIGCONT)
            time.sleep(0.1)
        return 42.0

    with facility(monkeypatch, lambda channels: channels.update(Current=Double(current_pA))):
        clients.append(subprocess.Popen([sys.executable, "-c", SUSPENDED_CLIENT], stdout=subprocess.PIPE))
        assert clients[0].communicate(timeout=WAIT_S)[0] == b"42.0\n"


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n" * 4, bytes(range(255, 0, -1))])
def test_a_server_that_is_silent_or_talks_nonsense_is_a_lost_link(reply):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stm = EpicsSTM(f"127.0.0.1:{listener.getsockname()[1]}/X:", name="stm", timeout_s=0.2)
        status = stm.trigger()
        with listener.accept()[0] as peer:
            peer.sendall(reply)
            assert isinstance(status.exception(WAIT_S), LinkLost)
