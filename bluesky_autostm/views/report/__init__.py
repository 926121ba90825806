"""A run as one HTML file that needs no network and runs no script.

A report is a list of sections. Each comes from a function that takes the run, and yields nothing if the run
holds nothing for it. So a user's own plan gets the sections for whatever its stubs stored.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.views.figures import Run

from . import areas, course, gallery, images, night, optimizer, outcome, phrases, record, spectra
from .parts import Section
from .terms import terms

logger = logging.getLogger(__name__)

MakeSection = Callable[[StoredRun], Iterator[Section]]

# What a run was for leads its report. A run that holds none of the findings was for its images.
FINDINGS: Sequence[MakeSection] = (
    night.night,
    spectra.spectra,
    spectra.barriers,
    areas.bias_series,
    areas.areas,
)
AFTER_FINDINGS: Sequence[MakeSection] = (outcome.tuned_setting, course.drift)
IMAGES: Sequence[MakeSection] = (
    outcome.final_setting,
    images.images,
    course.drift_and_scores,
    images.defects,
)
DETAILS: Sequence[MakeSection] = (
    course.tip,
    images.atoms,
    optimizer.optimizer,
    gallery.trials,
    record.record,
    outcome.microscope_time,
)

_NUMBER_AND_UNIT = re.compile(r"(?<=\d) (?=(?:mV|pA|nm|pm|nS|MΩ|s|min|h)\b(?!/)|±)|(?<=±) |(?<=score) (?=\d)")


def write_report(run: Run, path: str | PathLike[str]) -> Path:
    """Write a run as one HTML file, whether it finished, failed, was killed or is still running.

    Parameters
    ----------
    run
        A run of a catalog, or a `StoredRun`.
    path
        The file to write. Missing folders are made.

    Returns
    -------
    pathlib.Path
        The file's path.

    Examples
    --------
    >>> write_report(catalog[-1], "run.html")  # doctest: +SKIP
    """
    run, path = StoredRun(run), Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(
            f"{path} is a folder. Name the file to write, such as {path / 'report.html'}."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(run, sections(run)), encoding="utf-8")
    return path


def sections(run: StoredRun) -> list[Section]:
    """Return the sections for what `run` holds, in the order of the page."""
    found = list(_made(run, FINDINGS))
    rest = _made(run, [*(AFTER_FINDINGS if found else IMAGES), *DETAILS])
    return [*outcome.crash(run), *found, *rest]


def render(run: StoredRun, parts: Sequence[Section]) -> str:
    """Return the page: how the run ended, then the sections, then the terms that all this uses."""
    templates = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["sentence"] = phrases.sentence
    templates.filters["unbroken"] = lambda text: _NUMBER_AND_UNIT.sub("\N{NO-BREAK SPACE}", text)
    facts = [fact for part in parts for fact in part.facts]
    return templates.get_template("page.html").render(
        run=run,
        began=datetime.fromtimestamp(run.start["time"]).astimezone(),
        ending=outcome.ending(run),
        cautions=[caution for part in parts for caution in part.cautions],
        facts=facts,
        sections=[part for part in parts if part.has_body],
        terms=terms(run, repr([facts, parts])),
    )


def _made(run: StoredRun, makers: Sequence[MakeSection]) -> Iterator[Section]:
    for make in makers:
        try:
            yield from make(run)
        except Exception as error:  # one odd stream must not cost the whole report
            name = make.__name__.replace("_", " ")
            logger.warning("The section %r could not be made", name, exc_info=True)
            yield Section(
                name=name, title=name, cautions=[f'The section "{name}" could not be made: {error}']
            )
