"""One seeded run with faults and interruptions at random points, held to the simulator's own record."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from bluesky import RunEngine
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus

from bluesky_autostm import (
    Notifier,
    StoredRun,
    bias_series,
    catalog_writer,
    condition_tip,
    explore,
    find_area,
    map_spectra,
    measure_spectra,
    track,
    tune,
)
from bluesky_autostm.model import Sweep, ZSweep, spectra_stream
from bluesky_autostm.views.words import headline
from harness.bench import Bench, bench, limits_for, record_pulses, small
from harness.manual import series_plan
from harness.mishaps import Mishaps, SweepMishaps, Verdict
from harness.sweep_audit import SweepAudit
from ophyd_devices.stm import SpectrumLost, STMError, WriteRefused
from sim_ioc.nanonis import random_quirks

# Each plan's share of the runs, and about how many messages it sends.
GENERAL_PLANS = {
    "tune": (0.4, 330),
    "track": (0.12, 150),
    "condition_tip": (0.12, 300),
    "series": (0.14, 130),
    "grid_scan": (0.08, 50),
    "held_sweep": (0.07, 30),
    "pulse_loop": (0.07, 16),
}
SWEEP_PLANS = {"sweeps": (0.5, 50), "measure_spectra": (0.5, 200)}
SURVEY_PLANS = {
    "map_spectra": (0.25, 600),
    "bias_series": (0.25, 150),
    "find_area": (0.25, 150),
    "explore": (0.25, 900),
}
PLANS = GENERAL_PLANS | SWEEP_PLANS | SURVEY_PLANS
_PULSES = _SPECTRA = 4
_SWEEP, _NIGHT_S = Sweep(bias_mV=(500, -500), points=41), 300
_TRIES = 4  # more for each spectrum: as many as there can be mishaps
_MOST_HELD_S = 0.3  # of wall time in the simulator; half of the sweeps hold Z for longer


def one_run(
    kind: str, seed: int, engine: RunEngine, catalog: Any = None, plans: Sequence[str] = tuple(GENERAL_PLANS)
) -> Verdict:
    """Run one of `plans` with a few mishaps, into `catalog` if given, and return the promises it broke."""
    rng = np.random.default_rng(seed)
    shares = np.array([PLANS[name][0] for name in plans])
    verdict = Verdict(str(rng.choice(list(plans), p=shares / shares.sum())))
    name = str(rng.choice(["graphene", "oxide", "gapped"])) if verdict.plan == "tune" else "oxide"
    name = "dopants" if verdict.plan in ("measure_spectra", *SURVEY_PLANS) else name
    sample, tip = small(name, 96, rng), "unstable" if verdict.plan == "condition_tip" else "sharp"
    limits = limits_for(sample)
    if verdict.plan == "held_sweep":
        limits = replace(limits, max_feedback_off_s=_MOST_HELD_S, ramp_mV_per_s=1e4)
    if verdict.plan in SWEEP_PLANS:  # a quarter of each sweep is then forbidden with feedback on
        limits = replace(limits, excluded_bias_mV=(-100, 150))
    # With one port a sweep cannot be watched, so nothing could strike while it stands still.
    quirks = sorted({*random_quirks(seed)} - {"one_port"}) if verdict.plan in SWEEP_PLANS else None
    with (
        bench(kind, sample, seed, replace(limits, max_pixels=96), engine, tip=tip, quirks=quirks) as rig,
        # The validation of each event prints its arrays, for messages that it then discards.
        np.printoptions(override_repr=lambda array: f"array{array.shape}"),
    ):
        _run_and_audit(rig, rng, verdict, catalog)
    return verdict


def _run_and_audit(rig: Bench, rng: np.random.Generator, verdict: Verdict, catalog: Any) -> None:
    engine, messages, has_sweeps = rig.engine, PLANS[verdict.plan][1], verdict.plan in SWEEP_PLANS
    if verdict.plan != "tune":
        rig.scope.bias_mV, rig.scope.setpoint_pA = 300, 150
    texts: list[str] = []
    notifier, pulses, sweeps = Notifier(texts.append), record_pulses(rig), SweepAudit(rig)
    mishaps = (
        SweepMishaps(rig, rng, verdict, messages, _SPECTRA)
        if has_sweeps
        else Mishaps(rig, rng, verdict, messages)
    )
    if rng.random() < 0.1 and verdict.plan not in ("held_sweep", "sweeps"):
        verdict.struck.append("preview")
        list(_plan(verdict.plan, rig, notifier, rng))
    writers = [catalog_writer(catalog)] if catalog is not None else []
    tokens = [engine.subscribe(each) for each in (*writers, sweeps, mishaps.on_document)]
    engine.msg_hook = mishaps.on_message
    raised = mishaps.drive(_plan(verdict.plan, rig, notifier, rng))
    engine.msg_hook = None
    for token in tokens:
        engine.unsubscribe(token)
    notifier.wait()
    verdict.failures += _audit(rig, raised, verdict) + _audit_report(rig, raised, texts, verdict)
    verdict.failures += _audit_storage(rig, catalog)
    if verdict.plan == "pulse_loop" and (
        len(pulses) > _PULSES or (mishaps.completed and len(pulses) < _PULSES)
    ):
        verdict.failures.append(f"{len(pulses)} pulses were fired for {_PULSES}")
    result = rig.run.result
    if has_sweeps:
        promised = 1 if rig.run.metadata.get("plan_args", {}).get("at") == "defects" else _SPECTRA
        succeeded = result.outcome == "success" if result else mishaps.completed and verdict.plan == "sweeps"
        verdict.failures += sweeps.failures(verdict, promised * succeeded, catalog)
    verdict.ending = result.outcome if result else type(raised).__name__ if raised else "ended"
    if rig.stm.safe_state and not rig.stm.safe_state.confirmed:
        verdict.ending += ", and said what it could not confirm"
    verdict.failures += mishaps.audit_next_frame()


def _plan(name: str, rig: Bench, notifier: Notifier, rng: np.random.Generator) -> Any:
    stm, options = rig.stm, {"notify": notifier, "verbose": False}
    if name == "tune":
        return tune(stm, **rig.box, max_trials=6, decompose=False, **options)
    if name == "track":
        return track(stm, frames=4, **options)
    if name == "series":
        return series_plan()(stm, 4, **options)
    if name == "condition_tip":
        return condition_tip(stm, {"max_pulses": 2}, bias_mV=(200, 400), setpoint_pA=(100, 200), **options)
    if name == "measure_spectra":
        points = rng.uniform(-1, 1, (_SPECTRA, 2)).tolist()
        if rng.random() < 0.5:
            return measure_spectra(stm, _SWEEP, "defects", per_kind=2, **options)
        return measure_spectra(stm, _SWEEP, points, image=rng.random() < 0.5, **options)
    if name == "map_spectra":
        return map_spectra(stm, _SWEEP, (4, 4), **options)
    if name == "bias_series":
        return bias_series(stm, [500, 300, -300], **options)
    if name == "find_area":
        return find_area(stm, 50, max_blocked=0.1, **options)
    if name == "explore":
        return explore(stm, (300, 500), (100, 200), _SWEEP, duration_s=_NIGHT_S, overview_nm=50, **options)
    if name == "grid_scan":
        return bp.grid_scan([stm], stm.bias, 100, 400, 2, stm.setpoint, 50, 300, 3)
    if name == "held_sweep":
        steps = _held_sweep(stm, _MOST_HELD_S * rng.choice([0, 0.4]))
    else:
        steps = _sweeps(stm, rng) if name == "sweeps" else _pulse_loop(stm)
    return bpp.stage_wrapper(bpp.run_wrapper(steps), [stm])


def _held_sweep(stm: Any, dwell_s: float) -> Any:
    yield from bps.mv(stm.feedback, False)
    for bias_mV in (250, 150, 50, 0, 300):
        yield from bps.checkpoint()
        yield from bps.mv(stm.bias, bias_mV)
        yield from bps.sleep(dwell_s)
    yield from bps.mv(stm.feedback, True)


def _sweeps(stm: Any, rng: np.random.Generator) -> Any:
    """A user's own plan, of bare messages, which takes a lost spectrum again."""
    for _ in range(_SPECTRA):
        ends_mV = tuple(rng.permutation([-500, 500]))
        sweep = Sweep(
            bias_mV=ends_mV, points=41, repeats=rng.choice([1, 1, 2]), lockin_mV=rng.choice([0, 10])
        )
        sweeper, sweep = (stm.z_sweep, ZSweep(points=21)) if rng.random() < 0.15 else (stm.sweep, sweep)
        for tries_left in range(_TRIES, -1, -1):
            try:
                yield from bps.checkpoint()
                yield from bps.mv(stm.position, rng.uniform(-3, 3, 2), sweeper, sweep)
                yield from bps.trigger_and_read([sweeper], name=spectra_stream(sweep.points))
                break
            except FailedStatus as error:
                if not (tries_left and isinstance(error.__cause__, SpectrumLost | WriteRefused)):
                    raise
    yield from bps.checkpoint()  # or Bluesky would answer a late pause by reading into a closed run


def _pulse_loop(stm: Any) -> Any:
    for _ in range(_PULSES):
        yield from bps.checkpoint()
        yield from bps.mv(stm.pulse, (-1000, 0.05))


def _audit(rig: Bench, raised: Exception | None, verdict: Verdict) -> list[str]:
    now, told = rig.instrument.status(), rig.stm.safe_state
    violations = rig.instrument.violations
    # No controller offers compare-and-set, so a change by hand between a ramp's read-back and its next
    # write is overwritten in one large step, which also puts the ramp ahead of its rate. That is told apart.
    steps = {each.time_s for each in violations if "step" in each.rule}
    only_pace = all("step" in each.rule or "ramp" in each.rule for each in violations)
    verdict.raced = "manual_change" in verdict.struck and only_pace and len(steps) == 1
    failures = [] if verdict.raced else [f"outside the limits: {violation}" for violation in violations]
    tunneling = now.feedback and not now.crashed and rig.stm.limits.allows(now.bias_mV, now.setpoint_pA)
    is_lifted = rig.scope.gap_nm > 100 and not (now.feedback or now.crashed)
    safe = not (now.scanning or now.sweeping) and (now.withdrawn or is_lifted or tunneling)
    said_why = not told.confirmed if told else isinstance(raised, STMError)  # or else refused at the door
    if not (safe or said_why):
        failures.append(f"left unsafe without a word: {now}")
    cause = raised.__cause__ if isinstance(raised, FailedStatus) else raised
    if cause is not None and not isinstance(cause, STMError) and "No space" not in str(cause):
        failures.append(f"an error that is not the instrument's: {cause!r}")
    if rig.engine.state != "idle":
        failures.append(f"the RunEngine is {rig.engine.state}")
    return failures


def _audit_report(rig: Bench, raised: Exception | None, texts: list[str], verdict: Verdict) -> list[str]:
    """A success has to be true, and the one message has to agree with how the plan ended."""
    result, failures = rig.run.result, []
    if not all(
        math.isfinite(row["stm_line_time_s"])
        for rows in rig.run.streams.values()
        for row in rows
        if "stm_line_time_s" in row
    ):
        failures.append("a frame that was never taken is recorded")
    if "autostm_format" not in rig.run.metadata:
        return failures
    if len(texts) != 1:
        return [*failures, f"{len(texts)} messages were sent"]
    title = texts[0].partition("\n")[0]
    if "finished" not in title:
        is_silent = not raised and result and result.outcome == "success" and "interrupted" not in title
        return failures + [f"a success was reported as {title}"] * bool(is_silent)
    if raised or not result or headline(result) not in title:
        return [*failures, f"{title!r} was sent, and the plan raised {raised!r}"]
    meant = (result.bias_mV, result.setpoint_pA) if math.isfinite(result.bias_mV) else (300, 150)
    struck_late = {"manual_change", "crash"} & set(verdict.struck)  # after the last read-back
    if not (struck_late or np.allclose(rig.setting, meant, rtol=2e-3)):
        failures.append(f"a success at {meant} left the microscope at {rig.setting}")
    return failures


def _audit_storage(rig: Bench, catalog: Any) -> list[str]:
    emitted = {trial.number for trial in rig.run.trials}
    if emitted != set(range(1, len(emitted) + 1)):
        return [f"the trials {emitted} have gaps"]
    for trial in rig.run.trials:
        frames = rig.run.streams[trial.stream] if trial.index >= 0 else []
        if frames and not math.isclose(frames[trial.index]["stm_bias"], trial.bias_mV, rel_tol=1e-3):
            return [f"trial {trial.number} was emitted with a frame that is not its own"]
    if catalog is None or not rig.run.metadata:
        return []
    stored, failures = StoredRun(catalog[rig.run.metadata["uid"]]), []
    if [trial.number for trial in stored.trials] != list(range(1, len(emitted) + 1)):
        failures.append(f"{len(emitted)} trials were taken, and {len(stored.trials)} stored")
    for trial in stored.trials:
        if trial.index >= 0:
            frame = stored.frame(trial.stream, trial.index)
            if not (
                np.isfinite(frame.z_pm).all() and math.isclose(frame.bias_mV, trial.bias_mV, rel_tol=1e-3)
            ):
                failures.append(f"trial {trial.number} is stored with a frame that is not its own")
    return failures
