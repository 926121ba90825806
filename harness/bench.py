"""A simulated microscope with a RunEngine beside it."""

import math
import traceback
from collections import defaultdict, namedtuple
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from bluesky import RunEngine
from event_model import DocumentRouter

from bluesky_autostm.model import NOTICES, RESULT, TRIALS, Notice, Result, Trial
from harness.rigs import Rig, rig
from ophyd_devices.stm import Limits
from sim_ioc.physics import make_sample

# What an operator would call each sample, and two of the real scans that serve as surfaces.
MATERIALS = {
    "graphene": "graphene",
    "oxide": "SrVO3",
    "metal": "Cu(100)",
    "gapped": "Bi2Se3",
    "island": "NbSe2",
    "cu111-createc-1": "Cu(111)",
    "hopg-nid-1": "HOPG",
}
Pulse = namedtuple("Pulse", "bias_mV distance_nm tip")


class Documents(DocumentRouter):
    """The latest run, as it was emitted; for a night, its own. Images are left out."""

    def __init__(self):
        super().__init__()
        self.start({})

    def __call__(self, name, doc, validate=False):
        is_a_steps = (
            "parent_uid" in doc
            or doc.get("run_start", self.metadata.get("uid")) != self.metadata.get("uid")
            or (name == "event" and doc["descriptor"] not in self._names)
        )
        return None if is_a_steps else super().__call__(name, doc, validate)

    def start(self, doc):
        self.metadata, self.stop_document, self._names, self.streams = doc, None, {}, defaultdict(list)

    def descriptor(self, doc):
        self._names[doc["uid"]] = doc["name"]

    def event(self, doc):
        scalars = {key: value for key, value in doc["data"].items() if getattr(value, "ndim", 0) == 0}
        self.streams[self._names[doc["descriptor"]]].append(scalars)

    def stop(self, doc):
        self.stop_document = doc

    @property
    def trials(self):
        return [Trial.from_data(row) for row in self.streams[TRIALS]]

    @property
    def notices(self):
        return [Notice.from_data(row) for row in self.streams[NOTICES]]

    @property
    def result(self):
        return next((Result.from_data(row) for row in self.streams[RESULT]), None)


@dataclass
class Bench(Rig):
    engine: RunEngine
    run: Documents
    box: dict

    @property
    def scope(self):
        return self.instrument.microscope

    @property
    def setting(self):
        return self.scope.bias_mV, self.scope.setpoint_pA

    def at_trial(self, number, action):
        """Call `action` once, when the trial of that number has been recorded."""
        fired = []

        def watch(name, doc):
            if not fired and doc["data"].get("number") == number:
                fired.append(True)
                action()

        self.engine.subscribe(watch, "event")


def without_stub_traces():
    """Keep Bluesky from formatting the stack for each stub, which only serves a warning about unused ones."""
    return patch("bluesky.utils.traceback", SimpleNamespace(**vars(traceback) | {"format_stack": list}))


def pause_after(rig, command, nth):
    """Ask for a pause while the RunEngine carries out its nth message of that kind."""
    seen = count(1)

    def hook(message):
        if message.command == command and next(seen) == nth:
            rig.engine.loop.create_task(rig.engine._request_pause_coro(False))

    rig.engine.msg_hook = hook


def record_pulses(rig):
    """Return a list that gets each pulse's bias, its distance from the center, and the tip that it met."""
    pulses, pulse = [], rig.instrument.pulse

    def spy(bias_mV, duration_s):
        raster = rig.instrument.raster
        pulses.append(Pulse(bias_mV, math.hypot(raster.center_x_nm, raster.center_y_nm), rig.scope.tip.kind))
        pulse(bias_mV, duration_s)

    rig.instrument.pulse = spy
    return pulses


def untouched(instrument):
    """What any move or scan would change."""
    now = instrument.status()
    return now.time_s, now.bias_mV, now.setpoint_pA, now.feedback, now.frame_count, instrument.raster


def limits_for(sample):
    """The limits that the sample's operator would set. They do not know of a gap."""
    return Limits(
        bias_mV=(min(10, sample.bias_mV[0]), 2000),
        setpoint_pA=(5, max(2000, sample.setpoint_pA[1])),
        min_resistance_MOhm=sample.min_resistance_MOhm,
    )


def small(name, pixels=128, rng=None):
    """A sample whose frame is smaller, and quick to simulate."""
    sample = make_sample(name, rng)
    full = sample.raster
    raster = replace(
        full, width_nm=full.width_nm * 0.7, height_nm=full.height_nm * 0.7, pixels=pixels, lines=pixels
    )
    return replace(sample, raster=raster)


@contextmanager
def bench(kind="direct", sample="graphene", seed=0, limits=None, engine=None, **microscope):
    sample = make_sample(sample) if isinstance(sample, str) else sample
    engine, run = engine or RunEngine(context_managers=[]), Documents()
    token = engine.subscribe(run)
    with rig(kind, sample, seed, limits or limits_for(sample), **microscope) as parts:
        box = {"bias_mV": sample.bias_mV, "setpoint_pA": sample.setpoint_pA}
        yield Bench(**vars(parts), engine=engine, run=run, box=box)
    engine.unsubscribe(token)
