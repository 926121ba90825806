"""Where files are analyzed: in this process, on all cores, or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from bluesky_autostm.cli.analyze.one_file import Options, Record, analyze_file
from bluesky_autostm.extras import require

Results = Generator[tuple[Path, Record], None, None]
"""Each file with its record, as soon as it is done."""

_CONNECT_TIMEOUT_S = 10


def on_this_machine(paths: Sequence[Path], options: Options, jobs: int | None) -> Results:
    """Analyze files in `jobs` processes; by default, one for each core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    jobs = min(jobs or cores, len(paths))
    if jobs <= 1:
        yield from ((path, analyze_file(path, options)) for path in paths)
        return
    waiting = dict.fromkeys(paths)
    while waiting:
        for path, record in _until_a_process_dies(list(waiting), options, jobs):
            del waiting[path]
            yield path, record
        # If a process died, one of the files under way killed it: find out which by running each alone.
        for path in list(waiting)[:jobs]:
            del waiting[path]
            yield from list(_until_a_process_dies([path], options, 1)) or [(path, _death(path))]


def on_cluster(paths: Sequence[Path], options: Options, address: str) -> Results:
    """Analyze files on a Dask cluster whose workers have this package, and see the same paths."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {address}. Check the address, and that it runs."
        ) from error
    with client:
        futures = client.map(analyze_file, list(paths), options=options, pure=False)
        path_of = dict(zip(futures, paths, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield path_of[future], future.result()
            except distributed.KilledWorker:
                yield path_of[future], _death(path_of[future])
            except Exception as error:  # a file's own errors are in its record, so this is the cluster's
                raise RuntimeError(
                    f"The Dask cluster at {address} failed ({error!r:.200}). Check that it runs, and that "
                    "its workers have this version of bluesky-autostm."
                ) from error


def _until_a_process_dies(paths: Sequence[Path], options: Options, jobs: int) -> Results:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), initializer=_end_with_parent)
    try:
        futures = {pool.submit(analyze_file, path, options): path for path in paths}
        for future in as_completed(futures):
            yield futures[future], future.result()
    except BrokenProcessPool:
        return
    finally:
        pool.shutdown(cancel_futures=True)


def _end_with_parent() -> None:
    """Make a worker end quietly on Ctrl-C, and not outlive a command that is killed."""

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()


def _death(path: Path) -> Record:
    return {"error": f"{path}: the process that analyzed it died, most likely for lack of memory."}
