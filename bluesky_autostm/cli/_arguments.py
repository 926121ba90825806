"""Arguments that several commands take, spelled the same way in each."""

import argparse
from pathlib import Path

_FILE_SUFFIXES = (".csv", ".json", ".jsonl", ".html", ".png", ".txt")


def add_size_argument(parser: argparse._ActionsContainer, meaning: str) -> None:
    parser.add_argument(
        "--size", "--size-nm", type=_size_nm, metavar="NM", help=f"{meaning}: 10, or 10x5 for width x height"
    )


def output_folder(text: str) -> Path:
    """Return a folder that may be still to make. A file's name is refused now, not after the work."""
    path = Path(text).expanduser()
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not nearest.is_dir():
        raise argparse.ArgumentTypeError(f"{nearest} is a file. Name a folder.")
    if nearest != path and path.suffix.lower() in _FILE_SUFFIXES:
        raise argparse.ArgumentTypeError(
            f"{path} looks like a file. Name a folder, and save what is printed with > FILE."
        )
    return path


def _size_nm(text: str) -> float | tuple[float, ...]:
    try:
        sides = tuple(float(side) for side in text.lower().replace("nm", "").split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Write nm as 12.5, or as 10x5.") from None
    return sides[0] if len(sides) == 1 else sides
