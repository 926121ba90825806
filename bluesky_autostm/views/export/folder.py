"""Where one run's files go."""

from collections.abc import Collection
from pathlib import Path

from bluesky_autostm.files.names import DistinctNames

_SUFFIXES = {"gwy": ".gwy", "csv": ".csv", "nexus": ".nxs"}
FORMATS = tuple(_SUFFIXES)


class RunFolder:
    """A new folder, with one inside it for each format. No path is handed out twice."""

    def __init__(self, path: Path, formats: Collection[str]) -> None:
        self.path = path
        self._formats = formats
        self._names = DistinctNames()

    def wants(self, file_format: str) -> bool:
        return file_format in self._formats

    def new_file(self, file_format: str, stem: str) -> Path:
        """Return a free path. Any user's text in `stem` must have been through `safe_name`."""
        path = self.path / self._names.take(f"{file_format}/{stem}", _SUFFIXES[file_format])
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
