"""Everything that a plan needs of the device, through plain Bluesky messages."""

from dataclasses import replace

import pytest
from bluesky import RunEngineInterrupted
from bluesky import plan_stubs as bps
from bluesky import plans as bp
from bluesky import preprocessors as bpp
from bluesky.utils import FailedStatus

from harness.rigs import rig
from ophyd_devices.stm import STMError, TipCrash
from tests.device.helpers import eventually, setting


@pytest.fixture
def r():
    with rig("direct") as r:
        yield r


def test_prepare_fails_with_the_cause(r, RE):
    RE(bps.prepare(r.stm, wait=True))
    r.instrument.withdraw()
    with pytest.raises(FailedStatus, match="withdrawn") as failure:
        RE(bps.prepare(r.stm, wait=True))
    assert isinstance(failure.value.__cause__, TipCrash)


def test_a_plan_reads_the_scan_the_junction_and_the_clock(r, RE):
    def plan():
        assert (yield from bps.rd(r.stm.scan)) == r.stm.scan.settings()
        assert (yield from bps.rd(r.stm.junction)) == (510, 50)
        assert (yield from bps.rd(r.stm.clock_s)) == pytest.approx(7)
        yield from bps.mv(r.stm.parking, (400, 60))
        assert (yield from bps.rd(r.stm.parking)) == r.stm.fallback == (400, 60)

    r.instrument.dwell(7)
    RE(bpp.stage_wrapper(bpp.run_wrapper(plan()), [r.stm]))
    assert setting(r) == (400, 60, True)


def test_make_safe_ends_a_scan_never_fails_and_can_be_replayed(RE):
    def plan():
        yield from bps.checkpoint()
        yield from bps.mv(r.stm.make_safe, (0, 50))
        assert not (yield from bps.rd(r.stm.make_safe)).confirmed
        yield from bps.trigger(r.stm)
        eventually(lambda: r.instrument.status().scanning)
        yield from bps.mv(r.stm.make_safe, (450, 50))
        yield from bps.pause()
        assert (r.instrument.status().scanning, r.stm.safe_state.confirmed) == (False, True)

    with rig("direct", speedup=5) as r:
        with pytest.raises(RunEngineInterrupted):
            RE(bpp.stage_wrapper(plan(), [r.stm]))
        RE.resume()
        assert setting(r) == (450, 50, True)


def test_an_interlock_forbids_frames_through_a_pause_and_ends_with_the_plan(r, RE):
    def plan():
        yield from bps.mv(r.stm.interlock, "The tip is bad.")
        yield from bps.checkpoint()
        yield from bps.pause()
        with pytest.raises(STMError, match="tip is bad"):
            yield from bps.trigger(r.stm, wait=True)
        yield from bp.count([r.stm])

    with pytest.raises(RunEngineInterrupted):
        RE(plan())
    with pytest.raises(STMError, match="tip is bad"):
        RE.resume()
    assert r.instrument.status().frame_count == 0
    RE(bp.count([r.stm]))


def test_the_scan_is_located_at_the_operators_frame_during_a_run(r):
    theirs = r.stm.scan.settings()
    r.stm.stage()
    r.stm.scan.put(short := replace(theirs, lines=8, height_nm=1))
    assert r.stm.scan.locate() == {"setpoint": theirs, "readback": short}
