"""`read_scan` and `read_spectra` against each format's usual reader, and the time of `autostm analyze`.

Run: python -m benchmarks.reading [readers]
"""

import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import access2thematrix
import gsffile
import gwyfile
import mulfile
import nanonispy2
import numpy as np

from bluesky_autostm.files import read_scan, read_spectra
from harness import file_writers as writers
from harness.real_scans import SCANS, manifest


def nanonis(path: str) -> list[Any]:
    signals = nanonispy2.read.Scan(path).signals
    return [image for name in ("Z", "Current") for image in signals[name].values()]


def matrix(path: str) -> list[Any]:
    reader = access2thematrix.MtrxData()
    traces, _ = reader.open(path)
    return [reader.select_image(trace)[0].data for trace in traces.values()]


def gwy(path: str) -> list[Any]:
    return [field.data for field in gwyfile.util.get_datafields(gwyfile.load(path)).values()]


PEERS: dict[str, tuple[str, Callable[[str], list[Any]]]] = {
    "febr2-au111-sxm-1": ("nanonispy2", nanonis),
    "fmt-mtrx-si553-pb": ("access2theMatrix", matrix),
    "fmt-mul-single": ("mulfile", lambda path: [mulfile.load(path)[0].img_data]),
    "fmt-gwy-single": ("gwyfile", gwy),
    "fmt-gsf-afm": ("gsffile", lambda path: [gsffile.read_gsf(path)[0]]),
    "hopg-txt-1": ("numpy.loadtxt", lambda path: [np.loadtxt(path)]),
}


def best_ms(call: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(call, timer=time.process_time, number=1, repeat=7))


def scaled(peer: Callable[[str], list[Any]], path: str) -> list[Any]:
    """A peer's images as float64 in another unit, which is what `read_scan` gives."""
    return [np.multiply(image, 1e12, dtype=np.float64) for image in peer(path)]


def race_readers() -> None:
    print("| File | Peer | Peer (ms) | read_scan (ms) | Speed-up |\n|---|---|--:|--:|--:|")
    for scan_id, (name, peer) in PEERS.items():
        path = SCANS / manifest()[scan_id]["file"]
        theirs, ours = best_ms(partial(scaled, peer, str(path))), best_ms(partial(read_scan, path))
        print(f"| {path.suffix} | {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}x |")


def matrix_curves(path: str) -> list[Any]:
    reader = access2thematrix.MtrxData()
    return [reader.select_curve(trace)[0].data for trace in reader.open(path)[0].values()]


def nanonis_currents(kind: Any, path: str) -> list[Any]:
    return [values for name, values in kind(path).signals.items() if name.startswith(("Current", "LI"))]


SPECTRA_PEERS: dict[str, tuple[str, Callable[[str], list[Any]]]] = {
    "bad-drift": ("nanonispy2", partial(nanonis_currents, nanonispy2.read.Spec)),
    "iz-nanonis": ("nanonispy2", partial(nanonis_currents, nanonispy2.read.Spec)),
    "grid-constant-height-20": ("nanonispy2", partial(nanonis_currents, nanonispy2.read.Grid)),
    "fmt-matrix-iv": ("access2theMatrix", matrix_curves),
}


def race_spectra_readers() -> None:
    print("\n| File | Peer | Peer (ms) | read_spectra (ms) | Speed-up |\n|---|---|--:|--:|--:|")
    for folder, (name, peer) in SPECTRA_PEERS.items():
        files = (SCANS.parent / "spectra/files" / folder).iterdir()
        path = next(file for file in files if file.suffix != ".mtrx")
        theirs, ours = best_ms(partial(scaled, peer, str(path))), best_ms(partial(read_spectra, path))
        print(f"| {path.suffix} | {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}x |")


def time_command(label: str, *words: str | Path) -> None:
    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu_before_s, before_s = cpu_s(), time.perf_counter()
    command = [sys.executable, "-m", "bluesky_autostm.cli", "analyze", "--json", *map(str, words)]
    subprocess.run(command, check=True, capture_output=True)
    print(f"| {label} | {cpu_s() - cpu_before_s:.2f} | {time.perf_counter() - before_s:.2f} |")


def time_commands(folder: Path) -> None:
    print("\n| autostm analyze | CPU (s) | Wall (s) |\n|---|--:|--:|")
    usual, out = (SCANS / manifest()["febr2-au111-sxm-1"]["file"]).resolve(), folder / "out"
    time_command("one 256 x 256 .sxm", usual)
    time_command("the same, --pictures", usual, "--pictures", "--out", out)
    time_command("one 512 x 512 .dat", SCANS / manifest()["cu111-createc-1"]["file"])
    large = {("Z", "m", "both"): writers.images((2048, 2048))[:2]}
    time_command("one 2048 x 2048 .sxm", writers.sxm(folder / "large.sxm", large, size_nm=(50, 50)))
    archive = folder / "archive"
    archive.mkdir()
    for number in range(200):
        (archive / f"{number}.sxm").write_bytes(usual.read_bytes())
    time_command("200 files of 256 x 256, --jobs 1", archive, "--jobs", "1")
    time_command("the same, on all cores", archive, "--out", out)
    time_command("the same again, all finished", archive, "--out", out)


if __name__ == "__main__":
    race_readers()
    race_spectra_readers()
    if "readers" not in sys.argv:
        with tempfile.TemporaryDirectory() as scratch:
            time_commands(Path(scratch))
