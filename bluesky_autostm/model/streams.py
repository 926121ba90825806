"""The version of the run format, and the names of a run's streams."""

from typing import Any

FORMAT_VERSION = 2

PRIMARY = "primary"  # full frames
TRIALS = "trials"  # a `Trial` for each frame, scored or lost
SPECTRA = "spectra"  # begins every `spectra_stream`
VERDICTS = "verdicts"  # a `Verdict` for each spectrum: what it was aimed at, and whether it is good
SURVEY = "survey_"  # begins every `survey_stream`
SIGHTINGS = "sightings"  # a `Sighting` for each scan of a `tracking_stream`
MAP_PREVIEWS = "map_previews"  # a `MapPreview` now and then, while a grid of spectra is mapped
SPECTRAL_MAP = "spectral_map"  # one `SpectralMap`, with the predicted spectra
NOTICES = "notices"  # a `Notice` for whatever else the operator should know
SURROGATE = "surrogate"  # key `map`: the GP's mean, sd and allowed (0 or 1), as [layer, setpoint, bias]
RESULT = "result"  # one `Result`, last
ATOMS = "atoms_"  # begins every `atoms_stream`

ROWS = "internal"  # the table of a stream's scalars. It is written last: an event counts once it is there


def check_format(start: dict[str, Any]) -> None:
    """Refuse a run that a later release wrote."""
    if (version := start.get("autostm_format", FORMAT_VERSION)) > FORMAT_VERSION:
        raise ValueError(
            f"Run {start['uid'][:8]} is in format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade bluesky-autostm to {start.get('autostm_version', 'a later release')}."
        )


def scan_stream(pixels: int, lines: int) -> str:
    """Name the stream for scans other than full frames: a stream holds one shape only."""
    return f"scan_{pixels}x{lines}"


def spectra_stream(points: int) -> str:
    """Name the stream for bias sweeps of this many points."""
    return f"{SPECTRA}_{points}"


def survey_stream(number: int) -> str:
    """Name the stream whose one event holds a run's `Survey` of this number, from 0."""
    return f"{SURVEY}{number}"


def tracking_stream(pixels: int, lines: int) -> str:
    """Name the stream for the short scans that follow the drift between spectra."""
    return f"tracking_{pixels}x{lines}"


def atoms_stream(stream: str, index: int) -> str:
    """Name the stream whose one event holds the atoms of frame `index` of `stream`."""
    return f"{ATOMS}{stream}_{index}"
