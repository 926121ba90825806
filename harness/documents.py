"""Runs in the format of `tune`, composed without a microscope."""

import time

import numpy as np
from event_model import compose_run

from bluesky_autostm.model import (
    FORMAT_VERSION,
    PRIMARY,
    RESULT,
    SURROGATE,
    TRIALS,
    Result,
    Trial,
)

IMAGES = ("z_pm", "retrace_pm", "current_pA", "current_retrace_pA")
MAP_AXES = {"bias_mV": np.geomspace(10, 510, 32).tolist(), "setpoint_pA": np.geomspace(50, 2000, 32).tolist()}


class Run:
    """Emits documents to `callback`, describing each stream from its first event."""

    def __init__(self, callback, when=None, **metadata):
        self.callback = callback
        metadata = {"autostm_format": FORMAT_VERSION, "plan_name": "tune", "policy": "auto"} | metadata
        metadata.setdefault("plan_args", {"objective": "score"})
        metadata["map_axes"] = MAP_AXES
        self.bundle = compose_run(metadata=metadata, time=when, validate=False)
        self.uid = self.bundle.start_doc["uid"]
        self.streams = {}
        self.count = 0
        callback("start", self.bundle.start_doc)

    def emit(self, stream, data):
        if stream not in self.streams:
            keys = {key: describe(value) for key, value in data.items()}
            self.streams[stream] = self.bundle.compose_descriptor(stream, keys, validate=False)
            self.callback("descriptor", self.streams[stream].descriptor_doc)
        stamps = dict.fromkeys(data, time.time())
        self.callback("event", self.streams[stream].compose_event(data, stamps, validate=False))

    def trial(self, pixels=32, score=1.0, **fields):
        self.count += 1
        settings = {"bias_mV": 10.0 * self.count, "setpoint_pA": 100.0}
        self.emit(PRIMARY, frame_data(lattice(self.count, pixels), **settings))
        scores = {"score": score, "objective": score, "score_sd": 0.1, "objective_sd": 0.1}
        scores |= {"has_lattice": True, "has_signal": True}
        place = {"stream": PRIMARY, "index": self.count - 1, "microscope_time_s": 77.0 * self.count}
        trial = Trial(number=self.count, role="trial", effort=1.0, **settings | scores | place | fields)
        self.emit(TRIALS, trial.to_data())
        self.emit(SURROGATE, {"map": np.full((3, 32, 32), self.count, "f4")})

    def finish(self, **fields):
        usual = {"outcome": "success", "reason": "done", "bias_mV": 20.0, "setpoint_pA": 100.0, "score": 1.0}
        self.emit(RESULT, Result(**usual | fields).to_data())
        self.stop()

    def stop(self, **fields):
        self.callback("stop", self.bundle.compose_stop(validate=False, **fields))


def describe(value):
    if isinstance(value, np.ndarray):
        return {
            "source": "test",
            "dtype": "array",
            "shape": list(value.shape),
            "dtype_numpy": value.dtype.str,
        }
    kinds = {bool: "boolean", int: "integer", str: "string"}
    return {"source": "test", "dtype": kinds.get(type(value), "number"), "shape": []}


def lattice(seed, pixels=32, lines=None):
    """A square lattice of 6 x 6 atoms, 20 pm high, in 1 pm of noise."""
    y, x = (np.indices((lines or pixels, pixels)) + 0.5) / pixels
    noise = np.random.default_rng(seed).normal(size=x.shape)
    return (-5 * np.cos(12 * np.pi * x) - 5 * np.cos(12 * np.pi * y) + noise).astype("f4")


def frame_data(z_pm, bias_mV=100.0, setpoint_pA=100.0):
    lines, pixels = z_pm.shape
    data = {key: z_pm + offset for offset, key in enumerate(IMAGES)} | {
        "bias": bias_mV,
        "setpoint": setpoint_pA,
        "feedback": True,
        "scan_width": 2.4,
        "scan_height": 2.4 * lines / pixels,
        "scan_center_x": 0.0,
        "scan_center_y": 0.0,
        "scan_angle": 0.0,
        "scan_pixels": pixels,
        "scan_lines": lines,
        "scan_speed": 20.0,
        "line_time_s": 0.3,
        "time_s": 0.0,
        "file": "",
    }
    return {f"stm_{key}": value for key, value in data.items()}
