"""A `NanonisSTM` on the simulator's server.

A random laboratory brings random quirks. AUTOSTM_NANONIS_QUIRKS gives every rig the same ones instead.
"""

import os
import zlib
from contextlib import contextmanager

from harness.clock import InstrumentClock
from ophyd_devices.stm.nanonis import NanonisSTM
from sim_ioc.nanonis import random_quirks, serve


def default_quirks(lab):
    if "AUTOSTM_NANONIS_QUIRKS" in os.environ:
        return os.environ["AUTOSTM_NANONIS_QUIRKS"].split()
    return random_quirks(zlib.crc32(lab.describe().encode())) if lab.name.startswith("random") else []


def spectroscopy_settings(server):
    modules = server.bias_spectroscopy, server.z_spectroscopy, server.lockin, server.position
    values = [dict(module.settings) for module in modules]
    rounded = [
        {name: f"{v:.5g}" if isinstance(v, float) else v for name, v in each.items()} for each in values
    ]
    return rounded, list(server.position.tracking), server.answer("ZCtrl.TipLiftGet", b"")


@contextmanager
def nanonis_rig(instrument, limits, quirks=None):
    """Yield the device, what kills and restores its link, and what reads the operator's settings."""
    quirks = default_quirks(instrument.microscope.lab) if quirks is None else quirks
    with serve(instrument, quirks=quirks) as server:
        bias_on = "tip" if "tip_bias" in quirks else "sample"
        yield (
            NanonisSTM(
                server.address, name="stm", limits=limits, bias_on=bias_on, clock=InstrumentClock(instrument)
            ),
            server.stop,
            server.start,
            lambda: spectroscopy_settings(server),
        )
