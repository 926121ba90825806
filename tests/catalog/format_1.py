"""A small catalog in format version 1, which every later release must open whole.

`python -m tests.catalog.format_1` made the archive from the simulator. Never make it again: a new format
gets a new archive beside it.
"""

import hashlib
import json
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import bluesky.plans as bp
import numpy as np
from bluesky import RunEngine

from bluesky_autostm import catalog_writer, open_catalog, track, tune
from bluesky_autostm.model import CHANNELS, Frame

ARCHIVE = Path(__file__).with_suffix(".tar.xz")


def unpack(folder):
    """Unpack the catalog into `folder`, and return what each of its runs emitted, by uid."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "emitted.json").read_text())


def digest(frame):
    images = np.array([getattr(frame, channel) for channel in CHANNELS], "<f4")
    return hashlib.sha256(images.tobytes()).hexdigest()[:16]


def make(folder):
    from harness.rigs import rig
    from ophyd_devices.stm import Limits, ScanSettings

    catalog = open_catalog(folder)
    write, emitted, streams = catalog_writer(catalog), {}, {}

    def record(name, doc):
        if name == "start":
            emitted[doc["uid"]] = {}
        run = emitted[list(emitted)[-1]]
        if len(emitted) == 5 and len(run.get("trials", ())) == 2:
            return  # as if the last run's process had been killed
        write(name, doc)
        if name == "descriptor":
            streams[doc["uid"]] = doc["name"]
        elif name == "event":
            frame = Frame.from_data(doc["data"])
            scalars = {
                key: np.asarray(value).item() for key, value in doc["data"].items() if not np.ndim(value)
            }
            run.setdefault(streams[doc["descriptor"]], []).append(digest(frame) if frame else scalars)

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
    (folder / "emitted.json").write_text(json.dumps(emitted))
    with closing(sqlite3.connect(folder / "catalog.db", isolation_level=None)) as index:
        index.execute("UPDATE assets SET data_uri = replace(data_uri, ?, '/catalog')", [str(folder)])
        index.execute("VACUUM")

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if entry.name.endswith(".lock") else entry

    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch).resolve())
