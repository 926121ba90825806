"""An IOC of EPICS base: the shipped template, with a driver for the simulated instrument.

Run as `python -m tests.epics.soft_ioc TEMPLATE FOLDER`. It serves the template with spectra as LAB:, and
again with nothing connected as BARE:. The instrument's truth goes to FOLDER. It ends with its standard input.
"""

import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from softioc import asyncio_dispatcher, builder, softioc

from sim_ioc import make_instrument
from sim_ioc.physics import SweepPlan

MACROS = "MAX_BIAS_MV=4000,PREAMPLIFIER_PA=10000,Z_LOW_PM=-1e5,Z_HIGH_PM=1e5,REACH_NM=800,MAX_VALUES=4096"
HIDDEN_LIMIT_S = 0.1  # the driver shortens longer pulses, and no field says so
SCAN = {
    "Width": "width_nm",
    "Height": "height_nm",
    "CenterX": "center_x_nm",
    "CenterY": "center_y_nm",
    "Angle": "angle_deg",
    "Pixels": "pixels",
    "Lines": "lines",
    "Speed": "speed_nm_per_s",
}
IMAGES = {
    "Z": "z_pm",
    "ZRetrace": "retrace_pm",
    "Current": "current_pA",
    "CurrentRetrace": "current_retrace_pA",
}
CURVES = {"Bias": "axis", "Current": "current_pA", "CurrentBack": "current_back_pA"}


class Driver:
    def __init__(self, folder):
        self.folder, self.count, self.sweeps = folder, 0, 0
        self.instrument = instrument = make_instrument(speedup=1)
        instrument.raster = replace(instrument.raster, pixels=16, lines=8, speed_nm_per_s=400)
        now = instrument.status()
        builder.SetDeviceName("LAB")
        output(builder.aOut, "Bias", instrument.set_bias)
        output(builder.aOut, "Setpoint", instrument.set_setpoint)
        output(builder.aOut, "Gain", instrument.set_gain, initial_value=now.gain)
        output(builder.boolOut, "Feedback", lambda on: instrument.set_feedback(bool(on)))
        output(builder.boolOut, "Withdraw", lambda _: instrument.withdraw())
        output(builder.boolOut, "Scan:Start", lambda _: instrument.start_scan())
        output(builder.boolOut, "Scan:Stop", lambda _: instrument.stop_scan())
        output(builder.boolOut, "Pulse:Fire", self.fire)
        self.pulse_bias = output(builder.aOut, "Pulse:Bias", lambda _: None)
        self.pulse_duration = output(builder.aOut, "Pulse:Duration", self.limit_duration)
        for role, name in SCAN.items():
            kind = builder.longOut if name in ("pixels", "lines") else builder.aOut
            output(
                kind, f"Scan:{role}", self.scan_setter(name), initial_value=getattr(instrument.raster, name)
            )
        self.images = {
            name: builder.WaveformIn(f"Image:{role}", length=4096, datatype=np.float32)
            for role, name in IMAGES.items()
        }
        # As plain records do, these show what was last written, and do not follow a scan.
        output(builder.aOut, "Position:X", lambda nm: instrument.move_tip(x_nm=nm))
        output(builder.aOut, "Position:Y", lambda nm: instrument.move_tip(y_nm=nm))
        self.sweep = {
            role: output(builder.aOut, f"Sweep:{role}", lambda _: None)
            for role in ("From", "To", "PointTime")
        }
        self.sweep["Points"] = output(builder.longOut, "Sweep:Points", lambda _: None)
        output(builder.boolOut, "Sweep:Start", self.start_sweep)
        output(builder.boolOut, "Sweep:Stop", lambda _: instrument.stop_sweep())
        self.curves = {
            name: builder.WaveformIn(f"Sweep:{role}", length=64, datatype=np.float32)
            for role, name in CURVES.items()
        }
        self.line_time, self.tip = builder.aIn("Image:LineTime"), builder.mbbIn("Tip")
        self.readings = {  # in the order of posting
            "bias_mV": builder.aIn("Bias_RBV"),
            "setpoint_pA": builder.aIn("Setpoint_RBV"),
            "feedback": builder.boolIn("Feedback_RBV"),
            "z_pm": builder.aIn("Z"),
            "current_pA": builder.aIn("Current"),
            "frame_count": builder.longIn("Image:Count"),
            "scanning": builder.boolIn("Scan:Running"),
            "sweep_count": builder.longIn("Sweep:Count"),
            "sweeping": builder.boolIn("Sweep:Running"),
        }

    def scan_setter(self, name):
        return lambda value: self.instrument.set_raster(replace(self.instrument.raster, **{name: value}))

    def limit_duration(self, duration_s):
        self.pulse_duration.set(min(duration_s, HIDDEN_LIMIT_S), process=False)

    def fire(self, _):
        pulse = self.pulse_bias.get(), self.pulse_duration.get()
        with (self.folder / "pulses").open("a") as file:
            print(*pulse, file=file)
        self.instrument.pulse(*pulse)

    def start_sweep(self, _):
        first, last, point_time_s, points = (record.get() for record in self.sweep.values())
        self.instrument.start_sweep(SweepPlan(span=(first, last), points=points, point_time_s=point_time_s))

    def post(self):
        now = self.instrument.status()
        if now.frame_count != self.count:
            self.count, frame = now.frame_count, self.instrument.frame()
            np.savez(self.folder / "frame.npz", **{name: getattr(frame, name) for name in self.images})
            for name, record in self.images.items():
                record.set(getattr(frame, name).ravel())
            self.line_time.set(frame.line_time_s)
        if now.sweep_count != self.sweeps:
            self.sweeps, spectrum = now.sweep_count, self.instrument.spectrum()
            np.savez(self.folder / "spectrum.npz", xy_nm=(now.x_nm, now.y_nm), current_pA=spectrum.current_pA)
            for name, record in self.curves.items():  # whole, with zeros after the sweep's points
                curve = getattr(spectrum, name)
                record.set(np.pad(curve, (0, 64 - curve.size)))
        self.tip.set(2 if now.withdrawn else int(now.crashed))
        for name, record in self.readings.items():
            record.set(getattr(now, name))


def output(kind, role, action, **fields):
    return kind(role, on_update=action, always_update=True, blocking=True, DISP=0, **fields)


def main(template, folder):
    for prefix in ("LAB:,SPECTRA=,MAX_POINTS=64", "BARE:"):
        softioc.dbLoadDatabase(template, substitutions=f"P={prefix},{MACROS}")
    driver = Driver(Path(folder))
    builder.LoadDatabase()
    driver.post()
    softioc.iocInit(asyncio_dispatcher.AsyncioDispatcher(), enable_pva=False)
    print("ready", flush=True)
    parent = threading.Thread(target=sys.stdin.read)
    parent.start()
    while parent.is_alive():
        driver.post()
        time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
