"""Catalogs of each released format, kept as archives with a record of what their runs emitted."""

import hashlib
import json
import sqlite3
import tarfile
from contextlib import closing

import numpy as np

from bluesky_autostm.model import CHANNELS, Frame


class Emitted(dict):
    """A callback that keeps each frame's digest and each other event's scalars, by run and stream."""

    def __init__(self):
        self._streams = {}

    def __call__(self, name, doc):
        if name == "start":
            self[doc["uid"]] = {}
        elif name == "descriptor":
            self._streams[doc["uid"]] = doc["run_start"], doc["name"]
        elif name == "event":
            (uid, stream), data = self._streams[doc["descriptor"]], doc["data"]
            frame = Frame.from_data(data)
            scalars = {key: np.asarray(value).item() for key, value in data.items() if not np.ndim(value)}
            self[uid].setdefault(stream, []).append(digest(frame) if frame else scalars)


def digest(frame):
    images = np.array([getattr(frame, channel) for channel in CHANNELS], "<f4")
    return hashlib.sha256(images.tobytes()).hexdigest()[:16]


def unpack(path, folder):
    """Unpack a catalog into `folder`, and return what each of its runs emitted, by uid."""
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return json.loads((folder / "emitted.json").read_text())


def pack(path, folder, emitted):
    """Pack the closed catalog in `folder`, without anything that names this machine."""
    (folder / "emitted.json").write_text(json.dumps(emitted))
    with closing(sqlite3.connect(folder / "catalog.db", isolation_level=None)) as index:
        index.execute("UPDATE assets SET data_uri = replace(data_uri, ?, '/catalog')", [str(folder)])
        index.execute("VACUUM")

    def anonymous(entry):
        entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
        return None if entry.name.endswith(".lock") else entry

    with tarfile.open(path, "w:xz") as archive:
        archive.add(folder, ".", filter=anonymous)
