"""What Bluesky can read of the device besides frames, and how frames are described."""

import json
import signal
from dataclasses import replace

import numpy as np
import pytest
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.suspenders import SuspendCeil
from ophyd import Component

from harness.rigs import DirectBackend, rig
from ophyd_devices.stm import STM, Channel, FrameLost, Limits
from tests.device.helpers import WAIT_S, events, eventually


@pytest.fixture
def r():
    with rig("direct") as r:
        r.instrument.raster = replace(r.instrument.raster, pixels=32, lines=8)
        r.stm.current.poll_s = r.stm.z.poll_s = 0.005
        yield r


def documents(RE, plan):
    found = {"descriptor": [], "event": []}
    RE(plan, lambda name, doc: found.get(name, []).append(doc))
    return found["descriptor"], found["event"]


def test_a_monitor_follows_the_current_and_ends_with_the_run(r, RE):
    def plan():
        yield from bps.mv(r.stm.setpoint, 500)
        eventually(lambda: seen[-1] > 450)

    seen = []
    monitored = bpp.monitor_during_wrapper(bpp.run_wrapper(plan()), [r.stm.current])
    RE(monitored, {"event": lambda _, doc: seen.append(doc["data"]["stm_current"])})
    assert seen[0] == pytest.approx(50, abs=2)
    eventually(lambda: r.stm.current._thread is None)


def test_z_trips_a_suspender(r, RE):
    def back_down():
        trips.append(r.stm.z.get())
        r.instrument.microscope.setpoint_pA = 50
        yield from bps.null()

    def plan():
        yield from bps.checkpoint()
        r.instrument.microscope.setpoint_pA = 5
        while not trips:
            yield from bps.sleep(0.01)

    trips, z_pm = [], r.stm.z.get()
    RE.install_suspender(suspender := SuspendCeil(r.stm.z, z_pm + 50, pre_plan=back_down))
    try:
        RE(plan())
    finally:
        RE.remove_suspender(suspender)
    assert trips == [pytest.approx(z_pm + 106, abs=10)]  # a decade of current


def test_the_state_is_a_baseline_of_scalars_that_takes_no_frame(r, RE):
    (descriptor,), found = documents(RE, bpp.baseline_wrapper(bp.count([]), [r.stm.state]))
    assert {tuple(key["shape"]) for key in descriptor["data_keys"].values()} == {()}
    assert found[0]["data"].keys() == descriptor["data_keys"].keys()
    assert [found[0]["data"][f"stm_state_{name}"] for name in ("bias", "tip", "lines")] == [510, "ok", 8]
    assert r.instrument.status().frame_count == 0


def test_the_configuration_holds_the_source_and_the_limits(r, RE):
    (descriptor,), _ = documents(RE, bp.count([r.stm]))
    data = descriptor["configuration"]["stm"]["data"]
    assert (data["stm_source"], Limits(**json.loads(data["stm_limits_json"]))) == (
        r.stm.backend.source,
        Limits(),
    )


@pytest.mark.parametrize("change_by_hand", [False, True])
def test_a_baseline_of_frames_is_described_with_the_next_shape(r, RE, change_by_hand):
    for pixels in (32, 48):
        if change_by_hand:
            r.instrument.raster = replace(r.instrument.raster, pixels=pixels)
        else:
            RE(bps.mv(r.stm.scan.pixels, pixels))
        descriptors, found = documents(RE, bpp.baseline_wrapper(bp.count([r.stm]), [r.stm]))
        assert [each["data_keys"]["stm_z_pm"]["shape"] for each in descriptors] == [[8, pixels]] * 2
        assert [each["data"]["stm_z_pm"].shape for each in found] == [(8, pixels)] * 3


def test_a_plan_cannot_read_a_frame_that_was_not_taken(make, RE):
    r = make(speedup=10)  # unpaced, the frozen scan could time out before it is stopped
    r.instrument.raster = replace(r.instrument.raster, pixels=32, lines=8)

    def plan():
        yield from bps.trigger_and_read([r.stm])
        r.instrument.inject("frozen_scan")
        yield from bps.trigger(r.stm)
        r.stm.stop(success=True)
        yield from bps.read(r.stm)

    with pytest.raises(FrameLost, match="no frame"):
        RE(bpp.run_wrapper(plan()))


def test_a_further_channel_takes_one_component(r, RE):
    class LockInSTM(STM):
        didv_nS = Component(Channel, field="didv_nS", units="nS")

    stm = LockInSTM(backend := DirectBackend(r.instrument), name="stm")
    with pytest.raises(FrameLost, match="no didv_nS"):
        stm.trigger().wait(WAIT_S)
    images = backend.images
    backend.images = lambda: replace(images(), extra={"didv_nS": np.full((8, 32), 7.0)})
    (data,) = events(RE, bp.count([stm]))
    assert (data["stm_didv_nS"] == 7).all()


def test_a_facility_can_keep_its_own_signal_handlers(r):
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        STM(r.stm.backend, name="stm", handle_signals=False)
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, previous)
