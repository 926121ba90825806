"""`autostm analyze`: score scan files, locate their atoms and defects, and judge spectra."""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path

from bluesky_autostm.cli._arguments import add_size_argument, output_folder

DEFAULT_OUT = Path("autostm-analysis")
_READER_LEFT = 141  # the status of a program that SIGPIPE ends


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="files of scans or spectra, or folders to search"
    )

    reading = parser.add_argument_group("reading")
    add_size_argument(reading, "size of files that state none")
    reading.add_argument("--unit", help="unit of values that have none: m, nm, angstrom, pm, A, nA or pA")
    reading.add_argument("--current", action="store_true", help="use the current, though feedback was on")
    reading.add_argument(
        "--index", type=int, default=0, metavar="N", help="which of a file's images or passes (default: 0)"
    )
    reading.add_argument("--lockin", metavar="NAME", help="the signal that is dI/dV, in files of spectra")
    reading.add_argument("--material", help="the surface, such as graphite: helps to find a weak lattice")
    reading.add_argument("--spacing-nm", type=float, metavar="NM", help="accept only this lattice constant")

    output = parser.add_argument_group("output")
    style = output.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="print one JSON object a file, not a table")
    style.add_argument("--csv", action="store_true", help="print CSV, not a table")
    output.add_argument(
        "--pictures", action="store_true", help="draw each image with its peaks, and all spectra"
    )
    output.add_argument("--atoms", action="store_true", help="locate every atom; write a CSV and a picture")
    output.add_argument(
        "--defects", action="store_true", help="count and sort the defects; write a CSV and a picture"
    )
    output.add_argument("--gwy", action="store_true", help="save each scan as a Gwyddion file")
    output.add_argument(
        "--out",
        type=output_folder,
        metavar="DIR",
        help=f"folder for those files (default: {DEFAULT_OUT}) and for a journal, "
        "with which a repeated command skips the files that are finished",
    )

    where = parser.add_argument_group("archives").add_mutually_exclusive_group()
    where.add_argument("--jobs", type=int, metavar="N", help="processes to use (default: one a core)")
    where.add_argument(
        "--dask", metavar="ADDRESS", help="use a running Dask cluster that sees the same files"
    )


def run(args: argparse.Namespace) -> int:
    # Files are analyzed side by side, so NumPy's own threads would only fight over the cores.
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    from bluesky_autostm.cli.analyze.archive import analyze_all, expand
    from bluesky_autostm.cli.analyze.one_file import Options
    from bluesky_autostm.cli.analyze.printing import print_records

    if args.jobs is not None and args.jobs < 1:
        raise ValueError(f"--jobs is {args.jobs}. Give 1 or more, or leave it out to use every core.")
    writes_files = args.pictures or args.atoms or args.defects or args.gwy
    out = args.out or (DEFAULT_OUT if writes_files else None)
    options = Options(
        size_nm=args.size,
        unit=args.unit,
        index=args.index,
        current=args.current,
        lockin=args.lockin,
        material=args.material,
        spacing_nm=args.spacing_nm,
        pictures=args.pictures,
        atoms=args.atoms,
        defects=args.defects,
        gwy=args.gwy,
        out=out and out.resolve(),
    )
    paths = expand(args.paths)
    style = "json" if args.json else "csv" if args.csv else "table"
    try:
        with closing(analyze_all(paths, options, jobs=args.jobs, dask_address=args.dask)) as records:
            failures = print_records(records, paths, style, out if writes_files else None)
    except BrokenPipeError:  # as under `| head`; Python would report it again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _READER_LEFT
    return 1 if failures else 0
