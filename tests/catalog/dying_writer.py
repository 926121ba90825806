"""Writes one run in each of several forked processes, and lets each die in its own way.

Usage: dying_writer.py FOLDER FATE... Prints, for each, the run's uid and the trials that it had emitted.
A fate is a number, to be killed at that step of storage, with two trials emitted; "full"; or "wait", to stay
in the run until killed.
"""

import gc
import os
import resource
import signal
import sys
import threading
from importlib import import_module

from tiled.adapters.sql import SQLAdapter
from tiled.adapters.zarr import ZarrArrayAdapter

from bluesky_autostm.catalog import CatalogError, catalog_writer, open_catalog
from harness.documents import Run


def write(location, fate):
    catalog = open_catalog(location)
    run = Run(catalog_writer(catalog))
    emitted = threading.Event()

    def report(trials):
        print(run.uid, trials, os.getpid(), flush=True)

    if fate.isdigit():
        steps = iter(range(999))

        def mortal(method):
            def step(*args, **kwargs):
                if next(steps) == int(fate):
                    emitted.wait()
                    os.kill(os.getpid(), signal.SIGKILL)
                return method(*args, **kwargs)

            return step

        ZarrArrayAdapter.write = mortal(ZarrArrayAdapter.write)
        ZarrArrayAdapter.patch = mortal(ZarrArrayAdapter.patch)
        SQLAdapter.append_partition = mortal(SQLAdapter.append_partition)
        run.trial(), run.trial(), report(2), emitted.set()
        run.stop()
    while fate == "wait":
        run.trial()
        catalog[run.uid]  # waits for storage
        report(run.count)
        sys.stdin.readline()
    run.trial()
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
    try:
        run.trial()
    except CatalogError:
        run.finish(outcome="fault")
        report(1)


if __name__ == "__main__":
    for module in ("journal", "server", "writer"):  # once, and not in each fork
        import_module(f"bluesky_autostm.catalog.{module}")
    gc.disable()  # a collection would make each fork copy all its memory
    for fate in sys.argv[2:]:
        if not os.fork():
            write(sys.argv[1], fate)
            sys.exit()
        os.wait()
