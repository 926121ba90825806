"""A `NanonisSTM` on the simulator's server. AUTOSTM_NANONIS_QUIRKS gives every such rig quirks."""

import os
from contextlib import contextmanager

from ophyd_devices.stm.nanonis import NanonisSTM
from sim_ioc.nanonis import serve


@contextmanager
def nanonis_rig(instrument, limits, quirks=None):
    """Yield the device, and the functions that kill and restore its link."""
    quirks = os.environ.get("AUTOSTM_NANONIS_QUIRKS", "").split() if quirks is None else quirks
    with serve(instrument, quirks=quirks) as server:
        bias_on = "tip" if "tip_bias" in quirks else "sample"
        yield (
            NanonisSTM(server.address, name="stm", limits=limits, bias_on=bias_on),
            server.stop,
            server.start,
        )
