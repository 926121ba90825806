"""How the run ended, and the figures that every run has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite
from typing import Literal

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import VERDICTS, Trial
from bluesky_autostm.model.night import STEPS
from bluesky_autostm.views import words

from .parts import Fact, Section
from .phrases import score, setting

_ROLES = {
    "trial": "to search",
    "reference": "to check the tip",
    "confirm": "to confirm",
    "track": "to follow the area",
    "survey": "to survey",
}


@dataclass(frozen=True, kw_only=True)
class Ending:
    headline: str
    tone: Literal["good", "warning", "bad"]
    reason: str
    doubt: str = ""
    findings: str = ""  # a line each
    left_as: str = ""


def ending(run: StoredRun) -> Ending:
    """Say how the run ended, why, and how it left the microscope."""
    if result := run.result:
        grave = not result.safe or result.outcome in ("crash", "fault")
        sound = result.outcome == "success" and not result.doubt
        return Ending(
            headline=words.headline(result),
            tone="bad" if grave else "good" if sound else "warning",
            reason=result.reason,
            doubt=result.doubt,
            findings=result.findings.replace("nm^2", "nm²"),
            left_as=result.left_as,
        )
    left_as = "not recorded. Check it." if "autostm_format" in run.start else ""
    if run.stop is None:
        reason = "no end is recorded: the run is still going, or its process was killed"
        return Ending(headline="unfinished", tone="warning", reason=reason, left_as=left_as)
    reason = run.stop.get("reason", "")
    match run.stop["exit_status"]:
        case "success":
            return Ending(headline="finished", tone="good", reason=reason, left_as=left_as)
        case "abort":
            return Ending(headline="interrupted", tone="warning", reason=reason, left_as=left_as)
    return Ending(headline="failed", tone="bad", reason=reason, left_as=left_as)


def has_searched(run: StoredRun) -> bool:
    """Say whether an optimizer chose any of the run's settings."""
    return any(trial.acquisition or trial.role == "confirm" for trial in run.trials)


def crash(run: StoredRun) -> Iterator[Section]:
    """The trial in which the tip crashed."""
    for trial in (trial for trial in run.trials if trial.hazard == "crash"):
        notes = [f"{trial.resistance_MOhm:.4g} MΩ, after {words.duration(trial.microscope_time_s)}"]
        yield Section(facts=[Fact(f"Crashed in trial {trial.number}", setting(trial), notes)])


def final_setting(run: StoredRun) -> Iterator[Section]:
    """The setting that the run ended at, or else its best so far. After a crash neither is to be trusted."""
    if not any(crash(run)) and not (run.result and run.result.outcome == "crash"):
        yield Section(facts=_setting_facts(run))


def tuned_setting(run: StoredRun) -> Iterator[Section]:
    if has_searched(run):
        yield from final_setting(run)


def _setting_facts(run: StoredRun) -> list[Fact]:
    if (result := run.result) and isfinite(result.bias_mV):
        is_best = has_searched(run) and not any(trial.role == "track" for trial in run.trials)
        start = f"{result.start_bias_mV:.4g} mV, {result.start_setpoint_pA:.4g} pA"
        has_moved = isfinite(result.start_bias_mV) and not setting(result).startswith(start)
        notes = [f"from {result.start_score:.2f}"] * isfinite(result.start_score)
        if isfinite(result.confidence):
            notes.append(f"{words.chance(result.confidence)} likely within 10% of the optimum")
        return [
            Fact(
                "Best setting" if is_best else "Final setting", setting(result), [f"from {start}"] * has_moved
            ),
            Fact("Score", score(result.score, result.score_sd), notes),
        ]
    if best := _best_frame(run.scored):
        return [
            Fact("Best frame's setting", setting(best), [f"trial {best.number}"]),
            Fact("Its score", score(best.objective, best.objective_sd)),
        ]
    return []


def microscope_time(run: StoredRun) -> Iterator[Section]:
    """Give the microscope's time, and what the trials were for. Other counts on the page are among these."""
    ends_s = [row.microscope_time_s for row in (*run.scored[-1:], *run.notices[-1:], run.result) if row]
    ends_s += [row["microscope_time_s"] for stream in (VERDICTS, STEPS) for row in run.rows(stream)[-1:]]
    roles = Counter(trial.role for trial in run.scored)
    parts = ", ".join(f"{count:,} {_ROLES.get(role, role)}" for role, count in roles.items())
    total = words.counted(len(run.scored), "trial" if run.trials else "frame")
    if set(roles) == {"track"} and roles.total() > 1:
        total += ", a full frame each"
    notes = [f"{total}: {parts}" if len(roles) > 1 else total] * bool(roles)
    fact = Fact("Microscope time", words.duration(max(ends_s)) if ends_s else "Not recorded", notes)
    yield Section(name="microscope-time", title="Microscope time", facts=[fact])


def _best_frame(trials: list[Trial]) -> Trial | None:
    """Return the last tip's best image of the area."""
    last_tip = [t for t in trials if t.tip_epoch == trials[-1].tip_epoch and t.role != "survey"]
    return max(
        (t for t in last_tip if t.has_signal and not t.hazard), key=lambda t: t.objective, default=None
    )
