"""A small catalog in format version 2, which every later release must open whole.

`python -m tests.catalog.format_2` made the archive from the simulator. Once the format is released, never
make it again.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from bluesky_autostm import bias_series, catalog_writer, explore, map_spectra, open_catalog
from bluesky_autostm.model import Sweep
from tests.catalog import archives

ARCHIVE = Path(__file__).with_suffix(".tar.xz")
unpack = partial(archives.unpack, ARCHIVE)


def make(folder):
    """Store a night with its steps, and then a map and a series of biases in its last area."""
    from harness.bench import bench
    from sim_ioc.physics import Environment, make_sample

    catalog, emitted, sample = open_catalog(folder), archives.Emitted(), make_sample("landscape")
    sample = replace(sample, raster=replace(sample.raster, width_nm=10, height_nm=10, pixels=80, lines=80))
    sweep = Sweep(bias_mV=(500, -500), points=41, point_time_s=0.05, lockin_mV=15)
    names = {"sample": "simulated landscape", "tip": "W-2", "verbose": False}
    with bench(sample=sample, environment=Environment(drift_nm_per_min=0.05, tip_changes_per_hour=0)) as rig:
        rig.engine.subscribe(catalog_writer(catalog))
        rig.engine.subscribe(lambda name, doc: emitted(name, doc))  # a dict has no hash
        rig.engine(explore(rig.stm, (300, 700), (50, 500), sweep, goal=1, overview_nm=60, **names))
        rig.engine(map_spectra(rig.stm, sweep, (16, 16), max_spectra=20, **names))
        rig.engine(bias_series(rig.stm, (-400, 400), **names))
    catalog.context.close()
    archives.pack(ARCHIVE, folder, emitted)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(Path(scratch).resolve())
