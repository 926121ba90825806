"""Writes one run in each of several forked processes, and lets each die in its own way.

Usage: dying_writer.py FOLDER FATE... Prints, for each, the run's uid and the trials that it had stored.
A fate is a number, to be killed at that step of storage; "full"; or "wait", to stay in the run until killed.
"""

import os
import resource
import signal
import sys

from tiled.adapters.sql import SQLAdapter
from tiled.adapters.zarr import ZarrArrayAdapter

from bluesky_autostm.catalog import CatalogError, catalog_writer, folder, open_catalog, writer  # noqa: F401
from harness.documents import Run


def write(location, fate):
    run = Run(catalog_writer(open_catalog(location)))
    stored = 0

    def report():
        print(run.uid, stored, os.getpid(), flush=True)

    if fate.isdigit():
        steps = iter(range(999))

        def mortal(method):
            def step(*args, **kwargs):
                if next(steps) == int(fate):
                    report()
                    os.kill(os.getpid(), signal.SIGKILL)
                return method(*args, **kwargs)

            return step

        ZarrArrayAdapter.write = mortal(ZarrArrayAdapter.write)
        ZarrArrayAdapter.patch = mortal(ZarrArrayAdapter.patch)
        SQLAdapter.append_partition = mortal(SQLAdapter.append_partition)
    try:
        while True:
            run.trial()
            stored += 1
            if fate == "full" and stored == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
            if fate == "wait":
                report()
                sys.stdin.readline()
    except CatalogError:
        run.finish(outcome="fault")
        report()


if __name__ == "__main__":
    for fate in sys.argv[2:]:
        if not os.fork():
            write(sys.argv[1], fate)
            sys.exit()
        os.wait()
