"""What a night has found, and what it doubts, in words."""

import math
from collections.abc import Sequence

from bluesky_autostm.analysis.tip import TipVerdict
from bluesky_autostm.model.night import KindSummary, Place, Step, time_by_activity
from bluesky_autostm.views.words import counted

from .census import Census
from .logbook import Findings

_NOUNS = {"areas": "area", "defects": "defect", "good_spectra": "good spectrum"}
_MANY_STRAYS = 0.1  # of all defects
_CROWDED = 0.1  # of the searched area
_ROUGH = 0.2  # of an area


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
    density = f"{100 * kind.density_per_nm2:.2f} ± {100 * kind.density_error_per_nm2:.2f} per 100 nm²"
    words = [f"{'bright' if kind.height_pm > 0 else 'dark'}, {kind.extent_nm:.2g} nm across", density]
    words.append(counted(kind.good_spectra, "good spectrum"))
    if math.isfinite(kind.peak_mV):
        digits = max(1 - math.floor(math.log10(max(kind.peak_error_mV, 1e-4) * 3)), 0)
        words.append(f"peak at {kind.peak_mV:.{digits}f} ± {kind.peak_error_mV:.{digits}f} mV")
    return f"Kind {kind.kind}: {', '.join(words)}"


def night_doubts(steps: Sequence[Step], used: Sequence[Place], census: Census, goal: int | None) -> list[str]:
    """Say what the night's findings may lack. No doubt holds a semicolon, which parts them."""
    doubts = []
    established = [kind for kind in census.kinds if kind.is_established]
    if not any(step.good_spectra for step in steps):
        doubts.append("no spectrum was good" if any(s.spectra for s in steps) else "no spectrum was taken")
    if short := [kind for kind in established if goal and kind.good_spectra < goal]:
        counts = ", ".join(f"kind {kind.kind} has {kind.good_spectra}" for kind in short)
        doubts.append(f"the goal of {goal} good spectra is not reached ({counts})")
    strays = sum(kind.count for kind in census.kinds if not kind.is_established)
    if strays > _MANY_STRAYS * sum(kind.count for kind in census.kinds):
        doubts.append(f"{counted(strays, 'defect')} fit no established kind, so the densities may be too low")
    if any(census.hidden_share(kind.extent_nm, kind.height_pm) > _CROWDED for kind in established):
        doubts.append("adsorbates crowd the surface and hide faint defects, whose densities may be too low")
    if rough := sum(place.blocked > _ROUGH for place in used):
        doubts.append(f"steps and debris, which hide defects, cover over a fifth of {counted(rough, 'area')}")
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
