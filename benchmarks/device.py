"""What the device and its link cost in a trial, on a simulator that takes no time to ramp or scan.

The peer is ophyd's own `EpicsSignal` on the same IOC. It makes the same ramp and reads the same frame, but
checks nothing: neither limits, nor Z, nor other hands.
"""

import os
import statistics
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sim_ioc import SimulatedIOC, make_instrument
from sim_ioc.instrument import Instrument
from sim_ioc.nanonis import serve

os.environ.update(EPICS_CA_AUTO_ADDR_LIST="NO", EPICS_CA_ADDR_LIST="127.0.0.1")  # before ophyd is imported

from ophyd import EpicsSignal

from ophyd_devices.stm import STM, EpicsSTM, NanonisSTM

Setting = tuple[float, float]
Trial = Callable[[Setting, int], None]

REPEATS = 20
CASES: dict[str, tuple[Setting, Setting, int]] = {
    "twofold, 64 x 64": ((100, 200), (50, 400), 64),
    "tenfold, 64 x 64": ((500, 100), (50, 1000), 64),
    "twofold, 256 x 256": ((100, 200), (50, 400), 256),
}


def ours(stm: STM) -> Trial:
    stm.stage()
    frame = stm.scan.settings()

    def trial(setting: Setting, pixels: int) -> None:
        stm.junction.put(setting)
        stm.scan.put(replace(frame, pixels=pixels, lines=pixels, center_x_nm=setting[0] / 1e3))
        stm.trigger().wait()
        stm.read()

    return trial


def ramp(old: float, new: float) -> list[float]:
    return np.geomspace(old, new, 1 + int(np.ceil(abs(np.log(new / old)) / np.log(1.1))))[1:].tolist()


def stock_signals(ioc: SimulatedIOC) -> Trial:
    os.environ.update(ioc.environment)
    images = ("Image:Z", "Image:ZRetrace", "Image:Current", "Image:CurrentRetrace")
    roles = ("Bias", "Setpoint", "Sim:Dwell", "Scan:Pixels", "Scan:Lines", "Scan:CenterX", "Scan:Start")
    pvs = {role: EpicsSignal(ioc.pv_prefix + role, name=role) for role in (*roles, *images)}
    for signal in pvs.values():
        signal.wait_for_connection(timeout=30)

    def put(role: str, value: float) -> None:
        done = threading.Event()
        pvs[role].put(value, callback=lambda *_, **__: done.set())
        done.wait(30)

    def trial(setting: Setting, pixels: int) -> None:
        for role, new in zip(roles[:2], setting, strict=True):
            for value in ramp(pvs[role].get(), new):
                put(role, value)
                put("Sim:Dwell", 0.01)
        for role, value in zip(roles[3:], (pixels, pixels, setting[0] / 1e3, 1), strict=True):
            put(role, value)
        for role in images:
            pvs[role].get()

    return trial


def no_link(instrument: Instrument) -> Trial:
    def trial(setting: Setting, pixels: int) -> None:
        now = instrument.status()
        for setter, old, new in zip(
            (instrument.set_bias, instrument.set_setpoint),
            (now.bias_mV, now.setpoint_pA),
            setting,
            strict=True,
        ):
            for value in ramp(old, new):
                setter(value)
                instrument.dwell(0.01)
        instrument.set_raster(replace(instrument.raster, pixels=pixels, lines=pixels))
        instrument.start_scan()

    return trial


def report(name: str, trial: Trial) -> None:
    cells = []
    for first, second, pixels in CASES.values():
        trial(second, pixels)
        times_ms = []
        for setting in (first, second) * (REPEATS // 2):
            began = time.perf_counter(), time.process_time()
            trial(setting, pixels)
            times_ms.append((1e3 * (time.perf_counter() - began[0]), 1e3 * (time.process_time() - began[1])))
        wall_ms, cpu_ms = map(statistics.median, zip(*times_ms, strict=True))
        cells.append(f"{wall_ms:.0f} ({cpu_ms:.0f})")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    print(
        "Median wall (CPU) ms a trial, server included, by the change of bias and setpoint, and the frame:\n"
    )
    print(f"| | {' | '.join(CASES)} |\n|---|{'---|' * len(CASES)}")
    report("The physics alone", no_link(make_instrument()))
    with SimulatedIOC(make_instrument()) as ioc:
        report("`EpicsSTM`", ours(stm := EpicsSTM(ioc.prefix, name="stm")))
        stm.destroy()
        report("ophyd's `EpicsSignal`, unchecked", stock_signals(ioc))
    with serve(make_instrument()) as server:
        report("`NanonisSTM`", ours(stm := NanonisSTM(server.address, name="stm")))
        stm.destroy()


if __name__ == "__main__":
    main()
