"""The files that are finished, so that a command that was stopped can take up where it was."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from bluesky_autostm.cli.analyze.one_file import Options, Record, has_failed

JOURNAL_NAME = "journal.jsonl"


class Journal:
    """One line for each finished file. It counts while file, options and program stay the same."""

    def __init__(self, out: Path, options: Options) -> None:
        self._path, self._options = out / JOURNAL_NAME, options
        self._version = version("bluesky-autostm")
        self._records: dict[str, Record] = {}
        self._keys: dict[Path, str] = {}
        out.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            line = "\n"
            for line in file:
                with suppress(ValueError, LookupError, TypeError):  # a line cut off by a kill is done again
                    entry = json.loads(line)
                    self._records[entry["key"]] = entry["record"]
            file.write("" if line.endswith("\n") else "\n")

    def finished(self, path: Path) -> Record | None:
        """A file's record, if it still holds and its outputs are still there."""
        if not path.is_file():
            return None
        # Noted before the analysis, so that a file that grows meanwhile is not taken as finished.
        options, status = self._options, path.stat()
        state = (
            status.st_size,
            status.st_mtime_ns,
            options.pictures,
            options.atoms,
            options.defects,
            options.gwy,
            self._version,
        )
        self._keys[path] = f"{options.output_name(path)} {state}"
        record = self._records.get(self._keys[path])
        return record if record and all(Path(output).exists() for output in record["outputs"]) else None

    def add(self, path: Path, record: Record) -> None:
        """Note a file's result. A failure is not noted, so it is tried again."""
        if path in self._keys and not has_failed(record):
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"key": self._keys[path], "record": record}) + "\n")
