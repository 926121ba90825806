"""The defects that a run found, and its verdicts on their spectra."""

from bluesky_autostm.model import (
    SIGHTINGS,
    VERDICTS,
    Sighting,
    Survey,
    Verdict,
    survey_stream,
    with_known_tips,
)

from .run import StoredRun, once_each


def read_surveys(run: StoredRun) -> list[Survey]:
    """Return the run's surveys, as `Verdict.survey` numbers them."""
    surveys: list[Survey] = []
    while run.rows(stream := survey_stream(len(surveys))):
        surveys.append(Survey.from_data(run.event(stream, 0)))
    return surveys


def read_verdicts(run: StoredRun) -> list[Verdict]:
    """Return a verdict for each attempt at a spectrum. `tip_epoch` is -1 where the tip is not known."""
    return with_known_tips([Verdict.from_data(row) for row in once_each(run.rows(VERDICTS))])


def read_sightings(run: StoredRun) -> list[Sighting]:
    """Return the short scans that followed the drift, in order."""
    return [Sighting.from_data(row) for row in once_each(run.rows(SIGHTINGS))]
