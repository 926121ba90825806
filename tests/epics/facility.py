from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ophyd_devices.stm import Limits
from sim_ioc import make_instrument
from sim_ioc.database import make_database
from sim_ioc.server import Server


@contextmanager
def facility(monkeypatch, edit, speedup=np.inf, also=None):
    """An IOC found by searching, whose database `edit` has changed. Searches reach the server `also` too."""
    instrument = make_instrument(speedup=speedup, limits=Limits())
    instrument.raster = replace(instrument.raster, pixels=16, lines=8, speed_nm_per_s=400)
    channels = make_database(instrument, "")
    edit(channels)
    server = Server(lambda: {f"LAB:{role}": each for role, each in channels.items()}, "127.0.0.1", 0)
    server.start()
    monkeypatch.setenv(
        "EPICS_CA_ADDR_LIST", " ".join(f"127.0.0.1:{each.port}" for each in (server, also) if each)
    )
    try:
        yield instrument
    finally:
        server.stop()
