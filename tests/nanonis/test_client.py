import threading
import time
from contextlib import closing

import pytest

from ophyd_devices.stm import LinkLost, WriteRefused
from ophyd_devices.stm.nanonis import commands
from ophyd_devices.stm.nanonis.client import Client, parse_address

from .bad_ports import BEHAVIORS, bad_port


def losing_the_reply(b):
    def answer(name, body):
        b.true_answer(name, body)
        del b.overrides[name]
        raise ConnectionError

    return answer


@pytest.mark.parametrize(
    ("given", "parsed"),
    [
        (["pc"], ("pc", (6501, 6502))),
        (["pc:6503"], ("pc", (6503,))),
        ([" stm-pc.lab:6503, 6504 "], ("stm-pc.lab", (6503, 6504))),
        (["[::1]:7,7"], ("::1", (7,))),
        (["pc", 7], ("pc", (7,))),
        (["pc", [7, 9]], ("pc", (7, 9))),
    ],
)
def test_addresses(given, parsed):
    assert parse_address(*given) == parsed


@pytest.mark.parametrize(
    "given",
    [[""], ["pc:"], ["pc:x"], ["pc:0"], ["pc:65536"], ["tcp://pc:1"], ["pc:1", 2], ["pc", []], ["pc", "1"]],
)
def test_a_bad_address_is_refused(given):
    with pytest.raises(ValueError, match=r"(?i)port"):
        parse_address(*given)


@pytest.mark.parametrize("kind", BEHAVIORS)
def test_a_bad_port_gives_an_error_that_names_its_fault(kind):
    timeout_s = 0.1 if kind in ("silent", "dribbles") else 10
    with bad_port(kind) as port, pytest.raises(LinkLost, match=BEHAVIORS[kind][1]):
        Client("127.0.0.1", port, timeout_s=timeout_s).call(commands.BIAS_GET)


@pytest.mark.parametrize("quirks", [(), ("bare_errors",), ("error_codes",), ("bare_errors", "error_codes")])
def test_a_refusal_is_raised_in_the_controllers_words(bench, quirks):
    b = bench(*quirks)
    with closing(Client(b.address)) as client, pytest.raises(WriteRefused, match="Channel 5 is not acquired"):
        client.call(commands.GRAB, 5, 1)


@pytest.mark.parametrize("quirks", [(), ("one_port",)])
def test_a_read_whose_reply_is_lost_is_repeated(bench, quirks):
    b = bench(*quirks)
    b.overrides["Bias.Get"] = losing_the_reply(b)
    with closing(Client(b.address)) as client:
        assert client.call(commands.BIAS_GET) == [pytest.approx(0.51)]


@pytest.mark.parametrize("name", ["Bias.Pulse", "Scan.Action"])
def test_a_pulse_or_a_start_whose_reply_is_lost_is_not_repeated(bench, name):
    b = bench()
    stm = b.stm()
    b.overrides[name] = losing_the_reply(b)
    with pytest.raises(LinkLost, match="not sent again"):
        (stm.pulse.set((1000, 0.01)) if name == "Bias.Pulse" else stm.trigger()).wait()
    assert stm.secure().confirmed
    stop = b"\0\1\0\0\0\0"
    assert sum(sent == name and body != stop for sent, body in b.requests) == 1


def test_a_late_reply_does_not_answer_the_next_request(bench):
    b, late = bench("one_port"), threading.Event()
    b.overrides["Scan.WaitEndOfScan"] = lambda *_: late.wait(30) and b"\0\0\0\1" + bytes(12)
    with closing(Client(b.address, timeout_s=0.1)) as client:
        with pytest.raises(LinkLost, match="no whole answer"):
            client.call(commands.SCAN_WAIT, 1)
        del b.overrides["Scan.WaitEndOfScan"]
        late.set()
        client.timeout_s = 30
        assert client.call(commands.SCAN_WAIT, 1) == [0, ""]


def test_a_write_after_a_restart_goes_out_on_a_new_connection(bench):
    b = bench("one_port")
    with closing(Client(b.address)) as client:
        client.call(commands.BIAS_GET)
        b.server.stop()
        b.server.start()
        client.call(commands.BIAS_SET, 0.5)
    assert b.instrument.microscope.bias_mV == 500


def test_stop_and_withdraw_pass_a_blocked_port(bench):
    b, release = bench(), threading.Event()
    backend = b.stm(timeout_s=30).backend
    b.overrides["Bias.Pulse"] = lambda *_: release.wait(30) and bytes(8)
    pulse = threading.Thread(target=backend.pulse, args=(1000, 0.1))
    pulse.start()
    while not b.count("Bias.Pulse"):
        time.sleep(0.001)
    backend.stop_scan()
    backend.withdraw()
    assert b.instrument.microscope.withdrawn
    assert pulse.is_alive()
    release.set()
    pulse.join()


@pytest.mark.parametrize("dead_first", [True, False])
def test_one_working_port_is_enough_and_the_user_is_told(bench, caplog, dead_first):
    b = bench("one_port")
    with bad_port("closed") as dead:
        ports = (dead, *b.server.ports)[:: 1 if dead_first else -1]
        stm = b.stm("127.0.0.1", ports=ports)
        stm.trigger().wait()
        stm.trigger().wait()
        stm.backend.withdraw()
    assert b.instrument.microscope.withdrawn
    assert caplog.text.count("only one port") == 1
    assert f"Port {dead}: cannot connect" in caplog.text
