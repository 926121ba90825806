"""What a night has found, and what it doubts, in words."""

import math
from collections.abc import Sequence

from bluesky_autostm.analysis.tip import TipVerdict
from bluesky_autostm.model.night import KindSummary, Step, time_by_activity
from bluesky_autostm.views.words import counted, density, with_error

from .census import Census
from .logbook import Findings

_NOUNS = {"areas": "area", "defects": "defect", "good_spectra": "good spectrum"}
_MOSTLY_GOOD = 0.6  # of all spectra
_MANY_STRAYS = 0.1  # of all defects
_MOSTLY_MISSED = 0.5  # of a kind's defects are found


def night_findings(steps: Sequence[Step], kinds: Sequence[KindSummary]) -> Findings:
    spent_s = time_by_activity(steps)
    numbers = {
        "areas": steps[-1].area if steps else 0,
        "kinds": sum(kind.is_established for kind in kinds),
        "defects": sum(kind.count for kind in kinds),
        "good_spectra": sum(step.good_spectra for step in steps),
        "good_defect_spectra": sum(kind.good_spectra for kind in kinds),
        "kept_share": (spent_s["images"] + spent_s["spectra"]) / (sum(spent_s.values()) or 1),
    }
    counts = (counted(int(numbers[name]), noun) for name, noun in _NOUNS.items())
    lines = [f"Found: {', '.join(counts)}; {numbers['kept_share']:.0%} of the time gave data that are kept"]
    lines += [_kind_line(kind) for kind in kinds if kind.is_established]
    if strays := sum(kind.count for kind in kinds if not kind.is_established):
        lines.append(f"Too rare to tell from artifacts: {counted(strays, 'defect')}")
    return Findings(lines, numbers)


def _kind_line(kind: KindSummary) -> str:
    words = [f"{'bright' if kind.height_pm > 0 else 'dark'}, {kind.extent_nm:.2g} nm across"]
    words.append(density(kind.density_per_nm2, kind.density_error_per_nm2))
    words.append(counted(kind.good_spectra, "good spectrum"))
    if math.isfinite(kind.peak_mV):
        words.append(f"peak at {with_error(kind.peak_mV, kind.peak_error_mV)} mV")
    return f"Kind {kind.kind}: {', '.join(words)}"


def night_doubts(steps: Sequence[Step], census: Census, goal: int | None) -> list[str]:
    """Say what the night's findings may lack. No doubt holds a semicolon, which parts them."""
    doubts = []
    established = [kind for kind in census.kinds if kind.is_established]
    taken, good = sum(step.spectra for step in steps), sum(step.good_spectra for step in steps)
    if not taken:
        doubts.append("no spectrum was taken")
    elif not census.has_spectra:
        doubts.append("no spectrum was good" + ", except those that check the tip" * bool(good))
    elif good < _MOSTLY_GOOD * taken:
        doubts.append(f"only {good} of {taken} spectra were good, so the tip or the instrument is unsteady")
    if short := [kind for kind in established if goal and kind.good_spectra < goal]:
        counts = ", ".join(f"kind {kind.kind} has {kind.good_spectra}" for kind in short)
        doubts.append(f"the goal of {goal} good spectra is not reached ({counts})")
    strays = sum(kind.count for kind in census.kinds if not kind.is_established)
    if strays > _MANY_STRAYS * sum(kind.count for kind in census.kinds):
        doubts.append(f"{counted(strays, 'defect')} fit no established kind, so the densities may be too low")
    if hidden := [str(k.kind) for k in established if census.found_share(k.kind)[0] < _MOSTLY_MISSED]:
        which = f"kind{'s' * (len(hidden) > 1)} {', '.join(hidden)}"
        doubts.append(f"steps, dirt or noise hide most defects of {which}, whose density is therefore rough")
    for kind in sorted(census.mixed):
        doubts.append(f"the spectra of kind {kind} differ, so it may be several kinds that share its density")
    for kind in sorted(census.disputed):
        doubts.append(f"the tips disagree on the peak of kind {kind}, so none is given")
    if census.left_out:
        doubts.append(f"the densities leave out {counted(census.left_out, 'frame')} with a flaw of the tip")
    if steps and TipVerdict[steps[-1].tip.upper()].is_bad:
        doubts.append(f"at the end {TipVerdict[steps[-1].tip.upper()].value}")
    tunes = [step for step in steps if step.plan == "tune"]
    if tunes and tunes[-1].outcome != "success":
        doubts.append(f"the last tuning did not succeed ({tunes[-1].reason.replace(';', ',')})")
    last_verdicts = {step.area: step.tip for step in steps if step.area}
    if unjudged := list(last_verdicts.values()).count("unknown"):
        doubts.append(f"the tip could not be judged in {counted(unjudged, 'area')}")
    if faults := [step for step in steps if step.outcome == "fault"]:
        doubts.append(
            f"{counted(len(faults), 'step')} ended in a fault ({faults[-1].reason.replace(';', ',')})"
        )
    return doubts
