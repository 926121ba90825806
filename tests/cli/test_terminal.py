"""`autostm tune` in a terminal."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress

from sim_ioc import SimulatedIOC, make_instrument


def test_a_scans_bar_lies_below_the_runs_and_ctrl_c_shows_no_traceback(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    ranges = ["--bias-mV", "300", "1000", "--setpoint-pA", "10", "200"]
    with SimulatedIOC(make_instrument("oxide", speedup=1)) as ioc, os.fdopen(screen, "rb", 0) as output:
        words = ["-m", "bluesky_autostm.cli", "tune", "--epics", ioc.prefix, *ranges, "--catalog", tmp_path]
        with subprocess.Popen([sys.executable, *words], stdout=terminal, stderr=terminal) as process:
            os.close(terminal)
            shown = b""
            while b"lines/s" not in shown:
                shown += output.read(4096)
            process.send_signal(signal.SIGINT)
            with suppress(OSError):  # how a terminal says that its program has ended
                while more := output.read(4096):
                    shown += more
    assert process.returncode == 130
    assert re.search(rb"\n\rstm:[^\n]*lines/s\] *\r\n\x1b\[A\x1b\[A", shown)
    assert b"made safe" in shown and b"Microscope left: 1000 mV and 10 pA" in shown
    assert b"Traceback" not in shown
