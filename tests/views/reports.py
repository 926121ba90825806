"""The reports that the tests share, and stored runs that no simulation gives quickly."""

import html
import re
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import NOTICES, TRIALS, VERDICTS, Notice, Trial, ZSpectrum
from bluesky_autostm.views import report
from harness.composed import judged, sweep_data
from harness.documents import Run, frame_data

MARKUP = "<img src=x onerror=alert(1)></title><script>$x^$" + "w" * 200


@dataclass
class Reported:
    run: StoredRun
    sections: list
    smallest_type_pt: float  # in its plots

    @cached_property
    def page(self):
        return report.render(self.run, self.sections)

    @property
    def text(self):
        return text_of(self.page)

    def __getitem__(self, name):
        return next(section for section in self.sections if section.name == name)


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.S)).split())


def store_odd_runs(write):
    """Store a run that failed at once, a crash after a blank frame, and a user's plan. Return their uids."""
    failed = Run(write)
    failed.stop(exit_status="fail", reason="the IOC is gone")

    crash = Run(write, plan_name="condition_tip")
    crash.emit("primary", frame_data(np.full((32, 32), np.nan, "f4")))
    lost = {"role": "trial", "setpoint_pA": 50.0, "effort": 1.0, "microscope_time_s": 9.0}
    crash.emit(TRIALS, Trial(number=1, bias_mV=10.0, stream="primary", index=0, **lost).to_data())
    crash.emit(TRIALS, Trial(number=2, bias_mV=12.5, hazard="crash", diagnosis=MARKUP, **lost).to_data())
    crash.emit(NOTICES, Notice(kind="pulse", message=MARKUP, microscope_time_s=5.0).to_data())
    crash.finish(outcome="crash", safe=False, bias_mV=np.nan, left_as="unknown")
    return {"failed": failed.uid, "crash": crash.uid, "own": _store_own_plan(write)}


def _store_own_plan(write):
    """A grid without an image, with two tips, a bad and a lost spectrum, an unjudged one and an I-z curve."""
    run = Run(write, plan_name="my_plan")
    rows = [("point", {"target": n, "x_nm": n % 3 + 0.0, "y_nm": n // 3 + 0.0}) for n in range(10)]
    rows[4][1].update(is_good=False, faults="clipped", diagnosis="the current clipped")
    rows += [("clean", {}), ("clean", {"tip_epoch": 1})]
    for number, (role, more) in enumerate(rows, start=1):
        verdict, spectrum = judged(number, role, 120 if number % 3 == 1 else None, survey=-1, **more)
        run.emit(verdict.stream, sweep_data(spectrum))
        run.emit(VERDICTS, verdict.to_data())
    run.emit(VERDICTS, replace(verdict, number=13, index=-1, is_good=False, faults="lost").to_data())
    run.emit(verdict.stream, sweep_data(spectrum))
    height_pm = np.linspace(0, 300, 31)
    decay_pA = 100 * np.exp(-10.25e-3 * np.sqrt(4.0) * height_pm)  # under a barrier of 4 eV
    shared = (item.name for item in fields(ZSpectrum) if item.name != "height_pm")
    scalars = {key: value for key in shared if not np.ndim(value := getattr(spectrum, key))}
    decay = ZSpectrum(height_pm=height_pm, current_pA=decay_pA, current_back_pA=decay_pA, **scalars)
    run.emit("heights", sweep_data(decay))
    run.finish(bias_mV=np.nan)
    return run.uid
