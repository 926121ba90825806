import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from bluesky_autostm.cli import main
from ophyd_devices.stm import EpicsSTM, NanonisSTM
from tests.device.helpers import WAIT_S


@contextmanager
def sim(*arguments):
    """Yield what `autostm sim` says to connect to. It must end cleanly on Ctrl-C."""
    command = [sys.executable, "-m", "bluesky_autostm.cli", "sim", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r'STM\("(.*?)"', process.stdout.readline())[1]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=WAIT_S)[1], process.returncode) == ("", 0)


def test_a_plain_sim_is_found_by_its_prefix_and_a_second_moves_aside(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("EPICS_CA_SERVER_PORT", str(probe.getsockname()[1]))
    with sim(), sim("--sample", "oxide", "--lab", "room") as second:
        assert EpicsSTM("SIM:STM:", name="stm").setting() == (510, 50)
        assert EpicsSTM(second, name="stm").setting() == (1000, 10)


def test_a_file_can_be_the_surface_behind_the_nanonis_protocol(tmp_path):
    rows = np.cos(2 * np.pi * np.arange(128) / 16)
    np.save(tmp_path / "rows.npy", np.add.outer(rows, rows))
    with sim("--nanonis", "--port", 0, "--surface", tmp_path / "rows.npy", "--size-nm", 8) as address:
        stm = NanonisSTM(address, name="stm")
        stm.trigger().wait(WAIT_S)
        spectrum = abs(np.fft.rfft(stm.z_pm.get())).mean(0)
        assert 2 + spectrum[2:].argmax() == round(stm.scan.width.get())  # one row a nanometer
        stm.destroy()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--sample", "gold"], "Choose one of graphene"),
        (["--lab", "moon"], "Choose one of default"),
        (["--speedup", "0"], "above 0"),
        (["--surface", "missing.sxm"], "missing.sxm"),
        (["--quirk", "split"], "Add --nanonis"),
        (["--port", "70000"], "--port"),
    ],
)
def test_bad_arguments_get_one_line(capsys, arguments, words):
    assert main(["sim", *arguments]) == 1
    assert words in capsys.readouterr().err
