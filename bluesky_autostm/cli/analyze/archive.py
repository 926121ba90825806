"""Many files: finding them, skipping the finished ones, and giving their records in order."""

import re
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from pathlib import Path

from tqdm import tqdm

from bluesky_autostm.cli.analyze.journal import JOURNAL_NAME, Journal
from bluesky_autostm.cli.analyze.one_file import ERROR_KEYS, TAG_DIGITS, Options, Record, printable
from bluesky_autostm.cli.analyze.workers import on_cluster, on_this_machine
from bluesky_autostm.files.folders import has_known_suffix, list_files

_OUTPUT_NAME = re.compile(rf"-[0-9a-f]{{{TAG_DIGITS}}}\.(gwy|png|(spectra|defects|atoms)\.(png|csv))$")
_MOST_TYPES = 12


def expand(arguments: Sequence[str]) -> list[str]:
    """Replace each folder by its files of known types, and count the others on stderr.

    A folder that has none stays, and is reported in its turn.
    """
    paths: dict[Path, str] = {}
    skipped: set[Path] = set()
    for argument in arguments:
        listed = list_files(Path(argument)) if Path(argument).is_dir() else ()
        files = [file for file in listed if not _is_output(file)]
        known = [file for file in files if file.is_dir() or has_known_suffix(file)]
        skipped |= {file.absolute() for file in files}
        for path in list(map(str, known)) or [argument]:
            paths.setdefault(Path(path).absolute(), path)
    if types := Counter(file.suffix.lower() or "without a suffix" for file in sorted(skipped - paths.keys())):
        counts = [f"{count} {printable(suffix)}" for suffix, count in types.most_common(_MOST_TYPES)]
        more = ", and others" if len(types) > _MOST_TYPES else ""
        print(f"Skipped files of unknown types: {', '.join(counts)}{more}.", file=sys.stderr)
    return list(paths.values())


def analyze_all(
    paths: Sequence[str], options: Options, *, jobs: int | None, dask_address: str | None
) -> Generator[Record, None, None]:
    """Each file's record in the order given, whichever finishes first, with progress on stderr."""
    files = [Path(path).absolute() for path in paths]  # a cluster's workers have another working directory
    journal = Journal(options.out, options) if options.out else None
    done = {file: record for file in files if journal and (record := journal.finished(file))}
    if done:
        print(f"{len(done)} of {len(files)} files were finished before.", file=sys.stderr)
    waiting = [file for file in files if file not in done]
    results = (
        on_cluster(waiting, options, dask_address)
        if dask_address
        else on_this_machine(waiting, options, jobs)
    )

    # A log gets a line now and then; a terminal, a live bar.
    interval_s = 0.1 if sys.stderr.isatty() else 10.0
    progress = tqdm(
        total=len(files), initial=len(done), unit="file", mininterval=interval_s, disable=len(files) < 2
    )
    with progress, closing(results):
        for path, file in zip(paths, files, strict=True):
            while file not in done:
                finished, record = next(results)
                done[finished] = record
                if journal:
                    journal.add(finished, record)
                progress.update()
            with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
                yield {"path": path} | _as_typed(done.pop(file), file, path)


def _as_typed(record: Record, file: Path, path: str) -> Record:
    """Name the file in messages as the user did."""
    return record | {key: record[key].replace(str(file), path) for key in ERROR_KEYS if key in record}


def _is_output(path: Path) -> bool:
    return (
        bool(path.name == JOURNAL_NAME or _OUTPUT_NAME.search(path.name))
        and path.with_name(JOURNAL_NAME).exists()
    )
