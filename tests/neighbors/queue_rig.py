"""The shipped profile under a real RE Manager and Redis, with a simulated microscope."""

import os
import shutil
import socket
import sys
from contextlib import contextmanager

import pytest
from bluesky_queueserver.manager.comms import zmq_single_request

from harness.bench import small
from ophyd_devices.stm import Limits
from sim_ioc import SimulatedIOC
from sim_ioc.audit import Envelope
from sim_ioc.instrument import Instrument
from sim_ioc.physics import Environment, Microscope
from tests.neighbors.processes import PATIENCE_S, free_port, running, until

LAUNCH = (sys.executable, "-m", "bluesky_autostm.queueserver")
CLIENT = {"user": "tester", "user_group": "primary"}
_SPEEDUP = 100


class HeldInstrument(Instrument):
    """With `hold` set, the next scan stands still until it is stopped, so that no test races a plan."""

    hold = False

    def start_scan(self):
        if self.hold:
            self.speedup, self.hold = 1e-6, False
        super().start_scan()

    def stop_scan(self):
        super().stop_scan()
        self.speedup = _SPEEDUP


class Queue:
    def __init__(self, process, address, instrument, folder):
        self.process, self.address, self.instrument, self.folder = process, address, instrument, folder

    def ask(self, method, **params):
        assert self.process.poll() is None, "RE Manager has ended"
        reply, error = zmq_single_request(
            method, params, zmq_server_address=self.address, timeout=1000 * PATIENCE_S
        )
        assert reply, error
        return reply

    def do(self, method, **params):
        reply = self.ask(method, **params)
        assert reply["success"], reply["msg"]
        return reply

    def wait_for(self, state):
        until(lambda: self.ask("status")["manager_state"] == state, f"RE Manager is {state}")

    def open(self):
        self.do("environment_open")
        self.wait_for("idle")
        until(
            lambda: self.ask("plans_allowed", user_group="primary").get("plans_allowed"), "plans are listed"
        )

    def add(self, name, *args, **kwargs):
        item = {"item_type": "plan", "name": name, "args": args, "kwargs": kwargs}
        return self.ask("queue_item_add", item=item, **CLIENT)

    def start(self, name, **kwargs):
        self.do("queue_clear")
        added = self.add(name, "stm", **kwargs)
        assert added["success"], added["msg"]
        self.do("queue_start")

    def start_and_hold(self, name, **kwargs):
        """Start a plan, and return in the middle of its first scan."""
        self.instrument.hold = True
        self.start(name, **kwargs)
        until(lambda: self.instrument.status().scanning, "a scan is under way")

    def finish(self):
        """Wait for the running item, and return what the history says of it."""
        self.wait_for("idle")
        return self.do("history_get")["items"][-1]["result"]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def queue_server(folder, variables=None):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("AUTOSTM_REQUIRE_TOOLS") else pytest.skip)("redis-server is missing")
    limits = folder / "limits.toml"
    limits.write_text("min_resistance_MOhm = 5\n")
    scope = Microscope(small("graphene"), environment=Environment(drift_nm_per_min=0))
    scope.bias_mV, scope.setpoint_pA = 40.0, 1000.0  # atoms show, so `condition_tip` is short
    scope.wait(1.0)
    redis_port = free_port()
    with (
        running(["redis-server", "--bind", "127.0.0.1", "--port", redis_port, "--save", ""], folder),
        SimulatedIOC(HeldInstrument(scope, _SPEEDUP, Envelope.like(Limits.from_file(limits)))) as ioc,
    ):
        until(lambda: _listens(redis_port), "Redis listens")
        address = f"tcp://127.0.0.1:{free_port()}"
        options = [f"--redis-addr=127.0.0.1:{redis_port}", f"--zmq-control-addr={address}"]
        named = {"AUTOSTM_EPICS": ioc.prefix, "AUTOSTM_LIMITS": str(limits), "AUTOSTM_CATALOG": "catalog"}
        with running([*LAUNCH, *options], folder, named | (variables or {})) as process:
            queue = Queue(process, address, ioc.instrument, folder)
            queue.wait_for("idle")
            queue.open()
            yield queue
