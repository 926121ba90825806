"""The reports that the tests share, and stored runs that no simulation gives quickly."""

import html
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bluesky_autostm.catalog import StoredRun
from bluesky_autostm.model import NOTICES, TRIALS, Notice, Trial
from bluesky_autostm.views import report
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
    """Store a run that failed at once, and a crash after a blank frame. Return their uids by name."""
    failed = Run(write)
    failed.stop(exit_status="fail", reason="the IOC is gone")

    crash = Run(write, plan_name="condition_tip")
    crash.emit("primary", frame_data(np.full((32, 32), np.nan, "f4")))
    lost = {"role": "trial", "setpoint_pA": 50.0, "effort": 1.0, "microscope_time_s": 9.0}
    crash.emit(TRIALS, Trial(number=1, bias_mV=10.0, stream="primary", index=0, **lost).to_data())
    crash.emit(TRIALS, Trial(number=2, bias_mV=12.5, hazard="crash", diagnosis=MARKUP, **lost).to_data())
    crash.emit(NOTICES, Notice(kind="pulse", message=MARKUP, microscope_time_s=5.0).to_data())
    crash.finish(outcome="crash", safe=False, bias_mV=np.nan, left_as="unknown")
    return {"failed": failed.uid, "crash": crash.uid}
