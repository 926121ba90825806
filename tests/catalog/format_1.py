"""A small catalog in format version 1, which every later release must open whole.

`python -m tests.catalog.format_1` made the archive from the simulator. Never make it again: a new format
gets a new archive beside it.
"""

import tempfile
from functools import partial
from pathlib import Path

import bluesky.plans as bp
from bluesky import RunEngine

from bluesky_autostm import catalog_writer, open_catalog, track, tune
from tests.catalog import archives

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
unpack = partial(archives.unpack, ARCHIVE)


def make(folder):
    from harness.rigs import rig
    from ophyd_devices.stm import Limits, ScanSettings

    catalog = open_catalog(folder)
    write, emitted = catalog_writer(catalog), archives.Emitted()

    def record(name, doc):
        if len(emitted) == 5 and len(list(emitted.values())[-1].get("trials", ())) == 2:
            return  # as if the last run's process had been killed
        write(name, doc)
        emitted(name, doc)

    RE = RunEngine()
    RE.subscribe(record)
    names = {"sample": "simulated flake", "material": "graphene", "tip": "W-1", "verbose": False}
    with rig("direct", "graphene", limits=Limits(min_resistance_MOhm=10)) as simulated:
        stm = simulated.stm
        usual = vars(stm.scan.settings())
        small = {"width_nm": 1.8, "height_nm": 1.8, "pixels": 48, "lines": 48, "speed_nm_per_s": 5.0}
        stm.scan.set(ScanSettings(**usual | small)).wait()
        stm.junction.set((110, 400)).wait()
        RE(
            tune(
                stm, (10, 110), (400, 2000), policy={"name": "ei_ucb", "switch": 3, "ucb_trials": 3}, **names
            )
        )
        RE(tune(stm, (10, 510), (50, 2000), max_trials=5, **names))
        RE(track(stm, frames=3, **names))
        RE(bp.count([stm], 2))
        RE(tune(stm, (10, 510), (50, 2000), max_trials=3, **names))
    catalog.context.close()
    archives.pack(ARCHIVE, folder, emitted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch).resolve())
