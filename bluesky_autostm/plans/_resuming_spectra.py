"""What stored runs of spectra have done, and where their places have drifted to since."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from bluesky import plan_stubs as bps
from bluesky.utils import MsgGenerator

from bluesky_autostm.analysis import DefectKind
from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.catalog.surveys import read_sightings, read_surveys, read_verdicts
from bluesky_autostm.model import UNKNOWN_TIP, Frame, Survey, Verdict
from bluesky_autostm.stubs import Run, Site, SpectraHistory, Target
from bluesky_autostm.stubs.area import center_of, centered
from bluesky_autostm.stubs.messages import compute
from bluesky_autostm.stubs.points import Points
from bluesky_autostm.stubs.spectra_history import CLEAN
from bluesky_autostm.stubs.tracking import AreaLost, scan_like

_SAME_DEFECT_NM = 0.4
_RESTART_ERROR_NM = 0.05  # beyond that of laying two frames over each other: their creep differs


def spectra_history_of(runs: Sequence[StoredRun]) -> SpectraHistory:
    """Rebuild the history that these runs shared. Give the oldest first."""
    history, kinds = SpectraHistory(), dict[int, DefectKind]()
    for run in runs:
        for survey in read_surveys(run):
            for number, kind in _kinds_of(survey):
                kinds[number] = max(kinds.get(number, kind), kind, key=lambda each: each.count)
            if not run.start.get("resumed_from"):  # else its area has been counted
                history.counts.update(survey.kind.tolist())
        _add_spectra(history, run)
    # A kind of some other run of the night keeps its number free, and is like no other.
    blank = DefectKind(
        count=0,
        **dict.fromkeys(("density_per_nm2", "density_sd_per_nm2", "height_pm"), 0.0),
        extent_nm=1.0,
        mean_image_pm=np.zeros((3, 3)),
        image_size_nm=1.0,
    )
    history.kinds = [kinds.get(number, blank) for number in range(max(kinds, default=-1) + 1)]
    return history


def _kinds_of(survey: Survey) -> Iterator[tuple[int, DefectKind]]:
    for at, number in enumerate(survey.kinds.tolist()):
        count = int((survey.kind == number).sum())
        yield (
            number,
            DefectKind(
                count=count,
                density_per_nm2=count / survey.area_nm2,
                density_sd_per_nm2=count**0.5 / survey.area_nm2,
                height_pm=float(survey.kind_height_pm[at]),
                extent_nm=float(survey.kind_extent_nm[at]),
                mean_image_pm=survey.kind_image_pm[at],
                image_size_nm=float(survey.kind_image_nm[at]),
            ),
        )


def _add_spectra(history: SpectraHistory, run: StoredRun) -> None:
    verdicts = [verdict for verdict in _usable(run) if verdict.role != "point"]
    if not verdicts:
        return
    spectra = run.spectra(verdicts[0].stream)
    bias_mV, current_pA = spectra.bias_mV.values, (spectra.current_pA + spectra.current_back_pA).values / 2
    for verdict in verdicts:
        history.tip_epoch = verdict.tip_epoch
        kind = CLEAN if verdict.role == "clean" else verdict.kind
        history.keep(kind, np.array([bias_mV[verdict.index], current_pA[verdict.index]]))
    last, sweep = spectra.isel(spectrum=verdicts[-1].index), run.start["plan_args"]["sweep"]
    history.conditions = (
        float(last.held_bias_mV),
        float(last.setpoint_pA),
        *sweep["bias_mV"],
        sweep["lockin_mV"],
    )


def _usable(run: StoredRun) -> list[Verdict]:
    """Return the good spectra whose tip is known."""
    return [verdict for verdict in read_verdicts(run) if verdict.is_good and verdict.tip_epoch != UNKNOWN_TIP]


@dataclass
class Progress:
    """What the resumed runs of `measure_spectra` have measured. With none, it is empty."""

    done: list[tuple[Frame | None, list[Verdict]]] = field(
        default_factory=list
    )  # each run's image and spectra
    of_kind: Counter[int] = field(default_factory=Counter)
    was_followed: bool = False

    @classmethod
    def taken_over(cls, run: Run, resumed: Sequence[StoredRun]) -> tuple[Run, Self]:
        """Read the resumed runs, and return `run` with their setting, and their area as last seen."""
        progress = cls()
        for old in resumed:
            frames = [old.frame(survey.stream, survey.index) for survey in read_surveys(old)]
            verdicts = [verdict for verdict in _usable(old) if verdict.role != "clean"]
            progress.done.append((frames[0] if frames else None, verdicts))
            progress.of_kind.update(verdict.kind for verdict in verdicts)
            if frames:
                seen = [complex(each.x_nm, each.y_nm) for each in read_sightings(old) if each.is_found]
                scan = scan_like(frames[0], run.area.full)
                run.area.full = centered(scan, center_of(scan) + (seen[-1] if seen else 0))
                progress.was_followed |= bool(seen)
            run = replace(run, start=dict(old.start["setting"]))
        run.stm.limits.check_scan(run.area.full)
        return run, progress

    def go_back(self, run: Run) -> MsgGenerator[None]:
        if self.done:
            count = sum(len(verdicts) for _, verdicts in self.done)
            yield from run.log.notice("info", f"Carrying on after {count} good spectra.")
            yield from bps.mv(run.stm.junction, (run.start["bias_mV"], run.start["setpoint_pA"]))

    def points_left(self, points: Points) -> list[int]:
        done = [verdict.target for _, verdicts in self.done for verdict in verdicts]
        return points.order[~np.isin(points.order, done)].tolist()

    def point_targets(self, run: Run, site: Site, points: Points) -> MsgGenerator[Iterator[Target]]:
        """Return the points that are left, moved by what the sample has drifted since the first run began."""
        first = next((frame for frame, _ in self.done if frame), None)
        shift_nm, error_nm = np.zeros(2), 0.0
        if first and (registration := (yield from compute(site.register, first))):
            top_px = (first.z_pm.shape[1] / 2, 0)  # a frame's first line is scanned as its run begins
            shift_nm = site.frame.to_scanner_nm(registration.from_other_px(top_px)) - first.to_scanner_nm(
                top_px
            )
            error_nm = np.sqrt(2) * registration.error_nm + _RESTART_ERROR_NM
        elif first and self.was_followed:
            raise AreaLost(
                "the resumed run's area is not in view, so its points cannot be found; start a new run"
            )
        return (
            site.target_at_point(points.xy_nm[number] + shift_nm, number, center_error_nm=float(error_nm))
            for number in self.points_left(points)
        )

    def done_defects(self, run: Run, site: Site) -> MsgGenerator[set[int]]:
        """Return the numbers that the measured defects have in the new survey."""
        done: set[int] = set()
        for frame, verdicts in self.done:
            if not (frame and verdicts and len(site.survey.kind)):
                continue
            if not (registration := (yield from compute(site.register, frame))):
                words = "The resumed run's area is not recognized, so all these defects count as new."
                yield from run.log.notice("drift", words)
                continue
            was_px = frame.to_pixels([(verdict.x_nm, verdict.y_nm) for verdict in verdicts])
            now_nm = site.frame.to_scanner_nm(registration.from_other_px(was_px))
            apart_nm = np.linalg.norm(site.survey.xy_nm[:, None] - now_nm, axis=2).min(axis=1)
            done.update(np.flatnonzero(apart_nm < _SAME_DEFECT_NM + 2 * registration.error_nm).tolist())
        return done
